"""Learning tests of the neural agents, on environments whose true values are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ProbeEnv, train_agent

import dynaplan

SMALL_AGENT = {"layers": [16], "batch": 16, "warmup": 20, "step_size": 0.003, "polyak": 0.2, "epsilon": 1}
SHORT_MODEL_PRETRAINING = {
    "steps": 300,
    "model_updates": 1000,
    "model_layers": [16],
    "model_batch": 16,
    "model_step_size": 0.01,
}


def learn_probe_values(agent, steps=1500, pretraining=None, **probe_settings):
    world = {"source": lambda: ProbeEnv(vector=True, **probe_settings), "gamma": 0.5}
    trained_agent = train_agent(world, agent, steps=steps, pretraining=pretraining or {}).agent
    return np.array([trained_agent.values(state) for state in np.eye(2)])


@pytest.mark.usefixtures("uses_kernels")
def test_ddqn_learns_probe_values_and_bootstraps_on_truncation():
    np.testing.assert_allclose(learn_probe_values({"kind": "ddqn"} | SMALL_AGENT), [[0.5, 0.5], [0, 1]], atol=0.05)
    np.testing.assert_allclose(
        learn_probe_values({"kind": "ddqn"} | SMALL_AGENT, ends=False), [[1, 1], [1, 2]], atol=0.05
    )


def test_td_target_excludes_masked_actions():
    """The masked action is never taken, so its value stays near 0, far above the −10 of the allowed one."""
    values = learn_probe_values({"kind": "ddqn"} | SMALL_AGENT | {"step_size": 0.01}, reward=-10.0, masked=True)
    assert values[1, 0] > -8
    assert values[0] == pytest.approx([-5, -5], abs=0.1)


@pytest.mark.usefixtures("uses_kernels")
def test_dyna_learns_probe_values_with_a_learned_model():
    agent = {"kind": "dyna", "model_updates": 8} | SMALL_AGENT
    np.testing.assert_allclose(learn_probe_values(agent, 500, SHORT_MODEL_PRETRAINING), [[0.5, 0.5], [0, 1]], atol=0.05)


def test_standalone_agent_learns_probe_values():
    environment = ProbeEnv(vector=True)
    agent = dynaplan.make_agent("ddqn", environment, gamma=0.5, **SMALL_AGENT)
    for _ in range(700):
        observation, terminated = environment.reset()[0], False
        while not terminated:
            action = agent.act(observation)
            next_observation, reward, terminated, _, _ = environment.step(action)
            agent.observe(observation, action, reward, next_observation, terminated)
            observation = next_observation
    assert agent.values([0, 1]) == pytest.approx([0, 1], abs=0.05)


@pytest.mark.usefixtures("uses_kernels")
def test_diverged_network_raises_floating_point_error():
    with pytest.raises(FloatingPointError, match="NaN"):
        learn_probe_values({"kind": "ddqn"} | SMALL_AGENT, steps=200, reward=1e38)


def test_x64_mode_does_not_change_values_and_stays_enabled_in_user_code():
    class DtypeRecordingEnv(ProbeEnv):
        def step(self, action):
            dtype_names.add(jnp.zeros(1).dtype.name)
            return super().step(action)

    def learn_values():
        world = {"source": lambda: DtypeRecordingEnv(vector=True), "gamma": 0.5}
        agent = train_agent(
            world,
            {"kind": "dyna"} | SMALL_AGENT,
            steps=100,
            pretraining=SHORT_MODEL_PRETRAINING | {"model_updates": 20},
        ).agent
        return agent.values([0, 1])

    dtype_names = set()
    float32_values = learn_values()
    dtype_names.clear()
    with jax.enable_x64(True):
        np.testing.assert_array_equal(learn_values(), float32_values)
        assert jax.config.jax_enable_x64
    assert dtype_names == {"float64"}
