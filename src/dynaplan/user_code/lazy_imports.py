"""The proxies that `lazy import` (Python 3.15) leaves in a module's globals until the name is first used."""

import importlib
import sys
import types
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

_LAZY_IMPORT_TYPE = getattr(types, "LazyImportType", None)


def is_lazy_import(value: Any) -> bool:
    return type(value) is _LAZY_IMPORT_TYPE


def resolve_global(namespace: dict[str, Any], name: str) -> Any:
    """Return `namespace[name]`, imported first if it is lazy. The proxy is returned if that import fails."""
    if is_lazy_import(namespace[name]):
        with suppress(Exception):  # an optional dependency is an error only where the code uses it
            namespace[name] = namespace[name].resolve()
    return namespace[name]


def import_lazy_submodules(values: Iterable[Any], used_names: Collection[str]) -> None:
    """Import each pending submodule of the modules among `values` that code with these `used_names` may refer to.

    After `lazy import a.b`, resolving the global `a` leaves `a.b` pending.
    """
    prefixes = [f"{value.__name__}." for value in values if isinstance(value, types.ModuleType)]
    for name in sorted(getattr(sys, "lazy_modules", ())):
        if any(
            name.startswith(prefix) and set(name.removeprefix(prefix).split(".")) <= set(used_names)
            for prefix in prefixes
        ):
            with suppress(Exception):  # `lazy from a import b` is listed as "a.b", even if `b` is no module
                importlib.import_module(name)


def make_lazy_import(name: str) -> Any:
    """Return a proxy that imports the dotted `name` when it is first used as a global variable."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise ImportError(f"{name!r} is not the name of a module")
    namespace: dict[str, Any] = {}
    exec(f"lazy import {name} as proxy", namespace)  # Python creates proxies only at the top level of a module
    return namespace["proxy"]


def get_import_name(proxy: Any) -> str:
    """Return the dotted name that `proxy` imports, which Python exposes only in its repr."""
    return repr(proxy).split("'")[1]
