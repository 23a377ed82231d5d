"""Reading the value-iteration results that a run stored with its agent."""

from typing import NamedTuple

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.experiments.storage.manifest import Candidate
from dynaplan.experiments.storage.migrations.format_1.exact_planning import recompute_exact_planning


class ExactPlanningResult(NamedTuple):
    planning_with: str
    sweeps: int | None
    """Number of sweeps until every state's value has changed, or None if some never does."""
    start_value: float


def read_exact_planning(reader: ResultReader, candidate: Candidate) -> list[ExactPlanningResult]:
    """Return the results with actions, with options and with both, or an empty list if the run has none."""
    arrays = reader.read_arrays("agents", candidate.key, reader.manifest.first_seed)
    if "exact_planning/sweeps" not in arrays:
        option_source = reader.manifest.get_settings(candidate)["options"]["source"]
        arrays = recompute_exact_planning(arrays, reader.load_world(candidate), option_source)
    if not arrays:
        return []
    columns = arrays["exact_planning/sweeps"].tolist(), arrays["exact_planning/start_values"].tolist()
    return [
        ExactPlanningResult(name, None if sweeps < 0 else sweeps, value)
        for name, sweeps, value in zip(("actions", "options", "both"), *columns, strict=True)
    ]
