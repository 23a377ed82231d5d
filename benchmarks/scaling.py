"""Scaling with the number of workers and of runs, and recovery from interruptions."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
from distributed import LocalCluster

import dynaplan
from benchmarks.measurement import DYNAPLAN_COMMAND, BenchmarkResult, measure_command, write_experiment_file

GRAZING = {"world": {"source": "grazing"}, "agents": {"dyna-options": {"bonus": "goals"}}}
PINBALL = {"world": {"source": "pinball"}, "agents": {"ddqn": {"warmup": 100}}}


def _run_without_report(experiment, output_directory, *arguments):
    return measure_command("run", experiment, "--out", output_directory, "--no-report", *arguments)


def measure_worker_scaling():
    for engine, tables in {
        "tabular": GRAZING | {"seeds": 5000},
        "neural": PINBALL | {"seeds": 6, "steps": 60_000},
    }.items():
        experiment = write_experiment_file(**tables)
        _run_without_report(experiment, f"{engine}-warm-up", "--seeds", 1)
        serial_seconds, parallel_seconds = (
            _run_without_report(experiment, f"{engine}-{count}", "--workers", count).seconds for count in (1, 2)
        )
        measured = f"{serial_seconds:.0f} s against {parallel_seconds:.0f} s: {serial_seconds / parallel_seconds:.2f}×"
        yield BenchmarkResult(
            f"Two workers against one, {engine}", measured, "1.8×", serial_seconds >= 1.8 * parallel_seconds
        )


def compare_with_dask():
    experiment = write_experiment_file(seeds=18_000, **GRAZING)
    local_seconds = _run_without_report(experiment, "local", "--workers", 2).seconds
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        dask_seconds = _run_without_report(experiment, "dask", "--scheduler", cluster.scheduler_address).seconds
    measured = f"{dask_seconds:.0f} s against {local_seconds:.0f} s: {dask_seconds / local_seconds:.2f}×"
    yield BenchmarkResult("Dask against the local pool", measured, "1.15×", dask_seconds <= 1.15 * local_seconds)


def measure_many_runs():
    sweep = {"step_size": np.linspace(0.1, 1, 10).tolist(), "kappa": np.linspace(0.01, 1, 75).tolist()}
    tables = {"world": {"source": "grazing"}, "agents": {"dyno": {"bonus": "goals", "sweep": sweep}}}
    experiment = write_experiment_file(episodes=12, random_episodes=2, **tables)
    small_usage, large_usage = (
        measure_command("run", experiment, "--out", seeds, "--seeds", seeds) for seeds in (30, 300)
    )
    file_count = sum(path.is_file() for path in Path("300").rglob("*"))
    yield BenchmarkResult(
        "225,000 short runs against 22,500, with the report",
        f"{large_usage}, {file_count:,} files: {large_usage.seconds / small_usage.seconds:.1f}× the time",
        "11×, 2 GB, 5,000 files",
        large_usage.seconds <= 11 * small_usage.seconds and large_usage.gigabytes < 2 and file_count < 5000,
    )


def check_kill_recovery():
    pretraining = {"steps": 20_000, "option_updates": 12_000}
    for engine, tables in {
        "tabular": GRAZING | {"seeds": 6, "episodes": 600_000},
        "neural": PINBALL
        | {"seeds": 2, "steps": 60_000, "pretraining": pretraining, "agents": {"dyno": {"warmup": 100}}},
    }.items():
        experiment = write_experiment_file(**tables)
        _run_without_report(experiment, f"{engine}-undisturbed")
        kill_count = sum(_run_and_kill(experiment, engine, np.random.default_rng(attempt)) for attempt in range(20))
        _run_without_report(experiment, engine)
        is_identical = dynaplan.load(engine).episodes.equals(dynaplan.load(f"{engine}-undisturbed").episodes)
        measured = f"{kill_count} kills, {'identical' if is_identical else 'different'} rows"
        yield BenchmarkResult(
            f"SIGKILL at random moments, {engine}", measured, "20, identical", is_identical and kill_count == 20
        )


def _run_and_kill(experiment, output_directory, generator):
    """Kill the command at a random time soon after it writes a checkpoint. Return whether it was still running."""
    start_time = time.time()
    process = subprocess.Popen(
        [*DYNAPLAN_COMMAND, "run", experiment, "--out", output_directory, "--no-report"],
        env=os.environ | {"DYNAPLAN_CHECKPOINT_SECONDS": "0.2"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None and not any(
        directory.stat().st_mtime > start_time for directory in Path(output_directory).glob("checkpoints")
    ):
        time.sleep(0.01)
    time.sleep(generator.uniform(0, 0.5))
    process.kill()
    return process.wait() < 0
