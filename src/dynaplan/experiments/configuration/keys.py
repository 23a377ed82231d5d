"""The keys under which runs and models are stored.

A key is a digest of all settings, except those that this module lists as having no effect. A new setting is therefore
part of every key by default. So are the field names of `RunSettings`, which must not change.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaplan.experiments.execution.user_agents.settings import UserAgentSettings
from dynaplan.settings.run import RunSettings, dump_settings
from dynaplan.user_code.fingerprints import compute_fingerprint
from dynaplan.user_code.stable_names import OUTCOME_FIELDS, get_stable_fields
from dynaplan.worlds.world import World

GLOBAL_REVISION = 1
"""Increment when a change alters the runs of all agents. For one agent, increment the `revision` of its settings."""

_SHARED_MODELS = ("options", "model")
"""Models that do not depend on the agent's settings, and are shared by all agents with the same seed."""
_UNUSED_PRETRAINING_PREFIXES = {
    "options": ("model_", "goal_space_"),
    "model": ("option_", "policy_discount", "action_gap", "goal_space_"),
    "goal-space": ("model_",),
    "her": ("model_", "option_", "policy_discount"),
    "offline": ("model_", "option_", "policy_discount", "action_gap"),
}
"""For each model, the name prefixes of the `[pretraining]` settings that do not affect it."""


def make_world_key(world: World, settings_digest: str) -> str:
    """Return the key of `world`. It omits the directories of data files, so that a project can be moved."""
    data_files = [(path.name, digest) for path, digest in sorted(world.data_files.items())]
    return compute_fingerprint([settings_digest, data_files, _use_stable_fields(world.key_material)])


def make_dynamics_key(world: World, world_key: str) -> str:
    """Return the key under which the dynamics of `world`, and what is computed from them, are stored and cached.

    The table of a user's environment may depend on inputs that `world_key` does not cover. That of a compiled
    toy-text environment is its `key_material`.
    """
    if world.is_determined_by_settings or world.mdp is None or world.compiled_step == "numba":
        return world_key
    mdp = world.mdp
    layout = [mdp.outcome_offsets, mdp.start_states, mdp.start_probabilities, int(mdp.episode_limit)]
    return compute_fingerprint([world_key, _use_stable_fields(mdp.outcomes), layout])


def make_dataset_sample_key(dataset_digest: str, world_key: str) -> str:
    return compute_fingerprint([dataset_digest, world_key])


def _use_stable_fields(outcomes: Any) -> Any:
    """Return a view of `outcomes` with the field names `OUTCOME_FIELDS`, or `outcomes` if it has no fields."""
    if not isinstance(outcomes, np.ndarray) or not (fields := outcomes.dtype.fields):
        return outcomes
    layout = {"formats": [field[0] for field in fields.values()], "offsets": [field[1] for field in fields.values()]}
    names = get_stable_fields(list(fields), OUTCOME_FIELDS)
    return outcomes.view({"names": names, "itemsize": outcomes.itemsize, **layout})


def make_run_key(run: RunSettings, world_key: str, digests: Mapping[str, str]) -> str:
    """Return the key of `run`. `digests` maps each field name of `RunSettings` to the digest of that group."""
    groups = {group: digests[group] for group in run._fields if group != "world"}
    return compute_fingerprint([GLOBAL_REVISION, run.revision, world_key, groups])


def make_model_keys(
    run: RunSettings, world_key: str, digests: Mapping[str, str], has_state_sampler: bool = False
) -> dict[str, str]:
    """Return the key of each pretrained model of `run`, by model name. `digests` is as in `make_run_key`."""
    is_sampled = has_state_sampler and run.dataset is None
    model_keys, revision = {}, (run.agent.sampled_model_revision if is_sampled else None) or run.revision
    for model_name in run.pretrained_models:
        unused_prefixes = _UNUSED_PRETRAINING_PREFIXES.get(model_name, ())
        pretraining = {
            name: value
            for name, value in dump_settings(run.pretraining).items()
            if not name.startswith(unused_prefixes)
        }
        key_material = [GLOBAL_REVISION, model_name, world_key, digests["options"], pretraining]
        if isinstance(run.agent, UserAgentSettings) and run.world.goal_convention not in ("auto", "none"):
            key_material.append(digests["kind"])  # its class decides whether the states contain the goal
        if model_name not in _SHARED_MODELS:
            agent = {
                name: value
                for name, value in dump_settings(run.agent).items()
                if name not in run.agent.acting_only_fields
            }
            key_material += [digests["kind"], revision, agent]
        model_keys[model_name] = compute_fingerprint(key_material)
    return model_keys
