"""The scores of each agent in each world, as the input of an aggregate."""

from typing import NamedTuple

from dynaplan.analysis.aggregate.names import format_agent_name, make_world_names
from dynaplan.analysis.answer.pairs import list_scored_agents, match_baselines
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.experiments.storage.manifest import ScoreMetric


class WorldScores(NamedTuple):
    """One agent's finished runs in one world. `seeds` is ascending, and `scores` has the same shape."""

    world: str
    agent: str
    seeds: IntArray
    scores: FloatArray
    metric: ScoreMetric
    baseline: str | None = None
    """For an agent with options, the most similar agent without them in this world."""


def collect_world_scores(reader: ResultReader, world: str | None = None) -> list[WorldScores]:
    """Return the scores of each agent that has a finished run. `world` replaces the name of a reader's only world."""
    agents, world_names, metric = list_scored_agents(reader), make_world_names(reader), reader.manifest.metric
    baselines = {pair.agent.name: format_agent_name(pair.baseline.variant) for pair in match_baselines(agents)}
    world_scores = {}
    for agent in agents:
        runs = reader.get_finished_runs(agent.candidate).sort("seed")
        names = world or world_names[agent.candidate.world], format_agent_name(agent.variant)
        # Two names of one world, in `vary.world.source`, have the same runs, which must count once.
        world_scores[names] = WorldScores(
            *names, runs["seed"].to_numpy(), runs[metric.column].to_numpy(), metric, baselines.get(agent.name)
        )
    return list(world_scores.values())
