"""The JAX configuration of dynaplan's own JAX code, which is independent of the user's configuration.

A seed must give the same result under any user configuration, and the CPU kernels read only 32-bit numbers.
"""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import jax
from jaxlib import xla_client

_REQUIRED_CONFIGURATION: tuple[tuple[Any, Any], ...] = (
    (jax.enable_x64, False),
    (jax.default_prng_impl, "threefry2x32"),
    (jax.threefry_partitionable, True),
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    # A masked action has the value −inf, and a model has the value NaN where it is undefined.
    (jax.debug_infs, False),
    (jax.debug_nans, False),
    # Observations and actions cross between the host and the device.
    (jax.transfer_guard_host_to_device, None),
    (jax.transfer_guard_device_to_host, None),
)
_user_values: ContextVar[Mapping[Any, Any] | None] = ContextVar("user_values", default=None)
"""The user's value of each JAX option that is overridden in this thread, or None outside dynaplan's JAX code."""


def use_jax_configuration[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Apply `_REQUIRED_CONFIGURATION` and dynaplan's device during each call of `function`, in that thread only."""

    @functools.wraps(function)
    def call_configured(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if _user_values.get() is not None:
            return function(*arguments, **keywords)
        overrides = {option: value for option, value in _REQUIRED_CONFIGURATION if option.value != value}
        token = _user_values.set({option: option.value for option in (jax.default_device, *overrides)})
        try:
            with jax.default_device(get_cpu_device() if _is_cpu_default() else jax.default_device.value):
                if not overrides:  # the common case, which avoids the overhead of a context manager
                    return function(*arguments, **keywords)
                with _override_options(overrides):
                    return function(*arguments, **keywords)
        finally:
            _user_values.reset(token)

    return call_configured


@contextmanager
def restore_user_jax_configuration() -> Iterator[None]:
    """Restore the user's configuration while a function with `use_jax_configuration` calls user code."""
    values, token = _user_values.get(), _user_values.set(None)
    try:
        with _override_options(values or {}):
            yield
    finally:
        _user_values.reset(token)


@functools.cache
def _is_cpu_default() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def get_cpu_device() -> Any:
    """Return the device of a private CPU client.

    The client has one thread, because trained weights depend on the thread count. It is synchronous, because dispatch
    to another thread takes longer than an agent's step. JAX has only global settings for both.
    """
    user_thread_count = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
        return client.local_devices()[0]
    finally:
        del os.environ["PJRT_NPROC"]
        if user_thread_count is not None:
            os.environ["PJRT_NPROC"] = user_thread_count


@contextmanager
def _override_options(values: Mapping[Any, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for option, value in values.items():
            stack.enter_context(option(value))
        yield
