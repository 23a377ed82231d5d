"""Parsing of a map: its header, titles and comments, and the meaning of its cells.

Ambiguous input raises an `InputError` that says how to disambiguate it. The argument `name` begins those messages.
"""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.worlds.finite.map_files.dialects import MapLine, SymbolGrid, check_map_size, count_cells, read_symbol_grid
from dynaplan.worlds.finite.map_files.legend import (
    BLANK,
    DIGITS,
    GOAL,
    START,
    SYMBOL_HINT,
    CellDefinition,
    Legend,
    parse_number,
)
from dynaplan.worlds.finite.mdp import FLOOR, WALL

_SIZE_LINE = re.compile(r"\s*([0-9]{1,9})\s*([,;\s])\s*([0-9]{1,9})[,;\s]*")
_HEADER_LINE = re.compile(r"type[\s:=]+(?P<type>\S+)|(?P<side>height|width)[\s:=]+(?P<length>[0-9]{1,9})|map:?", re.I)
_SCENARIO_ROW = re.compile(r"[0-9]+[\s,;]+(\S.*?\.map)((?:[\s,;]+[0-9]+){6})[\s,;]+[0-9.,]+", re.I)
MAX_HEADER_LINES = 20
"""The number of nonblank lines that are searched for a Moving AI header, including any titles above it."""
_OTHER_WHITESPACE = re.compile(r"[^\S \t\n]")
_WORD = re.compile(r"[^\W\d_]{2,}")


class _MovingAiHeader(NamedTuple):
    shape: tuple[int, int]
    last_line_number: int


class GridMap(NamedTuple):
    cells: IntArray
    """`FLOOR`, `WALL`, `HOLE` or `MARK`, of shape (row, column)."""
    entry_rewards: FloatArray
    """The reward for entering each cell, of shape (row, column). NaN means the default move reward."""
    starts: IntArray
    """The row and column of each start, of shape (start, 2)."""
    goals: IntArray
    """The row and column of each goal, of shape (goal, 2)."""


def parse_map(text: str, name: str, legend_entries: Mapping[str, str | float] | None = None) -> GridMap:
    """Parse the map in `text`. `legend_entries` is `world.legend`."""
    lines = _split_lines(text)
    first_lines = _get_first_lines(lines)
    _reject_scenario_file(first_lines, name)
    header = _find_moving_ai_header(first_lines, text, name)
    legend = Legend(legend_entries or {}, is_moving_ai=header is not None)
    if not legend.has_entry("/"):
        lines = _strip_comments(lines)
    symbol_grid = _read_moving_ai(header, lines, legend, name) if header else _read_rows(lines, legend, name)

    definitions = _resolve_symbols(symbol_grid, legend, name)
    _reject_ambiguous_numbers(symbol_grid, definitions, legend, name)
    cells = np.array([definition.kind for definition in definitions], np.int8)[symbol_grid.codes]
    entry_rewards = np.array([definition.reward for definition in definitions])[symbol_grid.codes]
    starts, goals = np.argwhere(cells == START), np.argwhere(cells == GOAL)
    cells[(cells == START) | (cells == GOAL)] = FLOOR
    return GridMap(cells, entry_rewards, starts, goals)


def is_moving_ai_map(text: str) -> bool:
    """Return whether `text`, a valid map, has the Moving AI format, which cannot mark starts or goals."""
    return _find_moving_ai_header(_get_first_lines(_split_lines(text)), text, "the map") is not None


def _split_lines(text: str) -> list[MapLine]:
    text = _OTHER_WHITESPACE.sub(" ", "\n".join(text.removeprefix("\N{BYTE ORDER MARK}").splitlines()))
    return [MapLine(number, line) for number, line in enumerate(text.splitlines(), start=1)]


def _get_first_lines(lines: list[MapLine]) -> list[MapLine]:
    return _strip_comments(list(itertools.islice((line for line in lines if not line.is_blank), MAX_HEADER_LINES)))


def _strip_comments(lines: list[MapLine]) -> list[MapLine]:
    """Remove `//` comments and Markdown code fences from `lines`."""
    uncommented = (line for line in lines if not line.text.lstrip().startswith(("//", "```")))
    return [MapLine(line.number, line.text.partition("//")[0]) for line in uncommented]


