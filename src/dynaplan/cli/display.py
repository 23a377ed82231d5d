"""Terminal output of progress and results. A failing stream stops neither the runs nor the report."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich import box, filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table as RichTable

from dynaplan.analysis.aggregate.scores import collect_world_scores
from dynaplan.analysis.aggregate.summary import Aggregate
from dynaplan.analysis.answer.caveats import list_warnings
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.formatting import summarize_claims
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.statistics import MIN_SEED_COUNT
from dynaplan.analysis.verdicts.table import MAX_ROW_COUNT, list_verdict_rows
from dynaplan.api.comparison.command import EXPERIMENT_FILE
from dynaplan.api.results import Results
from dynaplan.cli.errors import EXIT_FAILURE, exit_with_message
from dynaplan.cli.figure_worker import start_figure_worker
from dynaplan.cli.verdicts import make_narrow_console, print_json, print_verdicts, print_wrapped, reserve_stdout
from dynaplan.core.errors import RunFailedError
from dynaplan.core.system.streams import suppress_stream_errors
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.experiments.execution.cost_estimates import CostEstimate, estimate_costs
from dynaplan.experiments.execution.runner import StageProgressCallback
from dynaplan.experiments.execution.workers.pools import get_default_worker_count
from dynaplan.experiments.storage.output_directory import OutputDirectory
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.reports.tables import score_tables, world_tables
from dynaplan.reports.tables.table import ReportTable
lazy from dynaplan.api.suites.results import SuiteResults
lazy from dynaplan.reports.experiment_report import write_report
lazy from dynaplan.reports.suite_report import build_part_score_table

_NON_TERMINAL_WIDTH = 200
"""The console width for a log or a pipe, which is large enough that no table wraps."""


def make_console() -> Console:
    """Return a console for standard output that does not interpret user labels as markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.file.isatty():
        console.width = _NON_TERMINAL_WIDTH
    return console


@contextmanager
def show_progress_bar() -> Iterator[StageProgressCallback]:
    """Yield a callback that takes a stage and its completed fraction, and shows them on standard error.

    The bars are erased at the end, and are not written to a file or a pipe.
    """
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        transient=True,
        disable=not console.is_interactive,
        speed_estimate_period=3600,
        refresh_per_second=2,
    )
    task_ids: dict[str, TaskID] = {}
    with ExitStack() as exit_stack:

        def update_progress(stage: str, fraction: float) -> None:
            if not task_ids and not bar.disable:  # start lazily, so that an input error is the only output
                exit_stack.enter_context(bar)
            if stage not in task_ids:
                task_ids[stage] = bar.add_task(stage, total=1000)
            bar.update(task_ids[stage], completed=round(1000 * fraction, 3))

        yield update_progress


@suppress_stream_errors()
def run_and_show_results(
    start_run: Callable[[StageProgressCallback], Results], with_report: bool, workers: int | None, as_json: bool
) -> None:
    """Call `start_run` with a progress callback and show its results. Exit with EXIT_FAILURE if any run failed."""
    failure = None
    with reserve_stdout(as_json), show_progress_bar() as update_progress:
        try:
            results = start_run(update_progress)
        except RunFailedError as error:
            results, failure = error.results, error
    with start_figure_worker(workers if with_report else 1) as figure_worker:
        show_results(results, with_report, as_json, figure_worker)
    if failure:
        exit_with_message(EXIT_FAILURE, f"Error: {failure}")


@suppress_stream_errors()
def show_results(
    results: Results | SuiteResults, with_report: bool, as_json: bool, figure_worker: Executor | None = None
) -> None:
    """Print the verdicts, as JSON if `as_json`. If `with_report`, also judge the claims and write the report."""
    if not isinstance(results, Results):
        show_suite_results(results, with_report, as_json)
        return
    experiment_path = OutputDirectory(results.directory).find_file(EXPERIMENT_FILE)
    if as_json:
        report_path = write_report(results.reader, figure_worker) if with_report else None
        print_json(results.to_dict() | _format_paths(experiment=experiment_path, report=report_path))
        return

    console, rows = make_narrow_console(), list_verdict_rows(results.reader)
    if not rows:  # no agent with options has a baseline
        print_table(console, _build_score_table(results.reader))
    print_verdicts(rows, list_warnings(results.reader))
    if results.reader.manifest.claims and results.reader.manifest.seed_count < MIN_SEED_COUNT:
        print_wrapped(console, f"No claim is judged with fewer than {MIN_SEED_COUNT} seeds.")
    elif with_report:  # evaluating claims reads every episode, so --no-report skips it
        for sentence in summarize_claims(results.claims().select("claim", "verdict").rows()):
            print_wrapped(console, sentence)
    if experiment_path:
        console.print(f"Experiment: {format_path(experiment_path)}", soft_wrap=True)
    if with_report:
        console.print(f"Report: {format_path(write_report(results.reader, figure_worker))}", soft_wrap=True)
    else:
        console.print(f"Results: {format_path(results.directory)}", soft_wrap=True)


