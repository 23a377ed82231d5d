"""The output of `dynaplan plan` and of the planning studies."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dynaplan.analysis.planning import many_goals as analysis
from dynaplan.api import planning
from dynaplan.api.planning_studies import StudyResults
from dynaplan.api.running import get_default_directory
from dynaplan.cli.display import format_path, make_console, print_table, show_progress_bar
from dynaplan.cli.verdicts import reserve_stdout
from dynaplan.core.errors import InputError
from dynaplan.core.system.streams import suppress_stream_errors
from dynaplan.reports.planning import pages, tables
from dynaplan.settings.experiment import replace_nested_value


@suppress_stream_errors()
def plan_and_show_results(
    world: str, goals: int, seed: int, overrides: dict[str, Any], out: Path | None, as_json: bool, with_report: bool
) -> None:
    """Run `dynaplan plan`. The dotted keys of `overrides` are in `[options]` or `[world]`; `world.` is optional."""
    settings: dict[str, Any] = {"world": {}, "options": {}}
    for key, value in overrides.items():
        key_path = key.split(".")
        if key_path == ["options"]:
            key_path.append("source")
        settings = replace_nested_value(
            settings, key_path if key_path[0] in settings and len(key_path) > 1 else ["world", *key_path], value
        )
    for key in sorted(settings["world"].keys() & {"source", "world", "goals", "seed", "options", "progress"}):
        raise InputError(f"--set {key} is not a setting of the world here. See 'dynaplan plan --help'.")
    output_directory = (out or get_default_directory(world, "plan-")).expanduser()
    if with_report:
        pages.check_output_directory(output_directory)

    with reserve_stdout(as_json), show_progress_bar() as progress:
        results = planning.plan(
            world, goals, options=settings["options"], seed=seed, progress=progress, **settings["world"]
        )
    if as_json:
        report = {"report": str(results.report(output_directory))} if with_report else {}
        click.echo(json.dumps(results.to_dict() | report))
        return
    console, table = make_console(), tables.build_planner_table(results.measurements)
    for sentence in analysis.describe_planner_comparison(results.measurements):
        console.print(sentence, soft_wrap=True)
    print_table(console, table)
    console.print(table.caption, soft_wrap=True)
    if with_report:
        console.print(f"Report: {format_path(results.report(output_directory))}", soft_wrap=True)


@suppress_stream_errors()
def run_and_show_study(start_run: Callable[[planning.ProgressCallback], StudyResults], with_report: bool) -> None:
    with show_progress_bar() as progress:
        results = start_run(progress)
    console = make_console()
    console.print(results.answer(), soft_wrap=True)
    for table in (tables.build_study_claim_table(results.measurements), tables.build_plan_table(results.measurements)):
        if table.rows:
            print_table(console, table)
    if with_report:
        console.print(f"Report: {format_path(results.report())}", soft_wrap=True)
