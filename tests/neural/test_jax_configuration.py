"""dynaplan neither changes JAX's global configuration nor depends on it."""

import copy
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack

import gymnasium
import jax
import numpy as np
import pytest
from helpers import assert_same_rows, train_agent

import dynaplan

AGENT = {"kind": "dyna-options", "layers": [8], "batch": 8, "warmup": 10, "updates": 1, "option_updates": 1}
PRETRAINING = {"steps": 300, "option_layers": [8], "model_layers": [8], "option_updates": 5, "model_updates": 5}


def train_on_pinball():
    return train_agent("pinball", AGENT, steps=60, pretraining=PRETRAINING)


def run_program(program, **variables):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")} | variables
    return subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)


def test_agent_leaves_jax_configuration_and_environment_variables_unchanged():
    process = run_program(
        "import os, jax, dynaplan\n"
        "jax.devices()\n"
        "before = dict(jax.config.values), dict(os.environ)\n"
        "dynaplan.make_agent('ddqn', 'CartPole-v1', layers=[4]).act([0, 0, 0, 0])\n"
        "assert before == (dict(jax.config.values), dict(os.environ))\n"
        "assert jax.numpy.zeros(1).devices() == {jax.devices()[0]}"
    )
    assert process.returncode == 0, process.stderr


def test_user_jax_configuration_does_not_change_results():
    expected = train_on_pinball()
    with ExitStack() as stack:
        for context in (
            jax.default_prng_impl("rbg"),
            jax.threefry_partitionable(False),
            jax.numpy_rank_promotion("raise"),
            jax.numpy_dtype_promotion("strict"),
            jax.debug_nans(True),
            jax.debug_infs(True),
            jax.transfer_guard("disallow"),
        ):
            stack.enter_context(context)
        actual = train_on_pinball()
        values = actual.agent.values([0.2, 0.9, 0, 0])
        assert_same_rows(actual, expected)
        assert jax.default_prng_impl.value == "rbg"
    np.testing.assert_array_equal(values, expected.agent.values([0.2, 0.9, 0, 0]))


def test_run_with_jit_disabled_matches_compiled_run():
    agent = {"kind": "ddqn", "layers": [4], "batch": 4, "warmup": 1, "updates": 1}
    expected = train_agent("pinball", agent, steps=3)
    with jax.disable_jit():
        actual = train_agent("pinball", agent, steps=3)
    assert_same_rows(actual, expected)
    np.testing.assert_allclose(actual.agent.values([0.2, 0.9, 0, 0]), expected.agent.values([0.2, 0.9, 0, 0]), 1e-4)


def test_cli_reports_numba_disable_jit_as_an_error():
    process = run_program("from dynaplan.cli import main; main(['run', 'dyna-maze'])", NUMBA_DISABLE_JIT="1")
    assert process.returncode == 2
    assert process.stderr.startswith("Error: NUMBA_DISABLE_JIT is set")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
@pytest.mark.parametrize("kind", ["ddqn", "goal-space"])
def test_copied_agent_learns_the_same_values_as_the_original(kind, duplicate):
    settings = {"warmup": 5} if kind == "ddqn" else {"pretraining": {"steps": 300, "goal_space_updates": 5}}

    def train_on_cartpole(agent):
        environment = gymnasium.make("CartPole-v1")
        observation, _ = environment.reset(seed=0)
        for _ in range(20):
            action = agent.act(observation)
            next_observation, reward, terminated, _, _ = environment.step(action)
            agent.observe(observation, action, reward, next_observation, terminated)
            observation = environment.reset()[0] if terminated else next_observation
        return agent.values(observation)

    original = dynaplan.make_agent(kind, "CartPole-v1", layers=[8], **settings)
    train_on_cartpole(original)
    duplicated = duplicate(original)
    np.testing.assert_array_equal(train_on_cartpole(original), train_on_cartpole(duplicated))
