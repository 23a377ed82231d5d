"""The three conventions by which an environment announces goals, reduced to one."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from dynaplan.core.arrays import Float32Array
from dynaplan.core.errors import InputError
from dynaplan.worlds.external.observations import copy_observation
from dynaplan.worlds.vector_interfaces import NO_GOAL
from dynaplan.worlds.world import Environment, World


def read_goal(convention: str, observation: Any, info: Mapping[str, Any]) -> Any:
    """Return the goal in the results of `reset` under `convention`, a value of `world.goal_convention`, or None."""
    if convention == "desired-goal":
        return observation.get("desired_goal") if isinstance(observation, Mapping) else None
    return info.get(convention.replace("-", "_"))


def find_goal(observation: Any, info: Mapping[str, Any]) -> tuple[str, Any]:
    """Return the first convention under which the results of `reset` have a goal, and that goal; or ("none", None)."""
    has_achieved_goal = isinstance(observation, Mapping) and "achieved_goal" in observation
    for convention in ("desired-goal", "announced-goal", "goal")[not has_achieved_goal :]:
        if (goal := read_goal(convention, observation, info)) is not None:
            return convention, goal
    return "none", None


def read_success_flag(info: Mapping[str, Any]) -> bool | None:
    """Return `info["success"]` or `info["is_success"]`, or None if there is neither."""
    flag = info.get("success")
    flag = info.get("is_success") if flag is None else flag
    try:
        return None if flag is None else bool(flag)
    except ValueError:
        raise InputError(f'info["success"] must be one Boolean or number; got {np.asarray(flag)!r:.80}.') from None


class GoalEnvironment(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Normalizes the `info` of a user's goal environment.

    After `reset`, `info["announced_goal"]` is the goal, in the environment's own form. After an episode's last step,
    `info["success"]` tells whether that step succeeded, `info["success_step"]` is the number of the first step that
    did or 0, and `info["goal"]` is 0 if any did.
    """

    def __init__(self, environment: Environment, world: World) -> None:
        assert world.goals is not None
        super().__init__(environment)
        self._goals, self._encoder = world.goals, world.make_goal_encoder()
        self._convention = world.settings.goal_convention
        self._goal: Float32Array | None = None
        self._step_count = self._success_step = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._step_count = self._success_step = 0
        if (goal := read_goal(self._convention, observation, info)) is not None:
            self._goal = self._encoder.encode_goal(goal)
            info = info | {"announced_goal": copy_observation(goal)}
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step_count += 1
        is_success = read_success_flag(info)
        if is_success is None:
            is_success = self._is_at_goal(observation, float(reward), terminated)
        if is_success and not self._success_step:
            self._success_step = self._step_count
        if terminated or truncated:
            goal_index = 0 if self._success_step else NO_GOAL
            info = info | {"success": is_success, "success_step": self._success_step, "goal": goal_index}
        return observation, reward, terminated, truncated, info

    def _is_at_goal(self, observation: Any, reward: float, terminated: bool) -> bool:
        if self._goal is None or not (terminated or self._goals.is_scored_by_distance):
            return False
        position = self._encoder.get_position(observation)
        if terminated:
            return self._goals.is_goal_termination(position, self._goal, reward)
        return bool(self._goals.is_achieved(position, self._goal))
