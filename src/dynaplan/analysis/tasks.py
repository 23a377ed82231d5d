"""Per-task results of runs. The tasks of a finite world are resampled from each run's seed, and others are stored."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.arrays import Array, Arrays, BoolArray, FloatArray, IntArray
from dynaplan.core.episode_log import INTERRUPTED
from dynaplan.experiments.storage.manifest import Candidate
from dynaplan.worlds.finite.tasks import FiniteTask, TaskSequence, TaskSpace
from dynaplan.worlds.rollouts.task_log import POSITION_COLUMNS, TASK_COLUMNS
lazy from dynaplan.dynamic_programming.task_optima import get_task_optima

TASK_SCHEMA: dict[str, Any] = {
    "agent": pl.String,
    **dict.fromkeys(["seed", "task", "start", "goal", "steps", "reached"], pl.Int64),
    **dict.fromkeys(["return", "regret"], pl.Float64),
    "finished": pl.Boolean,
    "episode": pl.Int64,
    "success": pl.Float64,
    "final": pl.Int64,
}
"""In a world whose positions are not state indices, `start`, `goal` and `final` are lists of floats."""


class TaskRecords(NamedTuple):
    """One run's finished episodes after the random phase. Positions have shape (episodes, goal size)."""

    seed: int
    tasks: IntArray
    """The index of each episode's task, or of its entry in `world.reset_options`, or else of the episode."""
    starts: FloatArray
    goals: FloatArray
    finals: FloatArray
    success_steps: IntArray
    """The number of the first step that reached the goal, or 0 if none did."""


class TaskRun(NamedTuple):
    """One run's episodes after the random phase. Arrays have shape (tasks, episodes per task), and are zero-padded."""

    seed: int
    lengths: IntArray
    returns: FloatArray
    is_finished: BoolArray
    has_reached: BoolArray
    regrets: FloatArray | None
    """Optimal return minus actual return, or 0 for an unfinished episode. None if the optimum is unknown."""
    success_steps: IntArray | None = None
    """The number of the first step of each episode that reached the goal. By default it is the last step."""
    first_episode: int = 0
    """The index of the first of these episodes in the run."""

    @property
    def finished_task_count(self) -> int:
        return int(self.is_finished.all(axis=1).sum())


