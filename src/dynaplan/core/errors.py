"""The exceptions that are shown to users, and helpers that format their messages."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """The user's input is invalid. The message names the setting or file, and how to correct it."""


class RunFailedError(RuntimeError):
    """Some runs failed. `results` holds those that finished."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


def describe_error(error: BaseException) -> str:
    """Return the class name and the message of `error`, with characters that UTF-8 cannot encode escaped."""
    line = "".join(traceback.format_exception_only(error)).strip()  # tolerates a __str__ that raises
    unqualified_line = line.removeprefix(f"{type(error).__module__}.").replace(
        type(error).__qualname__, type(error).__name__, 1
    )
    return unqualified_line.encode(errors="backslashreplace").decode()


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `word` in `candidates`, or else lists them all."""
    choices = {choice.lower(): choice for choice in sorted(candidates)}
    matches = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{choices[matches[0]]}'?" if matches else f"Choose from: {', '.join(choices.values())}."
