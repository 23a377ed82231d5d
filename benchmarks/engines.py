"""Agents, worlds and option sources from Python, in steps per second on one core."""

import time

import gymnasium
import numpy as np
from numba import njit

import dynaplan
from benchmarks.measurement import (
    BenchmarkResult,
    format_rate,
    measure_seconds,
    measure_step_rates,
    pin_to_one_core,
    start_run,
    write_random_map,
)
from dynaplan.experiments.configuration.agent_kinds import NEURAL_KINDS, TABULAR_KINDS
from dynaplan.settings.options import DISCOVERY_METHODS

SHORT_PRETRAINING = {"steps": 30_000, "option_updates": 2000, "model_updates": 2000, "goal_space_updates": 2000}


def _measure_run_rate(world, agent, **settings):
    """Return the steps per second of a complete run, including the construction of the agent and its options."""
    start_time, run = time.perf_counter(), start_run(world, agent, **settings)
    while not run.finished:
        run.advance()
    return run.log.progress["steps"] / (time.perf_counter() - start_time)


def measure_tabular_agents():
    worlds = {"grazing": 3_000_000, "four-rooms": 2_000_000, "maze": 2_000_000, write_random_map(200): 2_000_000}
    worlds["Taxi-v4"] = 50_000
    yield BenchmarkResult("*Tabular, whole runs*", " / ".join(f"`{world}`" for world in worlds))
    rates = {}
    for kind in TABULAR_KINDS:
        for world in ("grazing", "Taxi-v4"):  # compiles
            _measure_run_rate(world, kind, steps=1000)
        rates[kind] = np.array([_measure_run_rate(world, kind, steps=steps) for world, steps in worlds.items()])
        yield BenchmarkResult(kind, " / ".join(map(format_rate, rates[kind])))
    for kind, reference, min_ratio in [("goal-space", "dyna", 1 / 3), ("option-critic", "q-learning", 1 / 4)]:
        ratios = rates[kind] / rates[reference]
        measured = " / ".join(f"{ratio:.0%}" for ratio in ratios)
        yield BenchmarkResult(f"{kind} relative to {reference}", measured, f"{min_ratio:.0%}", min(ratios) >= min_ratio)


@njit
def _sample_uniform_pair(view):
    state = view.random_state()
    return state, view.random_choice(state)


def measure_custom_search_control():
    yield BenchmarkResult(
        "*A Numba search control that draws uniformly*", "its steps per second against the built-in one's"
    )
    for world in ("grazing", "four-rooms", "maze"):
        for kind, planning_steps in [("dyna", 5), ("dyna", 50), ("dyna-options", 5)]:
            agent = {"kind": kind, "planning_steps": planning_steps}
            runs = [
                start_run(world, agent | {"search_control": search_control}, steps=10**10)
                for search_control in (_sample_uniform_pair, "uniform")
            ]
            custom_rate, built_in_rate = measure_step_rates(*runs, warmup_steps=200_000)
            name, measured = (
                f"{kind} on `{world}`, {planning_steps} planning steps",
                f"{custom_rate / built_in_rate:.0%}",
            )
            min_ratio = 0.45 if kind == "dyna-options" else 0.5
            is_met = custom_rate >= min_ratio * built_in_rate
            yield BenchmarkResult(name, f"{format_rate(custom_rate)}: {measured}", f"{min_ratio:.0%}", is_met)


