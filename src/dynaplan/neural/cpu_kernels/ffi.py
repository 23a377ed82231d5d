"""Access to XLA's foreign function interface (xla/ffi/api/c_api.h) from Numba.

The structures are addressed in 64-bit words, so each offset below is a field's byte offset divided by 8. The offsets
are valid for the major version of `MIN_INTERFACE_VERSION`, and a test checks them against the header.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numba
import numpy as np
from numba.extending import intrinsic

from dynaplan.core.jit import jit_inline, use_disk_cache
from dynaplan.neural.cpu_kernels.ffi_version import read_interface_version
from dynaplan.neural.cpu_kernels.simd import Pointer

_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 9, 14
_BUFFER_DATA, _BUFFER_SHAPE = 3, 5
_EXTENSION_TYPE, _EXTENSION_METADATA, _IS_METADATA = 1, 3, 1
_METADATA_VERSION_SIZE, _METADATA_VERSION = 1, 3
_MAJOR, _MINOR = read_interface_version(jax.ffi.include_dir())
_VERSION_BYTES = 24

_handlers: list[Any] = []  # keeps the handlers alive, because XLA stores only their addresses


class FfiBuffer(NamedTuple):
    data: Pointer
    shape: Pointer


def _define_pointer_cast(context: Any, address: Any, element_type: Any) -> Any:
    pointer = numba.types.CPointer(element_type.instance_type)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(address, element_type), generate_code


_cast_pointer: Callable[[int, type], Pointer] = intrinsic(_define_pointer_cast)


@jit_inline
def _read_buffer(table_address: int, index: int, element_type: type) -> FfiBuffer:
    buffer = _cast_pointer(_cast_pointer(table_address, np.int64)[index], np.int64)
    return FfiBuffer(_cast_pointer(buffer[_BUFFER_DATA], element_type), _cast_pointer(buffer[_BUFFER_SHAPE], np.int64))


@jit_inline
def get_argument_buffer(frame: Pointer, index: int, element_type: type) -> FfiBuffer:
    return _read_buffer(frame[_FRAME_ARGUMENTS], index, element_type)


@jit_inline
def get_result_buffer(frame: Pointer, index: int, element_type: type) -> FfiBuffer:
    return _read_buffer(frame[_FRAME_RESULTS], index, element_type)


@jit_inline
def answer_metadata_query(frame: Pointer) -> bool:
    """If `frame` is a metadata query, write the handler's FFI version to it and return True."""
    extension = _cast_pointer(frame[_FRAME_EXTENSION], np.int64)
    if frame[_FRAME_EXTENSION] == 0 or extension[_EXTENSION_TYPE] & 0xFFFFFFFF != _IS_METADATA:
        return False
    metadata = _cast_pointer(extension[_EXTENSION_METADATA], np.int64)
    metadata[_METADATA_VERSION_SIZE] = _VERSION_BYTES
    metadata[_METADATA_VERSION] = _MAJOR | _MINOR << 32
    return True


def register_handler(handler: Callable[[Pointer], int]) -> str:
    """Compile and register `handler`, which returns 0 on success, and return its FFI target name."""
    signature = numba.int64(numba.types.CPointer(numba.int64))
    with use_disk_cache(handler) as is_cached:
        _handlers.append(numba.cfunc(signature, cache=is_cached, error_model="numpy")(handler))
    name = f"dynaplan{handler.__name__}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_handlers[-1].ctypes), platform="cpu")
    return name
