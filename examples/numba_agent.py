"""An agent whose `act` and `learn` are Numba functions, so that its whole run is compiled.

dynaplan run examples/own-agents.toml
"""

from typing import NamedTuple

import numpy as np
from numba import njit


class ExpectedSarsaState(NamedTuple):
    q_table: np.ndarray
    step_size: float
    epsilon: float


@njit
def act(state, observation):
    values = state.q_table[observation]
    # dynaplan seeds np.random inside compiled functions for each run.
    if np.random.random() < state.epsilon:
        return np.random.randint(len(values))
    return np.random.choice(np.flatnonzero(values == values.max()))


@njit
def learn(state, step):
    """Apply the Expected Sarsa update for `step`."""
    next_values = state.q_table[step.next_observation]
    expected_value = (1 - state.epsilon) * next_values.max() + state.epsilon * next_values.mean()
    td_error = step.reward + step.discount * expected_value - state.q_table[step.observation, step.action]
    state.q_table[step.observation, step.action] += state.step_size * td_error


class ExpectedSarsa:
    act, learn = staticmethod(act), staticmethod(learn)

    # Add an `options` parameter to receive the experiment's options, and store the arrays that you need in `state`.
    def __init__(self, observation_space, action_space, step_size=0.5, epsilon=0.1):
        q_table = np.zeros((observation_space.n, action_space.n))
        self.state = ExpectedSarsaState(q_table, float(step_size), float(epsilon))

    def values(self, observation):
        return self.state.q_table[observation]
