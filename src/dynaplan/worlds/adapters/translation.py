"""Translation of one environment's observations, goals and rewards to those of an agent world."""

from typing import Any

import numpy as np

from dynaplan.core.arrays import Float32Array
from dynaplan.worlds.world import World

MAX_HORIZON = 10_000


class StepTranslator:
    """Holds the current `goal` of an environment of `world`. `gamma` is the discount of one decision."""

    def __init__(self, world: World, has_goal_input: bool, gamma: float) -> None:
        self.goals, self.has_goal_input = world.goals, has_goal_input
        self.encoder = world.make_goal_encoder()
        self.is_goal_free = world.goals is not None and not has_goal_input
        self._state_range = world.spaces.state_range
        self._applies_state_function = self.encoder.keeps_observations and bool(
            world.settings.state or not world.is_tabular
        )
        self._compute_key = world.make_state_function()
        self._horizon = 1 / max(1 - gamma, 1 / MAX_HORIZON)
        self._action_repeat = world.action_repeat
        self.goal: Float32Array = np.full(self.encoder.size, (self._state_range or [0])[0], np.float32)
        self.raw_goal: Any = None
        """The current goal as the environment announced it, or None before the first."""
        self.is_goal_new = False
        """Set when `goal` is assigned. The consumer of the goal clears it."""
        self._observed_goal_bytes: bytes | None = None
        self._is_announcement_latest = False

    def announce_goal(self, goal: Any) -> None:
        """Set `goal`. It overrides the `desired_goal` of observations until that changes."""
        self._set_goal(goal)
        self._is_announcement_latest = True

    def encode_observation(self, observation: Any) -> Any:
        """Return the agent world's observation, and adopt the `desired_goal` of `observation` if it has changed."""
        if (observed_goal := self.encoder.get_observed_goal(observation)) is not None:
            goal_bytes = np.asarray(observed_goal).tobytes()
            if goal_bytes != self._observed_goal_bytes and not self._is_announcement_latest:
                self._set_goal(observed_goal)
            self._observed_goal_bytes, self._is_announcement_latest = goal_bytes, False
        state = self.encoder.encode_state(observation)
        if not self.has_goal_input:
            return state
        if self._state_range:
            first, count = self._state_range.start, len(self._state_range)
            return (int(self.goal[0]) - first) * count + self._state_range.index(state)
        state = self._compute_key(state) if self._applies_state_function else state
        if isinstance(state, np.ndarray):
            return np.concatenate([state, self.goal], axis=None, dtype=state.dtype, casting="unsafe")
        return state, tuple(self.goal.tolist())

    def convert_reward(self, reward: float) -> float:
        """Return the part of a decision's reward that belongs to one environment step, which paid `reward`."""
        if self.goals is None or self.has_goal_input:
            return reward
        return min(reward, self.goals.step_reward) if self.goals.has_step_costs else -1 / self._action_repeat

    def convert_termination(self, reward: float, is_success: bool) -> tuple[float, bool]:
        """Return the reward and `terminated` for a decision that terminated the episode, with converted `reward`.

        Without the goal, reaching it is an ordinary step. Any other termination is worth as much as never reaching it.
        """
        if self.goals is None or self.has_goal_input:
            return reward, True
        decision_reward = self._action_repeat * self.convert_reward(self.goals.step_reward)
        if is_success:
            return (reward if self.goals.has_step_costs else decision_reward), False
        return min(reward, decision_reward * self._horizon), True

    def _set_goal(self, goal: Any) -> None:
        self.goal, self.raw_goal, self.is_goal_new = self.encoder.encode_goal(goal), goal, True
