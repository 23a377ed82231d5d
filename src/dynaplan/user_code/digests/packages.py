"""Digests of installed packages, and which packages are dependencies of a run."""

import hashlib
import importlib.util
import re
import sys
from pathlib import Path

from dynaplan.user_code.digests.files import ABSENT, hash_file

_INFRASTRUCTURE_NAMES = """
    dynaplan numpy scipy numba llvmlite jax jaxlib jax_plugins optax ml_dtypes opt_einsum absl networkx polars
    pydantic pydantic_core safetensors cloudpickle loky psutil threadpoolctl filelock platformdirs typing_extensions
    typing_inspection annotated_types
    matplotlib click rich dask distributed tornado IPython ipykernel zmq debugpy coverage pytest pluggy hypothesis
"""
_INFRASTRUCTURE_PACKAGES = frozenset(_INFRASTRUCTURE_NAMES.split())
_MAX_HASHED_BYTES = 50_000_000
"""A larger file, such as a GPU library, contributes only its size to the digest of its package."""
_VARIABLE_LOOKUP_PATTERN = re.compile(rb"""(?:environ(?:\.get|\.setdefault)?[\[(]|getenv\()\s*["'](\w+)["']""")


def is_infrastructure(package: str) -> bool:
    """Return whether the installed top-level `package` is one that dynaplan runs on, or a development tool.

    These are never dependencies. A leading underscore marks import hooks, such as `_distutils_hack`.
    """
    return package in _INFRASTRUCTURE_PACKAGES or package.startswith("_")


def hash_package(package: str) -> str:
    """Return a digest of all files of the top-level `package`, or `ABSENT` if it cannot be imported."""
    digests = [
        (name, size if (size := path.stat().st_size) > _MAX_HASHED_BYTES else hash_file(path))
        for name, path in _list_files(package)
    ]
    return hashlib.sha256(repr(digests).encode()).hexdigest() if digests else ABSENT


def find_variable_names(package: str) -> set[str]:
    """Return the environment variables that the source of `package` looks up by a literal name."""
    sources = (path.read_bytes() for _, path in _list_files(package) if path.suffix == ".py")
    return {name.decode() for source in sources for name in _VARIABLE_LOOKUP_PATTERN.findall(source)}


def _list_files(package: str) -> list[tuple[str, Path]]:
    """Return the relative name and the path of each file of `package`, without importing it."""
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None:
        return []
    roots = [Path(location) for location in spec.submodule_search_locations or ()]
    files = [(path.relative_to(root).as_posix(), path) for root in roots for path in root.rglob("*")]
    if not roots and spec.origin:
        files = [("", Path(spec.origin))]
    return sorted((name, path) for name, path in files if "__pycache__" not in name and path.is_file())
