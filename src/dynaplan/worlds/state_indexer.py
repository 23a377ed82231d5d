"""The mapping from observations to the row indices of tabular arrays."""

from collections.abc import Hashable, Sequence
from typing import Any

from dynaplan.worlds.world import World


class StateIndexer:
    """Indexes integer observations in order, and any other observations in order of first visit."""

    def __init__(self, world: World) -> None:
        self.fixed_range = world.spaces.state_range
        self._compute_key = world.make_state_function()
        self._index_by_key: dict[Hashable, int] = {}
        self._keys: list[Hashable] = []

    @property
    def observations(self) -> Sequence[Any]:
        """The observation of each state index, or its key if the world has a `state` function."""
        return self._keys if self.fixed_range is None else self.fixed_range

    def get_index(self, observation: Any) -> int:
        return self.get_key_index(self._compute_key(observation))

    def get_key_index(self, key: Any) -> int:
        if self.fixed_range is not None:
            return self.fixed_range.index(key)
        index = self._index_by_key.setdefault(key, len(self._keys))
        if index == len(self._keys):
            self._keys.append(key)
        return index
