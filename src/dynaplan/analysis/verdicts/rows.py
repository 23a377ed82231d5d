"""A row of the table of verdicts, for a pair of agents or for a question of `compare`."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args

import numpy as np

from dynaplan.analysis.answer.comparisons import PairComparison, format_option_source
from dynaplan.analysis.answer.diagnosis import read_diagnosis
from dynaplan.analysis.answer.option_records import describe_option_failure
from dynaplan.analysis.answer.pairs import (
    has_discovered_options,
    has_given_options,
    list_scored_agents,
    match_baselines,
)
from dynaplan.analysis.answer.questions import (
    EXPLORATION_SCORES,
    VERDICTS,
    PlanningRecord,
    QuestionAnswer,
    describe_policy_loss,
    describe_success_rates,
)
from dynaplan.analysis.own_options import describe_option_length
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.verdicts.effects import Effect, Measure, estimate_cost_effect, make_difference_effect

MAX_LINE_LENGTH = 100
MAX_REASON_LENGTH, MAX_REASON_WORD_COUNT = MAX_LINE_LENGTH - 4, 15
"""A reason follows its row's number on one line. Five rows with their reasons and a warning stay under 200 words."""
CONFOUNDED_VERDICT = "Unclear, confounded"


class VerdictRow(NamedTuple):
    question: str
    verdict: str
    effect: Effect | None
    reason: str
    """One line of at most `MAX_REASON_LENGTH` characters."""
    agent: str | None = None
    baseline: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the row as JSON values. Only its own measure is not None, and `interval` belongs to that."""
        measures: dict[str, Any] = dict.fromkeys([*get_args(Measure), "interval", "effect"])
        if self.effect:
            value, low, high = (number if math.isfinite(number) else None for number in self.effect.estimate)
            interval = None if low is None else [low, high]
            measures |= {self.effect.measure: value, "interval": interval, "effect": self.effect.text}
        names = {"agent": self.agent, "baseline": self.baseline}
        return {"question": self.question, "verdict": self.verdict, **measures, "reason": self.reason, **names}


def list_pair_comparisons(reader: ResultReader) -> list[PairComparison]:
    """Return the comparison of each agent with options against its most similar baseline in the same world."""
    return [PairComparison(reader, pair) for pair in match_baselines(list_scored_agents(reader))]


def make_question_row(answer: QuestionAnswer) -> VerdictRow:
    if isinstance(answer.evidence, PairComparison):
        return make_pair_row(answer.question, answer.evidence, names_agents=True)
    if isinstance(answer.evidence, PlanningRecord):
        return _make_planning_row(answer, answer.evidence)
    return VerdictRow(answer.question, answer.verdict, None, join_sentences(answer.reasons))


def make_pair_row(question: str, comparison: PairComparison, names_agents: bool = False) -> VerdictRow:
    """Return the row of `comparison`. If `names_agents`, its reason names them, because `question` does not."""
    names = comparison.pair.agent.name, comparison.pair.baseline.name
    if not len(comparison.scores):
        return VerdictRow(question, "Not answered yet", None, "They have no finished seed in common.", *names)
    reason = join_sentences(_list_reasons(comparison, names_agents))
    return VerdictRow(question, get_verdict(comparison), _estimate_effect(comparison), reason, *names)


def get_verdict(comparison: PairComparison) -> str:
    is_confounded = not comparison.pair.is_controlled and comparison.outcome not in ("no options", "unused")
    return CONFOUNDED_VERDICT if is_confounded else VERDICTS[comparison.outcome]


def join_sentences(sentences: Iterable[str]) -> str:
    """Return the first of `sentences`, shortened if necessary, and each later one that still fits in a reason."""
    first, *others = [*sentences] or [""]
    reason = textwrap.shorten(first, MAX_REASON_LENGTH, placeholder=" …")
    for sentence in others:
        extended = f"{reason} {sentence}"
        if len(extended) <= MAX_REASON_LENGTH and len(extended.split()) <= MAX_REASON_WORD_COUNT:
            reason = extended
    return reason


def _estimate_effect(comparison: PairComparison) -> Effect | None:
    metric = comparison.reader.manifest.metric
    if metric.sign > 0:
        return make_difference_effect(comparison.difference, metric.title)
    if comparison.is_fully_censored:
        return None
    return estimate_cost_effect(comparison.scores, comparison.baseline_scores, "steps", comparison.ratio_bound)


def _list_reasons(comparison: PairComparison, names_agents: bool) -> list[str]:
    """Return sentences in descending order of importance. Those that undermine the verdict come first."""
    pair, censoring = comparison.pair, comparison.list_censoring_clauses()
    sentences = []
    if comparison.has_failures:
        sentences.append("Some of their runs failed.")
    if comparison.is_fully_censored:
        sentences.append("No run of either agent met the criterion. Give more steps.")
    elif len(censoring) == 2:
        sentences.append("On some seeds both agents ran out of steps.")
    if pair.confounders:
        sentences.append(f"They also differ in {', '.join(pair.confounders)}.")
    elif not pair.is_controlled:
        sentences += comparison.describe_backup_difference()
    if not comparison.option_use.used_options.any():
        sentences += comparison.describe_option_use()
    if comparison.outcome != "better" and describe_option_failure(comparison.reader, pair.agent.candidate):
        sentences.append("Its options rarely reach their subgoals.")
    if comparison.has_too_few_seeds:
        sentences += comparison.describe_uncertainty()

    settings = pair.agent.settings
    origin = "given " if has_given_options(settings) else "discovered " if has_discovered_options(settings) else ""
    options = f"{origin}options ({format_option_source(pair.agent)})"
    if success_rates := describe_success_rates(comparison.reader, pair):
        sentences += success_rates
    elif not names_agents:
        sentences += describe_option_length(comparison.reader, pair.agent.candidate) or [f"With {options}."]
    elif pair.agent.variant.kind == pair.baseline.variant.kind:
        sentences.append(f"{pair.agent.variant.label} with and without {options}.")
    else:
        sentences.append(f"{pair.agent.variant.label} vs {pair.baseline.variant.label}, with {options}.")

    if len(censoring) == 1:
        sentences.append(f"{max(comparison.censored_counts)} of {len(comparison.scores)} seeds ran out of steps.")
    if not (comparison.has_too_few_seeds or comparison.has_failures or comparison.is_fully_censored):
        is_tie = np.array_equal(comparison.scores, comparison.baseline_scores)
        sentences += ["They tie on every seed."] if is_tie else comparison.describe_uncertainty()
    if comparison.outcome == "worse":
        sentences += _describe_cause(comparison)
    if (cost := comparison.fitting_cost) and (task_count := cost.break_even_task_count):
        sentences.append(f"Repaid after {task_count:,} task{'s' * (task_count > 1)}.")
    return sentences


def _describe_cause(comparison: PairComparison) -> list[str]:
    """Return a sentence on why the options of a tabular agent may have hurt its learning, if a metric shows it."""
    manifest = comparison.reader.manifest
    diagnosis = read_diagnosis(comparison.reader, comparison.pair.agent.candidate)
    cause = diagnosis.find_cause(manifest.budget.within) if diagnosis else None
    return [f"{cause[0]}."] if cause and manifest.score not in EXPLORATION_SCORES else []


def _make_planning_row(answer: QuestionAnswer, record: PlanningRecord) -> VerdictRow:
    verdict, names = answer.verdict.partition(" (")[0], ("landmarks", record.rival)
    if not record.has_used_options:
        cause = record.describe_unused_options().capitalize()
        return VerdictRow(answer.question, verdict, None, f"{cause}, for {len(record.look_aheads)} goals.", *names)
    effect = estimate_cost_effect(np.array(record.look_aheads), np.array(record.rival_look_aheads), "look-aheads")
    sentences = [f"Landmarks vs {record.rival}.", describe_policy_loss(record)]
    reason = join_sentences(sentences[::-1] if record.loses_too_much else sentences)
    return VerdictRow(answer.question, verdict, effect, reason, *names)
