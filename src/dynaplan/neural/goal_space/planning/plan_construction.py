"""Construction of the `SubgoalPlan` that compiled code follows from the planner's state."""

import numpy as np
from scipy.spatial.distance import cdist

from dynaplan.core.arrays import Array, BoolArray, FloatArray, IntArray
from dynaplan.neural.goal_space.plan_following import CANDIDATE_COUNT, SubgoalPlan
from dynaplan.neural.goal_space.planning.goals import MAX_GOAL_COUNT
from dynaplan.neural.goal_space.planning.landmark_graph import MAX_DETOUR_FACTOR, LandmarkGraphBuilder
from dynaplan.neural.goal_space.planning.planner_state import GoalSpacePlannerState
from dynaplan.neural.goal_space.planning.routes import LandmarkEdges, RouteRoots, find_expected_routes, find_routes

VISIT_COST_WEIGHT = 20
"""During exploration, a landmark with e times fewer visits justifies a route that is this many steps longer."""
NEAREST_CANDIDATE_COUNT = 4
"""This many nearest landmarks are always candidates: the agent may not reach all that its cell's landmark reaches."""
MAX_PASSING_COST_GAP = 25
"""In steps. Linked cells whose costs differ by more are taken to lie on two sides of a one-way passage."""


def make_goal_roots(state: GoalSpacePlannerState, first_node: int, goal_values: FloatArray) -> RouteRoots:
    """Return a root for each goal with a positive gain. Goal i is node `first_node` + i.

    A root's cost is the delay, in steps, that would discount the best goal's gain to its own.
    """
    gains = state.compute_goal_gains()
    active_goals = np.flatnonzero(gains)
    root_costs = state.reward_baseline.horizon * np.log(gains.max(initial=0) / gains[active_goals])
    return RouteRoots(first_node + active_goals, root_costs, goal_values[active_goals])


def make_exploration_roots(state: GoalSpacePlannerState) -> RouteRoots:
    """Return every landmark as a root, with a cost that is logarithmic in its visit counts."""
    landmarks = state.landmarks
    root_costs = VISIT_COST_WEIGHT * (np.log1p(landmarks.visits) + np.log1p(landmarks.recent_visits))
    return RouteRoots(np.arange(len(root_costs)), root_costs, np.zeros(len(root_costs)))


def build_landmark_plan(
    graph_builder: LandmarkGraphBuilder, state: GoalSpacePlannerState, goal_edges: LandmarkEdges, roots: RouteRoots
) -> SubgoalPlan:
    """Return the plan that follows the lowest-cost routes to `roots`, with failure penalties added to the edges."""
    points = np.concatenate([state.landmarks.points, state.get_goal_points()])
    edges = LandmarkEdges(*(np.hstack(columns) for columns in zip(state.edges, goal_edges, strict=True)))
    penalties = state.failures.compute_penalties(points, edges.target, state.radius)
    edges = edges._replace(cost=edges.cost + penalties)
    if edges.risk.any():
        end_probabilities, baseline = state.landmarks.diversions.estimate_end_probabilities(), state.reward_baseline
        failure_value = min(baseline.step_reward, 0) * baseline.horizon
        routes = find_expected_routes(len(points), edges, roots, end_probabilities, failure_value)
    else:
        routes = find_routes(len(points), edges, roots)

    total_costs = edges.cost + routes.costs_to_go
    nearest_count = min(NEAREST_CANDIDATE_COUNT, state.edges.target.shape[1])
    passing_cells, passing_edges = _find_passing_edges(points, state.landmarks.links, edges, total_costs)
    total_costs[:, :nearest_count] = -np.inf
    best_indices = np.roll(np.argsort(total_costs, axis=1)[:, :CANDIDATE_COUNT], -nearest_count, axis=1)  # nearest last
    costs_to_go = np.where(np.isfinite(edges.cost), penalties + routes.costs_to_go, np.inf)
    passing_candidates = edges.target[passing_edges], costs_to_go[passing_edges]
    candidates, costs_to_go = (np.take_along_axis(array, best_indices, axis=1) for array in (edges.target, costs_to_go))
    candidates[passing_cells, -nearest_count - 1], costs_to_go[passing_cells, -nearest_count - 1] = passing_candidates
    if len(state.announced_points):
        _add_fallback_candidates(points, routes.cost, candidates, costs_to_go)
    values = routes.value if state.has_goal else np.full(len(points), -np.inf)
    return _make_padded_plan(
        graph_builder, state, points, values, candidates, costs_to_go, routes.is_root[: len(candidates)]
    )


