"""Figures drawn on a PinBall board."""

import functools
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Circle

from dynaplan.core import saving
from dynaplan.core.arrays import Array, Arrays
from dynaplan.reports.figures.learning_figures import COMPACT_FORMATTER
from dynaplan.reports.plot_context import MAX_PANEL_COUNT, InspectedModel, Panel, PlotContext
from dynaplan.reports.style import PALETTE
from dynaplan.worlds.rendering import GOAL_COLOUR, START_COLOUR, WALL_COLOUR
from dynaplan.worlds.vector_interfaces import PlanarGeometry

PREDICTION_LABELS = {"next_state": "next state", "reward": "reward", "discount": "discount"}


def make_board_panels(context: PlotContext) -> list[Panel]:
    def draw_subgoals(board: PlanarGeometry, positions: Array, radii: Array, reach: float, ax: Axes) -> None:
        draw_board(board, ax)
        for number, (position, radius) in enumerate(zip(positions, radii, strict=True), start=1):
            ax.add_patch(Circle(position, radius, color=PALETTE[0], alpha=0.75, linewidth=0, zorder=3))
            ax.text(
                position[0],
                position[1],
                str(number),
                ha="center",
                va="center",
                color="white",
                fontsize=7,
                weight="bold",
                zorder=4,
            )
            ax.add_patch(Circle(position, reach, fill=False, color=PALETTE[0], linewidth=0.7, zorder=3))

    panels, drawn_keys = [], set[tuple[str, bytes]]()
    if context.world and context.world.geometry:
        panels.append(Panel("board", functools.partial(draw_board, context.world.geometry)))
    for agent, board, plot_data in context.list_board_agents():
        positions, options = plot_data.get("places", np.zeros(0)), context.get_settings(agent)["options"]
        if "routes" in plot_data:
            panels.append(Panel(agent.name, functools.partial(_draw_landmarks, board, plot_data)))
        elif positions.size and (key := (agent.candidate.world, positions.tobytes())) not in drawn_keys:
            titles = {"learning_reach": "where options are learned", "reach": "where they can start"}
            if options["source"] not in ("subgoals", "goals") or drawn_keys:
                titles = {"reach": agent.name}
            radii = plot_data.get("radii", np.full(len(positions), options["radius"]))
            for reach, title in titles.items():
                panels.append(
                    Panel(
                        title,
                        functools.partial(
                            draw_subgoals, board, positions, radii, float(plot_data.get(reach, options[reach]))
                        ),
                    )
                )
            drawn_keys.add(key)
    return panels[:MAX_PANEL_COUNT]


def _draw_landmarks(board: PlanarGeometry, plot_data: Arrays, ax: Axes) -> None:
    """Draw each landmark, with a line to its next subgoal in the last plan."""
    draw_board(board, ax)
    ax.add_collection(LineCollection(list(plot_data["routes"]), color=PALETTE[0], alpha=0.35, linewidth=0.5))
    ax.plot(*plot_data["places"].T, ".", color=PALETTE[0], markersize=2)


def make_option_discount_panels(context: PlotContext) -> list[Panel]:
    return _make_option_panels(
        context, lambda inspection, option, ax: _draw_heat_map(ax, inspection["discount_map"][option], Normalize(0, 1))
    )


def make_option_reward_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(inspection: Arrays, option: int, ax: Axes) -> None:
        _draw_heat_map(
            ax,
            inspection["reward_map"][option],
            Normalize(np.nanmin(inspection["reward_map"]), np.nanmax(inspection["reward_map"])),
        )

    return _make_option_panels(context, draw_panel)


def make_option_rollout_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(inspection: Arrays, option: int, ax: Axes) -> None:
        starts, arrived = inspection["starts"][option], inspection["arrived"][option]
        ax.plot(*starts[arrived].T, ".", color=PALETTE[5], markersize=2, label="arrived")
        ax.plot(*starts[~arrived].T, "x", color=PALETTE[1], markersize=3, markeredgewidth=0.7, label="did not")

    return _make_option_panels(context, draw_panel)


def make_model_error_panels(context: PlotContext) -> list[Panel]:
    models = context.list_inspected_models("model")

    def draw_panel(model: InspectedModel, prediction: str, norm: LogNorm, ax: Axes) -> None:
        _draw_heat_map(
            ax, np.fmax.reduce(model.seed_arrays[0][f"inspection/{prediction}_error"], axis=0).clip(norm.vmin), norm
        )
        draw_board(model.board, ax, show_markers=False)

    panels = []
    for model in models:
        for prediction, label in PREDICTION_LABELS.items():
            max_error = (
                max(float(np.nanmax(other.seed_arrays[0][f"inspection/{prediction}_error"])) for other in models) or 1
            )
            norm = LogNorm(max_error / (1e3 if prediction == "next_state" else 1e5), max_error)
            title = f"{label}: {model.agent_names[0]}" if len(models) > 1 else label
            panels.append(Panel(title, functools.partial(draw_panel, model, prediction, norm)))
    return panels[:MAX_PANEL_COUNT]


def make_trajectory_panels(context: PlotContext) -> list[Panel]:
    def draw_panel(board: PlanarGeometry, paths: Array, color: str, ax: Axes) -> None:
        draw_board(board, ax)
        ax.plot(*paths.T, color=color, linewidth=0.9, alpha=0.8)

    return [
        Panel(
            agent.name,
            functools.partial(draw_panel, board, plot_data["trajectories"], context.styles[agent.name]["color"]),
        )
        for agent, board, plot_data in context.list_board_agents()
        if "trajectories" in plot_data
    ][:MAX_PANEL_COUNT]


def draw_board(board: PlanarGeometry, ax: Axes, show_markers: bool = True) -> None:
    """Draw the obstacles of `board` and, if `show_markers`, its goals and start positions."""
    for vertices in board.get_polygons():
        ax.fill(*vertices.T, color=WALL_COLOUR, linewidth=0, zorder=2)
    for positions, position_count, radius in zip(
        board.goal_positions, board.position_count, board.goal_radius, strict=True
    ):
        for index, position in enumerate(positions[: position_count * show_markers]):
            ax.add_patch(Circle(position, radius, color=GOAL_COLOUR, fill=index == 0, zorder=2))
    for start in board.start_positions if show_markers else []:
        ax.add_patch(Circle(start, board.ball_radius, color=START_COLOUR, zorder=3))
    ax.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set_visible(False)


def _make_option_panels(context: PlotContext, draw_option: Callable[[Arrays, int, Axes], None]) -> list[Panel]:
    """Return one panel per option of the first agent that has pretrained options."""

    def draw_on_board(board: PlanarGeometry, inspection: Arrays, option: int, ax: Axes) -> None:
        draw_option(inspection, option, ax)
        draw_board(board, ax, show_markers=False)

    for model in context.list_inspected_models("options"):
        inspection = saving.select_prefix("inspection/", model.seed_arrays[0])
        return [
            Panel(
                f"option {option + 1}: arrives {arrived.mean():.1%}",
                functools.partial(draw_on_board, model.board, inspection, option),
            )
            for option, arrived in enumerate(inspection["arrived"][:MAX_PANEL_COUNT])
        ]
    return []


def _draw_heat_map(ax: Axes, values: Array, norm: Normalize) -> None:
    image = ax.imshow(values, norm=norm, extent=(0, 1, 1, 0), interpolation="none")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.05, 1)), format=COMPACT_FORMATTER).minorticks_off()
