"""Action values, raised from a lower bound by prioritized sweeping (Moore and Atkeson, 1993).

An overestimate falls by only one step's cost per sweep, whereas an underestimate is corrected in one sweep. A change in
the world therefore resets the values to `value_floor`, and `has_converged` is false until the sweep has finished.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray, make_record, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline, mask_sign_bit
from dynaplan.core.saving import stored_as
from dynaplan.tabular.containers import priority_queue
from dynaplan.tabular.containers.priority_queue import IndexedPriorityQueue, make_queue
from dynaplan.tabular.goal_space.algorithm.shared_state import (
    NEVER,
    SharedState,
    compute_excess_cost,
    get_action_count,
    get_remaining_budget,
    get_reward_and_discount,
    is_outcome_active,
)
from dynaplan.tabular.models.primitive_model import (
    NONE,
    get_next_outcome_index,
    get_outcome_probability,
    predict_reward,
)

RELATIVE_TOLERANCE = 1e-10
"""Values with a smaller relative difference are equal."""
STANDARD_ERROR_THRESHOLD = 0.03
"""A change of less than this many standard errors of a state's value accumulates before it is propagated."""
NOISE_STEP_SIZE = 0.01
"""The step size of the moving average that estimates the noise of a one-step target."""
CONVERGENCE_FRACTION = 0.01
"""In a stochastic world, values have converged once every queued change is below this fraction of `reward_scale`."""
MAX_CONVERGENCE_PASSES = 50
"""With γ near 1 and no terminal state, convergence is very slow, but the policy is good after this many passes."""
ROUTE_BUDGET_PASSES = 4
"""The look-aheads that routes may use ahead of the sweep, in passes over all pairs. It covers a few goals, even without
options."""

SWEEP_STATUS_DTYPE = stored_as(
    outcome_index="arrival",
    updated_count="valued",
    backups_since_reset="backups_since_change",
    look_aheads_at_reset="look_aheads_at_change",
)(
    make_record_dtype(
        outcome_index="i8",  # the next incoming outcome to back up, of the state last popped from the queue
        next_pair="i8",  # the cursor of a full pass, which finds where values must start to rise
        pass_end="i8",
        updated_count="i8",
        backups_since_reset="i8",
        look_aheads_at_reset="i8",
        noise="f8",
    )
)


@stored_as(updated_states="valued")
class SweepState(NamedTuple):
    queue: IndexedPriorityQueue
    """The states whose values have changed, prioritized by the magnitude of the change."""
    updated_states: IntArray
    """The states backed up since the last value reset."""
    status: Any


def make_sweep_state(state_count: int) -> SweepState:
    return SweepState(
        make_queue(state_count), np.zeros(state_count, np.int32), make_record(SWEEP_STATUS_DTYPE, outcome_index=NONE)
    )


@jit_inline
def back_up_pair(shared: SharedState, sweep: SweepState, state: int, action: int) -> None:
    """Set Q(`state`, `action`) to the model's expectation of r + γ·V(s′). The action must have been tried."""
    model, pair_records = shared.model, shared.pair_records
    pair, target, self_loop_weight = model.pairs[state, action], 0.0, 0.0
    outcome_index = pair.first
    while outcome_index != NONE:
        outcome = model.outcomes[np.uint32(outcome_index)]
        reward, discount = get_reward_and_discount(shared, outcome)
        probability = get_outcome_probability(model, pair, outcome)
        if outcome.next_state == state:
            self_loop_weight += probability * discount
            target += probability * reward
        else:
            target += probability * (reward + discount * shared.state_values[np.uint32(outcome.next_state)])
        outcome_index = get_next_outcome_index(model, outcome)
    if shared.state_records[state].hazard_prior > 0:
        target, self_loop_weight = _apply_hazard_prior(shared, state, pair, target, self_loop_weight)

    # A self-loop depends on the value being computed, so its fixed point is solved directly.
    pair_records[state, action].value = target / (1 - self_loop_weight)
    max_value = compute_state_value(shared, state)
    pair_records[state, action].value = target + self_loop_weight * max_value
    _set_value(shared, sweep, state, max_value)


