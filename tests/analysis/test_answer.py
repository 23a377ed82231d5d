"""Tests that the answer pairs comparable agents, lists every agent, and attributes only controlled differences."""

import csv

import numpy as np
import pytest
from helpers import run_experiment, train_agent

from dynaplan import FiniteMDP

LONG_CORRIDOR = {"layout": "S" + "." * 30 + "G", "move_reward": 0, "goal_reward": 1, "goal_pays": "next-action"}


def compute_answer_lines(agents, seeds=6, world=LONG_CORRIDOR, **experiment_settings):
    experiment_settings = {"steps": 3000, "score": "reward-per-step"} | experiment_settings
    return (
        run_experiment({"seeds": seeds, "world": world, "agents": agents} | experiment_settings).answer().splitlines()
    )


def test_answer_pairs_varied_agents_at_equal_values():
    varied = {"vary": {"planning_steps": [1, 20]}}
    first, second = compute_answer_lines({"dyna": varied, "dyno": varied})
    assert first.count("(planning_steps 1)") == second.count("(planning_steps 20)") == 2
    assert "Option source: goals." in first


def test_answer_credits_options_only_at_equal_settings_and_backups():
    settings = {"planning_steps": 1, "epsilon": 0.5, "learn_in_random_phase": False}
    experiment_settings = {"steps": 12_300, "random_steps": 12_000}
    agents = {
        "dyna": settings,
        "dyno": settings,
        "dyna-options": settings,
        "greedy": settings | {"kind": "dyno", "epsilon": 0},
    }
    dyno_line, dyna_options_line, greedy_line = compute_answer_lines(agents, seeds=12, **experiment_settings)
    assert "options help here" in dyno_line
    assert "more than options differs" in dyna_options_line
    assert "different numbers of backups" in dyna_options_line
    assert "more than options differs" in greedy_line
    assert "epsilon (0 against 0.5)" in greedy_line


def test_answer_pairs_agents_by_algorithm_and_lists_unpaired_agents():
    agents = {"dyna": {}, "q-learning": {}, "goal-space": {}, "intra-option-q-learning": {}}
    assert "differ in their algorithms" in compute_answer_lines(agents)[0]
    agents["no-options"] = {"kind": "goal-space", "options": {"source": "none"}}
    agents["other-world"] = {"kind": "dyno", "world": {"layout": "S.G"}}
    goal_space_line, intra_option_line, dyna_line, unpaired_line = compute_answer_lines(agents)
    assert " no-options " in goal_space_line
    assert " q-learning " in intra_option_line
    assert " dyna " in dyna_line
    assert unpaired_line.endswith("in the same world: other-world.")


def test_answer_with_two_seeds_is_unclear():
    (line,) = compute_answer_lines({"q-learning": {"epsilon": 1}, "dyno": {}}, seeds=2)
    assert "no clear difference" in line
    assert "Only 2 seeds" in line


def test_steps_to_optimum_is_first_evaluation_after_last_suboptimal_one():
    run = train_agent(
        {"layout": "S..\n..G", "slip": 0.3}, {"kind": "q-learning", "step_size": 0.4}, steps=5000, evaluations=40
    )
    row = run.make_row()
    is_near = row["greedy"] >= 1.1 * row["best"]
    last_suboptimal_index = np.flatnonzero(~is_near)[-1]
    assert is_near[:last_suboptimal_index].any()
    assert row["steps_to_optimum"] == run.evaluation_steps[min(last_suboptimal_index + 1, 39)]


@pytest.mark.parametrize(
    "world",
    [
        {
            "layout": "GS......G",
            "gamma": 0.5,
            "move_reward": 0,
            "goals": [{"at": [0, 0], "rewards": [1]}],
            "goal_reward": 2,
        },
        {"layout": "S...\n...G", "slip": 0.1, "goal_reward": 3.5},
    ],
    ids=["γ prefers the lesser goal", "the optimum is near 0"],
)
def test_discount_optimal_policy_counts_as_arrived(world):
    assert train_agent(world, "dyna", steps=3000, evaluations=5).make_row()["arrived"]


def test_answer_with_censored_seeds_reports_ratio_as_bound():
    agents = {"q-learning": {"initial_value": -500, "epsilon": 0}, "dyno": {}}
    (line,) = compute_answer_lines(agents, world={"layout": "S.....G"}, score="steps-to-optimum", evaluations=5)
    assert "in at least " in line
    assert "q-learning never arrived on 6 of 6 seeds" in line


def test_tuning_tie_is_broken_by_secondary_metric():
    experiment = {"seeds": 2, "steps": 20_000, "score": "steps-to-optimum", "evaluations": 1}
    summary = run_experiment(
        experiment
        | {"agents": {"dyna": {"sweep": {"epsilon": [0.9, 0.1]}}}, "world": {"layout": "S.G", "goal_reward": 5}}
    ).summary()
    assert summary["epsilon"][0] == 0.1


def test_regret_in_continuing_world_uses_reward_per_step():
    def measure_regret(world, **experiment_settings):
        results = run_experiment(
            {"seeds": 2, "steps": 4000, "world": {"source": world}, "agents": {"dyna": {"epsilon": 0.5}}}
            | experiment_settings
        )
        results.report()
        (row,) = csv.DictReader((results.directory / "tables/summary.csv").read_text().splitlines())
        return float(row["regret"])

    assert measure_regret(FiniteMDP([[[1], [1]]], [[0, 1]])) == pytest.approx(0.25, abs=0.02)
    costly_first_step = FiniteMDP([[[0, 1]], [[0, 1]]], [[-1000], [1]])
    assert measure_regret(costly_first_step, random_steps=10) == pytest.approx(0, abs=1e-9)
