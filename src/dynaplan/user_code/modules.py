"""Importing user modules so that a long-lived process, such as a notebook or a worker, never runs stale code.

Python caches a module after its first import. Here it is reimported when its source, or a file or an environment
variable that it read, has changed, or when the experiment is in a different directory.
"""

import ast
import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from dynaplan.user_code.digests.files import FileDigests, find_changed_files, hash_file, is_installed
from dynaplan.user_code.recording.hooks import is_recording, record_dependencies
from dynaplan.user_code.recording.inputs import hash_input
from dynaplan.user_code.recording.recorder import get_previous_reads

_import_directories: list[str] = []
"""The directories that contain the modules of the current experiment."""
_added_sys_paths: list[str] = []
_loaded_modules: dict[str, FileDigests] = {}
"""For each tracked user module, the digests of its source and of the files that it read on import."""
_unloaded_modules: dict[str, ModuleType] = {}
_runtime_imports: set[str] = set()
"""Modules that a run imported, lazily or within a function. Keys must not depend on whether that has happened."""


def set_import_directories(*directories: Path) -> None:
    """Make user modules importable from `directories`, and unload those from previous directories."""
    if _UserModuleFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _UserModuleFinder)
    new_directories = [str(directory) for directory in directories]
    if new_directories != _import_directories:
        _untrack_modules([name for name in _loaded_modules if _is_project_module(name)])
        sys.path[:] = [entry for entry in sys.path if entry not in _added_sys_paths]
        _import_directories[:], _added_sys_paths[:] = new_directories, []
    for directory in new_directories:
        if directory not in sys.path:
            sys.path.append(directory)
            _added_sys_paths.append(directory)
    reload_changed_modules()


def reload_changed_modules() -> None:
    """Reimport the user modules if the source or a recorded dependency of any of them has changed."""
    importlib.invalidate_caches()
    find_imports.cache_clear()
    hash_loaded_source.cache_clear()
    if any(find_changed_files(files) or _has_outdated_reads(name) for name, files in _loaded_modules.items()):
        names = [name for name in _loaded_modules if _has_tracking_loader(name) and _is_project_module(name)]
        runtime_imports = _runtime_imports.intersection(names)
        _untrack_modules(list(_loaded_modules))  # other modules may reference objects of the changed one
        for name in names:  # a script that references one of these modules would not reimport it
            with suppress(Exception, SystemExit):  # the error is reported if the experiment needs the module
                importlib.import_module(name)
        _runtime_imports.update(runtime_imports)


def _has_tracking_loader(name: str) -> bool:
    return isinstance(getattr(sys.modules.get(name), "__loader__", None), _TrackingLoader)


def _has_outdated_reads(name: str) -> bool:
    """Return whether a file, listing or variable has changed that the module `name` has read and may have cached."""
    return _has_tracking_loader(name) and any(
        dependency.kind in ("file", "listing", "variable") and hash_input(dependency) != digest
        for reads in list(get_previous_reads(name).values())
        for dependency, digest in list(reads.items())
    )


@contextmanager
def mark_runtime_imports() -> Iterator[None]:
    """Exclude the modules that are first imported within the block from `get_import_time_files`."""
    loaded_before = set(_loaded_modules)
    try:
        yield
    finally:
        _runtime_imports.update(_loaded_modules.keys() - loaded_before)


def unload_user_modules() -> None:
    """Remove all tracked user modules from `sys.modules`, so that they are reimported on their next use."""
    _unload_modules(list(_loaded_modules))


def prepare_import(name: str) -> None:
    """Ensure that importing the module `name` runs its current source, even if the user has already imported it."""
    _runtime_imports.discard(name)
    if name in _loaded_modules:
        return
    untracked_sources = {
        module_name: file
        for module_name, file in find_source_files(name).items()
        if module_name in sys.modules and module_name not in _loaded_modules
    }
    _unload_modules([module_name for module_name in untracked_sources if _is_project_module(module_name)])
    for module_name, file in untracked_sources.items():
        if module_name in sys.modules:  # start tracking a user module outside the import directories
            _loaded_modules[module_name] = {file: hash_file(file) or ""}


def find_source_files(name: str) -> dict[str, Path]:
    """Return the source files of the user module `name` and of its transitive user imports, by module name."""
    files: dict[str, Path] = {}
    pending = [name]
    while pending:
        name = pending.pop()
        if name and name not in files and (file := find_source_file(name)):
            files[name] = file
            parent = name.rpartition(".")[0]
            pending += [parent, *_parse_imported_names(file.read_bytes(), name if file.stem == "__init__" else parent)]
    return files


