"""Exact option models, and synchronous value iteration with them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from dynaplan.core.arrays import FloatArray, IntArray, RecordArray
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp, compute_pair_means
from dynaplan.worlds.finite.mdp import Dynamics, Mdp

MAX_SWEEPS = 100_000
CONVERGENCE_TOLERANCE = 1e-11
"""Value iteration stops when no relative change of a value exceeds this."""


class ExactOptionModel(NamedTuple):
    starts: IntArray
    """The initiation set."""
    rewards: FloatArray
    """For each state of `starts`: the expected discounted reward until termination."""
    ends: sparse.csr_array
    """The discounted probability of terminating in each state, of shape (len(starts), S)."""


def compute_option_models(dynamics: Dynamics, slots: RecordArray, gamma: float) -> list[ExactOptionModel]:
    """Return the model of each option in `slots`, by a linear solve over the states where the option is defined."""
    successors = build_sparse_mdp(dynamics).successors
    mean_rewards = compute_pair_means(dynamics, dynamics.outcomes["reward"]).ravel()
    models = []
    for option in range(slots["option"].max(initial=-1) + 1):
        states, columns = np.nonzero(slots["option"] == option)
        option_slots = slots[states, columns]
        termination = np.ones(dynamics.state_count)
        termination[states] = option_slots["stop"]
        pairs = states * dynamics.action_count + option_slots["action"]

        discounted_transitions = gamma * successors[pairs]
        continuation_matrix = sparse.csr_array(discounted_transitions * (1 - termination))[:, states]
        termination_matrix = sparse.csc_array(discounted_transitions * termination)
        termination_matrix.eliminate_zeros()
        solver = splu((sparse.eye_array(len(states)) - continuation_matrix).tocsc())
        rewards = solver.solve(mean_rewards[pairs])
        # Only the few states in which the option can terminate need a column of the dense solve.
        end_states = np.flatnonzero(np.diff(termination_matrix.indptr))
        ends = sparse.csr_array(solver.solve(termination_matrix[:, end_states].toarray()))
        ends = ends @ sparse.eye_array(dynamics.state_count, format="csr")[end_states]

        can_start = option_slots["can_start"]
        models.append(ExactOptionModel(states[can_start], rewards[can_start], ends[can_start]))
    return models


class ValueIterationSummary(NamedTuple):
    sweeps_to_reach_all: int | None
    """The number of sweeps until every value exceeds its initial value, or None if that never happens."""
    start_value: float


def run_value_iteration(mdp: Mdp, options: list[ExactOptionModel], use_actions: bool) -> ValueIterationSummary:
    """Run synchronous value iteration with `options`, and with the primitive actions if `use_actions`.

    Initially only the goals have their values (Sutton, Precup and Singh, 1999, section 3).
    """
    dynamics = mdp.build_dynamics()
    sparse_mdp = build_sparse_mdp(dynamics)
    # The value of a terminal state is fixed at its reward, as the paper fixes that of its goal at 1.
    is_terminal = sparse_mdp.find_terminal_states()
    terminal_values = sparse_mdp.rewards.max(axis=1)
    median_reward = float(np.median(compute_pair_means(dynamics, dynamics.outcomes["reward"])))
    no_goal_value = min(0.0, median_reward) / (1 - mdp.gamma)

    values, sweeps_to_reach_all = np.where(is_terminal, terminal_values, no_goal_value), None
    for sweep in range(1, MAX_SWEEPS):
        if use_actions:
            new_values = sparse_mdp.compute_action_values(values, mdp.gamma).max(axis=1)
        else:
            new_values = np.full(mdp.state_count, no_goal_value)
        for option in options:
            new_values[option.starts] = np.maximum(new_values[option.starts], option.rewards + option.ends @ values)
        new_values = np.where(is_terminal, terminal_values, new_values)

        is_reached = new_values > no_goal_value + 1e-12 * abs(no_goal_value)
        if sweeps_to_reach_all is None and is_reached[mdp.is_open & ~is_terminal].all():
            sweeps_to_reach_all = sweep
        has_converged = np.allclose(new_values, values, rtol=CONVERGENCE_TOLERANCE, atol=0)
        values = new_values
        if has_converged:
            break
    return ValueIterationSummary(sweeps_to_reach_all, float(values[mdp.start_states] @ mdp.start_probabilities))
