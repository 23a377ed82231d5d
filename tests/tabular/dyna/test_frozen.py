"""Frozen Dyna agents plan for announced goals, and learn nothing."""

import pytest
from helpers import train_agent

WORLD = {"source": "four-rooms", "slip": 0, "episode_limit": 200, "tasks": {"starts": "anywhere"}}


@pytest.mark.parametrize("kind", ["dyna", "dyna-options", "dyna-q-plus"])
@pytest.mark.parametrize("search_control", ["uniform", "prioritized"])
def test_frozen_planner_reaches_announced_goals_without_updating_its_model(kind, search_control):
    agent = {"kind": kind, "search_control": search_control, "planning_steps": 100}
    run = train_agent(WORLD, agent, steps=21_000, random_steps=20_000, frozen=True, score="success-rate")
    assert run.make_row()["success_rate"] == 1
    assert run.agent.dyna_state.model.pairs["count"].sum() == 20_000


def test_frozen_planner_gives_untried_actions_a_pessimistic_value():
    run = train_agent(WORLD | {"gamma": 0.9}, "dyna", steps=210, random_steps=200, frozen=True)
    dyna_state = run.agent.dyna_state
    assert dyna_state.values[dyna_state.model.pairs["first"] < 0] == pytest.approx(-1 / (1 - 0.9))


def test_frozen_agent_without_goal_keeps_its_values():
    short, long = (
        train_agent("four-rooms", "dyna", steps=steps, random_steps=500, frozen=True) for steps in (501, 700)
    )
    assert (short.agent.dyna_state.values == long.agent.dyna_state.values).all()
