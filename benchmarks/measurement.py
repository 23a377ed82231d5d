"""Timing, memory measurement and generated inputs that the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import tomli_w

import dynaplan
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run

ROOT = Path(__file__).parents[1]
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", ROOT / ".venv-peers/bin/python")
DYNAPLAN_COMMAND = [sys.executable, "-m", "dynaplan"]


class BenchmarkResult(NamedTuple):
    name: str
    measured: str
    target: str = ""
    is_met: bool = True


class ResourceUsage(NamedTuple):
    seconds: float
    gigabytes: float
    """Peak resident memory, summed over all processes."""

    def __str__(self):
        return f"{self.seconds:.{1 + (self.seconds < 3)}f} s, {self.gigabytes:.2f} GB"


def measure_seconds(function, *arguments, **keywords):
    """Return the wall-clock seconds of one call of `function`."""
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def measure_command(*arguments, expected_exit_code=0, **environment):
    """Run `dynaplan` with `arguments` and the extra variables `environment`, and return its `ResourceUsage`."""
    with tempfile.TemporaryFile() as output:
        start_time, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen(
            [*DYNAPLAN_COMMAND, *map(str, arguments)], stdout=output, stderr=output, env=os.environ | environment
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in [parent, *parent.children(recursive=True)])
                )
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1 + (time.perf_counter() - start_time) / 100)  # polling takes CPU time from the command
        usage = ResourceUsage(time.perf_counter() - start_time, peak_bytes / 1e9)
        output.seek(0)
        assert process.returncode == expected_exit_code, output.read().decode()
    return usage


@contextmanager
def pin_to_one_core():
    """Restrict this thread, and the threads and processes that it starts, to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_peer_rate(script, *arguments):
    """Run `script`, a file in `peers/`, on one core, and return the steps per second that it prints."""
    with pin_to_one_core():
        command = [PEERS_PYTHON, ROOT / "benchmarks/peers" / script, *arguments]
        return float(subprocess.check_output(command, env=os.environ | {"PJRT_NPROC": "1"}).split()[-1])


def make_benchmark_config(world, agent, **settings):
    """Return the config of one `agent` in `world`. Each is a table or a name; `settings` are top-level settings."""
    world = world if isinstance(world, dict) else {"source": world}
    agent = agent if isinstance(agent, dict) else {"kind": agent}
    (config,) = make_plan(dynaplan.Experiment(world=world, agents={"agent": agent}, **settings)).run_configs.values()
    return config


def start_run(world, agent, seed=0, compiled=True, **settings):
    """Return a new run in this process, with its models pretrained."""
    config = make_benchmark_config(world, agent, **settings)
    return Run(
        config,
        seed,
        {model_name: engines.pretrain_model(config, model_name, seed) for model_name in config.model_keys},
        compiled,
    )


def measure_step_rates(*runs, warmup_steps=0):
    """Return the median steps per second of each of `runs`, after its first `warmup_steps` steps.

    The five measurements of each run are interleaved, so that variations in machine load affect all runs equally.
    """
    for run in runs:
        while run.log.progress["steps"] <= warmup_steps:
            run.advance()
    return np.median([[_measure_step_rate(run) for run in runs] for _ in range(5)], axis=0)


def _measure_step_rate(run):
    first_step, start_time = int(run.log.progress["steps"]), time.perf_counter()
    while time.perf_counter() - start_time < 0.3 and not run.finished:
        run.advance()
    return (run.log.progress["steps"] - first_step) / (time.perf_counter() - start_time)


def format_rate(rate):
    return f"{rate / 1e6:.1f} M" if rate >= 1e6 else f"{rate / 1e3:.1f} k" if rate >= 1e3 else f"{rate:.0f}"


def write_experiment_file(**tables):
    Path("experiment.toml").write_text(tomli_w.dumps(tables))
    return "experiment.toml"


def write_random_map(side_length):
    """Write a square map with 10% walls and the start and goal in opposite corners, and return its file name."""
    cells = np.where(np.random.default_rng(side_length).random((side_length, side_length)) < 0.1, "#", ".")
    cells[:3, :3] = cells[-3:, -3:] = "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    Path(f"map-{side_length}.txt").write_text("\n".join(map("".join, cells)))
    return f"map-{side_length}.txt"
