"""Options to subgoals. Each has one network, with heads for its policy, its reward and its discount.

Every head is a sigmoid, trained by cross-entropy on a target that is normalized to [0, 1] by known bounds. The thesis's
unbounded heads can diverge when they bootstrap.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.arrays import Arrays
from dynaplan.core.saving import stored_as
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.heads import (
    POLICY_HEAD,
    compute_dueling_heads,
    compute_head_losses,
    gather_heads,
    scale_from_unit_interval,
    scale_to_unit_interval,
    select_double_q_outputs,
    select_greedy_actions,
)
from dynaplan.neural.networks.network import TARGET, Network, TrainState, UpdateRates
from dynaplan.neural.networks.replay import TransitionBatch
from dynaplan.neural.networks.serialization import (
    ARRAY_TEMPLATE,
    NORMALIZER_TEMPLATE,
    TRAIN_STATE_TEMPLATE,
    restore_tree,
)
from dynaplan.settings.pretraining import PretrainingSettings

END_STATE_STEP_SIZE = 0.005
"""The thesis's value, from section 5.3.1."""
MAX_REWARD_HORIZON = 1000
"""The limit on the horizon 1 / (1 − γ) in the reward bounds, which keeps them finite for γ near 1."""
INITIAL_REWARD_BOUNDS = (-1e-6, 0.0)
"""The bounds of a reward head before any reward is observed."""
END_MASK_THRESHOLD = 0.5
"""An action is allowed at an option's end state if at least this fraction of the arrivals allowed it."""


@stored_as(train_states="learners", normalizer="scale")
class NeuralOptionModels(NamedTuple):
    """All options of an agent. Arrays that differ between options have a leading option axis."""

    train_states: TrainState
    subgoals: Array
    end_states: Array
    """The mean of the states in which each option terminates, shape (options, state size)."""
    normalizer: StateNormalizer
    radius: Array
    """Each option terminates within this distance of its subgoal. Shape (options,)."""
    reach: Array
    """An option can start within this distance of its subgoal."""
    learning_reach: Array
    """An option trains on the states within this distance of its subgoal."""
    policy_discount: Array
    action_gap: Array
    reward_bounds: Array
    """The minimum and maximum discounted sum of non-terminal rewards, shape (options, 2)."""
    terminal_bounds: Array | None = None
    """The range of the part of a terminal reward that exceeds `reward_bounds`, or None if there is no such part.

    That part has a separate head, so that a goal reward of 10,000 does not reduce the precision of step costs of 1.
    """
    end_masks: Array | None = None
    """The fraction of each option's arrivals that allowed each action, or None in a world without masks."""

    def get_train_state(self, option: ArrayLike) -> TrainState:
        train_state: TrainState = jax.tree.map(lambda stacked: stacked[option], self.train_states)
        return train_state

    def replace_train_state(self, option: ArrayLike, train_state: TrainState) -> "NeuralOptionModels":
        train_states = jax.tree.map(
            lambda stacked, array: stacked.at[option].set(array), self.train_states, train_state
        )
        return self._replace(train_states=train_states)

    def can_start(self, states: Array) -> Array:
        """Return whether each option can start in each of `states`, shape (batch, options). It cannot where it ends."""
        distances = self.normalizer.compute_distances(states, self.subgoals)
        return (distances >= self.radius) & (distances <= self.reach)

    def is_in_training_region(self, states: Array) -> Array:
        """Return whether each option trains on steps from each of `states`, shape (batch, options)."""
        distances = self.normalizer.compute_distances(states, self.subgoals)
        return (distances >= self.radius) & (distances <= self.learning_reach)

    def has_arrived(self, states: Array) -> Array:
        """Return whether each option terminates in each of `states`, shape (batch, options)."""
        return self.normalizer.compute_distances(states, self.subgoals) < self.radius

    def compute_end_masks(self, mask_size: int) -> Array:
        """Return the Boolean action mask of each option's end state, shape (options, `mask_size`)."""
        if self.end_masks is None:
            return jnp.ones((len(self.subgoals), mask_size), bool)
        max_frequency = self.end_masks.max(axis=1, keepdims=True)
        return self.end_masks >= jnp.minimum(END_MASK_THRESHOLD, max_frequency)


class OptionHeads(NamedTuple):
    """The outputs of an option's network for one first action in each state. Each has shape (batch,), in [0, 1]."""

    policy: Array
    reward: Array
    """Normalized by `reward_bounds`."""
    discount: Array
    terminal_reward: Array | None = None
    """Normalized by `terminal_bounds`."""


class OptionNetworkPrediction(NamedTuple):
    action: Array
    reward: Array
    discount: Array


