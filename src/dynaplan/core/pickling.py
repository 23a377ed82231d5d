"""Pickling of objects that hold closures, lambdas and Numba functions."""

import io
import operator
import pickle
import pkgutil
import sys
from typing import Any

import cloudpickle
import numpy as np


def serialize_object(root: object) -> bytes:
    """Return bytes that `pickle.loads` turns into a copy of `root`. Its class may call this from `__reduce_ex__`."""
    buffer = io.BytesIO()
    _AgentPickler(buffer, root).dump(root)
    return buffer.getvalue()


class _AgentPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, root: object) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._root = root

    def reducer_override(self, value: Any) -> Any:
        if value is self._root:
            return object.__reduce_ex__(value, pickle.HIGHEST_PROTOCOL)
        if isinstance(value, np.void) and value.dtype.names:
            # NumPy would restore a detached scalar. A mutable record must be a view of an array; see `make_record`.
            return operator.getitem, (np.array([value], value.dtype), 0)
        if name := _get_numba_function_name(value):
            # Numba would pickle it by value, and another process would then compile it without the disk cache.
            return pkgutil.resolve_name, (name,)
        return super().reducer_override(value)


def _get_numba_function_name(value: Any) -> str | None:
    """Return `module:name` if `value` is a module-level Numba function of this package, and otherwise None."""
    numba = sys.modules.get("numba")
    if numba is None or not isinstance(value, numba.core.dispatcher.Dispatcher):
        return None
    module, name = value.py_func.__module__, value.py_func.__qualname__
    is_importable = module.startswith("dynaplan.") and getattr(sys.modules[module], name, None) is value
    return f"{module}:{name}" if is_importable else None
