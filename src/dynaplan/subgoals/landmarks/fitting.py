"""The options to the landmarks of one level, and the graph that these options form on the landmarks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray, RecordArray
from dynaplan.core.jit import jit_entry_point, jit_helper
from dynaplan.subgoals.landmarks.graph import (
    EDGE,
    NONE,
    DijkstraState,
    ReverseGraph,
    add_root,
    discard_next_node,
    get_edge_targets,
    group_edges,
    pop_node,
    reset_search,
    settle_next_node,
)
from dynaplan.subgoals.landmarks.placement import find_nearest_landmarks
from dynaplan.subgoals.landmarks.refinement import (
    MAX_REFINEMENT_SWEEPS,
    RefinementState,
    make_refinement,
    refine_region,
    start_refinement,
)
from dynaplan.subgoals.landmarks.region_values import back_up_next_state, start_region_values
from dynaplan.subgoals.landmarks.transitions import TransitionGraph, uses_expected_values

BATCH_SIZE = 500_000
"""The number of (node, option) models that are fitted between two progress reports."""
MAX_EXCESS_FRACTION = 1.0
"""The fraction by which the regions of a level may together exceed `reach`, to include adjacent landmarks.

Maps need less. In a random graph all cells are adjacent, so an unbounded region would be the whole graph.
"""
LOCALITY_SAMPLE_SIZE = 32
MAX_LOCAL_FRONTIER = 2 * LOCALITY_SAMPLE_SIZE + 2
"""A region is *local* if its frontier is at most this after LOCALITY_SAMPLE_SIZE nodes. On a map, all regions are."""
MAX_NONLOCAL_SWEEPS = 12
"""Most slips leave a non-local region, so further sweeps would not make its model accurate."""


class LandmarkOptions(NamedTuple):
    """The models of the options that can start at each node, in compressed sparse form."""

    models: RecordArray
    """EDGE records, grouped by start node. The field `node` is the target landmark."""
    first_model: IntArray
    """The offset of each node's models, of shape (nodes + 1,)."""


class ReusedOptions(NamedTuple):
    """The already fitted options of the first `landmark_count` landmarks. `starts` has each model's start node."""

    landmark_count: int
    starts: IntArray
    models: RecordArray


class _VoronoiCells(NamedTuple):
    landmarks: IntArray
    nearest: IntArray
    """The nearest landmark of each node."""
    members: IntArray
    """The nodes, grouped by nearest landmark."""
    first_member: IntArray
    """Indexed by a landmark's node: the offset of its cell in `members`."""
    required_by: IntArray
    """Indexed by a landmark's node: the last landmark whose region must include it."""
    excess_budget: IntArray
    """Of shape (1,): the number of nodes that the remaining regions may settle beyond their reach."""


def fit_options(
    graph: ReverseGraph,
    search: DijkstraState,
    landmarks: IntArray,
    reach: int,
    transitions: TransitionGraph,
    should_refine: bool,
    progress: Callable[[float], None],
    reused: ReusedOptions | None = None,
) -> LandmarkOptions:
    """Return one option per landmark, whose initiation set includes at least its `reach` nearest nodes.

    A model identifies its landmark by the index in `landmarks`. If `should_refine`, `graph` must be that of the
    stochastic `transitions`. If they have baselines, it must be their adjacency graph.
    """
    node_count = len(graph.first_edge) - 1
    nearest = find_nearest_landmarks(graph, search, landmarks)
    members = np.argsort(nearest, kind="stable")
    member_offsets = np.searchsorted(nearest[members], np.arange(node_count + 1))
    excess_budget = np.array([int(MAX_EXCESS_FRACTION * reach * len(landmarks))])
    cells = _VoronoiCells(landmarks, nearest, members, member_offsets, np.full(node_count, NONE), excess_budget)
    refinement = make_refinement(node_count)
    batches, fitted_count = ([(reused.starts, reused.models)], reused.landmark_count) if reused else ([], 0)
    while fitted_count < len(landmarks):
        starts, models = np.empty(BATCH_SIZE + node_count, np.int32), np.empty(BATCH_SIZE + node_count, EDGE)
        fitted_count, model_count = _fit_batch(
            graph, search, cells, reach, transitions, should_refine, refinement, fitted_count, starts, models
        )
        batches.append((starts[:model_count], models[:model_count]))
        progress(fitted_count / len(landmarks))
    return LandmarkOptions(*group_edges(node_count, batches))


