"""Tasks on boards, and the generated maze."""

import copy

import numpy as np
import pytest
from helpers import make_run_config, run_to_completion

import dynaplan
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.task_log import TASK_COLUMNS

SPLIT_BOARD = "ball 0.02\nstart 0.2 0.5\npolygon 0.45 -0.1 0.55 -0.1 0.55 1.1 0.45 1.1\n"
"""A vertical wall divides this board into two disconnected regions."""


def sample_tasks(world, seed, count):
    return [world.tasks.sample_task(seed, index) for index in range(count)]


def test_anywhere_samples_reachable_positions_determined_by_seed():
    world = load_world({"layout": SPLIT_BOARD, "tasks": {"starts": "anywhere"}})
    positions = np.array([[task.start, task.goal] for task in sample_tasks(world, 0, 100)])
    assert 0.4 < positions[..., 0].max() < 0.43
    assert np.linalg.norm(positions[:, 0] - positions[:, 1], axis=1).min() >= 0.08
    np.testing.assert_equal(sample_tasks(world, 0, 5), sample_tasks(world, 0, 5))
    assert (sample_tasks(world, 1, 1)[0].goal != positions[0, 1]).any()


def test_consecutive_listed_goals_differ_and_share_region_with_start():
    tasks = {"goals": [[0.1, 0.1], [0.9, 0.1], [0.9, 0.9]], "starts": [[0.2, 0.5], [0.8, 0.5]]}
    sampled_tasks = sample_tasks(load_world({"layout": SPLIT_BOARD, "tasks": tasks}), 3, 30)
    assert np.diff([task.goal_index for task in sampled_tasks]).all()
    assert all((task.start[0] < 0.5) == (task.goal_index == 0) for task in sampled_tasks)


@pytest.mark.parametrize(
    ("goals", "message"),
    [([[0.9, 0.1]], "cannot be reached"), ([[0.5, 0.5]], "inside an obstacle"), ([1, 2, 3], "x, y")],
)
def test_unreachable_goal_is_rejected(goals, message):
    with pytest.raises(dynaplan.InputError, match=message):
        load_world({"layout": SPLIT_BOARD, "tasks": {"goals": goals}})


def test_only_the_announced_goal_ends_an_episode():
    tasks = {"goals": [[0.1, 0.1], [0.3, 0.9]], "every": 2}
    environment = load_world({"layout": SPLIT_BOARD + "target 0.3 0.3 0.05", "tasks": tasks}).make_environment()
    goal = environment.reset(seed=0)[1]["announced_goal"]
    for position in ([0.1, 0.1], [0.3, 0.9], [0.3, 0.3]):
        environment.reset(seed=0, options={"state": [*position, 0, 0]})
        _, reward, terminated, _, _ = environment.step(4)
        assert (reward, terminated) == ((10_000, True) if np.allclose(goal[:2], position) else (-1, False))
    task_indices = [(environment.reset()[1]["task"], environment.step(4))[0] for _ in range(4)]
    assert task_indices == [0, 1, 1, 2]


@pytest.mark.parametrize("size", [2, 7])
def test_maze_passages_form_spanning_tree(size):
    world = load_world({"source": "pinball-maze", "kwargs": {"size": size, "seed": 1}, "tasks": {}})
    assert len(np.unique((world.tasks.goals.points * size).astype(int), axis=0)) == size**2
    lines, cells = np.meshgrid(np.arange(1, size), np.arange(size) + 0.5)
    wall_midpoints = np.column_stack([lines.ravel(), cells.ravel()]) / size
    assert world.board.is_clear(np.concatenate([wall_midpoints, wall_midpoints[:, ::-1]])).sum() == size**2 - 1


def make_task_run(agent, compiled=True, **budget):
    tasks = {"starts": "anywhere", "every": 2, "goals": [[0.1, 0.1], [0.3, 0.9], [0.2, 0.5]]}
    world = {"layout": SPLIT_BOARD + "target 0.3 0.3 0.15", "tasks": tasks, "episode_limit": 30}
    return Run(make_run_config(world, {"kind": "ddqn", "layers": [8]} | agent, **budget), 0, {}, compiled)


def finish_run(run):
    return run_to_completion(run).make_row()


def test_compiled_tasks_give_the_rows_of_the_gymnasium_environment():
    compiled_run, python_run = (make_task_run({"epsilon": 0.9}, compiled, episodes=60) for compiled in (True, False))
    actual, expected = finish_run(compiled_run), finish_run(python_run)
    assert type(compiled_run.driver) is not type(python_run.driver)
    assert 0 < expected["success_rate"] < 1
    for column in ("length", "return", "goal", "ending", *TASK_COLUMNS):
        np.testing.assert_allclose(actual[column], expected[column], atol=1e-5, err_msg=column)
    goal_inputs = np.asarray(compiled_run.agent.state.real_replay.rows)[actual["length"].cumsum() - 1, 4:6]
    np.testing.assert_allclose(goal_inputs.ravel(), actual["task_goals"])


def test_compiled_tasks_end_the_random_phase_and_resume_from_a_checkpoint():
    run, resumed_run = (make_task_run({"epsilon": 0.9}, random_steps=45, episodes=60) for _ in range(2))
    run.driver.segment_steps = 20
    while run.log.progress["steps"] < 100:
        run.advance()
    resumed_run.restore(copy.deepcopy(run.save()))
    expected = finish_run(run)
    assert expected["length"][:2].tolist() == [30, 15]
    assert np.isnan(expected["task_goals"][:4]).all() and np.isfinite(expected["task_goals"][4:]).all()
    np.testing.assert_equal(finish_run(resumed_run), expected)
