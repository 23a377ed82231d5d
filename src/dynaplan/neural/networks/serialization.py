"""Conversion between trees of device arrays and stored arrays. Stored parameters are always packed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays
from dynaplan.neural.cpu_kernels.packing import pack_parameters, unpack_parameters
from dynaplan.neural.cpu_kernels.parameters import DenseParameters
from dynaplan.neural.networks.features import StateNormalizer
from dynaplan.neural.networks.network import TrainState

ARRAY_TEMPLATE: Any = np.zeros(0)
"""In a template, a placeholder for a stored array of any shape."""
TRAIN_STATE_TEMPLATE = TrainState(ARRAY_TEMPLATE, ARRAY_TEMPLATE)
"""It is restored with packed parameters, which `Network.convert_stored_state` converts."""
NORMALIZER_TEMPLATE = StateNormalizer(ARRAY_TEMPLATE, ARRAY_TEMPLATE)


def flatten_tree(tree: Any) -> Arrays:
    """Return the arrays of `tree` on the host, by their stored names."""

    def pack_node(node: Any) -> Any:
        return pack_parameters(node) if _is_dense(node) else node

    return saving.flatten_arrays(jax.tree.map(pack_node, jax.device_get(tree), is_leaf=_is_dense))


def restore_tree[Tree](template: Tree, arrays: Arrays) -> Tree:
    """Return the stored `arrays` on the device, in the structure and the parameter layout of `template`."""

    def unpack_node(template_node: Any, array: Any) -> Any:
        if not _is_dense(template_node):
            return array
        shapes = [layer.weights.shape[-2:] for layer in template_node.online]
        return unpack_parameters(array, (shapes[0][0], *(output_count for _, output_count in shapes)))

    packed_template = jax.tree.map(
        lambda node: ARRAY_TEMPLATE if _is_dense(node) else node, template, is_leaf=_is_dense
    )
    host_tree = jax.tree.map(unpack_node, template, saving.unflatten_arrays(packed_template, arrays), is_leaf=_is_dense)
    tree: Tree = jax.tree.map(jnp.array, host_tree)
    return tree


def _is_dense(node: Any) -> bool:
    return isinstance(node, DenseParameters)
