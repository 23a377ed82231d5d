"""Grouping of jobs into tasks of a few seconds, their submission to workers, and storage of the results."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from dynaplan.core.errors import describe_error
from dynaplan.experiments.configuration.costs import estimate_run_cost
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.execution.episode_stream import EpisodeRelay
from dynaplan.experiments.execution.workers import batching
from dynaplan.experiments.execution.workers.pickling import pickle_task
from dynaplan.experiments.execution.workers.pools import WorkerPool
from dynaplan.experiments.execution.workers.tasks import Job, JobResult, WorkerTask, execute_pickled_task, execute_task
from dynaplan.experiments.execution.workers.user_files import UserFiles
from dynaplan.experiments.storage.dependency_records import DependencyRecords
from dynaplan.experiments.storage.files import write_atomically
from dynaplan.experiments.storage.result_store import ResultStore

TASK_SECONDS = 2.0
"""The target duration of a task. Grouping short runs amortizes the cost of transfer and storage."""
MAX_TASK_COUNT = 2000
"""Each task produces one run file, and reading many more files than this is slow."""
MIN_TASK_FRACTION = 0.05
"""The lower bound on task size, relative to the target. Tasks shrink at the end to balance the load."""
STOP_TIMEOUT_SECONDS = 20.0
"""The timeout for workers to return checkpoints after a stop signal. Remote workers do not see the signal."""
_POLL_SECONDS = 0.5


class JobScheduler:
    """Executes `jobs` on `pool`, and writes their results and checkpoints to `store`."""

    def __init__(
        self,
        jobs: Iterable[Job],
        run_configs: Mapping[str, RunConfig],
        store: ResultStore,
        records: DependencyRecords,
        pool: WorkerPool,
        user_files: UserFiles,
        stop_file: Path,
        relay: EpisodeRelay | None = None,
    ) -> None:
        self.run_configs, self.store, self.records, self.pool = run_configs, store, records, pool
        self.user_files, self.stop_file, self.relay = user_files, stop_file, relay
        self.checkpoint_seconds = float(os.environ.get("DYNAPLAN_CHECKPOINT_SECONDS", 60))
        self.checkpoint_names = {path.name for path in store.directory.glob("checkpoints/*.safetensors")}

        self.pending_jobs = deque(jobs)
        self.running_tasks: dict[Future[Any], WorkerTask] = {}
        self.isolated_jobs: deque[Job] = deque()
        """Jobs that were running when a worker crashed. Each is retried alone, to identify the cause."""
        self.failed_models: dict[tuple[str, int], str] = {}
        """The error message of each failed pretraining job, by (key, seed)."""

        self.job_costs = {key: estimate_run_cost(run_configs[key]) for key in {job.key for job in self.pending_jobs}}
        self.total_cost = self.remaining_cost = sum(self.job_costs[job.key] for job in self.pending_jobs)
        self.job_progress: dict[Job, float] = {}
        self.seconds_per_cost: float | None = None

    def run_jobs(self, report_progress: Callable[[float], None]) -> None:
        """Execute all jobs, or stop within `STOP_TIMEOUT_SECONDS` after the stop file appears.

        `report_progress` is called with the completed fraction of the total cost.
        """
        stop_deadline = None
        while self.running_tasks or ((self.pending_jobs or self.isolated_jobs) and not self.stop_file.exists()):
            self._start_tasks()
            if self.stop_file.exists():
                stop_deadline = stop_deadline or time.monotonic() + STOP_TIMEOUT_SECONDS
                if time.monotonic() > stop_deadline:
                    return
            results = self._collect_results()
            if self.pool.submit and all(result.progress == 1 for result in results):
                self._start_tasks()  # no job depends on an unwritten checkpoint, so submit before writing
            self._store_results(results)
            if self.relay:
                self.relay.deliver_updates([result.episodes for result in results if result.episodes])
            report_progress(1 - self.remaining_cost / self.total_cost)

    # Task submission

    def _start_tasks(self) -> None:
        if self.isolated_jobs:
            if not self.running_tasks and not self.stop_file.exists():
                self._submit_task([self.isolated_jobs.popleft()])
            return
        while self.pending_jobs and len(self.running_tasks) < self.pool.get_capacity() and not self.stop_file.exists():
            self._submit_task(self._take_batch() or self._take_jobs())

    def _submit_task(self, jobs: list[Job]) -> None:
        self._send_task(self._make_task(jobs))

    def _send_task(self, task: WorkerTask, includes_datasets: bool = False) -> None:
        jobs = task.jobs
        future: Future[Any] = Future()
        if self.pool.submit is None:
            future.set_result(execute_task(self.user_files, task))
        else:
            try:
                pickled_task = pickle_task(task, includes_datasets)
                future = self.pool.submit(execute_pickled_task, self.user_files, jobs, pickled_task)
            except Exception as error:  # the executor is broken or shut down, or the user's objects cannot be pickled
                message = f"it could not be sent to a worker: {describe_error(error)}"
                future.set_result([JobResult(job, error=message) for job in jobs])
        self.running_tasks[future] = task

    def _take_batch(self) -> list[Job]:
        idle_worker_count = self.pool.get_capacity() - len(self.running_tasks)
        return batching.take_batch(
            self.pending_jobs,
            self.run_configs,
            self._read_checkpoint_step,
            idle_worker_count,
            self.pool.workers_per_gpu,
        )

    def _take_jobs(self) -> list[Job]:
        """Dequeue as many jobs as fit in one task, or a single job until a duration has been measured."""
        jobs = [self.pending_jobs.popleft()]
        if self.seconds_per_cost is None or jobs[0].model_name:
            return jobs
        target_cost = max(TASK_SECONDS / self.seconds_per_cost, self.total_cost / MAX_TASK_COUNT)
        balanced_cost = self.remaining_cost / (2 * self.pool.get_capacity())
        cost_budget = (
            min(target_cost, max(balanced_cost, MIN_TASK_FRACTION * target_cost)) - self.job_costs[jobs[0].key]
        )
        while self.pending_jobs and self.job_costs[self.pending_jobs[0].key] < cost_budget:
            jobs.append(self.pending_jobs.popleft())
            cost_budget -= self.job_costs[jobs[-1].key]
        return jobs

    def _make_task(self, jobs: list[Job]) -> WorkerTask:
        run_configs = {job.key: self.run_configs[job.key] for job in jobs}
        is_batch = len(jobs) > 1 and batching.is_batched(jobs[0], run_configs[jobs[0].key])
        task = WorkerTask(jobs, run_configs, self.checkpoint_seconds, self.stop_file, is_batch=is_batch)
        if self.relay:
            task.episode_sink = self.relay.spool.write_updates if self.pool.submit else self.relay.deliver_updates
        for job in jobs:
            config = run_configs[job.key]
            if self._has_checkpoint(job):
                task.checkpoints[job] = self.store.load_arrays("checkpoints", job.key, job.seed)
            if config.model_keys and not job.model_name:
                seed = config.run.get_pretraining_seed(job.seed)
                task.models[job] = {
                    model_name: self.store.load_arrays("models", key, seed)
                    for model_name, key in config.model_keys.items()
                }
        return task

    # Result collection

    def _collect_results(self) -> list[JobResult]:
        """Wait up to `_POLL_SECONDS`, return the results of completed tasks, and requeue their unfinished jobs."""
        if not any(future.done() for future in self.running_tasks):  # `wait` ignores a cancelled future
            wait(self.running_tasks, _POLL_SECONDS, FIRST_COMPLETED)
        is_only_task = len(self.running_tasks) == 1
        collected_results = []
        for future in [future for future in self.running_tasks if future.done()]:
            task = self.running_tasks.pop(future)
            if (error := _describe_future_error(future)) is None:
                if future.result() is None:
                    self._send_task(task, includes_datasets=True)
                    continue
                results = [self._record_dependencies(result) for result in future.result()]
            elif is_only_task and len(task.jobs) == 1 and not self.stop_file.exists():
                results = [JobResult(task.jobs[0], error=f"its worker failed: {error}")]
            else:
                self.isolated_jobs.extend(task.jobs)
                continue
            self._update_progress(results)
            ended_jobs = {result.job for result in results if result.progress == 1}
            self.pending_jobs.extendleft(job for job in reversed(task.jobs) if job not in ended_jobs)
            collected_results += results
        return collected_results

    def _record_dependencies(self, result: JobResult) -> JobResult:
        """Record the dependencies in `result` and return it, or return a failure if its job read a modified file."""
        job, config = result.job, self.run_configs[result.job.key]
        if result.dependencies is None or result.error:
            return result
        if path := self.records.find_changed_file(job.key, result.dependencies):
            message = f"{path} was edited after the command began, or differs on this worker."
            return JobResult(job, seconds=result.seconds, error=message)
        self.records.extend_record(job.key, config.get_dependencies(is_model=bool(job.model_name)) or {})
        self.records.extend_record(job.key, result.dependencies)
        for model_key in () if job.model_name else config.model_keys.values():
            self.records.extend_record(job.key, self.records.get_record(model_key) or {})
        return result

    def _update_progress(self, results: list[JobResult]) -> None:
        completed_cost = 0.0
        for result in results:
            completed_cost += self.job_costs[result.job.key] * (result.progress - self.job_progress.pop(result.job, 0))
            if result.progress < 1:
                self.job_progress[result.job] = result.progress
        self.remaining_cost -= completed_cost
        if completed_cost > 0:
            # Jobs whose submission failed took 0 seconds. The lower bound makes the rest fail in large tasks.
            seconds = max(sum(result.seconds for result in results), 1e-6)
            self.seconds_per_cost = seconds / completed_cost

    def _store_results(self, results: list[JobResult]) -> None:
        rows = []
        for job, progress, _, row, encoded_arrays, error, *_ in results:
            if encoded_arrays and progress < 1:
                write_atomically(self._get_checkpoint_path(job), encoded_arrays)
                self.checkpoint_names.add(self._get_checkpoint_path(job).name)
            elif encoded_arrays:
                write_atomically(
                    self.store.get_array_path("models" if job.model_name else "agents", job.key, job.seed),
                    encoded_arrays,
                )
            if job.model_name and error:
                self.failed_models[job.key, job.seed] = error
            elif row or error:
                rows.append({"key": job.key, "seed": job.seed, "error": error, **(row or {})})
        if rows:
            self.store.write_runs(rows)
        for result in results:  # a failed job keeps its checkpoint, since the cause may be external
            if result.progress == 1 and not result.error and self._has_checkpoint(result.job):
                self._get_checkpoint_path(result.job).unlink(missing_ok=True)

    def _get_checkpoint_path(self, job: Job) -> Path:
        return self.store.get_array_path("checkpoints", job.key, job.seed)

    def _has_checkpoint(self, job: Job) -> bool:
        return bool(self.checkpoint_names) and self._get_checkpoint_path(job).name in self.checkpoint_names

    def _read_checkpoint_step(self, job: Job) -> int:
        return batching.read_checkpoint_step(self._get_checkpoint_path(job)) if self._has_checkpoint(job) else 0


def _describe_future_error(future: Future[Any]) -> str | None:
    """Return a one-line description of why the completed `future` failed, or None if it succeeded."""
    if future.cancelled():
        return "the executor cancelled it"
    error = future.exception()
    return None if error is None else describe_error(error).splitlines()[0]
