"""Invalidation of the Numba cache, and recovery from a damaged or locked cache."""

import tomllib
from pathlib import Path

import filelock
import pytest
from helpers import REPOSITORY_ROOT

from dynaplan.core import jit
from dynaplan.core.compilation import cache


@pytest.mark.parametrize(
    ("edited_path", "invalidated_layers"),
    [
        ("worlds/schedule.py", {"core", "tabular", "neural"}),
        ("subgoals/deep/constants.py", {"core", "tabular", "neural"}),
        ("a_new_layer/anything.py", {"core", "tabular", "neural"}),
        ("tabular/state.py", {"core", "tabular"}),  # `boxed` in core is compiled for the engine's own classes
        ("neural/kernel.py", {"core", "neural"}),
        ("reports/page.py", set()),
    ],
)
def test_source_edit_invalidates_the_cache_of_dependent_layers(edited_path, invalidated_layers):
    file = Path("package", edited_path)
    file.parent.mkdir(parents=True)
    digests = []
    for source in ("LIMIT = 1", "LIMIT = 2"):
        file.write_text(source)
        digests.append(
            {layer: cache.compute_source_digest(layer, Path("package")) for layer in ("core", "tabular", "neural")}
        )
    assert {layer for layer in digests[0] if digests[0][layer] != digests[1][layer]} == invalidated_layers


def test_layers_excluded_from_the_digest_are_above_the_engines():
    contracts = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = next(contract["layers"] for contract in contracts if contract["type"] == "layers")
    assert set(layers[: layers.index("tabular | neural")]) >= cache._UPPER_LAYERS


def test_damaged_cache_index_is_recompiled(monkeypatch):
    def double_number(number):
        return 2 * number

    monkeypatch.setattr(jit, "get_numba_cache_directory", lambda layer: Path("cache").absolute())
    double_number.__module__ = "dynaplan.core.jit"
    assert jit.jit_entry_point(double_number)(1) == 2
    (index,) = Path("cache").rglob("*.nbi")
    index.write_bytes(b"")
    assert jit.jit_entry_point(double_number)(2) == 4
    cached_function = jit.jit_entry_point(double_number)
    assert (cached_function(3), sum(cached_function.stats.cache_hits.values())) == (6, 1)


def test_compilation_proceeds_after_the_lock_timeout(monkeypatch):
    def double_number(number):
        return 2 * number

    monkeypatch.setattr(jit, "get_numba_cache_directory", lambda layer: Path("cache").absolute())
    monkeypatch.setattr(jit, "COMPILE_LOCK_TIMEOUT_SECONDS", 0.01)
    double_number.__module__ = "dynaplan.core.jit"
    assert jit.jit_entry_point(double_number)(1) == 2
    (lock_file,) = Path("cache").glob("*.lock")
    with filelock.FileLock(lock_file):
        assert jit.jit_entry_point(double_number)(1.5) == 3
