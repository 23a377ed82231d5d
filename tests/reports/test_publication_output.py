"""Tests of the figures, data frames and LaTeX tables that users include in publications."""

import shutil
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from helpers import run_experiment
from matplotlib import font_manager
from matplotlib.colors import to_hex

from dynaplan import InputError
from dynaplan.reports import fonts
from dynaplan.reports.tables.latex import format_latex_table

VARIED_SETTINGS = {"planning_steps": [1, 2, 5, 10, 20], "epsilon": [0.05, 0.1, 0.3]}
EXPERIMENT = {"seeds": 2, "steps": 4000, "evaluations": 3, "world": {"source": "four-rooms"}}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    agents = {"dyna": {"vary": VARIED_SETTINGS}, "dyna-options": {"vary": VARIED_SETTINGS}, "q-learning": {}}
    return run_experiment(EXPERIMENT | {"agents": agents}, tmp_path_factory.mktemp("paper"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_plot_accepts_labels_and_colors_as_mapping_or_sequence(results):
    agents = ["q-learning", "dyna (planning_steps 1, epsilon 0.1)"]
    for style in (
        {"labels": ["Q", "$1"], "colors": ["red", "blue"]},
        {"labels": dict(zip(agents, ["Q", "$1"], strict=True))},
    ):
        _, first, second = results.plot(
            "curves", agents, **{"colors": {"q-learning": "red", "dyna": "blue"}} | style
        ).lines
        assert [(line.get_label(), to_hex(line.get_color())) for line in (first, second)] == [
            ("Q", "#ff0000"),
            ("$1", "#0000ff"),
        ]
    for invalid_style in (
        {"labels": {"dina": "D"}},
        {"colors": ["red"]},
        {"colors": {"dyna": "reddish"}},
        {"smooth": 0.9},
    ):
        with pytest.raises(InputError):
            results.plot("curves", **invalid_style)


def test_smoothing_is_a_moving_average(results):
    raw, smoothed = (
        results.plot("curves", "q-learning", smooth=window_size).lines[1].get_ydata() for window_size in (1, 3)
    )
    np.testing.assert_allclose(smoothed[1:-1], np.convolve(raw, np.ones(3) / 3, "valid"))
    assert smoothed[0] == pytest.approx(raw[:2].mean())


def test_varied_figure_plots_summary_scores(results):
    ax = results.plot("varied", "dyna", setting="planning_steps")
    line = next(line for line in ax.lines if line.get_label() == "dyna (epsilon 0.3)")
    expected = results.summary().filter(agent="dyna", epsilon=0.3)
    np.testing.assert_allclose(line.get_xydata(), expected.select("planning_steps", "score"))


def test_curves_with_thirty_variants_are_not_clipped_by_legend(results):
    ax = results.plot("curves")
    ax.figure.canvas.draw()
    box = ax.get_window_extent()
    assert box.width > 7 * ax.figure.dpi
    assert box.height > 2.5 * ax.figure.dpi
    assert ax.get_legend().get_window_extent().y0 >= 0
    assert ax.get_ylim()[0] < min(line.get_ydata().min() for line in ax.lines)


def test_backup_and_evaluation_frames_are_in_long_format(results):
    backups = results.backups.filter(agent="dyna", planning_steps=5, epsilon=0.1)
    assert backups.select("seed", "backups").rows() == [(0, 20_000), (1, 20_000)]
    evaluations = results.evaluations.filter(agent="q-learning", seed=1)
    assert evaluations["step"].to_list() == [40, 400, 4000]
    assert evaluations.select(pl.col("greedy_return") < pl.col("best_return")).to_series().all()


def test_fallback_font_is_added_for_missing_characters(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font_manager.findfont("STIXGeneral")])
    assert fonts.find_font_families("a\u2a0f\u29f6") == ["DejaVu Sans", "STIXGeneral"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_table_compiles_standalone_and_included_without_overflow():
    rows = [["[a_b] 50% & {κ} #1 <é> 迷路 ą $", "a long claim " * 12, "−1.5 (−2 to 3)"]] * 30
    Path("table.tex").write_text(format_latex_table(["agent", "claim", "score"], rows, [False, False, True]), "utf-8")
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table} After.\end{document}")
    for name in ("table", "paper"):
        log = subprocess.run(["pdflatex", "-halt-on-error", name], capture_output=True, check=True).stdout
        assert b"Overfull" not in log
        assert Path(f"{name}.pdf").exists()
