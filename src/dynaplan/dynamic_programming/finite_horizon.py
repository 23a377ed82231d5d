"""The maximum expected undiscounted return over a finite horizon, by backward induction.

If a reward can be collected repeatedly, values never converge, and one backup per step of a map's time limit would take
quadratic time. So the induction fits a trend to the values, verifies it far ahead, and extrapolates along it.
"""

import functools
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray
from dynaplan.dynamic_programming.sparse_mdp import SparseMdp
from dynaplan.dynamic_programming.tolerances import RELATIVE_ROUNDING_ERROR

BLOCK_LENGTH = 60
"""Steps per block. It is a multiple of 1 to 6, so a policy that cycles with such a period has equal gains per block."""
GAIN_TOLERANCE = 1e-7
"""Gains are equal if their relative difference is below this. It bounds the relative error of an extrapolation."""


class _ValueTrend(NamedTuple):
    """State values, and a linear recurrence for their change per block. Each array has shape (S,)."""

    values: FloatArray
    gain: FloatArray
    """The change of `values` in the next block."""
    gain_increment: FloatArray
    """The change of `gain` from the next block to the one after it."""
    decay: float
    """The factor on `gain_increment` per block. It is positive if a slip can terminate the episode."""

    def extrapolate_blocks(self, block_count: int) -> "_ValueTrend":
        """Return the trend after `block_count` blocks."""
        terms = np.stack([self.values, self.gain, self.gain_increment])
        values, gain, increment = self._compute_recurrence_matrix(block_count) @ terms
        return _ValueTrend(values, gain, increment, self.decay)

    def intersect_tangents(self, block_count: int) -> "_ValueTrend":
        """Return the intersection of the trend's current tangent with its tangent after `block_count` blocks."""
        value_coefficient, gain_coefficient, _ = self._compute_recurrence_matrix(block_count)[:, 2]
        distance = block_count - value_coefficient / gain_coefficient
        return self._replace(values=self.values + distance * self.gain, gain=self.gain + distance * self.gain_increment)

    def _compute_recurrence_matrix(self, block_count: int) -> FloatArray:
        """Return the 3 × 3 matrix that advances (values, gain, gain_increment) by `block_count` blocks."""
        return np.linalg.matrix_power(np.array([[1, 1, 0], [0, 1, 1], [0, 0, self.decay]]), block_count)


def compute_best_returns(sparse_mdp: SparseMdp, step_count: int) -> FloatArray:
    """Return each state's maximum expected sum of `step_count` rewards."""
    remaining_blocks, remainder_steps = divmod(step_count, BLOCK_LENGTH)
    values = _apply_backups(sparse_mdp, np.zeros(len(sparse_mdp.rewards)), remainder_steps)
    gains: list[FloatArray] = []
    while remaining_blocks:
        new_values = _apply_backups(sparse_mdp, values, BLOCK_LENGTH)
        gains = [*gains[-2:], new_values - values]
        values, remaining_blocks = new_values, remaining_blocks - 1
        if not gains[-1].any():
            break
        if len(gains) == 3 and (trend := _fit_trend(values, gains)):
            skipped_blocks = _count_valid_blocks(sparse_mdp, trend, remaining_blocks)
            values = trend.extrapolate_blocks(skipped_blocks).values
            remaining_blocks, gains = remaining_blocks - skipped_blocks, []
    return values


def _apply_backups(sparse_mdp: SparseMdp, values: FloatArray, step_count: int) -> FloatArray:
    for _ in range(step_count):
        # NumPy is slow to reduce a short last axis, so the actions are compared column by column.
        new_values = functools.reduce(np.maximum, sparse_mdp.compute_action_values(values).T)
        if np.array_equal(new_values, values):
            break
        values = new_values
    return values


def _fit_trend(values: FloatArray, gains: list[FloatArray]) -> _ValueTrend | None:
    """Return the trend of the three `gains` if they are equal or converge geometrically, and else None."""
    previous_increment, increment = np.diff(gains, axis=0)
    gain = gains[-1]
    if _is_same_gain(gain, gains[-2], values):
        return _ValueTrend(values, gain, np.zeros_like(gain), 0.0)
    max_index = np.abs(previous_increment).argmax()
    decay = increment[max_index] / previous_increment[max_index] if previous_increment[max_index] else np.inf
    if 0 < decay < 1 and _is_same_gain(gain, gains[-2] + decay * previous_increment, values):
        return _ValueTrend(values, gain + decay * increment, decay**2 * increment, decay)
    return None


def _count_valid_blocks(sparse_mdp: SparseMdp, trend: _ValueTrend, max_block_count: int) -> int:
    """Return a number of blocks, at most `max_block_count`, over which `trend` is verified to hold.

    A block's output is convex in its input. So if the trend holds at the vertices of a segment or a triangle, no other
    policy is better anywhere inside it.
    """

    def is_on_trend(point: _ValueTrend) -> bool:
        return _is_same_gain(
            _apply_backups(sparse_mdp, point.values, BLOCK_LENGTH) - point.values, point.gain, point.values
        )

    block_count = 0
    while block_count < max_block_count:
        candidate_count = min(max_block_count, 4 * max(2, block_count))
        if not is_on_trend(trend.extrapolate_blocks(candidate_count - 1)):
            break
        if candidate_count > 2 and trend.decay and not is_on_trend(trend.intersect_tangents(candidate_count - 1)):
            break
        block_count = candidate_count
    return block_count


def _is_same_gain(gain: FloatArray, other_gain: FloatArray, values: FloatArray) -> bool:
    tolerance = GAIN_TOLERANCE * np.abs(gain).max() + RELATIVE_ROUNDING_ERROR * np.abs(values)
    return bool((np.abs(gain - other_gain) <= tolerance).all())
