"""Execution of a planning study. It takes seconds, so only its report is stored."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

lazy import polars

from dynaplan.analysis.planning.studies import StudyMeasurements, summarize_study
from dynaplan.planning.classic.value_iteration import ValueIterationRunner
from dynaplan.reports.planning import pages, tables
from dynaplan.reports.tables.table import ReportTable
from dynaplan.settings.planning_study import validate_planning_study
from dynaplan.worlds.loading import load_world


class StudyResults:
    """The measurements of a planning study."""

    def __init__(self, measurements: StudyMeasurements, directory: Path) -> None:
        self.measurements, self.directory = measurements, directory

    def answer(self) -> str:
        """Return sentences that count the claims that hold, and list the others."""
        return "\n".join(summarize_study(self.measurements))

    def summary(self) -> polars.DataFrame:
        """Return one row per plan."""
        return _convert_to_frame(tables.build_plan_table(self.measurements))

    def claims(self) -> polars.DataFrame:
        """Return one row per claim, with its verdict."""
        return _convert_to_frame(tables.build_study_claim_table(self.measurements))

    def report(self) -> Path:
        """Write the HTML report, its figures and its tables to `directory`, and return the report's path."""
        return pages.write_study_report(self.measurements, self.directory)

    def __repr__(self) -> str:
        return self.answer()


def run_study(
    study_tables: dict[str, Any],
    origin: str,
    output_directory: Path,
    changes: Mapping[str, Any],
    progress: Callable[[str, float], None] | None,
) -> StudyResults:
    """Run the study in `study_tables`, which were read from `origin`, with the overrides in `changes`."""
    study = validate_planning_study(study_tables, changes, origin)
    pages.check_output_directory(output_directory)
    base_directory = Path(origin).parent
    worlds = {label: ValueIterationRunner(load_world(table, base_directory)) for label, table in study.worlds.items()}
    runs = {}
    for label, plan in study.plans.items():
        runs[label] = worlds[plan.world].run_plan(plan, study.seeds, study.within)
        if progress:
            progress("Planning", len(runs) / len(study.plans))
    return StudyResults(StudyMeasurements(study, worlds, runs), output_directory)


def _convert_to_frame(table: ReportTable) -> polars.DataFrame:
    return polars.read_csv(table.format_csv(escape_formulas=False).encode())
