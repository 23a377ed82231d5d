"""Learning performance of `option-critic`, on seeds that tuning did not use. Not timed."""

import polars as pl

import dynaplan
from benchmarks.measurement import BenchmarkResult
from dynaplan.analysis.formatting import format_estimate
from dynaplan.analysis.statistics import estimate_difference

PINBALL_STEPS, PINBALL_FINAL_STEPS = 100_000, 20_000
MIN_FINAL_GOAL_COUNT = 40
"""A seed has learned to reach the goal if it does so this often in its final steps: several times a random policy's."""


def _compute_mean_lengths(episodes, **filters):
    """Return each seed's mean episode length, in the order of the seeds."""
    return episodes.filter(**filters).group_by("seed").agg(pl.col("length").mean()).sort("seed")["length"].to_numpy()


def evaluate_moving_goal():
    """Report the steps per episode of the study `option-critic`, before and after the goal moves."""
    episodes = dynaplan.run("option-critic", "out", report=False).episodes
    for agent, filters in [("paper", {"option_count": 4}), ("paper", {"option_count": 8}), ("option-critic", {})]:
        for task, phase in enumerate(["first goal", "after the move"]):
            lengths = _compute_mean_lengths(episodes, agent=agent, task=task, **filters)
            baseline_lengths = _compute_mean_lengths(episodes, agent=f"{agent}-without-options", task=task)
            difference = format_estimate(estimate_difference(lengths, baseline_lengths))
            measured = f"{lengths.mean():.1f} against {baseline_lengths.mean():.1f} steps: {difference}"
            yield BenchmarkResult(f"{agent}, {filters.get('option_count', 4)} options, {phase}", measured)


def evaluate_pinball():
    experiment = {"seeds": 5, "steps": PINBALL_STEPS, "world": {"source": "pinball"}, "agents": {"option-critic": {}}}
    is_final = pl.col("length").cum_sum() > PINBALL_STEPS - PINBALL_FINAL_STEPS
    episodes = dynaplan.run(experiment, "out").episodes.sort("seed", "episode")
    counts = episodes.group_by("seed", maintain_order=True).agg((is_final & pl.col("terminated")).sum())[:, 1].to_list()
    is_met = sum(count >= MIN_FINAL_GOAL_COUNT for count in counts) >= 4
    target = f"{MIN_FINAL_GOAL_COUNT} on 4 seeds of 5"
    yield BenchmarkResult(f"Goals on PinBall in the last {PINBALL_FINAL_STEPS:,} steps", str(counts), target, is_met)
