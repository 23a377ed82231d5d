"""User-defined labels are escaped in every output format."""

import csv
import io
import math

import pytest
from helpers import run_experiment
from matplotlib.figure import Figure

from dynaplan.analysis.statistics import Estimate
from dynaplan.reports.tables.table import ReportTable


@pytest.mark.parametrize("label", ["=A1", "+A1", "-A1", "@A1", "\tA1", "\rA1", " =A1", "\n=A1"])
def test_csv_escapes_formulas_in_header_and_cells(label):
    table = ReportTable("name", "", [label, label], [[label, Estimate(-1.0, -2.0, math.nan)]])
    header, row = csv.reader(io.StringIO(table.format_csv(), newline=""))
    assert header == [f"'{label}", f"'{label}", f"'{label} low", f"'{label} high"]
    assert row == [f"'{label}", "-1.0", "-2.0", ""]
    assert "'" not in table.format_csv(escape_formulas=False)


def test_report_escapes_labels():
    agents = {label: {"kind": "dyna"} for label in ("=<b>$\\x$", "task", "_baseline")}
    agents["varied"] = {"kind": "dyna", "vary": {"planning_steps": [1, 2]}}
    results = run_experiment({"seeds": 2, "steps": 200, "world": {"layout": "...\n...", "tasks": {}}, "agents": agents})
    page = results.report().read_text()
    assert "<b>" not in page
    assert "=&lt;b&gt;" in page
    header, first_row, *_ = csv.reader((results.directory / "tables/task-regret.csv").read_text().splitlines())
    assert {"task", "task (agent)", "'=<b>$\\x$"} <= set(header)
    assert first_row[0].startswith("0")
    assert "\\x" not in (results.directory / "tables/task-regret.tex").read_text()
    legend = results.plot("varied", ax=Figure().add_subplot()).get_legend()
    assert " _baseline" in [text.get_text() for text in legend.get_texts()]
