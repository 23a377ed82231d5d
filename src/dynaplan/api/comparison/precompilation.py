"""Background compilation of the Numba code for the later stages of `compare`, while workers run the first stage."""

from collections.abc import Iterator
from contextlib import contextmanager

from dynaplan.core.compilation.cache import get_numba_cache_directory
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.experiments.execution.workers.pools import WorkerPool, run_in_background
from dynaplan.settings.experiment import Experiment
lazy from dynaplan.api.planning import compile_planners

_MARKER_FILE = "compiled-for-compare"
"""This file exists in the Numba cache directory once precompilation is complete."""
_LANDMARK_AGENTS = {"goal-space": {"options": {"source": "landmarks"}}}
_WARMUP_EXPERIMENTS = [
    {"world": {"source": "four-rooms"}, "agents": _LANDMARK_AGENTS, "evaluations": 2},
    {"world": {"source": "four-rooms", "tasks": {}}, "agents": _LANDMARK_AGENTS},
]


@contextmanager
def compile_in_background(pool: WorkerPool) -> Iterator[None]:
    """Run `compile_for_compare` in a background process, if `pool` is local and parallel and the cache is cold.

    Its only output is the Numba cache, so it is terminated without waiting when the context exits.
    """
    cache_directory = get_numba_cache_directory("tabular")
    if (
        pool.submit is None
        or pool.may_be_remote
        or cache_directory is None
        or (cache_directory / _MARKER_FILE).exists()
    ):
        yield
        return
    with run_in_background(compile_for_compare, "Compiling ahead"):
        yield


def compile_for_compare() -> None:
    for tables in _WARMUP_EXPERIMENTS:
        (run_config,) = make_plan(Experiment(steps=3000, random_steps=2000, **tables)).run_configs.values()
        run = Run(run_config, 0, {})
        while not run.finished:
            run.advance()
    compile_planners()
    if cache_directory := get_numba_cache_directory("tabular"):
        (cache_directory / _MARKER_FILE).touch()
