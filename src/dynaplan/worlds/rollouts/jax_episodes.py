"""Episode termination and reset, shared by all rollouts that JAX compiles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dynaplan.core.episode_log import NOT_ENDED, TERMINATED, TIME_LIMIT
from dynaplan.worlds.vector_interfaces import JaxDynamics, ScheduleTime, StepOutcome, VectorTransitions


class JaxEpisode(NamedTuple):
    """The environment state and the step count of the current episode."""

    state: Any
    length: Array


def advance_episode(
    episode: JaxEpisode, outcome: StepOutcome, episode_limit: Array | int, reset: Callable[[], Any]
) -> tuple[JaxEpisode, Array]:
    """Return the episode after `outcome`, reset if it ended, and `NOT_ENDED`, `TERMINATED` or `TIME_LIMIT`.

    An `episode_limit` of 0 disables truncation. Termination takes precedence over truncation on the same step.
    """
    length = episode.length + 1
    is_truncated = outcome.truncated | ((episode_limit > 0) & (length >= episode_limit))
    ending = jnp.where(outcome.terminated, TERMINATED, jnp.where(is_truncated, TIME_LIMIT, NOT_ENDED))
    is_done = ending != NOT_ENDED
    restart = reset if outcome.restart_state is None else lambda: outcome.restart_state
    state = jax.lax.cond(is_done, restart, lambda: outcome.next_state)
    return JaxEpisode(state, jnp.where(is_done, 0, length)), ending


@jax.jit
def collect_transitions(
    dynamics: JaxDynamics, episode_limit: Array | int, actions: Array, key: Array
) -> VectorTransitions:
    """Apply `actions`, of shape (step,), in sequence, and reset whenever an episode ends."""

    def take_step(episode: JaxEpisode, step_inputs: tuple[Array, Array]) -> tuple[JaxEpisode, VectorTransitions]:
        action, (step_key, reset_key) = step_inputs
        outcome = dynamics.step(step_key, episode.state, action, ScheduleTime())
        observation, next_observation = dynamics.observe(episode.state), dynamics.observe(outcome.next_state)
        next_episode, _ = advance_episode(episode, outcome, episode_limit, lambda: dynamics.reset(reset_key))
        return next_episode, VectorTransitions(
            observation, action, outcome.reward, outcome.terminated, next_observation
        )

    initial_key, key = jax.random.split(key)
    initial_episode = JaxEpisode(dynamics.reset(initial_key), jnp.int32(0))
    return jax.lax.scan(take_step, initial_episode, (actions, jax.random.split(key, (len(actions), 2))))[1]


def make_jax_key(random_bits: ArrayLike) -> Array:
    """Return the threefry key whose data is `random_bits`: uint32, of shape (2,)."""
    key: Array = jax.random.wrap_key_data(jnp.asarray(random_bits), impl="threefry2x32")
    return key


def convert_bits_to_uniform(random_bits: Array) -> Array:
    """Map the uint32 array `random_bits` to float32 values in [0, 1), using its 24 high bits."""
    return (random_bits >> 8) * 2.0**-24
