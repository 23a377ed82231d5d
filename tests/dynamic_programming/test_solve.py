import json

import numpy as np
import pytest
from helpers import REFERENCE_DATA_DIRECTORY, invoke_cli, needs_reference_data
from hypothesis import given
from hypothesis import strategies as st

from dynaplan import FiniteMDP, InputError, solve
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.worlds.loading import load_world


@pytest.mark.parametrize(
    ("world", "gamma", "expected"),
    [
        ("Taxi-v4", 0.99, 6.327464),
        ("Taxi-v4", 1, 7.93),
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake-v1", 1, 14 / 17),
    ],
)
def test_solve_gymnasium_world_returns_reference_value(world, gamma, expected):
    assert solve(world, gamma).start_value == pytest.approx(expected, abs=1e-6)


@needs_reference_data
@pytest.mark.parametrize(
    ("name", "state_count", "expected"),
    [
        ("simpleenvs_xu_four_rooms", 104, -16),
        ("simpleenvs_four_rooms_firewall", 121, -16),
        ("simple_rl_octogrid", 73, -6),
        ("mushroom_grid", 11, -5),
    ],
)
@pytest.mark.parametrize("has_bom_and_crlf", [False, True])
def test_solve_third_party_map_returns_reference_value(name, state_count, expected, has_bom_and_crlf, tmp_path):
    text = (REFERENCE_DATA_DIRECTORY / "maps" / f"{name}.txt").read_bytes()
    (tmp_path / "map.txt").write_bytes(
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n" if has_bom_and_crlf else text
    )
    output = json.loads(invoke_cli("solve", "map.txt", "--gamma", 1, "--json").output)
    assert (output["states"], output["start_value"]) == (state_count, pytest.approx(expected))


@given(st.integers(0, 10**6), st.integers(2, 6), st.floats(0.1, 0.98))
def test_solved_values_satisfy_bellman_equation(seed, state_count, gamma):
    generator = np.random.default_rng(seed)
    transitions = generator.dirichlet(np.full(state_count, 0.3), (state_count, 3))
    rewards = generator.normal(size=(state_count, 3))
    values = solve(FiniteMDP(transitions, rewards, terminal=[state_count - 1]), gamma, episode_limit=5).values
    assert values[-1] == 0
    np.testing.assert_allclose(values[:-1], (rewards + gamma * transitions @ values).max(axis=1)[:-1], atol=1e-8)


def make_two_state_mdp(loop_reward, exit_reward=0.0, can_leave=True):
    return FiniteMDP(
        [[[1, 0], [0, 1] if can_leave else [1, 0]], [[0, 1], [0, 1]]],
        [[loop_reward, exit_reward], [0, 0]],
        terminal=[1],
    )


def test_undiscounted_solve_returns_finite_value_or_raises():
    assert solve(make_two_state_mdp(-1, -5), 1).start_value == -5
    assert solve(make_two_state_mdp(0, -5), 1).start_value == 0
    with pytest.raises(InputError, match="collect rewards for ever"):
        solve(make_two_state_mdp(1), 1)
    with pytest.raises(InputError, match="no policy is sure to end"):
        solve(make_two_state_mdp(-1, -1, can_leave=False), 1)


def test_positive_reward_on_negative_cycle_has_finite_value():
    assert solve(None, 1, layout="S 0.5 . G").start_value == pytest.approx(-1.5)


def test_returns_respect_time_limit():
    assert solve(None, layout="S...G", episode_limit=3, goal_reward=10).best_return == -3
    assert solve(None, layout="S...G", episode_limit=4, goal_reward=10).best_return == 7
    mdp = load_world({"layout": "SG", "episode_limit": 2, "goal_reward": 10}).mdp
    random_return = ReturnEvaluator(mdp, np.array([0, 10.0])).evaluate_policy(np.ones((2, 4)))
    assert random_return == pytest.approx(0.25 * 10 + 0.75 * (-1 + 0.25 * 10 + 0.75 * -1))


def test_solve_with_disconnected_states_converges_at_gamma_near_one():
    values = solve(None, 1 - 1e-9, layout="S.G#..").values
    assert values[[0, 4]] == pytest.approx([-2, -1e9])
