"""Goal selection and route following.

The agent navigates to a goal to recheck its reward. Until the values converge it also navigates to the best goal,
because a route over landmarks is ready much sooner.
"""

import math
from typing import Any

from dynaplan.core.arrays import make_record, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.tabular.goal_space.algorithm.exploration import SEARCHING, TIMEOUT_FACTOR
from dynaplan.tabular.goal_space.algorithm.goals import (
    GoalTable,
    compute_expected_gain,
    compute_recheck_priority,
    compute_route_value,
    is_goal,
    record_goal_visit,
)
from dynaplan.tabular.goal_space.algorithm.routes import RouteCache, is_following_option, is_route_ready, query_route
from dynaplan.tabular.goal_space.algorithm.shared_state import SharedState, get_remaining_budget
from dynaplan.tabular.models.primitive_model import NONE

MAX_RECHECK_ATTEMPTS = 3
"""A recheck ends after this many tries of the goal's action, since the reward may be a rare outcome."""

NAVIGATION_DTYPE = stored_as(
    start_step="began_at",
    attempt_count="attempts",
    wait_steps="waited",
    prepared_start="prepared_from",
    needs_selection="must_choose",
    needs_measurement="must_measure",
    is_recheck="is_check",
    allows_rechecks="rechecks",
    has_stale_routes="routes_are_broken",
)(
    make_record_dtype(
        goal="i8",  # the index of the current target, or NONE
        best_goal="i8",  # the target in the absence of rechecks
        start_step="i8",
        attempt_count="i8",
        wait_steps="i8",  # the steps spent waiting for the route
        prepared_goal="i8",  # the goal whose route is planned with the remaining budget, or NONE
        prepared_start="i8",
        next_goal="i8",  # the round-robin cursor for rechecks
        needs_selection="?",
        needs_measurement="?",
        is_recheck="?",
        allows_rechecks="?",
        has_stale_routes="?",  # whether a route has met a change that the options do not reflect
    )
)


def make_navigation_state(allows_rechecks: bool) -> Any:
    return make_record(
        NAVIGATION_DTYPE,
        goal=NONE,
        best_goal=NONE,
        prepared_goal=NONE,
        needs_selection=True,
        allows_rechecks=allows_rechecks,
    )


@jit_helper
def select_goal(shared: SharedState, goals: GoalTable, routes: RouteCache, navigation: Any, state: int) -> None:
    """Set `navigation.goal` at the start of a round."""
    navigation.needs_selection, navigation.is_recheck = False, False
    if navigation.has_stale_routes or not goals.status.count:
        return
    if shared.status.has_tasks:
        selected = _select_task_goal(shared, goals, navigation)
    elif shared.status.has_converged:
        selected = _select_recheck_goal(shared, goals, routes, navigation, state)
    else:
        selected = _select_due_or_best_goal(shared, goals, routes, navigation)
    if navigation.is_recheck:
        record_goal_visit(shared, goals, goals.records[selected])  # even if it proves unreachable
    navigation.goal, navigation.start_step, navigation.needs_measurement = selected, shared.status.steps, True
    navigation.attempt_count, navigation.wait_steps = 0, 0


@jit_inline
def _select_task_goal(shared: SharedState, goals: GoalTable, navigation: Any) -> int:
    """Return the task's goal index, or NONE. If the goal is unknown, recheck each former goal once, oldest first."""
    state = shared.model.status.goal
    if state != NONE:
        navigation.best_goal = shared.state_records[state].goal_index
        return NONE if shared.status.has_converged else int(navigation.best_goal)
    selected, oldest_round = NONE, goals.status.goal_lost_round
    for index in range(goals.status.count):
        if goals.records[index].last_visit_round < oldest_round:
            selected, oldest_round = index, goals.records[index].last_visit_round
    navigation.is_recheck = selected != NONE
    return selected


@jit_inline
def _select_recheck_goal(shared: SharedState, goals: GoalTable, routes: RouteCache, navigation: Any, state: int) -> int:
    """Examine the next goal in round-robin order, and return its index if it is due and its route is ready; else NONE.

    The agent follows the converged values while the route is being planned.
    """
    if navigation.prepared_goal != NONE or get_remaining_budget(shared) <= 0:
        return NONE
    index = navigation.next_goal = (navigation.next_goal + 1) % goals.status.count
    goal = goals.records[index]
    if not is_goal(shared, goal.max_reward, goal.discount):  # added before the baseline reward was known
        return NONE
    # A goal that is unreachable from one state may be reachable from another.
    if goal.is_measured and (goal.route_discount > 0 or goals.status.rounds < goal.next_search_round):
        if (
            not navigation.allows_rechecks
            or goal.route_discount == 0
            or goals.status.rounds - goal.last_visit_round <= 1
        ):
            return NONE
        loss = max(shared.state_values[goal.route_start] - compute_route_value(shared, goal), 0.0)
        if compute_recheck_priority(shared, goals, goal, loss, 0.0) <= 1:
            return NONE
        if is_route_ready(routes, index, goal.origin):
            navigation.is_recheck = True
            return int(index)
    navigation.prepared_goal, navigation.prepared_start = index, state
    return NONE


