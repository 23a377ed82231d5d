"""The holder of a Dyna agent's compiled state."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray
from dynaplan.core.jit import make_box
from dynaplan.tabular.adapter.tables import AgentTables
from dynaplan.tabular.dyna.allocation import double_dyna_state_capacity
from dynaplan.tabular.dyna.planning.frozen import disable_exploration
from dynaplan.tabular.dyna.state import TabularDynaState
from dynaplan.tabular.models.primitive_model import TabularModel


class DynaTables(AgentTables):
    """Holds the argument of Dyna's compiled functions. Resizing replaces it, so all components share this holder.

    `state` is a `TabularDynaState`, or a named tuple that wraps one in its field `dyna_state`. For such a wrapper,
    `resize_wrapper` must return it with twice the rows in each of its other per-state arrays.
    """

    def __init__(self, state: Any, resize_wrapper: Callable[[Any], Any] = lambda state: state) -> None:
        self.state = state
        self._resize_wrapper = resize_wrapper
        self._frozen_box: Any = None
        self._boxed_state: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """Omit the box, which points into this process's arrays."""
        return self.__dict__ | {"_frozen_box": None, "_boxed_state": None}

    def get_frozen_box(self) -> Any:
        """Return the argument of `frozen.plan_and_act`. Boxing is slow, so it is redone only if `state` is replaced."""
        if self._boxed_state is not self.state:
            self._boxed_state, self._frozen_box = self.state, make_box(disable_exploration(self.dyna_state))
        return self._frozen_box

    @property
    def dyna_state(self) -> TabularDynaState:
        dyna_state: TabularDynaState = getattr(self.state, "dyna_state", self.state)
        return dyna_state

    @dyna_state.setter
    def dyna_state(self, dyna_state: TabularDynaState) -> None:
        is_wrapped = not isinstance(self.state, TabularDynaState)
        self.state = self.state._replace(dyna_state=dyna_state) if is_wrapped else dyna_state

    @property
    def model(self) -> TabularModel:
        return self.dyna_state.model

    def _replace_model(self, model: TabularModel) -> None:
        self.dyna_state = self.dyna_state._replace(model=model)

    def get_allowed_actions(self, rows: int | slice) -> BoolArray:
        return np.asarray(self.dyna_state.values[rows, : self.model.pairs.shape[1]] > -math.inf)

    def reserve_states(self, state_count: int) -> bool:
        """Double the tables until they have more than `state_count` rows. Return whether they were resized."""
        old_state = self.state
        while len(self.dyna_state.values) <= state_count:
            self.dyna_state = double_dyna_state_capacity(self.dyna_state)
            self.state = self._resize_wrapper(self.state)
        return self.state is not old_state

    def set_allowed_actions(self, states: IntArray, is_allowed: BoolArray) -> None:
        """Set to −inf the values of masked actions in `states`, and of the options that would take them.

        `is_allowed` has shape (len(states), actions). A choice that is unmasked again is reset to `initial_value`.
        """
        dyna_state = self.dyna_state
        slots, values = dyna_state.options.slots[states], dyna_state.values[states]
        slots = slots[:, : values.shape[1] - is_allowed.shape[1]]  # options that only explore have no values
        is_option_allowed = np.take_along_axis(is_allowed, slots["action"], axis=1) & slots["can_start"]
        values[values == -math.inf] = dyna_state.hyperparameters.initial_value
        values[~np.hstack([is_allowed, is_option_allowed])] = -math.inf
        dyna_state.values[states], dyna_state.max_values[states] = values, values.max(axis=1)
