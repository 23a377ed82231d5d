"""Planners and plans under `pickle` and `copy`."""

import copy
import pickle

import gymnasium
import pytest

import dynaplan
from dynaplan.planning import factory


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def query_states(plan, states):
    return [(plan.action(state), plan.value(state), plan.look_aheads) for state in states]


@pytest.mark.parametrize("make_copy", [copy_by_pickle, copy.deepcopy])
@pytest.mark.parametrize("goal_reward", [1, -1])
def test_deep_copy_returns_same_results_as_original(make_copy, goal_reward):
    option_planner = dynaplan.make_planner("four-rooms", slip=0.2, move_reward=0, goal_reward=goal_reward, gamma=0.9)
    for planner in [option_planner, *factory.make_flat_planners(option_planner.model)]:
        plan = planner.plan(154)
        plan.action(141)
        plan_copy, planner_copy = make_copy(plan), make_copy(planner)
        assert query_states(plan_copy, [14, 24, 144]) == query_states(plan, [14, 24, 144])
        assert query_states(planner_copy.plan(24), [144, 14]) == query_states(planner.plan(24), [144, 14])


def test_shallow_copy_retains_goal_after_original_is_released():
    planner = dynaplan.make_planner(layout="." * 10, gamma=1)
    plan = copy.copy(planner.plan(0))
    assert (planner.plan(9).value(3), plan.value(3)) == (-6, -3)


def test_results_of_lambda_world_can_be_pickled():
    results = dynaplan.plan(lambda: gymnasium.make("FrozenLake-v1"), 2)
    assert copy_by_pickle(results).to_dict() == results.to_dict()
