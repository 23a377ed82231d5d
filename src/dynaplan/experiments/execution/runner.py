"""Execution of the jobs of a plan that have no stored result: pretraining, tuning runs, then scored runs."""

import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from dynaplan.core import saving
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.experiments.configuration.generations import create_missing_records, select_generations
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.configuration.sweep_extension import extend_sweeps
from dynaplan.experiments.execution.dataset_samples import store_dataset_samples
from dynaplan.experiments.execution.episode_stream import EpisodeRelay, EpisodeSink
from dynaplan.experiments.execution.workers import user_files
from dynaplan.experiments.execution.workers.pools import WorkerPool
from dynaplan.experiments.execution.workers.scheduler import JobScheduler
from dynaplan.experiments.execution.workers.tasks import Job
from dynaplan.experiments.storage import array_files
from dynaplan.experiments.storage.dependency_records import DependencyRecords
from dynaplan.experiments.storage.files import write_atomically
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.experiments.storage.tuning import TuningResults
from dynaplan.user_code.modules import mark_runtime_imports

StageProgressCallback = Callable[[str, float], None]
"""Called with the name of a stage and its completed fraction, in [0, 1]."""


def execute_plan(
    plan: ExperimentPlan,
    store: ResultStore,
    pool: WorkerPool,
    progress: StageProgressCallback,
    episode_sink: EpisodeSink | None = None,
) -> ExperimentPlan:
    """Execute the jobs of `plan` that `store` lacks, and return `plan` with the sweeps of adaptive tuning.

    `episode_sink` is called in this process, first before any job, and then with the episodes of runs as they end. If
    it raises an exception, the runs stop with checkpoints, and the exception is raised again.
    """
    original_experiment = plan.experiment
    with store.lock_for_writing(), _stop_on_signals() as stop_file:
        files = user_files.collect_user_files(plan, sends_data=pool.may_be_remote)
        damaged_paths = store.quarantine_damaged_files()
        records = DependencyRecords(store.directory, original_experiment.directory)
        plan = extend_sweeps(select_generations(plan, records), original_experiment, store, records)
        _store_plan(plan, store, records)
        failed_models: dict[tuple[str, int], str] = {}
        relay = EpisodeRelay(episode_sink, stop_file) if episode_sink else None
        if relay:
            relay.deliver_updates([])

        def run_stage(stage: str, unit: str, jobs: list[Job], run_configs: Mapping[str, RunConfig]) -> None:
            if not jobs or stop_file.exists():
                return
            name = f"{stage} {len(jobs):,} {unit}{'' if len(jobs) == 1 else 's'}"
            progress(name, 0)
            scheduler = JobScheduler(jobs, run_configs, store, records, pool, files, stop_file, relay)
            with mark_runtime_imports():
                scheduler.run_jobs(lambda fraction: progress(name, fraction))
            failed_models.update(scheduler.failed_models)

        run_stage("Learning again", "model", *_find_damaged_models(plan, damaged_paths))
        attempted_jobs: set[Job] = set()
        # The stored results determine whether a round tunes or scores. Each job is attempted once per command.
        while not stop_file.exists() and (
            jobs := [job for job in find_missing_runs(plan, store) if job not in attempted_jobs]
        ):
            attempted_jobs.update(jobs)
            run_stage("Learning", "model", *find_missing_models(plan, store, jobs))
            jobs = _fail_runs_without_models(plan, store, jobs, failed_models)
            is_tuning = any(job.seed in plan.manifest.tuning_seeds for job in jobs)
            run_stage("Tuning:" if is_tuning else "Scoring:", "run", jobs, plan.run_configs)
            if is_tuning and (extended_plan := extend_sweeps(plan, original_experiment, store, records)) is not plan:
                plan = extended_plan
                _store_plan(plan, store, records)
        if relay and relay.error:
            raise relay.error
    return plan


