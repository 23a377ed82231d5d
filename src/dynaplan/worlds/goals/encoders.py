"""The encoders of a user's goal environment, for vector states and for discrete states."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Float32Array
from dynaplan.core.errors import InputError
from dynaplan.worlds.datasets.dataset import iterate_values
from dynaplan.worlds.external.observations import make_hashable
from dynaplan.worlds.goals.space import GoalEncoder
from dynaplan.worlds.world import World

GOAL_KEYS = ("achieved_goal", "desired_goal")


class StateLayout(NamedTuple):
    """Indices into the result of `ComponentReader.read_components`."""

    position: tuple[int, ...]
    others: tuple[int, ...] | None
    """The remaining components of the state, without copies of the position or the goal. None selects all."""
    is_goal_observation: bool
    """Whether an announced goal is a whole observation, and not only a position."""


def flatten_leaves(value: Any) -> list[Any]:
    """Return the scalars in the nested arrays, tuples and dicts of `value`."""
    value = make_hashable(value)
    children = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
    return (
        [leaf for child in children for leaf in flatten_leaves(child)] if isinstance(value, tuple | dict) else [value]
    )


class ComponentReader:
    """Flattens an observation. A `Dict` with goals yields `achieved_goal` first, and omits `desired_goal`."""

    def __init__(self, world: World, is_dict: bool) -> None:
        self.is_dict, self.is_tabular = is_dict, world.is_tabular
        self.has_state_function = world.settings.state is not None
        self._compute_state: Callable[[Any], Any] = world.make_state_function()
        space: Any = world.spaces.raw_observations
        self._subspaces = {key: space[key] for key in space if key not in GOAL_KEYS} if is_dict else {}
        self._box_keys: list[str] | None = None
        if is_dict and not self.has_state_function:
            has_only_boxes = all(isinstance(subspace, spaces.Box) for subspace in space.values())
            self._box_keys = ["achieved_goal", *self._subspaces] if has_only_boxes else None

    def read_components(self, observation: Any) -> Any:
        """Return a float32 vector, or a list of scalars if states are discrete."""
        if not self.is_dict:
            return flatten_leaves(observation) if self.is_tabular else self._compute_state(observation)
        if not isinstance(observation, Mapping):
            raise InputError(f"An observation must be a dict with achieved_goal; got {observation!r:.80}.")
        if self._box_keys and not self.is_tabular:
            return np.concatenate([observation[key] for key in self._box_keys], axis=None, dtype=np.float32)
        if self.has_state_function:
            others = [self._compute_state(observation)]
        elif self.is_tabular:
            others = [observation[key] for key in self._subspaces]
        else:
            others = [spaces.flatten(subspace, observation[key]) for key, subspace in self._subspaces.items()]
        parts = [observation["achieved_goal"], *others]
        return flatten_leaves(parts) if self.is_tabular else np.concatenate(parts, axis=None, dtype=np.float32)

    def read_batch(self, batch: Any) -> Float32Array:
        """Return the vector of each observation of `batch`, shape (observations, components)."""
        if self._box_keys:
            columns = [np.reshape(batch[key], (len(batch[key]), -1)) for key in self._box_keys]
            return np.concatenate(columns, axis=1, dtype=np.float32)
        if isinstance(batch, np.ndarray) and not self.has_state_function:
            return np.asarray(batch, np.float32).reshape(len(batch), -1)
        return np.array([self.read_components(observation) for observation in iterate_values(batch)], np.float32)


class LayoutEncoder(GoalEncoder):
    """A state is the position followed by `layout.others`: a float32 vector, or a tuple if states are discrete.

    If states are discrete and a goal is a whole observation, observations remain as they are.
    """

    def __init__(self, reader: ComponentReader, layout: StateLayout) -> None:
        super().__init__(len(layout.position))
        self._reader, self._layout = reader, layout
        self._position = np.array(layout.position)
        self._order = slice(None) if layout.others is None else np.array([*layout.position, *layout.others])
        self.keeps_observations = reader.is_tabular and layout.is_goal_observation

    def get_position(self, observation: Any) -> Float32Array:
        components = self._reader.read_components(observation)
        if self._reader.is_tabular:
            return np.array([components[index] for index in self._layout.position], np.float32)
        return components[self._position]  # type: ignore[no-any-return]

    def encode_goal(self, goal: Any) -> Float32Array:
        try:
            if self._reader.is_dict and isinstance(goal, Mapping):
                goal = goal["desired_goal"]
            is_position = not isinstance(goal, Mapping) and len(flatten_leaves(goal)) == self.size
            is_ambiguous = self._reader.has_state_function or self._layout.others == ()
            if self._layout.is_goal_observation and (is_ambiguous or not is_position):
                position = self.get_position(goal)
            else:
                position = np.array(flatten_leaves(goal), np.float32)
        except (TypeError, ValueError, LookupError, InputError):
            position = np.zeros(0, np.float32)
        if position.shape != (self.size,) or not np.isfinite(position).all():
            alternative = "an observation, or " * self._layout.is_goal_observation
            raise InputError(f"A goal must be {alternative}a position of {self.size} numbers; got goal={goal!r:.80}.")
        return position

    def make_goal(self, observation: Any) -> Any:
        if self._reader.is_dict:
            return observation["achieved_goal"]
        if self._layout.is_goal_observation:
            return observation
        return self.get_position(observation).astype(int if self._reader.is_tabular else np.float32)

    def encode_state(self, observation: Any) -> Any:
        if self.keeps_observations:
            return observation
        components = self._reader.read_components(observation)
        if not self._reader.is_tabular:
            return components[self._order]
        return tuple(components if isinstance(self._order, slice) else [components[index] for index in self._order])

    def encode_states(self, batch: Any) -> Any:
        if self._reader.is_tabular:
            return [self.encode_state(observation) for observation in iterate_values(batch)]
        return self._reader.read_batch(batch)[:, self._order]

    def get_observed_goal(self, observation: Any) -> Any:
        return observation.get("desired_goal") if self._reader.is_dict and isinstance(observation, Mapping) else None
