"""A cache of routes to goals, planned over the landmarks within the look-ahead budget.

A route is a `GoalPlan` of `subgoals.landmarks.goal_search`. One is cached per goal, so a repeated visit needs almost no
planning. Without options the hierarchy has no levels, and each plan is Dijkstra's search over states.
"""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray, RecordArray, make_record, make_record_array, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.subgoals.landmarks import goal_search
from dynaplan.subgoals.landmarks.goal_search import PLAN_STATUS, GoalPlan
from dynaplan.subgoals.landmarks.graph import HEAP_ENTRY, LABEL, SEARCH_STATUS, DijkstraState, is_settled
from dynaplan.subgoals.landmarks.hierarchy import LandmarkHierarchy
from dynaplan.subgoals.landmarks.refinement import ESTIMATE, REFINEMENT_STATUS, RefinementState
from dynaplan.tabular.goal_space.algorithm.exploration import SEARCHING
from dynaplan.tabular.models.primitive_model import NONE

ROUTE_DTYPE = stored_as(is_ready="has_begun")(
    make_record_dtype(
        target="i8",  # the target state, or NONE
        landmark="i8",  # the landmark of the last selected option, or NONE
        is_ready="?",  # whether any state has a planned action
    )
)
QUERY_RESULT_DTYPE = stored_as(is_complete="is_valued")(
    make_record_dtype(look_aheads="i8", is_complete="?", reward="f8", discount="f8")
)


class GoalPlanArrays(NamedTuple):
    """The arrays of a `GoalPlan`, with one row per route."""

    labels: RecordArray
    heaps: RecordArray
    orders: IntArray
    search_statuses: RecordArray
    estimates: RecordArray
    refinement_statuses: RecordArray
    statuses: RecordArray


@stored_as(records="routes", last_result="answer")
class RouteCache(NamedTuple):
    landmarks: LandmarkHierarchy
    plans: GoalPlanArrays
    records: RecordArray
    last_result: Any
    """The look-aheads of the last `query_route` call and, if it found a route, that route's reward and discount."""


def make_route_cache(landmarks: LandmarkHierarchy, route_count: int) -> RouteCache:
    node_count = len(landmarks.node_states)
    refined_state_count = landmarks.transitions.dynamics.state_count if landmarks.transitions.is_stochastic else 0
    plans = GoalPlanArrays(
        labels=make_record_array((route_count, node_count), LABEL),
        heaps=make_record_array((route_count, node_count + 1), HEAP_ENTRY),
        orders=np.zeros((route_count, node_count), np.int32),
        search_statuses=make_record_array(route_count, SEARCH_STATUS),
        estimates=make_record_array((route_count, refined_state_count), ESTIMATE),
        refinement_statuses=make_record_array(route_count, REFINEMENT_STATUS),
        statuses=make_record_array(route_count, PLAN_STATUS),
    )
    return RouteCache(
        landmarks, plans, make_record_array(route_count, ROUTE_DTYPE, target=NONE), make_record(QUERY_RESULT_DTYPE)
    )


@jit_inline
def get_cache_row(routes: RouteCache, goal_index: int) -> int:
    """Return the row for `goal_index`. Goals discovered after the last fit share rows with earlier ones."""
    return goal_index % len(routes.records)


@jit_inline
def is_route_ready(routes: RouteCache, goal_index: int, target: int) -> bool:
    route = routes.records[get_cache_row(routes, goal_index)]
    return bool(route.target == target and route.is_ready)


@jit_inline
def is_following_option(routes: RouteCache, goal_index: int) -> bool:
    """Whether the route's last action leads to a landmark. Near the goal it leads to a level-0 node instead."""
    return bool(routes.records[get_cache_row(routes, goal_index)].landmark >= routes.landmarks.first_node[1])


@jit_helper
def query_route(routes: RouteCache, goal_index: int, target: int, state: int, budget: int) -> int:
    """Return the action from `state` towards `target`, planning for at most `budget` look-aheads.

    The result is SEARCHING if the budget did not suffice, and NONE at `target` or if it is unreachable.
    """
    landmarks, result, row = routes.landmarks, routes.last_result, get_cache_row(routes, goal_index)
    route, plans = routes.records[row], routes.plans
    search = DijkstraState(plans.labels[row], plans.heaps[row], plans.orders[row], plans.search_statuses[row])
    plan = GoalPlan(search, RefinementState(plans.estimates[row], plans.refinement_statuses[row]), plans.statuses[row])
    result.look_aheads, result.is_complete, result.reward, result.discount = 0, True, 0.0, 0.0
    if max(state, target) >= landmarks.transitions.dynamics.state_count:  # the tables have grown since the fit
        return NONE
    if route.target != target:
        goal_search.set_goal(plan, target)
        route.target, route.landmark, route.is_ready = target, NONE, False

    initial_look_aheads = plan.search.status.look_aheads
    result.is_complete = goal_search.plan_for_state(landmarks, plan, state, budget)
    result.look_aheads = plan.search.status.look_aheads - initial_look_aheads
    if not result.is_complete:
        if is_settled(search, state):  # the route exists, and only its stochastic refinement is pending
            return int(search.labels[state].action)
        # Continue the last selected option until the budget allows a new selection.
        action = goal_search.get_option_action(landmarks, state, route.landmark)
        return SEARCHING if action == NONE else action
    result.reward, result.discount = goal_search.get_path_model(landmarks, plan, state)
    route.landmark, route.is_ready = goal_search.get_next_landmark(plan, state), True
    return goal_search.get_planned_action(landmarks, plan, state)
