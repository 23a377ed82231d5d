"""Landmark selection: nodes in order of approximate betweenness centrality, subject to a minimum spacing."""

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.jit import jit_entry_point
from dynaplan.subgoals.landmarks.graph import (
    NONE,
    DijkstraState,
    ReverseGraph,
    add_root,
    reset_search,
    settle_next_node,
)


def select_landmarks(
    graph: ReverseGraph, search: DijkstraState, spacing: int, sample_count: int, path_graph: ReverseGraph | None = None
) -> IntArray:
    """Return sorted landmarks such that every node is among the `spacing` nearest nodes of one of them.

    Centrality is estimated from the shortest-path trees of `sample_count` roots. Central nodes are preferred, so
    landmarks fall on doorways and other bottlenecks, where a path through them is still optimal. The trees are those
    of `path_graph`, if its costs differ from the distances of `graph`.
    """
    node_count = len(graph.first_edge) - 1
    can_leave = np.bincount(graph.edges["node"], minlength=node_count) > 0
    candidates = np.flatnonzero(can_leave & (np.diff(graph.first_edge) > 0))
    candidates = np.random.default_rng(0).permutation(candidates)
    centrality = np.zeros(node_count)
    for root in candidates[:sample_count]:
        # The square root favours a node that is central for every root over one that is very central for one root.
        centrality += np.sqrt(_count_descendants(path_graph or graph, search, root))
    ranked_candidates = candidates[np.argsort(-centrality[candidates], kind="stable")]
    return np.sort(select_covering_nodes(graph, search, ranked_candidates, spacing, np.zeros(node_count, np.bool_)))


@jit_entry_point
def _count_descendants(graph: ReverseGraph, search: DijkstraState, root: int) -> FloatArray:
    """Return each node's number of descendants in the shortest-path tree of `root`. The root itself has 0."""
    reset_search(search)
    add_root(search, root, 0.0, 0.0, 1.0)
    while search.status.heap_size:
        settle_next_node(graph, search)
    descendant_counts = np.zeros(len(graph.first_edge) - 1)
    for rank in range(search.status.settled_count - 1, 0, -1):
        node = search.order[rank]
        descendant_counts[search.labels[node].parent] += descendant_counts[node] + 1
    descendant_counts[root] = 0
    return descendant_counts


@jit_entry_point
def select_covering_nodes(
    graph: ReverseGraph, search: DijkstraState, candidates: IntArray, spacing: int, is_covered: BoolArray
) -> IntArray:
    """Greedily select each uncovered node of `candidates`, and mark its `spacing` nearest in `is_covered`."""
    selected, count = np.empty_like(candidates), 0
    for node in candidates:
        if not is_covered[node]:
            selected[count] = node
            count += 1
            reset_search(search)
            add_root(search, node, 0.0, 0.0, 1.0)
            while search.status.heap_size and search.status.settled_count < spacing:
                is_covered[settle_next_node(graph, search)] = True
    return selected[:count]


@jit_entry_point
def find_nearest_landmarks(graph: ReverseGraph, search: DijkstraState, landmarks: IntArray) -> IntArray:
    """Return each node's landmark of minimum cost, or NONE. The nodes with the same landmark are its *cell*."""
    nearest = np.full(len(graph.first_edge) - 1, NONE, np.int32)
    reset_search(search)
    for landmark in landmarks:
        add_root(search, landmark, 0.0, 0.0, 1.0)
    while search.status.heap_size:
        node = settle_next_node(graph, search)
        parent = search.labels[node].parent
        nearest[node] = node if parent == NONE else nearest[parent]
    return nearest