def _reject_scenario_file(first_lines: list[MapLine], name: str) -> None:
    """Raise an `InputError` if `first_lines` are from a Moving AI scenario file.

    Its rows have a bucket, a map, the width and height, the x and y of a start and of a goal, and a path length.
    """
    for line in first_lines:
        if row := _SCENARIO_ROW.fullmatch(line.text.strip()):
            start_x, start_y, goal_x, goal_y = re.findall(r"[0-9]+", row[2])[2:]
            raise InputError(
                f"{name} is a Moving AI scenario file, which lists starts and goals. Give its map, {row[1]}, as the "
                f"world. For the scenario on line {line.number}, set world.start = [{start_y}, {start_x}] and "
                f"world.goals = [{{ at = [{goal_y}, {goal_x}] }}]: its x is the column, and its y the row."
            )
    if name.lower().endswith(".scen") and first_lines and first_lines[0].text.lower().startswith("version"):
        raise InputError(f"{name} is a Moving AI scenario file, which lists starts and goals. Give its map instead.")


def _find_moving_ai_header(first_lines: list[MapLine], text: str, name: str) -> _MovingAiHeader | None:
    """Return the header of Sturtevant's (2012) format, or None. It has the lines `type`, `height`, `width`, `map`."""
    size: dict[str, int] = {}
    last_line_number, has_type = 0, False
    for line in first_lines:
        if match := _HEADER_LINE.fullmatch(line.text.strip(' \t,;"')):
            last_line_number, has_type = line.number, has_type or bool(match["type"])
            size |= {match["side"].lower(): int(match["length"])} if match["side"] else {}
    # With no `type`, lines such as "height 5" may be the titles of a map with the default symbols.
    has_map_line = any(line.text.strip().lower() == "map" for line in first_lines)
    if len(size) == 2 and (has_type or "@" in text or (has_map_line and "#" not in text)):
        return _MovingAiHeader((size["height"], size["width"]), last_line_number)
    if has_map_line and (has_type or "@" in text):
        missing = " and no ".join(f"'{dimension} N'" for dimension in ("height", "width") if dimension not in size)
        raise InputError(f"{name} is a Moving AI map whose header has no {missing}. Add that above the line 'map'.")
    return None


def _read_moving_ai(header: _MovingAiHeader, lines: list[MapLine], legend: Legend, name: str) -> SymbolGrid:
    height, width = header.shape
    check_map_size(height, width, name)
    stripped = (MapLine(line.number, line.text.strip()) for line in lines if line.number > header.last_line_number)
    rows = [line for line in stripped if not line.is_blank]
    for row in rows:
        if len(row.text) != width:
            raise InputError(
                f"{name}, line {row.number}: {len(row.text)} cells, but the Moving AI header gives width {width}. "
                "Correct one or the other."
            )
    if len(rows) != height or not rows:
        raise InputError(
            f"{name}: the size is given as {height},{width} in the Moving AI header, but the map has {len(rows)} rows. "
            "Correct one or the other."
        )
    return read_symbol_grid(rows, legend, name, is_packed=True)


def _read_rows(lines: list[MapLine], legend: Legend, name: str) -> SymbolGrid:
    """Tokenize a map that may begin with titles, followed by an optional size line `rows,columns`."""
    nonblank_lines = [line for line in lines if not line.is_blank]
    _require_rows(nonblank_lines, name)
    # If every line looks like a title, the lines are rows of unknown symbols.
    first_row = next((row for row, line in enumerate(nonblank_lines) if not _is_title_like(line, legend)), 0)
    titles = nonblank_lines[:first_row]
    if titles:
        lines = [line for line in lines if line.number > titles[-1].number]

    symbol_grid = _read_after_size_line(nonblank_lines[first_row], lines, legend, name) or read_symbol_grid(
        lines, legend, name
    )
    symbol_grid = _resolve_blank_lines(symbol_grid, legend, name)
    for title in titles:
        if count_cells(title.text, symbol_grid) == symbol_grid.codes.shape[1]:
            raise InputError(
                f"{name}, line {title.number} could be a title, or a row of unknown cells. Begin a title with //, "
                "or name the symbols in world.legend."
            )
    return symbol_grid


def _require_rows(lines: list[MapLine], name: str) -> None:
    if not lines:
        raise InputError(f"{name} holds no map. {SYMBOL_HINT}.")


