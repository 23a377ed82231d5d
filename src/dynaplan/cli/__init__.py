"""The command line. Heavy modules are imported lazily, so that `--help` is fast."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dynaplan import __version__
from dynaplan.cli.errors import ErrorHandlingGroup
from dynaplan.cli.verdicts import print_json, reserve_stdout
lazy from dynaplan.api import running, solving
lazy from dynaplan.api.comparison import command as comparison
lazy from dynaplan.api.reference import read_study_text
lazy from dynaplan.api.results import load
lazy from dynaplan.api.suites import running as suites
lazy from dynaplan.cli.display import run_and_show_results, show_estimates, show_forecast, show_results
lazy from dynaplan.cli.figure_worker import start_figure_worker
lazy from dynaplan.cli.listing import show_reference
lazy from dynaplan.cli.planning import plan_and_show_results, run_and_show_study
lazy from dynaplan.settings.experiment import parse_assignments, replace_nested_value
lazy from dynaplan.settings.planning_study import read_planning_study_tables, validate_planning_study
lazy from dynaplan.settings.suite import read_suite_source

_SET_OPTION = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting, as in world.slip=0.1."
)
_JSON_OPTION = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")


def _add_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `run` and `compare` share."""
    for option in (
        _JSON_OPTION,
        click.option("--no-report", is_flag=True, help="Skip the report."),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
        click.option(
            "--workers",
            type=click.IntRange(1, 4096),
            metavar="N",
            help="Processes to use. By default, one for each core, or for each GPU in a neural experiment.",
        ),
        _SET_OPTION,
        click.option("--seeds", type=int, metavar="N", help="Scored runs of each agent."),
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="The results directory. By default, one under runs/.",
        ),
    ):
        command = option(command)
    return command


