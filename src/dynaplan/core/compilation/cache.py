"""The directories in which compiled code is cached between processes."""

import functools
import hashlib
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_OTHER_ENGINE_LAYERS = {"tabular": {"neural"}, "planning": {"neural"}, "neural": {"tabular", "planning"}}
"""For each layer of an engine, the layers of the other engine. `planning` calls the Numba code of `tabular`."""
_UPPER_LAYERS = {"cli", "api", "reports", "analysis", "experiments"}
"""The import contracts forbid lower layers to import these, so their compiled code cannot depend on them."""
_COMPILER_DISTRIBUTIONS = ("numba", "llvmlite", "numpy", "jaxlib")


def get_cache_directory(name: str) -> Path | None:
    """Create and return the cache's subdirectory `name`, or return None if it is not writable."""
    directory = Path(os.environ.get("DYNAPLAN_CACHE") or user_cache_path("dynaplan")) / name
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory if os.access(directory, os.W_OK) else None


@functools.cache
def get_numba_cache_directory(layer: str) -> Path | None:
    """Return the cache directory for the Numba functions of `layer`, such as "tabular". Its name is a source digest."""
    return get_cache_directory(f"numba-{compute_source_digest(layer)}")


def compute_source_digest(layer: str, package: Path = _PACKAGE_DIRECTORY) -> str:
    """Return a digest of every file under `package` that can affect the Numba code of `layer`.

    Numba detects an edit to a function's own file, but not to its callees or constants. Its cache index also names the
    classes of a function's arguments, and is unreadable once one of them has changed. The layers that both engines call
    therefore depend on both engines.
    """
    excluded_layers = set() if layer in _UPPER_LAYERS else _UPPER_LAYERS | _OTHER_ENGINE_LAYERS.get(layer, set())
    digest = hashlib.sha256(" ".join(map(version, _COMPILER_DISTRIBUTIONS)).encode())
    for path in sorted(package.glob("*/**/*.py")):
        relative_path = path.relative_to(package)
        if relative_path.parts[0] not in excluded_layers and not path.name.startswith(
            "."
        ):  # editors leave hidden files
            digest.update(relative_path.as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]
