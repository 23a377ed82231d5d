"""Tabular agents outside an experiment: queries after `announce`, copies, wrappers and shaping."""

import copy
import pickle
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import check_env
from helpers import LEFT, RIGHT, UP, ProbeEnv, make_corridor_env, run_experiment, train_agent

import dynaplan
from dynaplan import InputError, Option, make_agent
from dynaplan.experiments.configuration.agent_kinds import TABULAR_KINDS

TASKS = {"goals": "anywhere", "starts": "anywhere"}
PLANNING_KINDS = ["goal-space", "dyna", "dyno", "dyna-options", "dyna-q-plus"]


def make_grid_env(**settings):
    return gymnasium.make("dynaplan/GridWorld-v0", **settings)


def run_steps(agent, env, step_count, seed=0, query=lambda observation: None):
    """Step `agent` in `env`, and return its actions."""
    actions, is_episode_over = [], True
    for index in range(step_count):
        if is_episode_over:
            observation, info = env.reset(seed=None if index else seed)
            if "announced_goal" in info:
                agent.announce(info["announced_goal"])
        query(observation)
        actions.append(agent.act(observation))
        next_observation, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(observation, actions[-1], reward, next_observation, terminated, truncated)
        observation, is_episode_over = next_observation, terminated or truncated
    return actions


def make_corridor_agent(kind, length=5, reward=-1, options=None, **settings):
    """Return an agent that has observed LEFT and RIGHT in each cell of a corridor, and never UP or DOWN."""
    agent = make_agent(kind, make_grid_env(layout="." * length, tasks=TASKS), options, **settings)
    for state in range(length):
        agent.observe(state, RIGHT, reward, min(state + 1, length - 1), False)
        agent.observe(state, LEFT, reward, max(state - 1, 0), False)
    return agent


@pytest.fixture(scope="module")
def task_results(tmp_path_factory):
    world = {"source": "four-rooms", "slip": 0.1, "tasks": TASKS}
    agents = {kind: {} for kind in PLANNING_KINDS}
    experiment = {"seeds": 2, "steps": 40_200, "random_steps": 40_000, "world": world, "agents": agents}
    return run_experiment(experiment, tmp_path_factory.mktemp("tasks"))


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", PLANNING_KINDS)
def test_greedy_reaches_each_announced_goal_without_observe(task_results, kind, seed):
    agent, env = task_results.agent(kind, seed), make_grid_env(map="four-rooms", slip=0, tasks=TASKS)
    for task in range(10):
        observation, info = env.reset(seed=None if task else 1)
        agent.announce(info["announced_goal"])
        for _ in range(24):
            observation, _, terminated, _, _ = env.step(agent.greedy(observation)[0])
            if terminated:
                break
        assert terminated


@pytest.mark.parametrize("kind", PLANNING_KINDS)
def test_values_after_announce_are_optimal_and_untried_actions_have_the_lower_bound(kind):
    agent = make_corridor_agent(kind, options=[(0, 4)], gamma=0.5)
    agent.announce(3, reward=8)
    assert agent.values(1)[[RIGHT, LEFT, UP]] == pytest.approx([-1 + 0.5 * 8, -1 - 0.5 + 0.25 * 3, -2])
    assert agent.potential(0) == pytest.approx(0.5)
    agent.announce(0, reward=4)
    assert (agent.greedy(1), agent.potential(1)) == ((LEFT, -1), 4)
    assert agent.greedy(1, mask=np.array([1, 1, 0, 1]))[0] != LEFT
    assert agent.values(1)[LEFT] == -np.inf


def test_option_values_after_announce_use_the_optimal_value_of_the_subgoal():
    agent = make_corridor_agent("dyna-options", options=[(0, 2)], gamma=0.5)
    agent.observe(0, RIGHT, -1, 1, False)
    agent.announce(4, reward=16)
    assert agent.values(0)[4] == pytest.approx(-1.5 + 0.25 * (-1 + 0.5 * 16))
    assert agent.greedy(0) == (RIGHT, 0)


@pytest.mark.parametrize(("gamma", "reward"), [(1, -1), (1, 0), (0.5, -1), (0.5, 0)])
def test_greedy_reaches_a_goal_beyond_the_precision_of_its_values(gamma, reward):
    agent = make_corridor_agent("dyna", 150, reward, gamma=gamma)
    for goal, action in [(149, RIGHT), (0, LEFT)]:
        agent.announce(goal, reward=1)
        assert {agent.greedy(state)[0] for state in range(1, 149)} == {action}


def test_queries_follow_a_model_that_changes_after_announce():
    agent = make_corridor_agent("goal-space", gamma=0.5)
    agent.announce(4, reward=8)
    assert agent.greedy(0)[0] == RIGHT
    agent.observe(0, UP, -1, 3, False)
    assert (agent.greedy(0)[0], agent.potential(0)) == (UP, pytest.approx(3))


@pytest.mark.parametrize("kind", ["goal-space", "dyna-options"])
def test_queries_do_not_change_actions_or_counters(kind):
    env = make_grid_env(layout="....\n.#..\n....", slip=0.1, tasks=TASKS)
    queried, expected = make_agent(kind, env, planning_steps=1), make_agent(kind, env, planning_steps=1)
    assert run_steps(queried, env, 150, query=queried.potential) == run_steps(expected, env, 150)
    assert queried.get_counters() == expected.get_counters()