def _is_title_like(line: MapLine, legend: Legend) -> bool:
    """Return whether the words of `line` have at least two letters that are not cells. A single one may be a typo."""
    letters = {letter for word in _WORD.findall(line.text) if not legend.is_valid_symbol(word) for letter in word}
    return sum(not legend.is_valid_symbol(letter) for letter in letters) >= 2


def _read_after_size_line(first_line: MapLine, lines: list[MapLine], legend: Legend, name: str) -> SymbolGrid | None:
    """Return the grid below `first_line` if that line is its size, and otherwise None."""
    size = _SIZE_LINE.fullmatch(first_line.text)
    following_lines = [line for line in lines if line.number > first_line.number] if size else []
    if size is None or all(line.is_blank for line in following_lines):
        return None
    symbol_grid = read_symbol_grid(following_lines, legend, name)
    shape = int(size[1]), int(size[3])
    may_be_row = symbol_grid.is_separated and symbol_grid.codes.shape[1] in (2, first_line.text.count(size[2]) + 1)
    symbol_grid = _resolve_blank_lines(symbol_grid, legend, name)
    if may_be_row and (size[2] != "," or symbol_grid.codes.shape != shape or legend.has_entry(size[1])):
        return None
    if symbol_grid.codes.shape != shape:
        raise _make_size_error(f"{name}, line {first_line.number}", shape, symbol_grid)
    return symbol_grid


def _make_size_error(location: str, shape: tuple[int, int], symbol_grid: SymbolGrid) -> InputError:
    row_count, column_count = symbol_grid.codes.shape
    return InputError(
        f"{location}: the size is given as {shape[0]},{shape[1]}, "
        f"but the map has {row_count} rows and {column_count} columns. Correct one or the other."
    )


def _resolve_blank_lines(symbol_grid: SymbolGrid, legend: Legend, name: str) -> SymbolGrid:
    """Keep entirely blank rows and columns as floor, or remove them. Raise an `InputError` if both are plausible."""
    if BLANK not in symbol_grid.symbols or legend.has_entry(BLANK):
        return symbol_grid
    is_blank = symbol_grid.codes == symbol_grid.symbols.index(BLANK)
    rows = np.flatnonzero(~is_blank.all(axis=1))
    columns = np.flatnonzero(~is_blank.all(axis=0) | (not symbol_grid.is_separated))
    if (len(rows), len(columns)) == is_blank.shape:
        return symbol_grid
    _require_rows([symbol_grid.lines[row] for row in rows], name)

    has_blank_cells = is_blank[np.ix_(rows, columns)].any()
    has_floor_symbol = any(legend.is_floor(symbol) for symbol in symbol_grid.symbols if symbol != BLANK)
    if has_floor_symbol and not has_blank_cells:
        return _select_subgrid(symbol_grid, rows, columns)

    # Blank cells may be floor. A blank margin outside a wall is unreachable, so it is not ambiguous.
    top, bottom, left, right = rows[0], rows[-1] + 1, columns[0], columns[-1] + 1
    definitions = [
        legend.resolve_symbol(symbol, symbol_grid.is_separated, symbol_grid.symbols) for symbol in symbol_grid.symbols
    ]
    is_wall = np.array([definition is not None and definition.kind == WALL for definition in definitions])
    walls = is_wall[symbol_grid.codes[top:bottom, left:right]]
    has_numbers = any(parse_number(symbol) is not None for symbol in symbol_grid.symbols)
    has_gaps = (len(rows), len(columns)) != walls.shape
    ambiguities = {
        "a row or column": has_gaps and has_numbers and not has_blank_cells,
        "its first row": top > 0 and not walls[0].all(),
        "its last row": bottom < is_blank.shape[0] and not walls[-1].all(),
        "its first column": left > 0 and not walls[:, 0].all(),
        "its last column": right < is_blank.shape[1] and not walls[:, -1].all(),
    }
    for description, is_ambiguous in ambiguities.items():
        if is_ambiguous:
            raise InputError(
                f"{name}: {description} is blank, so it could be floor or spacing. For floor, give world.legend = "
                '{ " " = "floor" }. Otherwise remove it.'
            )
    return _select_subgrid(symbol_grid, np.arange(top, bottom), np.arange(left, right))


