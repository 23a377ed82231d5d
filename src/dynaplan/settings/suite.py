"""The schema of a suite: an experiment file with `[parts]`, which expands to one experiment for each part and world."""

import fnmatch
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.settings.base import Settings, normalize_key, read_text, validate_settings
from dynaplan.settings.experiment import Experiment, read_shipped_files, replace_nested_value, validate_experiment

NAME_PATTERN = re.compile(r"\w[\w.+-]{0,99}")
"""The names of parts and worlds, which become directory names."""
_EXCLUSIVE_KEYS = [{"steps", "episodes"}, {"random_steps", "random_episodes"}, {"source", "layout"}]
"""An inner table that sets one key of such a pair removes the other from the outer tables."""


class SuitePart(Settings):
    """Further keys are those of an experiment, and apply to each world of the part."""

    model_config = ConfigDict(extra="allow")

    worlds: Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=200)]
    """One table for each world, with any keys of an experiment. `world.source` is by default the table's name. Its
    `sweep` replaces the values of those settings in every agent that sweeps them."""


class Suite(Settings):
    """Further keys are those of an experiment, and apply to each world of each part."""

    model_config = ConfigDict(extra="allow")

    title: str = ""
    """The report's heading."""
    description: str = ""
    """A paragraph under it."""
    parts: Annotated[dict[str, SuitePart], Field(min_length=1, max_length=100)]
    """One table for each part: agents and a score, over several worlds."""
    only: str | Annotated[list[str], Field(min_length=1)] = ""
    """Run only the experiments whose name, `PART/WORLD`, starts with this pattern or with one of these. `*` matches
    any text."""


class SuiteExperiment(NamedTuple):
    part: str
    world: str
    experiment: Experiment


class SuiteSource(NamedTuple):
    """The unvalidated tables of a suite, its name for error messages, and the directory of its relative paths."""

    tables: dict[str, Any]
    origin: str
    directory: Path


def read_suite_source(source: Any) -> SuiteSource | None:
    """Return the suite in `source` (a study name, a path or a mapping), or None if it is something else."""
    origin, directory = "suite", Path.cwd()
    if isinstance(source, str | Path):
        if Path(source).is_file():
            text, origin, directory = read_text(Path(source)), str(source), Path(source).resolve().parent
        else:
            origin = str(source).lower()
            text = read_shipped_files("studies").get(origin, "")
        try:
            source = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError):  # `parse_experiment` reports the error
            return None
    if isinstance(source, Mapping) and "parts" in map(normalize_key, source):
        return SuiteSource(dict(source), origin, directory)
    return None


def expand_suite(source: SuiteSource, changes: Mapping[str, Any]) -> tuple[Suite, list[SuiteExperiment]]:
    """Return the suite, and the experiments that its `only` selects.

    `changes` maps dotted keys to values. A key of `Suite` changes the file, and `agents.LABEL` with a new label adds an
    agent to every part. Any other key overrides each experiment, or each that has the agent that it names.
    """
    try:
        return _expand_suite(source, changes)
    except InputError as error:
        message = str(error)
        raise InputError(message if message.startswith(source.origin) else f"{source.origin}: {message}") from None


def _expand_suite(source: SuiteSource, changes: Mapping[str, Any]) -> tuple[Suite, list[SuiteExperiment]]:
    tables, overrides = source.tables, {}
    for key, value in changes.items():
        if normalize_key(key.partition(".")[0]) in Suite.model_fields:
            tables = replace_nested_value(tables, key.split("."), value)
        else:
            overrides[key] = value
    suite = validate_settings(Suite, tables)
    tables_by_name = dict(_iterate_experiment_tables(suite))
    labels = {label for tables in tables_by_name.values() for label in tables["agents"]}
    new_agents: dict[str, Any] = {}
    for key in [key for key in overrides if key.startswith("agents.") and not _is_agent_key(key, labels)]:
        new_agents = replace_nested_value(new_agents, key.split(".")[1:], overrides.pop(key))

    experiments = []
    for part, world in _select_experiments(list(tables_by_name), suite.only):
        tables = _merge_nested_tables(tables_by_name[part, world], {"agents": new_agents})
        experiment = validate_experiment(tables, f"{source.origin}, {part}/{world}", source.directory)
        experiment = experiment.copy_with_changes(
            {
                key: value
                for key, value in overrides.items()
                if not key.startswith("agents.") or _is_agent_key(key, experiment.agents)
            }
        )
        if experiment.questions:
            raise InputError(f"{part}/{world} cannot have questions = true. Use 'dynaplan compare' for that world.")
        experiments.append(SuiteExperiment(part, world, experiment))
    return suite, experiments


