"""Packing an agent's state for calls from Python is lossless."""

import jax.numpy as jnp
import numpy as np

from dynaplan.neural.packed_state import PackedState


def add_to_large_leaf(algorithm, state, inputs):
    return state | {"large": state["large"] + inputs.sum(), "count": state["count"] + 1}, state["count"]


def test_packing_round_trip_preserves_every_bit():
    unchanged = {
        "bits": np.array([0x7F800001, 0xFFFFFFFF, 1], np.uint32),  # as floats: two kinds of NaN, and a subnormal
        "matrix": np.array([[-np.inf, 0.1], [2, 3]], np.float32),
        "flag": np.array(True),
    }
    state = {name: jnp.array(array) for name, array in unchanged.items()}
    packed = PackedState(None, state | {"large": jnp.zeros(100), "count": jnp.int32(7), "absent": None})
    assert [packed.step(add_to_large_leaf, [np.array([0.5]), np.array([True])]) for _ in range(2)] == [7, 8]

    expected = unchanged | {"large": np.full(100, 3, np.float32), "count": np.int32(9), "absent": None}
    for name, array in packed.unpack_state().items():
        np.testing.assert_array_equal(array, expected[name], strict=True)
