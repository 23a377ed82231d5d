"""Users' Gymnasium environments: masks, observations, seeding, transition tables and invalid interfaces."""

import random
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map
from helpers import run_experiment, train_agent

import dynaplan
from dynaplan import InputError, solve
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.python_driver import run_random_walk


class GateEnv(gymnasium.Env):
    """A two-step episode. The second reward is −2 for action 0, and 50 for action 1, which is masked in that state."""

    action_space, observation_space = spaces.Discrete(2), spaces.Discrete(3)

    def get_mask(self):
        return np.array([True, self.position != 1])

    def get_info(self):
        return {"action_mask": self.get_mask()}

    def observe(self):
        return self.position

    def get_reward(self, action):
        return (-2, 50)[action] if self.position == 1 else 0

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return self.observe(), self.get_info()

    def step(self, action):
        reward = self.get_reward(action)
        self.position += 1
        return self.observe(), reward, self.position == 2, False, self.get_info()


GATE_TABLE = {0: [[(1, 1, 0, False)]] * 2, 1: [[(1, 2, -2, True)], [(1, 2, 50, True)]]}


def make_gate_class(**members):
    return type("GateVariant", (GateEnv,), members)


def load_source(source, **settings):
    return load_world({"source": source} | settings)


def collect_returns(source, agent="dyna", seed=0):
    return train_agent({"source": source}, agent, seed, steps=200, random_steps=50).make_row()["return"].tolist()


def add_mask_wrapper(environment):
    wrapper = gymnasium.Wrapper(environment)
    wrapper.action_masks = environment.get_mask
    return gymnasium.wrappers.OrderEnforcing(wrapper)


MASKED_SOURCES = {
    "info": GateEnv,
    "list": make_gate_class(get_info=lambda self: {"action_mask": self.get_mask().tolist()}),
    "floats": make_gate_class(get_info=lambda self: {"action_mask": 1.0 * self.get_mask()}),
    "not at reset": make_gate_class(get_info=lambda self: GateEnv.get_info(self) if self.position else {}),
    "method": make_gate_class(get_info=lambda self: {}, action_masks=GateEnv.get_mask),
    "method of a wrapper": lambda: add_mask_wrapper(make_gate_class(get_info=lambda self: {})()),
    "in the observation": make_gate_class(
        get_info=lambda self: {},
        observation_space=spaces.Dict(position=spaces.Discrete(3), action_mask=spaces.MultiBinary(2)),
        observe=lambda self: {"position": self.position, "action_mask": self.get_mask()},
    ),
}


@pytest.mark.parametrize("mask_source", MASKED_SOURCES)
def test_masks_restrict_action_selection_and_targets(mask_source):
    run = train_agent(
        {"source": MASKED_SOURCES[mask_source], "gamma": 0.5},
        {"kind": "dyna", "epsilon": 0.5},
        steps=200,
        random_steps=50,
    )
    assert set(run.make_row()["return"]) == {-2}
    assert run.agent.values(MASKED_SOURCES[mask_source]().reset()[0]).tolist() == [-1, -1]


def test_solve_excludes_masked_actions():
    assert solve(make_gate_class(P=GATE_TABLE)).best_return == -2
    assert solve(make_gate_class(P=GATE_TABLE, get_info=lambda self: {})).best_return == 50


def test_single_element_arrays_are_accepted_as_rewards_and_discrete_observations():
    array_env_class = make_gate_class(
        get_reward=lambda self, action: np.float32([GateEnv.get_reward(self, action)]),
        observe=lambda self: np.array([self.position]),
    )
    assert collect_returns(array_env_class) == collect_returns(GateEnv)


