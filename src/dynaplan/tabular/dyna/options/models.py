"""Option models: the discounted reward, the discount and the end states of each option from each start state.

The reward and the discount are fields of the option's slot. The end states are stored here, with a fixed maximum for
each start state.
"""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray, RecordArray, make_record_dtype
from dynaplan.core.jit import RandomState, jit_inline, sample_uniform
from dynaplan.core.saving import stored_as
from dynaplan.tabular.models.primitive_model import NONE

JOINT, SEPARATE, THESIS = range(3)
"""The values of `TabularOptionModels.form`, which the setting `option_model` describes."""
END_STATE_DTYPE = make_record_dtype(weight="f8", state="i4")
END_STATE_LINK_DTYPE = make_record_dtype(previous="i4", next="i4")
stored_as(previous="before", next="after")(END_STATE_LINK_DTYPE)


@stored_as(end_states="ends", accumulated_weights="tally", accumulated_states="tallied")
class TabularOptionModels(NamedTuple):
    form: int
    step_size: float
    slots: RecordArray
    """Shape (states, slots): the options that can start or continue in each state."""
    end_states: RecordArray
    """Shape (states, slots, max_end_states). A weight is a probability, multiplied by the discount if JOINT."""
    accumulated_weights: FloatArray
    """Shape (states,): a scratch buffer for summing end-state weights. It is all zero between updates."""
    accumulated_states: IntArray
    """Scratch list of the states that have a nonzero entry in `accumulated_weights`."""
    links: RecordArray
    """One node for each element of `end_states`, in a doubly linked list for each end state. It is empty unless
    prioritized sweeping uses the option models."""
    first_link: IntArray
    """Shape (states,): the head of each list in `links`, or NONE."""


def make_option_models(
    slots: RecordArray, form: int, step_size: float, max_end_states: int, is_linked: bool
) -> TabularOptionModels:
    """Return models for `slots` with no end states. If `is_linked`, they also index the slots by end state."""
    state_count = len(slots)
    end_states = np.zeros((*slots.shape, max_end_states), END_STATE_DTYPE)
    return TabularOptionModels(
        form,
        step_size,
        slots,
        end_states,
        accumulated_weights=np.zeros(state_count),
        accumulated_states=np.zeros(state_count + 1, np.int32),
        links=np.zeros(end_states.size if is_linked else 0, END_STATE_LINK_DTYPE),
        first_link=np.full(state_count, NONE, np.int32),
    )


@jit_inline
def compute_option_model_target(
    options: TabularOptionModels, max_values: FloatArray, random_state: RandomState, state: int, slot: int
) -> float:
    """Return r + γ·`max_values`[s′] for the option in `slot` of `state`.

    The JOINT form takes the expectation over s′. The other forms sample s′, as Algorithm 11 does.
    """
    option_slot = options.slots[state, slot]
    target: float = option_slot.reward
    if options.form == JOINT:
        for index in range(option_slot.end_count):
            end_state = options.end_states[state, slot, index]
            target += end_state.weight * max_values[np.uint32(end_state.state)]
    elif option_slot.end_count > 0:
        target += option_slot.discount * max_values[np.uint32(sample_end_state(options, random_state, state, slot))]
    return target


@jit_inline
def sample_end_state(options: TabularOptionModels, random_state: RandomState, state: int, slot: int) -> int:
    """Sample an end state of `slot` in proportion to its weight. `end_count` must be positive."""
    end_count, sampled_index = options.slots[state, slot].end_count, 0
    if end_count > 1:
        total_weight = 0.0
        for index in range(end_count):
            total_weight += options.end_states[state, slot, index].weight
        remaining_weight = sample_uniform(random_state) * total_weight
        for index in range(end_count - 1):
            remaining_weight -= options.end_states[state, slot, index].weight
            sampled_index += remaining_weight >= 0
    return int(options.end_states[state, slot, sampled_index].state)
