"""One row of verdicts for a pair of agents that ran in several worlds."""

from collections.abc import Mapping

from dynaplan.analysis.aggregate.names import format_agent_name
from dynaplan.analysis.aggregate.scores import WorldScores
from dynaplan.analysis.aggregate.summary import Aggregate
from dynaplan.analysis.answer.comparisons import PairComparison
from dynaplan.analysis.answer.questions import VERDICTS
from dynaplan.analysis.statistics import MIN_SEED_COUNT
from dynaplan.analysis.verdicts.effects import Effect, make_probability_effect, make_ratio_effect
from dynaplan.analysis.verdicts.rows import CONFOUNDED_VERDICT, VerdictRow, get_verdict, join_sentences, make_pair_row

MAX_NAMED_WORLD_COUNT = 2


def make_world_row(question: str, comparisons: Mapping[str, PairComparison]) -> VerdictRow:
    """Return a row that counts the verdicts of `comparisons`, which are by world name and have one score.

    Its effect combines those within the worlds: the geometric mean of their ratios of steps, or else the probability of
    improvement.
    """
    first = next(iter(comparisons.values()))
    comparisons = {world: comparison for world, comparison in comparisons.items() if len(comparison.scores)}
    if len(comparisons) < 2:
        return make_pair_row(question, next(iter(comparisons.values()), first))
    verdicts = {world: get_verdict(comparison) for world, comparison in comparisons.items()}
    helped, hurt, unused = (
        [world for world, verdict in verdicts.items() if verdict in map(VERDICTS.get, outcomes)]
        for outcomes in (["better"], ["worse"], ["unused", "no options"])
    )
    if helped or hurt:
        counts = ", ".join(f"{word} in {len(worlds)}" for word, worlds in [("yes", helped), ("hurt", hurt)] if worlds)
        verdict = f"{counts.capitalize()} of {len(verdicts)}"
    else:
        verdict = next(iter(verdicts.values())) if len(set(verdicts.values())) == 1 else VERDICTS["unclear"]

    sentences = []
    if confounded := [world for world, verdict in verdicts.items() if verdict == CONFOUNDED_VERDICT]:
        differences = ", ".join(comparisons[confounded[0]].pair.confounders) or "their backups"
        subject = "They" if len(confounded) == len(verdicts) else f"In {_format_worlds(confounded)} they"
        sentences.append(f"{subject} also differ in {differences}.")
    if all(comparison.has_too_few_seeds for comparison in comparisons.values()):
        sentences.append(f"A verdict needs {MIN_SEED_COUNT} seeds.")
    for prefix, worlds in [
        ("Runs failed in", [world for world, comparison in comparisons.items() if comparison.has_failures]),
        ("Hurt in", hurt),
        ("Helped in", helped),
        ("Unused in", unused),
        ("Ran out of steps in", [world for world, item in comparisons.items() if any(item.censored_counts)]),
    ]:
        if worlds:
            sentences.append(f"{prefix} {_format_worlds(worlds)}.")
    reason = join_sentences(sentences or [f"No clear difference in any of {len(verdicts)} worlds."])
    names = (format_agent_name(agent.variant) for agent in first.pair)
    return VerdictRow(question, verdict, _estimate_effect(comparisons), reason, *names)


def _format_worlds(worlds: list[str]) -> str:
    return " and ".join(worlds) if len(worlds) <= MAX_NAMED_WORLD_COUNT else f"{len(worlds)} worlds"


def _estimate_effect(comparisons: Mapping[str, PairComparison]) -> Effect:
    world_scores = []
    for world, comparison in comparisons.items():
        metric = comparison.reader.manifest.metric
        for role, agent in comparison.pair._asdict().items():
            runs = comparison.reader.get_finished_runs(agent.candidate).sort("seed")
            world_scores.append(
                WorldScores(world, role, runs["seed"].to_numpy(), runs[metric.column].to_numpy(), metric)
            )
    aggregate = Aggregate(world_scores)
    if all(item.metric.sign < 0 for item in world_scores):
        return make_ratio_effect(aggregate.estimate_step_ratio("agent", "baseline"), "steps")
    return make_probability_effect(aggregate.estimate_improvement("agent", "baseline"))
