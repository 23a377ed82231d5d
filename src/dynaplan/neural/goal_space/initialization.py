"""Construction of an untrained goal-space agent and its planner from the settings and the pretraining dataset."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynaplan.core.arrays import Float32Array
from dynaplan.neural.goal_space.action_values import ActionValueConfig, ActionValueNetwork
from dynaplan.neural.goal_space.host_arrays import HostBatch, make_host_batch
from dynaplan.neural.goal_space.option_network import GoalConditionedNetwork, OptionConfig
from dynaplan.neural.goal_space.planning.landmark_graph import LandmarkGraphBuilder
from dynaplan.neural.goal_space.planning.planner import GoalSpacePlanner
from dynaplan.neural.goal_space.settings import NeuralGoalSpaceSettings
from dynaplan.neural.goal_space.updates import (
    MAX_PLANNER_INTERVAL,
    NO_NODE,
    ActionSelection,
    GoalSpaceAlgorithm,
    GoalSpaceHyperparameters,
    NeuralGoalSpaceState,
    make_cell_buffer,
)
from dynaplan.neural.models.goal_conditioning import DEFAULT_LANDMARK_COUNT, count_octaves, has_uneven_density
from dynaplan.neural.models.pretraining.dataset import MIN_NORMALIZATION_STEPS, PretrainingDataset, collect_dataset
from dynaplan.neural.networks.features import NetworkDimensions, get_dimensions
from dynaplan.neural.networks.network import UpdateRates
from dynaplan.neural.networks.random_streams import make_initialization_key, make_random_stream
from dynaplan.neural.networks.replay import make_replay_buffer
from dynaplan.settings.run import RunSettings
from dynaplan.worlds.world import World

MIN_BOARD_LANDMARK_COUNT = 200
"""The minimum default landmark count on a board, where the count depends on the ball's radius."""
LOCAL_POLICY_DISCOUNT, GLOBAL_POLICY_DISCOUNT = 0.93, 0.97
"""Discounts of the option policy with and without landmarks. A low one keeps action gaps wide, but limits the horizon
to about 30 steps."""
VALUE_POLYAK = 2**-6
"""The same Polyak rate as `ddqn`."""
OPTION_NETWORK_ID, VALUE_NETWORK_ID = 12, 13
"""The network identifiers for `make_initialization_key`."""


class GoalSpaceComponents(NamedTuple):
    algorithm: GoalSpaceAlgorithm
    state: NeuralGoalSpaceState
    """Its `plan`, `flags` and `tracker` are None until `GoalSpacePlanner.make_initial_plan` sets them."""
    planner: GoalSpacePlanner
    random_steps: HostBatch


def initialize_components(
    world: World,
    run: RunSettings,
    seed: int,
    dataset: PretrainingDataset,
    given_positions: Float32Array,
    extra_capacity: int = 0,
    dimensions: NetworkDimensions | None = None,
) -> GoalSpaceComponents:
    """Return the untrained algorithm, state and planner.

    Args:
        dataset: the random transitions of pretraining, which fill the replay buffer. It may be empty.
        given_positions: shape (count, position_size); subgoals to include among the landmarks.
        extra_capacity: the number of transitions that the replay buffer holds besides `dataset`.
        dimensions: by default, those of `world`.
    """
    settings, dimensions, model_seed = run.agent, dimensions or get_dimensions(world), run.get_pretraining_seed(seed)
    assert isinstance(settings, NeuralGoalSpaceSettings) and run.pretraining is not None
    landmark_count = settings.landmarks or (
        max(MIN_BOARD_LANDMARK_COUNT, world.state_sampler.landmark_count)
        if world.state_sampler
        else DEFAULT_LANDMARK_COUNT
    )
    is_global = run.options.source == "none"
    octave_count = count_octaves(landmark_count, dimensions.position_size)
    option_network = GoalConditionedNetwork(dimensions, tuple(settings.layers), octave_count, is_global)
    algorithm = GoalSpaceAlgorithm(
        option_network, ActionValueNetwork(dimensions, tuple(settings.value_layers)), settings.batch
    )

    # Landmark selection needs visited states, even with `pretraining.steps = 0`.
    landmark_dataset = (
        dataset if len(dataset.rows) else collect_dataset(world, run.options, MIN_NORMALIZATION_STEPS, model_seed)
    )
    initial_batch = make_host_batch(np.asarray(landmark_dataset.rows), dimensions.state_size)
    graph_builder = LandmarkGraphBuilder(
        option_network,
        landmark_count,
        given_positions,
        run.options.radius,
        np.asarray(dataset.normalizer.centre),
        np.asarray(dataset.normalizer.width),
        is_density_uneven=has_uneven_density(world, run.pretraining),
    )
    planner = GoalSpacePlanner(algorithm, graph_builder, world.gamma, model_seed, initial_batch)

    discount = settings.discount or (GLOBAL_POLICY_DISCOUNT if is_global else LOCAL_POLICY_DISCOUNT)
    unset, zero_bounds = np.float32(0), np.zeros(2, np.float32)
    hyperparameters = GoalSpaceHyperparameters(
        OptionConfig(
            normalizer=dataset.normalizer,
            radius=unset,
            reach=unset,
            policy_discount=np.float32(discount),
            action_gap=np.float32(run.pretraining.action_gap),
            reward_bounds=zero_bounds,
            terminal_reward_bounds=zero_bounds,
            continuation_value=unset,
        ),
        ActionValueConfig(dataset.normalizer, _estimate_value_scale(initial_batch), zero_bounds),
        UpdateRates(np.float32(settings.step_size), np.float32(settings.polyak)),
        UpdateRates(np.float32(settings.value_step_size), np.float32(VALUE_POLYAK)),
        np.float32(settings.epsilon),
    )
    replay = make_replay_buffer(max(1, len(dataset.rows) + extra_capacity), dimensions, dataset.rows)
    state = NeuralGoalSpaceState(
        hyperparameters=jax.tree.map(jnp.array, planner.fit_hyperparameters(hyperparameters, initial_batch)),
        random_stream=make_random_stream(seed, "agent"),
        steps=jnp.int32(0),
        options=option_network.network.initialize_state(make_initialization_key(model_seed, OPTION_NETWORK_ID)),
        action_values=algorithm.value_network.network.initialize_state(
            make_initialization_key(model_seed, VALUE_NETWORK_ID)
        ),
        replay=replay,
        cells=make_cell_buffer(),
        plan=None,  # type: ignore[arg-type]
        flags=None,  # type: ignore[arg-type]
        selection=ActionSelection(jnp.int32(0), jnp.int32(0), jnp.int32(NO_NODE), jnp.float32(jnp.inf)),
        tracker=None,  # type: ignore[arg-type]
        pending_rows=jnp.zeros((MAX_PLANNER_INTERVAL, replay.rows.shape[1] + 2)),
    )
    return GoalSpaceComponents(
        algorithm, state, planner, make_host_batch(np.asarray(dataset.rows), dimensions.state_size)
    )


def _estimate_value_scale(batch: HostBatch) -> np.float32:
    """Return a value scale that keeps the network's outputs within a few hundred at any reward scale.

    A larger scale would amplify the network's noise beyond the action gaps.
    """
    magnitudes = np.abs(batch.reward)
    return np.float32(max(magnitudes.mean(), 0.01 * magnitudes.max()) or 1)
