"""Inspecting the signatures of users' functions without evaluating their annotations."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`. Use this in place of `inspect.signature` for user code.

    From Python 3.14, `inspect.signature` evaluates deferred annotations, and raises NameError for a name that is
    imported only under `TYPE_CHECKING`.
    """
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return inspect.signature(function)
