"""`SuiteResults`: access to a suite's results directory."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from dynaplan.analysis.aggregate.summary import References
from dynaplan.analysis.suites import PartReader, SuiteReader
from dynaplan.core.errors import InputError, format_suggestion
lazy from dynaplan.reports.suite_report import draw_part_profiles, write_suite_report

if TYPE_CHECKING:
    from dynaplan.api.results import Results


class SuiteResults:
    """The experiments in a suite's directory. `open_results` returns the `Results` in one experiment's directory."""

    def __init__(self, directory: Path, open_results: Callable[[Path], Results]) -> None:
        self.directory, self.reader, self._open_results = directory, SuiteReader(directory), open_results

    @functools.cached_property
    def parts(self) -> dict[str, dict[str, Results]]:
        """The `Results` of each experiment, by part and then by world."""
        return {
            part.name: {world: self._open_results(reader.store.directory) for world, reader in part.readers.items()}
            for part in self.reader.parts
        }

    @functools.cached_property
    def scores(self) -> pl.DataFrame:
        """The rows of `Results.scores`, with their `part` and `world`."""
        return self._stack_world_frames(lambda reader: reader.build_score_frame())

    @property
    def failures(self) -> pl.DataFrame:
        """The rows of `Results.failures`, with their `part` and `world`."""
        return self._stack_world_frames(lambda reader: reader.build_failure_frame())

    def summary(self) -> pl.DataFrame:
        """Return the rows of `Results.summary`, with their `part` and `world`."""
        return self._stack_world_frames(lambda reader: reader.build_summary_frame())

    def aggregate(self, references: Mapping[str, References] | None = None) -> pl.DataFrame:
        """Return the rows of `Results.aggregate` over the worlds of each `part`. `references` are by part."""
        for name in references or {}:
            self._find_part(name)
        return stack_frames(
            ({"part": part.name}, part.make_aggregate((references or {}).get(part.name)).build_frame())
            for part in self.reader.parts
        )

    def improvements(self) -> pl.DataFrame:
        """Return the rows of `Results.improvements` over the worlds of each `part`."""
        return stack_frames(
            ({"part": part.name}, part.make_aggregate().build_improvement_frame()) for part in self.reader.parts
        )

    def answer(self) -> str:
        """Return one line for each agent with options in each part: whether they helped, and by how much."""
        lines = []
        for part in self.reader.parts:
            for row in part.verdict_rows:
                effect = f" ({row.effect.text}, interval {row.effect.interval_text or 'unknown'})" if row.effect else ""
                lines.append(f"{part.name}, {row.question}: {row.verdict}{effect}. {row.reason}")
        return "\n".join([*lines, *(warning.text for warning in self.reader.list_warnings())])

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints. `verdicts` are over each part's worlds, and `world_verdicts` in each."""
        parts = self.reader.parts
        return {
            "title": self.reader.index.title,
            "verdicts": [{"part": part.name, **row.to_dict()} for part in parts for row in part.verdict_rows],
            "world_verdicts": [
                {"part": part.name, "world": world, **row.to_dict()}
                for part in parts
                for world, row in part.list_world_rows()
            ],
            "warnings": [warning.text for warning in self.reader.list_warnings()],
            "summary": self.summary().to_dicts(),
            "aggregate": self.aggregate().to_dicts(),
            "directory": str(self.directory),
        }

    def plot(self, name: str = "performance-profiles", part: str | None = None, ax: Any = None) -> Any:
        """Draw the performance profiles of `part`, by default the first, on the axes `ax`, and return the axes."""
        if name != "performance-profiles":
            raise InputError(f"A suite plots only 'performance-profiles'. Use parts[PART][WORLD].plot({name!r}).")
        part_reader = self._find_part(part)
        if ax is None:
            from matplotlib import pyplot  # selects a backend

            _, ax = pyplot.subplots(figsize=(9.5, 3.8), layout="constrained")
        draw_part_profiles(part_reader, part_reader.make_aggregate(), ax)
        return ax

    def report(self) -> Path:
        """Write `report.html` from the finished runs, and return its path."""
        return write_suite_report(self.reader)

    def _find_part(self, name: str | None) -> PartReader:
        for part in self.reader.parts:
            if name in (part.name, None):
                return part
        suggestion = format_suggestion(name or "", [part.name for part in self.reader.parts])
        raise InputError(f"{self.directory} has no results of the part {name!r}. {suggestion}")

    def _stack_world_frames(self, build_frame: Callable[[Any], pl.DataFrame]) -> pl.DataFrame:
        return stack_frames(
            ({"part": part.name, "world": world}, build_frame(reader))
            for part in self.reader.parts
            for world, reader in part.readers.items()
        )

    def __repr__(self) -> str:
        return f"Results of {self.reader.index.title!r} in {self.directory}\n{self.answer()}"


def _prepend_columns(values: Mapping[str, str], frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with a constant first column for each of `values`."""
    return frame.with_columns(**{name: pl.lit(value) for name, value in values.items()}).select(
        *values, pl.exclude(*values)
    )


def stack_frames(frames: Iterable[tuple[dict[str, str], pl.DataFrame]]) -> pl.DataFrame:
    """Return the rows of `frames`, each after its constant columns. A column that a frame lacks is null there."""
    return pl.concat([_prepend_columns(*item) for item in frames] or [pl.DataFrame()], how="diagonal_relaxed")
