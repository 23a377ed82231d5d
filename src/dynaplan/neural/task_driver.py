"""The compiled driver for a JAX world with tasks. It returns to Python after each episode."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core import saving
from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Arrays, Float32Array
from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.driver import JaxDriver
from dynaplan.worlds.rollouts.jax_episodes import JaxEpisode
from dynaplan.worlds.rollouts.task_driver import TaskDriver
from dynaplan.worlds.rollouts.task_log import TaskLog
from dynaplan.worlds.vector_interfaces import NO_GOAL, JaxDynamics, ScheduleTime, StepOutcome, VectorTask
from dynaplan.worlds.world import World


class _SingleEpisodeDynamics(NamedTuple):
    """`dynamics` without a reset at the end of an episode. The agent observes the state's `components`."""

    dynamics: JaxDynamics
    components: Array

    def reset(self, key: Array) -> Any:
        return self.dynamics.reset(key)

    def step(self, key: Array, state: Array, action: Array, clock: ScheduleTime) -> StepOutcome:
        outcome = self.dynamics.step(key, state, action, clock)
        return outcome._replace(restart_state=outcome.next_state)

    def observe(self, state: Array) -> Array:
        return state[: len(self.components)]


class JaxTaskDriver(TaskDriver, JaxDriver):
    """Runs `agent`, or the neural agent that it adapts, through the tasks of `world` that `seed` determines."""

    @use_jax_configuration
    def __init__(self, world: World, agent: Agent, seed: int, random_steps: int) -> None:
        assert world.vector_tasks is not None and world.settings.tasks is not None
        neural_agent: Any = getattr(agent, "inner", agent)
        components = jnp.arange(neural_agent.algorithm.dimensions.state_size)
        dynamics = _SingleEpisodeDynamics(world.vector_tasks.make_jax_dynamics(), components)
        JaxDriver.__init__(self, world, neural_agent, seed, dynamics)
        self.task_settings, self.random_steps, self.task_log = world.settings.tasks, random_steps, TaskLog()
        self._tasks, self._seed, self._announce = world.vector_tasks, seed, agent.announce
        self._position_size = world.spaces.position_size
        self._task_index = -1
        """With `_task`, the current task. The index is −1 in the random phase."""
        self._task: VectorTask | None = None

    def set_task(self, task_index: int, should_announce: bool) -> None:
        if self._task is None or task_index != self._task_index:
            self._task_index, self._task = task_index, self._tasks.sample_vector_task(self._seed, task_index)
        if should_announce:
            self._announce(self._task.goal_observation)

    @use_jax_configuration
    def take_steps(self, segment: RolloutSegment, log: EpisodeLog, should_truncate: bool = False) -> None:
        episode_index, config = int(log.progress["episodes"]), self.environment_config
        if segment.is_random_phase:
            self._task = self._tasks.sample_goal_free_task(self._seed, episode_index)
        assert self._task is not None
        if log.progress["length"] == 0:
            self.episode = JaxEpisode(jnp.asarray(self._task.start_state), self.episode.length)
        if should_truncate:
            self.environment_config = config._replace(random_episode_limit=jnp.int32(1))
        JaxDriver.run_segment(self, segment._replace(max_episodes=1), log)
        self.environment_config = config
        if log.progress["episodes"] > episode_index:
            self._log_episode(self._task, log.episodes[episode_index])

    def write_log(self, records: Float32Array, log: EpisodeLog) -> None:
        """Replace the dynamics' goal index, which is always 0, with that of the task."""
        assert self._task is not None
        records = records.copy()
        records[records[:, 2] != NO_GOAL, 2] = self._task.goal_index
        super().write_log(records, log)

    def save_state(self) -> Arrays:
        return super().save_state() | saving.add_prefix("tasks/", self.task_log.save())

    def restore_state(self, arrays: Arrays) -> None:
        super().restore_state(arrays)
        self.task_log.restore(saving.select_prefix("tasks/", arrays))

    def _log_episode(self, task: VectorTask, episode: Any) -> None:
        start, goal, final = (
            np.asarray(state)[: self._position_size]
            for state in (task.start_state, task.goal_observation, self.episode.state)
        )
        success_step = episode["length"] * (episode["goal"] != NO_GOAL)
        self.task_log.add_episodes(self._task_index, start, goal, final, success_step)