@dataclass(frozen=True)
class OptionNetworks:
    """The architecture of the options' networks, with their prediction and update functions."""

    dimensions: NetworkDimensions
    layers: tuple[int, ...]
    frequencies: int

    def get_network(self, models: NeuralOptionModels) -> Network:
        head_count = len(OptionHeads._fields) - (models.terminal_bounds is None)
        input_size = self.dimensions.compute_feature_size(self.frequencies)
        return self.dimensions.make_network(input_size, self.layers, head_count * (self.dimensions.action_count + 1))

    def predict_outcomes(
        self,
        models: NeuralOptionModels,
        option: ArrayLike,
        states: Array,
        masks: Array | HostArray | None = None,
        active_rows: Array | None = None,
    ) -> OptionNetworkPrediction:
        """Return the greedy action of `option` in each of `states`, and its reward and discount (section 2.10.3).

        The action is one that `masks` allows. The network skips the rows where `active_rows` is false.
        """
        features, parameters = self._compute_features(models, option, states), models.train_states.parameters
        outputs = self.get_network(models)(parameters, features, active_rows=active_rows, network_index=option)
        return self._decode_outputs(models, option, outputs, masks)

    def predict_all_outcomes(self, models: NeuralOptionModels, states: Array, masks: Array) -> OptionNetworkPrediction:
        """Return `predict_outcomes` of all options, with shapes (options, batch). `vmap` rules out the CPU kernels."""

        def predict_option(option: Array, train_state: TrainState) -> OptionNetworkPrediction:
            outputs = self.get_network(models)(train_state.parameters, self._compute_features(models, option, states))
            return self._decode_outputs(models, option, outputs, masks)

        return jax.vmap(predict_option)(jnp.arange(len(models.subgoals)), models.train_states)

    def _decode_outputs(
        self, models: NeuralOptionModels, option: ArrayLike, outputs: Array, masks: Array | HostArray | None
    ) -> OptionNetworkPrediction:
        logits = self._compute_logits(outputs)
        action = select_greedy_actions(logits[:, POLICY_HEAD], masks)
        heads = OptionHeads(*jax.nn.sigmoid(gather_heads(logits, action)).T)
        reward = scale_from_unit_interval(heads.reward, models.reward_bounds[option])
        if models.terminal_bounds is not None and heads.terminal_reward is not None:
            reward += scale_from_unit_interval(heads.terminal_reward, models.terminal_bounds[option])
        return OptionNetworkPrediction(action, reward, heads.discount)

    def update(
        self,
        models: NeuralOptionModels,
        option: Array,
        train_state: TrainState,
        batch: TransitionBatch,
        rates: UpdateRates,
    ) -> TrainState:
        """Return `train_state` after one double Q-learning step of `option` on `batch` (Algorithm 19)."""
        network = self.get_network(models)
        next_features = self._compute_features(models, option, batch.next_state)
        online_logits = self._compute_logits(network(train_state.parameters, next_features))
        target_logits = self._compute_logits(network(train_state.parameters, next_features, TARGET))
        next_heads = OptionHeads(
            *jax.nn.sigmoid(select_double_q_outputs(online_logits, target_logits, batch.next_mask)).T
        )

        subgoal = models.subgoals[option][None]
        distance = models.normalizer.compute_distances(batch.state, subgoal)[:, 0]
        next_distance = models.normalizer.compute_distances(batch.next_state, subgoal)[:, 0]
        is_in_region = (distance >= models.radius[option]) & (distance <= models.learning_reach)
        has_arrived = next_distance < models.radius[option]
        has_left_region = next_distance > models.learning_reach
        targets = compute_option_targets(models, option, batch, next_heads, has_arrived, has_left_region)
        stacked_targets = jnp.stack([target for target in targets if target is not None], axis=1)

        def compute_loss(outputs: Array) -> Array:
            logits = self._compute_logits(outputs)
            losses = compute_head_losses(logits, batch.choice, batch.mask, stacked_targets, models.action_gap)
            if models.terminal_bounds is not None:
                # With empty terminal bounds that head gets no gradient, as if it did not exist.
                low, high = models.terminal_bounds[option]
                losses *= jnp.array([1, 1, 1, high > low])
            return jnp.mean(is_in_region * losses.sum(axis=1))

        return network.apply_gradient_step(
            train_state, self._compute_features(models, option, batch.state), compute_loss, rates
        )

    def _compute_features(self, models: NeuralOptionModels, option: ArrayLike, states: Array) -> Array:
        return models.normalizer.compute_features(states, models.subgoals[option], self.frequencies)

    def _compute_logits(self, outputs: Array) -> Array:
        return compute_dueling_heads(outputs, self.dimensions.action_count)


