import gymnasium
import numpy as np
import pytest
from goal_environments import KeyGridEnv, PlaneEnv, make_table
from gymnasium import spaces

from dynaplan import InputError
from dynaplan.worlds.goals import detection, positions
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.python_driver import run_random_walk

TASK = {"start": [0.5, 0.5], "goal": [0.75, 0.5]}
RIGHT, LEFT = np.float32([[1, 0], [-1, 0]])


def run_episode(world, actions):
    """Take `actions` in turn from the start of `TASK` until the episode ends, and return the last info."""
    environment = world.make_environment()
    environment.reset(seed=0, options=TASK)
    for step in range(world.episode_limit):
        *_, terminated, truncated, info = environment.step(actions[min(step, len(actions) - 1)])
        if terminated or truncated:
            break
    return info


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"is_full": True, "flag": "is_success", "reward": "dense", "ends": False},
        {"convention": "announced_goal", "flag": None, "reward": (-1, -1)},
        {"convention": "announced_goal", "flag": None, "reward": "dense", "is_full": True},
        {"convention": "dict", "flag": None, "reward": (-1, 0), "ends": False},
    ],
)
def test_position_radius_and_success_are_found_in_each_convention(kwargs):
    world = load_world(make_table(PlaneEnv, has_lava=True, **kwargs))
    observation, _ = world.make_environment().reset(seed=0, options=TASK)
    state = world.make_goal_encoder().encode_state(observation)
    assert len(state) == 5 and state[:4].tolist() == [0.5, 0.5, 0, 0]
    assert world.default_score == "success-rate"
    assert world.goals.radius == pytest.approx(0.1, rel=0.05)
    assert world.goals.ends_at_goal == kwargs.get("ends", True)
    # The fourth step enters the goal. The episode succeeds even if it then goes on, into the lava.
    info = run_episode(world, [RIGHT, RIGHT * 0.9, RIGHT, RIGHT, LEFT])
    assert (info["success_step"], info["goal"]) == (4, 0)
    info = run_episode(world, [LEFT])
    assert (info["success"], info["success_step"], info["goal"]) == (False, 0, -1)


def test_swapped_components_are_matched_by_successes():
    generator = np.random.default_rng(0)
    components, goals = generator.random((200, 4)), generator.random((200, 2))
    is_success = np.arange(200) < 5
    goals[is_success] = components[is_success][:, [3, 1]] + 0.02
    trials = positions.TrialArrays(components, components, goals, np.zeros(200), is_success)
    assert positions.match_goal_components(trials, [0, 1, 2, 3]) == [3, 1]


def test_zero_coordinate_of_a_single_goal_is_kept_and_its_velocity_is_dropped():
    velocities = np.random.default_rng(0).normal(size=(200, 2))
    states = np.hstack([velocities.cumsum(axis=0), velocities])
    goals = np.tile([0.0, 4, 0, 0], (199, 1))
    trials = positions.TrialArrays(states[:-1], states[1:], goals, np.zeros(199), np.zeros(199, bool))
    assert positions.select_relevant_components(trials) == [0, 1]


def test_position_is_found_without_any_success(monkeypatch):
    monkeypatch.setattr(detection, "MAX_SEARCH_STEPS", 0)
    tasks = [{"start": [0.2, 0.6], "goal": [0.5, 0.9]}, {"start": [0.6, 0.9], "goal": [0.3, 0.5]}]
    world = load_world(make_table(PlaneEnv, step=0.001, world={"reset_options": tasks}))
    assert world.settings.position == [3, 4]


def test_achieved_goal_need_not_be_part_of_the_observation():
    def make_env():
        env = PlaneEnv("dict")
        space = spaces.Dict(env.observation_space.spaces | {"observation": spaces.Box(-1, 1, (3,))})
        return gymnasium.wrappers.TransformObservation(env, lambda o: o | {"observation": o["observation"][:3]}, space)

    world = load_world(make_table(make_env)).make_agent_world(has_goal_input=True)
    state, _ = world.make_environment().reset(seed=0, options=TASK)
    assert (world.spaces.vector_size, world.spaces.position_size) == (7, 2)
    assert state[[0, 1, 5, 6]].tolist() == TASK["start"] + TASK["goal"]


@pytest.mark.parametrize("reward", [(0, 1), (-1, 0), "dense"])
def test_goal_free_steps_cost_one_and_terminate_only_in_failure(reward):
    table = make_table(PlaneEnv, convention="dict", reward=reward, has_lava=True, world={"gamma": 0.9})
    steps = run_random_walk(load_world(table).make_agent_world(has_goal_input=False), 1500, seed=0).transitions
    is_in_lava = np.array([step.next_observation[0] < 0.05 for step in steps])
    assert is_in_lava.any() and sum(step.last for step in steps) > 1500 / 40 + is_in_lava.sum()
    assert [step.discount == 0 for step in steps] == is_in_lava.tolist()
    assert [step.reward for step in steps] == pytest.approx(np.where(is_in_lava, -10, -1))


class LabelledEnv(KeyGridEnv):
    def __init__(self, label):
        super().__init__("index")
        self.label = label

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"goal": self.label}


@pytest.mark.parametrize("label", ["kitchen", 3, 99])
def test_goal_that_is_only_a_label_is_ignored(label):
    world = load_world(make_table(LabelledEnv, label=label))
    assert world.goals is None and world.default_score == "return"


def test_goals_can_be_turned_off():
    world = load_world(make_table(KeyGridEnv, world={"goal_convention": "none"}))
    assert world.goals is None and world.make_agent_world(has_goal_input=False) is world


@pytest.mark.parametrize(
    ("world", "message"),
    [
        ({"reset_options": [TASK, {"task_id": 9}]}, r"options=\{'task_id': 9\}.*KeyError"),
        ({"reset_options": []}, "world.reset_options"),
        ({"position": [0, 1, 2]}, "world.position has 3 components.*have 2"),
        ({"goal_convention": "desired-goal"}, "goal None.*desired-goal"),
    ],
)
def test_invalid_goal_settings_are_rejected(world, message):
    with pytest.raises(InputError, match=message):
        load_world(make_table(PlaneEnv, world=world))


@pytest.mark.parametrize(("is_random", "expected_limit"), [(False, 7), (True, 10_000)])
def test_constant_truncation_in_step_becomes_the_time_limit(is_random, expected_limit):
    class TruncatingEnv(KeyGridEnv):
        def reset(self, *, seed=None, options=None):
            result = super().reset(seed=seed)
            self.remaining_steps = self.np_random.integers(5, 30) if is_random else 7
            return result

        def step(self, action):
            self.remaining_steps -= 1
            return *super().step(action)[:3], self.remaining_steps == 0, {}

    assert load_world({"source": TruncatingEnv}).episode_limit == expected_limit
