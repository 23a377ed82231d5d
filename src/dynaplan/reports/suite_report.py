"""The HTML report of a suite: for each part, its verdicts, its aggregate, and one panel for each world."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from dynaplan.analysis.aggregate.names import format_agent_name
from dynaplan.analysis.aggregate.summary import Aggregate
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.suites import PartReader, SuiteReader
from dynaplan.experiments.storage.output_directory import OutputDirectory
from dynaplan.reports import rendering
from dynaplan.reports.figures.aggregate_figures import draw_performance_profiles
from dynaplan.reports.figures.layout import FIGURE_WIDTH, add_legend
from dynaplan.reports.figures.learning_figures import COMPACT_FORMATTER, make_score_panels
from dynaplan.reports.figures.registry import FIGURES
from dynaplan.reports.fonts import find_font_families
from dynaplan.reports.html_output import InlineImage, write_figure, write_page, write_table
from dynaplan.reports.plot_context import PlotContext
from dynaplan.reports.style import RC_PARAMS, assign_agent_styles
from dynaplan.reports.tables.score_tables import build_summary_table
from dynaplan.reports.tables.table import ReportTable, escape_column_name, make_table
from dynaplan.reports.tables.verdict_table import build_verdict_table
from dynaplan.reports.tables.world_tables import build_aggregate_tables

MAX_COLUMN_COUNT = 3


class PartSection(NamedTuple):
    part: PartReader
    items: list[ReportTable | InlineImage]
    detail_tables: list[ReportTable]


def write_suite_report(reader: SuiteReader) -> Path:
    """Write `report.html` with its figures and tables, and return its path."""
    outputs = OutputDirectory(reader.directory)
    return write_page(
        outputs,
        "suite.html",
        index=reader.index,
        sections=[_write_section(outputs, part) for part in reader.parts],
        warnings=reader.list_warnings(),
    )


def draw_part_profiles(part: PartReader, aggregate: Aggregate, ax: Axes) -> None:
    draw_performance_profiles(aggregate, _assign_styles(part), ax)
    add_legend(ax, loc="upper left", bbox_to_anchor=(1.01, 1))


def _write_section(outputs: OutputDirectory, part: PartReader) -> PartSection:
    aggregate = part.make_aggregate()
    aggregate_table, improvement_table = build_aggregate_tables(aggregate)
    tables = [_build_effect_table(part), aggregate_table, improvement_table, build_part_score_table(part)]
    effect_table, aggregate_table, *detail_tables = tables = [
        table._replace(name=f"{part.name}-{table.name}") for table in tables
    ]
    for table in [*tables, build_verdict_table(part.verdict_rows, f"{part.name}-verdicts")]:
        write_table(outputs, table)

    def write_image(name: str, draw_figure: Callable[[Figure], None]) -> InlineImage:
        font_families = find_font_families("".join([*aggregate.agents, *part.readers]))
        with matplotlib.rc_context(RC_PARAMS | {"font.family": font_families}):
            figure = Figure((FIGURE_WIDTH, 3.8), rendering.DOTS_PER_INCH, layout="constrained")
            FigureCanvasAgg(figure)
            draw_figure(figure)
            return write_figure(outputs, f"{part.name}-{name}", FIGURES[name].caption, rendering.encode_figure(figure))

    items: list[ReportTable | InlineImage] = [table for table in (effect_table, aggregate_table) if table.rows]
    if any(map(aggregate.list_normalized_scores, aggregate.agents)):
        items.append(
            write_image("performance-profiles", lambda figure: draw_part_profiles(part, aggregate, figure.gca()))
        )
    if aggregate.agents:
        items.append(write_image("scores", lambda figure: _draw_world_scores(part, figure)))
    return PartSection(part, items, [table for table in detail_tables if table.rows])


def _assign_styles(part: PartReader) -> dict[str, dict[str, Any]]:
    """Return the style of each agent, which is the same in all worlds of `part`."""
    variants = [variant for reader in part.readers.values() for variant in reader.manifest.variants]
    return assign_agent_styles({format_agent_name(variant): variant.kind for variant in variants})


def _draw_world_scores(part: PartReader, figure: Figure) -> None:
    """Draw one panel of scores for each world. Agents are named only where they differ from the panel to the left."""
    contexts = {world: context for world, reader in part.readers.items() if (context := PlotContext(reader)).agents}
    styles, row_count = _assign_styles(part), math.ceil(len(contexts) / MAX_COLUMN_COUNT)
    column_count, previous_names = math.ceil(len(contexts) / row_count), None
    max_agent_count = max(len(context.agents) for context in contexts.values())
    figure.set_size_inches(FIGURE_WIDTH, row_count * (0.9 + 0.2 * max_agent_count))
    for index, (world, context) in enumerate(contexts.items()):
        context.styles = {
            agent.name: styles[format_agent_name(agent.tuned_variant.variant)] for agent in context.agents
        }
        ax, names = figure.add_subplot(row_count, column_count, index + 1), list(context.styles)
        make_score_panels(context)[0].draw(ax)
        ax.set_title(world)
        if context.manifest.metric.sign < 0:  # counts of steps differ by factors
            ax.set_xscale("log")
            ax.xaxis.set(major_formatter=COMPACT_FORMATTER, minor_locator=NullLocator())
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        else:
            ax.locator_params(axis="x", nbins=4)
        ax.tick_params(labelleft=index % column_count == 0 or names != previous_names)
        previous_names = names


def _build_effect_table(part: PartReader) -> ReportTable:
    rows: dict[str, dict[str, str]] = {}
    for world, row in part.list_world_rows():
        effect = f": {row.effect.text} ({row.effect.interval_text})".removesuffix(" ()") if row.effect else ""
        rows.setdefault(row.question, {"pair": row.question})[escape_column_name(world, "pair")] = row.verdict + effect
    caption = "Whether options help in each world, with the effect and its 95% interval."
    return make_table("worlds", caption, list(rows.values()))


def build_part_score_table(part: PartReader) -> ReportTable:
    tables = {world: build_summary_table(CurveBuilder(reader), is_brief=True) for world, reader in part.readers.items()}
    rows = [
        {"world": world, **dict(zip(table.columns, row, strict=True))}
        for world, table in tables.items()
        for row in table.rows
    ]
    return make_table("scores", "Each agent's score in each world, and the settings that tuning chose.", rows)
