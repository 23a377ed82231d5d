"""Evaluating a JAX function as if some of its Boolean results had other values.

gymnax's `step` computes `done`, and then selects between the next state and a new episode's. With `done` forced to
False it returns the next state, and with True the new episode's, through any wrappers. This happens while JAX traces
the step, and XLA removes the results that nothing uses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

CONVERSION_PRIMITIVES = frozenset({"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"})
"""Primitives that change the shape or dtype of a flag, but not its value."""


@dataclass(eq=False)
class _TraceNode:
    """An intermediate value, and the primitive that computed it."""

    value: Any
    primitive: str = ""
    inputs: Sequence["_TraceNode"] = ()


class RecordedTrace:
    """One evaluation of `function(*arguments)`, which returns a tuple of scalar flags and any pytree.

    A flag is forced where it is computed, which is upstream of any primitives in `transparent_primitives`.
    One that is computed inside `lax.cond`, `scan` or `while_loop` is forced only after that call.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, transparent_primitives: frozenset[str]) -> None:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        self._transparent_primitives, self._structure = transparent_primitives, jax.tree.structure(shapes)
        self._equations: list[tuple[Any, list[_TraceNode], list[_TraceNode]]] = []
        self._outputs = self._record_jaxpr(jaxpr, [_TraceNode(leaf) for leaf in jax.tree.leaves(arguments)])
        self.flags, self.results = jax.tree.unflatten(self._structure, [node.value for node in self._outputs])

    def force_flags(self, flag_values: Sequence[bool]) -> Any:
        """Return the results given `flag_values`. Only equations that depend on a flag are evaluated again."""
        forced = {
            source: jnp.full_like(source.value, value)
            for flag, value in zip(self._outputs, flag_values, strict=False)
            for source in self._find_sources(flag)
        }
        values = dict(forced)
        for equation, inputs, outputs in self._equations:
            if any(node in values for node in inputs):
                results = _apply_equation(equation, [values.get(node, node.value) for node in inputs])
                values.update({node: forced.get(node, result) for node, result in zip(outputs, results, strict=True)})
        return jax.tree.unflatten(self._structure, [values.get(node, node.value) for node in self._outputs])[1]

    def _find_sources(self, flag: _TraceNode) -> list[_TraceNode]:
        if flag.primitive in self._transparent_primitives:
            return [source for node in flag.inputs for source in self._find_sources(node)]
        return [flag] if flag.primitive else []

    def _record_jaxpr(self, closed_jaxpr: Any, arguments: list[_TraceNode]) -> list[_TraceNode]:
        """Evaluate a jaxpr with its `jit` calls inlined, and return the nodes of its outputs."""
        jaxpr = closed_jaxpr.jaxpr
        nodes = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(_TraceNode, closed_jaxpr.consts), *arguments], strict=True)
        )

        def get_node(atom: Any) -> _TraceNode:
            return _TraceNode(atom.val) if isinstance(atom, core.Literal) else nodes[atom]

        for equation in jaxpr.eqns:
            inputs = [get_node(atom) for atom in equation.invars]
            if equation.primitive is core.primitives.jit_p:
                outputs = self._record_jaxpr(equation.params["jaxpr"], inputs)
            else:
                results = _apply_equation(equation, [node.value for node in inputs])
                outputs = [_TraceNode(result, equation.primitive.name, inputs) for result in results]
                self._equations.append((equation, inputs, outputs))
            nodes.update(zip(equation.outvars, outputs, strict=True))
        return [get_node(atom) for atom in jaxpr.outvars]


def _apply_equation(equation: Any, inputs: list[Any]) -> Sequence[Any]:
    with equation.ctx.manager:
        results = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
    return results if equation.primitive.multiple_results else [results]
