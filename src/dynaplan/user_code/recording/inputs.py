"""The `Dependency` record, which identifies one input of a run."""

from typing import Literal, NamedTuple

from dynaplan.user_code.digests import variables
from dynaplan.user_code.digests.files import hash_listing, hash_path

UNSTABLE = "unstable"
"""The digest of a file that changed while the code that read it was running."""


class Dependency(NamedTuple):
    """One input of a run, other than its settings and seed."""

    kind: Literal["file", "listing", "variable", "module", "globals", "package", "registration"]
    name: str = ""
    """The name of the variable, module, package or Gymnasium id, or the glob pattern of a listing."""
    path: str = ""
    """The path of a file, a listed directory or a module. A relative one is relative to the working directory."""


Dependencies = dict[Dependency, str | None]
"""The digest that each dependency had when it was read, or None if that was not observed."""


def hash_input(dependency: Dependency) -> str:
    """Return the current digest of a `dependency` of the kind "file", "listing" or "variable"."""
    if dependency.kind == "variable":
        return variables.hash_variable(dependency.name)
    return hash_path(dependency.path) if dependency.kind == "file" else hash_listing(dependency.path, dependency.name)
