"""The version of XLA's FFI in the installed jaxlib, and whether the kernels support it."""

import functools
import logging
import re
from pathlib import Path

import jax

MIN_INTERFACE_VERSION = (0, 3)
"""The structures that `ffi.py` reads are the same in the headers of versions 0.3 to 0.6 of XLA's FFI."""


def read_interface_version(include_directory: str) -> tuple[int, ...]:
    """Return the major and the minor version in jaxlib's FFI header, or () if there is no header."""
    header = Path(include_directory, "xla/ffi/api/c_api.h")
    text = header.read_bytes() if header.is_file() else b""
    return tuple(map(int, re.findall(rb"^#define XLA_FFI_API_(?:MAJOR|MINOR) (\d+)", text, re.MULTILINE)))


@functools.cache
def check_interface_version(include_directory: str) -> bool:
    """Return whether jaxlib's FFI header has a supported version. If it does not, warn once.

    XLA raises the minor version only for additions that keep its binary interface.
    """
    version = read_interface_version(include_directory)
    is_supported = version[:1] == MIN_INTERFACE_VERSION[:1] and version >= MIN_INTERFACE_VERSION
    if not is_supported:
        logging.getLogger(__name__).warning(
            "The CPU kernels need version %s of XLA's FFI or a later minor version, and JAX %s has %s. Networks run in "
            "plain JAX, which is several times slower. Upgrade dynaplan, or set DYNAPLAN_KERNELS=0 to accept that.",
            ".".join(map(str, MIN_INTERFACE_VERSION)),
            jax.__version__,
            ".".join(map(str, version)) or f"no FFI header in {include_directory}",
        )
    return is_supported
