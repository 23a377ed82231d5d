"""`SearchView`: the interface through which a custom search control queries the agent."""

import math
from typing import Any, NamedTuple

from dynaplan.core.arrays import FloatArray, make_record_dtype
from dynaplan.core.errors import InputError
from dynaplan.core.jit import jit_inline, mask_sign_bit, sample_integer, sample_uniform
from dynaplan.core.saving import stored_as
from dynaplan.tabular.dyna.learning.value_table import is_allowed
from dynaplan.tabular.dyna.planning import backups
from dynaplan.tabular.dyna.state import TabularDynaState, get_action_count, get_choice_count
from dynaplan.tabular.models.primitive_model import NONE

SEARCH_HISTORY_DTYPE = make_record_dtype(
    state="i8",  # the latest real step
    action="i8",
    next_state="i8",
    chosen_state="i8",  # the latest result of the search control
    chosen_choice="i8",
)


@stored_as(dyna_state="planner", history="latest")
class SearchView(NamedTuple):
    """The argument of a search control, which is a function that returns the `(state, choice)` to back up next.

    The function may call the methods, with positional arguments. It cannot access the fields.

    States are zero-based indices. A choice is a zero-based action or, from `action_count()` on, one of that state's
    options. −1 denotes a missing state or choice: the methods both return and accept it. Any other index that is out of
    range raises `InputError`.
    """

    dyna_state: TabularDynaState
    notes: FloatArray
    history: Any

    def real_step(self) -> tuple[int, int, int]:
        """Return the state, action and next state of the latest real step."""
        return self.history.state, self.history.action, self.history.next_state

    def last_chosen(self) -> tuple[int, int]:
        """Return the previous result of the search control, or the state and action of a real step made since."""
        return self.history.chosen_state, self.history.chosen_choice

    def state_count(self) -> int:
        """Return the exclusive upper bound on states. It grows if observations are indexed on first visit."""
        return len(self.dyna_state.max_values)

    def action_count(self) -> int:
        """Return the number of actions. Choices below it are actions."""
        return get_action_count(self.dyna_state)

    def choice_count(self) -> int:
        """Return the exclusive upper bound on choices."""
        return get_choice_count(self.dyna_state)

    def option(self, state: int, choice: int) -> int:
        """Return the index of `choice` in the agent's `option_names`, or −1 if it is not an option in `state`."""
        slot = choice - get_action_count(self.dyna_state)
        if not _check_choice(self.dyna_state, state, choice) or slot < 0:
            return NONE
        return int(self.dyna_state.options.slots[state, slot].option)

    def random(self) -> float:
        """Sample uniformly from [0, 1) with the run's generator."""
        return sample_uniform(self.dyna_state.random_state)

    def random_state(self) -> int:
        """Sample a visited state uniformly."""
        dyna_state = self.dyna_state
        index = sample_integer(dyna_state.random_state, dyna_state.status.visited_state_count)
        return mask_sign_bit(dyna_state.visited_states[mask_sign_bit(index)])

    def random_choice(self, state: int) -> int:
        """Sample a tried action or modelled option of `state`, among the kinds that the agent plans with."""
        return backups.sample_modelled_choice(self.dyna_state, state) if _check_state(self.dyna_state, state) else NONE

    def random_predecessor(self, state: int) -> tuple[int, int]:
        """Sample a state and an action that have been observed to lead to `state`."""
        model, sampled_index, seen_count = self.dyna_state.model, NONE, 0
        index = model.first_incoming[state] if _check_state(self.dyna_state, state) else NONE
        while index != NONE:
            seen_count += 1
            if sample_integer(self.dyna_state.random_state, seen_count) == 0:  # reservoir sampling
                sampled_index = index
            index = model.outcomes[index].next_arrival
        if sampled_index == NONE:
            return NONE, NONE
        return mask_sign_bit(model.outcomes[sampled_index].state), mask_sign_bit(model.outcomes[sampled_index].action)

    def sample_next_state(self, state: int, choice: int) -> int:
        """Sample the successor of `choice` from the model. Return −1 if it is terminal, or if there is no model."""
        is_choice = _check_choice(self.dyna_state, state, choice)
        return backups.sample_next_state(self.dyna_state, state, choice) if is_choice else NONE

    def can_back_up(self, state: int, choice: int) -> bool:
        """Return whether `choice` is allowed in `state`, has a model, and is of a kind that the agent plans with."""
        return can_back_up(self.dyna_state, state, choice)

    def value(self, state: int, choice: int) -> float:
        """Return Q(`state`, `choice`), or −inf if `choice` is unavailable."""
        return self.dyna_state.values[state, choice] if _check_choice(self.dyna_state, state, choice) else -math.inf

    def best_value(self, state: int) -> float:
        """Return max Q(`state`, ·)."""
        return self.dyna_state.max_values[state] if _check_state(self.dyna_state, state) else -math.inf

    def td_error(self, state: int, choice: int) -> float:
        """Return the backup target, including any bonus, minus the value. Return 0 unless `can_back_up`."""
        if not can_back_up(self.dyna_state, state, choice):
            return 0.0
        target = backups.compute_backup_target(self.dyna_state, state, choice)
        return float(target - self.dyna_state.values[state, choice])

    def visits(self, state: int) -> int:
        """Return the number of real steps taken from `state`."""
        return self.dyna_state.state_counts[state].visit_count if _check_state(self.dyna_state, state) else 0

    def staleness(self, state: int, choice: int) -> int:
        """Return τ: the number of real steps since `choice` was last taken in `state`."""
        if not _check_choice(self.dyna_state, state, choice):
            return 0
        return int(self.dyna_state.status.step_count - self.dyna_state.last_chosen_step[state, choice])

    def note(self, state: int) -> float:
        """Return the float that the search control stores for `state`. It starts at 0, and is saved with the agent."""
        return self.notes[state] if _check_state(self.dyna_state, state) else 0.0

    def set_note(self, state: int, note: float) -> None:
        """Store `note` for `state`."""
        if _check_state(self.dyna_state, state):
            self.notes[state] = note


@jit_inline
def can_back_up(dyna_state: TabularDynaState, state: int, choice: int) -> bool:
    if not _check_choice(dyna_state, state, choice):
        return False
    state, choice = mask_sign_bit(state), mask_sign_bit(choice)
    is_visited = dyna_state.state_counts[state].visit_count > 0
    return is_visited and backups.has_model(dyna_state, state, choice) and is_allowed(dyna_state, state, choice)


@jit_inline
def _check_state(dyna_state: TabularDynaState, state: int) -> bool:
    """Return False if `state` is −1, and True if it is a valid index. Raise `InputError` otherwise."""
    if not NONE <= state < len(dyna_state.max_values):
        raise InputError("search_control used a state that is out of range. Expected -1 <= state < view.state_count().")
    return state != NONE


@jit_inline
def _check_choice(dyna_state: TabularDynaState, state: int, choice: int) -> bool:
    """Return False if `state` or `choice` is −1, and True if both are valid. Raise `InputError` otherwise."""
    if not NONE <= choice < get_choice_count(dyna_state):
        raise InputError(
            "search_control used a choice that is out of range. Expected -1 <= choice < view.choice_count()."
        )
    return _check_state(dyna_state, state) and choice != NONE
