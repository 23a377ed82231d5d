"""Transfer of the user's modules and data files to a worker, which may be on another machine."""

import atexit
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan
from dynaplan.settings.run import dump_settings
from dynaplan.user_code import modules
from dynaplan.user_code.digests.files import hash_file, make_absolute
from dynaplan.user_code.recording.inputs import Dependencies
from dynaplan.user_code.references import find_referenced_sources

MAX_SENT_DATA_BYTES = 20_000_000
"""The limit on the total size of the data files that are sent with every task."""
_INTERPRETER_ID = uuid.uuid4().hex


class SourceFile(NamedTuple):
    module_name: str
    path: Path
    contents: bytes


class DataFile(NamedTuple):
    path: Path
    digest: str
    contents: bytes | None
    """None if the file is not sent, in which case the worker needs its own copy at `path`."""


class UserFiles(NamedTuple):
    sender_id: tuple[str, int]
    working_directory: Path
    import_directories: tuple[Path, ...]
    sources: tuple[SourceFile, ...]
    data_files: tuple[DataFile, ...]
    command_id: str
    """A unique id for a command with user code, so that workers discard that code's caches. Otherwise ""."""


class DataFileError(RuntimeError):
    """A data file is missing, or has changed since the run keys were computed."""


def collect_user_files(plan: ExperimentPlan, sends_data: bool) -> UserFiles:
    """Return the user's files that the runs of `plan` depend on, with data file contents if `sends_data`."""
    groups = {id(group): group for config in plan.run_configs.values() for group in config.run}
    source_files = find_referenced_sources([dump_settings(group) for group in groups.values()])
    import_directories, sources = [plan.experiment.directory], []
    for module_name, file in sorted(source_files.items()):
        path_parts = [*module_name.split("."), "__init__"] if file.stem == "__init__" else module_name.split(".")
        relative_path = Path(*path_parts).with_suffix(".py")
        directory = file.parents[len(path_parts) - 1] if file.match(relative_path.as_posix()) else file.parent
        import_directories.append(directory)
        sources.append(SourceFile(module_name, directory / relative_path, file.read_bytes()))

    digests = modules.get_import_time_files(source_files)
    for world in {config.world_key: config.world for config in plan.run_configs.values()}.values():
        digests |= world.data_files
    data_files, remaining_bytes = [], MAX_SENT_DATA_BYTES if sends_data else -1
    for path, digest in sorted(digests.items()):
        contents = None
        if hash_file(path) == digest and path.stat().st_size <= remaining_bytes:
            contents = path.read_bytes()
            remaining_bytes -= len(contents)
        data_files.append(DataFile(path, digest, contents))
    command_id = (
        uuid.uuid4().hex if any(config.dependencies is not None for config in plan.run_configs.values()) else ""
    )
    unique_directories = tuple(dict.fromkeys(import_directories))
    return UserFiles(
        _get_process_identity(), Path.cwd(), unique_directories, tuple(sources), tuple(data_files), command_id
    )


def translate_dependencies(dependencies: Dependencies, files: UserFiles, copy_directory: Path | None) -> Dependencies:
    """Return `dependencies` with paths in `copy_directory` mapped back to those of the submitting process.

    A data file that the job inherited but did not read is omitted: it is in the key of the world that reads it.
    """
    translated: Dependencies = {}
    keyed_paths = {data_file.path for data_file in files.data_files}
    for dependency, digest in dependencies.items():
        if copy_directory and (path := Path(dependency.path)).is_relative_to(copy_directory):
            dependency = dependency._replace(path=str(Path(path.anchor, path.relative_to(copy_directory))))
        is_in_world_key = (
            dependency.kind == "file" and make_absolute(files.working_directory / dependency.path) in keyed_paths
        )
        if digest or not is_in_world_key:
            translated[dependency] = digest
    return translated


