"""The choice of one discrete state for a goal that specifies only a position, since a tabular model has one goal."""

from typing import Any

import numpy as np

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Float32Array

State = tuple[Any, ...]
"""A state begins with its position."""


class GoalStateSelector:
    """Selects among the states in the model of `agent`. This search is not charged to its planning budget."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._disconnected_states: set[State] = set()

    def select_state(self, goal: Float32Array, current_state: State) -> State:
        """Return the state at the position `goal` that is the fewest known steps from `current_state`.

        Without a known path, return any state that was entered there, or else `current_state` moved to `goal`.
        """
        from scipy.sparse import csgraph, csr_array

        position = tuple(int(value) if value.is_integer() else value for value in goal.tolist())
        moved_state, self._disconnected_states = (*position, *current_state[len(position) :]), set()
        if len(moved_state) == len(position):
            return moved_state
        states, sources, targets = self._agent.get_transition_graph()
        candidates = [index for index in np.unique(targets).tolist() if states[index][: len(position)] == position]
        if not candidates or current_state not in states:
            return states[candidates[0]] if candidates else moved_state
        graph = csr_array((np.ones(len(sources)), (sources, targets)), shape=(len(states), len(states)))
        distances = csgraph.dijkstra(graph, indices=states.index(current_state), unweighted=True)
        nearest = candidates[distances[candidates].argmin()]
        if np.isfinite(distances[nearest]):
            can_reach_nearest = np.isfinite(csgraph.dijkstra(graph.T, indices=nearest, unweighted=True))
            can_reach_any = np.isfinite(csgraph.dijkstra(graph.T, indices=candidates, unweighted=True, min_only=True))
            self._disconnected_states = {
                states[int(index)] for index in np.flatnonzero(can_reach_any & ~can_reach_nearest)
            }
        return states[nearest]  # type: ignore[no-any-return]

    def needs_new_state(self, current_state: State) -> bool:
        """Return whether `current_state` has a known path to the goal, but none to the selected state."""
        return current_state in self._disconnected_states
