"""Sarsa(λ) with and without reward shaping from a trained agent. Not timed."""

import functools
import itertools
import runpy

import gymnasium
import numpy as np

import dynaplan
from benchmarks.measurement import ROOT, BenchmarkResult
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator

SarsaLambda = runpy.run_path(str(ROOT / "examples/sarsa_lambda.py"))["SarsaLambda"]
STEPS, PLANNER_STEPS, EVALUATION_INTERVAL = 60_000, 10_000, 500
SWEEP = {"step_size": [0.03, 0.1, 0.3], "trace_decay": [0, 0.5, 0.9], "epsilon": [0.02, 0.2]}
SWEEP_CANDIDATES = [dict(zip(SWEEP, values, strict=True)) for values in itertools.product(*SWEEP.values())]


def evaluate_shaped_sarsa():
    experiment = {"seeds": 1, "steps": PLANNER_STEPS, "world": {"source": "four-rooms"}, "agents": {"goal-space": {}}}
    planner = dynaplan.run(experiment, "planner", workers=1, report=False).agent("goal-space")
    potentials = [planner.potential(state) for state in range(13 * 13)]
    planner.potential = potentials.__getitem__  # a lookup table of the same values, for speed
    count_steps = functools.cache(_count_steps_to_optimum)
    for metric_index, (description, max_ratio) in enumerate([("first comes", 0.5), ("stays", 0.8)]):
        unshaped_steps, shaped_steps = (
            _measure_tuned_steps(count_steps, agent, metric_index) for agent in (None, planner)
        )
        yield BenchmarkResult(
            f"Sarsa(λ) in four rooms, shaped by a planner of {PLANNER_STEPS:,} steps: "
            f"until it {description} within 10%",
            f"{shaped_steps:,.0f} against {unshaped_steps:,.0f}: {shaped_steps / unshaped_steps:.2f}",
            str(max_ratio),
            shaped_steps <= max_ratio * unshaped_steps,
        )


def _measure_tuned_steps(count_steps, planner, metric_index):
    best_settings = min(
        SWEEP_CANDIDATES,
        key=lambda settings: sum(count_steps(planner, seed, **settings)[metric_index] for seed in (100, 101)),
    )
    return np.mean([count_steps(planner, seed, **best_settings)[metric_index] for seed in range(10)])


def _count_steps_to_optimum(planner, seed, **settings):
    """Return the steps until the greedy policy first is within 10% of the optimum, and until it stays there.

    Each count is `STEPS` if that never happens.
    """
    env = gymnasium.make("dynaplan/GridWorld-v0", map="four-rooms").unwrapped
    evaluator, gamma = ReturnEvaluator(env.world), env.world.gamma
    env = dynaplan.shaped(env, planner) if planner else env
    learner = SarsaLambda(env.observation_space, env.action_space, np.random.default_rng([seed, 1]), **settings)
    observation, _ = env.reset(seed=seed)
    first_step, stable_step = STEPS, EVALUATION_INTERVAL
    for step in range(1, STEPS + 1):
        action = learner.act(observation)
        next_observation, reward, terminated, truncated, _ = env.step(action)
        is_last = terminated or truncated
        learner.learn(
            dynaplan.Transition(observation, action, reward, gamma * (not terminated), next_observation, is_last)
        )
        observation = env.reset()[0] if is_last else next_observation
        if step % EVALUATION_INTERVAL == 0:
            greedy_return = evaluator.evaluate_policy(learner.weights == learner.weights.max(axis=1, keepdims=True))
            if evaluator.target_return - greedy_return > 0.1 * evaluator.scale:
                stable_step = min(STEPS, step + EVALUATION_INTERVAL)
            else:
                first_step = min(first_step, step)
    return first_step, stable_step