def check_data_files(files: UserFiles) -> None:
    """Raise a DataFileError if one of `files.data_files` is unavailable here, or has a different digest."""
    for path, digest, contents in files.data_files:
        current_digest = hash_file(path)
        if current_digest is None and (contents is None or files.sender_id == _get_process_identity()):
            raise DataFileError(f"{path} is missing on this worker. Put a copy at that path.")
        if current_digest not in (None, digest):
            raise DataFileError(f"{path} was edited after the command began, or differs on this worker.")


class _UserFileInstallation:
    """The `UserFiles` that are active in this process, whose threads share imports and the working directory."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._files: UserFiles | None = None
        self._reference_count = 0
        self._original_directory = Path()
        self._copy_directory: Path | None = None

    @contextmanager
    def activate_files(self, files: UserFiles) -> Iterator[Path | None]:
        with self._condition:
            self._condition.wait_for(lambda: not self._reference_count or files == self._files)
            if files != self._files:
                self._files = None  # stays None if the installation fails
                self._copy_directory, self._files = _install_files(files), files
            if not self._reference_count:
                self._original_directory = Path.cwd()
                if files.data_files and self._copy_directory:
                    os.chdir(_get_copy_path(files.working_directory, self._copy_directory))
                elif (files.data_files or files.command_id) and files.working_directory.is_dir():
                    os.chdir(files.working_directory)
            self._reference_count += 1
        try:
            yield self._copy_directory
        finally:
            with self._condition:
                self._reference_count -= 1
                if not self._reference_count:
                    os.chdir(self._original_directory)
                self._condition.notify_all()


_installation = _UserFileInstallation()


@contextmanager
def activate_user_files(files: UserFiles) -> Iterator[Path | None]:
    """Within the block, resolve imports and relative paths to `files` as in the submitting process.

    Yield the directory to which `files` were copied, or None if they are used in place.
    """
    check_data_files(files)
    if files.sender_id == _get_process_identity():
        yield None
    else:
        with _installation.activate_files(files) as copy_directory:
            yield copy_directory


def _install_files(files: UserFiles) -> Path | None:
    """Make the user's modules importable, and return the directory to which `files` were copied, if they were."""
    copy_directory = None if _has_local_copies(files) else _copy_to_temporary_directory(files)
    modules.unload_user_modules()
    modules.set_import_directories(
        *(_get_copy_path(directory, copy_directory) for directory in files.import_directories)
    )
    for source in files.sources:
        modules.prepare_import(source.module_name)
    return copy_directory


def _has_local_copies(files: UserFiles) -> bool:
    if files.data_files and not (
        files.working_directory.is_dir() and all(data_file.path.is_file() for data_file in files.data_files)
    ):
        return False
    return all(source.path.is_file() and source.path.read_bytes() == source.contents for source in files.sources)


def _copy_to_temporary_directory(files: UserFiles) -> Path:
    """Copy `files` to a new temporary directory, and return it. Paths are kept whole, so relative ones work."""
    copy_directory = Path(tempfile.mkdtemp(prefix="dynaplan-"))
    atexit.register(shutil.rmtree, copy_directory, ignore_errors=True)

    def get_target_path(path: Path) -> Path:
        return _get_copy_path(path, copy_directory)

    get_target_path(files.working_directory).mkdir(parents=True, exist_ok=True)
    all_files: list[SourceFile | DataFile] = [*files.sources, *files.data_files]
    for file in all_files:
        get_target_path(file.path).parent.mkdir(parents=True, exist_ok=True)
        if file.contents is None:
            with suppress(FileExistsError):  # it is also a source
                get_target_path(file.path).symlink_to(file.path)
        else:
            get_target_path(file.path).write_bytes(file.contents)
    return copy_directory


def _get_copy_path(path: Path, copy_directory: Path | None) -> Path:
    return copy_directory / path.relative_to(path.anchor) if copy_directory else path


def _get_process_identity() -> tuple[str, int]:
    return _INTERPRETER_ID, os.getpid()