@pytest.mark.parametrize("wrap", [lambda array: (array, 0), lambda array: {"inner": (array,)}])
def test_reused_observation_buffer_is_copied(wrap):
    buffer, element_space = np.zeros(1, int), spaces.MultiDiscrete([3])

    def observe(self):
        buffer[0] = self.position
        return wrap(buffer)

    is_tuple = isinstance(wrap(0), tuple)
    space = (
        spaces.Tuple([element_space, spaces.Discrete(1)])
        if is_tuple
        else spaces.Dict(inner=spaces.Tuple([element_space]))
    )
    world = load_source(make_gate_class(observation_space=space, observe=observe))
    transition, compute_state = run_random_walk(world, 2, seed=0).transitions[0], world.make_state_function()
    assert (compute_state(transition.observation), compute_state(transition.next_observation)) == (
        compute_state(wrap([0])),
        compute_state(wrap([1])),
    )


def test_dict_and_matrix_observations_need_no_state_function():
    matrix_world = load_source(
        make_gate_class(observation_space=spaces.Box(0, 9, (2, 2)), observe=lambda self: np.eye(2) * self.position)
    )
    assert matrix_world.make_state_function()([[1, 2], [3, 4]]).tolist() == [1, 2, 3, 4]
    mixed_space = spaces.Dict(door=spaces.Discrete(3), speed=spaces.Box(0, 1, (1,)))
    world = load_source(
        make_gate_class(observation_space=mixed_space, observe=lambda self: {"door": self.position, "speed": [0.5]})
    )
    assert world.make_state_function()({"door": 1, "speed": [0.5]}).tolist() == [0, 1, 0, 0.5]
    assert load_source("minigrid:MiniGrid-Empty-5x5-v0").is_tabular


def test_global_generators_are_seeded_and_restored():
    noisy_env_class = make_gate_class(get_reward=lambda self, action: np.random.random() + random.random())  # noqa: NPY002
    initial_random_state = random.getstate()
    assert (
        collect_returns(noisy_env_class) == collect_returns(noisy_env_class) != collect_returns(noisy_env_class, seed=1)
    )
    assert random.getstate() == initial_random_state
    assert load_source(noisy_env_class).is_reproducible


def test_agent_and_environment_use_independent_random_streams():
    class SpaceSamplingAgent:
        def __init__(self, action_space):
            self.space = action_space

        def act(self, observation):
            return self.space.sample()

        def learn(self, step):
            pass

    for sample_target in (lambda self: self.np_random.integers(2), lambda self: self.action_space.sample()):
        guessing_env_class = make_gate_class(
            get_info=lambda self: {},
            get_reward=lambda self, action, sample_target=sample_target: action == sample_target(self),
        )
        assert np.mean(collect_returns(guessing_env_class, {"kind": SpaceSamplingAgent})) == pytest.approx(1, abs=0.3)


def test_nondeterministic_environment_reuses_runs_and_is_flagged_in_report():
    experiment = {"seeds": 2, "steps": 50, "agents": {"q-learning": {}}}
    experiment["world"] = {"source": make_gate_class(get_reward=lambda self, action: np.random.default_rng().random())}
    original, resumed = run_experiment(experiment), run_experiment(experiment)
    assert original.episodes.equals(resumed.episodes)
    assert "cannot be repeated exactly" in resumed.report().read_text()


@pytest.mark.parametrize("limit", [3, 300])
def test_episode_limit_truncates_id_and_factory_sources(limit):
    for source in ("MountainCar-v0", lambda: gymnasium.make("MountainCar-v0")):
        steps = run_random_walk(load_source(source, episode_limit=limit), 300, seed=0).transitions
        assert [step.last for step in steps].index(True) == limit - 1


