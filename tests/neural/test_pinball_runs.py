"""End-to-end PinBall runs, on an empty board where options train quickly."""

import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
import tomli_w
from helpers import (
    assert_same_rows,
    interrupt_when,
    invoke_cli,
    make_run_config,
    pretrain_models,
    run_experiment,
    run_to_completion,
    start_cli,
)
from PIL import Image
from polars.testing import assert_frame_equal

import dynaplan
from dynaplan.core import saving
from dynaplan.core.episode_log import TERMINATED, TIME_LIMIT
from dynaplan.experiments.execution.jobs.engines import make_pretraining
from dynaplan.experiments.execution.jobs.runs import Run, RunBatch
from dynaplan.neural import driver

WALLS = ["0 0 0 0.01 1 0.01 1 0", "0 0 0.01 0 0.01 1 0 1", "0 1 0 0.99 1 0.99 1 1", "1 1 0.99 1 0.99 0 1 0"]
WORLD = {"layout": "ball 0.03\ntarget 0.7 0.3 0.1\nstart 0.3 0.7\n" + "".join(f"polygon {wall}\n" for wall in WALLS)}
SMALL_PRETRAINING = {"steps": 20_000, "shared": True, "frequencies": 1} | {
    f"{part}_{name}": value
    for part in ("option", "model")
    for name, value in {"layers": [32, 32], "updates": 8000, "batch": 64, "step_size": 0.005}.items()
}
RUN_SETTINGS = {"steps": 6000, "options": {"subgoals": [[0.5, 0.5]], "radius": 0.1}, "pretraining": SMALL_PRETRAINING}
AGENT = {"kind": "dyna-options", "layers": [32], "batch": 16, "warmup": 100, "reward_scale": 0.001, "step_size": 0.005}
EXPERIMENT = {"seeds": 2, "world": WORLD, "agents": {"both": AGENT}} | RUN_SETTINGS


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_experiment(EXPERIMENT, tmp_path_factory.mktemp("pinball"))


@pytest.fixture(scope="module")
def models(results):
    candidate = results.reader.tuned_variants[0].candidate
    return {part: results.reader.read_arrays("models", key, 2_000_000_000) for part, key in candidate.models.items()}


def test_pretrained_options_arrive_and_predict_their_discounts(models):
    evaluation = saving.select_prefix("inspection/", models["options"])
    assert evaluation["arrived"].mean(axis=1).min() > 0.9
    assert np.abs(evaluation["predicted_discount"] - evaluation["real_discount"]).mean() < 0.05


def test_pretrained_primitive_model_has_small_errors(models):
    evaluation = saving.select_prefix("inspection/", models["model"])
    assert np.nanmedian(evaluation["next_state_error"]) < 0.02
    assert np.nanmedian(evaluation["reward_error"]) < 0.2


def test_agent_beats_random_policy_and_report_plots_its_models(results):
    assert results.summary()["score"][0] > 40  # a random policy scores about 10
    page = results.report().read_text()
    assert "One model serves all seeds" in page
    figure_names = {path.stem for path in (results.directory / "figures").glob("*.png")}
    assert figure_names >= {
        "world",
        "curves",
        "option-discounts",
        "option-rewards",
        "option-rollouts",
        "model-errors",
        "trajectories",
    }


def test_saved_agent_loads_with_equal_values_and_renders_a_gif(results, models):
    agent = dynaplan.load(results.directory).agent("both")
    retrained_agent = run_to_completion(Run(make_run_config(WORLD, AGENT, **RUN_SETTINGS), 0, models)).agent
    np.testing.assert_array_equal(agent.values([0.4, 0.6, 0, 0]), retrained_agent.values([0.4, 0.6, 0, 0]))
    assert 0.7 < agent.option_model([0.4, 0.6, 0, 0], 1).discount < 1
    assert invoke_cli("watch", results.directory, "--agent", "both", "--out", "ball.gif").exit_code == 0
    assert Image.open("ball.gif").n_frames > 5


