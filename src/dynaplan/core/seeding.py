"""Seeding of the random generators that user code may draw from."""

import hashlib
import random
import threading

import numpy as np

_GENERATOR_LOCK = threading.RLock()


def derive_seed(seed: int, stream: str) -> int:
    """Return a 32-bit seed for `stream`. Generators that all used `seed` itself would draw identical numbers."""
    return int.from_bytes(hashlib.blake2b(f"{stream}:{seed}".encode(), digest_size=4).digest())


class GlobalGenerators:
    """A reusable context in which NumPy's and Python's global generators depend only on `seed`.

    Exiting restores their previous states, and entering again continues the seeded stream. The context holds a lock,
    because threads share the generators.
    """

    def __init__(self, seed: int) -> None:
        self._numpy_state = np.random.RandomState(derive_seed(seed, "numpy")).get_state()
        self._python_state = random.Random(derive_seed(seed, "python")).getstate()

    def __enter__(self) -> None:
        _GENERATOR_LOCK.acquire()
        self._swap_states()

    def __exit__(self, *exception_info: object) -> None:
        self._swap_states()
        _GENERATOR_LOCK.release()

    def _swap_states(self) -> None:
        previous_states = np.random.get_state(), random.getstate()  # noqa: NPY002
        np.random.set_state(self._numpy_state)  # noqa: NPY002
        random.setstate(self._python_state)
        self._numpy_state, self._python_state = previous_states
