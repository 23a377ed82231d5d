"""95% confidence intervals over seeds: bootstrap percentiles for one agent, and Student's paired t between two.

For identical agents, paired differences are symmetric whatever the score distribution. The t interval then has its
nominal coverage from five seeds up, where a bootstrap interval is too narrow.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from dynaplan.core.arrays import Array, FloatArray

RESAMPLE_COUNT, CURVE_RESAMPLE_COUNT = 10_000, 1000
MAX_DRAW_COUNT = 3_000_000
"""Limit on resamples × seeds, which bounds the memory used with thousands of seeds."""
MIN_SEED_COUNT = 5
"""Minimum for a verdict. Under the null hypothesis, four differences have the same sign with probability 1/8."""
STATISTICAL_POWER = 0.8
"""Probability of a significant result with the seed count that `estimate_required_seeds` returns."""
RELATIVE_TOLERANCE = 1e-12
"""Scores within this relative tolerance are treated as equal, since they differ only in summation order."""


class Estimate(NamedTuple):
    """A point estimate and its 95% confidence interval. `low` and `high` are NaN with fewer than two seeds."""

    value: float
    low: float
    high: float


def estimate_mean(scores: Array) -> Estimate:
    """Return the mean of `scores`, of shape (seeds,), with a 95% interval.

    Below `MIN_SEED_COUNT` it is Student's t. A bootstrap interval cannot exceed the range of `scores`, which contains
    the true mean only half of the time with two seeds.
    """
    return _estimate_t_interval(np.asarray(scores, float)) if len(scores) < MIN_SEED_COUNT else bootstrap_mean(scores)


def bootstrap_mean(scores: Array) -> Estimate:
    """Return the mean of `scores`, of shape (seeds,), with a bootstrap percentile interval."""
    scores = np.asarray(scores, float)
    if len(scores) < 2:
        return _make_point_estimate(scores)
    offsets = scores - scores[0]  # equal scores then give an interval of exactly zero width
    low, high = scores[0] + np.quantile(
        _make_bootstrap_weights(len(scores), RESAMPLE_COUNT) @ offsets, _compute_quantile_levels(len(scores))
    )
    return Estimate(float(scores[0] + offsets.mean()), float(low), float(high))


def estimate_difference(first: Array, second: Array) -> Estimate:
    """Return the mean of `first` − `second`, which are paired by seed, with a Student's t interval."""
    return _estimate_t_interval(_compute_differences(first, second))


def estimate_ratio(first: Array, second: Array) -> Estimate:
    """Return mean(`first`) / mean(`second`) for positive paired scores, with Fieller's interval.

    The interval contains every r for which `first` − r × `second` does not differ significantly from 0. It therefore
    excludes 1 exactly when the interval of the difference excludes 0.
    """
    numerator, denominator = float(np.mean(first)), float(np.mean(second))
    if len(first) < 2:
        return Estimate(numerator / denominator, math.nan, math.nan)
    covariance = _compute_t_factor(len(first)) ** 2 * np.cov(first, second)
    # A ratio r is in the confidence set if a·r² − 2·b·r + c ≤ 0.
    a, b, c = (
        denominator**2 - covariance[1, 1],
        numerator * denominator - covariance[0, 1],
        numerator**2 - covariance[0, 0],
    )
    value, root = numerator / denominator, math.sqrt(max(0.0, b**2 - a * c))
    if a > 0:
        return Estimate(value, max(0.0, float((b - root) / a)), float((b + root) / a))
    # The denominator is not significantly above 0, so the confidence set is the complement of the roots' interval.
    if a - 2 * b + c <= 0:
        return Estimate(value, 0.0, math.inf)
    nearer_root = float((b - root) / a if value > 1 else (b + root) / a)
    return Estimate(value, nearer_root, math.inf) if value > 1 else Estimate(value, 0.0, nearer_root)


