"""Routes over the landmark graph to a set of roots: by Dijkstra's search, or by expected cost if edges have risks."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.jit import jit_entry_point
from dynaplan.subgoals.landmarks.graph import (
    NONE,
    DijkstraState,
    ReverseGraph,
    add_root,
    build_graph,
    make_search,
    reset_search,
    settle_next_node,
)
from dynaplan.subgoals.landmarks.outcomes import build_outcome_graph, evaluate_option_policy, solve_expected_values

FAILURE_COST = 10_000
"""The cost in steps of never reaching a root, beyond that of the longest route. A risk of 1% justifies 100 steps."""
COST_TOLERANCE = 1e-6


class LandmarkEdges(NamedTuple):
    """Arrays of shape (landmark, edge). `target` indexes the nodes: the landmarks, then the goals."""

    target: IntArray
    cost: FloatArray
    """In steps; inf for a missing edge."""
    reward: FloatArray
    discount: FloatArray
    risk: FloatArray
    """The probability that the option is diverted before it reaches `target`. It is 1 if the option seeks a jump."""
    risk_cell: IntArray
    """The cell whose distribution of outcomes applies to a diverted option."""


class RouteRoots(NamedTuple):
    """The nodes at which a route may end."""

    node: IntArray
    cost: FloatArray
    """The initial cost of each root, in steps. It is higher for less valuable roots."""
    value: FloatArray


class ShortestRoutes(NamedTuple):
    """The lowest-cost route from each node to a root. All fields but the last have shape (node_count,)."""

    cost: FloatArray
    """In steps; inf if no root is reachable."""
    value: FloatArray
    """The subgoal value: the route's discounted reward plus its root's discounted value, or −inf without a route."""
    is_root: BoolArray
    costs_to_go: FloatArray
    """Shape (landmark, edge): the expected `cost` of the node at which the edge's option ends."""


def find_routes(node_count: int, edges: LandmarkEdges, roots: RouteRoots) -> ShortestRoutes:
    """Return the routes that are best if every option reaches its target."""
    exists = np.isfinite(edges.cost)
    graph = build_graph(node_count, np.nonzero(exists)[0], *(column[exists] for column in edges[:4]))
    search = make_search(node_count)
    _search_from_roots(graph, search, roots.node.astype(np.int64), roots.cost.astype(float), roots.value.astype(float))
    labels = search.labels
    is_reached = labels["stamp"] == search.status["stamp"]
    costs = np.where(is_reached, labels["cost"], np.inf)
    return ShortestRoutes(
        cost=costs,
        value=np.where(is_reached, labels["reward"], -np.inf),
        is_root=is_reached & (labels["parent"] == NONE),
        costs_to_go=costs[edges.target],
    )


def find_expected_routes(
    node_count: int,
    edges: LandmarkEdges,
    roots: RouteRoots,
    end_probabilities: sparse.csr_array,
    failure_value: float,
) -> ShortestRoutes:
    """Return the routes with the lowest expected cost. A hazard, or a node without a route, costs over FAILURE_COST.

    Args:
        end_probabilities: the result of `DiversionCounts.estimate_end_probabilities`. Its row i becomes the only option
            of an extra node, `node_count` + i, at which the options with `risk_cell` i end if they are diverted.
        failure_value: the value after a hazard, and at a node without a route.
    """
    optimistic_costs = find_routes(node_count, edges, roots).cost
    failure_cost = FAILURE_COST + optimistic_costs[np.isfinite(optimistic_costs)].max(initial=0)
    exists, ends = np.isfinite(edges.cost), end_probabilities.tocoo()
    target, cost, reward, discount, risk, risk_cell = (column[exists] for column in edges)
    edge_indices, extra_count = np.arange(len(cost)), ends.shape[0]
    origins = np.concatenate([np.nonzero(exists)[0], node_count + np.arange(extra_count)])
    options = np.concatenate([edge_indices, edge_indices, len(cost) + ends.row])
    end_nodes = np.concatenate([target, node_count + risk_cell, ends.col + node_count * (ends.col == extra_count - 1)])
    probabilities = np.concatenate([1 - risk, risk, ends.data])
    hazard_probabilities = 1 - end_probabilities.sum(axis=1)

    stop_values = np.full(node_count + extra_count, -failure_cost)
    stop_values[roots.node] = -roots.cost
    rewards = -np.concatenate([cost, failure_cost * hazard_probabilities])
    graph = build_outcome_graph(len(stop_values), origins, rewards, options, end_nodes, probabilities)
    negated_costs, policy, _ = solve_expected_values(graph, stop_values, COST_TOLERANCE)
    is_root = np.isin(np.arange(len(policy)), roots.node) & (policy == NONE)

    stop_values = np.full(len(policy), failure_value, float)
    stop_values[roots.node] = np.where(is_root[roots.node], roots.value, failure_value)
    rewards = np.concatenate([reward, failure_value * hazard_probabilities])
    discounts = probabilities * np.concatenate([discount, np.ones(extra_count)])[options]
    graph = build_outcome_graph(len(policy), origins, rewards, options, end_nodes, discounts)
    values = evaluate_option_policy(graph, policy, stop_values)

    has_route = (is_root | (policy != NONE))[:node_count]
    costs_to_go = (
        -(1 - edges.risk) * negated_costs[edges.target] - edges.risk * negated_costs[node_count + edges.risk_cell]
    )
    return ShortestRoutes(
        cost=np.where(has_route, -negated_costs[:node_count], np.inf),
        value=np.where(has_route, values[:node_count], -np.inf),
        is_root=is_root[:node_count],
        costs_to_go=np.where(has_route[edges.target] | (edges.risk == 1), costs_to_go, np.inf),
    )


def find_graph_neighbours(points: FloatArray, links: IntArray, neighbour_count: int) -> tuple[IntArray, FloatArray]:
    """Return the indices and the distances of each point's nearest points along `links`, starting with itself.

    Both have shape (point, `neighbour_count`). Where fewer are reachable, the point repeats with distance inf.
    """
    origins, targets = links[links[:, 0] != links[:, 1]].T
    lengths = np.linalg.norm(points[origins] - points[targets], axis=1) + np.finfo(float).tiny
    # The search follows edges backwards, so the links are reversed.
    return _search_nearest_nodes(
        build_graph(len(points), targets, origins, lengths, 0, 1), make_search(len(points)), neighbour_count
    )


@jit_entry_point
def _search_nearest_nodes(
    graph: ReverseGraph, search: DijkstraState, neighbour_count: int
) -> tuple[IntArray, FloatArray]:
    node_count = len(search.order)
    neighbours, distances = (
        np.zeros((node_count, neighbour_count), np.int64),
        np.full((node_count, neighbour_count), np.inf),
    )
    for root in range(node_count):
        neighbours[root] = root
        reset_search(search)
        add_root(search, root, 0.0, 0.0, 1.0)
        while search.status.heap_size and search.status.settled_count < neighbour_count:
            node = settle_next_node(graph, search)
            neighbours[root, search.status.settled_count - 1] = node
            distances[root, search.status.settled_count - 1] = search.labels[node].cost
    return neighbours, distances


@jit_entry_point
def _search_from_roots(
    graph: ReverseGraph, search: DijkstraState, roots: IntArray, costs: FloatArray, values: FloatArray
) -> None:
    reset_search(search)
    for index in range(len(roots)):
        add_root(search, roots[index], costs[index], values[index], 0.0)
    while search.status.heap_size:
        settle_next_node(graph, search)
