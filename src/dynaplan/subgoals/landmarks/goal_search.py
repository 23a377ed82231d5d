"""Planning for one goal over a landmark hierarchy, and action selection with the plan.

A search from the goal settles about 100 states, continues from the landmarks among them over a few dozen nodes of
level 1, and so on up to the top level, which it covers. Any other node selects its best option, whose landmark is
valued recursively. All of this is lazy and memoized.

With baselines, the `cost` of a landmark's label is minus its gain. An option can only reduce a gain, so Dijkstra's
order still holds. Unless the baselines are `is_anytime`, the goal's region is first solved by expected value, and its
states then consider their options too.

So the action at a state depends only on the goal, and not on earlier queries. No compiled function here allocates, or
has a cost that grows with the world. Usage from compiled code:

    set_goal(plan, goal)
    if plan_for_state(landmarks, plan, state, budget):
        action = get_planned_action(landmarks, plan, state)

Functions that read the plan at a state require that `plan_for_state` has returned True for it.
"""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import make_record, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.subgoals.landmarks.graph import (
    COST_TIE_TOLERANCE,
    NONE,
    DijkstraState,
    add_root,
    is_settled,
    make_search,
    mark_settled,
    offer_path,
    pop_node,
    reset_search,
    settle_next_node,
)
from dynaplan.subgoals.landmarks.hierarchy import LandmarkHierarchy
from dynaplan.subgoals.landmarks.refinement import RefinementState, make_refinement, refine_next_state, start_refinement
from dynaplan.subgoals.landmarks.region_values import back_up_next_state, start_region_values
from dynaplan.subgoals.landmarks.transitions import should_solve_goal_region, uses_expected_values

UNLIMITED_BUDGET = 2**62
MIN_ROOT_COUNT = 2
"""A search ascends a level only after settling this many landmarks, so that the goal has alternative approaches."""

PLAN_STATUS = make_record_dtype(
    level="i8",  # the current level of the search; above the top level once it has ended
    first_rank="i8",  # the rank of the first node settled on this level
    landmark_count="i8",  # the landmarks settled on this level
    region_size="i8",  # the number of settled states, set when the search leaves level 0
    last_state="i8",  # the last state that selected an option, if transitions are deterministic
    next_state="i8",  # its successor under that option
    is_refining="?",
)
PLAN_STATUS = stored_as(landmark_count="landmarks_met", region_size="near_goal")(PLAN_STATUS)


class GoalPlan(NamedTuple):
    """The buffers for one goal at a time. `search.status.look_aheads` accumulates over all goals."""

    search: DijkstraState
    refinement: RefinementState
    status: Any


def make_plan(landmarks: LandmarkHierarchy) -> GoalPlan:
    state_count = landmarks.transitions.dynamics.state_count
    return GoalPlan(make_search(len(landmarks.node_states)), make_refinement(state_count), make_record(PLAN_STATUS))


@jit_helper
def set_goal(plan: GoalPlan, goal: int) -> None:
    """Reset `plan` for the state `goal`. It uses no look-ahead."""
    reset_search(plan.search)
    add_root(plan.search, goal, 0.0, 0.0, 1.0)
    status = plan.status
    status.level, status.first_rank, status.landmark_count, status.region_size, status.is_refining = 0, 0, 0, 0, False
    status.last_state = status.next_state = NONE


@jit_helper
def plan_for_state(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int, budget: int) -> bool:
    """Plan until the action at `state` is known, or `budget` look-aheads are used. Returns whether it is known.

    The next call resumes the work, even for another state. The budget can be exceeded by the edges or options of one
    node.
    """
    search = plan.search
    look_ahead_limit = search.status.look_aheads + budget
    while should_solve_goal_region(landmarks.transitions) and plan.status.level == 0:
        if search.status.look_aheads >= look_ahead_limit:
            return False
        _advance_search(landmarks, plan)
    while not is_settled(search, state):
        if search.status.look_aheads >= look_ahead_limit:
            return False
        _settle_next_dependency(landmarks, plan, state, look_ahead_limit)

    # The goal's region is refined for stochastic transitions only when a state in it is queried.
    while _is_refined(landmarks, plan, state) and not (plan.status.is_refining and plan.refinement.status.is_done):
        if search.status.look_aheads >= look_ahead_limit:
            return False
        if plan.status.level == 0:
            _advance_search(landmarks, plan)
        elif plan.status.is_refining:
            refine_next_state(landmarks.transitions, search, plan.refinement)
        else:
            start_refinement(search, plan.refinement, plan.status.region_size)
            plan.status.is_refining = True
    return True


