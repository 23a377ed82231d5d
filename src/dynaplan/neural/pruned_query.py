"""Queries of an agent's state that pass JAX only the arrays that they read, since dispatch time grows with each."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from dynaplan.core.arrays import Array as HostArray
from dynaplan.core.jax_configuration import use_jax_configuration

QueryFunction = Callable[[Any, Any, Array], Array]
"""Maps an algorithm, an agent's state and a float32 input vector to one array."""


class PrunedQuery:
    """`function` bound to `algorithm` and `agent_state`, for input vectors of length `input_size`."""

    @use_jax_configuration
    def __init__(self, function: QueryFunction, algorithm: Any, agent_state: Any, input_size: int) -> None:
        self.agent_state = agent_state
        leaves, structure = jax.tree.flatten(agent_state)
        leaf_specs = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        is_read, self._run = _compile_query(function, algorithm, structure, leaf_specs, input_size)
        self._leaves = [
            leaf if isinstance(leaf, Array) else jax.device_put(leaf) for leaf in itertools.compress(leaves, is_read)
        ]

    def __call__(self, inputs: HostArray) -> HostArray:
        return np.asarray(self._run(inputs, *self._leaves))


@functools.lru_cache(maxsize=64)
def _compile_query(
    function: QueryFunction, algorithm: Any, structure: Any, leaf_specs: tuple[Any, ...], input_size: int
) -> tuple[list[bool], Callable[..., Array]]:
    """Return which leaves `function` reads, and a compiled function of the input vector and those leaves."""

    def run_query(inputs: Array, leaves: list[Array]) -> Array:
        return function(algorithm, jax.tree.unflatten(structure, leaves), inputs)

    templates = [jax.ShapeDtypeStruct(*spec) for spec in leaf_specs]
    trace = jax.make_jaxpr(run_query)(jax.ShapeDtypeStruct((input_size,), jnp.float32), templates)
    is_read = dce_jaxpr(trace.jaxpr, [True])[1][1:]

    def run_pruned_query(inputs: Array, *read_leaves: Array) -> Array:
        remaining = iter(read_leaves)
        pairs = zip(is_read, leaf_specs, strict=True)
        return run_query(inputs, [next(remaining) if is_given else jnp.zeros(*spec) for is_given, spec in pairs])

    return is_read, use_jax_configuration(jax.jit(run_pruned_query))
