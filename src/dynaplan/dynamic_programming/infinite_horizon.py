"""The optimal values of a finite MDP without a time limit.

At γ = 1, a value is the maximum expected total reward over the proper policies: those that almost surely terminate or
enter a zero-reward cycle.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming import policy_iteration
from dynaplan.dynamic_programming.sparse_mdp import SparseMdp, build_sparse_mdp, get_state_mask
from dynaplan.worlds.finite.mdp import Mdp

MIN_SWEEP_ROUNDS, MAX_SWEEP_ROUNDS = 10, 150
"""Bounds on the rounds of sweeps before linear solves begin. Within them, the count grows with the MDP's diameter."""


class OptimalSolution(NamedTuple):
    values: FloatArray
    """V*, of shape (S,). At γ = 1 it is −inf in states where every policy has an unbounded cost."""
    policy: IntArray
    """An optimal action for each state. Where a self-loop ties with progress, the policy does not loop indefinitely."""


def compute_optimal_values(mdp: Mdp, gamma: float) -> FloatArray:
    """Return V* of the first phase of `mdp`. It is NaN in walls and, at γ = 1, in states that no start can reach."""
    sparse_mdp = build_sparse_mdp(mdp.build_dynamics())
    states = sparse_mdp.find_reachable_states(mdp.start_states) if gamma == 1 else np.flatnonzero(mdp.is_open)
    values = np.full(mdp.state_count, np.nan)
    values[states] = solve_mdp(sparse_mdp.restrict_states(states), gamma).values
    if np.isinf(values[mdp.start_states]).any():
        raise InputError(
            "At γ = 1 the start has no finite value: no policy is sure to end or to stop paying costs. "
            "Use a lower --gamma."
        )
    return values


def solve_mdp(sparse_mdp: SparseMdp, gamma: float) -> OptimalSolution:
    """Return V* and an optimal policy for all states. At γ = 1, a cycle with positive gain raises InputError."""
    is_cost_free = find_cost_free_actions(sparse_mdp)
    if gamma < 1:
        return _run_policy_iteration(sparse_mdp, is_cost_free, gamma)

    is_proper = _find_proper_actions(sparse_mdp, get_state_mask(is_cost_free))
    is_finite = get_state_mask(is_proper)
    if (sparse_mdp.rewards[~is_finite] > 0).any():
        solve_mdp(_add_stop_action(sparse_mdp), gamma)  # raises for a positive cycle among states that cannot terminate
    solution = OptimalSolution(np.full(len(is_finite), -np.inf), sparse_mdp.rewards.argmax(axis=1))
    if len(states := np.flatnonzero(is_finite)):
        solution.values[states], solution.policy[states] = _run_policy_iteration(
            sparse_mdp.restrict_actions(is_proper).restrict_states(states), is_cost_free[states], 1
        )
    return solution


def _run_policy_iteration(sparse_mdp: SparseMdp, is_cost_free: BoolArray, gamma: float) -> OptimalSolution:
    """Run policy iteration from a policy with finite values. `is_cost_free` is from `find_cost_free_actions`."""
    has_cost_free_action = get_state_mask(is_cost_free)
    is_max_reward = _find_max_reward_pairs(sparse_mdp)
    distances = sparse_mdp.compute_distances(get_state_mask(is_max_reward))
    if gamma < 1:
        policy = _make_approach_policy(sparse_mdp, is_max_reward, distances)
    else:
        is_exit = sparse_mdp.can_terminate | is_cost_free
        policy = _make_approach_policy(sparse_mdp, is_exit, sparse_mdp.compute_distances(get_state_mask(is_exit)))
    cost_free_rewards = np.where(is_cost_free, sparse_mdp.rewards, -np.inf)
    policy[has_cost_free_action] = cost_free_rewards[has_cost_free_action].argmax(axis=1)

    # States nearest to a maximum reward come first, so that one sweep propagates its value far.
    order = np.argsort(distances, kind="stable")
    ordered_mdp, policy = policy_iteration.convert_to_undiscounted(sparse_mdp, order, gamma), policy[order]
    max_distance = distances[np.isfinite(distances)].max(initial=0)
    sweep_rounds = int(min(MIN_SWEEP_ROUNDS + max_distance / policy_iteration.POLICY_SWEEPS, MAX_SWEEP_ROUNDS))
    if gamma < 1:
        min_reward = sparse_mdp.rewards[order, policy].min(initial=0)
        values = np.where(has_cost_free_action[order], 0, min_reward / (1 - gamma))
    else:
        values = policy_iteration.evaluate_policy(ordered_mdp, policy, sweep_rounds)
    policy_iteration.optimize_policy(ordered_mdp, policy, values, sweep_rounds)

    inverse_order = np.argsort(order)
    return OptimalSolution(values[inverse_order], policy[inverse_order])


