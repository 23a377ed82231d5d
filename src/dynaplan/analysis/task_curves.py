"""Curves over the tasks of a run, and curves aligned on task switches."""

from collections.abc import Sequence

import numpy as np

from dynaplan.analysis.curves import SeedCurves
from dynaplan.analysis.tasks import TaskRun
from dynaplan.core.arrays import FloatArray

MAX_POINT_COUNT = 60


def compute_task_regret_curves(runs: Sequence[TaskRun]) -> SeedCurves | None:
    """Return the regret per task, for the tasks that all `runs` finished, in at most `MAX_POINT_COUNT` bins."""
    task_count = min(run.finished_task_count for run in runs)
    regrets = [run.regrets[:task_count].sum(axis=1) for run in runs if run.regrets is not None]
    return _average_in_bins(np.array(regrets)) if regrets and task_count else None


def compute_switch_regret_curves(runs: Sequence[TaskRun]) -> SeedCurves | None:
    """Return the regret by episode index within a task, averaged over each run's finished tasks except the first."""
    regrets = [
        run.regrets[1 : run.finished_task_count].mean(axis=0)
        for run in runs
        if run.regrets is not None and run.finished_task_count > 1
    ]
    return _average_in_bins(np.array(regrets)) if regrets and len(regrets[0]) > 1 else None


def compute_arrival_curves(runs: Sequence[TaskRun]) -> SeedCurves:
    """Return the fraction of tasks whose goal was reached, against the number of steps since the task switch."""
    max_task_steps = max(run.lengths.sum(axis=1).max() for run in runs)
    steps = np.unique(np.geomspace(1, max_task_steps, MAX_POINT_COUNT).round())
    return SeedCurves(steps, np.array([_compute_reached_fraction(run, steps) for run in runs]))


def _compute_reached_fraction(run: TaskRun, steps: FloatArray) -> FloatArray:
    """Return the fraction of tasks solved within each of `steps`. An interrupted last task counts only while it ran."""
    episode_ends = run.lengths.cumsum(axis=1)
    arrivals = episode_ends if run.success_steps is None else episode_ends - run.lengths + run.success_steps
    arrival_steps = np.sort(np.where(run.has_reached, arrivals, np.inf).min(axis=1))
    is_last_censored = not (run.has_reached[-1].any() or run.is_finished[-1].all())
    task_counts = len(arrival_steps) - is_last_censored * (steps > episode_ends[-1, -1])
    return np.asarray(arrival_steps.searchsorted(steps, side="right") / np.maximum(task_counts, 1))


def _average_in_bins(values: FloatArray) -> SeedCurves:
    """Average `values`, of shape (seeds, points), in at most `MAX_POINT_COUNT` bins along axis 1."""
    edges = np.unique(np.linspace(0, values.shape[1], MAX_POINT_COUNT + 1).astype(int))
    return SeedCurves((edges[:-1] + edges[1:] - 1) / 2, np.add.reduceat(values, edges[:-1], axis=1) / np.diff(edges))
