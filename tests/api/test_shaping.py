"""Potential-based shaping from a trained agent, and the Sarsa(λ) example."""

import gymnasium
import numpy as np
import pytest
from helpers import LEFT, REPOSITORY_ROOT, RIGHT, run_experiment, train_agent

import dynaplan
from dynaplan import FiniteMDP, InputError, solve

LAYOUT = "S . -9 G\n. H . .\n. . . ."


@pytest.fixture(scope="module")
def partially_trained_agent():
    return train_agent({"layout": LAYOUT, "slip": 0.2}, "goal-space", steps=60).agent


def read_transition_table(env):
    """Return the transitions and rewards of the deterministic map `env`, with an extra last state for termination."""
    state_count = env.observation_space.n
    transitions, rewards = np.zeros((state_count + 1, 4, state_count + 1)), np.zeros((state_count + 1, 4))
    for state, action in np.ndindex(state_count, 4):
        env.reset(options={"state": state})
        next_state, rewards[state, action], terminated, _, _ = env.step(action)
        transitions[state, action, state_count if terminated else next_state] = 1
    return transitions, rewards


@pytest.mark.parametrize("gamma", [0.8, 1])
def test_shaping_subtracts_potential_from_optimal_action_values(partially_trained_agent, gamma):
    def compute_action_values(env):
        transitions, rewards = read_transition_table(env)
        values = solve(FiniteMDP(transitions, rewards, np.r_[np.full(12, 1 / 12), 0], [12]), gamma).values
        return (rewards + gamma * transitions @ np.nan_to_num(values))[:-1]

    env = gymnasium.make("dynaplan/GridWorld-v0", layout=LAYOUT)
    potentials = np.array([partially_trained_agent.potential(state) for state in range(12)])
    assert np.ptp(potentials) > 1
    shaped_values = compute_action_values(dynaplan.shaped(env, partially_trained_agent, gamma=gamma))
    np.testing.assert_allclose(shaped_values + potentials[:, None], compute_action_values(env), atol=1e-7)


def test_potential_is_zero_after_termination_and_nonzero_after_truncation():
    env = gymnasium.make("dynaplan/GridWorld-v0", layout="SG", episode_limit=1)
    agent = dynaplan.make_agent("q-learning", env, initial_value=10)
    env = dynaplan.shaped(env, agent, gamma=0.5)
    for action, expected_reward in [(RIGHT, -1 - 10), (LEFT, -1 + 0.5 * 10 - 10)]:
        env.reset(seed=0)
        _, shaped_reward, _, _, info = env.step(action)
        assert (shaped_reward, info["true_reward"]) == (expected_reward, -1)
    with pytest.raises(InputError, match="gamma"):
        dynaplan.shaped(env, agent, gamma=99)


def test_sarsa_example_learns_mountain_car():
    changes = {"steps": 12_000, "agents": {"sarsa": {"kind": "sarsa_lambda:SarsaLambda", "step_size": 0.5}}}
    episodes = run_experiment(REPOSITORY_ROOT / "examples/sarsa-lambda.toml", seeds=1, set=changes).episodes
    assert episodes["terminated"].tail(20).mean() > 0.7  # a random policy never reaches the goal
