"""The forward pass, and backpropagation fused with Adam and Polyak averaging. `layout.py` describes the buffers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba.extending import register_jitable

from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.neural.cpu_kernels import layout
from dynaplan.neural.cpu_kernels.ffi import (
    FfiBuffer,
    answer_metadata_query,
    get_argument_buffer,
    get_result_buffer,
    register_handler,
)
from dynaplan.neural.cpu_kernels.layout import LANE_COUNT
from dynaplan.neural.cpu_kernels.parameters import ADAM_BETA1, ADAM_BETA2
from dynaplan.neural.cpu_kernels.simd import (
    Lanes,
    Pointer,
    any_nonzero,
    broadcast,
    load,
    multiply_add,
    square_root,
    store,
    where_positive,
)

FourOffsets = tuple[int, int, int, int]
FourSums = tuple[Lanes, Lanes, Lanes, Lanes]
ACCUMULATOR_COUNT = 8 if get_host_cpu_features().get("avx512f") else 4
"""The number of sums that are accumulated at once, which does not affect the results.

Eight accumulator registers saturate two multiply-add units. Without AVX-512, one sum occupies two or more.
"""
_LANE_BITS = LANE_COUNT.bit_length() - 1
"""A right shift by this many bits divides by `LANE_COUNT`."""


count_rows: Callable[[int], int] = register_jitable(layout.count_rows)
count_panels: Callable[[int], int] = register_jitable(layout.count_panels)


class KernelUpdateFactors(NamedTuple):
    """`UpdateFactors` as Numba scalars."""

    step_size: float
    epsilon: float
    polyak: float


@jit_inline
def _add_term(sums: FourSums, scalars: Pointer, starts: FourOffsets, scalar_offset: int, vector: Lanes) -> FourSums:
    return (
        multiply_add(broadcast(scalars[starts[0] + scalar_offset]), vector, sums[0]),
        multiply_add(broadcast(scalars[starts[1] + scalar_offset]), vector, sums[1]),
        multiply_add(broadcast(scalars[starts[2] + scalar_offset]), vector, sums[2]),
        multiply_add(broadcast(scalars[starts[3] + scalar_offset]), vector, sums[3]),
    )


@jit_inline
def _compute_weighted_sums(
    scalars: Pointer,
    starts: tuple[FourOffsets, FourOffsets],
    vectors: Pointer,
    offset: int,
    terms: Pointer,
    term_count: int,
) -> tuple[Lanes, ...]:
    """Return eight weighted sums of the same vectors, of which the first `ACCUMULATOR_COUNT` are computed.

    `terms` holds `term_count` pairs of offsets: of a scalar, relative to each of `starts`, and of a vector, relative to
    `offset`.
    """
    zero = broadcast(0.0)
    first_four = last_four = (zero, zero, zero, zero)
    for term in range(term_count):
        scalar_offset, vector = terms[2 * term], load(vectors, offset + terms[2 * term + 1])
        first_four = _add_term(first_four, scalars, starts[0], scalar_offset, vector)
        if ACCUMULATOR_COUNT > 4:
            last_four = _add_term(last_four, scalars, starts[1], scalar_offset, vector)
    return first_four + last_four


@jit_inline
def _make_consecutive_offsets(offset: int) -> tuple[FourOffsets, FourOffsets]:
    return (offset, offset + 1, offset + 2, offset + 3), (offset + 4, offset + 5, offset + 6, offset + 7)


@jit_inline
def _apply_layer(
    weights: Pointer,
    weight_offset: int,
    activations: Pointer,
    offset: int,
    shape: tuple[int, int],
    terms: Pointer,
    has_relu: bool,
) -> None:
    """Write a layer's outputs after its inputs, which start at `offset`. Inputs that are 0 in all lanes are skipped."""
    input_size, output_size = shape
    store(activations, offset + input_size * LANE_COUNT, broadcast(1.0))
    for padding in range(input_size + 1, count_rows(input_size)):
        store(activations, offset + padding * LANE_COUNT, broadcast(0.0))
    term_count = 0
    for unit in range(input_size + 1):
        terms[2 * term_count] = terms[2 * term_count + 1] = unit * LANE_COUNT
        term_count += any_nonzero(load(activations, offset + unit * LANE_COUNT))
    panel_size = count_rows(input_size) * LANE_COUNT
    for unit in range(0, output_size, ACCUMULATOR_COUNT):
        column = weight_offset + unit // LANE_COUNT * panel_size + unit % LANE_COUNT
        sums = _compute_weighted_sums(
            weights, _make_consecutive_offsets(column), activations, offset, terms, term_count
        )
        for k in range(ACCUMULATOR_COUNT):
            if unit + k < output_size:
                output = where_positive(sums[k], sums[k]) if has_relu else sums[k]
                store(activations, offset + panel_size + (unit + k) * LANE_COUNT, output)


