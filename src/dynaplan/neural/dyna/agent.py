"""Construction of a neural Dyna agent from its settings and its pretrained models."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.agent import OptionPrediction
from dynaplan.core.arrays import Arrays, Float32Array
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.agent import NeuralAgent
from dynaplan.neural.dyna.algorithm import NeuralDynaAlgorithm
from dynaplan.neural.dyna.settings import NeuralDynaSettings
from dynaplan.neural.dyna.state import NeuralDynaHyperparameters, NeuralDynaState
from dynaplan.neural.models.option_models import NeuralOptionModels, make_option_networks, restore_option_models
from dynaplan.neural.models.pretraining.dataset import load_pretraining_dataset
from dynaplan.neural.models.primitive_model import NeuralPrimitiveModel, make_model_networks, restore_primitive_model
from dynaplan.neural.networks.features import NetworkDimensions, get_dimensions
from dynaplan.neural.networks.network import UpdateRates
from dynaplan.neural.networks.random_streams import make_initialization_key, make_random_stream
from dynaplan.neural.networks.replay import ReplayBuffer, make_replay_buffer
from dynaplan.neural.offline_training import count_offline_steps, has_offline_training, train_offline
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

ONLINE_STEP_SIZE_FACTOR = 0.25
"""Pretrained models that learn online use this fraction of their initial step size, to limit forgetting."""
MIN_REPLAY_CAPACITY = 100
"""It exceeds `MODEL_QUERY_INTERVAL`, so that a replay buffer holds one whole block of steps."""
ACTION_VALUE_NETWORK_ID, OPTION_VALUE_NETWORK_ID = 10, 11
"""The `network_id` arguments of `make_initialization_key`."""


class NeuralDynaAgent(NeuralAgent):
    algorithm: NeuralDynaAlgorithm

    def get_plot_data(self) -> Arrays:
        options = self.state.options
        reach_arrays = (
            {name: np.array(getattr(options, name)) for name in ("reach", "learning_reach")} if options else {}
        )
        return super().get_plot_data() | reach_arrays

    def get_counters(self) -> dict[str, int]:
        """Return `option_uses`, the number of option outcomes available to planning. It is 0 during the warm-up."""
        if self.state.option_replay is None:
            return {}
        outcome_count = int(self.state.option_replay.added_count)
        return {"option_uses": outcome_count if outcome_count > float(self.state.hyperparameters.warmup) else 0}

    def option_model(self, observation: Any, option: int) -> OptionPrediction | None:
        return self._predict_option(self.encoder.encode_observation(observation), option)

    @use_jax_configuration
    def _predict_option(self, state: Float32Array, option: int) -> OptionPrediction | None:
        options, networks, states = self.state.options, self.algorithm.option_networks, jnp.asarray(state)[None]
        if networks is None or not options.can_start(states)[0, option]:
            return None
        _, reward, discount = networks.predict_outcomes(
            options, option, states, self.encoder.recent_masks.get_mask(state)
        )
        return OptionPrediction(
            float(reward[0]),
            float(discount[0]),
            self.encoder.restore_component_order(np.asarray(options.end_states[option])),
        )


@use_jax_configuration
def make_dyna_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> NeuralDynaAgent:
    """Return a new agent that plans with the pretrained `models`, whose optional keys are "options" and "model"."""
    settings, dimensions = run.agent, get_dimensions(world, batched)
    assert isinstance(settings, NeuralDynaSettings)
    options = model = None
    if run.pretraining and "options" in models:
        options = restore_option_models(make_option_networks(dimensions, run.pretraining), models["options"])
    if run.pretraining and "model" in models:
        model = restore_primitive_model(make_model_networks(dimensions, run.pretraining), models["model"])
    learns_models_online = run.options.online and bool(models)
    algorithm = _make_algorithm(dimensions, settings, run, options, model)
    replays_pretraining = settings.replay_pretraining or has_offline_training(run)
    max_steps, offline_step_count = run.budget.steps or settings.replay, 0

    pretraining_rows = model_training_replay = None
    if run.pretraining and (learns_models_online or replays_pretraining):
        dataset = load_pretraining_dataset(world, run, run.get_pretraining_seed(seed))
        pretraining_rows = dataset.rows if replays_pretraining else None
        offline_step_count = count_offline_steps(world, run, dataset.rows)
        max_steps += offline_step_count
        model_training_replay = (
            dataset.make_replay(dimensions, extra_capacity=max_steps) if learns_models_online else None
        )

    def make_replay(max_added_count: int, initial_rows: Array | None = None) -> ReplayBuffer:
        """Return a buffer with capacity for at most `initial_rows` and `max_added_count` more rows."""
        capacity = max(MIN_REPLAY_CAPACITY, max_added_count) + (0 if initial_rows is None else len(initial_rows))
        return make_replay_buffer(min(settings.replay, capacity), dimensions, initial_rows)

    state = NeuralDynaState(
        hyperparameters=_make_hyperparameters(settings, run),
        random_stream=make_random_stream(seed, "agent"),
        steps=jnp.zeros((), jnp.int32),
        action_values=algorithm.action_value_network.initialize_state(
            make_initialization_key(seed, ACTION_VALUE_NETWORK_ID)
        ),
        real_replay=make_replay(max_steps, pretraining_rows),
        model_replay=make_replay(max_steps) if settings.plans_with_actions else None,
        model=model,
        model_training_replay=model_training_replay,
    )
    if options is not None:
        state = state._replace(
            options=options,
            option_values=algorithm.option_value_network.initialize_state(
                make_initialization_key(seed, OPTION_VALUE_NETWORK_ID)
            ),
            option_replay=make_replay(max_steps * algorithm.option_count),
        )
    agent = NeuralDynaAgent(algorithm, state, world, *((options.subgoals, options.radius) if options else ()))
    if pretraining_rows is not None and offline_step_count:
        train_offline(agent, pretraining_rows, offline_step_count, seed)
    return agent


def _make_algorithm(
    dimensions: NetworkDimensions,
    settings: NeuralDynaSettings,
    run: RunSettings,
    options: NeuralOptionModels | None,
    model: NeuralPrimitiveModel | None,
) -> NeuralDynaAlgorithm:
    pretraining = run.pretraining
    return NeuralDynaAlgorithm(
        dimensions,
        tuple(settings.layers),
        settings.batch,
        settings.updates,
        model_updates=settings.model_updates if settings.plans_with_actions else 0,
        option_updates=settings.option_updates if options else 0,
        option_count=len(options.subgoals) if options else 0,
        option_networks=make_option_networks(dimensions, pretraining) if pretraining and options else None,
        model_networks=make_model_networks(dimensions, pretraining) if pretraining and model else None,
        online_option_batch_size=pretraining.option_batch if pretraining and run.options.online else 0,
        online_model_batch_size=pretraining.model_batch if pretraining and run.options.online else 0,
    )


def _make_hyperparameters(settings: NeuralDynaSettings, run: RunSettings) -> NeuralDynaHyperparameters:
    option_rates = model_rates = UpdateRates(0, 0)
    if pretraining := run.pretraining:
        step_size_factor = ONLINE_STEP_SIZE_FACTOR if pretraining.steps else 1
        option_rates = UpdateRates(step_size_factor * pretraining.option_step_size, pretraining.option_polyak)
        model_rates = UpdateRates(step_size_factor * pretraining.model_step_size, 0)
    hyperparameters = NeuralDynaHyperparameters(
        rates=UpdateRates(settings.step_size, settings.polyak),
        epsilon=jnp.asarray(settings.epsilon),
        warmup=jnp.asarray(float(settings.warmup)),
        reward_scale=jnp.asarray(settings.reward_scale),
        option_rates=option_rates,
        model_rates=model_rates,
    )
    float32_hyperparameters: NeuralDynaHyperparameters = jax.tree.map(jnp.float32, hyperparameters)
    return float32_hyperparameters
