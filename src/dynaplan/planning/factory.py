"""Construction of the flat planners of a world, and of the planner for an option source."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dynaplan.core.arrays import IntArray
from dynaplan.core.errors import InputError
from dynaplan.planning.goal_free_mdp import EXPECTED_VALUE_BYTES_PER_STATE, GoalFreeMdp, check_memory
from dynaplan.planning.option_actions import OptionActions, add_option_actions
from dynaplan.planning.planner import Planner
from dynaplan.planning.probes import MAX_LANDMARK_LOOK_AHEADS, MAX_PROBE_LOSS, needs_probes, probe_planner
from dynaplan.planning.search_algorithms import AStar, Dijkstra, LandmarkSearch
from dynaplan.planning.sweep_algorithms import APPROXIMATE_PRECISION, PrioritizedSweeping, ValueIteration
from dynaplan.settings.options import OptionSettings
from dynaplan.subgoals import discrete
from dynaplan.subgoals.landmarks.graph import get_edge_targets
from dynaplan.subgoals.landmarks.hierarchy import build_landmarks
from dynaplan.subgoals.option import Option
from dynaplan.tabular.options.slots import SLOT_DTYPE, tabulate_user_options
from dynaplan.tabular.options.subgoal_options import build_subgoal_slots
from dynaplan.user_code.references import resolve_reference
from dynaplan.worlds.state_indexer import StateIndexer

MAX_VALUE_ITERATION_STATES = 50_000
"""In a larger world, unordered value iteration is slow and adds no information to the comparison."""
POLICY_TOLERANCE = 1e-10
WEIGHTED_A_STAR = "weighted A*"
MIN_HEURISTIC_WEIGHT = 1.01
"""Weighted A* is a separate planner if the ratio of the median edge cost to the minimum exceeds this."""


def make_exact_flat_planner(model: GoalFreeMdp) -> Planner:
    """Return the most efficient flat planner whose policy is optimal in every world."""
    return Planner("prioritized sweeping", model, functools.partial(PrioritizedSweeping, model))


def make_flat_planners(model: GoalFreeMdp) -> list[Planner]:
    """Return every flat planner that applies to `model`, omitting those that would duplicate another.

    Option planners are approximate, so approximate flat planners are included too, and compared by measured loss.
    """
    planners = [make_exact_flat_planner(model), *_make_approximate_planners(model), *make_search_planners(model)]
    if model.state_count <= MAX_VALUE_ITERATION_STATES:
        planners.insert(0, Planner("value iteration", model, functools.partial(ValueIteration, model)))
    return planners


def _make_approximate_planners(model: GoalFreeMdp) -> list[Planner]:
    """Return the flat planners that sweep to a loose tolerance. The first usually needs the fewest look-aheads."""
    planners, is_stochastic = [], model.transitions.is_stochastic
    if is_stochastic or not model.has_additive_costs:
        approximate = functools.partial(PrioritizedSweeping, model, APPROXIMATE_PRECISION)
        planners.append(Planner("prioritized sweeping, stopped early", model, approximate))
    if is_stochastic:
        # The ablation of the landmark planner: the same code with an empty option set.
        empty_hierarchy = build_landmarks(model.make_landmark_transitions(), np.zeros(0, np.int64))
        ablation = functools.partial(LandmarkSearch, model, empty_hierarchy)
        planners.append(Planner("Dijkstra, corrected for slips", model, ablation))
    return planners


def make_search_planners(model: GoalFreeMdp) -> list[Planner]:
    """Return the flat planners that only search: Dijkstra's, if prioritized sweeping differs, and A* on a grid."""
    planners, transitions = [], model.transitions
    if transitions.is_stochastic or not model.has_additive_costs:
        name = "Dijkstra, ignoring slips" if transitions.is_stochastic else "Dijkstra"
        planners.append(Planner(name, model, functools.partial(Dijkstra, model)))
    # No path to a goal passes through a hole, so edges into holes do not affect the heuristic.
    costs = transitions.graph.edges["cost"][transitions.can_leave[get_edge_targets(transitions.graph)]]
    if len(costs) and (column_count := model.column_count):
        min_cost, median_cost = float(costs.min()), float(np.median(costs))
        planners.append(Planner("A*", model, functools.partial(AStar, model, column_count, min_cost)))
        if transitions.is_stochastic:
            # Paths of equal length differ in the expected cost of a slip.
            exhaustive = functools.partial(AStar, model, column_count, min_cost, is_depth_first=False)
            planners.append(Planner("A*, all shortest paths", model, exhaustive))
        if median_cost > MIN_HEURISTIC_WEIGHT * min_cost:
            planners.append(Planner(WEIGHTED_A_STAR, model, functools.partial(AStar, model, column_count, median_cost)))
    return planners


