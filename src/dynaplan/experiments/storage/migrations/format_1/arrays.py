"""The arrays of format 1, converted to the names and shapes of format 2."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays


def _broadcast_option_parameters(array_directory: str, arrays: Arrays) -> Arrays:
    """Repeat the radius and the reward bounds for each neural option. In format 1, all options shared them."""
    migrated_arrays = dict(arrays)
    for prefix in ("", "agent/options/"):
        if prefix + "learning_reach" in arrays:
            option_count = len(arrays[prefix + "subgoals"])
            migrated_arrays[prefix + "radius"] = np.full(option_count, arrays[prefix + "radius"])
            migrated_arrays[prefix + "reward_bounds"] = np.tile(arrays[prefix + "reward_bounds"], (option_count, 1))
    return migrated_arrays


def _convert_goal_space_to_fixed_policy(array_directory: str, arrays: Arrays) -> Arrays:
    """Convert a tabular `goal-space` agent of format 1 to the arrays of a fixed policy.

    That algorithm computed option values on demand, and stored values in units of the first reward.
    """
    if array_directory != "agents" or "agent/0/status/surveyed_from" not in arrays:
        return arrays
    planner, reward_unit = saving.select_prefix("agent/0/planner/", arrays), float(arrays["agent/0/status/unit"]) or 1.0
    slots, ends = saving.select_prefix("options/slots/", planner), saving.select_prefix("options/ends/", planner)
    action_values = planner["values"][:, : planner["model/pairs/count"].shape[1]]
    weights = ends["weight"] * (np.arange(ends["weight"].shape[2]) < slots["end_count"][..., None])
    slot_values = slots["reward"] + (weights * planner["best"][ends["state"]]).sum(axis=2)
    is_allowed = np.isfinite(np.take_along_axis(action_values, slots["action"], axis=1))
    is_usable = slots["can_start"] & slots["is_modelled"] & is_allowed
    policy = {
        "values": reward_unit * np.hstack([action_values, np.where(is_usable, slot_values, -np.inf)]),
        "slot_options": slots["option"],
        "slot_actions": slots["action"],
        "slot_rewards": reward_unit * slots["reward"],
        "slot_discounts": slots["discount"],
        "end_states": ends["state"],
        "end_weights": weights,
        "option_names": arrays["agent/option_names"],
    }
    plot_data = {name: array for name, array in arrays.items() if not name.startswith("agent/")}
    return plot_data | saving.add_prefix("agent/", policy)


_NEW_TABULAR_FIELDS: dict[str, Any] = {
    "model/status/goal": -1,
    "model/status/goal_pays_apart": False,
    "model/status/knows_goal_reward": False,
    "model/status/goal_reward": 0.0,
    "clock/backups_owed": 0,
    "clock/reward_size": 0.0,
    "rules/kappa_is_relative": False,
    "rules/adapts_step_size": False,
    **{f"error_signs/{name}": np.zeros((0, 0), int) for name in ("count", "changes", "streak")},
}


def _add_tabular_agent_fields(array_directory: str, arrays: Arrays) -> Arrays:
    """Add `_NEW_TABULAR_FIELDS` to each tabular agent, with values that preserve the behaviour of format 1."""
    prefixes = [name.removesuffix("model/status/used") for name in arrays if name.endswith("model/status/used")]
    new_arrays = {prefix + name: np.array(value) for prefix in prefixes for name, value in _NEW_TABULAR_FIELDS.items()}
    return new_arrays | arrays


RENAMED_ARRAYS: list[tuple[str, str]] = [
    (r"^agent/1/next_pause$", "agent/1/next_refit"),
    (r"^agent/1/pauses$", "agent/1/refits"),
    (r"^agent/real/(rows|added)$", r"agent/real_replay/\1"),
    (r"^agent/imagined/(rows|added)$", r"agent/model_replay/\1"),
    (r"^agent/foreseen/(rows|added)$", r"agent/option_replay/\1"),
    (r"^agent/experience/(?:0/)?(rows|added)$", r"agent/experience/steps/\1"),
    (r"^agent/(?:experience/1|endings)/(rows|added)$", r"agent/experience/terminal_steps/\1"),
]
"""Pairs of a regular expression and its replacement, applied in order to the name of every stored array."""

ARRAY_MIGRATIONS: list[Callable[[str, Arrays], Arrays]] = [
    _broadcast_option_parameters,
    _convert_goal_space_to_fixed_policy,
    _add_tabular_agent_fields,
]
"""Migrations other than renames, applied in order after `RENAMED_ARRAYS`."""


def migrate_arrays(array_directory: str, arrays: Arrays) -> Arrays:
    """Return the arrays of a file of format 1, with the names and shapes of format 2."""
    for pattern, replacement in RENAMED_ARRAYS:
        arrays = {re.sub(pattern, replacement, name): array for name, array in arrays.items()}
    for migration in ARRAY_MIGRATIONS:
        arrays = migration(array_directory, arrays)
    return arrays
