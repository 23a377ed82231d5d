"""Validation and execution of the experiments of a suite."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from dynaplan.api.callbacks import EpisodeCallback, EpisodeMonitor
from dynaplan.api.results import Results
from dynaplan.api.suites.results import SuiteResults, stack_frames
from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan, make_plan
from dynaplan.experiments.execution.cost_estimates import CostEstimate, estimate_costs
from dynaplan.experiments.execution.runner import StageProgressCallback, execute_plan
from dynaplan.experiments.execution.workers.pools import WorkerPool
from dynaplan.experiments.storage import suite_index
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.settings.suite import SuiteSource, expand_suite


class PreparedExperiment(NamedTuple):
    part: str
    world: str
    plan: ExperimentPlan
    store: ResultStore

    @property
    def name(self) -> str:
        return f"{self.part}/{self.world}"


class PreparedSuite(NamedTuple):
    directory: Path
    index: suite_index.SuiteIndex  # type: ignore[assignment]
    experiments: list[PreparedExperiment]
    """Those that the suite's `only` selects."""


def prepare_suite(source: SuiteSource, directory: Path, changes: Mapping[str, Any]) -> PreparedSuite:
    """Validate every selected experiment of `source`, with the overrides `changes`. No file is written."""
    suite, experiments = expand_suite(source, changes)
    suite_index.check_suite_directory(directory)
    prepared = []
    for part, world, experiment in experiments:
        store, plan = ResultStore(suite_index.get_experiment_directory(directory, part, world)), make_plan(experiment)
        store.check_usable()
        world_count = len({config.world_key for config in plan.run_configs.values()})
        if world_count > 1:
            raise InputError(
                f"{experiment.origin}: its agents run in {world_count} worlds; expected one. "
                f"Give each world its own table under parts.{part}.worlds."
            )
        prepared.append(PreparedExperiment(part, world, plan, store))
    worlds_by_part = {name: list(part.worlds) for name, part in suite.parts.items()}
    index = suite_index.SuiteIndex(
        title=suite.title or Path(source.origin).stem, description=suite.description, parts=worlds_by_part
    )
    return PreparedSuite(directory, index, prepared)


def estimate_suite_costs(suite: PreparedSuite) -> list[CostEstimate]:
    """Return the total of `estimate_costs` for each experiment of `suite`."""
    totals = []
    for item in suite.experiments:
        _, *columns = zip(*estimate_costs(item.plan, item.store), strict=True)
        totals.append(CostEstimate(item.name, *map(sum, columns)))
    return totals


def execute_suite(
    suite: PreparedSuite,
    open_pool: Callable[[bool], AbstractContextManager[WorkerPool]],
    progress: StageProgressCallback,
    callback: EpisodeCallback | None,
) -> SuiteResults:
    """Execute the missing runs of `suite`. Consecutive experiments share the pool that `open_pool(uses_jax)` yields.

    Each experiment is one stage of `progress`, whose fraction restarts with each of its rounds of runs.
    """
    suite_index.write_suite_index(suite.directory, suite.index)
    plans, episode_frames = {}, {}

    def execute_experiment(item: PreparedExperiment, pool: WorkerPool) -> None:
        def report_episodes(episodes: pl.DataFrame) -> None:
            assert callback is not None
            episode_frames[item.name] = {"part": item.part, "world": item.world}, episodes
            callback(stack_frames(episode_frames.values()))

        monitor = None if callback is None else EpisodeMonitor(item.store, report_episodes)
        plans[item.store.directory] = execute_plan(
            item.plan,
            item.store,
            pool,
            lambda stage, fraction: progress(item.name, fraction),
            monitor.add_updates if monitor else None,
        )
        if monitor:
            monitor.flush()

    for uses_jax, experiments in itertools.groupby(suite.experiments, key=lambda item: item.plan.uses_jax):
        with open_pool(uses_jax) as pool:
            for item in experiments:
                execute_experiment(item, pool)
    return SuiteResults(suite.directory, lambda directory: Results(directory, plans.get(directory)))
