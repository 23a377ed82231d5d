"""The tabular representation of options.

Each state has a few *slots*, one for each option that can start or continue there. A slot table has shape (states,
slots) and the dtype `SLOT_DTYPE`.
"""

from collections.abc import Sequence
from typing import Any

from dynaplan.core.arrays import BoolArray, RecordArray, make_record_array, make_record_dtype
from dynaplan.core.errors import InputError
from dynaplan.core.jit import jit_inline
from dynaplan.subgoals.option import Option
from dynaplan.tabular.models.primitive_model import NONE

SLOT_DTYPE = make_record_dtype(
    reward="f8",  # predicted discounted reward until the option terminates
    discount="f8",  # predicted discount at termination
    value="f8",  # Q(s, o), for intra-option learning
    end_count="i2",  # number of predicted end states
    is_modelled="?",  # whether the model has observed a path from this state to termination
    can_start="?",
    option="i2",  # option index, or NONE in an empty slot
    action="i2",  # π(s)
    stop="f8",  # termination probability β(s)
    distance="i4",  # steps to the subgoal
)

# Option policies and option models are both fitted by sweeps over the slots.
GIVEN_DYNAMICS_TOLERANCE, LEARNED_DYNAMICS_TOLERANCE = 1e-10, 1e-3
"""Relative changes below which a fit has converged, with exact and with estimated dynamics."""
MIN_SWEEP_COUNT = 4
"""A fit may exceed its backup limit to complete this many sweeps, so that a large world gets usable options."""
DIVISION_EPSILON = 1e-300
"""Added to a divisor that may be zero."""


def make_empty_slots(state_count: int, slot_count: int = 0) -> RecordArray:
    return make_record_array((state_count, slot_count), SLOT_DTYPE, option=NONE)


@jit_inline
def find_slot(slots: RecordArray, state: int, option: int, slot_hint: int) -> int:
    """Return the slot of `option` in `state`, or NONE. `slot_hint` is tried first, as adjacent states often match."""
    if slots[state, slot_hint].option == option:
        return slot_hint
    for slot in range(slots.shape[1]):
        if slots[state, slot].option == option:
            return slot
    return NONE


def is_subgoal(slots: RecordArray) -> BoolArray:
    """Return a mask with the shape of `slots`, which is True where an option is at its own subgoal."""
    is_at_subgoal: BoolArray = (slots["option"] != NONE) & (slots["distance"] == 0) & (slots["stop"] == 1)
    return is_at_subgoal


def tabulate_user_options(
    options: Sequence[Option], observations: Sequence[Any], actions: range, first_option_index: int
) -> RecordArray:
    """Evaluate the callbacks of `options` at each of `observations`, and return the slots.

    The result has shape (len(observations), len(options)). Option indices start at `first_option_index`.
    """
    slots = make_empty_slots(len(observations), len(options))
    for state, observation in enumerate(observations):
        filled_count = 0
        for index, option in enumerate(options):
            can_start, termination = bool(option.initiation(observation)), float(option.termination(observation))
            if not (can_start or termination < 1):
                continue
            action = option.policy(observation)
            if action not in actions or not 0 <= termination <= 1:
                raise InputError(
                    f"Option {option.name or index} gives action {action!r} and termination {termination} at "
                    f"{observation!r}. Expected an action in {actions} and a termination probability in [0, 1]."
                )
            slot = slots[state, filled_count]
            slot["option"], slot["action"] = first_option_index + index, actions.index(action)
            slot["can_start"], slot["stop"] = can_start, termination
            filled_count += 1
    return slots
