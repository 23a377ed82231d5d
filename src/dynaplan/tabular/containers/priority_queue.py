"""The priority queue of prioritized sweeping: an indexed binary max-heap that holds each item at most once."""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray, RecordArray, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.tabular.containers.resizing import double_capacity

HEAP_ENTRY_DTYPE = make_record_dtype(priority="f8", item="i8")


@stored_as(heap_indices="places")
class IndexedPriorityQueue(NamedTuple):
    heap: RecordArray
    """`HEAP_ENTRY_DTYPE` records, from index 1. The `item` field of record 0 holds the number of entries."""
    heap_indices: IntArray
    """Shape (items,): the index of each item in `heap`, or 0 if it is not queued."""


def make_queue(item_count: int) -> IndexedPriorityQueue:
    """Return an empty queue for the items in [0, `item_count`)."""
    return IndexedPriorityQueue(np.zeros(item_count + 1, HEAP_ENTRY_DTYPE), np.zeros(item_count, np.int32))


def double_queue_capacity(queue: IndexedPriorityQueue) -> IndexedPriorityQueue:
    """Return a queue with the same entries, for twice as many items."""
    return IndexedPriorityQueue(double_capacity(queue.heap), double_capacity(queue.heap_indices))


def get_queued_entries(queue: IndexedPriorityQueue) -> RecordArray:
    """Return a view of the queued entries, in heap order."""
    return queue.heap[1 : 1 + queue.heap["item"][0]]


@jit_inline
def get_size(queue: IndexedPriorityQueue) -> int:
    return int(queue.heap[0].item)


@jit_inline
def clear_queue(queue: IndexedPriorityQueue) -> None:
    for index in range(1, 1 + get_size(queue)):
        queue.heap_indices[queue.heap[index].item] = 0
    queue.heap[0].item = 0


@jit_helper
def increase_priority(queue: IndexedPriorityQueue, item: int, increment: float) -> None:
    """Add `increment` to the priority of `item`. An item that is not queued is inserted with that priority."""
    heap, index, priority = queue.heap, np.int64(queue.heap_indices[item]), increment
    if index == 0:
        index = heap[0].item = heap[0].item + 1
    else:
        priority += heap[index].priority
    while index > 1 and heap[index >> 1].priority < priority:
        parent = index >> 1
        _set_entry(queue, index, heap[parent].item, heap[parent].priority)
        index = parent
    _set_entry(queue, index, item, priority)


@jit_helper
def pop_max(queue: IndexedPriorityQueue) -> int:
    """Remove and return the item with the highest priority. `queue` must not be empty."""
    heap = queue.heap
    top_item, last_index = heap[1].item, heap[0].item
    heap[0].item = last_index - 1

    # Move the last entry to the root, and sift it down.
    item, priority, index = heap[last_index].item, heap[last_index].priority, 1
    while 2 * index < last_index:
        child = 2 * index
        is_right_higher = child + 1 < last_index and heap[child + 1].priority > heap[child].priority
        child += is_right_higher
        if heap[child].priority <= priority:
            break
        _set_entry(queue, index, heap[child].item, heap[child].priority)
        index = child
    _set_entry(queue, index, item, priority)
    queue.heap_indices[top_item] = 0
    return int(top_item)


@jit_inline
def _set_entry(queue: IndexedPriorityQueue, index: "int | np.int64", item: int, priority: float) -> None:
    queue.heap[index].item = item
    queue.heap[index].priority = priority
    queue.heap_indices[item] = index
