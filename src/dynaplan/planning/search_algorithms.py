"""Lazy backward searches from a goal, over states or over landmarks."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from dynaplan.core import saving
from dynaplan.core.jit import Box, jit_entry_point, jit_inline, make_box
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.subgoals.landmarks import goal_search
from dynaplan.subgoals.landmarks.graph import (
    NONE,
    DijkstraState,
    ReverseGraph,
    add_root,
    is_settled,
    make_search,
    pop_node,
    reinsert_entry,
    relax_edge,
    reset_search,
    settle_next_node,
)
from dynaplan.subgoals.landmarks.hierarchy import LandmarkHierarchy

DEPTH_FIRST_SCALE = 1 + 1e-9
"""With this factor on its heuristic, A* breaks ties by the node that is nearest to the start."""
BREADTH_FIRST_SCALE = 1 - 1e-9
"""With this factor, A* settles every shortest path, so it can break ties by path count as Dijkstra's search does."""
DIAGONAL_TIE_SCALE = 4e-10
"""With stochastic transitions, A* breaks the remaining ties towards the goal's diagonals.

Most shortest paths remain there, so a slip costs least; Dijkstra's search has the same preference. The scale is less
than (DEPTH_FIRST_SCALE − 1) / 2.
"""


class PlanningAlgorithm(ABC):
    """A planning algorithm, with the buffers for one goal at a time."""

    can_avoid_goal = False
    """Whether it is correct for a goal whose value is below that of never arriving. A search is not."""
    is_complete = True
    """Whether it finds a path to the goal from every state that has one."""
    is_following_option = False
    """Whether the last action from `query_state` is that of an option."""

    @property
    @abstractmethod
    def look_aheads(self) -> int:
        """The total over all goals so far."""

    @abstractmethod
    def set_goal(self, goal: int) -> None:
        """Discard the results for the previous goal, and plan for the state `goal`."""

    @abstractmethod
    def query_state(self, state: int) -> tuple[int, float]:
        """Plan as far as `state` needs, and return its action and value, or NONE and −inf if no path is found."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, Box)}


def copy_tree[Tree](tree: Tree) -> Tree:
    """Return a writable copy of nested tuples of arrays and records. An unpickled record is read-only."""
    return saving.unflatten_arrays(tree, saving.flatten_arrays(tree))


class Dijkstra(PlanningAlgorithm):
    """Dijkstra's algorithm on the transition graph: prioritized sweeping with one backup per state."""

    def __init__(self, model: GoalFreeMdp) -> None:
        self.model = model
        self.search = make_search(model.mdp.state_count)
        self._box = make_box((model.transitions.graph, self.search))
        self._goal_value = 0.0

    @property
    def look_aheads(self) -> int:
        return int(self.search.status["look_aheads"])

    def set_goal(self, goal: int) -> None:
        self._goal_value = float(self.model.goal_values[goal])
        _start_search(self._box, goal)

    def query_state(self, state: int) -> tuple[int, float]:
        return _settle_state(self._box, state, self._goal_value, 1, 0.0, 0.0)

    def settle_within_cost(self, cost: float) -> None:
        """Settle every state whose cost to the goal is at most `cost`."""
        _settle_within_cost(self._box, cost)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, search=copy_tree(state["search"]))
        self._box = make_box((self.model.transitions.graph, self.search))


class AStar(Dijkstra):
    """A* on a grid, with the heuristic `step_cost` × Manhattan distance to the queried state.

    A query for an unsettled state, as after a slip, resumes the search with the heuristic of that state.
    """

    def __init__(self, model: GoalFreeMdp, column_count: int, step_cost: float, is_depth_first: bool = True) -> None:
        super().__init__(model)
        self._column_count = column_count
        self._step_cost = step_cost * (DEPTH_FIRST_SCALE if is_depth_first else BREADTH_FIRST_SCALE)
        self._tie_cost = step_cost * DIAGONAL_TIE_SCALE if is_depth_first and model.transitions.is_stochastic else 0.0

    def query_state(self, state: int) -> tuple[int, float]:
        return _settle_state(self._box, state, self._goal_value, self._column_count, self._step_cost, self._tie_cost)


