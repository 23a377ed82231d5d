"""Reporting of errors and warnings as one line each on standard error, with an exit status."""

import errno
import logging
import sys
from typing import Any, NoReturn

import click

from dynaplan.core.errors import InputError
from dynaplan.core.system.process import configure_process
from dynaplan.core.system.streams import install_encoding_fallback, suppress_stream_errors

EXIT_FAILURE, EXIT_INVALID_INPUT, EXIT_INTERRUPTED = 1, 2, 130
_RESUME_HINT = "Finished runs are kept; the same command resumes from here."
_ERRNO_DESCRIPTIONS = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "the disk is full"),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "the directory cannot be written"),
}


class ErrorHandlingGroup(click.Group):
    """A command group that prints no traceback for invalid input, an interrupt, or a full or read-only disk."""

    def invoke(self, ctx: click.Context) -> Any:
        install_encoding_fallback()
        configure_process()
        logger, handler = logging.getLogger("dynaplan"), _WarningHandler()
        logger.addHandler(handler)
        try:
            return super().invoke(ctx)
        except InputError as error:
            exit_with_message(EXIT_INVALID_INPUT, f"Error: {error}")
        except KeyboardInterrupt:
            exit_with_message(EXIT_INTERRUPTED, f"Stopped. {_RESUME_HINT}")
        except OSError as error:
            if error.errno not in _ERRNO_DESCRIPTIONS:
                raise
            exit_with_message(
                EXIT_FAILURE, f"Error: {_ERRNO_DESCRIPTIONS[error.errno]} ({error.strerror}). {_RESUME_HINT}"
            )
        finally:
            logger.removeHandler(handler)


def exit_with_message(exit_status: int, message: str) -> NoReturn:
    _print_to_stderr(message)
    sys.exit(exit_status)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_to_stderr(f"Warning: {record.getMessage()}")


def _print_to_stderr(message: str) -> None:
    with suppress_stream_errors():
        print(message, file=sys.stderr)