@jit_entry_point
def _fit_batch(
    graph: ReverseGraph,
    search: DijkstraState,
    cells: _VoronoiCells,
    reach: int,
    transitions: TransitionGraph,
    should_refine: bool,
    refinement: RefinementState,
    fitted_count: int,
    starts: IntArray,
    models: RecordArray,
) -> tuple[int, int]:
    """Fill `starts` and `models`, and return the new `fitted_count` of landmarks and the number of models written."""
    model_count = 0
    while fitted_count < len(cells.landmarks) and model_count < BATCH_SIZE:
        is_local = _search_region(graph, search, cells, cells.landmarks[fitted_count], reach)
        start_refinement(search, refinement, search.status.settled_count)
        if uses_expected_values(transitions):
            start_region_values(transitions, search, refinement)
            while not refinement.status.is_done:
                back_up_next_state(transitions, search, refinement, transitions.baselines.landmark_gain)
        elif should_refine:
            refine_region(transitions, search, refinement, MAX_REFINEMENT_SWEEPS if is_local else MAX_NONLOCAL_SWEEPS)
        for rank in range(1, search.status.settled_count):
            estimate, model, start = refinement.estimates[rank], models[model_count], search.order[rank]
            if uses_expected_values(transitions) and estimate.discount == 0:  # giving up is better than this option
                continue
            model.cost, model.reward, model.discount = estimate.cost, estimate.reward, estimate.discount
            model.node, model.action, model.via = fitted_count, estimate.action, search.labels[start].parent
            starts[model_count] = start
            model_count += 1
        fitted_count += 1
    return fitted_count, model_count


@jit_helper
def _search_region(graph: ReverseGraph, search: DijkstraState, cells: _VoronoiCells, landmark: int, reach: int) -> bool:
    """Settle `reach` nodes, the cell of `landmark`, and the landmarks of the adjacent cells.

    The cell guarantees every node an option, and the adjacent landmarks keep the next level connected. Once
    `cells.excess_budget` is exhausted, a region has only `reach` nodes and its cell. Returns whether it is local.
    """
    members = cells.members[cells.first_member[landmark] : cells.first_member[landmark + 1]]
    cells.required_by[landmark], missing_count = landmark, len(members)
    for member in members:
        for index in range(graph.first_edge[member], graph.first_edge[member + 1]):
            neighbour = cells.nearest[graph.edges[index].node]
            missing_count += cells.required_by[neighbour] != landmark
            cells.required_by[neighbour] = landmark

    reset_search(search)
    add_root(search, landmark, 0.0, 0.0, 1.0)
    max_size, missing_member_count, is_local = reach + max(cells.excess_budget[0], 0), len(members), True
    while search.status.heap_size and (missing_count or search.status.settled_count < reach):
        node = search.heap[1].node
        if search.status.settled_count == LOCALITY_SAMPLE_SIZE:
            is_local = search.status.heap_size <= MAX_LOCAL_FRONTIER
        if search.status.settled_count >= max_size:
            if not missing_member_count:
                break
            if cells.nearest[node] != landmark:
                discard_next_node(search)
                continue
        missing_member_count -= cells.nearest[node] == landmark
        missing_count -= cells.nearest[node] == landmark or cells.required_by[node] == landmark
        # An adjacent landmark may cost more than half of all nodes, so beyond `reach` only the required cells expand.
        if search.status.settled_count < reach or cells.required_by[cells.nearest[node]] == landmark:
            settle_next_node(graph, search)
        else:
            pop_node(search)
    cells.excess_budget[0] -= max(search.status.settled_count - reach, 0)
    return is_local


def build_landmark_graph(
    landmarks: IntArray, options: LandmarkOptions, search: DijkstraState, slack: float | None
) -> ReverseGraph:
    """Return the graph of the options between `landmarks`, pruned of edges that two shorter ones can replace.

    The replacement may cost up to 1 + `slack` times as much. If `slack` is None, no edge is pruned.
    """
    offsets, counts = options.first_model[landmarks], np.diff(options.first_model)[landmarks]
    origins = np.repeat(np.arange(len(landmarks)), counts)
    edges = options.models[np.repeat(offsets - np.cumsum(counts) + counts, counts) + np.arange(len(origins))]
    targets = edges["node"].copy()
    edges["node"] = origins
    graph = ReverseGraph(*group_edges(len(landmarks), [(targets, edges)]))
    if slack is None:
        return graph
    is_required = _find_required_edges(graph, search, slack)
    return ReverseGraph(
        *group_edges(len(landmarks), [(get_edge_targets(graph)[is_required], graph.edges[is_required])])
    )


@jit_entry_point
def _find_required_edges(graph: ReverseGraph, search: DijkstraState, slack: float) -> BoolArray:
    edges, first_edge = graph
    is_required = np.ones(len(edges), np.bool_)
    edge_indices = np.full(len(first_edge) - 1, NONE)
    for target in range(len(first_edge) - 1):
        for index in range(first_edge[target], first_edge[target + 1]):
            edge_indices[edges[index].node] = index
        for outgoing in edges[first_edge[target] : first_edge[target + 1]]:
            for incoming in edges[first_edge[outgoing.node] : first_edge[outgoing.node + 1]]:
                search.status.look_aheads += 1
                direct_index = edge_indices[incoming.node]
                if direct_index >= first_edge[target]:
                    cost = edges[direct_index].cost
                    if max(incoming.cost, outgoing.cost) < cost and incoming.cost + outgoing.cost <= cost * (1 + slack):
                        is_required[direct_index] = False
    return is_required
