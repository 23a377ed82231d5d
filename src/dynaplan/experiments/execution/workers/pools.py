"""Worker pools: the current process, local processes, a Dask cluster, or any `Executor`."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import loky

from dynaplan.core.errors import InputError
from dynaplan.core.system.process import configure_process
from dynaplan.core.system.streams import install_encoding_fallback, suppress_stream_errors
from dynaplan.experiments.execution.workers import gpus

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"), "1"
)
_WORKER_ENVIRONMENT = (
    _SINGLE_THREAD_ENVIRONMENT | gpus.NO_PREALLOCATION | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
)  # loky mistakes JAX's memory for a leak
_worker_exit_stack = ExitStack()
_logger = logging.getLogger(__name__)


class WorkerPool(NamedTuple):
    submit: Callable[..., Future[Any]] | None
    """`Executor.submit`, or None to execute tasks in the current process."""
    get_capacity: Callable[[], int]
    """Returns the maximum number of concurrent tasks, which changes as workers join a cluster."""
    may_be_remote: bool = False
    workers_per_gpu: int = 1


def get_default_worker_count(uses_jax: bool) -> int:
    """Return the number of visible GPUs if `uses_jax` and there are any, and otherwise the number of cores."""
    return (uses_jax and len(gpus.list_visible_gpus())) or int(loky.cpu_count())


@contextmanager
def open_pool(
    workers: int | None, scheduler: str | None = None, executor: Executor | None = None, uses_jax: bool = False
) -> Iterator[WorkerPool]:
    """Yield a pool that uses `executor`, or else the Dask `scheduler` address, or else local processes.

    `workers` is the number of concurrent tasks, or None for a default. One local worker is the current process.
    """
    if executor is not None:
        capacity = workers or getattr(executor, "_max_workers", loky.cpu_count())
        yield WorkerPool(executor.submit, lambda: capacity, may_be_remote=True)
    elif scheduler is not None:
        with _connect_dask_client(scheduler) as client:
            # Queue one extra task on the scheduler, so that no worker is idle during the transfer of a result.
            submit = client.get_executor(pure=False).submit
            yield WorkerPool(submit, lambda: workers or 1 + sum(client.nthreads().values()), may_be_remote=True)
    elif (worker_count := workers or get_default_worker_count(uses_jax)) == 1:
        yield WorkerPool(None, lambda: 1)
    else:
        gpu_ids = gpus.list_visible_gpus() if uses_jax else ()
        with closing(_LocalWorkers(worker_count, gpu_ids)) as local_workers:
            yield WorkerPool(
                local_workers.submit,
                lambda: worker_count,
                workers_per_gpu=math.ceil(worker_count / len(gpu_ids)) if gpu_ids else 1,
            )


class _LocalWorkers:
    """Local processes, in one `WorkerGroup` per GPU, or in one group if `gpu_ids` is empty."""

    def __init__(self, total_worker_count: int, gpu_ids: Sequence[str]) -> None:
        environments = [{"CUDA_VISIBLE_DEVICES": gpu_id} for gpu_id in gpu_ids[:total_worker_count]] or [{}]
        group_sizes = [
            len(range(group_index, total_worker_count, len(environments))) for group_index in range(len(environments))
        ]
        self.groups = [
            WorkerGroup(worker_count, environment)
            for worker_count, environment in zip(group_sizes, environments, strict=True)
        ]

    def submit(self, *arguments: Any) -> Future[Any]:
        return max(self.groups, key=WorkerGroup.count_idle_workers).submit(*arguments)

    def close(self) -> None:
        for group in self.groups:
            group.close()


class WorkerGroup:
    """Worker processes with the same environment variables. They start on first use, and restart after a crash.

    They come from loky, which neither forks (that deadlocks after JAX or Polars has run) nor reruns the user's script.
    """

    def __init__(self, worker_count: int, environment: dict[str, str]) -> None:
        self.worker_count, self.environment = worker_count, _WORKER_ENVIRONMENT | environment
        self.executor: Any = None
        self.futures: list[Future[Any]] = []

    def count_idle_workers(self) -> int:
        self.futures = [future for future in self.futures if not future.done()]
        return self.worker_count - len(self.futures)

    def submit(self, *arguments: Any) -> Future[Any]:
        try:
            self.futures.append((self.executor or self._start_executor()).submit(*arguments))
        except loky.BrokenProcessPool:
            self.close()
            self.futures.append(self._start_executor().submit(*arguments))
        return self.futures[-1]

    def close(self) -> None:
        if self.executor is not None:
            self.executor.shutdown(kill_workers=True)

    def _start_executor(self) -> Any:
        self.executor = loky.ProcessPoolExecutor(
            self.worker_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=self.environment
        )
        return self.executor


@contextmanager
def run_in_background(function: Callable[[], None], description: str) -> Iterator[Executor]:
    """Start `function` in a new process, and yield that process's executor. The process is killed on exit.

    `function` must only save time, since nothing waits for it. If it has failed by then, log a warning that starts
    with `description`.
    """
    with closing(WorkerGroup(1, {})) as group:
        future = group.submit(function)
        try:
            yield group.executor
        finally:
            if future.done() and (error := future.exception()):
                _logger.warning("%s failed in a background process, which only costs time: %r", description, error)


def _initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT and SIGTERM, which the parent handles, and exit when the process `parent_pid` does."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    configure_process()
    # User code may print. These settings apply for the lifetime of the worker.
    install_encoding_fallback()
    _worker_exit_stack.enter_context(suppress_stream_errors())

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _connect_dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install dynaplan with its 'cluster' extra.") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address} cannot be reached ({error}). Start 'dask scheduler' there.") from None
