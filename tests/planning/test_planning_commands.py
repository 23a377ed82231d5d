"""`dynaplan plan`, and the planning studies."""

import json

import pytest
from click.testing import CliRunner

import dynaplan
from dynaplan.cli import main


def invoke_cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_plan_prints_json_and_preserves_existing_report_file(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    overrides = ("--set", "world.slip=0", "--set", "gamma=1")
    data = json.loads(invoke_cli("plan", "four-rooms", "--goals", 3, *overrides, "--json", "--out", tmp_path).stdout)
    names = ["value iteration", "prioritized sweeping", "A*", "options (landmarks)"]
    assert ([planner["name"] for planner in data["planners"]], data["gamma"]) == (names, 1)
    assert (tmp_path / "report.html").read_text() == "mine" and data["report"].endswith("report-2.html")
    figures = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert figures == {"spreading", "levels", "loss", "total-work"}


@pytest.mark.parametrize("invalid_arguments", [("--goals", 0), ("--set", "options.reach=1"), ("--set", "goals=3")])
def test_invalid_argument_exits_with_error_message(invalid_arguments):
    result = invoke_cli("plan", "four-rooms", "--json", *invalid_arguments)
    assert result.exit_code == 2 and result.stderr.startswith("Error:") and not result.stdout


@pytest.mark.parametrize(("study", "claim_count"), [("planning-four-rooms", 8), ("reward-respecting", 10)])
def test_planning_study_claims_hold(study, claim_count, tmp_path):
    results = dynaplan.run(study, tmp_path, seeds=10, report=False)
    assert results.claims()["verdict"].to_list() == ["holds"] * claim_count


def test_edited_study_reports_false_claim_as_reversed(tmp_path):
    (tmp_path / "mine.toml").write_text(
        invoke_cli("new", "planning-four-rooms").stdout.replace("equals = 14", "equals = 13")
    )
    output = invoke_cli("run", tmp_path / "mine.toml", "--no-report").stdout
    assert "7 of 8 claims hold." in output and "Reversed: Actions take 14" in output
