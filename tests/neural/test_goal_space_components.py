"""Unit tests of the components of neural goal-space planning, on hand-checkable inputs."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from dynaplan.neural.goal_space.option_network import (
    OptionConfig,
    OptionPredictions,
    compute_option_targets,
    compute_option_termination,
)
from dynaplan.neural.goal_space.plan_following import CostParameters, compute_option_costs
from dynaplan.neural.goal_space.planning import arbitration
from dynaplan.neural.goal_space.planning.arbitration import PLAN_CONTROLLER, VALUE_CONTROLLER
from dynaplan.neural.goal_space.planning.failures import BLOCKED_EDGE_PENALTY, FAILURE_PENALTY, make_empty_failures
from dynaplan.neural.goal_space.planning.goals import MAX_MISS_COUNT, ArrivalBatch, make_empty_goals, record_arrivals
from dynaplan.neural.goal_space.planning.landmarks import extend_landmarks, sample_landmarks
from dynaplan.neural.goal_space.planning.reward_baseline import estimate_reward_baseline
from dynaplan.neural.goal_space.planning.routes import LandmarkEdges, RouteRoots, find_graph_neighbours, find_routes
from dynaplan.neural.goal_space.updates import RECENT_STEPS, make_cell_buffer, sample_plan_subgoals
from dynaplan.neural.networks.features import StateNormalizer
from dynaplan.neural.networks.replay import TransitionBatch


def make_batch(actions, rewards, discounts):
    return TransitionBatch(
        None, np.array(actions), np.array(rewards, float), np.array(discounts, float), None, None, None
    )


def test_option_targets_for_continuation_arrival_failure_and_termination():
    config = OptionConfig(None, None, None, 0.5, None, jnp.array([-10.0, 0]), jnp.array([-100.0, 0]), None)
    batch = make_batch([0] * 4, [-1, -1, -1, -50], [0.9, 0.9, 0.9, 0])
    arrived, continues = np.array([False, True, False, False]), np.array([True, False, False, False])
    next_outputs = jnp.tile(jnp.array([0.4, 0.8, 0.7, 0.9]), (4, 1))  # a reward of −3 and a terminal reward of −10
    expected = [[0.2, 0.72, 1 - 0.37, 1 - 0.09], [0.5, 0.9, 0.9, 1], [0, 0, 0.9, 1], [0, 0, 1, 0.5]]
    np.testing.assert_allclose(
        compute_option_targets(config, batch, next_outputs, arrived, continues), expected, atol=1e-6
    )


def test_termination_near_subgoal_is_arrival_only_above_continuation_value():
    normalizer = StateNormalizer(jnp.zeros(2), jnp.ones(2))
    config = OptionConfig(normalizer, 0.1, 1.0, None, None, None, None, continuation_value=-10)
    distances = jnp.array([0.05, 0.3, 0.3, 0.3, 0.5, 1.5])
    batch = make_batch([0] * 6, [-1, -1, 0, -50, 0, -1], [0.9, 0.9, 0, 0, 0, 0.9])
    batch = batch._replace(next_state=jnp.column_stack([distances, 0 * distances]))
    arrived, continues = compute_option_termination(config, batch, jnp.zeros((6, 2)))
    assert arrived.tolist() == [True, False, True, False, False, False]
    assert continues.tolist() == [False, True, False, False, False, False]


def test_plan_subgoals_are_finite_cost_candidates_of_recent_cells():
    plan = SimpleNamespace(
        positions=jnp.array([[10.0], [11], [12]]),
        candidates=jnp.array([[2, 1, 0], [0, 1, 2]]),
        costs_to_go=jnp.array([[1, 2, jnp.inf], [jnp.inf] * 3]),
    )
    cells = make_cell_buffer().at[:3].set(jnp.array([1, -1, 0]))  # the last step was in cell 0
    agent = SimpleNamespace(plan=plan, cells=cells, replay=SimpleNamespace(added_count=RECENT_STEPS + 3))
    ages, random_bits = jnp.array([0, 0, 0, 1, 2, RECENT_STEPS]), jnp.arange(6, dtype=jnp.uint32)
    subgoals = sample_plan_subgoals(agent, ages, random_bits, default_subgoals=jnp.zeros((6, 1)))
    assert subgoals[:, 0].tolist() == [12, 11, 12, 0, 0, 0]


def test_option_cost_penalizes_low_rewards_and_ignores_high_rewards():
    predictions = OptionPredictions(
        np.full(4, 5.0), None, reward=np.array([-5.0, -25, -5, 10]), terminal_reward=np.array([0, 0, -30, 99])
    )
    costs = compute_option_costs(predictions, CostParameters(baseline_reward=-1, value_per_step=10))
    assert costs.tolist() == [5, 7, 8, 5]


def test_terminal_gain_is_relative_to_continuation_value():
    costly_batch = make_batch([0, 0, 1, 1, 0], [-5, -5, -1, -1, 0], [0.9] * 4 + [0])
    baseline = estimate_reward_baseline(costly_batch, action_count=2, gamma=0.9)
    assert baseline.compute_gains(costly_batch) == pytest.approx([0, 0, 0, 0, 10])
    assert baseline.action_costs.tolist() == [4, 0]
    survival_batch = make_batch([0, 1, 1], [1, 1, 1], [0.9, 0.9, 0])
    baseline = estimate_reward_baseline(survival_batch, action_count=2, gamma=0.9)
    assert baseline.compute_gains(survival_batch) == pytest.approx([0, 0, -9])


def test_nonterminal_gain_is_zero_when_rewards_are_dense():
    for rewarded_count, expected_gain in [(1, 5), (10, 0)]:
        batch = make_batch([0] * 50, [5] * rewarded_count + [0] * (50 - rewarded_count), [0.9] * 50)
        assert estimate_reward_baseline(batch, action_count=1, gamma=0.9).compute_gains(batch).max() == expected_gain


def test_find_routes_returns_lowest_cost_and_discounted_value():
    # Node 0 reaches the goal, node 2, directly at cost 9 or via node 1 at cost 2 + 3. Node 3 is disconnected.
    edges = LandmarkEdges(
        target=np.array([[1, 2], [2, 3]]),
        cost=np.array([[2, 9], [3, np.inf]]),
        reward=np.full((2, 2), -1.0),
        discount=np.full((2, 2), 0.5),
        risk=np.zeros((2, 2)),
        risk_cell=np.zeros((2, 2), int),
    )
    routes = find_routes(4, edges, RouteRoots(np.array([2]), np.zeros(1), np.array([100])))
    assert routes.cost.tolist() == [5, 3, 0, np.inf]
    assert routes.value.tolist() == [-1 + 0.5 * 49, 49, 100, -np.inf]
    assert routes.is_root.tolist() == [False, False, True, False]


def test_graph_neighbours_follow_directed_links():
    points = np.array([[0, 0], [0, 3], [1, 3], [1, 0.0]])
    neighbours, distances = find_graph_neighbours(points, np.array([[0, 1], [1, 2], [2, 3], [3, 3]]), 4)
    assert neighbours[0].tolist() == [0, 1, 2, 3]
    assert distances[0].tolist() == [0, 3, 4, 7]
    assert distances[3].tolist() == [0, np.inf, np.inf, np.inf]


def test_landmarks_cover_visited_points_and_extend_to_new_regions():
    generator = np.random.default_rng(0)
    points, masks = generator.random((2000, 2)), np.zeros((2000, 0), bool)
    landmarks = sample_landmarks(points, masks, 25, np.array([[0.5, 0.5]]), generator)
    assert landmarks.points[0].tolist() == [0.5, 0.5]
    assert np.isin(landmarks.points[1:], points).all()
    assert 0.1 < landmarks.coverage_radius < 0.14  # a 5 × 5 grid would give 0.115
    extended = extend_landmarks(landmarks, np.array([[0.5, 0.52], [3, 3], [3, 3.01]]), masks[:3], max_count=5)
    assert extended.points[26:].tolist() == [[3, 3.01]]


def test_failures_penalize_then_block_edges_until_traversed():
    points, targets = np.array([[0, 0], [0, 0.05], [1, 0], [5, 5.0]]), np.array([[2, 3], [2, 3]])
    failures = make_empty_failures(2).add(points[0], points[2])
    assert failures.compute_penalties(points, targets, 0.1).tolist() == [[FAILURE_PENALTY, 0]] * 2
    failures = failures.add(points[0], points[2]).add(points[1], points[2])
    assert (failures.compute_penalties(points, targets, 0.1)[:, 0] > BLOCKED_EDGE_PENALTY).all()
    assert len(failures.remove_traversed(points[[2, 3, 0]], 0.1).origins) == 3  # the reverse direction clears nothing
    assert len(failures.remove_traversed(points[[0, 3, 2]], 0.1).origins) == 0


def test_goal_becomes_inactive_after_misses_and_recovers_when_stale():
    def make_arrivals(gains):
        points = np.ones((len(gains), 2))
        return ArrivalBatch(points, points, np.array(gains), np.array(gains), np.array(gains) > 0)

    goals = record_arrivals(make_empty_goals(2, 2), make_arrivals([8.0, 4.0]), radius=0.1, current_step=0)
    assert goals.compute_expected_gains(0).tolist() == [6]
    goals = record_arrivals(goals, make_arrivals([0.0] * MAX_MISS_COUNT), radius=0.1, current_step=100)
    assert goals.compute_expected_gains(100).tolist() == [0]
    assert goals.compute_expected_gains(10**6).tolist() == [8]


def test_tied_returns_prefer_plan_and_allow_frequent_trials():
    statistics, controllers = arbitration.make_initial_statistics(), []
    for _ in range(20):
        period = arbitration.start_period(statistics, starts_episode=True, allow_trial=True)
        period = period._replace(steps=500, reward=-500)
        statistics = arbitration.record_period(
            arbitration.accrue_trial_budgets(statistics, 500), period, episode_over=True, is_exploring=True
        )
        controllers.append(period.controller)
    assert statistics.preferred_controller == PLAN_CONTROLLER
    assert 4 <= controllers.count(VALUE_CONTROLLER) <= 7


@pytest.mark.parametrize("better_controller", [VALUE_CONTROLLER, PLAN_CONTROLLER])
def test_worse_controller_gets_few_steps_until_it_improves(better_controller):
    statistics, step_counts = arbitration.make_initial_statistics(), np.zeros(2)

    def run_episodes(lengths, episodes):
        nonlocal statistics
        for _ in range(episodes):
            period = arbitration.start_period(statistics, starts_episode=True, allow_trial=True)
            steps = min(lengths[period.controller], period.max_steps)
            step_counts[period.controller] += steps
            period = period._replace(steps=steps, reward=-steps)
            statistics = arbitration.accrue_trial_budgets(statistics, steps)
            statistics = arbitration.record_period(
                statistics, period, steps == lengths[period.controller], is_exploring=False
            )

    run_episodes({better_controller: 100, 1 - better_controller: 500}, episodes=500)
    assert statistics.preferred_controller == better_controller
    assert step_counts[1 - better_controller] < 0.03 * step_counts.sum()
    run_episodes({better_controller: 100, 1 - better_controller: 60}, episodes=200)
    assert statistics.preferred_controller == 1 - better_controller
