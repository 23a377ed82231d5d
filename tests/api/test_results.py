"""Tests of `Results`: sweeps, data frames, reports, plots, trained agents and older formats."""

import csv
import json
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from helpers import REPOSITORY_ROOT, ProbeEnv, invoke_cli, run_experiment
from PIL import Image

import dynaplan
from dynaplan import FiniteMDP, InputError

SPECIAL_CHARACTER_LABEL = "=<b>$x_1$ é/../&"
EXPERIMENT = {
    "seeds": 6,
    "tuning_seeds": 3,
    "episodes": 30,
    "random_episodes": 4,
    "world": {"source": "dyna-maze", "move_reward": -1},
    "agents": {
        "dyna": {"sweep": {"planning_steps": [1, 3, 30]}, "vary": {"epsilon": [0.1, 0.5]}},
        SPECIAL_CHARACTER_LABEL: {"kind": "dyno"},
        "q-learning": {},
    },
    "claims": [
        {"agent": "dyna", "at": {"epsilon": 0.1}, "better_than": "q-learning"},
        {
            "agent": "dyna",
            "at": {"epsilon": 0.1, "planning_steps": 1},
            "better_than": "dyna",
            "other_at": {"epsilon": 0.1},
            "episodes": [4, 10],
        },
        {"agent": "dyna", "at": {"epsilon": 0.1}, "similar_to": "q-learning", "margin": 1, "episodes": [0, 4]},
        {"agent": "dyna", "at": {"epsilon": 0.5}, "steadier_than": "dyna", "other_at": {"epsilon": 0.1}},
    ],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_experiment(EXPERIMENT, tmp_path_factory.mktemp("results [1]"), report=True)


def test_sweep_is_selected_on_tuning_seeds_and_scored_on_disjoint_seeds(results):
    all_episodes = results.scan().collect()
    tuning = all_episodes.filter("tuning")
    assert not set(tuning["seed"]) & set(results.episodes["seed"])
    means = (
        tuning.filter(random=False, epsilon=0.1).group_by("planning_steps").agg(pl.col("return").mean()).sort("return")
    )
    summary = results.summary()
    assert summary.filter(epsilon=0.1)["planning_steps"][0] == means["planning_steps"][-1]
    at_edge = [steps != 3 for steps in summary["planning_steps"][:2]]
    assert any(at_edge)
    assert (summary["at_edge"][:2] == "planning_steps").to_list() == at_edge
    assert set(results.episodes.filter(epsilon=0.1)["planning_steps"]) == {means["planning_steps"][-1]}


def test_scores_are_mean_returns_after_the_random_phase(results):
    assert results.episodes.columns[:7] == ["agent", "epsilon", "planning_steps", "seed", "episode", "length", "return"]
    assert len(results.episodes) == 4 * 6 * 30
    expected = (
        results.episodes.filter(pl.col("episode") >= 4, agent="q-learning")
        .group_by("seed")
        .agg(pl.col("return").mean())
        .sort("seed")
    )
    assert results.scores.filter(agent="q-learning")["score"].to_list() == pytest.approx(expected["return"].to_list())
    row = results.summary().row(3, named=True)
    assert row["low"] < row["score"] == pytest.approx(expected["return"].mean())


def test_claims_and_differences_frames_have_expected_values(results):
    assert results.claims()["verdict"].to_list() == ["holds", "reversed", "holds", "unclear"]
    *decided_seed_counts, required_seed_count = results.claims()["seeds_to_settle"]
    assert decided_seed_counts == [None] * 3 and required_seed_count > 6
    assert "seeds would settle it" in (results.directory / "tables/claims.csv").read_text()
    scores = results.summary()["score"]
    assert results.differences()["difference"].to_list()[:3] == pytest.approx((scores[0] - scores[1:]).to_list())


def test_report_is_self_contained_and_escapes_labels(results):
    page = (results.directory / "report.html").read_text()
    assert "=&lt;b&gt;$x_1$ é/../&amp;" in page
    assert "<b>" not in page
    assert "edge of its range" in page
    assert page.count("src=") == page.count('src="data:image/png') > 4
    for name in ("curves", "sensitivity", "world", "options", "values"):
        assert (results.directory / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.reader((results.directory / "tables/summary.csv").read_text().splitlines()))
    assert rows[3][0] == f"'{SPECIAL_CHARACTER_LABEL}"
    assert float(rows[3][2]) == pytest.approx(results.summary()["score"][2])
    assert r"\textless{}b\textgreater{}\$x\_1\$" in (results.directory / "tables/summary.tex").read_text()


def test_plot_draws_means_on_given_axes_with_consistent_styles(results):
    _, (single_agent_ax, all_agents_ax) = plt.subplots(2)
    assert results.plot("curves", agents=["q-learning"], ax=single_agent_ax) is single_agent_ax
    results.plot("curves", x="steps", ax=all_agents_ax)
    optimum_line, curve = single_agent_ax.lines
    means = (
        results.episodes.filter(random=False, agent="q-learning")
        .group_by("episode")
        .agg(pl.col("return").mean())
        .sort("episode")
    )
    np.testing.assert_allclose(curve.get_ydata(), means["return"])
    assert set(optimum_line.get_ydata()) == {-12}
    assert curve.get_color() == all_agents_ax.lines[-1].get_color()
    assert len({(line.get_color(), line._unscaled_dash_pattern.__repr__()) for line in all_agents_ax.lines}) == 5
    with pytest.raises(InputError, match="Did you mean 'curves'"):
        results.plot("curve")
    plt.close("all")


def test_repr_html_contains_table_and_image(results):
    assert "<table>" in results._repr_html_()
    assert "data:image/png" in results._repr_html_()


def test_agent_is_loaded_for_first_seed_and_retrained_for_others(results):
    loaded = dynaplan.load(results.directory)
    for seed in (0, 3):
        agent = loaded.agent("dyna (epsilon 0.5)", seed=seed)
        lengths = results.episodes.filter(epsilon=0.5, seed=seed)["length"]
        assert agent.get_plot_data()["visits"].sum() == lengths.sum()
        assert agent.values(2 * 9).max() == pytest.approx(0.95**13 - (1 - 0.95**13) / 0.05)


def test_watch_writes_gif_to_results_directory(results):
    result = invoke_cli("watch", results.directory, "--agent", SPECIAL_CHARACTER_LABEL)
    assert Path(result.output.strip()).parent == results.directory
    assert Image.open(result.output.strip()).n_frames >= 15


def test_interrupted_episode_is_listed_but_not_scored():
    results = run_experiment(
        {"seeds": 1, "steps": 5, "world": {"source": ProbeEnv}, "agents": {"q-learning": {"epsilon": 1}}}
    )
    assert results.episodes.select("length", "cut_short").rows() == [(2, False), (2, False), (1, True)]
    assert results.scores["score"][0] == results.episodes["return"][:2].mean()


def test_finite_mdp_is_restored_from_results_directory():
    world = FiniteMDP([[[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]]], [[-1, -1], [0, 0]], terminal=[1])
    run_experiment({"seeds": 2, "steps": 300, "world": {"source": world}, "agents": {"dyna": {}}})
    loaded = dynaplan.load("out")
    assert loaded.plot(ax=plt.subplots()[1]).lines[0].get_ydata()[0] == pytest.approx(-2)
    assert loaded.agent("dyna", 1).values(0).argmax() == 1
    plt.close("all")


def test_censored_seeds_are_reported_and_scored_at_budget():
    results = run_experiment(
        {
            "seeds": 5,
            "steps": 9000,
            "score": "steps-to-optimum",
            "evaluations": 3,
            "world": {"source": "maze"},
            "agents": {"dyna": {}, "goal-space": {}},
        }
    )
    assert "dyna never arrived on 5 of 5 seeds" in results.answer()
    assert results.summary()["score"][0] == 9000


def test_curve_axis_limits_include_low_scoring_agent():
    agents = {"dyna": {}, "random": {"kind": "q-learning", "epsilon": 1}}
    ax = run_experiment({"seeds": 2, "steps": 20_000, "world": {"source": "four-rooms"}, "agents": agents}).plot(
        "curves"
    )
    assert [line.get_ydata().max() > ax.get_ylim()[0] for line in ax.lines] == [True] * 3
    plt.close("all")


def test_format_1_directory_loads_scores_episodes_and_agent():
    shutil.copytree(REPOSITORY_ROOT / "tests/data/format-1", "old")
    results = dynaplan.load("old")
    expected = json.loads((REPOSITORY_ROOT / "tests/data/format-1.json").read_text())
    assert results.summary()["score"].to_list() == pytest.approx(expected["scores"])
    assert results.scan().select(pl.col("length").sum()).collect().item() == expected["steps"]
    assert results.agent("dyno").values(0).tolist() == pytest.approx(expected["values"])
    assert "dyno" in results.report().read_text()


def test_newer_format_is_rejected_with_its_version():
    shutil.copytree(REPOSITORY_ROOT / "tests/data/format-1", "new")
    path = Path("new/experiment.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 4}))
    for command in (["report", "new"], ["run", "grazing", "--out", "new"]):
        assert "format version 4" in invoke_cli(*command).stderr


def test_load_does_not_import_modules_named_in_manifest():
    shutil.copytree(REPOSITORY_ROOT / "tests/data/format-1", "untrusted")
    Path("payload.py").write_text("open('ran', 'w').close()")
    path = Path("untrusted/experiment.json")
    path.write_text(path.read_text().replace('"source": "goals"', '"source": "payload:anything"'))
    dynaplan.load("untrusted").report()
    with pytest.raises(InputError, match="allow_imports"):
        dynaplan.load("untrusted").agent("dyno")
    assert not Path("ran").exists()
