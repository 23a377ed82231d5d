"""Execution of tasks on a worker. A task contains all inputs and returns all outputs, so no file system is shared."""

import gc
import logging
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from dynaplan.core.arrays import Arrays
from dynaplan.core.errors import describe_error
from dynaplan.experiments.configuration.run_configs import RunConfig, list_user_settings
from dynaplan.experiments.execution.episode_stream import EpisodePublisher, EpisodeSink, EpisodeUpdate, make_update
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.agent_snapshots import make_agent_snapshot
from dynaplan.experiments.execution.jobs.runs import Run, make_batch
from dynaplan.experiments.execution.workers.pickling import DatasetNotReceivedError
from dynaplan.experiments.execution.workers.user_files import (
    DataFileError,
    UserFiles,
    activate_user_files,
    check_data_files,
    translate_dependencies,
)
from dynaplan.experiments.storage import array_files
from dynaplan.user_code.dependencies import collect_dependencies
from dynaplan.user_code.recording.inputs import Dependencies
from dynaplan.user_code.references import find_module_names, record_user_code

_logger = logging.getLogger(__name__)


class Job(NamedTuple):
    """A run, or the pretraining of one model."""

    key: str
    seed: int
    model_name: str = ""
    """The name of the model to pretrain, or "" for a run."""
    stores_agent: bool = False


@dataclass
class WorkerTask:
    jobs: list[Job]
    run_configs: dict[str, RunConfig]
    checkpoint_seconds: float
    """The duration after which unfinished jobs are returned as checkpoints."""
    stop_file: Path
    """If this file exists, jobs are checkpointed immediately. Only workers on the same machine can see it."""
    models: dict[Job, dict[str, Arrays]] = field(default_factory=dict)
    checkpoints: dict[Job, Arrays] = field(default_factory=dict)
    is_batch: bool = False
    """Whether the jobs advance together, through `vmap`."""
    episode_sink: EpisodeSink | None = None
    """If given, it receives the episodes of runs while they advance."""


class JobResult(NamedTuple):
    job: Job
    progress: float = 1
    """The completed fraction of the job. It is 1 for a job that has finished or failed."""
    seconds: float = 0
    row: dict[str, Any] | None = None
    encoded_arrays: bytes | None = None
    """The safetensors contents of a checkpoint if `progress` < 1, and otherwise of a model or an agent snapshot."""
    error: str | None = None
    dependencies: Dependencies | None = None
    """The dependencies that the job's user code has read, or None if it has no user code."""
    episodes: EpisodeUpdate | None = None
    """All episodes so far, if the task has an `episode_sink`."""


def execute_pickled_task(files: UserFiles, jobs: list[Job], pickled_task: bytes) -> list[JobResult] | None:
    """Execute `pickled_task` on a worker, or return None if this worker has not received its dataset.

    It is unpickled only after the user's `files` are importable.
    """
    try:
        with activate_user_files(files) as copy_directory:
            return execute_task(files, cloudpickle.loads(pickled_task), copy_directory)
    except DatasetNotReceivedError:
        return None
    except (Exception, SystemExit) as error:
        return [JobResult(job, error=describe_error(error)) for job in jobs]


def execute_task(files: UserFiles, task: WorkerTask, copy_directory: Path | None = None) -> list[JobResult]:
    """Execute `task` in this process, and return a result for each job that was started.

    `copy_directory` contains this worker's copy of `files`, or is None if they are used in place.
    """
    deadline = time.monotonic() + task.checkpoint_seconds
    results: list[JobResult] = []
    for jobs in [task.jobs] if task.is_batch else [[job] for job in task.jobs]:
        if task.stop_file.exists() or (results and time.monotonic() > deadline):
            break
        start_time = time.monotonic()
        try:
            job_results = _advance_and_record(task, jobs, deadline, files, copy_directory)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # the user's code may also call sys.exit
            job_results = [_make_failed_result(job, error) for job in jobs]
        # Automatic collection is rare here, and a finished run may keep large tables in a reference cycle.
        gc.collect(1)
        seconds = (time.monotonic() - start_time) / len(jobs)
        results += [result._replace(seconds=seconds) for result in job_results]
    try:
        check_data_files(files)
    except DataFileError as error:
        return [JobResult(result.job, error=describe_error(error)) for result in results]
    return results