@jit_inline
def get_planned_action(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int) -> int:
    """Return the action at `state`, or NONE at the goal and where the hierarchy has no path to it."""
    label = plan.search.labels[state]
    return int(plan.refinement.estimates[label.rank].action if _is_refined(landmarks, plan, state) else label.action)


@jit_inline
def get_planned_value(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int, goal_value: float) -> float:
    """Return the value of following each option to its landmark from `state`, or −inf if there is no path.

    The policy's true value is higher, since it interrupts an option when a later landmark is better.
    """
    reward, discount = get_path_model(landmarks, plan, state)
    return reward + discount * goal_value if plan.search.labels[state].cost < np.inf else -np.inf


@jit_inline
def get_path_model(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int) -> tuple[float, float]:
    """Return the reward and discount of the path from `state` to the goal. Both are 0 if there is no path."""
    label = plan.search.labels[state]
    if _is_refined(landmarks, plan, state):
        estimate = plan.refinement.estimates[label.rank]
        return float(estimate.reward), float(estimate.discount)
    return float(label.reward), float(label.discount)


@jit_inline
def get_next_landmark(plan: GoalPlan, state: int) -> int:
    """Return the node that `state` targets. In the goal's level 0 region, that is the next state."""
    return int(plan.search.labels[state].parent)


@jit_inline
def is_following_option(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int) -> bool:
    """Return whether the planned action at `state` is that of an option to a landmark."""
    return bool(get_next_landmark(plan, state) >= landmarks.first_node[1])


@jit_inline
def get_option_action(landmarks: LandmarkHierarchy, state: int, landmark: int) -> int:
    """Return the action at `state` of the option to `landmark`, or NONE if the option cannot start there.

    Reading a policy is not a look-ahead. So an agent without budget can follow its last option until `plan_for_state`
    completes.
    """
    models, first_model = landmarks.options
    for index in range(first_model[state], first_model[state + 1]):
        if models[index].node == landmark:
            return int(models[index].action)
    return NONE


@jit_inline
def _is_refined(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int) -> bool:
    is_near_goal = plan.status.level == 0 or plan.search.labels[state].rank < plan.status.region_size
    return bool(
        landmarks.transitions.is_stochastic and is_near_goal and not should_solve_goal_region(landmarks.transitions)
    )


@jit_inline
def _extend_path(landmarks: LandmarkHierarchy, option: Any, cost: float) -> float:
    """Return the cost of following `option` to a landmark from which the goal has `cost`."""
    return float(option.cost + (option.discount if uses_expected_values(landmarks.transitions) else 1.0) * cost)


@jit_inline
def _settle_next_dependency(landmarks: LandmarkHierarchy, plan: GoalPlan, state: int, look_ahead_limit: int) -> None:
    """Settle `state`, or else a landmark on whose value it depends."""
    search, node, level = plan.search, int(state), 0
    while plan.status.level > level:
        dependency = _find_unsettled_landmark(landmarks, search, node)
        if dependency == NONE:
            _select_option(landmarks, plan, node)
            return
        node, level = dependency, level + 1
    while plan.status.level <= level and not is_settled(search, node) and search.status.look_aheads < look_ahead_limit:
        _advance_search(landmarks, plan)


@jit_inline
def _find_unsettled_landmark(landmarks: LandmarkHierarchy, search: DijkstraState, node: int) -> int:
    models, first_model = landmarks.options
    for index in range(first_model[node], first_model[node + 1]):
        if not is_settled(search, models[index].node):
            return int(models[index].node)
    return NONE


@jit_helper
def _select_option(landmarks: LandmarkHierarchy, plan: GoalPlan, node: int) -> None:
    """Label `node` with the option that minimizes its own cost plus that of its landmark.

    After a deterministic step along the best option, no option that was worse before the step can be better. So only
    that option and the newly available ones are evaluated, with the same result as evaluating all.
    """
    search, status = plan.search, plan.status
    models, first_model = landmarks.options
    last_state = status.last_state if node == status.next_state else NONE
    last_landmark = search.labels[last_state].parent if last_state != NONE else NONE
    is_continuing = last_state != NONE and landmarks.node_states[last_landmark] != node

    label, best_option_cost, next_state = search.labels[node], 0.0, NONE
    uses_values = uses_expected_values(landmarks.transitions)
    is_in_goal_region = should_solve_goal_region(landmarks.transitions) and label.stamp == search.status.stamp
    if not is_in_goal_region:
        label.cost, label.reward, label.discount, label.parent, label.action = np.inf, 0.0, 0.0, NONE, NONE
    for index in range(first_model[node], first_model[node + 1]):
        option = models[index]
        if (
            is_continuing
            and option.node != last_landmark
            and get_option_action(landmarks, last_state, option.node) != NONE
        ):
            continue
        search.status.look_aheads += 1
        landmark = search.labels[option.node]
        cost = _extend_path(landmarks, option, landmark.cost)
        if uses_values and cost == 0:  # the gain has underflowed
            continue
        margin = COST_TIE_TOLERANCE * abs(cost)
        # Break ties by the longest option, which constrains the path least.
        wins_tie = cost - margin < label.cost and option.cost > best_option_cost
        if cost + margin < label.cost or wins_tie:
            label.cost, best_option_cost, next_state = cost, option.cost, option.via
            label.reward = option.reward + option.discount * landmark.reward
            label.discount = option.discount * landmark.discount
            label.parent, label.action = option.node, option.action
    mark_settled(search, node)
    if node < landmarks.first_node[1] and not (landmarks.transitions.is_stochastic or uses_values):
        status.last_state, status.next_state = node, next_state


