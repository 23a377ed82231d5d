"""Double Q-learning (van Hasselt et al., 2016) on the environment's rewards, with no assumption about them."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.host_arrays import HostOrDeviceArray
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.heads import compute_dueling_heads, gather_heads, select_double_q_outputs
from dynaplan.neural.networks.network import ONLINE, TARGET, Network, TrainState, UpdateRates
from dynaplan.neural.networks.replay import TransitionBatch

FEATURE_WIDTH_RANGE, FEATURE_CENTRE_RANGE = (0.5, 10), (-1, 1)
"""The width and the centre of each state component are clipped to these ranges to form the features."""


@stored_as(normalizer="scale", value_scale="unit", value_bounds="bounds")
class ActionValueConfig(NamedTuple):
    normalizer: StateNormalizer
    value_scale: HostOrDeviceArray
    """An action value is `value_scale` times the network's output."""
    value_bounds: HostOrDeviceArray
    """Shape (2,): the range of returns that the observed rewards allow. Bootstrap values are clipped to it."""


@dataclass(frozen=True)
class ActionValueNetwork:
    dimensions: NetworkDimensions
    hidden_sizes: tuple[int, ...]

    @property
    def network(self) -> Network:
        return self.dimensions.make_network(
            self.dimensions.state_size, self.hidden_sizes, self.dimensions.action_count + 1
        )

    def predict_values(self, config: ActionValueConfig, weights: Array, states: Array, row: int = ONLINE) -> Array:
        """Return float32 Q-values of shape (batch, action_count). `row` selects the ONLINE or the TARGET weights."""
        outputs = self.network(weights, self._compute_features(config, states), row)
        return jnp.multiply(config.value_scale, compute_dueling_heads(outputs, self.dimensions.action_count)[:, 0])

    def update(
        self, config: ActionValueConfig, train_state: TrainState, batch: TransitionBatch, rates: UpdateRates
    ) -> TrainState:
        """Return `train_state` after one gradient step on the squared double Q-learning error of `batch`."""
        online_values = self.predict_values(config, train_state.parameters, batch.next_state)
        target_values = self.predict_values(config, train_state.parameters, batch.next_state, TARGET)
        next_value = select_double_q_outputs(online_values[:, None], target_values[:, None], batch.next_mask)[:, 0]
        targets = batch.reward + batch.discount * jnp.clip(next_value, *config.value_bounds)

        def compute_loss(outputs: Array) -> Array:
            chosen_values = gather_heads(compute_dueling_heads(outputs, self.dimensions.action_count), batch.choice)[
                :, 0
            ]
            return jnp.mean((chosen_values - targets / config.value_scale) ** 2)

        return self.network.apply_gradient_step(
            train_state, self._compute_features(config, batch.state), compute_loss, rates
        )

    def _compute_features(self, config: ActionValueConfig, states: Array) -> Array:
        """Return `states`, rescaling only the components whose width or centre is outside the feature ranges.

        Standardising every component learned more slowly than plain DDQN on Acrobot and LunarLander.
        """
        centre, width = config.normalizer
        factor = jnp.clip(width, *FEATURE_WIDTH_RANGE) / width
        return factor * (states - centre) + jnp.clip(factor * centre, *FEATURE_CENTRE_RANGE)
