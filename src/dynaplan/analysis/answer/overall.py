"""The pairwise comparisons that make up the answer to whether options help."""

from dynaplan.analysis.answer.comparisons import PairComparison
from dynaplan.analysis.answer.pairs import list_scored_agents, match_baselines, pair_with_best_agent
from dynaplan.analysis.result_reader import ResultReader

MAX_PAIR_COUNT = 24
"""Maximum number of pairs described. The other agents are only listed, and appear in the table of differences."""
MAX_WORLD_COUNT = 12
"""With more worlds than this, no pair is described, and the answer refers to the per-world tables."""


def describe_comparisons(reader: ResultReader) -> list[str]:
    """Return one paragraph per agent with options, against its most similar baseline, then list the remaining agents.

    An agent without options that is no agent's baseline may still have the best score, so it is compared with the best
    agent with options.
    """
    agents = list_scored_agents(reader)
    world_count = len({agent.candidate.world for agent in agents})
    if world_count > MAX_WORLD_COUNT:
        return [f"These runs span {world_count} worlds, so all their agents are compared in the report's tables."]
    pairs = list(match_baselines(agents))
    baseline_names = {pair.baseline.name for pair in pairs}
    unmatched_baselines = [agent for agent in agents if not agent.has_options and agent.name not in baseline_names]
    pairs += filter(None, (pair_with_best_agent(baseline, agents) for baseline in unmatched_baselines))

    described_pairs = pairs[:MAX_PAIR_COUNT]
    sentences = [PairComparison(reader, pair).describe_result() for pair in described_pairs]
    described_names = {agent.name for pair in described_pairs for agent in pair}
    paired_names = {agent.name for pair in pairs for agent in pair}
    finished_names = {agent.name for agent in agents}
    all_names = [tuned_variant.variant.name for tuned_variant in reader.tuned_variants]
    for names, reason in [
        (paired_names - described_names, "Compared only in the table of differences"),
        (
            finished_names - paired_names,
            "Not compared, since that takes an agent with options and one without in the same world",
        ),
        (set(all_names) - finished_names, "No scored run has finished yet for"),
    ]:
        if names:
            sentences.append(f"{reason}: {'; '.join(name for name in all_names if name in names)}.")
    return sentences
