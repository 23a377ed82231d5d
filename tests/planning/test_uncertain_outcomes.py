"""Planning by expected value among hazards, and the probes that replace landmarks where they lose too much."""

import itertools

import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import dynaplan
from dynaplan.analysis.planning.many_goals import PlannerRecord
from dynaplan.planning import factory, probes
from dynaplan.planning.trials import run_trial, sample_tasks

STEP_COSTS = {"gamma": 1, "hole_reward": -1000}
GOAL_REWARD_ONLY = {"gamma": 0.99, "move_reward": 0, "hole_reward": 0, "goal_reward": 1}


def make_layout(side_length, symbol="H", fraction=0.1):
    cells = np.where(np.random.default_rng(5).random((side_length, side_length)) < fraction, symbol, ".")
    return "\n".join(map(" ".join, cells))


def run_trials(planner, task_count=5):
    tasks = list(itertools.islice(sample_tasks(planner.model, 1), task_count))
    return PlannerRecord(planner, tasks, [run_trial(planner, task, 0) for task in tasks])


def test_value_beside_hole_matches_hand_computed_value():
    # Moving right arrives with probability 0.7, enters the hole with 0.1, and hits a wall with 0.2.
    plan = dynaplan.make_planner(layout="H..", slip=0.3, **STEP_COSTS).plan(2)
    assert (plan.action(1), plan.value(1)) == (3, pytest.approx((-0.9 - 0.1 * 1000) / 0.8))


@pytest.mark.parametrize("settings", [STEP_COSTS, GOAL_REWARD_ONLY, {"gamma": 1, "hole_reward": -60}])
def test_planned_value_is_tight_lower_bound_among_holes(settings):
    planner = dynaplan.make_planner(layout=make_layout(36), slip=0.3, **settings)
    record = run_trials(planner)
    assert planner.fallback_name is None and record.has_followed_option.any()
    assert record.losses.mean() < 0.02
    assert planner.build_look_aheads > planner.landmarks.look_aheads
    for task, trial in zip(record.tasks, record.trials, strict=True):
        assert planner.plan(task.goal).value(task.start) <= trial.value + 1e-4 * abs(trial.value)

    states = planner.model.possible_goals[::7].tolist()
    forward, backward = planner.plan(record.tasks[0].goal), planner.plan(record.tasks[0].goal)
    expected = [forward.query_state(state) for state in states]
    assert [backward.query_state(state) for state in states[::-1]] == expected[::-1]


def test_every_sweeping_planner_converges_among_holes_without_discount():
    model = dynaplan.make_planner(options="none", layout=make_layout(30), slip=0.3, **STEP_COSTS).model
    for planner in factory.make_flat_planners(model)[1:4]:
        assert run_trials(planner, 3).losses.max() < 0.02, planner.name


def test_probe_estimates_exact_mean_loss():
    layout = "\n".join(["." * 7, ".HHHHH.", *["." * 7] * 5])
    model = dynaplan.make_planner(options="none", layout=layout, slip=0.3, **STEP_COSTS).model
    # A plan for a world without slip walks beside holes.
    planner, goal = dynaplan.make_planner(options="none", layout=layout, **STEP_COSTS), int(model.possible_goals[0])
    plan, is_taken = planner.plan(goal), np.zeros((49, 4), bool)
    starts = model.possible_goals[1:].tolist()
    is_taken[starts, [plan.action(start) for start in starts]] = True
    losses = [model.solve_task(start, goal, 1, is_taken) / model.solve_task(start, goal, 1) - 1 for start in starts]
    expected = np.minimum(losses, 1).mean()
    assert expected > 0.05
    assert probes._PolicyProbe(model).measure_loss(plan, goal) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("world", "settings", "cause"),
    [
        (None, {"layout": make_layout(30, "-200"), "gamma": 1, "slip": 0.3}, "landmarks lost"),
        ("random-mdp", {"kwargs": {"states": 200}}, "most goals are worth less"),
    ],
)
def test_default_planner_falls_back_where_landmarks_do_not_suit(world, settings, cause):
    results = dynaplan.plan(world, 3, **settings)
    data = results.to_dict()
    planners = {planner["name"]: planner for planner in data["planners"]}
    default, fallback = planners["options (landmarks)"], planners[data["fallback"]]
    assert default["loss"] < 0.02 and default["look_aheads"] == fallback["look_aheads"]
    assert not data["options_pay"] and cause in results.answer()


def test_default_planner_has_low_loss_on_slippery_frozen_lake():
    planner = dynaplan.make_planner("FrozenLake-v1", kwargs={"desc": generate_random_map(20, 0.85, seed=3)})
    assert run_trials(planner).losses.mean() < 0.02


def test_answer_lists_planners_in_order_of_rising_cost_and_falling_loss():
    results = dynaplan.plan(layout=make_layout(12), goals=3, slip=0.3, **STEP_COSTS)
    efficient = results.summary().filter("is_efficient").sort("look_aheads")
    assert len(efficient) > 1 and efficient["loss"].is_sorted(descending=True)
    assert results.answer().splitlines()[-1].count(";") == len(efficient) - 1
