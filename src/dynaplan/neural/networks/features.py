"""The dimensions of a vector world, the distances between its states, and the networks' input features."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import Float32Array
from dynaplan.neural.cpu_kernels import calls
from dynaplan.neural.networks.network import Network
from dynaplan.worlds.world import World

INPUT_GAIN = 3
"""Scales states that are uniform on a unit interval to a variance near 1, which He initialization assumes."""


@dataclass(frozen=True)
class NetworkDimensions:
    """The static sizes and flags for which a world's networks are compiled."""

    state_size: int
    position_size: int
    """The number of leading components of a state that form its position."""
    action_count: int
    mask_size: int
    """The number of actions if the world can mask them, and otherwise 0."""
    uses_kernels: bool
    has_fixed_trip_counts: bool = False
    """Whether conditional updates are masked instead of skipped.

    Under `vmap`, a loop with a data-dependent trip count copies its whole carry, and on a GPU it synchronizes with the
    host at each iteration.
    """

    def compute_feature_size(self, frequency_count: int) -> int:
        """Return the number of features that `StateNormalizer.compute_features` returns for `frequency_count`."""
        return self.state_size + 2 * frequency_count * self.position_size

    def make_network(self, input_size: int, hidden_sizes: tuple[int, ...], output_size: int) -> Network:
        return Network((input_size, *hidden_sizes, output_size), self.uses_kernels)


class StateNormalizer(NamedTuple):
    """The offset and the scale of each state component: float32, shape (state size,)."""

    centre: Array
    width: Array
    """Dividing by it gives the visited states a range of about 1."""

    def compute_distances(self, states: Array, positions: Array) -> Array:
        """Return the normalized distances from `states` to `positions`, shape (states, positions).

        They are scaled to match Euclidean distances in a unit square, for any position size.
        """
        position_size = positions.shape[-1]
        offsets = (states[:, None, :position_size] - positions) / self.width[:position_size]
        return jnp.sqrt(2 * jnp.mean(offsets**2, axis=-1))

    def compute_features(self, states: Array, origin: Array, frequency_count: int) -> Array:
        """Return the normalized `states` relative to the position `origin`, followed by triangle waves of the position.

        The waves have `frequency_count` octaves, and let a network resolve thin walls.
        """
        position_size = len(origin)
        centred = (states - jnp.concatenate([origin, self.centre[position_size:]])) / self.width
        cycles = (centred[:, :position_size, None] * 2.0 ** np.arange(frequency_count)).reshape(
            len(states), position_size * frequency_count
        )
        phases = jnp.concatenate([cycles, cycles + 0.25], axis=1)  # like a cosine and a sine
        waves = 4 * jnp.abs(phases - jnp.round(phases)) - 1
        return jnp.concatenate([INPUT_GAIN * centred, waves], axis=1)


def get_dimensions(world: World, batched: bool = False) -> NetworkDimensions:
    """Return the dimensions of the networks for `world`. With `batched`, `vmap` rules out the CPU kernels."""
    spaces, action_count = world.spaces, len(world.spaces.actions)
    mask_size = action_count if spaces.has_masks else 0
    has_fixed_trip_counts = batched or jax.default_backend() != "cpu"
    uses_kernels = not has_fixed_trip_counts and calls.can_use_kernels()
    return NetworkDimensions(
        spaces.vector_size, spaces.position_size, action_count, mask_size, uses_kernels, has_fixed_trip_counts
    )


def estimate_normalizer(states: Float32Array) -> StateNormalizer:
    """Return the normalizer for the visited `states`, shape (steps, state size)."""
    width = np.sqrt(12) * states.std(axis=0)  # the width of a uniform distribution with this standard deviation
    return StateNormalizer(jnp.array(states.mean(axis=0)), jnp.array(np.where(width > 0, width, 1)))
