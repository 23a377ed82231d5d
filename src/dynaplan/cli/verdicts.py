"""Terminal output of the table of verdicts, and of JSON."""

import json
import os
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table

lazy from dynaplan.analysis.answer.caveats import SWEEP_ADVICE
lazy from dynaplan.analysis.answer.validity import ResultWarning
lazy from dynaplan.analysis.verdicts.rows import MAX_LINE_LENGTH, VerdictRow
lazy from dynaplan.reports.tables.verdict_table import format_verdict_cells

MAX_ROW_COUNT, MAX_WARNING_COUNT = 30, 6
_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2


def make_narrow_console() -> Console:
    """Return a console of at most `MAX_LINE_LENGTH` columns that does not interpret user labels as markup."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, MAX_LINE_LENGTH) if console.file.isatty() else MAX_LINE_LENGTH
    return console


def print_verdicts(rows: Sequence[VerdictRow], warnings: Sequence[ResultWarning], headings: Sequence[str] = ()) -> None:
    """Print the numbered table of `rows`, one line of reason for each, and the summaries of `warnings`.

    `headings` has the title of each row's section, if the table has sections.
    """
    console, shown_rows = make_narrow_console(), rows[:MAX_ROW_COUNT]
    if shown_rows:
        header, *cells = format_verdict_cells(shown_rows)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        for name in ["", *header]:
            table.add_column(name, overflow="fold", no_wrap=name != header[0], justify="left" if name else "right")
        for number, row_cells in enumerate(cells, start=1):
            if headings and headings.index(heading := headings[number - 1]) == number - 1:
                table.add_row("", f"{heading}:", style="bold")
            table.add_row(str(number), *row_cells)
        console.print(table, "")
        for number, row in enumerate(shown_rows, start=1):
            if row.reason:
                console.print(f"{number:>{len(str(len(shown_rows)))}}  {row.reason}", soft_wrap=True)
        if len(rows) > len(shown_rows):
            console.print(f"The report has all {len(rows):,} rows.")
        console.print()
    summaries = list(dict.fromkeys(warning.summary for warning in warnings))
    summaries.sort(key=lambda summary: SWEEP_ADVICE in summary)  # mere advice must not displace a warning
    if len(summaries) > MAX_WARNING_COUNT:
        summaries[MAX_WARNING_COUNT - 1 :] = [f"The report has {len(summaries) - MAX_WARNING_COUNT + 1} more."]
    for summary in summaries:
        print_wrapped(console, f"Warning: {summary}", style="yellow")


def print_wrapped(console: Console, text: str, style: str | None = None) -> None:
    """Print `text` in lines of the width of `console`, broken only at spaces."""
    lines = textwrap.fill(text, console.width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    console.print(lines, style=style, soft_wrap=True)


def print_json(data: Any) -> None:
    """Print `data` as strict JSON, in which a number that is not finite is null."""
    print(json.dumps(json.loads(json.dumps(data), parse_constant=lambda name: None), indent=1))


@contextmanager
def reserve_stdout(is_enabled: bool = True) -> Iterator[None]:
    """If `is_enabled`, send to standard error all that the block and its child processes write to standard output."""
    with ExitStack() as stack:
        if is_enabled:
            with suppress(OSError):  # a closed descriptor needs no protection
                saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
                stack.callback(os.close, saved_descriptor)
                stack.callback(os.dup2, saved_descriptor, _STDOUT_DESCRIPTOR)
                os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
            if sys.stdout:
                stack.callback(sys.stdout.flush)  # user code may have kept a reference to this stream
            stack.enter_context(redirect_stdout(sys.stderr))
        yield
