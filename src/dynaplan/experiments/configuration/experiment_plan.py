"""Expansion of an experiment into its run configurations. All validation happens here, before any run starts."""

import functools
import itertools
import platform
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.experiments.configuration import datasets, keys, run_configs
from dynaplan.experiments.configuration.ablations import add_ablations, record_ablations
from dynaplan.experiments.configuration.budgets import resolve_budget_and_score
from dynaplan.experiments.configuration.costs import check_memory
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.configuration.search_spaces import (
    SearchSpace,
    check_experiment_size,
    iterate_combinations,
    make_cache_key,
    read_search_space,
)
from dynaplan.experiments.storage.manifest import Candidate, Manifest, Variant, iterate_comparisons
from dynaplan.settings.base import normalize_key
from dynaplan.settings.experiment import Claim, Experiment, replace_nested_value
from dynaplan.settings.options import OptionSettings
from dynaplan.settings.pretraining import PretrainingSettings
from dynaplan.settings.run import RunSettings, dump_settings
from dynaplan.user_code.dependencies import collect_dependencies, list_unrecorded_imports
from dynaplan.user_code.modules import set_import_directories
from dynaplan.user_code.recording.inputs import Dependencies
from dynaplan.user_code.recording.recorder import DependencyRecorder
from dynaplan.user_code.references import (
    compute_settings_fingerprint,
    find_module_names,
    is_code_reference,
    record_user_code,
)
from dynaplan.worlds.datasets.dataset import Dataset
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.world import World

_SHARED_TABLES = ("world", "options", "pretraining")
_VERSIONED_PACKAGES = ("dynaplan", "numpy", "numba", "scipy", "jax", "optax", "gymnasium", "polars")


@dataclass(frozen=True)
class ExperimentPlan:
    experiment: Experiment
    manifest: Manifest
    run_configs: dict[str, RunConfig]
    """The configuration of each candidate, by run key."""

    @property
    def uses_jax(self) -> bool:
        return any(not config.world.is_tabular for config in self.run_configs.values())

    def replace_keys(self, new_keys: Mapping[str, str]) -> "ExperimentPlan":
        """Return a copy in which each key of a run or a model that is in `new_keys` is replaced."""
        new_configs = {}
        for config in self.run_configs.values():
            key = new_keys.get(config.key, config.key)
            model_keys = {
                model_name: new_keys.get(model_key, model_key) for model_name, model_key in config.model_keys.items()
            }
            new_configs[key] = replace(config, key=key, model_keys=model_keys)
        manifest = self.manifest.model_copy(deep=True)
        for variant in manifest.variants:
            for candidate in variant.candidates:
                candidate.key = new_keys.get(candidate.key, candidate.key)
                candidate.models = new_configs[candidate.key].model_keys
        return ExperimentPlan(self.experiment, manifest, new_configs)


def make_plan(experiment: Experiment) -> ExperimentPlan:
    """Validate `experiment` and return its plan. An InputError names `experiment.origin`."""
    try:
        plan = _PlanBuilder(add_ablations(experiment)).build_plan()
        record_ablations(plan.manifest, plan.run_configs)
        return plan
    except InputError as error:
        raise InputError(f"{experiment.origin}: {error}") from None
    except SystemExit as error:
        raise InputError(
            f"{experiment.origin}: your code called sys.exit({error.code!r}) during validation."
        ) from error


@functools.cache
def _get_versions() -> Mapping[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _VERSIONED_PACKAGES}


def format_setting_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(convert_to_json_value(value))


