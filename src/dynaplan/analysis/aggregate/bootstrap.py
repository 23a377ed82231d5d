"""The stratified bootstrap over seeds, with intervals that keep their coverage for few seeds."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import special

from dynaplan.analysis.statistics import Estimate
from dynaplan.core.arrays import FloatArray, IntArray

RESAMPLE_COUNT, MIN_RESAMPLE_COUNT = 2000, 200
MAX_WEIGHT_COUNT = 2_000_000
"""Limit on resamples × worlds × seeds, which bounds the memory used."""
ROUNDING_TOLERANCE = 1e-12
"""A statistic that varies by less than this over the resamples is constant. All statistics are of order 1."""


class StratifiedBootstrap:
    """Resamples the seeds of each world in `seeds_by_world`. All agents in a world share its resamples.

    A statistic is evaluated once for each row of `get_weights`. Row 0 is the sample itself. The next `resample_count`
    rows draw each world's seeds independently, and the last `resample_count` draw the same seeds in all worlds.
    """

    def __init__(self, seeds_by_world: Mapping[str, IntArray]) -> None:
        self.seeds_by_world = seeds_by_world
        run_count = sum(map(len, seeds_by_world.values()))
        self.resample_count = max(MIN_RESAMPLE_COUNT, min(RESAMPLE_COUNT, MAX_WEIGHT_COUNT // max(1, run_count)))
        generator = np.random.default_rng(0)  # a fixed seed makes reports reproducible

        def draw_counts(seed_count: int) -> IntArray:
            return generator.multinomial(seed_count, np.full(seed_count, 1 / seed_count), self.resample_count)

        all_seeds = np.unique(np.concatenate([*seeds_by_world.values()] or [np.zeros(1, int)]))
        shared_counts = draw_counts(len(all_seeds))
        self._counts = {
            world: np.vstack(
                [np.ones(len(seeds)), draw_counts(len(seeds)), shared_counts[:, all_seeds.searchsorted(seeds)]]
            )
            for world, seeds in seeds_by_world.items()
        }

    def get_weights(self, world: str, seeds: IntArray) -> FloatArray:
        """Return the weight of each of `seeds` in each resample of `world`, shape (rows, seeds). Each row sums to 1."""
        counts = self._counts[world][:, self.seeds_by_world[world].searchsorted(seeds)]
        counts[~counts.any(axis=1)] = 1  # the resample has only seeds that this agent did not finish
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def estimate_statistic(self, values: FloatArray, seed_counts: Mapping[str, int]) -> Estimate:
        """Return a statistic with its 95% interval, from its `values` for each row of `get_weights`.

        `seed_counts` has the number of seeds behind the statistic in each world that it uses. The interval is
        Student's, with the bootstrap's standard error. Percentiles of the resamples cover too little with few
        seeds.
        """
        if min(seed_counts.values()) < 2:
            return Estimate(float(values[0]), math.nan, math.nan)
        independent, shared = (values[1:] - values[0]).reshape(2, -1)
        if np.ptp(independent) < ROUNDING_TOLERANCE:
            return Estimate(*[float(values[0])] * 3)
        # Runs with equal seeds draw equal random numbers, so similar worlds are correlated, and count as fewer worlds.
        design_effect = max(1.0, shared.var() / independent.var())
        counts = np.array(list(seed_counts.values()))
        shares = self._compute_variance_shares(independent, seed_counts)
        variance = design_effect * independent.var() * (shares * counts / (counts - 1)).sum()
        satterthwaite_degrees = 1 / (shares**2 / (counts - 1)).sum()
        degrees_of_freedom = max(counts.min() - 1, satterthwaite_degrees / design_effect**2)
        half_width = float(special.stdtrit(degrees_of_freedom, 0.975)) * math.sqrt(variance)
        return Estimate(float(values[0]), float(values[0] - half_width), float(values[0] + half_width))

    def _compute_variance_shares(self, values: FloatArray, worlds: Iterable[str]) -> FloatArray:
        """Return the fraction of the variance of `values` that each world explains, by regression on its counts."""
        centered = values - values.mean()
        variances = np.array(
            [np.square(centered @ (self._counts[world][1 : 1 + len(values)] - 1)).sum() for world in worlds]
        )
        return np.asarray(variances / variances.sum())
