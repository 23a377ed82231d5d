"""`run`: execution of an experiment or a planning study."""

import functools
import math
import re
import sys
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from dynaplan.api.callbacks import EpisodeCallback, EpisodeMonitor
from dynaplan.api.comparison.precompilation import compile_in_background
from dynaplan.api.comparison.questions import QuestionRunner
from dynaplan.api.results import Results
from dynaplan.core.errors import InputError, RunFailedError
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan, make_plan
from dynaplan.experiments.execution.cost_estimates import estimate_costs
from dynaplan.experiments.execution.runner import StageProgressCallback, execute_plan
from dynaplan.experiments.execution.workers.pools import open_pool
from dynaplan.experiments.storage.migrations.key_reuse import reuse_format_1_keys
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.settings.experiment import Experiment, read_experiment
from dynaplan.settings.planning_study import read_planning_study_tables
from dynaplan.settings.suite import SuiteSource, read_suite_source
lazy from dynaplan.api.planning_studies import run_study
lazy from dynaplan.api.suites import running as suites
lazy from dynaplan.api.suites.results import SuiteResults


def run(
    experiment: str | Path | Experiment | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    seeds: int | None = None,
    set: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    report: bool = True,
    progress: StageProgressCallback | None = None,
    callback: EpisodeCallback | None = None,
) -> Results | Any:
    """Execute the runs of `experiment` that are missing from the directory `out`, and return all results.

    `experiment` is a study's name, a path, an `Experiment`, or a mapping of its tables. `set` overrides settings by
    dotted key. Runs use every core or GPU, or else `workers` processes, a Dask `scheduler` or an `executor`. If some
    runs fail, the others still finish, and then `RunFailedError` is raised with the attribute `results`.

    `callback` is called in this process, while the runs go on, with a frame of all episodes so far. It has the columns
    of `Results.scan`, and rows are only appended. An exception in it stops the runs, and is raised again.

    A planning study, which has `[plans]` instead of `[agents]`, runs in this process and returns `StudyResults`. A
    suite, which has `[parts]`, returns `SuiteResults`, and its `callback` also gets the columns `part` and `world`.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers cannot be {workers}. Give 1 or more.")
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function that takes a frame of episodes; got {callback!r}.")
    if (tables := read_planning_study_tables(experiment)) is not None:
        origin = str(experiment) if isinstance(experiment, str | Path) else "study"
        changes = {**(set or {}), **({} if seeds is None else {"seeds": seeds})}
        study = run_study(tables, origin, Path(out or get_default_directory(origin)).expanduser(), changes, progress)
        if report:
            study.report()
        return study
    progress = progress or (lambda stage, fraction: None)
    if suite_source := read_suite_source(experiment):
        suite = prepare_suite(suite_source, out, seeds, set)
        pool_opener = functools.partial(open_pool, workers, scheduler, executor)
        return _finish_run(suites.execute_suite(suite, pool_opener, progress, callback), report)
    plan, store = prepare_experiment(experiment, out, seeds, set)
    question_runner = QuestionRunner(plan, store) if plan.experiment.questions else None
    with (
        open_pool(workers, scheduler, executor, plan.uses_jax) as pool,
        compile_in_background(pool) if question_runner and not plan.uses_jax else nullcontext(),
    ):
        if question_runner and plan.uses_jax:  # neural runs take minutes, and tabular runs seconds
            _print_time_estimate(plan, store, question_runner, pool.get_capacity())
        monitor = None if callback is None else EpisodeMonitor(store, callback)
        plan = execute_plan(plan, store, pool, progress, monitor.add_updates if monitor else None)
        if monitor:
            monitor.flush()
        if question_runner:
            question_runner.run_questions(pool, progress)
    return _finish_run(Results(store.directory, plan), report)


def _finish_run[AnyResults: (Results, SuiteResults)](results: AnyResults, report: bool) -> AnyResults:
    """Write the report if `report`, and return `results`. Raise `RunFailedError` if one of its runs failed."""
    if report:
        results.report()
    if len(failures := results.failures):
        first_failure = failures.row(0, named=True)
        message = (
            f"{len(failures):,} runs failed. The first was {first_failure['agent']}, seed {first_failure['seed']}: "
            f"{first_failure['error']}"
        )
        raise RunFailedError(message, results)
    return results


def _print_time_estimate(
    plan: ExperimentPlan, store: ResultStore, question_runner: QuestionRunner, worker_count: int
) -> None:
    estimates = estimate_costs(plan, store)
    if question_runner.new_tasks_plan:
        estimates += estimate_costs(question_runner.new_tasks_plan, question_runner.new_tasks_store)
    if seconds := sum(estimate.seconds for estimate in estimates):
        minutes = math.ceil(seconds / worker_count / 60)
        print(
            f"This will take about {minutes} min on {worker_count} workers, and more if a sweep must widen.",
            file=sys.stderr,
        )


def prepare_experiment(
    experiment: str | Path | Experiment | Mapping[str, Any],
    out: str | Path | None,
    seeds: int | None,
    changes: Mapping[str, Any] | None,
) -> tuple[ExperimentPlan, ResultStore]:
    """Validate `experiment` with its overrides, and return its plan and its store. No file is written."""
    if isinstance(experiment, Mapping):
        experiment = Experiment(**experiment)
    elif not isinstance(experiment, Experiment):
        experiment = read_experiment(experiment)
    changes = dict(changes or {})
    if seeds is not None:
        changes["seeds"] = seeds
    if changes:
        experiment = experiment.copy_with_changes(changes)
    store = ResultStore(Path(out or get_default_directory(experiment.origin)).expanduser().absolute())
    store.check_usable()
    return reuse_format_1_keys(make_plan(experiment), store), store


def prepare_suite(
    source: SuiteSource, out: str | Path | None, seeds: int | None, changes: Mapping[str, Any] | None
) -> suites.PreparedSuite:
    """Like `prepare_experiment`, for each selected experiment of a suite."""
    directory = Path(out or get_default_directory(source.origin)).expanduser().absolute()
    return suites.prepare_suite(source, directory, {**(changes or {}), **({} if seeds is None else {"seeds": seeds})})


def get_default_directory(name: str, prefix: str = "") -> Path:
    """Return the default results directory for the study, file or world `name`."""
    safe_name = re.sub(r"[^\w-]+", "-", Path(name).stem).strip("-")
    return Path("runs", prefix + (safe_name or "experiment"))
