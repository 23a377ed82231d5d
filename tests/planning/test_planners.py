"""`make_planner` and `plan`, compared with the exact solver."""

import numpy as np
import pytest

import dynaplan
from dynaplan import FiniteMDP, InputError, Option
from dynaplan.planning import goal_free_mdp

CELLS = {"walls": ".#", "holes": ".#H", "mud": [".", "#", "-7"]}


def make_random_map(kind, side_length=14):
    probabilities = [0.85, 0.15] if kind == "walls" else [0.8, 0.13, 0.07]
    return "\n".join(
        map(" ".join, np.random.default_rng(3).choice(list(CELLS[kind]), (side_length, side_length), p=probabilities))
    )


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("walls", {"gamma": 1}),
        ("walls", {"gamma": 1, "slip": 0.2}),
        ("walls", {"gamma": 0.9, "slip": 0.1, "move_reward": 0, "goal_reward": 1, "goal_pays": "next-action"}),
        ("holes", {"gamma": 1, "slip": 0.1}),
        ("holes", {"gamma": 1, "hole_reward": -5}),
        ("mud", {"gamma": 1}),
        ("mud", {"gamma": 0.97, "slip": 0.1, "goal_reward": 20}),
        ("mud", {"gamma": 0.9, "goal_reward": -50}),
    ],
)
def test_losses_are_relative_to_exact_optimum(kind, settings):
    layout = make_random_map(kind)
    results = dynaplan.plan(layout=layout, goals=6, **settings)
    for start, goal, optimum, _ in results.measurements.tasks[:3]:
        task = {"start": list(divmod(start, 14)), "goals": [{"at": list(divmod(goal, 14))}]}
        assert optimum == pytest.approx(dynaplan.solve(None, layout=layout, **task, **settings).start_value, rel=1e-5)
    losses = dict(results.summary().select("name", "loss").rows())
    assert losses["value iteration"] == pytest.approx(0, abs=1e-4)
    assert losses["prioritized sweeping"] == pytest.approx(0, abs=1e-4)
    assert results.trials()["loss"].min() > -1e-5
    assert losses["options (landmarks)"] < 0.05


def test_corridor_look_aheads_match_manual_count():
    plan = dynaplan.make_planner(layout="." * 10, options="none", gamma=1).plan(0)
    assert plan.look_aheads == 0
    assert (plan.action(3), plan.value(3), plan.look_aheads) == (2, -3, 1 + 2 + 2 + 2)
    assert (plan.value(2), plan.value(0), plan.look_aheads) == (-2, 0, 7)
    assert (plan.value(4), plan.look_aheads) == (-4, 9)


def test_verdict_favours_options_only_in_large_world():
    large = dynaplan.plan("hanoi", 5, gamma=1, kwargs={"discs": 8}).to_dict()
    *_, flat, options = large["planners"]
    saving = flat["look_aheads"] - options["look_aheads"]
    assert large["options_pay"] and large["goals_to_pay_back"] == np.ceil(options["build_look_aheads"] / saving)
    assert 5 * options["look_aheads"] < flat["look_aheads"] < 1.5 * large["one_pass"]
    assert dynaplan.plan(layout="....\n....", goals=5).answer().startswith("Options do not pay")


@pytest.mark.parametrize("options", ["landmarks", "none"])
def test_concurrent_plans_are_independent(options):
    planner = dynaplan.make_planner("four-rooms", options, gamma=1)
    expected = [planner.plan(goal).value(14) for goal in (154, 24, 144)]
    plans = [planner.plan(goal) for goal in (154, 24, 144)]
    assert [plan.value(14) for plan in plans] == expected and len(set(expected)) == 3


@pytest.mark.parametrize("source", ["rooms", "goals", "eigen", "louvain", {"subgoals": [[3, 6], [10, 6]]}])
def test_each_subgoal_source_has_low_loss(source):
    assert dynaplan.plan("four-rooms", 3, options=source).summary()["loss"][-1] < 0.05


def test_plan_with_user_option_is_optimal():
    right = Option(lambda state: state < 9, lambda state: 3, lambda state: float(state == 9))
    plan = dynaplan.make_planner(layout="." * 12, options=[right], gamma=0.9).plan(11)
    assert plan.action(0) == 3 and plan.value(0) == pytest.approx(-(1 - 0.9**11) / 0.1)


def make_one_way_transitions(state_count, is_ring):
    """Return transitions in which action 0 advances by one state, and action 1 by two."""
    next_states = np.arange(state_count)[:, None] + [1, 2]
    return np.eye(state_count)[next_states % state_count if is_ring else next_states.clip(max=state_count - 1)]


def test_plan_in_directed_ring_is_near_optimal():
    plan = dynaplan.make_planner(FiniteMDP(make_one_way_transitions(300, True), -np.ones((300, 2))), gamma=1).plan(10)
    state, step_count = 12, 0
    while state != 10 and step_count < 1000:
        state, step_count = (state + 1 + plan.action(state)) % 300, step_count + 1
    assert 149 <= step_count <= 155


@pytest.mark.parametrize("options", ["landmarks", "none"])
def test_terminal_reward_counts_only_if_state_is_goal(options):
    line = np.eye(50)[(np.arange(50)[:, None] + [-1, 1]).clip(0, 49)]
    rewards = np.where(np.arange(50) == 49, 10.0, -1.0) * np.ones((50, 2, 50))
    planner = dynaplan.make_planner(FiniteMDP(line, rewards, terminal=[49]), options, gamma=1)
    assert (planner.plan(0).action(48), planner.plan(0).value(48)) == (0, -48)
    assert planner.plan(49).value(0) == pytest.approx(-48 + 10)


@pytest.mark.parametrize(
    ("run_query", "message"),
    [
        (lambda planner: planner.plan(2), "wall"),
        (lambda planner: planner.plan(3), "cannot be reached"),
        (lambda planner: planner.plan(5), "hole"),
        (lambda planner: planner.plan(99), "not a state"),
        (lambda planner: planner.plan((0, 1)), "row × 6"),
        (lambda planner: planner.plan(1).action(2), "wall"),
        (lambda planner: planner.plan(1).action(4), "cannot be reached"),
    ],
)
def test_invalid_goal_or_state_raises_input_error(run_query, message):
    with pytest.raises(InputError, match=message):
        run_query(dynaplan.make_planner(layout="S.#..H"))


def test_unsupported_world_raises_input_error(monkeypatch):
    chain = FiniteMDP(make_one_way_transitions(50, False), -np.ones((50, 2)))
    with pytest.raises(InputError, match="cannot be reached"):
        dynaplan.make_planner(chain, gamma=1).plan(10).action(49 - 9)
    with pytest.raises(InputError, match="known dynamics"):
        dynaplan.make_planner("CartPole-v1")
    with pytest.raises(InputError, match="for ever"):
        dynaplan.make_planner(layout="S . 5 #", gamma=1)
    monkeypatch.setattr(goal_free_mdp, "get_available_bytes", lambda: 1000)
    with pytest.raises(InputError, match="memory"):
        dynaplan.make_planner("four-rooms")