@jit_helper
def _advance_search(landmarks: LandmarkHierarchy, plan: GoalPlan) -> None:
    """Settle one node, back up one state of the goal's region, or ascend one level."""
    search, status = plan.search, plan.status
    has_reached_size = search.status.settled_count - status.first_rank >= landmarks.goal_reach[status.level]
    if search.status.heap_size and not (has_reached_size and status.landmark_count >= MIN_ROOT_COUNT):
        node = _settle_next_landmark(landmarks, search) if status.level else settle_next_node(landmarks.graph, search)
        status.landmark_count += landmarks.upper_nodes[node] != NONE
        return
    if should_solve_goal_region(landmarks.transitions) and status.level == 0:
        _advance_goal_region(landmarks, plan)
        return

    search.status.heap_size = 0
    for rank in range(status.first_rank, search.status.settled_count):
        node = search.order[rank]
        if landmarks.upper_nodes[node] != NONE and node >= landmarks.first_node[status.level]:
            label = search.labels[node]
            add_root(
                search,
                landmarks.upper_nodes[node],
                _compute_root_cost(landmarks, search, node),
                label.reward,
                label.discount,
            )
    if status.level == 0:
        status.region_size = search.status.settled_count
    status.level, status.first_rank, status.landmark_count = status.level + 1, search.status.settled_count, 0


@jit_inline
def _compute_root_cost(landmarks: LandmarkHierarchy, search: DijkstraState, node: int) -> float:
    """Return the cost with which the settled `node` starts the next level's search: with baselines, minus its gain."""
    label, baselines, goal = search.labels[node], landmarks.transitions.baselines, search.order[0]
    if not uses_expected_values(landmarks.transitions):
        return float(label.cost)
    goal_value = baselines.no_goal_values[goal] + baselines.goal_gains[goal]
    return float(baselines.no_goal_values[node] - label.reward - label.discount * goal_value)


@jit_inline
def _settle_next_landmark(landmarks: LandmarkHierarchy, search: DijkstraState) -> int:
    edges, first_edge = landmarks.graph
    node = pop_node(search)
    for index in range(first_edge[node], first_edge[node + 1]):
        offer_path(search, node, edges[index], _extend_path(landmarks, edges[index], search.labels[node].cost), 0.0)
    return node


@jit_helper
def _advance_goal_region(landmarks: LandmarkHierarchy, plan: GoalPlan) -> None:
    """Back up one state of the goal's region. Once it is solved, its landmarks become the roots of level 1."""
    search, status, transitions = plan.search, plan.status, landmarks.transitions
    goal_gain = transitions.baselines.goal_gains[search.order[0]]
    if not status.is_refining:
        start_region_values(transitions, search, plan.refinement)
        status.is_refining = True
    if not plan.refinement.status.is_done:
        back_up_next_state(transitions, search, plan.refinement, goal_gain)
        return

    # A new stamp discards the frontier. The region's states get it back, and all but the goal are unsettled again.
    region_size = search.status.settled_count
    reset_search(search)
    for rank in range(region_size):
        state, estimate = search.order[rank], plan.refinement.estimates[rank]
        if estimate.discount > 0:
            label = search.labels[state]
            label.stamp, label.rank, label.action = search.status.stamp, NONE, estimate.action
            label.cost = estimate.cost - estimate.discount * goal_gain
            label.reward, label.discount = estimate.reward, estimate.discount
            if landmarks.upper_nodes[state] != NONE:
                add_root(search, landmarks.upper_nodes[state], label.cost, label.reward, label.discount)
    mark_settled(search, search.order[0])
    status.level, status.first_rank, status.landmark_count = 1, 1, 0
