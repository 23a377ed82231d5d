"""The chain of migrations between storage formats."""

import sys

import numpy as np
import pytest

from dynaplan.experiments.storage import migrations
from dynaplan.experiments.storage.migrations import format_2

MIGRATION_SOURCE = """
def migrate_arrays(array_directory, arrays):
    return {name.replace("real_replay", "renamed_replay"): array for name, array in arrays.items()}

def migrate_settings(settings):
    return settings | {"kind": settings["kind"] + "-migrated"}
"""


@pytest.fixture
def format_2_migration(tmp_path, monkeypatch):
    (tmp_path / "example.py").write_text(MIGRATION_SOURCE)
    monkeypatch.setattr(format_2, "__path__", [str(tmp_path)])
    migrations._find_migrations.cache_clear()
    yield
    migrations._find_migrations.cache_clear()
    sys.modules.pop(f"{format_2.__name__}.example", None)


@pytest.mark.parametrize(
    ("source_format", "stored_name", "expected_name"),
    [
        (1, "agent/real/rows", "agent/renamed_replay/rows"),
        (2, "agent/real/rows", "agent/real/rows"),
        (2, "agent/real_replay/rows", "agent/renamed_replay/rows"),
        (3, "agent/real_replay/rows", "agent/real_replay/rows"),
    ],
)
def test_arrays_pass_through_each_later_migration(format_2_migration, source_format, stored_name, expected_name):
    assert list(migrations.migrate_arrays("agents", {stored_name: np.zeros(1)}, source_format)) == [expected_name]


def test_settings_pass_through_each_later_migration_once(format_2_migration):
    settings = {"world": {"layout": None}, "kind": "dyna"}
    kinds = [migrations.migrate_settings(settings, source_format)["kind"] for source_format in (1, 2, 3)]
    assert kinds == ["dyna-migrated", "dyna-migrated", "dyna"]
