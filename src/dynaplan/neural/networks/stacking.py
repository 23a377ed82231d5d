"""Stacking trees of equal shapes along a leading axis for `vmap`, with one dispatch for each tree."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp


def stack_trees[Tree](trees: Sequence[Tree]) -> Tree:
    stacked: Tree = _allocate_stack(trees[0], len(trees))
    for index, tree in enumerate(trees):
        stacked = insert_tree(stacked, index, tree)
    return stacked


@jax.jit
def extract_tree(stacked: Any, index: int) -> Any:
    """Return a copy of tree `index` of the stack."""
    return jax.tree.map(lambda array: array[index], stacked)


@functools.partial(jax.jit, static_argnums=1)
def _allocate_stack(tree: Any, tree_count: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((tree_count, *leaf.shape), leaf.dtype), tree)


@functools.partial(jax.jit, donate_argnums=0)
def insert_tree(stacked: Any, index: int, tree: Any) -> Any:
    """Return `stacked` with `tree` at `index`. The arrays of `stacked` are donated."""
    return jax.tree.map(lambda array, leaf: array.at[index].set(leaf), stacked, tree)
