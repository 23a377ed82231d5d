"""The verdicts, aggregates and warnings of a suite, from the stored runs of its experiments."""

import functools
from pathlib import Path

from dynaplan.analysis.aggregate.scores import collect_world_scores
from dynaplan.analysis.aggregate.summary import Aggregate, References
from dynaplan.analysis.answer.caveats import list_warnings
from dynaplan.analysis.answer.comparisons import PairComparison
from dynaplan.analysis.answer.validity import ResultWarning
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.verdicts.rows import VerdictRow, list_pair_comparisons, make_pair_row
from dynaplan.analysis.verdicts.table import format_pair_name
from dynaplan.analysis.verdicts.worlds import make_world_row
from dynaplan.experiments.storage.manifest import MANIFEST_FILE_NAME
from dynaplan.experiments.storage.suite_index import get_experiment_directory, read_suite_index


class PartReader:
    """The experiments of the part `name`. `readers` has that of each world that has been started."""

    def __init__(self, name: str, readers: dict[str, ResultReader]) -> None:
        self.name, self.readers = name, readers

    @functools.cached_property
    def comparisons(self) -> dict[str, dict[str, PairComparison]]:
        """The comparison of each agent with options against its baseline, by the pair's name and then by world."""
        comparisons: dict[str, dict[str, PairComparison]] = {}
        for world, reader in self.readers.items():
            for comparison in list_pair_comparisons(reader):
                comparisons.setdefault(format_pair_name(comparison.pair), {})[world] = comparison
        return comparisons

    @functools.cached_property
    def verdict_rows(self) -> list[VerdictRow]:
        """One row for each pair, over all of its worlds."""
        return [make_world_row(name, comparisons) for name, comparisons in self.comparisons.items()]

    def list_world_rows(self) -> list[tuple[str, VerdictRow]]:
        """Return the world and the row of each pair in each of its worlds."""
        return [
            (world, make_pair_row(name, comparison))
            for name, comparisons in self.comparisons.items()
            for world, comparison in comparisons.items()
        ]

    def make_aggregate(self, references: References | None = None) -> Aggregate:
        world_scores = [item for world, reader in self.readers.items() for item in collect_world_scores(reader, world)]
        return Aggregate(world_scores, references)

    @functools.cached_property
    def warnings(self) -> list[ResultWarning]:
        return [
            ResultWarning(*(f"{self.name}/{world}: {text}" for text in warning))
            for world, reader in self.readers.items()
            for warning in list_warnings(reader)
        ]


class SuiteReader:
    """Reads the suite in `directory`. `parts` has each part of which at least one experiment has been started."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.index = directory, read_suite_index(directory)
        self.parts: list[PartReader] = []
        for part, worlds in self.index.parts.items():
            paths = {world: get_experiment_directory(directory, part, world) for world in worlds}
            readers = {
                world: ResultReader(path) for world, path in paths.items() if (path / MANIFEST_FILE_NAME).exists()
            }
            if readers:
                self.parts.append(PartReader(part, readers))

    def list_warnings(self) -> list[ResultWarning]:
        """Return a warning for each part that lacks some of its worlds, followed by those of the experiments."""
        texts = [
            f"{part.name} has not been run in {', '.join(missing_worlds)}."
            for part in self.parts
            if (missing_worlds := [world for world in self.index.parts[part.name] if world not in part.readers])
        ]
        return [ResultWarning(text, text) for text in texts] + [item for part in self.parts for item in part.warnings]
