"""Tokenization of map text into a grid of symbols.

There are three dialects:

- packed: each character is a cell, and a space is a blank one;
- spaced: white space of any length lies between cells;
- delimited: one semicolon, tab or comma lies between cells, which may be blank, as a spreadsheet saves them.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.finite.map_files.legend import BLANK, Legend, parse_number

MAX_CELLS = 2_000_000
SAMPLE_LINE_COUNT = 50
"""The number of evenly spaced lines from which the dialect is detected."""

_SEPARATOR_PATTERN = re.compile(r'[\s;"]+')


class MapLine(NamedTuple):
    number: int
    text: str

    @property
    def is_blank(self) -> bool:
        return not self.text.strip(' \t,;"')


class SymbolGrid(NamedTuple):
    """A rectangular grid of symbols, before the legend is applied."""

    symbols: list[str]
    """The distinct symbols."""
    codes: IntArray
    """Indices into `symbols`, of shape (row, column)."""
    lines: list[MapLine]
    """The source line of each row."""
    is_separated: bool
    """Whether cells have separators between them, so that a cell can be a number."""


def read_symbol_grid(lines: list[MapLine], legend: Legend, name: str, is_packed: bool = False) -> SymbolGrid:
    """Tokenize `lines`. The dialect is detected unless `is_packed` is true. `name` begins error messages."""
    nonblank_lines = [line for line in lines if not line.is_blank]
    sampled_lines = nonblank_lines[:: 1 + len(nonblank_lines) // SAMPLE_LINE_COUNT]
    sample = [line.text for line in sampled_lines]
    delimiter = None if is_packed else _detect_delimiter(sample, legend)

    if delimiter and not _has_mixed_separators(sampled_lines, delimiter, legend):
        check_map_size(len(nonblank_lines), sample[0].count(delimiter) + 1, name)
        rows = [_split_fields(line, delimiter) for line in lines]
        return _build_separated_grid(rows, lines, legend, name)
    if delimiter or (not is_packed and _is_spaced(sample, legend, name)):
        check_map_size(len(nonblank_lines), len(_split_tokens(sample[0])), name)
        return _build_separated_grid(
            [_split_tokens(line.text) for line in nonblank_lines], nonblank_lines, legend, name
        )
    return _read_packed_grid(lines, legend, name)


def check_map_size(row_count: int, column_count: int, name: str) -> None:
    if row_count * column_count > MAX_CELLS:
        raise InputError(f"{name} has {row_count:,} × {column_count:,} cells. The limit is {MAX_CELLS:,} cells.")


def count_cells(text: str, symbol_grid: SymbolGrid) -> int:
    """Return the number of cells that the line `text` has in the dialect of `symbol_grid`."""
    return len(_split_tokens(text)) if symbol_grid.is_separated else len(text.strip())


def _detect_delimiter(sample: list[str], legend: Legend) -> str | None:
    """Return the delimiter of `sample`, or None. The comma is tried last: beside another delimiter it is decimal."""
    for delimiter in ";\t,":
        if not legend.has_entry(delimiter) and any(delimiter in text.strip() for text in sample):
            return delimiter
    # Leading and trailing tabs are indentation, unless they align each row's single symbol to a different column.
    tab_counts = {text.count("\t") for text in sample}
    indents = {len(text) - len(text.lstrip("\t")) for text in sample}
    return "\t" if len(tab_counts) == 1 and len(indents) > 1 else None


def _split_fields(line: MapLine, delimiter: str) -> list[str]:
    text = line.text
    if line.is_blank:
        return [BLANK] * (text.count(delimiter) + 1)
    if '"' not in text:
        return [field.strip() for field in text.split(delimiter)]
    try:
        return [field.strip() for field in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # an unclosed quotation mark
        return [text]


def _has_mixed_separators(sample: list[MapLine], delimiter: str, legend: Legend) -> bool:
    """Return whether splitting at `delimiter` leaves several cells in one field, as in `S . G;` or `S -0,5 G`."""
    fields = {field for line in sample for field in _split_fields(line, delimiter)}
    return any(len(parts := _split_tokens(field)) > 1 and all(map(legend.is_valid_symbol, parts)) for field in fields)


def _split_tokens(text: str) -> list[str]:
    """Split `text` at runs of any separators. A comma inside a number is a decimal comma."""
    words = _SEPARATOR_PATTERN.sub(" ", text).split()
    if "," not in text:
        return words
    pieces = ([word] if parse_number(word.rstrip(",")) is not None else word.split(",") for word in words)
    return [piece.rstrip(",") for piece in itertools.chain.from_iterable(pieces) if piece]


def _is_spaced(sample: list[str], legend: Legend, name: str) -> bool:
    """Return whether the spaces in `sample` are separators, as in `# . S`, and not floor, as in `#  S#`."""
    if legend.has_entry(BLANK):
        return False
    rows = [_split_tokens(text) for text in sample]
    distinct_tokens = {token for row in rows if len(row) > 1 for token in row}
    cells = {token for token in distinct_tokens if len(token) == 1 or legend.is_valid_symbol(token)}
    cell_character_count = sum(len(token) for row in rows if len(row) > 1 for token in row if token in cells)
    if 2 * cell_character_count <= sum(len(token) for row in rows for token in row):
        return False
    # If the map has a floor symbol, its spaces are separators.
    if any(map(legend.is_floor, cells)):
        return True
    if distinct_tokens != cells or len(set(map(len, rows))) > 1:
        return False
    if any(len(token) > 1 or token.isdigit() for token in cells):
        return True
    if any("  " in text.strip() for text in sample):
        return False
    raise InputError(
        f'{name}: its spaces could be floor, or could lie between cells. For floor, give world.legend = {{ " " = '
        '"floor" }. Otherwise remove them.'
    )


def _read_packed_grid(lines: list[MapLine], legend: Legend, name: str) -> SymbolGrid:
    nonblank_texts = [line.text for line in lines if not line.is_blank]
    if legend.has_entry(BLANK):
        indent, end = 0, max(map(len, nonblank_texts))
    else:
        indent = min(len(text) - len(text.lstrip()) for text in nonblank_texts)
        end = max(len(text.rstrip()) for text in nonblank_texts)
    check_map_size(len(nonblank_texts), end - indent, name)

    rows = [line.text[indent:end] for line in lines]
    row_indices = _select_map_rows(rows, lines, end - indent, legend, name)
    text = "".join(rows[row].ljust(end - indent) for row in row_indices)
    characters = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    is_used = np.bincount(characters) > 0
    codes = (np.cumsum(is_used) - 1)[characters].reshape(len(row_indices), -1)
    symbols = [BLANK if character == ord(" ") else chr(character) for character in np.flatnonzero(is_used)]
    return SymbolGrid(symbols, codes, [lines[row] for row in row_indices], is_separated=False)


def _build_separated_grid(rows: list[list[str]], lines: list[MapLine], legend: Legend, name: str) -> SymbolGrid:
    width = max(map(_get_trimmed_length, rows))
    # Trailing blank cells form a column only if every row has them.
    width = max(width, min((len(row) for row in rows if any(row)), default=0))
    row_indices = _select_map_rows(rows, lines, width, legend, name)
    cells = list(
        itertools.chain.from_iterable(rows[row][:width] + [BLANK] * (width - len(rows[row])) for row in row_indices)
    )
    code_by_symbol = {symbol: code for code, symbol in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(code_by_symbol.__getitem__, cells), np.int64, len(cells)).reshape(len(row_indices), width)
    return SymbolGrid(list(code_by_symbol), codes, [lines[row] for row in row_indices], is_separated=True)


def _get_trimmed_length(row: list[str]) -> int:
    length = len(row)
    while length and row[length - 1] == BLANK:
        length -= 1
    return length


def _select_map_rows(
    rows: Sequence[Sequence[str]], lines: list[MapLine], width: int, legend: Legend, name: str
) -> list[int]:
    """Return the indices of the map's `rows`.

    A row shorter than `width` is skipped if blank and is otherwise an error, unless `legend` defines `BLANK`.
    """
    nonblank_rows = [row for row, line in enumerate(lines) if not line.is_blank]
    if legend.has_entry(BLANK):
        row_indices = [
            row for row, cells in enumerate(rows) if nonblank_rows[0] <= row <= nonblank_rows[-1] or len(cells) >= width
        ]
    else:
        if any(len(rows[row]) < width for row in nonblank_rows):
            raise _make_row_length_error(
                [len(rows[row]) for row in nonblank_rows], [lines[row] for row in nonblank_rows], name
            )
        row_indices = [row for row, line in enumerate(lines) if len(rows[row]) >= width and line.text]
    check_map_size(len(row_indices), width, name)
    return row_indices


def _make_row_length_error(lengths: list[int], lines: list[MapLine], name: str) -> InputError:
    [(common_length, _)] = Counter(lengths).most_common(1)
    outlier_row = next(row for row, length in enumerate(lengths) if length != common_length)
    hint = "Make all rows equally long."
    if outlier_row in (0, len(lines) - 1):
        hint += " If that line is a title or a note, begin it with //."
    if any(re.search(r"\S  +\S|,,|;;|\t\t", line.text) for line in lines):
        hint += ' If blank floor was trimmed from the ends of rows, give world.legend = { " " = "floor" }.'
    return InputError(
        f"{name}, line {lines[outlier_row].number}: {lengths[outlier_row]} cells, "
        f"but line {lines[lengths.index(common_length)].number} has {common_length}. {hint}"
    )
