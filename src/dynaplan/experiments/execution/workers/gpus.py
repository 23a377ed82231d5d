"""Discovery of the GPUs that JAX can use on this machine."""

import functools
import os
from importlib.metadata import distributions

NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""By default JAX preallocates 75% of GPU memory, which leaves too little for a second process."""


@functools.cache
def list_visible_gpus() -> tuple[str, ...]:
    """Return the identifier of each visible GPU, in the format of `CUDA_VISIBLE_DEVICES`."""
    if not any((distribution.name or "").replace("_", "-").startswith("jax-cuda") for distribution in distributions()):
        return ()  # avoids importing JAX
    os.environ.update(NO_PREALLOCATION | dict(os.environ))
    import jax

    gpu_count = jax.local_device_count() if jax.default_backend() == "gpu" else 0
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(visible_devices.split(",")[:gpu_count] if visible_devices else map(str, range(gpu_count)))


def get_batch_memory_bytes() -> int:
    """Return the bytes per GPU that are available to batches, or 0 if batching is disabled."""
    if "DYNAPLAN_BATCH_BYTES" in os.environ:
        return int(os.environ["DYNAPLAN_BATCH_BYTES"])
    return _get_min_gpu_memory_bytes() if list_visible_gpus() else 0


@functools.cache
def _get_min_gpu_memory_bytes() -> int:
    import jax

    return min(int(device.memory_stats()["bytes_limit"]) for device in jax.local_devices())