def test_compiled_driver_matches_python_driver():
    """The goal is near and its reward is scheduled, so the runs cover both endings and the schedule time."""
    goal = {"at": [0.36, 0.64], "radius": 0.05, "rewards": [100, -50], "every": 3}
    world = WORLD | {"goals": [goal], "episode_limit": 25}
    config = make_run_config(
        world, {"kind": "ddqn", "layers": [8], "batch": 16, "warmup": 100, "epsilon": 0.8}, steps=2500
    )
    compiled_run, python_run = (
        run_to_completion(Run(config, 0, {}, compiled=is_compiled)) for is_compiled in (True, False)
    )
    assert type(compiled_run.driver) is not type(python_run.driver)
    assert {TERMINATED, TIME_LIMIT} <= set(compiled_run.make_row()["ending"])
    assert_same_rows(compiled_run, python_run)
    for actual, expected in zip(*(jax.tree.leaves(run.agent.state) for run in (compiled_run, python_run)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_changing_traced_hyperparameters_does_not_recompile(results, models):
    cache_size = driver._run_segment._cache_size()
    agent = AGENT | {"step_size": 0.001, "epsilon": 0.3, "polyak": 0.5, "warmup": 7}
    run_to_completion(Run(make_run_config(WORLD, agent, **RUN_SETTINGS), 5, models))
    assert driver._run_segment._cache_size() == cache_size


def test_x64_mode_does_not_change_rows(models):
    config = make_run_config(WORLD, AGENT, **RUN_SETTINGS)
    with jax.enable_x64(True):
        x64_run = run_to_completion(Run(config, 0, models))
        environment = config.world.make_environment()
        environment.reset()
        assert environment.step(0)[0].dtype == np.float32
    assert_same_rows(x64_run, run_to_completion(Run(config, 0, models)))


def test_model_keys_differ_between_boards():
    other_world = {"layout": WORLD["layout"].replace("ball 0.03", "ball 0.031")}
    assert not set(make_run_config(WORLD, AGENT, **RUN_SETTINGS).model_keys.values()) & set(
        make_run_config(other_world, AGENT, **RUN_SETTINGS).model_keys.values()
    )


def test_run_stopped_by_sigterm_resumes_from_checkpoint(results):
    Path("board.toml").write_text(tomli_w.dumps(EXPERIMENT))
    shutil.copytree(results.directory / "models", "out/models")
    process = start_cli("run", "board.toml", "--out", "out", "--workers", 1, DYNAPLAN_CHECKPOINT_SECONDS="0")
    assert "Stopped" in interrupt_when(
        process, lambda: list(Path("out/checkpoints").glob("*.safetensors")), signal.SIGTERM
    )
    assert process.returncode == 130
    assert_frame_equal(run_experiment("board.toml").episodes, results.episodes)
    assert not list(Path("out/checkpoints").iterdir())


def test_batched_runs_match_single_runs(models):
    configs = [
        make_run_config(WORLD, AGENT | {"warmup": 15, "step_size": step_size}, **RUN_SETTINGS | {"steps": 17})
        for step_size in (0.001, 0.01)
    ]
    batched_runs = [Run(config, seed, models, batched=True) for seed, config in enumerate(configs)]
    batch = RunBatch(batched_runs)
    batch.advance()
    batch.detach_members()
    for seed, (config, batched_run) in enumerate(zip(configs, batched_runs, strict=True)):
        single_run = run_to_completion(Run(config, seed, models))
        assert single_run.agent.state.action_values.update_count > 0
        expected, actual = single_run.agent.save(), batched_run.agent.save()
        assert expected.keys() == actual.keys()
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)
        assert_same_rows(single_run, batched_run)


def test_models_without_pretraining_learn_online():
    config = make_run_config(
        WORLD,
        AGENT | {"epsilon": 0.5},
        **RUN_SETTINGS
        | {
            "steps": 12_000,
            "options": RUN_SETTINGS["options"] | {"online": True},
            "pretraining": SMALL_PRETRAINING | {"steps": 0},
        },
    )
    agent = run_to_completion(Run(config, 0, pretrain_models(config))).agent
    near_discount, far_discount = (
        agent.option_model(state, 1).discount for state in ([0.42, 0.58, 0.5, -0.5], [0.3, 0.7, -0.8, 0.8])
    )
    assert near_discount > 0.85 > far_discount


def test_eigen_discovery_finds_distant_subgoals_among_visited_states():
    config = make_run_config(
        WORLD, AGENT | {"kind": "dyno"}, **RUN_SETTINGS | {"options": {"source": "eigen", "count": 2}}
    )
    goal, first, second = np.asarray(make_pretraining(config, "options", 0).models.subgoals)
    assert goal.tolist() == pytest.approx([0.7, 0.3])
    assert np.linalg.norm(first - second) > 0.7
