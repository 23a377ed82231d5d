"""Types of the data exchanged between the compiled steps and the host-side planner."""

from typing import Any

from dynaplan.neural.networks.replay import unpack_transitions

HostOrDeviceArray = Any
"""A JAX array inside compiled code, and a NumPy array or scalar in the planner."""
HostBatch = Any
"""A `TransitionBatch` of NumPy arrays."""


def make_host_batch(rows: HostOrDeviceArray, state_size: int) -> HostBatch:
    """Unpack replay `rows`, a NumPy array, into a batch."""
    return unpack_transitions(rows, state_size)
