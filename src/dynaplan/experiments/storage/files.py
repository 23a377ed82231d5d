"""File system utilities: atomic writes, and unique file names."""

import json
import os
import re
import uuid
from pathlib import Path
from typing import Any

_PARTIAL_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")


def write_atomically(path: Path, data: bytes) -> None:
    """Write `data` to a temporary file, sync it, and rename it to `path`.

    This replaces any existing file. Use `OutputDirectory` for a name that a user's file could have.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    """Return the parsed contents of `path`, or None if they are not valid JSON."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files that an interrupted `write_atomically` left in `directory`."""
    for path in list_matching_files(directory, _PARTIAL_FILE_PATTERN):
        path.unlink()


def list_matching_files(directory: Path, pattern: re.Pattern[str]) -> list[Path]:
    """Return the sorted files in `directory` whose names fully match `pattern`. `directory` need not exist."""
    return sorted(path for path in directory.glob("*") if pattern.fullmatch(path.name) and path.is_file())


def make_numbered_path(path: Path, number: int) -> Path:
    """Return `path` if `number` is 1, and otherwise `path` with `number` appended, as in "report-2.html"."""
    return path if number == 1 else path.with_stem(f"{path.stem}-{number}")


def find_unused_path(path: Path) -> Path:
    """Return `path`, or if it exists, the first numbered variant of it that does not."""
    number = 1
    while os.path.lexists(make_numbered_path(path, number)):
        number += 1
    return make_numbered_path(path, number)
