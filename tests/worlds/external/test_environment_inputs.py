"""Gymnasium environments with built-in time limits, announced goals or JAX arrays, and copies of dynaplan's own."""

import copy
import pickle

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import train_agent

from dynaplan import InputError
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.python_driver import run_random_walk


class TimeLimitedEnv(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(50), spaces.Discrete(2)
    width = horizon = 5

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time % self.width, -1.0, False, self.is_truncated(action), {}

    def is_truncated(self, action):
        return self.time >= self.horizon


def get_episode_lengths(world, step_count):
    return np.diff(
        [-1, *np.flatnonzero([step.last for step in run_random_walk(world, step_count, 0).transitions])]
    ).tolist()


@pytest.mark.parametrize("limit", [3, 5, 12])
def test_episode_limit_replaces_a_limit_in_step(limit):
    world = load_world({"source": TimeLimitedEnv, "episode_limit": limit})
    assert get_episode_lengths(world, 4 * limit) == [limit] * 4
    assert max(step.next_observation for step in run_random_walk(world, limit, 0).transitions) == min(limit, 4)
    assert (world.key_material is not None) == (limit > 5)


def test_episode_limit_extends_minigrid_limit():
    pytest.importorskip("minigrid")
    world = load_world({"source": "minigrid:MiniGrid-Empty-8x8-v0", "episode_limit": 300})
    assert max(get_episode_lengths(world, 900)) == 300


def test_hard_coded_limit_is_rejected_and_other_truncations_are_preserved():
    with pytest.raises(InputError, match=r"episode_limit cannot be 12.*after 5 steps"):
        load_world(
            {
                "source": type("Fixed", (TimeLimitedEnv,), {"is_truncated": lambda self, _: self.time >= 5}),
                "episode_limit": 12,
            }
        )
    source = type("Random", (TimeLimitedEnv,), {"is_truncated": lambda self, action: action == 1})
    assert {1, 2, 3} <= set(get_episode_lengths(load_world({"source": source, "episode_limit": 12}), 200))


class GoalAnnouncingEnv(TimeLimitedEnv):
    """Each goal lasts for two one-step episodes, and overwrites the previous goal's array in place."""

    observation_space = spaces.MultiDiscrete([9])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.episode, self.goal = -1, np.zeros(1, int)
        self.episode += 1
        self.goal[0] = self.episode // 2 % 9
        return np.zeros(1, int), {"announced_goal": self.goal}

    def step(self, action):
        return self.goal, -1.0, True, False, {}


class GoalRecorder:
    def __init__(self):
        self.goals = []

    def announce(self, goal):
        self.goals.append(goal)

    def act(self, observation):
        return 0

    def learn(self, step):
        pass


def get_label(observation):
    return f"cell {observation[0]}"


def test_each_new_goal_of_a_factory_is_announced_once_as_a_state():
    goals = train_agent({"source": GoalAnnouncingEnv}, {"kind": GoalRecorder}, steps=6).agent.wrapped_agent.goals
    assert np.ravel(goals).tolist() == [0, 1, 2]
    run = train_agent({"source": GoalAnnouncingEnv, "state": get_label}, {"kind": GoalRecorder}, steps=6)
    assert run.agent.wrapped_agent.goals == ["cell 0", "cell 1", "cell 2"]
    assert run.config.world.key_material is not None


def test_announced_goal_outside_observation_space_is_rejected():
    source = type("Wrong", (TimeLimitedEnv,), {"reset": lambda self, seed=None: (0, {"announced_goal": (1, 2)})})
    with pytest.raises(InputError, match=r"announced_goal.*\(1, 2\)"):
        load_world({"source": source})


@pytest.mark.parametrize(
    ("space", "observation", "state", "expected"),
    [
        (spaces.Discrete(3), jnp.int32(2), None, 2),
        (spaces.MultiDiscrete([3, 2]), jnp.array([2, 1]), None, (2, 1)),
        (spaces.MultiBinary(2), jnp.array([True, False]), None, (1, 0)),
        (spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(1)]), (jnp.int32(2), jnp.ones(1, int)), None, (2, (1,))),
        (spaces.Dict(cell=spaces.Discrete(3)), {"cell": jnp.int32(2)}, None, {"cell": 2}),
        (spaces.Box(0, 1, (2,)), jnp.array([0.5, 1]), None, [0.5, 1]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), (jnp.int32(1), jnp.array([0.5])), None, [0, 1, 0.5]),
        (spaces.Discrete(3), 2, lambda cell: jnp.array([cell, 1]), (2, 1)),
        (spaces.Discrete(3), 2, lambda cell: jnp.array([cell, 0.5]), [2, 0.5]),
    ],
)
def test_jax_arrays_are_observations_and_states(space, observation, state, expected):
    reward, terminated, truncated = jnp.float32(1), jnp.bool(True), jnp.bool(False)

    class ConstantObservationEnv(TimeLimitedEnv):
        observation_space = space

        def reset(self, *, seed=None, options=None):
            return observation, {}

        def step(self, action):
            return observation, reward, terminated, truncated, {}

    world = load_world({"source": ConstantObservationEnv, "state": state})
    assert world.is_tabular != isinstance(expected, list)
    for raw_observation in (observation, run_random_walk(world, 1, 0).transitions[0].next_observation):
        result = world.make_state_function()(raw_observation)
        assert not world.is_tabular or isinstance(hash(result), int)
        assert (result if world.is_tabular else result.tolist()) == expected


TASKS = {"goals": "anywhere", "starts": "anywhere", "every": 1}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("GridWorld", {"slip": 0.3}),
        ("GridWorld", {"slip": 0.3, "tasks": TASKS}),
        ("GrazingWorld", {}),
        ("PinBall", {"tasks": TASKS}),
    ],
)
def test_copied_built_in_environment_continues_identically(name, settings):
    def collect_steps(environment):
        steps = [environment.step(action % 4) for action in range(6)]
        return [*steps, environment.reset(), environment.step(1), environment.reset(seed=3), environment.step(1)]

    environment = gymnasium.make(f"dynaplan/{name}-v0", **settings)
    environment.reset(seed=1)
    environment.step(0)
    copies = [pickle.loads(pickle.dumps(environment)), copy.deepcopy(environment)]
    expected = collect_steps(environment)
    for duplicate in copies:
        np.testing.assert_equal(collect_steps(duplicate), expected)
