"""Conversion of a user's observations to states: hashable keys for tabular agents, and vectors for neural agents."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from dynaplan.core.arrays import Float32Array
from dynaplan.core.errors import InputError
from dynaplan.settings.world import WorldSettings
from dynaplan.user_code.references import resolve_reference
from dynaplan.worlds.world import WorldSpaces

MAX_STATE_RANGE_SIZE = 1_000_000
"""The states of a larger `Discrete` space are indexed on first visit, instead of preallocated."""
MAX_KEY_SIZE = 1000
"""An integer array with more elements is treated as an image, since its exact value will rarely recur."""
_STATE_FUNCTION_HINT = 'Set [world] state = "my_module:function" to turn one into a hashable key or a float vector.'
_IMMUTABLE_TYPES = (int, float, str, bytes, np.generic)


class HashableDict(dict[Any, Any]):
    """The key of a dict observation. Users' options and predicates can still index it by name."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def make_hashable(value: Any) -> Hashable:
    """Return `value` with arrays and lists converted to tuples, and dicts to `HashableDict`, recursively."""
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return tuple(map(make_hashable, value))
    if isinstance(value, dict):
        return HashableDict({name: make_hashable(item) for name, item in value.items()})
    return value  # type: ignore[no-any-return]


def copy_observation(observation: Any) -> Any:
    """Return a deep copy of `observation`, because some environments reuse one buffer for all observations."""
    if isinstance(observation, np.ndarray):
        return observation.copy()
    if isinstance(observation, _IMMUTABLE_TYPES):
        return observation
    if hasattr(observation, "__array_namespace__"):  # such as a JAX array, for which element access is slow
        return np.array(observation)
    if type(observation) is tuple:
        return tuple(map(copy_observation, observation))
    if type(observation) is dict:
        return {name: copy_observation(item) for name, item in observation.items()}
    return copy.deepcopy(observation)


def infer_spaces(environment: Any, settings: WorldSettings, name: str, observation: Any, actions: range) -> WorldSpaces:
    """Return the spaces of `environment`. Its declared spaces and `observation` decide whether states are discrete."""
    observation_space = environment.observation_space
    state_range, vector_size = None, 0
    if settings.state is not None:
        vector_size = _measure_state_size(resolve_reference(settings.state, "world.state"), observation)
        observation_space = spaces.Box(-np.inf, np.inf, (vector_size,)) if vector_size else None
    elif isinstance(observation_space, spaces.Discrete) and observation_space.n <= MAX_STATE_RANGE_SIZE:
        state_range = range(int(observation_space.start), int(observation_space.start + observation_space.n))
    elif isinstance(observation_space, spaces.Box) or not _is_discrete(observation_space, observation):
        vector_size = _get_flat_size(observation_space, name)
    return WorldSpaces(
        actions,
        observation_space,
        state_range,
        vector_size=vector_size,
        position_size=_get_position_size(settings, name, vector_size),
        # An environment with discrete actions may return its first mask at any step.
        has_masks=isinstance(environment.action_space, spaces.Discrete),
        action_space=environment.action_space,
        raw_observations=environment.observation_space,
    )


def _get_position_size(settings: WorldSettings, name: str, size: int) -> int:
    position = settings.position
    if position is None:
        return size
    if not size:
        raise InputError(f"world.position would be ignored: {name} has discrete states. Remove it.")
    if max(position) >= size or len(set(position)) < len(position):
        raise InputError(f"world.position cannot be {position}. Give different components, from 0 to {size - 1}.")
    return len(position)


def make_state_function(settings: WorldSettings, world_spaces: WorldSpaces) -> Callable[[Any], Any]:
    """Return the function that maps an observation to a hashable key, or to a validated float32 vector."""
    convert: Callable[[Any], Any] = resolve_reference(settings.state, "world.state") or _return_unchanged
    if not world_spaces.vector_size:
        return lambda observation: make_hashable(convert(observation))
    if isinstance(world_spaces.observations, spaces.Dict | spaces.Tuple):
        convert = functools.partial(spaces.flatten, world_spaces.observations)
    elif convert is _return_unchanged:
        return functools.partial(_validate_vector, world_spaces.vector_size)
    return lambda observation: _validate_vector(world_spaces.vector_size, convert(observation))


def _return_unchanged(observation: Any) -> Any:
    return observation


def _validate_vector(size: int, state: Any) -> Float32Array:
    vector = np.asarray(state, np.float32).ravel()
    if len(vector) != size:
        raise InputError(f"An observation has {len(vector)} components; expected {size}, as in its space.")
    if not math.isfinite(sum(vector.tolist())):
        component = int(np.isfinite(vector).argmin())
        raise InputError(
            f"An observation holds {vector[component]} in component {component}. Fix the environment, or replace "
            'such values with [world] state = "my_module:function".'
        )
    return vector


def _measure_state_size(state_function: Callable[[Any], Any], observation: Any) -> int:
    """Return the length of `state_function(observation)` if that is a float vector, or 0 if it is hashable."""
    try:
        state = state_function(observation)
        is_array = isinstance(state, list) or hasattr(state, "__array__")
        if is_array and np.ndim(state) == 1 and np.asarray(state).dtype.kind == "f":
            return len(state)
        hash(make_hashable(state))
    except Exception as error:
        raise InputError(
            f"world.state fails on the first observation ({type(error).__name__}: {error}). It must return "
            "a hashable key, or a one-dimensional array of floats."
        ) from error
    return 0


def _iterate_leaf_spaces(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield space
        return
    for subspace in space.spaces.values() if isinstance(space.spaces, Mapping) else space.spaces:
        yield from _iterate_leaf_spaces(subspace)


def _is_discrete(space: spaces.Space[Any], observation: Any) -> bool:
    """Return whether observations contain only integers and strings, and no array larger than `MAX_KEY_SIZE`."""
    if any(
        isinstance(subspace, spaces.Box) and math.prod(subspace.shape) > MAX_KEY_SIZE
        for subspace in _iterate_leaf_spaces(space)
    ):
        return False
    if any(
        isinstance(subspace, spaces.Box) and np.dtype(subspace.dtype).kind == "f"
        for subspace in _iterate_leaf_spaces(space)
    ):
        return False
    discrete_space_types = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box
    return all(
        isinstance(subspace, discrete_space_types) for subspace in _iterate_leaf_spaces(space)
    ) or _has_discrete_leaves(make_hashable(observation))


def _has_discrete_leaves(key: Any) -> bool:
    if isinstance(key, tuple | dict):
        return all(map(_has_discrete_leaves, key.values() if isinstance(key, dict) else key))
    return isinstance(key, int | str | bytes)


def _get_flat_size(space: spaces.Space[Any], name: str) -> int:
    try:
        return spaces.flatdim(space)
    except (NotImplementedError, ValueError):
        raise InputError(
            f"{name} has {type(space).__name__} observations, which are neither discrete nor vectors. "
            + _STATE_FUNCTION_HINT
        ) from None
