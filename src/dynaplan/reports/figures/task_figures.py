"""Figures for a world with tasks: regret per task, and curves aligned on task switches."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dynaplan.analysis import task_curves
from dynaplan.analysis.curves import SeedCurves
from dynaplan.analysis.tasks import TaskRun
from dynaplan.reports.figures.learning_figures import COMPACT_FORMATTER, make_line_panels
from dynaplan.reports.plot_context import Panel, PlotContext

LOG_SCALE_RATIO = 30
"""The y axis becomes logarithmic if the largest mean regret exceeds the first decile by this factor."""


def make_task_regret_panels(context: PlotContext) -> list[Panel]:
    return _make_regret_panels(
        context, _compute_agent_curves(context, task_curves.compute_task_regret_curves), "task", "regret for each task"
    )


def make_switch_regret_panels(context: PlotContext) -> list[Panel]:
    return _make_regret_panels(
        context,
        _compute_agent_curves(context, task_curves.compute_switch_regret_curves),
        "episodes since the switch",
        "regret",
    )


def make_arrival_panels(context: PlotContext) -> list[Panel]:
    curves_by_agent = _compute_agent_curves(context, task_curves.compute_arrival_curves)
    return make_line_panels(context, curves_by_agent, "steps since the switch", "fraction of goals reached", log_x=True)


def _compute_agent_curves(
    context: PlotContext, compute_curves: Callable[[Sequence[TaskRun]], SeedCurves | None]
) -> dict[str, SeedCurves]:
    curves_by_agent = {}
    for agent in context.agents:
        runs = context.curve_builder.task_reader.read_task_runs(agent.candidate)
        if runs and (curves := compute_curves(runs)):
            curves_by_agent[agent.name] = curves
    return curves_by_agent


def _make_regret_panels(
    context: PlotContext, curves_by_agent: dict[str, SeedCurves], x_label: str, y_label: str
) -> list[Panel]:
    if not curves_by_agent:
        return []
    magnitudes = np.abs(np.concatenate([curves.y.mean(axis=0) for curves in curves_by_agent.values()]))
    first_decile = np.quantile(magnitudes[magnitudes > 0], 0.1) if magnitudes.any() else 0

    def draw_panel(panel: Panel, ax: Axes) -> None:
        panel.draw(ax)
        for line in ax.lines:
            if np.size(line.get_xdata()) == 1:  # an agent that finished only one task
                line.set_marker("o")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if magnitudes.max() > LOG_SCALE_RATIO * first_decile:
            ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(first_decile)))
            ax.set_ylabel(f"{y_label} (log scale)")
            ax.set_ylim(bottom=min(0, *(curves.y.mean(axis=0).min() for curves in curves_by_agent.values())))
        ax.yaxis.set_major_formatter(COMPACT_FORMATTER)

    return [
        panel._replace(draw=functools.partial(draw_panel, panel))
        for panel in make_line_panels(context, curves_by_agent, x_label, y_label)
    ]
