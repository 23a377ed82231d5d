"""In a continuing task, the default gamma makes the discounted optimum attain the best reward per step."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import run_experiment

import dynaplan
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.worlds.loading import load_world


def make_corridor_mdp(length, far_reward):
    """Action 0 returns to state 0 and pays 1 there. Action 1 moves right, and pays `far_reward` in the last state."""
    transitions, rewards = np.zeros((length, 2, length)), np.zeros((length, 2))
    transitions[:, 0, 0] = 1
    transitions[np.arange(length), 1, np.minimum(np.arange(length) + 1, length - 1)] = 1
    rewards[0, 0], rewards[-1, 1] = 1, far_reward
    return dynaplan.FiniteMDP(transitions, rewards)


class DelayedRewardEnv(gymnasium.Env):
    """In state 0, action 0 pays 1. Action 1 starts a cycle of 250 steps that pays 400 at its end."""

    observation_space, action_space = spaces.Discrete(250), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        if self.state == 0 and action == 0:
            return 0, 1.0, False, False, {}
        self.state = (self.state + 1) % 250
        return self.state, 400.0 * (self.state == 0), False, False, {}


@pytest.mark.parametrize(
    ("length", "far_reward", "settings", "expected_return"),
    [
        (151, 2, {"episode_limit": 1000}, 2 * 850),
        (151, 1.2, {"episode_limit": 1000}, 1.2 * 850),
        (1201, 2, {"episode_limit": 5000}, 2 * 3800),
        (151, 2, {"episode_limit": 250}, 250),
        (151, 2, {"episode_limit": 1000, "gamma": 0.99}, 1000),
    ],
    ids=["delayed", "small advantage", "too large to solve", "limit favours the near reward", "explicit gamma"],
)
def test_target_return_depends_on_default_gamma_and_episode_limit(length, far_reward, settings, expected_return):
    world = load_world({"source": make_corridor_mdp(length, far_reward)} | settings)
    assert world.gamma == world.mdp.gamma
    assert ReturnEvaluator(world.mdp).target_return == pytest.approx(expected_return)


def test_solve_uses_the_raised_gamma():
    # 2 gamma^150 > 1 needs a horizon above 217. Of 100, 200, 400 and 800, the second sufficient one is 800.
    solution = dynaplan.solve(make_corridor_mdp(151, 2), episode_limit=1000)
    assert solution.gamma == 1 - 1 / 800
    assert solution.start_value == pytest.approx(2 * 800 * solution.gamma**150)


@pytest.mark.parametrize("source", ["river-swim", "orchard"])
def test_sufficient_default_gamma_leaves_the_settings_unchanged(source):
    world = load_world({"source": source})
    assert (world.gamma, world.settings.gamma) == (0.99, None)


def test_gamma_of_unknown_dynamics_is_estimated():
    experiment = {"seeds": 1, "steps": 20_000, "world": {"source": DelayedRewardEnv}, "agents": {"goal-space": {}}}
    results = run_experiment(experiment)
    assert results.reader.manifest.score == "reward-per-step"
    assert results.agent("goal-space").greedy(0)[0] == 1