@jit_inline
def _select_due_or_best_goal(shared: SharedState, goals: GoalTable, routes: RouteCache, navigation: Any) -> int:
    """Return the due goal with the highest expected gain or, if none is due, the goal with the highest value."""
    selected, best_value = NONE, -math.inf
    for index in range(goals.status.count):
        goal = goals.records[index]
        if not is_goal(shared, goal.max_reward, goal.discount):
            goal.route_discount = 0.0
        elif goal.route_discount == 0 and not goal.is_measured:  # optimistic until measured
            goal.route_start, goal.route_reward, goal.route_discount = NONE, 0.0, 1.0
        goal.value = compute_route_value(shared, goal)
        if goal.value > best_value:
            selected, best_value = index, goal.value
    navigation.best_goal, max_gain = selected, -math.inf
    for index in range(goals.status.count if navigation.allows_rechecks else 0):
        goal = goals.records[index]
        if goal.route_discount > 0 and goals.status.rounds - goal.last_visit_round > 1:
            loss = best_value - goal.value
            # Without converged values to follow, the wait for a route is part of the loss.
            wait_steps = 0.0 if is_route_ready(routes, index, goal.origin) else goal.planning_delay
            is_due = compute_recheck_priority(shared, goals, goal, loss, wait_steps) > 1
            if is_due and compute_expected_gain(goals, goal, loss) > max_gain:
                selected, max_gain, navigation.is_recheck = index, compute_expected_gain(goals, goal, loss), True
    return selected


@jit_helper
def select_route_action(shared: SharedState, goals: GoalTable, routes: RouteCache, navigation: Any, state: int) -> int:
    """Return the next action towards `navigation.goal`, SEARCHING, or NONE if the goal has been abandoned."""
    goal = goals.records[navigation.goal]
    if state == goal.origin:
        action = goal.action
        navigation.attempt_count += 1
    else:
        action = _query_route_within_budget(shared, routes, navigation.goal, goal.origin, state)
        if routes.last_result.is_complete and (navigation.needs_measurement or action == NONE):
            was_optimistic = goal.route_start == NONE and not (navigation.is_recheck or shared.status.has_tasks)
            navigation.needs_measurement = False
            goal.planning_delay = max(navigation.wait_steps, goal.planning_delay)
            _record_route_model(goals, goal, routes, state)
            if was_optimistic:
                navigation.goal, navigation.needs_selection = NONE, True
                return SEARCHING
    if action == SEARCHING:
        navigation.start_step, navigation.wait_steps = shared.status.steps, navigation.wait_steps + 1
        return SEARCHING

    is_stale = shared.state_records[state].is_contradicted or (
        action != NONE and shared.pair_records[state, action].is_masked
    )
    has_timed_out = shared.status.steps - navigation.start_step > TIMEOUT_FACTOR * shared.status.known_state_count
    if (
        action == NONE
        or is_stale
        or has_timed_out
        or (navigation.is_recheck and navigation.attempt_count > MAX_RECHECK_ATTEMPTS)
    ):
        navigation.has_stale_routes |= is_stale
        navigation.goal, navigation.needs_selection = NONE, goal.route_discount == 0 and not shared.status.has_tasks
        return NONE
    return int(action)


@jit_helper
def prepare_route(shared: SharedState, goals: GoalTable, routes: RouteCache, navigation: Any) -> None:
    """Continue planning the route to `navigation.prepared_goal` within this step's budget."""
    index, start_state = navigation.prepared_goal, navigation.prepared_start
    _query_route_within_budget(shared, routes, index, goals.records[index].origin, start_state)
    if routes.last_result.is_complete:
        _record_route_model(goals, goals.records[index], routes, start_state)
        navigation.prepared_goal, navigation.next_goal = NONE, index - 1


@jit_inline
def _query_route_within_budget(
    shared: SharedState, routes: RouteCache, goal_index: int, target: int, state: int
) -> int:
    action = query_route(routes, goal_index, target, state, get_remaining_budget(shared))
    shared.status.look_aheads += routes.last_result.look_aheads
    shared.status.option_uses += action >= 0 and is_following_option(routes, goal_index)
    return action


@jit_inline
def _record_route_model(goals: GoalTable, goal: Any, routes: RouteCache, start_state: int) -> None:
    """Store the last query's reward and discount in `goal`. A failed query does not overwrite an earlier route."""
    result = routes.last_result
    if result.discount > 0 or goal.route_start == NONE:
        goal.route_start, goal.route_reward, goal.route_discount = start_state, result.reward, result.discount
    if goal.route_discount == 0:
        goal.next_search_round = goals.status.rounds + goal.search_interval
        goal.search_interval *= 2
    goal.is_measured = True
