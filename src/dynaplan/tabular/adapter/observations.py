"""Conversion of observations to state indices, and application of action masks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.tabular.adapter.tables import AgentTables
from dynaplan.worlds.state_indexer import StateIndexer


class ObservationAdapter:
    """Maps observations to rows of `tables`, and records their action masks there.

    `on_new_states` is called after an unseen observation gets a state index, and must resize `tables` for it.
    """

    def __init__(
        self, tables: AgentTables, state_indexer: StateIndexer, action_count: int, on_new_states: Callable[[], None]
    ) -> None:
        self.state_indexer = state_indexer
        self._tables, self._action_count, self._on_new_states = tables, action_count, on_new_states
        self._state_count = 0 if state_indexer.fixed_range is None else len(state_indexer.fixed_range)
        self._mask_bytes: dict[int, bytes] = {}

    def resolve_state(self, observation: Any, mask: Array | None = None) -> int:
        """Return the state index of `observation`. `mask` applies to that state until another mask is given."""
        state = self.state_indexer.get_index(observation)
        if state >= self._state_count:
            self._on_new_states()
            self._state_count = len(self.state_indexer.observations)
        if mask is not None:
            self.apply_mask(state, mask)
        return state

    def apply_mask(self, state: int, mask: Array) -> None:
        """Apply `mask`, of shape (actions,), to `state`, unless it equals the previous mask of that state."""
        mask_bytes = np.asarray(mask).tobytes()
        if self._mask_bytes.get(state) != mask_bytes:
            if np.shape(mask) != (self._action_count,):
                raise InputError(
                    f"An action mask has {np.size(mask)} entries, but there are {self._action_count} actions."
                )
            self.apply_masks(np.array([state]), np.array([mask], bool))
            self._mask_bytes[state] = mask_bytes

    def apply_masks(self, states: IntArray, masks: BoolArray) -> None:
        """Apply `masks`, of shape (len(states), actions). A row that allows no action is treated as allowing all."""
        self._tables.set_allowed_actions(states, masks | ~masks.any(axis=1, keepdims=True))
