"""Exploration with options and repeated actions, and covering eigenoptions."""

import itertools

import numpy as np
import pytest
from helpers import (
    LEFT,
    RIGHT,
    assert_same_rows,
    collect_rows,
    make_corridor_env,
    make_run_config,
    run_to_completion,
    train_agent,
)
from scipy import sparse

from dynaplan import InputError, Option, make_agent
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.subgoals.successor_representation import compute_novelty
from dynaplan.tabular.options.eigenoptions import build_eigenoption
from dynaplan.worlds.loading import load_world

OPTION_TO_STATE_2 = Option(lambda state: state < 2, lambda state: RIGHT, lambda state: state >= 2)
COVERING_AGENT = {"kind": "q-learning", "exploration": "options", "options": {"source": "covering-eigen"}}
EMPTY_ROOMS = {"source": "four-rooms", "slip": 0, "episode_limit": 100, "only_listed_goals": True, "goals": []}


def make_exploring_agent(kind="q-learning", **settings):
    return make_agent(kind, make_corridor_env(), [OPTION_TO_STATE_2], exploration="options", **settings)


def test_epsilon_draws_option_with_option_probability():
    agent = make_exploring_agent(epsilon=0.5, option_probability=0.2)
    for _ in range(4000):
        agent.observe(0, agent.act(0), 0, 0, terminated=False, truncated=True)
    assert agent.get_counters()["option_uses"] == pytest.approx(4000 * 0.5 * 0.2, abs=60)


@pytest.mark.parametrize("kind", ["q-learning", "dyna", "dyno", "intra-option-q-learning"])
def test_drawn_option_runs_to_termination_against_greedy_action(kind):
    agent = make_exploring_agent(kind, epsilon=0.2, option_probability=1)
    agent.observe(1, LEFT, 100, 0, terminated=True)
    drawn_count = 0
    for _ in range(100):
        action = agent.act(0)
        if agent.dyna_state.status["is_exploring"]:
            drawn_count += 1
            agent.observe(0, action, 0, 1, terminated=False)
            assert (action, agent.act(1)) == (RIGHT, RIGHT)
            agent.observe(1, RIGHT, 0, 2, terminated=False)
            assert agent.dyna_state.status["running_option"] == -1
    assert drawn_count > 5


def test_option_that_only_explores_has_no_value_and_is_never_greedy():
    agent = make_exploring_agent(step_size=1, initial_value=5)
    for action in range(4):
        agent.observe(0, action, -action, 0, terminated=True)
    assert agent.values(0).tolist() == [0, -1, -2, -3, -np.inf]
    assert agent.greedy(0) == (0, -1)


def test_smdp_learns_value_of_drawn_option():
    agent = make_exploring_agent("smdp-q-learning", epsilon=1, option_probability=1, step_size=1)
    agent.observe(0, agent.act(0), -1, 1, terminated=False)
    agent.observe(1, agent.act(1), -2, 2, terminated=False)
    assert agent.values(0)[-1] == pytest.approx(-1 - 0.9 * 2)


def test_repeat_counts_follow_zeta_distribution():
    agent = make_agent("q-learning", make_corridor_env(), exploration="repeated-actions", epsilon=1)
    counts = []
    for _ in range(3000):
        first_action = action = agent.act(0)
        for count in itertools.count(1):
            assert action == first_action
            agent.observe(0, action, 0, 0, terminated=False, truncated=count == 4)
            if agent.dyna_state.status["running_option"] == -1:
                break
            action = agent.act(0)
        counts.append(count)
    expected = 6 / np.pi**2 / np.array([1, 4, 9])
    np.testing.assert_allclose(np.bincount(counts)[1:] / 3000, [*expected, 1 - expected.sum()], atol=0.025)


@pytest.mark.parametrize("kind", ["q-learning", "dyna"])
def test_exploring_with_empty_option_set_matches_random_actions(kind):
    agent = {"kind": kind, "exploration": "options", "options": {"source": "none"}}
    assert_same_rows(train_agent("four-rooms", agent, steps=2000), train_agent("four-rooms", kind, steps=2000))


