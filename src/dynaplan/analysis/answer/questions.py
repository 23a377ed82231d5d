"""Answers to the three questions of `compare`: learning one task, learning new tasks, and planning."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from dynaplan.analysis import statistics
from dynaplan.analysis.answer.comparisons import PairComparison, format_option_source
from dynaplan.analysis.answer.diagnosis import read_diagnosis
from dynaplan.analysis.answer.pairs import (
    AgentPair,
    has_discovered_options,
    list_scored_agents,
    match_baselines,
    uses_options,
)
from dynaplan.analysis.formatting import describe_required_seeds, format_number
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.manifest import Manifest

LEARNING_QUESTION, NEW_TASKS_QUESTION, PLANNING_QUESTION = "learn one task", "take on new tasks", "plan"
EXPLORATION_QUESTION, EXPLORATION_SCORES = "explore", ("steps-to-coverage", "states-visited")
GOALS_PER_SEED = 3
"""Number of random goals in the planning question, per seed of the experiment."""
RECORD_FILE, NEW_TASKS_DIRECTORY = "questions.json", "new-tasks"
VERDICTS = {
    "better": "Yes",
    "worse": "No, they hurt",
    "unclear": "Unclear",
    "no options": "No, there were none",
    "unused": "No, they were not used",
}


class QuestionAnswer(NamedTuple):
    question: str
    verdict: str
    reasons: list[str]
    """Supporting sentences. The first states the effect size and its interval."""
    evidence: PairComparison | PlanningRecord | None = None
    """The measurements behind `verdict`, or None if the question is not answered."""

    def __str__(self) -> str:
        return " ".join([f"Do options help to {self.question}? {self.verdict}.", *self.reasons])


class PlanningRecord(BaseModel):
    """Stored measurements of the planner with options and of the best flat planner, on random goals."""

    rival: str
    """Name of the baseline planner. The field names are keys of `RECORD_FILE`."""
    look_aheads: list[float]
    """Total look-aheads per goal. Where no option was followed, the count is at least the baseline's."""
    rival_look_aheads: list[float]
    build_look_aheads: int
    loss: float | None
    """Mean loss of the policies with options, as a fraction of the optimal value. None if a policy is improper."""
    loses_too_much: bool
    has_options: bool = True
    has_used_options: bool = True
    """Whether an option was followed for at least one goal."""
    has_fallen_back: bool = False
    """Whether the planner rejected its landmarks, because they lost too much on sample goals."""
    seed: int = 0
    """The seed from which the goals were drawn."""
    revision: int = 1
    """The revision of the planners that were measured."""

    def describe_unused_options(self) -> str:
        """Return why no option was followed, as a clause in lower case."""
        if self.has_fallen_back:
            return "the planner dropped its landmarks, which do not suit this world"
        return "no plan followed an option" if self.has_options else "the planner had no option"


class RandomWalkRecord(BaseModel):
    """Stored rewards and aliasing statistics of a uniformly random policy."""

    step_count: int = 0
    returns: list[float] = []
    """Return of each finished episode."""
    reward_rates: list[float] = []
    """The reward per step in each of several equal batches of steps."""
    observation_count: int = 0
    aliased_observation_count: int = 0
    error: str = ""
    """The exception that stopped the walk, if any."""


class QuestionRecord(BaseModel):
    left_out: dict[str, str] = {}
    """Maps each question that does not apply to the world to the reason."""
    planning: PlanningRecord | None = None
    random_walk: RandomWalkRecord | None = None


def get_questions_directory(manifest: Manifest) -> Path:
    """Return the directory of the question results, relative to the results directory. It is specific to the world."""
    world_key = manifest.variants[0].candidates[0].world
    if not world_key.isalnum():
        raise InputError(f"The results are damaged: {world_key!r} is not a key; expected an alphanumeric string.")
    return Path("questions", world_key)


def read_record(directory: Path) -> QuestionRecord | None:
    try:
        return QuestionRecord.model_validate_json((directory / RECORD_FILE).read_bytes())
    except OSError, ValidationError:
        return None


def open_new_task_results(reader: ResultReader) -> ResultReader | None:
    try:
        return ResultReader(reader.store.directory / get_questions_directory(reader.manifest) / NEW_TASKS_DIRECTORY)
    except InputError:  # the new-task experiment has not started
        return None


