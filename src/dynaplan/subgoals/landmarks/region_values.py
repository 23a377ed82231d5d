"""Sweeps that maximize the expected value of reaching the root of a region, where a path can end in other ways.

A path has three kinds of outcome: it arrives at the root, it terminates in a hazard, or it ends somewhere else, by
leaving the region or giving up. The last has the no-goal value of the state where it happens. So a state's *gain*, its
value minus its no-goal value, is `discount` × the root's gain − `cost`. Here `discount` is the discounted probability
of arrival, and `cost` is the expected loss on the way, relative to the no-goal policy.

Gains start at 0 and only rise. After any number of sweeps each is therefore a lower bound on the gain of the policy,
which has no cycle that the bound does not account for.
"""

import numpy as np

from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.subgoals.landmarks.graph import COST_TIE_TOLERANCE, DijkstraState, is_settled
from dynaplan.subgoals.landmarks.refinement import RefinementState
from dynaplan.subgoals.landmarks.transitions import TransitionGraph

IMPROVEMENT_INTERVAL = 4
"""One sweep in this many evaluates every action. The others evaluate only the policy."""
MEAN_CHANGE_TOLERANCE, MAX_CHANGE_TOLERANCE = 0.004, 0.5
"""Sweeps end when the mean and the maximum relative change in an improvement sweep are below these."""
MIN_SWEEP_LIMIT, STATES_PER_EXTRA_SWEEP = 32, 8
"""The limit on sweeps grows with the region, since a sweep advances only a few states along a corridor."""
MAX_GAMMA = 1 - 1e-9
"""At γ = 1 with zero rewards, this discount makes progress strictly better than a cycle."""
ROUNDING_TOLERANCE = 1e-9
"""A cost below this fraction of the no-goal value is rounding error, which would hide a distant goal's gain."""


@jit_helper
def start_region_values(transitions: TransitionGraph, search: DijkstraState, refinement: RefinementState) -> None:
    """Give the settled states of `search` a gain of 0, except for its one root."""
    for rank in range(search.status.settled_count):
        state, estimate = search.order[rank], refinement.estimates[rank]
        estimate.cost, estimate.action = 0.0, search.labels[state].action
        estimate.reward = transitions.baselines.no_goal_values[state] if rank else 0.0
        estimate.discount = 0.0 if rank else 1.0
    status = refinement.status
    status.size, status.rank, status.sweeps = search.status.settled_count, 1, 0
    status.total_change, status.has_changed, status.is_done = 0.0, False, status.size <= 1


@jit_helper
def back_up_next_state(
    transitions: TransitionGraph, search: DijkstraState, refinement: RefinementState, root_gain: float
) -> None:
    """Back up the state of rank `refinement.status.rank`, and advance. Call it until `status.is_done`."""
    status = refinement.status
    state, estimate = search.order[status.rank], refinement.estimates[status.rank]
    should_improve, action_count = status.sweeps % IMPROVEMENT_INTERVAL == 0, transitions.dynamics.action_count
    first_action = estimate.action
    old_gain = best_gain = estimate.discount * root_gain - estimate.cost
    for offset in range(action_count if should_improve else 1):
        action = (first_action + offset) % action_count
        cost, reward, discount = _evaluate_action(transitions, search, refinement, state, action)
        gain = discount * root_gain - cost
        if gain > best_gain * (1 + COST_TIE_TOLERANCE):
            best_gain = gain
            estimate.cost, estimate.reward, estimate.discount, estimate.action = cost, reward, discount, action
    if best_gain > old_gain:
        # A loss is relative to the value, which is smaller than the gain if the no-goal value is very negative.
        value = best_gain + transitions.baselines.no_goal_values[state]
        status.total_change += min((best_gain - old_gain) / min(best_gain, abs(value)), 1.0)
        status.has_changed |= best_gain - old_gain > MAX_CHANGE_TOLERANCE * best_gain

    status.rank += 1
    if status.rank == status.size:
        has_converged = not status.has_changed and status.total_change < MEAN_CHANGE_TOLERANCE * status.size
        has_timed_out = status.sweeps >= MIN_SWEEP_LIMIT + status.size // STATES_PER_EXTRA_SWEEP
        status.is_done = should_improve and (has_converged or has_timed_out)
        status.rank, status.sweeps, status.total_change, status.has_changed = 1, status.sweeps + 1, 0.0, False


@jit_inline
def _evaluate_action(
    transitions: TransitionGraph, search: DijkstraState, refinement: RefinementState, state: int, action: int
) -> tuple[float, float, float]:
    """Return the cost, reward and discount of repeating `action` until it leaves `state`, and then of the policy."""
    dynamics, no_goal_values = transitions.dynamics, transitions.baselines.no_goal_values
    pair = state * dynamics.action_count + action
    if dynamics.outcome_offsets[pair] == dynamics.outcome_offsets[pair + 1]:
        return np.inf, 0.0, 0.0
    search.status.look_aheads += 1
    step_reward = next_no_goal_value = self_loop_mass = cost = reward = discount = 0.0
    for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]):
        outcome = dynamics.outcomes[index]
        probability, next_state = outcome.probability, outcome.next_state
        step_reward += probability * outcome.reward
        if outcome.terminal:
            if next_state == search.order[0] and not transitions.can_leave[next_state]:
                discount += probability
            continue
        next_no_goal_value += probability * no_goal_values[next_state]
        if next_state == state:
            self_loop_mass += probability
        elif is_settled(search, next_state):
            estimate = refinement.estimates[search.labels[next_state].rank]
            cost += probability * estimate.cost
            reward += probability * estimate.reward
            discount += probability * estimate.discount
        else:
            reward += probability * no_goal_values[next_state]

    step_cost = no_goal_values[state] - step_reward - transitions.cost_parameters.gamma * next_no_goal_value
    if step_cost < ROUNDING_TOLERANCE * abs(no_goal_values[state]):
        step_cost = 0.0
    gamma = min(transitions.cost_parameters.gamma, MAX_GAMMA)
    attempts = 1 / (1 - gamma * min(self_loop_mass, 1.0))
    return (step_cost + gamma * cost) * attempts, (step_reward + gamma * reward) * attempts, gamma * discount * attempts
