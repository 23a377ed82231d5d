"""An option written in Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Option:
    """A user-defined option. Each function takes an observation, or the result of the world's `state` function."""

    initiation: Callable[[Any], bool]
    """Whether the option can start at the observation."""
    policy: Callable[[Any], int]
    """The action to take at the observation."""
    termination: Callable[[Any], float]
    """The probability of terminating on arrival at the observation."""
    name: str = ""
