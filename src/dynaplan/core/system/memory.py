"""The amount of memory that this process can still allocate."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def get_available_bytes() -> int:
    """Return the minimum of the machine's available memory and the remainders of the cgroup and `ulimit` limits."""
    process, available_bytes = psutil.Process(), psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no cgroup, or its limit is "max"
        available_bytes = min(available_bytes, int(_CGROUP_LIMIT_PATH.read_text()) - process.memory_info().rss)
    if sys.platform == "linux" and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        available_bytes = min(available_bytes, limit - process.memory_info().vms)
    return int(max(available_bytes, 0))
