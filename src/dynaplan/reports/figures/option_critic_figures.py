"""The policies, terminations and lengths of the options that an agent learns itself."""

import functools
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from dynaplan.analysis import statistics
from dynaplan.analysis.own_options import read_option_lengths
from dynaplan.core import saving
from dynaplan.core.arrays import Arrays
from dynaplan.reports.figures.board_figures import draw_board
from dynaplan.reports.figures.map_figures import draw_arrows, draw_heat_map, draw_map
from dynaplan.reports.plot_context import MAX_PANEL_COUNT, Panel, PlotContext
from dynaplan.reports.style import PALETTE
from dynaplan.reports.tables.table import ReportTable, make_table
from dynaplan.worlds.world import World

TERMINATION_COLORMAP = "viridis"
OptionDrawFunction = Callable[[World | None, Arrays, int, Axes], None]
"""Draws one option, given the world, the agent's `learned_options/` arrays and the option's index."""


def make_policy_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(world: World | None, arrays: Arrays, option: int, ax: Axes) -> None:
        actions = arrays["actions"][option]
        if "states" in arrays:
            for action in np.unique(arrays["actions"]):  # every panel has the same legend
                x, y = _get_coordinates(arrays)[:, actions == action]
                ax.plot(x, y, ".", color=PALETTE[action % len(PALETTE)], markersize=2.5, label=f"action {action}")
            _draw_background(world, arrays, ax)
        elif world and (mdp := world.cell_layout):
            states = np.flatnonzero(arrays["visits"][option])
            draw_map(mdp, len(mdp.cells) - 1, ax, highlighted_states=states)
            draw_arrows(ax, mdp, states, actions[states], "#222222")

    return _make_panels(context, draw_panel)


def make_termination_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(world: World | None, arrays: Arrays, option: int, ax: Axes) -> None:
        terminations, norm = arrays["terminations"][option], Normalize(0, 1)
        if "states" in arrays:
            x, y = _get_coordinates(arrays)
            points = ax.scatter(x, y, c=terminations, s=4, linewidths=0, cmap=TERMINATION_COLORMAP, norm=norm)
            ax.figure.colorbar(points, cax=ax.inset_axes((1.03, 0, 0.05, 1)))
            _draw_background(world, arrays, ax)
        elif world and (mdp := world.cell_layout):
            is_visited = arrays["visits"].any(axis=0)
            draw_heat_map(ax, mdp, np.where(is_visited, terminations, np.nan), TERMINATION_COLORMAP, norm)

    return _make_panels(context, draw_panel)


def build_option_length_table(context: PlotContext) -> ReportTable:
    lengths = {agent.name: read_option_lengths(context.reader, agent.candidate) for agent in context.agents}
    return make_table(
        "option-lengths",
        "Mean steps from an option's start until it terminates or the episode ends, with a 95% interval.",
        [
            {"agent": name, "mean option length": statistics.estimate_mean(agent_lengths)}
            for name, agent_lengths in lengths.items()
            if len(agent_lengths)
        ],
    )


def _make_panels(context: PlotContext, draw_option: OptionDrawFunction) -> list[Panel]:
    """Return one panel for each option of the first agent whose learned options can be drawn."""
    for agent in context.agents:
        if "own_options" not in context.get_settings(agent):
            continue
        arrays = saving.select_prefix("learned_options/", context.read_plot_data(agent.candidate.key))
        world = context.reader.load_world(agent.candidate)
        if "states" in arrays or (arrays and world and world.cell_layout):
            return [
                Panel(f"option {option + 1}", functools.partial(draw_option, world, arrays, option))
                for option in range(min(len(arrays["actions"]), MAX_PANEL_COUNT))
            ]
    return []


def _get_coordinates(arrays: Arrays) -> np.ndarray:
    """Return the first two components of the sampled states, shape (2, states). A missing one is 0."""
    states = arrays["states"]
    return np.pad(states, [(0, 0), (0, 2 - states.shape[1])]).T


def _draw_background(world: World | None, arrays: Arrays, ax: Axes) -> None:
    if world and world.geometry:
        draw_board(world.geometry, ax)
    else:
        ax.set(xlabel="first component", ylabel="second component" if arrays["states"].shape[1] > 1 else "")
