"""Location of a dataset on disk, and its columns in each file format. No reader unpickles or downloads anything."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dynaplan.core.arrays import Array
from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.worlds.datasets.columns import ColumnSet

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (".parquet", ".pq", ".arrow", ".feather")
DEFAULT_MINARI_DIRECTORY = "~/.minari/datasets"


def find_source(source: str, base_directory: Path) -> Path:
    """Return the absolute path of `source`: a path from `base_directory`, or the id of a local Minari dataset."""
    path = (base_directory / Path(source).expanduser()).absolute()
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH") or DEFAULT_MINARI_DIRECTORY).expanduser()
    if path.exists():
        return path
    if (minari_path := minari_root / source.removeprefix("minari:")).is_dir():
        return minari_path.absolute()
    suggestion = format_suggestion(path.name, [sibling.name for sibling in path.parent.glob("*.*")])
    if suggestion.startswith("Did") or path.suffix:
        hint = suggestion if suggestion.startswith("Did") else "Check the path."
        raise InputError(f"pretraining.dataset: {path} does not exist. {hint}")
    raise InputError(
        f"pretraining.dataset '{source}' is neither a file nor a Minari dataset in {minari_root}. "
        f"dynaplan downloads nothing: for a Minari dataset, run 'minari download {source}' first."
    )


def read_signature(path: Path) -> tuple[Any, ...]:
    """Return a value that changes when the file at `path`, or an episode of a Minari directory, does."""
    paths = [path, *sorted(path.glob("*/part-*.*")), *sorted(path.glob("data/*/part-*.*"))]
    return path, *((status.st_ino, status.st_size, status.st_ctime_ns) for status in map(Path.stat, paths))


def read_columns(path: Path) -> ColumnSet:
    """Return the columns of the file or Minari directory at `path`."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz" and not path.is_dir():
            return ColumnSet(path.name, _NpzArrays(path))
        if not path.is_dir() and suffix not in (*TEXT_SUFFIXES, *TABLE_SUFFIXES):
            advice = " Save its arrays with numpy.savez, or pass them as a dict." if "5" in suffix else ""
            raise InputError(f"{path.name} is not a .npz, .parquet or .csv file, nor a Minari dataset.{advice}")
        from dynaplan.worlds.datasets import tables  # imports polars, which the engines must not need

        if path.is_dir():
            return tables.read_minari_columns(path)
        return tables.read_text_columns(path) if suffix in TEXT_SUFFIXES else tables.read_binary_columns(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None


def flatten_columns(arrays: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return `arrays` with nested mappings, and sequences of mappings, replaced by members named "outer/inner"."""
    columns: dict[str, Any] = {}
    for key, value in arrays.items():
        if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
            value = {member: [row.get(member) for row in value] for member in value[0]}
        columns |= (
            flatten_columns(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return columns


class _NpzArrays(Mapping[str, Array]):
    """The arrays of an .npz file. Each is read when it is requested, and object arrays are refused."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self._keys = [name.removesuffix(".npy") for name in archive.namelist()]
        except zipfile.BadZipFile:
            raise InputError(f"{path.name} is not a complete .npz archive. Write it with numpy.savez.") from None

    def __getitem__(self, key: str) -> Array:
        try:
            with np.load(self._path, allow_pickle=False) as archive:
                return np.asarray(archive[key])
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            if "pickle" not in str(error):
                raise InputError(f"{self._path.name}: '{key}' is damaged ({error}).") from None
            raise InputError(
                f"{self._path.name}: '{key}' holds pickled Python objects, which are never loaded. Save numeric "
                f"arrays; for a Dict observation, one for each member, as '{key}/MEMBER'."
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
