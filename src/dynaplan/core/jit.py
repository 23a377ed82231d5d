"""Numba decorators, a box that makes calls from Python cheap, and a random generator for compiled code."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import filelock
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.experimental import structref
from numpy.typing import NDArray

from dynaplan.core.compilation.cache import get_numba_cache_directory
from dynaplan.core.compilation.helper_compiler import HelperCompiler
from dynaplan.core.errors import InputError

RandomState = NDArray[np.uint64]

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but dynaplan's engines run only as compiled code. Unset it. To debug a Numba "
        "function of your own, remove its decorator: dynaplan also calls plain Python functions."
    )

# Without reference counting, passing a tuple of arrays is free, but the code cannot allocate.
# Only compiled code may call these helpers: CPython wrappers would triple the compile time.
_HELPER_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": HelperCompiler,
}
COMPILE_LOCK_TIMEOUT_SECONDS = 60
"""The maximum wait for another process that is compiling the same function, which may have hung."""


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small helper that LLVM inlines into each caller. It must not allocate."""
    return cast(Function, numba.njit(function, forceinline=True, **_HELPER_OPTIONS))


def jit_inline_ir[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that Numba inlines before LLVM runs, so that its callees are not optimised twice."""
    return cast(Function, numba.njit(function, inline="always", **_HELPER_OPTIONS))


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that is too large or too rarely called to inline. It must not allocate."""
    return cast(Function, numba.njit(function, **_HELPER_OPTIONS))


def jit_entry_point_no_alloc[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_entry_point`, without reference counting. `function` must not allocate."""
    return _compile_and_cache(function, _nrt=False)


def jit_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache its machine code on disk."""
    return _compile_and_cache(function)


def _compile_and_cache[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with use_disk_cache(function) as is_writable:
        if is_writable:
            dispatcher._cache = _FaultTolerantCache(function)  # as `cache=True` does, with another cache class
            lock_file = Path(numba.config.CACHE_DIR, f"{function.__module__}.{function.__name__}.lock")
            dispatcher.compile = _hold_compile_lock(lock_file)(dispatcher.compile)
    return cast(Function, dispatcher)


@contextmanager
def _hold_compile_lock(lock_file: Path) -> Iterator[None]:
    """Lock `lock_file`, so that other processes wait and then load the function from the cache."""
    with global_compiler_lock, ExitStack() as stack:  # Numba's lock is acquired first, to avoid deadlock
        with suppress(OSError, NotImplementedError):  # a timeout, or a file system without locks
            stack.enter_context(filelock.FileLock(lock_file).acquire(COMPILE_LOCK_TIMEOUT_SECONDS))
        yield


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """Recompiles when a cache file is corrupt, as after a power failure. Numba's own cache would fail on every call."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling can raise anything
            self.flush()
            return None


@contextmanager
def use_disk_cache(function: Callable[..., Any]) -> Iterator[bool]:
    """Set Numba's cache directory to that of the layer of `function`, and yield whether it is writable."""
    directory = get_numba_cache_directory(function.__module__.split(".")[1])
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory or "")
    try:
        yield directory is not None
    finally:
        numba.config.CACHE_DIR = previous_directory


@structref.register
class _BoxType(numba.types.StructRef):  # type: ignore[misc]
    pass


class Box[Content](structref.StructRefProxy):  # type: ignore[misc]
    """Holds a tuple of arrays in Numba's native form, so that calls from Python need not unbox it again.

    Only compiled code can read `content`.
    """

    content: Content


structref.define_proxy(Box, _BoxType, ["content"])


@jit_entry_point
def make_box[Content](content: Content) -> Box[Content]:
    return Box(content)


@jit_inline
def mask_sign_bit(index: int) -> int:
    """Return `index & 0x7FFFFFFF`, so that LLVM omits the negative-index check. Requires 0 <= `index` < 2**31."""
    return index & 0x7FFFFFFF


def make_random_state(seed: int, stream: str) -> RandomState:
    """Return a SplitMix64 state (Steele et al., 2014), shape (1,). Each `stream` of a `seed` is independent."""
    digest = hashlib.blake2b(f"{stream}:{seed}".encode(), digest_size=8).digest()
    return np.array([int.from_bytes(digest)], np.uint64)


@jit_inline
def _sample_bits(random_state: RandomState) -> np.uint64:
    random_state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits: np.uint64 = random_state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit_inline
def sample_uniform(random_state: RandomState) -> float:
    """Return a uniform sample from [0, 1), and advance `random_state`."""
    return float(np.int64(_sample_bits(random_state) >> np.uint64(11))) * 2.0**-53


@jit_inline
def sample_fraction_pair(random_state: RandomState) -> tuple[np.uint64, np.uint64]:
    """Return two uniform samples from [0, 1) as fixed-point numbers, in units of 2⁻³²."""
    bits = _sample_bits(random_state)
    return bits >> np.uint64(32), bits & np.uint64(0xFFFFFFFF)


@jit_inline
def scale_to_index(fraction: np.uint64, count: "int | np.uint64") -> tuple[np.uint64, np.uint64]:
    """Return the integer part of `fraction` * `count`, in [0, `count`), and the remainder as a new fraction.

    Both fractions are in units of 2⁻³².
    """
    product = fraction * np.uint64(count)
    return product >> np.uint64(32), product & np.uint64(0xFFFFFFFF)


@jit_inline
def sample_integer(random_state: RandomState, count: int) -> int:
    """Return a uniform integer in [0, `count`). Requires `count` < 2**32."""
    return int(np.int64(scale_to_index(sample_fraction_pair(random_state)[0], count)[0]))
