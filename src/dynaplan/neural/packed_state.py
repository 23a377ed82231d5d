"""An agent's state, packed so that each step from Python is one cheap call.

JAX's dispatch takes a few microseconds for each input or output array, and a small network's whole update takes 15.
Between calls, all small arrays of the state are therefore stored in one uint32 vector on the host.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.jax_configuration import use_jax_configuration

StepFunction = Callable[[Any, Any, Array], tuple[Any, Array]]
"""Maps an algorithm, an agent's state and a float32 input vector to the next state and an action."""
MAX_PACKED_LEAF_SIZE = 64
"""An array with more elements stays on its device, where it is updated in place."""


class PackedStateLayout(NamedTuple):
    structure: Any
    leaf_specs: tuple[tuple[tuple[int, ...], Any] | None, ...]
    """The shape and dtype of each leaf of the tree, or None for a leaf that is not packed."""


class PackedState:
    """An agent's state in packed form. The first step donates the large arrays of `agent_state`."""

    def __init__(self, algorithm: Any, agent_state: Any) -> None:
        leaves, structure = jax.tree.flatten(agent_state)
        leaf_specs = tuple((leaf.shape, leaf.dtype) if _is_small(leaf) else None for leaf in leaves)
        self._algorithm, self._layout = algorithm, PackedStateLayout(structure, leaf_specs)
        self._large_leaves = [leaf for leaf, spec in zip(leaves, leaf_specs, strict=True) if spec is None]
        small_leaves = [np.asarray(leaf) for leaf, spec in zip(leaves, leaf_specs, strict=True) if spec]
        self._words = np.concatenate([_convert_to_words(leaf) for leaf in small_leaves])
        self._compiled_steps: dict[StepFunction, Callable[..., Any]] = {}

    def step(self, function: StepFunction, columns: list[Any]) -> int:
        """Apply `function` to the state and the concatenation of `columns`, and return its action."""
        if function not in self._compiled_steps:
            self._compiled_steps[function] = _compile_step(function, self._algorithm, self._layout)
        input_words = np.concatenate([self._words.view(np.float32), *columns], dtype=np.float32).view(np.uint32)
        output_words, *self._large_leaves = self._compiled_steps[function](input_words, *self._large_leaves)
        output_words = np.asarray(output_words)
        self._words = output_words[1:]
        return int(output_words.item(0))

    def unpack_state(self) -> Any:
        """Return the state as a tree. Its large arrays are valid only until the next step."""
        return _build_tree(self._layout, _compile_unpacking(self._layout)(self._words), self._large_leaves)


@functools.lru_cache(maxsize=64)
def _compile_step(function: StepFunction, algorithm: Any, layout: PackedStateLayout) -> Callable[..., Any]:
    def run_packed_step(words: Array, *large_leaves: Array) -> tuple[Array, ...]:
        small_leaves, remaining_words = _unpack_small_leaves(layout, words)
        agent_state, action = function(
            algorithm, _build_tree(layout, small_leaves, large_leaves), remaining_words.view(jnp.float32)
        )
        leaves = list(zip(jax.tree.leaves(agent_state), layout.leaf_specs, strict=True))
        next_words = [_convert_to_words(leaf) for leaf, spec in leaves if spec]
        output_words = jnp.concatenate([jnp.asarray(action, jnp.uint32)[None], *next_words])
        return output_words, *(leaf for leaf, spec in leaves if spec is None)

    # The large arrays are donated, so that no replay buffer is copied.
    return use_jax_configuration(jax.jit(run_packed_step, donate_argnums=range(1, 1 + layout.leaf_specs.count(None))))


@functools.lru_cache(maxsize=64)
def _compile_unpacking(layout: PackedStateLayout) -> Callable[[HostArray], list[Array]]:
    """Return a function from the packed words to the small leaves. It is ten times faster than `jax.device_put`."""
    return use_jax_configuration(jax.jit(lambda words: _unpack_small_leaves(layout, words)[0]))


def _unpack_small_leaves(layout: PackedStateLayout, words: Array) -> tuple[list[Array], Array]:
    """Return the small leaves at the start of `words`, and the remaining words."""
    leaves, start = [], 0
    for shape, dtype in filter(None, layout.leaf_specs):
        end = start + math.prod(shape)
        leaf = words[start:end] > 0 if dtype == np.bool_ else words[start:end].view(dtype)
        leaves.append(leaf.reshape(shape))
        start = end
    return leaves, words[start:]


def _is_small(leaf: Array) -> bool:
    return leaf.size <= MAX_PACKED_LEAF_SIZE and (leaf.dtype.itemsize == 4 or leaf.dtype == np.bool_)


def _convert_to_words(leaf: Any) -> Any:
    return leaf.ravel().astype(np.uint32) if leaf.dtype == np.bool_ else leaf.ravel().view(np.uint32)


def _build_tree(layout: PackedStateLayout, small_leaves: Any, large_leaves: Any) -> Any:
    small_iterator, large_iterator = iter(small_leaves), iter(large_leaves)
    return jax.tree.unflatten(
        layout.structure, [next(small_iterator if spec else large_iterator) for spec in layout.leaf_specs]
    )
