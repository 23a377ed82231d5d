"""A worker process that renders some of a report's figures."""

import importlib
import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from dynaplan.experiments.execution.workers.pools import get_default_worker_count, run_in_background


@contextmanager
def start_figure_worker(workers: int | None = None) -> Iterator[Executor | None]:
    """Yield the worker's executor, or None if `workers` or the core count is below 2.

    Call this before importing the reporting modules, so that both processes import them in parallel.
    """
    if min(workers or 2, get_default_worker_count(uses_jax=False)) < 2:
        yield None
        return
    with run_in_background(_initialize_worker, "Importing Matplotlib") as executor:
        yield executor


def _initialize_worker() -> None:
    logging.disable()  # the main process logs the same warnings
    importlib.import_module("dynaplan.reports.rendering")
