"""The solver and the evaluator, compared with brute force on generated MDPs."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

from dynaplan import FiniteMDP, InputError, solve
from dynaplan.dynamic_programming import evaluation, finite_horizon
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table, make_stationary_mdp
from dynaplan.worlds.loading import load_world

SEEDS = st.integers(0, 10**6)
REWARD_SCALES = st.sampled_from([1, 1e-9, 1e9, 1e-30])


def make_random_arrays(seed, state_count=5, action_count=2):
    """Return transitions and rewards in which zero-reward cycles, ties and dead ends are common.

    Pairs have few successors and few distinct rewards. The last state is to be terminal.
    """
    generator = np.random.default_rng(seed)
    draw_count = generator.integers(1, 3)
    transitions = (
        generator.multinomial(draw_count, np.full(state_count, 1 / state_count), (state_count, action_count))
        / draw_count
    )
    rewards = generator.choice([-2.0, -1, -1, 0, 0, 0, 1], (state_count, action_count))
    return transitions, rewards


def iterate_policy_chains(transitions, rewards):
    """Yield the transition matrix and the rewards of every deterministic policy, over the non-terminal states."""
    states = np.arange(len(rewards) - 1)
    for policy in itertools.product(range(rewards.shape[1]), repeat=len(states)):
        yield transitions[states, policy, :-1], rewards[states, policy]


def compute_total_reward(transition_matrix, rewards):
    """Return the value of state 0: inf if a reachable cycle has positive gain, else −inf if one has nonzero rewards."""
    limiting_matrix = np.linalg.matrix_power((np.eye(len(transition_matrix)) + transition_matrix) / 2, 2**20)
    is_reachable = (
        np.linalg.matrix_power(np.eye(len(transition_matrix)) + transition_matrix, len(transition_matrix))[0] > 0
    )
    if (limiting_matrix @ rewards)[is_reachable].max() > 1e-9:
        return np.inf
    if limiting_matrix[0] @ np.abs(rewards) > 1e-9:
        return -np.inf
    is_transient = np.diag(limiting_matrix) < 1e-9
    visits = np.linalg.inv(np.eye(len(transition_matrix)) - transition_matrix * is_transient[:, None])[0]
    return visits @ (rewards * is_transient)


def make_evaluator(source, **settings):
    key = "layout" if isinstance(source, str) else "source"
    return ReturnEvaluator(load_world({key: source} | settings).mdp)


@settings(max_examples=300)
@given(SEEDS, REWARD_SCALES)
def test_undiscounted_value_matches_policy_enumeration(seed, reward_scale):
    transitions, rewards = make_random_arrays(seed)
    expected = max(compute_total_reward(*chain) for chain in iterate_policy_chains(transitions, rewards))
    world = FiniteMDP(transitions, reward_scale * rewards, terminal=[4])
    if np.isfinite(expected):
        assert solve(world, 1).start_value / reward_scale == pytest.approx(expected, abs=1e-9)
    else:
        with pytest.raises(InputError, match="for ever" if expected > 0 else "sure to end"):
            solve(world, 1)


@given(SEEDS, REWARD_SCALES, st.sampled_from([0.5, 0.99, 0.99999]))
def test_discounted_values_match_linear_program(seed, reward_scale, gamma):
    transitions, rewards = make_random_arrays(seed, state_count=12, action_count=3)
    constraints = (gamma * transitions - np.eye(12)[:, None]).reshape(36, 12)
    expected = linprog(np.ones(12), constraints, -rewards.ravel(), bounds=(None, None)).x
    actual = solve(FiniteMDP(transitions, reward_scale * rewards), gamma).values / reward_scale
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-7)


def test_random_walk_hitting_time_is_quadratic_in_distance():
    length = 3000
    walk = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(length + 1, length + 1))
    world = FiniteMDP([walk], -np.ones(length + 1), length // 2, [0, length])
    assert solve(world, 1).start_value == pytest.approx(-((length / 2) ** 2), rel=1e-8)


def test_large_rapidly_mixing_mdp_satisfies_bellman_equation():
    generator, state_count = np.random.default_rng(0), 3000
    rows = np.repeat(np.arange(state_count), 4)
    matrices = [
        sparse.csr_array(
            (np.full(len(rows), 0.25), (rows, generator.integers(state_count, size=len(rows)))), (state_count,) * 2
        )
        for _ in range(2)
    ]
    rewards = generator.normal(size=(state_count, 2))
    values = solve(FiniteMDP(matrices, rewards), 0.9999).values
    action_values = rewards + 0.9999 * np.column_stack([matrix @ values for matrix in matrices])
    np.testing.assert_allclose(values, action_values.max(axis=1), rtol=1e-11)


@given(SEEDS, REWARD_SCALES, st.integers(1, 1500))
def test_best_return_matches_naive_backward_induction(seed, reward_scale, limit):
    transitions, rewards = make_random_arrays(seed)
    values = np.zeros(5)
    for _ in range(limit):
        values[:-1] = (rewards + transitions @ values).max(axis=1)[:-1]
    evaluator = make_evaluator(FiniteMDP(transitions, reward_scale * rewards, terminal=[4]), episode_limit=limit)
    assert evaluator.best_return / reward_scale == pytest.approx(values[0], rel=1e-8, abs=1e-8)


@pytest.fixture
def backup_counts(monkeypatch):
    """The `step_count` of each call of `finite_horizon._apply_backups`."""
    step_counts, apply_backups = [], finite_horizon._apply_backups
    monkeypatch.setattr(
        finite_horizon,
        "_apply_backups",
        lambda *arguments: step_counts.append(arguments[2]) or apply_backups(*arguments),
    )
    return step_counts


def test_best_return_with_reward_cycle_extrapolates_constant_gain(backup_counts):
    # Three steps reach the cell next to the 5. Then each two steps give 5 - 1, and the last step gives 5.
    assert make_evaluator("# G S . . . 5", episode_limit=10**9).best_return == -3 + 2 * (10**9 - 4) + 5
    assert sum(backup_counts) < 2000


def test_best_return_with_random_termination_extrapolates_decaying_gain(backup_counts):
    # The reward is 2, and the termination probability is 1e-4.
    risky_mdp = FiniteMDP([[[0.9999, 0.0001]], [[0, 1]]], [2, 0], terminal=[1])
    assert make_evaluator(risky_mdp, episode_limit=30_000).best_return == pytest.approx(
        2e4 * (1 - 0.9999**30_000), rel=1e-7
    )
    assert sum(backup_counts) < 3000
    # A self-loop with reward 1 is better until near the time limit, so extrapolation must stop before that.
    two_action_mdp = FiniteMDP([[[0.9999, 0.0001], [1, 0]], [[0, 1]] * 2], [[2, 1], [0, 0]], terminal=[1])
    value = 0
    for _ in range(30_000):
        value = max(2 + 0.9999 * value, 1 + value)
    assert make_evaluator(two_action_mdp, episode_limit=30_000).best_return == pytest.approx(value, rel=1e-7)


@given(SEEDS, REWARD_SCALES)
def test_target_return_is_lower_bound_for_discount_optimal_policies(seed, reward_scale):
    transitions, rewards = make_random_arrays(seed)
    world = FiniteMDP(transitions, reward_scale * rewards, terminal=[4])
    evaluator = make_evaluator(world, gamma=0.5, episode_limit=30)
    action_values = rewards + 0.5 * transitions @ solve(world, 0.5).values / reward_scale
    optimal = [np.flatnonzero(row > row.max() - 1e-9) for row in action_values]
    returns = [
        evaluator.evaluate_policy(np.eye(2)[list(policy)]) / reward_scale for policy in itertools.product(*optimal)
    ]
    assert evaluator.target_return / reward_scale <= min(returns) + 1e-9
    if np.ptp(returns) < 1e-9:
        assert evaluator.target_return / reward_scale == pytest.approx(returns[0], abs=1e-9)


def test_target_return_uses_nearer_goal_if_discount_prefers_it():
    goals = [{"at": [0, 0], "rewards": [1]}, {"at": [0, 9], "rewards": [1.5]}]
    evaluator = make_evaluator("G.S......G", move_reward=0, goals=goals, gamma=0.9)
    assert (evaluator.best_return, evaluator.target_return, evaluator.scale) == (1.5, 1, 1)


def test_scale_is_positive_when_rewards_cancel():
    evaluator = make_evaluator("S...G", goal_reward=3)
    assert (evaluator.target_return, evaluator.scale) == (0, 6)


@pytest.mark.parametrize(
    ("layout", "settings", "target"),
    [
        ("S..G", {"gamma": 1, "move_reward": 0, "goal_reward": 1}, 1),
        ("S" + "." * 99 + "G", {"gamma": 0.5}, -100),
        ("# S 5", {"gamma": 1, "episode_limit": 4}, 8),
    ],
    ids=["zero-reward self-loop", "goal below rounding error", "unbounded values"],
)
def test_target_return_ignores_degenerate_ties(layout, settings, target):
    assert make_evaluator(layout, **settings).target_return == target


def test_best_reward_per_step_accounts_for_resets():
    # The rewards of each episode are 0, 1, 1.
    evaluator = make_evaluator(FiniteMDP([[[0, 1]], [[0, 1]]], [0, 1]), episode_limit=3)
    assert [evaluator.compute_best_reward_per_step(steps) for steps in (2, 3, 7)] == [1 / 2, 2 / 3, 4 / 7]


@pytest.mark.parametrize("max_exact_backups", [0, 10**9])
def test_evaluator_excludes_actions_without_outcomes(max_exact_backups, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EXACT_BACKUPS", max_exact_backups)
    # State 0 has only action 1, state 1 only action 0, and state 2 none.
    outcomes = build_outcome_table(
        np.array([1, 2]), 6, probability=1, reward=[-1, -5], next_state=[1, 2], terminal=False
    )
    evaluator = ReturnEvaluator(make_stationary_mdp(Dynamics(3, 2, *outcomes), np.eye(3)[0], WorldSettings()))
    assert (evaluator.best_return, evaluator.target_return, evaluator.scale) == (-6, -6, 6)
    assert evaluator.evaluate_policy(np.ones((3, 2))) == evaluator.evaluate_policy(np.eye(2)[[0, 0, 0]]) == -6
