"""Access to a results directory. Stored runs, models and agents are immutable, and reading writes no file."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import polars as pl

from dynaplan.core.arrays import Arrays
from dynaplan.core.errors import InputError
from dynaplan.experiments.storage import array_files, run_files
from dynaplan.experiments.storage.dependency_records import DIRECTORY_NAME
from dynaplan.experiments.storage.files import (
    find_unused_path,
    list_matching_files,
    read_json,
    remove_partial_files,
    write_atomically,
)
from dynaplan.experiments.storage.manifest import MANIFEST_FILE_NAME, Manifest, read_manifest
from dynaplan.experiments.storage.migrations import migrate_arrays
from dynaplan.experiments.storage.migrations.format_1.reports import register_format_1_reports
from dynaplan.experiments.storage.output_directory import OutputDirectory
from dynaplan.user_code.digests.files import LOCK_FILE_NAME

_SUBDIRECTORIES = ("runs", *array_files.ARRAY_DIRECTORIES, DIRECTORY_NAME, "earlier", "damaged")

_logger = logging.getLogger(__name__)


class ResultStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._usable_run_files: dict[Path, bool] = {}

    # Manifest

    def load_manifest(self) -> Manifest:
        path = self.directory / MANIFEST_FILE_NAME
        if not path.is_file():
            raise InputError(
                f"{self.directory} holds no results: it has no {MANIFEST_FILE_NAME}. Give a results directory."
            )
        if manifest := read_manifest(path):
            return manifest
        if self._has_damaged_manifest():
            raise InputError(f"{path} is damaged. Run the experiment again, which keeps its runs and writes a new one.")
        raise InputError(f"{path} is not dynaplan's, or is damaged. Move it away, or choose another directory.")

    def write_manifest(self, manifest: Manifest) -> None:
        """Write `manifest`. The previous one is archived in `earlier/`, since it describes the older runs."""
        path, contents = self.directory / MANIFEST_FILE_NAME, manifest.model_dump_json(indent=1).encode()
        outputs = self.open_output_directory()  # must read the previous manifest, which may have format 1
        if path.exists() and (previous_contents := path.read_bytes()) != contents:
            write_atomically(
                find_unused_path(self.directory / "earlier" / f"{path.stat().st_mtime_ns}.json"), previous_contents
            )
        write_atomically(path, contents)
        outputs.register_files([MANIFEST_FILE_NAME])

    def _has_damaged_manifest(self) -> bool:
        """Return whether the manifest was written by dynaplan and is unreadable. A user's file gives False."""
        path = self.directory / MANIFEST_FILE_NAME
        if not path.is_file() or read_manifest(path):
            return False
        if (contents := read_json(path)) is not None:
            return isinstance(contents, dict) and len(contents.keys() & {"variants", "tables", "seed_count"}) > 1
        return OutputDirectory(self.directory).is_registered(path) or bool(self._list_run_files())

    # Runs

    def write_runs(self, rows: Sequence[dict[str, Any]]) -> None:
        name, data = run_files.encode_runs(rows)
        write_atomically(self.directory / "runs" / name, data)
        self._usable_run_files[self.directory / "runs" / name] = True

    def scan_runs(self, files: Sequence[str] | None = None) -> pl.LazyFrame:
        """Return one row per run in `files` (default: all run files), with its episodes in list columns."""
        return run_files.scan_runs(self._list_run_files() if files is None else files)

    def read_run_summaries(self) -> pl.DataFrame:
        """Return the summary columns and the file of each (key, seed). A success supersedes a failure."""
        summaries = self.scan_runs().select(*run_files.SUMMARY_COLUMNS, "file").collect()
        return summaries.sort("error", nulls_last=False).unique(["key", "seed"], keep="first").sort("key", "seed")

    def _list_run_files(self) -> list[str]:
        paths = list_matching_files(self.directory / "runs", run_files.FILE_NAME_PATTERN)
        for path in paths:
            if path not in self._usable_run_files:
                is_damaged = run_files.is_damaged(path)
                if is_damaged:
                    _log_damaged_file(path)
                self._usable_run_files[path] = not is_damaged and run_files.contains_runs(path)
        return [str(path) for path in paths if self._usable_run_files[path]]

    # Arrays

    def get_array_path(self, array_directory: str, key: str, seed: int | None = None) -> Path:
        """Return the path of an array file. `array_directory` is one of `array_files.ARRAY_DIRECTORIES`."""
        if not key.isalnum():
            raise InputError(f"{self.directory / MANIFEST_FILE_NAME} is damaged: {key!r} is not a key.")
        stem = key if seed is None else f"{key}-{seed}"
        return self.directory / array_directory / f"{stem}.safetensors"

    def load_arrays(self, array_directory: str, key: str, seed: int | None = None) -> Arrays:
        """Return the stored arrays, migrated to the current format, or {} if their file is absent or damaged."""
        path = self.get_array_path(array_directory, key, seed)
        if not path.is_file():
            return {}
        array_file = array_files.read_arrays(path)
        if array_file is None:
            _log_damaged_file(path)
            return {}
        return migrate_arrays(array_directory, array_file.arrays, array_file.format_version)

    # The directory

    def open_output_directory(self) -> OutputDirectory:
        """Return the writer for the report, and for other files whose names may collide with the user's."""
        outputs = OutputDirectory(self.directory)
        register_format_1_reports(outputs)
        return outputs

    def check_usable(self) -> None:
        """Raise an InputError if storing results in this directory would overwrite an unrelated file."""
        for path in (self.directory, *(self.directory / name for name in _SUBDIRECTORIES)):
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is a file. Give a directory for the results.")
        if (self.directory / MANIFEST_FILE_NAME).exists() and not self._has_damaged_manifest():
            self.load_manifest()

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Hold the directory's exclusive write lock. Raise an InputError if another command holds it."""
        self.check_usable()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.directory / LOCK_FILE_NAME).acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"Another command is running in {self.directory}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"{self.directory} cannot be written: {error.strerror}. Choose another --out.") from None
        with lock:
            for name in _SUBDIRECTORIES:
                remove_partial_files(self.directory / name)
            yield

    def quarantine_damaged_files(self) -> list[Path]:
        """Move damaged result files to `damaged/`, so that they are recomputed, and return their original paths."""
        damaged_paths = [self.directory / MANIFEST_FILE_NAME] if self._has_damaged_manifest() else []
        for path in list_matching_files(self.directory / "runs", run_files.FILE_NAME_PATTERN):
            if run_files.is_damaged(path):
                damaged_paths.append(path)
            else:
                self._usable_run_files[path] = run_files.contains_runs(path)
        for array_directory in array_files.ARRAY_DIRECTORIES:
            paths = list_matching_files(self.directory / array_directory, array_files.FILE_NAME_PATTERN)
            damaged_paths += [path for path in paths if array_files.read_arrays(path) is None]

        for path in damaged_paths:
            new_path = find_unused_path(self.directory / "damaged" / path.relative_to(self.directory))
            new_path.parent.mkdir(parents=True, exist_ok=True)
            path.rename(new_path)
            _logger.warning(
                "%s is damaged. It was moved to %s, and its contents will be recomputed.", path, new_path.parent
            )
        return damaged_paths


def _log_damaged_file(path: Path) -> None:
    _logger.warning("%s is damaged, and is skipped. Run the experiment again to recompute its contents.", path)
