"""JAX environments whose resets, persistent state and time limits differ from those of gymnax's base class."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from helpers import assert_same_rows, make_run_config, run_to_completion

from dynaplan import InputError
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.worlds.loading import load_world

STAY, MOVE = range(2)


class LineEnv:
    """The state is [cell, time, total steps]. Entering cell 3 terminates, and the time limit is 4."""

    default_params = None
    has_auto_reset, splits_flags = True, False

    def get_limit(self, params):
        return 4

    def observe(self, state):
        return state[:1].astype(float)

    def get_reward(self, state, params):
        return state[2]

    def reset(self, key, params):
        return self.observe(jnp.zeros(3, int)), jnp.zeros(3, int)

    def step(self, key, state, action, params):
        state = state + jnp.array([action, 1, 1])
        reward, terminated, truncated = (
            self.get_reward(state, params),
            state[0] == 3,
            state[1] >= self.get_limit(params),
        )
        done = terminated | truncated
        if self.has_auto_reset:
            state = jnp.where(done, state * jnp.array([0, 0, 1]), state)
        return self.observe(state), state, reward, *([terminated, truncated] if self.splits_flags else [done]), {}

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def observation_space(self, params):
        return SimpleNamespace()


def make_line_class(**members):
    return type("Variant", (LineEnv,), members)


def make_environment(source, **settings):
    environment = load_world({"source": source} | settings).make_environment()
    environment.reset(seed=0)
    return environment


def run_episode(environment, actions):
    """Apply `actions`, assert that no earlier step ends the episode, and return the last (cell, reward, flags)."""
    *earlier_steps, (observation, *reward_and_flags, _) = [environment.step(action) for action in actions]
    assert not any(step[2] or step[3] for step in earlier_steps)
    assert environment.reset()[0][0] == 0
    return observation[0], *reward_and_flags


@pytest.mark.parametrize(("has_auto_reset", "splits_flags"), [(True, False), (False, True)])
def test_constant_limit_truncates_and_state_persists_only_where_step_resets(has_auto_reset, splits_flags):
    environment = make_environment(make_line_class(has_auto_reset=has_auto_reset, splits_flags=splits_flags))
    assert run_episode(environment, [MOVE, MOVE, STAY, STAY]) == (2, 4, False, True)
    assert run_episode(environment, [STAY, MOVE, MOVE, MOVE])[:3] == (3, 8 if has_auto_reset else 4, True)
    environment.reset(seed=0)
    assert environment.step(STAY)[1] == 1


def test_longer_episode_limit_extends_a_constant_limit_in_both_drivers():
    environment = make_environment(LineEnv, episode_limit=9)
    assert run_episode(environment, [MOVE] + [STAY] * 8) == (1, 9, False, True)
    assert run_episode(environment, [MOVE] * 3) == (3, 12, True, False)

    agent = {"kind": "ddqn", "layers": [8], "batch": 16, "warmup": 20, "epsilon": 1}
    run_config = make_run_config({"source": LineEnv, "episode_limit": 6}, agent, steps=100)
    compiled_run, python_run = (
        run_to_completion(Run(run_config, 0, {}, compiled=is_compiled)) for is_compiled in (True, False)
    )
    assert compiled_run.make_row()["return"].sum() == 100 * 101 / 2
    assert_same_rows(compiled_run, python_run)


def test_episode_limit_replaces_a_parameter_of_any_name():
    source = make_line_class(
        default_params={"reward": 4, "horizon": 4},
        get_limit=lambda self, params: params["horizon"],
        get_reward=lambda self, state, params: 100 * params["reward"] + params["horizon"],
    )
    assert run_episode(make_environment(source, episode_limit=7), [STAY] * 7) == (0, 407, False, True)


def test_observed_countdown_is_a_termination_and_cannot_be_extended():
    time_observer = {"observe": lambda self, state: state[:2].astype(float)}
    assert run_episode(make_environment(make_line_class(**time_observer)), [STAY] * 4)[2:] == (True, False)
    with pytest.raises(InputError, match=r"episode_limit cannot be 9.*after 4 steps"):
        make_environment(make_line_class(**time_observer, splits_flags=True), episode_limit=9)


def test_state_dependent_termination_is_not_a_time_limit():
    class TimedHazardEnv(LineEnv):
        def step(self, key, state, action, params):
            observation, state, reward, done, info = super().step(key, state, action, params)
            return observation, state, reward, done | ((state[1] == 2) & (action == STAY)), info

    environment = make_environment(type("Manual", (TimedHazardEnv,), {"has_auto_reset": False}))
    assert run_episode(environment, [STAY, STAY])[2:] == (True, False)
    assert run_episode(environment, [STAY, MOVE, STAY, STAY])[2:] == (False, True)


def test_wrapper_transforms_last_observation_despite_final_observation():
    class ScaledObservationEnv(LineEnv):
        splits_flags = True

        def step(self, key, state, action, params):
            observation, *rest, _ = super().step(key, state, action, params)
            return 10 * observation, *rest, {"final_observation": self.observe(state) + action}

    environment = make_environment(ScaledObservationEnv)
    assert [environment.step(MOVE)[0][0] for _ in range(3)] == [10, 20, 30]


def test_wrapper_that_clears_its_statistics_does_not_count_as_a_reset():
    class LoggingEnv(LineEnv):
        has_auto_reset = False

        def reset(self, key, params):
            observation, state = super().reset(key, params)
            return observation, (state, 0)

        def step(self, key, state, action, params):
            observation, inner, reward, done, info = super().step(key, state[0], action, params)
            return observation, (inner, jax.lax.select(done, 0, state[1] + 1)), reward, done, info

    environment = make_environment(LoggingEnv)
    assert [run_episode(environment, [MOVE] * 3) for _ in range(2)] == [(3, 3, True, False)] * 2


def test_reset_inside_a_loop_keeps_state_and_the_last_observation_of_a_truncation():
    class LoopResetEnv(LineEnv):
        def step(self, key, state, action, params):
            results = jax.lax.map(lambda action: LineEnv.step(self, key, state, action, params), action[None])
            return jax.tree.map(lambda leaf: leaf[0], results)

    environment = make_environment(LoopResetEnv)
    assert run_episode(environment, [STAY, STAY, MOVE, MOVE]) == (2, 4, False, True)
    assert run_episode(environment, [MOVE] * 3) == (2, 7, True, False)