def _find_passing_edges(
    points: FloatArray, links: IntArray, edges: LandmarkEdges, total_costs: FloatArray
) -> tuple[IntArray, tuple[IntArray, IntArray]]:
    """Return the cells that the best edge of a linked cell with a lower cost passes, and the index of that edge.

    Such a cell needs that edge's target as a candidate. Its own route may lead back, if the transitions never left it
    in that direction, and the agent would alternate between the two cells.
    """
    cells, origins = np.vstack([links, links[:, ::-1]]).T
    columns, costs = total_costs.argmin(axis=1), total_costs.min(axis=1)
    target_points = points[edges.target[origins, columns[origins]]]
    legs = target_points - points[origins], points[cells] - points[origins], target_points - points[cells]
    direct_lengths, first_lengths, second_lengths = np.linalg.norm(legs, axis=2)
    is_on_path = first_lengths + second_lengths < MAX_DETOUR_FACTOR * direct_lengths
    is_costlier = (costs[origins] < costs[cells]) & (costs[cells] < costs[origins] + MAX_PASSING_COST_GAP)
    is_passed = is_on_path & is_costlier & (edges.risk[origins, columns[origins]] < 1)
    order = np.flatnonzero(is_passed)[np.argsort(costs[origins[is_passed]])]
    selected = order[np.unique(cells[order], return_index=True)[1]]
    return cells[selected], (origins[selected], columns[origins[selected]])


def _add_fallback_candidates(
    points: FloatArray, route_costs: FloatArray, candidates: IntArray, costs_to_go: FloatArray
) -> None:
    """Give each cell without a route the nearest nodes that have one as its candidates, in place.

    The transitions may never have left a cell, as where episodes only end.
    """
    cells, nodes = np.flatnonzero(np.isinf(costs_to_go).all(axis=1)), np.flatnonzero(np.isfinite(route_costs))
    nearest_nodes = nodes[cdist(points[cells], points[nodes]).argsort(axis=1)[:, : candidates.shape[1]]]
    candidates[cells, : nearest_nodes.shape[1]] = nearest_nodes
    costs_to_go[cells, : nearest_nodes.shape[1]] = route_costs[nearest_nodes]


def build_direct_plan(
    graph_builder: LandmarkGraphBuilder, state: GoalSpacePlannerState, roots: RouteRoots
) -> SubgoalPlan:
    """Return the plan of the agent without options: one cell, whose candidates are the goals."""
    points = state.get_goal_points()
    values = np.full(len(points), -np.inf)
    values[roots.node] = roots.value
    best_indices = np.argsort(roots.cost)[:CANDIDATE_COUNT]
    return _make_padded_plan(
        graph_builder,
        state,
        points,
        values,
        roots.node[None, best_indices],
        roots.cost[None, best_indices],
        np.zeros(0, bool),
    )


def _make_padded_plan(
    graph_builder: LandmarkGraphBuilder,
    state: GoalSpacePlannerState,
    points: FloatArray,
    values: FloatArray,
    candidates: IntArray,
    costs_to_go: FloatArray,
    is_root: BoolArray,
) -> SubgoalPlan:
    def pad_array(array: Array, shape: tuple[int, ...], fill_value: float, dtype: type) -> Array:
        padded: Array = np.full(shape, fill_value, dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    cell_capacity, node_capacity = graph_builder.capacity, graph_builder.capacity + MAX_GOAL_COUNT
    return SubgoalPlan(
        positions=pad_array(graph_builder.to_positions(points), (node_capacity, points.shape[1]), 0, np.float32),
        landmark_count=np.int32(len(is_root)),
        node_count=np.int32(len(points)),
        values=pad_array(values, (node_capacity,), -np.inf, np.float32),
        candidates=pad_array(candidates, (cell_capacity, CANDIDATE_COUNT), 0, np.int32),
        costs_to_go=pad_array(costs_to_go, (cell_capacity, CANDIDATE_COUNT), np.inf, np.float32),
        is_root=pad_array(is_root, (cell_capacity,), False, bool),
        cost_parameters=state.compute_cost_parameters(),
        is_format_2=np.False_,
    )