@functools.cache
def find_imports(name: str) -> tuple[dict[str, Path], set[str]]:
    """Return `find_source_files(name)`, and the top-level names that they import. Cached until the next reload."""
    files = find_source_files(name)
    imported_names = (
        imported_name for file in files.values() for imported_name in _parse_imported_names(file.read_bytes(), "")
    )
    return files, {imported_name.partition(".")[0] for imported_name in imported_names}


@functools.cache
def hash_loaded_source(path: str) -> str | None:
    """Return the digest of the source file at `path`. Like the loaded code, it is cached until the next reload."""
    return hash_file(Path(path))


def get_import_time_files(names: Iterable[str]) -> FileDigests:
    """Return the files, other than their sources, that the modules `names` read while they were imported."""
    names = list(names)
    sources = {find_source_file(name) for name in names}
    file_digests = [_loaded_modules.get(name, {}) for name in names if name not in _runtime_imports]
    return {path: digest for files in file_digests for path, digest in files.items() if path not in sources}


def _untrack_modules(names: list[str]) -> None:
    _unload_modules(names)
    for name in names:
        del _loaded_modules[name]
        _runtime_imports.discard(name)


def _unload_modules(names: Iterable[str]) -> None:
    for name in names:
        if module := sys.modules.pop(name, None):
            _unloaded_modules[name] = module
        # A namespace package caches its submodules and the directory in which it was found.
        while name := name.rpartition(".")[0]:
            if name in sys.modules and not getattr(sys.modules[name], "__file__", None):
                del sys.modules[name]


def _find_project_spec(name: str) -> ModuleSpec | None:
    """Return the spec of the top-level module `name` in the import directories. An installed one takes precedence."""
    spec = PathFinder.find_spec(name, _import_directories)
    if spec is None or name in sys.stdlib_module_names or name in ("__main__", "dynaplan"):
        return None
    default_spec = PathFinder.find_spec(name)
    if default_spec and default_spec.origin and (is_installed(Path(default_spec.origin)) or not spec.origin):
        return None
    return spec


def _is_project_module(name: str) -> bool:
    return _find_project_spec(name.partition(".")[0]) is not None


def find_source_file(name: str) -> Path | None:
    """Return the source file of the module `name` without importing it, or None if it is not a user module."""
    top_level_name, *subpackage_names = name.split(".")
    if top_level_name in sys.stdlib_module_names or top_level_name == "__main__":
        return None
    spec = _find_project_spec(top_level_name)
    if spec is None and name in sys.modules:
        candidates = [getattr(sys.modules[name], "__file__", None)]
    elif spec := spec or (
        getattr(sys.modules[top_level_name], "__spec__", None)
        if top_level_name in sys.modules
        else _find_top_level_spec(top_level_name)
    ):
        stems = [Path(location, *subpackage_names) for location in spec.submodule_search_locations or ()]
        candidates = (
            [f"{stem}{suffix}" for stem in stems for suffix in ("/__init__.py", ".py")]
            if subpackage_names
            else [spec.origin]
        )
    else:
        return None
    files = (Path(candidate) for candidate in candidates if candidate and candidate.endswith(".py"))
    return next((file for file in files if not is_installed(file) and file.is_file()), None)


def _find_top_level_spec(name: str) -> ModuleSpec | None:
    return importlib.util.find_spec(name) if name.isidentifier() else None


@functools.lru_cache(maxsize=256)
def _parse_imported_names(source: bytes, package: str) -> list[str]:
    """Return each name in the import statements of `source` that may be a module. `package` resolves relative ones."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # the import will report the error
        return []
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


class _UserModuleFinder:
    """A meta path finder that prefers the import directories, and loads user modules with `_TrackingLoader`."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_project_module = _is_project_module(name)
        if not (is_project_module or is_recording()):
            return None
        spec = PathFinder.find_spec(name, _import_directories if is_project_module and path is None else path)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and not is_installed(Path(spec.origin)):
            spec.loader = _TrackingLoader(name, spec.origin)
        return spec if spec and spec.origin else None


class _TrackingLoader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        """Reuse the unloaded module object, so that `importlib.reload` of the user's reference to it still works."""
        module = _unloaded_modules.pop(spec.name, None)
        if module is None or getattr(module, "__file__", None) != spec.origin:
            return None
        for name in [name for name in vars(module) if not name.startswith("__")]:
            delattr(module, name)
        return module

    def get_code(self, fullname: str) -> CodeType:
        """Always compile the source. Cached bytecode misses an edit that keeps the size and the mtime in seconds."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        with record_dependencies() as recorder:
            super().exec_module(module)
        _loaded_modules[module.__name__] = recorder.data_files
        _runtime_imports.discard(module.__name__)
