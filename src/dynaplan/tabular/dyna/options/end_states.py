"""Updating the bounded list of end states that an option model keeps for one start state.

The new list is a weighted sum of other lists. It is accumulated in the scratch buffers of `TabularOptionModels`, and
then stored. Each function takes `count`, the number of states accumulated so far, and those that change it return the
new count.
"""

from typing import Any

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.jit import RandomState, jit_helper, jit_inline, sample_uniform
from dynaplan.tabular.dyna.options.models import TabularOptionModels
from dynaplan.tabular.models.primitive_model import NONE

MIN_END_STATE_WEIGHT = 1e-12
"""The weights of old end states decay geometrically. Below this value they are dropped, to free their entries."""


@jit_inline
def accumulate_target(
    options: TabularOptionModels, count: int, weight: float, beta: float, next_state: int, next_slot: int
) -> int:
    """Accumulate `weight` × (β·1(s′) + (1 − β)·p(· | s′, o)), where s′ is `next_state`."""
    count = _accumulate_weight(options, count, next_state, weight * beta)
    if beta < 1:
        count = _accumulate_end_states(options, count, weight * (1 - beta), next_state, next_slot)
    return count


@jit_inline
def store_end_states(
    options: TabularOptionModels, random_state: RandomState, state: int, slot: int, count: int
) -> None:
    """Set p(· | s, o) to the accumulated weights plus (1 − α)·p(· | s, o), and clear the accumulator."""
    if options.step_size < 1:
        count = _accumulate_end_states(options, count, 1 - options.step_size, state, slot)

    option_slot, capacity = options.slots[state, slot], options.end_states.shape[2]
    is_linked = len(options.links) > 0
    first_link = (state * options.end_states.shape[1] + slot) * capacity
    for index in range(option_slot.end_count if is_linked else 0):
        _remove_link(options, first_link + index, options.end_states[state, slot, index].state)

    while count > capacity:
        count = _merge_smallest_weights(options.accumulated_weights, options.accumulated_states, count, random_state)
    option_slot.end_count = count
    for index in range(count):
        end_state: Any = options.end_states[state, slot, index]
        end_state.state = options.accumulated_states[index]
        end_state.weight = options.accumulated_weights[end_state.state]
        options.accumulated_weights[end_state.state] = 0.0
        if is_linked:
            _insert_link(options, first_link + index, end_state.state)


@jit_inline
def _accumulate_end_states(options: TabularOptionModels, count: int, weight: float, state: int, slot: int) -> int:
    for index in range(options.slots[state, slot].end_count):
        end_state = options.end_states[state, slot, index]
        count = _accumulate_weight(options, count, end_state.state, weight * end_state.weight)
    return count


@jit_inline
def _accumulate_weight(options: TabularOptionModels, count: int, state: int, weight: float) -> int:
    if weight > MIN_END_STATE_WEIGHT:
        options.accumulated_states[count] = state  # the next call overwrites this entry unless `state` is new
        count += options.accumulated_weights[state] == 0
        options.accumulated_weights[state] += weight
    return count


@jit_helper
def _merge_smallest_weights(weights: FloatArray, states: IntArray, count: int, random_state: RandomState) -> int:
    """Merge the two of the first `count` `states` that have the smallest `weights`.

    The survivor is sampled in proportion to its weight and receives the sum, which preserves every expectation.
    """
    for last_index in (count - 1, count - 2):  # move the two smallest to the end
        for index in range(last_index):
            if weights[states[index]] < weights[states[last_index]]:
                states[index], states[last_index] = states[last_index], states[index]
    survivor, removed = states[count - 2], states[count - 1]
    total_weight = weights[survivor] + weights[removed]
    if sample_uniform(random_state) * total_weight < weights[removed]:
        survivor, removed = removed, survivor
    states[count - 2] = survivor
    weights[survivor], weights[removed] = total_weight, 0.0
    return count - 1


@jit_inline
def _insert_link(options: TabularOptionModels, link: int, state: int) -> None:
    head = options.first_link[state]
    options.links[link].previous, options.links[link].next = NONE, head
    options.first_link[state] = link
    if head != NONE:
        options.links[head].previous = link


@jit_inline
def _remove_link(options: TabularOptionModels, link: int, state: int) -> None:
    previous_link, next_link = options.links[link].previous, options.links[link].next
    if previous_link == NONE:
        options.first_link[state] = next_link
    else:
        options.links[previous_link].next = next_link
    if next_link != NONE:
        options.links[next_link].previous = previous_link
