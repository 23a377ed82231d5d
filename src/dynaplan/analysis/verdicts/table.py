"""The rows of verdicts of one experiment."""

from dynaplan.analysis.aggregate.names import format_agent_name, make_world_names
from dynaplan.analysis.answer.comparisons import PairComparison
from dynaplan.analysis.answer.pairs import AgentPair, list_scored_agents, match_baselines
from dynaplan.analysis.answer.questions import answer_questions
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.verdicts.rows import VerdictRow, list_pair_comparisons, make_pair_row, make_question_row
from dynaplan.analysis.verdicts.worlds import make_world_row

MAX_ROW_COUNT = 12
"""With more pairs than this, the worlds of each pair of agents share one row."""


def list_verdict_rows(reader: ResultReader) -> list[VerdictRow]:
    """Return a row for each question of `compare`, or else for each agent with options that has a baseline."""
    if reader.manifest.questions:
        rows = [make_question_row(answer) for answer in answer_questions(reader)]
        # An agent that declares its own ablation has been added to get a verdict, even if it decides no question.
        pairs = match_baselines(list_scored_agents(reader))
        other_pairs = [
            pair for pair in pairs if pair.is_declared and pair.agent.name not in {row.agent for row in rows}
        ]
        return rows + _make_pair_rows(reader, [PairComparison(reader, pair) for pair in other_pairs])
    comparisons = list_pair_comparisons(reader)
    if len(comparisons) <= MAX_ROW_COUNT:
        return _make_pair_rows(reader, comparisons)
    world_names = make_world_names(reader)
    groups: dict[str, dict[str, PairComparison]] = {}
    for comparison in comparisons:
        world = world_names[comparison.pair.agent.candidate.world]
        groups.setdefault(format_pair_name(comparison.pair), {})[world] = comparison
    return [make_world_row(question, group) for question, group in groups.items()]


def list_pair_rows(reader: ResultReader) -> list[VerdictRow]:
    """Return a row for each agent with options in each of its worlds."""
    return _make_pair_rows(reader, list_pair_comparisons(reader))


def format_pair_name(pair: AgentPair) -> str:
    """Return "`agent` vs `baseline`" without their world. Varied settings that they share are stated once."""
    agent_name, baseline_name = (format_agent_name(agent.variant) for agent in pair)
    agent_label, baseline_label = (agent.variant.label for agent in pair)
    if agent_name.removeprefix(agent_label) == baseline_name.removeprefix(baseline_label):
        agent_name = agent_label
    return f"{agent_name} vs {baseline_name}"


def _make_pair_rows(reader: ResultReader, comparisons: list[PairComparison]) -> list[VerdictRow]:
    world_names, rows = make_world_names(reader), []
    for comparison in comparisons:
        world = world_names[comparison.pair.agent.candidate.world]
        prefix = f"{world}: " if len(world_names) > 1 else ""
        rows.append(make_pair_row(prefix + format_pair_name(comparison.pair), comparison))
    return rows
