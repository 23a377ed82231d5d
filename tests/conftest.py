import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from dynaplan.core.system.process import configure_process

JAX_TEST_PATTERNS = ("neural/*", "worlds/pinball/*", "worlds/*/test_gymnax_*", "experiments/test_format_*")

# The tests' JAX programs take far longer to optimise than to run. `XLA_FLAGS= make test` keeps LLVM's optimisations.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
configure_process()
matplotlib.use("Agg")
settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Assign the tests that compile JAX programs to one worker, so that no program is compiled twice."""
    for item in items:
        path = item.path.relative_to(Path(__file__).parent)
        is_jax_test = any(map(path.full_match, JAX_TEST_PATTERNS))
        item.add_marker(pytest.mark.xdist_group("jax" if is_jax_test else path.stem))


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