def _advance_and_record(
    task: WorkerTask, jobs: Sequence[Job], deadline: float, files: UserFiles, copy_directory: Path | None
) -> list[JobResult]:
    """Advance `jobs`, and attach the recorded dependencies to each result. A batch shares its user code."""
    config, is_model = task.run_configs[jobs[0].key], bool(jobs[0].model_name)
    if config.get_dependencies(is_model) is None:
        return _advance_jobs(task, jobs, deadline)
    settings = list_user_settings(config.run, config.world, includes_agent=not is_model)
    with record_user_code(settings) as recorder:
        results = _advance_jobs(task, jobs, deadline)
    dependencies = collect_dependencies([recorder], find_module_names(settings))
    dependencies = translate_dependencies(dependencies, files, copy_directory)
    return [result._replace(dependencies=dependencies) for result in results]


def _advance_jobs(task: WorkerTask, jobs: Sequence[Job], deadline: float) -> list[JobResult]:
    """Advance one job, or a batch, until it finishes, or checkpoint it at `deadline` or on a stop signal.

    `deadline` is a `time.monotonic` value. It is ignored for jobs whose state cannot be saved.
    """
    start_time = time.monotonic()
    active_jobs = {job: _start_job(task, job) for job in jobs}
    deadline += time.monotonic() - start_time  # random steps or a dataset can take longer than a checkpoint interval
    batch = make_batch(list(active_jobs.values())) if task.is_batch else None
    sink = None if jobs[0].model_name else task.episode_sink
    publisher = EpisodePublisher(active_jobs.values(), sink) if sink else None

    def attach_episodes(results: list[JobResult]) -> list[JobResult]:
        return (
            [result._replace(episodes=make_update(active_jobs[result.job])) for result in results] if sink else results
        )

    failures, can_be_saved = [], True
    while _has_unfinished_job(active_jobs):
        (batch or active_jobs[jobs[0]]).advance()
        for job, runnable in list(active_jobs.items()):
            if batch and runnable in batch.errors:  # one job that diverges must not end its batch
                failures.append(_make_failed_result(job, batch.errors[runnable]))
                del active_jobs[job]
        if publisher:
            publisher.publish_if_due()

        must_stop = task.stop_file.exists()
        if _has_unfinished_job(active_jobs) and (must_stop or (can_be_saved and time.monotonic() > deadline)):
            if batch:
                batch.detach_members()
            checkpoints = _save_checkpoints(active_jobs)
            can_be_saved = len(checkpoints) == len(active_jobs)
            if can_be_saved or must_stop:
                return failures + attach_episodes(checkpoints)
    if batch:
        batch.detach_members()
    return failures + attach_episodes([_finish_job(job, runnable) for job, runnable in active_jobs.items()])


def _start_job(task: WorkerTask, job: Job) -> Any:
    """Return the `Run` or the pretraining of `job`, restored from its checkpoint in `task` if that is usable."""
    config = task.run_configs[job.key]

    def make_runnable() -> Any:
        if job.model_name:
            return engines.make_pretraining(config, job.model_name, job.seed, batched=task.is_batch)
        return Run(config, job.seed, task.models.get(job, {}), batched=task.is_batch)

    runnable = make_runnable()
    if checkpoint := task.checkpoints.get(job):
        try:
            runnable.restore(checkpoint)
        except (KeyError, ValueError) as error:
            if task.is_batch:  # all runs of a batch must have the same step count
                raise
            _logger.warning(
                "The checkpoint %s-%d is unusable (%s). Its run starts again.", job.key, job.seed, repr(error)
            )
            runnable = make_runnable()
    return runnable


def _has_unfinished_job(active_jobs: dict[Job, Any]) -> bool:
    return any(not runnable.finished for runnable in active_jobs.values())


def _save_checkpoints(active_jobs: dict[Job, Any]) -> list[JobResult]:
    """Return a checkpoint result for each of `active_jobs` whose state can be saved."""
    saved_states = {job: runnable.save() for job, runnable in active_jobs.items()}
    return [
        JobResult(job, active_jobs[job].progress, encoded_arrays=array_files.encode_arrays(arrays))
        for job, arrays in saved_states.items()
        if arrays
    ]


def _finish_job(job: Job, runnable: Any) -> JobResult:
    if job.model_name:
        return JobResult(job, encoded_arrays=array_files.encode_arrays(runnable.export_models()))
    result = JobResult(
        job,
        row=runnable.make_row(),
        encoded_arrays=array_files.encode_arrays(make_agent_snapshot(runnable)) if job.stores_agent else None,
    )
    runnable.close()
    return result


def _make_failed_result(job: Job, error: BaseException) -> JobResult:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return JobResult(job, error=f"{describe_error(error)} ({Path(frame.filename).name}, line {frame.lineno})")
