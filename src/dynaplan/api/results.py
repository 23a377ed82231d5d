"""`Results` and `load`: access to an experiment's results directory."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from dynaplan.analysis.result_reader import ResultReader, TunedVariant
from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.suite_index import is_suite_directory
lazy from dynaplan.analysis.aggregate.scores import collect_world_scores
lazy from dynaplan.analysis.aggregate.summary import Aggregate, References
lazy from dynaplan.analysis.answer.caveats import list_warnings
lazy from dynaplan.analysis.answer.overall import describe_comparisons
lazy from dynaplan.analysis.answer.questions import answer_questions
lazy from dynaplan.analysis.answer.validity import list_validity_warnings
lazy from dynaplan.analysis.claims import evaluate_claim
lazy from dynaplan.analysis.curves import CurveBuilder
lazy from dynaplan.analysis.formatting import describe_claim
lazy from dynaplan.analysis.tasks import TaskResultReader
lazy from dynaplan.analysis.verdicts.table import list_verdict_rows
lazy from dynaplan.api.suites.results import SuiteResults
lazy from dynaplan.api.trained_agents import load_agent, record_gif
lazy from dynaplan.core.agent import Agent
lazy from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
lazy from dynaplan.reports.experiment_report import render_inline_page, write_report
lazy from dynaplan.reports.figures.registry import plot_figure
lazy from dynaplan.reports.plot_context import PlotContext


class Results:
    """The runs in a results directory, as Polars DataFrames, figures and trained agents."""

    def __init__(self, directory: Path, plan: ExperimentPlan | None = None, allow_imports: bool = False) -> None:
        self.directory, self.reader = directory, ResultReader(directory)
        self._plan, self._allow_imports = plan, allow_imports

    @functools.cached_property
    def episodes(self) -> pl.DataFrame:
        """One row per episode of the scored runs."""
        return self.reader.scan_episodes(scored_only=True).collect()

    @functools.cached_property
    def tasks(self) -> pl.DataFrame:
        """One row per task of the scored runs, with its exact regret in a finite world. Empty without tasks."""
        return TaskResultReader(self.reader).build_frame()

    def scan(self) -> pl.LazyFrame:
        """Return a LazyFrame with the columns of `episodes`, which also includes the tuning runs."""
        return self.reader.scan_episodes(scored_only=False)

    @functools.cached_property
    def scores(self) -> pl.DataFrame:
        """One row per agent and seed. A failed run has a null `score` and an `error`."""
        return self.reader.build_score_frame()

    @functools.cached_property
    def backups(self) -> pl.DataFrame:
        """One row per scored run, with its `steps`, its `backups`, and the `fitting_backups` spent on its options."""
        return self.reader.build_backup_frame()

    @functools.cached_property
    def evaluations(self) -> pl.DataFrame:
        """One row per evaluation of a scored run, with its `step`, `greedy_return` and the optimal `best_return`."""
        return self.reader.build_evaluation_frame()

    @property
    def failures(self) -> pl.DataFrame:
        """One row per failed run, with its `agent`, `seed` and `error`."""
        return self.reader.build_failure_frame()

    def summary(self) -> pl.DataFrame:
        """Return one row per agent: its best settings, and its score with a 95% interval from `low` to `high`."""
        return self.reader.build_summary_frame()

    def differences(self) -> pl.DataFrame:
        """Return one row per pair of agents in one world: the difference in score, with its confidence interval."""
        return self.reader.build_difference_frame()

    def aggregate(self, references: References | None = None) -> pl.DataFrame:
        """Return one row per agent over all its `worlds`: the interquartile mean `iqm` of its normalized scores.

        Its 95% interval is from `low` to `high`. An agent with options also has its `probability_of_improvement` over
        its `baseline`. `references` maps each world's name to the two scores that count as 0 and 1. By default they
        come from the agents in that world, so a world with one agent is left out.
        """
        return Aggregate(collect_world_scores(self.reader), references).build_frame()

    def improvements(self) -> pl.DataFrame:
        """Return one row per pair: the `probability` that a run of `agent` beats one of `other`, in shared worlds."""
        return Aggregate(collect_world_scores(self.reader)).build_improvement_frame()

    def normalized_scores(self, references: References | None = None) -> pl.DataFrame:
        """Return one row per run that `aggregate` uses: its `agent`, `world`, `seed`, `score` and `normalized`."""
        return Aggregate(collect_world_scores(self.reader), references).build_score_frame()

    def claims(self) -> pl.DataFrame:
        """Return one row per claim: its `verdict` and, if that is unclear, the estimated `seeds_to_settle` it."""
        curve_builder = CurveBuilder(self.reader)
        evaluations = [evaluate_claim(claim, curve_builder) for claim in self.reader.manifest.claims]
        rows = [
            (
                evaluation.claim.text or describe_claim(evaluation.claim),
                evaluation.verdict,
                *evaluation.difference,
                evaluation.required_seed_count,
            )
            for evaluation in evaluations
        ]
        numeric_columns = dict.fromkeys(["difference", "low", "high", "seeds_to_settle"], pl.Float64)
        return pl.DataFrame(
            rows, schema={"claim": pl.String, "verdict": pl.String, **numeric_columns}, orient="row"
        ).fill_nan(None)

    def answer(self) -> str:
        """Return sentences that state whether options helped, and by how much."""
        return "\n".join(
            [
                *map(str, answer_questions(self.reader)),
                *describe_comparisons(self.reader),
                *(warning.text for warning in list_validity_warnings(self.reader)),
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints: the rows of `verdicts`, the `warnings`, and the rows of the main frames."""
        aggregate = Aggregate(collect_world_scores(self.reader))
        return {
            "title": self.reader.manifest.title,
            "score": self.reader.manifest.score,
            "verdicts": [row.to_dict() for row in list_verdict_rows(self.reader)],
            "warnings": [warning.text for warning in list_warnings(self.reader)],
            "summary": self.summary().to_dicts(),
            "aggregate": aggregate.build_frame().to_dicts() if len(aggregate.worlds) > 1 else [],
            "claims": self.claims().to_dicts(),
            "directory": str(self.directory),
        }

    def plot(
        self,
        name: str = "curves",
        agents: str | Sequence[str] | None = None,
        ax: Any = None,
        *,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        colors: Mapping[str, Any] | Sequence[Any] | None = None,
        smooth: int = 1,
        **options: Any,
    ) -> Any:
        """Draw the report's figure `name` for `agents` on the Matplotlib axes `ax`, and return the axes.

        `labels` and `colors` are dictionaries by agent, or lists in the order of the agents shown. `smooth` is the
        window of a moving average over curves. In `options`, `x` is "episodes" or "steps" for figures over time,
        `zoom=False` shows whole curves, `setting` selects the setting of "sensitivity" and "varied", `references` is as
        in `aggregate`, and `panel` selects one panel by its index. Each world has its own panel, unless `ax` is a
        single axes.
        """
        context = PlotContext(self.reader, agents)
        context.apply_style(labels, colors, smooth)
        return plot_figure(context, name, ax, **options)

    def report(self) -> Path:
        """Write `report.html` from the finished runs, and return its path."""
        return write_report(self.reader)

    def agent(self, label: str, seed: int | None = None) -> Agent:
        """Return the agent `label` as trained with `seed`. The first seed's is stored; any other is retrained."""
        agent = load_agent(self.reader, self._find_entry(label), seed, self._plan, self._allow_imports).agent
        agent.is_standalone = True
        return agent

    def watch(self, label: str, path: str | Path | None = None, seed: int | None = None) -> Path:
        """Write one episode of the trained agent `label` as a GIF, to `path` if given, and return the file's path."""
        tuned_variant, output_directory = self._find_entry(label), self.reader.store.open_output_directory()
        if path:
            output_directory.check_writable(Path(path))
        gif = record_gif(load_agent(self.reader, tuned_variant, seed, self._plan, self._allow_imports))
        if path:
            return output_directory.write_exact_path(Path(path), gif)
        return output_directory.write_file(f"watch-{self.reader.tuned_variants.index(tuned_variant) + 1}.gif", gif)

    def _find_entry(self, label: str) -> TunedVariant:
        tuned_variants = self.reader.find_variants(label)
        if len(tuned_variants) > 1:
            names = "; ".join(tuned_variant.variant.name for tuned_variant in tuned_variants)
            raise InputError(f"'{label}' is varied. Name one of: {names}.")
        return tuned_variants[0]

    def _repr_html_(self) -> str:
        return render_inline_page(self.reader)

    def __repr__(self) -> str:
        return f"Results of {self.reader.manifest.title!r} in {self.directory}\n{self.summary()}"


def load(directory: str | Path, allow_imports: bool = False) -> Results | Any:
    """Open the results in `directory`, which may be incomplete. Those of a suite open as `SuiteResults`.

    Loading runs no user code. Restoring an agent whose experiment references `module:name` imports that module, and
    therefore requires `allow_imports`. Set it only for a directory that you trust.
    """
    directory, open_results = (
        Path(directory).expanduser().absolute(),
        functools.partial(Results, allow_imports=allow_imports),
    )
    return SuiteResults(directory, open_results) if is_suite_directory(directory) else open_results(directory)
