import numpy as np
import pytest
from goal_environments import KeyGridEnv, PlaneEnv, make_table
from helpers import run_experiment, train_agent

import dynaplan
from dynaplan.worlds.loading import load_world

TASKS = [{"start": [0.5, 0.5], "goal": [0.75, 0.5]}, {"start": [0.5, 0.25], "goal": [0.25, 0.75]}]


class RightwardAgent:
    def __init__(self):
        self.steps = []

    def act(self, observation):
        return np.array([0.9, 0])

    def learn(self, step):
        self.steps.append(step)


class AnnouncedAgent(RightwardAgent):
    def announce(self, goal):
        self.goal = goal


def test_results_have_the_start_goal_and_outcome_of_each_episode():
    world = make_table(PlaneEnv, episode_limit=10, ends=False, world={"reset_options": TASKS})
    agents = {"right": {"kind": RightwardAgent}}
    results = run_experiment({"seeds": 1, "episodes": 5, "random_episodes": 1, "world": world, "agents": agents})
    tasks = results.tasks
    assert tasks["task"].to_list() == [1, 0, 1, 0] and tasks["success"].to_list() == [0, 1, 0, 1]
    assert tasks["start"].to_list()[:2] == [TASKS[1]["start"], TASKS[0]["start"]]
    assert tasks["goal"].to_list()[:2] == [TASKS[1]["goal"], TASKS[0]["goal"]]
    assert tasks["final"][0].to_list() == pytest.approx([0.95, 0.25])
    assert results.summary()["score"].to_list() == [0.5]


def test_steps_per_task_count_up_to_the_first_success():
    world = make_table(PlaneEnv, episode_limit=10, ends=False, world={"reset_options": TASKS})
    assert train_agent(world, {"kind": RightwardAgent}, episodes=2).make_row()["steps_per_task"] == (4 + 10) / 2


def test_user_agent_gets_the_goal_by_announce_or_else_in_its_input():
    world = make_table(PlaneEnv, world={"reset_options": TASKS})
    agent = train_agent(world, {"kind": AnnouncedAgent}, steps=1).agent.wrapped_agent
    assert agent.goal.tolist() == TASKS[0]["goal"] and len(agent.steps[0].observation) == 5
    step = train_agent(world, {"kind": RightwardAgent}, steps=1).agent.wrapped_agent.steps[0]
    assert step.observation[[0, 1, 5, 6]].tolist() == TASKS[0]["start"] + TASKS[0]["goal"]
    assert step.action.tolist() == pytest.approx([0.9, 0])


def test_frozen_agent_learns_only_in_the_random_phase():
    run = train_agent(make_table(PlaneEnv), {"kind": AnnouncedAgent}, steps=50, random_steps=20, frozen=True)
    assert [step.random for step in run.agent.wrapped_agent.steps] == [True] * 20


@pytest.mark.parametrize("kind", ["goal-space", "q-learning"])
@pytest.mark.parametrize(("convention", "ends"), [("dict", False), ("goal", True), ("index", True)])
def test_frozen_tabular_agents_reach_the_goals_of_an_environment(kind, convention, ends):
    world = make_table(KeyGridEnv, episode_limit=20, convention=convention, ends=ends)
    random_steps = 2000 if kind == "goal-space" else 8000
    run = train_agent(world, kind, steps=random_steps + 500, random_steps=random_steps, frozen=True)
    assert run.make_row()["success_rate"] >= 0.9  # random actions reach half of the goals


def test_frozen_goal_space_plans_within_its_budget_and_keeps_its_model():
    world, agent = (
        {"source": "four-rooms", "tasks": {"starts": "anywhere"}},
        {"kind": "goal-space", "planning_steps": 8},
    )
    short, long = (train_agent(world, agent, steps=5000 + n, random_steps=5000, frozen=True) for n in (1, 2001))
    assert long.make_row()["success_rate"] == 1
    assert 0 < long.make_row()["backups"] - short.make_row()["backups"] <= 8 * 2000 + 8
    assert (long.agent.tables.model.pairs == short.agent.tables.model.pairs).all()


def test_standalone_agent_follows_desired_goal_unless_another_is_announced():
    env = KeyGridEnv()
    agent, generator = dynaplan.make_agent("goal-space", env), np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    for action in generator.integers(4, size=2000).tolist():
        next_observation, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, next_observation, terminated, truncated)
        observation = env.reset()[0] if terminated else next_observation
    observation = {"observation": 0, "achieved_goal": np.array([1, 1]), "desired_goal": np.array([1, 3])}
    assert agent.greedy(observation)[0] == 1
    assert agent.greedy(observation | {"desired_goal": np.array([3, 1])})[0] == 0
    agent.announce([1, 0])
    assert [agent.greedy(observation)[0] for _ in range(2)] == [3, 3]
    with pytest.raises(dynaplan.InputError, match=r"position of 2 numbers; got goal=\[1, 2, 3\]"):
        agent.announce([1, 2, 3])


def test_goal_state_is_replaced_when_it_becomes_unreachable():
    agent = train_agent(make_table(KeyGridEnv), "goal-space", steps=3001, random_steps=3000).agent
    goal, states = np.array([0, 0]), agent.state_indexer.observations
    agent.announce(goal)
    for has_key in (0, 1):
        agent.greedy({"observation": has_key, "achieved_goal": np.array([2, 2]), "desired_goal": goal})
        assert states[agent.tables.model.status["goal"]] == (0, 0, has_key)


def test_dataset_observations_are_encoded_like_single_ones():
    world = load_world(make_table(PlaneEnv, convention="dict"))
    environment, encoder = world.make_environment(), world.make_goal_encoder()
    observations = [environment.reset(seed=seed)[0] for seed in range(3)]
    batch = {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    expected = [encoder.encode_state(observation) for observation in observations]
    np.testing.assert_array_equal(world.make_agent_world(has_goal_input=False).encode_observations(batch), expected)
