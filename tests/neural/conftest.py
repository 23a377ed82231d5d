import os

import jax
import pytest

from dynaplan.neural.cpu_kernels import calls


@pytest.fixture(params=["kernels", "plain JAX"])
def uses_kernels(request, monkeypatch):
    """Run a test with and without the CPU kernels, and return whether they are enabled."""
    if request.param == "plain JAX":
        monkeypatch.setenv("DYNAPLAN_KERNELS", "0")
    elif os.environ.get("DYNAPLAN_KERNELS") == "0" or jax.default_backend() != "cpu":
        pytest.skip("DYNAPLAN_KERNELS is 0, or JAX uses an accelerator")
    assert calls.can_use_kernels() == (request.param == "kernels")
    return request.param == "kernels"
