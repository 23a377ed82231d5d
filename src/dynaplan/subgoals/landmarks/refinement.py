"""Sweeps that correct the policy and the model of a level 0 search for slips that only delay arrival.

They cover the *region* that the search has settled, in order of increasing cost. An outcome outside the region counts
as a step out and an edge back.

The sweeps stop long before convergence, yet the policy must reach the root. That is guaranteed if every action can lead
to a state of lower rank. Any other action is a *detour*, and the sweeps continue while the cost of a detour still
increases, as it would on a cycle.
"""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import RecordArray, make_record, make_record_array, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.subgoals.landmarks.graph import COST_TIE_TOLERANCE, DijkstraState, is_settled
from dynaplan.subgoals.landmarks.transitions import TransitionGraph, compute_path_cost, compute_step_cost

SWEEPS_PER_ROUND = 3
"""The last sweep of a round evaluates every action. The others evaluate only the policy, at a much lower cost."""
REFINEMENT_TOLERANCE = 0.05
"""Refinement ends after a round whose last sweep has no larger relative change of a cost."""
MAX_REFINEMENT_SWEEPS = 150
"""The last of these sweeps excludes detours."""
EXTRAPOLATED_SWEEPS = 6
"""Later sweeps are standard Gauss–Seidel, which is slower but guaranteed to converge."""

ESTIMATE = make_record_dtype(
    cost="f8",
    reward="f8",
    discount="f8",
    cost_change="f8",  # this field and the next two record the change in the last sweep
    reward_change="f8",  # per unit of discount
    discount_ratio="f8",
    action="i8",
)
REFINEMENT_STATUS = make_record_dtype(
    size="i8", rank="i8", sweeps="i8", total_change="f8", has_changed="?", is_done="?"
)


class RefinementState(NamedTuple):
    estimates: RecordArray
    """An ESTIMATE record for each state of the region, indexed by its rank in the search."""
    status: Any


def make_refinement(state_count: int) -> RefinementState:
    return RefinementState(make_record_array(state_count, ESTIMATE), make_record(REFINEMENT_STATUS))


@jit_helper
def start_refinement(search: DijkstraState, refinement: RefinementState, region_size: int) -> None:
    """Initialize the estimates from the first `region_size` settled labels of `search`, which must have one root."""
    for rank in range(region_size):
        label, estimate = search.labels[search.order[rank]], refinement.estimates[rank]
        estimate.cost, estimate.reward, estimate.discount = label.cost, label.reward, label.discount
        estimate.cost_change, estimate.reward_change, estimate.discount_ratio = 0.0, 0.0, 1.0
        estimate.action = label.action
    status = refinement.status
    status.size, status.rank, status.sweeps, status.has_changed = region_size, 1, 0, False
    status.is_done = region_size <= 1


@jit_helper
def refine_next_state(transitions: TransitionGraph, search: DijkstraState, refinement: RefinementState) -> None:
    """Back up the state of rank `refinement.status.rank`, and advance. Call it until `status.is_done`."""
    status = refinement.status
    estimate = refinement.estimates[status.rank]
    ends_round = (status.sweeps + 1) % SWEEPS_PER_ROUND == 0
    best_action = estimate.action
    best = _evaluate_action(transitions, search, refinement, best_action)
    for action in range(transitions.dynamics.action_count if ends_round else 0):
        if action != estimate.action:
            candidate = _evaluate_action(transitions, search, refinement, action)
            if candidate[0] < best[0]:
                best, best_action = candidate, action

    cost, reward, discount, tolerance = best
    estimate.cost_change = cost - estimate.cost
    if estimate.discount > 0:
        estimate.reward_change = (reward - estimate.reward) / estimate.discount
        estimate.discount_ratio = discount / estimate.discount
    estimate.cost, estimate.reward, estimate.discount, estimate.action = cost, reward, discount, best_action
    status.has_changed |= abs(estimate.cost_change) > tolerance

    status.rank += 1
    if status.rank == status.size:
        status.sweeps += 1
        status.is_done = ends_round and (not status.has_changed or status.sweeps >= MAX_REFINEMENT_SWEEPS)
        status.rank, status.has_changed = 1, False


