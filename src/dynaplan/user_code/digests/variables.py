"""Digests of environment variables. Their values may be secrets, and are never stored."""

import functools
import hashlib
import os
import re

from dynaplan.user_code.digests.files import ABSENT

ALL_VARIABLES = "*"
"""The name that stands for the whole environment, as in `dict(os.environ)`."""

WORKER_VARIABLE_PATTERN = re.compile(
    r"\w+_NUM_THREADS|PJRT_NPROC|CUDA_VISIBLE_DEVICES|(XLA_PYTHON_CLIENT|LOKY|DYNAPLAN)_\w+"
)
"""Variables that configure dynaplan, or that it sets for each worker. These are never dependencies."""
SESSION_VARIABLE_PATTERN = re.compile(
    r"_|(OLD)?PWD|SHLVL|PATH|HOSTNAME|TMPDIR|COLUMNS|LINES|WINDOWID|STY|\w*(TERM|DISPLAY|COLORS?)"
    r"|(TERM|TMUX|SSH|XDG|DBUS|SLURMD?|PBS|DASK|JPY|VSCODE|PYTEST|PYTHON)\w*"
)
"""Variables that differ between shells and cluster jobs. They are dependencies only if user code names them."""

_HASH_ITERATIONS = 10_000
_assignments: dict[str, tuple[str | None, str]] = {}
"""For each variable that recorded code has set: its value before the first assignment, and the last value assigned."""


def record_assignment(name: str, value: str) -> None:
    """Record that the user's code is about to set the variable `name` to `value`."""
    _assignments[name] = _get_initial_value(name), value


def hash_variable(name: str) -> str:
    """Return the digest of the variable `name`, disregarding assignments by recorded code."""
    if name != ALL_VARIABLES:
        return _hash_value(name, _get_initial_value(name))
    names = [
        variable_name
        for variable_name in os.environ
        if not (WORKER_VARIABLE_PATTERN.fullmatch(variable_name) or SESSION_VARIABLE_PATTERN.fullmatch(variable_name))
    ]
    values = [
        (variable_name, value)
        for variable_name in sorted(names)
        if (value := _get_initial_value(variable_name)) is not None
    ]
    return _hash_value(name, repr(values))


def has_variable_digest(name: str, digest: str) -> bool:
    """Return whether `digest` is that of the variable `name`, before or after an assignment by recorded code.

    A worker that starts after `os.environ.setdefault` ran in this process sees only the assigned value.
    """
    return digest == hash_variable(name) or (name in _assignments and digest == _hash_value(name, os.environ.get(name)))


def _get_initial_value(name: str) -> str | None:
    value = os.environ.get(name)
    return _assignments[name][0] if name in _assignments and _assignments[name][1] == value else value


@functools.lru_cache(maxsize=256)
def _hash_value(name: str, value: str | None) -> str:
    """A key derivation function makes it expensive to recover a secret `value` from a shared results directory."""
    if value is None:
        return ABSENT
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), _HASH_ITERATIONS).hex()
