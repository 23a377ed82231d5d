"""Tests of the three questions of `compare`, and of the option diagnosis."""

import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import RIGHT, ProbeEnv, invoke_cli, run_experiment

import dynaplan
from dynaplan import Option
from dynaplan.analysis.answer.diagnosis import read_diagnosis
from dynaplan.analysis.answer.questions import PlanningRecord, answer_planning_question

LAVA_MAP = "S...L......\n....L..L...\n.......L..G\n"
SHORT_RUN_ARGUMENTS = [
    "--seeds",
    5,
    "--workers",
    2,
    "--set",
    "steps=2000",
    "--set",
    "random_steps=100",
    "--set",
    "tuning_seeds=2",
]


def test_compare_with_two_workers_answers_questions_and_saves_reusable_experiment():
    Path("my map.txt").write_text(LAVA_MAP)
    result = invoke_cli("compare", "my map.txt", *SHORT_RUN_ARGUMENTS)
    assert result.exit_code == 0 and "background process" not in result.stderr
    assert len(result.output.split()) <= 200 and max(map(len, result.output.splitlines())) <= 100
    answer = dynaplan.load("runs/compare-my-map").answer()
    questions = [
        "learn one task",
        "learn one task, with given options",
        "take on new tasks, with little planning",
        "take on new tasks, with much planning",
        "plan",
    ]
    header, _, *rows = result.stdout.splitlines()
    assert header.split()[-3:] == ["verdict", "ratio", "interval"]
    for question, row, line in zip(questions, rows, answer.splitlines(), strict=False):
        assert line.startswith(f"Do options help to {question}? {row[header.index('verdict') :][:3]}")
    discovered_answer, given_answer, *_ = answer.splitlines()
    assert "on the tuning seeds. The agent found these options" in discovered_answer
    assert "Option source: goals. These options were given" in given_answer
    assert "Not answered" not in result.stdout

    experiment_path = Path("runs/compare-my-map/experiment.toml")
    agents = tomllib.loads(experiment_path.read_text())["agents"]
    assert {
        agent.get("planning_steps", 0) * (1 + label.startswith("dyna-options")) for label, agent in agents.items()
    } == {
        0,
        10,
    }
    assert agents["dyno"]["sweep"]["options"]["source"] == ["landmarks", "eigen", "random"]
    assert agents["dyno-given"]["sweep"]["options"]["source"] == ["goals"]
    assert "take on new tasks" in (experiment_path.parent / "report.html").read_text()
    run_files = set(experiment_path.parent.rglob("*.parquet"))
    rerun_answer = run_experiment(experiment_path, experiment_path.parent).answer()
    assert set(experiment_path.parent.rglob("*.parquet")) == run_files
    assert rerun_answer == dynaplan.load(experiment_path.parent).answer()


def test_compare_skips_inapplicable_questions_with_reason():
    overrides = {"steps": 60, "random_steps": 20, "tuning_seeds": 1, "options.source": "random"}
    _, new_tasks_line, planning_line, *_ = (
        dynaplan.compare(ProbeEnv, seeds=2, set=overrides, workers=1, report=False).answer().splitlines()
    )
    assert "Left out. A new task needs a goal that can be moved" in new_tasks_line
    assert "Left out. Planning needs known dynamics, and it has no table P" in planning_line


def run_diagnosis(world, options, **agent):
    experiment = {"seeds": 1, "steps": 3000, "random_steps": 2900, "world": world, "options": options}
    reader = run_experiment(experiment | {"agents": {"dyno": agent}}).reader
    return read_diagnosis(reader, reader.tuned_variants[0].candidate)


def test_diagnosis_accepts_option_to_goal_and_flags_option_away_from_goal():
    corridor = {"layout": "..S..G", "episode_limit": 20}
    to_goal = run_diagnosis(corridor, {"subgoals": [[0, 5]]})
    assert (to_goal.arrival_rate, to_goal.coverage, to_goal.options_only_return, to_goal.best_return) == pytest.approx(
        (1, 1, -3, -3)
    )
    assert max(to_goal.discount_error, to_goal.reward_error) < 1e-3
    assert to_goal.describe_cause(0.1).startswith("None of this is amiss")
    away_from_goal = run_diagnosis(corridor, {"subgoals": [[0, 0]]})
    assert away_from_goal.options_only_return == pytest.approx(-20)
    assert "cannot do the task by themselves" in away_from_goal.describe_cause(0.1)


def test_diagnosis_arrival_rate_and_coverage_match_closed_form():
    """With slip 0.3, RIGHT from the start advances with probability 0.7, enters the hole with 0.1, and else stays."""
    move_right = Option(lambda state: state == 0, lambda state: RIGHT, lambda state: state != 0)
    world = {"layout": "S...G\nH####", "slip": 0.3}
    to_next_cell = run_diagnosis(world, {"subgoals": [[0, 1]]})
    assert 0.7 / 0.8 < to_next_cell.arrival_rate < 1
    handwritten = run_diagnosis(world, {"source": [move_right]})
    assert handwritten.coverage == 0.25
    assert "cover too little" in handwritten.describe_cause(0.1)
    single_state = run_diagnosis({"layout": "SG\nH#", "slip": 0.3}, {"subgoals": [[0, 1]]})
    assert single_state.arrival_rate == pytest.approx(0.7 / 0.8)


@pytest.mark.parametrize(
    ("look_aheads", "loses_too_much", "expected_verdict"),
    [
        (10, False, "Yes, after 12 goals (11 to 12)"),
        (10, True, "No, their plans"),
        (900, False, "No, they hurt"),
        (100, False, "Unclear"),
    ],
)
def test_planning_question_returns_expected_verdict(look_aheads, loses_too_much, expected_verdict):
    baseline_look_aheads = 100 + 5 * np.cos(np.arange(30) * math.pi)
    record = PlanningRecord(
        rival="A*",
        look_aheads=[look_aheads] * 30,
        rival_look_aheads=baseline_look_aheads.tolist(),
        build_look_aheads=1000,
        loss=0.01,
        loses_too_much=loses_too_much,
    )
    assert answer_planning_question(record).verdict.startswith(expected_verdict)
    assert (
        answer_planning_question(record.model_copy(update={"has_used_options": False})).verdict
        == "No, they were not used"
    )
