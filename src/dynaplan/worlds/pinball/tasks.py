"""`[world.tasks]` on a board: sampling of connected pairs of start and goal positions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.seeding import derive_seed
from dynaplan.settings.world import ANYWHERE, TaskSettings, to_point_list
from dynaplan.worlds.pinball.board import OFF_BOARD_POSITION, Board, check_unblocked
from dynaplan.worlds.vector_interfaces import NO_GOAL, JaxDynamics, VectorTask

GRID_POINTS_PER_BALL_RADIUS, MAX_GRID_RESOLUTION = 4, 1500
"""Connectivity is computed on a grid. A passage with less clearance than the grid spacing may count as closed."""
MIN_START_DISTANCE = 2
"""The minimum distance from a start to its goal, in goal radii."""
MAX_SAMPLING_ATTEMPTS = 1000


class BoardTask(NamedTuple):
    start: FloatArray
    goal: FloatArray
    goal_index: int
    """The index in the list of goals, or 0 if `goals` is "anywhere"."""


class LabelledPoints(NamedTuple):
    points: FloatArray
    regions: IntArray
    """The connected component of each point, of shape (point,). The ball can move between points of one component."""


class BoardTaskSpace:
    """The validated start and goal sets of a board. "anywhere" denotes all points that are reachable from a start."""

    def __init__(self, name: str, settings: TaskSettings, board: Board) -> None:
        goal_radius = float(board.goal_radius[0])
        self.name, self.goal_radius, self.has_listed_goals = name, goal_radius, settings.goals != ANYWHERE
        self._board, self._free_points = board, _find_free_points(board)
        listed_starts = settings.starts if isinstance(settings.starts, list) else board.start_positions.tolist()
        self.starts = self._label_listed_points(listed_starts, "starts", board.ball_radius)
        is_reached = np.isin(self._free_points.regions, self.starts.regions)
        reachable_points = LabelledPoints(self._free_points.points[is_reached], self._free_points.regions[is_reached])
        self.goals = (
            reachable_points
            if isinstance(settings.goals, str)
            else self._label_listed_points(settings.goals, "goals", goal_radius)
        )
        if settings.starts == ANYWHERE:
            self.starts = reachable_points
        for goal, region in zip(*self.goals, strict=True) if self.has_listed_goals else []:
            if not len(self._find_starts_for_goal(goal, region)):
                raise InputError(
                    f"{name}: the goal ({goal[0]:g}, {goal[1]:g}) of world.tasks cannot be reached from any start "
                    "outside it. Move it, or open a path to it."
                )
        self.sample_task(seed=0, task_index=0)

    def sample_task(self, seed: int, task_index: int) -> BoardTask:
        """Return task `task_index` of `seed`. Results store only the seed, so the sampling order must not change."""
        generator = np.random.default_rng([derive_seed(seed, "tasks"), task_index])
        for _ in range(MAX_SAMPLING_ATTEMPTS):
            index = (
                self._sample_listed_goal_index(seed, task_index)
                if self.has_listed_goals
                else generator.integers(len(self.goals.points))
            )
            goal = self.goals.points[index]
            if len(starts := self._find_starts_for_goal(goal, self.goals.regions[index])):
                return BoardTask(starts[generator.integers(len(starts))], goal, int(index) * self.has_listed_goals)
        raise InputError(f"{self.name} has no room for a start and a goal of world.tasks. Make the target smaller.")

    def make_jax_dynamics(self) -> JaxDynamics:
        from dynaplan.worlds.pinball import physics  # loads JAX

        return physics.TaskDynamics(physics.copy_to_device(self._board))

    def sample_vector_task(self, seed: int, task_index: int) -> VectorTask:
        start, goal, goal_index = self.sample_task(seed, task_index)
        return VectorTask(np.array([*start, 0, 0, *goal], np.float32), np.array([*goal, 0, 0], np.float32), goal_index)

    def sample_goal_free_task(self, seed: int, episode_index: int) -> VectorTask:
        generator = np.random.default_rng([derive_seed(seed, "world"), episode_index])
        start = self.starts.points[generator.integers(len(self.starts.points))]
        start_state = np.array([*start, 0, 0, *OFF_BOARD_POSITION], np.float32)
        return VectorTask(start_state, np.full(4, np.nan, np.float32), NO_GOAL)

    def _sample_listed_goal_index(self, seed: int, task_index: int) -> int:
        """Each task advances cyclically through the list by a random nonzero offset, so consecutive goals differ."""
        goal_count = len(self.goals.points)
        uniform_samples = np.random.default_rng(derive_seed(seed, "goals")).random(task_index + 1)
        return (
            int(int(uniform_samples[0] * goal_count) + (1 + (uniform_samples[1:] * (goal_count - 1)).astype(int)).sum())
            % goal_count
        )

    def _find_starts_for_goal(self, goal: FloatArray, region: int) -> FloatArray:
        is_outside = np.linalg.norm(self.starts.points - goal, axis=1) >= MIN_START_DISTANCE * self.goal_radius
        return np.asarray(self.starts.points[is_outside & (self.starts.regions == region)])

    def _label_listed_points(self, locations: Sequence[Any], key: str, max_distance: float) -> LabelledPoints:
        """Return the distinct `locations`, each with the region of the nearest free grid point.

        That point must be closer than `max_distance`. `key` is "goals" or "starts", for error messages.
        """
        description, point_list = f"{self.name}: world.tasks.{key}", to_point_list(locations)
        if any(len(point) != 2 for point in point_list):
            raise InputError(f"{description} must be positions on a board. Write each as [x, y].")
        points = np.array(list(dict.fromkeys(map(tuple, point_list))), float)
        check_unblocked(self._board, points, f"{description}:")
        regions = []
        for x, y in points:
            distances = np.linalg.norm(self._free_points.points - (x, y), axis=1)
            if distances.min(initial=np.inf) >= max_distance:
                raise InputError(f"{description}: the ball has no room at ({x:g}, {y:g}). Move it to a free position.")
            regions.append(self._free_points.regions[distances.argmin()])
        return LabelledPoints(points, np.array(regions))


def _find_free_points(board: Board) -> LabelledPoints:
    """Return the grid points where the ball touches no edge. Those inside an obstacle form separate regions."""
    from scipy import ndimage

    resolution = min(int(GRID_POINTS_PER_BALL_RADIUS / board.ball_radius), MAX_GRID_RESOLUTION)
    grid_points = (np.moveaxis(np.indices((resolution, resolution)), 0, -1) + 0.5) / resolution
    is_free = np.array([board.is_clear_of_edges(row) for row in grid_points])
    return LabelledPoints(grid_points[is_free], ndimage.label(is_free)[0][is_free])
