"""Statistics of each agent over all its worlds, each with a stratified bootstrap interval."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from dynaplan.analysis import statistics
from dynaplan.analysis.aggregate.bootstrap import StratifiedBootstrap
from dynaplan.analysis.aggregate.scores import WorldScores
from dynaplan.analysis.statistics import Estimate
from dynaplan.core.arrays import FloatArray
from dynaplan.core.errors import InputError, format_suggestion

References = Mapping[str, Sequence[float]]
"""For each world's name, the two scores that are normalized to 0 and to 1."""
PROFILE_POINT_COUNT = 101
SEPARATION_MARGIN = 1.5
"""The least half-width of a probability's interval, in units of 1 / seeds. If every run of one agent beats every run
of the other, so does every resample, and the bootstrap finds no variance."""
NO_ESTIMATE = Estimate(math.nan, math.nan, math.nan)


class PerformanceProfile(NamedTuple):
    """The fraction of an agent's runs above each of `thresholds`. `band` has rows for it and for its interval."""

    thresholds: FloatArray
    band: FloatArray


class Aggregate:
    """Statistics of `world_scores`. Each world has the same weight, whatever its number of finished runs.

    `references` fixes the normalization. Without it, success rates stay as they are, and any other score is normalized
    by the agents in its world, as `describe_normalization` states. A world with one agent is then left out.
    """

    def __init__(self, world_scores: Sequence[WorldScores], references: References | None = None) -> None:
        self.agents = list(dict.fromkeys(item.agent for item in world_scores))
        self._worlds: dict[str, dict[str, WorldScores]] = {}
        for item in world_scores:
            self._worlds.setdefault(item.world, {})[item.agent] = item
        self.worlds = list(self._worlds)
        self._has_success_rates = all(item.metric.column == "success_rate" for item in world_scores)
        self._has_step_counts = any(item.metric.sign < 0 for item in world_scores)
        self._references = None if references is None else self._validate_references(references)
        self._bootstrap = StratifiedBootstrap(
            {
                world: np.unique(np.concatenate([item.seeds for item in items.values()]))
                for world, items in self._worlds.items()
            }
        )

    def describe_normalization(self) -> str:
        if self._references is not None:
            return "Scores are normalised by the given references."
        if self._has_success_rates:
            return "Success rates need no normalisation."
        text = (
            "In each world, 0 is the worse of two runs of the worst agent, and 1 is the better of two runs of the best "
            "agent, both averaged over all pairs of seeds."
        )
        return f"Steps count as −log(steps). {text}" if self._has_step_counts else text

    def list_normalized_scores(self, agent: str) -> list[WorldScores]:
        """Return the scores of `agent` in each world that can be normalized."""
        return [self._worlds[world][agent] for world in self._scales if agent in self._worlds[world]]

    def get_baseline(self, agent: str) -> str | None:
        """Return the baseline of `agent` in most of its worlds, or None if it has no options."""
        baselines = [items[agent].baseline for items in self._worlds.values() if agent in items]
        return max(filter(None, baselines), key=baselines.count, default=None)

    def list_shared_worlds(self, agent: str, other: str) -> list[str]:
        return [world for world, items in self._worlds.items() if agent in items and other in items]

    def estimate_iqm(self, agent: str) -> Estimate:
        """Return the interquartile mean of the normalized scores of `agent`."""
        if not (items := self.list_normalized_scores(agent)):
            return NO_ESTIMATE
        return self._bootstrap.estimate_statistic(
            compute_interquartile_means(*self._resample_runs(items)), _count_seeds(items)
        )

    def estimate_improvement(self, agent: str, other: str) -> Estimate:
        """Return the probability that a run of `agent` beats one of `other` in a world of both. A tie counts half."""
        pairs = self._list_pairs(agent, other)
        if not pairs:
            return NO_ESTIMATE
        probabilities = []
        for first, second in pairs:
            order = np.argsort(other_scores := second.metric.sign * second.scores)
            scores = first.metric.sign * first.scores
            margins = statistics.RELATIVE_TOLERANCE * np.abs(scores)
            cumulative_weights = np.pad(self._get_weights(second)[:, order].cumsum(axis=1), ((0, 0), (1, 0)))
            below, below_or_equal = (
                cumulative_weights[:, other_scores[order].searchsorted(scores - margins, "left")],
                cumulative_weights[:, other_scores[order].searchsorted(scores + margins, "right")],
            )
            probabilities.append((self._get_weights(first) * (below + below_or_equal) / 2).sum(axis=1))
        seed_counts = _count_seeds([item for pair in pairs for item in pair])
        return _widen_probability(
            self._bootstrap.estimate_statistic(np.mean(probabilities, axis=0), seed_counts), seed_counts
        )

    def estimate_step_ratio(self, agent: str, other: str) -> Estimate:
        """Return the geometric mean, over the worlds of both, of the mean steps of `other` over those of `agent`."""
        pairs = self._list_pairs(agent, other)
        if not pairs:
            return NO_ESTIMATE
        log_ratios = [
            np.log(
                self._get_weights(second) @ second.scores.clip(1) / (self._get_weights(first) @ first.scores.clip(1))
            )
            for first, second in pairs
        ]
        seed_counts = _count_seeds([item for pair in pairs for item in pair])
        return Estimate(*map(math.exp, self._bootstrap.estimate_statistic(np.mean(log_ratios, axis=0), seed_counts)))

    def compute_profiles(self) -> dict[str, PerformanceProfile]:
        """Return the profile of each agent that has normalized scores, at thresholds that span all of them."""
        items_by_agent = {agent: items for agent in self.agents if (items := self.list_normalized_scores(agent))}
        all_scores = np.concatenate(
            [[0, 1], *(self._normalize_scores(item)[0] for items in items_by_agent.values() for item in items)]
        )
        lowest, highest = np.quantile(all_scores, [0.02, 0.98])  # a few outliers must not compress the rest
        thresholds = np.linspace(min(0, lowest) - 0.02, max(1, highest) + 0.02, PROFILE_POINT_COUNT)
        profiles = {}
        for agent, items in items_by_agent.items():
            scores, weights = self._resample_runs(items)
            seed_counts = _count_seeds(items)
            band = [
                self._bootstrap.estimate_statistic(np.einsum("ij,ij->i", weights, scores > threshold), seed_counts)
                for threshold in thresholds
            ]
            profiles[agent] = PerformanceProfile(thresholds, np.transpose(band).clip(0, 1))
        return profiles

    def build_frame(self) -> pl.DataFrame:
        rows = []
        for agent in self.agents:
            items, baseline = self.list_normalized_scores(agent), self.get_baseline(agent)
            improvement = self.estimate_improvement(agent, baseline) if baseline else NO_ESTIMATE
            run_count = sum(len(item.seeds) for item in items)
            rows.append((agent, *self.estimate_iqm(agent), len(items), run_count, baseline, *improvement))
        schema = {
            "agent": pl.String,
            **dict.fromkeys(["iqm", "low", "high"], pl.Float64),
            **dict.fromkeys(["worlds", "runs"], pl.Int64),
            "baseline": pl.String,
            **dict.fromkeys(["probability_of_improvement", "improvement_low", "improvement_high"], pl.Float64),
        }
        return pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)

    def build_improvement_frame(self) -> pl.DataFrame:
        rows = [
            (agent, other, *self.estimate_improvement(agent, other), len(worlds))
            for agent, other in itertools.combinations(self.agents, 2)
            if (worlds := self.list_shared_worlds(agent, other))
        ]
        schema = {
            **dict.fromkeys(["agent", "other"], pl.String),
            **dict.fromkeys(["probability", "low", "high"], pl.Float64),
            "worlds": pl.Int64,
        }
        return pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)

    def build_score_frame(self) -> pl.DataFrame:
        rows = [
            (agent, item.world, *values)
            for agent in self.agents
            for item in self.list_normalized_scores(agent)
            for values in zip(
                item.seeds.tolist(), item.scores.tolist(), self._normalize_scores(item)[0].tolist(), strict=True
            )
        ]
        schema = {"agent": pl.String, "world": pl.String, "seed": pl.Int64, "score": pl.Float64}
        return pl.DataFrame(rows, schema=schema | {"normalized": pl.Float64}, orient="row")

    def _validate_references(self, references: References) -> References:
        if not isinstance(references, Mapping):
            raise InputError(f"references must be a dictionary from worlds to pairs of scores; got {references!r}.")
        for world, items in self._worlds.items():
            if world not in references:
                raise InputError(f"references lacks the world '{world}'. {format_suggestion(world, references)}")
            sign = next(iter(items.values())).metric.sign
            try:
                worse, better = map(float, references[world])
            except TypeError, ValueError:
                worse = better = math.nan
            if not 0 < sign * (better - worse) < math.inf:
                raise InputError(
                    f"references['{world}'] must be two finite scores, the worse one first; got {references[world]!r}."
                )
        return references

    @functools.cached_property
    def _scales(self) -> dict[str, FloatArray]:
        """The transformed scores at 0 and at 1 in each resample, shape (2, rows, 1), for the worlds that have them."""
        if self._references is not None or self._has_success_rates:
            references = self._references or dict.fromkeys(self._worlds, (0, 1))
            return {world: np.array(references[world], float).reshape(2, 1, 1) for world in self._worlds}
        scales = {}
        for world, items in self._worlds.items():
            if len(items) > 1:
                # The scale is estimated from the same runs, so each resample estimates it again.
                lows, highs = np.stack([self._compute_spread(item) for item in items.values()], axis=1)
                scales[world] = np.stack([lows.min(axis=0), highs.max(axis=0)])[..., None]
        return scales

    def _compute_spread(self, item: WorldScores) -> FloatArray:
        """Return the means of the worse and of the better of two runs in each resample, shape (2, rows).

        They lie half of Gini's mean difference from the mean. Unlike extremes and standard deviations, their
        expectations do not depend on the number of seeds. Unlike the mean, they differ where the agents tie.
        """
        order = (scores := self._transform_scores(item)).argsort()
        scores, weights = scores[order], self._get_weights(item)[:, order]
        means, fractions_below = scores[0] + weights @ (scores - scores[0]), weights.cumsum(axis=1)[:, :-1]
        distances = (fractions_below * (1 - fractions_below)) @ np.diff(scores) * len(scores) / max(1, len(scores) - 1)
        return np.stack([means - distances, means + distances])

    def _transform_scores(self, item: WorldScores) -> FloatArray:
        """Return the scores that are normalized linearly. Steps differ by factors, so theirs are −log(steps)."""
        return -np.log(item.scores.clip(1)) if item.metric.sign < 0 and self._references is None else item.scores

    def _normalize_scores(self, item: WorldScores) -> FloatArray:
        """Return the normalized scores in each resample, shape (rows, seeds). If all runs tie, they are 0.5."""
        zero, one = self._scales[item.world]
        has_range = np.abs(one - zero) > statistics.RELATIVE_TOLERANCE * np.abs(one)
        return np.where(has_range, (self._transform_scores(item) - zero) / np.where(has_range, one - zero, 1), 0.5)

    def _resample_runs(self, items: Sequence[WorldScores]) -> tuple[FloatArray, FloatArray]:
        """Return the normalized scores and the weights of the runs in `items`, both of shape (rows, runs)."""
        weights = np.hstack([self._get_weights(item) for item in items]) / len(items)
        return np.broadcast_to(np.hstack([self._normalize_scores(item) for item in items]), weights.shape), weights

    def _get_weights(self, item: WorldScores) -> FloatArray:
        return self._bootstrap.get_weights(item.world, item.seeds)

    def _list_pairs(self, agent: str, other: str) -> list[tuple[WorldScores, WorldScores]]:
        worlds = (self._worlds[world] for world in self.list_shared_worlds(agent, other))
        return [(items[agent], items[other]) for items in worlds]


