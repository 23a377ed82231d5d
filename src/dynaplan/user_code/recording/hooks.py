"""Hooks that detect what user code reads: files, directory listings, variables, modules and registry entries.

An audit hook reports the files that are opened. `sys.monitoring` reports the first call of each function, and every
call of a few lookup functions, such as `os.environ[name]`. Nothing is patched, and a function runs at full
speed after its first call.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType
from typing import Any

import gymnasium

from dynaplan.user_code.digests import variables
from dynaplan.user_code.recording.origins import IMPORT_SCOPE, get_frame_origin
from dynaplan.user_code.recording.recorder import DependencyRecorder, get_previous_reads

_recorders: list[DependencyRecorder] = []
_recorders_lock = threading.Lock()
_thread_state = threading.local()


@contextmanager
def record_dependencies() -> Iterator[DependencyRecorder]:
    """Record the dependencies of the block, in this thread and in threads that start within the block."""
    recorder, tool_id = DependencyRecorder(), _install_hooks()
    with _recorders_lock:
        _recorders.append(recorder)
        sys.monitoring.set_events(tool_id, sys.monitoring.events.PY_START)
        sys.monitoring.restart_events()
    try:
        yield recorder
    finally:
        with _recorders_lock:
            _recorders.remove(recorder)
            if not _recorders:
                sys.monitoring.set_events(tool_id, 0)
    with pause_recording():
        recorder.finalize_dependencies()


@contextmanager
def pause_recording() -> Iterator[None]:
    """Disable recording for this thread within the block."""
    was_paused, _thread_state.is_paused = getattr(_thread_state, "is_paused", False), True
    try:
        yield
    finally:
        _thread_state.is_paused = was_paused


def is_recording() -> bool:
    return bool(_recorders)


def _get_code(function: Any) -> CodeType | None:
    return getattr(function, "__code__", None)  # some are written in C on Windows


_ENVIRON = type(os.environ)
_PATH_FUNCTION_NAMES = ("exists", "lexists", "isfile", "isdir", "getsize", "expanduser")
_STAT_FUNCTIONS = (Path.stat, *(getattr(os.path, name) for name in _PATH_FUNCTION_NAMES))
_MONITORED_FUNCTIONS: dict[CodeType | None, tuple[Callable[..., None], slice]] = {
    _get_code(_ENVIRON.__getitem__): (DependencyRecorder.handle_variable_read, slice(1, 2)),
    _get_code(_ENVIRON.__setitem__): (DependencyRecorder.handle_variable_write, slice(1, 3)),
    _get_code(_ENVIRON.__iter__): (
        lambda recorder, frame: recorder.handle_variable_read(frame, variables.ALL_VARIABLES),
        slice(0),
    ),
    _get_code(gymnasium.make): (DependencyRecorder.handle_registry_lookup, slice(1)),
    _get_code(gymnasium.spec): (DependencyRecorder.handle_registry_lookup, slice(1)),
    **{_get_code(function): (DependencyRecorder.handle_stat, slice(1)) for function in _STAT_FUNCTIONS},
}
"""For each function that is monitored on every call: its handler, and the slice of arguments to pass to it."""


@functools.cache
def _install_hooks() -> int:
    """Install both hooks, which do nothing while no recorder is active, and return the `sys.monitoring` tool id."""
    tool_id = next(
        candidate_id for candidate_id in (4, 3, 5, 2, 1, 0) if sys.monitoring.get_tool(candidate_id) is None
    )  # 3 and 4 are unassigned
    sys.monitoring.use_tool_id(tool_id, "dynaplan")
    sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_START, _handle_function_start)
    sys.addaudithook(_handle_audit_event)
    return tool_id


def _get_active_recorders() -> list[DependencyRecorder]:
    if getattr(_thread_state, "is_paused", False):
        return []
    thread_id = threading.get_ident()
    return [recorder for recorder in _recorders if thread_id not in recorder.ignored_thread_ids]


def _dispatch_event(recorders: list[DependencyRecorder], handler: Callable[..., None], *arguments: Any) -> None:
    with pause_recording(), suppress(OSError, ValueError):  # the user's own call will report an invalid path
        for recorder in recorders:
            handler(recorder, *arguments)


def _handle_function_start(code: CodeType, offset: int) -> Any:
    frame = sys._getframe(1)
    if monitored := _MONITORED_FUNCTIONS.get(code):
        if recorders := _get_active_recorders():
            arguments = [frame.f_locals[name] for name in code.co_varnames[monitored[1]]]
            _dispatch_event(recorders, monitored[0], frame, *arguments)
        return None
    origin = get_frame_origin(frame)
    if origin.category in ("user", "package"):
        if not _get_active_recorders():
            return None
        if code.co_name == IMPORT_SCOPE and origin.dependency:
            if origin.category == "user":  # a reimported module has cached nothing
                get_previous_reads(origin.name).clear()
            if frame.f_globals["__name__"] == origin.name:
                get_previous_reads(origin.name).setdefault(IMPORT_SCOPE, {})
        # The event is about to be disabled for all threads, so the recorders of other threads get it too.
        _dispatch_event(list(_recorders), DependencyRecorder.handle_first_call, frame, origin)
    return sys.monitoring.DISABLE


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _recorders or event not in _AUDIT_EVENTS or not (recorders := _get_active_recorders()):
        return
    frame = sys._getframe().f_back
    if frame is None:
        return
    target = arguments[1] if event == "os.rename" else arguments[0]
    if event in ("open", "os.rename", "sqlite3.connect", "ctypes.dlopen"):
        if isinstance(target, str | bytes | os.PathLike):
            flags = arguments[2] if event == "open" else os.O_WRONLY if event == "os.rename" else 0
            is_database = event == "sqlite3.connect"
            _dispatch_event(recorders, DependencyRecorder.handle_open, frame, os.fsdecode(target), flags, is_database)
    elif event == "import":
        _dispatch_event(recorders, DependencyRecorder.handle_import, frame, target)
    elif event == "glob.glob/2":
        directory, pattern = _split_pattern(os.fsdecode(arguments[2] or "."), os.fsdecode(target))
        _dispatch_event(recorders, DependencyRecorder.handle_listing, frame, directory, pattern)
    elif event.startswith("pathlib"):
        pattern = f"**/{arguments[1]}" if event.endswith("rglob") else str(arguments[1])
        _dispatch_event(recorders, DependencyRecorder.handle_listing, frame, target, pattern)
    elif frame.f_globals.get("__name__") != "glob":  # the event of the glob itself has the narrower pattern
        _dispatch_event(recorders, DependencyRecorder.handle_listing, frame, target, "*")


_AUDIT_EVENTS = frozenset(
    {"open", "os.rename", "sqlite3.connect", "ctypes.dlopen", "import"}
    | {"os.listdir", "os.scandir", "glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"}
)


def _split_pattern(root_directory: str, pattern: str) -> tuple[Path, str]:
    """Return the directory in which `pattern` is matched, and the rest of `pattern` from its first wildcard."""
    parts = Path(root_directory, pattern).parts
    index = next((index for index, part in enumerate(parts) if set(part) & set("*?[")), len(parts) - 1)
    return Path(*parts[:index]), "/".join(parts[index:])
