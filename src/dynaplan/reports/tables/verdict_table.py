"""The table of verdicts, as the command line shows it and as data."""

from collections.abc import Sequence
from typing import get_args

from dynaplan.analysis.verdicts.effects import Measure
from dynaplan.analysis.verdicts.rows import VerdictRow
from dynaplan.reports.tables.table import ReportTable, make_table


def format_verdict_cells(rows: Sequence[VerdictRow]) -> list[list[str]]:
    """Return the header and the text of each row, without its reason."""
    has_only_ratios = all(row.effect.measure == "ratio" for row in rows if row.effect)
    header = [
        "question: do options help?",
        "verdict",
        "ratio" if has_only_ratios else "ratio or difference",
        "interval",
    ]
    return [
        header,
        *(
            [row.question, row.verdict, *([row.effect.text, row.effect.interval_text] if row.effect else ["", ""])]
            for row in rows
        ),
    ]


def build_verdict_table(rows: Sequence[VerdictRow], name: str = "verdicts") -> ReportTable:
    """Return `rows` for CSV and LaTeX, with one column for each measure that occurs."""
    caption = (
        "Whether options help, with 95% intervals. A ratio is the cost without options over the cost with them, and a "
        "difference is the score with options minus the score without them."
    )

    def make_cells(row: VerdictRow) -> dict[str, object]:
        estimates = {row.effect.measure: row.effect.estimate} if row.effect else {}
        measures = {measure.replace("_", " "): estimates.get(measure) for measure in get_args(Measure)}
        return {"question": row.question, "verdict": row.verdict, **measures, "reason": row.reason}

    return make_table(name, caption, [make_cells(row) for row in rows])
