"""A finite MDP as expected rewards and one sparse transition matrix, the input of the exact solvers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.worlds.finite.mdp import Dynamics


class SparseMdp(NamedTuple):
    """An MDP with S states and A actions. The index of a state-action pair is state × A + action."""

    rewards: FloatArray
    """Expected rewards, of shape (S, A). An unavailable action has −inf."""
    successors: sparse.csr_array
    """Probabilities of non-terminal transitions, of shape (S × A, S). 1 − row sum is the termination probability."""
    can_terminate: BoolArray
    """Mask of shape (S, A): whether the termination probability is positive."""

    def compute_action_values(self, values: FloatArray, gamma: float = 1.0) -> FloatArray:
        """Return reward + `gamma` × E[`values` of the next state], of shape (S, A)."""
        return np.asarray(self.rewards + gamma * self.compute_expectation(values))

    def compute_expectation(self, quantity: FloatArray) -> FloatArray:
        """Return E[`quantity` of the next state], of shape (S, A). A terminal transition contributes 0."""
        return np.asarray(self.successors @ quantity).reshape(self.rewards.shape)

    def find_terminal_states(self) -> BoolArray:
        """Return the mask, of shape (S,), of the states in which every action terminates the episode."""
        return np.asarray(~self.compute_expectation(np.ones(len(self.rewards))).any(axis=1))

    def restrict_actions(self, is_allowed: BoolArray) -> "SparseMdp":
        """Return the MDP in which only the pairs of the (S, A) mask `is_allowed` are available."""
        return self._replace(
            rewards=np.where(is_allowed, self.rewards, -np.inf), can_terminate=self.can_terminate & is_allowed
        )

    def restrict_states(self, states: IntArray) -> "SparseMdp":
        """Return the sub-MDP of `states`, indexed in their order. They must be closed under the available actions."""
        action_count = self.rewards.shape[1]
        pairs = (states[:, None] * action_count + np.arange(action_count)).ravel()
        new_indices = np.zeros(len(self.rewards), np.int32)
        new_indices[states] = np.arange(len(states))
        rows = self.successors[pairs]
        successors = sparse.csr_array((rows.data, new_indices[rows.indices], rows.indptr), (len(pairs), len(states)))
        return SparseMdp(self.rewards.take(states, axis=0), successors, self.can_terminate.take(states, axis=0))

    def apply_policy(self, policy: IntArray) -> "SparseMdp":
        """Return the Markov reward process of `policy`, which holds one action per state, as an MDP with A = 1."""
        pairs = np.arange(0, self.rewards.size, self.rewards.shape[1]) + policy
        return SparseMdp(
            self.rewards.take(pairs[:, None]), self.successors[pairs], self.can_terminate.take(pairs[:, None])
        )

    def build_adjacency_matrix(self) -> sparse.csr_array:
        """Return an (S, S) matrix that is nonzero where an available action can lead from the row to the column."""
        state_count, action_count = self.rewards.shape
        is_available = np.isfinite(self.rewards).ravel()
        transitions = (
            self.successors if is_available.all() else sparse.diags_array(1.0 * is_available) @ self.successors
        )
        return sparse.csr_array(
            (transitions.data, transitions.indices, transitions.indptr[::action_count]),
            shape=(state_count, state_count),
        )

    def find_reachable_states(self, start_states: IntArray) -> IntArray:
        """Return the states that are reachable from `start_states`, in ascending order."""
        return np.flatnonzero(np.isfinite(_compute_source_distances(self.build_adjacency_matrix(), start_states)))

    def compute_distances(self, is_target: BoolArray) -> FloatArray:
        """Return each state's minimum number of transitions to the mask `is_target`, or inf if no path exists."""
        return _compute_source_distances(self.build_adjacency_matrix().T, np.flatnonzero(is_target))


def build_sparse_mdp(dynamics: Dynamics) -> SparseMdp:
    """Convert `dynamics` to a SparseMdp.

    A pair without outcomes is unavailable. In a state without actions, action 0 terminates with reward 0.
    """
    outcomes, shape = dynamics.outcomes, (dynamics.state_count, dynamics.action_count)
    has_outcomes = np.diff(dynamics.outcome_offsets).reshape(shape) > 0
    is_terminal_pair = np.zeros(shape, bool)
    is_terminal_pair[:, 0] = ~has_outcomes.any(axis=1)

    # SciPy's graph searches require 32-bit indices, which also halve the memory that a sweep reads.
    indices = outcomes["next_state"].astype(np.int32), dynamics.outcome_offsets.astype(np.int32)
    continuation_probabilities = outcomes["probability"] * ~outcomes["terminal"]
    successors = sparse.csr_array(
        (continuation_probabilities, *indices), shape=(has_outcomes.size, dynamics.state_count)
    )
    successors.sum_duplicates()  # SciPy's strongly connected components are wrong with duplicate entries
    successors.eliminate_zeros()
    rewards = compute_pair_means(dynamics, outcomes["reward"])
    rewards[~(has_outcomes | is_terminal_pair)] = -np.inf
    can_terminate = is_terminal_pair.copy()
    can_terminate.flat[np.searchsorted(dynamics.outcome_offsets, np.flatnonzero(outcomes["terminal"]), "right") - 1] = (
        True
    )
    return SparseMdp(rewards, successors, can_terminate)


def compute_pair_means(dynamics: Dynamics, quantity: FloatArray) -> FloatArray:
    """Return the (S, A) expectation of `quantity`, which has one entry per outcome. A pair without outcomes has 0."""
    has_outcomes = np.diff(dynamics.outcome_offsets) > 0
    means = np.zeros(len(has_outcomes))
    weighted = dynamics.outcomes["probability"] * quantity
    means[has_outcomes] = np.add.reduceat(weighted, dynamics.outcome_offsets[:-1][has_outcomes])
    return means.reshape(dynamics.state_count, dynamics.action_count)


def get_state_mask(pair_mask: BoolArray) -> BoolArray:
    """Return the mask of the states that have at least one pair in the (S, A) `pair_mask`."""
    return np.asarray(pair_mask.any(axis=1))


def _compute_source_distances(graph: sparse.sparray, sources: IntArray) -> FloatArray:
    return np.asarray(csgraph.dijkstra(graph, indices=sources, min_only=True, unweighted=True))
