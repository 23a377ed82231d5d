"""Batches of seeds under `vmap`, on JAX's default device, at the thesis's settings."""

import subprocess
import sys
import time

import jax
import numpy as np

from benchmarks.measurement import (
    PEERS_PYTHON,
    ROOT,
    BenchmarkResult,
    format_rate,
    make_benchmark_config,
    measure_seconds,
)
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run, RunBatch, make_batch
from dynaplan.neural import batch_driver

CARTPOLE = {"source": "gymnax:make", "kwargs": {"env_id": "CartPole-v1"}}
THESIS_SETTINGS = {"layers": [128, 128, 64, 64], "batch": 16, "updates": 4, "warmup": 16}
BRIEF_PRETRAINING = {"steps": 5000, "option_updates": 20, "model_updates": 20}
IS_GPU = jax.default_backend() == "gpu"
SEED_COUNTS = (1, 30, 256)
REJAX_REPLAY_SIZES = (100, 10_000)
"""rejax slows down as its replay buffer grows, so it is also timed with a very small one."""


def _make_config_and_models(world, kind, step_count=150_000):
    pretraining = {} if kind == "ddqn" else {"pretraining": BRIEF_PRETRAINING}
    config = make_benchmark_config(world, {"kind": kind} | THESIS_SETTINGS | pretraining, steps=step_count)
    return config, {model_name: engines.pretrain_model(config, model_name, 0) for model_name in config.model_keys}


def _get_segment_length(seed_count):
    return 500 if IS_GPU else max(10, 1000 // seed_count)


def _make_run_batch(config, models, seed_count, segment_length):
    runs = [Run(config, seed, models, batched=True) for seed in range(seed_count)]
    for run in runs:
        run.driver.segment_steps = segment_length
    return RunBatch(runs)


def _measure_best_seconds(function):
    """Return the seconds of the fastest of three calls, after one that compiles."""
    function()
    return min(measure_seconds(function) for _ in range(3))


def _measure_batch_rate(world, kind, seed_count):
    segment_length = _get_segment_length(seed_count)
    batch = _make_run_batch(*_make_config_and_models(world, kind), seed_count, segment_length)
    return seed_count * segment_length / _measure_best_seconds(batch.advance)


def _measure_rejax_rate(seed_count, replay_size):
    arguments = seed_count, replay_size, _get_segment_length(seed_count) + THESIS_SETTINGS["warmup"]
    command = [PEERS_PYTHON, ROOT / "benchmarks/peers/rejax_batch.py", *map(str, arguments)]
    return float(subprocess.check_output(command).split()[-1])


def _measure_core_rate():
    program = (
        "from benchmarks.measurement import measure_step_rates, pin_to_one_core, start_run\n"
        "import jax; jax.config.update('jax_platforms', 'cpu')\n"
        "with pin_to_one_core():\n"
        "    print(*measure_step_rates(start_run('pinball', 'ddqn', steps=10**6), warmup_steps=12_000))"
    )
    return float(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT))


def check_agreement():
    """Rounding differs, and learning amplifies that, so the runs are compared after their first few updates."""
    for kind in ("ddqn", "dyno"):
        config, models = _make_config_and_models("pinball", kind, step_count=20)
        batch = _make_run_batch(config, models, 3, 20)
        batch.advance()
        batch.detach_members()
        errors, start_state = [], [0.2, 0.9, 0, 0]
        for batched_run in batch.runs:
            single_run = Run(config, batched_run.seed, models)
            initial_values = single_run.agent.values(start_state)[:5]
            single_run.advance()
            expected, actual = (run.agent.values(start_state)[:5] for run in (single_run, batched_run))
            errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected - initial_values))
        name = f"{kind}: a batch's values against single runs', relative to what 16 updates changed"
        yield BenchmarkResult(name, f"{max(errors):.1e}", "1e-02", max(errors) < 0.01)


def compare_with_rejax():
    yield BenchmarkResult("*DDQN on gymnax's CartPole*", f"steps per second on {jax.devices()[0].device_kind}")
    our_rates, rejax_rates = [], []
    for seed_count in SEED_COUNTS:
        our_rates.append(_measure_batch_rate(CARTPOLE, "ddqn", seed_count))
        rejax_rates.append([_measure_rejax_rate(seed_count, size) for size in REJAX_REPLAY_SIZES])
        rejax_text = " / ".join(map(format_rate, rejax_rates[-1]))
        yield BenchmarkResult(
            f"{seed_count} seeds", f"{format_rate(our_rates[-1])}; rejax, replay 100 / 10,000: {rejax_text}"
        )
    ratio = max(our_rates) / np.max(rejax_rates)
    yield BenchmarkResult("The best of each", f"{ratio:.2f}×", "2×" * IS_GPU, ratio >= 2 or not IS_GPU)


def compare_with_one_core():
    core_rate = _measure_core_rate()
    yield BenchmarkResult("DDQN on PinBall, one core on the kernels", format_rate(core_rate))
    for seed_count in SEED_COUNTS:
        rate, has_target = _measure_batch_rate("pinball", "ddqn", seed_count), IS_GPU and seed_count == 256
        measured = f"{format_rate(rate)}: {rate / core_rate:.1f}×"
        yield BenchmarkResult(
            f"{seed_count} seeds", measured, "20×" * has_target, rate >= 20 * core_rate or not has_target
        )
    yield BenchmarkResult("Dyno, 30 seeds", format_rate(_measure_batch_rate("pinball", "dyno", 30)))


def measure_host_time():
    """Time all of `RunBatch.advance` but the compiled segment, whose records are as long as a full segment's."""
    run_segment, device_seconds = batch_driver.run_batched_segment, []

    def run_timed_segment(*arguments):
        start = time.perf_counter()
        outputs = jax.block_until_ready(run_segment(*arguments))
        device_seconds.append(time.perf_counter() - start)
        return outputs

    batch_driver.run_batched_segment = run_timed_segment
    try:
        for kind in ("ddqn", "dyno"):
            batch = _make_run_batch(*_make_config_and_models("pinball", kind), 30, 2048 if IS_GPU else 20)
            host_seconds = [measure_seconds(batch.advance) - device_seconds[-1] for _ in range(4)]
            milliseconds = 1000 * np.median(host_seconds[1:])
            name = f"{kind}, 30 seeds: host time between segments"
            yield BenchmarkResult(name, f"{milliseconds:.1f} ms", "10 ms", milliseconds < 10)
    finally:
        batch_driver.run_batched_segment = run_segment


def measure_pretraining():
    seed_count = 30 if IS_GPU else 2
    config = make_benchmark_config("pinball", "dyno", steps=1000)
    single_run = engines.make_pretraining(config, "options", 0)
    single_rate = 2000 / _measure_best_seconds(single_run.advance)
    jobs = [engines.make_pretraining(config, "options", seed, batched=True) for seed in range(seed_count)]
    rate = 2000 * seed_count * len(single_run.models.subgoals) / _measure_best_seconds(make_batch(jobs).advance)
    measured = f"{format_rate(rate)} against {format_rate(single_rate)}: {rate / single_rate:.1f}×"
    yield BenchmarkResult(
        f"Pretraining PinBall's options, updates per second: {seed_count} seeds at once, and one", measured
    )
