"""The compiled driver: one JAX loop that steps a world and a neural agent, without calls to Python."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays, Float32Array
from dynaplan.core.episode_log import NOT_ENDED, EpisodeLog, RolloutSegment, log_steps
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.agent import NeuralAgent, NeuralAlgorithm
from dynaplan.neural.networks.random_streams import RandomStream, draw_bits, make_random_stream, sample_epsilon_greedy
from dynaplan.neural.networks.replay import TransitionBatch
from dynaplan.neural.networks.serialization import restore_tree
from dynaplan.neural.observation_encoding import make_reordered_dynamics
from dynaplan.worlds.rollouts.jax_episodes import JaxEpisode, advance_episode, make_jax_key
from dynaplan.worlds.vector_interfaces import JaxDynamics, ScheduleTime
from dynaplan.worlds.world import World

MAX_SEGMENT_STEPS = 2048
"""The maximum number of steps in one call. They take about a second with the thesis's largest networks."""


class JaxEnvironmentConfig(NamedTuple):
    """The dynamics and the constants of a world, as inputs of the compiled loop."""

    dynamics: JaxDynamics
    gamma: Array
    episode_limit: Array
    random_episode_limit: Array
    """The episode length limit during the random phase. For both limits, 0 means unlimited."""


class DriverLoopState(NamedTuple):
    """The carry of the loop over a segment's steps."""

    agent: Any
    episode: JaxEpisode
    random_stream: RandomStream
    """The stream for the world's dynamics and for the actions of the random phase."""
    episode_count: Array
    """The number of episodes that have ended in this segment."""
    records: Array
    """The reward, the ending and the goal index of each step: float32, shape (`MAX_SEGMENT_STEPS`, 3)."""


class JaxDriver:
    segment_steps = MAX_SEGMENT_STEPS

    @use_jax_configuration
    def __init__(self, world: World, agent: NeuralAgent, seed: int, dynamics: JaxDynamics | None = None) -> None:
        """`dynamics` replaces those of `world`."""
        self.agent, self._world_name = agent, world.name
        random_limit = world.episode_limit if world.limit_random_episodes else 0
        limits = jnp.int32(world.episode_limit), jnp.int32(random_limit)
        self.environment_config = JaxEnvironmentConfig(
            dynamics or make_reordered_dynamics(world), jnp.float32(world.gamma), *limits
        )
        self.random_stream, random_bits = draw_bits(make_random_stream(seed, "world"), 2)
        self.episode = _start_first_episode(self.environment_config.dynamics, random_bits)

    @use_jax_configuration
    def run_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        step_count, loop = _run_segment(
            self.agent.algorithm, self.agent.state, self.episode, self.random_stream, segment, self.environment_config
        )
        self.agent.state, self.episode, self.random_stream = loop.agent, loop.episode, loop.random_stream
        records = np.asarray(loop.records)[: int(step_count)]
        self.write_log(records, log)
        self.agent.run_host_update(episode_over=bool(records[-1, 1] != NOT_ENDED))

    def save_state(self) -> Arrays:
        return saving.flatten_arrays(self.episode) | saving.flatten_arrays(self.random_stream, "random/")

    @use_jax_configuration
    def restore_state(self, arrays: Arrays) -> None:
        self.episode = restore_tree(self.episode, arrays)
        self.random_stream = restore_tree(self.random_stream, saving.select_prefix("random/", arrays))

    def write_log(self, records: Float32Array, log: EpisodeLog) -> None:
        """Append `records`, shape (steps, 3) with the columns of `DriverLoopState.records`, to `log`."""
        rewards, endings, goals = records.T
        if not np.isfinite(rewards).all():
            raise FloatingPointError(f"{self._world_name} gave a reward or an observation that is NaN or infinite")
        log_steps(log, rewards.astype(float), endings.astype(int), goals.astype(int))


