"""Worlds with tasks: task sampling, goal announcements, optimal returns and regret."""

import itertools
import pickle

import gymnasium
import numba
import numpy as np
import pytest
from helpers import LEFT, RIGHT, assert_same_rows, make_run_config, run_experiment, run_to_completion, train_agent
from hypothesis import given
from hypothesis import strategies as st

import dynaplan
from dynaplan.analysis import task_curves
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.tasks import TaskRun
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming import task_optima
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.dynamic_programming.task_optima import TaskOptima
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.worlds.finite.tasks import TaskSequence
from dynaplan.worlds.loading import load_world

ANYWHERE = {"goals": "anywhere", "starts": "anywhere"}
ROOMS = {"source": "four-rooms", "slip": 0.1, "tasks": ANYWHERE | {"every": 2}}


def sample_tasks(world, seed=0, count=60):
    sequence = TaskSequence(load_world(world).task_space, seed)
    return [sequence[task_index][:2] for task_index in range(count)]


def make_directed_mdp(successors):
    """Return a deterministic MDP with reward −1, where `successors[state][action]` is the next state."""
    return dynaplan.FiniteMDP(np.eye(len(successors))[successors], np.full(len(successors), -1.0))


def test_task_sequence_is_stable_for_stored_results():
    assert sample_tasks({"layout": "....\n.##.\n....", "tasks": {}}, seed=7, count=4) == [
        (8, 4),
        (0, 10),
        (4, 0),
        (2, 3),
    ]


def test_consecutive_goals_differ_and_share_the_component_of_their_start():
    tasks = sample_tasks({"layout": "..#.#H..", "tasks": {}})
    assert set(tasks) == {(0, 1), (1, 0), (6, 7), (7, 6)}
    assert all(first[1] != second[1] for first, second in itertools.pairwise(tasks))


@given(st.lists(st.lists(st.integers(0, 5), min_size=2, max_size=2), min_size=6, max_size=6))
def test_sampled_goals_are_reachable_in_directed_mdp(successors):
    is_reachable = np.linalg.matrix_power(np.eye(6)[successors].sum(axis=1) + np.eye(6), 6) > 0
    world = {"source": make_directed_mdp(successors), "tasks": ANYWHERE}
    if is_reachable.sum() == 6:
        with pytest.raises(InputError, match="can be reached from another state"):
            load_world(world)
    else:
        assert all(start != goal and is_reachable[start, goal] for start, goal in sample_tasks(world, count=8))


@pytest.mark.parametrize(
    ("world", "message"),
    [
        ({"layout": "S.#.", "tasks": {"goals": [0, 3]}}, r"goal \(0, 3\) of world.tasks cannot be reached"),
        ({"layout": "S.#.", "tasks": {"goals": [[0, 2]]}}, "is in a wall"),
        ({"layout": "..#.", "tasks": {"goals": [0, 0], "starts": [[0, 1], [0, 3]]}}, r"from the start \(0, 3\)"),
        ({"layout": "S..", "tasks": {"goals": []}}, 'world.tasks.goals cannot be .*"anywhere"'),
        ({"layout": "S..", "tasks": {}, "goals": [{"at": [0, 1]}]}, "world.goals would be ignored"),
        ({"layout": "S..", "tasks": {}, "move_reward": 0}, "Give world.goal_reward"),
        ({"source": make_directed_mdp([[1], [0]]), "tasks": {"goals": [2]}}, "is no state"),
        ({"source": "Blackjack-v1", "tasks": {}}, "world.tasks would be ignored"),
    ],
)
def test_invalid_task_settings_raise_input_error(world, message):
    with pytest.raises(InputError, match=message):
        load_world(world)


def test_environment_has_one_goal_per_task_and_none_in_random_phase():
    tasks = {"goals": [[0, 0], [0, 3]], "starts": [0, 1]}
    env = gymnasium.make("dynaplan/GridWorld-v0", layout="..G.", tasks=tasks, goal_reward=5, random_steps=3)
    assert env.reset(seed=1) == (1, {})
    assert [env.step(action)[1:4] for action in (RIGHT, RIGHT, RIGHT)] == [(-1, False, False)] * 2 + [(-1, False, True)]
    env = pickle.loads(pickle.dumps(env))
    for task_index in range(4):
        _, info = env.reset()
        actions = [LEFT] if info["announced_goal"] == 0 else [RIGHT, RIGHT]
        steps = [env.step(action) for action in actions]
        assert info["task"] == task_index
        assert [step[1:3] for step in steps] == [(-1, False)] * (len(actions) - 1) + [(5, True)]


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("phase", [{"random_steps": 450}, {"random_episodes": 2}, {}])
def test_compiled_python_and_resumed_task_runs_give_identical_rows(announced, phase):
    world = ROOMS | {"tasks": ROOMS["tasks"] | {"announced": announced}}
    config = make_run_config(world, {"kind": "dyna-options", "search_control": "prioritized"}, steps=4000, **phase)
    uninterrupted = run_to_completion(Run(config, 3, {}))
    assert_same_rows(uninterrupted, run_to_completion(Run(config, 3, {}, compiled=False)))

    run = Run(config, 3, {})
    while not run.finished:
        run.driver.segment_steps = 331
        run.advance()
        checkpoint, run = run.save(), Run(config, 3, {})
        run.restore(checkpoint)
    assert_same_rows(uninterrupted, run)


