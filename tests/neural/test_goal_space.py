"""End-to-end tests of neural goal-space planning, in worlds with known solutions."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same_rows, make_run_config, pretrain_models, run_experiment, run_to_completion, train_agent

import dynaplan
from dynaplan.analysis.answer.overall import describe_comparisons
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.neural.agent import NeuralAgent
from dynaplan.reports.plot_context import PlotContext
from dynaplan.reports.tables import model_tables

AGENT = {"kind": "goal-space", "layers": [32, 32], "value_layers": [32], "landmarks": 40, "batch": 16}
SHORT_PRETRAINING = {"steps": 4000, "goal_space_updates": 4000, "goal_space_batch": 32}
LANDMARKS = {"source": "landmarks"}
GAMMA, RIGHT = 0.95, 1
STEPS = 6000
"""Runs with the same step count share their compiled code."""


class NoisyLineEnv(gymnasium.Env):
    """Observations are (noise, cell). Entering `end_cell` terminates the episode with `terminal_reward`."""

    observation_space, action_space = spaces.Box(-1, 99, (2,)), spaces.Discrete(2)

    def __init__(self, end_cell=10, step_reward=-1.0, terminal_reward=-1.0, noise_scale=0.0, moves=(-1, 1)):
        self.end_cell, self.moves = end_cell, moves
        self.step_reward, self.terminal_reward, self.noise_scale = step_reward, terminal_reward, noise_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self._get_observation(), {}

    def step(self, action):
        self.cell = max(0, self.cell + self.moves[action])
        is_terminal = self.cell == self.end_cell
        mean_reward = self.terminal_reward if is_terminal else self.step_reward
        reward = mean_reward + self.noise_scale * self.np_random.normal()
        return self._get_observation(), reward, is_terminal, False, {}

    def _get_observation(self):
        return np.float32([self.np_random.random(), self.cell])


def make_line_world(episode_limit=200, **settings):
    return {"source": NoisyLineEnv, "kwargs": settings, "gamma": GAMMA, "position": [1], "episode_limit": episode_limit}


@pytest.mark.parametrize(("step_reward", "terminal_reward", "noise_scale"), [(1, 1, 0), (1, 1, 0.5), (0, -10, 0)])
def test_action_values_match_analytic_values_for_dense_noisy_and_terminal_rewards(
    step_reward, terminal_reward, noise_scale
):
    world = make_line_world(
        step_reward=step_reward, terminal_reward=terminal_reward, noise_scale=noise_scale, moves=(1, 1)
    )
    agent = train_agent(world, AGENT, steps=STEPS, options=LANDMARKS, pretraining=SHORT_PRETRAINING).agent
    for cell in (0, 5, 9):
        steps = 9 - cell
        expected_value = step_reward * (1 - GAMMA**steps) / (1 - GAMMA) + GAMMA**steps * terminal_reward
        values = agent.values([0.5, cell])
        assert values[:2] == pytest.approx([expected_value] * 2, abs=0.5 + noise_scale / 2)
        assert values.max() < expected_value + 1


def test_options_reach_goal_that_random_steps_miss():
    world = make_line_world(episode_limit=60, end_cell=30, moves=(-2, 1))
    run = train_agent(world, AGENT, options=LANDMARKS, steps=STEPS, pretraining=SHORT_PRETRAINING)
    assert np.median(run.make_row()["length"][-20:]) <= 33
    agent = run.agent
    assert agent.greedy([0.5, 20])[0] == RIGHT
    assert len(agent.values([0.5, 20])) == 2 + len(agent.option_names)
    potentials = [agent.potential([0.5, cell]) for cell in (5, 20, 28)]
    assert potentials == sorted(potentials)


def test_option_model_and_potential_match_analytic_values():
    run_config = make_run_config(
        make_line_world(),
        AGENT,
        steps=STEPS,
        options=LANDMARKS,
        pretraining=SHORT_PRETRAINING | {"goal_space_updates": 8000},
    )
    agent = Run(run_config, 0, pretrain_models(run_config)).agent
    for start, end in [(2, 5), (7, 5), (5, 1)]:
        model = agent.option_model([0.5, start], agent.option_names.index(f"to ({end}.00)"))
        discount = GAMMA ** abs(end - start)
        assert model.reward == pytest.approx(-(1 - discount) / (1 - GAMMA), abs=0.8)  # within one step
        assert model.discount == pytest.approx(discount, abs=0.05)
        assert model.ends[1] == pytest.approx(end)
        assert agent.potential([0.5, start]) == pytest.approx(-(1 - GAMMA ** (10 - start)) / (1 - GAMMA), abs=1.5)
    assert agent.option_model([0.5, 5], agent.option_names.index("to (5.00)")) is None


def test_action_values_control_when_continuing_beats_termination():
    agent = train_agent(
        make_line_world(step_reward=1, terminal_reward=0),
        AGENT,
        steps=STEPS,
        options=LANDMARKS,
        pretraining=SHORT_PRETRAINING,
    ).agent
    assert agent.greedy([0.5, 9]) == (1 - RIGHT, -1)
    assert [agent.act([0.5, 9]) for _ in range(20)].count(RIGHT) <= 2
    assert agent.potential([0.5, 9]) == agent.values([0.5, 9]).max()


def test_report_lists_option_trials_and_answer_flags_failing_options():
    agents = {"ddqn": {"layers": [8]}, "dyno": {"layers": [8], "options": {"subgoals": [[0], [0.2]], "reach": 3}}}
    agents["goal-space"] = AGENT | {"options": LANDMARKS}
    pretraining = SHORT_PRETRAINING | {
        "steps": 500,
        "goal_space_updates": 10,
        "option_updates": 10,
        "option_layers": [8],
    }
    experiment = {"seeds": 1, "steps": 20, "pretraining": pretraining, "agents": agents}
    results = run_experiment(experiment | {"world": make_line_world(moves=(1, 1))})  # options cannot move left

    context = PlotContext(results.reader)
    rows = [
        dict(zip(table.columns, row, strict=True))
        for table in [model_tables.build_option_quality_table(context)]
        for row in table.rows
    ]
    assert [(row["used by"], row["option"]) for row in rows] == [("dyno", 1), ("dyno", 2), ("goal-space", "all 10")]
    assert all(row["arrives, %"] < 50 for row in rows[:2])
    assert rows[2]["arrives, %"] == 100  # edges follow only observed transitions
    assert len(model_tables.build_landmark_option_table(context).rows) == 10
    dyno, goal_space = (
        next(sentence for sentence in describe_comparisons(results.reader) if sentence.startswith(name))
        for name in ("dyno", "goal")
    )
    assert "they do not arrive" in dyno
    assert "they do not arrive" not in goal_space


@pytest.mark.parametrize("position", [[2], [0, 0]])
def test_invalid_position_indices_raise_input_error(position):
    with pytest.raises(dynaplan.InputError, match=r"world\.position"):
        make_run_config(make_line_world() | {"position": position}, "ddqn", steps=10)


WALLS = ["0 0 0 0.01 1 0.01 1 0", "0 0 0.01 0 0.01 1 0 1", "0 1 0 0.99 1 0.99 1 1", "1 1 0.99 1 0.99 0 1 0"]
BOARD = "ball 0.04\ntarget 0.8 0.2 0.1\nstart 0.2 0.2\n" + "".join(
    f"polygon {wall}\n" for wall in [*WALLS, "0.45 0 0.55 0 0.55 0.6 0.45 0.6"]
)
BOARD_SETTINGS = {
    "options": LANDMARKS,
    "pretraining": SHORT_PRETRAINING | {"steps": 20_000, "goal_space_updates": 10_000},
}


@pytest.fixture(scope="module")
def board_models():
    return pretrain_models(make_run_config({"layout": BOARD}, AGENT, steps=10, **BOARD_SETTINGS))


def test_announced_goals_are_reached_around_wall(board_models):
    world = {"layout": BOARD, "tasks": {"starts": "anywhere"}, "episode_limit": 300}
    run = Run(make_run_config(world, AGENT, episodes=15, **BOARD_SETTINGS), 0, board_models)
    row = run_to_completion(run).make_row()
    assert (row["goal"] == 0).all()
    assert row["steps_per_task"] < 80


def test_greedy_on_the_host_equals_the_compiled_selection(board_models):
    agent = Run(make_run_config({"layout": BOARD}, AGENT, steps=10, **BOARD_SETTINGS), 0, board_models).agent
    config = agent.state.hyperparameters.options._replace(terminal_reward_bounds=np.float32([-50, 20]))
    agent.state = agent.state._replace(hyperparameters=agent.state.hyperparameters._replace(options=config))
    states = np.random.default_rng(0).uniform([0, 0, -1, -1], 1, (200, 4))
    for goal in ([0.8, 0.2], [0.2, 0.8]):
        agent.announce(goal, 100)
        matches = [agent.greedy(state) == NeuralAgent.greedy(agent, state) for state in states]
        assert np.mean(matches) > 0.98  # rounding can decide a tie


def test_goal_smaller_than_option_radius_is_entered(board_models):
    world = {"layout": BOARD.replace("0.2 0.1", "0.2 0.03"), "tasks": {"starts": "anywhere"}, "episode_limit": 300}
    run = run_to_completion(Run(make_run_config(world, AGENT, episodes=15, **BOARD_SETTINGS), 0, board_models))
    assert run.agent.planner.state.radius > 2 * 0.03
    assert (run.make_row()["goal"] == 0).mean() > 0.9


def test_moved_goal_is_rediscovered_and_resumed_run_matches(board_models):
    goals = [{"at": [[0.8, 0.2], [0.2, 0.8]], "every": 3000, "clock": "steps"}]
    run_config = make_run_config({"layout": BOARD, "goals": goals}, AGENT, steps=6000, **BOARD_SETTINGS)
    run, resumed_run = Run(run_config, 0, board_models), Run(run_config, 0, board_models)
    while run.log.progress["steps"] < 3100:
        run.advance()
    resumed_run.restore(run.save())
    early_reward_rate, late_reward_rate = np.diff(run_to_completion(run).make_row()["marks"][[0, 299, 598]]) / 3000
    assert min(early_reward_rate, late_reward_rate) > 80
    assert_same_rows(run, run_to_completion(resumed_run))
