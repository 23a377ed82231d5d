"""Tests of the zoom, the shared scales, the colors and the panels of worlds."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import run_experiment
from matplotlib.figure import Figure

from dynaplan import InputError
from dynaplan.analysis.curves import SeedCurves
from dynaplan.reports.figures.scales import Zoom, find_zoom
from dynaplan.reports.style import assign_agent_styles

X = np.arange(1.0, 201)
EXPERIMENT = {"seeds": 3, "steps": 6000, "world": {"layout": "S......G"}}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def make_ramp(length, noise=0.01, optimum=None):
    y = np.minimum(X / length, 1) + np.random.default_rng(length).normal(0, noise, (4, len(X)))
    return SeedCurves(X, y, optimum)


def test_zoom_ends_soon_after_the_last_curve_is_level():
    assert 40 < find_zoom([make_ramp(30), make_ramp(40)]).end < 70
    assert 25 < find_zoom([make_ramp(40, noise=0.1)]).end < 70


def test_zoom_cuts_no_late_change():
    collapsing = make_ramp(20)
    collapsing.y[:, 190:] = 0
    moving_optimum = make_ramp(20, optimum=np.where(X > 150, 2.0, 1.0))
    for curves in (collapsing, moving_optimum, make_ramp(1000), SeedCurves(X, np.ones((2, len(X))))):
        assert find_zoom([curves]) == Zoom()


def test_one_slow_agent_makes_the_axis_logarithmic():
    zoom = find_zoom([make_ramp(10), make_ramp(12), make_ramp(300)])
    assert zoom.is_logarithmic and zoom.end is None and zoom.detail_end < 30


def test_groups_share_zoomed_scales_and_zoom_can_be_disabled():
    agents = {"dyna": {"group": "plans"}, "q-learning": {"group": "does not plan", "epsilon": 0.3}}
    results = run_experiment(EXPERIMENT | {"agents": agents})
    first, second = results.plot("curves")
    assert first.get_ylim() == second.get_ylim() and first.get_xlim()[1] == second.get_xlim()[1] < 3000
    assert results.plot("curves", zoom=False)[0].get_xlim()[1] > 5900
    with pytest.raises(InputError, match="Did you mean 'zoom'"):
        results.plot("curves", zom=False)


def test_each_world_has_a_panel_in_which_an_agent_keeps_its_color():
    vary = {"world": {"move_reward": [-1, -1000]}, "epsilon": [0.1, 0.2]}
    results = run_experiment(EXPERIMENT | {"steps": 500, "agents": {"dyna": {"vary": vary}}})
    small, large = results.plot("curves")
    assert [ax.get_title() for ax in (small, large)] == ["the world (move_reward -1)", "the world (move_reward -1000)"]
    assert large.get_ylim()[1] < small.get_ylim()[0]
    colors = [{line.get_label(): line.get_color() for line in ax.lines[1:]} for ax in (small, large)]
    assert colors[0] == colors[1] and list(colors[0]) == ["dyna (epsilon 0.1)", "dyna (epsilon 0.2)"]
    assert [len(results.plot(name)) for name in ("scores", "world", "varied")] == [2, 2, 3]
    assert len(results.plot("curves", ax=Figure().add_subplot()).lines) == 6


def test_forty_agents_have_distinct_colors():
    styles = assign_agent_styles({f"agent {index}": ("dyna", "ddqn", "q-learning")[index % 3] for index in range(40)})
    assert len({style["color"] for style in styles.values()}) == 40


@pytest.mark.parametrize(("search", "figure"), [("sweep", "sensitivity"), ("vary", "varied")])
def test_plot_of_option_sources_includes_the_baseline(search, figure):
    agents = {"dyna": {}, "dyno": {search: {"options": {"source": ["goals", "random"]}}}}
    results = run_experiment(EXPERIMENT | {"steps": 400, "random_steps": 200, "agents": agents})
    (baseline,) = (line for line in results.plot(figure).lines if line.get_label() == "dyna")
    assert baseline.get_ydata()[0] == pytest.approx(results.summary()["score"][0])
