"""Read-only access to a results directory, as data frames and arrays. Loading executes no stored code."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from dynaplan.analysis import statistics
from dynaplan.core import saving
from dynaplan.core.arrays import Arrays, FloatArray
from dynaplan.core.episode_log import INTERRUPTED, TERMINATED
from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.experiments.storage.manifest import Candidate, Variant, VariantSelection
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.experiments.storage.run_files import EPISODE_COLUMNS, LIST_COLUMNS
from dynaplan.experiments.storage.tuning import TuningResults
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.finite.mdp import make_mdp_template
from dynaplan.worlds.finite.world import FiniteWorld
from dynaplan.worlds.loading import build_layout_world
from dynaplan.worlds.world import World

RUNS_PER_BATCH = 500
MAX_CACHED_EPISODES = 10_000_000
"""Maximum number of episodes (200 MB) cached in memory. A report iterates over them several times."""
ASSUMED_EPISODE_LENGTH = 10
"""Steps per episode, used to estimate the episode count of a run with a step budget."""


class TunedVariant(NamedTuple):
    """A variant and the candidate that tuning selected. `candidate` is None until tuning has finished."""

    variant: Variant
    candidate: Candidate | None

    @property
    def world_key(self) -> str:
        """The key of the world of `candidate`, or of the variant's first candidate until tuning has finished."""
        return (self.candidate or self.variant.candidates[0]).world


