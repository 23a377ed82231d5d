"""Attribution of modules and stack frames to user code, installed packages or infrastructure."""

import dis
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Literal, NamedTuple

from dynaplan.user_code.digests.files import is_installed, make_absolute
from dynaplan.user_code.digests.packages import is_infrastructure
from dynaplan.user_code.recording.inputs import Dependency

IMPORT_SCOPE = "<module>"
_VARIABLE_HELPERS = ("os", "collections.abc", "_collections_abc", "posixpath", "ntpath", "pathlib")
"""Modules that read a variable on their caller's behalf. The rest of the standard library reads for its own use."""


class CodeOrigin(NamedTuple):
    """The classification of a module by its owner."""

    category: Literal["standard", "infrastructure", "package", "user"]
    name: str
    """The name of the module, or that of the top-level package if it is an installed one."""
    dependency: Dependency | None = None


Scope = tuple[str, str]
"""The name of a `CodeOrigin`, and a class in it, or "" for its functions, or `IMPORT_SCOPE` for its top level."""


def get_module_origin(module: ModuleType) -> CodeOrigin:
    namespace = object.__getattribute__(module, "__dict__")  # an attribute lookup would load a lazy module
    return get_origin(str(namespace.get("__name__")), namespace.get("__file__"))


def get_frame_origin(frame: FrameType) -> CodeOrigin:
    return get_origin(str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__"))


@functools.lru_cache(maxsize=8192)
def get_origin(module_name: str, file_name: str | None) -> CodeOrigin:
    """Classify the module `module_name`, which was loaded from `file_name`."""
    package = module_name.partition(".")[0]
    if module_name == "__main__":  # keys cover the code of a script that the settings refer to
        return CodeOrigin("user", module_name)
    if file_name and not is_installed(Path(file_name)):
        return CodeOrigin("user", module_name, Dependency("module", module_name, str(make_absolute(file_name))))
    if package in sys.stdlib_module_names:
        return CodeOrigin("standard", module_name)
    if is_infrastructure(package):
        return CodeOrigin("infrastructure", package)
    if not file_name:  # code that was passed to `exec`
        return CodeOrigin("user", module_name)
    return CodeOrigin("package", package, Dependency("package", package))


def walk_stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def get_scope(frame: FrameType, origin: CodeOrigin) -> Scope:
    if frame.f_code.co_name == IMPORT_SCOPE and origin.dependency:
        return origin.name, IMPORT_SCOPE
    return origin.name, frame.f_code.co_qualname.rpartition(".")[0] if origin.category == "user" else ""


def is_infrastructure_import(callers: list[tuple[FrameType, CodeOrigin]]) -> bool:
    return any(
        frame.f_code.co_name == IMPORT_SCOPE and origin.category in ("standard", "infrastructure")
        for frame, origin in callers
    )


def is_variable_helper(origin: CodeOrigin) -> bool:
    return origin.category == "standard" and origin.name.startswith(_VARIABLE_HELPERS)


def is_import_system(frame: FrameType) -> bool:
    """Return whether `frame` searches `sys.path`, for a module or for a package's metadata."""
    is_metadata_search = str(frame.f_globals.get("__name__")).startswith("importlib.metadata")
    return is_metadata_search or frame.f_code.co_filename.startswith("<frozen importlib")


def get_readers(callers: list[tuple[FrameType, CodeOrigin]]) -> list[Scope]:
    """Return the scopes that may cache what `callers` read: the user's, or if there are none, that of a package."""
    if is_infrastructure_import(callers):
        return []
    scopes = [(get_scope(frame, origin), origin.category) for frame, origin in callers]
    package_scopes = [scope for scope, category in scopes if category == "package"]
    import_scopes = [scope for scope in package_scopes if scope[1] == IMPORT_SCOPE]
    # A Gymnasium wrapper or a parser serves many environments, and passes what it reads on to its caller.
    direct_scopes = [scope for scope in package_scopes if scope[0] != "gymnasium"] or package_scopes[:1]
    return import_scopes[:1] + ([scope for scope, category in scopes if category == "user"] or direct_scopes)


def get_direct_reader(callers: list[tuple[FrameType, CodeOrigin]]) -> tuple[FrameType, CodeOrigin] | None:
    """Return the innermost of `callers` outside the standard library.

    Return None if that caller is infrastructure, or if an infrastructure module is being imported.
    """
    reader = next((caller for caller in callers if caller[1].category != "standard"), None)
    is_direct = reader and reader[1].category != "infrastructure" and not is_infrastructure_import(callers)
    return reader if is_direct else None


@functools.lru_cache(maxsize=1024)
def find_imported_names(code: CodeType) -> list[str]:
    return [instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "IMPORT_NAME"]
