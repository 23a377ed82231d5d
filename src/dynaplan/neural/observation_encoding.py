"""Conversion of a world's observations, actions and masks to the arrays that networks take."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, Float32Array, IntArray
from dynaplan.neural.networks.masks import MaskHistory
from dynaplan.worlds.vector_interfaces import JaxDynamics, ScheduleTime, StepOutcome
from dynaplan.worlds.world import World


class _ReorderedDynamics(NamedTuple):
    dynamics: JaxDynamics
    order: IntArray

    def reset(self, key: Any) -> Any:
        return self.dynamics.reset(key)

    def step(self, key: Any, state: Any, action: Any, clock: ScheduleTime) -> StepOutcome:
        return self.dynamics.step(key, state, action, clock)

    def observe(self, state: Any) -> Any:
        return self.dynamics.observe(state)[self.order]


def compute_component_order(world: World) -> IntArray | None:
    """Return the permutation that puts the components of `world.position` first, or None if it is the identity."""
    position = world.settings.position or []
    order = [*position, *(component for component in range(world.spaces.vector_size) if component not in position)]
    return None if order == sorted(order) else np.array(order, np.int32)


def make_reordered_dynamics(world: World) -> JaxDynamics:
    """Return the JAX dynamics of `world`, with observations permuted by `compute_component_order`."""
    order = compute_component_order(world)
    return world.get_jax_dynamics() if order is None else _ReorderedDynamics(world.get_jax_dynamics(), order)


class ObservationEncoder:
    """Encodes the steps of one run. It records recent masks, to supply the mask of each step's first state."""

    def __init__(self, world: World) -> None:
        state_function, order = world.make_state_function(), compute_component_order(world)
        self.encode_observation = (
            state_function if order is None else lambda observation: state_function(observation)[order]
        )
        self._order = slice(None) if order is None else order
        self.actions = world.spaces.actions
        self.default_mask = np.ones(len(self.actions) if world.spaces.has_masks else 0, bool)
        self.recent_masks = MaskHistory()

    def reorder_components(self, vector: Any) -> Float32Array:
        """Return the state for `vector`, a result of the world's `state` function."""
        return np.asarray(vector, np.float32)[self._order]

    def restore_component_order(self, state: Float32Array) -> Float32Array:
        """Invert `reorder_components`."""
        vector = np.empty_like(state)
        vector[self._order] = state
        return vector

    def record_mask(self, state: Float32Array, mask: Array | None) -> BoolArray:
        """Record `mask` as the action mask of `state`, and return it as a Boolean vector."""
        if not len(self.default_mask) or (mask is None and self.recent_masks.is_empty):
            return self.default_mask
        allowed = self.default_mask if mask is None else np.array(mask, bool)
        self.recent_masks.add_mask(state, allowed)
        return allowed

    def encode_row(self, *step: Any) -> Float32Array:
        """Return a step as one row of a replay buffer. `step` holds the arguments of `encode_columns`."""
        return np.concatenate(self.encode_columns(*step), dtype=np.float32)

    def encode_columns(
        self, observation: Any, action: int, reward: float, discount: float, next_observation: Any, next_mask: Any
    ) -> list[Any]:
        """Return the vectors whose concatenation is the step's row, in the field order of `TransitionBatch`."""
        state, next_state = self.encode_observation(observation), self.encode_observation(next_observation)
        choice = action - self.actions.start
        mask = self.default_mask if self.recent_masks.is_empty else self.recent_masks.get_mask(state)
        if mask is None:
            # After a reset in the random phase no mask was recorded. Only `action` is known to be allowed.
            mask = np.arange(len(self.actions)) == choice
        scalars = np.array((choice, reward, discount), np.float32)
        return [state, scalars, next_state, self.record_mask(next_state, next_mask), mask]