class ResultReader:
    """Reads the runs in `directory`. `index` has one summary row per run, without the per-episode list columns."""

    def __init__(self, directory: Path) -> None:
        self.store = ResultStore(directory)
        self.manifest = self.store.load_manifest()
        self.index = self.store.read_run_summaries()
        self.tuning = TuningResults(self.manifest, self.index)
        self.tuned_variants = [
            TunedVariant(variant, self.tuning.select_best_candidate(VariantSelection(variant, {})))
            for variant in self.manifest.variants
        ]
        seeds = self.manifest.seeds
        scored_runs = self.index.filter(pl.col("seed").is_between(seeds.start, seeds.stop - 1))
        self._scored_runs_by_key = {key: runs for (key,), runs in scored_runs.partition_by("key", as_dict=True).items()}
        self._finished_runs_by_key = {
            key: runs.filter(pl.col("error").is_null()) for key, runs in self._scored_runs_by_key.items()
        }
        self._worlds: dict[str, World | None] = {}

    def find_variants(self, names: Any = None) -> list[TunedVariant]:
        """Return the variants whose label or full name is in `names`, in that order. None selects all variants."""
        requested_names = [names] if isinstance(names, str) else names
        valid_names = {name for item in self.manifest.variants for name in (item.label, item.name)}
        for name in requested_names or []:
            if name not in valid_names:
                raise InputError(
                    f"There is no agent '{name}' in {self.store.directory}. {format_suggestion(str(name), valid_names)}"
                )
        if requested_names is None:
            return self.tuned_variants
        matches = {
            item.variant.name: item
            for name in requested_names
            for item in self.tuned_variants
            if name in (item.variant.label, item.variant.name)
        }
        return list(matches.values())

    def get_attempted_runs(self, candidate: Candidate | None) -> pl.DataFrame:
        """Return the summary rows of the runs of `candidate` on the scored seeds, including failed runs."""
        return self._scored_runs_by_key.get(candidate.key if candidate else "", self.index.clear())

    def get_finished_runs(self, candidate: Candidate | None) -> pl.DataFrame:
        """Return the summary rows of the successful runs of `candidate` on the scored seeds."""
        return self._finished_runs_by_key.get(candidate.key if candidate else "", self.index.clear())

    def iterate_run_records(self, candidate: Candidate | None, *columns: str) -> Iterator[dict[str, Any]]:
        """Yield each finished run's summary row, with the list `columns` added as arrays.

        Unless the columns are cached, `RUNS_PER_BATCH` runs are read at a time.
        """
        cached = self._cached_list_columns.get(candidate.key if candidate else "")
        for batch in (
            self.get_finished_runs(candidate).iter_slices(RUNS_PER_BATCH)
            if cached is None
            else [self.get_finished_runs(candidate)]
        ):
            list_frame = self._scan_list_columns(batch, columns).collect() if cached is None else cached
            series = {name: list_frame[name].fill_null([]) for name in columns}  # null in runs of an earlier release
            for index, run in enumerate(batch.iter_rows(named=True)):
                yield run | {name: column[index].to_numpy() for name, column in series.items()}

    def load_world(self, candidate: Candidate) -> World | None:
        """Return the world of `candidate`, or None for an environment whose dynamics are not stored."""
        if candidate.world not in self._worlds:
            settings = WorldSettings.model_validate(self.manifest.get_settings(candidate)["world"])
            world: World | None = None
            if settings.layout is not None:
                world = build_layout_world(self.manifest.world_name, settings)
            elif arrays := self.read_arrays("worlds", candidate.world):
                world = FiniteWorld(
                    self.manifest.world_name, settings, saving.unflatten_arrays(make_mdp_template(), arrays)
                )
            self._worlds[candidate.world] = world
        return self._worlds[candidate.world]

    def read_arrays(self, array_directory: str, key: str, seed: int | None = None) -> Arrays:
        return self.store.load_arrays(array_directory, key, seed)

    @functools.cached_property
    def setting_names(self) -> list[str]:
        return list(dict.fromkeys(name for variant in self.manifest.variants for name in variant.candidates[0].values))

    def build_score_frame(self) -> pl.DataFrame:
        column = self.manifest.metric.column
        runs = self._build_label_frame(selected_only=True).join(
            self._get_scored_runs(), on="key", maintain_order="left_right"
        )
        return runs.with_columns(score=pl.col(column)).select("agent", *self.setting_names, "seed", "score", "error")

    def build_backup_frame(self) -> pl.DataFrame:
        return self._get_labeled_finished_runs().select(
            "agent", *self.setting_names, "seed", "steps", "backups", "fitting_backups"
        )

    def build_evaluation_frame(self) -> pl.DataFrame:
        steps = pl.lit(self.manifest.budget.compute_evaluation_steps(), pl.List(pl.Int64))
        return (
            self._scan_list_columns(self._get_labeled_finished_runs(), ("greedy", "best"))
            .filter(pl.col("greedy").list.len() > 0)
            .select("agent", *self.setting_names, "seed", step=steps, greedy_return="greedy", best_return="best")
            .explode("step", "greedy_return", "best_return")
            .collect()
        )

    def build_summary_frame(self) -> pl.DataFrame:
        rows = []
        for tuned_variant in self.tuned_variants:
            runs = self.get_finished_runs(tuned_variant.candidate)
            score, low, high = statistics.estimate_mean(runs[self.manifest.metric.column].to_numpy())
            failure_count = len(self.get_attempted_runs(tuned_variant.candidate)) - len(runs)
            boundary_settings = ", ".join(self.list_boundary_settings(tuned_variant))
            rows.append(
                {
                    "score": score,
                    "low": low,
                    "high": high,
                    "seeds": len(runs),
                    "failed": failure_count,
                    "at_edge": boundary_settings,
                }
            )
        settings = [
            tuned_variant.candidate.values if tuned_variant.candidate else tuned_variant.variant.varied
            for tuned_variant in self.tuned_variants
        ]
        labels = self._build_setting_frame(
            [tuned_variant.variant.label for tuned_variant in self.tuned_variants], settings
        )
        return labels.hstack(pl.DataFrame(rows)).with_columns(pl.col("score", "low", "high").fill_nan(None))

    def list_boundary_settings(self, tuned_variant: TunedVariant) -> list[str]:
        """Return the names of the swept settings whose selected value is at a boundary of the swept range."""
        return [
            boundary.setting for boundary in self.tuning.find_boundaries(VariantSelection(tuned_variant.variant, {}))
        ]

    def get_paired_scores(self, first: TunedVariant, second: TunedVariant) -> tuple[FloatArray, FloatArray]:
        """Return the scores of `first` and `second` on the seeds that both finished, sorted by seed."""
        column = self.manifest.metric.column
        joined = (
            self.get_finished_runs(first.candidate)
            .select("seed", first=column)
            .join(self.get_finished_runs(second.candidate).select("seed", second=column), on="seed")
        )
        return joined.sort("seed")["first"].to_numpy(), joined.sort("seed")["second"].to_numpy()

    def iterate_differences(self) -> Iterator[tuple[str, str, statistics.Estimate, bool]]:
        """Yield (first name, second name, first score minus second score, is significant) for each pair in a world."""
        for first, second in itertools.combinations(self.tuned_variants, 2):
            if first.world_key != second.world_key:
                continue
            scores = self.get_paired_scores(first, second)
            difference = statistics.estimate_difference(*scores)
            yield (
                first.variant.name,
                second.variant.name,
                difference,
                statistics.is_significant(difference, len(scores[0])),
            )

    def build_difference_frame(self) -> pl.DataFrame:
        rows = [(agent, other, *difference) for agent, other, difference, _ in self.iterate_differences()]
        schema = {"agent": pl.String, "other": pl.String} | dict.fromkeys(("difference", "low", "high"), pl.Float64)
        return pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)

    def count_missing_runs(self) -> tuple[int, int]:
        """Return the number of runs not yet attempted and the total number of runs, including tuning runs."""
        required_seeds, attempted_runs = (
            self.tuning.get_required_seeds(),
            set(self.tuning.runs.select("key", "seed").rows()),
        )
        attempted_count = sum((key, seed) in attempted_runs for key, seeds in required_seeds.items() for seed in seeds)
        attempted_count += sum(
            len(self.get_attempted_runs(tuned_variant.candidate)) for tuned_variant in self.tuned_variants
        )
        total_count = sum(map(len, required_seeds.values())) + len(self.tuned_variants) * self.manifest.seed_count
        return total_count - attempted_count, total_count

    def build_failure_frame(self) -> pl.DataFrame:
        failed_runs = pl.concat([self.tuning.runs, self._get_scored_runs()]).filter(pl.col("error").is_not_null())
        return (
            self._build_label_frame(selected_only=False)
            .join(failed_runs, on="key")
            .select("agent", *self.setting_names, "seed", "error")
        )

    def scan_episodes(self, scored_only: bool) -> pl.LazyFrame:
        """Return one row per episode. Unless `scored_only`, include the tuning runs and a Boolean column `tuning`."""
        runs = self._get_scored_runs() if scored_only else pl.concat([self.tuning.runs, self._get_scored_runs()])
        runs = self._build_label_frame(scored_only).join(
            runs.filter(pl.col("error").is_null()), on="key", maintain_order="left_right"
        )
        frames = [
            self._explode_episodes(
                self._scan_list_columns(batch, tuple(EPISODE_COLUMNS)).with_columns(first_episode=0), scored_only
            )
            for batch in list(runs.iter_slices(RUNS_PER_BATCH)) or [runs]
        ]
        return pl.concat(frames, parallel=False)

    def build_episode_frame(self, runs: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that `scan_episodes` would give for parts of `runs` that are not stored yet.

        `runs` has `key`, `seed`, `random_episodes`, the `EPISODE_COLUMNS`, and the index of their `first_episode`.
        """
        labeled_runs = runs.join(self._build_label_frame(selected_only=False), on="key", maintain_order="left_right")
        return self._explode_episodes(labeled_runs.lazy(), scored_only=False).collect()

    def _explode_episodes(self, runs: pl.LazyFrame, scored_only: bool) -> pl.LazyFrame:
        tuning_columns = [] if scored_only else [(pl.col("seed") >= self.manifest.tuning_seeds.start).alias("tuning")]
        scored_episode = pl.col("episode") - pl.col("random_episodes")
        return (
            runs.with_columns(
                every=pl.col("key").replace_strict(self._episodes_per_task, return_dtype=pl.Int64),
                episode=pl.int_ranges("first_episode", pl.col("first_episode") + pl.col("length").list.len()),
            )
            .explode("episode", *EPISODE_COLUMNS)
            .select(
                "agent",
                *self.setting_names,
                "seed",
                "episode",
                "length",
                "return",
                pl.col("goal").replace(-1, None),
                pl.when(scored_episode >= 0).then(scored_episode // pl.col("every")).alias("task"),
                (scored_episode < 0).alias("random"),
                (pl.col("ending") == TERMINATED).alias("terminated"),
                (pl.col("ending") == INTERRUPTED).alias("cut_short"),
                *tuning_columns,
            )
        )

    @functools.cached_property
    def _episodes_per_task(self) -> dict[str, int | None]:
        """The number of episodes per task by candidate key, with None for a world without tasks."""
        candidates = [candidate for variant in self.manifest.variants for candidate in variant.candidates]
        task_tables = {
            candidate.key: self.manifest.tables[candidate.tables["world"]].get("tasks") for candidate in candidates
        }
        return {key: table and table["every"] for key, table in task_tables.items()}

    @functools.cached_property
    def _cached_list_columns(self) -> dict[str, pl.DataFrame]:
        """List columns of the finished runs by candidate key. Empty if they may exceed `MAX_CACHED_EPISODES`."""
        runs, budget = pl.concat([self.index.clear(), *self._finished_runs_by_key.values()]), self.manifest.budget
        if len(runs) * (budget.episodes or (budget.steps or 0) / ASSUMED_EPISODE_LENGTH) > MAX_CACHED_EPISODES:
            return {}
        list_frame = self._scan_list_columns(runs, tuple(LIST_COLUMNS)).collect()
        first_rows = itertools.accumulate(map(len, self._finished_runs_by_key.values()), initial=0)
        return {
            key: list_frame.slice(first_row, len(key_runs))
            for (key, key_runs), first_row in zip(self._finished_runs_by_key.items(), first_rows, strict=False)
        }

    def _scan_list_columns(self, runs: pl.DataFrame, columns: tuple[str, ...]) -> pl.LazyFrame:
        files = runs["file"].unique().sort().to_list()
        stored_runs = self.store.scan_runs(files)
        stored_runs = stored_runs.filter(pl.col("key").is_in(runs["key"].unique().to_list())).select(
            "key", "seed", "file", *columns
        )
        return runs.lazy().join(stored_runs, on=["key", "seed", "file"], maintain_order="left")

    def _get_labeled_finished_runs(self) -> pl.DataFrame:
        """Return the finished scored runs of each selected candidate, with columns for its label and settings."""
        finished_runs = self._get_scored_runs().filter(pl.col("error").is_null())
        return self._build_label_frame(selected_only=True).join(finished_runs, on="key", maintain_order="left_right")

    def _get_scored_runs(self) -> pl.DataFrame:
        return pl.concat([self.index.clear(), *self._scored_runs_by_key.values()])

    def _build_label_frame(self, selected_only: bool) -> pl.DataFrame:
        pairs = [
            (tuned_variant.variant.label, candidate)
            for tuned_variant in self.tuned_variants
            for candidate in (
                filter(None, [tuned_variant.candidate]) if selected_only else tuned_variant.variant.candidates
            )
        ]
        labels = self._build_setting_frame([label for label, _ in pairs], [candidate.values for _, candidate in pairs])
        return labels.with_columns(key=pl.Series([candidate.key for _, candidate in pairs], dtype=pl.String))

    def _build_setting_frame(self, labels: list[str], settings: list[dict[str, Any]]) -> pl.DataFrame:
        """Return a frame with an `agent` column of `labels`, and one column per swept or varied setting."""
        columns = {"agent": pl.Series(labels, dtype=pl.String)}
        for name in self.setting_names:
            value_types = {
                type(item.values[name])
                for variant in self.manifest.variants
                for item in variant.candidates
                if name in item.values
            }
            dtype = (
                pl.Boolean
                if value_types == {bool}
                else pl.Int64
                if value_types == {int}
                else pl.Float64
                if value_types <= {int, float}
                else pl.String
            )
            values = [item.get(name) for item in settings]
            columns[name] = pl.Series(
                [str(value) if dtype is pl.String and value is not None else value for value in values],
                dtype=dtype,
                strict=False,
            )
        return pl.DataFrame(columns)
