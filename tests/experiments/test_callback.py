"""Tests of `run(callback=...)`: delivery during a run, completeness, and independence of the results."""

import os
import runpy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import REPOSITORY_ROOT, ProbeEnv, run_experiment
from polars.testing import assert_frame_equal

import dynaplan
from dynaplan.experiments.execution import episode_stream

SWEPT_EXPERIMENT = {
    "seeds": 2,
    "steps": 301,
    "random_steps": 45,
    "tuning": "adaptive",
    "world": {"layout": "S...G"},
    "agents": {"dyna": {"sweep": {"planning_steps": [1, 2]}, "vary": {"epsilon": [0.1, 0.5]}}, "q-learning": {}},
}


class GatedEnv(ProbeEnv):
    """Waits at step 1,500 while the file `gate` exists."""

    step_count = 0

    def step(self, action):
        self.step_count += 1
        deadline = time.monotonic() + 20
        with episode_stream.pause_recording():
            while self.step_count == 1500 and Path("gate").exists():
                assert time.monotonic() < deadline, "no callback during the run"
                time.sleep(0.01)
        return super().step(action)


class NoisyAgent:
    """Acts with the global NumPy generator."""

    def __init__(self, **settings):
        pass

    def act(self, observation):
        return np.random.randint(2)  # noqa: NPY002

    def learn(self, transition):
        pass


@pytest.fixture(autouse=True)
def _update_after_every_segment(monkeypatch):
    monkeypatch.setattr(episode_stream, "UPDATE_SECONDS", 0)


def assert_same_episodes(episodes, results):
    assert_frame_equal(episodes, results.scan().collect(), check_row_order=False)


def test_frames_only_grow_and_end_with_all_tuning_and_scored_episodes():
    frames = []
    results = run_experiment(SWEPT_EXPERIMENT, callback=frames.append)
    assert len(frames) > 1 and frames[-1]["tuning"].any() and frames[-1]["random"].any()
    for frame in frames:
        assert_frame_equal(frame, frames[-1].head(len(frame)))
    assert_same_episodes(frames[-1], results)

    stored_count, frames = len(frames[-1]), []
    results = run_experiment(SWEPT_EXPERIMENT | {"tuning_seeds": 2}, seeds=3, callback=frames.append)
    assert len(frames[0]) == stored_count
    assert_same_episodes(frames[-1], results)


@pytest.mark.parametrize("has_workers", [False, True])
def test_callback_runs_in_calling_thread_before_the_only_run_ends(has_workers):
    calls = []

    def open_gate(episodes):
        calls.append((os.getpid(), threading.get_ident(), episodes))
        Path("gate").unlink(missing_ok=True)

    def close_gate(stage, fraction):  # only after validation, which also steps the environment
        if fraction == 0 and not calls:
            Path("gate").touch()

    experiment = {"seeds": 1, "steps": 2001, "world": {"source": GatedEnv}, "agents": {"q-learning": {}}}
    with ThreadPoolExecutor(1) as executor:
        results = run_experiment(
            experiment, callback=open_gate, progress=close_gate, executor=executor if has_workers else None
        )
    assert {call[:2] for call in calls} == {(os.getpid(), threading.get_ident())}
    assert 0 < len(calls[0][2]) < 750
    assert_same_episodes(calls[-1][2], results)


def test_callback_changes_neither_episodes_nor_run_keys():
    def read_file_and_draw(episodes):
        Path("notes.txt").read_text()
        np.random.random()  # noqa: NPY002

    Path("notes.txt").write_text("first")
    experiment = {"seeds": 2, "steps": 99, "world": {"source": ProbeEnv}, "agents": {"noisy": {"kind": NoisyAgent}}}
    episodes = run_experiment(experiment, callback=read_file_and_draw).episodes
    assert_frame_equal(episodes, run_experiment(experiment, "plain").episodes)
    run_files = set(Path("out/runs").iterdir())
    Path("notes.txt").write_text("second")
    run_experiment(experiment)
    assert set(Path("out/runs").iterdir()) == run_files


def test_exception_in_callback_stops_runs_without_failing_them():
    with pytest.raises(ZeroDivisionError):
        run_experiment(SWEPT_EXPERIMENT, callback=lambda episodes: 1 / 0)
    stopped = dynaplan.load("out")
    assert stopped.failures.is_empty() and stopped.reader.count_missing_runs()[0] > 0
    frames = []
    run_experiment(SWEPT_EXPERIMENT, callback=frames.append)
    assert_same_episodes(frames[-1], run_experiment(SWEPT_EXPERIMENT, "undisturbed"))
    with pytest.raises(dynaplan.InputError, match="callback must be a function"):
        run_experiment(SWEPT_EXPERIMENT, callback="print")


def test_tensorboard_example_logs_each_scored_episode_once_at_its_step(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", mock.Mock(SummaryWriter=lambda *arguments, **_: mock.Mock()))
    logger = runpy.run_path(str(REPOSITORY_ROOT / "examples/tensorboard_logging.py"))["TensorBoardLogger"]("logs")
    episodes = run_experiment(SWEPT_EXPERIMENT, callback=logger).episodes
    assert len(logger.writers) == 6
    expected = episodes.filter(agent="q-learning", seed=1, cut_short=False)
    logged = [call.args[1:] for call in logger.writers["q-learning/seed-1"].add_scalar.call_args_list[::2]]
    assert logged == list(zip(expected["return"], expected["length"].cum_sum(), strict=True))
