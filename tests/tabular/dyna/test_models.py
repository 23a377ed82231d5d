"""Learned primitive and option models, against exact ones."""

import numpy as np
import pytest
from helpers import RIGHT, make_corridor_env, train_agent
from hypothesis import given
from hypothesis import strategies as st

from dynaplan import Option, Transition, make_agent
from dynaplan.dynamic_programming.option_models import compute_option_models
from dynaplan.tabular.models.primitive_model import estimate_dynamics
from dynaplan.worlds.finite.grid import compute_neighbours

ROOMS = "S..#...\n.......\n...#..G"


def compute_max_model_errors(run):
    """Return the largest errors of the learned option rewards and end-state weights, over the visited states."""
    agent, mdp = run.agent, run.config.world.mdp
    reward_errors, weight_errors = [], []
    for option, exact in enumerate(
        compute_option_models(mdp.build_dynamics(), agent.dyna_state.options.slots, mdp.gamma)
    ):
        for start, reward, ends in zip(exact.starts, exact.rewards, exact.ends.toarray(), strict=True):
            if agent.dyna_state.state_counts["visit_count"][start]:
                learned = agent.option_model(start, option)
                reward_errors.append(abs(learned.reward - reward))
                weight_errors.append(max(abs(learned.ends.get(end, 0) - weight) for end, weight in enumerate(ends)))
    assert len(reward_errors) > 15
    return max(reward_errors), max(weight_errors)


@pytest.mark.parametrize("form", ["joint", "separate"])
def test_option_models_match_a_linear_solve_on_grazing_world(form):
    world = {"source": "grazing", "goals": [{"at": [1, 1], "rewards": [7]}, {"at": [2, 7], "rewards": [3]}]}
    agent = {"kind": "dyno", "option_model": form, "planning_steps": 0}
    assert max(compute_max_model_errors(train_agent(world, agent, episodes=6001, random_episodes=6000))) < 1e-6


def test_joint_option_model_is_accurate_with_stochastic_transitions():
    world = {"layout": ROOMS, "slip": 0.3, "gamma": 0.9}
    run = train_agent(world, "dyno", options={"source": "rooms"}, steps=2_000_001, random_steps=2_000_000)
    reward_error, weight_error = compute_max_model_errors(run)
    assert reward_error < 0.05
    assert weight_error < 0.01


def test_merging_end_states_keeps_the_total_discount():
    move_right = Option(lambda state: True, lambda state: RIGHT, lambda state: 0.3)
    agent = {"kind": "dyno", "end_states": 2}
    run = train_agent(
        {"layout": "S" + "." * 12 + "G", "gamma": 0.9},
        agent,
        options={"source": [move_right]},
        steps=5001,
        random_steps=5000,
    )
    (exact,) = compute_option_models(run.config.world.mdp.build_dynamics(), run.agent.dyna_state.options.slots, 0.9)
    learned = run.agent.option_model(0, 0)
    assert len(learned.ends) == 2
    assert sum(learned.ends.values()) == pytest.approx(exact.ends[[0]].sum())


def test_slot_count_is_bounded_by_nearest_setting():
    subgoals = [[row, column] for row in range(2, 40, 8) for column in range(2, 40, 8)]
    layout = "\n".join(["S" + "." * 39, *["." * 40] * 38, "." * 39 + "G"])
    run = train_agent({"layout": layout}, "dyno", options={"subgoals": subgoals, "nearest": 3}, steps=10)
    assert run.agent.dyna_state.options.slots.shape == (1600, 3)
    assert len(run.agent.option_names) == 25


def test_grazing_options_take_shortest_paths():
    run = train_agent("grazing", "dyno", episodes=1)
    slots, neighbours, lengths = (
        run.agent.dyna_state.options.slots,
        compute_neighbours(run.config.world.mdp.cells[0]),
        [],
    )
    for option, goal in enumerate(run.config.world.mdp.goal_states):
        state, length = 6 * 12 + 2, 0
        while state != goal:
            state, length = neighbours[state, slots[state][slots[state]["option"] == option]["action"][0]], length + 1
        lengths.append(length)
    assert lengths == [10, 11, 7]


def test_reward_respecting_option_avoids_costly_cell():
    world = {"layout": "S -50 . G\n. . . #"}
    runs = [
        train_agent(world, "dyno", options={"subgoals": [[0, 2]], "policy": policy}, steps=1)
        for policy in ("shortest", "reward-respecting")
    ]
    assert [run.agent.dyna_state.options.slots[0, 0]["action"] for run in runs] == [3, 1]


def estimate_outcomes(outcomes):
    """Return {next state: (probability, reward)} after observing `outcomes`, (next state, reward) pairs of one
    action."""
    agent = make_agent("dyna", make_corridor_env(), planning_steps=0)
    for next_state, reward in outcomes:
        agent.learn(Transition(0, RIGHT, reward, 0.9, next_state))
    predicted = estimate_dynamics(agent.dyna_state.model).outcomes
    return {
        state: (probability, reward)
        for state, probability, reward in predicted[["next_state", "probability", "reward"]].tolist()
    }


def test_model_follows_deterministic_change_after_one_sample():
    assert estimate_outcomes([(1, 0.0)] * 500 + [(1, 100.0)]) == {1: (1, 100)}
    assert estimate_outcomes([(1, 0.0)] * 500 + [(0, 0.0)]) == {0: (1, 0)}


@given(st.integers(0, 10**6), st.floats(0.05, 0.95))
def test_model_averages_stochastic_outcomes(seed, probability):
    samples = np.random.default_rng(seed).random(600) < probability
    assert estimate_outcomes((int(draw), 0.0) for draw in samples)[1][0] == pytest.approx(samples.mean(), abs=0.03)


def test_model_averages_rewards_with_rare_large_value():
    rewards = 1000.0 * (np.random.default_rng(0).random(5000) < 0.004)
    assert estimate_outcomes((1, reward) for reward in rewards)[1][1] == pytest.approx(rewards.mean())


def test_model_detects_change_in_stochastic_world():
    generator = np.random.default_rng(0)
    old_outcomes = [(int(generator.random() < 0.8), generator.normal()) for _ in range(3000)]
    new_outcomes = [(int(generator.random() < 0.1), 10 + generator.normal()) for _ in range(200)]
    estimates = estimate_outcomes(old_outcomes + new_outcomes)
    assert estimates[1][0] < 0.2
    assert estimates[0][1] > 9