class TaskResultReader:
    def __init__(self, reader: ResultReader) -> None:
        self.reader = reader
        self._sequences: dict[tuple[str, int], TaskSequence] = {}
        self._runs: dict[str, list[TaskRun]] = {}

    def read_task_runs(self, candidate: Candidate | None) -> list[TaskRun]:
        """Return the finished runs of `candidate`, or an empty list if its world has no goals.

        Where the environment announces the goals, each episode is a task.
        """
        world_table = self.reader.manifest.get_settings(candidate)["world"] if candidate else {}
        if candidate is None or not (world_table.get("tasks") or world_table.get("goal_convention", "none") != "none"):
            return []
        if candidate.key not in self._runs:
            episode_count = world_table["tasks"]["every"] if world_table.get("tasks") else 1
            records = self._iterate_runs(candidate, "length", "return", "goal", "ending")
            self._runs[candidate.key] = [self._split_by_task(candidate, run, episode_count) for run in records]
        return self._runs[candidate.key]

    def read_task_records(self, candidate: Candidate | None) -> list[TaskRecords]:
        """Return the positions of each finished run of `candidate` that stored some."""
        records = []
        for run in self._iterate_runs(candidate):
            if episode_count := len(run.get("success_steps", ())):
                scored = slice(run["random_episodes"], None)
                positions = (run[name].reshape(episode_count, -1)[scored] for name in POSITION_COLUMNS)
                tasks = run["task_indices"][scored]
                tasks = np.where(tasks < 0, np.arange(len(tasks)), tasks)
                records.append(TaskRecords(run["seed"], tasks, *positions, run["success_steps"][scored]))  # type: ignore[call-arg]
        return records

    def compute_optimal_returns(self, candidate: Candidate, run: dict[str, Any]) -> FloatArray | None:
        """Return the optimal return of each episode after the random phase, for the wall layout at its start."""
        task_space = self._get_task_space(candidate)
        if task_space is None:
            return None
        optima, sequence = get_task_optima(task_space), self._get_task_sequence(candidate, task_space, run["seed"])
        lengths = run["length"][run["random_episodes"] :]
        layouts = np.searchsorted(task_space.mdp.layout_change_steps, lengths.cumsum() - lengths, side="right").tolist()
        tasks = (sequence[episode // task_space.settings.every] for episode in range(len(lengths)))
        return np.array(
            [optima.get_best_return(layout, task.start, task.goal) for layout, task in zip(layouts, tasks, strict=True)]
        )

    def get_last_task(self, candidate: Candidate, agent_arrays: Arrays) -> FiniteTask | None:
        """Return the last task of the first seed's run. `agent_arrays` are the stored arrays of that run's agent."""
        task_space = self._get_task_space(candidate)
        if task_space is None:
            return None
        last_episode = max(0, int(agent_arrays["schedule_time"][0]) - 1)
        return self._get_task_sequence(candidate, task_space, self.reader.manifest.first_seed)[
            last_episode // task_space.settings.every
        ]

    def build_frame(self) -> pl.DataFrame:
        """Return a frame with `TASK_SCHEMA` and one row per task of each scored run."""
        frames = [pl.DataFrame(schema=TASK_SCHEMA), *self._iterate_run_frames()]
        if any(frame["start"].dtype == pl.List for frame in frames):
            to_list = pl.col("start", "goal", "final").cast(pl.Float64).cast(pl.List(pl.Float64))
            frames = [frame if frame["start"].dtype == pl.List else frame.with_columns(to_list) for frame in frames]
        return pl.concat(frames)

    def _iterate_runs(self, candidate: Candidate | None, *columns: str) -> Iterator[dict[str, Any]]:
        """Yield the runs of `candidate` with `columns`, and with `TASK_COLUMNS` unless a run predates those."""
        has_task_columns = not self.reader.get_finished_runs(candidate)["success_rate"].has_nulls()
        return self.reader.iterate_run_records(candidate, *columns, *(TASK_COLUMNS if has_task_columns else ()))

    def _iterate_run_frames(self) -> Iterator[pl.DataFrame]:
        for tuned_variant in self.reader.tuned_variants:
            runs = self.read_task_runs(tuned_variant.candidate)
            records = {item.seed: item for item in self.read_task_records(tuned_variant.candidate)} if runs else {}
            for run in runs:
                assert tuned_variant.candidate is not None
                task_indices, task_space = range(len(run.lengths)), self._get_task_space(tuned_variant.candidate)
                tasks = (
                    [
                        self._get_task_sequence(tuned_variant.candidate, task_space, run.seed)[index]
                        for index in task_indices
                    ]
                    if task_space
                    else []
                )
                is_finished = run.is_finished.all(axis=1)
                columns: dict[str, Any] = {
                    "agent": tuned_variant.variant.name,
                    "seed": run.seed,
                    "task": task_indices,
                    "start": [task.start for task in tasks] or None,
                    "goal": [task.goal for task in tasks] or None,
                    "steps": run.lengths.sum(axis=1),
                    "reached": run.has_reached.sum(axis=1),
                    "return": run.returns.sum(axis=1),
                    "regret": None if run.regrets is None else np.where(is_finished, run.regrets.sum(axis=1), np.nan),
                    "finished": is_finished,
                    "episode": run.first_episode + run.lengths.shape[1] * np.arange(len(is_finished)),
                    "success": run.has_reached.sum(axis=1) / run.is_finished.sum(axis=1).clip(1),
                    "final": None,
                }
                frame = pl.DataFrame(columns, schema=TASK_SCHEMA).fill_nan(None)
                if run.seed in records:
                    world_table = self.reader.manifest.get_settings(tuned_variant.candidate)["world"]
                    frame = _add_positions(frame, records[run.seed], run.lengths.shape[1], world_table)
                yield frame

    def _split_by_task(self, candidate: Candidate, run: dict[str, Any], episodes_per_task: int) -> TaskRun:
        lengths, returns, goals, endings = (
            run[name][run["random_episodes"] :] for name in ("length", "return", "goal", "ending")
        )
        width = min(episodes_per_task, len(lengths) + 1)  # bounds the padding if a task is longer than the run

        def reshape_by_task(values: Array) -> Array:
            return np.pad(values, (0, -len(values) % width)).reshape(-1, width)

        success_steps = lengths * (goals >= 0)
        if len(stored_steps := run.get("success_steps", ())[run["random_episodes"] :]):
            success_steps[: len(stored_steps)] = stored_steps
        is_finished, optimal_returns = endings != INTERRUPTED, self.compute_optimal_returns(candidate, run)
        regrets = None if optimal_returns is None else reshape_by_task((optimal_returns - returns) * is_finished)
        return TaskRun(
            run["seed"],
            reshape_by_task(lengths),
            reshape_by_task(returns),
            reshape_by_task(is_finished),
            reshape_by_task(goals >= 0),
            regrets,
            reshape_by_task(success_steps),
            run["random_episodes"],
        )

    def _get_task_space(self, candidate: Candidate) -> TaskSpace | None:
        world = self.reader.load_world(candidate)
        return world.task_space if world else None

    def _get_task_sequence(self, candidate: Candidate, task_space: TaskSpace, seed: int) -> TaskSequence:
        return self._sequences.setdefault((candidate.world, seed), TaskSequence(task_space, seed))


def _add_positions(frame: pl.DataFrame, records: TaskRecords, episodes_per_task: int, world_table: Any) -> pl.DataFrame:
    """Return one run's `frame` with the start and goal of each task, and the final position of its last episode."""
    first_episodes = np.arange(0, len(records.tasks), episodes_per_task)
    last_episodes = np.minimum(first_episodes + episodes_per_task, len(records.tasks)) - 1
    positions = {
        "start": records.starts[first_episodes],
        "goal": records.goals[first_episodes],
        "final": records.finals[last_episodes],
    }
    is_index = records.starts.shape[1] == 1 and all((values % 1 == 0).all() for values in positions.values())
    padding = [None] * (len(frame) - len(first_episodes))  # for a task that the end of the run interrupted
    columns = [
        pl.Series(name, values[:, 0].astype(int).tolist() + padding, pl.Int64)
        if is_index
        else pl.Series(name, values.tolist() + padding, pl.List(pl.Float64))
        for name, values in positions.items()
    ]
    if option_count := len(world_table.get("reset_options") or ()):
        return frame.with_columns(*columns, task=pl.col("episode") % option_count)
    return frame.with_columns(columns)
