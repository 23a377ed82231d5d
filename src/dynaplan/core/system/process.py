"""Process-wide settings, for the processes that dynaplan owns: the command line and its local workers."""

import atexit
import gc
import os

from dynaplan.core.compilation.cache import get_cache_directory

GC_ALLOCATION_THRESHOLD = 200_000
"""Python's default is 2,000. Importing, compiling and drawing allocate millions of long-lived objects, and traversing
them repeatedly took a sixth of a report's time."""


def configure_process() -> None:
    """Tune the garbage collector, and give JAX a compilation cache. Call this before JAX is imported."""
    atexit.register(gc.freeze)  # the collections at exit take half a second
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (directory := get_cache_directory("xla")):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
