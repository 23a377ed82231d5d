"""The memory layout of a network, for the kernels and in stored files.

Weights: each layer is a sequence of panels, one for every 16 outputs. A panel has a row of 16 numbers for each input
and one for the bias, padded to a multiple of four rows.

Activations: each tile of 16 examples has a row of 16 lanes for each unit, layer by layer. Each layer's units are
followed by a row of ones, which multiplies the bias.
"""

LANE_COUNT = 16
"""The number of float32 values in one AVX-512 register."""


def count_rows(unit_count: int) -> int:
    """Return the number of rows for `unit_count` units and a bias, rounded up to a multiple of four."""
    return (unit_count + 4) // 4 * 4


def count_panels(count: int) -> int:
    """Return the number of groups of `LANE_COUNT` that hold `count` outputs or examples."""
    return (count + LANE_COUNT - 1) // LANE_COUNT