def take_step(
    algorithm: NeuralAlgorithm,
    config: JaxEnvironmentConfig,
    segment: RolloutSegment,
    index: Array,
    loop: DriverLoopState,
) -> DriverLoopState:
    """Return `loop` after step `index` of `segment`: act, step the world, learn, and reset if the episode ended."""
    dynamics, no_mask = config.dynamics, jnp.zeros(0, bool)
    state = dynamics.observe(loop.episode.state)
    agent, action = algorithm.act(loop.agent, state, no_mask)
    random_stream, action = sample_epsilon_greedy(
        loop.random_stream, 1.0 * segment.is_random_phase, action, algorithm.dimensions.action_count
    )

    random_stream, random_bits = draw_bits(random_stream, 4)
    reset_key, step_key = make_jax_key(random_bits[:2]), make_jax_key(random_bits[2:])
    outcome = dynamics.step(step_key, loop.episode.state, action, _compute_clock(segment, loop.episode_count, index))

    next_state = dynamics.observe(outcome.next_state)
    discount = jnp.where(outcome.terminated, 0, config.gamma)
    step = TransitionBatch(state, action, outcome.reward, discount, next_state, no_mask, no_mask)
    agent = algorithm.learn(agent, jax.tree.map(lambda column: column[None], step))

    limit = jnp.where(segment.is_random_phase, config.random_episode_limit, config.episode_limit)
    episode, ending = advance_episode(loop.episode, outcome, limit, lambda: dynamics.reset(reset_key))
    # Compiled code cannot raise, so a non-finite observation is recorded as a reward of NaN.
    reward = jnp.where(jnp.isfinite(next_state).all(), outcome.reward, jnp.nan)
    records = loop.records.at[index].set(jnp.stack([reward, ending, outcome.goal]))
    return DriverLoopState(agent, episode, random_stream, loop.episode_count + (ending != NOT_ENDED), records)


def _compute_clock(segment: RolloutSegment, episode_count: Array, step_count: Array) -> ScheduleTime:
    """Return the schedule time. It is 0 in the random phase, and omits an episode that began in that phase."""
    episodes = jnp.maximum(segment.elapsed_episodes + episode_count, 0)
    return ScheduleTime(
        jnp.where(segment.is_random_phase, 0, episodes),
        jnp.where(segment.is_random_phase, 0, segment.elapsed_steps + step_count),
    )


def make_loop_state(agent: Any, episode: JaxEpisode, random_stream: RandomStream) -> DriverLoopState:
    return DriverLoopState(agent, episode, random_stream, jnp.zeros((), jnp.int32), jnp.zeros((MAX_SEGMENT_STEPS, 3)))


@jax.jit
def _start_first_episode(dynamics: JaxDynamics, random_bits: Array) -> JaxEpisode:
    return JaxEpisode(dynamics.reset(make_jax_key(random_bits)), jnp.zeros((), jnp.int32))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _run_segment(
    algorithm: NeuralAlgorithm,
    agent: Any,
    episode: JaxEpisode,
    random_stream: RandomStream,
    segment: RolloutSegment,
    config: JaxEnvironmentConfig,
) -> tuple[Array, DriverLoopState]:
    """Return the number of steps and the loop state at a limit of `segment`, or when `algorithm` pauses."""

    def should_continue(carry: tuple[Array, DriverLoopState]) -> Array:
        step_count, loop = carry
        should_pause = jnp.asarray(algorithm.should_pause(loop.agent, loop.episode_count > 0))
        return (step_count < segment.max_steps) & (loop.episode_count < segment.max_episodes) & ~should_pause

    def run_step(carry: tuple[Array, DriverLoopState]) -> tuple[Array, DriverLoopState]:
        step_count, loop = carry
        return step_count + 1, take_step(algorithm, config, segment, step_count, loop)

    return jax.lax.while_loop(
        should_continue, run_step, (jnp.zeros((), jnp.int32), make_loop_state(agent, episode, random_stream))
    )
