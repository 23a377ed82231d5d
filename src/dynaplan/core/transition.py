"""One step of an environment, as an agent's `learn` receives it."""

from typing import Any, NamedTuple


class Transition(NamedTuple):
    observation: Any
    action: Any
    reward: Any
    discount: Any
    """The world's γ, or 0 if the episode terminated. A time limit leaves it at γ."""
    next_observation: Any
    last: Any = False
    """Whether the episode terminated or was truncated."""
    random: Any = False
    """Whether this step belongs to the random phase, in which the agent does not select the action."""
    next_mask: Any = None
    """The actions allowed in `next_observation`, if the environment provides an `action_mask`."""
