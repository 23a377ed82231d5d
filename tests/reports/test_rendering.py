"""Tests that a second rendering process does not change the figures, and that its failures are logged."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import run_experiment

from dynaplan.experiments.execution.workers.pools import run_in_background
from dynaplan.reports import rendering
from dynaplan.reports.plot_context import PlotContext

EXPERIMENT = {"seeds": 2, "steps": 50, "world": {"source": "four-rooms"}, "agents": {"dyna": {}}}


@pytest.mark.parametrize(("fault", "expected_renderer"), [("", b"worker"), ("fails", b"main"), ("new runs", b"main")])
def test_executor_renders_last_figure_unless_it_fails_or_is_stale(monkeypatch, caplog, fault, expected_renderer):
    context, worker_started = PlotContext(run_experiment(EXPERIMENT).reader), threading.Event()
    if fault == "new runs":
        run_experiment(EXPERIMENT, seeds=3)

    def render_stub(context, name):
        if threading.current_thread() is threading.main_thread():
            worker_started.wait(0.3 if fault == "new runs" else 60)
            return {name: b"main"}
        worker_started.set()
        assert fault != "fails"
        return {name: b"worker"}

    monkeypatch.setattr(rendering, "render_figure", render_stub)
    with ThreadPoolExecutor(1) as executor:
        files_by_name = rendering.render_figures(context, ["curves", "scores", "values"], executor)
    assert list(files_by_name) == ["curves", "scores", "values"]
    assert files_by_name["values"] == {"values": expected_renderer}
    assert ("Drawing figures failed" in caplog.text) == (fault == "fails")


def test_run_in_background_logs_an_exception(caplog):
    with run_in_background(functools.partial(int, "x"), "Parsing") as executor:
        executor.submit(int).result()  # the single worker runs tasks in order
    assert "Parsing failed in a background process" in caplog.text
    assert "ValueError" in caplog.text
