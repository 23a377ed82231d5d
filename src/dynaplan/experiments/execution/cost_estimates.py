"""Estimates of the time and disk space that a plan needs, from a short trial of each agent. No file is written."""

import dataclasses
import io
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from dynaplan.core.arrays import Arrays
from dynaplan.core.episode_log import collect_episodes
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.experiments.configuration.generations import select_generations
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.experiments.execution.runner import find_missing_models, find_missing_runs
from dynaplan.experiments.execution.workers.tasks import Job
from dynaplan.experiments.storage import array_files
from dynaplan.experiments.storage.dependency_records import DependencyRecords
from dynaplan.experiments.storage.manifest import Variant, VariantSelection
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.experiments.storage.tuning import TuningResults
from dynaplan.user_code.modules import mark_runtime_imports

TRIAL_SECONDS = 0.4
WARMUP_STEPS = 64
"""The steps that trigger compilation before a trial. An agent's first step does not call all of its functions."""
SAMPLED_CANDIDATE_COUNT = 3
"""The cost of a sweep is the mean over its first, middle and last candidates."""
_EMPTY_PARQUET_BYTES, _SUMMARY_ROW_BYTES = 800, 100


class CostEstimate(NamedTuple):
    """The estimate for one variant, or for one pretrained model."""

    name: str
    run_count: int
    finished_count: int
    seconds: float
    """The duration of the remaining runs on one core."""
    disk_bytes: float


class _JobCost(NamedTuple):
    seconds: float
    disk_bytes: float


@mark_runtime_imports()
def estimate_costs(plan: ExperimentPlan, store: ResultStore) -> list[CostEstimate]:
    plan = select_generations(plan, DependencyRecords(store.directory, plan.experiment.directory))
    manifest, jobs = plan.manifest, find_missing_runs(plan, store)
    tuning, missing_counts = TuningResults(manifest, store.read_run_summaries()), Counter(job.key for job in jobs)
    untrained_models: dict[str, Arrays] = {}
    estimates = []
    for variant in manifest.variants:
        tuning_run_count = tuning.count_runs(len(variant.candidates))
        remaining_count = sum(missing_counts[candidate.key] for candidate in variant.candidates)
        if tuning.select_best_candidate(VariantSelection(variant, {})) is None:
            tuned_count = sum(len(tuning.scores.get(candidate.key, ())) for candidate in variant.candidates)
            remaining_count = max(remaining_count, tuning_run_count - tuned_count) + manifest.seed_count
            # The best candidate is not known yet. Use the first to determine the required models.
            jobs += [Job(variant.candidates[0].key, seed) for seed in manifest.seeds]
        total_count = max(remaining_count, tuning_run_count + manifest.seed_count)
        cost = _estimate_mean_run_cost(plan, variant, untrained_models) if remaining_count else _JobCost(0, 0)
        estimates.append(
            CostEstimate(
                variant.name,
                total_count,
                total_count - remaining_count,
                remaining_count * cost.seconds,
                remaining_count * cost.disk_bytes,
            )
        )

    model_jobs, model_configs = find_missing_models(plan, store, jobs)
    for (key, model_name), job_count in Counter((job.key, job.model_name) for job in model_jobs).items():
        cost = _estimate_pretraining_cost(model_configs[key], model_name)
        estimates.append(
            CostEstimate(
                f"pretraining: {model_name}", job_count, 0, job_count * cost.seconds, job_count * cost.disk_bytes
            )
        )
    return estimates


def _estimate_mean_run_cost(plan: ExperimentPlan, variant: Variant, untrained_models: dict[str, Arrays]) -> _JobCost:
    indices = np.unique(np.linspace(0, len(variant.candidates) - 1, SAMPLED_CANDIDATE_COUNT).round().astype(int))
    costs = [_estimate_run_cost(plan.run_configs[variant.candidates[index].key], untrained_models) for index in indices]
    return _JobCost(*np.mean(costs, axis=0))


def _estimate_run_cost(config: RunConfig, untrained_models: dict[str, Arrays]) -> _JobCost:
    for model_name, key in config.model_keys.items():
        if key not in untrained_models:
            untrained_models[key] = engines.make_pretraining(config, model_name, 0).save()
    models = {model_name: untrained_models[key] for model_name, key in config.model_keys.items()}
    if hasattr(config.run.agent, "warmup"):  # time only steps with updates
        agent = config.run.agent.model_copy(update={"warmup": 0})
        config = dataclasses.replace(config, run=config.run._replace(agent=agent))

    with closing(Run(config, 0, models)) as warmup_run:
        warmup_run.driver.segment_steps = WARMUP_STEPS
        warmup_run.advance()
    with closing(Run(config, 0, models)) as run:
        # A full segment can take seconds, so the segments start short and double up to the driver's own length.
        max_segment_steps = run.driver.segment_steps

        def advance_run() -> None:
            run.driver.segment_steps = min(max_segment_steps, max(WARMUP_STEPS, int(run.log.progress["steps"])))
            run.advance()

        return _JobCost(_extrapolate_seconds(run, advance_run), _extrapolate_bytes(run))


def _estimate_pretraining_cost(config: RunConfig, model_name: str) -> _JobCost:
    pretraining = engines.make_pretraining(config, model_name, 0)
    if not pretraining.finished:
        pretraining.advance()  # triggers compilation
    seconds = _extrapolate_seconds(pretraining, pretraining.advance)
    return _JobCost(seconds, len(array_files.encode_arrays(pretraining.save())))


def _extrapolate_seconds(job: Any, advance_job: Callable[[], None]) -> float:
    """Advance a `Run` or a pretraining `job` for about `TRIAL_SECONDS`, and extrapolate its total duration."""
    start_time, initial_progress = time.perf_counter(), job.progress
    while not job.finished and (time.perf_counter() - start_time < TRIAL_SECONDS or job.progress == initial_progress):
        advance_job()
    return float((time.perf_counter() - start_time) / (job.progress - initial_progress or 1))


def _extrapolate_bytes(run: Run) -> float:
    """Extrapolate the stored size of the finished `run` from the compressed size of its episodes so far."""
    episodes, buffer = collect_episodes(run.log), io.BytesIO()
    pl.DataFrame({name: episodes[name].copy() for name in ("reward", "length")}).write_parquet(buffer)
    episode_bytes = max(_SUMMARY_ROW_BYTES, buffer.tell() - _EMPTY_PARQUET_BYTES)
    cumulative_reward_bytes = run.log.cumulative_rewards.nbytes / 2  # the compression ratio is about 2
    return float(cumulative_reward_bytes + episode_bytes / max(run.progress, 1e-9))
