"""A compiled world in one file: cross a unit square to the far corner, avoiding a puddle in the centre.

It has gymnax's interface, and needs only JAX. With gymnax installed, subclass its `Environment` and omit `reset` and
`step`.
"""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp

MOVES = jnp.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class PuddleParams(NamedTuple):
    step_length: float = 0.05
    noise_scale: float = 0.01
    max_steps_in_episode: int = 500


class PuddleState(NamedTuple):
    position: jax.Array
    time: int


class PuddleWorld:
    default_params = PuddleParams()

    def reset_env(self, key, params):
        position = jax.random.uniform(key, (2,), maxval=0.3)
        return position, PuddleState(position, time=0)

    def step_env(self, key, state, action, params):
        displacement = params.step_length * MOVES[action] + params.noise_scale * jax.random.normal(key, (2,))
        position = jnp.clip(state.position + displacement, 0, 1)
        is_in_puddle = jnp.linalg.norm(position - 0.5) < 0.2
        done = (position.sum() > 1.8) | (state.time + 1 >= params.max_steps_in_episode)
        return position, PuddleState(position, state.time + 1), jnp.where(is_in_puddle, -5.0, -1.0), done, {}

    def action_space(self, params):
        return SimpleNamespace(n=len(MOVES))

    def observation_space(self, params):
        return SimpleNamespace(low=0.0, high=1.0, shape=(2,))

    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        step_key, reset_key = jax.random.split(key)
        *step_outputs, reward, done, info = self.step_env(step_key, state, action, params)
        reset_outputs = self.reset_env(reset_key, params)
        observation, state = jax.tree.map(
            lambda new, old: jnp.where(done, new, old), reset_outputs, tuple(step_outputs)
        )
        return observation, state, reward, done, info
