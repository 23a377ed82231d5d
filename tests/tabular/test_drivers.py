"""The compiled driver against the Python driver, and resumption from checkpoints."""

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from helpers import ProbeEnv, assert_same_rows, make_run_config, run_to_completion, train_agent

from dynaplan import Option
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.experiments.storage import array_files

GRAZING = {"source": "grazing", "goals": [{"at": [2, 7], "rewards": [0, 50], "every": 7}]}
CHANGING_ROOMS = {"source": "four-rooms", "episode_limit": 90, "changes": [{"step": 900, "close": [[3, 6]]}]}
CASES = {
    "q-learning": (GRAZING, "q-learning", {"episodes": 40, "random_episodes": 5}),
    "bonus": (GRAZING, {"kind": "dyna-options", "bonus": "goals"}, {"episodes": 40, "random_episodes": 5}),
    "prioritized": (
        CHANGING_ROOMS,
        {"kind": "dyna-options", "search_control": "prioritized"},
        {"steps": 3000, "random_steps": 333},
    ),
    "trajectory": (CHANGING_ROOMS, {"kind": "dyno", "search_control": "trajectory"}, {"steps": 3000, "evaluations": 3}),
    "smdp": (CHANGING_ROOMS, "smdp-q-learning", {"steps": 3000}),
    "online": (CHANGING_ROOMS, "dyno", {"steps": 3000, "options": {"source": "covering", "count": 4}}),
    "masked": ("random-masked", "dyna-options", {"steps": 3000, "random_steps": 500}),
    "taxi-tasks": ({"source": "Taxi-v4", "tasks": {}}, "dyna", {"steps": 3000, "random_steps": 500}),
    "goal-space": (GRAZING, "goal-space", {"episodes": 60, "random_episodes": 5}),
}


@pytest.mark.parametrize("case", CASES)
def test_compiled_and_python_drivers_give_identical_rows(case):
    world, agent, settings = CASES[case]
    config = make_run_config(world, agent, **settings)
    compiled_run, python_run = (
        run_to_completion(Run(config, 3, {})),
        run_to_completion(Run(config, 3, {}, compiled=False)),
    )
    assert type(compiled_run.driver) is not type(python_run.driver)
    assert_same_rows(compiled_run, python_run)
    assert (
        compiled_run.make_row()["length"].tolist()
        != run_to_completion(Run(config, 4, {})).make_row()["length"].tolist()
    )


@pytest.mark.parametrize("case", CASES)
def test_run_resumed_from_checkpoints_gives_identical_rows(case):
    world, agent, settings = CASES[case]
    config = make_run_config(world, agent, **settings)
    run = Run(config, 3, {})
    while not run.finished:
        run.driver.segment_steps = 401
        run.advance()
        checkpoint, run = array_files.encode_arrays(run.save()), Run(config, 3, {})
        run.restore(safetensors.numpy.load(checkpoint))
    assert_same_rows(run, run_to_completion(Run(config, 3, {})))


def test_episode_lengths_sum_to_step_budget():
    row = train_agent("four-rooms", "dyna", steps=1234).make_row()
    assert row["length"].sum() == 1234
    assert row["return"].sum() == -1234


def test_reset_is_not_a_transition_and_truncation_bootstraps():
    def learn_values(terminates):
        world = {"source": lambda: ProbeEnv(ends=terminates), "gamma": 0.5}
        agent = train_agent(world, {"kind": "dyna", "epsilon": 1}, steps=400).agent
        return [agent.values(state).tolist() for state in (0, 1)]

    assert learn_values(terminates=True) == [[0.5, 0.5], [0, 1]]
    assert learn_values(terminates=False)[1] == pytest.approx([1, 2])


def test_values_respect_masks_in_spaces_with_nonzero_start():
    world = {"source": lambda: ProbeEnv(reward=-1.0, start=-5, masked=True), "gamma": 0.5}
    agent = train_agent(world, {"kind": "dyna", "epsilon": 1}, steps=400, random_steps=100).agent
    assert agent.values(-5).tolist() == [-0.5, -0.5]
    assert agent.values(-4).tolist() == [-np.inf, -1]


class TupleWalkEnv(gymnasium.Env):
    """A chain of 1,500 positions. Its observations are tuples, which the agent indexes on first visit."""

    observation_space = spaces.Tuple([spaces.Discrete(100), spaces.Discrete(100)])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return (0, 0), {}

    def step(self, action):
        self.position += 1 + action
        return divmod(self.position, 100), -1.0, self.position >= 1500, False, {}


@pytest.mark.parametrize(
    "agent", ["dyna-options", "goal-space", {"kind": "dyna-options", "search_control": "prioritized"}]
)
def test_tables_resize_for_new_states_and_keep_user_options(agent):
    long_step_option = Option(lambda observation: True, lambda observation: 1, lambda observation: observation[1] < 2)
    run = train_agent(
        {"source": TupleWalkEnv, "gamma": 0.999}, agent, options={"source": [long_step_option]}, steps=30_000
    )
    assert len(run.agent.state_indexer.observations) > 1400
    name = "to (14, 0)" if agent == "goal-space" else "option 0"  # goal-space keeps only the option's end states
    assert run.agent.option_model((13, 50), run.agent.option_names.index(name)).reward < -1
    assert run.make_row()["return"][-2] > -1200


def test_reward_wrapper_applies_and_hides_transition_table():
    def make_double_reward_env():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CliffWalking-v1"), lambda reward: 2 * reward)

    run = train_agent(
        {"source": make_double_reward_env}, {"kind": "dyna", "epsilon": 0, "planning_steps": 30}, episodes=60
    )
    assert run.make_row()["return"][-1] == -26
    assert run.config.world.mdp is None
