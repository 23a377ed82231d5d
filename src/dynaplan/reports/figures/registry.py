"""The registry of figures, and their drawing for `Results.plot`."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.reports.figures import (
    aggregate_figures,
    board_figures,
    coverage_figures,
    exploration_figures,
    learning_figures,
    map_figures,
    option_critic_figures,
    setting_figures,
    task_figures,
)
from dynaplan.reports.figures.layout import add_legend, arrange_panels, draw_panels
from dynaplan.reports.plot_context import Panel, PlotContext

MAX_PANEL_COUNT_OVER_WORLDS = 48


class FigureSpec(NamedTuple):
    make_panels: Callable[..., list[Panel]]
    section: str
    caption: str
    layout: str = "chart"
    is_in_report: Callable[[PlotContext], bool] = lambda context: True
    spans_worlds: bool = False
    """Whether `make_panels` gets all worlds at once. Otherwise it is called for each world."""


_BAND_CAPTION = "Bands are 95% bootstrap intervals over seeds, or the range of fewer than five."
_FIRST_SEED_CAPTION = "from the first scored seed"
FIGURES = {
    "performance-profiles": FigureSpec(
        aggregate_figures.make_profile_panels,
        "All worlds",
        "The fraction of each agent's runs whose normalised score exceeds τ, with every world weighted equally. "
        "A higher curve is better. Bands are pointwise 95% intervals.",
        is_in_report=lambda context: len(context.world_names) > 1,
        spans_worlds=True,
    ),
    "visited-states": FigureSpec(
        exploration_figures.make_visited_state_panels,
        "Learning",
        f"The number of distinct states visited so far. {_BAND_CAPTION}",
        is_in_report=lambda context: context.manifest.budget.coverage,
    ),
    "curves": FigureSpec(
        learning_figures.make_learning_curve_panels,
        "Learning",
        f"Learning curves after the random phase, exploration included. {_BAND_CAPTION}",
        is_in_report=lambda context: (
            not (learning_figures.has_zero_step_reward(context) and context.manifest.score == "reward-per-step")
        ),
    ),
    "greedy": FigureSpec(
        learning_figures.make_greedy_return_panels,
        "Learning",
        f"The greedy policy's undiscounted return under the time limit, from the true dynamics. {_BAND_CAPTION}",
    ),
    "lengths": FigureSpec(
        learning_figures.make_episode_length_panels,
        "Learning",
        f"Steps per episode. {_BAND_CAPTION}",
        is_in_report=lambda context: (
            learning_figures.has_zero_step_reward(context) and bool(context.manifest.budget.episodes)
        ),
    ),
    "total-reward": FigureSpec(
        learning_figures.make_total_reward_panels,
        "Learning",
        f"Reward collected so far. {_BAND_CAPTION}",
        is_in_report=lambda context: (
            learning_figures.has_zero_step_reward(context) and bool(context.manifest.budget.steps)
        ),
    ),
    "scores": FigureSpec(
        learning_figures.make_score_panels, "Learning", "Each seed's score, with the mean and its 95% interval.", "list"
    ),
    "varied": FigureSpec(
        setting_figures.make_varied_setting_panels,
        "Learning",
        f"The score at each value of a varied setting, on the scored seeds. {_BAND_CAPTION}",
        spans_worlds=True,
    ),
    "goals": FigureSpec(
        learning_figures.make_goal_panels,
        "Learning",
        "Where episodes ended, over all seeds. White is no goal.",
        "small chart",
    ),
    "task-regret": FigureSpec(
        task_figures.make_task_regret_panels,
        "Tasks",
        f"Each task's best possible return minus the agent's, as far as all seeds got. {_BAND_CAPTION}",
    ),
    "switch": FigureSpec(
        task_figures.make_switch_regret_panels,
        "Tasks",
        f"Regret in each episode after a switch to a new task. {_BAND_CAPTION}",
    ),
    "arrivals": FigureSpec(
        task_figures.make_arrival_panels, "Tasks", f"How soon a new task's goal was first reached. {_BAND_CAPTION}"
    ),
    "failures": FigureSpec(
        coverage_figures.make_failure_panels,
        "Tasks",
        "Where failed episodes ended, over all seeds, each joined to its goal. Grey is the data's coverage.",
        "picture",
    ),
    "sensitivity": FigureSpec(
        setting_figures.make_sensitivity_panels,
        "Tuning",
        "Each swept setting on the tuning seeds, with the other swept settings at their best for each value. "
        f"A horizontal line is the baseline without options. {_BAND_CAPTION}",
    ),
    "world": FigureSpec(
        lambda context: map_figures.make_map_panels(context) + board_figures.make_board_panels(context),
        "World and options",
        "The world. Starts are orange, goals green, holes red and subgoals blue. Pale red cells cost more than a "
        "move, and pale green ones less.",
        "picture",
    ),
    "data": FigureSpec(
        coverage_figures.make_coverage_panels,
        "World and options",
        "Where the transitions that agents learned from lie; darker is denser. Dots are landmarks, and lines their "
        f"routes to the last goal, {_FIRST_SEED_CAPTION}.",
        "picture",
    ),
    "schedule": FigureSpec(
        map_figures.make_schedule_panels, "World and options", "What each goal pays over time.", "strip"
    ),
    "options": FigureSpec(
        map_figures.make_option_policy_panels,
        "World and options",
        "Option policies of the first agent that has any, where each can start. A star is its subgoal.",
        "picture",
    ),
    "option-policies": FigureSpec(
        option_critic_figures.make_policy_panels,
        "World and options",
        "The most probable action of each option of the first agent that learns its own, where it has acted, "
        f"{_FIRST_SEED_CAPTION}. With vector states, each dot is a visited state.",
        "picture",
    ),
    "option-terminations": FigureSpec(
        option_critic_figures.make_termination_panels,
        "World and options",
        "The probability that each of those options terminates, in visited states.",
        "picture",
    ),
    "subgoals": FigureSpec(
        map_figures.make_subgoal_panels,
        "World and options",
        f"Subgoals found in experience, {_FIRST_SEED_CAPTION}.",
        "picture",
    ),
    "option-discounts": FigureSpec(
        board_figures.make_option_discount_panels,
        "Models",
        "Each option's predicted discount from rest, beside how often it really arrives.",
        "picture",
    ),
    "option-rewards": FigureSpec(
        board_figures.make_option_reward_panels, "Models", "Each option's predicted reward from rest.", "picture"
    ),
    "option-rollouts": FigureSpec(
        board_figures.make_option_rollout_panels,
        "Models",
        "Real rollouts of each option, by where they started at rest.",
        "picture",
    ),
    "model-errors": FigureSpec(
        board_figures.make_model_error_panels,
        "Models",
        "The primitive model's error from rest, for the worst of the five actions.",
        "picture",
    ),
    "values": FigureSpec(
        map_figures.make_value_panels,
        "Trained agents",
        f"Final values and greedy policy in visited cells, {_FIRST_SEED_CAPTION}. With tasks, a star is the last goal.",
        "picture",
    ),
    "visits": FigureSpec(
        map_figures.make_visit_panels,
        "Trained agents",
        f"Steps taken from each cell, {_FIRST_SEED_CAPTION}.",
        "picture",
    ),
    "trajectories": FigureSpec(
        board_figures.make_trajectory_panels,
        "Trained agents",
        f"Five episodes after training, exploration included, {_FIRST_SEED_CAPTION}.",
        "picture",
    ),
}


def make_figure_panels(context: PlotContext, name: str, **options: Any) -> list[Panel]:
    """Return the panels of the figure `name`, with their final titles. No panel or scale is shared between worlds."""
    spec = FIGURES[name]
    contexts = {"": context} if spec.spans_worlds else context.split_by_world()
    panels = []
    for world, world_context in contexts.items():
        for panel in spec.make_panels(world_context, **options)[: max(1, MAX_PANEL_COUNT_OVER_WORLDS // len(contexts))]:
            title = ": ".join(filter(None, dict.fromkeys([world, world_context.get_label(panel.title)])))
            panels.append(Panel(title, panel.draw, panel.scale_name and f"{world}: {panel.scale_name}"))
    return panels


def plot_figure(context: PlotContext, name: str, ax: Any = None, panel: int | None = None, **options: Any) -> Any:
    """Draw the figure `name` on `ax`, or on a new pyplot figure, and return one axes or an array of axes.

    `panel` selects one panel by index. `options` are passed to the figure's `make_panels`.
    """
    if name not in FIGURES:
        raise InputError(f"There is no figure '{name}'. {format_suggestion(name, FIGURES)}")
    valid_options = ["panel", *list(inspect.signature(FIGURES[name].make_panels).parameters)[1:]]
    for option in sorted(options.keys() - valid_options):
        raise InputError(f"The figure '{name}' has no option '{option}'. {format_suggestion(option, valid_options)}")
    if isinstance(ax, Axes) and panel is None:
        context.overlay_panels()
    panels = make_figure_panels(context, name, **options)
    panels = panels if panel is None else panels[panel:][:1]
    if not panels:
        raise InputError(f"These results have nothing to show in the figure '{name}'.")
    with matplotlib.rc_context(context.get_rc_params()):
        if ax is None:
            from matplotlib import pyplot

            axes = arrange_panels(pyplot.figure(), context, FIGURES[name].layout, panels)
        else:
            axes = list(np.ravel(ax))
            if len(axes) < len(panels):
                titles = ", ".join(f"{index} ({item.title or 'untitled'})" for index, item in enumerate(panels))
                raise InputError(
                    f"'{name}' has {len(panels)} panels: {titles}. Give as many axes, or choose one with panel=."
                )
            draw_panels(panels, axes)
            for item in axes:
                add_legend(item)
    return axes[0] if len(panels) == 1 else np.array(axes)
