"""The mapping from map symbols to cell kinds and rewards."""

import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dynaplan.worlds.finite.mdp import FLOOR, HOLE, MARK, WALL

START, GOAL = 4, 5
"""Cell kinds that exist only during parsing, and then become `FLOOR`."""
BLANK = ""
"""The symbol of an empty cell, and of a space in the packed dialect."""
DIGITS = "0123456789"
SYMBOL_HINT = "Use # for a wall, . for floor, S for a start, G for a goal, H for a hole and o for a subgoal"

_KIND_BY_NAME = {"floor": FLOOR, "wall": WALL, "hole": HOLE, "mark": MARK, "start": START, "goal": GOAL}
_DEFAULT_SYMBOLS = {FLOOR: ".-f", WALL: "#%wx", HOLE: "*hl", MARK: "o123456789", START: "sa", GOAL: "g"}
_MOVING_AI_SYMBOLS = {FLOOR: ".gs", WALL: "@otw"}
_NUMBER_PATTERN = re.compile(r"[-+−]?([0-9]{1,20}([.,][0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class CellDefinition(NamedTuple):
    kind: int
    reward: float = math.nan
    """The reward for entering the cell, or NaN for the default move reward."""


def parse_number(symbol: str) -> float | None:
    """Parse `symbol` as a number with a decimal point or a decimal comma. Return None if it is not one."""
    if not _NUMBER_PATTERN.fullmatch(symbol):
        return None
    return float(symbol.replace(",", ".").replace("−", "-"))


class Legend:
    """The `entries` of `world.legend`, overriding the default symbols or, if `is_moving_ai`, those of Moving AI."""

    def __init__(self, entries: Mapping[str, str | float], is_moving_ai: bool = False) -> None:
        self.is_moving_ai = is_moving_ai
        default_symbols = _MOVING_AI_SYMBOLS if is_moving_ai else _DEFAULT_SYMBOLS
        self._default_kinds = {
            symbol: kind for kind, symbols in default_symbols.items() for symbol in symbols + symbols.upper()
        }
        self._default_kinds[BLANK] = FLOOR
        self._user_entries = dict.fromkeys(DIGITS, entries["digits"]) if "digits" in entries else {}
        self._user_entries |= {
            symbol.strip(): definition for symbol, definition in entries.items() if symbol != "digits"
        }
        # The entry "1" also matches "1.0", which spreadsheets and NumPy write.
        self._symbol_by_number = {
            parse_number(symbol): symbol for symbol in self._user_entries if parse_number(symbol) is not None
        }

    def has_entry(self, symbol: str) -> bool:
        """Return whether `world.legend` defines `symbol`."""
        return symbol in self._user_entries or parse_number(symbol) in self._symbol_by_number

    def is_valid_symbol(self, symbol: str) -> bool:
        """Return whether `symbol` denotes a cell, in upper or lower case."""
        return self.resolve_symbol(symbol, is_separated=True) is not None

    def is_floor(self, symbol: str) -> bool:
        """Return whether `symbol` denotes floor with the default move reward."""
        definition = self.resolve_symbol(symbol, is_separated=True)
        return definition is not None and definition.kind == FLOOR and math.isnan(definition.reward)

    def resolve_symbol(
        self, symbol: str, is_separated: bool, map_symbols: Collection[str] = ()
    ) -> CellDefinition | None:
        """Return the definition of `symbol`, or None if it is unknown.

        If `is_separated`, numbers are rewards. A legend entry also matches the opposite letter case, unless the entry
        itself occurs in `map_symbols`.
        """
        number = parse_number(symbol)
        entry = self._user_entries.get(symbol)
        if entry is None and number in self._symbol_by_number:
            entry = self._user_entries[self._symbol_by_number[number]]
        if entry is None and symbol.swapcase() not in map_symbols:
            entry = self._user_entries.get(symbol.swapcase())

        if number is not None and (entry == "reward" or (entry is None and is_separated)):
            return CellDefinition(FLOOR, number)
        if entry is None:
            return CellDefinition(self._default_kinds[symbol]) if symbol in self._default_kinds else None
        if isinstance(entry, str):
            return CellDefinition(_KIND_BY_NAME[entry]) if entry in _KIND_BY_NAME else None
        return CellDefinition(FLOOR, entry)