@click.group(cls=ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dynaplan")
def main() -> None:
    """Does planning with options help on your problem, and by how much?"""
    # Use one XLA thread, as on a worker. This must precede the import of a user's JAX world, which may start XLA.
    os.environ.setdefault("PJRT_NPROC", "1")


@main.command()
@click.argument("experiment")
@_add_run_options
@click.option("--dry-run", is_flag=True, help="Show the runs, what is done, and estimates of time and disk.")
def run(
    experiment: str,
    out: Path | None,
    seeds: int | None,
    assignments: tuple[str, ...],
    dry_run: bool,
    no_report: bool,
    as_json: bool,
    **execution_options: Any,
) -> None:
    """Execute the missing runs of a study or an experiment file, and print the verdicts."""

    def start_run(progress: Callable[[str, float], None]) -> Any:
        return running.run(
            experiment, out, seeds=seeds, set=overrides, report=False, progress=progress, **execution_options
        )

    overrides = parse_assignments(assignments)
    if (study_tables := read_planning_study_tables(experiment)) is not None:
        if dry_run:
            plan_count = len(validate_planning_study(study_tables, overrides, experiment).plans)
            click.echo(json.dumps({"plans": plan_count}) if as_json else f"{plan_count} plans to do, in a few seconds.")
        elif as_json:
            with reserve_stdout():
                study = start_run(lambda stage, fraction: None)
            frames = {"plans": study.summary().to_dicts(), "claims": study.claims().to_dicts()}
            print_json(frames | {"report": None if no_report else str(study.report().absolute())})
        else:
            run_and_show_study(start_run, not no_report)
    elif dry_run and (suite_source := read_suite_source(experiment)):
        with reserve_stdout(as_json):
            suite = running.prepare_suite(suite_source, out, seeds, overrides)
            estimates = suites.estimate_suite_costs(suite)
        uses_jax = any(item.plan.uses_jax for item in suite.experiments)
        show_estimates(estimates, suite.directory, uses_jax, execution_options["workers"], as_json)
    elif dry_run:
        with reserve_stdout(as_json):
            experiment_plan, store = running.prepare_experiment(experiment, out, seeds, overrides)
        show_forecast(experiment_plan, store, execution_options["workers"], as_json)
    else:
        run_and_show_results(start_run, not no_report, execution_options["workers"], as_json)


@main.command()
@click.argument("world")
@click.option("--dataset", metavar="FILE", help="Logged transitions to pretrain on: .npz, Parquet, CSV or a Minari id.")
@_add_run_options
def compare(
    world: str,
    dataset: str | None,
    out: Path | None,
    seeds: int | None,
    assignments: tuple[str, ...],
    no_report: bool,
    as_json: bool,
    **execution_options: Any,
) -> None:
    """Tune and compare all agents on a world, with no file to write.

    WORLD is a shipped world, a map or board file, or a Gymnasium id.
    """

    overrides = ({} if dataset is None else {"pretraining.dataset": dataset}) | parse_assignments(assignments)
    run_and_show_results(
        lambda progress: comparison.compare(
            world, out, seeds=seeds, set=overrides, report=False, progress=progress, **execution_options
        ),
        not no_report,
        execution_options["workers"],
        as_json,
    )


@main.command()
@click.argument("directory", metavar="DIR")
@_JSON_OPTION
def report(directory: str, as_json: bool) -> None:
    """Print the verdicts of the finished runs, and rebuild the report."""

    # The worker starts before the lazy imports below resolve, so that both processes import in parallel.
    with start_figure_worker() as figure_worker:
        show_results(load(directory), with_report=True, as_json=as_json, figure_worker=figure_worker)


@main.command()
@click.argument("world")
@click.option("--gamma", type=float, metavar="G", help="The discount, up to 1. By default, the world's.")
@_JSON_OPTION
@_SET_OPTION
def solve(world: str, gamma: float | None, as_json: bool, assignments: tuple[str, ...]) -> None:
    """Find the exact optimum of a finite world."""

    world_settings: dict[str, Any] = {"source": world} | ({} if gamma is None else {"gamma": gamma})
    for key, value in parse_assignments(assignments).items():
        world_settings = replace_nested_value(world_settings, key.removeprefix("world.").split("."), value)
    with reserve_stdout(as_json):
        solution = solving.solve(world_settings.pop("source"), **world_settings)
    names = ("states", "gamma", "start_value", "episode_limit", "best_return")
    if as_json:
        click.echo(json.dumps({name: getattr(solution, name) for name in names}))
    else:
        for name in names:  # printed incrementally, since `best_return` is the slowest
            click.echo(f"{name:<14} {getattr(solution, name):.9g}")


@main.command()
@click.argument("world")
@click.option("--goals", type=int, default=100, metavar="N", help="The number of random goals. By default, 100.")
@click.option("--seed", type=int, default=0, metavar="N", help="The seed of the goals, their starts and the slips.")
@click.option("--gamma", type=float, metavar="G", help="The discount, up to 1. By default, the world's.")
@_SET_OPTION
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="The report's directory. By default, one under runs/."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON. A report is then written only with --out.")
@click.option("--no-report", is_flag=True, help="Skip the report.")
def plan(
    world: str,
    goals: int,
    seed: int,
    gamma: float | None,
    assignments: tuple[str, ...],
    out: Path | None,
    as_json: bool,
    no_report: bool,
) -> None:
    """Plan for many goals, with options and without, and see when options pay.

    WORLD is a shipped world, a map, or any world whose dynamics are known. The options are landmarks, unless
    --set options.source=NAME chooses others.
    """

    overrides = ({} if gamma is None else {"gamma": gamma}) | parse_assignments(assignments)
    with_report = not no_report and (out is not None or not as_json)
    plan_and_show_results(world, goals, seed, overrides, out, as_json, with_report)


@main.command()
@click.argument("directory", metavar="DIR")
@click.option("--agent", "label", required=True, metavar="LABEL", help="The agent to watch.")
@click.option("--seed", type=click.IntRange(0, 2**31), metavar="N", help="By default, the first scored seed.")
@click.option(
    "--out", type=click.Path(path_type=Path, dir_okay=False), metavar="FILE", help="By default, a GIF in DIR."
)
@click.option(
    "--allow-imports",
    is_flag=True,
    help="Import the modules that the experiment named. Only for directories that you trust.",
)
def watch(directory: str, label: str, seed: int | None, out: Path | None, allow_imports: bool) -> None:
    """Save a trained agent's episode as a GIF."""

    click.echo(load(directory, allow_imports).watch(label, out, seed))


@main.command(name="list")
def list_reference() -> None:
    """Show the studies, worlds, agents and their settings."""

    show_reference()


@main.command()
@click.argument("study")
def new(study: str) -> None:
    """Print a commented experiment file to start from."""

    click.echo(read_study_text(study).encode(), nl=False)
