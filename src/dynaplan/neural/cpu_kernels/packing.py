"""Conversion between `DenseParameters` and the packed array of `layout.py`, which is also the stored form."""

from itertools import pairwise
from typing import Any

from dynaplan.neural.cpu_kernels.layout import LANE_COUNT, count_panels, count_rows
from dynaplan.neural.cpu_kernels.parameters import DenseLayer, DenseParameters


def pack_parameters(parameters: DenseParameters) -> Any:
    """Return an array of shape (..., 4, weight count), of the same array library and leading axes as `parameters`."""
    namespace = parameters.online[0].weights.__array_namespace__()
    packed_rows = [namespace.concat([_pack_layer(layer) for layer in layers], axis=-1) for layers in parameters]
    return namespace.stack(packed_rows, axis=-2)


def unpack_parameters(packed: Any, sizes: tuple[int, ...]) -> DenseParameters:
    """Invert `pack_parameters`, for a network with the layer widths `sizes`."""
    leading_shape, start, layers = packed.shape[:-1], 0, []
    for input_count, output_count in pairwise(sizes):
        end = start + count_rows(input_count) * count_panels(output_count) * LANE_COUNT
        by_panel = packed[..., start:end].reshape(
            *leading_shape, count_panels(output_count), count_rows(input_count), LANE_COUNT
        )
        matrix = by_panel.swapaxes(-3, -2).reshape(*leading_shape, count_rows(input_count), -1)
        layers.append((matrix[..., :input_count, :output_count], matrix[..., input_count, :output_count]))
        start = end
    if start != packed.shape[-1]:
        raise ValueError(f"a network of sizes {sizes} has {start} packed weights; got {packed.shape[-1]}")
    return DenseParameters._make(
        tuple(DenseLayer(weights[..., row, :, :], biases[..., row, :]) for weights, biases in layers)
        for row in range(len(DenseParameters._fields))
    )


def _pack_layer(layer: Any) -> Any:
    namespace = layer.weights.__array_namespace__()
    *leading_shape, input_count, output_count = layer.weights.shape
    matrix = namespace.concat([layer.weights, layer.biases[..., None, :]], axis=-2)
    padding = [(0, 0)] * len(leading_shape) + [
        (0, count_rows(input_count) - input_count - 1),
        (0, -output_count % LANE_COUNT),
    ]
    by_panel = (
        namespace.pad(matrix, padding).reshape(*leading_shape, count_rows(input_count), -1, LANE_COUNT).swapaxes(-3, -2)
    )
    return by_panel.reshape(*leading_shape, -1)