def make_option_planner(model: GoalFreeMdp, settings: OptionSettings, progress: Callable[[float], None]) -> Planner:
    """Build the options of `settings.source`, and return the planner that uses them.

    Subgoals become level 1 of a landmark hierarchy. User-defined options have arbitrary policies and termination
    conditions, so they are added to the actions of value iteration instead.
    """
    start_time, world = time.perf_counter(), model.world
    indexer = StateIndexer(world)
    items = _collect_source_items(settings, model)
    user_options = [item for item in items if isinstance(item, Option)]
    subgoals = discrete.parse_subgoals([item for item in items if not isinstance(item, Option)], world, indexer)
    subgoals += discrete.get_predefined_subgoals(world, settings, indexer)
    source = settings.source if isinstance(settings.source, str) else getattr(settings.source, "__name__", "your list")
    name = f"options ({source})"

    if user_options:
        options = _build_option_actions(model, subgoals, user_options, settings)
        planner = Planner(name, model, functools.partial(ValueIteration, model, options), options.look_aheads)
    elif settings.source != "landmarks":
        states = np.array([state for subgoal in subgoals for state in subgoal.states], np.int64)
        if not model.transitions.can_leave[states].any():
            raise InputError(f"options.source '{source}' gives no subgoal in {world.name}. Use 'landmarks'.")
        planner = _make_landmark_planner(name, model, states, progress)
    elif needs_probes(model):
        planner = _make_probed_planner(name, model, progress)
    else:
        planner = _make_landmark_planner(name, model, None, progress)
    planner.build_seconds = time.perf_counter() - start_time
    return planner


def _make_landmark_planner(
    name: str, model: GoalFreeMdp, subgoals: IntArray | None, progress: Callable[[float], None]
) -> Planner:
    transitions = model.make_landmark_transitions()
    if transitions.baselines.landmark_gain:
        check_memory(model.world.name, model.mdp, EXPECTED_VALUE_BYTES_PER_STATE)
    landmarks = build_landmarks(transitions, subgoals, progress)
    return Planner(name, model, functools.partial(LandmarkSearch, model, landmarks), landmarks.look_aheads, landmarks)


def _make_probed_planner(name: str, model: GoalFreeMdp, progress: Callable[[float], None]) -> Planner:
    """Return the landmark planner if it passes the probes, and otherwise the first flat planner that does."""
    probe_loss, look_aheads, searches = None, 0, []
    # A search only leads towards a goal, so landmarks are of no use if most goals are best avoided.
    if 2 * sum(map(model.is_goal_beneficial, model.possible_goals)) >= len(model.possible_goals):
        planner = _make_landmark_planner(name, model, None, progress)
        probe_loss, look_aheads = probe_planner(planner, MAX_LANDMARK_LOOK_AHEADS)
        look_aheads += planner.build_look_aheads
        # The last of these is the cheapest whose action does not depend on the states queried before.
        searches = [search for search in make_search_planners(model) if search.name != WEIGHTED_A_STAR][-1:]
    if probe_loss is None or probe_loss > MAX_PROBE_LOSS:
        for planner in [*searches, *_make_approximate_planners(model)]:
            result = probe_planner(planner)
            look_aheads += result.look_aheads
            if result.loss <= MAX_PROBE_LOSS:
                break
        else:
            planner = make_exact_flat_planner(model)
        planner.name, planner.fallback_name = name, planner.name
    planner.probe_loss, planner.build_look_aheads = probe_loss, look_aheads
    return planner


def _collect_source_items(settings: OptionSettings, model: GoalFreeMdp) -> list[Any]:
    """Return the subgoals and options that the user lists, or that discovery finds in the full transition graph."""
    if settings.source == "landmarks" or not (settings.is_discovered or settings.is_user_defined):
        return []
    if settings.is_user_defined and not callable(source := resolve_reference(settings.source, "options.source")):
        return list(source)
    from dynaplan.subgoals.discovery import discover_subgoals
    from dynaplan.subgoals.experience import Experience

    states = model.possible_goals
    counts = model.build_adjacency_matrix()[states][:, states].astype(float)
    experience = Experience((states + model.observations.start).tolist(), counts)
    return discover_subgoals(settings, experience, np.random.default_rng(0))


def _build_option_actions(
    model: GoalFreeMdp, subgoals: list[discrete.Subgoal], user_options: list[Option], settings: OptionSettings
) -> OptionActions:
    dynamics, gamma = model.dynamics, model.gamma
    slots, backup_count = build_subgoal_slots(subgoals, dynamics, None, settings.nearest, gamma, True, POLICY_TOLERANCE)
    user_slots = tabulate_user_options(user_options, model.observations, model.world.spaces.actions, len(subgoals))
    user_slots["option"][~model.transitions.can_leave] = -1
    options = add_option_actions(dynamics, np.concatenate([slots, user_slots], axis=1, dtype=SLOT_DTYPE), gamma)
    return options._replace(look_aheads=options.look_aheads + backup_count)
