"""Policy evaluation for all states at once, with the transition matrix stored by diagonals.

On a map, next state − state takes one of five values. Each diagonal is a contiguous array, so the backups vectorize.
"""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.jit import jit_entry_point_no_alloc
from dynaplan.worlds.finite.mdp import Dynamics

CONVERGENCE_CHECK_INTERVAL = 64
"""The number of backups between two checks of whether the returns have reached a fixed point."""


class DiagonalLayout(NamedTuple):
    offsets: IntArray
    """For each diagonal: next state − state."""
    diagonal_indices: IntArray
    """For each outcome: the index of its diagonal."""
    pairs: IntArray
    """For each outcome: state × action count + action."""


def build_diagonal_layout(dynamics: Dynamics) -> DiagonalLayout:
    pairs = dynamics.compute_pair_indices()
    offsets, diagonal_indices = np.unique(
        dynamics.outcomes["next_state"] - pairs // dynamics.action_count, return_inverse=True
    )
    return DiagonalLayout(offsets, diagonal_indices, pairs)


def compute_state_returns(
    dynamics: Dynamics, diagonals: DiagonalLayout, policy: FloatArray, step_count: int
) -> FloatArray:
    """Return each state's expected sum of `step_count` rewards under `policy`, the (S, A) action probabilities."""
    outcomes, state_count, origins = dynamics.outcomes, dynamics.state_count, diagonals.pairs // dynamics.action_count
    outcome_probabilities = policy.ravel()[diagonals.pairs] * outcomes["probability"]
    rewards = np.bincount(origins, outcome_probabilities * outcomes["reward"], state_count)
    flat_indices = diagonals.diagonal_indices * state_count + origins
    probabilities = np.bincount(
        flat_indices, outcome_probabilities * ~outcomes["terminal"], len(diagonals.offsets) * state_count
    ).reshape(-1, state_count)

    returns, scratch = np.zeros(state_count), np.zeros(state_count)
    for remaining_steps in range(step_count, 0, -CONVERGENCE_CHECK_INTERVAL):
        if not _apply_backups(
            returns,
            scratch,
            rewards,
            probabilities,
            diagonals.offsets,
            min(remaining_steps, CONVERGENCE_CHECK_INTERVAL),
        ):
            break
    return returns


@jit_entry_point_no_alloc
def _apply_backups(
    returns: FloatArray,
    previous_returns: FloatArray,
    rewards: FloatArray,
    probabilities: FloatArray,
    offsets: IntArray,
    step_count: int,
) -> bool:
    """Apply returns ← rewards + P × returns in place, `step_count` times, and return whether the last changed any.

    `probabilities` holds P by diagonals, with shape (len(offsets), S). `previous_returns` is scratch space.
    """
    state_count = len(returns)
    for _ in range(step_count):
        for state in range(state_count):
            previous_returns[state], returns[state] = returns[state], rewards[state]
        for diagonal, offset in enumerate(offsets):
            start, end = max(0, -offset), min(state_count, state_count - offset)
            sums, weights = returns[start:end], probabilities[diagonal, start:end]
            next_returns = previous_returns[start + offset :]
            for index in range(len(sums)):
                sums[index] += weights[index] * next_returns[index]
    has_changed = False
    for state in range(state_count):
        has_changed |= returns[state] != previous_returns[state]
    return has_changed
