"""Planning for many goals. Set PLANNING_MAPS to a directory of Moving AI maps to measure on those too."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import ndimage
from scipy.sparse import csgraph

import dynaplan
from benchmarks.measurement import BenchmarkResult
from dynaplan.analysis.planning.many_goals import PlannerComparison, PlannerRecord
from dynaplan.core.saving import flatten_arrays
from dynaplan.planning import factory
from dynaplan.planning.trials import run_trial, sample_tasks

SEED = 2024
"""No constant of the planner was tuned on this seed's goals, or on these generated maps."""
GOAL_COUNT = int(os.environ.get("PLANNING_GOALS", "100"))
SLIPS = [float(slip) for slip in os.environ.get("PLANNING_SLIPS", "0 0.2").split()]
MIN_LARGE_MAP_CELLS = 100_000
MILLION_CELL_KWARGS = {"rooms": 110, "seed": SEED}
GOAL_REWARD_ONLY, STEP_COSTS = (
    {"move_reward": 0, "hole_reward": 0, "goal_reward": 1},
    {"hole_reward": -1000, "gamma": 1},
)
LAKES = {
    "6% holes, slip 0.2, goal reward only, γ = 0.999": (
        0.06,
        GOAL_REWARD_ONLY | {"slip": 0.2, "gamma": 0.999},
        (35.0e6, 48e6),
    ),
    "6% holes, slip 0.2, goal reward only, γ = 0.99": (
        0.06,
        GOAL_REWARD_ONLY | {"slip": 0.2, "gamma": 0.99},
        (5.5e6, 21e6),
    ),
    "10% holes, slip 0.3, goal reward only, γ = 0.99": (
        0.1,
        GOAL_REWARD_ONLY | {"slip": 0.3, "gamma": 0.99},
        (9.5e6, 26e6),
    ),
    "6% holes, slip 0.2, step costs": (0.06, STEP_COSTS | {"slip": 0.2}, (40.2e6, 48e6)),
    "10% holes, slip 0.3, step costs": (0.1, STEP_COSTS | {"slip": 0.3}, (52.8e6, 64e6)),
    "8% holes, slip 0.25, default rewards, γ = 0.99": (0.08, {"slip": 0.25, "gamma": 0.99}, (9.1e6, 26e6)),
}
"""The fraction of holes, the settings, and the look-aheads and bytes of the landmarks that ignored risk."""
FLAT_GOAL_COUNT = 8
"""The flat planners, which are slow in a stochastic world, get only the first goals."""


def measure_medium_maps():
    for path in [_write_cave_map(260), *_list_map_files(lambda cell_count: 20_000 < cell_count < MIN_LARGE_MAP_CELLS)]:
        for slip in SLIPS:
            yield from _measure_look_aheads(Path(path).name, path, GOAL_COUNT, (15, 8), 0.02, slip=slip)


def measure_large_maps():
    for path in _list_large_maps():
        for slip in SLIPS:
            yield from _measure_look_aheads(
                Path(path).name, path, GOAL_COUNT, (50, 20), 0.02, max_break_even=200, slip=slip
            )


def measure_million_cells():
    for slip in SLIPS:
        yield from _measure_look_aheads(
            "many-rooms", "many-rooms", 10, (250, 80), 0.04, slip=slip, kwargs=MILLION_CELL_KWARGS
        )


def measure_hanoi():
    for slip in SLIPS:
        yield from _measure_look_aheads(
            "Hanoi, 11 discs",
            "hanoi",
            GOAL_COUNT,
            (150, 15) if slip else (200, 50),
            0.05,
            slip=slip,
            kwargs={"discs": 11},
        )


def measure_lakes():
    for name, (hole_fraction, settings, (baseline_look_aheads, baseline_bytes)) in LAKES.items():
        planner = dynaplan.make_planner(layout=make_random_layout(120, {"H": hole_fraction}), **settings)
        record, cost, baseline, baseline_name = _compare_with_cheapest_flat_planner(planner)
        loss, worst_loss = record.losses.mean(), record.losses.max()
        measured = f"{loss:.2%}, {worst_loss:.1%}"
        yield BenchmarkResult(f"{name}: mean and worst loss", measured, "2%, 10%", loss <= 0.02 and worst_loss <= 0.1)
        measured = f"{cost:,.0f} against {baseline:,.0f} of {baseline_name}: {baseline / cost:.0f}× fewer"
        yield BenchmarkResult(f"{name}: look-aheads", measured, "10×", baseline >= 10 * cost)
        byte_count = sum(array.nbytes for array in flatten_arrays(planner.landmarks).values())
        ratios = planner.build_look_aheads / baseline_look_aheads, byte_count / baseline_bytes
        measured = f"{planner.build_look_aheads:,} ({ratios[0]:.1f}×), {byte_count / 1e6:.0f} MB ({ratios[1]:.1f}×)"
        yield BenchmarkResult(f"{name}: look-aheads to build, and memory", measured, "3×", max(ratios) <= 3)