@jit_helper
def refine_region(
    transitions: TransitionGraph, search: DijkstraState, refinement: RefinementState, max_sweeps: int
) -> None:
    """Sweep until `status.is_done`. `max_sweeps` is a multiple of SWEEPS_PER_ROUND, up to MAX_REFINEMENT_SWEEPS."""
    status = refinement.status
    while not status.is_done:
        if status.sweeps == max_sweeps - SWEEPS_PER_ROUND:
            status.sweeps = MAX_REFINEMENT_SWEEPS - SWEEPS_PER_ROUND  # skip to the last round, which removes detours
        refine_next_state(transitions, search, refinement)


@jit_inline
def _evaluate_action(
    transitions: TransitionGraph, search: DijkstraState, refinement: RefinementState, action: int
) -> tuple[float, float, float, float]:
    """Return the cost, reward and discount of taking `action` at the current rank and then following the policy.

    The fourth value is the largest change of that cost at which the state counts as converged.
    """
    dynamics, status, estimates = transitions.dynamics, refinement.status, refinement.estimates
    state = search.order[status.rank]
    pair = state * dynamics.action_count + action
    if dynamics.outcome_offsets[pair] == dynamics.outcome_offsets[pair + 1]:
        return np.inf, 0.0, 0.0, 0.0
    search.status.look_aheads += 1
    # Extrapolate: states of higher rank are assumed to change as this state's parent just did. That propagates
    # a correction across the region in one sweep. The root, of rank 0, never changes.
    parent = search.labels[state].parent
    trend = estimates[search.labels[parent].rank if status.sweeps < EXTRAPOLATED_SWEEPS else 0]

    failure_mass = self_loop_mass = exit_mass = progress_mass = 0.0
    step_reward = return_discount = cost = reward = discount = 0.0
    for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]):
        outcome = dynamics.outcomes[index]
        probability, next_state = outcome.probability, outcome.next_state
        step_reward += probability * outcome.reward
        rank = search.labels[next_state].rank if is_settled(search, next_state) else status.size
        if outcome.terminal and (rank != 0 or transitions.can_leave[next_state]):
            failure_mass += probability
        elif rank == status.rank:
            self_loop_mass += probability
        elif rank >= status.size:
            return_edge = transitions.min_cost_edges[next_state]
            exit_mass += probability
            return_discount += probability * return_edge.discount
            cost += probability * return_edge.cost
            reward += probability * return_edge.reward
        elif rank < status.rank:
            progress_mass += probability
            cost += probability * estimates[rank].cost
            reward += probability * estimates[rank].reward
            discount += probability * estimates[rank].discount
        else:
            stale = estimates[rank]
            cost += probability * max(stale.cost + trend.cost_change, 0.0)
            reward += probability * (stale.reward + stale.discount * trend.reward_change)
            discount += probability * min(stale.discount * trend.discount_ratio, 1.0)

    # For the cost, a failure also counts as a self-loop. Otherwise a hole would appear to be a shortcut.
    move_mass = max(1 - self_loop_mass - exit_mass - failure_mass, progress_mass)
    gamma = transitions.cost_parameters.gamma
    if move_mass < COST_TIE_TOLERANCE or (progress_mass == 0 and status.sweeps == MAX_REFINEMENT_SWEEPS - 1):
        return np.inf, 0.0, 0.0, 0.0
    step_cost = compute_step_cost(transitions.cost_parameters, step_reward, failure_mass)
    attempts = 1 / (1 - gamma * (self_loop_mass + return_discount))
    cost = compute_path_cost(transitions.cost_parameters, (step_cost + cost) / move_mass, gamma * discount * attempts)
    tolerance = REFINEMENT_TOLERANCE * cost if progress_mass else min(REFINEMENT_TOLERANCE * cost, step_cost / 2)
    return cost, (step_reward + gamma * reward) * attempts, gamma * discount * attempts, tolerance
