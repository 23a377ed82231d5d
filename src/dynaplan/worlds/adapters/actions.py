"""The finite set of actions that agents choose from in a `Box` action space."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Array, FloatArray, IntArray
from dynaplan.core.errors import InputError

MAX_ACTION_DIMENSIONS = 4
DEFAULT_ACTION_COUNTS = {1: 5, 2: 9, 3: 15, 4: 25}
"""By dimension: the centre of the box, the centres of its faces and its corners; in one dimension, five levels."""
MAX_CLUSTERED_ACTIONS = 20_000
CLUSTERING_RESTART_COUNT = 4
MAX_LISTED_ACTIONS = 30


class ActionSet(Sequence[Array]):
    """The rows of `actions`, shape (count, *space.shape). Indexing returns a copy, which an environment may modify."""

    def __init__(self, space: spaces.Box, actions: Any, origin: str) -> None:
        """`origin` completes "The actions are ..." in the report."""
        actions = np.reshape(actions, (-1, *space.shape))
        actions = actions if np.dtype(space.dtype).kind == "f" else actions.round()
        actions = actions.astype(space.dtype).clip(space.low, space.high)
        first_indices = np.unique(actions.reshape(len(actions), -1), axis=0, return_index=True)[1]
        self.space, self.actions, self.origin = space, actions[np.sort(first_indices)], origin
        self._points = self.actions.reshape(len(self.actions), -1).astype(np.float32)
        extent = np.ptp(self._points, axis=0)
        self._weights = 1 / np.where(extent > 0, extent, 1) ** 2
        self._index_by_bytes = {action.tobytes(): index for index, action in enumerate(self.actions)}

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Any) -> Any:
        return self.actions[index].copy()

    def find_indices(self, actions: Any) -> IntArray:
        """Return the index of the nearest member for each of `actions`, shape (count, *space.shape)."""
        points = np.asarray(actions, np.float32).reshape(-1, self._points.shape[1])
        weighted = self._points * self._weights
        return np.asarray(((weighted * self._points).sum(axis=1) - 2 * points @ weighted.T).argmin(axis=1))

    def find_index(self, action: Any) -> int:
        """Return the index of the member nearest to `action`, which is any action of `space`."""
        is_comparable = isinstance(action, np.ndarray) and action.dtype == self.actions.dtype
        if is_comparable and (index := self._index_by_bytes.get(action.tobytes())) is not None:
            return index
        return int(self.find_indices(validate_action(self.space, action))[0])

    def format_actions(self) -> str:
        rows = [", ".join(f"{value:.3g}" for value in row) for row in self._points[:MAX_LISTED_ACTIONS].tolist()]
        listed = ", ".join(f"({row})" if "," in row else row for row in rows)
        return listed + ", …" * (len(self) > MAX_LISTED_ACTIONS)


def validate_action(space: spaces.Box, action: Any) -> Array:
    """Return a copy of `action` with the shape and dtype of `space`. Raise `InputError` if it has no such form."""
    try:
        array = np.array(action, space.dtype).reshape(space.shape)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise InputError(f"An action must be finite and have the shape of {space}; got action={action!r:.80}.")
    return array


def make_action_set(space: spaces.Box, setting: int | list[Any] | None, name: str) -> ActionSet:
    """Return the set that `setting`, the value of `world.actions`, selects from the bounds of `space`.

    An infinite bound is replaced by one at a distance of 2 from the other, which serves only for trial steps.
    """
    if isinstance(setting, list):
        return ActionSet(space, _validate_listed_actions(space, setting), "those of world.actions")
    size = math.prod(space.shape)
    if not 0 < size <= MAX_ACTION_DIMENSIONS:
        raise InputError(
            f"{name} has Box actions of {size} dimensions. dynaplan chooses among a finite set of actions, which "
            f"covers at most {MAX_ACTION_DIMENSIONS} dimensions well. List the actions to choose from in world.actions."
        )
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
    high = np.where(np.isfinite(high), high, low + 2)
    points = _spread_points(size, setting or DEFAULT_ACTION_COUNTS[size])
    return ActionSet(space, (low + high) / 2 + points * (high - low) / 2, "spread over the bounds")


def cluster_actions(space: spaces.Box, actions: Array, count: int | None) -> ActionSet:
    """Return the `count` k-means centres of a dataset's `actions`, or its distinct actions if there are few."""
    from scipy.cluster.vq import kmeans

    points = np.reshape(actions, (len(actions), -1))[:: math.ceil(len(actions) / MAX_CLUSTERED_ACTIONS)].astype(float)
    distinct_points = np.unique(points, axis=0)
    if len(distinct_points) <= (count or max(DEFAULT_ACTION_COUNTS.values())):
        return ActionSet(space, distinct_points, "the distinct actions of the dataset")
    scale = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    count = count or DEFAULT_ACTION_COUNTS[points.shape[1]]
    centres, _ = kmeans(points / scale, count, CLUSTERING_RESTART_COUNT, thresh=1e-4, rng=np.random.default_rng(0))
    return ActionSet(space, np.unique((centres * scale).round(6), axis=0), "the k-means centres of the dataset's")


def _spread_points(size: int, count: int) -> FloatArray:
    """Return `count` points in [−1, 1]^`size`: a grid if `count` is a power, and otherwise a farthest-point sample."""
    level_count = round(count ** (1 / size))
    if level_count**size == count:
        return _make_grid(size, level_count)
    if count == DEFAULT_ACTION_COUNTS[size]:
        grid = _make_grid(size, 3)
        return grid[np.isin(np.count_nonzero(grid, axis=1), (0, 1, size))]
    grid = _make_grid(size, 4 * level_count + 1)
    points = [np.zeros(size) if count % 2 else grid[0]]
    distances = np.full(len(grid), np.inf)
    while len(points) < count:
        distances = np.minimum(distances, np.linalg.norm(grid - points[-1], axis=1))
        points.append(grid[distances.argmax()])
    return np.unique(points, axis=0)


def _make_grid(size: int, level_count: int) -> FloatArray:
    return np.array(list(itertools.product(np.linspace(-1, 1, level_count), repeat=size)))


def _validate_listed_actions(space: spaces.Box, actions: list[Any]) -> FloatArray:
    for action in actions:
        values = np.ravel(action).astype(space.dtype if np.dtype(space.dtype).kind == "f" else float)
        if values.size != space.low.size or (values < space.low.ravel()).any() or (values > space.high.ravel()).any():
            raise InputError(f"world.actions has the action {action}, which is not in {space}.")
    return np.array([np.ravel(action) for action in actions], float)
