"""The propagation of a goal's value by synchronous sweeps, with and without options."""

import numpy as np

from dynaplan.core.arrays import Float32Array, FloatArray
from dynaplan.core.jit import jit_entry_point
from dynaplan.subgoals.landmarks.hierarchy import LandmarkHierarchy

MAX_SWEEPS = 40


def record_value_propagation(
    landmarks: LandmarkHierarchy, goal: int, goal_value: float, use_options: bool
) -> list[Float32Array]:
    """Return the state values after each sweep, while sweeps reach new states. An unreached state has −inf."""
    values = np.full(landmarks.transitions.dynamics.state_count, -np.inf)
    values[goal] = goal_value
    history: list[Float32Array] = []
    while len(history) < MAX_SWEEPS:
        reached_count = np.isfinite(values).sum()
        values = _apply_synchronous_sweep(landmarks, values, use_options)
        values[goal] = goal_value
        if history and np.isfinite(values).sum() == reached_count:
            break
        history.append(values.astype(np.float32))
    return history


@jit_entry_point
def _apply_synchronous_sweep(landmarks: LandmarkHierarchy, values: FloatArray, use_options: bool) -> FloatArray:
    new_values, node_states = values.copy(), landmarks.node_states
    edges, first_edge = landmarks.transitions.graph
    for state in range(len(values)):
        if values[state] > -np.inf:
            for index in range(first_edge[state], first_edge[state + 1]):
                edge = edges[index]
                new_values[edge.node] = max(new_values[edge.node], edge.reward + edge.discount * values[state])
    models, first_model = landmarks.options
    for node in range(len(node_states) if use_options else 0):
        for index in range(first_model[node], first_model[node + 1]):
            option = models[index]
            next_value = values[node_states[option.node]]
            if next_value > -np.inf:
                new_values[node_states[node]] = max(
                    new_values[node_states[node]], option.reward + option.discount * next_value
                )
    return new_values
