"""The verdict of `plan`: which flat planners are compared, and which savings are attributed to options."""

from dataclasses import replace

import numpy as np
import pytest

import dynaplan
from dynaplan import FiniteMDP
from dynaplan.analysis.planning.many_goals import describe_planner_comparison
from dynaplan.planning import factory


def make_room(side_length):
    return "\n".join(["." * side_length] * side_length)


def get_flat_planners(world=None, **settings):
    model = dynaplan.make_planner(world, "none", **settings).model
    return {planner.name: planner for planner in factory.make_flat_planners(model)}


@pytest.mark.parametrize("slip", [0, 1e-9, 0.05])
def test_a_star_outperforms_landmarks_in_open_room(slip):
    data = dynaplan.plan(layout=make_room(40), goals=8, slip=slip).to_dict()
    assert (data["best_flat_planner"], data["options_used"], data["options_pay"]) == ("A*", True, False)


def test_a_star_resumes_search_after_slip():
    plan = get_flat_planners(layout=make_room(30), slip=0.1, gamma=1)["A*"].plan(5 * 30 + 5)
    assert plan.value(25 * 30 + 25) == pytest.approx(-40 / 0.9)
    assert plan.look_aheads == 41 * 4
    assert plan.value(26 * 30 + 25) == pytest.approx(-41 / 0.9)
    assert plan.look_aheads == 42 * 4


def test_exhaustive_a_star_has_lower_loss_than_a_star_and_lower_cost_than_dijkstra():
    layout = "\n".join(map("".join, np.random.default_rng(0).choice([".", "#"], (30, 30), p=[0.85, 0.15])))
    records = {
        record.name: record for record in dynaplan.plan(layout=layout, goals=12, slip=0.2).measurements.flat_records
    }
    a_star, dijkstra = records["A*, all shortest paths"], records["Dijkstra, ignoring slips"]
    assert a_star.losses.mean() < records["A*"].losses.mean()
    assert a_star.look_aheads.mean() < 0.5 * dijkstra.look_aheads.mean()


@pytest.mark.parametrize(("cell", "name"), [("H", "A*"), ("0", "weighted A*")])
def test_zero_cost_cell_does_not_disable_heuristic(cell, name):
    layout = "\n".join(map(" ".join, (cell + make_room(30)[1:]).splitlines()))
    planner = get_flat_planners(layout=layout, hole_reward=0, gamma=1, legend={"0": 0.0})[name]
    plan = planner.plan(20 * 30 + 20)
    assert plan.value(25 * 30 + 25) == -10
    assert plan.look_aheads <= 11 * 4 + 1


def test_a_star_is_available_for_row_major_state_indices():
    row, column = np.indices((5, 7)).reshape(2, -1)
    offsets = ((-1, 0), (1, 0), (0, -1), (0, 1))
    next_states = np.stack([(row + dy).clip(0, 4) * 7 + (column + dx).clip(0, 6) for dy, dx in offsets], 1)
    grid = FiniteMDP(np.eye(35)[next_states], -np.ones((35, 4)))
    assert get_flat_planners(grid, gamma=1)["A*"].model.column_count == 7
    assert get_flat_planners("FrozenLake8x8-v1")["A*"].model.column_count == 8
    assert "A*" not in get_flat_planners("hanoi")


def test_dijkstra_is_included_for_deterministic_non_additive_costs():
    states = np.arange(60)
    transitions = np.eye(60)[np.stack([states + 1, states - 1, 7 * states + 3], 1) % 60]
    data = dynaplan.plan(FiniteMDP(transitions, -np.ones((60, 3)) * [1, 1, 2]), 5).to_dict()
    assert data["best_flat_planner"] == "Dijkstra"


def test_option_planner_without_landmarks_equals_flat_planner():
    results = dynaplan.plan(layout="..H..\n.....\nH..H.\n.....", goals=10, slip=0.3)
    records = {record.name: record for record in results.measurements.records}
    assert (records["options (landmarks)"].look_aheads == records["Dijkstra, corrected for slips"].look_aheads).all()
    assert results.answer().startswith("Options do not pay here: the world has no landmark")
    assert not results.to_dict()["options_used"] and results.to_dict()["goals_to_pay_back"] is None


def test_fallback_to_sweeping_does_not_count_as_option_use():
    results = dynaplan.plan(layout=make_room(9), goals=3, move_reward=0, goal_reward=-1)
    assert results.to_dict()["levels"] and not results.to_dict()["options_pay"]
    assert results.answer().startswith("Options do not pay here: no plan followed one.")


def test_savings_count_only_goals_with_followed_option():
    comparison = dynaplan.plan(layout=make_room(9), goals=3).measurements

    def replace_trials(record, rows):
        trials = [
            trial._replace(look_aheads_before=count, look_aheads_acting=0, has_followed_option=is_followed, value=0)
            for trial, (count, is_followed) in zip(record.trials, rows, strict=True)
        ]
        return replace(record, trials=trials)

    baseline = replace_trials(comparison.flat_records[0], [(100, False)] * 3)
    options = replace_trials(comparison.option_record, [(90, True), (1, False), (120, False)])
    comparison = replace(comparison, flat_records=[baseline], option_record=options)
    assert comparison.compute_savings(baseline).tolist() == [10, 0, -20]
    assert describe_planner_comparison(comparison)[0].startswith("Options do not pay")