def compute_median_deviations(scores: Array) -> Array:
    """Return the absolute deviations of `scores` from their median, as in Brown and Forsythe's (1974) test of spread.

    An interval for standard deviations would be far too narrow on skewed scores.
    """
    return np.abs(scores - np.median(scores)) if len(scores) else scores


def is_significant(difference: Estimate, seed_count: int) -> bool:
    """Return whether the interval of `difference` excludes 0 and `seed_count` is at least `MIN_SEED_COUNT`."""
    return seed_count >= MIN_SEED_COUNT and (difference.low > 0 or difference.high < 0)


def estimate_required_seeds(first: Array, second: Array, margin: float = 0) -> float:
    """Return the approximate seed count that distinguishes the observed mean difference from ±`margin`.

    The result is infinite if the two are equal, or with fewer than two seeds.
    """
    differences = _compute_differences(first, second)
    if len(differences) < 2 or abs(differences.mean()) == margin:
        return math.inf
    critical_value = float(special.ndtri(0.975))
    seed_count = (
        (critical_value + special.ndtri(STATISTICAL_POWER))
        * differences.std(ddof=1)
        / (abs(differences.mean()) - margin)
    ) ** 2
    return max(MIN_SEED_COUNT, math.ceil(seed_count + critical_value**2 / 2))  # with Student's t correction


def compute_confidence_band(curves: Array) -> tuple[Array, Array, Array]:
    """Return the pointwise mean, lower bound and upper bound of `curves`, of shape (seeds, points)."""
    mean = curves.mean(axis=0)
    if len(curves) < 2:
        return mean, mean, mean
    low, high = np.quantile(
        _make_bootstrap_weights(len(curves), CURVE_RESAMPLE_COUNT) @ curves,
        _compute_quantile_levels(len(curves)),
        axis=0,
    )
    return mean, low, high


def _compute_differences(first: Array, second: Array) -> FloatArray:
    differences = np.asarray(first, float) - second
    return np.where(np.abs(differences) <= RELATIVE_TOLERANCE * np.abs(first), 0.0, differences)


def _estimate_t_interval(samples: FloatArray) -> Estimate:
    if len(samples) < 2:
        return _make_point_estimate(samples)
    offsets = samples - samples[0]  # equal samples then give an interval of exactly zero width
    mean, half_width = float(samples[0] + offsets.mean()), _compute_t_factor(len(samples)) * float(offsets.std(ddof=1))
    return Estimate(mean, mean - half_width, mean + half_width)


def _make_point_estimate(scores: Array) -> Estimate:
    return Estimate(float(scores[0]) if len(scores) else math.nan, math.nan, math.nan)


def _compute_t_factor(seed_count: int) -> float:
    """Return the half-width of a 95% t interval divided by the sample standard deviation."""
    return float(special.stdtrit(seed_count - 1, 0.975)) / math.sqrt(seed_count)


@functools.lru_cache(maxsize=4)
def _make_bootstrap_weights(seed_count: int, resample_count: int) -> FloatArray:
    """Return weights of shape (resamples, seeds) whose rows sum to 1. A fixed RNG seed makes reports reproducible."""
    resample_count = max(200, min(resample_count, MAX_DRAW_COUNT // seed_count))
    draws = (
        np.random.default_rng(0).integers(seed_count, size=(resample_count, seed_count))
        + seed_count * np.arange(resample_count)[:, None]
    )
    return (
        np.bincount(draws.ravel(), minlength=resample_count * seed_count).reshape(resample_count, seed_count)
        / seed_count
    )


def _compute_quantile_levels(seed_count: int) -> tuple[float, float]:
    """Return Hesterberg's (2015) expanded percentile levels. The levels 0.025 and 0.975 undercover with few seeds."""
    tail = float(special.ndtr(math.sqrt(seed_count / (seed_count - 1)) * special.stdtrit(seed_count - 1, 0.025)))
    return tail, 1 - tail
