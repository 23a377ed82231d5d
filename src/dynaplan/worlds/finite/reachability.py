"""Reachability with nonzero probability between the states of a finite MDP."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.worlds.finite.mdp import Mdp


class Reachability:
    """Directed reachability queries. If walls change, a state counts as reachable only if it is in every layout."""

    def __init__(self, mdp: Mdp) -> None:
        from scipy.sparse import csgraph

        self._graphs = [_build_adjacency_matrix(mdp, layout) for layout in range(1 + len(mdp.layout_change_steps))]
        self._component_labels = [csgraph.connected_components(graph, connection="strong")[1] for graph in self._graphs]

    def get_component(self, state: int) -> tuple[int, ...]:
        """Return the label of the strongly connected component of `state` in each layout."""
        return tuple([int(labels[state]) for labels in self._component_labels])

    def find_reachable_states(self, starts: IntArray) -> BoolArray:
        """Return the mask of states that are reachable from one of `starts`."""
        return np.asarray(np.all([np.isfinite(_compute_distances(graph, starts)) for graph in self._graphs], axis=0))

    def find_coreachable_states(self, goals: IntArray) -> BoolArray:
        """Return the mask of states from which one of `goals` is reachable."""
        return np.asarray(np.all([np.isfinite(_compute_distances(graph.T, goals)) for graph in self._graphs], axis=0))

    def estimate_max_distance(self, starts: IntArray, goals: IntArray, sampled_goals: Sequence[int]) -> float:
        """Estimate the maximum distance from one of `starts` to one of `goals`, in moves, by a double sweep.

        For each of `sampled_goals`, it finds the farthest start, and then the farthest goal from that start.
        """
        max_distance = 0.0
        for graph in self._graphs:
            for goal in sampled_goals:
                start, _ = _find_farthest_state(starts, _compute_distances(graph.T, goal))
                max_distance = max(max_distance, _find_farthest_state(goals, _compute_distances(graph, start))[1])
        return max_distance


def find_visitable_states(mdp: Mdp) -> BoolArray:
    """Return the mask of states that an episode can start in or enter within its time limit, in every layout.

    It includes the states that terminal outcomes enter.
    """
    is_visitable = np.ones(mdp.state_count, bool)
    for layout in range(1 + len(mdp.layout_change_steps)):
        distances = _compute_distances(_build_adjacency_matrix(mdp, layout), mdp.start_states)
        offsets = _get_state_offsets(mdp, layout)
        is_possible = np.repeat(distances < (mdp.episode_limit or np.inf), np.diff(offsets))
        next_states = mdp.outcomes["next_state"][offsets[0] : offsets[-1]][is_possible]
        is_visitable &= np.isin(np.arange(mdp.state_count), np.concatenate([mdp.start_states, next_states]))
    return is_visitable


def _get_state_offsets(mdp: Mdp, layout: int) -> IntArray:
    """Return the index in `mdp.outcomes` of each state's first outcome in `layout`, followed by the end of the last."""
    return mdp.outcome_offsets[:: mdp.action_count][layout * mdp.state_count : (layout + 1) * mdp.state_count + 1]


def _build_adjacency_matrix(mdp: Mdp, layout: int) -> Any:
    """Return the sparse (state, state) matrix of `layout`.

    A terminal outcome is an edge only if its next state has no actions, so that no path continues past it.
    """
    from scipy import sparse

    offsets = _get_state_offsets(mdp, layout)
    outcomes, outcome_counts = mdp.outcomes[offsets[0] : offsets[-1]], np.diff(offsets)
    is_edge = ~outcomes["terminal"] | (outcome_counts[outcomes["next_state"]] == 0)
    indices = outcomes["next_state"].astype(np.int32), (offsets - offsets[0]).astype(np.int32)
    graph = sparse.csr_array((is_edge.astype(float), *indices), shape=(mdp.state_count, mdp.state_count))
    graph.sum_duplicates()  # SciPy's connected_components gives wrong strong components with duplicate entries
    graph.eliminate_zeros()
    return graph


def _compute_distances(graph: Any, sources: IntArray | int) -> FloatArray:
    """Return the number of edges from the nearest of `sources` to each state, or inf if it is unreachable."""
    from scipy.sparse import csgraph

    return np.asarray(csgraph.dijkstra(graph, indices=sources, min_only=True, unweighted=True))


def _find_farthest_state(states: IntArray, distances: FloatArray) -> tuple[int, float]:
    """Return the one of `states` with the largest finite entry in `distances`, and that entry (−1 if there is none)."""
    finite_distances = np.nan_to_num(distances[states], posinf=-1)
    return int(states[finite_distances.argmax()]), float(finite_distances.max())
