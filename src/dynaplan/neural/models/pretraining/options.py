"""Pretraining of the options' policies and models on random steps."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import Arrays, BoolArray, Float32Array, IntArray
from dynaplan.core.errors import InputError
from dynaplan.neural.models.evaluation import evaluate_options
from dynaplan.neural.models.option_models import (
    INITIAL_REWARD_BOUNDS,
    NeuralOptionModels,
    OptionNetworks,
    make_option_networks,
    widen_reward_bounds,
)
from dynaplan.neural.models.option_trials import TrialOptionSet, compute_host_distances, run_option_trials
from dynaplan.neural.models.pretraining.base import Pretraining
from dynaplan.neural.models.pretraining.dataset import select_subgoals
from dynaplan.neural.models.pretraining.segments import TrainingSegment
from dynaplan.neural.networks.network import TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import convert_bits_to_indices, make_initialization_key
from dynaplan.neural.networks.replay import unpack_transitions
from dynaplan.neural.networks.serialization import TRAIN_STATE_TEMPLATE
from dynaplan.neural.networks.stacking import extract_tree, insert_tree
from dynaplan.subgoals.continuous import compute_option_sizes

MAX_SIZE_ESTIMATION_STATES = 50_000
"""The maximum number of visited states from which the default radius and reach are estimated."""
OPTION_NETWORK_ID = 1
"""The `network_id` argument of `make_initialization_key`."""


class OptionPretraining(Pretraining[NeuralOptionModels]):
    stream_name = "OptionPretraining"

    def _initialize_models(self) -> None:
        self.networks = make_option_networks(self.dimensions, self.settings)
        batch = self.dataset.get_transitions()
        models = widen_reward_bounds(self._estimate_end_states(self._make_untrained_options()), batch)
        if not (self.run.options.online or np.asarray(models.terminal_bounds).any()):
            models = models._replace(terminal_bounds=None)
        keys = jax.random.split(make_initialization_key(self.seed, OPTION_NETWORK_ID), len(models.subgoals))
        self.models = models._replace(train_states=jax.vmap(self.networks.get_network(models).initialize_state)(keys))
        self.total_update_count = len(models.subgoals) * self.settings.option_updates
        region_indices = map(np.flatnonzero, np.asarray(models.is_in_training_region(batch.state)).T)
        self._training_rows = [
            (jnp.array(np.resize(indices, self.settings.steps)), len(indices)) for indices in region_indices
        ]

    def list_unfinished_learners(self) -> list[int]:
        is_unfinished = np.asarray(self.models.train_states.update_count) < self.settings.option_updates
        return [] if self.finished else np.flatnonzero(is_unfinished).tolist()

    def make_segment(self, learner_index: int) -> TrainingSegment:
        settings, learner = self.settings, extract_tree(self.models.train_states, learner_index)
        update_count, schedule = self._schedule_updates(
            int(learner.update_count),
            settings.option_updates,
            settings.option_step_size,
            settings.option_decay,
            settings.option_polyak,
            learner_index,
        )
        models = self.models._replace(train_states=None)  # type: ignore[arg-type]
        inputs = _OptionTrainingInputs(models, learner_index, self.dataset.rows, *self._training_rows[learner_index])
        rule = _OptionUpdateRule(self.networks, settings.option_batch)
        return TrainingSegment(rule, update_count, learner, inputs, schedule)

    def _set_learner(self, learner_index: int, learner: TrainState) -> None:
        self.models = self.models._replace(train_states=insert_tree(self.models.train_states, learner_index, learner))

    def _evaluate_models(self) -> Arrays:
        models, normalizer = self.models, jax.device_get(self.models.normalizer)
        if self.world.state_sampler:
            return evaluate_options(self.world, self.networks, models)

        def predict_step(state: Float32Array, mask: BoolArray, option: int) -> tuple[int, float]:
            action, discount = np.asarray(_predict_action_and_discount(self.networks, models, option, state, mask))
            return int(action), float(discount)

        def list_available_options(state: Float32Array) -> IntArray:
            distances = compute_host_distances(state, subgoals, normalizer)
            return np.flatnonzero((distances >= radii) & (distances <= reach))

        subgoals, radii, reach = np.asarray(models.subgoals), np.asarray(models.radius), float(models.reach)
        option_set = TrialOptionSet(
            subgoals, normalizer, radii, float(models.learning_reach), list_available_options, predict_step
        )
        return run_option_trials(self.world, option_set, self.settings.steps, self.seed)

    def _make_untrained_options(self) -> NeuralOptionModels:
        """Return options without network parameters, whose end states are their subgoals."""
        options, normalizer = self.run.options, self.dataset.normalizer
        subgoals = select_subgoals(self.world, options, self.dataset, self.seed)
        option_count, position_size = subgoals.shape
        if not option_count:
            raise InputError("This agent has no subgoal to make an option of. List options.subgoals, or discover some.")
        distances = np.asarray(
            normalizer.compute_distances(
                self.dataset.get_transitions().next_state[:MAX_SIZE_ESTIMATION_STATES], subgoals
            )
        )
        sizes = compute_option_sizes(self.world, options, np.asarray(subgoals), distances)
        return NeuralOptionModels(
            train_states=TRAIN_STATE_TEMPLATE,
            subgoals=subgoals,
            end_states=jnp.tile(normalizer.centre, (option_count, 1)).at[:, :position_size].set(subgoals),
            normalizer=normalizer,
            radius=jnp.array(sizes.radii, jnp.float32),
            reach=jnp.float32(sizes.reach),
            learning_reach=jnp.float32(sizes.learning_reach),
            policy_discount=jnp.float32(self.settings.policy_discount),
            action_gap=jnp.float32(self.settings.action_gap),
            reward_bounds=jnp.tile(jnp.array(INITIAL_REWARD_BOUNDS), (option_count, 1)),
            terminal_bounds=jnp.zeros((option_count, 2)),
        )

    def _estimate_end_states(self, models: NeuralOptionModels) -> NeuralOptionModels:
        """Return `models` with the mean state and the mean mask of the steps that arrived at each subgoal."""
        batch = self.dataset.get_transitions()
        has_arrived = models.has_arrived(batch.next_state).T
        models = models._replace(end_states=_compute_masked_mean(has_arrived, batch.next_state, models.end_states))
        if not self.dimensions.mask_size:
            return models
        return models._replace(end_masks=_compute_masked_mean(has_arrived & (batch.discount > 0), batch.next_mask, 1))


def _compute_masked_mean(is_selected: Array, values: Array, default: Array | float) -> Array:
    """Return each option's mean of `values` over the steps that `is_selected`, shape (options, steps), marks.

    An option with no selected step gets `default`.
    """
    weights = is_selected.astype(jnp.float32)
    counts = weights.sum(axis=1, keepdims=True)
    return jnp.where(counts > 0, weights @ values / counts.clip(1), default)


@functools.partial(jax.jit, static_argnums=0)
def _predict_action_and_discount(
    networks: OptionNetworks, models: NeuralOptionModels, option: int, state: Array, mask: Array
) -> Array:
    prediction = networks.predict_outcomes(models, option, state[None], mask[None])
    return jnp.concatenate([prediction.action, prediction.discount])


class _OptionTrainingInputs(NamedTuple):
    models: NeuralOptionModels
    option: Any
    rows: Array
    training_indices: Array
    """The indices of the option's training rows, padded to one length so that all options share compiled code."""
    training_row_count: Any


class _OptionUpdateRule(NamedTuple):
    networks: OptionNetworks
    bit_count: int

    def update(
        self, learner: TrainState, inputs: _OptionTrainingInputs, random_bits: Array, rates: UpdateRates
    ) -> TrainState:
        row_indices = inputs.training_indices[convert_bits_to_indices(random_bits, inputs.training_row_count)]
        batch = unpack_transitions(inputs.rows[row_indices], self.networks.dimensions.state_size)
        return self.networks.update(inputs.models, inputs.option, learner, batch, rates)
