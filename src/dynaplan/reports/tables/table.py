"""A report table, and its formatting as display text, CSV and LaTeX."""

import csv
import io
from typing import Any, NamedTuple

from dynaplan.analysis.formatting import format_estimate, format_number
from dynaplan.analysis.statistics import Estimate
from dynaplan.reports.tables.latex import format_latex_table

MAX_ROW_COUNT = 200


class ReportTable(NamedTuple):
    name: str
    caption: str
    columns: list[str]
    rows: list[list[Any]]

    def format_cells(self) -> list[list[str]]:
        return [[_format_cell(cell) for cell in row] for row in self.rows]

    def format_csv(self, escape_formulas: bool = True) -> str:
        """Return the table as CSV, with three columns for an estimate and an empty cell for NaN.

        With `escape_formulas`, text that a spreadsheet would run as a formula gets an apostrophe, also in the header.
        """
        has_estimates = [
            any(isinstance(row[index], Estimate) for row in self.rows) for index in range(len(self.columns))
        ]
        header = [
            (name, f"{name} low", f"{name} high") if is_split else name
            for name, is_split in zip(self.columns, has_estimates, strict=True)
        ]
        writer = csv.writer(buffer := io.StringIO())
        for row in [header, *self.rows]:
            cells = (
                part
                for cell, is_split in zip(row, has_estimates, strict=True)
                for part in ((cell or [None] * 3) if is_split else [cell])
            )
            writer.writerow(_format_csv_cell(cell, escape_formulas) for cell in cells)
        return buffer.getvalue()

    def format_latex(self) -> str:
        return format_latex_table(
            self.columns, self.format_cells(), [self.is_numeric(index) for index in range(len(self.columns))]
        )

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], int | float | Estimate) for row in self.rows)


def make_table(name: str, caption: str, rows: list[dict[str, Any]]) -> ReportTable:
    """Return a table of `rows`, omitting the columns in which every cell is None or empty."""
    columns = [
        column
        for column in dict.fromkeys(key for row in rows for key in row)
        if any(row.get(column) not in (None, "") for row in rows)
    ]
    return ReportTable(name, caption, columns, [[row.get(column) for column in columns] for row in rows])


def escape_column_name(label: str, index_column: str) -> str:
    """Return the column name of an agent's `label`, which must not overwrite the table's `index_column`."""
    return f"{label} (agent)" if label == index_column else label


def _format_csv_cell(cell: Any, escape_formulas: bool) -> Any:
    if not isinstance(cell, str):
        return "" if cell != cell else cell
    # Spreadsheets may trim leading whitespace on import, which exposes the character after it.
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if escape_formulas and is_formula else cell


def _format_cell(cell: Any) -> str:
    if isinstance(cell, Estimate):
        return format_estimate(cell)
    return "" if cell is None else format_number(cell) if isinstance(cell, float) else str(cell)
