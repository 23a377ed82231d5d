"""The `Agent` interface of `her`, and its construction."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from dynaplan.core.arrays import Arrays
from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.neural.her.algorithm import HindsightHyperparameters, HindsightState
from dynaplan.neural.her.episode_replay import make_episode_replay
from dynaplan.neural.her.pretraining import PretrainedHindsightModel, make_algorithm, make_config
from dynaplan.neural.her.settings import HindsightSettings
from dynaplan.neural.models.pretraining.dataset import load_pretraining_dataset
from dynaplan.neural.networks.features import get_dimensions
from dynaplan.neural.networks.network import UpdateRates
from dynaplan.neural.networks.random_streams import make_random_stream
from dynaplan.neural.networks.serialization import NORMALIZER_TEMPLATE, TRAIN_STATE_TEMPLATE, restore_tree
from dynaplan.neural.stall_escape import StallEscapingAgent
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

FROZEN_REPLAY_CAPACITY = 100_000
"""A frozen run stores no step. This capacity serves a user who goes on training its agent."""


class HindsightAgent(StallEscapingAgent):
    def save_without_replay(self) -> Arrays:
        return {name: array for name, array in self.save().items() if not name.startswith("replay/")}


@use_jax_configuration
def make_hindsight_agent(
    world: World, run: RunSettings, seed: int, models: Mapping[str, Arrays], batched: bool = False
) -> HindsightAgent:
    """Return an agent with the pretrained network `models["her"]`. `world` must append the goal to each state."""
    settings, budget, dimensions = run.agent, run.budget, get_dimensions(world, batched)
    assert isinstance(settings, HindsightSettings)
    algorithm = make_algorithm(world, settings, dimensions)
    model = restore_tree(PretrainedHindsightModel(TRAIN_STATE_TEMPLATE, NORMALIZER_TEMPLATE), models["her"])

    if budget.frozen and not (budget.random_steps or budget.random_episodes):
        replay = make_episode_replay(FROZEN_REPLAY_CAPACITY, dimensions)
    else:
        dataset = load_pretraining_dataset(world, run, run.get_pretraining_seed(seed))
        capacity = min(settings.replay, len(dataset.rows) + (budget.steps or settings.replay))
        replay = make_episode_replay(capacity, dimensions, dataset.rows, dataset.last)
    hyperparameters = HindsightHyperparameters(
        make_config(settings, model.normalizer),
        UpdateRates(settings.step_size, settings.polyak),
        jnp.asarray(settings.epsilon),
        jnp.asarray(float(settings.warmup)),
    )
    state = HindsightState(
        jax.tree.map(jnp.float32, hyperparameters),
        make_random_stream(seed, "agent"),
        algorithm.network.convert_stored_state(model.action_values),
        replay,
    )
    return HindsightAgent(algorithm, state, world, seed)
