"""Gymnasium's toy-text environments in compiled code, against their own `step` and `reset`."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from helpers import make_run_config, run_experiment, run_to_completion, train_agent
from numba import njit

import dynaplan
from dynaplan import InputError
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.tabular.adapter.driver import CompiledDriver
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.python_driver import PythonDriver

CUSTOM_LAKE_KWARGS = {"desc": ["SFH", "FFS", "HFG"], "success_rate": 0.6, "reward_schedule": [5, -2, -0.25]}
STRATIFIED_SAMPLES = (np.arange(30) + 0.5) / 30
"""All probabilities in these worlds are multiples of 1/30, so these samples give each outcome its exact frequency."""


class ConstantGenerator:
    def __init__(self, sample):
        self.random = lambda: sample


@pytest.mark.parametrize(
    ("source", "kwargs"),
    [
        ("Taxi-v4", {}),
        ("Taxi-v4", {"is_rainy": True, "fickle_passenger": False}),
        ("FrozenLake8x8-v1", {}),
        ("FrozenLake-v1", CUSTOM_LAKE_KWARGS),
        ("CliffWalkingSlippery-v1", {}),
    ],
)
def test_compiled_mdp_matches_gymnasium_step_and_reset(source, kwargs):
    world, environment = load_world({"source": source, "kwargs": kwargs}), gymnasium.make(source, **kwargs)
    mdp, base_env = world.mdp, environment.unwrapped
    assert world.compiled_step == "numba"
    assert mdp.episode_limit == (environment.spec.max_episode_steps or 10_000)
    environment.reset(seed=0)
    start_counts = Counter(environment.reset()[0] for _ in range(3000))
    assert sorted(start_counts) == mdp.start_states.tolist()
    assert [start_counts[state] / 3000 for state in mdp.start_states] == pytest.approx(
        mdp.start_probabilities, abs=0.03
    )

    action_mask = mdp.compute_action_mask()
    for state, action in np.argwhere(action_mask):
        begin, end = mdp.outcome_offsets[state * mdp.action_count + action :][:2]
        samples, frequencies = STRATIFIED_SAMPLES if end - begin > 1 else STRATIFIED_SAMPLES[[0, -1]], Counter()
        for sample in samples:
            base_env.s, base_env.np_random = state, ConstantGenerator(sample)
            next_state, reward, terminated, truncated, info = base_env.step(action)
            frequencies[next_state, reward, terminated] += 1 / len(samples)
            assert not truncated
            assert list(info.get("action_mask", [1] * mdp.action_count)) == list(action_mask[next_state])
        expected_outcomes = mdp.outcomes[begin:end][["next_state", "reward", "terminal", "probability"]].tolist()
        assert frequencies == pytest.approx({outcome[:3]: outcome[3] for outcome in expected_outcomes})


def test_compiled_and_python_runs_match_in_deterministic_world():
    run_config = make_run_config(
        {"source": "CliffWalking-v1", "episode_limit": 40}, "dyno", steps=2000, random_steps=500
    )
    compiled_run, python_run = (
        run_to_completion(Run(run_config, 1, {})),
        run_to_completion(Run(run_config, 1, {}, compiled=False)),
    )
    assert (type(compiled_run.driver), type(python_run.driver)) == (CompiledDriver, PythonDriver)
    np.testing.assert_equal(compiled_run.make_row(), python_run.make_row())


def test_compiled_taxi_respects_masks_and_time_limit():
    run = train_agent("Taxi-v4", "dyna-options", steps=6000, random_steps=3000)
    taxi, visited_pairs = (
        gymnasium.make("Taxi-v4").unwrapped,
        np.argwhere(run.agent.dyna_state.model.pairs["first"] >= 0),
    )
    assert len(visited_pairs) > 500
    assert all(taxi.action_mask(state)[action] for state, action in visited_pairs)
    assert run.make_row()["length"].max() == 200


@pytest.mark.parametrize(
    "world",
    [
        {"source": "Taxi-v4", "kwargs": {"fickle_passenger": True}},
        {"source": "FrozenLake-v1", "kwargs": {"map_name": None}},
        {"source": "FrozenLake-v1", "state": lambda observation: observation // 4},
        {"source": lambda: gymnasium.make("FrozenLake-v1")},
    ],
)
def test_world_with_unreliable_table_has_no_compiled_step(world):
    assert load_world(world).compiled_step is None


def test_load_world_rejects_invalid_probabilities():
    with pytest.raises(InputError, match="chances"):
        load_world({"source": "FrozenLake-v1", "kwargs": {"success_rate": 2}})


class ConstantPickupAgent:
    """A Numba agent that always takes Taxi's pickup action. Numba agents receive no masks."""

    state = np.zeros(1)
    act = staticmethod(njit(lambda state, observation: 4))
    learn = staticmethod(njit(lambda state, transition: None))


@pytest.mark.parametrize("tasks", [{}, {"tasks": {}}])
def test_masked_action_receives_environment_penalty(tasks):
    run = train_agent({"source": "Taxi-v4"} | tasks, {"kind": ConstantPickupAgent}, steps=50)
    assert run.make_row()["reward_per_step"] < -9


def test_options_are_learned_from_experience_unless_dynamics_are_given():
    def has_initiation_states(**options):
        run = train_agent("CliffWalking-v1", "dyno", options={"subgoals": [0], **options}, steps=1)
        return run.agent.dyna_state.options.slots["can_start"].any()

    assert not has_initiation_states()
    assert has_initiation_states(dynamics="given")


@pytest.mark.parametrize(("source", "rewards"), [("Taxi-v4", {-1}), ("CliffWalking-v1", {-1, -100})])
def test_tasks_make_builtin_goal_nonterminal(source, rewards):
    outcomes = load_world({"source": source, "tasks": {}}).mdp.outcomes
    assert set(outcomes["reward"]) == rewards
    assert not outcomes["terminal"].any()


def test_tasks_make_lake_goal_a_hole_and_keep_goal_reward():
    world = load_world({"source": "FrozenLake-v1", "tasks": {}})
    assert not world.mdp.outcomes["reward"].any()
    assert set(world.task_space.goals) == set(range(16)) - {5, 7, 11, 12, 15}
    assert world.task_space.goal_reward == 1


def test_loaded_results_with_tasks_support_report_and_watch():
    run_experiment(
        {"seeds": 2, "steps": 300, "world": {"source": "FrozenLake-v1", "tasks": {}}, "agents": {"dyna": {}}}
    )
    results = dynaplan.load("out")
    method_section = results.report().read_text().partition("<h2>Method</h2>")[2]
    assert "step FrozenLake-v1 in compiled code, from its table P" in method_section
    assert results.watch("dyna").exists()
