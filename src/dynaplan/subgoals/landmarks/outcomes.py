"""A graph of options that each have a distribution of outcomes, and its solution by expected value.

An option's model is its expected discounted reward and, for each node at which it can end, the probability of ending
there times the discount until then. That covers arrival and any other end. A hazard has no node: its reward is part of
the option's, and its probability is missing from the outcomes.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import spsolve

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.jit import jit_entry_point
from dynaplan.subgoals.landmarks.graph import NONE

VALUE_TOLERANCE = 1e-9
"""The default fraction by which a value must rise to be propagated."""


class OutcomeGraph(NamedTuple):
    """Option models in compressed sparse form, indexed both by option and by end node."""

    origins: IntArray
    """The start node of each option."""
    rewards: FloatArray
    first_outcome: IntArray
    """The offset of each option's entries in `end_nodes` and `discounts`, of shape (options + 1,)."""
    end_nodes: IntArray
    discounts: FloatArray
    first_incoming: IntArray
    """The offset of each node's entries in `incoming_options`, of shape (nodes + 1,)."""
    incoming_options: IntArray


class ExpectedValues(NamedTuple):
    values: FloatArray
    options: IntArray
    """The best option of each node, or NONE where stopping is at least as good."""
    look_aheads: int


def build_outcome_graph(
    node_count: int,
    origins: ArrayLike,
    rewards: ArrayLike,
    outcome_options: ArrayLike,
    end_nodes: ArrayLike,
    discounts: ArrayLike,
) -> OutcomeGraph:
    """Return the graph of a list of options and a list of their outcomes, in any order.

    `origins` and `rewards` have one entry per option, and the other arguments one per outcome. Outcomes with the same
    option and end node are summed.
    """
    origins = np.asarray(origins, np.int32)
    matrix = sparse.csr_array(
        (np.asarray(discounts, float), (np.asarray(outcome_options, np.int32), np.asarray(end_nodes, np.int32))),
        shape=(len(origins), node_count),
    )
    matrix.eliminate_zeros()
    columns = matrix.tocsc()
    return OutcomeGraph(
        origins, np.asarray(rewards, float), matrix.indptr, matrix.indices, matrix.data, columns.indptr, columns.indices
    )


def solve_expected_values(
    graph: OutcomeGraph, stop_values: FloatArray, tolerance: float = VALUE_TOLERANCE
) -> ExpectedValues:
    """Return the solution of V(n) = max(`stop_values`[n], max over the options of n of reward + Σ discount · V(end)).

    `stop_values` has a goal's value at its node, and elsewhere the finite value of giving up. No cycle of options may
    have an unbounded return.
    """
    values, options = np.array(stop_values, float), np.full(len(stop_values), NONE)
    return ExpectedValues(values, options, _raise_values(graph, values, options, tolerance))


def evaluate_option_policy(graph: OutcomeGraph, options: IntArray, stop_values: FloatArray) -> FloatArray:
    """Return the value of each node under `options`, which has its option, or NONE to stop with its `stop_values`.

    No cycle of `options` may be both certain and undiscounted. This is a linear solve, because prioritized sweeping
    from a lower bound takes millions of look-aheads on 100 nodes with nested cycles.
    """
    node_count, nodes = len(options), np.flatnonzero(options != NONE)
    outcomes = sparse.csr_array(
        (graph.discounts, graph.end_nodes, graph.first_outcome), shape=(len(graph.origins), node_count)
    )
    selection = sparse.csr_array((np.ones(len(nodes)), (nodes, options[nodes])), shape=outcomes.shape[::-1])
    rewards = np.where(options == NONE, stop_values, selection @ graph.rewards)
    return np.asarray(spsolve(sparse.eye_array(node_count, format="csr") - selection @ outcomes, rewards))


@jit_entry_point
def _raise_values(graph: OutcomeGraph, values: FloatArray, options: IntArray, tolerance: float) -> int:
    """Run prioritized sweeping, highest value first, and return the look-aheads."""
    queue = [(-values[node], node) for node in range(len(values))]
    heapq.heapify(queue)
    look_aheads, pending_options = 0, np.arange(len(graph.origins)).astype(graph.incoming_options.dtype)
    while True:
        for option in pending_options:
            look_aheads += 1
            value, origin = graph.rewards[option], int(np.int64(graph.origins[option]))
            for index in range(graph.first_outcome[option], graph.first_outcome[option + 1]):
                value += graph.discounts[index] * values[graph.end_nodes[index]]
            if value - tolerance * abs(value) > values[origin]:
                values[origin], options[origin] = value, option
                heapq.heappush(queue, (-value, origin))
        while queue and -queue[0][0] < values[queue[0][1]]:
            heapq.heappop(queue)
        if not queue:
            return look_aheads
        node = heapq.heappop(queue)[1]
        pending_options = graph.incoming_options[graph.first_incoming[node] : graph.first_incoming[node + 1]]
