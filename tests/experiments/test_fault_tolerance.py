"""Recovery from damaged files, broken executors and closed pipes, without data loss or a traceback."""

import io
import os
import sys
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w
from helpers import invoke_cli, run_experiment
from polars.testing import assert_frame_equal

import dynaplan
from dynaplan.api.running import prepare_experiment
from dynaplan.cli import main
from dynaplan.experiments.execution import runner
from dynaplan.experiments.execution.workers import gpus, pools
from dynaplan.experiments.storage import array_files, run_files
from dynaplan.experiments.storage.files import write_atomically
from dynaplan.experiments.storage.result_store import ResultStore

LAKE_EXPERIMENT = {"seeds": 2, "steps": 300, "world": {"source": "FrozenLake-v1"}, "agents": {"dyna": {}}}
CORRIDOR_EXPERIMENT = LAKE_EXPERIMENT | {"world": {"layout": "S..G"}}


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[0 if path.suffix == ".json" else -20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage_file", [truncate_file, flip_bit])
@pytest.mark.parametrize("pattern", ["runs/*", "agents/*", "worlds/*", "experiment.json"])
def test_damaged_file_is_reported_quarantined_and_recomputed(pattern, damage_file):
    expected = run_experiment(LAKE_EXPERIMENT).episodes
    path = sorted(Path("out").glob(pattern))[0]
    damage_file(path)
    damaged_contents = path.read_bytes()
    Path("e.toml").write_text(tomli_w.dumps(LAKE_EXPERIMENT))

    result = invoke_cli("run", "e.toml", "--out", "out", "--workers", 1, "--no-report")
    assert (result.exit_code, f"{path.name} is damaged" in result.stderr) == (0, True)
    assert Path("out/damaged", *path.parts[1:]).read_bytes() == damaged_contents
    assert_frame_equal(dynaplan.load("out").episodes, expected)
    assert path.exists() or pattern == "runs/*"
    assert not ResultStore(Path("out")).quarantine_damaged_files()


def test_load_reports_damaged_files_without_moving_them(caplog):
    run_experiment(LAKE_EXPERIMENT)
    for pattern in ("agents/*", "runs/*"):
        truncate_file(sorted(Path("out").glob(pattern))[0])
    results = dynaplan.load("out")
    assert results.summary()["seeds"].to_list() == [1]
    assert results.agent("dyna").values(0).shape == (4,)
    assert caplog.text.count("is damaged") == 2
    assert not Path("out/damaged").exists()
    truncate_file(Path("out/experiment.json"))
    with pytest.raises(dynaplan.InputError, match=r"experiment\.json is damaged"):
        dynaplan.load("out")


@pytest.mark.parametrize("contents", [b"half a file", array_files.encode_arrays({"other": np.zeros(1)})])
def test_run_with_an_unusable_checkpoint_restarts(contents, caplog):
    expected = run_experiment(CORRIDOR_EXPERIMENT, "undisturbed")
    key = expected.reader.tuned_variants[0].candidate.key
    write_atomically(ResultStore(Path("out")).get_array_path("checkpoints", key, 0), contents)
    assert_frame_equal(run_experiment(CORRIDOR_EXPERIMENT).episodes, expected.episodes)
    assert f"{key}-0" in caplog.text
    assert not list(Path("out/checkpoints").iterdir())


def test_damaged_model_is_scheduled_for_pretraining():
    plan, store = prepare_experiment("pinball-quick", "out", None, None)
    key = next(key for config in plan.run_configs.values() for key in config.model_keys.values())
    for name in (key, "0" * 20):  # the second key is not in the plan
        write_atomically(store.get_array_path("models", name, 3), b"half a file")
    jobs, run_configs = runner._find_damaged_models(plan, store.quarantine_damaged_files())
    assert [(job.key, job.seed) for job in jobs] == [(key, 3)]
    assert run_configs[key].model_keys[jobs[0].model_name] == key


def test_column_missing_from_old_files_is_null(monkeypatch):
    store = ResultStore(Path("out"))
    store.write_runs([{"key": "old", "seed": 0, "length": np.array([4, 5])}])
    monkeypatch.setitem(run_files.SUMMARY_COLUMNS, "new_flag", pl.Boolean)
    monkeypatch.setitem(run_files.EPISODE_COLUMNS, "new_list", pl.Int32)
    monkeypatch.setattr(run_files, "SCHEMA", run_files.SCHEMA | {"new_flag": pl.Boolean, "new_list": pl.List(pl.Int32)})
    assert store.read_run_summaries()["new_flag"].to_list() == [None]
    assert store.scan_runs().select("new_list").collect().item().to_list() == [None, None]


class StubExecutor(Executor):
    def __init__(self, on_submit):
        self.on_submit = on_submit

    def submit(self, *arguments):
        future = Future()
        self.on_submit(future)
        return future


def raise_broken_executor(future):
    raise BrokenExecutor("all gone")


def make_shut_down_executor():
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    return executor


@pytest.mark.parametrize(
    ("executor", "cause"),
    [
        (StubExecutor(raise_broken_executor), "BrokenExecutor: all gone"),
        (StubExecutor(Future.cancel), "cancelled"),
        (StubExecutor(lambda future: future.set_exception(MemoryError())), "MemoryError"),
        (make_shut_down_executor(), "after shutdown"),
    ],
)
def test_broken_executor_fails_runs_and_keeps_checkpoints(executor, cause):
    key = run_experiment(CORRIDOR_EXPERIMENT, "other").reader.tuned_variants[0].candidate.key
    checkpoint = ResultStore(Path("out")).get_array_path("checkpoints", key, 0)
    write_atomically(checkpoint, array_files.encode_arrays({"any": np.zeros(1)}))
    with pytest.raises(dynaplan.RunFailedError, match=f"2 runs failed.*{cause}"):
        run_experiment(CORRIDOR_EXPERIMENT, executor=executor, workers=2)
    assert checkpoint.exists()
    assert run_experiment(CORRIDOR_EXPERIMENT).summary()["seeds"].to_list() == [2]


class UnprintableError(Exception):
    def __str__(self):
        raise TypeError


@pytest.mark.parametrize("error", [SystemExit(0), ValueError(), UnprintableError(), ValueError("\udcff")])
def test_any_exception_in_user_code_fails_only_its_runs(error):
    class RaisingAgent:
        def act(self, observation):
            raise error

        def learn(self, transition):
            pass

    with pytest.raises(dynaplan.RunFailedError, match=type(error).__name__) as failure:
        run_experiment(CORRIDOR_EXPERIMENT | {"agents": {"user": {"kind": RaisingAgent}, "dyna": {}}})
    assert failure.value.results.summary().select("seeds", "failed").rows() == [(0, 2), (2, 0)]


def test_module_that_exits_on_import_raises_input_error():
    Path("exiting_module.py").write_text("raise SystemExit")
    with pytest.raises(dynaplan.InputError, match=r"exiting_module:Agent.*SystemExit"):
        run_experiment(CORRIDOR_EXPERIMENT | {"agents": {"user": {"kind": "exiting_module:Agent"}}})


@pytest.fixture
def run_cli_without_figures(monkeypatch):
    monkeypatch.setattr("dynaplan.reports.rendering.render_figure", lambda context, name: {})
    Path("e.toml").write_text(tomli_w.dumps(CORRIDOR_EXPERIMENT | {"agents": {"γ−迷": {"kind": "dyna"}}}), "utf-8")

    def run_cli(stream):
        monkeypatch.setattr(sys, "stdout", stream)
        monkeypatch.setattr(sys, "stderr", stream)
        main(["run", "e.toml", "--out", "out", "--workers", "1"], standalone_mode=False)
        assert Path("out/report.html").exists()

    return run_cli


def test_report_is_written_if_stdout_is_closed_or_absent(run_cli_without_figures):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe:
        run_cli_without_figures(pipe)
    Path("out/report.html").unlink()
    run_cli_without_figures(None)


def test_unencodable_characters_are_transliterated_or_escaped(run_cli_without_figures):
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252")
    run_cli_without_figures(terminal)
    assert rb"gamma-\u8ff7" in terminal.buffer.getvalue()


def test_pool_starts_one_worker_per_gpu(monkeypatch):
    monkeypatch.setattr(gpus, "list_visible_gpus", lambda: ("3", "5"))
    monkeypatch.setattr(pools.loky, "cpu_count", lambda: 16)
    executor_arguments = []

    def make_executor(worker_count, env, **_):
        executor_arguments.append((worker_count, env["CUDA_VISIBLE_DEVICES"], env["XLA_PYTHON_CLIENT_PREALLOCATE"]))
        executor = StubExecutor(lambda future: None)
        executor.shutdown = lambda kill_workers: None
        return executor

    monkeypatch.setattr(pools.loky, "ProcessPoolExecutor", make_executor)
    with pools.open_pool(None, uses_jax=True) as pool:
        for _ in range(pool.get_capacity()):
            pool.submit(print)
    assert executor_arguments == [(1, "3", "false"), (1, "5", "false")]
    with pools.open_pool(5, uses_jax=True) as pool:
        assert pool.workers_per_gpu == 3
    assert pools.get_default_worker_count(uses_jax=False) == 16
