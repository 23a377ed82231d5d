"""`make_planner` and `plan`: planning for many goals in one world with known dynamics."""

import itertools
import numbers
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

lazy import polars

from dynaplan.analysis.planning.many_goals import (
    PlannerComparison,
    PlannerRecord,
    describe_planner_comparison,
    serialize_comparison,
)
from dynaplan.core.errors import InputError
from dynaplan.planning import factory
from dynaplan.planning.gauss_seidel import compute_action_value
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.planner import Planner
from dynaplan.planning.sweep_algorithms import PrioritizedSweeping
from dynaplan.planning.trials import run_trial, sample_tasks
from dynaplan.settings.base import normalize_key, validate_settings
from dynaplan.settings.options import OptionSettings
from dynaplan.worlds.loading import load_world
lazy from dynaplan.reports.planning.pages import write_planning_report
lazy from dynaplan.reports.planning.tables import build_trial_table

ProgressCallback = Callable[[str, float], None]
MAX_GOAL_COUNT = 100_000
_OPTION_SETTINGS = ("source", "subgoals", "count", "kwargs")
_PLANNER_OWNED_SETTINGS = ("goals", "tasks")


def make_planner(
    world: Any = None, options: Any = "landmarks", *, progress: ProgressCallback | None = None, **settings: Any
) -> Planner:
    """Build the options of `world` once, and return a planner for any number of goals.

    `options` is a value of `options.source`, or an `[options]` table. `"none"` selects the best planner without
    options. `settings` are keys of `[world]`. `progress` is called with the name of a stage and its completed fraction.
    """
    option_settings = _resolve_option_settings(options, world, settings)
    goal_free_mdp = _load_goal_free_mdp(world, settings)
    if option_settings.source == "none":
        return factory.make_exact_flat_planner(goal_free_mdp)
    return _build_option_planner(goal_free_mdp, option_settings, progress)


def plan(
    world: Any = None,
    goals: int = 100,
    *,
    options: Any = "landmarks",
    seed: int = 0,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> PlanningResults:
    """Plan for `goals` random goals, with and without options, and measure each planner's computation and loss.

    `seed` determines the goals, the starts and the stochastic transitions. The other arguments are as in
    `make_planner`.
    """
    for name, value, low, high in (("goals", goals, 1, MAX_GOAL_COUNT), ("seed", seed, 0, 2**63)):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
            raise InputError(f"{name} cannot be {value!r}. Give an integer from {low} to {high:,}.")
    option_settings = _resolve_option_settings(options, world, settings)
    return PlanningResults(
        measure_planners(_load_goal_free_mdp(world, settings), option_settings, goals, seed, progress)
    )


def measure_planners(
    goal_free_mdp: GoalFreeMdp,
    option_settings: OptionSettings,
    goal_count: int,
    seed: int,
    progress: ProgressCallback | None,
) -> PlannerComparison:
    """Run every planner on the same `goal_count` random tasks."""
    tasks = sample_tasks(goal_free_mdp, seed)
    first_task = next(tasks)

    compile_planners()
    option_planners = (
        [] if option_settings.source == "none" else [_build_option_planner(goal_free_mdp, option_settings, progress)]
    )
    records = [
        PlannerRecord(planner, [], []) for planner in [*factory.make_flat_planners(goal_free_mdp), *option_planners]
    ]
    for task_count, task in enumerate(itertools.islice(itertools.chain([first_task], tasks), goal_count), start=1):
        for record in records:
            record.tasks.append(task)
            record.trials.append(run_trial(record.planner, task, seed))
        if progress:
            progress("Planning", task_count / goal_count)
    option_record = records.pop() if option_planners else None
    return PlannerComparison(goal_free_mdp, int(seed), records[0].tasks, records, option_record)


class PlanningResults:
    """The measurements of `dynaplan.plan`."""

    def __init__(self, measurements: PlannerComparison) -> None:
        self.measurements = measurements

    def answer(self) -> str:
        """Return sentences that state whether options reduce computation, and after how many goals."""
        return "\n".join(describe_planner_comparison(self.measurements))

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `dynaplan plan --json` prints."""
        return serialize_comparison(self.measurements)

    def summary(self) -> polars.DataFrame:
        """Return one row per planner, with its means over the goals."""
        return polars.DataFrame(self.to_dict()["planners"])

    def trials(self) -> polars.DataFrame:
        """Return one row per planner and goal."""
        table = build_trial_table(self.measurements)
        return polars.DataFrame(table.rows, table.columns, orient="row")

    def report(self, directory: str | Path) -> Path:
        """Write the HTML report, its figures and its tables to `directory`, and return the report's path."""
        return write_planning_report(self.measurements, Path(directory).expanduser())

    def __repr__(self) -> str:
        return self.answer()


def _load_goal_free_mdp(world: Any, settings: Mapping[str, Any]) -> GoalFreeMdp:
    for key in settings:
        if normalize_key(key) in _PLANNER_OWNED_SETTINGS:
            raise InputError(f"world.{key} would be ignored: a planner is given its goals one by one. Remove it.")
    return GoalFreeMdp(load_world(_make_world_table(world, settings), needs_task=False))


def _make_world_table(world: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(settings) if world is None else {"source": world, **settings}


def _resolve_option_settings(options: Any, world: Any, settings: Mapping[str, Any]) -> OptionSettings:
    table = dict(options) if isinstance(options, Mapping) else {"source": "none" if options is None else options}
    user_keys = {normalize_key(key) for key in table}
    if "source" not in user_keys:
        table["source"] = "subgoals" if "subgoals" in user_keys else "landmarks"
    option_settings = validate_settings(OptionSettings, table, "options")
    for key in sorted(user_keys - set(_OPTION_SETTINGS)):
        raise InputError(f"options.{key} would be ignored: a planner fits its options to known dynamics. Remove it.")
    if "count" in user_keys and option_settings.source == "landmarks":
        raise InputError("options.count would be ignored: 'landmarks' finds as many as the world needs. Remove it.")
    # The planner's world is loaded without goals, so the map is loaded again to read them.
    if option_settings.source == "goals" and (layout := load_world(_make_world_table(world, settings)).cell_layout):
        return option_settings.model_copy(update={"source": "subgoals", "subgoals": layout.goal_states.tolist()})
    return option_settings


def _build_option_planner(
    goal_free_mdp: GoalFreeMdp, settings: OptionSettings, progress: ProgressCallback | None
) -> Planner:
    def report_progress(fraction: float) -> None:
        if progress:
            progress("Building options", fraction)

    report_progress(0.0)
    planner = factory.make_option_planner(goal_free_mdp, settings, report_progress)
    report_progress(1.0)
    return planner


def compile_planners() -> None:
    """Run every planner once on an 8 × 8 map, so that no timing includes compilation or imports."""
    goal_free_mdp = _load_goal_free_mdp(None, {"layout": "\n".join(["." * 8] * 8), "slip": 0.1, "gamma": 1})
    task = next(sample_tasks(goal_free_mdp, 0))
    for planner in [
        *factory.make_flat_planners(goal_free_mdp),
        _build_option_planner(goal_free_mdp, OptionSettings(source="landmarks"), None),
    ]:
        run_trial(planner, task, 0)
    compute_action_value(PrioritizedSweeping(goal_free_mdp).sweep_state, task.start, 0)
