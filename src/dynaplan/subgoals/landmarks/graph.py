"""A graph whose edges hold option models, and an incremental Dijkstra search backwards from its roots."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaplan.core.arrays import IntArray, RecordArray, make_record, make_record_array, make_record_dtype
from dynaplan.core.jit import jit_entry_point, jit_helper, jit_inline
from dynaplan.core.saving import stored_as

NONE = -1
COST_TIE_TOLERANCE = 1e-12
"""Path costs tie if their relative difference is below this."""

EDGE = make_record_dtype(
    cost="f8",  # strictly positive, except in the options of `region_values`
    reward="f8",  # the expected discounted reward
    discount="f8",  # the discount at arrival, times the probability of arrival
    node="i4",  # the endpoint that the edges are not grouped by
    action="i4",  # the first action, if the origin is a state
    via="i4",  # for an option: the next node on its shortest path
)
LABEL = make_record_dtype(
    cost="f8",  # cost, reward and discount are those of the best known path from the node to a root
    reward="f8",
    discount="f8",
    path_count="f8",  # the number of paths with that cost
    stamp="i8",  # the label is valid only in the search with this stamp
    parent="i4",  # the next node on the path
    action="i4",
    rank="i4",  # the index in `DijkstraState.order`, or NONE until the node is settled
    heap_index="i4",  # valid until the node is settled
)
LABEL = stored_as(path_count="ways", heap_index="place")(LABEL)
HEAP_ENTRY = make_record_dtype(priority="f8", node="i8")
SEARCH_STATUS = stored_as(heap_size="waiting", settled_count="settled")(
    make_record_dtype(stamp="i8", heap_size="i8", settled_count="i8", look_aheads="i8")
)


class ReverseGraph(NamedTuple):
    """A directed graph in compressed sparse form, indexed by the target of each edge."""

    edges: RecordArray
    """EDGE records, grouped by target node. The field `node` is the origin."""
    first_edge: IntArray
    """The offset of each node's incoming edges, of shape (nodes + 1,)."""


class DijkstraState(NamedTuple):
    """The buffers of a search. They are reused without clearing: `status.stamp` identifies the valid labels."""

    labels: RecordArray
    heap: RecordArray
    """A binary min-heap of the open nodes, in entries 1 to `status.heap_size`."""
    order: IntArray
    """The settled nodes, in order of increasing cost."""
    status: Any
    """A SEARCH_STATUS record. `look_aheads` counts the relaxed edges of all searches."""


def build_graph(
    node_count: int, origins: ArrayLike, targets: ArrayLike, cost: ArrayLike, reward: ArrayLike, discount: ArrayLike
) -> ReverseGraph:
    """Return the graph of an edge list. Each argument after `node_count` has one value per edge, or is a scalar."""
    targets = np.asarray(targets, np.int32)
    edges = make_record_array(
        len(targets), EDGE, node=origins, cost=cost, reward=reward, discount=discount, action=NONE
    )
    return ReverseGraph(*group_edges(node_count, [(targets, edges)]))


def group_edges(node_count: int, batches: list[tuple[IntArray, RecordArray]]) -> tuple[RecordArray, IntArray]:
    """Counting-sort `batches` of (keys, edges) by key. Returns the edges, and the offset of each key's edges."""
    offsets = np.zeros(node_count + 1, np.int64)
    for keys, _ in batches:
        offsets[1:] += np.bincount(keys, minlength=node_count)
    offsets = np.cumsum(offsets)
    sorted_edges, next_indices = np.zeros(offsets[-1], EDGE), offsets.copy()
    for keys, edges in batches:
        _scatter_edges(keys, edges, sorted_edges, next_indices)
    return sorted_edges, offsets


@jit_entry_point
def _scatter_edges(keys: IntArray, edges: RecordArray, sorted_edges: RecordArray, next_indices: IntArray) -> None:
    for index in range(len(keys)):
        sorted_edges[next_indices[keys[index]]] = edges[index]
        next_indices[keys[index]] += 1


def get_edge_targets(graph: ReverseGraph) -> IntArray:
    """Return the target node of each edge."""
    return np.repeat(np.arange(len(graph.first_edge) - 1, dtype=np.int32), np.diff(graph.first_edge))


def make_search(node_count: int) -> DijkstraState:
    return DijkstraState(
        make_record_array(node_count, LABEL),
        make_record_array(node_count + 1, HEAP_ENTRY),
        np.zeros(node_count, np.int32),
        make_record(SEARCH_STATUS),
    )


@jit_inline
def reset_search(search: DijkstraState) -> None:
    """Invalidate every label, in constant time."""
    search.status.stamp += 1
    search.status.heap_size = 0
    search.status.settled_count = 0


