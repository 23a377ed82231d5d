"""Algorithms 16 to 18 against hand-computed updates, on networks that output only their biases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dynaplan.neural.cpu_kernels import calls
from dynaplan.neural.dyna.algorithm import NeuralDynaAlgorithm
from dynaplan.neural.dyna.state import NeuralDynaHyperparameters, NeuralDynaState
from dynaplan.neural.dyna.updates import update_action_values, update_option_values
from dynaplan.neural.models.option_models import NeuralOptionModels
from dynaplan.neural.networks.features import NetworkDimensions, StateNormalizer
from dynaplan.neural.networks.network import Network, TrainState, UpdateRates
from dynaplan.neural.networks.random_streams import make_random_stream
from dynaplan.neural.networks.replay import TransitionBatch, make_replay_buffer, pack_transitions
from dynaplan.neural.networks.serialization import flatten_tree
from dynaplan.neural.networks.td_updates import UpdateBatches

BIAS_ROW = 1
FROZEN_HYPERPARAMETERS = NeuralDynaHyperparameters(
    UpdateRates(0.0, 0.0), epsilon=0.0, warmup=0, reward_scale=1.0, option_rates=None, model_rates=None
)
"""With a step size of 0 the values do not change, and Adam's first moment still records the gradient."""


def make_constant_state(online, target=()):
    """Return the state of a linear network with one input, weights of 0, and the biases `online` and `target`."""
    parameters = np.zeros((4, 4, 16), "f4")
    parameters[0, BIAS_ROW, : len(online)], parameters[1, BIAS_ROW, : len(target)] = online, target
    network = Network((1, len(online)), calls.can_use_kernels())
    return network.convert_stored_state(TrainState(jnp.array(parameters.reshape(4, -1)), jnp.array(0)))


def get_biases(train_state, row):
    return flatten_tree(train_state)["arrays"].reshape(4, 4, 16)[row, BIAS_ROW, :2]


def recover_td_errors(train_state, batch_size=1):
    """Return each output's summed δ. After one update, Adam's first moment is 0.1 * (−2δ / `batch_size`)."""
    return get_biases(train_state, 2) * 10 * batch_size / -2


def make_transitions(choice, reward, discount, next_state=0.0, next_mask=(True, True)):
    row_count = len(choice)
    states, masks = jnp.zeros((row_count, 1)), jnp.tile(jnp.array(next_mask), (row_count, 1))
    return TransitionBatch(
        states, jnp.array(choice), jnp.array(reward), jnp.array(discount), states + next_state, masks, masks
    )


def make_option_models(*subgoals, **fields):
    """Return options on a line, with a radius of 1, a reach of 4 and a learning reach of 5."""
    positions, normalizer = jnp.array(subgoals)[:, None], StateNormalizer(jnp.zeros(1), jnp.full(1, 2**0.5))
    return NeuralOptionModels(
        None, positions, positions, normalizer, jnp.ones(len(positions)), 4, 5, 0.5, 0, None
    )._replace(**fields)


def test_action_value_update_follows_td_errors_of_algorithms_16_and_17(uses_kernels):
    batch = make_transitions(choice=[0, 1], reward=[1.0, -2.0], discount=[0.9, 0.0])
    hyperparameters = FROZEN_HYPERPARAMETERS._replace(rates=UpdateRates(0.5, 0.0), reward_scale=2.0)
    train_state = update_action_values(
        Network((1, 2), uses_kernels),
        make_constant_state([3, 4]),
        UpdateBatches(batch, 2, 1),
        jnp.array([10, 99]),
        hyperparameters,
    )
    assert recover_td_errors(train_state, 2) == pytest.approx([2 * 1 + 0.9 * 10 - 3, 2 * -2 - 4], rel=1e-4)
    # Adam's first step is α, in the direction of δ.
    assert get_biases(train_state, 0) == pytest.approx([3.5, 3.5], rel=1e-4)


def test_option_value_update_bootstraps_from_each_options_end_state(uses_kernels):
    batch = make_transitions(choice=[1, 0], reward=[-3.0, -1.0], discount=[0.5, 0.8])
    end_values = jnp.array([10.0, 40.0])
    train_state = update_option_values(
        Network((1, 2), uses_kernels),
        make_constant_state([2, 30]),
        UpdateBatches(batch, 2, 1),
        end_values,
        FROZEN_HYPERPARAMETERS,
    )
    assert recover_td_errors(train_state, 2) == pytest.approx([-1 + 0.8 * 10 - 2, -3 + 0.5 * 40 - 30], rel=1e-4)


def test_double_q_selects_among_allowed_actions_and_available_options(uses_kernels):
    algorithm = NeuralDynaAlgorithm(NetworkDimensions(1, 1, 2, 2, uses_kernels), (), 1, 1, option_count=2)
    agent = NeuralDynaState(
        *[None] * 3,
        action_values=make_constant_state([1, 2], target=[50, 10]),
        real_replay=None,
        option_values=make_constant_state([3, 4], target=[20, 30]),
        options=make_option_models(0.0, 6.0),
    )
    near_first, near_both, on_second, far = -2.0, 3.0, 6.5, 20.0
    states = jnp.array([near_first, near_both, on_second, far, far])[:, None]
    masks = jnp.array([[True, True]] * 4 + [[True, False]])
    values = jax.jit(algorithm.compute_double_q_values)(agent, states, masks, jnp.ones(5, bool))
    assert values.tolist() == [20, 30, 10, 10, 50]


def test_value_update_samples_real_model_and_option_replays(uses_kernels):
    """Each replay buffer holds one transition with a distinct choice, so each δ can be recovered."""
    dimensions = NetworkDimensions(1, 1, 2, 2, uses_kernels)

    def make_replay(batch):
        return make_replay_buffer(32, dimensions, pack_transitions(batch))

    agent = NeuralDynaState(
        FROZEN_HYPERPARAMETERS,
        make_random_stream(0, ""),
        steps=jnp.array(0),
        action_values=make_constant_state([1, 2], target=[50, 10]),
        real_replay=make_replay(make_transitions([0], [1.0], [0.9], next_state=-2.0)),
        model_replay=make_replay(make_transitions([1], [5.0], [0.5], next_state=40.0, next_mask=(True, False))),
        option_values=make_constant_state([3, 4], target=[20, 30]),
        option_replay=make_replay(make_transitions([1], [-3.0], [0.5])),
        options=make_option_models(0.0, 20.0, end_masks=jnp.array([[1.0, 1.0], [0.9, 0.2]])),
    )
    updated = jax.jit(
        NeuralDynaAlgorithm(dimensions, (), 1, 1, model_updates=1, option_updates=1, option_count=2)._update_values
    )(agent)
    real_td_error, model_td_error = recover_td_errors(updated.action_values)
    assert real_td_error / 0.9 == pytest.approx(1 + 0.9 * 20 - 1, rel=1e-4)  # the second update decayed it
    assert model_td_error == pytest.approx(5 + 0.5 * 50 - 2, rel=1e-4)
    # At the second option's end state no option can start, and action 1 is seldom allowed.
    assert recover_td_errors(updated.option_values) == pytest.approx([0, -3 + 0.5 * 50 - 4], rel=1e-4)
