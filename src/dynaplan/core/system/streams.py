"""Standard streams that tolerate a closed pipe and an encoding that lacks a character."""

import codecs
import os
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

_ASCII_SUBSTITUTES = {"−": "-", "–": "-", "×": "x", "±": "+-", "≥": ">=", "≤": "<=", "≈": "~", "√": "sqrt ", "…": "..."}


@contextmanager
def suppress_stream_errors() -> Iterator[None]:
    """Within the context, discard any output that cannot be written to standard output or standard error."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            # A stream that was closed before Python started is None.
            open_stream = stream or stack.enter_context(open(os.devnull, "w"))  # noqa: PTH123
            stack.enter_context(redirect(cast(TextIO, _FaultTolerantStream(open_stream))))
            stack.callback(_FaultTolerantStream(open_stream).flush)
        yield


def install_encoding_fallback() -> None:
    """Make standard output and standard error write an ASCII substitute for each character that they cannot encode."""
    codecs.register_error("dynaplan", _substitute_character)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="dynaplan")


def _substitute_character(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    name = unicodedata.name(character, "")
    if name.startswith("GREEK SMALL LETTER "):
        return name.split()[-1].lower(), error.start + 1
    return _ASCII_SUBSTITUTES.get(character, character.encode("ascii", "backslashreplace").decode()), error.start + 1


class _FaultTolerantStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError:
            self._redirect_to_null_device()
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._redirect_to_null_device()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _redirect_to_null_device(self) -> None:
        """Discard all later output. Otherwise Python would fail again at exit, when it flushes the stream."""
        with suppress(OSError), open(os.devnull, "w") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), self._stream.fileno())
