"""The primitive model: three networks, for the next state, the reward and the discount after an action.

In the thesis's form, each regresses its raw target. In the factored form, they predict the state change, the
non-terminal and the terminal reward, and the termination probability.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from dynaplan.core.arrays import Arrays
from dynaplan.core.saving import stored_as
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.network import LossFunction, Network, TrainState, UpdateRates
from dynaplan.neural.networks.replay import StratifiedReplay, TransitionBatch, unpack_transitions
from dynaplan.neural.networks.serialization import (
    ARRAY_TEMPLATE,
    NORMALIZER_TEMPLATE,
    TRAIN_STATE_TEMPLATE,
    restore_tree,
)
from dynaplan.settings.pretraining import PretrainingSettings

TERMINAL_BATCH_FRACTION = 0.25
"""The fraction of each batch that is sampled from terminal steps, which are rare (section 5.3.1)."""
HUBER_DELTA = 0.1
"""In units of `change_scale`. With a squared loss, the outliers of collisions would bias nearby predictions."""


@stored_as(normalizer="scale", change_scale="change_unit", reward_scales="reward_units")
class NeuralPrimitiveModel(NamedTuple):
    next_state: TrainState
    reward: TrainState
    discount: TrainState
    normalizer: StateNormalizer
    gamma: Array
    change_scale: Array
    """The root mean square of each state component's change in one step, shape (state size,)."""
    reward_scales: Array
    """The root mean squares of non-terminal and of terminal rewards, shape (2,)."""


@dataclass(frozen=True)
class PrimitiveModelNetworks:
    """The architectures of the three networks, with their prediction and update functions."""

    dimensions: NetworkDimensions
    layers: tuple[int, ...]
    frequencies: int
    is_factored: bool

    @property
    def next_state(self) -> Network:
        return self._make_network(self.dimensions.state_size)

    @property
    def reward(self) -> Network:
        return self._make_network(2 if self.is_factored else 1)

    @property
    def discount(self) -> Network:
        return self._make_network(1)

    def predict_outcomes(self, model: NeuralPrimitiveModel, batch: TransitionBatch) -> TransitionBatch:
        """Return `batch` with its next states, rewards and discounts replaced by the predictions of `model`."""
        inputs = self._compute_inputs(model, batch)
        state = self.next_state(model.next_state.parameters, inputs)
        reward = self.reward(model.reward.parameters, inputs)
        discount = self.discount(model.discount.parameters, inputs)[:, 0]
        if not self.is_factored:
            return batch._replace(next_state=state, reward=reward[:, 0], discount=jnp.clip(discount, 0, 1))
        is_terminal = discount > 0  # here `discount` is the logit of the termination probability
        nonterminal_reward, terminal_reward = (reward * model.reward_scales).T
        return batch._replace(
            next_state=batch.state + model.change_scale * state,
            reward=jnp.where(is_terminal, terminal_reward, nonterminal_reward),
            discount=jnp.where(is_terminal, 0, model.gamma),
        )

    def update(
        self, model: NeuralPrimitiveModel, replay: StratifiedReplay, random_bits: Array, rates: UpdateRates
    ) -> NeuralPrimitiveModel:
        """Return `model` after one step on each network (the second half of Algorithm 19).

        The batch has one transition of `replay` for each element of `random_bits`.
        """
        rows = replay.sample(random_bits, terminal_count=int(TERMINAL_BATCH_FRACTION * len(random_bits)))
        batch = unpack_transitions(rows, self.dimensions.state_size)
        inputs = self._compute_inputs(model, batch)
        losses = _make_factored_losses(model, batch) if self.is_factored else _make_regression_losses(batch)
        state_loss, reward_loss, discount_loss = losses
        return model._replace(
            next_state=self.next_state.apply_gradient_step(model.next_state, inputs, state_loss, rates),
            reward=self.reward.apply_gradient_step(model.reward, inputs, reward_loss, rates),
            discount=self.discount.apply_gradient_step(model.discount, inputs, discount_loss, rates),
        )

    def _make_network(self, output_size: int) -> Network:
        input_size = self.dimensions.compute_feature_size(self.frequencies) + self.dimensions.action_count
        return self.dimensions.make_network(input_size, self.layers, output_size)

    def _compute_inputs(self, model: NeuralPrimitiveModel, batch: TransitionBatch) -> Array:
        features = model.normalizer.compute_features(
            batch.state, model.normalizer.centre[: self.dimensions.position_size], self.frequencies
        )
        return jnp.concatenate([features, jax.nn.one_hot(batch.choice, self.dimensions.action_count)], axis=1)


def make_model_networks(dimensions: NetworkDimensions, settings: PretrainingSettings) -> PrimitiveModelNetworks:
    is_factored = settings.model_form == "factored"
    return PrimitiveModelNetworks(
        dimensions, tuple(settings.model_layers), settings.frequencies if is_factored else 0, is_factored
    )


def restore_primitive_model(networks: PrimitiveModelNetworks, arrays: Arrays) -> NeuralPrimitiveModel:
    """Return the model that pretraining stored in `arrays`."""
    template = NeuralPrimitiveModel(
        TRAIN_STATE_TEMPLATE,
        TRAIN_STATE_TEMPLATE,
        TRAIN_STATE_TEMPLATE,
        NORMALIZER_TEMPLATE,
        ARRAY_TEMPLATE,
        ARRAY_TEMPLATE,
        ARRAY_TEMPLATE,
    )
    model = restore_tree(template, arrays)
    return model._replace(
        next_state=networks.next_state.convert_stored_state(model.next_state),
        reward=networks.reward.convert_stored_state(model.reward),
        discount=networks.discount.convert_stored_state(model.discount),
    )


def _make_regression_losses(batch: TransitionBatch) -> tuple[LossFunction, LossFunction, LossFunction]:
    def make_squared_loss(targets: Array) -> LossFunction:
        return lambda outputs: jnp.mean((outputs - targets) ** 2)

    reward, discount = batch.reward[:, None], batch.discount[:, None]
    return make_squared_loss(batch.next_state), make_squared_loss(reward), make_squared_loss(discount)


def _make_factored_losses(
    model: NeuralPrimitiveModel, batch: TransitionBatch
) -> tuple[LossFunction, LossFunction, LossFunction]:
    is_terminal = batch.discount == 0

    def compute_state_loss(outputs: Array) -> Array:
        change = (batch.next_state - batch.state) / model.change_scale
        return jnp.mean(~is_terminal[:, None] * optax.huber_loss(outputs, change, delta=HUBER_DELTA))

    def compute_reward_loss(outputs: Array) -> Array:
        errors = (outputs - batch.reward[:, None] / model.reward_scales) ** 2
        return jnp.mean(jnp.where(is_terminal, errors[:, 1], errors[:, 0]))

    def compute_discount_loss(outputs: Array) -> Array:
        return jnp.mean(optax.sigmoid_binary_cross_entropy(outputs[:, 0], 1.0 * is_terminal))

    return compute_state_loss, compute_reward_loss, compute_discount_loss