@jit_helper
def _apply_layers(
    weights: Pointer, weight_offset: int, layer_sizes: FfiBuffer, activations: Pointer, offset: int, terms: Pointer
) -> int:
    """Apply every layer to the tile at `offset` in `activations`, and return the offset of its outputs."""
    layer_count = layer_sizes.shape[0] - 1
    for layer in range(layer_count):
        input_size, output_size = layer_sizes.data[layer], layer_sizes.data[layer + 1]
        _apply_layer(
            weights, weight_offset, activations, offset, (input_size, output_size), terms, layer < layer_count - 1
        )
        weight_offset += count_rows(input_size) * count_panels(output_size) * LANE_COUNT
        offset += count_rows(input_size) * LANE_COUNT
    return offset


@jit_helper
def _run_forward_kernel(frame: Pointer) -> None:
    """Write the outputs of the active examples, and 0 for the others. `calls._call_forward_kernel` lists the buffers.

    If the activation buffer holds fewer tiles than the batch has, later tiles overwrite earlier ones.
    """
    weights, layer_sizes = get_argument_buffer(frame, 0, np.float32), get_argument_buffer(frame, 1, np.int32)
    inputs, active_rows = get_argument_buffer(frame, 2, np.float32), get_argument_buffer(frame, 3, np.uint8)
    outputs, activations = get_result_buffer(frame, 0, np.float32), get_result_buffer(frame, 1, np.float32)
    terms, active_indices = get_result_buffer(frame, 2, np.int32).data, get_result_buffer(frame, 3, np.int32).data
    weight_offset = get_argument_buffer(frame, 4, np.int32).data[0] * weights.shape[1]
    example_count, input_size, output_size = inputs.shape[0], inputs.shape[1], outputs.shape[1]
    active_count = 0
    for example in range(example_count):
        active_indices[active_count] = example
        active_count += active_rows.data[example] != 0
    for index in range(example_count * output_size):
        outputs.data[index] = 0.0
    for tile in range(count_panels(active_count)):
        offset = tile % activations.shape[0] * activations.shape[1] * LANE_COUNT
        for lane in range(LANE_COUNT):
            # Unused lanes repeat the last example, so that they activate no more units.
            example = active_indices[min(tile * LANE_COUNT + lane, active_count - 1)]
            for unit in range(input_size):
                activations.data[offset + unit * LANE_COUNT + lane] = inputs.data[example * input_size + unit]
        offset = _apply_layers(weights.data, weight_offset, layer_sizes, activations.data, offset, terms)
        for lane in range(min(LANE_COUNT, active_count - tile * LANE_COUNT)):
            example = active_indices[tile * LANE_COUNT + lane]
            for unit in range(output_size):
                outputs.data[example * output_size + unit] = activations.data[offset + unit * LANE_COUNT + lane]


@jit_inline
def _apply_adam_and_polyak(
    parameters: Pointer, offset: int, row_stride: int, gradient: Lanes, update_factors: KernelUpdateFactors
) -> None:
    """Update the 16 weights at `offset`, with their targets and moments. The four rows are `row_stride` apart."""
    first_moment = multiply_add(
        broadcast(ADAM_BETA1), load(parameters, offset + 2 * row_stride), broadcast(1 - ADAM_BETA1) * gradient
    )
    second_moment = broadcast(1 - ADAM_BETA2) * gradient * gradient
    second_moment = multiply_add(broadcast(ADAM_BETA2), load(parameters, offset + 3 * row_stride), second_moment)
    weights, target = load(parameters, offset), load(parameters, offset + row_stride)
    if any_nonzero(first_moment):  # that of a dead unit's weights decays to exactly 0
        direction = first_moment / (square_root(second_moment) + broadcast(update_factors.epsilon))
        weights = multiply_add(broadcast(-update_factors.step_size), direction, weights)
        store(parameters, offset, weights)
    store(parameters, offset + row_stride, multiply_add(broadcast(update_factors.polyak), weights - target, target))
    store(parameters, offset + 2 * row_stride, first_moment)
    store(parameters, offset + 3 * row_stride, second_moment)


@jit_inline
def _partition_active_rows(activations: FfiBuffer, offset: int, row_count: int, order: Pointer) -> int:
    """Write a layer's row offsets to `order`, those that are nonzero for any example first, and count those."""
    active_count, inactive_index = 0, row_count - 1
    for row in range(row_count):
        is_active = False
        for tile in range(activations.shape[0]):
            is_active |= any_nonzero(load(activations.data, (tile * activations.shape[1] + row) * LANE_COUNT + offset))
        order[active_count] = order[inactive_index] = row * LANE_COUNT
        active_count, inactive_index = active_count + is_active, inactive_index - (not is_active)
    return active_count


@jit_inline
def _gather_four_offsets(order: Pointer, first: int, offset: int) -> FourOffsets:
    return offset + order[first], offset + order[first + 1], offset + order[first + 2], offset + order[first + 3]


@jit_inline
def _gather_row_offsets(order: Pointer, first: int, row_count: int, offset: int) -> tuple[FourOffsets, FourOffsets]:
    """Return `offset` plus eight entries of `order` from `first`. If only four rows remain, they are repeated."""
    second = min(first + 4, row_count - 4)
    return _gather_four_offsets(order, first, offset), _gather_four_offsets(order, second, offset)


