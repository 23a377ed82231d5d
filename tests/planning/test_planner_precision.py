"""Planners and `solve` with very small or very large values, and with goals that the optimal policy avoids."""

import numpy as np
import pytest

import dynaplan
from dynaplan import FiniteMDP
from dynaplan.planning import factory
from dynaplan.subgoals.landmarks.hierarchy import build_landmarks

RIGHT = 3


def compute_corridor_values(length, slip, gamma):
    """Return the values of always moving right, with reward 1 for entering the last cell: V(s) = ratio(s) V(s + 1)."""
    ratio, ratios = 1.0, []
    for _ in range(length - 1):
        ratio = gamma * (1 - slip) / (1 - gamma * slip * (2 + ratio) / 3)
        ratios.append(ratio)
    return np.cumprod(ratios[::-1])[::-1] / gamma


def make_all_planners(world=None, **settings):
    planner = dynaplan.make_planner(world, **settings)
    return [*factory.make_flat_planners(planner.model), planner]


@pytest.mark.parametrize(("slip", "gamma", "scale"), [(0.5, 0.9, 1), (0.7, 0.99, 1e-100), (0.2, 0.8, 1e100)])
def test_distant_values_have_small_relative_error(slip, gamma, scale):
    settings = {"layout": f"S{'.' * 1198}G", "slip": slip, "gamma": gamma, "move_reward": 0, "goal_reward": scale}
    expected = scale * compute_corridor_values(1200, slip, gamma)
    np.testing.assert_allclose(dynaplan.solve(None, **settings).values[:-1], expected, rtol=1e-8)
    plan = dynaplan.make_planner(options="none", **settings).plan(1199)
    np.testing.assert_allclose([plan.value(0), plan.value(600)], expected[[0, 600]], rtol=1e-3)


@pytest.mark.parametrize(("move_reward", "gamma", "slip"), [(0, 0.9, 0.3), (0, 0.2, 0.1), (-1, 0.9, 0.2), (-1, 0.8, 0)])
def test_planners_approach_goal_whose_value_underflows(move_reward, gamma, slip):
    for planner in make_all_planners(layout="." * 700, slip=slip, gamma=gamma, move_reward=move_reward, goal_reward=1):
        plan = planner.plan(699)
        assert {plan.action(state) for state in range(699)} == {RIGHT}, planner.name


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": 0.8, "slip": 0.2, "goal_reward": 1e-40},
        {"gamma": 0.05, "slip": 0.3, "goal_reward": 1e40},
        {"gamma": 0.5, "slip": 0.3, "goal_reward": -1},
        {"gamma": 1, "slip": 1e-9, "goal_reward": 1},
        {"gamma": 1, "slip": 0, "goal_reward": -1},
    ],
)
def test_optimal_policies_have_no_loss_at_any_scale(settings):
    results = dynaplan.plan(layout="." * 300, goals=2, move_reward=0, episode_limit=10, **settings)
    assert results.trials()["loss"].abs().max() < 1e-5


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"move_reward": 0, "goal_reward": -1}, 0),
        ({"move_reward": 0, "goal_reward": -1, "gamma": 1}, 0),
        ({"goal_reward": -20, "gamma": 0.9}, -10),
        ({"goal_reward": -20, "gamma": 0.9, "goal_pays": "next-action"}, -10),
    ],
)
def test_planners_avoid_goal_below_no_goal_value(settings, expected):
    for planner in make_all_planners(layout="\n".join(["." * 7] * 7), **settings):
        plan = planner.plan(24)
        assert plan.value(23) == pytest.approx(expected) and plan.action(23) != RIGHT, planner.name


def test_planners_prefer_hole_with_higher_value_than_goal():
    for planner in make_all_planners(layout="." * 40 + "H", move_reward=0, goal_reward=1, hole_reward=8, gamma=0.5):
        plan = planner.plan(36)
        assert [(plan.action(state), plan.value(state)) for state in (35, 37)] == [(RIGHT, 1), (RIGHT, 2)], planner.name


def test_planners_avoid_terminal_goal_with_negative_reward():
    transitions = np.eye(40)[(np.arange(40)[:, None] + [1, -1]).clip(0, 39)]
    world = FiniteMDP(transitions, np.zeros((40, 2)), terminal=[39])
    for planner in make_all_planners(world, goal_reward=-1):
        assert (planner.plan(39).action(38), planner.plan(39).value(38)) == (1, 0), planner.name


def test_goal_behind_low_probability_transition_is_reachable():
    transitions = np.array([[[1 - 1e-5, 1e-5]], [[1, 0]]])
    plan = dynaplan.make_planner(FiniteMDP(transitions, -np.ones((2, 1))), "none", gamma=1).plan(1)
    assert plan.value(0) == pytest.approx(-1e5)


def test_landmark_build_cost_in_random_mdp_is_subquadratic():
    models = (dynaplan.make_planner("random-mdp", "none", kwargs={"states": count}).model for count in (400, 1200))
    small, large = (build_landmarks(model.transitions) for model in models)
    assert small.level_count and large.look_aheads < 3**1.5 * small.look_aheads
