"""Digests of files and directory listings, and classification of paths as installed or user-owned."""

import functools
import glob
import hashlib
import os
import sys
import sysconfig
from pathlib import Path

from platformdirs import user_cache_path

FileDigests = dict[Path, str]
"""The digest of each file's contents, by absolute path."""

ABSENT = "absent"
"""The digest of a file, a module or an environment variable that does not exist."""
LOCK_FILE_NAME = ".dynaplan.lock"
"""Every results directory contains this file."""

_INSTALLED_DIRECTORIES = (Path(sysconfig.get_path("stdlib")), Path(sys.modules["dynaplan"].__path__[0]))
_LARGE_FILE_BYTES = 1_000_000


def is_installed(path: Path) -> bool:
    """Return whether `path` belongs to the standard library, to dynaplan or to an installed package."""
    is_in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_in_packages or any(path.is_relative_to(directory) for directory in _INSTALLED_DIRECTORIES)


def is_user_data(path: Path) -> bool:
    """Return whether the absolute `path` is outside installed packages, caches, /proc and /sys."""
    cache_directories = [user_cache_path(), Path(os.environ.get("DYNAPLAN_CACHE") or user_cache_path())]
    is_in_cache = any(
        path.is_relative_to(cache) and not Path.cwd().is_relative_to(cache) for cache in cache_directories
    )
    is_compiled = "__pycache__" in path.parts or path.suffix in (".nbi", ".nbc")
    is_system = any(path.is_relative_to(directory) for directory in ("/proc", "/sys"))
    return not (is_installed(path) or is_in_cache or is_compiled or is_system)


def make_absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  (Path.absolute keeps "..", and Path.resolve follows links)


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 digest of the file at `path`, or None if it is not a readable file."""
    try:
        if not path.is_file():
            return None
        status = path.stat()
        if status.st_size < _LARGE_FILE_BYTES:  # not cached, since two edits can have the same timestamp
            return _hash_contents(path)
        return _hash_contents_cached(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError):
        return None


def hash_path(path: str) -> str:
    """Return the digest of the file at `path`, "directory" for a directory, or else `ABSENT`."""
    return hash_file(Path(path)) or ("directory" if os.path.isdir(path) else ABSENT)  # noqa: PTH112  (never raises)


def hash_listing(directory: str, pattern: str) -> str:
    """Return a digest of the names in `directory` that match the glob `pattern`, except hidden files and results."""
    matches = map(Path, glob.glob(pattern, root_dir=directory, recursive=True))  # noqa: PTH207  (skips hidden files)
    names = [
        match.as_posix()
        for match in matches
        if "__pycache__" not in match.parts
        and not any(os.path.lexists(Path(directory, path, LOCK_FILE_NAME)) for path in (match, *match.parents)[:-1])
    ]
    return hashlib.sha256(repr(sorted(names)).encode()).hexdigest()


def find_changed_files(files: FileDigests) -> list[Path]:
    """Return the paths in `files` that are missing or have a different digest."""
    return [path for path, digest in files.items() if hash_file(path) != digest]


def _hash_contents(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=1024)
def _hash_contents_cached(path: Path, *stat_signature: int) -> str:
    return _hash_contents(path)
