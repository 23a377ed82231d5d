"""A goal environment with continuous actions, and a dataset of its transitions.

A robot drives between the shelves of a warehouse to the position that `reset` announces. `python warehouse.py` writes
`warehouse.npz`, which holds short drives without a goal or a reward.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

LAYOUT = """
###############
#.......#.....#
#.#####.#.###.#
#.#.....#...#.#
#.#.#######.#.#
#.#.........#.#
#####.#######.#
#.....#...#...#
#.#####.#.#.###
#.......#.....#
###############
"""
IS_SHELF = np.array([[cell == "#" for cell in row] for row in LAYOUT.split()]).T[:, ::-1]
FREE_CELLS = np.argwhere(~IS_SHELF)
SPEED, GOAL_RADIUS, EPISODE_LIMIT = 0.25, 0.4, 300


class Warehouse(gymnasium.Env):
    def __init__(self):
        self.observation_space = spaces.Box(0, np.array(IS_SHELF.shape, np.float32))
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = (self.np_random.choice(FREE_CELLS, 2, replace=False) + 0.5).astype(np.float32)
        self.step_count = 0
        return self.position, {"goal": self.goal}

    def step(self, action):
        for displacement in np.diag(SPEED * np.clip(action, -1, 1)).astype(np.float32):  # slides along a shelf
            x, y = self.position + displacement
            if not IS_SHELF[int(x), int(y)]:
                self.position = self.position + displacement
        self.step_count += 1
        is_success = bool(np.linalg.norm(self.position - self.goal) < GOAL_RADIUS)
        return self.position, float(is_success), is_success, self.step_count >= EPISODE_LIMIT, {"success": is_success}


def write_dataset(path, episode_count=2000, row_count=26, seed=0):
    """Write drives that keep a heading for a few steps. `terminals` marks the last row of each."""
    env, generator = Warehouse(), np.random.default_rng(seed)
    observations, actions = [], []
    for episode in range(episode_count):
        observation, _ = env.reset(seed=seed + episode)
        for step in range(row_count):
            if step % 5 == 0:
                angle = generator.uniform(0, 2 * np.pi)
            action = generator.normal([np.cos(angle), np.sin(angle)], 0.2).clip(-1, 1)
            observations.append(observation)
            actions.append(action)
            observation = env.step(action)[0]
    terminals = np.arange(len(actions)) % row_count == row_count - 1
    np.savez(path, observations=observations, actions=actions, terminals=terminals)


if __name__ == "__main__":
    write_dataset("warehouse.npz")