def make_option_networks(dimensions: NetworkDimensions, settings: PretrainingSettings) -> OptionNetworks:
    return OptionNetworks(dimensions, tuple(settings.option_layers), settings.frequencies)


def restore_option_models(networks: OptionNetworks, parameters: Arrays) -> NeuralOptionModels:
    """Return the options that pretraining stored in `arrays`. A field that was None has no array."""
    template = NeuralOptionModels._make([ARRAY_TEMPLATE] * len(NeuralOptionModels._fields))._replace(
        train_states=TRAIN_STATE_TEMPLATE,
        normalizer=NORMALIZER_TEMPLATE,
        terminal_bounds=ARRAY_TEMPLATE if "terminal_bounds" in parameters else None,
        end_masks=ARRAY_TEMPLATE if "end_masks" in parameters else None,
    )
    models = restore_tree(template, parameters)
    return models._replace(train_states=networks.get_network(models).convert_stored_state(models.train_states))


def compute_option_targets(
    models: NeuralOptionModels,
    option: ArrayLike,
    batch: TransitionBatch,
    next_heads: OptionHeads,
    has_arrived: Array,
    has_left_region: Array,
) -> OptionHeads:
    """Return the targets of section 5.3.1. The policy has its own values and discount, as in Algorithm 19.

    `has_arrived` and `has_left_region` are Boolean vectors for the next states of `batch`. Either ends the option.
    """
    continues = (batch.discount > 0) & ~has_arrived & ~has_left_region
    arrival_indicator = jnp.where(has_arrived, 1.0, 0.0)

    def compute_reward_target(reward: Array, next_fraction: Array, bounds: Array) -> Array:
        return scale_to_unit_interval(
            reward + continues * batch.discount * scale_from_unit_interval(next_fraction, bounds), bounds
        )

    bounds = models.reward_bounds[option]
    bounded_reward = jnp.clip(batch.reward, *bounds)
    targets = OptionHeads(
        policy=models.policy_discount * (arrival_indicator + continues * next_heads.policy),
        reward=compute_reward_target(bounded_reward, next_heads.reward, bounds),
        discount=batch.discount * (arrival_indicator + continues * next_heads.discount),
    )
    if models.terminal_bounds is None or next_heads.terminal_reward is None:
        return targets
    excess_reward = batch.reward - bounded_reward
    return targets._replace(
        terminal_reward=compute_reward_target(excess_reward, next_heads.terminal_reward, models.terminal_bounds[option])
    )


def widen_reward_bounds(models: NeuralOptionModels, batch: TransitionBatch) -> NeuralOptionModels:
    """Widen each option's reward bounds to cover the steps of `batch` that are in its training region."""
    is_in_region = models.is_in_training_region(batch.state)
    is_terminal = batch.discount == 0
    constant_reward_return = batch.reward / jnp.maximum(1 - batch.discount, 1 / MAX_REWARD_HORIZON)
    bounds = _widen_intervals(
        models.reward_bounds, jnp.where(is_in_region & ~is_terminal[:, None], constant_reward_return[:, None], 0)
    )
    if models.terminal_bounds is None:
        return models._replace(reward_bounds=bounds)

    rewards = batch.reward[:, None]
    excess_reward = rewards - jnp.clip(rewards, bounds[:, 0], bounds[:, 1])
    terminal_bounds = _widen_intervals(models.terminal_bounds, jnp.where(is_in_region, excess_reward, 0))
    return models._replace(reward_bounds=bounds, terminal_bounds=terminal_bounds)


def update_end_states(models: NeuralOptionModels, step: TransitionBatch) -> NeuralOptionModels:
    """Move the end state of each option that terminates after `step`, a batch of size 1, towards its next state."""
    step_sizes = END_STATE_STEP_SIZE * models.has_arrived(step.next_state)[0, :, None]
    models = models._replace(end_states=models.end_states + step_sizes * (step.next_state - models.end_states))
    if models.end_masks is None:
        return models
    step_sizes *= step.discount > 0  # the mask after a terminal step is undefined
    return models._replace(end_masks=models.end_masks + step_sizes * (step.next_mask - models.end_masks))


def _widen_intervals(bounds: Array, values: Array) -> Array:
    """Return `bounds`, shape (options, 2), widened to contain `values`, shape (batch, options)."""
    low = jnp.minimum(bounds[:, 0], values.min(axis=0, initial=0))
    high = jnp.maximum(bounds[:, 1], values.max(axis=0, initial=0))
    return jnp.column_stack([low, high])
