"""The Python driver, which runs any agent in any world by calling a Gymnasium environment's `step`."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Array, Arrays, FloatArray, IntArray
from dynaplan.core.episode_log import NOT_ENDED, TERMINATED, TIME_LIMIT, EpisodeLog, RolloutSegment, log_steps
from dynaplan.core.jit import RandomState, jit_entry_point, make_random_state, sample_integer
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.core.transition import Transition
from dynaplan.worlds.external.observations import make_hashable
from dynaplan.worlds.goals.space import GoalEncoder
from dynaplan.worlds.rollouts.task_log import TaskLog
from dynaplan.worlds.vector_interfaces import NO_GOAL
from dynaplan.worlds.world import Environment, World

MAX_GOAL_INDEX = np.iinfo(np.int16).max
"""The episode log stores a goal index as int16."""


class Driver(Protocol):
    """Runs the interaction of an agent with a world, one `RolloutSegment` per call."""

    segment_steps: int
    """The maximum number of steps in a segment, chosen so that a segment takes a fraction of a second."""

    def run_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        """Take the steps of `segment`, and append them to `log`."""

    def save_state(self) -> Arrays | None:
        """Return the environment's state, or None if it cannot be serialized."""

    def restore_state(self, arrays: Arrays) -> None:
        """Restore the state in `arrays`, which `save_state` returned."""


class PythonDriver:
    """`environment` must come from `World.make_environment`, which validates its outputs and truncates episodes."""

    segment_steps = 4096

    def __init__(
        self,
        environment: Environment,
        agent: Agent,
        seed: int,
        actions: Sequence[Any] | None = None,
        action_repeat: int = 1,
        goal_encoder: GoalEncoder | None = None,
    ) -> None:
        """Reset `environment` with `seed`.

        Args:
            actions: those that the random phase samples from; by default all of a `Discrete` space.
            action_repeat: the number of steps for which the random phase holds an action.
            goal_encoder: if given, each episode's start, goal and outcome are recorded in `task_log`.
        """
        self.environment, self.agent = environment, agent
        self.random_state = make_random_state(seed, "random phase")
        action_space: Any = environment.action_space
        self.actions = actions or range(int(action_space.start), int(action_space.start + action_space.n))
        self.task_log = TaskLog() if goal_encoder else None
        self._action_repeat, self._goal_encoder = action_repeat, goal_encoder
        self._held_index = self._held_steps = 0
        self._episode_start = 0
        """The index of the current episode's first step, relative to the first step of the current segment."""
        self._last_announcement: Any = None
        self._pending_goal = None
        self.observation, self.mask = self._reset_environment(seed)

    def run_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        log_steps(log, *self.take_steps(segment.max_steps, segment.max_episodes, segment.is_random_phase))

    def take_steps(
        self, max_steps: int, max_episodes: int, is_random_phase: bool
    ) -> tuple[FloatArray, IntArray, IntArray]:
        """Run until `max_steps` or `max_episodes` is reached, and return each step's reward, ending and goal index."""
        agent, step = self.agent, self.environment.step
        observation, mask = self.observation, self.mask
        is_frozen = agent.is_frozen
        is_learning_and_acting = not (is_random_phase or is_frozen)
        select_action = agent.act_frozen if is_frozen else agent.act
        rewards: list[float] = []
        endings, goals = np.full(max_steps, NOT_ENDED), np.full(max_steps, NO_GOAL)
        action, episode_count = None, 0
        for index in range(max_steps):
            if action is None:
                self._announce_pending_goal()
                action = self._hold_random_action(mask) if is_random_phase else select_action(observation, mask)
            next_observation, reward, terminated, truncated, info = step(action)
            reward, mask, is_last = float(reward), info.get("action_mask"), terminated or truncated
            rewards.append(reward)
            if is_learning_and_acting and not (is_last or index == max_steps - 1):
                action = agent.learn_and_act(observation, action, reward, next_observation, mask)
                observation = next_observation
                continue
            if not is_frozen:
                if "success_step" in info:
                    agent.record_success(info["success"])
                discount = 0.0 if terminated else agent.gamma
                agent.learn(
                    Transition(observation, action, reward, discount, next_observation, is_last, is_random_phase, mask)
                )
            observation, action = next_observation, None
            if is_last:
                endings[index], goals[index] = TERMINATED if terminated else TIME_LIMIT, _get_goal_index(info)
                self._end_episode(observation, info, index)
                observation, mask = self._reset_environment()
                episode_count += 1
                if episode_count == max_episodes:
                    break
        self.observation, self.mask = observation, mask
        self._episode_start -= len(rewards)
        if not math.isfinite(sum(rewards)):
            raise FloatingPointError("the environment returned a reward that is NaN or infinite")
        return np.array(rewards), endings, goals

    def save_state(self) -> None:
        """Return None: a Gymnasium environment cannot be serialized, so an interrupted run restarts."""

    def restore_state(self, arrays: Arrays) -> None:
        raise NotImplementedError

    def sample_action(self, mask: Array | None) -> Any:
        """Sample uniformly from the actions that `mask` allows, with the same random numbers as the compiled driver."""
        return self.actions[self._sample_allowed_index(mask)]

    def _sample_allowed_index(self, mask: Array | None) -> int:
        index = _sample_index(self.random_state, len(self.actions))
        if mask is not None and not mask[index]:
            allowed_indices = np.flatnonzero(mask)
            index = allowed_indices[_sample_index(self.random_state, len(allowed_indices))]
        return int(index)

    def _hold_random_action(self, mask: Array | None) -> Any:
        if self._held_steps % self._action_repeat == 0 or not (mask is None or mask[self._held_index]):
            self._held_index, self._held_steps = self._sample_allowed_index(mask), 0
        self._held_steps += 1
        return self.actions[self._held_index]

    def _end_episode(self, observation: Any, info: dict[str, Any], step_index: int) -> None:
        """Record the episode whose last step, `step_index` of this segment, returned `observation` and `info`."""
        if self.agent.is_frozen:
            self.agent.end_frozen_episode()
        if self.task_log and (encoder := self._goal_encoder):
            start, task, goal = self._episode_task
            length = step_index + 1 - self._episode_start
            self.task_log.add_episodes(
                task if isinstance(task, int) else -1,
                encoder.get_position(start),
                np.full(encoder.size, np.nan) if goal is None else encoder.encode_goal(goal),
                encoder.get_position(observation),
                info.get("success_step", length * (_get_goal_index(info) != NO_GOAL)),
            )
        self._episode_start, self._held_steps = step_index + 1, 0

    def _reset_environment(self, seed: int | None = None) -> tuple[Any, Array | None]:
        observation, info = self.environment.reset() if seed is None else self.environment.reset(seed=seed)
        self._episode_task = observation, info.get("task"), (goal := info.get("announced_goal"))
        if goal is not None:
            announcement = make_hashable((info.get("task"), goal))
            if announcement != self._last_announcement:
                self._last_announcement, self._pending_goal = announcement, goal
        return observation, info.get("action_mask")

    def _announce_pending_goal(self) -> None:
        """Announce a goal only at its task's first step, so that the agent of a finished run keeps its last plan."""
        if self._pending_goal is not None:
            self.agent.announce(self._pending_goal)
            self._pending_goal = None


