"""Pretraining of `her` on random or logged steps, with the budget of `goal-space`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.neural.her.algorithm import BITS_PER_ROW, HindsightAlgorithm, HindsightConfig
from dynaplan.neural.her.episode_replay import EpisodeReplay, make_episode_replay
from dynaplan.neural.her.settings import HindsightSettings
from dynaplan.neural.models.goal_conditioning import (
    DEFAULT_LANDMARK_COUNT,
    compute_balanced_probabilities,
    count_octaves,
    count_pretraining_updates,
)
from dynaplan.neural.models.pretraining.base import Pretraining
from dynaplan.neural.models.pretraining.segments import TrainingSegment
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.network import TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import convert_bits_to_indices, make_initialization_key
from dynaplan.neural.networks.td_updates import UpdateBatches
from dynaplan.worlds.world import World

NETWORK_ID, SAMPLE_STREAM_ID = 16, 9
SAMPLE_SIZE = 2**20
"""The number of transitions, drawn with replacement, from which pretraining draws its batches."""


class PretrainedHindsightModel(NamedTuple):
    action_values: TrainState
    normalizer: StateNormalizer


def make_algorithm(world: World, settings: HindsightSettings, dimensions: NetworkDimensions) -> HindsightAlgorithm:
    assert world.goals is not None
    cell_count = max(DEFAULT_LANDMARK_COUNT, world.state_sampler.landmark_count if world.state_sampler else 0)
    octave_count = count_octaves(cell_count, dimensions.position_size)
    return HindsightAlgorithm(
        dimensions, world.goals, tuple(settings.layers), octave_count, settings.batch, settings.updates
    )


def make_config(settings: HindsightSettings, normalizer: StateNormalizer) -> HindsightConfig:
    scalars = settings.discount, settings.action_gap, settings.hindsight_fraction
    return HindsightConfig(normalizer, *map(jnp.float32, scalars))


class HindsightPretraining(Pretraining[PretrainedHindsightModel]):
    stream_name = "HindsightPretraining"

    def _initialize_models(self) -> None:
        assert isinstance(self.run.agent, HindsightSettings)
        self.agent_settings, dataset = self.run.agent, self.dataset
        self.algorithm = make_algorithm(self.world, self.agent_settings, self.dimensions)
        self.models = PretrainedHindsightModel(
            self.algorithm.network.initialize_state(make_initialization_key(self.seed, NETWORK_ID)),
            StateNormalizer(*(array[: -self.dimensions.position_size] for array in dataset.normalizer)),
        )
        self.total_update_count = count_pretraining_updates(
            self.world, self.settings, len(dataset.rows), DEFAULT_LANDMARK_COUNT
        )
        if self.settings.steps:
            self.replay = make_episode_replay(len(dataset.rows), self.dimensions, dataset.rows, dataset.last)
            self.sample_ages = self._draw_balanced_sample()

    def _draw_balanced_sample(self) -> Array:
        """Return the ages of `SAMPLE_SIZE` rows, balanced over the pairs of a grid cell and an action."""
        batch, position_size = self.dataset.get_transitions(), self.dimensions.position_size
        positions = (
            np.asarray(batch.state)[:, :position_size] / np.asarray(self.models.normalizer.width)[:position_size]
        )
        cells_per_width = max(1, round(DEFAULT_LANDMARK_COUNT ** (1 / position_size)))
        cells = np.floor(positions * cells_per_width).astype(np.int64)
        # A polynomial hash of the cell and the action. Finding unique rows directly is ten times slower.
        keys = np.column_stack([cells, np.asarray(batch.choice)]) @ 1009 ** np.arange(position_size + 1)
        probabilities = compute_balanced_probabilities(np.unique(keys, return_inverse=True)[1])
        counts = np.random.default_rng([self.seed, SAMPLE_STREAM_ID]).multinomial(SAMPLE_SIZE, probabilities)
        return jnp.array(np.repeat(np.arange(len(keys))[::-1], counts), jnp.int32)

    def make_segment(self, learner_index: int) -> TrainingSegment:
        settings, agent_settings = self.settings, self.agent_settings
        update_count, schedule = self._schedule_updates(
            self.update_count, self.total_update_count, settings.goal_space_step_size, True, agent_settings.polyak
        )
        rule = _HindsightUpdateRule(self.algorithm, settings.goal_space_batch)
        inputs = make_config(agent_settings, self.models.normalizer), self.replay, self.sample_ages
        return TrainingSegment(rule, update_count, self.models.action_values, inputs, schedule)

    def _set_learner(self, learner_index: int, train_state: TrainState) -> None:
        self.models = self.models._replace(action_values=train_state)


class _HindsightUpdateRule(NamedTuple):
    algorithm: HindsightAlgorithm
    batch_size: int

    @property
    def bit_count(self) -> int:
        return self.batch_size * BITS_PER_ROW

    def update(
        self,
        train_state: TrainState,
        inputs: tuple[HindsightConfig, EpisodeReplay, Array],
        random_bits: Array,
        rates: UpdateRates,
    ) -> TrainState:
        (config, replay, sample_ages), bits = inputs, random_bits.reshape(self.batch_size, BITS_PER_ROW)
        ages = sample_ages[convert_bits_to_indices(bits[:, 0], len(sample_ages))]
        batch = self.algorithm.relabel_transitions(config, replay, ages, bits[:, 1:])
        return self.algorithm.update_network(config, train_state, UpdateBatches(batch, self.batch_size, 1), rates)
