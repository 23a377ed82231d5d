"""The safetensors files that store worlds, models, agents and checkpoints. Reading one executes no code."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from dynaplan.core.arrays import Array, Arrays
from dynaplan.experiments.storage.migrations import FORMAT_VERSION

ARRAY_DIRECTORIES = ("worlds", "models", "agents", "checkpoints", "datasets")
"""The subdirectories of a results directory that contain array files."""
FILE_NAME_PATTERN = re.compile(r"[0-9a-f]{20}(-\d+)?\.safetensors")
"""A key, optionally followed by a seed."""


class ArrayFile(NamedTuple):
    format_version: int
    """Stored per file, since a results directory keeps its older files when runs are added."""
    arrays: Arrays


def encode_arrays(arrays: Mapping[str, Array]) -> bytes:
    """Return `arrays` in the safetensors format, with `FORMAT_VERSION` and a CRC-32 checksum as metadata."""
    contiguous_arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(
        contiguous_arrays, {"format": str(FORMAT_VERSION), "crc32": _compute_checksum(contiguous_arrays)}
    )


def read_arrays(path: Path) -> ArrayFile | None:
    """Return the contents of the file at `path`, or None if it is damaged. Format 1 has no metadata or checksum."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except safetensors.SafetensorError:
        return None
    if not metadata:
        return ArrayFile(1, arrays)
    if metadata.get("crc32") != _compute_checksum(arrays) or not metadata.get("format", "").isdecimal():
        return None
    return ArrayFile(int(metadata["format"]), arrays)


def _compute_checksum(arrays: Mapping[str, Array]) -> str:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