def answer_questions(reader: ResultReader) -> list[QuestionAnswer]:
    """Return the answers to all questions, or an empty list if the experiment does not set `questions`."""
    if not reader.manifest.questions:
        return []
    record = read_record(reader.store.directory / get_questions_directory(reader.manifest)) or QuestionRecord()
    new_task_reader = None if NEW_TASKS_QUESTION in record.left_out else open_new_task_results(reader)
    has_goals = reader.manifest.score == "success-rate" or reader.index["success_rate"].is_not_null().any()
    if has_goals and not (_has_task_settings(reader) or new_task_reader or NEW_TASKS_QUESTION in record.left_out):
        # The environment announces goals, so the experiment itself is on new tasks.
        record.left_out[LEARNING_QUESTION] = "The environment gives each episode a goal of its own."
        answers_by_question = {NEW_TASKS_QUESTION: _answer_new_task_questions(reader), LEARNING_QUESTION: []}
    else:
        answers_by_question = {
            LEARNING_QUESTION: _answer_learning_questions(reader),
            NEW_TASKS_QUESTION: _answer_new_task_questions(new_task_reader),
        }
    answers_by_question[PLANNING_QUESTION] = [answer_planning_question(record.planning)] if record.planning else []
    answers = []
    for question, question_answers in answers_by_question.items():
        reason = record.left_out.get(question)
        answers += question_answers or [
            QuestionAnswer(question, "Left out", [reason])
            if reason
            else QuestionAnswer(question, "Not answered yet", [])
        ]
    return answers


def _has_task_settings(reader: ResultReader) -> bool:
    return bool(reader.manifest.get_settings(reader.manifest.variants[0].candidates[0])["world"].get("tasks"))


def select_primary_pair(reader: ResultReader, pairs: list[AgentPair]) -> AgentPair | None:
    """Return the pair that decides the verdict: prefer controlled pairs, then Dyna, then the tuning score."""

    def get_sort_key(pair: AgentPair) -> tuple[object, ...]:
        return (
            pair.is_controlled,
            pair.agent.algorithm == "dyna",
            reader.tuning.get_sort_key(pair.agent.candidate),
        )

    return max(pairs, key=get_sort_key, default=None)


def _answer_learning_questions(reader: ResultReader) -> list[QuestionAnswer]:
    """Return the answer for discovered options, then the answer for given options.

    If the experiment has only one of these kinds, return one answer.
    """
    manifest, world_key = reader.manifest, reader.tuned_variants[0].world_key
    # The questions are about the first world. Scores in others could not be ranked against its scores.
    pairs = list(match_baselines([agent for agent in list_scored_agents(reader) if agent.candidate.world == world_key]))
    main_question = EXPLORATION_QUESTION if manifest.score in EXPLORATION_SCORES else LEARNING_QUESTION
    is_discovered_by_name: dict[str, bool] = {}
    for tuned_variant in reader.tuned_variants:
        # If an agent sweeps both discovered and given sources, classify it by the selected one.
        settings = manifest.get_settings(tuned_variant.candidate or tuned_variant.variant.candidates[0])
        if uses_options(settings):
            is_discovered_by_name[tuned_variant.variant.name] = (
                has_discovered_options(settings) or "own_options" in settings
            )
    if len(set(is_discovered_by_name.values())) < 2:
        return [_answer_learning_question(reader, main_question, pairs)]
    return [
        _answer_learning_question(
            reader, question, [pair for pair in pairs if is_discovered_by_name[pair.agent.name] == is_discovered]
        )
        for question, is_discovered in [(main_question, True), (f"{main_question}, with given options", False)]
    ]


def _answer_learning_question(reader: ResultReader, question: str, pairs: list[AgentPair]) -> QuestionAnswer:
    pair = select_primary_pair(reader, pairs)
    if pair is None or not len((comparison := PairComparison(reader, pair)).scores):
        return QuestionAnswer(question, "Not answered yet", [])
    answer = _make_answer(question, comparison)
    swept_sources = dict.fromkeys(
        str(candidate.values.get("options.source")) for candidate in pair.agent.variant.candidates
    )
    provenance = []
    if len(swept_sources) > 1:
        other_sources = ", ".join(source for source in swept_sources if source != format_option_source(pair.agent))
        provenance.append(f"It beat {other_sources} on the tuning seeds.")
    if has_discovered_options(pair.agent.settings) and comparison.option_use.has_options.any():
        provenance.append("The agent found these options from its own steps.")
        if pair.agent.candidate.models and pair.agent.settings["world"]["layout"]:
            provenance.append("On a board, the positions of the goals are always among the subgoals.")
    answer.reasons[2:2] = provenance
    if reader.manifest.score not in EXPLORATION_SCORES and (diagnosis := read_diagnosis(reader, pair.agent.candidate)):
        answer.reasons.append(diagnosis.describe_metrics())
        if comparison.outcome != "better" and len(comparison.scores) >= statistics.MIN_SEED_COUNT:
            answer.reasons.append(diagnosis.describe_cause(reader.manifest.budget.within))
    return answer


