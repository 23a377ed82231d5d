"""Neural goal-space planning with default settings in OGBench's pointmaze and Gymnasium-Robotics' PointMaze.

They need `pip install mujoco gymnasium-robotics` and `pip install --no-deps ogbench`. Tuning used neither these seeds
nor these datasets. Results are stored in the checkout's `runs` directory, so an interrupted benchmark resumes.
"""

import itertools
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np

import dynaplan
from benchmarks.measurement import ROOT, BenchmarkResult, pin_to_one_core
from benchmarks.ogbench_datasets import KINDS, MAZES, STEP_COUNT, get_dataset_path

SEEDS, FIRST_SEED = int(os.environ.get("SEEDS", 5)), 30
WORKERS = int(os.environ.get("WORKERS", 0)) or None
TASK_COUNT, EPISODES_PER_TASK = 5, 50
BASELINE_EPISODES_PER_TASK = 10
"""A failed episode takes 1,000 steps, so the agent without options is evaluated on fewer."""
WITH_OPTIONS = {"kind": "goal-space"}
WITHOUT_OPTIONS = {"kind": "goal-space", "options": {"source": "none"}}
POINT_MAZE, POINT_MAZE_STEPS = "gymnasium_robotics:PointMaze_Large_Diverse_GR-v3", 300_000


def _run_frozen_agents(name, agents, **experiment):
    """Return the success rate of each seed in percent, by agent."""
    experiment |= {"agents": agents, "seeds": SEEDS, "first_seed": FIRST_SEED, "frozen": True, "score": "success-rate"}
    scores = dynaplan.run(experiment, ROOT / "runs/ogbench" / name, workers=WORKERS, report=False).scores
    return {agent: 100 * rows["score"].to_numpy() for (agent,), rows in scores.group_by("agent", maintain_order=True)}


def _format_rates(rates):
    return f"{rates.mean():.1f}% (seeds: {', '.join(f'{rate:.3g}' for rate in rates)})"


def _evaluate_on_ogbench(maze, kind, label, agent, episodes_per_task):
    reset_options = [{"task_id": task + 1} for task in range(TASK_COUNT)]
    return _run_frozen_agents(
        f"{maze}-{kind}-{label}",
        {label: agent},
        world={"source": f"ogbench:pointmaze-{maze}-v0", "reset_options": reset_options},
        pretraining={"dataset": str(get_dataset_path(maze, kind))},
        episodes=TASK_COUNT * episodes_per_task,
    )[label]


def evaluate_ogbench():
    for maze, kind in itertools.product(MAZES, KINDS):
        rates = _evaluate_on_ogbench(maze, kind, "goal-space", WITH_OPTIONS, EPISODES_PER_TASK)
        target = 90 if maze == "teleport" else 98
        yield BenchmarkResult(f"{maze}-{kind}", _format_rates(rates), f"{target}%", rates.mean() >= target)


def evaluate_ogbench_without_options():
    for maze, kind in itertools.product(MAZES, KINDS):
        rates = _evaluate_on_ogbench(maze, kind, "without-options", WITHOUT_OPTIONS, BASELINE_EPISODES_PER_TASK)
        yield BenchmarkResult(f"{maze}-{kind}, without options", _format_rates(rates))


def _run_greedy_episode(env, agent, task):
    """Return whether `agent.greedy`, which has no stall escape, reaches the goal of `task`."""
    observation, info = env.reset(options={"task_id": task + 1})
    agent.announce(info["goal"])
    terminated = truncated = False
    while not (terminated or truncated):
        observation, _, terminated, truncated, info = env.step(agent.greedy(observation)[0])
    return info["success"]


def evaluate_greedy_loop():
    """Step the first seed's agents, which `evaluate_ogbench` stored, in a user's own loop."""
    for maze, kind in itertools.product(("giant", "teleport"), KINDS):
        directory = ROOT / "runs/ogbench" / f"{maze}-{kind}-goal-space"
        agent = dynaplan.load(directory, allow_imports=True).agent("goal-space")
        env = gymnasium.make(f"ogbench:pointmaze-{maze}-v0")
        np.random.seed(FIRST_SEED)  # noqa: NPY002 (the environment uses this generator)
        successes = [_run_greedy_episode(env, agent, task) for task in list(range(TASK_COUNT)) * 10]
        yield BenchmarkResult(f"{maze}-{kind}, by announce and greedy", f"{sum(successes):.0f} of {len(successes)}")


def evaluate_point_maze():
    agents = {"goal-space": WITH_OPTIONS, "without-options": WITHOUT_OPTIONS, "her": {"discount": 0.93}}
    settings = {"world": {"source": POINT_MAZE}, "pretraining": {"steps": POINT_MAZE_STEPS}, "episodes": 50}
    for agent, rates in _run_frozen_agents("point-maze", agents, **settings).items():
        target = ("95%", rates.mean() >= 95) if agent == "goal-space" else ()
        yield BenchmarkResult(f"PointMaze: {agent}", _format_rates(rates), *target)


def _measure_call_seconds(*functions, call_count=1000):
    """Return the median CPU seconds of a call of each of `functions`, from interleaved measurements."""

    def measure_function(function):
        start_time = time.process_time()
        for _ in range(call_count):
            function()
        return (time.process_time() - start_time) / call_count

    return np.median([[measure_function(function) for function in functions] for _ in range(11)], axis=0)


def _measure_step_and_greedy(env, agent):
    """Return the CPU seconds of `env.step` and of `agent.greedy`."""
    observation, info = env.reset(seed=0)
    if "goal" in info:
        agent.announce(info["goal"])
    actions = itertools.cycle([env.action_space.sample() for _ in range(1000)])
    return _measure_call_seconds(lambda: env.step(next(actions)), lambda: agent.greedy(observation))


def _measure_ogbench_agent(dataset_path):
    """Return the CPU seconds of `make_agent`, `step` and `greedy`, and this process's peak memory in GB."""
    env, start_time = gymnasium.make("ogbench:pointmaze-giant-v0"), time.process_time()
    agent = dynaplan.make_agent("goal-space", env, pretraining={"dataset": dataset_path})
    seconds = time.process_time() - start_time
    return seconds, *_measure_step_and_greedy(env, agent), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _compare_greedy_with_step(name, step_seconds, greedy_seconds):
    measured = f"{greedy_seconds * 1e6:.0f} µs, against {step_seconds * 1e6:.0f} µs"
    return BenchmarkResult(f"{name}: greedy, against step", measured, "less", greedy_seconds < step_seconds)


def measure_speed():
    """The OGBench agent is made in a new process, so that its time includes imports and JAX's compilation."""
    with pin_to_one_core():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            future = executor.submit(_measure_ogbench_agent, str(get_dataset_path("giant", "stitch")))
            seconds, step_seconds, greedy_seconds, gigabytes = future.result()
        limit = STEP_COUNT * step_seconds
        measured = f"{seconds:.0f} s, against {limit:.0f} s for a million steps"
        yield BenchmarkResult("OGBench: from a million transitions to an agent", measured, "less", seconds < limit)
        yield BenchmarkResult("OGBench: peak memory", f"{gigabytes:.2f} GB", "1.5 GB", gigabytes < 1.5)
        yield _compare_greedy_with_step("OGBench", step_seconds, greedy_seconds)
        env = gymnasium.make(POINT_MAZE)
        agent = dynaplan.make_agent("goal-space", env, pretraining={"steps": 30_000, "goal_space_updates": 2000})
        yield _compare_greedy_with_step("PointMaze", *_measure_step_and_greedy(env, agent))
