"""`suite.json`, which lists the results directories of a suite's experiments."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, StringConstraints, ValidationError

from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.manifest import MANIFEST_FILE_NAME
from dynaplan.experiments.storage.output_directory import OutputDirectory
from dynaplan.settings.suite import NAME_PATTERN

INDEX_FILE_NAME = "suite.json"
_DirectoryName = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN.pattern}$")]


class SuiteIndex(BaseModel):
    title: str
    description: str
    parts: dict[_DirectoryName, list[_DirectoryName]]
    """The worlds of each part, including those that have not been run."""


def get_experiment_directory(suite_directory: Path, part: str, world: str) -> Path:
    return suite_directory / "parts" / part / world


def is_suite_directory(directory: Path) -> bool:
    return (directory / INDEX_FILE_NAME).is_file() and not (directory / MANIFEST_FILE_NAME).exists()


def read_suite_index(directory: Path) -> SuiteIndex:
    try:
        return SuiteIndex.model_validate_json((directory / INDEX_FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{directory / INDEX_FILE_NAME} is not dynaplan's, or is damaged. Move it away, and run the suite again."
        ) from None


def check_suite_directory(directory: Path) -> None:
    """Raise an InputError if storing a suite in `directory` would replace other results or a user's file."""
    for path in (directory, directory / "parts"):
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Give a directory for the results.")
    if (directory / MANIFEST_FILE_NAME).exists():
        raise InputError(f"{directory} holds an experiment, whose report would be replaced. Choose another --out.")
    OutputDirectory(directory).check_writable(directory / INDEX_FILE_NAME)


def write_suite_index(directory: Path, index: SuiteIndex) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error.strerror}. Choose another --out.") from None
    OutputDirectory(directory).write_exact_path(directory / INDEX_FILE_NAME, index.model_dump_json(indent=1).encode())
