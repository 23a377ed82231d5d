"""Modified policy iteration (Puterman, 1994, section 6.5), with Gauss–Seidel sweeps.

Values increase from a lower bound, and only a strictly better action replaces another. Correctness at γ = 1 requires
both: with zero-reward cycles the Bellman equation has many solutions, and V* is the lowest.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.jit import jit_entry_point_no_alloc
from dynaplan.dynamic_programming.sparse_mdp import SparseMdp
from dynaplan.dynamic_programming.tolerances import RELATIVE_ROUNDING_ERROR, SMALLEST_NORMAL

MIN_DIFFERENCE = 1e-3
"""A probability below this that is computed as a difference from 1 has an error above RELATIVE_ROUNDING_ERROR."""
POLICY_SWEEPS = 10
"""The number of policy evaluation sweeps after each sweep over all actions."""
LINEAR_SOLVE_INTERVAL = 5
"""The number of rounds between linear solves, once sweeps have failed to converge."""
MAX_ROUNDS = 5000
"""Policy iteration needs a few dozen solves, so only rounding errors can make it reach this limit."""
MAX_DIRECT_SOLVE_SIZE = 1000
"""Up to this number of states, a factorization is fast even with complete fill-in."""
MAX_KRYLOV_ITERATIONS = 60
"""Sufficient for a rapidly mixing chain, which is the case in which a factorization would fill in."""
NO_STATE = -1


def make_unbounded_reward_error() -> InputError:
    return InputError("At γ = 1 there is no finite value: a policy can collect rewards for ever. Use a lower --gamma.")


def convert_to_undiscounted(sparse_mdp: SparseMdp, order: IntArray, gamma: float) -> SparseMdp:
    """Return an undiscounted MDP with the optimal values of `sparse_mdp` at `gamma`, and its states in `order`.

    The discount becomes a termination probability. Self-loops are eliminated by repeating an action until it leaves its
    state, so that a sweep accounts for all repetitions at once.
    """
    rewards, transitions, can_terminate = sparse_mdp.restrict_states(order)
    state_count, action_count = rewards.shape
    source_states = np.repeat(np.arange(state_count, dtype=np.int32), np.diff(transitions.indptr[::action_count]))
    self_loop_entries = np.flatnonzero(transitions.indices == source_states)
    self_loop_pairs = np.searchsorted(transitions.indptr, self_loop_entries, side="right") - 1
    self_loop_probabilities = np.bincount(self_loop_pairs, transitions.data[self_loop_entries], rewards.size)
    self_loop_probabilities = self_loop_probabilities.reshape(rewards.shape)
    transitions.data[self_loop_entries] = 0
    transitions.eliminate_zeros()

    is_absorbing = (np.diff(transitions.indptr).reshape(rewards.shape) == 0) & ~can_terminate & (gamma == 1)
    if (rewards[is_absorbing] > 0).any():
        raise make_unbounded_reward_error()
    rewards[is_absorbing & (rewards < 0)] = -np.inf
    exit_probabilities = 1 - gamma * self_loop_probabilities
    if (is_inexact := (exit_probabilities < MIN_DIFFERENCE) & ~can_terminate).any():
        exit_probabilities[is_inexact] = 1 - gamma + gamma * transitions.sum(axis=1).reshape(rewards.shape)[is_inexact]
    repeat_counts = 1 / np.where(is_absorbing, 1, exit_probabilities).clip(min=np.finfo(float).eps)
    transitions.data *= np.repeat(gamma * repeat_counts.ravel(), np.diff(transitions.indptr))
    return SparseMdp(rewards * repeat_counts, transitions, can_terminate | is_absorbing | (gamma < 1))


def evaluate_policy(sparse_mdp: SparseMdp, policy: IntArray, sweep_rounds: int) -> FloatArray:
    """Return the undiscounted values of `policy`, which must terminate or enter a zero-reward cycle almost surely.

    If `sweep_rounds` rounds of sweeps do not converge, a linear solve follows.
    """
    chain, values = sparse_mdp.apply_policy(policy), np.zeros(len(policy))
    if not _sweep_chain(chain, values, range(len(values)), sweep_rounds * POLICY_SWEEPS):
        _solve_chain(chain, values)
    return values


def optimize_policy(sparse_mdp: SparseMdp, policy: IntArray, values: FloatArray, sweep_rounds: int) -> None:
    """Make `policy` and its undiscounted `values` optimal, in place. `values` must not exceed those of `policy`.

    If values still change after `sweep_rounds` rounds, they depend on long cycles, and linear solves are added. Sweeps
    then also run in reverse, since the state order is evidently unsuitable.
    """
    states = range(len(values))
    for round_index in range(MAX_ROUNDS):
        is_converging_slowly = round_index >= sweep_rounds
        previous_values = values.copy()
        first_changed_state = _sweep_states(sparse_mdp, policy, values, states)
        if first_changed_state == NO_STATE:
            return
        if is_converging_slowly:
            _sweep_states(sparse_mdp, policy, values, states[::-1])

        chain = sparse_mdp.apply_policy(policy)
        if not is_converging_slowly or (round_index - sweep_rounds) % LINEAR_SOLVE_INTERVAL:
            _sweep_chain(chain, values, states[first_changed_state:], POLICY_SWEEPS)
        elif round_index > sweep_rounds and _is_rounding_error(chain, values, np.abs(values - previous_values)):
            return
        else:
            _solve_chain(chain, values)
    raise InputError(f"Values have not converged after {MAX_ROUNDS:,} rounds of policy iteration. Use a lower --gamma.")


def _is_rounding_error(chain: SparseMdp, values: FloatArray, changes: FloatArray) -> bool:
    """Return whether rounding explains the `changes` of a policy's `values`, in every state.

    A value that is near 0 because rewards cancel never converges relative to itself. One that is near 0 because rewards
    are distant must do so. The value of the absolute rewards is the correct scale in both cases.
    """
    magnitudes = np.abs(values)
    if changes.max() > RELATIVE_ROUNDING_ERROR * magnitudes.max():
        return False
    if chain.rewards.min() < 0 < chain.rewards.max():
        absolute_rewards = np.where(_find_recurrent_states(chain)[:, None], 0.0, np.abs(chain.rewards))
        _solve_chain(chain._replace(rewards=absolute_rewards), magnitudes)
    return bool((changes <= 1000 * (RELATIVE_ROUNDING_ERROR * np.abs(magnitudes) + SMALLEST_NORMAL)).all())


def _sweep_states(sparse_mdp: SparseMdp, policy: IntArray, values: FloatArray, states: range) -> int:
    """Back up `states` in order, in place, and return the first whose value changed, or NO_STATE.

    Each sweep is one compiled call, so that Ctrl-C is handled between sweeps.
    """
    matrix, rewards = sparse_mdp.successors, np.ascontiguousarray(sparse_mdp.rewards)
    # Unsigned indices let Numba omit the check for negative indices.
    row_offsets, next_states = (
        indices.astype(np.int32, copy=False).view(np.uint32) for indices in (matrix.indptr, matrix.indices)
    )
    span = states.start, states.stop, states.step
    return _sweep_csr_arrays(rewards, row_offsets, next_states, matrix.data, policy, values, span)


def _sweep_chain(chain: SparseMdp, values: FloatArray, states: range, max_sweeps: int) -> bool:
    """Apply up to `max_sweeps` evaluation sweeps to `values`, in place, and return whether they converged."""
    policy = np.zeros(len(values), np.int64)
    return any(_sweep_states(chain, policy, values, states) == NO_STATE for _ in range(max_sweeps))


@jit_entry_point_no_alloc
def _sweep_csr_arrays(
    rewards: FloatArray,
    row_offsets: IntArray,
    next_states: IntArray,
    probabilities: FloatArray,
    policy: IntArray,
    values: FloatArray,
    span: tuple[int, int, int],
) -> int:
    action_count = rewards.shape[1]
    first_changed_state = NO_STATE
    for state in range(span[0], span[1], span[2]):
        # A magnitude is the sum of the absolute terms of a value, to which its rounding error is proportional.
        best_action, best_value, best_magnitude = 0, -np.inf, 0.0
        policy_value, policy_magnitude = -np.inf, 0.0
        for action in range(action_count):
            value = rewards[state, action]
            magnitude = abs(value)
            pair = np.uint64(state * action_count + action)
            for index in range(row_offsets[pair], row_offsets[pair + np.uint64(1)]):
                term = probabilities[np.uint64(index)] * values[next_states[np.uint64(index)]]
                value += term
                magnitude += abs(term)
            if action == policy[state]:
                policy_value, policy_magnitude = value, magnitude
            if value > best_value:
                best_action, best_value, best_magnitude = action, value, magnitude
        if best_value - policy_value > RELATIVE_ROUNDING_ERROR * best_magnitude + SMALLEST_NORMAL:
            policy[state], policy_value, policy_magnitude = best_action, best_value, best_magnitude
        tolerance = RELATIVE_ROUNDING_ERROR * policy_magnitude + SMALLEST_NORMAL
        if first_changed_state == NO_STATE and abs(policy_value - values[state]) > tolerance:
            first_changed_state = state
        values[state] = policy_value
    return first_changed_state


def _solve_chain(chain: SparseMdp, values: FloatArray) -> None:
    """Overwrite `values` with those of `chain`. Recurrent states keep theirs, and must have no positive gain."""
    residuals = chain.compute_action_values(values)[:, 0] - values
    is_recurrent = _find_recurrent_states(chain)
    magnitudes = np.abs(chain.rewards[:, 0]) + chain.compute_expectation(np.abs(values))[:, 0]
    # Policy improvement enters a recurrent class only if its gain is positive. The factor 1000 excludes rounding.
    is_increasing = residuals > 1000 * RELATIVE_ROUNDING_ERROR * magnitudes
    if is_increasing[is_recurrent].any() and (chain.rewards[is_recurrent] > 0).any():
        raise make_unbounded_reward_error()

    transient_states = np.flatnonzero(~is_recurrent)
    if (np.abs(residuals[transient_states]) > SMALLEST_NORMAL).any():
        system = (
            sparse.eye_array(len(transient_states), format="csr")
            - chain.successors[transient_states][:, transient_states]
        )
        scale = np.abs(residuals[transient_states]).max()  # SciPy's breakdown tolerances are absolute
        values[transient_states] += scale * _solve_linear_system(
            system, residuals[transient_states] / scale, magnitudes[transient_states].clip(max=scale) / scale
        )


def _find_recurrent_states(chain: SparseMdp) -> BoolArray:
    """Return the mask of the states of `chain` that are in a closed communicating class."""
    component_count, components = csgraph.connected_components(chain.successors, connection="strong")
    transitions = chain.successors.tocoo()
    has_exit = np.zeros(component_count, bool)
    has_exit[components[chain.can_terminate[:, 0]]] = True
    has_exit[components[transitions.row[components[transitions.row] != components[transitions.col]]]] = True
    return np.asarray(~has_exit[components])


def _solve_linear_system(system: sparse.csr_array, right_side: FloatArray, scales: FloatArray) -> FloatArray:
    """Solve `system` × x = `right_side` by BiCGSTAB if that converges quickly, and else by sparse LU factorization.

    A Krylov method bounds only the norm of the residual, so each row is checked against its entry of `scales`.
    """
    if len(right_side) > MAX_DIRECT_SOLVE_SIZE:
        with np.errstate(all="ignore"):
            solution, _ = linalg.bicgstab(system, right_side, rtol=1e-12, maxiter=MAX_KRYLOV_ITERATIONS)
            if (np.abs(system @ solution - right_side) <= 1e-6 * np.minimum(scales + np.abs(solution), 1)).all():
                return np.asarray(solution)

    # A long SciPy call cannot be interrupted, but waiting for its thread can.
    executor = ThreadPoolExecutor(1)
    future = executor.submit(lambda: linalg.splu(system.tocsc()).solve(right_side))
    executor.shutdown(wait=False)
    try:
        return np.asarray(future.result())
    except RuntimeError:  # the factor is singular
        raise InputError("At γ = 1 episodes are too long to solve in double precision. Use a lower --gamma.") from None
