"""The files in `dependencies/`: for each key whose runs use user code, the digests of the inputs that they read.

A key is computed before its runs, so it cannot cover inputs that they read later. If a recorded dependency has changed,
the runs get the key of the next *generation* instead. Earlier generations are kept, and are reused if the change is
reverted.
"""

import itertools
import logging
import sys
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dynaplan.experiments.storage.files import write_atomically
from dynaplan.user_code.dependencies import hash_dependency
from dynaplan.user_code.digests import variables
from dynaplan.user_code.digests.files import ABSENT
from dynaplan.user_code.fingerprints import compute_fingerprint
from dynaplan.user_code.recording.inputs import UNSTABLE, Dependencies, Dependency

DIRECTORY_NAME = "dependencies"
_DESCRIPTIONS = {
    "file": "the file {path}",
    "listing": "the list of files that match {path}/{name}",
    "variable": "the environment variable {name}",
    "module": "the module {name}",
    "globals": "a global variable of the module {name}",
    "package": "the package {name}",
    "registration": "the registration of {name}",
}

_logger = logging.getLogger(__name__)


class _StoredRecord(BaseModel):
    project_directories: dict[str, str]
    """The project's directories when the record was written. Paths below them are relocated with the project."""
    dependencies: list[tuple[Dependency, str]]


class DependencyRecords:
    """The records of one results directory, for the duration of one command."""

    def __init__(self, output_directory: Path, experiment_directory: Path) -> None:
        self._directory = output_directory / DIRECTORY_NAME
        self._project_directories = {"experiment": str(experiment_directory.absolute())}
        if script := getattr(sys.modules.get("__main__"), "__file__", None):
            self._project_directories["script"] = str(Path(script).absolute().parent)
        self._selected_keys: dict[str, str] = {}
        self._records: dict[str, dict[Dependency, str]] = {}
        self._current_digests: dict[Dependency, str | None] = {}
        self._warnings: set[str] = set()

    def select_key(self, base_key: str) -> str:
        """Return the key of the first generation of `base_key` that is unused, or whose dependencies are unchanged."""
        if base_key in self._selected_keys:
            return self._selected_keys[base_key]
        changed_dependencies: list[Dependency] = []
        for generation in itertools.count():
            key = compute_fingerprint([base_key, generation]) if generation else base_key
            if not self._get_path(key).exists():
                for dependency in changed_dependencies[:1]:
                    self._warn_once(
                        f"Stored runs are not reused, because {_describe_dependency(dependency)} has changed."
                    )
                break
            if (record := self._read_record(key)) is not None:
                changed_dependencies = [
                    dependency for dependency in record if not self._is_current(dependency, record[dependency])
                ]
                if not changed_dependencies:
                    self._records[key] = record
                    break
        self._selected_keys[base_key] = key
        return key

    def get_record(self, key: str) -> Mapping[Dependency, str] | None:
        return self._records.get(key)

    def find_changed_file(self, key: str, observed: Dependencies) -> str | None:
        """Return the path of a file whose digest in `observed` differs from the one expected for `key`, or None."""
        record = self._records.get(key, {})
        for dependency, digest in observed.items():
            if dependency.kind == "file" and digest not in (None, UNSTABLE):
                expected_digest = record.get(dependency) or self._get_current_digest(dependency)
                if expected_digest not in (digest, ABSENT, UNSTABLE, "directory"):
                    return dependency.path
        return None

    def extend_record(self, key: str, observed: Mapping[Dependency, str | None]) -> None:
        """Add `observed` to the record of `key`. Call this before storing anything that depends on it."""
        record = dict(self._records.get(key, {}))
        for dependency, digest in observed.items():
            if digest is None or self._is_current(dependency, digest):
                if dependency not in record and (digest := digest or self._get_current_digest(dependency)):
                    record[dependency] = digest
            elif record.get(dependency) != UNSTABLE:
                record[dependency] = UNSTABLE
                self._warn_once(
                    f"Some runs will not be reused, because {_describe_dependency(dependency)} changed after it was "
                    "loaded, or differs on a worker. Restart Python and the workers with the same files and variables."
                )
        if record != self._records.get(key):
            stored_record = _StoredRecord(
                project_directories=self._project_directories, dependencies=sorted(record.items())
            )
            write_atomically(self._get_path(key), stored_record.model_dump_json().encode())
            self._records[key] = record

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}.json"

    def _read_record(self, key: str) -> dict[Dependency, str] | None:
        path = self._get_path(key)
        try:
            stored_record = _StoredRecord.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            self._warn_once(f"{path} is damaged, so the runs that it describes are not reused.")
            return None
        return {
            self._relocate_dependency(dependency, stored_record.project_directories): digest
            for dependency, digest in stored_record.dependencies
        }

    def _relocate_dependency(self, dependency: Dependency, old_directories: Mapping[str, str]) -> Dependency:
        """Return `dependency` with the path that it has in a project that was moved or copied."""
        path = Path(dependency.path)
        for role, old_directory in sorted(old_directories.items(), key=lambda item: -len(item[1])):
            if role in self._project_directories and path.is_relative_to(old_directory):
                new_path = self._project_directories[role] / path.relative_to(old_directory)
                return dependency._replace(path=str(new_path)) if new_path.exists() or not path.exists() else dependency
        return dependency

    def _get_current_digest(self, dependency: Dependency) -> str | None:
        if dependency not in self._current_digests:
            self._current_digests[dependency] = hash_dependency(dependency)
        return self._current_digests[dependency]

    def _is_current(self, dependency: Dependency, digest: str) -> bool:
        if dependency.kind == "variable":
            return variables.has_variable_digest(dependency.name, digest)
        return digest != UNSTABLE and self._get_current_digest(dependency) in (digest, None)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _logger.warning("%s", message)


def _describe_dependency(dependency: Dependency) -> str:
    if dependency == Dependency("variable", variables.ALL_VARIABLES):
        return "an environment variable (your code reads all of os.environ)"
    return _DESCRIPTIONS[dependency.kind].format(name=dependency.name, path=dependency.path)
