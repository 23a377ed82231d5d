"""Resolution of `pretraining.dataset` to a validated `Dataset`."""

import dataclasses
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Array, BoolArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.datasets import files
from dynaplan.worlds.datasets.columns import ACTION_NAMES, NEXT_OBSERVATION_NAMES, OBSERVATION_NAMES, ColumnSet
from dynaplan.worlds.datasets.dataset import ArrayTree, Dataset, list_arrays, map_arrays
from dynaplan.worlds.datasets.episodes import RowProperties, mark_episodes

REWARD_NAMES = ("rewards", "reward")
GOAL_NAMES = ("goals", "goal")
MAX_OUT_OF_BOUNDS_FRACTION = 0.1

_datasets_in_use: weakref.WeakValueDictionary[Any, Dataset] = weakref.WeakValueDictionary()
"""A command plans its experiment several times. A file is read again only if it has changed."""


def load_dataset(
    source: Any,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    episode_limit: int = 0,
    base_directory: Path | None = None,
) -> Dataset:
    """Return the transitions of `source`, or raise an InputError if they do not fit the spaces.

    Args:
        source: the path of a file, a Minari dataset or its id or directory, a mapping of arrays, or a data frame.
        episode_limit: the environment's time limit, or 0 if it has none.
        base_directory: where a relative path starts; by default the working directory.
    """
    source = getattr(getattr(source, "storage", None), "data_path", source)  # a `minari.MinariDataset`
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        path = files.find_source(os.fspath(source), base_directory or Path.cwd())
        cache_key = (files.read_signature(path), repr(observation_space), repr(action_space), episode_limit)
        if (dataset := _datasets_in_use.get(cache_key)) is None:
            dataset = _build_dataset(files.read_columns(path), observation_space, action_space, episode_limit, path)
            _datasets_in_use[cache_key] = dataset
        return dataset
    if not (isinstance(source, Mapping) or hasattr(source, "columns")):
        raise InputError(
            f"pretraining.dataset cannot be a {type(source).__name__}. Give a path, a Minari id or a dict of arrays."
        )
    arrays = source if isinstance(source, Mapping) else {name: source[name] for name in source.columns}
    columns = ColumnSet("the dataset", files.flatten_columns(arrays))
    return _build_dataset(columns, observation_space, action_space, episode_limit, None)


def _build_dataset(
    columns: ColumnSet,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    episode_limit: int,
    path: Path | None,
) -> Dataset:
    if _is_desired_goal_missing(columns, observation_space):
        members = {key: member for key, member in observation_space.items() if key != "desired_goal"}  # type: ignore[attr-defined]
        return _add_desired_goal(
            _build_dataset(columns, spaces.Dict(members, sort_keys=False), action_space, episode_limit, path),
            observation_space,
        )
    observations = columns.read_space(OBSERVATION_NAMES, observation_space)
    actions = columns.read_space(ACTION_NAMES, action_space)
    if not len(actions):
        columns.raise_error("it has no rows.")
    next_observations = columns.read_space(NEXT_OBSERVATION_NAMES, observation_space, is_required=False)
    reward_key = columns.find_key(REWARD_NAMES)
    rows = RowProperties(
        np.isnan(actions.reshape(len(actions), -1)).all(axis=1),
        None if next_observations is None else _find_discontinuities(observations, next_observations),
        columns.read_numbers(reward_key).astype(float) if reward_key else None,
    )
    marks = mark_episodes(columns, rows, episode_limit)
    is_used, indices = marks.is_transition, np.flatnonzero(marks.is_transition)
    if not len(indices):
        columns.validate_actions(actions, action_space, np.ones_like(is_used))
        columns.raise_error(f"it has no transition, since each of its {len(actions):,} rows ends an episode.")

    def select_rows(tree: ArrayTree, row_indices: Array = indices) -> ArrayTree:
        return map_arrays(lambda array: array[row_indices], tree)

    if next_observations is None:
        # The observation after a termination may be unrecorded. The one before it stands in, with a discount of 0.
        next_indices, is_observed = indices + ~marks.is_last_row[indices], is_used.copy()
        is_observed[next_indices] = True
        observations = columns.validate_space("observations", observations, observation_space, is_observed)
        next_observations = select_rows(observations, next_indices)
    else:
        observations = columns.validate_space("observations", observations, observation_space, is_used)
        next_observations = select_rows(
            columns.validate_space("next_observations", next_observations, observation_space, is_used)
        )
    rewards = None if rows.rewards is None else columns.validate_floats(str(reward_key), rows.rewards, is_used)
    goals = _read_goals(columns)
    if isinstance(observation_space, spaces.Box):
        _warn_if_out_of_bounds(columns, next_observations, observation_space)
    return Dataset(
        columns.source_name,
        select_rows(observations),
        select_rows(columns.validate_actions(actions, action_space, is_used)),
        select_rows(rewards),
        next_observations,
        marks.terminated[indices],
        (marks.is_last_row | marks.terminated)[indices] | (np.diff(indices, append=-1) != 1),
        None if goals is None else select_rows(columns.validate_floats("goals", goals, is_used)),
        None if path is None else str(path),
        tuple(columns.notes),
    )


def _is_desired_goal_missing(columns: ColumnSet, space: spaces.Space[Any]) -> bool:
    if not (isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= space.keys()):
        return False
    return columns.read_space(OBSERVATION_NAMES, spaces.Dict(desired_goal=space["desired_goal"]), False) is None


def _add_desired_goal(dataset: Dataset, space: Any) -> Dataset:
    """Return `dataset` with each episode's last `achieved_goal` as its `desired_goal`, and without rewards."""
    goals = dataset.next_observations["achieved_goal"][dataset.get_episode_end_indices()]
    observations, next_observations = (
        {key: members.get(key, goals) for key in space} for members in (dataset.observations, dataset.next_observations)
    )
    note = "It has no 'desired_goal', so each episode's last 'achieved_goal' is its goal, and no logged reward is used."
    return dataclasses.replace(
        dataset,
        observations=observations,
        next_observations=next_observations,
        rewards=None,
        notes=(*dataset.notes, note),
    )


def _warn_if_out_of_bounds(columns: ColumnSet, observations: Array, space: spaces.Box) -> None:
    """Environments exceed their bounds at times. Frequent excess suggests other units or another component order."""
    fractions = ((observations < space.low) | (observations > space.high)).mean(axis=0).ravel()
    if fractions.max() > MAX_OUT_OF_BOUNDS_FRACTION:
        columns.notes.append(
            f"Component {fractions.argmax()} of {fractions.max():.0%} of its observations is outside {space}. "
            "Check their order and units."
        )


def _read_goals(columns: ColumnSet) -> Array | None:
    if key := columns.find_key(GOAL_NAMES):
        return columns.read_numbers(key, None)
    keys = columns.find_component_keys(GOAL_NAMES, None)
    return np.column_stack([columns.read_numbers(key) for key in keys]) if keys else None


def _find_discontinuities(observations: ArrayTree, next_observations: ArrayTree) -> BoolArray:
    """Return whether each row's next observation differs from the observation of the following row."""
    differences = [
        (following[1:].astype(np.float32) != current[:-1].astype(np.float32)).any(axis=tuple(range(1, current.ndim)))
        for following, current in zip(list_arrays(observations), list_arrays(next_observations), strict=True)
    ]
    return np.append(np.any(differences, axis=0), True)
