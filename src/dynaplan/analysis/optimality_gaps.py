"""Optimality gaps, normalized by each world's return scale so that they are comparable across worlds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dynaplan.analysis.aggregate.names import format_agent_name, make_world_names
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.arrays import FloatArray
from dynaplan.core.episode_log import INTERRUPTED
from dynaplan.worlds.finite.mdp import Mdp
lazy from dynaplan.dynamic_programming.evaluation import get_evaluator


class OptimalityGaps(NamedTuple):
    """One agent's gaps in one world: (target return − agent's return) / return scale, of shape (seeds,)."""

    world: str
    agent: str
    greedy: FloatArray
    """Gap of the final greedy policy."""
    learning: FloatArray
    """Gap of the mean return during training, against the optimum of the world's final phase."""


def compute_optimality_gaps(reader: ResultReader) -> list[OptimalityGaps]:
    """Return the gaps of each agent that has greedy evaluations, in finite worlds with a nonzero return scale."""
    return list(_iterate_gaps(reader)) if reader.manifest.budget.evaluations else []


def _iterate_gaps(reader: ResultReader) -> Iterator[OptimalityGaps]:
    world_names = make_world_names(reader)
    for tuned_variant in reader.tuned_variants:
        world = reader.load_world(tuned_variant.candidate) if tuned_variant.candidate else None
        if tuned_variant.candidate is None or world is None or world.mdp is None:
            continue
        runs = reader.iterate_run_records(tuned_variant.candidate, "greedy", "ending")
        run_gaps = [_compute_run_gaps(run, world.mdp, tuned_variant.candidate.world) for run in runs]
        if run_gaps and None not in run_gaps:
            greedy, learning = np.array(run_gaps).T
            agent_name = format_agent_name(tuned_variant.variant)
            yield OptimalityGaps(world_names[tuned_variant.world_key], agent_name, greedy, learning)


def _compute_run_gaps(run: dict[str, Any], mdp: Mdp, world_key: str) -> tuple[float, float] | None:
    episode_count = max(0, int((run["ending"] != INTERRUPTED).sum()) - run["random_episodes"])
    evaluator = get_evaluator(mdp, world_key, episode_count, run["steps"] - run["random_steps"])
    target, scale = evaluator.target_return, evaluator.scale
    if not scale:
        return None
    return (target - run["greedy"][-1]) / scale, (target - run["mean_return"]) / scale