def show_suite_results(results: SuiteResults, with_report: bool, as_json: bool) -> None:
    """Print the verdicts of each part, or its scores if it has no pair. If `with_report`, also write the report."""
    if as_json:
        print_json(results.to_dict() | _format_paths(report=results.report() if with_report else None))
        return
    console, parts = make_narrow_console(), results.reader.parts
    rows = [row for part in parts for row in part.verdict_rows]
    print_verdicts(rows, results.reader.list_warnings(), [part.name for part in parts for _ in part.verdict_rows])
    for part in (part for part in parts if not part.verdict_rows):
        console.print(part.name, style="bold")
        print_table(console, build_part_score_table(part))
    label, path = ("Report", results.report()) if with_report else ("Results", results.directory)
    console.print(f"{label}: {format_path(path)}", soft_wrap=True)


def _build_score_table(reader: ResultReader) -> ReportTable:
    """Return each agent's score, or its aggregate if the experiment has more rows than fit and several worlds."""
    aggregate = Aggregate(collect_world_scores(reader))
    if len(aggregate.worlds) > 1 and len(aggregate.agents) > 1 and len(reader.tuned_variants) > MAX_ROW_COUNT:
        return world_tables.build_aggregate_tables(aggregate)[0]
    return score_tables.build_summary_table(CurveBuilder(reader), is_brief=True)


def _format_paths(**paths: Path | None) -> dict[str, Any]:
    return {name: path and str(path) for name, path in paths.items()}


def print_table(console: Console, report_table: ReportTable) -> None:
    table = RichTable(box=box.SIMPLE_HEAD)
    for index, name in enumerate(report_table.columns):
        table.add_column(name, justify="right" if report_table.is_numeric(index) else "left", overflow="fold")
    for row in report_table.format_cells():
        table.add_row(*row)
    console.print(table)


def show_forecast(plan: ExperimentPlan, store: ResultStore, workers: int | None, as_json: bool) -> None:
    """Print the run counts of `plan`, and the estimated time and disk space of those not yet in `store`."""
    with reserve_stdout(as_json):  # an estimate times a few steps of the user's code
        estimates = estimate_costs(plan, store)
    show_estimates(estimates, store.directory, plan.uses_jax, workers, as_json)


def show_estimates(
    estimates: list[CostEstimate], directory: Path, uses_jax: bool, workers: int | None, as_json: bool
) -> None:
    """Print a row for each of `estimates`, and their total for the results in `directory`."""
    run_count = sum(estimate.run_count for estimate in estimates)
    pending_count = run_count - sum(estimate.finished_count for estimate in estimates)
    workers = workers or get_default_worker_count(uses_jax)
    seconds = sum(estimate.seconds for estimate in estimates) / max(1, min(workers, pending_count))
    disk_bytes = sum(estimate.disk_bytes for estimate in estimates)
    if as_json:
        counts = {"runs": run_count, "pending_runs": pending_count, "workers": workers}
        print_json(counts | {"seconds": seconds, "disk_bytes": int(disk_bytes), "directory": str(directory)})
        return

    console = make_console()
    table = RichTable("", "runs", "done", "time on one core", "disk", box=box.SIMPLE_HEAD)
    for estimate in estimates:
        table.add_row(
            estimate.name,
            f"{estimate.run_count:,}",
            f"{estimate.finished_count:,}",
            _format_duration(estimate.seconds),
            _format_size(estimate.disk_bytes),
        )
    console.print(table)
    console.print(
        f"{pending_count:,} of {run_count:,} runs to do: about {_format_duration(seconds)} on {workers} workers, "
        f"and {_format_size(disk_bytes)} in {format_path(directory)}.",
        soft_wrap=True,
    )


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _format_size(byte_count: float) -> str:
    return filesize.decimal(int(byte_count))


def format_path(path: os.PathLike[str]) -> str:
    """Return `path` relative to the working directory if it is inside it, and otherwise unchanged."""
    relative_path = os.path.relpath(path)
    return os.fspath(path) if relative_path.startswith("..") else relative_path
