import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces

import dynaplan
from dynaplan.cli import main
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.experiments.execution.jobs import engines
from dynaplan.experiments.execution.jobs.runs import Run

REPOSITORY_ROOT = Path(__file__).parents[1]
REFERENCE_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
needs_reference_data = pytest.mark.skipif(
    not REFERENCE_DATA_DIRECTORY.is_dir(), reason="the third-party reference data is absent"
)
CORRIDOR = {"layout": "S..G", "gamma": 0.9}
UP, DOWN, LEFT, RIGHT = range(4)


def make_run_config(world, agent, **settings):
    world = {"source": world} if not isinstance(world, dict) else world
    agent = {"kind": agent} if isinstance(agent, str) else agent
    (config,) = make_plan(dynaplan.Experiment(world=world, agents={"agent": agent}, **settings)).run_configs.values()
    return config


def pretrain_models(config, seed=0):
    return {part: engines.pretrain_model(config, part, seed) for part in config.model_keys}


def run_to_completion(run):
    while not run.finished:
        run.advance()
    return run


def train_agent(world, agent, seed=0, **settings):
    config = make_run_config(world, agent, **settings)
    return run_to_completion(Run(config, seed, pretrain_models(config, seed)))


def collect_rows(world, agent, seeds, **settings):
    config = make_run_config(world, agent, **settings)
    return [run_to_completion(Run(config, seed, {})).make_row() for seed in range(seeds)]


def assert_same_rows(first, second):
    """Compare the results of two runs. Their backends may differ, as between a batched and a single run."""
    first_row, second_row = (run.make_row() | {"backend": None} for run in (first, second))
    np.testing.assert_equal(first_row, second_row)


def make_corridor_env(**settings):
    return gymnasium.make("dynaplan/GridWorld-v0", **(CORRIDOR | settings))


def run_experiment(experiment, out="out", **options):
    return dynaplan.run(experiment, out, **({"workers": 1, "report": False} | options))


def invoke_cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def start_cli(*arguments, **environment):
    command = [sys.executable, "-m", "dynaplan", *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def interrupt_when(process, condition, signal_number=signal.SIGKILL):
    """Send `signal_number` to `process` once `condition()` is true, and return its output."""
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    process.send_signal(signal_number)
    return process.communicate(timeout=60)[0]


class ProbeEnv(gymnasium.Env):
    """A chain of two states. In the second, action 1 yields `reward`, and any action ends the episode.

    The episode terminates if `ends` is true, and is otherwise truncated. `masked` forbids action 0 in the second state.
    """

    def __init__(self, vector=False, reward=1.0, ends=True, start=0, masked=False):
        self.observation_space = spaces.Box(0, 1, (2,)) if vector else spaces.Discrete(2, start=start)
        self.action_space = spaces.Discrete(2, start=start)
        self.vector, self.reward, self.ends, self.start, self.masked = vector, reward, ends, start, masked
        self.state = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self._get_observation()

    def step(self, action):
        assert action in self.action_space
        assert not (self.masked and self.state == 1 and action == self.start), "a masked action was taken"
        previous_state, self.state = self.state, 1
        observation, info = self._get_observation()
        reward = self.reward * (previous_state == 1 and action == self.start + 1)
        return observation, reward, previous_state == 1 and self.ends, previous_state == 1 and not self.ends, info

    def _get_observation(self):
        info = {"action_mask": np.array([self.state == 0, 1], np.int8)} if self.masked else {}
        return np.eye(2, dtype=np.float32)[self.state] if self.vector else self.start + self.state, info
