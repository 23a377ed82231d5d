"""An agent with an empty option set gives the same rows as its ablation, and no setting is silently ignored."""

import numpy as np
import pytest
from helpers import LEFT, RIGHT, make_corridor_env, make_run_config, train_agent

from dynaplan import InputError, Option, make_agent

SEARCH_CONTROLS = ["uniform", "prioritized", "trajectory"]


def discover_nothing(experience, rng):
    return []


def generate_case(seed):
    """Return a random world of at most 30 cells, which is too small for landmarks, and a budget."""
    rng = np.random.default_rng(seed)
    cells = np.full((rng.integers(4, 6), rng.integers(4, 7)), ".")
    cells[1, 1], cells[2, 2] = rng.choice(["#", "H", "."], 2)
    world = {"slip": [0, 0.2][seed % 2]}
    if seed % 3:
        world["tasks"] = {"goals": "anywhere", "starts": "anywhere", "announced": seed % 3 == 1, "every": 2}
    else:
        cells[0, 0], cells[-1, -1], cells[0, -1] = "S", "G", "G"
        world["goals"] = [{"at": [0, cells.shape[1] - 1], "rewards": [0, 20], "every": 30}]
    budget = {"steps": 3000, "random_steps": int(rng.choice([0, 1000]))}
    return world | {"layout": "\n".join(map("".join, cells))}, budget


def assert_matches_ablation(seed, agent, ablation):
    world, budget = generate_case(seed)
    actual, expected = train_agent(world, agent, seed, **budget), train_agent(world, ablation, seed, **budget)
    assert (actual.agent.option_names, actual.agent.get_counters()["option_uses"]) == ([], 0)
    np.testing.assert_equal(actual.make_row(), expected.make_row())


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("source", ["landmarks", discover_nothing])
def test_goal_space_with_empty_option_set_matches_ablation(source, seed):
    agent = {"kind": "goal-space", "planning_steps": 1 + seed % 5}
    assert_matches_ablation(seed, agent | {"options": {"source": source}}, agent | {"options": {"source": "none"}})


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("search_control", SEARCH_CONTROLS)
def test_dyna_options_with_an_empty_option_set_matches_dyna(search_control, seed):
    settings = {"search_control": search_control, "bonus": ["none", "uniform"][seed // 6], "planning_steps": 2}
    options = {"source": ["none", discover_nothing][seed // 2 % 2]}
    assert_matches_ablation(seed, settings | {"kind": "dyna-options", "options": options}, settings | {"kind": "dyna"})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["smdp-q-learning", "intra-option-q-learning"])
def test_option_learning_with_an_empty_option_set_matches_q_learning(kind, seed):
    assert_matches_ablation(seed, {"kind": kind, "options": {"source": discover_nothing}}, "q-learning")


def test_goal_space_without_options_caches_a_route_for_each_recurring_goal():
    tasks = {"goals": [[0, 0], [0, 14], [14, 0], [14, 14]], "starts": "anywhere"}
    world = {"layout": "\n".join(["." * 15] * 15), "tasks": tasks}
    agent = {"kind": "goal-space", "options": {"source": "none"}, "planning_steps": 2}
    lengths = train_agent(world, agent, steps=30_000, random_steps=20_000).make_row()["length"]
    assert lengths[-100:].max() <= 28  # the diameter of the room; a search of its 900 pairs takes 450 steps


def test_unused_landmarks_do_not_change_episodes():
    world = {"layout": "\n".join(["." * 6] * 6), "slip": 0.2, "tasks": {"goals": "anywhere", "starts": "anywhere"}}
    actual, expected = (
        train_agent(world, {"kind": "goal-space", "options": {"source": source}}, steps=6000, random_steps=3000)
        for source in ("landmarks", "none")
    )
    assert actual.agent.option_names
    assert actual.agent.get_counters()["option_uses"] == 0
    np.testing.assert_array_equal(actual.make_row()["length"], expected.make_row()["length"])


@pytest.mark.parametrize("kind", ["goal-space", "dyno", "dyna-options", "smdp-q-learning"])
def test_option_uses_are_counted(kind):
    world = {"layout": "\n".join(["." * 15] * 15), "tasks": {"goals": "anywhere", "starts": "anywhere"}}
    run = train_agent(world, {"kind": kind, "options": {"source": "landmarks"}}, steps=21_000, random_steps=20_000)
    assert 0 < run.agent.get_counters()["option_uses"] <= 1000


def test_revision_is_raised_only_for_affected_settings():
    def get_revision(kind, **settings):
        return make_run_config("four-rooms", {"kind": kind, **settings}, steps=10).run.revision

    assert [get_revision("dyna-options", search_control=name) for name in SEARCH_CONTROLS] == [1, 2, 2]
    assert [get_revision("dyna-q-plus", search_control=name) for name in SEARCH_CONTROLS] == [1, 2, 1]
    assert [get_revision("smdp-q-learning", execution=name) for name in ("to-termination", "each-step")] == [1, 2]


def test_smdp_learns_the_return_of_an_option_until_it_is_interrupted():
    move_right = Option(lambda state: True, lambda state: RIGHT, lambda state: 0.0)
    settings = {"execution": "each-step", "epsilon": 0, "step_size": 1}
    agent = make_agent("smdp-q-learning", make_corridor_env(layout="S...G"), [move_right], **settings)
    values = agent.dyna_state.values
    values[0, 4], values[1, 4], values[2, LEFT] = 5, 5, 10
    agent.dyna_state.max_values[:] = values.max(axis=1)
    agent.act(0)  # an action that is never observed must not update any value
    for state in (0, 1):
        assert agent.act(state) == RIGHT
        agent.observe(state, RIGHT, -1, state + 1, False)
    assert agent.values(0)[4] == 5
    assert agent.act(2) == LEFT
    assert agent.values(0)[4] == pytest.approx(-1 - 0.9 + 0.81 * 10)


@pytest.mark.parametrize("search_control", SEARCH_CONTROLS)
def test_the_bonus_reaches_untried_actions_under_every_search_control(search_control):
    agent = make_agent("dyna-q-plus", make_corridor_env(), search_control=search_control, kappa=1, epsilon=0.5)
    for _ in range(100):
        agent.observe(0, LEFT, 0, 0, False)
    assert agent.values(0)[RIGHT] > 1


def test_untried_actions_setting_without_bonus_raises_under_prioritized_sweeping():
    with pytest.raises(InputError, match="untried_actions would be ignored"):
        make_agent("dyna", make_corridor_env(), search_control="prioritized", untried_actions="stay")