def measure_unsuitable_worlds():
    coins = make_random_layout(60, {"#": 0.1, "0.02": 0.01})
    for name, world, settings in [
        ("FrozenLake, 32 × 32", "FrozenLake-v1", {"kwargs": {"desc": generate_random_map(32, 0.8, SEED)}}),
        ("FrozenLake, 64 × 64", "FrozenLake-v1", {"kwargs": {"desc": generate_random_map(64, 0.9, SEED)}}),
        ("A random MDP", "random-mdp", {"kwargs": {"states": 1000, "seed": SEED}}),
        ("Rewards on the way", None, {"layout": coins, "gamma": 0.98, "slip": 0.1, **GOAL_REWARD_ONLY}),
        ("Penalties and slip", None, {"layout": make_random_layout(60, {"-50": 0.08}), "gamma": 1, "slip": 0.2}),
    ]:
        planner = dynaplan.make_planner(world, **settings)
        record, cost, baseline, baseline_name = _compare_with_cheapest_flat_planner(planner)
        yield BenchmarkResult(
            f"{name}: loss and look-aheads of {planner.fallback_name or 'landmarks'}",
            f"{record.losses.mean():.2%}, {cost:,.0f}: {cost / baseline:.2f}× {baseline_name}",
            "2%, 2×",
            record.losses.mean() <= 0.02 and cost <= 2 * baseline,
        )


def _compare_with_cheapest_flat_planner(planner):
    """Return the record of `planner`, its look-aheads, and those and the name of the best flat planner within 2%."""
    tasks = list(itertools.islice(sample_tasks(planner.model, SEED), GOAL_COUNT))
    record, flat_tasks = _run_trials(planner, tasks), tasks[:FLAT_GOAL_COUNT]
    # Value iteration never needs fewer look-aheads than prioritized sweeping here, and takes most of the time.
    flat_planners = [flat for flat in factory.make_flat_planners(planner.model) if flat.name != "value iteration"]
    flat_records = [_run_trials(flat, flat_tasks) for flat in flat_planners]
    cost, name = min((flat.look_aheads.mean(), flat.name) for flat in flat_records if flat.losses.mean() < 0.02)
    return record, record.look_aheads[:FLAT_GOAL_COUNT].mean(), cost, name


def _run_trials(planner, tasks):
    return PlannerRecord(planner, tasks, [run_trial(planner, task, SEED) for task in tasks])


def measure_construction():
    script = (
        "import dynaplan, resource, time\n"
        "dynaplan.make_planner('four-rooms')\n"
        "start_time = time.perf_counter()\n"
        f"dynaplan.make_planner('many-rooms', slip=0.2, gamma=1, kwargs={MILLION_CELL_KWARGS})\n"
        "print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)"
    )
    seconds, gigabytes = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    name = "A million cells with slip 0.2: the world and its options"
    yield BenchmarkResult(name, f"{seconds:.0f} s, {gigabytes:.2f} GB", "60 s, 3 GB", seconds <= 60 and gigabytes <= 3)


def measure_first_action():
    for path in _list_large_maps():
        planner = dynaplan.make_planner(path, gamma=1)
        states = planner.model.possible_goals
        reversed_graph = planner.model.build_adjacency_matrix()[states][:, states].T.tocsr().astype(float)
        generator, planner_seconds, dijkstra_seconds = np.random.default_rng(SEED), [], []
        for goal in generator.integers(len(states), size=GOAL_COUNT + 1):
            start_time = time.perf_counter()
            distances = csgraph.dijkstra(reversed_graph, indices=goal, return_predecessors=True)[0]
            dijkstra_seconds.append(time.perf_counter() - start_time)
            start = int(generator.choice(states[np.isfinite(distances)]))
            start_time = time.perf_counter()
            planner.plan(int(states[goal])).action(start)
            planner_seconds.append(time.perf_counter() - start_time)
        # The first goal loads the compiled code.
        planner_mean, dijkstra_mean = np.mean(planner_seconds[1:]), np.mean(dijkstra_seconds[1:])
        measured = f"{1e6 * planner_mean:.0f} µs, {dijkstra_mean / planner_mean:.0f}× less than SciPy's dijkstra"
        yield BenchmarkResult(
            f"{Path(path).name}: a new goal's first action", measured, "30×", dijkstra_mean >= 30 * planner_mean
        )


