"""The expected undiscounted return of a stochastic policy, under a world's time limit.

`policy` holds action probabilities, of shape (S, A). Its row is 0 in a state without actions, which is terminal.
"""

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.jit import RandomState, jit_entry_point, jit_entry_point_no_alloc, make_random_state, sample_uniform
from dynaplan.dynamic_programming.diagonals import DiagonalLayout, compute_state_returns
from dynaplan.worlds.finite.mdp import Dynamics, Mdp
from dynaplan.worlds.finite.sampling import sample_outcome

ROLLOUT_COUNT = 20
MAX_OUTCOMES_PER_CALL = 10_000_000
"""The maximum number of outcomes that one compiled call reads. Ctrl-C is handled only between calls."""
NEGLIGIBLE_PROBABILITY = 1e-14
"""A state with at most this probability is dropped from the distribution."""
DIAGONAL_ENTRIES_PER_STATE = 40
"""Propagating one state takes as long as backing up this many entries of a diagonal."""
TERMINATED = -1
"""The state index after the end of an episode."""


def compute_exact_return(mdp: Mdp, dynamics: Dynamics, diagonals: DiagonalLayout, policy: FloatArray) -> float:
    """Return the expected return of `policy`, by propagating the state distribution until the time limit.

    If the support grows large, as under a random policy, the remaining steps are backed up along `diagonals`.
    """
    probabilities = np.zeros(dynamics.state_count)
    probabilities[mdp.start_states] = mdp.start_probabilities
    support: IntArray = mdp.start_states.astype(np.int64)
    total_reward, remaining_steps = 0.0, mdp.episode_limit
    max_steps_per_call = max(1, MAX_OUTCOMES_PER_CALL // max(1, len(dynamics.outcomes)))
    max_support_size = dynamics.state_count * len(diagonals.offsets) // DIAGONAL_ENTRIES_PER_STATE
    while remaining_steps and len(support):
        if len(support) > max_support_size:
            return total_reward + float(
                probabilities @ compute_state_returns(dynamics, diagonals, policy, remaining_steps)
            )
        step_count = min(remaining_steps, max_steps_per_call)
        probabilities, support, total_reward, steps_taken = _propagate_distribution(
            dynamics, policy, probabilities, support, total_reward, step_count, max_support_size
        )
        remaining_steps -= steps_taken
    return total_reward


def estimate_return(mdp: Mdp, dynamics: Dynamics, policy: FloatArray) -> float:
    """Return the mean return of ROLLOUT_COUNT rollouts. All policies use the same start states and random numbers."""
    start_states = np.random.default_rng(0).choice(mdp.start_states, ROLLOUT_COUNT, p=mdp.start_probabilities)
    random_state, total_reward = make_random_state(0, "evaluation"), 0.0
    for start in start_states:
        state = int(start)
        for remaining_steps in range(mdp.episode_limit, 0, -MAX_OUTCOMES_PER_CALL):
            state, total_reward = _run_rollout(
                dynamics, policy, state, total_reward, min(remaining_steps, MAX_OUTCOMES_PER_CALL), random_state
            )
            if state == TERMINATED:
                break
    return total_reward / ROLLOUT_COUNT


@jit_entry_point
def _propagate_distribution(
    dynamics: Dynamics,
    policy: FloatArray,
    probabilities: FloatArray,
    support: IntArray,
    total_reward: float,
    step_count: int,
    max_support_size: int,
) -> tuple[FloatArray, IntArray, float, int]:
    """Advance `probabilities` by `step_count` steps, or until its support is empty or exceeds `max_support_size`.

    Returns the new probabilities, support and total reward, and the number of steps taken.
    """
    next_probabilities = np.zeros(dynamics.state_count)
    states, next_states = np.zeros(dynamics.state_count, np.int64), np.zeros(dynamics.state_count, np.int64)
    support_size = len(support)
    for support_index in range(support_size):
        states[support_index] = support[support_index]
    steps_taken = 0
    while steps_taken < step_count and 0 < support_size <= max_support_size:
        steps_taken += 1
        next_support_size = 0
        for state in states[:support_size]:
            state_probability, probabilities[state] = probabilities[state], 0.0
            if state_probability <= NEGLIGIBLE_PROBABILITY:
                continue
            for action in range(dynamics.action_count):
                pair_probability = state_probability * policy[state, action]
                if pair_probability == 0:
                    continue
                pair = state * dynamics.action_count + action
                for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]):
                    outcome = dynamics.outcomes[index]
                    outcome_probability = pair_probability * outcome.probability
                    total_reward += outcome_probability * outcome.reward
                    if outcome_probability > 0 and not outcome.terminal:
                        if next_probabilities[outcome.next_state] == 0:
                            next_states[next_support_size] = outcome.next_state
                            next_support_size += 1
                        next_probabilities[outcome.next_state] += outcome_probability
        probabilities, next_probabilities = next_probabilities, probabilities
        states, next_states, support_size = next_states, states, next_support_size
    return probabilities, states[:support_size], total_reward, steps_taken


@jit_entry_point_no_alloc
def _run_rollout(
    dynamics: Dynamics, policy: FloatArray, state: int, total_reward: float, step_count: int, random_state: RandomState
) -> tuple[int, float]:
    """Follow `policy` for up to `step_count` steps. Returns the final state or TERMINATED, and the new total reward."""
    for _ in range(step_count):
        selected_action, threshold = -1, sample_uniform(random_state)
        for action in range(dynamics.action_count):
            if threshold >= 0 and policy[state, action] > 0:
                selected_action = action
                threshold -= policy[state, action]
        if selected_action < 0:
            return TERMINATED, total_reward
        pair = state * dynamics.action_count + selected_action
        start, end = dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]
        outcome = sample_outcome(dynamics.outcomes, start, end, random_state)
        total_reward += outcome.reward
        if outcome.terminal:
            return TERMINATED, total_reward
        state = outcome.next_state
    return state, total_reward
