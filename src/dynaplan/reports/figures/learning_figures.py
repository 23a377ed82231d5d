"""Figures of learning performance: curves, scores, and the goals at which episodes ended."""

import functools
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.scale import SymmetricalLogScale
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, SymmetricalLogLocator

from dynaplan.analysis import statistics
from dynaplan.analysis.curves import SeedCurves
from dynaplan.core.arrays import FloatArray
from dynaplan.core.errors import InputError
from dynaplan.reports.figures import scales
from dynaplan.reports.plot_context import MAX_PANEL_COUNT, Panel, PlotContext, PlottedAgent
from dynaplan.reports.style import OPTIMUM_COLOR, PALETTE, escape_legend_label

MAX_GOAL_COUNT = 8
BAND_OPACITY, MAX_FULL_OPACITY_BANDS = 0.18, 8
"""With more bands than `MAX_FULL_OPACITY_BANDS`, opacity is reduced so that the lines stay visible."""
MAX_DENSE_TICK_RATIO = 150
"""A logarithmic x axis whose limits are within this ratio has ticks at 1, 2 and 5 in each decade."""
MIN_POINT_COUNT = 30
"""If a zoom leaves a learning curve with fewer points, it is computed again with narrower bins."""
COMPACT_FORMATTER = FuncFormatter(
    lambda x, _: f"{x / 1e6:g}M" if 1e6 <= abs(x) < 1e9 else f"{x / 1e3:g}k" if 1e4 <= abs(x) < 1e6 else f"{x:g}"
)


def make_learning_curve_panels(context: PlotContext, x: str | None = None, zoom: bool = True) -> list[Panel]:
    x = _resolve_time_unit(context, x)
    if context.manifest.score == "reward-per-step" and x == "steps":
        return _make_binned_panels(
            context, context.curve_builder.compute_reward_rate_curves, x, "reward per step", zoom
        )
    compute_curves = functools.partial(context.curve_builder.compute_episode_curves, unit=x)
    return _make_binned_panels(context, compute_curves, x, "return", zoom)


def make_episode_length_panels(context: PlotContext, x: str | None = None, zoom: bool = True) -> list[Panel]:
    x = _resolve_time_unit(context, x)
    compute_curves = functools.partial(context.curve_builder.compute_episode_curves, unit=x, column="length")
    return _make_binned_panels(context, compute_curves, x, "steps per episode", zoom)


def make_total_reward_panels(context: PlotContext) -> list[Panel]:
    curves_by_agent = _compute_agent_curves(context, context.curve_builder.compute_total_reward_curves)
    return make_line_panels(context, curves_by_agent, "steps", "total reward")


def make_greedy_return_panels(context: PlotContext, zoom: bool = True) -> list[Panel]:
    if not context.manifest.budget.evaluations:
        return []
    curves_by_agent = _compute_agent_curves(context, context.curve_builder.compute_greedy_return_curves)
    end = scales.find_zoom(list(curves_by_agent.values()) if zoom else []).end
    return make_line_panels(context, curves_by_agent, "steps", "greedy policy's return", log_x=True, end=end)


def make_score_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(ax: Axes) -> None:
        for row, agent in enumerate(context.agents):
            scores = context.reader.get_finished_runs(agent.candidate)[context.manifest.metric.column].to_numpy()
            mean, low, high = statistics.estimate_mean(scores)
            color, plotted_scores = context.styles[agent.name]["color"], scores[:200]
            ax.plot(
                plotted_scores,
                row + np.linspace(-0.22, 0.22, len(plotted_scores)),
                ".",
                color=color,
                alpha=0.3,
                markersize=4,
            )
            ax.plot([low, high], [row, row], color=color, linewidth=2.5, solid_capstyle="butt")
            ax.plot(mean, row, "o", color=color, markeredgecolor="white", markersize=7)
        ax.set_yticks(
            range(len(context.agents)),
            [textwrap.fill(context.get_label(agent.name), 60) for agent in context.agents],
            parse_math=False,
        )
        ax.set(xlabel=context.manifest.metric.title, ylim=(len(context.agents) - 0.5, -0.5))
        ax.xaxis.set_major_formatter(COMPACT_FORMATTER)
        ax.grid(axis="x", alpha=0.25)

    return [Panel("", draw_panel)] if context.agents else []


def make_goal_panels(context: PlotContext, x: str | None = None) -> list[Panel]:
    world, x = context.world, _resolve_time_unit(context, x)
    goal_count = len(world.schedule.period_length) if world and world.schedule else 0

    def draw_panel(agent: PlottedAgent, ax: Axes) -> None:
        centers, fractions = context.curve_builder.compute_goal_fractions(agent.candidate, goal_count, x)
        ax.stackplot(
            centers,
            fractions,
            colors=get_goal_colors(goal_count),
            labels=[f"G{goal + 1}" for goal in range(goal_count)],
            linewidth=0,
        )
        ax.set(xlabel=x, ylabel="fraction of episodes", ylim=(0, 1))
        ax.margins(x=0)
        ax.xaxis.set_major_formatter(COMPACT_FORMATTER)

    return [
        Panel(agent.name, functools.partial(draw_panel, agent))
        for agent in context.agents[:MAX_PANEL_COUNT]
        if 2 <= goal_count <= MAX_GOAL_COUNT
    ]


