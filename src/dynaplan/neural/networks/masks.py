"""Action masks, for networks that have an output for every action."""

from collections import deque

import jax.numpy as jnp
from jax import Array

from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.arrays import BoolArray, Float32Array

MASK_HISTORY_LENGTH = 4
"""Covers both states of a step, each of which is recorded twice: as a next state, and when acting in it."""


def apply_action_mask(values: Array, masks: Array | HostArray | None) -> Array:
    """Return `values` with −inf where `masks` is false. A mask that is None or has no columns allows every action."""
    return jnp.where(masks, values, -jnp.inf) if masks is not None and masks.shape[-1] else values


class MaskHistory:
    """The masks of the most recent states. A transition carries only the mask of its next state."""

    def __init__(self) -> None:
        self._entries: deque[tuple[bytes, BoolArray]] = deque(maxlen=MASK_HISTORY_LENGTH)
        self.is_empty = True

    def add_mask(self, state: Float32Array, mask: BoolArray) -> None:
        self._entries.appendleft((state.tobytes(), mask))
        self.is_empty = False

    def get_mask(self, state: Float32Array) -> BoolArray | None:
        """Return the latest mask recorded for `state`, or None if it is not in the history."""
        key = state.tobytes()
        return next((mask for entry_key, mask in self._entries if entry_key == key), None)
