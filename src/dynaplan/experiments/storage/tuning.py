"""Selection of each variant's best settings, on tuning seeds that are disjoint from the scored seeds."""

import math
from typing import Any, NamedTuple

import polars as pl

from dynaplan.experiments.storage.manifest import Candidate, Manifest, VariantSelection

TIE_BREAKERS = ("visited_state_count", "greedy_return", "reward_per_step")
"""Columns that break ties, which occur if the score is censored for every candidate, or all finish at the same step."""
FIRST_ROUND_SEED_COUNT = 2
"""Adaptive tuning runs every candidate on this many seeds, which suffices to discard the worst."""
PROMOTED_FRACTION, MIN_PROMOTED_COUNT = 0.2, 2
"""The fraction and the minimum number of candidates that are promoted to the remaining tuning seeds."""
SETTING_BOUNDS: dict[str, tuple[float, float]] = {
    "step_size": (0, 1),
    "polyak": (0, 1),
    "epsilon": (0, 1),
    **dict.fromkeys(["option_probability", "option_epsilon", "discount", "hindsight_fraction"], (0, 1)),
    **dict.fromkeys(["deliberation_cost", "regularization"], (0, math.inf)),
    "option_count": (1, math.inf),
    "kappa": (0, math.inf),
    "planning_steps": (0, math.inf),
}
"""The valid range of each setting. A best value that equals a bound is not a `SweepBoundary`."""


class SweepBoundary(NamedTuple):
    """A numeric setting whose best value is the minimum or maximum of its sweep, but not of its valid range."""

    setting: str
    value: float
    adjacent_value: float
    """The nearest other value in the sweep."""
    limit: float
    """The bound of the valid range on the side of `value`."""


class TuningResults:
    def __init__(self, manifest: Manifest, summaries: pl.DataFrame) -> None:
        self.manifest, seeds = manifest, manifest.tuning_seeds
        self.runs = summaries.filter(pl.col("seed").is_between(seeds.start, seeds.stop - 1))
        self._first_round_seeds = seeds[:FIRST_ROUND_SEED_COUNT] if manifest.tuning == "adaptive" else seeds
        self._statistics = _compute_candidate_statistics(self.runs, manifest)
        self._first_round_statistics = _compute_candidate_statistics(
            self.runs.filter(pl.col("seed") < self._first_round_seeds.stop), manifest
        )
        successful_runs = self.runs.filter(pl.col("error").is_null()).sort("key", "seed")
        self.scores: dict[str, list[float]] = dict(successful_runs.group_by("key").agg(manifest.metric.column).rows())

    def get_mean_score(self, candidate: Candidate) -> float | None:
        scores = self.scores.get(candidate.key)
        return sum(scores) / len(scores) if scores else None

    def get_required_seeds(self) -> dict[str, range]:
        """Return the tuning seeds that each candidate requires, by key, given the results so far."""
        required_seeds: dict[str, range] = {}
        for variant in self.manifest.variants:
            if len(variant.candidates) > 1:
                required_seeds |= {candidate.key: self._first_round_seeds for candidate in variant.candidates}
        for selection in self.manifest.list_scored_selections():
            if len(promoted := self._select_promoted_candidates(selection)) > 1:
                required_seeds |= {candidate.key: self.manifest.tuning_seeds for candidate in promoted}
        return required_seeds

    def count_runs(self, candidate_count: int) -> int:
        """Return the total number of tuning runs for a variant with `candidate_count` candidates."""
        later_seed_count = self.manifest.tuning_seed_count - len(self._first_round_seeds)
        later_run_count = _count_promoted_candidates(candidate_count) * later_seed_count
        return candidate_count * len(self._first_round_seeds) + later_run_count if candidate_count > 1 else 0

    def select_best_candidate(self, selection: VariantSelection) -> Candidate | None:
        """Return the best candidate of `selection`, or None until all its promoted candidates have run.

        A candidate with a failed run ranks below all candidates without one.
        """
        promoted = self._select_promoted_candidates(selection)
        if len(promoted) == 1:
            return promoted[0]
        if not promoted or not _has_enough_runs(promoted, self._statistics, self.manifest.tuning_seed_count):
            return None
        return max(promoted, key=self.get_sort_key)

    def get_sort_key(self, candidate: Candidate) -> tuple[float, ...]:
        """Return the sort key of `candidate` (greater is better), or () if it has no tuning run."""
        return self._statistics[candidate.key].sort_key if candidate.key in self._statistics else ()

    def find_boundaries(self, selection: VariantSelection) -> list[SweepBoundary]:
        best_candidate, boundaries = self.select_best_candidate(selection), []
        if best_candidate is None:
            return []
        for setting in selection.variant.swept_settings:
            swept_values = [candidate.values[setting] for candidate in selection.variant.candidates]
            if not all(type(value) in (int, float) for value in swept_values) or len(set(swept_values)) < 2:
                continue
            value, sorted_values = best_candidate.values[setting], sorted(set(swept_values))
            lower_bound, upper_bound = self._get_bounds(setting)
            if value == sorted_values[0] and value > lower_bound:
                boundaries.append(SweepBoundary(setting, value, sorted_values[1], lower_bound))
            elif value == sorted_values[-1] and value < upper_bound:
                boundaries.append(SweepBoundary(setting, value, sorted_values[-2], upper_bound))
        return boundaries

    def _select_promoted_candidates(self, selection: VariantSelection) -> list[Candidate]:
        """Return the candidates that run on all tuning seeds, or [] until the first round is complete."""
        candidates = selection.variant.find_candidates(selection.fixed_values)
        if len(candidates) == 1 or self._first_round_seeds == self.manifest.tuning_seeds:
            return candidates
        if not _has_enough_runs(candidates, self._first_round_statistics, len(self._first_round_seeds)):
            return []
        ranked = sorted(
            candidates, key=lambda candidate: self._first_round_statistics[candidate.key].sort_key, reverse=True
        )
        return ranked[: _count_promoted_candidates(len(candidates))]

    def _get_bounds(self, setting: str) -> tuple[float, float]:
        if setting == "initial_value" and self.manifest.value_range:
            return self.manifest.value_range
        return SETTING_BOUNDS.get(setting, (-math.inf, math.inf))


class _CandidateStatistics(NamedTuple):
    run_count: int
    sort_key: tuple[Any, ...]


def _compute_candidate_statistics(runs: pl.DataFrame, manifest: Manifest) -> dict[str, _CandidateStatistics]:
    # Format 1 broke ties in favour of the first candidate, and has scored runs only for that one.
    tie_breakers = () if manifest.format == 1 else TIE_BREAKERS
    aggregates = (
        runs.sort("key", "seed")
        .group_by("key")
        .agg(
            pl.len(),
            pl.col("error").is_not_null().sum(),
            pl.col(manifest.metric.column).mean().alias("score") * manifest.metric.sign,
            *(pl.col(name).mean() for name in tie_breakers),
        )
        .fill_null(0)
    )
    return {
        key: _CandidateStatistics(run_count, (-failure_count, *means))
        for key, run_count, failure_count, *means in aggregates.rows()
    }


def _has_enough_runs(candidates: list[Candidate], statistics: dict[str, _CandidateStatistics], seed_count: int) -> bool:
    return all(
        candidate.key in statistics and statistics[candidate.key].run_count >= seed_count for candidate in candidates
    )


def _count_promoted_candidates(candidate_count: int) -> int:
    return max(MIN_PROMOTED_COUNT, math.ceil(PROMOTED_FRACTION * candidate_count))
