"""Calling an agent's compiled entry points from Python."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.jit import make_box
from dynaplan.tabular.adapter.driver import REQUEST_ACT, REQUEST_IS_LAST, REQUEST_IS_RANDOM, REQUEST_LEARN
from dynaplan.tabular.adapter.tables import AgentTables


class EntryPoints(NamedTuple):
    """An agent's `act` and `learn`, wrapped by `make_request_handler` and `make_segment_runner`."""

    handle_request: Callable[..., int]
    """Processes one step. Its first argument is the boxed agent state."""
    run_segment: Callable[..., None] | None
    """Runs a segment of steps in a finite MDP. None if the agent calls Python at every step."""


class CompiledCaller:
    """Passes `tables.state` to `entry_points`. All states and actions are zero-based table indices."""

    def __init__(self, tables: AgentTables, entry_points: EntryPoints) -> None:
        self._tables = tables
        self._handle_request, self._run_segment = entry_points
        self._box: Any = None
        self._boxed_state: Any = None
        self._free_outcome_count = 0

    def __getstate__(self) -> dict[str, Any]:
        """Omit the box, which points into this process's arrays. A copy boxes its own state at its first step."""
        return self.__dict__ | {"_box": None, "_boxed_state": None}

    @property
    def can_run_segments(self) -> bool:
        return self._run_segment is not None

    def run_segment(self, *arguments: Any) -> None:
        assert self._run_segment is not None
        self._free_outcome_count = 0  # the segment adds an unknown number of outcomes
        self._run_segment(self._tables.state, *arguments)

    def act(self, state: int) -> int:
        return self._handle_request(self._prepare_box(), 0, 0, 0.0, 0.0, state, REQUEST_ACT)

    def learn(
        self, state: int, action: int, reward: float, discount: float, next_state: int, is_last: bool, is_random: bool
    ) -> None:
        request = REQUEST_LEARN | (REQUEST_IS_LAST if is_last else 0) | (REQUEST_IS_RANDOM if is_random else 0)
        self._handle_request(self._prepare_box(), state, action, reward, discount, next_state, request)

    def learn_batch(
        self,
        states: IntArray,
        actions: IntArray,
        rewards: FloatArray,
        discounts: FloatArray,
        next_states: IntArray,
        is_last: BoolArray,
        is_random: bool,
    ) -> None:
        """Call `learn` for each element of the arrays, with the conversions done once for all of them."""
        requests = REQUEST_LEARN | np.where(is_last, REQUEST_IS_LAST, 0) | is_random * REQUEST_IS_RANDOM
        columns = states, actions, rewards, discounts, next_states, requests
        for row in zip(*(column.tolist() for column in columns), strict=True):
            self._handle_request(self._prepare_box(), *row)

    def learn_and_act(self, state: int, action: int, reward: float, discount: float, next_state: int) -> int:
        """Learn from a non-final step and return the action for `next_state`, in one call into compiled code."""
        request = REQUEST_LEARN | REQUEST_ACT
        return self._handle_request(self._prepare_box(), state, action, reward, discount, next_state, request)

    def get_box(self) -> Any:
        """Return the boxed state, for an entry point that adds no outcome to the model."""
        return self._box if self._boxed_state is self._tables.state else self._prepare_box()

    def _prepare_box(self) -> Any:
        """Return the boxed state, with capacity for at least one more outcome.

        Boxing is slow, so the box is rebuilt only when `tables.state` has been replaced.
        """
        if not self._free_outcome_count or self._boxed_state is not self._tables.state:
            self._free_outcome_count = self._tables.reserve_outcomes()
            if self._boxed_state is not self._tables.state:
                self._boxed_state = self._tables.state
                self._box = make_box(self._boxed_state)
        self._free_outcome_count -= 1
        return self._box