@jit_inline
def _apply_hazard_prior(
    shared: SharedState, state: int, pair: Any, target: float, self_loop_weight: float
) -> tuple[float, float]:
    """Return `target` and `self_loop_weight` with the posterior probability of a hazard in place of its frequency."""
    model, state_record, prior_count = shared.model, shared.state_records[state], shared.status.prior_count
    frequency, observed_reward, outcome_index = 0.0, 0.0, pair.first
    while outcome_index != NONE:
        outcome = model.outcomes[np.uint32(outcome_index)]
        if outcome.discount == 0 and shared.state_records[outcome.next_state].goal_index == NONE:
            frequency += get_outcome_probability(model, pair, outcome)
            observed_reward += get_outcome_probability(model, pair, outcome) * predict_reward(model, outcome)
        outcome_index = get_next_outcome_index(model, outcome)
    if frequency > 0.5:  # the hazard is this action's usual outcome
        return target, self_loop_weight
    posterior = (pair.count * frequency + prior_count * state_record.hazard_prior) / (pair.count + prior_count)
    scale = (1 - posterior) / (1 - frequency)
    return posterior * state_record.hazard_reward + scale * (target - observed_reward), scale * self_loop_weight


@jit_inline
def compute_state_value(shared: SharedState, state: int) -> float:
    """Return V(`state`), in which an untried action has the value `value_floor`."""
    max_value = -math.inf
    for action in range(get_action_count(shared)):
        pair_record = shared.pair_records[state, action]
        if not pair_record.is_masked:
            max_value = max(
                max_value, shared.status.value_floor if pair_record.last_try_step == NEVER else pair_record.value
            )
    return max_value


@jit_inline
def _set_value(shared: SharedState, sweep: SweepState, state: int, value: float) -> None:
    state_record = shared.state_records[state]
    if not state_record.is_updated:
        state_record.is_updated = True
        sweep.updated_states[sweep.status.updated_count] = state
        sweep.status.updated_count += 1
    change, shared.state_values[state] = value - state_record.propagated_value, value
    standard_error = sweep.status.noise / math.sqrt(state_record.visits + 1)
    if abs(change) > RELATIVE_TOLERANCE * abs(value) + STANDARD_ERROR_THRESHOLD * standard_error:
        state_record.propagated_value = value
        priority_queue.increase_priority(sweep.queue, state, abs(change))


@jit_inline
def update_noise_estimate(shared: SharedState, sweep: SweepState, state: int, action: int) -> None:
    """Update `sweep.status.noise`, the mean absolute deviation of a sampled target from its expectation."""
    model = shared.model
    pair = model.pairs[state, action]
    if (model.status.averages_outcomes or model.status.averages_rewards) and shared.status.has_converged:
        outcome = model.outcomes[pair.first]
        reward, discount = get_reward_and_discount(shared, outcome)
        error = abs(
            reward + discount * shared.state_values[outcome.next_state] - shared.pair_records[state, action].value
        )
        sweep.status.noise += NOISE_STEP_SIZE * (error - sweep.status.noise)


@jit_inline
def has_pending_backups(shared: SharedState, sweep: SweepState) -> bool:
    status = sweep.status
    is_pending = (
        status.outcome_index != NONE or priority_queue.get_size(sweep.queue) > 0 or status.next_pair < status.pass_end
    )
    return bool(is_pending or not shared.status.has_converged)


@jit_inline
def is_starved(shared: SharedState, sweep: SweepState) -> bool:
    """Whether the unconverged sweep has had less than half of the look-aheads, after ROUTE_BUDGET_PASSES."""
    status, backups = shared.status, sweep.status.backups_since_reset
    other_look_aheads = status.look_aheads - sweep.status.look_aheads_at_reset - backups
    return bool(
        not status.has_converged and other_look_aheads > backups + ROUTE_BUDGET_PASSES * status.tried_pair_count
    )