@pytest.mark.parametrize("search_control", ["uniform", "prioritized"])
def test_dyna_with_complete_model_takes_shortest_path_to_announced_goal(search_control):
    world = {"layout": ".........", "tasks": {}, "goal_reward": 3}
    agent = {"kind": "dyna", "search_control": search_control, "epsilon": 0.0, "planning_steps": 3000}
    row = train_agent(world, agent | {"learn_in_random_phase": False}, episodes=30, random_episodes=10).make_row()
    distances = np.array([abs(goal - start) for start, goal in sample_tasks(world, count=20)])
    assert (row["length"][10:] <= distances + 2).all()  # the first step precedes any planning
    assert row["return"][10:].tolist() == (4 - row["length"][10:]).tolist()


def test_announce_repairs_option_models_and_counts_backups():
    env = gymnasium.make("dynaplan/GridWorld-v0", layout=".....", tasks={}, gamma=0.5, goal_reward=8)
    agent = dynaplan.make_agent("dyno", env, options=[(0, 4)], planning_steps=1)
    for state in (3, 2, 1, 0):
        agent.observe(state, RIGHT, -1, state + 1, False)
    model_without_goal = agent.option_model(0, 0)
    assert model_without_goal == (-1.875, 0.0625, {4: 0.0625})

    initial_backups = agent.get_counters()["backups"]
    agent.announce(2)
    assert agent.option_model(0, 0) == (-1 + 0.5 * 8, 0, {})
    assert (
        agent.get_counters()["backups"] - initial_backups == 4 + 2
    )  # four values reset, and two option models repaired
    agent.observe(1, RIGHT, 8, 2, True)
    assert agent.get_counters()["backups"] - initial_backups == 6  # this step's budget only reduced the backup deficit
    agent.announce(0)
    assert agent.option_model(0, 0) == model_without_goal


def test_goal_reward_of_user_environment_is_excluded_from_dynamics():
    agent = dynaplan.make_agent("dyna", gymnasium.make("CliffWalking-v1"), gamma=0.5, planning_steps=0)
    agent.observe(0, 1, -1, 1, False)
    agent.announce(1)
    agent.observe(0, 1, 10, 1, True)
    assert agent.values(0)[1] == 10
    agent.announce(2)
    assert agent.values(0)[1] == -2


class GoalSeekingAgent:
    def __init__(self, rng):
        self.rng, self.announced_goals = rng, []

    def act(self, observation):
        return RIGHT if self.announced_goals and self.announced_goals[-1] > observation else LEFT

    def learn(self, transition):
        pass

    def announce(self, goal):
        self.announced_goals.append(goal)


class CompiledGoalSeekingAgent:
    act = staticmethod(numba.njit(lambda state, observation: RIGHT if state[0] > observation else LEFT))
    learn = staticmethod(numba.njit(lambda state, transition: None))
    announce = staticmethod(numba.njit(lambda state, goal: state.fill(goal)))

    def __init__(self):
        self.state = np.zeros(1, int)


def test_user_agents_receive_each_announced_goal_once():
    world = {"layout": "......", "tasks": {"every": 2}}
    starts, goals = np.array(sample_tasks(world, count=5)).T
    run = train_agent(world, {"kind": GoalSeekingAgent}, episodes=10)
    assert run.agent.wrapped_agent.announced_goals == goals.tolist()
    assert run.make_row()["length"].tolist() == np.abs(goals - starts).repeat(2).tolist()
    assert_same_rows(run, train_agent(world, {"kind": CompiledGoalSeekingAgent}, episodes=10))
    hidden_run = train_agent(world | {"tasks": {"announced": False}}, {"kind": GoalSeekingAgent}, episodes=2)
    assert not hidden_run.agent.wrapped_agent.announced_goals


