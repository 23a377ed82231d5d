"""Reuse of the runs, models and checkpoints of format 1 that the current version would reproduce.

Format 1 computed keys differently, so its candidates are matched with those of the plan by their settings. A matching
candidate keeps its format-1 key.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dynaplan.core import saving
from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration import keys, run_configs
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan, convert_to_json_value
from dynaplan.experiments.storage.manifest import Manifest
from dynaplan.experiments.storage.migrations.format_1.manifests import read_format_1_manifests
from dynaplan.experiments.storage.migrations.format_1.maps import is_same_map
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.settings.base import validate_settings
from dynaplan.settings.run import RunSettings, dump_settings
from dynaplan.settings.world import WorldSettings
from dynaplan.user_code.references import compute_settings_fingerprint
from dynaplan.worlds.finite.map_files.parser import parse_map
from dynaplan.worlds.pinball.board import is_board_layout
from dynaplan.worlds.world import World

_UNCHANGED_MODELS = {"model"}
"""Models whose pretraining is unchanged since format 1. Those of options and of `goal-space` have changed."""
_FORMAT_1_DEFAULTS = {
    "options": {"radius": 0.04, "reach": 0.32, "learning_reach": 0.48},
    "pretraining": {"goal_space_step_size": 2e-3},
}
"""Defaults that have changed since format 1. They affect only neural options, whose runs are never reused."""


def reuse_format_1_keys(plan: ExperimentPlan, store: ResultStore) -> ExperimentPlan:
    """Return `plan` with the format-1 key of each run and model in `store` that is reusable."""
    if keys.GLOBAL_REVISION > 1:
        return plan
    old_keys: dict[str, str] = {}
    for manifest in read_format_1_manifests(store.directory):
        for current_key, old_key in _match_keys(manifest, plan, store):
            old_keys.setdefault(current_key, old_key)
    return plan.replace_keys(old_keys) if old_keys else plan


def _match_keys(manifest: Manifest, plan: ExperimentPlan, store: ResultStore) -> Iterator[tuple[str, str]]:
    """Yield (current key, format-1 key) for each run and model of `manifest` whose results are unchanged."""
    worlds = {config.world_key: config.world for config in plan.run_configs.values()}
    current_world_keys: dict[str, str | None] = {}
    for candidate in (candidate for variant in manifest.variants for candidate in variant.candidates):
        tables = _remove_format_1_defaults(manifest.get_settings(candidate))
        if candidate.world not in current_world_keys:
            matching_keys = (
                key for key in worlds if _is_same_world(tables["world"], candidate.world, worlds[key], store)
            )
            current_world_keys[candidate.world] = next(matching_keys, None)
        world_key = current_world_keys[candidate.world]
        has_user_code = run_configs.find_python_references([tables["kind"], tables["options"], tables["agent"]])
        if world_key is None or has_user_code:
            continue
        try:
            run = run_configs.restore_run_settings(tables, worlds[world_key])
        except InputError:  # it has a setting that was removed
            continue

        groups = {name: group for name, group in run._asdict().items() if name != "world"}
        digests = {name: compute_settings_fingerprint(dump_settings(group)) for name, group in groups.items()}
        for model_name, key in keys.make_model_keys(run, world_key, digests).items():
            if model_name in _UNCHANGED_MODELS and model_name in candidate.models:
                yield key, candidate.models[model_name]
        if _is_unchanged(run):
            yield keys.make_run_key(run, world_key, digests), candidate.key


def _remove_format_1_defaults(tables: dict[str, Any]) -> dict[str, Any]:
    return tables | {
        group: {name: value for name, value in tables[group].items() if (name, value) not in defaults.items()}
        for group, defaults in _FORMAT_1_DEFAULTS.items()
        if tables[group]
    }


def _is_unchanged(run: RunSettings) -> bool:
    """Return whether `run` produces the same rows as it did in format 1."""
    if run.budget.evaluations:  # steps-to-optimum was the first time that the optimum was reached
        return False
    return run.kind != "goal-space" and run.revision == 1 and set(run.pretrained_models) <= _UNCHANGED_MODELS


def _is_same_world(table: dict[str, Any], old_key: str, world: World, store: ResultStore) -> bool:
    """Return whether the stored `[world]` `table`, with the key `old_key`, describes `world`.

    Only maps, boards and arrays can match: the seeding and masking of user environments have changed.
    """
    old_settings, new_settings = validate_settings(WorldSettings, table), world.settings
    if any(
        value != getattr(new_settings, name)
        for name, value in old_settings
        if name not in ("source", "layout", "legend")
    ):
        return False
    if old_settings.layout is not None and not is_board_layout(old_settings.layout) and world.cell_layout is not None:
        # A legend may have been added since, to preserve the meaning of the layout.
        return is_same_map(
            parse_map(old_settings.layout, "", old_settings.legend),
            parse_map(new_settings.layout or "", "", new_settings.legend),
        )
    if old_settings.layout is not None:
        return old_settings.layout == new_settings.layout
    if not (old_settings.source == convert_to_json_value(new_settings.source) == "<FiniteMDP>" and world.mdp):
        return False
    old_arrays, arrays = store.load_arrays("worlds", old_key), saving.flatten_arrays(world.mdp)
    return all(name in old_arrays and np.array_equal(array, old_arrays[name]) for name, array in arrays.items())
