"""Gymnasium environments with vector observations, for the benchmarks of neural goal-space planning."""

import gymnasium
import numpy as np
from gymnasium import spaces

ACTION_DIRECTIONS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1], [0, 0]])


class Hover(gymnasium.Env):
    """A point mass with noisy velocity. The reward is at most 1 plus noise, and falls with the distance to (0.7, 0.3).

    Leaving the unit square gives reward −10 and terminates the episode.
    """

    observation_space, action_space = spaces.Box(-2, 2, (4,)), spaces.Discrete(len(ACTION_DIRECTIONS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(0.1, 0.9, 2), np.zeros(2)
        return self._get_observation(), {}

    def step(self, action):
        self.velocity = 0.9 * self.velocity + 0.1 * ACTION_DIRECTIONS[action] + self.np_random.normal(0, 0.03, 2)
        self.position = self.position + 0.05 * self.velocity
        is_out_of_bounds = bool((np.abs(self.position - 0.5) > 0.5).any())
        reward = 1 - 2 * np.linalg.norm(self.position - (0.7, 0.3)) + self.np_random.normal(0, 0.3)
        return self._get_observation(), -10.0 if is_out_of_bounds else reward, is_out_of_bounds, False, {}

    def _get_observation(self):
        return np.concatenate([self.position, self.velocity], dtype=np.float32)


class Zigzag(gymnasium.Env):
    """A point that takes noisy steps through a corridor with three turns. The reward is −1 per step until its end."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.array([0.1, 0.1])
        return np.float32(self.position), {}

    def step(self, action):
        x, y = (self.position + 0.04 * ACTION_DIRECTIONS[action] + self.np_random.normal(0, 0.005, 2)).clip(0, 1)
        walls = [(0.25, x < 0.75), (0.5, x > 0.25), (0.75, x < 0.75)]
        if not any(abs(y - height) < 0.04 and is_blocked for height, is_blocked in walls):
            self.position = np.array([x, y])
        is_at_goal = bool(np.linalg.norm(self.position - (0.1, 0.9)) < 0.07)
        return np.float32(self.position), -1.0, is_at_goal, False, {}
