"""Tabular option-critic: its updates against hand-computed values, and its behaviour in whole runs."""

import math

import numpy as np
import pytest
from helpers import ProbeEnv, assert_same_rows, make_run_config, run_to_completion, train_agent

import dynaplan
from dynaplan.experiments.execution.jobs.runs import Run

SETTINGS = {"option_count": 2, "step_size": 0.5, "policy_step_size": 1.0, "termination_step_size": 2.0, "epsilon": 0}


def compute_sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def learn_one_step(terminated=False, **settings):
    """Return the tables after option 0 took action 1 from state 0 to state 1 for a reward of 2, with γ = 0.5.

    Before the step, all policies are uniform, β is 0.5, Q_U(0, ·, ·) is 0 and Q_Ω(1, ·) is (4, 8).
    """
    agent = dynaplan.make_agent("option-critic", ProbeEnv(), gamma=0.5, **SETTINGS | settings)
    tables = agent.tables.state
    tables.options["value"][1] = 4, 8
    tables.status["option"], tables.status["pending_action"] = 0, 1
    agent.observe(0, 1, 2.0, 1, terminated)
    return tables


def test_critic_target_mixes_continuing_and_terminating_with_the_deliberation_cost():
    # U(s′, 0) = 0.5·4 + 0.5·(8 − 1) = 5.5 and U(s′, 1) = 0.5·8 + 0.5·(8 − 1) = 7.5. The targets are 2 + 0.5·U.
    np.testing.assert_allclose(learn_one_step(deliberation_cost=1).actions["value"][0], [[0, 2.375], [0, 2.875]])
    tables = learn_one_step(deliberation_cost=1, critic_updates="running-option")
    np.testing.assert_allclose(tables.actions["value"][0], [[0, 2.375], [0, 0]])
    np.testing.assert_allclose(learn_one_step(terminated=True).actions["value"][0], [[0, 1], [0, 1]])


def test_policy_gradient_matches_hand_computed_value():
    # The advantage is (2.375 − 2.375 / 2) / 2, in units of the mean |reward|. ∇log π is (−0.5, 0.5).
    tables = learn_one_step(deliberation_cost=1)
    probability = compute_sigmoid(0.59375)
    np.testing.assert_allclose(tables.actions["logit"][0], [[-0.59375, 0], [0, 0]])
    np.testing.assert_allclose(tables.actions["probability"][0, 0], [1 - probability, probability])
    np.testing.assert_allclose(tables.options["value"][0], [probability * 2.375, 0.5 * 2.875])


@pytest.mark.parametrize(("cost", "expected_logit"), [(0, 1.0), (1, 0.75), (6, -0.5), ("auto", 0.75)])
def test_termination_gradient_matches_hand_computed_value(cost, expected_logit):
    # ϑ = −2·β(1 − β)·(4 − 8 + η) / 2. The automatic η is half of the mean |reward| of 2.
    options = learn_one_step(deliberation_cost=cost).options
    np.testing.assert_allclose(options["termination_logit"], [[0, 0], [expected_logit, 0]])
    assert options["termination"][1, 0] == pytest.approx(compute_sigmoid(expected_logit))
    assert not learn_one_step(terminated=True, deliberation_cost=cost).options["termination_logit"].any()


def test_epsilon_bounds_the_ratio_of_action_probabilities():
    probabilities = learn_one_step(epsilon=0.1, policy_step_size=100).actions["probability"][0, 0]
    assert probabilities[0] / probabilities[1] == pytest.approx(0.1 / 2)


def test_options_run_until_their_termination_is_sampled():
    agent = dynaplan.make_agent("option-critic", ProbeEnv(), option_count=2)
    agent.tables.state.options["termination"] = 0.1
    for _ in range(5000):
        agent.act(0)
    counters = agent.get_counters()
    assert counters["option_uses"] / counters["option_starts"] == pytest.approx(10, rel=0.15)


def test_deliberation_cost_lengthens_options():
    rows = [
        train_agent("four-rooms", {"kind": "option-critic", "deliberation_cost": cost}).make_row() for cost in (0, 3)
    ]
    short_length, long_length = (row["option_uses"] / row["option_starts"] for row in rows)
    assert short_length < 2 < 8 < long_length


@pytest.mark.parametrize("option_count", [1, 4])
def test_greedy_policy_becomes_optimal_and_ignores_the_scale_of_rewards(option_count):
    agent = {"kind": "option-critic", "option_count": option_count}
    rows = [
        train_agent(
            {"source": "four-rooms", "slip": 0, "move_reward": -scale}, agent, steps=30_000, evaluations=2
        ).make_row()
        for scale in (1, 2**-20)
    ]
    assert rows[0]["greedy"][-1] == rows[0]["best"][-1]
    np.testing.assert_array_equal(rows[0]["length"], rows[1]["length"])
    assert rows[0]["option_count"] == (option_count > 1) * option_count


def test_masked_action_is_neither_taken_nor_valued():
    world = {"source": lambda: ProbeEnv(reward=-10.0, masked=True), "gamma": 0.5}
    agent = train_agent(world, {"kind": "option-critic", "deliberation_cost": 0}, steps=600, random_steps=100).agent
    assert agent.values(1)[:2].tolist() == [-math.inf, pytest.approx(-10)]
    assert agent.values(0) == pytest.approx([-5] * 6)


def test_python_driver_and_restored_checkpoint_give_the_rows_of_the_compiled_driver():
    config = make_run_config("four-rooms", "option-critic", steps=3000, random_steps=500)
    expected, interrupted, resumed = run_to_completion(Run(config, 1, {})), Run(config, 1, {}), Run(config, 1, {})
    assert_same_rows(run_to_completion(Run(config, 1, {}, compiled=False)), expected)
    interrupted.driver.segment_steps = 777
    for _ in range(2):
        interrupted.advance()
    resumed.restore(interrupted.save())
    assert_same_rows(run_to_completion(resumed), expected)