def test_queries_inside_an_experiment_do_not_plan():
    world = {"layout": "." * 20, "gamma": 0.9, "tasks": {"goals": [[0, 19]], "starts": [[0, 0]]}}
    agent = train_agent(world, {"kind": "dyna", "planning_steps": 0}, steps=5001, random_steps=5000).agent
    assert agent.potential(15) == pytest.approx(-10)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
@pytest.mark.parametrize("kind", TABULAR_KINDS)
def test_copied_agent_learns_identically_to_original(kind, duplicate):
    env = make_grid_env(map="four-rooms", tasks=TASKS)
    original = make_agent(kind, env, "random", state=lambda cell: divmod(int(cell), 13))
    run_steps(original, env, 250)
    copied = duplicate(original)
    assert run_steps(copied, env, 300, seed=1) == run_steps(original, env, 300, seed=1)
    assert copied.get_counters() == original.get_counters()
    np.testing.assert_array_equal(copied.values(14), original.values(14))


def test_pickled_agent_continues_in_another_process_without_recompiling(task_results):
    agent, env = task_results.agent("dyna-options"), make_grid_env(map="four-rooms", tasks=TASKS)
    run_steps(agent, env, 10)
    program = "import pickle, sys; agent = pickle.load(sys.stdin.buffer); agent.observe(14, 1, -1, 27, False); "
    program += "print(agent.act(27), agent.get_counters(), agent.caller._handle_request.stats.cache_misses.total())"
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(agent))
    agent.observe(14, 1, -1, 27, False)
    assert output.decode().strip() == f"{agent.act(27)} {agent.get_counters()} 0"


def test_agent_with_lambdas_and_unpicklable_environment_can_be_pickled():
    env = ProbeEnv()
    env.lock = threading.Lock()
    option = Option(lambda state: True, lambda state: 1, lambda state: 1.0)
    agent = make_agent("dyna-options", env, [option], search_control=lambda view: (view.random_state(), 1))
    run_steps(agent, env, 20)
    assert run_steps(pickle.loads(pickle.dumps(agent)), env, 50) == run_steps(agent, env, 50)


def test_make_agent_uses_the_action_space_of_a_wrapper():
    env = wrappers.TransformAction(make_corridor_env(), lambda action: (LEFT, RIGHT)[action], spaces.Discrete(2))
    agent = make_agent("dyna", env, gamma=0.9)
    assert set(run_steps(agent, env, 300)) == {0, 1}
    assert agent.values(2) == pytest.approx([-2.71, -1], abs=1e-3)


def test_options_are_learned_under_a_wrapper_that_permutes_actions():
    env = wrappers.TransformAction(make_corridor_env(), lambda action: 3 - action, None)
    agent = make_agent("dyno", env, [(0, 2)])
    run_steps(agent, env, 500)
    assert agent.option_model(0, 0) == (pytest.approx(-1.9), pytest.approx(0.81), {2: pytest.approx(0.81)})


def test_make_agent_does_not_use_the_map_under_an_observation_wrapper():
    env = wrappers.TransformObservation(make_grid_env(map="four-rooms"), lambda state: 168 - state, None)
    with pytest.raises(InputError, match="rooms"):
        make_agent("dyno", env, "rooms")


def test_goal_reward_is_learned_under_reward_wrapper():
    env = wrappers.TransformReward(make_grid_env(layout="....", tasks=TASKS, goal_reward=5), lambda reward: 10 * reward)
    agent = make_agent("dyna", env, gamma=0.5)
    run_steps(agent, env, 300)
    agent.announce(3)
    assert [agent.potential(state) for state in (1, 2)] == pytest.approx([-10 + 0.5 * 50, 50])


def test_passive_wrappers_keep_the_given_options_and_set_the_time_limit():
    env = wrappers.RecordEpisodeStatistics(make_grid_env(map="four-rooms", max_episode_steps=7))
    agent = make_agent("dyno", env, "rooms")
    assert (len(agent.option_names), agent.option_updater.source.world.episode_limit) == (8, 7)


def test_shaped_rejects_mismatched_observation_space():
    with pytest.raises(InputError, match=r"Discrete\(500\).*Discrete\(169\)"):
        dynaplan.shaped(gymnasium.make("Taxi-v4"), make_agent("dyna", "four-rooms"))


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped version")
def test_shaped_passes_check_env_and_can_be_copied(task_results):
    env = dynaplan.shaped(make_grid_env(map="four-rooms", tasks=TASKS), task_results.agent("goal-space"))
    check_env(env)
    env.reset(seed=0)
    copies = [pickle.loads(pickle.dumps(env)), copy.deepcopy(env)]
    expected = env.step(RIGHT)
    assert [copied.step(RIGHT) for copied in copies] == [expected, expected]


def test_shaped_environments_that_share_an_agent_each_follow_their_own_goal():
    agent = make_corridor_agent("dyna", gamma=1)
    to_right, to_left = (
        dynaplan.shaped(make_grid_env(layout=".....", tasks={"goals": [[0, column]], "starts": [[0, 2]]}), agent)
        for column in (4, 0)
    )
    for env in (to_right, to_left):
        env.reset(seed=0)
    assert [env.step(RIGHT)[1] for env in (to_right, to_left)] == pytest.approx([0, -2], abs=1e-6)
