"""Lookup of a dataset's named columns, and their validation against the spaces of an environment."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Array, BoolArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.datasets.dataset import ArrayTree

OBSERVATION_NAMES = ("observations", "observation", "obs", "states", "state")
NEXT_OBSERVATION_NAMES = tuple(f"next_{name}" for name in OBSERVATION_NAMES)
ACTION_NAMES = ("actions", "action")
BOUND_TOLERANCE = 1e-4
"""The fraction of its range by which an action may exceed a bound, since text formats round."""
MAX_LISTED_COLUMNS = 20


def normalize_column_name(name: Any) -> str:
    """Return `name` in lower case, with "_" between its words: "Next Obs[0]" and "nextObs0" become "next_obs_0"."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))
    return "_".join(words).lower()


class ColumnSet:
    """The arrays of a source by name. Each is converted on first use, so that unused ones are never read.

    A value of a space is one array, such as `observations`, or one column for each component, such as `obs_0` and
    `obs_1`. The members of a `Dict` or `Tuple` space append their key, as in `observations/achieved_goal`.
    """

    def __init__(self, source_name: str, arrays: Mapping[str, Any], line_numbers: Array | None = None) -> None:
        """`line_numbers` has the line of each row in a text file. Without it, messages count rows from 0."""
        self.source_name, self._arrays, self._line_numbers = source_name, arrays, line_numbers
        self._source_keys: dict[str, list[str]] = {}
        for key in arrays:
            self._source_keys.setdefault(normalize_column_name(key), []).append(key)
        self._first_column: tuple[str, int] | None = None
        self.notes: list[str] = []

    def raise_error(self, message: str) -> NoReturn:
        raise InputError(f"{self.source_name}: {message}")

    def raise_missing_column(self, description: str, advice: str = "") -> NoReturn:
        keys = list(self._arrays)
        listing = ", ".join(map(str, keys[:MAX_LISTED_COLUMNS])) + (", ..." if len(keys) > MAX_LISTED_COLUMNS else "")
        self.raise_error(f"{description} is missing; found {listing or 'nothing'}. {advice}".strip())

    def describe_row(self, row: int) -> str:
        return f"row {row}" if self._line_numbers is None else f"line {self._line_numbers[row]}"

    def find_key(self, names: Sequence[str]) -> str | None:
        """Return the source's spelling of the one column that has one of the normalized `names`, if any."""
        keys = [key for name in names for key in self._source_keys.get(name, [])]
        if len(keys) > 1:
            self.raise_error(f"'{keys[0]}' and '{keys[1]}' both name the {names[0]}. Remove or rename one.")
        return keys[0] if keys else None

    def read_array(self, key: str) -> Array:
        """Return the column `key`, which must have as many rows as those read before it."""
        try:
            array = np.asarray(self._arrays[key])
        except InputError:
            raise
        except ValueError as error:
            self.raise_error(f"'{key}' is not an array of one shape ({error}).")
        if array.ndim == 0:
            self.raise_error(f"'{key}' is the single value {array.item()!r:.60}; expected one row for each step.")
        first_key, row_count = self._first_column = self._first_column or (key, len(array))
        if len(array) != row_count:
            self.raise_error(
                f"'{key}' has {len(array):,} rows (shape {array.shape}), and '{first_key}' has {row_count:,}. "
                "Give every array one row for each step."
            )
        return array

    def read_numbers(self, key: str, shape: tuple[int, ...] | None = ()) -> Array:
        """Return the numeric column `key`, reshaped to rows of `shape`, or as it is if `shape` is None."""
        array = self.read_array(key)
        if array.dtype.kind not in "biuf":
            array = self._convert_to_floats(key, array)
        if shape is None:
            return array
        if array.shape[1:] != shape and not (array.ndim <= 2 and math.prod(array.shape[1:]) == math.prod(shape)):
            self.raise_error(f"'{key}' has shape {array.shape}; expected {(len(array), *shape)}.")
        return array.reshape(len(array), *shape)

    def read_flags(self, names: Sequence[str]) -> BoolArray | None:
        """Return the Boolean column that has one of `names`, or None if there is none."""
        if (key := self.find_key(names)) is None:
            return None
        values = self.read_numbers(key)
        self.check_rows(key, values, (values == 0) | (values == 1), "0 or 1, or true or false")
        return values.astype(bool)

    def read_space(self, names: Sequence[str], space: spaces.Space[Any], is_required: bool = True) -> ArrayTree:
        """Return the unvalidated values of `space` under one of `names`. If none is found, return None or raise."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            return self._read_members(names, space, is_required)
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.raise_error(f"the environment's {names[0]} are {space}, which a dataset cannot hold.")
        shape, size = tuple(space.shape or ()), math.prod(space.shape or ())
        if key := self.find_key(names):
            return self.read_numbers(key, shape)
        if keys := self.find_component_keys(names, size):
            return np.column_stack([self.read_numbers(key) for key in keys]).reshape(-1, *shape)
        if is_required:
            components = f" or '{names[0]}_0' to '{names[0]}_{size - 1}'" if size > 1 else ""
            self.raise_missing_column(f"the column '{names[0]}'{components}")
        return None

    def find_component_keys(self, names: Sequence[str], size: int | None) -> list[str]:
        """Return the columns `name_0`, `name_1`, ... by number, or else those like `name_x` in the source's order."""
        for name in names:
            keys_by_suffix = {
                column.removeprefix(f"{name}_"): self.find_key([column]) or ""
                for column in self._source_keys
                if column.startswith(f"{name}_")
            }
            numbered_keys = {int(suffix): key for suffix, key in keys_by_suffix.items() if suffix.isdecimal()}
            if numbered_keys:
                first_number = int(0 not in numbered_keys and size in (None, max(numbered_keys)))
                count = size or len(numbered_keys)
                for number in range(first_number, first_number + count):
                    if number not in numbered_keys:
                        self.raise_missing_column(f"the column '{name}_{number}'", f"Expected {count} components.")
                keys = [numbered_keys[number] for number in sorted(numbered_keys)]
            elif keys := self._order_named_components(name, keys_by_suffix):
                self.notes.append(f"The components of '{name}' were read in the order {', '.join(keys)}.")
            if keys and size not in (None, len(keys)):
                self.raise_error(f"'{name}' has {len(keys)} components ({', '.join(keys)}); expected {size}.")
            if keys:
                return keys
        return []

    def validate_space(self, name: str, values: ArrayTree, space: spaces.Space[Any], is_used: BoolArray) -> ArrayTree:
        """Return `values` in the dtype of `space`, with floats as float32. Only rows with `is_used` must be valid."""
        if isinstance(space, spaces.Dict):
            return {key: self.validate_space(f"{name}/{key}", values[key], space[key], is_used) for key in space}
        if isinstance(space, spaces.Tuple):
            return tuple(
                self.validate_space(f"{name}/{index}", values[index], member, is_used)
                for index, member in enumerate(space.spaces)
            )
        if np.dtype(space.dtype).kind == "f":
            return self.validate_floats(name, values, is_used)
        low, high = _get_integer_bounds(space)
        is_valid = (values >= low) & (values <= high)
        if values.dtype.kind == "f":
            is_valid &= values == np.round(values)
        self.check_rows(name, values, is_valid, f"an element of {space}", is_used)
        return np.where(is_valid, values, low).astype(space.dtype)

    def validate_floats(self, name: str, values: Array, is_used: BoolArray) -> Array:
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32)
        self.check_rows(name, values, np.isfinite(floats), "a finite number", is_used)
        return floats

    def validate_actions(self, values: Array, space: spaces.Space[Any], is_used: BoolArray) -> Array:
        """Like `validate_space`, and also check the bounds of a `Box`, which observations often exceed."""
        actions: Array = self.validate_space("actions", values, space, is_used)
        if not isinstance(space, spaces.Box):
            return actions
        tolerance = BOUND_TOLERANCE * np.nan_to_num(space.high - space.low, posinf=1)
        is_inside = (actions >= space.low - tolerance) & (actions <= space.high + tolerance)
        self.check_rows("actions", values, is_inside, f"an element of the action space {space}", is_used)
        return np.clip(actions, space.low, space.high).astype(actions.dtype)

    def check_rows(
        self, name: str, values: Array, is_valid: BoolArray, expected: str, is_used: BoolArray | bool = True
    ) -> None:
        """Raise an InputError that names the first used row of `values` in which `is_valid` is not all true."""
        is_valid = is_valid.reshape(len(values), -1)
        invalid_rows = np.flatnonzero(is_used & ~is_valid.all(axis=1))
        if not len(invalid_rows):
            return
        row = int(invalid_rows[0])
        component = int(is_valid[row].argmin())
        value = float(np.ravel(values[row])[component])
        location = self.describe_row(row) + (f", component {component}" if is_valid.shape[1] > 1 else "")
        count = f" {len(invalid_rows):,} rows are invalid." if len(invalid_rows) > 1 else ""
        text = "NaN or an empty cell" if math.isnan(value) else f"{value:g}"
        self.raise_error(f"'{name}' holds {text} in {location}; expected {expected}.{count}")

    def _order_named_components(self, name: str, keys_by_suffix: dict[str, str]) -> list[str]:
        """Return the columns in the order of the first columns of the source that have the same suffixes.

        Thus `next_obs_y, next_obs_x` follow the order of `obs_x, obs_y`.
        """
        base_prefix = name.removeprefix("next_") + "_"
        base_suffixes = [column.removeprefix(base_prefix) for column in self._source_keys]
        suffixes = [suffix for suffix in dict.fromkeys([*base_suffixes, *keys_by_suffix]) if suffix in keys_by_suffix]
        return [keys_by_suffix[suffix] for suffix in suffixes if "mask" not in suffix]

    def _read_members(self, names: Sequence[str], space: Any, is_required: bool) -> ArrayTree:
        members = dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        if isinstance(space, spaces.Tuple) and (key := self.find_key(names)):
            if any(member.shape != () for member in space.spaces):
                self.raise_missing_column(f"the column '{names[0]}/0'", "Give each member of the Tuple an array.")
            return tuple(self.read_numbers(key, (len(members),)).T)
        next_prefix = "next_" if names[0].startswith("next_") else ""
        member_names = {}
        for member_key in members:
            suffix = normalize_column_name(member_key)
            member_names[member_key] = [f"{name}_{suffix}" for name in names]
            if isinstance(space, spaces.Dict):
                member_names[member_key].append(next_prefix + suffix)
        values = {key: self.read_space(member_names[key], member, False) for key, member in members.items()}
        missing_keys = [key for key, value in values.items() if value is None]
        if missing_keys and (is_required or len(missing_keys) < len(members)):
            self.raise_missing_column(
                f"the column '{names[0]}/{missing_keys[0]}'",
                f"The observation space has the members {', '.join(map(str, members))}, and each needs its own array.",
            )
        if missing_keys:
            return None
        return values if isinstance(space, spaces.Dict) else tuple(values.values())

    def _convert_to_floats(self, key: str, array: Array) -> Array:
        try:
            return np.array(array.tolist(), float)
        except (TypeError, ValueError):
            pass
        for row, value in enumerate(array):
            try:
                np.array(value, float).reshape(np.shape(array[0]))
            except (TypeError, ValueError):
                text = value.item() if isinstance(value, np.generic) else value
                self.raise_error(f"'{key}' holds {text!r:.60} in {self.describe_row(row)}; expected numbers.")
        raise InputError(f"{self.source_name}: '{key}' has the type {array.dtype}; expected numbers.")


def _get_integer_bounds(space: spaces.Space[Any]) -> tuple[Any, Any]:
    """Return the inclusive lower and upper bounds of the integer-valued `space`."""
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