def convert_to_json_value(value: Any) -> Any:
    """Return nested settings as JSON-compatible values. Any other Python object becomes the string "<name>"."""
    if isinstance(value, Mapping):
        return {str(name): convert_to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_value(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return value.tolist() if hasattr(value, "tolist") else f"<{getattr(value, '__name__', type(value).__name__)}>"


class _PlanBuilder:
    """Builds an `ExperimentPlan`. Each distinct settings table is resolved, validated and hashed only once."""

    def __init__(self, experiment: Experiment) -> None:
        set_import_directories(experiment.directory)
        self.experiment = experiment
        self.run_configs: dict[str, RunConfig] = {}
        self.tables: dict[str, Any] = {}
        self._worlds: dict[str, tuple[World, str]] = {}
        self._options: dict[tuple[str, int], OptionSettings] = {}
        self._pretraining: dict[tuple[str, int], PretrainingSettings] = {}
        self._datasets: dict[tuple[str, int], Dataset] = {}
        self._digests: dict[int | str, tuple[Any, str]] = {}
        self._dynamics_keys: dict[str, str] = {}
        self._world_recorders: dict[str, DependencyRecorder | None] = {}
        self._validation_recorders: dict[tuple[str, ...], DependencyRecorder | None] = {}

    def build_plan(self) -> ExperimentPlan:
        experiment = self.experiment
        search_spaces = {
            label: read_search_space(table, f"agents.{label}") for label, table in experiment.agents.items()
        }
        check_experiment_size(search_spaces.values(), experiment)
        world, _ = self._load_world(experiment.world)
        self.budget, score = resolve_budget_and_score(experiment, world)
        # Resolve the shared tables first, so that an error in one is not attributed to an agent.
        self._resolve_options(experiment.options, world, "options")
        self._resolve_pretraining(experiment.pretraining, world, "pretraining")
        manifest = Manifest(
            title=experiment.title or f"Planning with options on {world.name}",
            description=experiment.description,
            world_name=world.name,
            budget=self.budget,
            score=score,
            first_seed=experiment.first_seed,
            seed_count=experiment.seeds,
            tuning_seed_count=experiment.tuning_seeds or experiment.seeds,
            variants=[
                variant
                for label, search_space in search_spaces.items()
                for variant in self._make_variants(label, search_space)
            ],
            claims=experiment.claims,
            tables=self.tables,
            versions=dict(_get_versions()),
            tuning=experiment.tuning,
            questions=experiment.questions,
            value_range=world.value_range if world.is_tabular else None,
            world_notes=self._list_notes(),
            world_methods=self._list_methods(),
        )
        for claim_number, claim in enumerate(experiment.claims, start=1):
            _check_claim(claim, manifest, f"claim {claim_number}")
        return ExperimentPlan(experiment, manifest, self.run_configs)

    def _list_notes(self) -> list[str]:
        notes = [note for world, _ in self._worlds.values() for note in world.report_notes]
        for config in self.run_configs.values():
            notes += datasets.list_dataset_notes(config.run, config.world)
        return list(dict.fromkeys(notes))

    def _list_methods(self) -> list[str]:
        configs = self.run_configs.values()
        methods = [
            world.method_description for world in {id(config.world): config.world for config in configs}.values()
        ]
        used_datasets = dict.fromkeys(config.run.dataset for config in configs if config.run.dataset is not None)
        return list(filter(None, dict.fromkeys([*methods, *map(datasets.describe_dataset_method, used_datasets)])))

    def _make_variants(self, label: str, search_space: SearchSpace) -> Iterator[Variant]:
        """Yield one variant for each combination of `search_space.vary`, with candidates from its `sweep`."""
        agent_table = self.experiment.agents[label]
        group = next((str(value) for key, value in agent_table.items() if normalize_key(key) == "group"), "")
        fixed_settings = {
            key: value
            for key, value in agent_table.items()
            if normalize_key(key) not in ("sweep", "vary", "group", "with_ablation")
        }
        always_ignored: dict[str, str] | None = None
        for varied_values in iterate_combinations(search_space.vary):
            candidates: dict[str, Candidate] = {}
            for swept_values in iterate_combinations(search_space.sweep):
                candidate, ignored = self._make_candidate(label, fixed_settings, varied_values | swept_values)
                candidates.setdefault(candidate.key, candidate)
                if always_ignored is not None:
                    ignored = {name: reason for name, reason in ignored.items() if name in always_ignored}
                always_ignored = ignored
            description = ", ".join(f"{name} {format_setting_value(value)}" for name, value in varied_values.items())
            yield Variant(
                label=label,
                name=f"{label} ({description})" if varied_values else label,
                kind=self.tables[candidate.tables["kind"]],
                group=group,
                varied=convert_to_json_value(varied_values),
                candidates=list(candidates.values()),
            )
        for name, reason in (always_ignored or {}).items():
            raise InputError(f"agents.{label}.{name} would be ignored: {reason}. Remove it.")

    def _make_candidate(
        self, label: str, table: dict[str, Any], values: dict[str, Any]
    ) -> tuple[Candidate, dict[str, str]]:
        """Return the candidate for the agent `table` with the swept and varied `values` applied.

        Also return, by name, the reason why each ignored setting has no effect.
        """
        key_path = f"agents.{label}"
        for name, value in values.items():
            table = replace_nested_value(table, name.split("."), value)
        overrides, agent_table = _split_agent_table(table, key_path)
        merged_tables = {
            name: _merge_tables(getattr(self.experiment, name), overrides.get(name, {})) for name in _SHARED_TABLES
        }
        world, world_key = self._load_world(merged_tables["world"])
        pretraining = self._resolve_pretraining(merged_tables["pretraining"], world, f"{key_path}.pretraining")
        if pretraining.dataset is not None:
            world, world_key = self._fit_world(world, world_key, pretraining.dataset)
            self.tables[pretraining.dataset.content_digest] = datasets.describe_dataset(pretraining.dataset)
        kind = overrides.get("kind", label)
        options = run_configs.apply_default_option_source(kind, merged_tables["options"], world)
        run, ignored = run_configs.build_run_settings(
            self.budget,
            world,
            kind,
            agent_table,
            self._resolve_options(options, world, f"{key_path}.options"),
            pretraining,
            key_path,
        )
        ignored = {name: reason for name, reason in ignored.items() if name in overrides or name not in _SHARED_TABLES}

        digests = {name: self._hash_settings_group(group) for name, group in run._asdict().items()}
        key = keys.make_run_key(run, world_key, digests)
        model_keys = keys.make_model_keys(run, world_key, digests, world.state_sampler is not None)
        config = RunConfig(key, run, world, self._dynamics_keys[world_key], model_keys)
        check_memory(config, key_path)
        validation_key = (world_key, digests["options"], digests["kind"], digests["pretraining"])
        if validation_key not in self._validation_recorders:
            with (
                record_user_code([]) if run_configs.list_user_settings(run, world, False) else nullcontext() as recorder
            ):
                run_configs.check_run(run, world, key_path)
            self._validation_recorders[validation_key] = recorder
        recorders = [self._world_recorders[world_key], self._validation_recorders[validation_key]]
        self.run_configs[key] = replace(
            config,
            dependencies=_collect_plan_dependencies(run, world, recorders, includes_agent=True),
            model_dependencies=_collect_plan_dependencies(run, world, recorders, False) if model_keys else None,
        )
        candidate = Candidate(
            key=key,
            values=convert_to_json_value(values),
            tables=digests,
            world=config.world_key,
            models=model_keys,
            revision=run.revision,
        )
        return candidate, ignored

    def _load_world(self, table: dict[str, Any]) -> tuple[World, str]:
        """Return the world that the `[world]` `table` describes, and its key."""
        if (cache_key := make_cache_key(table)) not in self._worlds:
            with record_user_code([]) if any(map(is_code_reference, table.values())) else nullcontext() as recorder:
                world = load_world(table, self.experiment.directory)
            self._worlds[cache_key] = world, self._register_world(world, recorder)
        return self._worlds[cache_key]

    def _fit_world(self, world: World, world_key: str, dataset: Dataset) -> tuple[World, str]:
        """Return `world` with the action set of `dataset`, and its key."""
        if (cache_key := f"{world_key} {dataset.content_digest}") not in self._worlds:
            fitted_world = datasets.fit_world_to_dataset(world, dataset)
            self._worlds[cache_key] = fitted_world, self._register_world(fitted_world, self._world_recorders[world_key])
        return self._worlds[cache_key]

    def _register_world(self, world: World, recorder: DependencyRecorder | None) -> str:
        """Return the key of `world`. `recorder` has observed its construction."""
        world_key = keys.make_world_key(world, self._hash_settings_group(world.settings))
        self._dynamics_keys[world_key] = keys.make_dynamics_key(world, world_key)
        self._world_recorders[world_key] = None if world.is_determined_by_settings else recorder
        return world_key

    def _resolve_options(self, table: dict[str, Any], world: World, key_path: str) -> OptionSettings:
        if (cache_key := (make_cache_key(table), id(world))) not in self._options:
            self._options[cache_key] = run_configs.resolve_options(table, world, key_path)
        return self._options[cache_key]

    def _resolve_pretraining(self, table: dict[str, Any], world: World, key_path: str) -> PretrainingSettings:
        if (cache_key := (make_cache_key(table), id(world))) not in self._pretraining:
            if (source := datasets.get_dataset_source(table)) is not None:
                table = replace_nested_value(table, ["dataset"], self._load_dataset(source, world))
            self._pretraining[cache_key] = run_configs.resolve_pretraining(table, world, key_path)
        return self._pretraining[cache_key]

    def _load_dataset(self, source: Any, world: World) -> Dataset:
        if (cache_key := (make_cache_key(source), id(world))) not in self._datasets:
            self._datasets[cache_key] = datasets.load_world_dataset(source, world, self.experiment.directory)
        return self._datasets[cache_key]

    def _hash_settings_group(self, group: Any) -> str:
        """Return the digest of the settings `group`, and add its JSON form to `self.tables` under that digest."""
        cache_key = group if isinstance(group, str) else id(group)
        if cache_key not in self._digests:
            table = dump_settings(group)
            digest = compute_settings_fingerprint(table)
            self.tables[digest] = convert_to_json_value(table)
            self._digests[cache_key] = group, digest  # the reference to `group` prevents reuse of its id
        return self._digests[cache_key][1]


def _collect_plan_dependencies(
    run: RunSettings, world: World, recorders: list[DependencyRecorder | None], includes_agent: bool
) -> Dependencies | None:
    """Return the dependencies of `run` that are known before it starts, or None if it has no user code."""
    if not (settings := run_configs.list_user_settings(run, world, includes_agent)):
        return None
    dependencies = collect_dependencies([recorder for recorder in recorders if recorder], find_module_names(settings))
    # A file that only an earlier run or another world read is added by the first run that inherits it.
    dependencies = {
        dependency: digest for dependency, digest in dependencies.items() if digest or dependency.kind != "file"
    }
    # Defer the digests of listings: the results directory may later be created in a listed directory.
    dependencies |= {dependency: None for dependency in dependencies if dependency.kind == "listing"}
    return dependencies | list_unrecorded_imports(dependencies)


def _split_agent_table(table: Mapping[str, Any], key_path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split an agent's `table` into its `kind` and overrides of the shared tables, and its other settings."""
    overrides, settings = {}, {}
    for key, value in table.items():
        if normalize_key(key) in _SHARED_TABLES and not isinstance(value, Mapping):
            raise InputError(f"{key_path}.{key} must be a table, as in [{key_path}.{normalize_key(key)}].")
        if normalize_key(key) in (*_SHARED_TABLES, "kind"):
            overrides[normalize_key(key)] = value
        else:
            settings[key] = value
    return overrides, settings


def _merge_tables(shared: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `shared` updated with `overrides`. The subtables `kwargs` and `tasks` are merged, not replaced."""
    merged = dict(shared)
    for key, value in overrides.items():
        if normalize_key(key) in ("kwargs", "tasks") and isinstance(value, Mapping):
            value = {**shared.get(normalize_key(key), {}), **value}
        merged = replace_nested_value(merged, [key], value)
    return merged


def _check_claim(claim: Claim, manifest: Manifest, key_path: str) -> None:
    labels = {variant.label for variant in manifest.variants} | {variant.name for variant in manifest.variants}
    for label, fixed_values in itertools.chain.from_iterable(iterate_comparisons(claim)):
        if label == "optimum" == claim.similar_to and label not in labels:
            continue
        if label not in labels:
            raise InputError(f"{key_path} names no agent '{label}'. {format_suggestion(label, labels)}")
        if not (selections := manifest.select_variants(label, fixed_values)):
            raise InputError(
                f"{key_path}: {label} is not swept or varied over {fixed_values}. Name values from its sweep or vary."
            )
        if len(selections) > 1:
            raise InputError(
                f"{key_path}: {label} is varied, and has {len(selections)} variants. Select one with at or other_at."
            )
    for unit in ("episodes", "steps"):
        claim_range, budget_total = getattr(claim, unit), getattr(manifest.budget, unit)
        if claim_range and not budget_total:
            raise InputError(f"{key_path} has a range of {unit}, but the experiment does not count {unit}. Change one.")
