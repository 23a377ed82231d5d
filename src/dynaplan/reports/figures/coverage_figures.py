"""Figures in the plane of the goals: where the data lies, the landmarks and routes, and where episodes failed."""

import functools
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from dynaplan.analysis.tasks import TaskResultReader
from dynaplan.core.arrays import Array, Arrays
from dynaplan.experiments.configuration.keys import make_dataset_sample_key
from dynaplan.reports.figures.board_figures import draw_board
from dynaplan.reports.plot_context import MAX_PANEL_COUNT, Panel, PlotContext, PlottedAgent
from dynaplan.reports.style import PALETTE
from dynaplan.worlds.rendering import GOAL_COLOUR
from dynaplan.worlds.vector_interfaces import PlanarGeometry

POSITIONS_PER_BIN, MIN_BIN_COUNT, MAX_BIN_COUNT = 4, 12, 80
"""They set the resolution of a coverage histogram. The counts are bins along one axis."""
MAX_DRAWN_FAILURES = 300
MAX_ASPECT_RATIO = 4
"""Positions whose ranges differ by a larger factor are taken to have different units, and are not drawn to scale."""
BACKGROUND_COLORS = LinearSegmentedColormap.from_list("background", ["#e9e9e9", "#c4c4c4"])


class _Background(NamedTuple):
    """What is known of the plane of one agent."""

    title: str
    caption: str
    positions: Array
    """Shape (count, 2): a sample of the positions that the agent learned from. It may be empty."""
    board: PlanarGeometry | None


def make_coverage_panels(context: PlotContext) -> list[Panel]:
    """Return a panel for each dataset or random walk, and one for the landmarks of each agent that has any."""
    coverage_panels: dict[tuple[str, str], Panel] = {}
    route_panels = []
    for agent in context.agents:
        background, plot_data = _read_background(context, agent), context.read_plot_data(agent.candidate.key)
        if len(background.positions):
            panel = Panel(background.title, functools.partial(_draw_coverage, background))
            coverage_panels.setdefault((agent.candidate.world, background.title + background.caption), panel)
        if "routes" in plot_data and plot_data["routes"].shape[-1] > 1 and not background.board:
            route_panels.append(Panel(agent.name, functools.partial(_draw_routes, background, plot_data)))
    return [*coverage_panels.values(), *route_panels][:MAX_PANEL_COUNT]


def make_failure_panels(context: PlotContext) -> list[Panel]:
    """Return a panel for each agent, if goals have coordinates and any episode failed."""
    panels, has_failures = [], False
    task_reader = TaskResultReader(context.reader)
    backgrounds = [_read_background(context, agent) for agent in context.agents]
    for agent, background in zip(context.agents, backgrounds, strict=True):
        records = task_reader.read_task_records(agent.candidate)
        if not records or records[0].finals.ndim < 2 or records[0].finals.shape[1] < 2:
            continue
        is_failed = np.concatenate([record.success_steps == 0 for record in records])
        finals = np.concatenate([record.finals[:, :2] for record in records])[is_failed]
        goals = np.concatenate([record.goals[:, :2] for record in records])[is_failed]
        has_failures |= bool(is_failed.any())
        if not len(background.positions):  # random steps are stored only by some agents
            same_world = (
                other_background
                for other, other_background in zip(context.agents, backgrounds, strict=True)
                if other.candidate.world == agent.candidate.world and len(other_background.positions)
            )
            background = next(same_world, background)
        draw = functools.partial(_draw_failures, background, finals, goals, len(is_failed))
        panels.append(Panel(agent.name, draw))
    return panels[:MAX_PANEL_COUNT] if has_failures else []


def _read_background(context: PlotContext, agent: PlottedAgent) -> _Background:
    world = context.reader.load_world(agent.candidate)
    if digest := (context.get_settings(agent)["pretraining"] or {}).get("dataset"):
        record = context.manifest.tables[digest]
        title, caption = record["name"], f"{record['transitions']:,} transitions in {record['episodes']:,} episodes"
        key = make_dataset_sample_key(digest, agent.candidate.world)
        positions = context.reader.read_arrays("datasets", key).get("positions")
    else:
        title, caption = "random steps" if context.manifest.budget.frozen else "random and later steps", ""
        positions = context.read_plot_data(agent.candidate.key).get("visited_positions")
    if positions is None or positions.shape[1] < 2:
        positions = np.zeros((0, 2))
    return _Background(title, caption, positions[:, :2], world.geometry if world else None)


def _draw_histogram(background: _Background, ax: Axes, colors: LinearSegmentedColormap | str) -> None:
    """Draw the density of the positions on a logarithmic scale. Bins without a position stay white."""
    positions = background.positions
    if len(positions):
        low, high = positions.min(axis=0), positions.max(axis=0)
        if (positions == positions.round()).all() and (high - low).max() < 4 * MAX_BIN_COUNT:
            edges = [np.arange(first - 0.5, last + 1) for first, last in zip(low, high, strict=True)]
        else:
            bin_count = int(np.clip((len(positions) / POSITIONS_PER_BIN) ** 0.5, MIN_BIN_COUNT, MAX_BIN_COUNT))
            edges = [np.histogram_bin_edges(component, bin_count) for component in positions.T]
        counts = np.histogram2d(positions[:, 0], positions[:, 1], edges)[0].T
        norm = LogNorm(0.3, max(2, counts.max()))
        ax.pcolormesh(*edges, np.ma.masked_equal(counts, 0), cmap=colors, norm=norm, rasterized=True)
    if background.board:
        draw_board(background.board, ax, show_markers=False)


def _finish_axes(background: _Background, ax: Axes) -> None:
    if background.board:
        return
    ax.use_sticky_edges = False
    ax.margins(0.03)
    ax.autoscale_view()
    width, height = np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())
    if max(width, height) <= MAX_ASPECT_RATIO * min(width, height):
        ax.set_aspect("equal")
    ax.locator_params(nbins=5)


def _draw_coverage(background: _Background, ax: Axes) -> None:
    _draw_histogram(background, ax, "Purples")
    ax.set_xlabel(background.caption)
    _finish_axes(background, ax)


def _draw_routes(background: _Background, plot_data: Arrays, ax: Axes) -> None:
    _draw_histogram(background, ax, BACKGROUND_COLORS)
    ax.add_collection(LineCollection(list(plot_data["routes"][..., :2]), color=PALETTE[0], alpha=0.5, linewidth=0.6))
    ax.plot(*plot_data["places"][:, :2].T, ".", color=PALETTE[6], markersize=2.5)
    ax.set_xlabel(f"{len(plot_data['places']):,} landmarks and goals")
    _finish_axes(background, ax)


def _draw_failures(background: _Background, finals: Array, goals: Array, episode_count: int, ax: Axes) -> None:
    _draw_histogram(background, ax, BACKGROUND_COLORS)
    ax.set_xlabel(f"{len(finals):,} of {episode_count:,} episodes failed")
    indices = np.unique(np.linspace(0, len(finals) - 1, min(len(finals), MAX_DRAWN_FAILURES)).astype(int))
    finals, goals = finals[indices], goals[indices]
    line_alpha = float(np.clip(5 / max(1, len(finals)), 0.06, 0.5))
    ax.add_collection(LineCollection(list(np.stack([finals, goals], 1)), color="k", alpha=line_alpha, linewidth=0.5))
    ax.plot(*goals.T, "o", color=GOAL_COLOUR, markersize=3.5, fillstyle="none", label="its goal")
    ax.plot(*finals.T, "x", color=PALETTE[1], markersize=4, markeredgewidth=0.9, label="end of a failed episode")
    _finish_axes(background, ax)