def find_missing_runs(plan: ExperimentPlan, store: ResultStore) -> list[Job]:
    """Return the runs of `plan` that `store` lacks. Scored runs of a sweep are included only once it is tuned."""
    manifest, summaries = plan.manifest, store.read_run_summaries()
    finished_runs = set(summaries.filter(pl.col("error").is_null()).select("key", "seed").rows())
    tuning = TuningResults(manifest, summaries)
    jobs = [
        Job(key, seed)
        for key, seeds in tuning.get_required_seeds().items()
        for seed in seeds
        if (key, seed) not in finished_runs
    ]

    # Store the agent of the first seed for the best settings of a variant, but not for those that only a claim uses.
    needs_agent_by_key: dict[str, bool] = {}
    for selection in manifest.list_scored_selections():
        if best_candidate := tuning.select_best_candidate(selection):
            is_agent_missing = (
                not selection.fixed_values
                and not store.get_array_path("agents", best_candidate.key, manifest.first_seed).exists()
            )
            needs_agent_by_key[best_candidate.key] = (
                needs_agent_by_key.get(best_candidate.key, False) or is_agent_missing
            )
    for seed in manifest.seeds:  # seed-major order, so that a partial experiment has runs of every agent
        for key in needs_agent_by_key:
            stores_agent = seed == manifest.first_seed and needs_agent_by_key[key]
            if stores_agent or (key, seed) not in finished_runs:
                jobs.append(Job(key, seed, stores_agent=stores_agent))
    return jobs


def find_missing_models(
    plan: ExperimentPlan, store: ResultStore, run_jobs: Iterable[Job]
) -> tuple[list[Job], dict[str, RunConfig]]:
    """Return the pretraining jobs that `run_jobs` need and `store` lacks, and a configuration by model key."""
    required_models = {}
    for job in run_jobs:
        config = plan.run_configs[job.key]
        for model_name, key in config.model_keys.items():
            required_models[Job(key, config.run.get_pretraining_seed(job.seed), model_name)] = config
    missing_jobs = [job for job in required_models if not store.get_array_path("models", job.key, job.seed).exists()]
    return missing_jobs, {job.key: required_models[job] for job in missing_jobs}


def _find_damaged_models(plan: ExperimentPlan, damaged_paths: list[Path]) -> tuple[list[Job], dict[str, RunConfig]]:
    """Return jobs and configurations for the models in `damaged_paths`, even if all their runs are finished."""
    models = {
        key: (model_name, config)
        for config in plan.run_configs.values()
        for model_name, key in config.model_keys.items()
    }
    jobs = []
    for path in damaged_paths:
        key, _, seed = path.stem.partition("-")
        if path.parent.name == "models" and key in models:
            jobs.append(Job(key, int(seed), model_name=models[key][0]))
    return jobs, {job.key: models[job.key][1] for job in jobs}


def _fail_runs_without_models(
    plan: ExperimentPlan, store: ResultStore, jobs: list[Job], failed_models: dict[tuple[str, int], str]
) -> list[Job]:
    """Store a failure for each of `jobs` that needs one of `failed_models`, and return the other jobs."""
    if not failed_models:
        return jobs
    rows = {}
    for job in jobs:
        config = plan.run_configs[job.key]
        for key in config.model_keys.values():
            if error := failed_models.get((key, config.run.get_pretraining_seed(job.seed))):
                rows[job] = {"key": job.key, "seed": job.seed, "error": f"pretraining failed: {error}"}
    if rows:
        store.write_runs(list(rows.values()))
    return [job for job in jobs if job not in rows]


def _store_plan(plan: ExperimentPlan, store: ResultStore, records: DependencyRecords) -> None:
    """Store the manifest, and the dynamics that the settings do not specify, so that reports run no user code."""
    for key, world in {config.world_key: config.world for config in plan.run_configs.values()}.items():
        path = store.get_array_path("worlds", key)
        if world.mdp is not None and world.settings.layout is None and not path.exists():
            write_atomically(path, array_files.encode_arrays(saving.flatten_arrays(world.mdp)))
    store_dataset_samples(plan, store)
    create_missing_records(plan, records)
    store.write_manifest(plan.manifest)


@contextmanager
def _stop_on_signals() -> Iterator[Path]:
    """Yield the path of a stop file that is created on SIGINT or SIGTERM, and that workers poll.

    KeyboardInterrupt is raised when the block ends after one signal, or immediately on a second signal.
    """
    with tempfile.TemporaryDirectory(prefix="dynaplan-") as directory:
        stop_file = Path(directory, "stop")

        def handle_signal(signal_number: int, frame: Any) -> None:
            if stop_file.exists():
                raise KeyboardInterrupt
            stop_file.touch()

        signal_numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        previous_handlers = {
            signal_number: signal.signal(signal_number, handle_signal) for signal_number in signal_numbers
        }
        try:
            yield stop_file
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)
        if stop_file.exists():
            raise KeyboardInterrupt
