"""`compare` in environments that announce goals, and with datasets."""

import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from goal_environments import KeyGridEnv, PlaneEnv
from helpers import invoke_cli

import dynaplan
from dynaplan.api.comparison.command import build_comparison
from dynaplan.experiments.configuration.experiment_plan import make_plan


def log_random_episodes(env, episode_count, row_count):
    """Return random steps in OGBench's layout. The episodes do not stop at their goals."""
    env.action_space.seed(0)
    observations, actions = [], [env.action_space.sample() for _ in range(episode_count * row_count)]
    for index, action in enumerate(actions):
        if index % row_count == 0:
            observation, _ = env.reset(seed=index)
        observations.append(observation)
        observation = env.step(action)[0]
    return {"observations": observations, "actions": actions, "episode": np.arange(len(actions)) // row_count}


def list_runs(source, **changes):
    experiment, _, text = build_comparison(source, None, None, changes)
    return [config.run for config in make_plan(experiment).run_configs.values()], tomllib.loads(text)


def test_goal_environment_gets_frozen_pair_and_her_with_equal_data():
    runs, tables = list_runs(PlaneEnv, **{"world.episode_limit": 100})
    assert [(run.kind, run.options.source == "none") for run in runs] == [
        ("goal-space", False),
        ("goal-space", True),
        ("her", True),
    ]
    assert {(run.budget.frozen, run.pretraining.steps) for run in runs} == {(True, 40_000)}
    assert (tables["score"], tables["seeds"]) == ("success-rate", 5)

    runs, tables = list_runs(PlaneEnv, **{"pretraining.dataset": log_random_episodes(PlaneEnv(), 10, 11)})
    assert {(len(run.dataset), run.pretraining.steps) for run in runs} == {(100, 100)}
    assert tables["pretraining"] == {"dataset": "<dict>"}


def test_dataset_replaces_random_phase_in_world_without_goals():
    Path("steps.csv").write_text("obs,action,reward,next_obs\n0,1,0,4\n")
    runs, tables = list_runs("FrozenLake-v1", **{"pretraining.dataset": Path("steps.csv")})
    assert {(len(run.dataset), run.budget.random_steps) for run in runs} == {(1, 0)}
    assert tables["pretraining"] == {"dataset": "steps.csv"}


def test_discrete_goal_environment_is_solved_from_dataset_without_rewards():
    changes = {"world.episode_limit": 20, "episodes": 10}
    dataset = log_random_episodes(KeyGridEnv(), 100, 11)
    results = dynaplan.compare(KeyGridEnv, "out", dataset=dataset, seeds=2, set=changes, workers=1, report=False)
    scores = dict(results.summary().select("agent", "score").rows())
    assert results.summary().filter(planning_steps=100)["score"].to_list() == [1, 1]
    assert 0 < scores["q-learning"] < 1
    assert results.answer().startswith("Do options help to take on new tasks")
    cell_counts = np.ravel(results.plot("data"))[0].collections[0].get_array()
    assert (cell_counts.shape, cell_counts.sum()) == ((4, 4), 1000)
    axes = results.plot("failures", agents="q-learning")
    assert len(axes.lines[1].get_xdata()) == round(20 * (1 - scores["q-learning"]))
    plt.close("all")


def test_invalid_dataset_is_reported_before_any_file_is_written():
    Path("steps.csv").write_text("obs,action,reward,next_obs\n0,7,0,4\n")
    result = invoke_cli("compare", "FrozenLake-v1", "--dataset", "steps.csv")
    assert result.exit_code == 2
    assert "'actions' holds 7 in line 2" in " ".join(result.output.split())
    assert not Path("runs").exists()