class RandomWalk(Agent):
    """An agent that samples allowed actions uniformly in `environment`, and records its `transitions`."""

    def __init__(self, environment: Environment, gamma: float, seed: int, actions: Sequence[Any] | None = None) -> None:
        self.gamma = gamma
        self.transitions: list[Transition] = []
        self.masks: list[Array | None] = []
        """The action mask of each transition's start state."""
        self.has_announcements = False
        self._driver = PythonDriver(environment, self, seed, actions)

    def take_steps(self, step_count: int) -> None:
        self._driver.take_steps(step_count, step_count, is_random_phase=False)

    def run_episode(self) -> int:
        """Take steps until the episode ends, at most `segment_steps`, and return their count."""
        return len(self._driver.take_steps(self._driver.segment_steps, 1, is_random_phase=False)[0])

    def announce(self, goal: Any, reward: float | None = None) -> None:
        self.has_announcements = True

    def act(self, observation: Any, mask: Array | None = None) -> Any:
        self.masks.append(mask)
        return self._driver.sample_action(mask)

    def learn(self, transition: Transition) -> None:
        self.transitions.append(transition)


def run_random_walk(world: World, step_count: int, seed: int) -> RandomWalk:
    """Take `step_count` random steps in a new environment of `world`, across episode boundaries.

    `step_count` counts the steps of the user's environment, of which a transition has `world.step_duration`.
    """
    with GlobalGenerators(seed), world.make_environment() as environment:
        walk = RandomWalk(environment, world.gamma, seed, world.get_environment_actions())
        walk.take_steps(math.ceil(step_count / world.step_duration))
    return walk


def _get_goal_index(info: dict[str, Any]) -> int:
    goal = info.get("goal")
    return goal if isinstance(goal, int) and 0 <= goal <= MAX_GOAL_INDEX else NO_GOAL


@jit_entry_point
def _sample_index(random_state: RandomState, count: int) -> int:
    return sample_integer(random_state, count)
