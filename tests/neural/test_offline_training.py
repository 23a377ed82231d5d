"""Value-based neural agents learn from a dataset, or from the random steps of a frozen run, before they act."""

import numpy as np
import pytest
from helpers import ProbeEnv, train_agent

SMALL_AGENT = {"layers": [16], "batch": 16, "warmup": 20, "step_size": 0.003, "polyak": 0.2}
WORLD = {"source": lambda: ProbeEnv(vector=True), "gamma": 0.5}


def test_frozen_ddqn_learns_probe_values_from_random_steps():
    pretraining = {"steps": 200, "goal_space_updates": 1500}
    run = train_agent(WORLD, {"kind": "ddqn"} | SMALL_AGENT, steps=20, frozen=True, pretraining=pretraining)
    np.testing.assert_allclose([run.agent.values(state) for state in np.eye(2)], [[0.5, 0.5], [0, 1]], atol=0.05)
    assert run.make_row()["mean_return"] == 1


def test_frozen_option_critic_learns_the_rewarded_action_from_a_dataset():
    is_second_step, actions = np.tile([False, True], 100), np.random.default_rng(0).integers(2, size=200)
    dataset = {
        "observations": np.eye(2, dtype=np.float32)[1 * is_second_step],
        "next_observations": np.eye(2, dtype=np.float32)[np.ones(200, int)],
        "actions": actions,
        "rewards": 1.0 * is_second_step * actions,
        "terminated": is_second_step,
    }
    agent = {"kind": "option-critic", "policy_layers": [16], "option_count": 2} | SMALL_AGENT
    run = train_agent(WORLD, agent, steps=20, frozen=True, pretraining={"dataset": dataset, "goal_space_updates": 1500})
    assert run.agent.values([0, 1])[:2] == pytest.approx([0, 1], abs=0.05)
    assert run.make_row()["mean_return"] == 1
