"""Execution of experiments on local workers and clusters: reuse of runs, resumption and failures."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import tomli_w
from helpers import ProbeEnv, interrupt_when, invoke_cli, run_experiment, start_cli
from polars.testing import assert_frame_equal

import dynaplan
from dynaplan.experiments.execution.workers import scheduler
from dynaplan.experiments.storage import result_store

SMALL_EXPERIMENT = {
    "seeds": 4,
    "steps": 2000,
    "world": {"source": "four-rooms"},
    "agents": {"dyno": {"sweep": {"epsilon": [0.1, 0.3]}}},
    "tuning_seeds": 2,
}
AGENT_SOURCE = """
import os
from agent_constants import ACTION

class Agent:
    def __init__(self, rng, fault="none"):
        self.rng, self.fault = rng, fault
    def act(self, observation):
        if self.fault == "crash":
            os._exit(3)
        if self.fault == "raise" and not os.path.exists("repaired"):
            raise KeyError("lost")
        return ACTION if self.rng.random() < 0.5 else 1
    def learn(self, step):
        pass
"""


def count_stored_runs(directory="out"):
    return len(result_store.ResultStore(Path(directory)).scan_runs().select("seed").collect())


def write_experiment(**changes):
    Path("user_agent.py").write_text(AGENT_SOURCE)
    Path("agent_constants.py").write_text("ACTION = 3")
    Path("experiment.toml").write_text(tomli_w.dumps(SMALL_EXPERIMENT | changes))
    return "experiment.toml"


@pytest.fixture(autouse=True)
def _unload_user_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("user_agent", "agent_constants"):
        sys.modules.pop(name, None)


def test_rows_are_equal_on_processes_and_threads():
    expected = run_experiment(SMALL_EXPERIMENT, "one").scan().collect()
    assert_frame_equal(run_experiment(SMALL_EXPERIMENT, "two", workers=2).scan().collect(), expected)
    with ThreadPoolExecutor(3) as executor:
        assert_frame_equal(run_experiment(SMALL_EXPERIMENT, "threads", executor=executor).scan().collect(), expected)


def test_rerun_executes_only_missing_runs_and_keeps_stored_ones():
    initial_episodes = run_experiment(SMALL_EXPERIMENT).episodes
    assert count_stored_runs() == 8
    run_experiment(SMALL_EXPERIMENT)
    assert count_stored_runs() == 8
    run_experiment(SMALL_EXPERIMENT, seeds=6)
    assert count_stored_runs() == 10
    run_experiment(SMALL_EXPERIMENT, set={"agents.dyno.sweep.epsilon": [0.1, 0.3, 1]})
    assert count_stored_runs() == 12
    changed_episodes = run_experiment(SMALL_EXPERIMENT, set={"world.slip": 0}).episodes
    assert count_stored_runs() == 20
    assert len(changed_episodes) > len(initial_episodes)
    assert_frame_equal(run_experiment(SMALL_EXPERIMENT).episodes, initial_episodes)
    assert count_stored_runs() == 20


def test_edited_map_or_module_invalidates_runs():
    experiment = write_experiment(
        seeds=1, world={"source": "map.txt"}, agents={"dyna": {}, "user": {"kind": "user_agent:Agent"}}
    )
    Path("map.txt").write_text("S..G")
    assert run_experiment(experiment).scores["score"][1] > -20
    Path("agent_constants.py").write_text("ACTION = 2  # away from the goal")
    assert run_experiment(experiment).scores["score"][1] == -500
    assert count_stored_runs() == 3
    Path("map.txt").write_text("S...G")
    run_experiment(experiment)
    assert count_stored_runs() == 5


def test_factory_key_depends_on_its_closure():
    def make_experiment(reward):
        return SMALL_EXPERIMENT | {
            "seeds": 1,
            "world": {"source": lambda: ProbeEnv(reward=reward)},
            "agents": {"q-learning": {}},
        }

    scores = [run_experiment(make_experiment(reward)).scores["score"][0] for reward in (1.0, 1.0, 2.0)]
    assert (count_stored_runs(), scores[2]) == (2, 2 * scores[0])


def test_failed_run_is_isolated_reported_and_retried():
    agents = {"dyna": {}, "user": {"kind": "user_agent:Agent", "fault": "raise"}}
    result = invoke_cli("run", write_experiment(agents=agents), "--out", "out", "--workers", 1)
    assert result.exit_code == 1
    assert "KeyError: 'lost' (user_agent.py, line" in result.stderr
    assert "KeyError" in Path("out/report.html").read_text()
    assert dynaplan.load("out").summary().select("seeds", "failed").rows() == [(4, 0), (0, 4)]
    Path("repaired").touch()
    assert run_experiment("experiment.toml").summary().select("seeds", "failed").rows() == [(4, 0), (4, 0)]


def test_worker_crash_fails_only_its_run():
    experiment = write_experiment(
        seeds=1, agents={"user": {"kind": "user_agent:Agent", "vary": {"fault": ["none", "crash"]}}}
    )
    with pytest.raises(dynaplan.RunFailedError, match="worker failed") as failure:
        run_experiment(experiment, workers=2)
    assert failure.value.results.summary()["failed"].to_list() == [0, 1]


def test_full_disk_is_reported_and_keeps_finished_runs(monkeypatch):
    def sync_until_full(descriptor):
        if count_stored_runs():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync_until_full)
        result = invoke_cli("run", write_experiment(), "--out", "out", "--workers", 1)
    assert (result.exit_code, "disk is full" in result.stderr) == (1, True)
    assert "7 of 8 runs are not finished" in invoke_cli("report", "out").output
    assert_frame_equal(
        run_experiment(SMALL_EXPERIMENT).episodes, run_experiment(SMALL_EXPERIMENT, "undisturbed").episodes
    )


def test_second_command_fails_on_a_locked_directory():
    with result_store.ResultStore(Path("out")).lock_for_writing():
        process = start_cli("run", write_experiment(), "--out", "out")
        assert "Another command" in process.communicate()[0]
    assert process.returncode == 2


def test_dry_run_counts_runs_and_writes_nothing():
    assert "8 of 8 runs to do" in invoke_cli("run", write_experiment(), "--out", "out", "--dry-run").output
    assert not Path("out").exists()
    run_experiment(SMALL_EXPERIMENT)
    assert (
        "3 of 11 runs to do" in invoke_cli("run", "experiment.toml", "--out", "out", "--seeds", 7, "--dry-run").output
    )


def test_killed_command_resumes_and_leaves_no_worker():
    experiment = write_experiment(seeds=2, steps=2_000_000, agents={"dyna": {}})
    process, workers = start_cli("run", experiment, "--out", "out", "--workers", 2, DYNAPLAN_CHECKPOINT_SECONDS="0"), []

    def has_checkpoint():
        workers[:] = psutil.Process(process.pid).children()
        return list(Path("out/checkpoints").glob("*.safetensors"))

    interrupt_when(process, has_checkpoint)
    assert len(workers) >= 2
    assert all(worker.status() == "zombie" for worker in psutil.wait_procs(workers, timeout=3)[1])
    assert_frame_equal(run_experiment(experiment).episodes, run_experiment(experiment, "undisturbed").episodes)


def test_script_without_main_guard_runs_once_and_does_not_import_jax():
    Path("script.py").write_text(
        "import sys, gymnasium, dynaplan\nprint('top')\n"
        "world = {'source': lambda: gymnasium.make('FrozenLake-v1')}\n"
        "experiment = {'seeds': 3, 'steps': 50, 'world': world, 'agents': {'dyna': {}}}\n"
        "results = dynaplan.run(experiment, workers=2, report=False)\n"
        "print(len(results.scores), 'jax' in sys.modules)\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True, timeout=120) == "top\n3 False\n"


def test_directory_named_coverage_does_not_break_workers():
    process = start_cli("run", "dyna-maze", "--seeds", 2, "--workers", 2, "--no-report", "--out", "coverage")
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0, output


def test_cli_import_loads_neither_engine():
    program = "import sys, dynaplan.cli; print({'jax', 'numba', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_dask_cluster_without_shared_files_tolerates_a_killed_worker(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(scheduler, "TASK_SECONDS", 0.05)
    agents = {"dyna": {}, "user": {"kind": "user_agent:Agent"}}
    experiment = write_experiment(seeds=6, steps=20_000, world={"source": "map.txt"}, agents=agents)
    Path("map.txt").write_text("S..\n..G")
    expected = run_experiment(experiment, "local").episodes

    def delete_inputs_and_kill_worker(stage, fraction):
        for name in ("user_agent.py", "agent_constants.py", "map.txt"):
            Path(name).unlink(missing_ok=True)
        if 0 < fraction < 1 and not kill_results:
            kill_results.append(os.kill(process_ids[0], 9))

    kill_results = []
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=100
    ) as cluster:
        process_ids = [nanny.pid for nanny in cluster.workers.values()]
        results = run_experiment(
            experiment,
            "cluster",
            workers=None,
            scheduler=cluster.scheduler_address,
            progress=delete_inputs_and_kill_worker,
        )
    assert kill_results
    assert_frame_equal(results.episodes, expected)
