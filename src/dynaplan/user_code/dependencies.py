"""The transitive dependencies of recorded code, and the current digest of each dependency."""

import sys
import weakref
from collections.abc import Collection, Iterable
from pathlib import Path
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dynaplan.user_code import modules
from dynaplan.user_code.digests import variables
from dynaplan.user_code.digests.files import ABSENT, hash_file
from dynaplan.user_code.digests.packages import find_variable_names, hash_package
from dynaplan.user_code.fingerprints import compute_fingerprint, compute_globals_fingerprint
from dynaplan.user_code.recording.inputs import Dependencies, Dependency, hash_input
from dynaplan.user_code.recording.origins import IMPORT_SCOPE, get_module_origin
from dynaplan.user_code.recording.recorder import DependencyRecorder, get_previous_reads
from dynaplan.user_code.stable_names import get_stable_name

_loaded_packages: weakref.WeakKeyDictionary[ModuleType, Dependencies] = weakref.WeakKeyDictionary()
"""For each imported package, its digest when it was first used. A later upgrade does not change the loaded code."""
_initial_globals: weakref.WeakKeyDictionary[ModuleType, str] = weakref.WeakKeyDictionary()


def collect_dependencies(recorders: Iterable[DependencyRecorder], module_names: Collection[str]) -> Dependencies:
    """Return the dependencies of `recorders`, the modules that their code may import, and its previous reads.

    Code that caches a file reads it in only one run of a process, but every later run also depends on it.
    `module_names` are modules that the settings refer to. Their code may not have run, as when Numba compiles it.
    """
    dependencies: Dependencies = {}
    scopes = {(name, "") for name in module_names}
    for recorder in recorders:
        dependencies |= recorder.dependencies
        scopes |= recorder.scopes
    pending = [*dependencies, *_get_module_dependencies(module_names)]
    for name, scope in scopes:
        pending += _inherit_reads(dependencies, name, scope)
    visited: set[Dependency] = set()
    while pending:
        dependency = pending.pop()
        if dependency in visited or dependency.kind not in ("module", "package"):
            continue
        visited.add(dependency)
        name = dependency.name
        if dependency.kind == "module":
            dependencies[dependency] = modules.hash_loaded_source(dependency.path)
            sources, imported_names = modules.find_imports(name)
            pending += [Dependency("module", source_name, str(file)) for source_name, file in sources.items()]
            pending += _get_module_dependencies(imported_names)
        elif name in sys.modules:
            dependencies = _describe_loaded_package(name) | {
                key: value for key, value in dependencies.items() if key != dependency
            }
        pending += _inherit_reads(dependencies, name, "") + _inherit_reads(dependencies, name, IMPORT_SCOPE)
    return dependencies


def list_unrecorded_imports(dependencies: Dependencies) -> Dependencies:
    """Return a dependency on the global variables of each user module whose import was not recorded.

    A script imported such a module before it called dynaplan, so only the effects of its reads are observable.
    """
    names = [dependency.name for dependency in dependencies if dependency.kind == "module"]
    return {Dependency("globals", name): None for name in names if IMPORT_SCOPE not in get_previous_reads(name)}


def hash_dependency(dependency: Dependency) -> str | None:
    """Return the current digest of `dependency`, or None if this process has not loaded what it refers to."""
    name = dependency.name
    match dependency.kind:
        case "module":
            return hash_file(modules.find_source_file(name) or Path(dependency.path)) or ABSENT
        case "package":
            return hash_package(name)
        case "globals":
            module = sys.modules.get(name)
            if module is None or IMPORT_SCOPE in get_previous_reads(name):
                return None
            if module not in _initial_globals:  # ignore counters and caches that runs modify later
                _initial_globals[module] = compute_globals_fingerprint(module)
            return _initial_globals[module]
        case "registration":
            versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
            spec = gymnasium.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)
            return compute_fingerprint(describe_registration(spec)) if spec else None
    return hash_input(dependency)


def describe_registration(spec: EnvSpec) -> list[object]:
    """Return the parts of `spec` that determine the environment that `gymnasium.make` returns."""
    wrappers = [[wrapper.entry_point, wrapper.kwargs] for wrapper in spec.additional_wrappers]
    entry_point = spec.entry_point
    if isinstance(entry_point, str) and entry_point.count(":") == 1:
        entry_point = ":".join(get_stable_name(*entry_point.split(":")))
    return [entry_point, spec.kwargs, spec.max_episode_steps, wrappers]


def _get_module_dependencies(module_names: Iterable[str]) -> list[Dependency]:
    loaded_modules = [module for name in module_names if isinstance(module := sys.modules.get(name), ModuleType)]
    return [dependency for module in loaded_modules if (dependency := get_module_origin(module).dependency)]


def _inherit_reads(dependencies: Dependencies, module_name: str, scope: str) -> list[Dependency]:
    """Add the previous reads of `scope` in `module_name` to `dependencies`, and return them.

    Only reads at import time keep their digest, since only those are certain to be cached.
    """
    reads = dict(get_previous_reads(module_name).get(scope, {}))
    for dependency, digest in reads.items():
        dependencies.setdefault(dependency, digest if scope == IMPORT_SCOPE and dependency.kind != "listing" else None)
    return list(reads)


def _describe_loaded_package(package_name: str) -> Dependencies:
    """Return the digest of a package, and the variables that it may have read if its import was not recorded."""
    module = sys.modules[package_name]
    if module not in _loaded_packages:
        variable_names = () if IMPORT_SCOPE in get_previous_reads(package_name) else find_variable_names(package_name)
        _loaded_packages[module] = {Dependency("package", package_name): hash_package(package_name)} | {
            Dependency("variable", variable_name): None
            for variable_name in variable_names
            if not (
                variables.SESSION_VARIABLE_PATTERN.fullmatch(variable_name)
                or variables.WORKER_VARIABLE_PATTERN.fullmatch(variable_name)
            )
        }
    return _loaded_packages[module]
