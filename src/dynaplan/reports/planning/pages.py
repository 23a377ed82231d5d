"""The HTML reports of `dynaplan plan` and of planning studies."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dynaplan.analysis.planning import many_goals, studies
from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.manifest import MANIFEST_FILE_NAME
from dynaplan.experiments.storage.output_directory import OutputDirectory
from dynaplan.reports import rendering
from dynaplan.reports.fonts import find_font_families
from dynaplan.reports.html_output import write_figure, write_page, write_table
from dynaplan.reports.planning import figures, tables
from dynaplan.reports.style import RC_PARAMS
from dynaplan.reports.tables.table import ReportTable

PlanningFigures = dict[str, tuple[Callable[[Figure, Any], bool], str]]

PLANNING_FIGURES: PlanningFigures = {
    "total-work": (
        figures.draw_total_cost,
        "Total work against the number of goals, at each planner's mean for a goal.",
    ),
    "loss": (figures.draw_loss_against_cost, "Each goal's loss against its look-aheads. Large marks are means."),
    "spreading": (figures.draw_value_propagation, "The first goal's value, spreading in synchronous sweeps."),
    "levels": (figures.draw_landmark_levels, "The levels of landmarks. Each is a subset of the one below."),
}
STUDY_FIGURES: PlanningFigures = {
    "spreading": (
        figures.draw_study_propagation,
        "Values after the first synchronous sweeps. White ones have not moved.",
    ),
    "start-value": (
        figures.draw_start_value_curves,
        "The start's value until it is near the optimum, which is the grey line. Of random orders, the median run.",
    ),
}
_LOOK_AHEAD_DEFINITION = "A look-ahead is one use of one action's or one option's model at one state."


def check_output_directory(directory: Path) -> None:
    """Raise an InputError if no report can be written to `directory`. Call it before planning, to fail early."""
    existing_ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing_ancestor.is_dir():
        raise InputError(f"{existing_ancestor} is a file; expected a directory for the report.")
    if not os.access(existing_ancestor, os.W_OK):
        raise InputError(f"{directory} cannot be written: {existing_ancestor} is read-only. Choose another --out.")
    if (directory / MANIFEST_FILE_NAME).exists():
        raise InputError(f"{directory} holds an experiment, whose report would be replaced. Choose another --out.")


def write_planning_report(comparison: many_goals.PlannerComparison, directory: Path) -> Path:
    goal_free_mdp = comparison.goal_free_mdp
    return _write_report(
        directory,
        comparison,
        PLANNING_FIGURES,
        page_tables=[tables.build_planner_table(comparison)],
        csv_only_tables=[tables.build_trial_table(comparison)],
        label_text="".join(record.name for record in comparison.records),
        title=f"Planning for many goals in {goal_free_mdp.world.name}",
        description=(
            f"{goal_free_mdp.state_count:,} states, γ = {goal_free_mdp.gamma:g}, "
            f"and {len(comparison.tasks):,} random goals."
        ),
        answer=many_goals.describe_planner_comparison(comparison),
        method=[
            f"Goals, starts and slips come from seed {comparison.seed}. Every planner meets the same ones.",
            f"{_LOOK_AHEAD_DEFINITION} Those while acting are counted over one episode.",
            "One pass is one look-ahead for each action of every state that is nearer to the goal than the start is.",
            "A loss is the optimal value of the start minus the exact value of the plan's policy, as a fraction of the "
            "optimal value's size.",
            "The best planner without options is the one with the fewest look-aheads, among those whose mean loss is "
            f"at most {100 * many_goals.LOSS_MARGIN:g} point above the options'.",
        ],
    )


def write_study_report(measurements: studies.StudyMeasurements, directory: Path) -> Path:
    study = measurements.study
    return _write_report(
        directory,
        measurements,
        STUDY_FIGURES,
        page_tables=[tables.build_study_claim_table(measurements), tables.build_plan_table(measurements)],
        csv_only_tables=[],
        label_text="".join([*study.worlds, *study.plans]),
        title=study.title,
        description=study.description,
        answer=studies.summarize_study(measurements),
        method=[_LOOK_AHEAD_DEFINITION, "The models of actions and options are exact, and making them is not counted."],
    )


def _write_report(
    directory: Path,
    data: Any,
    figure_specs: PlanningFigures,
    page_tables: list[ReportTable],
    csv_only_tables: list[ReportTable],
    label_text: str,
    **variables: Any,
) -> Path:
    check_output_directory(directory)
    outputs, images = OutputDirectory(directory), []
    with matplotlib.rc_context(RC_PARAMS | {"font.family": find_font_families(label_text)}):
        for name, (draw_figure, caption) in figure_specs.items():
            figure = Figure(dpi=rendering.DOTS_PER_INCH, layout="constrained")
            FigureCanvasAgg(figure)
            if draw_figure(figure, data):
                images.append(write_figure(outputs, name, caption, rendering.encode_figure(figure)))
    page_tables = [table for table in page_tables if table.rows]
    for table in page_tables:
        write_table(outputs, table)
    for table in csv_only_tables:
        write_table(outputs, table, with_latex=False)
    return write_page(outputs, "planning.html", tables=page_tables, images=images, **variables)
