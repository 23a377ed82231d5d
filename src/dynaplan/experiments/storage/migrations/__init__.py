"""Conversion of older storage formats to the current one, on reading. No stored file is rewritten.

The subpackage `format_N` converts format N to format N + 1, and the subpackages are applied as a chain. Each module
in one may define either or both of these functions. They are applied in the order of the modules' names, and must not
modify their arguments.

- `migrate_arrays(array_directory: str, arrays: Arrays) -> Arrays` converts the arrays of one file.
  `array_directory` is "worlds", "models", "agents" or "checkpoints". The name of an array is a path of stored field
  names, such as "agent/values/choices".
- `migrate_settings(settings: SettingsTables) -> SettingsTables` converts the tables of one candidate. A new setting
  needs no migration if its default gives the earlier behaviour.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from dynaplan.core.arrays import Arrays

FORMAT_VERSION = 3
"""The version of the results directory's format that this release writes."""

SettingsTables = dict[str, Any]
"""The tables of one candidate, by group: "world", "kind", "agent", "options", "pretraining" and "budget"."""


def migrate_arrays(array_directory: str, arrays: Arrays, source_format: int) -> Arrays:
    """Return the `arrays` of a file written in `source_format`, with the names and shapes of `FORMAT_VERSION`."""
    for migration in _find_migrations("migrate_arrays", source_format):
        arrays = migration(array_directory, arrays)
    return arrays


def migrate_settings(settings: SettingsTables, source_format: int) -> SettingsTables:
    """Return the settings that mean in `FORMAT_VERSION` what `settings` meant in `source_format`."""
    for migration in _find_migrations("migrate_settings", source_format):
        settings = migration(settings)
    return settings


@functools.cache
def _find_migrations(function_name: str, source_format: int) -> list[Callable[..., Any]]:
    """Return the functions named `function_name` on the chain from `source_format` to `FORMAT_VERSION`, in order."""
    packages = [
        importlib.import_module(f"{__name__}.format_{version}")
        for version in range(max(source_format, 1), FORMAT_VERSION)
    ]
    modules = [
        importlib.import_module(f"{package.__name__}.{module_name}")
        for package in packages
        for module_name in sorted(entry.name for entry in pkgutil.iter_modules(package.__path__))
    ]
    return [getattr(module, function_name) for module in modules if hasattr(module, function_name)]