@jit_helper
def sweep_values(shared: SharedState, sweep: SweepState) -> None:
    """Spend this step's remaining look-aheads on backups. A full pass in progress has priority on even steps."""
    status, outcomes = sweep.status, shared.model.outcomes
    is_pass_step = shared.status.steps % 2 == 0
    while get_remaining_budget(shared) > 0:
        if status.outcome_index == NONE and priority_queue.get_size(sweep.queue):
            status.outcome_index = shared.model.first_incoming[priority_queue.pop_max(sweep.queue)]
            continue
        if status.next_pair < status.pass_end and (is_pass_step or status.outcome_index == NONE):
            known_index, action = divmod(status.next_pair, get_action_count(shared))
            state = mask_sign_bit(shared.known_states[known_index])
            needs_backup = shared.pair_records[state, action].last_try_step != NEVER
            status.next_pair += 1
        elif status.outcome_index != NONE:
            outcome = outcomes[status.outcome_index]
            state, action = mask_sign_bit(outcome.state), mask_sign_bit(outcome.action)
            needs_backup = is_outcome_active(shared, status.outcome_index)
            status.outcome_index = outcome.next_arrival
        else:
            break
        if needs_backup:
            back_up_pair(shared, sweep, state, action)
            shared.status.look_aheads += 1
            status.backups_since_reset += 1

    if not shared.status.has_converged and status.next_pair == status.pass_end:
        is_queue_empty = priority_queue.get_size(sweep.queue) == 0 and status.outcome_index == NONE
        is_below_threshold = (
            priority_queue.get_size(sweep.queue) > 0
            and sweep.queue.heap[1].priority < CONVERGENCE_FRACTION * shared.status.reward_scale
        )
        has_timed_out = status.backups_since_reset > MAX_CONVERGENCE_PASSES * shared.status.tried_pair_count
        shared.status.has_converged = (
            is_queue_empty or has_timed_out or (is_below_threshold and shared.model.status.averages_outcomes)
        )


@jit_inline
def start_full_pass(shared: SharedState, sweep: SweepState) -> None:
    """Schedule one backup of every tried pair."""
    sweep.status.next_pair, sweep.status.pass_end = 0, shared.status.known_state_count * get_action_count(shared)


@jit_helper
def reset_values(shared: SharedState, sweep: SweepState) -> None:
    """Reset all values to `value_floor`.

    Only the states updated since the last reset are written, so this costs less than their backups, which were counted.
    """
    status, value_floor = sweep.status, shared.status.value_floor
    for index in range(status.updated_count):
        state = sweep.updated_states[index]
        shared.state_values[state] = shared.state_records[state].propagated_value = value_floor
        shared.state_records[state].is_updated = False
        for action in range(get_action_count(shared)):
            if shared.pair_records[state, action].last_try_step != NEVER:
                shared.pair_records[state, action].value = value_floor
    priority_queue.clear_queue(sweep.queue)
    status.updated_count, status.outcome_index, status.backups_since_reset = 0, NONE, 0
    status.look_aheads_at_reset = shared.status.look_aheads
    shared.status.has_converged, shared.status.last_reset_step = False, shared.status.steps
    start_full_pass(shared, sweep)


@jit_inline
def prioritize_predecessors(sweep: SweepState, state: int) -> None:
    """Queue the pairs that lead to `state` ahead of all others."""
    priority_queue.increase_priority(sweep.queue, state, math.inf)


@jit_inline
def select_greedy_action(shared: SharedState, state: int) -> int:
    """Return the unmasked action with the highest value in `state`.

    Ties go to the least recently tried action, so that uninformative values give even coverage of the world.
    """
    selected, max_value, oldest_step = 0, -math.inf, 0
    for action in range(get_action_count(shared)):
        pair_record = shared.pair_records[state, action]
        if pair_record.is_masked:
            continue
        value = (
            pair_record.value
            if shared.status.has_converged
            else pair_record.value - compute_excess_cost(shared, state, action)
        )
        margin = RELATIVE_TOLERANCE * abs(value)
        if (
            max_value == -math.inf
            or value - margin > max_value
            or (value + margin >= max_value and pair_record.last_try_step < oldest_step)
        ):
            selected, max_value, oldest_step = action, value, pair_record.last_try_step
    return selected
