"""Selection of the generation of each key whose recorded dependencies are unchanged."""

from collections.abc import Iterator

from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.experiments.storage.dependency_records import DependencyRecords
from dynaplan.user_code.recording.inputs import Dependencies


def select_generations(plan: ExperimentPlan, records: DependencyRecords) -> ExperimentPlan:
    """Return `plan` with a new key for each run and model of which a recorded dependency has changed."""
    new_keys = {key: records.select_key(key) for key, _ in _list_dependencies(plan)}
    return plan.replace_keys(new_keys) if any(key != new_key for key, new_key in new_keys.items()) else plan


def create_missing_records(plan: ExperimentPlan, records: DependencyRecords) -> None:
    """Record the dependencies known to `plan` for each key without a record. Format 2 stored no records."""
    for key, dependencies in _list_dependencies(plan):
        if records.get_record(key) is None:
            records.extend_record(key, dependencies)


def _list_dependencies(plan: ExperimentPlan) -> Iterator[tuple[str, Dependencies]]:
    """Yield the key and the known dependencies of each run and model of `plan` that uses user code."""
    for config in plan.run_configs.values():
        if config.dependencies is not None:
            yield config.key, config.dependencies
        if config.model_dependencies is not None:
            for key in config.model_keys.values():
                yield key, config.model_dependencies
