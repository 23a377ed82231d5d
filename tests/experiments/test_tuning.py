"""Adaptive tuning, on an agent whose score is a known function of its setting."""

import gymnasium
from helpers import run_experiment

from dynaplan import FiniteMDP

BANDIT_MDP = FiniteMDP([[[1]] * 64], [[-abs(arm - 16) for arm in range(64)]])


class FixedArmAgent:
    def __init__(self, arm, step_size=1.0):
        self.arm = min(63, round(arm * step_size))

    def act(self, observation):
        return self.arm

    def learn(self, transition):
        pass


def run_tuning(agent, tuning="adaptive", world=BANDIT_MDP):
    experiment = {"seeds": 1, "tuning_seeds": 6, "steps": 20, "tuning": tuning, "world": {"source": world}}
    return run_experiment(experiment | {"agents": {"user": {"kind": FixedArmAgent} | agent}})


def test_sweep_extends_until_the_best_value_is_interior_and_rerun_adds_nothing():
    assert run_tuning({"sweep": {"arm": [2, 4]}}, "grid").summary().select("arm", "at_edge").row(0) == (4, "arm")
    results = run_tuning({"sweep": {"arm": [2, 4]}})
    assert results.summary().select("arm", "at_edge").row(0) == (16, "")
    assert set(results.scan().collect()["arm"]) == {2, 4, 8, 16, 32}
    files = set(results.directory.rglob("*"))
    run_tuning({"sweep": {"arm": [2, 4]}})
    assert set(results.directory.rglob("*")) == files


def test_sweep_extension_stops_at_the_setting_bound():
    summary = run_tuning({"arm": 10, "sweep": {"step_size": [0.2, 0.6]}}).summary()
    assert summary.select("step_size", "at_edge").row(0) == (1, "")


def test_only_promoted_candidates_run_on_all_tuning_seeds():
    results = run_tuning({"sweep": {"arm": list(range(12, 22))}})
    seeds = results.scan().filter("tuning").group_by("arm").n_unique().sort("arm").collect()["seed"]
    assert seeds.to_list() == [2, 2, 2, 6, 6, 2, 2, 2, 2, 2]
    assert results.reader.count_missing_runs() == (0, 29)


def test_initial_value_at_the_value_bounds_is_not_flagged():
    agents = {"dyna": {"sweep": {"initial_value": [-100, 0]}}}
    for source in ("four-rooms", lambda: gymnasium.Wrapper(gymnasium.make("CliffWalking-v1"))):
        results = run_experiment({"seeds": 1, "steps": 300, "world": {"source": source}, "agents": agents})
        assert results.summary()["at_edge"][0] == ""
