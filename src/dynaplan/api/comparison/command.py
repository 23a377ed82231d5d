"""`compare`: generates and runs a controlled experiment for a world."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from dynaplan.api.comparison.defaults import compute_template_values, has_environment_goals, list_option_sources
from dynaplan.api.results import Results
from dynaplan.api.running import get_default_directory, prepare_experiment, run
from dynaplan.experiments.configuration.datasets import get_dataset_source
from dynaplan.experiments.configuration.experiment_plan import convert_to_json_value
from dynaplan.settings.base import normalize_key
from dynaplan.settings.experiment import Experiment, parse_experiment, replace_nested_value
from dynaplan.settings.options import DISCOVERY_METHODS
from dynaplan.settings.run import dump_settings
from dynaplan.worlds.loading import load_world

EXPERIMENT_FILE = "experiment.toml"
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("dynaplan.api"), trim_blocks=True, lstrip_blocks=True)


def compare(
    world: Any,
    out: str | Path | None = None,
    *,
    dataset: Any = None,
    seeds: int | None = None,
    set: Mapping[str, Any] | None = None,
    **run_arguments: Any,
) -> Results:
    """Measure whether options help in `world`: to learn one task, to solve new tasks, and to plan.

    It sweeps several option sources, gives every agent the same tuning, and scores them on held-out seeds. Learning one
    task gets a verdict with discovered options, and a second one if the world has predefined options.

    If the environment announces goals, the experiment instead compares frozen agents by their success rate on its
    tasks. `dataset` is `pretraining.dataset`: logged transitions that agents learn from in place of random steps.

    The experiment is written to `experiment.toml` in the directory `out`, where it can be edited and run again.
    `run_arguments` are passed to `run`.
    """
    changes = {**(set or {}), **({} if dataset is None else {"pretraining.dataset": dataset})}
    experiment, output_directory, text = build_comparison(world, out, seeds, changes)
    # Validate first, so that an invalid experiment writes no file. `_plan` keeps a dataset loaded for the run.
    _plan, store = prepare_experiment(experiment, output_directory, None, None)
    store.open_output_directory().write_file(EXPERIMENT_FILE, text.encode())
    return run(experiment, output_directory, **run_arguments)


def build_comparison(
    source: Any, out: str | Path | None, seeds: int | None, changes: Mapping[str, Any]
) -> tuple[Experiment, Path, str]:
    """Return the experiment for the world `source`, its output directory, and its TOML text."""
    minimal_experiment = Experiment(
        world={"source": str(source) if isinstance(source, Path) else source}, agents={"any": {}}
    )
    minimal_experiment = minimal_experiment.copy_with_changes(
        {key: value for key, value in changes.items() if key.startswith(("world.", "pretraining"))}
    )
    world_table, has_dataset = minimal_experiment.world, get_dataset_source(minimal_experiment.pretraining) is not None
    world = load_world(world_table)
    output_directory = Path(out or get_default_directory(world.name, "compare-")).expanduser().absolute()

    engine_name = "tabular" if world.is_tabular else "neural"
    template = _TEMPLATES.get_template("goals.toml" if has_environment_goals(world) else f"{engine_name}.toml")
    is_source_chosen = any(normalize_key(key) in ("options", "options.source", "options.subgoals") for key in changes)
    sources = [] if is_source_chosen else list_option_sources(world)
    text = template.render(
        compute_template_values(world),
        has_dataset=has_dataset,
        discovered_sources=[source for source in sources if source in DISCOVERY_METHODS],
        predefined_sources=[source for source in sources if source not in DISCOVERY_METHODS],
    )
    changes = {f"world.{key}": value for key, value in world_table.items()} | dict(changes)
    if seeds is not None:
        changes["seeds"] = seeds
    experiment = parse_experiment(text, f"compare {world.name}", Path.cwd()).copy_with_changes(changes)
    opening_comment = text.partition("\n\n")[0]
    return experiment, output_directory, f"{opening_comment}\n\n{_format_toml(experiment, output_directory)}"


def _format_toml(experiment: Experiment, output_directory: Path) -> str:
    explicit_fields = [name for name in Experiment.model_fields if name in experiment.model_fields_set]
    tables = {name: dump_settings(getattr(experiment, name)) for name in explicit_fields}
    if (source := get_dataset_source(experiment.pretraining)) is not None:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}>"
        tables = replace_nested_value(tables, ["pretraining", "dataset"], name)
    # The file is written to `output_directory`, but paths and modules must resolve from `experiment.directory`.
    tables["relative_to"] = Path(os.path.relpath(experiment.directory, output_directory.resolve())).as_posix()
    return tomli_w.dumps(convert_to_json_value(tables))