class ScaledRewardLake(FrozenLakeEnv):
    """Differs from its table only in the goal reward, which trial steps rarely reach."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 10 * reward, *rest


class CustomResetLake(FrozenLakeEnv):
    def reset(self, **arguments):
        return super().reset(**arguments)


def make_coin_class(table_probability, true_probability, start_distribution=(1, 0), limit=None):
    """Return a class whose `P` stays in state 0 with `table_probability`, and whose `step` with `true_probability`."""

    def step(self, action):
        self.episode_length += 1
        next_state = int(self.np_random.random() >= true_probability)
        return next_state, 1.0, next_state == 1, self.episode_length == limit, {}

    def reset(self, *, seed=None, options=None):
        self.episode_length = 0
        return 0, {}

    row = [[(table_probability, 0, 1.0, False), (1 - table_probability, 1, 1.0, True)]] * 2
    return make_gate_class(P={0: row, 1: row}, initial_state_distrib=[*start_distribution, 0], step=step, reset=reset)


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        (lambda: ScaledRewardLake(map_name="8x8"), "overrides the step"),
        (CustomResetLake, "overrides the reset"),
        (make_coin_class(0.5, 0.55), "chances in its table P disagree"),
        (make_coin_class(0.5, 0.5, start_distribution=(0.9, 0.1)), "starts"),
        (lambda: gymnasium.make("FrozenLake-v1", desc=generate_random_map(4, seed=random.randrange(99))), "P"),
        (
            make_gate_class(P=GATE_TABLE, get_mask=lambda self: np.array([1, random.random() < 0.5])),
            "mask depends on more",
        ),
    ],
)
def test_solve_rejects_untrusted_transition_table(source, expected_reason):
    with pytest.raises(InputError, match=f"because .*{expected_reason}"):
        solve(source)


def test_solve_uses_valid_table_with_internal_time_limit():
    assert solve(make_coin_class(0.5, 0.5)).best_return == pytest.approx(2)
    assert solve(make_coin_class(0.5, 0.5, limit=2)).best_return == pytest.approx(1.5)


def step_with_legacy_api(self, action):
    observation, reward, terminated, _, info = GateEnv.step(self, action)
    return observation, reward, terminated, info


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (make_gate_class(step=step_with_legacy_api), "old Gym interface: its step"),
        (
            lambda: gymnasium.wrappers.TimeLimit(make_gate_class(step=step_with_legacy_api)(), 9),
            "old Gym interface: its step",
        ),
        (make_gate_class(reset=lambda self: 0), "old Gym interface: its reset takes no seed"),
        (make_gate_class(reset=lambda self, seed=None: 0), "old Gym interface: its reset returns no info"),
        (make_gate_class(observe=lambda self: 3 * self.position), r"observation 3, which is not in Discrete\(3\)"),
        (
            make_gate_class(
                observation_space=spaces.Box(0, 1, (2,)), observe=lambda self: [0, np.nan if self.position else 0]
            ),
            "observation holds nan in component 1",
        ),
        (
            make_gate_class(observation_space=spaces.Sequence(spaces.Box(0, 1)), observe=lambda self: ([0.5],)),
            "state =",
        ),
        (make_gate_class(get_info=lambda self: {"action_mask": [0]}), "each of its 2 actions"),
        (make_gate_class(get_reward=lambda self, action: [1, 2]), "one number"),
    ],
)
def test_load_world_rejects_invalid_environment(source, message):
    with pytest.raises(InputError, match=message):
        load_source(source)


def test_watch_raises_without_render_or_pygame(monkeypatch):
    def record_gif(source):
        return run_experiment({"seeds": 1, "steps": 20, "world": {"source": source}, "agents": {"dyna": {}}}).watch(
            "dyna"
        )

    with pytest.raises(InputError, match="no render"):
        record_gif(GateEnv)
    assert record_gif(lambda: gymnasium.make("FrozenLake-v1")).exists()
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(InputError, match="pygame"):
        record_gif("CliffWalking-v1")


def test_default_score_of_continuing_world_is_reward_per_step():
    def make_continuing_class(get_reward):
        return make_gate_class(step=lambda self, action: (0, get_reward(action), False, False, {}))

    assert load_source(make_continuing_class(float)).default_score == "reward-per-step"
    assert (
        load_source(make_continuing_class(lambda action: -1)).default_score == "return"
    )  # like a maze whose exit was not reached
    assert load_source(dynaplan.FiniteMDP([[[1]]], [[-1]])).default_score == "reward-per-step"
    assert load_source(GateEnv).default_score == "return"
