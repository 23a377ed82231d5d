"""Time limits that a Gymnasium environment applies in its own `step`, as MiniGrid does, with no `TimeLimit` wrapper."""

import numbers
from typing import Any, NamedTuple

from dynaplan.core.errors import InputError
from dynaplan.worlds.external.factory import list_wrappers, unwrap_environment

TRUNCATIONS_TO_CONFIRM = 3
"""This many truncations at one length, with none at another length and no longer episode, confirm a time limit."""


class InternalLimitError(InputError):
    """The environment's internal limit of `length` steps is below `world.episode_limit`."""

    length = 0


class LimitAttribute(NamedTuple):
    """An attribute of the environment, or of one of its wrappers, that may hold the limit."""

    depth: int
    """The index of the layer, with the outermost first."""
    name: str

    def set_limit(self, environment: Any, limit: int) -> None:
        setattr(_list_layers(environment)[self.depth], self.name, limit)


class TruncationMonitor:
    """Raises an `InternalLimitError` once the episodes of an environment show a limit below `episode_limit`."""

    def __init__(self, world_name: str, episode_limit: int) -> None:
        self._world_name, self._episode_limit = world_name, episode_limit
        self._max_length, self._truncation_count = 0, 0
        self._truncated_lengths: set[int] = set()

    def record_episode(self, length: int, is_truncated: bool) -> None:
        """Record an episode of `length` steps. `is_truncated` is whether the environment itself truncated it."""
        self._max_length = max(self._max_length, length)
        if not is_truncated or length >= self._episode_limit:
            return
        self._truncated_lengths.add(length)
        self._truncation_count += 1
        if self._truncation_count >= TRUNCATIONS_TO_CONFIRM and self._truncated_lengths == {self._max_length}:
            error = InternalLimitError(
                f"world.episode_limit cannot be {self._episode_limit}: the step of {self._world_name} truncates "
                f"episodes after {length} steps. Raise that limit in the environment or with world.kwargs, or remove "
                "world.episode_limit."
            )
            error.length = length
            raise error


def find_limit_attributes(environment: Any, length: int) -> list[LimitAttribute]:
    """Return the attributes that equal `length`, of instances or of their classes. No property is evaluated."""
    candidates = []
    for depth, layer in enumerate(_list_layers(environment)):
        namespaces = [*map(vars, reversed(type(layer).__mro__)), getattr(layer, "__dict__", {})]
        attributes = {name: value for namespace in namespaces for name, value in namespace.items()}
        candidates += [
            LimitAttribute(depth, name)
            for name, value in attributes.items()
            if isinstance(value, numbers.Real) and value == length and not name.startswith("__")
        ]
    return candidates


def _list_layers(environment: Any) -> list[Any]:
    return [*list_wrappers(environment), unwrap_environment(environment)]
