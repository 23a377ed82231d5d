"""Figures drawn on a grid map, and the reward schedule."""

import functools
import json
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from dynaplan.core.arrays import Array, FloatArray, IntArray
from dynaplan.reports.figures.learning_figures import COMPACT_FORMATTER, MAX_GOAL_COUNT, get_goal_colors
from dynaplan.reports.plot_context import MAX_PANEL_COUNT, Panel, PlotContext, PlottedAgent
from dynaplan.reports.style import DASHES, PALETTE
from dynaplan.worlds.finite.grid import MOVE_OFFSETS
from dynaplan.worlds.finite.mdp import WALL, Mdp
from dynaplan.worlds.rendering import WALL_COLOUR, compute_cell_colours, select_marked_starts
from dynaplan.worlds.schedule import compute_period, get_goal_reward

MAX_ANNOTATED_CELL_COUNT = 1700


def make_map_panels(context: PlotContext) -> list[Panel]:
    if context.world is None or (mdp := context.world.cell_layout) is None:
        return []
    titles = [f"from step {step:,}" for step in (0, *mdp.layout_change_steps)] if len(mdp.layout_change_steps) else [""]
    return [
        Panel(title, functools.partial(draw_map, mdp, layout)) for layout, title in enumerate(titles[:MAX_PANEL_COUNT])
    ]


def make_schedule_panels(context: PlotContext) -> list[Panel]:
    budget, schedule = context.manifest.budget, context.world.schedule if context.world is not None else None
    if schedule is None or (schedule.reward_count == 1).all():
        return []

    def draw_panel(unit: str, goal_indices: IntArray, ax: Axes) -> None:
        random_length = getattr(budget, f"random_{unit}")
        times = np.unique(
            np.linspace(
                0,
                getattr(budget, unit)
                or random_length + 2 * (schedule.period_length * schedule.reward_count)[goal_indices].max(),
                3001,
            ).astype(int)
        )
        scored_times = (times - random_length).clip(0)
        for index, goal in enumerate(goal_indices):
            rewards = get_goal_reward(schedule, goal, compute_period(schedule, goal, scored_times, scored_times))
            color = get_goal_colors(MAX_GOAL_COUNT)[goal % MAX_GOAL_COUNT]
            ax.plot(
                times,
                rewards,
                drawstyle="steps-post",
                color=color,
                linestyle=DASHES[index % len(DASHES)],
                label=f"G{goal + 1}",
            )
        if random_length:
            ax.axvspan(0, random_length, color="#eeeeee", label="random phase")
        ax.set(xlabel=unit, ylabel="reward")
        ax.xaxis.set_major_formatter(COMPACT_FORMATTER)
        ax.margins(x=0)

    masks_by_unit = {"episodes": schedule.counts_steps == 0, "steps": schedule.counts_steps == 1}
    return [
        Panel(
            "",
            functools.partial(draw_panel, unit, np.flatnonzero(mask | (schedule.reward_count == 1))[:MAX_GOAL_COUNT]),
        )
        for unit, mask in masks_by_unit.items()
        if (schedule.reward_count[mask] > 1).any()
    ]


def make_option_policy_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(mdp: Mdp, plot_data: dict[str, Array], option: int, ax: Axes) -> None:
        _, states, actions = plot_data["option_policies"][plot_data["option_policies"][:, 0] == option].T
        draw_map(mdp, 0, ax, highlighted_states=states)
        draw_arrows(ax, mdp, states[actions >= 0], actions[actions >= 0], "#222222")
        _draw_stars(ax, mdp, plot_data["subgoals"][plot_data["subgoals"][:, 0] == option, 1])

    for _, mdp, plot_data in _list_tabular_agents(context):
        if "option_policies" in plot_data and (names := json.loads(plot_data["option_names"].tobytes())):
            return [
                Panel(name, functools.partial(draw_panel, mdp, plot_data, option))
                for option, name in enumerate(names[:MAX_PANEL_COUNT])
            ]
    return []


def make_subgoal_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(mdp: Mdp, states: IntArray, ax: Axes) -> None:
        draw_map(mdp, 0, ax)
        _draw_stars(ax, mdp, states)

    return [
        Panel(agent.name, functools.partial(draw_panel, mdp, plot_data["subgoals"][:, 1]))
        for agent, mdp, plot_data in _list_tabular_agents(context)
        if len(plot_data.get("subgoals", ()))
        and context.get_settings(agent)["options"]["source"] not in ("goals", "rooms", "subgoals", "marks")
    ][:MAX_PANEL_COUNT]


