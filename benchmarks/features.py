"""Features on a small and a large input: seconds of the whole command, and of the same call in a warm Python process.

Both use one worker and write no report. The inputs are generated, and no constant was tuned on them.
"""

from pathlib import Path

import numpy as np
import polars as pl

import dynaplan
from benchmarks.measurement import (
    BenchmarkResult,
    measure_command,
    measure_seconds,
    write_experiment_file,
    write_random_map,
)
from benchmarks.planning import GOAL_REWARD_ONLY, make_random_layout
from dynaplan.worlds.loading import load_world


def _format_seconds(command_seconds, python_seconds):
    return f"command {command_seconds:.1f} s, Python {python_seconds:.2f} s"


def _measure_experiments(name, experiments_by_size):
    """Yield the times of each experiment. The first one also runs beforehand, to compile."""
    for index, (size, tables) in enumerate(experiments_by_size.items()):
        path, directory = write_experiment_file(**{"seeds": 1} | tables), Path(f"{name} {index}")
        if index == 0:
            measure_command("run", path, "--out", directory / "warm-up-command", "--workers", 1, "--no-report")
            dynaplan.run(path, directory / "warm-up-python", workers=1, report=False)
        usage = measure_command("run", path, "--out", directory / "command", "--workers", 1, "--no-report")
        seconds = measure_seconds(dynaplan.run, path, directory / "python", workers=1, report=False)
        yield BenchmarkResult(f"{name}: {size}", f"{_format_seconds(usage.seconds, seconds)}, {usage.gigabytes:.2f} GB")


def _make_map_experiments(agent, sizes, **settings):
    """Return an experiment for each (side length, step count) in `sizes`."""
    return {
        f"{side_length} × {side_length} cells, {steps:,} steps": settings
        | {"steps": steps, "world": {"source": write_random_map(side_length)}, "agents": {"agent": agent}}
        for side_length, steps in sizes
    }


def measure_option_critic():
    sizes = [(20, 100_000), (300, 5_000_000)]
    yield from _measure_experiments("option-critic", _make_map_experiments({"kind": "option-critic"}, sizes))


def measure_exploration():
    agent = {"kind": "q-learning", "epsilon": 1, "exploration": "options", "options": {"source": "covering-eigen"}}
    experiments = _make_map_experiments(agent, [(20, 50_000), (100, 1_000_000)], score="steps-to-coverage")
    yield from _measure_experiments("covering-eigen", experiments)


def _write_map_dataset(world, row_count, suffix):
    """Write `row_count` random transitions of the map `world` in the format of `suffix`, and return the file name."""
    dynamics = load_world({"source": world}).mdp.build_dynamics()
    indices = np.random.default_rng(0).integers(len(dynamics.outcomes), size=row_count)
    outcomes = dynamics.outcomes[indices]
    states, actions = np.divmod(dynamics.compute_pair_indices()[indices], dynamics.action_count)
    columns = {"observations": states, "actions": actions, "rewards": -np.ones(row_count)}
    columns |= {"next_observations": outcomes["next_state"], "terminated": outcomes["terminal"]}
    path = f"steps-{row_count}.{suffix}"
    if suffix == "npz":
        np.savez(path, **columns)
    else:
        getattr(pl.DataFrame(columns), f"write_{suffix}")(path)
    return path


def measure_datasets():
    experiments = {}
    for side_length, row_count, suffixes in [(20, 10_000, ["npz"]), (200, 1_000_000, ["npz", "parquet", "csv"])]:
        world = write_random_map(side_length)
        for suffix in suffixes:
            pretraining = {"dataset": _write_map_dataset(world, row_count, suffix)}
            tables = {"steps": 1000, "world": {"source": world}, "pretraining": pretraining, "agents": {"dyna": {}}}
            experiments[f"{row_count:,} rows, {suffix}"] = tables
    yield from _measure_experiments("dyna from a dataset", experiments)


def measure_continuous_actions():
    experiments = {
        f"{steps:,} steps": {"steps": steps, "world": {"source": "Pendulum-v1"}, "agents": {"ddqn": {}}}
        for steps in (2000, 40_000)
    }
    yield from _measure_experiments("ddqn on Pendulum-v1", experiments)


def measure_hindsight_relabelling():
    world = {"source": "pinball-maze", "tasks": {"goals": "anywhere", "starts": "anywhere"}}
    experiments = {
        f"{steps:,} random steps, then {steps // 5:,}": {
            "steps": steps // 5,
            "world": world,
            "pretraining": {"steps": steps, "goal_space_updates": steps // 10},
            "agents": {"her": {}},
        }
        for steps in (5000, 50_000)
    }
    yield from _measure_experiments("her in a PinBall maze", experiments)


def measure_planning_among_holes():
    settings = GOAL_REWARD_ONLY | {"slip": 0.2, "gamma": 0.99}
    flags = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    for index, side_length in enumerate([20, 20, 150]):  # the first compiles
        Path("lake.txt").write_text(make_random_layout(side_length, {"H": 0.07}))
        usage = measure_command("plan", "lake.txt", "--goals", 3, "--no-report", *flags)
        seconds = measure_seconds(dynaplan.plan, "lake.txt", goals=3, **settings)
        if index:
            name = f"plan among holes: {side_length} × {side_length} cells, 3 goals"
            yield BenchmarkResult(name, f"{_format_seconds(usage.seconds, seconds)}, {usage.gigabytes:.2f} GB")


def measure_aggregate():
    for world_count, seed_count in [(3, 5), (40, 100)]:
        worlds = {"vary": {"world": {"kwargs": [{"seed": seed} for seed in range(world_count)]}}}
        agents = dict.fromkeys(["q-learning", "dyna", "dyna-q-plus", "goal-space"], worlds)
        experiment = {"seeds": seed_count, "steps": 200, "world": {"source": "random-mdp"}, "agents": agents}
        path = write_experiment_file(**experiment)
        results = dynaplan.run(path, f"worlds-{world_count}", report=False)
        usage = measure_command("run", path, "--out", results.directory, "--no-report", "--json")
        seconds = measure_seconds(lambda directory: dynaplan.load(directory).to_dict(), results.directory)
        name = f"verdicts and aggregate as JSON: 4 agents, {world_count} worlds, {seed_count} seeds"
        yield BenchmarkResult(name, f"{_format_seconds(usage.seconds, seconds)}, {usage.gigabytes:.2f} GB")


def measure_callback():
    experiment = {"world": {"source": "grazing"}, "agents": {"dyna": {}}}
    dynaplan.run(experiment, "warm-up", seeds=1, workers=1, report=False, callback=len)
    for seed_count in (10, 500):
        plain_seconds, seconds = (
            measure_seconds(
                dynaplan.run,
                experiment,
                f"{seed_count}-{index}",
                seeds=seed_count,
                workers=1,
                report=False,
                callback=callback,
            )
            for index, callback in enumerate([None, len])
        )
        name = f"A callback, against none: {3000 * seed_count:,} episodes"
        yield BenchmarkResult(name, f"Python {seconds:.2f} s against {plain_seconds:.2f} s")
