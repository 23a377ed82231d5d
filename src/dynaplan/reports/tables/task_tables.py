"""Tables for a world with tasks."""

import itertools
from typing import Any

import numpy as np

from dynaplan.analysis import statistics
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.tasks import TaskRun
from dynaplan.reports.tables.table import ReportTable, escape_column_name, make_table

MAX_TASK_ROW_COUNT = 20
"""With more tasks than this, each row averages a range of tasks. `Results.tasks` lists every task."""


def build_task_tables(curve_builder: CurveBuilder) -> list[ReportTable]:
    """Return tables of each agent's means over tasks, regret per task and success per task; empty without tasks."""
    reader = curve_builder.reader
    tuned_variants = [
        tuned_variant
        for tuned_variant in reader.tuned_variants
        if curve_builder.task_reader.read_task_runs(tuned_variant.candidate)
    ]
    runs = {
        tuned_variant.variant.name: curve_builder.task_reader.read_task_runs(tuned_variant.candidate)
        for tuned_variant in tuned_variants
    }
    mean_rows = [
        {
            "agent": tuned_variant.variant.name,
            "tasks finished": float(np.mean([run.finished_task_count for run in runs[tuned_variant.variant.name]])),
            "goals reached, %": _compute_percent_reached(runs[tuned_variant.variant.name]),
            "steps for each task": statistics.estimate_mean(
                reader.get_finished_runs(tuned_variant.candidate)["steps_per_task"].to_numpy()
            ),
            "regret for each task": _estimate_mean_regret(runs[tuned_variant.variant.name], slice(None)),
        }
        for tuned_variant in tuned_variants
    ]
    max_task_count = max((run.finished_task_count for agent_runs in runs.values() for run in agent_runs), default=0)
    edges = np.unique(np.linspace(0, max_task_count, MAX_TASK_ROW_COUNT + 1).astype(int)).tolist()
    regret_rows = [
        {"task": str(start) if end == start + 1 else f"{start:,} to {end - 1:,}"}
        | {
            escape_column_name(name, "task"): _estimate_mean_regret(agent_runs, slice(start, end))
            for name, agent_runs in runs.items()
        }
        for start, end in itertools.pairwise(edges)
    ]
    has_regrets = any(row["regret for each task"] for row in mean_rows)
    return [
        make_table(
            "tasks",
            "Means over each seed's tasks, with 95% intervals. In the steps, an episode that missed its goal counts "
            "as the whole time limit. Regret is the best possible return of a task's episodes minus the agent's.",
            mean_rows,
        ),
        make_table(
            "task-regret", "Regret for each task, over the seeds that finished it.", regret_rows if has_regrets else []
        ),
        _build_success_table(curve_builder),
    ]


def _build_success_table(curve_builder: CurveBuilder) -> ReportTable:
    """Return each agent's success for each entry of `world.reset_options`. It is empty without that setting."""
    rows: dict[str, dict[str, Any]] = {}
    for variant, candidate in curve_builder.reader.tuned_variants:
        entries = candidate and curve_builder.reader.manifest.get_settings(candidate)["world"].get("reset_options")
        runs = curve_builder.task_reader.read_task_records(candidate) if entries else []
        for index, entry in enumerate(entries or ()):
            rates = [100 * (run.success_steps[run.tasks == index] > 0).mean() for run in runs if index in run.tasks]
            label = f"{index}: " + ", ".join(f"{name} = {value}" for name, value in entry.items())
            cell = statistics.estimate_mean(np.array(rates)) if rates else None
            rows.setdefault(label, {"task": label})[escape_column_name(variant.name, "task")] = cell
    caption = "Percentage of episodes that reached the goal, for each entry of reset_options."
    return make_table("task-success", caption, list(rows.values()))


def _compute_percent_reached(runs: list[TaskRun]) -> float:
    return float(100 * sum(run.has_reached.sum() for run in runs) / max(1, sum(run.is_finished.sum() for run in runs)))


def _estimate_mean_regret(runs: list[TaskRun], task_slice: slice) -> Any:
    regrets = [
        run.regrets[: run.finished_task_count][task_slice].sum(axis=1) for run in runs if run.regrets is not None
    ]
    means = [run_regrets.mean() for run_regrets in regrets if len(run_regrets)]
    return statistics.estimate_mean(np.array(means)) if means else None
