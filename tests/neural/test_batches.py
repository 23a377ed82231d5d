"""The batched driver's program, and runs that fail within a batch."""

import re

import numpy as np
import pytest
from helpers import make_run_config, pretrain_models, run_experiment
from polars.testing import assert_frame_equal

import dynaplan
from dynaplan.core.episode_log import RolloutSegment
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run, RunBatch, make_batch
from dynaplan.neural.batch_driver import run_batched_segment

SMALL_AGENT = {"layers": [8], "batch": 8, "warmup": 10}
PRETRAINING = {"steps": 300, "option_layers": [8], "model_layers": [8], "option_updates": 5, "model_updates": 5}


@pytest.mark.parametrize("kind", ["ddqn", "dyna-options"])
def test_batched_step_has_no_data_dependent_control_flow(kind):
    config = make_run_config("pinball", {"kind": kind} | SMALL_AGENT, steps=100, pretraining=PRETRAINING)
    models = pretrain_models(config)
    driver = RunBatch([Run(config, seed, models, batched=True) for seed in range(2)])._driver
    segments = RolloutSegment._make(np.array([value] * 2) for value in (5, 5, False, 0, 0))
    traced = run_batched_segment.trace(driver._algorithm, driver._states, segments, driver._environment_config, 5)
    # A loop with a constant trip count is a `scan`. The one `while` is the loop over the segment's steps.
    assert re.findall(r"\b(while|cond)\[", str(traced.jaxpr)) == ["while"]


def test_replay_buffer_is_not_copied_between_segments():
    config = make_run_config("pinball", {"kind": "ddqn"} | SMALL_AGENT, steps=100)
    runs = [Run(config, seed, {}, batched=True) for seed in range(2)]
    for run in runs:
        run.driver.segment_steps = 20
    batch, addresses = RunBatch(runs), set()
    while not runs[0].finished:
        batch.advance()
        addresses.add(batch._driver._states.agent.real_replay.rows.unsafe_buffer_pointer())
    assert len(addresses) == 1
    batch.detach_members()
    assert runs[1].agent.state.real_replay.added_count == 100


@pytest.mark.parametrize(("kind", "part"), [("dyno", "options"), ("dyna", "model"), ("goal-space", "goal-space")])
def test_batched_pretraining_matches_unbatched_pretraining(kind, part):
    pretraining = PRETRAINING | {"goal_space_updates": 5}
    config = make_run_config("pinball", {"kind": kind, "layers": [8]}, steps=100, pretraining=pretraining)
    jobs = [engines.make_pretraining(config, part, seed, batched=True) for seed in range(2)]
    make_batch(jobs).advance()
    for seed, job in enumerate(jobs):
        assert job.finished
        expected, actual = engines.pretrain_model(config, part, seed), job.save()
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


def test_diverged_run_fails_alone_and_other_runs_resume_from_checkpoints(monkeypatch):
    agents = {
        "stable": {"kind": "ddqn"} | SMALL_AGENT,
        "diverging": {"kind": "ddqn", "reward_scale": 1e38} | SMALL_AGENT,
    }
    experiment = {"seeds": 2, "steps": 2100, "world": {"source": "pinball"}, "agents": agents}
    monkeypatch.setenv("DYNAPLAN_BATCH_BYTES", str(10**9))

    def run_failing_experiment(output_directory):
        with pytest.raises(dynaplan.RunFailedError, match="diverged") as failure:
            run_experiment(experiment, output_directory)
        return failure.value.results

    uninterrupted = run_failing_experiment("uninterrupted")
    monkeypatch.setenv("DYNAPLAN_CHECKPOINT_SECONDS", "0")
    resumed = run_failing_experiment("resumed")
    assert resumed.failures["agent"].to_list() == ["diverging"] * 2
    assert resumed.episodes["length"].sum() == 2 * 2100
    assert_frame_equal(resumed.episodes, uninterrupted.episodes)