def make_value_panels(context: PlotContext) -> list[Panel]:
    agents = _list_tabular_agents(context)[:MAX_PANEL_COUNT]
    values = np.concatenate([[], *(plot_data["values"][plot_data["visits"] > 0] for _, _, plot_data in agents)])
    values = values[np.isfinite(values)]
    # All panels share one scale. Its ends are quantiles, since a few cells still have their initial values.
    limits = np.quantile(values, [0.02, 0.98]) if len(values) else [None, None]

    def draw_panel(agent: PlottedAgent, mdp: Mdp, plot_data: dict[str, Array], ax: Axes) -> None:
        is_visited = plot_data["visits"] > 0
        draw_heat_map(ax, mdp, np.where(is_visited, plot_data["values"], np.nan), "viridis", Normalize(*limits))
        draw_arrows(ax, mdp, np.flatnonzero(is_visited), plot_data["greedy"][is_visited], "white")
        if task := context.curve_builder.task_reader.get_last_task(agent.candidate, plot_data):
            _draw_stars(ax, mdp, np.array([task.goal]))

    return [Panel(agent.name, functools.partial(draw_panel, agent, mdp, plot_data)) for agent, mdp, plot_data in agents]


def make_visit_panels(context: PlotContext) -> list[Panel]:
    agents = _list_tabular_agents(context)[:MAX_PANEL_COUNT]
    max_count = max((plot_data["visits"].max() for _, _, plot_data in agents), default=1)
    min_count = min((plot_data["visits"][plot_data["visits"] > 0].min() for _, _, plot_data in agents), default=1)

    def draw_panel(mdp: Mdp, counts: IntArray, ax: Axes) -> None:
        draw_heat_map(
            ax, mdp, np.where(counts > 0, counts, np.nan), "YlGnBu", LogNorm(min_count, max(max_count, 10 * min_count))
        )

    return [
        Panel(agent.name, functools.partial(draw_panel, mdp, plot_data["visits"])) for agent, mdp, plot_data in agents
    ]


def draw_map(mdp: Mdp, layout: int, ax: Axes, highlighted_states: IntArray | None = None) -> None:
    colors, column_count = compute_cell_colours(mdp, layout), mdp.cells.shape[2]
    flat_colors = colors.reshape(-1, 3)
    if highlighted_states is not None:
        flat_colors[highlighted_states[(flat_colors[highlighted_states] == 255).all(axis=1)]] = (217, 236, 248)
    ax.imshow(colors, interpolation="none")
    _draw_frame(ax)
    if mdp.state_count <= MAX_ANNOTATED_CELL_COUNT:
        row_count = mdp.cells.shape[1]
        ax.hlines(np.arange(1, row_count) - 0.5, -0.5, column_count - 0.5, "#00000018", linewidth=0.5)
        ax.vlines(np.arange(1, column_count) - 0.5, -0.5, row_count - 0.5, "#00000018", linewidth=0.5)
    if mdp.state_count <= MAX_ANNOTATED_CELL_COUNT / 4 and highlighted_states is None:
        goals = [
            (state, f"G{number}" if len(mdp.goal_states) > 1 else "G")
            for number, state in enumerate(mdp.goal_states, start=1)
        ]
        for state, text in [*((state, "S") for state in select_marked_starts(mdp)), *goals]:
            ax.text(
                state % column_count,
                state // column_count,
                text,
                ha="center",
                va="center",
                fontsize=7,
                color="white",
                weight="bold",
            )


def _list_tabular_agents(context: PlotContext) -> list[tuple[PlottedAgent, Mdp, dict[str, Array]]]:
    return [(agent, mdp, plot_data) for agent, mdp, plot_data in context.list_grid_agents() if "values" in plot_data]


def draw_heat_map(ax: Axes, mdp: Mdp, values: FloatArray, colormap_name: str, norm: Any = None) -> None:
    shape = mdp.cells.shape[1:]
    ax.imshow(compute_cell_colours(mdp, len(mdp.cells) - 1), interpolation="none")
    masked_values = np.where(mdp.cells[-1] == WALL, np.nan, values.reshape(shape))
    image = ax.imshow(masked_values, cmap=colormaps[colormap_name], norm=norm, interpolation="none")
    colorbar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.05, 1)), format=COMPACT_FORMATTER)
    colorbar.minorticks_off()
    _draw_frame(ax)


def _draw_frame(ax: Axes) -> None:
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color=WALL_COLOUR)


def draw_arrows(ax: Axes, mdp: Mdp, states: IntArray, actions: IntArray, color: str) -> None:
    if mdp.state_count <= MAX_ANNOTATED_CELL_COUNT and len(states):
        rows, columns = np.divmod(states, mdp.cells.shape[2])
        down, right = 0.6 * np.array(MOVE_OFFSETS)[actions].T
        ax.quiver(
            columns,
            rows,
            right,
            down,
            color=color,
            pivot="mid",
            angles="xy",
            scale_units="xy",
            scale=1,
            units="xy",
            width=0.07,
            headwidth=4.5,
            headlength=4,
            headaxislength=3.6,
        )


def _draw_stars(ax: Axes, mdp: Mdp, states: IntArray) -> None:
    rows, columns = np.divmod(states, mdp.cells.shape[2])
    ax.plot(columns, rows, "*", color=PALETTE[1], markeredgecolor="white", markeredgewidth=0.5, markersize=12)
