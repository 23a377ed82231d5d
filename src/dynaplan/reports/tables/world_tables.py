"""Tables of each agent's results over all worlds and in each, for experiments that vary the world."""

import itertools
from collections.abc import Callable
from typing import Any

from dynaplan.analysis.aggregate.summary import Aggregate
from dynaplan.analysis.optimality_gaps import OptimalityGaps, compute_optimality_gaps
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.reports.tables.table import ReportTable, escape_column_name, make_table

_UNIT_DESCRIPTION = "in percent of the world's scale, which is the sum of |reward| along an optimal episode"


def build_aggregate_tables(aggregate: Aggregate) -> list[ReportTable]:
    """Return the table of each agent's interquartile mean, and that of each pair's probability of improvement."""
    rows, world_sets = [], set()
    for agent in aggregate.agents:
        worlds, baseline = aggregate.list_normalized_scores(agent), aggregate.get_baseline(agent)
        world_sets.add(frozenset(item.world for item in worlds))
        rows.append(
            {
                "agent": agent,
                "interquartile mean": aggregate.estimate_iqm(agent) if worlds else None,
                "worlds": len(worlds),
                "baseline": baseline,
                "probability of improvement": aggregate.estimate_improvement(agent, baseline) if baseline else None,
            }
        )
    caption = (
        f"The mean of the middle half of each agent's normalised scores. {aggregate.describe_normalization()} "
        "Intervals are 95%, from a bootstrap stratified by world."
    )
    if len(world_sets) > 1:
        caption += " The agents ran in different worlds, so compare two by their probability of improvement."
    pair_rows = [
        {"agent": agent, "beats": other, "probability": aggregate.estimate_improvement(agent, other), "worlds": count}
        for agent, other in itertools.combinations(aggregate.agents, 2)
        if (count := len(aggregate.list_shared_worlds(agent, other)))
    ]
    pair_caption = "The probability that a run of one agent beats a run of another, in the worlds where both ran."
    return [make_table("aggregate", caption, rows), make_table("improvement", pair_caption, pair_rows)]


def build_world_tables(reader: ResultReader) -> list[ReportTable]:
    """Return tables with one row per world and one column per agent, or an empty list if there is only one world."""
    if len({tuned_variant.world_key for tuned_variant in reader.tuned_variants}) < 2:
        return []
    all_gaps, manifest = compute_optimality_gaps(reader), reader.manifest
    tolerance = manifest.budget.within

    def build_table(name: str, caption: str, compute_cell: Callable[[OptimalityGaps], Any]) -> ReportTable:
        rows: dict[str, dict[str, Any]] = {}
        for gaps in all_gaps:
            rows.setdefault(gaps.world, {"world": gaps.world})[escape_column_name(gaps.agent, "world")] = compute_cell(
                gaps
            )
        return make_table(name, caption, list(rows.values()))

    return [
        build_table(
            "seeds-near-optimum",
            f"Seeds, of {manifest.seed_count}, whose final greedy policy is within {tolerance:.0%} of the optimum.",
            lambda gaps: int((gaps.greedy <= tolerance).sum()),
        ),
        build_table(
            "greedy-gap",
            f"How far the final greedy policy is below the optimum, {_UNIT_DESCRIPTION}.",
            lambda gaps: round(100 * float(gaps.greedy.mean()), 1),
        ),
        build_table(
            "learning-gap",
            f"How far the mean return while learning is below the optimum at the end of the run, {_UNIT_DESCRIPTION}.",
            lambda gaps: round(100 * float(gaps.learning.mean()), 1),
        ),
    ]