def _iterate_experiment_tables(suite: Suite) -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
    """Yield the part and world of each experiment, and its tables: the world's over the part's over the suite's."""
    _check_names(suite.parts, "parts")
    for part_name, part in suite.parts.items():
        _check_names(part.worlds, f"parts.{part_name}.worlds")
        for world_name, world_table in part.worlds.items():
            tables: dict[str, Any] = {
                "title": f"{part_name}: {world_name}",
                "world": {"source": world_name},
                "agents": {},
            }
            for layer in (suite.model_extra or {}, part.model_extra or {}, world_table):
                tables = _merge_nested_tables(tables, layer)
            if not isinstance(agents := tables["agents"], Mapping):
                raise InputError(f"{part_name}/{world_name}: agents must be a table; got {agents!r}.")
            if (sweep_key := _find_key(tables, "sweep")) in tables:
                tables["agents"] = _replace_sweeps(agents, tables.pop(sweep_key), f"{part_name}/{world_name}: sweep")
            yield (part_name, world_name), tables


def _check_names(names: Mapping[str, Any], key_path: str) -> None:
    for name in names:
        if not NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"{key_path} has the name {name!r}, which cannot be a directory's. Use letters, digits, '-' and '.', "
                "and give a world's path or module as its world.source."
            )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"{key_path} has names that differ only in letter case: {', '.join(names)}. Rename one.")


def _merge_nested_tables(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Return `outer` updated with `inner`, at every depth. Keys match after `normalize_key`."""
    inner_keys = {normalize_key(key) for key in inner}
    removed_keys = {key for pair in _EXCLUSIVE_KEYS if pair & inner_keys for key in pair - inner_keys}
    merged = {key: value for key, value in outer.items() if normalize_key(key) not in removed_keys}
    for inner_key, value in inner.items():
        key = _find_key(outer, inner_key)
        is_nested = isinstance(value, Mapping) and isinstance(outer.get(key), Mapping)
        merged[key] = _merge_nested_tables(outer[key], value) if is_nested else value
    return merged


def _replace_sweeps(agents: Mapping[str, Any], sweep: Any, key_path: str) -> dict[str, Any]:
    """Return `agents` with the values in `sweep` in place of their own, for each setting that they sweep."""
    if not isinstance(sweep, Mapping):
        raise InputError(f"{key_path} must name settings, as in sweep.initial_value = [-100, 0]; got {sweep!r}.")
    agents = dict(agents)
    for setting, values in sweep.items():
        labels = [
            label
            for label, table in agents.items()
            if isinstance(table, Mapping)
            and isinstance(own_sweep := table.get(_find_key(table, "sweep")), Mapping)
            and _find_key(own_sweep, setting) in own_sweep
        ]
        if not labels:
            raise InputError(f"{key_path}.{setting} would be ignored: no agent sweeps it. Remove it.")
        for label in labels:
            agents[label] = _merge_nested_tables(agents[label], {"sweep": {setting: values}})
    return agents


def _select_experiments(names: list[tuple[str, str]], only: str | list[str]) -> list[tuple[str, str]]:
    selected_names = set()
    for pattern in [only] if isinstance(only, str) else only:
        matches = {name for name in names if fnmatch.fnmatchcase("/".join(name).lower(), f"{pattern.lower()}*")}
        if not matches:
            choices = dict.fromkeys([*(part for part, _ in names), *map("/".join, names)])
            raise InputError(f"only = '{pattern}' matches no PART/WORLD. {format_suggestion(pattern, choices)}")
        selected_names |= matches
    return [name for name in names if name in selected_names]


def _is_agent_key(key: str, labels: Iterable[str]) -> bool:
    """Return whether the dotted `key` is in the table of one of the agents `labels`."""
    return any(f"{key}.".startswith(f"agents.{label}.") for label in labels)


def _find_key(table: Mapping[str, Any], key: str) -> str:
    """Return the key of `table` that equals `key` after `normalize_key`, or else `key`."""
    return next((existing for existing in table if normalize_key(existing) == normalize_key(key)), key)
