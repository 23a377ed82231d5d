"""Results directories of format 1. Each archive's expected.json has what version 0.1.0 read from it."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, run_experiment
from polars.testing import assert_frame_equal
from stored_results import assert_results_match, extract_results, read_files

import dynaplan
from dynaplan.api.running import prepare_experiment
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.experiments.storage.migrations import migrate_settings
from dynaplan.worlds.finite.map_files.parser import parse_map

ARCHIVE_DIRECTORY = REPOSITORY_ROOT / "tests/data/released"
FINISHED_ARCHIVES = sorted(path.stem for path in ARCHIVE_DIRECTORY.glob("*.zip") if not path.stem.startswith("stopped"))


def extract_archive(name):
    return extract_results(ARCHIVE_DIRECTORY / f"{name}.zip")


@pytest.mark.parametrize("name", FINISHED_ARCHIVES)
def test_load_returns_the_stored_rows_settings_and_agents_and_writes_nothing(name):
    expected = extract_archive(name)
    files_before = read_files("old")
    results = dynaplan.load("old")

    assert_results_match(results, expected)
    for tuned_variant in results.reader.tuned_variants:
        agent_table = expected["experiment"]["agents"][tuned_variant.variant.label]
        stored_settings = results.reader.manifest.get_settings(tuned_variant.candidate)["agent"]
        assert all(stored_settings[setting] == value for setting, value in agent_table.items() if setting != "sweep")
    assert read_files("old") == files_before


@pytest.mark.parametrize("name", FINISHED_ARCHIVES)
def test_report_is_written_and_changes_no_stored_file(name, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, file, **options: file.write(bytes(24)))
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda self, figure: None)
    expected = extract_archive(name)
    files_before = read_files("old")
    page = dynaplan.load("old").report().read_text()
    assert all(label in page for label in expected["agents"])
    assert files_before.items() <= read_files("old").items()
    if name in ("map", "digits"):
        assert {"world.png", "values.png"} <= {path.name for path in Path("old/figures").iterdir()}


def get_run_keys(results):
    return {tuned_variant.variant.label: tuned_variant.candidate.key for tuned_variant in results.reader.tuned_variants}


def find_reused_results(name, **changes):
    """Return the agent labels and model names of the archive `name` that are reused, given these `changes`."""
    experiment = extract_archive(name)["experiment"]
    plan, _ = prepare_experiment(experiment, "old", None, changes)
    manifest = json.loads(Path("old/experiment.json").read_text())
    old_keys = {
        key
        for variant in manifest["variants"]
        for candidate in variant["candidates"]
        for key in [candidate["key"], *candidate["models"].values()]
    }
    agents = {variant.label for variant in plan.manifest.variants if variant.candidates[0].key in old_keys}
    return agents, {
        model_name
        for config in plan.run_configs.values()
        for model_name, key in config.model_keys.items()
        if key in old_keys
    }


@pytest.mark.parametrize(
    ("name", "changes", "agents", "models"),
    [
        ("board", {}, {"ddqn", "dyna"}, {"model"}),
        ("board", {"steps": 300}, set(), {"model"}),
        ("board", {"pretraining.model_updates": 60}, {"ddqn"}, set()),
        ("board", {"world.gamma": 0.9}, set(), set()),
        ("cart", {}, set(), set()),
        ("lake", {}, set(), set()),
        ("evaluated", {}, set(), set()),
        ("digits", {"world.legend": {"digits": "reward"}}, {"dyna"}, set()),
        ("digits", {"world.legend": {"1": "wall", "0": "floor"}}, set(), set()),
    ],
)
def test_only_reproducible_runs_and_models_are_reused(name, changes, agents, models):
    assert find_reused_results(name, **changes) == (agents, models)


def test_reused_runs_equal_new_runs_and_remain_reused():
    experiment = extract_archive("map")["experiment"]
    old_defaults = {"q-learning": {"step_size": 0.5}, "dyna-q-plus": {"kappa": 0.001}}
    experiment["agents"] |= old_defaults
    old_keys = get_run_keys(dynaplan.load("old"))
    resumed_results = run_experiment(experiment, "old")
    recomputed_labels = {label for label, key in get_run_keys(resumed_results).items() if key != old_keys[label]}
    assert recomputed_labels == {"goal-space", "smdp-q-learning", "intra-option-q-learning"}
    assert_frame_equal(resumed_results.episodes, run_experiment(experiment, "new").episodes)

    files = set(Path("old/runs").iterdir())
    assert json.loads(Path("old/experiment.json").read_text())["format"] == 3
    # The format-1 manifest is now in earlier/.
    assert get_run_keys(run_experiment(experiment, "old")) == get_run_keys(resumed_results)
    assert set(Path("old/runs").iterdir()) == files


@pytest.mark.parametrize("name", ["stopped-map", "stopped-board"])
def test_runs_resume_from_their_checkpoints(name, monkeypatch):
    expected, restore, restored_progress = extract_archive(name), Run.restore, []
    monkeypatch.setattr(
        Run, "restore", lambda run, arrays: (restore(run, arrays), restored_progress.append(run.progress))
    )
    score = run_experiment(expected["experiment"], "old").summary()["score"][0]
    assert 0 < restored_progress[0] < 1
    assert not list(Path("old/checkpoints").iterdir())
    if name == "stopped-map":  # the rounding of a network, and so its run, depends on the CPU
        assert score == pytest.approx(expected["scores"][0])


def test_finite_mdp_runs_are_reused_only_for_equal_arrays():
    def make_experiment(reward):
        world = dynaplan.FiniteMDP([[[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]]], [[-1, reward], [0, 0]], terminal=[1])
        return {"seeds": 1, "steps": 50, "world": {"source": world}, "agents": {"dyna": {}}}

    key, old_key = get_run_keys(run_experiment(make_experiment(-1), "old"))["dyna"], "0" * 20
    manifest = Path("old/experiment.json")
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 1').replace(key, old_key))
    assert old_key in prepare_experiment(make_experiment(-1), "old", None, None)[0].run_configs
    assert old_key not in prepare_experiment(make_experiment(-2), "old", None, None)[0].run_configs


@pytest.mark.parametrize(
    ("layout", "expected_layout"),
    [
        ("S1.\n.2G", "So.\n.oG"),
        ("S,,.,G", "S.G"),
        ("S   G", "SG"),
        ("2,3\nS 0 -0.5\n. 1 G // note", "S\t0\t-0.5\n.\t1\tG"),
        ("S;-0,5;G", "S\t-0\t5\tG"),
        ("S 1 2 3\n. . # G", "S\t1\t2\t3\n.\t.\t#\tG"),
        ("  S\n  1\n  G", "S\no\nG"),
    ],
)
def test_migrated_layout_keeps_its_format_1_meaning(layout, expected_layout):
    world = migrate_settings({"world": {"layout": layout}, "kind": "dyna", "agent": {}}, 1)["world"]
    np.testing.assert_equal(
        parse_map(world["layout"], "", world.get("legend")), parse_map(expected_layout, "", {"digits": "reward"})
    )


def test_unambiguous_layout_is_not_rewritten():
    extract_archive("map")
    reader = dynaplan.load("old").reader
    assert reader.manifest.get_settings(reader.tuned_variants[0].candidate)["world"]["layout"] == "S..o\n.#.H\n...G"


def test_tabular_goal_space_agent_loads_as_a_fixed_policy():
    extract_archive("map")
    results = dynaplan.load("old")
    agent = results.agent("goal-space")
    action, _ = agent.greedy(0)
    assert agent.act(0) == action
    assert agent.greedy(0, np.arange(4) == (action + 1) % 4)[0] == (action + 1) % 4
    option_values = agent.values(0)[4:]
    available_options = np.flatnonzero(np.isfinite(option_values))
    assert len(available_options) > 0
    assert all(0 < agent.option_model(0, option).discount <= 1 for option in available_options)
    with pytest.raises(dynaplan.InputError, match=r"goal-space was trained by an earlier design.* cannot learn on"):
        agent.observe(0, action, -1, 1, False)
    with pytest.raises(dynaplan.InputError, match=r"goal-space was trained by an earlier design.* seed 1 was not"):
        results.agent("goal-space", seed=1)
