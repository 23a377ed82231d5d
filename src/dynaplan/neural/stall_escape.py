"""Recovery of a frozen agent from a fixed point or a short cycle of its greedy policy.

A network blurs the corners of obstacles. An agent that is still learning corrects that, or explores its way out, but a
frozen one would repeat the same actions until the time limit.
"""

from typing import Any

import numpy as np

from dynaplan.core.arrays import Array, Float32Array
from dynaplan.neural.agent import NeuralAgent
from dynaplan.worlds.world import World

WINDOW_STEPS, MAX_STALLED_EXTENT_STEPS = 8, 2
"""The agent has stalled if WINDOW_STEPS positions span no more than MAX_STALLED_EXTENT_STEPS of their steps."""
ESCAPE_STEPS = 3
"""A stalled agent holds one random action for this many steps."""
ESCAPE_STREAM_ID = 10


class StallEscapingAgent(NeuralAgent):
    """A goal-conditioned agent whose `act_frozen` is greedy, except after it has stalled away from its goal."""

    def __init__(self, algorithm: Any, agent_state: Any, world: World, seed: int) -> None:
        super().__init__(algorithm, agent_state, world)
        self._goal_space, self._escape_generator = world.goals, np.random.default_rng([seed, ESCAPE_STREAM_ID])
        self._recent_positions: list[Float32Array] = []
        self._escape_actions: list[int] = []

    def get_goal_position(self, state: Float32Array) -> Float32Array | None:
        """Return the goal of the agent in `state`, or None if it has none. By default it is the end of `state`."""
        return state[-self.algorithm.dimensions.position_size :]

    def act_frozen(self, observation: Any, mask: Array | None = None) -> int:
        if not self._escape_actions:
            state = self.encoder.encode_observation(observation)
            self._recent_positions.append(state[: self.algorithm.dimensions.position_size].copy())
            if len(self._recent_positions) == WINDOW_STEPS:
                positions, self._recent_positions = np.array(self._recent_positions), []
                if is_stalled(positions) and self._is_seeking_goal(positions, self.get_goal_position(state)):
                    self._escape_actions = [
                        int(self._escape_generator.integers(len(self.encoder.actions)))
                    ] * ESCAPE_STEPS
        if self._escape_actions:
            index = self._escape_actions.pop()
            if mask is None or mask[index]:
                return self.encoder.actions[index]
        return self.greedy(observation, mask)[0]

    def end_frozen_episode(self) -> None:
        self._recent_positions, self._escape_actions = [], []

    def _is_seeking_goal(self, positions: Float32Array, goal: Float32Array | None) -> bool:
        return goal is not None and not (self._goal_space and self._goal_space.is_achieved(positions, goal).any())


def is_stalled(positions: Float32Array) -> bool:
    """Return whether consecutive `positions`, shape (step, position_size), stay within a few steps of each other.

    The unit is the second longest step, because the longest may be a jump.
    """
    step_length = np.sort(np.linalg.norm(np.diff(positions, axis=0), axis=1))[-2]
    return bool(np.linalg.norm(np.ptp(positions, axis=0)) <= MAX_STALLED_EXTENT_STEPS * step_length)
