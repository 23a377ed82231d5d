"""The `World` and the Gymnasium environment of a PinBall board."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Array, Float32Array, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.settings.experiment import ScoreName
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.envs.base import WorldEnv
from dynaplan.worlds.goals.space import GoalSpace
from dynaplan.worlds.pinball.board import ACTION_COUNT, DEFAULT_GOAL_REWARD, NO_THRUST_REWARD, Board
from dynaplan.worlds.pinball.goal_input import GoalInputBoard
from dynaplan.worlds.pinball.state_sampler import BoardStateSampler
from dynaplan.worlds.pinball.tasks import BoardTask, BoardTaskSpace
from dynaplan.worlds.rendering import render_board
from dynaplan.worlds.vector_interfaces import JaxDynamics
from dynaplan.worlds.world import World, WorldSpaces

MAX_VELOCITY = 1.42
"""Reflection preserves the norm of a velocity, so one component can reach √2."""
DEFAULT_MAZE_LANDMARK_COUNT, PRETRAINING_STEPS_PER_LANDMARK = 400, 750
"""A maze larger than 10 × 10 gets more than the thesis's 300,000 pretraining steps, in proportion to its area."""


class PinballWorld(World):
    board: Board
    compiled_step: Literal["numba", "jax"] | None = "jax"
    tasks: BoardTaskSpace | None = None

    def __init__(self, name: str, settings: WorldSettings, board: Board) -> None:
        task_goals = None
        if settings.tasks:
            self.tasks = BoardTaskSpace(name, settings.tasks, board)
            task_goals = self.tasks.goals.points if self.tasks.has_listed_goals else np.zeros((0, 2))
            self.task_reward = DEFAULT_GOAL_REWARD if settings.goal_reward is None else settings.goal_reward
            board = board.replace_goal(np.zeros(2), np.zeros(1))
            if settings.goal_convention == "auto":  # a stored world of format 2, whose agents have no goal input
                self.compiled_step = None
            else:
                self.vector_tasks = self.tasks
            if settings.goal_convention == "announced-goal":
                self.goals = GoalSpace(
                    2, self.tasks.goal_radius, NO_THRUST_REWARD, self.task_reward, has_step_costs=True
                )
        self.name, self.settings, self.board = name, settings, board
        low, high = np.array([[0, 0, -MAX_VELOCITY, -MAX_VELOCITY], [1, 1, MAX_VELOCITY, MAX_VELOCITY]], np.float32)
        self.spaces = WorldSpaces(range(ACTION_COUNT), spaces.Box(low, high), vector_size=4, position_size=2)
        self.gamma, self.episode_limit = board.gamma, board.episode_limit
        self.limit_random_episodes = board.limit_random_episodes
        self.schedule = board.schedule
        self.geometry, self.state_sampler = board, BoardStateSampler(board, task_goals)
        if self.state_sampler.landmark_count > DEFAULT_MAZE_LANDMARK_COUNT and name == "pinball-maze":
            self.pretraining_defaults = {"steps": PRETRAINING_STEPS_PER_LANDMARK * self.state_sampler.landmark_count}

    @property
    def supports_tasks(self) -> bool:
        return True

    @property
    def default_score(self) -> ScoreName:
        """The thesis's score, with or without a time limit."""
        return "reward-per-step"

    def make_environment(
        self, random_episodes: int = 0, random_steps: int = 0, render_mode: str | None = None
    ) -> WorldEnv:
        return BoardEnv(self, random_episodes, random_steps, render_mode)

    def make_agent_world(self, has_goal_input: bool) -> World:
        if self.goals is None or self.tasks is None:
            return self
        if has_goal_input:
            return GoalInputBoard(self, self.tasks)
        world = copy.copy(self)
        world.goals = None  # an agent that plans for goals learns the board's own rewards and terminations
        return world

    def get_jax_dynamics(self) -> JaxDynamics:
        from dynaplan.worlds.pinball import physics  # loads JAX

        return physics.BoardDynamics(physics.copy_to_device(self.board))

    def compute_subgoal_radii(self, subgoals: Array, radius: float) -> FloatArray:
        """Return each subgoal's radius. One inside a goal gets a radius that covers the goal, where the episode
        ends."""
        if self.tasks:
            return np.full(len(subgoals), radius)
        centres = self.board.goal_positions.reshape(-1, 2)
        goal_radii = np.repeat(self.board.goal_radius, self.board.goal_positions.shape[1])
        # Stored subgoals are float32, and one at a goal's centre must have a distance of exactly 0.
        distances = np.linalg.norm(subgoals.astype(np.float32)[:, None] - centres.astype(np.float32), axis=2)
        distance, goal_radius = distances.min(axis=1), goal_radii[distances.argmin(axis=1)]
        return np.where(distance < goal_radius, goal_radius + distance, radius)

    def make_state_function(self) -> Callable[[Any], Any]:
        return functools.partial(np.asarray, dtype=np.float32)


class BoardEnv(WorldEnv):
    def __init__(self, world: World, random_episodes: int, random_steps: int, render_mode: str | None) -> None:
        assert isinstance(world, PinballWorld)
        super().__init__(world, random_episodes, random_steps, render_mode)
        self.world = world.board
        self._tasks, self._seed = world.tasks, int(self.np_random.integers(2**62))
        self._current_task: BoardTask | None = None
        self._goal = np.zeros(3, np.float32) if world.tasks else None
        """The (x, y, radius) of the current task's goal."""

    @functools.cached_property
    def _packed_step(self) -> Callable[..., Any]:
        from dynaplan.worlds.pinball import physics  # loads JAX

        return physics.make_packed_step(self.world)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the jitted step function, which cannot be pickled. A copy compiles its own."""
        return {name: value for name, value in vars(self).items() if name != "_packed_step"}

    def _render_frame(self, episodes: int, steps: int) -> IntArray:
        board = self.world if self._goal is None else self.world.replace_goal(self._goal[:2], self._goal[2])
        return np.array(render_board(board, self.state, episodes, steps))

    def _sample_start_state(self, seed: int | None) -> Float32Array:
        if self._tasks is None:
            return np.append(self.np_random.choice(self.world.start_positions), [0, 0]).astype(np.float32)
        self._seed = self._seed if seed is None else seed
        if self.task_index is None:
            self._current_task, self._goal = None, np.zeros(3, np.float32)
            return np.append(self.np_random.choice(self._tasks.starts.points), [0, 0]).astype(np.float32)
        self._current_task = self._tasks.sample_task(self._seed, self.task_index)
        self._goal = np.array([*self._current_task.goal, self._tasks.goal_radius], np.float32)
        return np.array([*self._current_task.start, 0, 0], np.float32)

    def _get_goal_observation(self) -> Float32Array:
        """Return the observation of the ball at rest on the current task's goal."""
        assert self._current_task is not None
        return np.array([*self._current_task.goal, 0, 0], np.float32)

    def _validate_state(self, state: Any) -> Float32Array:
        if np.asarray(state, np.float32) not in self.observation_space:
            raise InputError(f"The state {state!r} is not in {self.observation_space}. Give [x, y, vx, vy].")
        return np.array(state, np.float32)

    def _apply_action(self, action: int, episodes: int, steps: int) -> tuple[float, bool, int]:
        packed = np.asarray(self._packed_step(self.state, np.array([action, episodes, steps], np.int32), self._goal))
        self.state, (reward, goal) = packed[:4], packed[4:].tolist()
        return reward, goal >= 0, self._current_task.goal_index if self._current_task and goal >= 0 else int(goal)

    def _get_observation(self) -> Float32Array:
        return np.array(self.state)
