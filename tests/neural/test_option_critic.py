"""Neural option-critic: its targets and gradients against hand-computed values, and its learning."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ProbeEnv, make_run_config, run_to_completion, train_agent

from dynaplan.experiments.execution.jobs.runs import Run, RunBatch
from dynaplan.neural.option_critic.losses import (
    NO_OPTION,
    compute_actor_loss,
    compute_arrival_values,
    split_actor_outputs,
)

SMALL_AGENT = {"kind": "option-critic", "layers": [16], "policy_layers": [16], "batch": 16, "warmup": 20}
# One state, and for each of two options a termination logit and two action logits.
OUTPUTS = np.array([[math.log(3), 0, math.log(3), 0, 0, 0]], np.float32)
"""β is (0.75, 0.5), and the policies are (0.25, 0.75) and (0.5, 0.5)."""
ACTION_VALUES = np.array([[[0, 4], [4, 8]]], np.float32)
"""Q_Ω is (3, 6). The advantages are (−3, 1) and (−2, 2), so their mean absolute value is 2."""


@jax.jit
def compute_gradient(option, previous_option, cost, regularization, mask):
    def compute_loss(outputs):
        actor = split_actor_outputs(outputs, 2, mask[None])
        return compute_actor_loss(actor, ACTION_VALUES, option[None], previous_option[None], cost, regularization)

    return jax.grad(compute_loss)(OUTPUTS)[0]


@pytest.mark.parametrize(
    ("option", "previous_option", "regularization", "mask", "expected"),
    [
        # The policy gradient is π(a)·advantage(a) / 2. Nothing arrives at the start of an episode.
        (0, NO_OPTION, 0.0, [1, 1], [0, 0.375, -0.375, 0, 0, 0]),
        # The termination gradient is β(1 − β)·(Q_Ω − max Q_Ω + η) / 2, with η = 1.
        (1, 0, 0.0, [1, 1], [0.1875 * -2 / 2, 0, 0, 0, 0.5, -0.5]),
        (0, 1, 0.0, [1, 1], [0, 0.375, -0.375, 0.25 * 1 / 2, 0, 0]),
        # The regularizer adds its weight times (probability − uniform probability).
        (0, 0, 0.4, [1, 1], [-0.1875 + 0.1, 0.375 - 0.1, -0.375 + 0.1, 0, 0, 0]),
        (0, NO_OPTION, 0.4, [1, 0], [0, 0, 0, 0, 0, 0]),
    ],
)
def test_actor_gradients_match_hand_computed_values(option, previous_option, regularization, mask, expected):
    gradient = compute_gradient(option, previous_option, 1.0, regularization, np.array(mask, bool))
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_arrival_values_match_hand_computed_values():
    actor = split_actor_outputs(jnp.array(OUTPUTS), 2, jnp.ones((1, 2), bool))
    expected = [0.25 * 3 + 0.75 * (6 - 1), 0.5 * 6 + 0.5 * (6 - 1)]
    np.testing.assert_allclose(compute_arrival_values(actor, ACTION_VALUES, 1.0)[0], expected, rtol=1e-6)


def test_agent_learns_masked_probe_values_and_restarts_options_after_truncation():
    world = {"source": lambda: ProbeEnv(vector=True, masked=True, ends=False), "gamma": 0.5}
    settings = SMALL_AGENT | {"option_count": 2, "step_size": 0.003, "polyak": 0.2, "deliberation_cost": 0}
    agent = train_agent(world, settings, steps=1500).agent
    assert agent.values([1, 0]) == pytest.approx([1, 1, 1, 1], abs=0.1)
    assert agent.values([0, 1])[1] == pytest.approx(2, abs=0.1)
    rows = np.asarray(agent.state.replay.rows)
    previous_options = rows[:, 2].astype(int) // 4 - 1
    np.testing.assert_array_equal(previous_options == NO_OPTION, rows[:, 0] == 1)


def test_batched_and_restored_runs_match_a_single_run():
    config = make_run_config("pinball", SMALL_AGENT, steps=60)
    runs = [Run(config, seed, {}, batched=True) for seed in range(2)]
    batch = RunBatch(runs)
    batch.advance()
    batch.detach_members()
    interrupted, resumed = Run(config, 1, {}), Run(config, 1, {})
    interrupted.driver.segment_steps = 30
    interrupted.advance()
    resumed.restore(interrupted.save())
    expected, actual = run_to_completion(resumed).agent.save(), runs[1].agent.save()
    assert expected["actor/updates"] == 40
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-2, atol=1e-3, err_msg=name)
