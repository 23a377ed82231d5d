from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
from helpers import train_agent

from dynaplan.neural.driver import JaxDriver


class SliderEnv:
    """A position in [0, 1] that moves by a tenth of the action, which is also the reward."""

    def reset(self, key, params):
        return jnp.full(1, 0.5), jnp.full(1, 0.5)

    def step(self, key, state, action, params):
        state = jnp.clip(state + action / 10, 0, 1)
        return state, state, action[0], False, {}

    def action_space(self, params):
        return SimpleNamespace(low=-1.0, high=3.0, shape=(1,))

    def observation_space(self, params):
        return SimpleNamespace(low=0.0, high=1.0, shape=(1,))


def test_compiled_driver_passes_box_actions_to_a_gymnax_environment():
    run = train_agent({"source": SliderEnv, "episode_limit": 1}, "ddqn", steps=60, random_steps=50)
    assert isinstance(run.driver, JaxDriver)
    assert set(run.make_row()["return"].tolist()) == {-1, 0, 1, 2, 3}
    assert run.agent.greedy(np.full(1, 0.5))[0].shape == (1,)
