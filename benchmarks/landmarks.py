"""Neural goal-space planning with default settings, on seeds that tuning did not use. `SEEDS` defaults to 5.

Results are stored in the checkout's `runs` directory, so an interrupted benchmark resumes. LunarLander needs Box2D.
"""

import importlib.util
import os
import time

import polars as pl

import dynaplan
from benchmarks.measurement import ROOT, BenchmarkResult, format_rate, measure_step_rates, pin_to_one_core, start_run
from dynaplan.analysis.formatting import format_estimate
from dynaplan.analysis.statistics import estimate_mean

SEEDS, FIRST_SEED = int(os.environ.get("SEEDS", 5)), 30  # development used seeds below 30, and 100 to 104
WORKERS = int(os.environ.get("WORKERS", 0)) or None
WITH_OPTIONS = {"kind": "goal-space", "options": {"source": "landmarks"}}
WITHOUT_OPTIONS = {"kind": "goal-space", "options": {"source": "none"}}
TUNED_WITHOUT_OPTIONS = WITHOUT_OPTIONS | {"sweep": {"discount": [0.95, 0.97, 0.99]}}
TASKS = {"goals": "anywhere", "starts": "anywhere"}
GYMNASIUM_WORLDS = {
    "CartPole-v1": {"source": "CartPole-v1"},
    "Acrobot-v1": {"source": "Acrobot-v1"},
    "MountainCar-v0": {"source": "MountainCar-v0"},
    "LunarLander-v3": {"source": "LunarLander-v3"},
    "Hover": {"source": "benchmarks.vector_worlds:Hover", "episode_limit": 200},
    "Zigzag": {"source": "benchmarks.vector_worlds:Zigzag", "episode_limit": 400},
}
BETTER_WITH_OPTIONS = ("Zigzag",)


def _run_experiment(name, **experiment):
    experiment = {"seeds": SEEDS, "first_seed": FIRST_SEED, "tuning_seeds": 1} | experiment
    return dynaplan.run(experiment, ROOT / "runs/landmarks" / name, workers=WORKERS, report=False)


def _estimate_scores(*results):
    scores = pl.concat(result.scores.select("agent", "score") for result in results)
    return {
        agent: estimate_mean(agent_scores["score"].to_numpy())
        for (agent,), agent_scores in scores.group_by("agent", maintain_order=True)
    }


def _run_tasks(name, world, baseline, **seed_settings):
    agents = {"with": WITH_OPTIONS, "without": baseline}
    return _run_experiment(
        name, world=world | {"tasks": TASKS}, episodes=100, score="steps-per-task", agents=agents, **seed_settings
    )


def _summarize_tasks(name, results, min_success_rate, max_step_ratio):
    episodes = pl.concat(result.episodes.select("agent", "terminated") for result in results)
    success_rates, steps = dict(episodes.group_by("agent").mean().iter_rows()), _estimate_scores(*results)
    measured = f"{success_rates['with']:.1%}, against {success_rates['without']:.1%} without options"
    yield BenchmarkResult(
        f"{name}: goals reached", measured, f"{min_success_rate:.0%}", success_rates["with"] >= min_success_rate
    )
    step_ratio = steps["with"].value / steps["without"].value
    measured = f"{format_estimate(steps['with'])} against {format_estimate(steps['without'])}: {step_ratio:.2f}"
    yield BenchmarkResult(f"{name}: steps for each", measured, f"{max_step_ratio:.2f}", step_ratio <= max_step_ratio)


def evaluate_many_goals():
    """Run 100 announced goals at random positions, after 300,000 random steps."""
    for board in ("pinball-hard", "pinball-maze"):
        yield from _summarize_tasks(board, [_run_tasks(board, {"source": board}, TUNED_WITHOUT_OPTIONS)], 0.95, 1 / 3)


def evaluate_on_untuned_boards():
    """Run 100 announced goals in a different maze for each seed. Neither agent is tuned for these mazes."""
    results = []
    for seed, size in enumerate([7, 8, 9, 11, 12][:SEEDS], FIRST_SEED):
        world = {"source": "pinball-maze", "kwargs": {"size": size, "seed": seed}}
        results.append(_run_tasks(f"pinball-maze-{size}", world, WITHOUT_OPTIONS, seeds=1, first_seed=seed))
    yield from _summarize_tasks("Other mazes", results, 0.9, 1 / 2)


def evaluate_one_goal():
    for world, random_steps, steps, target in [("pinball", 30_000, 20_000, 120), ("pinball-hard", 300_000, 40_000, 40)]:
        settings = {"world": {"source": world}, "steps": steps, "pretraining": {"steps": random_steps}}
        scores = _estimate_scores(
            _run_experiment(
                f"{world}-one-goal", agents={"with": {"kind": "goal-space"}, "without": WITHOUT_OPTIONS}, **settings
            )
        )
        measured = f"{format_estimate(scores['with'])}; without options {format_estimate(scores['without'])}"
        name = f"{world}: reward per step, first {steps:,} steps"
        yield BenchmarkResult(name, measured, str(target), scores["with"].value >= target)


def evaluate_on_gymnasium_worlds():
    """Compare mean returns over 40,000 steps, after 10,000 random steps."""
    agents = {"with": WITH_OPTIONS, "without": WITHOUT_OPTIONS, "ddqn": {"replay_pretraining": True}}
    for name, world in GYMNASIUM_WORLDS.items():
        if name == "LunarLander-v3" and not importlib.util.find_spec("Box2D"):
            yield BenchmarkResult(name, "not run: Box2D is not installed", "", False)
            continue
        results = _run_experiment(
            name, world=world, agents=agents, steps=40_000, pretraining={"steps": 10_000}, score="return"
        )
        scores = _estimate_scores(results)
        measured = "; ".join(f"{agent} {format_estimate(score)}" for agent, score in scores.items())
        score_with_options, baseline_score = scores["with"].value, max(scores["without"].value, scores["ddqn"].value)
        tolerance = 0.2 if name == "CartPole-v1" else 0.1
        target = f"at most {tolerance:.0%} below both"
        is_met = score_with_options >= baseline_score - tolerance * abs(baseline_score)
        if name in BETTER_WITH_OPTIONS:
            target += ", and clearly above itself without"
            is_met &= scores["with"].low > scores["without"].high
        yield BenchmarkResult(f"{name}: mean return", measured, target, is_met)


def measure_speed():
    with pin_to_one_core():
        start_time = time.process_time()
        goal_space_run = start_run("pinball-hard", "goal-space", steps=10**6)
        seconds = time.process_time() - start_time
        yield BenchmarkResult("Learning from 300,000 random steps", f"{seconds:.0f} s", "120 s", seconds <= 120)
        pairs = {
            "pinball-hard": (goal_space_run, start_run("pinball-hard", {"kind": "ddqn", "warmup": 500}, steps=10**6)),
            "Acrobot-v1": (
                start_run("Acrobot-v1", "goal-space", steps=10**6, pretraining={"steps": 5000}),
                start_run("Acrobot-v1", "ddqn", steps=10**6),
            ),
        }
        for name, runs in pairs.items():
            rate, ddqn_rate = measure_step_rates(*runs, warmup_steps=5000)
            yield BenchmarkResult(
                f"{name}: rate while acting",
                f"{format_rate(rate)}: {rate / ddqn_rate:.0%} of ddqn",
                "50%",
                2 * rate >= ddqn_rate,
            )
