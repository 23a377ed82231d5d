"""The dependencies that one block of user code has read, accumulated from the events of `hooks`."""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal

from dynaplan.user_code.digests import variables
from dynaplan.user_code.digests.files import ABSENT, FileDigests, hash_file, is_user_data, make_absolute
from dynaplan.user_code.recording.inputs import UNSTABLE, Dependencies, Dependency, hash_input
from dynaplan.user_code.recording.origins import (
    IMPORT_SCOPE,
    CodeOrigin,
    Scope,
    find_imported_names,
    get_direct_reader,
    get_frame_origin,
    get_module_origin,
    get_readers,
    get_scope,
    is_import_system,
    is_infrastructure_import,
    is_variable_helper,
    walk_stack,
)

_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_TRACEBACK_MODULES = ("linecache", "tokenize")


_previous_reads: dict[str, tuple[ModuleType | None, dict[str, Dependencies]]] = {}
"""By module name: the module, and what each of its scopes has read in this process and may have cached."""


class DependencyRecorder:
    """Accumulates the dependencies of one block of code. They are complete once the block has exited."""

    def __init__(self) -> None:
        self.dependencies: Dependencies = {}
        self.scopes: set[Scope] = set()
        """The scopes whose code ran."""
        self.data_files: FileDigests = {}
        """The user's files that were opened and not written, except by an installed package while it was imported."""

        self.ignored_thread_ids = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        self._outer_frames = set(walk_stack(sys._getframe()))
        self._working_directory = Path.cwd()
        self._readers: dict[Dependency, set[Scope]] = {}
        self._handled_events: set[tuple[str, str]] = set()
        """Each (event, path) pair is handled once, so that code which reads a file at every step stays fast."""
        self._opened_paths: set[Path] = set()
        self._data_paths: set[Path] = set()
        self._written_paths: set[Path] = set()
        self._assigned_variables: set[str] = set()
        self._iterated_variables: set[tuple[FrameType, str]] = set()

    def add_named_path(self, name: str | Path) -> None:
        """Record the file `name` as read, if it exists. Compiled libraries open files without an audit event."""
        if hash_file(path := make_absolute(name)) and is_user_data(path):
            self._data_paths.add(path)
            self._add_path("file", os.fspath(name), [])

    def _get_callers(self, frame: FrameType) -> list[tuple[FrameType, CodeOrigin]]:
        """Return `frame` and its callers within the recorded block, the innermost first."""
        callers = []
        for caller in walk_stack(frame):
            if caller in self._outer_frames:
                break
            callers.append((caller, get_frame_origin(caller)))
        return callers

    def _add_dependency(
        self, dependency: Dependency, readers: Iterable[Scope], get_digest: Callable[[], str] | None
    ) -> None:
        if dependency not in self.dependencies:
            self.dependencies[dependency] = get_digest() if get_digest else None
        self._readers.setdefault(dependency, set()).update(readers)

    def _add_path(self, kind: Literal["file", "listing"], name: str, readers: list[Scope], pattern: str = "") -> None:
        if is_user_data(make_absolute(name)):
            path = os.path.normpath(name if Path.cwd() == self._working_directory else make_absolute(name))
            dependency = Dependency(kind, pattern, path)
            self._add_dependency(dependency, readers, lambda: hash_input(dependency))

    # Handlers. `frame` is that of the function that started, or that raised the audit event.

    def handle_first_call(self, frame: FrameType, origin: CodeOrigin) -> None:
        code = frame.f_code
        callers = self._get_callers(frame) if get_scope(frame, origin) not in self.scopes else []
        if is_infrastructure_import(callers):
            return
        self.scopes.add(get_scope(frame, origin))
        if origin.dependency:
            self._add_dependency(
                origin.dependency, get_readers(callers[1:]) if code.co_name == IMPORT_SCOPE else [], None
            )
        # Code may use the constants or the compiled functions of a module without running any of its code.
        referenced_values = [frame.f_globals.get(name) for name in code.co_names]
        if origin.category == "user":
            referenced_values += [sys.modules.get(name) for name in find_imported_names(code)]
        for module in referenced_values:
            if isinstance(module, ModuleType) and (dependency := get_module_origin(module).dependency):
                self._add_dependency(dependency, [], None)

    def handle_open(self, frame: FrameType, name: str, flags: int, is_database: bool = False) -> None:
        if flags & _WRITE_FLAGS:
            self._written_paths.add(make_absolute(name))
            return
        if frame.f_globals.get("__name__") in _TRACEBACK_MODULES or ("open", name) in self._handled_events:
            return
        source_name = name
        if name.endswith(".pyc"):
            with suppress(ValueError):  # Python reads this in place of a module's source
                source_name = importlib.util.source_from_cache(name)
        callers = self._get_callers(frame)
        importer = next((origin for caller, origin in callers if caller.f_code.co_name == IMPORT_SCOPE), None)
        if importer is None or importer.category == "user":
            self._data_paths.add(make_absolute(source_name))
        is_worker_thread = bool(callers) and all(origin.category == "standard" for _, origin in callers)
        readers = get_readers(callers)
        if (readers or is_worker_thread) and not is_import_system(frame):
            self._add_path("file", name, readers)
            if not is_database:  # the audit event of SQLite has no access mode
                self._opened_paths.add(make_absolute(name))
            if importer is None:
                self._handled_events.add(("open", name))

    def handle_stat(self, frame: FrameType, path: Any) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            return
        name = os.path.expanduser(os.fsdecode(path))  # noqa: PTH111  (Path.expanduser raises for an unknown user)
        if ("stat", name) in self._handled_events or not (readers := get_readers(callers := self._get_callers(frame))):
            return
        self._handled_events.add(("stat", name))
        # Polars expands or checks a path before its compiled code opens it. In that case, ignore an absent file.
        if get_direct_reader(callers) or (hash_file(Path(name)) and not name.endswith(".py")):
            self._add_path("file", name, readers)

    def handle_listing(self, frame: FrameType, directory: Any, pattern: str) -> None:
        if is_import_system(frame) or not isinstance(directory, str | bytes | os.PathLike | None):
            return
        name, callers = os.fsdecode(directory or "."), self._get_callers(frame)
        if get_direct_reader(callers):
            self._add_path("listing", name, get_readers(callers), pattern)

    def handle_import(self, frame: FrameType, name: str) -> None:
        """Record an absent package `name` that user code tries to import, since it may be installed later."""
        package, callers = name.partition(".")[0], self._get_callers(frame)
        reader = get_direct_reader(callers)
        if not reader or reader[1].category != "user" or package in sys.modules or not package.isidentifier():
            return
        if importlib.util.find_spec(package) is None:
            self._add_dependency(Dependency("package", package), get_readers(callers), lambda: ABSENT)

    def handle_variable_read(self, frame: FrameType, key: Any) -> None:
        if not isinstance(key, str | bytes):
            return
        name = os.fsdecode(key)
        if name in self._assigned_variables or Dependency("variable", name) in self.dependencies:
            return
        caller = next((item for item in walk_stack(frame) if not is_variable_helper(get_frame_origin(item))), frame)
        origin = get_frame_origin(caller)
        if origin.category not in ("user", "package") or not (readers := get_readers(self._get_callers(frame))):
            return
        if (caller, name) in self._iterated_variables:  # `dict(os.environ)` then reads each variable by name
            self._iterated_variables.remove((caller, name))
            return
        if name == variables.ALL_VARIABLES:
            self._iterated_variables = {(caller, item) for item in os.environ}
            if origin.category == "package" and any(scope == IMPORT_SCOPE for _, scope in readers):
                return
        is_session = origin.category == "package" and variables.SESSION_VARIABLE_PATTERN.fullmatch(name)
        if not (is_session or variables.WORKER_VARIABLE_PATTERN.fullmatch(name)):
            self._add_dependency(Dependency("variable", name), readers, lambda: variables.hash_variable(name))

    def handle_variable_write(self, frame: FrameType, key: Any, value: Any) -> None:
        if isinstance(key, str | bytes) and isinstance(value, str | bytes):
            self._assigned_variables.add(os.fsdecode(key))
            variables.record_assignment(os.fsdecode(key), os.fsdecode(value))

    def handle_registry_lookup(self, frame: FrameType, environment_id: Any) -> None:
        if isinstance(environment_id, str):
            dependency = Dependency("registration", environment_id.rpartition(":")[2])
            self._add_dependency(dependency, get_readers(self._get_callers(frame)[1:]), None)

    def finalize_dependencies(self) -> None:
        """Remove written files from the dependencies, and save the rest as previous reads for later recorders."""
        for path in sorted(self._data_paths - self._written_paths):
            if is_user_data(path) and (digest := hash_file(path)):
                self.data_files[path] = digest
        for dependency, first_digest in list(self.dependencies.items()):
            if dependency.kind in ("file", "listing"):
                path = make_absolute(self._working_directory / dependency.path)
                last_digest = hash_input(dependency._replace(path=str(path)))
                was_read = path in self._opened_paths and ABSENT not in (first_digest, last_digest)
                if path in self._written_paths or (last_digest != first_digest and not was_read):
                    del self.dependencies[dependency]
                elif last_digest != first_digest:
                    self.dependencies[dependency] = UNSTABLE
        for dependency, digest in self.dependencies.items():
            for module_name, scope in self._readers[dependency]:
                get_previous_reads(module_name).setdefault(scope, {})[dependency] = digest
        self._outer_frames.clear()
        self._iterated_variables.clear()


def get_previous_reads(module_name: str) -> dict[str, Dependencies]:
    """Return what each scope of a module has read since its import. It has `IMPORT_SCOPE` if that was recorded."""
    module = sys.modules.get(module_name)  # None if it was unloaded, though its objects may still be in use
    if module_name not in _previous_reads or module not in (None, _previous_reads[module_name][0]):
        _previous_reads[module_name] = module, {}
    return _previous_reads[module_name][1]
