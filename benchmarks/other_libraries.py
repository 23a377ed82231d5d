"""Comparison with other libraries, in steps per second on one core."""

import json
import os
import time
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np

import dynaplan
from benchmarks.measurement import (
    BenchmarkResult,
    format_rate,
    measure_command,
    measure_peer_rate,
    measure_step_rates,
    pin_to_one_core,
    start_run,
    write_experiment_file,
)

UNLIMITED_STEPS = 10**9


def _compare_rates(name, rate, baseline_rate, min_ratio):
    measured = f"{format_rate(rate)} against {format_rate(baseline_rate)}: {rate / baseline_rate:,.1f}×"
    return BenchmarkResult(name, measured, f"{min_ratio}×", rate >= min_ratio * baseline_rate)


def compare_with_numpy():
    experiment = write_experiment_file(seeds=1500, world={"source": "grazing"}, agents={"dyna": {}})
    measure_command("run", experiment, "--out", "warm-up", "--seeds", 2)
    baseline_rate = measure_peer_rate("numpy_dyna.py")
    for variant, flags, min_ratio in [("without", ["--no-report"], 90), ("with", [], 80)]:
        seconds = measure_command("run", experiment, "--out", variant, "--workers", 1, *flags).seconds
        rate = dynaplan.load(variant).reader.index["steps"].sum() / seconds
        yield _compare_rates(
            f"Dyna, 1,500 seeds, whole command {variant} its report, against plain NumPy",
            rate,
            baseline_rate,
            min_ratio,
        )


def compare_with_simple_options():
    run = start_run({"source": "four-rooms", "slip": 0}, "intra-option-q-learning", steps=UNLIMITED_STEPS)
    mdp, policies = run.config.world.mdp, run.agent.get_plot_data()["option_policies"]
    next_states = np.zeros(mdp.state_count * mdp.action_count, int)
    next_states[mdp.build_dynamics().compute_pair_indices()] = mdp.outcomes["next_state"]
    policies = policies[policies[:, 2] >= 0]
    world = {
        "start": int(mdp.start_states[0]),
        "goal": int(mdp.goal_states[0]),
        "moves": next_states.reshape(mdp.state_count, -1).tolist(),
        "options": [policies[policies[:, 0] == option, 1:].tolist() for option in np.unique(policies[:, 0])],
    }
    Path("world.json").write_text(json.dumps(world))
    name = "Intra-option Q-learning in four rooms, against SimpleOptions"
    yield _compare_rates(name, *measure_step_rates(run), measure_peer_rate("simple_options.py", "world.json"), 2)


def compare_with_rejax():
    """Each dynaplan rate is the mean over 100,000 steps, of which the first 16 make no update, as in rejax."""
    baseline_rate = measure_peer_rate("rejax_dqn.py")
    for use_kernels, backend, min_ratio in [("1", "kernels", 5), ("0", "plain JAX", 1.4)]:
        with pin_to_one_core(), mock.patch.dict(os.environ, DYNAPLAN_KERNELS=use_kernels):
            start_run("pinball", {"kind": "ddqn", "warmup": 16}, steps=100_000).advance()  # compiles
            run, start_time = start_run("pinball", {"kind": "ddqn", "warmup": 16}, steps=100_000), time.perf_counter()
            while not run.finished:
                run.advance()
            rate = 100_000 / (time.perf_counter() - start_time)
        yield _compare_rates(
            f"DDQN on PinBall ({backend}), against rejax on CartPole with a replay of 10,000",
            rate,
            baseline_rate,
            min_ratio,
        )


def compare_with_rejax_on_gymnax():
    """Under `vmap`, rejax slows down as its replay buffer grows, so dynaplan's minimum size, 100, is timed too."""
    world = {"source": "gymnax:make", "kwargs": {"env_id": "CartPole-v1"}}
    for replay_size, min_ratio in [(10_000, 5), (100, 1.4)]:
        agent = {"kind": "ddqn", "layers": [32, 32], "batch": 32, "warmup": 32, "replay": replay_size}
        with pin_to_one_core():
            (rate,) = measure_step_rates(start_run(world, agent, steps=10**7), warmup_steps=5000)
        name = f"DDQN, 32-32, on gymnax's CartPole with a replay of {replay_size:,}, against rejax with 1 or 30 seeds"
        yield _compare_rates(name, rate, measure_peer_rate("rejax_seeds.py", str(replay_size)), min_ratio)


def compare_with_pinball_jax():
    """pinball-jax is not on PyPI, so its rate is from its README. Its DQN copies the target network every 100 steps."""
    agent = {"kind": "ddqn", "layers": [32, 32], "batch": 32, "updates": 1, "replay": 10_000, "warmup": 1000}
    agent |= {"step_size": 0.002, "epsilon": 0.1, "polyak": 0.01}
    with pin_to_one_core():
        (rate,) = measure_step_rates(
            start_run({"source": "pinball", "episode_limit": 1000}, agent, steps=10**7), warmup_steps=5000
        )
    name = "DDQN on PinBall at pinball-jax's published settings: 32-32, batches of 32, a replay of 10,000"
    yield BenchmarkResult(name, f"{format_rate(rate)}; it publishes 18.2 k, from an Apple M1")


def compare_with_stable_baselines():
    for world in ("CartPole-v1", "Acrobot-v1"):
        with pin_to_one_core():
            (rate,) = measure_step_rates(start_run(world, "ddqn", steps=10**6), warmup_steps=2000)
        yield _compare_rates(
            f"DDQN on {world}, against Stable-Baselines3", rate, measure_peer_rate("sb3_dqn.py", world), 4
        )


def compare_with_environment_loop():
    for world in ("FrozenLake-v1", "Taxi-v4"):
        python_run = start_run(world, "dyna", compiled=False, steps=UNLIMITED_STEPS)
        rate, baseline_rate = measure_step_rates(python_run, _EnvironmentOnlyRun(world), warmup_steps=20_000)
        measured = f"{format_rate(rate)} against {format_rate(baseline_rate)}: {rate / baseline_rate:.0%}"
        yield BenchmarkResult(
            f"Dyna through the `step` of {world}, against a bare loop", measured, "60%", rate >= 0.6 * baseline_rate
        )


class _EnvironmentOnlyRun:
    """Steps an environment with presampled actions and no agent. It has the interface of `measure_step_rates`."""

    finished = False

    def __init__(self, world):
        self.environment, self.log, self.progress = gymnasium.make(world), self, {"steps": 0}
        self.actions = np.random.default_rng(0).integers(self.environment.action_space.n, size=4096).tolist()
        self.environment.reset(seed=0)

    def advance(self):
        for action in self.actions:
            _, _, terminated, truncated, _ = self.environment.step(action)
            if terminated or truncated:
                self.environment.reset()
        self.progress["steps"] += len(self.actions)
