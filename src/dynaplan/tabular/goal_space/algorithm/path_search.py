"""Paths to exploration targets, found by Dijkstra's search backwards through the current model.

The search is spread over as many steps as its look-aheads require. If its queue empties before it reaches the agent's
state, it receives another destination and keeps its settled states, which the agent may still enter.
"""

from typing import Any, NamedTuple

from dynaplan.core.arrays import RecordArray, make_record, make_record_array, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.subgoals.landmarks import graph
from dynaplan.subgoals.landmarks.graph import EDGE, DijkstraState, make_search
from dynaplan.tabular.goal_space.algorithm.shared_state import (
    SharedState,
    compute_excess_cost,
    get_remaining_budget,
    get_reward_and_discount,
    is_outcome_active,
)
from dynaplan.tabular.models.primitive_model import NONE, get_outcome_probability

PATH_STATUS_DTYPE = stored_as(outcome_index="arrival")(make_record_dtype(node="i8", outcome_index="i8"))
"""The last settled state, and the next of its incoming outcomes to relax."""


@stored_as(edge_buffer="edge")
class ExplorationPath(NamedTuple):
    search: DijkstraState
    edge_buffer: RecordArray
    """One preallocated record for the edge being relaxed."""
    status: Any


def make_exploration_path(state_count: int) -> ExplorationPath:
    return ExplorationPath(
        make_search(state_count), make_record_array(1, EDGE), make_record(PATH_STATUS_DTYPE, outcome_index=NONE)
    )


@jit_inline
def reset_search(path: ExplorationPath) -> None:
    graph.reset_search(path.search)
    path.status.outcome_index = NONE


@jit_inline
def is_searching(path: ExplorationPath) -> bool:
    return bool(path.search.status.heap_size or path.status.outcome_index != NONE)


@jit_inline
def add_destination(path: ExplorationPath, state: int) -> None:
    """Add `state` as a root of the search. Requires `not is_searching(path)`."""
    if not graph.is_settled(path.search, state):
        graph.add_root(path.search, state, 0.0, 0.0, 1.0)


@jit_inline
def has_path(path: ExplorationPath, state: int) -> bool:
    return graph.is_settled(path.search, state)


@jit_inline
def get_path_action(path: ExplorationPath, state: int) -> int:
    """Return the path's action in `state`, or NONE at a destination. Requires `has_path(path, state)`."""
    return int(path.search.labels[state].action)


@jit_helper
def advance_search(shared: SharedState, path: ExplorationPath, state: int) -> None:
    """Continue the search until `state` has a path, the queue is empty, or this step's budget is spent."""
    model, status, edge = shared.model, path.status, path.edge_buffer[0]
    while not has_path(path, state) and is_searching(path) and get_remaining_budget(shared) > 0:
        if status.outcome_index == NONE:
            status.node = graph.pop_node(path.search)
            status.outcome_index = model.first_incoming[status.node]
            continue
        outcome = model.outcomes[status.outcome_index]
        is_nonterminal = get_reward_and_discount(shared, outcome)[1] > 0
        if is_nonterminal and is_outcome_active(shared, status.outcome_index) and not has_path(path, outcome.state):
            # As in landmark graphs, the cost assumes that the action is repeated until the intended outcome occurs.
            probability = get_outcome_probability(model, model.pairs[outcome.state, outcome.action], outcome)
            excess_cost = compute_excess_cost(shared, outcome.state, outcome.action)
            edge.cost = (shared.status.reward_scale + excess_cost) / probability
            edge.node, edge.action = outcome.state, outcome.action
            graph.relax_edge(path.search, status.node, edge, 0.0)
            shared.status.look_aheads += 1
        status.outcome_index = outcome.next_arrival
