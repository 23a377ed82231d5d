"""`reset` and `step` of a gymnax-style environment, on flat tuples of arrays. This module does not import gymnax."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from dynaplan.core.errors import InputError
from dynaplan.worlds.external.gymnax.interventions import CONVERSION_PRIMITIVES, RecordedTrace

FlatState = tuple[Array, ...]
"""The leaves of a `GymnaxSnapshot`. A flat tuple can be serialized, whichever classes the environment's state uses."""


class GymnaxSnapshot(NamedTuple):
    observation: Any
    state: Any
    """The state pytree that the environment returned."""


class GymnaxStepResult(NamedTuple):
    """The result of one call of the environment's `step`, and its counterfactual states under forced flags."""

    state: FlatState
    reward: Array
    flags: tuple[Array, ...]
    """(done,) or (terminated, truncated)."""
    continued_state: FlatState
    """`state` if no flag were set."""
    restarted_state: FlatState
    """`state` if only the last flag were set."""
    final_state: FlatState | None
    """`state` with `info["final_observation"]`, if there is one with the shape of an observation."""
    info: dict[str, Array]
    """The `action_mask` of the step's info, if any."""

    @property
    def done(self) -> Array:
        return self.flags[0] | self.flags[-1]


class FlatEnvironment:
    def __init__(self, environment: Any, parameters: Any, forces_operands: bool = False) -> None:
        """With `forces_operands`, a flag that is computed as `a | b` is forced by forcing `a` and `b`."""
        self.environment, self.parameters = environment, parameters
        self._transparent_primitives = CONVERSION_PRIMITIVES | {"or"} if forces_operands else CONVERSION_PRIMITIVES
        self.action_space = convert_action_space(environment.action_space(parameters))
        self.trial_actions = _list_trial_actions(self.action_space)
        # A loop carry needs fixed types. Use those of `step`, since `reset` may return an int 0 for a float array.
        self.template: GymnaxSnapshot = jax.eval_shape(self._take_first_step, jax.random.key(0))
        self.observation_leaf_count = len(jax.tree.leaves(self.template.observation))

    def reset(self, key: Array) -> FlatState:
        return self._flatten_snapshot(self._call_reset(key))

    def step(self, key: Array, state: FlatState, action: Array, parameters: Any) -> GymnaxStepResult:
        def take_step(key: Array, state: FlatState, action: Array) -> tuple[tuple[Array, ...], Any]:
            snapshot, reward, flags, info = self._call_step(key, self.unflatten_state(state), action, parameters)
            mask_info = {"action_mask": jnp.asarray(info["action_mask"])} if "action_mask" in info else {}
            return flags, (self._flatten_snapshot(snapshot), reward, self._get_final_state(snapshot, info), mask_info)

        trace = RecordedTrace(take_step, key, state, action, transparent_primitives=self._transparent_primitives)
        next_state, reward, final_state, info = trace.results
        flags = tuple(map(jnp.asarray, trace.flags))
        continued_state = trace.force_flags([False] * len(flags))[0]
        restarted_state = trace.force_flags([False, True][-len(flags) :])[0]
        result = GymnaxStepResult(next_state, reward, flags, continued_state, restarted_state, final_state, info)
        return jax.tree.map(jnp.asarray, result)  # type: ignore[no-any-return]

    def unflatten_state(self, state: FlatState) -> GymnaxSnapshot:
        """Rebuild the pytrees of `state`, including typed PRNG keys."""
        templates, structure = jax.tree.flatten(self.template)
        leaves = [
            jax.random.wrap_key_data(leaf, impl="threefry2x32") if _is_key(template) else leaf
            for leaf, template in zip(state, templates, strict=True)
        ]
        snapshot: GymnaxSnapshot = jax.tree.unflatten(structure, leaves)
        return snapshot

    def _flatten_snapshot(self, snapshot: GymnaxSnapshot) -> FlatState:
        return tuple(
            jax.random.key_data(leaf)
            if _is_key(template)
            else jnp.broadcast_to(leaf, template.shape).astype(template.dtype)
            for leaf, template in zip(jax.tree.leaves(snapshot), jax.tree.leaves(self.template), strict=True)
        )

    def _call_reset(self, key: Array) -> GymnaxSnapshot:
        observation, state = self.environment.reset(key, self.parameters)
        return GymnaxSnapshot(_normalize_containers(observation), state)

    def _take_first_step(self, key: Array) -> GymnaxSnapshot:
        return self._call_step(key, self._call_reset(key), jnp.asarray(self.trial_actions[0]), self.parameters)[0]

    def _call_step(
        self, key: Array, snapshot: GymnaxSnapshot, action: Array, parameters: Any
    ) -> tuple[GymnaxSnapshot, Array, tuple[Array, ...], Mapping[str, Any]]:
        results = self.environment.step(key, snapshot.state, action, parameters)
        if len(results) not in (5, 6):
            raise InputError(
                f"The JAX environment's step returns {len(results)} values. Return (observation, state, reward, done, "
                "info), or (observation, state, reward, terminated, truncated, info)."
            )
        observation, state, reward, *flags, info = results
        return (
            GymnaxSnapshot(_normalize_containers(observation), state),
            jnp.reshape(reward, ()).astype(jnp.float32),
            tuple(jnp.reshape(flag, ()).astype(bool) for flag in flags),
            info if isinstance(info, Mapping) else {},
        )

    def _get_final_state(self, snapshot: GymnaxSnapshot, info: Mapping[str, Any]) -> FlatState | None:
        if info.get("final_observation") is None:
            return None
        observation = _normalize_containers(info["final_observation"])
        if jax.tree.map(jnp.shape, observation) != jax.tree.map(jnp.shape, snapshot.observation):
            return None
        return self._flatten_snapshot(snapshot._replace(observation=observation))


def convert_action_space(space: Any) -> spaces.Discrete | spaces.Box:
    """Return the Gymnasium space for the gymnax action `space`."""
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if not (hasattr(space, "low") and hasattr(space, "high")):
        raise InputError(
            f"The environment has {type(space).__name__} actions. Wrap it so that they are Discrete or a Box."
        )
    low, high = (np.broadcast_to(np.asarray(bound, np.float32), space.shape) for bound in (space.low, space.high))
    return spaces.Box(low, high, tuple(space.shape))


def _list_trial_actions(space: spaces.Discrete | spaces.Box) -> Any:
    """Return all discrete actions, or the lowest, the highest and the mean of a `Box` whose bounds are made finite."""
    if isinstance(space, spaces.Discrete):
        return np.arange(space.n, dtype=np.int32)
    low, high = (np.clip(value, space.low, space.high).astype(np.float32) for value in (-1, 1))
    return np.stack([low, (low + high) / 2, high])


def _normalize_containers(observation: Any) -> Any:
    """Return `observation` as arrays in dicts and tuples, which JAX and Gymnasium flatten in the same order."""
    if isinstance(observation, Mapping):
        return {name: _normalize_containers(observation[name]) for name in sorted(observation)}
    if jax.tree_util.all_leaves([observation]):
        return jnp.asarray(observation)
    return tuple(map(jnp.asarray, jax.tree.leaves(observation)))


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