def test_episodes_record_task_and_missed_goal_scores_as_time_limit():
    world = {"layout": "H.S.", "episode_limit": 50, "tasks": {"goals": [[0, 1], [0, 3]], "every": 2}}
    agents = {
        "hidden": {"kind": GoalSeekingAgent, "world": {"tasks": {"announced": False}}},
        "informed": {"kind": GoalSeekingAgent},
    }
    results = run_experiment(
        dynaplan.Experiment(world=world, agents=agents, episodes=5, random_episodes=1, seeds=1, score="steps-per-task")
    )
    assert results.episodes["task"].to_list() == [None, 0, 0, 1, 1] * 2
    assert results.scores["score"].to_list() == [1 + 50, 2]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"goal_reward": 7},
        {"episode_limit": 12},
        {"move_reward": 0, "goal_reward": 1},
        {"slip": 0.2, "episode_limit": 50_000},
        {"slip": 0.2, "episode_limit": 50_000, "move_reward": 0, "goal_reward": 1},
        {"slip": 0.2, "episode_limit": 30},
    ],
)
@pytest.mark.parametrize("hazard", [".", "H", "-5"])
def test_optimal_task_return_matches_single_goal_map(settings, hazard, monkeypatch):
    monkeypatch.setattr(task_optima, "MAX_INDUCTION_STATE_COUNT", 0)
    world = {"layout": f". . . . . . .\n. # # {hazard} # # .\n. . . . # . .", "hole_reward": -4} | settings
    if hazard != "H":
        del world["hole_reward"]
    task_space = load_world(world | {"tasks": {}}).task_space
    for start, goal in sample_tasks(world | {"tasks": {}}, count=3):
        if goal != 10:  # a fixed goal gives the step reward, and not the reward of its cell
            single_goal = {"start": divmod(start, 7), "goals": [{"at": divmod(goal, 7)}]}
            single_goal_mdp = load_world(world | single_goal | {"episode_limit": task_space.mdp.episode_limit}).mdp
            expected = ReturnEvaluator(single_goal_mdp).best_return
            assert TaskOptima(task_space).get_best_return(0, start, goal) == pytest.approx(expected)


@pytest.mark.parametrize("source", ["map", "arrays"])
def test_task_regret_is_computed_from_stored_results(source):
    successors = [[0, 0, max(state - 1, 0), min(state + 1, 5)] for state in range(6)]
    world = {"layout": "......"} if source == "map" else {"source": make_directed_mdp(successors), "gamma": 0.9}
    world |= {"episode_limit": 20, "tasks": ANYWHERE | {"every": 2}}
    agents = {
        "hidden": {"kind": GoalSeekingAgent, "world": {"tasks": {"announced": False}}},
        "informed": {"kind": GoalSeekingAgent},
    }
    run_experiment(dynaplan.Experiment(world=world, agents=agents, episodes=11, seeds=2))
    results = dynaplan.load("out")
    informed, hidden = (results.tasks.filter(agent=agent, seed=1) for agent in ("informed", "hidden"))
    assert informed.select("start", "goal").rows() == hidden.select("start", "goal").rows() == sample_tasks(world, 1, 6)
    assert informed["finished"].to_list() == [True] * 5 + [False]
    if source == "map":  # the array MDP has a shortcut to state 0, which the agent does not take
        assert informed["regret"].to_list() == [0] * 5 + [None]
        expected_regrets = [2 * (20 - (goal - start)) * (goal > start) for start, goal in sample_tasks(world, 1, 5)]
        assert hidden["regret"].to_list()[:5] == expected_regrets
        assert CurveBuilder(results.reader).compute_regrets(results.reader.tuned_variants[1].candidate) == [0, 0]
    else:
        shortcut_regrets = [
            2 * max(0, start - goal - (1 + goal)) * (goal < start) for start, goal in sample_tasks(world, 1, 5)
        ]
        assert informed["regret"].to_list()[:5] == shortcut_regrets


def test_task_curves_are_aligned_on_goal_switch():
    lengths = np.array([[9, 9], [4, 1], [8, 2], [3, 0]])
    is_finished = np.array([[1, 1], [1, 1], [1, 1], [0, 0]], bool)
    has_reached = np.array([[0, 0], [1, 1], [0, 1], [0, 0]], bool)
    run = TaskRun(0, lengths, -lengths, is_finished, has_reached, (lengths - 1.0) * is_finished)
    assert task_curves.compute_task_regret_curves([run]).y.tolist() == [[16, 3, 8]]
    assert task_curves.compute_switch_regret_curves([run]).y.tolist() == [[5, 0.5]]
    steps, (fractions,), _ = task_curves.compute_arrival_curves([run])
    assert [fractions[steps == step][0] for step in (3, 4, 10, 18)] == [0, 1 / 3, 2 / 3, 2 / 3]
