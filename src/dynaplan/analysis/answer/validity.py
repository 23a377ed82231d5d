"""Warnings that invalidate every verdict: no agent outperforms random actions, or observations are aliased."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynaplan.analysis.aggregate.names import make_world_names
from dynaplan.analysis.answer.pairs import ScoredAgent, list_scored_agents
from dynaplan.analysis.answer.questions import (
    EXPLORATION_SCORES,
    QuestionRecord,
    RandomWalkRecord,
    get_questions_directory,
    read_record,
)
from dynaplan.analysis.formatting import format_number
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.arrays import FloatArray
from dynaplan.experiments.storage.manifest import SCORE_METRICS

MIN_STANDARD_ERRORS = 3
"""Standard errors by which an agent must exceed random actions. It is above 2 since the best agent is selected."""


class ResultWarning(NamedTuple):
    text: str
    summary: str
    """The short form of `text`, for the terminal."""


def list_validity_warnings(reader: ResultReader) -> list[ResultWarning]:
    """Return a warning for each world whose best agent is no better than random actions, and one on aliasing."""
    manifest = reader.manifest
    record = read_record(reader.store.directory / get_questions_directory(manifest)) if manifest.questions else None
    walk = (record or QuestionRecord()).random_walk
    warnings = [] if manifest.score in EXPLORATION_SCORES else list(_compare_with_random_actions(reader, walk))
    if walk and walk.error:
        text = f"The world could not be checked for aliased observations: a random walk raised {walk.error}"
        warnings.append(ResultWarning(text, text))
    if walk and walk.aliased_observation_count:
        text = (
            f"Equal observations behave as different states: in {walk.step_count:,} random steps, the outcome of an "
            f"action depended on the earlier history at {walk.aliased_observation_count:,} of "
            f"{walk.observation_count:,} observations. Every agent assumes that an observation is the whole state, so "
            "these verdicts may not hold for the task itself. Make the environment fully observable, or give "
            "world.state a function that keeps all that matters."
        )
        summary = "Equal observations behave as different states, so these verdicts may not hold. Set world.state."
        warnings.append(ResultWarning(text, summary))
    return warnings


def is_clearly_higher(scores: FloatArray, random_scores: FloatArray) -> bool:
    """Return whether all `scores` exceed all `random_scores`, or their mean does by `MIN_STANDARD_ERRORS`."""
    variance = sum(sample.var(ddof=1) / len(sample) for sample in (scores, random_scores) if len(sample) > 1)
    mean_difference = scores.mean() - random_scores.mean()
    return bool(scores.min() > random_scores.max() or mean_difference > MIN_STANDARD_ERRORS * math.sqrt(variance))


def _compare_with_random_actions(reader: ResultReader, walk: RandomWalkRecord | None) -> Iterator[ResultWarning]:
    """Yield a warning per world whose best agent does not outperform random actions.

    Scores that count steps are undefined in the random phase, so mean returns are compared instead.
    """
    manifest = reader.manifest
    uses_rate = manifest.score == "reward-per-step"
    metric = SCORE_METRICS["reward-per-step" if uses_rate else "return"]
    best_by_world: dict[str, ScoredAgent] = {}
    for agent in sorted(list_scored_agents(reader), key=lambda agent: -agent.score):
        best_by_world.setdefault(agent.candidate.world, agent)

    world_names = make_world_names(reader)
    for world_key, agent in best_by_world.items():
        baselines = {"its own random phase": _get_random_phase_scores(reader, agent, uses_rate)}
        if walk and world_key == manifest.variants[0].candidates[0].world:
            baselines["random actions"] = np.array(walk.reward_rates if uses_rate else walk.returns)
        name, random_scores = max(baselines.items(), key=lambda baseline: len(baseline[1]))
        scores = reader.get_finished_runs(agent.candidate)[metric.column].to_numpy()
        if len(random_scores) and not is_clearly_higher(scores, random_scores):
            text = (
                f"The best agent, {agent.name}, is no better than {name}: its {metric.title} of "
                f"{format_number(scores.mean())} is not clearly above {format_number(random_scores.mean())}. "
                "So these runs say little about options. "
                "Give more steps, or check that the task can be learned from its observations."
            )
            subject = f"In {world_names[world_key]}, the" if len(best_by_world) > 1 else "The"
            yield ResultWarning(text, f"{subject} best agent is no better than {name}, so the verdicts say little.")


def _get_random_phase_scores(reader: ResultReader, agent: ScoredAgent, uses_rate: bool) -> FloatArray:
    """Return the random phase's reward per step for each seed if `uses_rate`, else the returns of its episodes.

    The array is empty in a world with tasks, whose random phase has no goals.
    """
    budget = reader.manifest.budget
    if not (budget.random_steps or budget.random_episodes) or agent.settings["world"].get("tasks"):
        return np.zeros(0)
    rates, returns, covered_steps, random_steps = [], [], 0, 0
    for run in reader.iterate_run_records(agent.candidate, "length", "return"):
        scored_reward = run["reward_per_step"] * (run["steps"] - run["random_steps"])
        rates.append((run["return"].sum() - scored_reward) / run["random_steps"])
        is_random = run["length"].cumsum() <= run["random_steps"]
        returns.append(run["return"][is_random])
        covered_steps += run["length"][is_random].sum()
        random_steps += run["random_steps"]
    if uses_rate:
        return np.array(rates)
    # If most of the phase lies in unfinished episodes, the finished ones are a biased sample of short episodes.
    return np.concatenate(returns) if 2 * covered_steps >= random_steps else np.zeros(0)
