"""Results directories of format 2. Each archive's expected.json has what commit d019abe read from it, and its keys."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, invoke_cli, run_experiment
from stored_results import assert_results_match, extract_results, read_files

import dynaplan
from dynaplan.api.running import prepare_experiment
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run

ARCHIVE_DIRECTORY = REPOSITORY_ROOT / "tests/data/format-2"
FINISHED_ARCHIVES = ["map", "tasks", "lake", "board", "board-tasks", "cart"]
STOPPED_ARCHIVES = ["stopped-map", "stopped-tasks", "stopped-board"]


def extract_archive(name):
    return extract_results(ARCHIVE_DIRECTORY / f"{name}.zip")


def find_revised_labels(plan):
    """Return the labels of the agents whose algorithm has a later revision than the one in `old`."""
    stored_variants = json.loads(Path("old/experiment.json").read_text())["variants"]
    revisions = {variant["label"]: variant["candidates"][0]["revision"] for variant in stored_variants}
    return {
        variant.label
        for variant in plan.manifest.variants
        if variant.candidates[0].revision != revisions[variant.label]
    }


@pytest.mark.parametrize("name", FINISHED_ARCHIVES)
def test_load_returns_the_stored_rows_and_agents_and_writes_nothing(name):
    expected = extract_archive(name)
    files_before = read_files("old")
    results = dynaplan.load("old")

    assert_results_match(results, expected)
    if "task_count" in expected:
        assert len(results.tasks) == expected["task_count"]
    assert read_files("old") == files_before


@pytest.mark.parametrize("name", FINISHED_ARCHIVES + STOPPED_ARCHIVES)
def test_run_keys_change_only_with_the_revision(name):
    expected = extract_archive(name)
    plan, _ = prepare_experiment(expected["experiment"], "old", None, None)
    revised_labels = find_revised_labels(plan)
    assert revised_labels <= {"goal-space"}
    for variant in plan.manifest.variants:
        keys = {"run": variant.candidates[0].key, "models": variant.candidates[0].models}
        assert (keys == expected["keys"][variant.label]) == (variant.label not in revised_labels), variant.label


@pytest.mark.parametrize("name", STOPPED_ARCHIVES)
def test_runs_resume_from_their_checkpoints(name, monkeypatch):
    expected, restore, resumed_keys = extract_archive(name), Run.restore, set()

    def record_restore(run, arrays):
        restore(run, arrays)
        assert 0 < run.progress < 1
        resumed_keys.add(run.config.key)

    monkeypatch.setenv("DYNAPLAN_CHECKPOINT_SECONDS", "3600")  # a new checkpoint would also be restored
    monkeypatch.setattr(Run, "restore", record_restore)
    revised_labels = find_revised_labels(prepare_experiment(expected["experiment"], "old", None, None)[0])
    scores = run_experiment(expected["experiment"], "old").summary()["score"]

    assert resumed_keys == {keys["run"] for label, keys in expected["keys"].items() if label not in revised_labels}
    if name != "stopped-board":  # the rounding of a network, and so its run, depends on the CPU
        for label, score, expected_score in zip(expected["keys"], scores, expected["scores"], strict=True):
            assert label in revised_labels or score == pytest.approx(expected_score), label


@pytest.mark.parametrize("name", STOPPED_ARCHIVES)
def test_saved_array_names_equal_those_of_migrated_checkpoints(name):
    expected = extract_archive(name)
    plan, store = prepare_experiment(expected["experiment"], "old", None, None)
    assert "goal-space" in expected["keys"]
    for label, keys in expected["keys"].items():
        (variant,) = [variant for variant in plan.manifest.variants if variant.label == label]
        config = plan.run_configs[variant.candidates[0].key]
        model_seed = config.run.get_pretraining_seed(0)
        models = {
            model_name: store.load_arrays("models", key, model_seed) for model_name, key in keys["models"].items()
        }
        checkpoint = store.load_arrays("checkpoints", keys["run"], 0)
        run = Run(config, 0, models)
        run.restore(checkpoint)
        assert set(run.save()) == set(checkpoint), label


def test_pretraining_resumes_from_its_checkpoints():
    expected = extract_archive("stopped-pretraining")
    plan, store = prepare_experiment(expected["experiment"], "old", None, None)
    update_counts = {}
    for config in plan.run_configs.values():
        seed = config.run.get_pretraining_seed(0)
        for model_name, key in config.model_keys.items():
            pretraining = engines.make_pretraining(config, model_name, seed)
            pretraining.restore(store.load_arrays("checkpoints", key, seed))
            pretraining.advance()
            update_counts[model_name] = pretraining.update_count
    assert update_counts == {"options": 2050, "model": 2050, "goal-space": 2050}


def test_plan_replaces_its_stored_report_and_keeps_the_users_file():
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "plan-report.zip", "old")
    Path("old/figures/user.png").write_text("user")
    stored_report = Path("old/report.html").read_bytes()
    assert invoke_cli("plan", "four-rooms", "--goals", 2, "--out", "old").exit_code == 0
    assert [path.name for path in Path("old").glob("*.html")] == ["report.html"]
    assert Path("old/report.html").read_bytes() != stored_report
    assert Path("old/figures/user.png").read_text() == "user"
