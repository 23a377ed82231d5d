"""Learning curves of each seed, and the optimal returns that bound them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.tasks import TaskResultReader
from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.episode_log import INTERRUPTED, MAX_REWARD_SAMPLE_COUNT
from dynaplan.experiments.storage.manifest import Candidate
from dynaplan.worlds.finite.mdp import Mdp
lazy from dynaplan.dynamic_programming.evaluation import ReturnEvaluator

MAX_POINT_COUNT, DETAIL_BIN_COUNT = 280, 60
MAX_PHASE_COUNT = 256
"""Maximum number of distinct world phases to solve. Beyond it, the optimum is reported as unknown."""


class SeedCurves(NamedTuple):
    """Curves at common coordinates: `x` and `optimum` have shape (points,), and `y` has shape (seeds, points)."""

    x: FloatArray
    y: FloatArray
    optimum: FloatArray | None = None


class CurveBuilder:
    """Computes curves and scores from stored episodes. A `unit` argument is "episodes" or "steps"."""

    def __init__(self, reader: ResultReader) -> None:
        self.reader, self.budget = reader, reader.manifest.budget
        self.task_reader = TaskResultReader(reader)
        self._optimal_return_by_phase: dict[tuple[str, bytes], float] = {}
        self._optimal_returns_by_world: dict[str, FloatArray | None] = {}

    def compute_reward_rate_curves(self, candidate: Candidate, detail_end: float | None = None) -> SeedCurves:
        runs = list(self.reader.iterate_run_records(candidate, "length", "return", "marks"))
        edges = _space_edges(self.budget.random_steps, min(run["steps"] for run in runs), 60, detail_end)
        rates = [np.diff(self._interpolate_total_reward(run, edges)) / np.diff(edges) for run in runs]
        optimal_rates = list(self.compute_optimal_scores(candidate, steps=[int(edges[0]), int(edges[-1])]).values())
        optimum = np.full(len(edges) - 1, np.mean(optimal_rates)) if optimal_rates else None
        return SeedCurves((edges[1:] + edges[:-1]) / 2, np.array(rates), optimum)

    def compute_total_reward_curves(self, candidate: Candidate) -> SeedCurves:
        runs = list(self.reader.iterate_run_records(candidate, "length", "return", "marks"))
        steps = np.linspace(0, min(run["steps"] for run in runs), MAX_POINT_COUNT)
        return SeedCurves(steps, np.array([self._interpolate_total_reward(run, steps) for run in runs]))

    def compute_greedy_return_curves(self, candidate: Candidate) -> SeedCurves:
        runs = list(self.reader.iterate_run_records(candidate, "greedy", "best"))
        optimum = np.mean([run["best"] for run in runs], axis=0)
        return SeedCurves(
            np.array(self.budget.compute_evaluation_steps()), np.array([run["greedy"] for run in runs]), optimum
        )

    def compute_goal_fractions(self, candidate: Candidate, goal_count: int, unit: str) -> tuple[FloatArray, FloatArray]:
        """Return the bin centers, and the fraction of episodes that ended at each goal, of shape (goals, bins)."""
        edges = self._compute_bin_edges(candidate, unit)
        counts = np.zeros((goal_count + 1, len(edges) - 1), int)
        for run in self.reader.iterate_run_records(candidate, "length", "goal"):
            bins = np.searchsorted(edges, _get_episode_positions(run, unit)) - 1
            is_in_range = (bins >= 0) & (bins < len(edges) - 1)
            flat_indices = (run["goal"].astype(int) + 1) * (len(edges) - 1) + bins
            counts += np.bincount(flat_indices[is_in_range], minlength=counts.size).reshape(counts.shape)
        totals = np.sum(counts, axis=0)
        return ((edges[1:] + edges[:-1]) / 2)[totals > 0], counts[1:, totals > 0] / totals[totals > 0]

    def compute_scores(
        self, candidate: Candidate | None, episodes: list[int] | None, steps: list[int] | None
    ) -> dict[int, float]:
        """Return each seed's mean return in the range `episodes`, reward per step in the range `steps`, or score."""
        if not (episodes or steps):
            return dict(
                self.reader.get_finished_runs(candidate).select("seed", self.reader.manifest.metric.column).rows()
            )
        scores = {}
        for run in self.reader.iterate_run_records(candidate, "length", "return", "marks"):
            if steps and steps[1] <= run["steps"]:
                scores[run["seed"]] = float(
                    np.diff(self._interpolate_total_reward(run, np.array(steps)))[0] / (steps[1] - steps[0])
                )
            elif episodes and episodes[1] <= len(run["return"]):
                scores[run["seed"]] = float(run["return"][episodes[0] : episodes[1]].mean())
        return scores

    def compute_regrets(self, candidate: Candidate | None) -> list[float]:
        """Return each seed's optimal score minus its score, or an empty list if the optimum is unknown."""
        metric = self.reader.manifest.metric
        optimal_scores = self.compute_optimal_scores(candidate)
        scores = self.reader.get_finished_runs(candidate).select("seed", metric.column).rows()
        return [optimal_scores[seed] - score for seed, score in scores] if optimal_scores else []

    def compute_optimal_scores(
        self, candidate: Candidate | None, episodes: list[int] | None = None, steps: list[int] | None = None
    ) -> dict[int, float]:
        """Return each seed's optimal value of `compute_scores`, or an empty dictionary if it is unknown."""
        score = "return" if episodes else "reward-per-step" if steps else self.reader.manifest.score
        if candidate is None or score not in ("return", "reward-per-step"):
            return {}
        if score == "return":
            return self._compute_optimal_mean_returns(candidate, episodes)
        evaluator = self._make_continuing_evaluator(candidate)
        if evaluator is None:
            return {}

        @functools.cache
        def compute_max_reward(steps: int) -> float:
            return steps * evaluator.compute_best_reward_per_step(steps) if steps else 0.0

        runs = self.reader.get_finished_runs(candidate).select("seed", "random_steps", "steps").rows()
        step_ranges = {seed: steps or (start, end) for seed, start, end in runs}
        return {
            seed: (compute_max_reward(end) - compute_max_reward(start)) / (end - start)
            for seed, (start, end) in step_ranges.items()
        }

    def _make_continuing_evaluator(self, candidate: Candidate) -> ReturnEvaluator | None:
        """Return an evaluator of the optimal reward rate, if the world is finite, continuing and stationary."""
        world = self.reader.load_world(candidate)
        if world is None or world.mdp is None or not world.is_continuing or not world.mdp.is_stationary:
            return None
        return ReturnEvaluator(world.mdp)

    def _compute_optimal_mean_returns(self, candidate: Candidate, episodes: list[int] | None) -> dict[int, float]:
        optimal_means = {}
        for run in self.reader.iterate_run_records(candidate, "length", "ending"):
            if (returns := self._compute_optimal_returns(candidate, run)) is None:
                return {}
            episode_slice = slice(*(episodes or (run["random_episodes"], None)))
            finished_returns = returns[episode_slice][run["ending"][episode_slice] != INTERRUPTED]
            if not len(finished_returns):  # a partial episode is not comparable with a complete optimal one
                return {}
            optimal_means[run["seed"]] = float(finished_returns.mean())
        return optimal_means

    def compute_episode_curves(
        self, candidate: Candidate, unit: str, column: str = "return", detail_end: float | None = None
    ) -> SeedCurves:
        """Return the means of `column` in bins of `unit`. With "steps", an episode is binned by its last step."""
        edges, means, optimal_means = self._compute_bin_edges(candidate, unit, detail_end), [], []
        centers = (edges[1:] + edges[:-1]) / 2
        for run in self.reader.iterate_run_records(candidate, "length", "return", "ending"):
            is_included = (run["ending"] != INTERRUPTED) | (len(run["ending"]) == 1)
            positions = _get_episode_positions(run, unit)[is_included]
            means.append(_compute_bin_means(positions, run[column][is_included], edges))
            if column == "return" and (optima := self._compute_optimal_returns(candidate, run)) is not None:
                # At equal step counts, agents are in different tasks, so use the mean over tasks.
                if unit == "steps" and self.task_reader.read_task_runs(candidate):
                    optima = np.full(len(optima), optima.mean())
                optimal_means.append(_compute_bin_means(positions, optima[is_included], edges))
        return SeedCurves(centers, np.array(means), np.mean(optimal_means, axis=0) if optimal_means else None)

    def _compute_bin_edges(self, candidate: Candidate, unit: str, detail_end: float | None = None) -> FloatArray:
        """Return bin edges from the median end of the random phase to the end of the shortest run."""
        runs = self.reader.get_finished_runs(candidate)
        if unit == "steps":
            start, end, point_count = np.median(runs["random_steps"].to_numpy()), runs["steps"].to_numpy().min(), 100
        else:
            episode_counts = (
                [self.budget.episodes]
                if self.budget.episodes
                else [len(run["length"]) for run in self.reader.iterate_run_records(candidate, "length")]
            )
            start, end, point_count = (
                np.median(runs["random_episodes"].to_numpy()),
                min(episode_counts),
                MAX_POINT_COUNT,
            )
        return _space_edges(min(start, end - 1), end, point_count, detail_end) - 0.5

    def _interpolate_total_reward(self, run: dict[str, Any], steps: FloatArray) -> FloatArray:
        """Return the cumulative reward at `steps`, interpolated linearly between the stored samples, `run["marks"]`.

        A run with an episode budget has no samples, so its episode ends are used.
        """
        if len(run["marks"]):
            sample_steps, totals = (
                -(-run["steps"] // MAX_REWARD_SAMPLE_COUNT) * np.arange(1, len(run["marks"]) + 1),
                run["marks"],
            )
        else:
            sample_steps, totals = run["length"].cumsum(), run["return"].cumsum()
        return np.asarray(np.interp(steps, [0, *sample_steps, run["steps"]], [0, *totals, run["return"].sum()]))

    def _compute_optimal_returns(self, candidate: Candidate, run: dict[str, Any]) -> FloatArray | None:
        """Return the optimal return of each episode of `run`, in the world's phase at its start, or None if unknown."""
        world = self.reader.load_world(candidate)
        if world is None or (mdp := world.mdp) is None:
            return None
        if (task_returns := self.task_reader.compute_optimal_returns(candidate, run)) is not None:
            return np.pad(task_returns, (run["random_episodes"], 0), mode="mean")  # random episodes are never scored
        episodes = (np.arange(len(run["length"])) - run["random_episodes"]).clip(0)
        if len(mdp.layout_change_steps) or mdp.schedule.counts_steps.any():
            steps = (run["length"].cumsum() - run["length"] - run["random_steps"]).clip(0)
            return self._evaluate_phases(mdp, candidate, episodes, steps)
        # If the phase depends only on the episode index, all runs share the result.
        cached_returns = self._optimal_returns_by_world.get(candidate.world)
        if cached_returns is None or len(cached_returns) <= episodes[-1]:
            indices = np.arange(episodes[-1] + 1)
            cached_returns = self._optimal_returns_by_world[candidate.world] = self._evaluate_phases(
                mdp, candidate, indices, indices
            )
        return None if cached_returns is None else cached_returns[episodes]

    def _evaluate_phases(
        self, mdp: Mdp, candidate: Candidate, episodes: IntArray, steps: IntArray
    ) -> FloatArray | None:
        """Return the optimal return at each (`episodes[i]`, `steps[i]`), or None past `MAX_PHASE_COUNT` phases."""
        phases = (
            mdp.compute_phases(episodes[:1], steps[:1]) if mdp.is_stationary else mdp.compute_phases(episodes, steps)
        )
        change_indices = np.flatnonzero(np.r_[True, (phases[1:] != phases[:-1]).any(axis=1)])
        for phase in phases[change_indices]:
            if (key := (candidate.world, phase.tobytes())) not in self._optimal_return_by_phase:
                if len(self._optimal_return_by_phase) >= MAX_PHASE_COUNT:
                    return None
                self._optimal_return_by_phase[key] = ReturnEvaluator(mdp, phase).best_return
        optimal_returns = [
            self._optimal_return_by_phase[candidate.world, phase.tobytes()] for phase in phases[change_indices]
        ]
        return np.repeat(optimal_returns, np.diff(change_indices, append=len(episodes)))


def _space_edges(start: float, end: float, bin_count: int, detail_end: float | None) -> FloatArray:
    """Return the integer edges of `bin_count` equal bins. `DETAIL_BIN_COUNT` bins replace those up to `detail_end`."""
    edges = np.linspace(start, end, bin_count + 1)
    if detail_end is not None and start < detail_end < end:
        later_edges = edges[edges >= detail_end]
        edges = np.r_[np.linspace(start, later_edges[0], DETAIL_BIN_COUNT + 1), later_edges]
    return np.unique(edges.round())


def _get_episode_positions(run: dict[str, Any], unit: str) -> IntArray:
    return np.asarray(run["length"].cumsum() - 1 if unit == "steps" else np.arange(len(run["length"])))


def _compute_bin_means(positions: IntArray, values: FloatArray, edges: FloatArray) -> FloatArray:
    """Return the mean of `values` per bin of `positions`. An empty bin takes the value of the episode in progress."""
    bounds = np.searchsorted(positions, edges)
    counts, sums = np.diff(bounds), np.diff(np.concatenate([[0], values.cumsum()])[bounds])
    return np.asarray(np.where(counts > 0, sums / counts.clip(1), values[bounds[:-1].clip(max=len(values) - 1)]))
