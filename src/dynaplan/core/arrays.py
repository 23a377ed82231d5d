"""Type aliases for NumPy arrays, and constructors of the record arrays that compiled code uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IntArray = NDArray[np.integer[Any]]
"""An array of integers of any width."""
BoolArray = NDArray[np.bool_]
RecordArray = NDArray[Any]
"""An array with a structured dtype. NumPy's stubs cannot type the attribute access that compiled code uses."""
Array = NDArray[Any]
"""An array whose dtype varies."""
Arrays = dict[str, Array]


def make_record_dtype(**field_types: Any) -> np.dtype[Any]:
    """Return an aligned structured dtype. Each keyword is a field's name, and its value the field's dtype."""
    return np.dtype(list(field_types.items()), align=True)


def make_record(dtype: np.dtype[Any], **values: Any) -> Any:
    """Return one mutable record of `dtype`, for example to hold counters inside an immutable tuple."""
    return make_record_array(1, dtype, **values)[0]


def make_record_array(shape: int | tuple[int, ...], dtype: np.dtype[Any], **values: Any) -> RecordArray:
    """Return an array of `shape` and `dtype` whose fields are 0, except those that `values` sets."""
    array = np.zeros(shape, dtype)
    for name, value in values.items():
        array[name] = value
    return array