class LandmarkSearch(PlanningAlgorithm):
    """The hierarchical search of `subgoals.landmarks.goal_search`."""

    def __init__(self, model: GoalFreeMdp, landmarks: LandmarkHierarchy) -> None:
        self.model, self._landmarks = model, landmarks
        self.is_complete = not landmarks.level_count
        # A box keeps arrays alive but not records, so this object must reference the plan too.
        self._plan = goal_search.make_plan(landmarks)
        self._box = make_box((landmarks, self._plan))
        self._goal_value = 0.0

    @property
    def look_aheads(self) -> int:
        return int(self._plan.search.status["look_aheads"])

    def set_goal(self, goal: int) -> None:
        self._goal_value = float(self.model.goal_values[goal])
        _set_goal(self._box, goal)

    def query_state(self, state: int) -> tuple[int, float]:
        action, value, self.is_following_option = _query_landmark_plan(self._box, state, self._goal_value)
        return action, value

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _plan=copy_tree(state["_plan"]))
        self._box = make_box((self._landmarks, self._plan))


@jit_entry_point
def _start_search(box: Box[tuple[ReverseGraph, DijkstraState]], goal: int) -> None:
    reset_search(box.content[1])
    add_root(box.content[1], goal, 0.0, 0.0, 1.0)


@jit_entry_point
def _settle_state(
    box: Box[tuple[ReverseGraph, DijkstraState]],
    state: int,
    goal_value: float,
    column_count: int,
    step_cost: float,
    tie_cost: float,
) -> tuple[int, float]:
    """Search until `state` is settled, and return its action and value. With a positive `step_cost`, this is A*."""
    (edges, first_edge), search = box.content
    goal = search.order[0] if search.status.settled_count else search.heap[1].node
    if step_cost and not is_settled(search, state):
        for index in range(1, search.status.heap_size + 1):
            node = search.heap[index].node
            heuristic = _estimate_cost(node, state, goal, column_count, step_cost, tie_cost)
            reinsert_entry(search, index, search.labels[node].cost + heuristic)
    while search.status.heap_size and not is_settled(search, state):
        node = pop_node(search)
        for index in range(first_edge[node], first_edge[node + 1]):
            edge = edges[index]
            heuristic = _estimate_cost(edge.node, state, goal, column_count, step_cost, tie_cost) if step_cost else 0.0
            relax_edge(search, node, edge, heuristic)
    if not is_settled(search, state):
        return NONE, -np.inf
    label = search.labels[state]
    return int(label.action), label.reward + label.discount * goal_value


@jit_inline
def _estimate_cost(node: int, start: int, goal: int, column_count: int, step_cost: float, tie_cost: float) -> float:
    """Return A*'s heuristic for the path from `start` to `node`, plus `tie_cost` for each cell off a diagonal."""
    row, column = node // column_count, node % column_count
    distance = abs(row - start // column_count) + abs(column - start % column_count)
    off_diagonal = abs(abs(row - goal // column_count) - abs(column - goal % column_count))
    return step_cost * distance + tie_cost * off_diagonal


@jit_entry_point
def _settle_within_cost(box: Box[tuple[ReverseGraph, DijkstraState]], cost: float) -> None:
    graph, search = box.content
    while search.status.heap_size and search.heap[1].priority <= cost:
        settle_next_node(graph, search)


@jit_entry_point
def _set_goal(box: Box[tuple[LandmarkHierarchy, goal_search.GoalPlan]], goal: int) -> None:
    goal_search.set_goal(box.content[1], goal)


@jit_entry_point
def _query_landmark_plan(
    box: Box[tuple[LandmarkHierarchy, goal_search.GoalPlan]], state: int, goal_value: float
) -> tuple[int, float, bool]:
    landmarks, plan = box.content
    goal_search.plan_for_state(landmarks, plan, state, goal_search.UNLIMITED_BUDGET)
    action = goal_search.get_planned_action(landmarks, plan, state)
    value = goal_search.get_planned_value(landmarks, plan, state, goal_value)
    return action, value, goal_search.is_following_option(landmarks, plan, state)
