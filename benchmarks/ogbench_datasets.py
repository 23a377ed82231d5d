"""Generation of OGBench's pointmaze datasets, by the recipe of Park, Frans, Eysenbach and Levine (2025).

`python -m benchmarks.ogbench_datasets [SEED]` generates all eight. They are cached in the directory `OGBENCH_DATASETS`,
by default `~/.cache/dynaplan/ogbench`. Needs `pip install mujoco` and `pip install --no-deps ogbench`.
"""

import functools
import itertools
import math
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np

MAZES, KINDS = ("medium", "large", "giant", "teleport"), ("navigate", "stitch")
REPORTING_SEED = 1000  # tuning used seed 0
STEP_COUNT, ACTION_NOISE, STITCH_DISTANCE = 1_000_000, 0.5, 4
ACTION_SCALE, GOAL_RADIUS, TELEPORT_RADIUS = 0.2, 1.0, 1.5
WALL_CLEARANCE = 0.75
"""The ball's radius of 0.7, plus a margin."""
VERIFICATION_PERIOD = 100
"""One step in this many is simulated even without a contact, and compared with the contact-free result."""


def get_dataset_path(maze, kind, seed=REPORTING_SEED):
    """Return the path of the `.npz` file for `maze`, `kind` and `seed`, generating the file if it is missing."""
    directory = Path(os.environ.get("OGBENCH_DATASETS", Path.home() / ".cache/dynaplan/ogbench")) / f"seed-{seed}"
    path = directory / f"pointmaze-{maze}-{kind}-v0.npz"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        temporary_path = directory / f"partial-{os.getpid()}.npz"
        np.savez(temporary_path, **generate_dataset(maze, kind, seed))
        temporary_path.replace(path)
    return path


def generate_dataset(maze, kind, seed):
    """Return the arrays `observations`, `actions` and `terminals`. `terminals` marks each episode's last row."""
    episode_steps = 200 if kind == "stitch" else 2000 if maze == "giant" else 1000
    np.random.seed([seed, MAZES.index(maze), KINDS.index(kind)])  # noqa: NPY002 (the environment uses this generator)
    generator = np.random.default_rng([seed, MAZES.index(maze), KINDS.index(kind)])
    collector = EpisodeCollector(maze, kind, generator)
    rows = np.stack([collector.collect_episode(episode_steps + 1) for _ in range(STEP_COUNT // episode_steps)])
    terminals = np.zeros(rows.shape[:2], bool)
    terminals[:, -1] = True
    rows = rows.reshape(-1, 4)
    return {"observations": rows[:, :2], "actions": rows[:, 2:], "terminals": terminals.ravel()}


class EpisodeCollector:
    """Follows the maze's oracle with noisy actions.

    Without a wall contact or a teleport, the environment's step adds ACTION_SCALE × action to the position and its
    physics changes nothing. Such steps skip MuJoCo, which makes generation ten times faster.
    """

    def __init__(self, maze, kind, generator):
        self.kind, self.generator = kind, generator
        self.env = env = gymnasium.make(f"ogbench:pointmaze-{maze}-v0", terminate_at_goal=False).unwrapped
        self.free_cells = [tuple(cell) for cell in np.argwhere(env.maze_map == 0).tolist()]
        self.goal_cells = [cell for cell in self.free_cells if not self._is_straight_corridor(*cell)]
        self.walls = {tuple(cell) for cell in np.argwhere(env.maze_map == 1).tolist()}
        self.teleports = (env._teleport_info or {}).get("teleport_in_xys", [])
        self.query_oracle = functools.cache(self._query_oracle)

    def collect_episode(self, row_count):
        """Return float32 rows of (x, y, action x, action y), with shape (`row_count`, 4)."""
        env, rows = self.env, []
        start_cell = self._choose_cell(self.free_cells)
        goal_cell = self._choose_cell(self._list_goal_cells(start_cell))
        observation = env.reset(options={"task_info": {"init_ij": start_cell, "goal_ij": goal_cell}})[0].tolist()
        x, y = observation
        for index, (noise_x, noise_y) in enumerate(self.generator.normal(0, ACTION_NOISE, (row_count, 2)).tolist()):
            (subgoal_x, subgoal_y), _ = self.query_oracle(env.xy_to_ij((x, y)), goal_cell)
            distance = math.hypot(subgoal_x - x, subgoal_y - y) + 1e-6
            action = (
                min(max((subgoal_x - x) / distance + noise_x, -1), 1),
                min(max((subgoal_y - y) / distance + noise_y, -1), 1),
            )
            rows.append((*observation, *action))
            observation, (x, y) = self._step(x, y, action, should_verify=index % VERIFICATION_PERIOD == 0)
            if self.kind == "navigate" and math.dist(observation, env.cur_goal_xy) <= GOAL_RADIUS:
                goal_cell = self._choose_cell(self.goal_cells)
                env.set_goal(goal_cell)
        return np.array(rows, np.float32)

    def _step(self, x, y, action, should_verify):
        """Return the next observation and the next position. They differ on the step that enters a teleport."""
        target = x + ACTION_SCALE * action[0], y + ACTION_SCALE * action[1]
        is_contact_free = self._is_contact_free(*target)
        if is_contact_free and not should_verify:
            return target, target
        self.env.data.qpos[:] = x, y
        observation = self.env.step(np.array(action))[0].tolist()
        assert not is_contact_free or math.dist(observation, target) < 1e-9, f"{observation=} differs from {target=}"
        return observation, self.env.get_xy().tolist()

    def _is_contact_free(self, x, y):
        top, left = self.env.xy_to_ij((x - WALL_CLEARANCE, y - WALL_CLEARANCE))
        bottom, right = self.env.xy_to_ij((x + WALL_CLEARANCE, y + WALL_CLEARANCE))
        return self.walls.isdisjoint(((top, left), (top, right), (bottom, left), (bottom, right))) and all(
            math.dist((x, y), teleport) > TELEPORT_RADIUS + 0.01 for teleport in self.teleports
        )

    def _query_oracle(self, cell, goal_cell):
        """Return the oracle's subgoal, and the distance of each cell from `goal_cell`. Both depend only on cells."""
        subgoal, distances = self.env.get_oracle_subgoal(self.env.ij_to_xy(cell), self.env.ij_to_xy(goal_cell))
        return subgoal.tolist(), distances

    def _list_goal_cells(self, start_cell):
        if self.kind == "navigate":
            return self.goal_cells
        _, distances = self.query_oracle(start_cell, start_cell)
        return [cell for cell in self.free_cells if distances[cell] == STITCH_DISTANCE] or [start_cell]

    def _choose_cell(self, cells):
        return cells[self.generator.integers(len(cells))]

    def _is_straight_corridor(self, row, column):
        is_wall = self.env.maze_map[[row - 1, row + 1, row, row], [column, column, column - 1, column + 1]].tolist()
        return is_wall in ([0, 0, 1, 1], [1, 1, 0, 0])


if __name__ == "__main__":
    for maze, kind in itertools.product(MAZES, KINDS):
        print(get_dataset_path(maze, kind, int(sys.argv[1]) if sys.argv[1:] else REPORTING_SEED), flush=True)