@pytest.mark.parametrize("seed", range(3))
def test_novelty_is_negated_top_eigenvector_of_symmetrised_successor_representation(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 9, (12, 12)) * (rng.random((12, 12)) < 0.4)
    visits = counts.sum(axis=1) + rng.integers(0, 3, 12)
    successor_representation = np.linalg.inv(np.eye(12) - 0.99 * counts / (visits[:, None] + 1))
    expected = np.abs(np.linalg.eigh(successor_representation + successor_representation.T)[1][:, -1])
    np.testing.assert_allclose(compute_novelty(sparse.csr_array(counts), visits), -expected / expected.max(), atol=1e-6)


@pytest.mark.parametrize(
    ("gamma", "expected_actions"), [(0.9, [None, RIGHT, RIGHT, RIGHT, None]), (0.2, [None, LEFT, RIGHT, RIGHT, None])]
)
def test_eigenoption_ascends_until_no_gain_is_left(gamma, expected_actions):
    # From state 1, the left peak gains 0.33, and the right one −0.1 + γ × 0.1 + γ² × 0.45.
    # From state 0 that route costs 0.33 first, and from state 2 the left one gains 0.1 + γ × 0.33.
    dynamics = load_world({"layout": "S....", "goals": []}).mdp.build_dynamics()
    slots, _ = build_eigenoption(dynamics, np.arange(5), np.array([-0.27, -0.6, -0.7, -0.6, -0.15]), gamma)
    assert [slot["action"] if slot["can_start"] else None for slot in slots] == expected_actions
    assert slots["stop"].tolist() == [1, 0, 0, 0, 1]


def test_covering_eigenoptions_keep_latest_count_options():
    agent = COVERING_AGENT | {"options": {"source": "covering-eigen", "count": 3}}
    run = train_agent(EMPTY_ROOMS, agent, steps=550)
    assert run.agent.option_names == [f"eigenoption of step {step}" for step in (300, 400, 500)]


@pytest.mark.parametrize(
    ("world", "steps"),
    [(EMPTY_ROOMS, 5000), ({"source": "hanoi", "kwargs": {"discs": 5}, "episode_limit": 200}, 12_000)],
)
def test_covering_eigenoptions_visit_every_state_where_random_actions_do_not(world, steps):
    for agent, expected in [(COVERING_AGENT, True), ({"kind": "q-learning"}, False)]:
        rows = collect_rows(world, agent | {"epsilon": 1}, 2, steps=steps, score="steps-to-coverage")
        assert [row["covered"] for row in rows] == [expected] * 2


@pytest.mark.parametrize(
    "agent",
    [
        COVERING_AGENT | {"epsilon": 0.5},
        COVERING_AGENT | {"kind": "dyna-options", "execution": "interrupting", "search_control": "prioritized"},
        {"kind": "dyna", "exploration": "repeated-actions"},
    ],
)
def test_run_is_identical_after_restore_and_with_python_driver(agent):
    config = make_run_config("random-masked", agent, steps=700, score="steps-to-coverage")
    original, restored = Run(config, 0, {}), Run(config, 0, {})
    original.driver.segment_steps = 130
    for _ in range(4):
        original.advance()
    restored.restore(original.save())
    assert_same_rows(run_to_completion(restored), run_to_completion(original))
    assert_same_rows(run_to_completion(Run(config, 0, {}, compiled=False)), original)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"option_probability": 0.5}, 'option_probability would be ignored: exploration is "actions"'),
        ({"exploration": "options", "execution": "interrupting"}, "execution would be ignored: options serve only"),
    ],
)
def test_ineffective_setting_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        make_run_config("four-rooms", {"kind": "q-learning", **settings}, steps=10)


@pytest.mark.parametrize("kind", ["smdp-q-learning", "intra-option-q-learning"])
def test_model_free_agent_fits_option_policy_to_all_outcomes_and_not_the_last(kind):
    options = {"subgoals": [[0, 3]], "dynamics": "learned"}
    agent = make_agent(kind, make_corridor_env(slip=0.3), options)
    for state in range(3):
        for action, next_state in [(RIGHT, state + 1), (LEFT, max(0, state - 1))] * 9 + [
            (LEFT, state + 1),
            (RIGHT, state),
        ]:
            agent.observe(state, action, -1, next_state, terminated=False)
    agent.refit_options()
    assert agent.dyna_state.options.slots["action"][:3, 0].tolist() == [RIGHT] * 3
