"""Environments with gymnax's interface: small ones with known dynamics, and those of the gymnax package."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_rows, make_run_config, run_experiment, run_to_completion, train_agent

import dynaplan
from dynaplan.core.episode_log import TERMINATED, TIME_LIMIT
from dynaplan.experiments.execution.jobs.runs import Run, RunBatch
from dynaplan.neural.driver import JaxDriver
from dynaplan.neural.networks.replay import unpack_transitions

DDQN = {"kind": "ddqn", "layers": [8], "batch": 16, "warmup": 20, "epsilon": 1}
STAY, MOVE = range(2)


class CorridorParameters(NamedTuple):
    goal: int = 3
    max_steps_in_episode: int = 5


class CorridorState(NamedTuple):
    cell: int
    time: int


class JaxCorridorEnv:
    """Action 1 advances one cell. Entering the goal terminates with reward 1. `step` auto-resets, as in gymnax."""

    default_params = CorridorParameters()

    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        observation, state, reward, done, info = self.step_env(key, state, action, params)
        observation_and_state = jax.tree.map(
            lambda new, old: jnp.where(done, new, old), self.reset_env(key, params), (observation, state)
        )
        return *observation_and_state, reward, done, info

    def reset_env(self, key, params):
        return self.observe(0), CorridorState(0, 0)

    def step_env(self, key, state, action, params):
        state = CorridorState(state.cell + action, state.time + 1)
        is_goal = state.cell == params.goal
        return self.observe(state.cell), state, 1.0 * is_goal, is_goal | (state.time >= params.max_steps_in_episode), {}

    def observe(self, cell):
        return jnp.full(1, cell, jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=params.goal, shape=(1,))


class DoubleRewardWrapper:
    """Doubles rewards, and forwards unknown attributes as gymnax's wrappers do."""

    def __init__(self, environment):
        self._env = environment

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, key, state, action, params):
        observation, state, reward, done, info = self._env.step(key, state, action, params)
        return observation, state, 2 * reward, done, info


def make_opaque_corridor():
    corridor, names = JaxCorridorEnv(), ("reset", "step", "action_space", "observation_space", "default_params")
    return type("Opaque", (), {name: getattr(corridor, name) for name in names})()


def read_replay(run):
    replay = run.agent.state.real_replay
    return jax.tree.map(
        np.asarray,
        unpack_transitions(replay.rows[: int(replay.added_count)], run.agent.algorithm.dimensions.state_size),
    )


@pytest.mark.parametrize(
    ("source", "goal_reward", "has_final_observation"),
    [
        (JaxCorridorEnv, 1, True),
        (lambda: DoubleRewardWrapper(JaxCorridorEnv()), 2, True),
        (make_opaque_corridor, 1, True),
    ],
)
def test_replay_excludes_resets_and_distinguishes_truncation(source, goal_reward, has_final_observation):
    run = train_agent({"source": source, "gamma": 0.5}, DDQN, steps=400)
    assert isinstance(run.driver, JaxDriver)
    transitions, row = read_replay(run), run.make_row()
    cell, next_cell = transitions.state[:, 0], transitions.next_state[:, 0]
    reaches_goal = cell + transitions.choice == 3
    np.testing.assert_array_equal(
        next_cell, np.where(reaches_goal & ~np.array(has_final_observation), 2, cell + transitions.choice)
    )
    np.testing.assert_array_equal(transitions.discount, np.where(reaches_goal, 0, 0.5))
    np.testing.assert_array_equal(transitions.reward, goal_reward * reaches_goal)
    episodes = set(zip(row["ending"][:-1].tolist(), row["length"].tolist(), row["return"].tolist(), strict=False))
    assert episodes == {(TIME_LIMIT, 5, 0), *((TERMINATED, length, goal_reward) for length in (3, 4, 5))}


@pytest.mark.parametrize("limit", [2, 9])
def test_episode_limit_overrides_max_steps_parameter(limit):
    environment = make_run_config(
        {"source": JaxCorridorEnv, "episode_limit": limit}, DDQN, steps=1
    ).world.make_environment()
    environment.reset(seed=0)
    flags = [environment.step(STAY)[2:4] for _ in range(limit)]
    assert flags == [(False, False)] * (limit - 1) + [(False, True)]


def test_compiled_and_python_runs_match_with_factory_parameters():
    run_config = make_run_config({"source": lambda: (JaxCorridorEnv(), CorridorParameters(goal=2))}, DDQN, steps=300)
    compiled_run, python_run = (
        run_to_completion(Run(run_config, 0, {}, compiled=is_compiled)) for is_compiled in (True, False)
    )
    assert compiled_run.make_row()["length"][:-1].min() == 2
    assert_same_rows(compiled_run, python_run)
    np.testing.assert_equal(read_replay(compiled_run), read_replay(python_run))


