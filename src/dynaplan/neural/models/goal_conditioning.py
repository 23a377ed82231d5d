"""The input features, sampling and training budget of a goal-conditioned network, for `goal-space` and `her`."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.neural.networks.features import INPUT_GAIN, StateNormalizer
from dynaplan.settings.pretraining import PretrainingSettings
from dynaplan.worlds.world import World

DEFAULT_LANDMARK_COUNT = 400
MAX_FOURIER_POSITION_SIZE = 3
"""A position with more components is unlikely to be a location among walls, and gets no Fourier features."""
TANH_OFFSET_RADII = 5
"""The offset to the goal is also encoded as tanh(offset / this many radii), which amplifies small offsets."""
UPDATES_PER_STEP, MAX_UPDATES_PER_STEP, TARGET_UPDATE_COUNT = 0.6, 2, 60_000
"""They set the default update count. Each transition of a small dataset is replayed more often than one of a large."""
MAX_UPDATES_PER_CELL = 40
"""Limits the default update count for transitions from episodes, since a larger dataset covers the same cells. The
limit doubles with each state component beyond two."""
MAX_BALANCING_FACTOR = 30
"""In a balanced sample, a point's weight is at most about this multiple of its weight in a uniform one."""


def count_octaves(cell_count: int, position_size: int) -> int:
    """Return the number of octaves whose shortest wavelength is about the width of one of `cell_count` cells."""
    return int(math.log2(cell_count) / 2) + 1 if position_size <= MAX_FOURIER_POSITION_SIZE else 0


def count_goal_features(state_size: int, position_size: int, octave_count: int) -> int:
    """Return the number of columns that `compute_goal_features` returns."""
    return state_size + (2 + 4 * octave_count) * position_size


def compute_goal_features(
    normalizer: StateNormalizer, states: Array, goals: Array, radius: ArrayLike, octave_count: int
) -> Array:
    """Return the features of `states`, the waves of the positions `goals`, and two encodings of the offsets to them.

    `radius` is the normalized distance within which a goal is reached.
    """
    position_size = goals.shape[1]
    centre, width = normalizer.centre[:position_size], normalizer.width[:position_size]
    offsets = (goals - states[:, :position_size]) / width
    state_features = normalizer.compute_features(states, centre, octave_count)
    goal_features = StateNormalizer(centre, width).compute_features(goals, centre, octave_count)
    tanh_offsets = jnp.tanh(offsets / (TANH_OFFSET_RADII * radius))
    return jnp.concatenate([state_features, goal_features[:, position_size:], INPUT_GAIN * offsets, tanh_offsets], 1)


def count_pretraining_updates(
    world: World, settings: PretrainingSettings, transition_count: int, cell_count: int
) -> int:
    """Return `settings.goal_space_updates`, or the default for `transition_count` transitions in `cell_count` cells."""
    update_count = max(
        UPDATES_PER_STEP * transition_count, min(MAX_UPDATES_PER_STEP * transition_count, TARGET_UPDATE_COUNT)
    )
    if has_uneven_density(world, settings):
        state_size = world.spaces.vector_size - world.has_goal_input * world.spaces.position_size
        max_count = MAX_UPDATES_PER_CELL * max(cell_count, DEFAULT_LANDMARK_COUNT) * 2 ** max(state_size - 2, 0)
        update_count = min(update_count, max_count)
    return settings.goal_space_updates or int(update_count)


def has_uneven_density(world: World, settings: PretrainingSettings) -> bool:
    """Return whether pretraining learns from episodes, which visit some regions far more often than others."""
    return world.state_sampler is None or settings.dataset is not None


def compute_balanced_probabilities(groups: IntArray) -> FloatArray:
    """Return a probability for each element of `groups`, such that all but the smallest groups are equally likely."""
    counts = np.bincount(groups)
    weights = 1 / (counts[groups] + len(groups) / (MAX_BALANCING_FACTOR * np.count_nonzero(counts)))
    return np.asarray(weights / weights.sum())
