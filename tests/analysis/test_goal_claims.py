"""Claims about the goal at which episodes end."""

import pytest

import dynaplan

TWO_GOALS = {"layout": ".S.", "goals": [{"at": [0, 0], "rewards": [1]}, {"at": [0, 2], "rewards": [9]}]}


def test_goal_claim_compares_fractions_of_episodes():
    claim = {"agent": "greedy", "better_than": "random", "goal": 1, "episodes": [20, 60]}
    agents = {"greedy": {"kind": "q-learning", "initial_value": 20}, "random": {"kind": "q-learning", "epsilon": 1}}
    experiment = {"seeds": 5, "episodes": 60, "world": TWO_GOALS, "agents": agents, "claims": [claim]}
    results = dynaplan.run(experiment, "results", workers=1, report=False)
    episodes = results.episodes.filter(results.episodes["episode"] >= 20)
    greedy, random = ((episodes.filter(agent=label)["goal"] == 1).mean() for label in agents)
    assert results.claims().row(0)[1:3] == ("holds", pytest.approx(greedy - random))


def test_goal_claim_without_episodes_is_rejected():
    claim = {"agent": "a", "better_than": "b", "goal": 0}
    with pytest.raises(ValueError, match="range of episodes"):
        dynaplan.Experiment(episodes=5, world=TWO_GOALS, agents={"q-learning": {}}, claims=[claim])
