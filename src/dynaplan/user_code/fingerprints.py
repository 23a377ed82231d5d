"""Digests of settings, arrays and Python objects that are reproducible across processes."""

import functools
import hashlib
import inspect
import json
import random
import types
import weakref
from collections.abc import Mapping
from typing import Any, ForwardRef

import gymnasium
import numpy as np

from dynaplan.user_code.digests.files import hash_file
from dynaplan.user_code.lazy_imports import get_import_name, import_lazy_submodules, is_lazy_import, resolve_global
from dynaplan.user_code.modules import find_source_files
from dynaplan.user_code.stable_names import get_stable_name, get_stable_state

_IGNORED_CLASS_ATTRIBUTES = {
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "__firstlineno__",
    "_abc_impl",
    "__parameters__",
}
_IGNORED_CLASS_ATTRIBUTES |= {"__annotate_func__", "__annotations_cache__", "__classdictcell__"}  # deferred annotations
_DATA_TYPES = (str, bytes, int, float, list, tuple, set, frozenset, dict, np.ndarray, np.generic)
_MAX_EXPLICIT_SEED = 2**64
"""An unseeded NumPy generator has 128 bits of entropy, so a larger seed is taken as not explicit."""

_initial_descriptions: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def compute_fingerprint(value: Any) -> str:
    """Return a 20-digit hexadecimal digest of `value`. A function or class contributes its code and data."""
    return _hash_bytes(json.dumps(_FingerprintEncoder().encode_value(value)).encode())


def compute_globals_fingerprint(module: types.ModuleType) -> str:
    """Return a digest of the numbers, strings, arrays and containers among the global variables of `module`."""
    data = {name: value for name, value in vars(module).items() if isinstance(value, _DATA_TYPES) and name[:2] != "__"}
    return _hash_bytes(json.dumps(_FingerprintEncoder(skips_objects=True).encode_value(data)).encode())


def find_used_globals(function: types.FunctionType) -> dict[str, Any]:
    """Return the global variables that `function` may refer to, with lazy imports resolved."""
    namespace, names = function.__globals__, _list_global_names(function.__code__)
    used_globals = {name: resolve_global(namespace, name) for name in names if name in namespace}
    import_lazy_submodules(used_globals.values(), names)
    return used_globals


def _hash_bytes(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


class _FingerprintEncoder:
    """Encodes a value as JSON that changes whenever the value's behaviour could change."""

    def __init__(self, skips_objects: bool = False) -> None:
        """With `skips_objects`, an object that is neither code nor built-in data contributes only its class."""
        self._skips_objects = skips_objects
        self._code_depth = 0
        self._digests: dict[int, tuple[Any, str]] = {}

    def encode_value(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "itself"  # the reference to `value` prevents reuse of its id
            self._digests[id(value)] = value, _hash_bytes(json.dumps(self._encode_components(value)).encode())
        return [self._digests[id(value)][1]]

    def _encode_components(self, value: Any) -> list[Any]:
        if isinstance(value, bytes | bytearray):
            return ["bytes", _hash_bytes(bytes(value))]
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_array(np.asarray(value))
        if isinstance(value, Mapping):
            return ["table", *([self.encode_value(key), self.encode_value(item)] for key, item in value.items())]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(json.dumps(self.encode_value(item)) for item in value)]
        if isinstance(value, list | tuple):
            subclass = None if type(value) in (list, tuple) else self.encode_value(type(value))
            return ["list", subclass, *map(self.encode_value, value)]
        if isinstance(value, types.ModuleType):
            return ["module", value.__name__, _hash_module_sources(value.__name__)]
        if isinstance(value, type | types.FunctionType):
            return self._encode_definition(value)
        return [self.encode_value(component) for component in self._get_object_components(value)]

    def _encode_array(self, array: np.ndarray[Any, Any]) -> list[Any]:
        if array.dtype.names:  # the padding between a record's fields is undefined
            return [[name, self._encode_array(array[name])] for name in array.dtype.names]
        contents = self.encode_value(array.tolist()) if array.dtype.hasobject else _hash_bytes(array.tobytes())
        return [array.dtype.str, array.shape, contents]

    def _encode_definition(self, value: type | types.FunctionType) -> list[Any]:
        """Encode an installed function or class by its name, and a user-defined one also by its contents."""
        module, name = value.__module__ or "", value.__qualname__
        if module == "__main__" or "<" in name:
            return [name, self._encode_definition_contents(value)]
        sources = _hash_module_sources(module)
        if not sources:
            return list(get_stable_name(module, name))
        # The source is not sufficient: it may have been edited since its import, or have read data.
        # The first encoding is cached, so that counters and caches that runs modify do not change the key.
        if self._skips_objects:
            return [name, sources, self._encode_definition_contents(value)]
        if value not in _initial_descriptions:
            _initial_descriptions[value] = json.dumps(_FingerprintEncoder(skips_objects=True).encode_value(value))
        return [sources, _initial_descriptions[value]]

    def _encode_definition_contents(self, value: type | types.FunctionType) -> Any:
        self._code_depth += 1
        description = self.encode_value(_get_definition_contents(value))
        self._code_depth -= 1
        return description

    def _get_object_components(self, value: Any) -> list[Any]:
        if is_lazy_import(value):  # its import failed
            return [get_import_name(value)]
        if isinstance(value, ForwardRef):  # a dataclass field type; it references all globals of its module
            return [value.__forward_arg__]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # compiled, cached and static functions
            return [type(value), getattr(value, "__wrapped__", wrapped)]
        if isinstance(value, gymnasium.Space):  # its generator is seeded for each run
            return [type(value), {name: item for name, item in vars(value).items() if name != "_np_random"}]
        if isinstance(value, np.random.Generator):  # by its seed, since using it changes its state
            seed = getattr(value.bit_generator.seed_seq, "entropy", None)
            was_seeded = not isinstance(seed, int) or seed < _MAX_EXPLICIT_SEED
            return [type(value), value.bit_generator.seed_seq if was_seeded else None]
        if self._code_depth and isinstance(value, random.Random | np.random.RandomState):
            return [type(value)]  # these do not store their seed, and runs that use them must still resume
        return [type(value)] if self._skips_objects else _get_pickled_components(value)


def _get_definition_contents(value: type | types.FunctionType) -> list[Any]:
    """Return the bases and members of a class, or the code of a function and all values that it references."""
    if isinstance(value, type):
        return [
            value.__bases__,
            {name: item for name, item in vars(value).items() if name not in _IGNORED_CLASS_ATTRIBUTES},
        ]
    closure = [_get_cell_contents(cell) for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, find_used_globals(value)]


def _get_cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable is unbound
        return None


def _list_global_names(code: types.CodeType) -> list[str]:
    nested_names = (
        name for constant in code.co_consts if inspect.iscode(constant) for name in _list_global_names(constant)
    )
    return [*code.co_names, *nested_names]


def _get_pickled_components(value: Any) -> list[Any]:
    """Return the components that pickle saves of `value`, which are all that a worker receives."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [type(value), getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return [type(value), reduced]
    items = [list(iterator or ()) for iterator in reduced[3:5]]
    return [*reduced[:2], *(get_stable_state(value, state) for state in reduced[2:3]), *items]


def _hash_module_sources(module: str) -> list[tuple[str, str | None]]:
    return sorted((name, hash_file(file)) for name, file in find_source_files(module).items())
