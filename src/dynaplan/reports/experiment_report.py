"""The HTML report of an experiment, and its inline version for notebooks."""

import json
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from dynaplan.analysis.aggregate.scores import collect_world_scores
from dynaplan.analysis.aggregate.summary import Aggregate
from dynaplan.analysis.answer.caveats import list_provenance_notes, list_warnings
from dynaplan.analysis.answer.overall import describe_comparisons
from dynaplan.analysis.answer.questions import answer_questions, open_new_task_results
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.verdicts.table import list_pair_rows, list_verdict_rows
from dynaplan.reports import rendering
from dynaplan.reports.figures.option_critic_figures import build_option_length_table
from dynaplan.reports.figures.registry import FIGURES
from dynaplan.reports.html_output import make_inline_image, render_template, write_figure, write_page, write_table
from dynaplan.reports.plot_context import PlotContext
from dynaplan.reports.tables import model_tables, score_tables, world_tables
from dynaplan.reports.tables.table import ReportTable
from dynaplan.reports.tables.task_tables import build_task_tables
from dynaplan.reports.tables.verdict_table import build_verdict_table

MAX_WORLDS_IN_ALL_FIGURES = 6
MANY_WORLD_FIGURES = ("performance-profiles", "curves", "greedy", "scores")
"""With more worlds than `MAX_WORLDS_IN_ALL_FIGURES`, the report has only these. `Results.plot` draws the others."""


def write_report(reader: ResultReader, executor: Executor | None = None) -> Path:
    """Write `report.html` with its figures and tables, and return its path. `executor` renders some of the figures."""
    outputs, context = reader.store.open_output_directory(), PlotContext(reader)
    sections: dict[str, list[Any]] = {spec.section: [] for spec in FIGURES.values()}
    verdicts, aggregate = list_verdict_rows(reader), Aggregate(collect_world_scores(reader))
    aggregate_tables = world_tables.build_aggregate_tables(aggregate) if len(aggregate.worlds) > 1 else []
    per_world_tables = world_tables.build_world_tables(reader)
    if len(pair_rows := list_pair_rows(reader) if aggregate_tables else []) > len(verdicts):
        per_world_tables.insert(0, build_verdict_table(pair_rows, "verdicts-by-world"))
    per_world_tables = [table for table in per_world_tables if table.rows]
    names = MANY_WORLD_FIGURES if len(context.world_names) > MAX_WORLDS_IN_ALL_FIGURES else FIGURES
    world_contexts = context.split_by_world().values()
    figure_names = [name for name in names if any(map(FIGURES[name].is_in_report, world_contexts))]
    for name, files in rendering.render_figures(context, figure_names, executor).items():
        if files:
            sections[FIGURES[name].section].append(write_figure(outputs, name, FIGURES[name].caption, files))

    curve_builder = context.curve_builder
    main_tables = {
        "summary": score_tables.build_summary_table(curve_builder),
        "claims": score_tables.build_claim_table(curve_builder),
        "failures": score_tables.build_failure_table(curve_builder),
        "differences": score_tables.build_difference_table(curve_builder),
    }
    tables_by_section = {
        "New tasks": _build_new_task_tables(reader),
        "Tasks": build_task_tables(curve_builder),
        "Models": [
            model_tables.build_option_diagnosis_table(context),
            model_tables.build_option_quality_table(context),
            model_tables.build_model_error_table(context),
            model_tables.build_landmark_option_table(context),
        ],
        "World and options": [
            model_tables.build_exact_planning_table(context),
            build_option_length_table(context),
        ],
    }
    profiles = sections.pop("All worlds")
    for section, section_tables in tables_by_section.items():
        sections[section] = sections.get(section, []) + [table for table in section_tables if table.rows]
    for table in (
        build_verdict_table(verdicts),
        *aggregate_tables,
        *per_world_tables,
        *main_tables.values(),
        *(table for section_tables in tables_by_section.values() for table in section_tables),
    ):
        write_table(outputs, table)

    return write_page(
        outputs,
        "report.html",
        manifest=reader.manifest,
        verdicts=verdicts,
        aggregate_tables=aggregate_tables,
        per_world_tables=per_world_tables,
        profiles=profiles,
        question_answers=answer_questions(reader),
        answer=describe_comparisons(reader),
        warnings=list_warnings(reader),
        provenance=list_provenance_notes(reader),
        sections={name: items for name, items in sections.items() if items},
        settings={
            agent.name: json.dumps(context.get_settings(agent), indent=1, ensure_ascii=False)
            for agent in context.agents
        },
        backends=", ".join(reader.index["backend"].drop_nulls().unique().sort()),
        is_tuned=any(len(variant.candidates) > 1 for variant in reader.manifest.variants),
        **main_tables,
    )


def render_inline_page(reader: ResultReader) -> str:
    """Return an HTML fragment with the verdicts, the score table and the first applicable figure."""
    context = PlotContext(reader)
    name = next(
        name
        for name, spec in FIGURES.items()
        if spec.is_in_report(context) and (name != "greedy" or reader.manifest.budget.evaluations)
    )
    files = rendering.render_figure(context, name)
    return render_template(
        "inline.html",
        verdicts=list_verdict_rows(reader),
        warnings=list_warnings(reader),
        summary=score_tables.build_summary_table(context.curve_builder),
        image=files and make_inline_image(name, FIGURES[name].caption, files["png"]),
    )


def _build_new_task_tables(reader: ResultReader) -> list[ReportTable]:
    new_task_reader = open_new_task_results(reader) if reader.manifest.questions else None
    if new_task_reader is None:
        return []
    directory = new_task_reader.store.directory.relative_to(reader.store.directory).as_posix()
    caption = f"Each task has a new start and an announced goal. For their figures, run dynaplan report on {directory}."
    return [
        score_tables.build_summary_table(CurveBuilder(new_task_reader), is_brief=True)._replace(
            name="new-tasks", caption=caption
        )
    ]