@jit_helper
def _run_update_kernel(frame: Pointer) -> None:
    """Backpropagate the output gradient and update the parameters in place. See `calls._call_update_kernel`."""
    layer_sizes, activations = get_argument_buffer(frame, 1, np.int32), get_argument_buffer(frame, 2, np.float32)
    gradient, factors = get_argument_buffer(frame, 3, np.float32), get_argument_buffer(frame, 4, np.float32).data
    parameters, errors = get_result_buffer(frame, 0, np.float32), get_result_buffer(frame, 1, np.float32).data
    example_errors = get_result_buffer(frame, 2, np.float32)
    terms, order = get_result_buffer(frame, 3, np.int32).data, get_result_buffer(frame, 4, np.int32).data
    panel_gradient = get_result_buffer(frame, 5, np.float32).data
    update_factors = KernelUpdateFactors(factors[0], factors[1], factors[2])
    example_count, tile_size, stride = gradient.shape[0], activations.shape[1] * LANE_COUNT, example_errors.shape[1]

    # `errors` has the layout of `activations`. Both are traversed from the last layer to the first.
    weight_offset, offset = parameters.shape[1], tile_size - count_rows(gradient.shape[1]) * LANE_COUNT
    for index in range(0, activations.shape[0] * tile_size, LANE_COUNT):
        store(errors, index, broadcast(0.0))
    for example in range(example_count):
        lane_offset = example // LANE_COUNT * tile_size + example % LANE_COUNT
        for unit in range(gradient.shape[1]):
            errors[lane_offset + offset + unit * LANE_COUNT] = gradient.data[example * gradient.shape[1] + unit]

    for layer in range(layer_sizes.shape[0] - 2, -1, -1):
        input_size, output_size = layer_sizes.data[layer], layer_sizes.data[layer + 1]
        row_count = count_rows(input_size)
        panel_size = row_count * LANE_COUNT
        output_offset, offset, weight_offset = (
            offset,
            offset - panel_size,
            weight_offset - panel_size * count_panels(output_size),
        )
        active_count = _partition_active_rows(activations, offset, row_count, order)
        for example in range(activations.shape[0] * LANE_COUNT):
            for panel in range(count_panels(output_size)):
                store(example_errors.data, example * stride + panel * LANE_COUNT, broadcast(0.0))

        # Propagate the nonzero errors to the active units, and also transpose them into `example_errors`.
        for tile in range(activations.shape[0]):
            tile_offset, term_count = tile * tile_size, 0
            for unit in range(output_size):
                terms[2 * term_count] = unit // LANE_COUNT * panel_size + unit % LANE_COUNT
                terms[2 * term_count + 1] = unit * LANE_COUNT
                term_count += any_nonzero(load(errors, tile_offset + output_offset + unit * LANE_COUNT))
            for term in range(term_count):
                row = terms[2 * term + 1]
                for lane in range(LANE_COUNT):
                    error = errors[tile_offset + output_offset + row + lane]
                    example_errors.data[(tile * LANE_COUNT + lane) * stride + (row >> _LANE_BITS)] = error
            for first in range(0, active_count if layer > 0 else 0, ACCUMULATOR_COUNT):
                starts = _gather_row_offsets(order, first, row_count, weight_offset)
                sums = _compute_weighted_sums(
                    parameters.data, starts, errors, tile_offset + output_offset, terms, term_count
                )
                for k in range(ACCUMULATOR_COUNT):
                    if first + k < active_count:
                        row = tile_offset + offset + order[first + k]
                        store(errors, row, where_positive(load(activations.data, row), sums[k]))

        # A weight's gradient is the sum over examples of input times error, which is 0 for an inactive unit.
        for example in range(example_count):
            terms[2 * example] = example // LANE_COUNT * tile_size + example % LANE_COUNT
            terms[2 * example + 1] = example * stride
        for row in range(0, panel_size, LANE_COUNT):
            store(panel_gradient, row, broadcast(0.0))
        # The rows are visited in address order, which the hardware prefetcher needs once the network outgrows L2.
        for panel in range(count_panels(output_size)):
            panel_offset = weight_offset + panel * panel_size
            for first in range(0, active_count, ACCUMULATOR_COUNT):
                starts = _gather_row_offsets(order, first, row_count, offset)
                sums = _compute_weighted_sums(
                    activations.data, starts, example_errors.data, panel * LANE_COUNT, terms, example_count
                )
                for k in range(ACCUMULATOR_COUNT):
                    if first + k < active_count:
                        store(panel_gradient, order[first + k], sums[k])
            for row in range(0, panel_size, LANE_COUNT):
                row_gradient = load(panel_gradient, row)
                _apply_adam_and_polyak(
                    parameters.data, panel_offset + row, parameters.shape[1], row_gradient, update_factors
                )


def _handle_forward_call(frame: Pointer) -> int:
    if not answer_metadata_query(frame):
        _run_forward_kernel(frame)
    return 0


def _handle_update_call(frame: Pointer) -> int:
    if not answer_metadata_query(frame):
        _run_update_kernel(frame)
    return 0


FORWARD_TARGET, UPDATE_TARGET = register_handler(_handle_forward_call), register_handler(_handle_update_call)
