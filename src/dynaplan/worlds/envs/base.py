"""The base class of the built-in worlds' Gymnasium environments."""

import copy
from typing import Any

import gymnasium
from gymnasium import spaces

from dynaplan.worlds.world import World


class WorldEnv(gymnasium.Env[Any, Any]):
    """Implements schedule time, truncation and rendering. Subclasses implement the dynamics.

    Schedules and tasks start after `random_episodes` and `random_steps`; `reset(seed=...)` restarts them. During a
    task, `reset` returns its index as `info["task"]` and, if it is announced, its goal as `info["announced_goal"]`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, world: World, random_episodes: int, random_steps: int, render_mode: str | None) -> None:
        assert world.spaces.observations is not None
        self.source_world, self.random_episodes, self.random_steps = world, random_episodes, random_steps
        self._action_count = len(world.spaces.actions)
        self.action_space = spaces.Discrete(self._action_count)
        self.observation_space = copy.deepcopy(world.spaces.observations)
        self.render_mode = render_mode
        self.state: Any = None
        self.episode_count = self.step_count = self.episode_length = 0
        self._random_phase_end: tuple[int, int] | None = None
        self.task_index: int | None = None
        """The index of the current task. None in the random phase, and in a world without tasks."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.episode_count += self.episode_length > 0
        if seed is not None:
            self.episode_count, self.step_count, self._random_phase_end = 0, 0, None
        self.episode_length, tasks = 0, self.source_world.settings.tasks
        self._update_random_phase()
        self.task_index = self._get_schedule_time()[0] // tasks.every if tasks and self._random_phase_end else None
        self.state = self._sample_start_state(seed)
        if options and "state" in options:
            self.state = self._validate_state(options["state"])
        info: dict[str, Any] = {} if self.task_index is None else {"task": self.task_index}
        if tasks and tasks.announced and self.task_index is not None:
            info["announced_goal"] = self._get_goal_observation()
        return self._get_observation(), info

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self._action_count:
            raise ValueError(f"The action {action!r} is not in {self.action_space}")
        self._update_random_phase()
        reward, terminated, goal = self._apply_action(int(action), *self._get_schedule_time())
        self.episode_length, self.step_count = self.episode_length + 1, self.step_count + 1
        truncated = not terminated and self._is_truncated()
        return self._get_observation(), reward, terminated, truncated, {"goal": goal} if goal >= 0 else {}

    def render(self) -> Any:
        return None if self.render_mode is None else self._render_frame(*self._get_schedule_time())

    def set_schedule_time(self, episode_count: int, step_count: int) -> None:
        """Set the numbers of episodes and steps since the end of the random phase."""
        self.episode_count, self.step_count, self._random_phase_end = episode_count, step_count, (0, 0)

    def _update_random_phase(self) -> None:
        is_complete = self.episode_count >= self.random_episodes and self.step_count >= self.random_steps
        if self._random_phase_end is None and is_complete:
            self._random_phase_end = self.episode_count + (self.episode_length > 0), self.step_count

    def _is_truncated(self) -> bool:
        world = self.source_world
        if world.settings.tasks and self.task_index is None:
            # An episode without a goal must end with the random phase.
            return self.step_count == self.random_steps or 0 < self._get_random_episode_limit() <= self.episode_length
        is_limited = self._random_phase_end is not None or world.limit_random_episodes
        return is_limited and 0 < world.episode_limit <= self.episode_length

    def _get_random_episode_limit(self) -> int:
        return self.source_world.episode_limit

    def _get_goal_observation(self) -> Any:
        raise NotImplementedError

    def _get_schedule_time(self) -> tuple[int, int]:
        """Return the numbers of episodes and steps since the end of the random phase."""
        if self._random_phase_end is None:
            return 0, 0
        return max(0, self.episode_count - self._random_phase_end[0]), self.step_count - self._random_phase_end[1]

    def _render_frame(self, episode_count: int, step_count: int) -> Any:
        raise NotImplementedError

    def _sample_start_state(self, seed: int | None) -> Any:
        raise NotImplementedError

    def _validate_state(self, state: Any) -> Any:
        raise NotImplementedError

    def _apply_action(self, action: int, episode_count: int, step_count: int) -> tuple[float, bool, int]:
        """Update `state`, and return the reward, `terminated`, and the index of the goal reached or −1."""
        raise NotImplementedError

    def _get_observation(self) -> Any:
        raise NotImplementedError
