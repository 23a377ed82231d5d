"""`Dataset`: validated transitions in an environment's own spaces, independent of the file format."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, Float32Array, IntArray

ArrayTree = Any
"""A batch of values of a space: an array with a leading batch axis, or for `Dict` and `Tuple` a container of them."""
MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE, MAX_SAMPLE_BYTES = 1000, 20_000, 4_000_000
ARRAY_FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated", "last", "goals")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transitions in episode order. All runs of a process share one instance, so its arrays must not be modified."""

    name: str
    """The file name or another label, for messages."""
    observations: ArrayTree
    actions: Array
    rewards: Float32Array | None
    next_observations: ArrayTree
    terminated: BoolArray
    last: BoolArray
    """Whether a transition is the last of its episode, for any reason."""
    goals: Array | None = None
    """The goal of each transition, if the source has such a column."""
    path: str | None = None
    """The absolute path of the source, or None for arrays from Python."""
    notes: tuple[str, ...] = ()
    """How ambiguous columns of the source were read, one sentence each, for the report."""

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} transitions>"

    @property
    def episode_count(self) -> int:
        return int(self.last.sum())

    @functools.cached_property
    def content_digest(self) -> str:
        """A digest of the transitions. It is independent of the name, the path and the format of the source."""
        digest = hashlib.blake2b(digest_size=10)
        for field in ARRAY_FIELDS:
            for array in list_arrays(getattr(self, field)):
                digest.update(f"{field} {array.dtype.str} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def select(self, indices: IntArray | slice) -> "Dataset":
        """Return the transitions at the increasing `indices`. An episode ends wherever a transition is skipped."""
        fields = {field: map_arrays(lambda array: array[indices], getattr(self, field)) for field in ARRAY_FIELDS}
        is_followed_by_gap = np.diff(np.arange(len(self))[indices], append=-1) != 1
        return replace(self, **fields | {"last": fields["last"] | is_followed_by_gap})

    def get_sample(self) -> "Dataset":
        """Return a fixed random subset that is small enough to store with results. A sample is its own sample."""
        transition_bytes = sum(
            array[:1].nbytes for field in ARRAY_FIELDS for array in list_arrays(getattr(self, field))
        )
        sample_size = int(np.clip(MAX_SAMPLE_BYTES // transition_bytes, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE))
        if len(self) <= sample_size:
            return self
        return self.select(np.sort(np.random.default_rng(0).choice(len(self), sample_size, replace=False)))

    def get_episode_end_indices(self) -> IntArray:
        """Return for each transition the index of the last transition of its episode."""
        end_indices = np.flatnonzero(self.last)
        return np.repeat(end_indices, np.diff(end_indices, prepend=-1))


def map_arrays(function: Callable[[Array], Any], tree: ArrayTree) -> ArrayTree:
    """Return `tree` with `function` applied to each array. None stays None."""
    if isinstance(tree, dict):
        return {key: map_arrays(function, subtree) for key, subtree in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_arrays(function, subtree) for subtree in tree)
    return None if tree is None else function(tree)


def list_arrays(tree: ArrayTree) -> list[Array]:
    arrays: list[Array] = []
    map_arrays(arrays.append, tree)
    return arrays


def iterate_values(tree: ArrayTree) -> Iterator[Any]:
    """Yield each element of the batch `tree` as an environment would return it. Arrays are copies."""
    if isinstance(tree, dict):
        return (dict(zip(tree, values, strict=True)) for values in iterate_values(tuple(tree.values())))
    if isinstance(tree, tuple):
        return zip(*map(iterate_values, tree), strict=True)
    return iter(tree.tolist()) if tree.ndim == 1 else (row.copy() for row in tree)
