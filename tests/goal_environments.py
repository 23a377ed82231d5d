"""Small goal environments, in each convention."""

import gymnasium
import numpy as np
from gymnasium import spaces

MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class PlaneEnv(gymnasium.Env):
    """A point in the unit square. An observation is (vx, vy, noise, x, y), so the position does not lead.

    `convention` is "dict", or the key of the goal in `info`, which is a whole observation if `is_full`. `reward` is the
    pair (ordinary, at the goal), or "dense". With `has_lava`, x < 0.05 terminates the episode.
    """

    def __init__(
        self, convention="goal", is_full=False, flag="success", reward=(0, 1), ends=True, has_lava=False, step=0.05
    ):
        self.convention, self.is_full, self.flag, self.reward = convention, is_full, flag, reward
        self.ends, self.has_lava, self.step_length, self.radius = ends, has_lava, step, 0.1
        self.action_space = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Box(-1, 1, (5,))
        if convention == "dict":
            goal_spaces = {key: spaces.Box(0, 1, (2,)) for key in ("achieved_goal", "desired_goal")}
            self.observation_space = spaces.Dict(goal_spaces | {"observation": self.observation_space})
        self.actions, self.options = [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.options.append(options)
        self.position, self.goal = self.np_random.uniform(0.2, 0.9, (2, 2)).astype(np.float32)
        if options:
            self.position, self.goal = np.float32([options["start"], options["goal"]])
        self.velocity = np.zeros(2)
        goal = np.float32([0, 0, 0, *self.goal]) if self.is_full else self.goal
        return self._get_observation(), {} if self.convention == "dict" else {self.convention: goal}

    def step(self, action):
        assert action in self.action_space
        self.actions.append(action)
        self.velocity = (self.position + self.step_length * action).clip(0, 1) - self.position
        self.position = np.float32(self.position + self.velocity)
        is_success = np.linalg.norm(self.position - self.goal) <= self.radius
        is_in_lava = self.has_lava and self.position[0] < 0.05
        reward = self.compute_reward(self.position, self.goal, {})
        info = {self.flag: is_success} if self.flag else {}
        return self._get_observation(), reward, (is_success and self.ends) or is_in_lava, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = float(np.linalg.norm(achieved_goal - desired_goal))
        return -distance if self.reward == "dense" else self.reward[distance <= self.radius]

    def _get_observation(self):
        vector = np.float32([*self.velocity, self.np_random.uniform(-1, 1), *self.position])
        if self.convention != "dict":
            return vector
        return {"observation": vector, "achieved_goal": self.position, "desired_goal": self.goal}


class KeyGridEnv(gymnasium.Env):
    """A 4 × 4 grid whose state also records whether the corner (3, 3) was entered. Goals are cells, and pay 1.

    With the `convention` "index", an observation is only the index of the cell, and so is `info["goal"]`.
    """

    action_space = spaces.Discrete(4)

    def __init__(self, convention="dict", ends=True):
        self.convention, self.ends, cell_space = convention, ends, spaces.MultiDiscrete([4, 4])
        self.observation_space = {
            "dict": spaces.Dict(achieved_goal=cell_space, desired_goal=cell_space, observation=spaces.Discrete(2)),
            "goal": spaces.MultiDiscrete([2, 4, 4]),
            "index": spaces.Discrete(16),
        }[convention]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = (np.array(divmod(index, 4)) for index in self.np_random.choice(16, 2, replace=False))
        self.has_key = int(self.cell.sum() == 6)
        goal = int(self.goal @ [4, 1]) if self.convention == "index" else self.goal
        return self._get_observation(), {} if self.convention == "dict" else {"goal": goal}

    def step(self, action):
        self.cell = (self.cell + MOVES[action]).clip(0, 3)
        self.has_key |= int(self.cell.sum() == 6)
        is_success = bool((self.cell == self.goal).all())
        return self._get_observation(), float(is_success), is_success and self.ends, False, {}

    def _get_observation(self):
        if self.convention == "dict":
            return {"observation": self.has_key, "achieved_goal": self.cell, "desired_goal": self.goal}
        return int(self.cell @ [4, 1]) if self.convention == "index" else np.array([self.has_key, *self.cell])


def make_table(source, episode_limit=40, world=None, **kwargs):
    """Return the `[world]` table of `source(**kwargs)`, with the further settings in `world`."""
    return {"source": source, "kwargs": kwargs, "episode_limit": episode_limit} | (world or {})