def measure_neural_agents():
    with pin_to_one_core():
        kinds = [kind for kind in NEURAL_KINDS if kind != "her"]  # it needs a world with goals
        is_pretrained = {kind: kind not in ("ddqn", "option-critic") for kind in kinds}
        pretraining = {kind: {"pretraining": SHORT_PRETRAINING} if is_pretrained[kind] else {} for kind in kinds}
        # The replay buffers of options fill slowly, and a rate is valid only once all updates have started.
        warmup = {kind: {} if kind == "goal-space" else {"warmup": 500} for kind in kinds}
        runs = [start_run("pinball", {"kind": kind} | pretraining[kind] | warmup[kind], steps=10**6) for kind in warmup]
        runs.append(start_run("pinball", {"kind": "ddqn", "warmup": 500, "replay": 10_000}, steps=10**6))
        runs.append(start_run("pinball", {"kind": "ddqn", "warmup": 500, "step_size": 2**-10}, steps=10**6))
        *rates, small_replay_rate, small_step_size_rate = measure_step_rates(*runs, warmup_steps=12_000)
    rates = dict(zip(kinds, rates, strict=True))
    for kind, rate in rates.items():
        ratio, min_ratio = rate / rates["ddqn"], {"dyno": 0.23, "goal-space": 0.5, "option-critic": 0.5}.get(kind, 0)
        measured = f"{format_rate(rate)}: {ratio:.0%} of ddqn"
        yield BenchmarkResult(f"{kind} on PinBall", measured, f"{min_ratio:.0%}" * bool(min_ratio), ratio >= min_ratio)
    # Table 5.2 gives DDQN a larger step size, which deactivates more ReLU units, and the kernels skip those.
    ratio = rates["dyno"] / small_step_size_rate
    yield BenchmarkResult("dyno against ddqn at dyno's step size", f"{ratio:.0%}", "36%", ratio >= 0.36)
    ratio = rates["ddqn"] / small_replay_rate
    yield BenchmarkResult("ddqn with a replay of 1,000,000 against 10,000", f"{ratio:.0%}", "90%", ratio >= 0.9)

    # An update makes three forward passes and one backward pass, which costs as much as two forward passes.
    layer_sizes = [4, 128, 128, 64, 64, 5]
    ddqn_flops = rates["ddqn"] * 2 * np.dot(layer_sizes[:-1], layer_sizes[1:]) * (1 + 4 * 16 * 5)
    peak_flops = _measure_peak_flops()
    measured = f"{ddqn_flops / 1e9:.0f} against {peak_flops / 1e9:.0f} GFLOP/s: {ddqn_flops / peak_flops:.0%}"
    yield BenchmarkResult("ddqn's arithmetic, skipped units included, against a 1,024² matrix product", measured)


def _measure_peak_flops():
    from threadpoolctl import threadpool_limits

    matrix = np.ones((1024, 1024), np.float32)
    with threadpool_limits(1):
        return 2 * 1024**3 / min(measure_seconds(np.matmul, matrix, matrix) for _ in range(10))


def measure_option_sources():
    worlds = ["four-rooms", write_random_map(40), write_random_map(126)]
    yield BenchmarkResult("*Seconds for a random phase of 200,000 steps, then options*", "104 / 1,400 / 14,000 cells")
    for source in ("goals", "rooms", *DISCOVERY_METHODS):
        budget = {"steps": 200_001, "random_steps": 200_000, "options": {"source": source}}
        _measure_run_rate("four-rooms", "dyno", **budget)
        yield BenchmarkResult(
            source, " / ".join(f"{200_001 / _measure_run_rate(world, 'dyno', **budget):.2f}" for world in worlds)
        )


def measure_custom_loop():
    for world, kind, steps in [
        ("dynaplan/GrazingWorld-v0", "dyno", 100_000),
        ("Taxi-v4", "dyna", 50_000),
        ("dynaplan/PinBall-v0", "ddqn", 5000),
        ("CartPole-v1", "ddqn", 5000),
    ]:
        environment = gymnasium.make(world)
        agent = dynaplan.make_agent(kind, environment, **({"warmup": 100} if kind == "ddqn" else {}))
        _measure_loop_rate(environment, agent, 200)
        measured = f"{format_rate(_measure_loop_rate(environment, agent, steps))}; `step` alone, "
        yield BenchmarkResult(
            f"{kind} in your own loop on {world}", measured + format_rate(_measure_loop_rate(environment, None, steps))
        )


def _measure_loop_rate(environment, agent, steps):
    (observation, _), start_time = environment.reset(seed=0), time.perf_counter()
    for index in range(steps):
        action = agent.act(observation) if agent else index % 2
        next_observation, reward, terminated, truncated, _ = environment.step(action)
        if agent:
            agent.observe(observation, action, reward, next_observation, terminated, truncated)
        observation = environment.reset()[0] if terminated or truncated else next_observation
    return steps / (time.perf_counter() - start_time)
