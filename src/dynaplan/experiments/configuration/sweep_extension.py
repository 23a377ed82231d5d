"""Extension of sweeps in adaptive tuning: if the best value is at a boundary, a value beyond it is added."""

from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan, make_plan
from dynaplan.experiments.configuration.generations import select_generations
from dynaplan.experiments.configuration.search_spaces import read_search_space
from dynaplan.experiments.storage.dependency_records import DependencyRecords
from dynaplan.experiments.storage.manifest import VariantSelection
from dynaplan.experiments.storage.migrations.key_reuse import reuse_format_1_keys
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.experiments.storage.tuning import SweepBoundary, TuningResults
from dynaplan.settings.experiment import Experiment

MAX_ADDED_VALUE_COUNT = 3
"""The limit per sweep. Beyond it, either noise decides between equal scores, or the report should warn."""


def extend_sweeps(
    plan: ExperimentPlan, original_experiment: Experiment, store: ResultStore, records: DependencyRecords
) -> ExperimentPlan:
    """Return `plan` with its sweeps extended as far as the finished tuning runs in `store` require.

    `original_experiment` has the sweeps that the user wrote. The result depends only on stored runs, so repeating the
    experiment gives the same sweeps.
    """
    while plan.manifest.tuning == "adaptive" and (
        extended_plan := _extend_sweeps_once(plan, original_experiment, store, records)
    ):
        plan = extended_plan
    return plan


def _extend_sweeps_once(
    plan: ExperimentPlan, original_experiment: Experiment, store: ResultStore, records: DependencyRecords
) -> ExperimentPlan | None:
    """Return `plan` with one more value beyond each boundary, or None if no sweep can be extended."""
    tuning, changes = TuningResults(plan.manifest, store.read_run_summaries()), {}
    for variant in plan.manifest.variants:
        sweep, original_sweep = (
            read_search_space(experiment.agents[variant.label], "").sweep
            for experiment in (plan.experiment, original_experiment)
        )
        for boundary in tuning.find_boundaries(VariantSelection(variant, {})):
            values, next_value = sweep[boundary.setting], _extrapolate_value(boundary)
            if next_value not in values and len(values) < len(original_sweep[boundary.setting]) + MAX_ADDED_VALUE_COUNT:
                changes[f"agents.{variant.label}.sweep.{boundary.setting}"] = sorted([*values, next_value])
    try:
        extended_plan = make_plan(plan.experiment.copy_with_changes(changes)) if changes else None
    except InputError:  # the new value is invalid; the report will flag the boundary
        return None
    return extended_plan and select_generations(reuse_format_1_keys(extended_plan, store), records)


def _extrapolate_value(boundary: SweepBoundary) -> float:
    """Return the value beyond `boundary`, clipped to `boundary.limit`.

    The last two values are continued geometrically if they have the same sign, and otherwise arithmetically.
    """
    if boundary.value * boundary.adjacent_value > 0:
        next_value = float(f"{boundary.value**2 / boundary.adjacent_value:.2g}")
    else:
        next_value = 2 * boundary.value - boundary.adjacent_value
    is_upper_boundary = boundary.value > boundary.adjacent_value
    next_value = min(next_value, boundary.limit) if is_upper_boundary else max(next_value, boundary.limit)
    is_integer = isinstance(boundary.value, int) and isinstance(boundary.adjacent_value, int)
    return round(next_value) if is_integer else float(next_value)