def _find_max_reward_pairs(sparse_mdp: SparseMdp) -> BoolArray:
    """Return the (S, A) mask of the likely sources of value: the best terminal pairs, and the best positive reward."""
    max_terminal_reward = sparse_mdp.rewards[sparse_mdp.can_terminate].max(initial=-np.inf)
    max_reward = sparse_mdp.rewards.max()
    return np.asarray(
        (sparse_mdp.can_terminate & (sparse_mdp.rewards == max_terminal_reward))
        | ((sparse_mdp.rewards == max_reward) & (max_reward > 0))
    )


def _make_approach_policy(sparse_mdp: SparseMdp, is_target: BoolArray, distances: FloatArray) -> IntArray:
    """Return a policy that takes a pair of `is_target` if it can, and else most probably decreases `distances`."""
    matrix = sparse_mdp.successors
    outcome_counts = np.diff(matrix.indptr[:: sparse_mdp.rewards.shape[1]])
    is_nearer = distances[matrix.indices] < np.repeat(distances, outcome_counts)
    approach_matrix = sparse.csr_array((matrix.data * is_nearer, matrix.indices, matrix.indptr), matrix.shape)
    scores = approach_matrix.sum(axis=1).reshape(is_target.shape)
    scores[is_target] = (
        2 - sparse_mdp.compute_expectation(np.ones(len(is_target)))[is_target]
    )  # prefer the highest termination probability
    return np.asarray(np.where(np.isfinite(sparse_mdp.rewards), scores, -1).argmax(axis=1))


def find_cost_free_actions(sparse_mdp: SparseMdp) -> BoolArray:
    """Return the (S, A) mask of the pairs from which a policy can avoid negative expected rewards indefinitely."""
    is_cost_free = sparse_mdp.rewards >= 0
    has_cost_free_action = get_state_mask(is_cost_free)
    if has_cost_free_action.all() or not has_cost_free_action.any():
        return is_cost_free
    # A state without a cost-free action excludes the pairs that lead to it, which can exclude more states.
    predecessors = sparse_mdp.successors.T.tocsr()
    excluded_states = np.flatnonzero(~has_cost_free_action)
    while len(excluded_states):
        states, actions = np.divmod(predecessors[excluded_states].indices, is_cost_free.shape[1])
        is_cost_free[states, actions] = False
        states = np.unique(states[has_cost_free_action[states]])
        excluded_states = states[~get_state_mask(is_cost_free[states])]
        has_cost_free_action[excluded_states] = False
    return is_cost_free


def _find_proper_actions(sparse_mdp: SparseMdp, has_cost_free_action: BoolArray) -> BoolArray:
    """Return the (S, A) mask of the pairs after which a proper policy exists."""
    is_proper = np.isfinite(sparse_mdp.rewards)
    while True:
        proper_mdp = sparse_mdp.restrict_actions(is_proper)
        is_dead_end = np.isinf(
            proper_mdp.compute_distances(get_state_mask(proper_mdp.can_terminate) | has_cost_free_action)
        )
        remains_proper = is_proper & ~is_dead_end[:, None] & (sparse_mdp.compute_expectation(1.0 * is_dead_end) == 0)
        if np.array_equal(remains_proper, is_proper):
            return is_proper
        is_proper = remains_proper


def _add_stop_action(sparse_mdp: SparseMdp) -> SparseMdp:
    """Return `sparse_mdp` with an additional action that terminates with reward 0."""
    state_count, action_count = sparse_mdp.rewards.shape
    matrix = sparse_mdp.successors
    row_lengths = np.pad(np.diff(matrix.indptr).reshape(state_count, action_count), ((0, 0), (0, 1)))
    row_offsets = np.r_[0, row_lengths.cumsum()].astype(np.int32)
    return SparseMdp(
        rewards=np.column_stack([sparse_mdp.rewards, np.zeros(state_count)]),
        successors=sparse.csr_array((matrix.data, matrix.indices, row_offsets), (row_lengths.size, state_count)),
        can_terminate=np.column_stack([sparse_mdp.can_terminate, np.ones(state_count, bool)]),
    )