def _answer_new_task_questions(reader: ResultReader | None) -> list[QuestionAnswer]:
    pairs = list(match_baselines(list_scored_agents(reader))) if reader else []
    pairs.sort(key=lambda pair: pair.agent.backup_budget or 0)  # the headline has the least planning
    budgets = [pair.agent.backup_budget or 0 for pair in pairs]
    answers = []
    for pair, budget in zip(pairs, budgets, strict=True):
        assert reader is not None
        suffix = "" if len(pairs) < 2 else f", with {'little' if budget == min(budgets) else 'much'} planning"
        answers.append(answer := _make_answer(NEW_TASKS_QUESTION + suffix, PairComparison(reader, pair)))
        if answer.evidence:
            answer.reasons[1:1] = describe_success_rates(reader, pair)
    return answers


def describe_success_rates(reader: ResultReader, pair: AgentPair) -> list[str]:
    """Return a sentence with the success rates of `pair`, and of the other algorithms without options in its world."""
    if reader.manifest.score != "success-rate":
        return []
    others = [
        agent
        for agent in list_scored_agents(reader)
        if agent.algorithm not in (pair.agent.algorithm, pair.baseline.algorithm)
        and agent.candidate.world == pair.agent.candidate.world
        and not agent.has_options
    ]
    rates = "".join(f", {agent.name} {agent.score:.0%}" for agent in others)
    agent = pair.agent
    return [
        f"{agent.variant.label} reaches {agent.score:.0%} of goals, {pair.baseline.score:.0%} without options{rates}."
    ]


def _make_answer(question: str, comparison: PairComparison) -> QuestionAnswer:
    if not len(comparison.scores):
        return QuestionAnswer(question, "Not answered yet", [])
    is_controlled = comparison.pair.is_controlled
    verdict = VERDICTS[comparison.outcome] if is_controlled else "Unclear, since more than options differs"
    reasons = [f"{comparison.describe_effect_size()}.", *comparison.list_caveats()]
    return QuestionAnswer(question, verdict, reasons, comparison)


def describe_policy_loss(record: PlanningRecord) -> str:
    if record.loss is None:
        return "Some of its policies are not sure to arrive."
    return f"Its policies lose {record.loss:z.1%} of the optimal value."


def answer_planning_question(record: PlanningRecord) -> QuestionAnswer:
    return _get_planning_verdict(record)._replace(evidence=record)


def _get_planning_verdict(record: PlanningRecord) -> QuestionAnswer:
    if not record.has_used_options:
        cause = record.describe_unused_options()
        reason = (
            f"Over {len(record.look_aheads)} random goals, {cause}. The best planner without them is {record.rival}."
        )
        verdict = VERDICTS["unused" if record.has_options else "no options"]
        return QuestionAnswer(PLANNING_QUESTION, verdict, [reason, "Option source: landmarks."])
    look_aheads, baseline_look_aheads = np.array(record.look_aheads), np.array(record.rival_look_aheads)
    saving = statistics.estimate_difference(baseline_look_aheads, look_aheads)
    ratio, low, high = statistics.estimate_ratio(
        *((baseline_look_aheads, look_aheads) if saving.value >= 0 else (look_aheads, baseline_look_aheads))
    )
    reasons = [
        f"Over {len(look_aheads)} random goals, planning with options takes {ratio:.2f}× "
        f"{'fewer' if saving.value >= 0 else 'more'} look-aheads than {record.rival}, the best planner without them, "
        f"interval {low:.2f}{f'–{high:.2f}' if high < math.inf else ' and up'}.",
        "Option source: landmarks.",
        describe_policy_loss(record),
    ]
    if record.loses_too_much:
        return QuestionAnswer(PLANNING_QUESTION, "No, their plans are too poor", reasons)
    if not statistics.is_significant(saving, len(look_aheads)):
        required_goals = statistics.estimate_required_seeds(baseline_look_aheads, look_aheads)
        advice = (
            [describe_required_seeds(math.ceil(required_goals / GOALS_PER_SEED))] if required_goals < math.inf else []
        )
        return QuestionAnswer(PLANNING_QUESTION, "Unclear", reasons + advice)
    if saving.value < 0:
        return QuestionAnswer(
            PLANNING_QUESTION, "No, they hurt", [*reasons, "They may pay in a larger world, where searches are longer."]
        )
    goal_count, max_count, min_count = (
        format_number(math.ceil(record.build_look_aheads / per_goal), scale=100) for per_goal in saving
    )
    return QuestionAnswer(PLANNING_QUESTION, f"Yes, after {goal_count} goals ({min_count} to {max_count})", reasons)
