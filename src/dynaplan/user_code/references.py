"""References to user code in settings: "module:name" strings, Gymnasium ids and Python objects."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from dynaplan.core.errors import InputError, describe_error
from dynaplan.core.signatures import get_signature
from dynaplan.user_code import modules
from dynaplan.user_code.dependencies import describe_registration
from dynaplan.user_code.digests.files import FileDigests, hash_file
from dynaplan.user_code.fingerprints import compute_fingerprint
from dynaplan.user_code.recording.hooks import record_dependencies
from dynaplan.user_code.recording.recorder import DependencyRecorder

_data_reading_sources: set[Path] = set()
"""The source files of environments that were recorded reading data files."""


def resolve_reference(reference: Any, key_path: str) -> Any:
    """Import and return the object that the string `reference` names. Other values are returned unchanged.

    `key_path` names the setting in the InputError that is raised if the import fails.
    """
    if not isinstance(reference, str):
        return reference
    module_name = reference.partition(":")[0]
    try:
        modules.prepare_import(module_name)
        if module_name in sys.modules:
            return pkgutil.resolve_name(reference)
        with record_dependencies():  # enables tracking of user modules outside the import directories
            return pkgutil.resolve_name(reference)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{key_path}: '{reference}' cannot be imported ({describe_error(error)}). "
            "Write module:name, with the module installed or beside the experiment file."
        ) from error


def filter_accepted_arguments(function: Any, **arguments: Any) -> dict[str, Any]:
    """Return the items of `arguments` whose names are parameters of `function`."""
    return {name: value for name, value in arguments.items() if name in get_signature(function).parameters}


def find_module_names(settings: Any) -> set[str]:
    """Return the modules that nested `settings` name, or that define the objects in them."""
    return {_get_module_name(value) for value in _iterate_leaf_values(settings)} - {""}


def is_code_reference(source: Any) -> bool:
    """Return whether `source` is a function, a class, `module:name` or a Gymnasium id."""
    return callable(source) or (isinstance(source, str) and (":" in source or source in gymnasium.registry))


@contextmanager
def record_user_code(settings: Any) -> Iterator[DependencyRecorder]:
    """Record the dependencies of the block, including the files that nested `settings` name."""
    with record_dependencies() as recorder:
        # Libraries such as h5py open files without an audit event, so a path in the settings counts as read.
        for value in _iterate_leaf_values(settings):
            if isinstance(value, str | Path):
                recorder.add_named_path(value)
        yield recorder


def find_referenced_sources(settings: Any) -> dict[str, Path]:
    """Return the source files of the user modules that nested `settings` name or import, by module name."""
    files: dict[str, Path] = {}
    for module_name in find_module_names(settings):
        files |= modules.find_source_files(module_name)
    return files


def compute_settings_fingerprint(settings: Any) -> str:
    """Return a digest of nested `settings`, the user code that they name, and the files that it reads on import."""
    sources = find_referenced_sources(settings)
    source_digests = sorted((name, hash_file(file)) for name, file in sources.items())
    data_digests = [(path.name, digest) for path, digest in sorted(modules.get_import_time_files(sources).items())]
    names = [value for value in _iterate_leaf_values(settings) if isinstance(value, str)]
    script_objects = [resolve_reference(name, name) for name in names if name.startswith("__main__:")]
    return compute_fingerprint(
        [
            _sort_keys(settings, depth=2),
            source_digests,
            data_digests,
            script_objects,
            [_find_registration(name) for name in names],
        ]
    )


@contextmanager
def record_world_files(settings: Any, directory: Path) -> Iterator[FileDigests]:
    """Yield a dictionary that is filled on exit with the data files that the block's environment has read.

    `settings` is the `[world]` table, and `directory` is searched for its modules.
    """
    modules.set_import_directories(directory)
    names = [value for value in _iterate_leaf_values(settings) if isinstance(value, str | Path)]
    for name in names:
        modules.prepare_import(_get_module_name(name))
    if not _data_reading_sources.isdisjoint(find_referenced_sources(settings).values()):
        modules.unload_user_modules()  # a module may have cached the data, and would not read it again
    files: FileDigests = {}
    with record_user_code(settings) as recorder:
        yield files
    files.update(recorder.data_files)

    # The settings fingerprint covers these files, whether or not this block imported them.
    sources = find_referenced_sources(settings)
    for path in [*sources.values(), *modules.get_import_time_files(sources)]:
        files.pop(path, None)
    if files:
        _data_reading_sources.update(sources.values())


def _sort_keys(settings: Any, depth: int) -> Any:
    """Return `settings` with keys sorted to `depth` levels. The order within a keyword argument may matter."""
    if not depth or not isinstance(settings, Mapping):
        return settings
    return {name: _sort_keys(settings[name], depth - 1) for name in sorted(settings, key=str)}


def _iterate_leaf_values(settings: Any) -> Iterator[Any]:
    """Yield the non-numeric leaves of nested `settings`, and of the registrations of Gymnasium ids among them."""
    if settings is None or isinstance(settings, int | float):
        return
    if isinstance(settings, Mapping | list | tuple):
        for item in settings.values() if isinstance(settings, Mapping) else settings:
            yield from _iterate_leaf_values(item)
    else:
        yield settings
        if isinstance(settings, str) and (registration := _find_registration(settings)):
            yield from _iterate_leaf_values(registration)


def _find_registration(name: str) -> list[Any] | None:
    """Return the registration of the Gymnasium id `name`, which a script may have made, or None."""
    spec = gymnasium.registry.get(name.rpartition(":")[2])
    return None if spec is None else describe_registration(spec)


def _get_module_name(value: Any) -> str:
    """Return the name of the module that defines the object or "module:name" reference `value`, or ""."""
    if not isinstance(value, str):
        return str(getattr(value, "__module__", None) or "")
    module_name, colon, _ = value.partition(":")
    return module_name if colon and all(component.isidentifier() for component in module_name.split(".")) else ""
