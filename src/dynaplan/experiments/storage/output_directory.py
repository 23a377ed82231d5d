"""Writing of reports, figures and other output files, without overwriting the user's files."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.files import make_numbered_path, write_atomically

REGISTRY_FILE_NAME = "dynaplan-files.txt"

_logger = logging.getLogger(__name__)


class OutputDirectory:
    """A directory in which dynaplan replaces or deletes only unmodified files that it wrote.

    A registry file in the directory has one line for each version of each file that dynaplan wrote: its SHA-256 digest
    and its name. The registry is append-only, so neither a crash nor a concurrent command loses an entry.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._registry_path = directory / REGISTRY_FILE_NAME
        self._written_paths: set[Path] = set()
        self._digests: dict[str, set[str]] = defaultdict(set)
        if self._registry_path.is_file():
            for line in self._registry_path.read_text("utf-8", "replace").splitlines():
                digest, _, name = line.partition("  ")
                self._digests[name].add(digest)

    def write_file(self, name: str, data: bytes) -> Path:
        """Write `data` to the relative path `name`, such as "figures/curves.png", and return the path used.

        If a user's file has that name, it is preserved, and a numbered name such as "figures/curves-2.png" is used.
        """
        requested_path = self._resolve_subdirectory(Path(name).parent) / Path(name).name
        number = 1
        while not self._can_write(make_numbered_path(requested_path, number), data):
            number += 1
        path = make_numbered_path(requested_path, number)
        if path != self.directory / name and not self.is_registered(path):
            _logger.warning(
                "%s is left as it is, since it is yours or was edited. See %s.", self.directory / name, path
            )
        self._register_contents(path, data)  # before writing, so that a crash cannot leave an unregistered output
        write_atomically(path, data)
        self._written_paths.add(path)
        return path

    def write_exact_path(self, path: Path, data: bytes) -> Path:
        """Write `data` to exactly `path`, which may be outside the directory. See `check_writable`."""
        self.check_writable(path)
        with suppress(OSError):  # the directory may be read-only although `path` is writable
            self._register_contents(path, data)
        write_atomically(path, data)
        return path

    def check_writable(self, path: Path) -> None:
        """Raise an InputError if writing to `path` would overwrite a user's file."""
        if not self._can_write(path, b""):
            raise InputError(f"{path} exists, and dynaplan did not write it. Remove it, or choose another name.")

    def remove_outdated(self, *patterns: str) -> None:
        """Delete the unmodified outputs that match one of the glob `patterns`, except those written by this object."""
        for pattern in patterns:
            for path in list(self.directory.glob(pattern)):
                if path not in self._written_paths and self._is_unmodified_output(path):
                    path.unlink(missing_ok=True)

    def register_files(self, names: Iterable[str]) -> None:
        """Register the current contents of the files with the relative paths `names` as outputs."""
        for name in names:
            if (path := self.directory / name).is_file():
                self._register_contents(path, path.read_bytes())

    def find_file(self, name: str) -> Path | None:
        """Return the path of the unmodified output that `write_file` wrote for `name`, or None."""
        number = 1
        while os.path.lexists(path := make_numbered_path(self.directory / name, number)):
            if self._is_unmodified_output(path):
                return path
            number += 1
        return None

    def is_registered(self, path: Path) -> bool:
        """Return whether dynaplan has ever written to `path`, regardless of its current contents."""
        return self._get_registry_name(path) in self._digests

    def _can_write(self, path: Path, data: bytes) -> bool:
        return (
            not os.path.lexists(path)
            or self._is_unmodified_output(path)
            or _hash_regular_file(path) == _hash_bytes(data)
        )

    def _is_unmodified_output(self, path: Path) -> bool:
        return self.is_registered(path) and _hash_regular_file(path) in self._digests[self._get_registry_name(path)]

    def _register_contents(self, path: Path, data: bytes) -> None:
        name, digest = self._get_registry_name(path), _hash_bytes(data)
        if digest in self._digests[name]:
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._registry_path.open("a", encoding="utf-8", errors="replace") as registry:
            registry.write(f"{digest}  {name}\n")
        self._digests[name].add(digest)

    def _get_registry_name(self, path: Path) -> str:
        path, directory = path.absolute(), self.directory.absolute()
        return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()

    def _resolve_subdirectory(self, name: Path) -> Path:
        """Return the path of the subdirectory `name`, numbered if a user's file has that name."""
        requested_path, number = self.directory / name, 1
        if requested_path == self.directory:
            return requested_path
        while os.path.lexists(path := make_numbered_path(requested_path, number)) and not path.is_dir():
            number += 1
        return path


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _hash_regular_file(path: Path) -> str | None:
    """Return the SHA-256 digest of `path`, or None for a directory or a link, which dynaplan never writes."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
