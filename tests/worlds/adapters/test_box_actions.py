import pickle

import gymnasium
import numpy as np
import pytest
from goal_environments import PlaneEnv, make_table
from gymnasium import spaces
from helpers import run_experiment, train_agent

import dynaplan
from dynaplan.core.agent import Agent
from dynaplan.worlds.adapters.actions import cluster_actions, make_action_set
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.python_driver import run_random_walk


class SpaceEnv(gymnasium.Env):
    """A counter modulo 5 that moves by the sign of the action's first component."""

    observation_space = spaces.Discrete(5)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        assert action in self.action_space
        self.state = (self.state + int(np.sign(np.ravel(action)[0]))) % 5
        action *= 0  # environments may modify their argument
        return self.state, -1.0, self.state == 2, False, {}


class CyclingAgent(Agent):
    """An inner agent that takes the indices 0, 1, 2, ... in turn."""

    gamma = 0.5

    def __init__(self):
        self.steps, self.action_count = [], 0

    def act(self, observation, mask=None):
        self.action_count += 1
        return self.action_count - 1

    def learn(self, transition):
        self.steps.append(transition)


def make_slow_table(**world):
    return make_table(PlaneEnv, episode_limit=1000, step=0.004, reward=(-1, 0), world=world)


def test_default_sets_span_the_bounds():
    assert make_action_set(spaces.Box(0, 4, (1,)), None, "").actions.ravel().tolist() == [0, 1, 2, 3, 4]
    assert make_action_set(spaces.Box(0, 1, (1,), int), None, "").actions.ravel().tolist() == [0, 1]
    for shape, setting, count in [((2,), None, 9), ((3,), None, 15), ((2, 2), None, 25), ((2,), 4, 4), ((3,), 11, 11)]:
        space = spaces.Box(-1, 3, shape)
        action_set = make_action_set(space, setting, "")
        assert len(action_set) == count and all(action in space for action in action_set)
        assert (action_set.actions.min(axis=0) == -1).all() and (action_set.actions.max(axis=0) == 3).all()
        assert action_set.find_indices(action_set.actions + 0.1).tolist() == list(range(count))


def test_dataset_actions_are_clustered_unless_they_are_few():
    space, centres = spaces.Box(-np.inf, np.inf, (2,)), np.array([[-5, 0], [0, 0.1], [5, -0.1]])
    actions = np.tile(centres, (200, 1))
    np.testing.assert_allclose(cluster_actions(space, actions, None).actions, centres)
    noise = np.random.default_rng(0).normal(0, [0.1, 0.002], actions.shape)
    np.testing.assert_allclose(cluster_actions(space, actions + noise, 3).actions, centres, atol=0.03)


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (spaces.Box(-1, 1, (5,)), {}, "5 dimensions.*at most 4"),
        (spaces.Box(0, np.inf, (1,)), {}, "unbounded.*pretraining.dataset"),
        (spaces.Box(-1, 1, (1,)), {"actions": [0, 2]}, "action 2.0, which is not in"),
        (spaces.Box(-1, 1, (1,)), {"actions": 1}, "actions cannot be 1"),
        (spaces.Discrete(2), {"actions": 3}, "world.actions would be ignored"),
        (spaces.MultiBinary(2), {}, "MultiBinary actions"),
    ],
)
def test_unsupported_actions_are_rejected(space, settings, message):
    with pytest.raises(dynaplan.InputError, match=message):
        dynaplan.make_agent("q-learning", SpaceEnv(space), **settings)


def test_stored_tabular_agent_returns_the_environments_actions():
    world = {"source": lambda: SpaceEnv(spaces.Box(-2, 2, (1,))), "episode_limit": 20, "actions": [-2, 0, 1.5]}
    results = run_experiment({"seeds": 1, "steps": 300, "world": world, "agents": {"dyna": {}}})
    agent = pickle.loads(pickle.dumps(results.agent("dyna")))
    assert [agent.greedy(state)[0].tolist() for state in (1, 3)] == [[1.5], [-2]]
    assert "3 actions" in load_world(world).method_description


def test_repeat_grows_as_steps_shrink_and_is_one_with_a_dataset():
    assert load_world(make_table(PlaneEnv, episode_limit=1000)).action_repeat == 1
    world = load_world(make_slow_table())
    assert world.action_repeat in (6, 7)  # along an axis, 2% of √2 × a range of 0.8 to 0.95 takes steps of 0.004
    assert load_world(make_slow_table(episode_limit=250)).action_repeat == 2
    assert world.fit_actions(np.eye(2)).action_repeat == 1
    assert load_world(make_slow_table(action_repeat=3)).fit_actions(np.eye(2)).action_repeat == 3
    assert len(run_random_walk(world.make_agent_world(False), 60 * world.action_repeat, seed=0).transitions) == 60


def test_held_steps_reach_the_inner_agent_as_one_decision():
    world, inner, env = load_world(make_slow_table(action_repeat=3)), CyclingAgent(), PlaneEnv(step=0.004)
    agent, (observation, info) = world.make_agent_world(has_goal_input=True).adapt_agent(inner), env.reset(seed=0)
    agent.announce(info["goal"])
    for step in range(5):
        next_observation = env.step(action := agent.act(observation))[0]
        agent.observe(observation, action, step + 1, next_observation, False, truncated=step == 4)
        observation = next_observation
    assert np.array(env.actions).tolist() == [[-1, -1]] * 3 + [[-1, 0]] * 2
    assert [(*step[1:4], step.last) for step in inner.steps] == [(0, 6, 0.5, False), (1, 9, 0.5, True)]
    assert inner.steps[0].next_observation[0] - inner.steps[0].observation[0] == pytest.approx(-0.012, abs=1e-6)


def test_greedy_holds_its_action_only_along_consecutive_steps():
    agent = load_world(make_slow_table(action_repeat=3)).make_agent_world(False).adapt_agent(CyclingAgent())
    positions = [0.5, 0.504, 0.508, 0.512, 0.7, 0.704]
    actions = [agent.greedy(np.float32([0, 0, 0, x, 0.5]))[0] for x in positions]
    assert agent._action_set.find_indices(actions).tolist() == [0, 0, 0, 1, 2, 2]


class IndexAgent:
    def __init__(self, action_space):
        self.last_action, self.actions = action_space.n - 1, []

    def act(self, observation):
        return self.last_action

    def learn(self, step):
        self.actions.append(step.action)


def test_user_agent_for_discrete_actions_chooses_from_the_set_and_every_step_is_counted():
    run = train_agent(make_slow_table(action_repeat=4), {"kind": IndexAgent}, steps=21)
    assert run.agent.wrapped_agent.actions == [8] * 5
    assert np.array(run.driver.environment.env.inner.actions).tolist() == [[1, 1]] * 21
    assert run.make_row()["return"].sum() == -21
