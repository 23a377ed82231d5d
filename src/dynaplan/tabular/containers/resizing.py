"""Resizing of arrays. It runs in Python, since the compiled update rules cannot allocate."""

from typing import Any

import numpy as np

from dynaplan.core.arrays import Array


def double_capacity(array: Array, fill_value: Any = None) -> Array:
    """Return a copy of `array` with twice the rows. The new rows hold `fill_value`, or zeros if it is None."""
    resized = np.zeros((2 * len(array), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    if fill_value is not None:
        resized[len(array) :] = fill_value
    return resized