class SlipperyCorridorEnv(JaxCorridorEnv):
    """A move succeeds with probability 0.5. The state has a PRNG key, and a leaf that changes from int to float."""

    def reset_env(self, key, params):
        return self.observe(0), {"inner": CorridorState(0, 0), "key": key, "drift": 0}

    def step_env(self, key, state, action, params):
        effective_action = action * jax.random.bernoulli(key)
        observation, inner, *rest = super().step_env(key, state["inner"], effective_action, params)
        return observation, state | {"inner": inner, "drift": state["drift"] + 0.5}, *rest


def test_resumed_and_batched_runs_match_single_run():
    run_config = make_run_config({"source": SlipperyCorridorEnv}, DDQN, steps=3000)
    uninterrupted, interrupted, resumed = (Run(run_config, 1, {}) for _ in range(3))
    interrupted.advance()
    assert not interrupted.finished
    resumed.restore(interrupted.save())
    assert_same_rows(run_to_completion(uninterrupted), run_to_completion(resumed))

    batched_runs = [Run(run_config, seed, {}, batched=True) for seed in range(2)]
    batch = RunBatch(batched_runs)
    while not batched_runs[0].finished:
        batch.advance()
    batch.detach_members()
    assert_same_rows(batched_runs[1], uninterrupted)
    assert batched_runs[0].make_row()["length"].tolist() != uninterrupted.make_row()["length"].tolist()


def test_restored_agent_has_accurate_pretrained_option_model():
    pretraining = {
        "steps": 1000,
        "option_updates": 4000,
        "option_layers": [32, 32],
        "option_batch": 32,
        "option_polyak": 0.1,
    }
    experiment = {
        "seeds": 1,
        "steps": 100,
        "world": {"source": JaxCorridorEnv, "gamma": 0.5},
        "options": {"subgoals": [[3]], "reach": 3, "learning_reach": 3},
        "pretraining": pretraining,
        "agents": {"dyno": DDQN | {"kind": "dyno"}},
    }
    agent = run_experiment(experiment).agent("dyno")
    assert [agent.option_model([cell], 0).reward for cell in range(3)] == pytest.approx([0.25, 0.5, 1], abs=0.05)


def test_discrete_observations_select_tabular_agent():
    class DiscreteCorridorEnv(JaxCorridorEnv):
        def observe(self, cell):
            return jnp.int32(cell)

        def observation_space(self, params):
            return SimpleNamespace(n=4)

    agent = train_agent({"source": DiscreteCorridorEnv, "gamma": 0.5}, {"kind": "dyna", "epsilon": 1}, steps=300).agent
    assert agent.values(0).tolist() == [0.125, 0.25]


def test_info_mask_restricts_actions():
    class MaskedCorridorEnv(JaxCorridorEnv):
        def step_env(self, key, state, action, params):
            observation, state, reward, done, _ = super().step_env(key, state, action, params)
            return observation, state, reward, done, {"action_mask": jnp.array([False, True])}

    assert set(train_agent({"source": MaskedCorridorEnv}, DDQN, steps=100).make_row()["length"][:-1]) == {3, 4}


def test_nan_observation_raises_error():
    class NanObservationEnv(JaxCorridorEnv):
        def observe(self, cell):
            return jnp.full(1, jnp.where(cell == 2, jnp.nan, cell))

    with pytest.raises((dynaplan.InputError, FloatingPointError), match=r"(?i)nan"):
        train_agent({"source": NanObservationEnv}, DDQN, steps=100)


def test_gymnax_environments_and_wrappers_are_supported():
    gymnax = pytest.importorskip("gymnax")
    from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

    def make_cart_pole():
        environment, parameters = gymnax.make("CartPole-v1")
        return LogWrapper(FlattenObservationWrapper(environment)), parameters.replace(max_steps_in_episode=20)

    run = train_agent({"source": make_cart_pole}, DDQN, steps=2000)
    transitions, row = read_replay(run), run.make_row()
    has_fallen = np.abs(transitions.next_state[:, 2]) > np.radians(12)
    np.testing.assert_array_equal(transitions.discount == 0, has_fallen)
    np.testing.assert_allclose(
        transitions.next_state[:, 2], transitions.state[:, 2] + 0.02 * transitions.state[:, 3], atol=1e-6
    )
    assert set(row["ending"][:-1][row["length"][:-1] == 20]) == {TERMINATED, TIME_LIMIT}

    environment, parameters = gymnax.make("Catch-bsuite")
    observation, _ = environment.reset(jax.random.key(0), parameters)
    assert dynaplan.make_agent("ddqn", (environment, parameters), layers=[8]).act(observation) in range(3)