def compute_interquartile_means(scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean of the middle half of each row of `scores`. Each row of `weights` sums to 1.

    With equal weights it is `scipy.stats.trim_mean(row, 0.25)`, which drops whole runs from each end.
    """
    trimmed_fraction = scores.shape[1] // 4 / scores.shape[1]
    order = scores.argsort(axis=1)
    cumulative_weights = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    trimmed_weights = np.diff(cumulative_weights.clip(trimmed_fraction, 1 - trimmed_fraction), prepend=trimmed_fraction)
    return np.asarray(np.average(np.take_along_axis(scores, order, axis=1), axis=1, weights=trimmed_weights))


def _count_seeds(items: Sequence[WorldScores]) -> dict[str, int]:
    """Return the least number of seeds among `items` in each of their worlds."""
    return {item.world: len(item.seeds) for item in sorted(items, key=lambda item: -len(item.seeds))}


def _widen_probability(probability: Estimate, seed_counts: Mapping[str, int]) -> Estimate:
    """Return `probability` with the union of its interval and that on the logit scale, which allows for skew."""
    value, _, high = probability
    margin = SEPARATION_MARGIN / sum(seed_counts.values())
    half_width = math.hypot(high - value, margin)
    bounds = np.array([value - half_width, value + half_width])
    if (variance := value * (1 - value)) > 0 and high > value:
        logit_bounds = special.expit(special.logit(value) + np.array([-1, 1]) * (high - value) / variance)
        bounds = np.array([min(bounds[0], logit_bounds[0]), max(bounds[1], logit_bounds[1])])
    return Estimate(*np.clip([value, *bounds], 0, 1).tolist())