def _select_subgrid(symbol_grid: SymbolGrid, rows: IntArray, columns: IntArray) -> SymbolGrid:
    return symbol_grid._replace(
        codes=symbol_grid.codes[np.ix_(rows, columns)], lines=[symbol_grid.lines[row] for row in rows]
    )


def _resolve_symbols(symbol_grid: SymbolGrid, legend: Legend, name: str) -> list[CellDefinition]:
    """Return the definition of each of `symbol_grid.symbols`. An unknown symbol raises an `InputError`."""
    map_symbols = set(symbol_grid.symbols)
    definitions = []
    for symbol in symbol_grid.symbols:
        definition = legend.resolve_symbol(symbol, symbol_grid.is_separated, map_symbols)
        if definition is None and legend.is_moving_ai:
            raise InputError(
                f"{_format_symbol_location(symbol_grid, symbol, name)}: unknown cell {symbol!r}. "
                "A Moving AI map has . G and S for floor, and @ O T and W for walls. "
                "Name any other symbol in world.legend."
            )
        if definition is None and symbol in DIGITS and not map_symbols & set("#%WXwx"):
            raise _make_ambiguous_digit_error(symbol_grid, symbol, name)
        if definition is None:
            raise InputError(
                f"{_format_symbol_location(symbol_grid, symbol, name)}: unknown cell {symbol[:20]!r}. "
                f"{SYMBOL_HINT}, or name it in world.legend. Begin a title or a note with //."
            )
        definitions.append(definition)
    return definitions


def _reject_ambiguous_numbers(
    symbol_grid: SymbolGrid, definitions: list[CellDefinition], legend: Legend, name: str
) -> None:
    """Raise an `InputError` if numbers may be an occupancy grid, row or column labels, or have thousands separators."""
    walls = [
        symbol for symbol, definition in zip(symbol_grid.symbols, definitions, strict=True) if definition.kind == WALL
    ]
    walls_are_numbers = all(parse_number(wall) is not None for wall in walls)
    for symbol in symbol_grid.symbols:
        if (number := parse_number(symbol)) is None or legend.has_entry(symbol):
            continue
        is_occupancy = number in (0, 1) and symbol[0] in DIGITS
        if (len(symbol) == 1 and not walls) or (is_occupancy and walls_are_numbers):
            raise _make_ambiguous_digit_error(symbol_grid, symbol, name)
        if re.fullmatch(r"[-+−]?[1-9][0-9]{0,2},[0-9]{3}", symbol):
            raise InputError(
                f"{_format_symbol_location(symbol_grid, symbol, name)}: the comma in {symbol} could mark decimals "
                f"or thousands. Write {symbol.replace(',', '.')} or {symbol.replace(',', '')}."
            )

    for dimension, codes in {"row": symbol_grid.codes[0], "column": symbol_grid.codes[:, 0]}.items():
        labels = [symbol_grid.symbols[code] for code in codes[1:]]
        is_consecutive = any(labels == [str(first + step) for step in range(len(labels))] for first in (0, 1, 2))
        is_long = len(labels) >= (2 if symbol_grid.symbols[codes[0]] == BLANK else 3)
        if is_consecutive and is_long and not all(map(legend.has_entry, labels[:3])):
            raise InputError(
                f"{name}: its first {dimension} counts up, so it could be a header or cells. Remove a header. "
                'For cells, give world.legend = { digits = "reward" } or { digits = "mark" }.'
            )


def _make_ambiguous_digit_error(symbol_grid: SymbolGrid, symbol: str, name: str) -> InputError:
    return InputError(
        f"{_format_symbol_location(symbol_grid, symbol, name)}: in a map with no wall symbol such as #, "
        f"the {symbol} could be a wall, floor, a reward or a mark. Say which with world.legend, such as "
        '{ "1" = "wall", "0" = "floor" }, { digits = "reward" } or { digits = "mark" }.'
    )


def _format_symbol_location(symbol_grid: SymbolGrid, symbol: str, name: str) -> str:
    """Return the file, line and column of the first occurrence of `symbol`."""
    row, column = np.argwhere(symbol_grid.codes == symbol_grid.symbols.index(symbol))[0]
    line = symbol_grid.lines[row]
    position = 0
    for code in symbol_grid.codes[row, :column]:
        position = line.text.find(symbol_grid.symbols[code], position) + len(symbol_grid.symbols[code])
    return f"{name}, line {line.number}, column {line.text.find(symbol, position) + 1}"