@jit_inline
def is_settled(search: DijkstraState, node: int) -> bool:
    label = search.labels[node]
    return bool(label.stamp == search.status.stamp and label.rank != NONE)


@jit_helper
def add_root(search: DijkstraState, node: int, cost: float, reward: float, discount: float) -> None:
    """Add the unvisited `node` as a source of the search. A goal has `cost` 0, `reward` 0 and `discount` 1."""
    label = search.labels[node]
    _open_label(search, label)
    label.cost, label.reward, label.discount = cost, reward, discount
    label.parent, label.action, label.path_count = NONE, NONE, 1.0
    _sift_up(search, label.heap_index, node, cost)


@jit_helper
def settle_next_node(graph: ReverseGraph, search: DijkstraState) -> int:
    """Settle the open node of minimum cost, relax its incoming edges, and return it. The heap must not be empty."""
    node = pop_node(search)
    for index in range(graph.first_edge[node], graph.first_edge[node + 1]):
        relax_edge(search, node, graph.edges[index], 0.0)
    return node


@jit_inline
def relax_edge(search: DijkstraState, node: int, edge: Any, heuristic: float) -> None:
    """Update the origin of `edge` if its path through `node` is better. `heuristic` is A*'s remaining cost, or 0."""
    offer_path(search, node, edge, edge.cost + search.labels[node].cost, heuristic)


@jit_inline
def offer_path(search: DijkstraState, node: int, edge: Any, cost: float, heuristic: float) -> None:
    """Update the origin of `edge` if `cost`, that of its path through `node`, is lower. It is one look-ahead."""
    search.status.look_aheads += 1
    label, origin = search.labels[node], search.labels[edge.node]
    if origin.stamp != search.status.stamp:
        _open_label(search, origin)
    elif origin.rank != NONE:
        return
    margin = COST_TIE_TOLERANCE * abs(cost)
    if cost + margin < origin.cost:
        origin.cost, origin.path_count = cost, label.path_count
        _sift_up(search, origin.heap_index, edge.node, cost + heuristic)
    elif cost - margin <= origin.cost and origin.parent != NONE:
        # Break ties by the parent with more shortest paths, so that an interrupted option loses least.
        origin.path_count += label.path_count
        if label.path_count <= search.labels[origin.parent].path_count:
            return
    else:
        return
    origin.reward = edge.reward + edge.discount * label.reward
    origin.discount = edge.discount * label.discount
    origin.parent, origin.action = node, edge.action


@jit_inline
def pop_node(search: DijkstraState) -> int:
    """Remove the node of minimum priority from the heap, mark it as settled, and return it."""
    heap, status = search.heap, search.status
    min_node = heap[1].node
    node, priority = heap[status.heap_size].node, heap[status.heap_size].priority
    status.heap_size -= 1
    index = 1
    while 2 * index <= status.heap_size:
        child = 2 * index
        if child < status.heap_size and heap[child + 1].priority < heap[child].priority:
            child += 1
        if heap[child].priority >= priority:
            break
        _set_heap_entry(search, index, heap[child].node, heap[child].priority)
        index = child
    _set_heap_entry(search, index, node, priority)
    mark_settled(search, min_node)
    return int(min_node)


@jit_helper
def discard_next_node(search: DijkstraState) -> None:
    """Remove the node of minimum priority from the heap, and mark it as unvisited."""
    node = pop_node(search)
    search.labels[node].stamp = NONE
    search.status.settled_count -= 1


@jit_inline
def reinsert_entry(search: DijkstraState, index: int, priority: float) -> None:
    """Set the `priority` of heap entry `index`. Calls for every index in order, from 1, rebuild the heap."""
    _sift_up(search, index, search.heap[index].node, priority)


@jit_inline
def mark_settled(search: DijkstraState, node: int) -> None:
    status = search.status
    search.labels[node].stamp, search.labels[node].rank = status.stamp, status.settled_count
    search.order[status.settled_count] = node
    status.settled_count += 1


@jit_inline
def _open_label(search: DijkstraState, label: Any) -> None:
    search.status.heap_size += 1
    label.stamp, label.rank, label.heap_index, label.cost = search.status.stamp, NONE, search.status.heap_size, np.inf


@jit_inline
def _sift_up(search: DijkstraState, start: int, node: int, priority: float) -> None:
    heap, index = search.heap, int(start)
    while index > 1 and heap[index >> 1].priority > priority:
        _set_heap_entry(search, index, heap[index >> 1].node, heap[index >> 1].priority)
        index >>= 1
    _set_heap_entry(search, index, node, priority)


@jit_inline
def _set_heap_entry(search: DijkstraState, index: int, node: int, priority: float) -> None:
    search.heap[index].node, search.heap[index].priority = node, priority
    search.labels[node].heap_index = index
