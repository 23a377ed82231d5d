"""Figures of planning reports. Each `draw_*` function fills an empty `figure`, and returns False if it has no data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from dynaplan.analysis.planning.many_goals import PlannerComparison, PlannerRecord
from dynaplan.analysis.planning.studies import StudyMeasurements
from dynaplan.core.arrays import Array, FloatArray
from dynaplan.planning.value_propagation import record_value_propagation
from dynaplan.reports.style import DASHES, PALETTE
from dynaplan.worlds.finite.mdp import HOLE, WALL, Mdp
from dynaplan.worlds.rendering import WALL_COLOUR

FIGURE_WIDTH = 9.5
PLOTTED_SWEEP_COUNT = 4
MARKERS = "osD^v"


def draw_value_propagation(figure: Figure, comparison: PlannerComparison) -> bool:
    landmarks = comparison.option_record.planner.landmarks if comparison.option_record else None
    if landmarks is None or not landmarks.level_count:
        return False
    goal_free_mdp, goal = comparison.goal_free_mdp, comparison.tasks[0].goal
    values_by_planner = {
        name: record_value_propagation(landmarks, goal, goal_free_mdp.goal_values[goal], with_options)
        for name, with_options in (("actions alone", False), ("with options", True))
    }
    if goal_free_mdp.world.cell_layout:
        sweep_count = min(map(len, values_by_planner.values()))
        plotted_sweeps = np.unique(
            np.ceil(np.linspace(0, sweep_count, PLOTTED_SWEEP_COUNT + 1)[1:]).astype(int)
        ).tolist()
        plotted_values = {
            name: [values[sweep - 1] for sweep in plotted_sweeps] for name, values in values_by_planner.items()
        }
        _draw_value_maps(figure, [goal_free_mdp.mdp] * 2, plotted_values, plotted_sweeps, [[goal]] * 2)
        return True
    figure.set_size_inches(6, 3.4)
    ax = figure.subplots()
    for (name, values), color in zip(values_by_planner.items(), (PALETTE[1], PALETTE[0]), strict=True):
        reached_counts = [np.isfinite(sweep_values).sum() for sweep_values in values]
        ax.plot(range(1, len(values) + 1), reached_counts, ".-", color=color, label=name)
    ax.axhline(goal_free_mdp.state_count, color="#999999", linestyle=DASHES[1], label="all states")
    ax.set(xlabel="sweep", ylabel="states that have a value")
    _set_log_scale(ax, "y")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return True


def draw_landmark_levels(figure: Figure, comparison: PlannerComparison) -> bool:
    goal_free_mdp = comparison.goal_free_mdp
    levels = comparison.option_record.planner.levels if comparison.option_record else []
    if not levels:
        return False
    if goal_free_mdp.world.cell_layout is None:
        figure.set_size_inches(6, 1.2 + 0.35 * len(levels))
        ax, state_counts = figure.subplots(), [goal_free_mdp.state_count, *map(len, levels)]
        names = ["states", *(f"level {level + 1}" for level in range(len(levels)))]
        ax.bar_label(ax.barh(names, state_counts, color=PALETTE[0]), [f"{size:,}" for size in state_counts], padding=3)
        _set_log_scale(ax, "x")
        ax.set_xlim(0.7, 3 * goal_free_mdp.state_count)
        return True
    row_count, column_count = goal_free_mdp.mdp.cells.shape[1:]
    figure.set_size_inches(FIGURE_WIDTH, min(max(7.5 * row_count / column_count, 2), 9))
    ax = figure.subplots()
    _draw_walls(ax, goal_free_mdp.mdp)
    for level, states in enumerate(levels):
        size = min(max(2500 / len(states), 0.05), 45 * 1.6**level)
        ax.scatter(
            *np.divmod(states, column_count)[::-1],
            s=size,
            color=PALETTE[level % len(PALETTE)],
            marker=MARKERS[level % len(MARKERS)],
            linewidths=0,
            label=f"level {level + 1}: {len(states):,}",
            rasterized=len(states) > 2000,
        )
    for handle in ax.legend(loc="upper left", bbox_to_anchor=(1, 1)).legend_handles:
        handle.set_sizes([30])  # type: ignore[union-attr]
    return True


def draw_loss_against_cost(figure: Figure, comparison: PlannerComparison) -> bool:
    figure.set_size_inches(FIGURE_WIDTH, 4)
    ax = figure.subplots()
    for index, record in enumerate(comparison.records):
        style = {"color": _get_planner_color(comparison, record), "marker": MARKERS[index % len(MARKERS)]}
        costs, losses = np.maximum(record.look_aheads, 1), record.losses
        ax.scatter(costs, losses, s=10, alpha=0.35, linewidths=0, **style)  # type: ignore[arg-type]
        ax.scatter(costs.mean(), losses.mean(), s=70, edgecolors="black", label=record.name, zorder=3, **style)  # type: ignore[arg-type]
    ax.axvline(comparison.look_aheads_per_pass, color="#999999", linestyle=DASHES[1], label="one pass")
    _set_log_scale(ax, "x")
    ax.set(xlabel="look-aheads until the goal is reached", ylabel="loss against the optimum")
    y_max = max(ax.get_ylim()[1], 0.01)
    ax.set_ylim(-0.04 * y_max, y_max)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return True


def draw_total_cost(figure: Figure, comparison: PlannerComparison) -> bool:
    figure.set_size_inches(FIGURE_WIDTH, 4)
    ax, break_even_goals = figure.subplots(), comparison.compute_break_even_goals(comparison.baseline)
    goal_counts = np.geomspace(1, max(1000, 30 * (break_even_goals or 0)), 200)
    for index, record in enumerate(comparison.records):
        costs = record.planner.build_look_aheads + goal_counts * max(record.look_aheads.mean(), 1)
        dash = DASHES[0 if record is comparison.option_record else 1 + index % (len(DASHES) - 1)]
        ax.plot(goal_counts, costs, color=_get_planner_color(comparison, record), linestyle=dash, label=record.name)
    if break_even_goals:
        break_even_cost = break_even_goals * comparison.baseline.look_aheads.mean()
        ax.plot(break_even_goals, break_even_cost, "o", color="black", label=f"options have paid: {break_even_goals:,}")
    ax.set(xlabel="goals", ylabel="look-aheads in all, building included")
    _set_log_scale(ax, "x")
    _set_log_scale(ax, "y")
    ax.margins(x=0)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return True


def draw_study_propagation(figure: Figure, measurements: StudyMeasurements) -> bool:
    values_by_plan: dict[str, list[FloatArray]] = {}
    mdps = []
    for label, plan in measurements.study.plans.items():
        early_values, runner = measurements.runs[label][0].early_values, measurements.worlds[plan.world]
        if early_values and runner.world.cell_layout and len(values_by_plan) < 8:
            values_by_plan[label] = [np.where(values == plan.initial_value, -np.inf, values) for values in early_values]
            mdps.append(runner.mdp)
    if values_by_plan:
        sweeps = range(1, 1 + min(map(len, values_by_plan.values())))
        _draw_value_maps(figure, mdps, values_by_plan, sweeps, [mdp.goal_states for mdp in mdps], width=6)
    return bool(values_by_plan)


def draw_start_value_curves(figure: Figure, measurements: StudyMeasurements) -> bool:
    panels: dict[tuple[str, str, float], list[str]] = {}
    for label, plan in measurements.study.plans.items():
        panels.setdefault((plan.world, plan.order, plan.initial_value), []).append(label)
    column_count = min(len(panels), 3)
    style_indices: dict[str, int] = {}
    row_count = -(-len(panels) // column_count)
    figure.set_size_inches(FIGURE_WIDTH, 3.2 * row_count)
    for position, ((world, order, initial_value), labels) in enumerate(panels.items(), start=1):
        ax = figure.add_subplot(row_count, column_count, position)
        for label in labels:
            plan, runs = measurements.study.plans[label], measurements.runs[label]
            median_run = sorted(runs, key=lambda run: run.look_aheads[-1])[len(runs) // 2]
            name = "actions alone" if plan.options == "none" else plan.options + ("" if plan.actions else " alone")
            style_index = style_indices.setdefault(name, len(style_indices))
            color, dash = PALETTE[style_index % len(PALETTE)], DASHES[style_index % len(DASHES)]
            costs, values = np.r_[0, median_run.look_aheads], np.r_[initial_value, median_run.start_values]
            ax.step(costs, values, where="post", color=color, linestyle=dash, label=name)
        ax.axhline(measurements.worlds[world].optimum, color="#999999", linewidth=0.8)
        ax.set(title=f"{world}\n{order}, from {initial_value:g}", xlabel="look-aheads", ylabel="value of the start")
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        if not all(measurements.runs[label][0].is_near for label in labels):
            converged_costs = [
                run.look_aheads[-1] for label in labels for run in measurements.runs[label] if run.is_near
            ]
            ax.set_xlim(0, 1.05 * max(converged_costs) if converged_costs else None)
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22))
    return True


def _draw_value_maps(
    figure: Figure,
    mdps: list[Mdp],
    values_by_label: dict[str, list[FloatArray]],
    sweeps: Sequence[int],
    goals: Sequence[Sequence[int] | Array],
    width: float = FIGURE_WIDTH,
) -> None:
    """Draw one row of maps per label, and one column per sweep. Unreached states (value −inf) stay white."""
    row_count, column_count = mdps[0].cells.shape[1:]
    panel_height = min(max((width - 1.3) / len(sweeps) * row_count / column_count, 0.9), 4.5)
    figure.set_size_inches(width, 0.5 + len(values_by_label) * panel_height)
    figure.set_layout_engine("compressed", w_pad=0.06)
    grid = figure.subplots(len(values_by_label), len(sweeps), squeeze=False)
    finite_values = np.concatenate([values[np.isfinite(values)] for row in values_by_label.values() for values in row])
    norm = Normalize(finite_values.min(initial=0), finite_values.max(initial=0))
    for axes, mdp, goal_states, (name, row) in zip(grid, mdps, goals, values_by_label.items(), strict=True):
        for ax, values in zip(axes, row, strict=False):
            _draw_walls(ax, mdp)
            masked_values = np.where(np.isfinite(values) & mdp.is_open, values, np.nan).reshape(mdp.cells.shape[1:])
            image = ax.imshow(masked_values, cmap="viridis", norm=norm, interpolation="nearest")
            ax.scatter(*np.divmod(goal_states, mdp.cells.shape[2])[::-1], marker="*", s=25, color=PALETTE[1])
        axes[0].set_ylabel(name.replace(", ", ",\n"))
    for ax, sweep in zip(grid[0], sweeps, strict=True):
        ax.set_title(f"sweep {sweep}")
    figure.colorbar(image, ax=grid, label="value", shrink=min(1, 3 / figure.get_figheight()))


def _set_log_scale(ax: Axes, axis_name: str) -> None:
    """Make the "x" or "y" axis logarithmic, with SI-prefix labels such as 10k, since math text is disabled."""
    ax.set(**{f"{axis_name}scale": "log"})
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_formatter(NullFormatter())


def _draw_walls(ax: Axes, mdp: Mdp) -> None:
    colors = np.full((*mdp.cells.shape[1:], 3), 255, np.uint8)
    colors[mdp.cells[0] == WALL] = (200, 203, 207)
    colors[mdp.cells[0] == HOLE] = (40, 40, 40)
    ax.imshow(colors)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(visible=True, color=WALL_COLOUR)


def _get_planner_color(comparison: PlannerComparison, record: PlannerRecord) -> str:
    flat_names = [other.name for other in comparison.flat_records]
    return PALETTE[0 if record is comparison.option_record else 1 + flat_names.index(record.name)]
