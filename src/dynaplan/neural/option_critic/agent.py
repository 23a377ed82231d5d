"""The `Agent` interface of neural option-critic, and its construction."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays, Float32Array
from dynaplan.core.errors import InputError
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.agent import NeuralAgent
from dynaplan.neural.models.pretraining.dataset import load_pretraining_dataset
from dynaplan.neural.networks.features import get_dimensions
from dynaplan.neural.networks.network import UpdateRates
from dynaplan.neural.networks.random_streams import make_initialization_key, make_random_stream
from dynaplan.neural.networks.replay import make_replay_buffer, pack_transitions, unpack_transitions
from dynaplan.neural.offline_training import count_offline_steps, has_offline_training, train_offline
from dynaplan.neural.option_critic.algorithm import (
    NeuralOptionCriticAlgorithm,
    NeuralOptionCriticHyperparameters,
    NeuralOptionCriticState,
    OptionExecution,
)
from dynaplan.neural.option_critic.losses import NO_OPTION
from dynaplan.neural.option_critic.settings import NeuralOptionCriticSettings
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

CRITIC_NETWORK_ID, ACTOR_NETWORK_ID = 14, 15
"""The `network_id` arguments of `make_initialization_key`."""
MAX_CHOICE_COUNT = 2**24
"""A replay buffer stores a choice as a float32, which is exact up to this integer."""
PLOTTED_STATE_COUNT = 2000


class NeuralOptionCriticAgent(NeuralAgent):
    algorithm: NeuralOptionCriticAlgorithm

    def get_counters(self) -> dict[str, int]:
        if self.is_frozen:  # the greedy policy chooses an option at every step, and does not count them
            return {}
        execution, has_options = self.state.execution, bool(self.option_names)
        return {
            "option_uses": int(execution.step_count) * has_options,
            "option_starts": int(execution.start_count) * has_options,
        }

    @use_jax_configuration
    def get_plot_data(self) -> Arrays:
        """Return each option's most probable action and its termination probability, in states from the replay."""
        replay, dimensions = jax.device_get(self.state.replay), self.algorithm.dimensions
        row_count = min(int(replay.added_count), len(replay.rows))
        if not (self.option_names and row_count):
            return {}
        rows: Float32Array = replay.rows[np.linspace(0, row_count - 1, PLOTTED_STATE_COUNT).astype(int)]
        batch = unpack_transitions(rows, dimensions.state_size)  # type: ignore[arg-type]
        actions, terminations = _predict_options(self.algorithm, self.state, batch.state, batch.mask)
        arrays = {"states": batch.state[:, :2], "actions": actions, "terminations": terminations}
        return saving.add_prefix("learned_options/", {name: np.array(array) for name, array in arrays.items()})


@functools.partial(jax.jit, static_argnums=0)
def _predict_options(
    algorithm: NeuralOptionCriticAlgorithm, agent: NeuralOptionCriticState, states: Array, masks: Array
) -> tuple[Array, Array]:
    """Return the most probable actions and the termination probabilities, each with shape (options, states)."""
    actor, _ = algorithm.predict(agent, states, masks)
    return actor.log_policies.argmax(axis=2).T, jax.nn.sigmoid(actor.termination_logits).T


@use_jax_configuration
def make_option_critic_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> NeuralOptionCriticAgent:
    """Return a new agent. `models` belongs to the factory interface, and is unused."""
    settings, dimensions = run.agent, get_dimensions(world, batched)
    assert isinstance(settings, NeuralOptionCriticSettings)
    if (settings.option_count + 1) * settings.option_count * dimensions.action_count > MAX_CHOICE_COUNT:
        raise InputError(f"option_count {settings.option_count} is too large for {dimensions.action_count} actions.")
    algorithm = NeuralOptionCriticAlgorithm(
        dimensions,
        settings.option_count,
        tuple(settings.layers),
        tuple(settings.policy_layers),
        settings.batch,
        settings.updates,
    )
    hyperparameters = NeuralOptionCriticHyperparameters(
        UpdateRates(settings.step_size, settings.polyak),
        UpdateRates(settings.policy_step_size, 0),
        *map(jnp.float32, (settings.warmup, settings.reward_scale, settings.option_epsilon, settings.regularization)),
        *map(jnp.float32, settings.deliberation_cost_terms),
    )
    rows = initial_rows = None
    mean_absolute_reward = jnp.float32(0)
    if has_offline_training(run):
        dataset = load_pretraining_dataset(world, run, run.get_pretraining_seed(seed))
        rows, batch = dataset.rows, dataset.get_transitions()
        options = jnp.arange(len(rows)) % settings.option_count
        initial_rows = pack_transitions(batch._replace(choice=algorithm.encode_choices(options, options, batch.choice)))
        mean_absolute_reward = jnp.abs(batch.reward).mean()
    offline_step_count = count_offline_steps(world, run, rows)
    row_count = (0 if rows is None else len(rows)) + offline_step_count + (run.budget.steps or settings.replay)
    state = NeuralOptionCriticState(
        hyperparameters=jax.tree.map(jnp.float32, hyperparameters),
        random_stream=make_random_stream(seed, "agent"),
        critic=algorithm.critic_network.initialize_state(make_initialization_key(seed, CRITIC_NETWORK_ID)),
        actor=algorithm.actor_network.initialize_state(make_initialization_key(seed, ACTOR_NETWORK_ID)),
        replay=make_replay_buffer(min(settings.replay, row_count), dimensions, initial_rows),
        mean_absolute_reward=mean_absolute_reward,
        execution=OptionExecution(
            option=jnp.int32(NO_OPTION),
            previous_option=jnp.int32(NO_OPTION),
            next_state=jnp.full(dimensions.state_size, jnp.nan),
            is_pending=jnp.array(False),
            step_count=jnp.int32(0),
            start_count=jnp.int32(0),
        ),
    )
    agent = NeuralOptionCriticAgent(algorithm, state, world)
    agent.option_names = settings.option_names
    if rows is not None:
        train_offline(agent, rows, offline_step_count, seed)
    return agent