def get_goal_colors(goal_count: int) -> list[str]:
    return [PALETTE[index] for index in (6, 5, 4, 7, 8, 2, 3, 0)[:goal_count]]


def has_zero_step_reward(context: PlotContext) -> bool:
    """Return whether the median reward is 0. All finished episodes may then have the same return."""
    mdp = context.world.mdp if context.world else None
    return mdp is not None and bool(np.median(mdp.outcomes["reward"]) == 0)


def _resolve_time_unit(context: PlotContext, x: str | None = None) -> str:
    if x not in (None, "episodes", "steps"):
        raise InputError(f"x must be 'episodes' or 'steps'; got {x!r}.")
    return x or ("episodes" if context.manifest.budget.episodes else "steps")


def _compute_agent_curves(
    context: PlotContext, compute_curves: Callable[..., SeedCurves], **options: Any
) -> dict[str, SeedCurves]:
    return {agent.name: compute_curves(agent.candidate, **options) for agent in context.agents}


def _make_binned_panels(
    context: PlotContext, compute_curves: Callable[..., SeedCurves], x_label: str, y_label: str, zoom: bool
) -> list[Panel]:
    """Return the panels of `compute_curves`. If `zoom`, they end soon after the last curve has levelled off."""
    curves_by_agent = _compute_agent_curves(context, compute_curves)
    end, detail_end, log_x = scales.find_zoom(list(curves_by_agent.values()) if zoom else [])
    if detail_end and min((curves.x <= detail_end).sum() for curves in curves_by_agent.values()) < MIN_POINT_COUNT:
        curves_by_agent = _compute_agent_curves(context, compute_curves, detail_end=detail_end)
    return make_line_panels(context, curves_by_agent, x_label, y_label, log_x, end)


def make_line_panels(
    context: PlotContext,
    curves_by_agent: dict[str, SeedCurves],
    x_label: str,
    y_label: str,
    log_x: bool = False,
    end: float | None = None,
) -> list[Panel]:
    """Return one panel per agent group, with a line and a band for each agent in `curves_by_agent`.

    The panels share their scales. `end` is the upper limit of the x axis, by default the end of the curves.
    """

    def draw_panel(agents: Sequence[PlottedAgent], ax: Axes) -> None:
        drawn_worlds: list[Any] = []
        for agent in agents:
            x, y, optimum = curves_by_agent[agent.name]
            if optimum is not None and agent.candidate.world not in drawn_worlds:
                ax.plot(x, optimum, color=OPTIMUM_COLOR, linewidth=1, label=None if drawn_worlds else "best possible")
                drawn_worlds.append(agent.candidate.world)
            draw_line_with_band(
                ax,
                x,
                statistics.compute_confidence_band(_compute_moving_average(y, context.smoothing_window)),
                context.get_label(agent.name),
                context.styles[agent.name],
            )
        for band in ax.collections if len(agents) > MAX_FULL_OPACITY_BANDS else []:
            band.set_alpha(BAND_OPACITY * MAX_FULL_OPACITY_BANDS / len(agents))
        ax.set(xlabel=x_label, ylabel=y_label, xscale="log" if log_x else "linear")
        ax.xaxis.set_major_formatter(COMPACT_FORMATTER)
        ax.margins(x=0)
        if scale := scales.make_return_scale(list(curves_by_agent.values())):
            _set_log_scale(ax, scale)
        if end:
            ax.set_xlim(right=end)
        if notes := ["log scale"] * log_x + ["level afterwards"] * bool(end):
            ax.set_xlabel(f"{x_label} ({'; '.join(notes)})")
        if log_x and ax.get_xlim()[1] <= MAX_DENSE_TICK_RATIO * ax.get_xlim()[0]:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_minor_locator(NullLocator())

    groups = {
        name: [agent for agent in agents if agent.name in curves_by_agent]
        for name, agents in context.group_agents().items()
    }
    return [Panel(name, functools.partial(draw_panel, agents), y_label) for name, agents in groups.items() if agents]


def _set_log_scale(ax: Axes, scale: SymmetricalLogScale) -> None:
    ax.set_yscale(scale)
    ax.autoscale(axis="y")  # recompute the margins for the new scale
    ax.yaxis.set_major_locator(SymmetricalLogLocator(linthresh=scale.linthresh / 4, base=10, subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter(COMPACT_FORMATTER)
    ax.yaxis.set_minor_locator(NullLocator())
    ax.set_ylabel(f"{ax.get_ylabel()} (log scale)")


def draw_line_with_band(ax: Axes, x: Any, band: Any, label: str, style: dict[str, Any], **line_options: Any) -> None:
    mean, low, high = band
    ax.fill_between(x, low, high, color=style["color"], alpha=BAND_OPACITY, linewidth=0)
    ax.plot(x, mean, label=escape_legend_label(label), **style, **line_options)


def _compute_moving_average(curves: FloatArray, window_size: int) -> FloatArray:
    """Return the centered moving average of `curves`, of shape (seeds, points). The window shrinks at both ends."""
    if window_size == 1:
        return curves
    index = np.arange(curves.shape[1])
    start, end = (index - window_size // 2).clip(0), (index + (window_size + 1) // 2).clip(max=len(index))
    cumulative_sums = np.pad(curves.cumsum(axis=1), ((0, 0), (1, 0)))
    return np.asarray((cumulative_sums[:, end] - cumulative_sums[:, start]) / (end - start))