def _measure_look_aheads(name, world, goal_count, min_speedups, max_loss, max_break_even=None, **settings):
    """Measure as `dynaplan plan` does, omitting the flat planners that sweep: they only add to Dijkstra's work."""
    planner = dynaplan.make_planner(world, gamma=1, **settings)
    flat_planners = [] if settings["slip"] else [factory.make_exact_flat_planner(planner.model)]
    flat_planners += factory.make_search_planners(planner.model)
    tasks = [task for task, _ in zip(sample_tasks(planner.model, SEED), range(goal_count), strict=False)]
    option_record, *baselines = (_run_trials(candidate, tasks) for candidate in [planner, *flat_planners])
    name, pass_cost = f"{name}, slip {settings['slip']:g}", np.mean([task.one_pass for task in tasks])
    initial_cost, total_cost, loss = (
        option_record.look_aheads_before.mean(),
        option_record.look_aheads.mean(),
        option_record.losses.mean(),
    )
    yield BenchmarkResult(
        f"{name}: look-aheads to the first action and in all, against a pass of {pass_cost:,.0f}",
        f"{initial_cost:,.0f} and {total_cost:,.0f}: "
        f"{pass_cost / initial_cost:.0f}× and {pass_cost / total_cost:.0f}× fewer",
        f"{min_speedups[0]}× and {min_speedups[1]}×",
        pass_cost >= min_speedups[0] * initial_cost and pass_cost >= min_speedups[1] * total_cost,
    )
    yield BenchmarkResult(f"{name}: loss", f"{loss:.2%}", f"{max_loss:.0%}", loss <= max_loss)
    if not settings["slip"]:
        pass_count = baselines[0].look_aheads.mean() / pass_cost
        yield BenchmarkResult(f"{name}: {baselines[0].name}", f"{pass_count:.2f} passes", "1.5", pass_count <= 1.5)
    for record in baselines:
        measured = f"{record.look_aheads.mean():,.0f}, {record.losses.mean():.2%}"
        yield BenchmarkResult(f"{name}: look-aheads and loss of {record.name}", measured)
    comparison = PlannerComparison(planner.model, SEED, tasks, baselines, option_record)
    baseline = comparison.baseline
    break_even = comparison.compute_break_even_goals(baseline) or np.inf
    is_met = max_break_even is None or break_even <= max_break_even
    yield BenchmarkResult(
        f"{name}: goals to pay back against {baseline.name}", f"{break_even:.0f}", str(max_break_even or ""), is_met
    )


def _list_large_maps():
    return _list_map_files(lambda cell_count: cell_count >= MIN_LARGE_MAP_CELLS) or [_write_cave_map(500)]


def _list_map_files(accepts_cell_count):
    directory = os.environ.get("PLANNING_MAPS")
    paths = sorted(Path(directory).glob("*.map")) if directory else []
    return [str(path) for path in paths if accepts_cell_count(path.read_text().count("."))]


def make_random_layout(side_length, fractions):
    """Return a square map with the start at its centre. `fractions` maps a symbol to its fraction of the cells."""
    probabilities = [*fractions.values(), 1 - sum(fractions.values())]
    generator = np.random.default_rng([SEED, side_length])
    cells = generator.choice([*fractions, "."], (side_length, side_length), p=probabilities)
    cells[side_length // 2, side_length // 2] = "S"
    return "\n".join(map(" ".join, cells))


def _write_cave_map(side_length):
    """Write the largest connected region of thresholded smooth noise, about half of the cells. Return the file name."""
    noise = ndimage.gaussian_filter(
        np.random.default_rng([SEED, side_length]).normal(size=(side_length, side_length)), 4
    )
    labels, _ = ndimage.label(noise < np.quantile(noise, 0.58))
    is_open = labels == np.bincount(labels.ravel())[1:].argmax() + 1
    Path(f"cave-{side_length}.txt").write_text("\n".join(map("".join, np.where(is_open, ".", "#"))))
    return f"cave-{side_length}.txt"
