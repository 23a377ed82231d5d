"""Pretraining of the primitive model on random steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import Arrays, Float32Array
from dynaplan.neural.models.evaluation import evaluate_primitive_model
from dynaplan.neural.models.pretraining.base import Pretraining
from dynaplan.neural.models.pretraining.segments import TrainingSegment
from dynaplan.neural.models.primitive_model import NeuralPrimitiveModel, PrimitiveModelNetworks, make_model_networks
from dynaplan.neural.networks.network import UpdateRates
from dynaplan.neural.networks.random_streams import make_initialization_key
from dynaplan.neural.networks.replay import StratifiedReplay

NEXT_STATE_NETWORK_ID, REWARD_NETWORK_ID, DISCOUNT_NETWORK_ID = 2, 3, 4
"""The `network_id` arguments of `make_initialization_key`."""
DEFAULT_CHANGE_FRACTION = 0.05
"""The default `change_scale` as a fraction of the normalizer's width, for when no steps measure it."""


class ModelPretraining(Pretraining[NeuralPrimitiveModel]):
    stream_name = "ModelPretraining"

    def _initialize_models(self) -> None:
        self.networks = networks = make_model_networks(self.dimensions, self.settings)
        self.total_update_count = self.settings.model_updates
        self._replay = self.dataset.make_replay(self.dimensions, extra_capacity=0)
        batch, normalizer = jax.tree.map(np.asarray, self.dataset.get_transitions()), self.dataset.normalizer
        is_terminal = batch.discount == 0
        rewards = batch.reward[~is_terminal], batch.reward[is_terminal]
        self.models = NeuralPrimitiveModel(
            next_state=networks.next_state.initialize_state(make_initialization_key(self.seed, NEXT_STATE_NETWORK_ID)),
            reward=networks.reward.initialize_state(make_initialization_key(self.seed, REWARD_NETWORK_ID)),
            discount=networks.discount.initialize_state(make_initialization_key(self.seed, DISCOUNT_NETWORK_ID)),
            normalizer=normalizer,
            gamma=jnp.float32(self.world.gamma),
            change_scale=_compute_root_mean_square(
                batch.next_state - batch.state, default=DEFAULT_CHANGE_FRACTION * normalizer.width
            ),
            reward_scales=jnp.stack([_compute_root_mean_square(values, default=1.0) for values in rewards]),
        )

    def make_segment(self, learner_index: int) -> TrainingSegment:
        settings = self.settings
        update_count, schedule = self._schedule_updates(
            self.update_count, self.total_update_count, settings.model_step_size, settings.model_decay, polyak=0.0
        )
        rule = _ModelUpdateRule(self.networks, settings.model_batch)
        return TrainingSegment(rule, update_count, self.models, self._replay, schedule)

    def _set_learner(self, learner_index: int, learner: NeuralPrimitiveModel) -> None:
        self.models = learner

    def _evaluate_models(self) -> Arrays:
        return evaluate_primitive_model(self.world, self.networks, self.models)


def _compute_root_mean_square(values: Float32Array, default: Any) -> Array:
    """Return the root mean square of each column of `values`, or `default` where that is 0."""
    root_mean_square = np.sqrt((values**2).sum(axis=0) / max(1, len(values)))
    return jnp.where(root_mean_square > 0, root_mean_square, default).astype(jnp.float32)


class _ModelUpdateRule(NamedTuple):
    networks: PrimitiveModelNetworks
    bit_count: int

    def update(
        self, learner: NeuralPrimitiveModel, inputs: StratifiedReplay, random_bits: Array, rates: UpdateRates
    ) -> NeuralPrimitiveModel:
        return self.networks.update(learner, inputs, random_bits, rates)
