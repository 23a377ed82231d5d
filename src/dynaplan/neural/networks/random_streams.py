"""Counter-based random numbers for compiled steps. On a CPU, JAX's Threefry costs as much as a forward pass."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.jit import make_random_state
from dynaplan.neural.networks.masks import apply_action_mask
from dynaplan.worlds.rollouts.jax_episodes import convert_bits_to_uniform


class RandomStream(NamedTuple):
    """A stream of random numbers. Each draw is a hash of the key and the counter."""

    key: Array
    counter: Array

    def seek_draw(self, draw_count: Array) -> "RandomStream":
        """Return the stream as it is after `draw_count` draws."""
        return self._replace(counter=draw_count.astype(jnp.uint32))


def make_random_stream(seed: int, stream: str) -> RandomStream:
    """Return the stream of `seed` that is named `stream`. Streams with different names are independent."""
    return RandomStream(jnp.array(make_random_state(seed, stream).view(np.uint32)), jnp.zeros((), jnp.uint32))


def draw_bits(random_stream: RandomStream, count: int) -> tuple[RandomStream, Array]:
    """Return `random_stream` after one draw, and `count` uniform uint32 numbers."""
    draw_hash = _mix_bits(_mix_bits(random_stream.counter + random_stream.key[0]) ^ random_stream.key[1])
    random_bits = _mix_bits(_mix_bits(jnp.arange(count, dtype=jnp.uint32) + random_stream.key[1]) + draw_hash)
    return random_stream._replace(counter=random_stream.counter + 1), random_bits


def convert_bits_to_indices(random_bits: Array, count: Array | int) -> Array:
    """Return one int32 index in [0, `count`) for each element of `random_bits`. They are 0 if `count` is 0."""
    return (random_bits % jnp.maximum(count, 1).astype(jnp.uint32)).astype(jnp.int32)


def sample_epsilon_greedy(
    random_stream: RandomStream,
    epsilon: Array | float,
    greedy_action: Array,
    action_count: int,
    mask: Array | None = None,
) -> tuple[RandomStream, Array]:
    """Return `random_stream` after one draw, and an ε-greedy action.

    With probability `epsilon` it is uniform over the actions that `mask` allows, and otherwise it is `greedy_action`.
    """
    random_stream, random_bits = draw_bits(random_stream, 1 + action_count)
    uniform_samples = convert_bits_to_uniform(random_bits)
    random_action = apply_action_mask(uniform_samples[1:], mask).argmax()
    return random_stream, jnp.where(uniform_samples[0] < epsilon, random_action, greedy_action)


def make_initialization_key(seed: int, network_id: int) -> Array:
    """Return the JAX key for the initial weights of the network `network_id` under `seed`."""
    return jax.random.fold_in(jax.random.key(seed), network_id)


def _mix_bits(bits: Array) -> Array:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
