"""Custom search control. The hand-computed cases use the corridor S . . G, with γ = 0.9."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import (
    LEFT,
    REPOSITORY_ROOT,
    RIGHT,
    UP,
    assert_same_rows,
    make_corridor_env,
    make_run_config,
    run_experiment,
    run_to_completion,
)
from numba import njit

import dynaplan
from dynaplan import InputError, Option, SearchView, Transition, make_agent
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.experiments.storage import array_files
from dynaplan.tabular.adapter.driver import CompiledDriver
from dynaplan.tabular.dyna.custom_search.view_handles import VIEW_METHODS

OPTION_TO_STATE_2 = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: state >= 2)


def learn_path_to_goal(agent):
    for state, reward, discount in [(0, -1, 0.9), (1, -1, 0.9), (2, 10, 0)]:
        agent.learn(Transition(state, RIGHT, reward, discount, state + 1))
    return agent


@njit
def select_predecessor_or_random(view):
    """A search control that uses notes, sampling and options.

    It indexes out of range if the value of state 2 is 11 or 13, so that the error tests need no further compilation.
    """
    state, _ = view.last_chosen()
    view.set_note(state, view.note(state) + 1)
    if view.best_value(2) == 11:
        return view.state_count(), 0
    if view.best_value(2) == 13:
        return np.arange(2)[view.state_count()], 0
    if view.note(state) % 3 == 0:
        state = view.random_state()
        return state, view.random_choice(state)
    return view.random_predecessor(state)


def test_selected_choice_is_backed_up():
    def select_predecessor(view):
        return view.random_predecessor(view.last_chosen()[0])

    agent = learn_path_to_goal(
        make_agent("dyna", make_corridor_env(), search_control=select_predecessor, planning_steps=2)
    )
    assert [agent.values(state)[RIGHT] for state in range(3)] == pytest.approx([-1 + 0.9 * 8, 8, 10])
    assert agent.get_counters()["backups"] == 3  # state 0 has no predecessor


def test_view_methods_return_model_predictions_and_values():
    observed = {}

    def record_view(view):
        if view.real_step() == (2, RIGHT, 3):
            observed["sizes"] = view.state_count(), view.action_count(), view.choice_count()
            observed["options"] = view.option(1, 4), view.option(1, UP), view.option(2, 4)
            observed["values"] = view.value(1, RIGHT), view.value(2, 4), view.best_value(2), view.value(-1, -1)
            observed["errors"] = view.td_error(1, RIGHT), view.td_error(1, 4), view.td_error(1, UP)
            observed["next"] = (
                view.sample_next_state(0, RIGHT),
                view.sample_next_state(1, 4),
                view.sample_next_state(2, 3),
            )
            observed["counts"] = view.visits(1), view.visits(3), view.staleness(0, RIGHT)
            observed["can"] = view.can_back_up(1, 4), view.can_back_up(1, UP)
            observed["drawn"] = {view.random_state() for _ in range(50)}, {view.random_choice(1) for _ in range(50)}
        return -1, -1

    learn_path_to_goal(
        make_agent(
            "dyna-options", make_corridor_env(), [OPTION_TO_STATE_2], search_control=record_view, planning_steps=1
        )
    )
    assert observed == {
        "sizes": (4, 4, 5),
        "options": (0, -1, -1),
        "values": (-1, -math.inf, 10, -math.inf),
        "errors": (9, 8, 0),
        "next": (1, 2, -1),
        "counts": (1, 0, 2),
        "can": (True, False),
        "drawn": ({0, 1, 2}, {RIGHT, 4}),
    }


@pytest.mark.parametrize("selection", [(3, RIGHT), (1, UP), (1, 4), (0, RIGHT), (-1, RIGHT), (1, -1)], ids=str)
def test_unvisited_untried_unplanned_masked_and_missing_choices_are_skipped(selection):
    options = {"options": [OPTION_TO_STATE_2], "option_learning": "intra-option"}
    agent = make_agent("dyna", make_corridor_env(), search_control=lambda view: selection, **options)
    agent.act(0, np.arange(4) == LEFT)
    assert learn_path_to_goal(agent).get_counters()["backups"] == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda view: (4, 0), "a state that is out of range"),
        (lambda view: (-2, 0), "a state that is out of range"),
        (lambda view: (0, 4), "a choice that is out of range"),
        (lambda view: view.value(10**9, 0), "a state that is out of range"),
        (lambda view: (0, 0.5), "must return .state, choice."),
        (lambda view: None, "must return .state, choice."),
    ],
)
def test_invalid_selection_raises_input_error(function, message):
    with pytest.raises(InputError, match=message):
        learn_path_to_goal(make_agent("dyna", make_corridor_env(), search_control=function))


@pytest.mark.parametrize(("reward", "error"), [(11, InputError), (13, IndexError)])
def test_numba_search_control_is_bounds_checked(reward, error):
    agent = make_agent("dyna", make_corridor_env(), search_control=select_predecessor_or_random)
    with pytest.raises(error, match="out of"):
        agent.learn(Transition(2, RIGHT, reward, 0, 3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (njit(lambda view: 0), "must return .state, choice."),
        (njit(lambda view: view.dyna_state), "Unknown attribute 'dyna_state'"),
        ("uniformly", "Did you mean 'uniform'"),
        ("no_such_module:choose", "cannot be imported"),
        ("math:pi", "is not a function"),
        (lambda: (0, 0), "one argument"),
    ],
)
def test_invalid_search_control_raises_in_make_agent(function, message):
    with pytest.raises(InputError, match=message):
        make_agent("dyna", make_corridor_env(), search_control=function)


def test_compiled_resumed_and_python_runs_give_the_same_rows():
    def make_config(function):
        return make_run_config("four-rooms", {"kind": "dyna-options", "search_control": function}, steps=600)

    compiled_config = make_config(select_predecessor_or_random)
    run = Run(compiled_config, 0, {})
    assert isinstance(run.driver, CompiledDriver)
    while not run.finished:
        run.driver.segment_steps = 250
        run.advance()
        checkpoint, run = array_files.encode_arrays(run.save()), Run(compiled_config, 0, {})
        run.restore(safetensors.numpy.load(checkpoint))
    python_run = run_to_completion(Run(make_config(select_predecessor_or_random.py_func), 0, {}))
    assert run.make_row()["backups"] > 3000
    assert_same_rows(run, python_run)
    np.testing.assert_array_equal(run.agent.dyna_state.values, python_run.agent.dyna_state.values)


def test_edited_function_invalidates_run_and_loading_requires_allow_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("e.toml").write_text(
        'seeds = 1\nsteps = 20\n[world]\nlayout = "S..G"\n[agents.dyna]\nsearch_control = "own_search:choose"\n'
    )
    for selection, backups in [("-1, -1", 0), ("view.last_chosen()", 100)]:
        Path("own_search.py").write_text(f"def choose(view):\n    return {selection}\n")
        assert run_experiment("e.toml").reader.index["backups"].max() == backups
    with pytest.raises(InputError, match="would import 'own_search:choose'"):
        dynaplan.load("out").agent("dyna")
    assert dynaplan.load("out", allow_imports=True).agent("dyna").get_counters()["backups"] == 100


def test_example_search_control_outscores_uniform_planning():
    search_controls = ["uniform", "search_control:select_largest_error"]
    example = REPOSITORY_ROOT / "examples/search-control.toml"
    uniform, custom = run_experiment(example, set={"agents.dyna.vary.search_control": search_controls}).summary()[
        "score"
    ]
    assert custom > 1.1 * uniform


def test_every_view_method_is_documented():
    page = (REPOSITORY_ROOT / "docs/own-agent.md").read_text()
    assert [name for name in VIEW_METHODS if f"`{name}(" not in page or not getattr(SearchView, name).__doc__] == []
