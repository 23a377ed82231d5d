"""Tests of the table of verdicts on the command line, as JSON and in the report."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from helpers import invoke_cli, run_experiment

import dynaplan
from dynaplan.analysis.verdicts.effects import estimate_cost_effect
from dynaplan.analysis.verdicts.rows import MAX_REASON_LENGTH, join_sentences
from dynaplan.analysis.verdicts.table import list_pair_rows

ROOM = {"layout": "S.....\n......\n.....G", "slip": 0.1}
EXPERIMENT = {"seeds": 6, "steps": 1500, "score": "steps-to-optimum", "evaluations": 30, "world": ROOM}
PAIR = {"dyna": {"planning_steps": 1}, "dyno": {"planning_steps": 1}}
NOISY_AGENT_SOURCE = """
import os
print("on import")

class Agent:
    def __init__(self, **settings):
        print("from Python")
        os.write(1, b"from a descriptor")

    def act(self, observation):
        return 3

    def learn(self, transition):
        pass
"""


def write_experiment(**settings):
    Path("e.toml").write_text(tomli_w.dumps(EXPERIMENT | settings))
    return "run", "e.toml", "--out", "out", "--workers", 1, "--no-report"


def test_table_json_and_report_agree_with_the_scores(monkeypatch):
    monkeypatch.setattr("dynaplan.reports.rendering.render_figure", lambda context, name: {})
    command = write_experiment(agents=PAIR | {"greedy": {"kind": "dyno", "planning_steps": 1, "epsilon": 0}})
    header, _, first, second, _, _, second_reason, *_ = invoke_cli(*command).stdout.splitlines()
    controlled, confounded = json.loads(invoke_cli(*command, "--json").stdout)["verdicts"]
    results = dynaplan.load("out")
    dyna_steps, dyno_steps, _ = results.summary()["score"]

    assert header.split()[0] == "question:" and header.split()[-3:] == ["verdict", "ratio", "interval"]
    assert controlled["ratio"] == pytest.approx(dyna_steps / dyno_steps)
    assert controlled["interval"][0] < controlled["ratio"] < controlled["interval"][1]
    assert controlled["effect"].lstrip("≥≤") in results.answer().splitlines()[0]
    assert all(controlled[name] in first for name in ("question", "verdict", "effect"))
    assert confounded["verdict"] == "Unclear, confounded" and confounded["verdict"] in second
    assert "epsilon (0 against 0.1)" in second_reason
    first_table = results.report().read_text().partition("</h1>")[2].partition("</table>")[0]
    assert controlled["effect"] in first_table and "<p" not in first_table


def test_json_is_alone_on_stdout_although_user_code_prints(capfd):
    Path("noisy_agent.py").write_text(NOISY_AGENT_SOURCE)
    command = write_experiment(
        seeds=1, steps=20, score="return", evaluations=0, agents={"a": {"kind": "noisy_agent:Agent"}}
    )
    for arguments in (["--dry-run"], []):
        result = invoke_cli(*command, "--json", *arguments)
        data = json.loads(result.stdout, parse_constant=pytest.fail)
    assert data["summary"][0]["low"] is None and data["verdicts"] == [] and "from Python" in result.stderr
    descriptors = capfd.readouterr()
    assert not descriptors.out and "from a descriptor" in descriptors.err


@pytest.mark.parametrize("seed_count", [4, 5])
def test_command_line_says_when_seeds_are_too_few_for_claims(seed_count):
    command = write_experiment(seeds=seed_count, agents=PAIR, claims=[{"agent": "dyno", "better_than": "dyna"}])
    assert ("No claim is judged with fewer than 5 seeds." in invoke_cli(*command).output) == (seed_count == 4)


def test_untrustworthy_verdicts_are_flagged_on_the_command_line():
    agents = {label: {"epsilon": 1} for label in PAIR}
    command = write_experiment(seeds=2, steps=3000, random_steps=2000, score="return", agents=agents)
    stdout = invoke_cli(*command).stdout
    assert "No, they were not used" in stdout and "ratio or difference" in stdout
    assert "Warning: The best agent is no better than its own random phase" in stdout
    assert "1  Only 2 seeds: a verdict needs 5." in invoke_cli(*write_experiment(seeds=2, agents=PAIR)).stdout


def test_many_worlds_share_a_row_and_no_claim_crosses_worlds():
    slips = [round(0.02 * index, 2) for index in range(13)]
    agents = {label: table | {"vary": {"world": {"slip": slips}}} for label, table in PAIR.items()}
    claim = {"agent": "dyna", "at": {"world.slip": 0}, "better_than": "dyna", "other_at": {"world.slip": 0.24}}
    results = run_experiment(
        EXPERIMENT | {"seeds": 5, "steps": 600, "evaluations": 8, "agents": agents, "claims": [claim]}
    )
    (row,) = results.to_dict()["verdicts"]
    dyna_steps, dyno_steps = results.summary()["score"].to_numpy().reshape(2, -1)
    assert row["question"] == "dyno vs dyna"
    world_verdicts = [world_row.verdict for world_row in list_pair_rows(results.reader)]
    counts = [world_verdicts.count(verdict) for verdict in ("Yes", "No, they hurt")]
    assert re.findall(r"\d+", row["verdict"]) == [str(count) for count in (*counts, 13) if count]
    assert row["ratio"] == pytest.approx(math.exp(np.log(dyna_steps / dyno_steps).mean()))
    assert results.claims().select("verdict", "difference").row(0) == ("unclear", None)


def test_ratio_below_one_is_shown_inverted_with_its_interval():
    cheap, costly = np.array([9.0, 10, 11, 10, 10]), np.array([31.0, 28, 30, 33, 28])
    helped, hurt = (
        estimate_cost_effect(cheap, costly, "steps"),
        estimate_cost_effect(costly, cheap, "steps", "at least"),
    )
    assert (helped.text, hurt.text) == ("3.0× fewer steps", "≥3.0× more steps")
    assert helped.interval_text == hurt.interval_text
    assert hurt.estimate == pytest.approx([1 / 3, 1 / helped.estimate.high, 1 / helped.estimate.low])


def test_reason_keeps_its_first_sentence_and_fits_one_line():
    assert join_sentences(["First.", "x" * 95, "Third."]) == "First. Third."
    assert len(join_sentences(["word\n" * 50])) <= MAX_REASON_LENGTH
