"""Conversion of a `Dataset` to named arrays and back."""

from collections.abc import Iterator
from typing import Any

from gymnasium import spaces

from dynaplan.core.arrays import Array, Arrays
from dynaplan.worlds.datasets.dataset import ARRAY_FIELDS, ArrayTree, Dataset, list_arrays


def flatten_dataset(dataset: Dataset) -> Arrays:
    return {
        f"{field}/{index}": array
        for field in ARRAY_FIELDS
        for index, array in enumerate(list_arrays(getattr(dataset, field)))
    }


def unflatten_dataset(arrays: Arrays, observation_space: spaces.Space[Any]) -> Dataset:
    """Invert `flatten_dataset`, for observations of `observation_space`."""
    fields: dict[str, Any] = {field: arrays.get(f"{field}/0") for field in ARRAY_FIELDS}
    for field in ("observations", "next_observations"):
        leaves = [arrays[name] for index in range(len(arrays)) if (name := f"{field}/{index}") in arrays]
        fields[field] = _build_tree(observation_space, iter(leaves))
    return Dataset("the dataset", **fields)


def _build_tree(space: spaces.Space[Any], leaves: Iterator[Array]) -> ArrayTree:
    if isinstance(space, spaces.Dict):
        return {key: _build_tree(member, leaves) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build_tree(member, leaves) for member in space.spaces)
    return next(leaves)
