"""Datasets in experiments: what each kind of agent learns from one, its key, its transfer, and stored agents."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import CORRIDOR, LEFT, RIGHT, make_corridor_env, make_run_config, run_experiment

import dynaplan
from dynaplan.core.errors import InputError
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.workers import pickling
from dynaplan.neural.models.pretraining.dataset import load_pretraining_dataset

CORRIDOR_STEPS = {
    "observations": [2, 1, 0, 1],
    "actions": [RIGHT, RIGHT, RIGHT, LEFT],
    "rewards": [10, -1, -1, -1],
    "next_observations": [3, 2, 1, 0],
    "terminals": [1, 0, 0, 0],
    "timeouts": [0, 0, 0, 1],
}
Q_LEARNING = {"kind": "q-learning", "step_size": 1.0, "learn_in_random_phase": True}
# One episode without goals or rewards, whose last row holds only an observation.
LINE_STEPS = {"observations": [0, 1, 2, 1.5, 2.5], "actions": [1, 1, -0.5, 1, 0], "terminals": [0, 0, 0, 0, 1]}


class LineEnv(gymnasium.Env):
    """Moves along a line by the action. It pays 1 and terminates within 0.25 of the announced goal."""

    observation_space, action_space = spaces.Box(-3, 3, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-3, 3, (2, 1)).astype(np.float32)
        return self.position, {"goal": self.goal}

    def step(self, action):
        self.position = (self.position + action).clip(-3, 3)
        is_success = bool(abs(self.position - self.goal)[0] < 0.25)
        return self.position, float(is_success), is_success, False, {"success": is_success}


class RecordingAgent:
    def __init__(self):
        self.events = []

    def act(self, observation):
        return 0

    def learn(self, transition):
        self.events.append(transition)


class GoalRecordingAgent(RecordingAgent):
    def announce(self, goal):
        self.events.append(goal)


def load_line_rows(agent, dataset, **world_settings):
    config = make_run_config({"source": LineEnv} | world_settings, agent, steps=10, pretraining={"dataset": dataset})
    world = engines.make_agent_world(config)
    steps = load_pretraining_dataset(world, config.run, seed=0)
    return steps, steps.get_transitions(), world


def test_tabular_agent_learns_values_from_dataset():
    settings = {name: value for name, value in Q_LEARNING.items() if name != "kind"}
    agent = dynaplan.make_agent("q-learning", make_corridor_env(), pretraining={"dataset": CORRIDOR_STEPS}, **settings)
    assert [agent.values(state)[RIGHT] for state in range(3)] == pytest.approx([-1 + 0.9 * 8, -1 + 0.9 * 10, 10])


@pytest.mark.parametrize("kind", ["q-learning", "dyna", "goal-space"])
def test_tabular_agent_acts_on_dataset_at_default_settings(kind):
    steps = {name: np.tile(values, 50) for name, values in CORRIDOR_STEPS.items()}
    agent = dynaplan.make_agent(kind, make_corridor_env(), pretraining={"dataset": steps})
    assert [agent.greedy(state)[0] for state in range(3)] == [RIGHT] * 3


def test_user_agent_receives_dataset_as_random_phase():
    config = make_run_config(CORRIDOR, {"kind": RecordingAgent}, steps=1, pretraining={"dataset": CORRIDOR_STEPS})
    events = engines.make_agent(config, 0, {}).wrapped_agent.events
    assert [event[:7] for event in events[:2]] == [(2, RIGHT, 10, 0, 3, True, True), (1, RIGHT, -1, 0.9, 2, True, True)]
    assert len(events) == 4


def test_dataset_replaces_shipped_random_phase_and_keeps_decimal_rewards():
    steps = CORRIDOR_STEPS | {"rewards": np.float32([-0.1] * 4)}
    config = make_run_config("grazing", {"kind": RecordingAgent}, pretraining={"dataset": steps})
    assert config.run.budget.random_episodes == 0 < make_run_config("grazing", "dyna").run.budget.random_episodes
    assert engines.make_agent(config, 0, {}).wrapped_agent.events[0].reward == -0.1


def test_user_agent_receives_hindsight_goal_and_continuous_actions():
    config = make_run_config(
        {"source": LineEnv}, {"kind": GoalRecordingAgent}, steps=1, pretraining={"dataset": LINE_STEPS}
    )
    goal, *transitions = engines.make_agent(config, 0, {}).wrapped_agent.events
    assert goal.tolist() == [2.5]
    assert [(step.action[0], step.reward) for step in transitions] == [(1, 0), (1, 0), (-0.5, 0), (1, 1)]


def test_agent_that_needs_rewards_refuses_dataset_without_them():
    steps = {name: values for name, values in CORRIDOR_STEPS.items() if name != "rewards"}
    with pytest.raises(InputError, match=r"has no column 'rewards', which agents\.agent learns from"):
        make_run_config(CORRIDOR, "dyna", steps=1, pretraining={"dataset": steps})


def test_goal_free_rows_cost_one_and_keep_only_failures_as_terminations():
    arrays = {"observations": [0, 1, -1], "actions": [1, 1, -1], "next_observations": [1, 2, -2]}
    steps, batch, world = load_line_rows("goal-space", arrays | {"rewards": [0, 1, 0], "terminated": [0, 1, 1]})
    assert batch.discount.tolist() == pytest.approx([world.gamma, world.gamma, 0])
    assert batch.reward.tolist() == pytest.approx([-1, -1, -1 / (1 - world.gamma)])
    assert world.action_set.actions[np.asarray(batch.choice)].tolist() == steps.actions.tolist() == [[1], [1], [-1]]


def test_goal_input_rows_use_logged_goals_or_else_last_position():
    _, batch, _ = load_line_rows("ddqn", LINE_STEPS)
    assert batch.state.tolist() == [[0, 2.5], [1, 2.5], [2, 2.5], [1.5, 2.5]]
    assert (batch.reward.tolist(), (batch.discount == 0).tolist()) == ([0, 0, 0, 1], [False, False, False, True])
    _, batch, _ = load_line_rows("ddqn", LINE_STEPS | {"goals": [2] * 5})
    assert (batch.next_state[:, 1].tolist(), batch.reward.tolist()) == ([2] * 4, [0, 1, 0, 0])


def test_action_repeat_merges_logged_steps():
    steps, batch, _ = load_line_rows("goal-space", LINE_STEPS, action_repeat=2)
    assert np.hstack([batch.state, batch.next_state]).tolist() == [[0, 2], [2, 2.5]]
    assert (steps.actions.tolist(), steps.last.tolist(), batch.reward.tolist()) == (
        [[1], [0.25]],
        [False, True],
        [-1, -1],
    )


def test_random_steps_are_taken_once_for_each_seed(monkeypatch):
    config = make_run_config({"source": LineEnv}, "goal-space", steps=10, pretraining={"steps": 1000})

    def load_rows(seed):
        return load_pretraining_dataset(engines.make_agent_world(config), config.run, seed).rows

    expected_rows = load_rows(0)
    assert not np.array_equal(load_rows(1), expected_rows)
    monkeypatch.delattr(LineEnv, "reset")
    np.testing.assert_array_equal(load_rows(0), expected_rows)


def test_key_depends_on_content_and_not_on_path():
    def compute_key(dataset, **table):
        return make_run_config(CORRIDOR, Q_LEARNING, steps=1, pretraining={"dataset": dataset} | table).key

    np.savez("steps.npz", **CORRIDOR_STEPS)
    key = compute_key("steps.npz")
    assert key == compute_key(CORRIDOR_STEPS) == compute_key("steps.npz", steps=4)
    np.savez("steps.npz", **CORRIDOR_STEPS | {"rewards": [11, -1, -1, -1]})
    assert len({key, compute_key("steps.npz"), compute_key("steps.npz", steps=3), compute_key("")}) == 4
    with pytest.raises(InputError, match=r"pretraining.steps is 5, and steps.npz has 4 transitions"):
        compute_key("steps.npz", steps=5)


def test_worker_receives_dataset_once_and_gives_same_scores(monkeypatch):
    steps = {name: np.tile(values, 2000) for name, values in CORRIDOR_STEPS.items()}
    experiment = {"world": CORRIDOR, "agents": {"q": Q_LEARNING}, "steps": 20, "seeds": 4}
    experiment["pretraining"] = {"dataset": steps}
    task_sizes = []

    class MeasuringExecutor(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            task_sizes.append(len(arguments[-1]))
            return super().submit(function, *arguments)

    monkeypatch.setattr(pickling, "_received_datasets", [])
    with MeasuringExecutor(1) as executor:
        scores = run_experiment(experiment, executor=executor).scores
    assert scores.equals(run_experiment(experiment, "local").scores)
    assert len(task_sizes) > 2
    assert sum(size > 100_000 for size in task_sizes) == 1


def test_stored_agent_loads_without_dataset_and_retraining_needs_it():
    np.savez("steps.npz", **{name: np.tile(values, 5001) for name, values in CORRIDOR_STEPS.items()})
    experiment = {"world": CORRIDOR, "agents": {"q": Q_LEARNING}, "steps": 20, "seeds": 2}
    results = run_experiment(experiment | {"pretraining": {"dataset": "steps.npz"}})
    expected_values, retrained_values = (results.agent("q", seed=seed).values(0) for seed in range(2))
    np.testing.assert_array_equal(dynaplan.load("out").agent("q", seed=1).values(0), retrained_values)
    Path("steps.npz").unlink()
    np.testing.assert_array_equal(dynaplan.load("out").agent("q").values(0), expected_values)
    with pytest.raises(InputError, match=r"steps.npz is missing or has changed"):
        dynaplan.load("out").agent("q", seed=1)


@pytest.mark.parametrize("kind", ["dyna", "goal-space"])
def test_batch_learning_equals_learning_one_transition_at_a_time(kind):
    generator = np.random.default_rng(0)
    states, next_states, actions = generator.integers(3, size=(3, 500))
    discounts = np.where(generator.random(500) < 0.1, 0, 0.9)
    columns = states, actions, generator.normal(size=500), discounts, next_states, discounts == 0
    batch_agent, agent = (engines.make_agent(make_run_config(CORRIDOR, kind, steps=1), 0, {}) for _ in range(2))
    assert not batch_agent.learn_batch(dynaplan.Transition(states + 100, *columns[1:], random=True))
    assert batch_agent.learn_batch(dynaplan.Transition(*columns, random=True))
    for row in zip(*columns, strict=True):
        agent.learn(dynaplan.Transition(*row, random=True))
    np.testing.assert_equal(batch_agent.save(), agent.save())
