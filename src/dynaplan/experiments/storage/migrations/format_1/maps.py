"""The map parser of format 1. The current parser rejects some of its layouts, and interprets others differently."""

import functools
import re
import textwrap

import numpy as np

from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.migrations import SettingsTables
from dynaplan.worlds.finite.map_files.parser import GridMap, parse_map
from dynaplan.worlds.pinball.board import is_board_layout

_SYMBOL_ALIASES = {".": ".-f ", "#": "#wx", "H": "*hl", "o": "o123456789", "S": "sa", "G": "g"}
_CANONICAL_SYMBOLS = {
    symbol: canonical for canonical, symbols in _SYMBOL_ALIASES.items() for symbol in symbols + symbols.upper()
}
_CELL_PATTERN = re.compile(r'[^\s,;"]+')
_NUMBER_PATTERN = re.compile(r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)", re.ASCII)
_SIZE_LINE_PATTERN = re.compile(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", re.ASCII)
_LEGEND = {"digits": "reward"}


def migrate_settings(settings: SettingsTables) -> SettingsTables:
    """Return `settings` with a layout that parses as it did in format 1. The text changes only if necessary."""
    layout = settings["world"]["layout"]
    if layout is None or is_board_layout(layout) or (migrated_layout := _migrate_layout(layout)) is None:
        return settings
    return settings | {"world": settings["world"] | {"layout": migrated_layout, "legend": _LEGEND}}


def is_same_map(first: GridMap, second: GridMap) -> bool:
    return all(
        np.array_equal(first_field, second_field, equal_nan=True)
        for first_field, second_field in zip(first, second, strict=True)
    )


@functools.lru_cache(maxsize=64)
def _migrate_layout(layout: str) -> str | None:
    """Return `layout` in the unambiguous tab-separated form, or None if it already parses as in format 1."""
    migrated_layout = "".join("\t".join(row) + "\n" for row in _read_cells(layout))
    expected_map = parse_map(migrated_layout, "the stored map", _LEGEND)
    try:
        return None if is_same_map(parse_map(layout, "the stored map"), expected_map) else migrated_layout
    except InputError:
        return migrated_layout


def _read_cells(layout: str) -> list[list[str]]:
    """Parse a `layout` that format 1 accepted into rows of cells, each a canonical symbol or a reward."""
    lines = [line.split("//")[0].rstrip() for line in layout.splitlines()]
    lines = [line for line in lines if _CELL_PATTERN.search(line)]
    if lines and _SIZE_LINE_PATTERN.fullmatch(lines[0]):
        lines = lines[1:]
    sampled_lines = lines[:: 1 + len(lines) // 20]
    if 2 * sum(_is_separated(line[:200]) for line in sampled_lines) > len(sampled_lines):
        rows = [_CELL_PATTERN.findall(line) for line in lines]
        return [
            [cell if _NUMBER_PATTERN.fullmatch(cell) else _CANONICAL_SYMBOLS.get(cell, cell) for cell in row]
            for row in rows
        ]
    packed_rows = textwrap.dedent("\n".join(lines)).split("\n")
    return [[_CANONICAL_SYMBOLS.get(cell, cell) for cell in row] for row in packed_rows]


def _is_separated(line: str) -> bool:
    cells = _CELL_PATTERN.findall(line)
    single_cell_count = sum(len(cell) == 1 or bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)
    return len(cells) > 1 and 2 * single_cell_count > len(cells)
