"""The JAX interface of the kernels, and the check that they are supported."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.typing import ArrayLike

from dynaplan.core.errors import InputError
from dynaplan.neural.cpu_kernels.ffi_version import check_interface_version
from dynaplan.neural.cpu_kernels.layout import LANE_COUNT, count_panels, count_rows
from dynaplan.neural.cpu_kernels.parameters import UpdateFactors


def can_use_kernels() -> bool:
    """Return whether the kernels are enabled, JAX runs on the CPU, and the kernels support its FFI version."""
    setting = os.environ.get("DYNAPLAN_KERNELS") or "1"
    if setting not in ("0", "1"):
        raise InputError(f"DYNAPLAN_KERNELS is '{setting}'. Set it to 0 for plain JAX, or to 1 for the CPU kernels.")
    return setting == "1" and jax.default_backend() == "cpu" and check_interface_version(jax.ffi.include_dir())


def apply_network(
    layer_sizes: tuple[int, ...],
    packed: Array,
    inputs: Array,
    row: int,
    active_rows: Array | None,
    network_index: ArrayLike | None,
) -> Array:
    """Return the outputs for `inputs` by the weights in `packed[row]`, or in `packed[network_index, row]`.

    Examples where the Boolean vector `active_rows` is false are skipped, and their outputs are 0.
    """
    if active_rows is None:
        active_rows = jnp.ones(len(inputs), bool)
    packed_row = jnp.asarray(row, jnp.int32)
    if network_index is not None:  # selecting a row of the whole stack avoids a copy of one network
        packed_row += packed.shape[1] * jnp.asarray(network_index, jnp.int32)
        packed = packed.reshape(-1, packed.shape[-1])
    return _call_forward_kernel(layer_sizes, packed, packed_row, inputs, active_rows, tile_count=1)[0]


def update_network(
    layer_sizes: tuple[int, ...], packed: Array, inputs: Array, loss: Callable[[Array], Array], factors: UpdateFactors
) -> Array:
    """Return `packed` after one Adam step on `loss(outputs)` and one step of Polyak averaging."""
    online_row, active_rows = jnp.int32(0), jnp.ones(len(inputs), bool)
    outputs, activations = _call_forward_kernel(
        layer_sizes, packed, online_row, inputs, active_rows, count_panels(len(inputs))
    )
    return _call_update_kernel(
        layer_sizes, packed, activations, jax.grad(loss)(outputs), jnp.array(factors, jnp.float32)
    )


def _call_forward_kernel(
    layer_sizes: tuple[int, ...], packed: Array, row: Array, inputs: Array, active_rows: Array, tile_count: int
) -> tuple[Array, Array]:
    """Return the outputs for `inputs` by `packed[row]`, and the activations of the last `tile_count` tiles."""
    from dynaplan.neural.cpu_kernels.dense import FORWARD_TARGET

    _check_buffer(packed, np.float32, (None, _count_weights(layer_sizes)))
    _check_buffer(row, np.int32, ())
    _check_buffer(inputs, np.float32, (None, layer_sizes[0]))
    _check_buffer(active_rows, np.bool_, (len(inputs),))
    output_spec = ShapeDtypeStruct((len(inputs), layer_sizes[-1]), jnp.float32)
    scratch_spec = _make_scratch_spec(layer_sizes, len(inputs))
    kernel = jax.ffi.ffi_call(
        FORWARD_TARGET, [output_spec, _make_activation_spec(layer_sizes, tile_count), scratch_spec, scratch_spec]
    )
    results = kernel(packed, np.array(layer_sizes, np.int32), inputs, active_rows, row)
    return results[0], results[1]


def _call_update_kernel(
    layer_sizes: tuple[int, ...], packed: Array, activations: Array, gradient: Array, factors: Array
) -> Array:
    """Return `packed` after one step of Adam and of Polyak averaging.

    `gradient` is that of the loss with respect to the outputs. `factors` holds the fields of `UpdateFactors`.
    """
    from dynaplan.neural.cpu_kernels.dense import UPDATE_TARGET

    tile_count = count_panels(len(gradient))
    error_spec = _make_activation_spec(layer_sizes, tile_count)
    _check_buffer(packed, np.float32, (4, _count_weights(layer_sizes)))
    _check_buffer(activations, np.float32, error_spec.shape)
    _check_buffer(gradient, np.float32, (None, layer_sizes[-1]))
    _check_buffer(factors, np.float32, (3,))
    transposed_error_spec = ShapeDtypeStruct(
        (tile_count * LANE_COUNT, count_panels(max(layer_sizes)) * LANE_COUNT), jnp.float32
    )
    scratch_spec = _make_scratch_spec(layer_sizes, len(gradient))
    panel_gradient_spec = ShapeDtypeStruct((count_rows(max(layer_sizes)), LANE_COUNT), jnp.float32)
    kernel = jax.ffi.ffi_call(
        UPDATE_TARGET,
        [packed, error_spec, transposed_error_spec, scratch_spec, scratch_spec, panel_gradient_spec],
        input_output_aliases={0: 0},
    )
    return kernel(packed, np.array(layer_sizes, np.int32), activations, gradient, factors)[0]


def _check_buffer(buffer: Array, dtype: Any, shape: Sequence[int | None]) -> None:
    """Raise `TypeError` unless `buffer` has `dtype` and `shape`, in which None matches any size.

    A kernel receives only addresses, so it would misread any other buffer. This runs once, during tracing.
    """
    is_same_rank = len(buffer.shape) == len(shape)
    has_shape = is_same_rank and all(
        size in (None, actual_size) for size, actual_size in zip(shape, buffer.shape, strict=True)
    )
    if buffer.dtype != dtype or not has_shape:
        raise TypeError(f"a kernel needs {np.dtype(dtype)}{list(shape)}; got {buffer.dtype}{list(buffer.shape)}")


def _count_weights(layer_sizes: tuple[int, ...]) -> int:
    return sum(
        count_rows(input_count) * count_panels(output_count) * LANE_COUNT
        for input_count, output_count in pairwise(layer_sizes)
    )


def _make_activation_spec(layer_sizes: tuple[int, ...], tile_count: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((tile_count, sum(map(count_rows, layer_sizes)), LANE_COUNT), jnp.float32)


def _make_scratch_spec(layer_sizes: tuple[int, ...], example_count: int) -> ShapeDtypeStruct:
    """Return the shape and dtype of an index buffer. A kernel cannot allocate, so XLA allocates it as a result."""
    return ShapeDtypeStruct((2 * count_rows(max(*layer_sizes, example_count)),), jnp.int32)
