"""Paired comparison of an agent with options against a baseline without them, and its description."""

import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from dynaplan.analysis import statistics
from dynaplan.analysis.answer.option_records import describe_option_failure
from dynaplan.analysis.answer.option_use import read_option_use
from dynaplan.analysis.answer.pairs import AgentPair, ScoredAgent, has_given_options
from dynaplan.analysis.formatting import count_ratio_decimals, describe_required_seeds, format_number
from dynaplan.analysis.own_options import describe_option_length
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.analysis.statistics import MIN_SEED_COUNT

ComparisonOutcome = Literal["better", "worse", "unclear", "no options", "unused"]
MAX_EQUAL_BACKUP_RATIO = 1.05
"""Backup counts within this ratio are treated as equal. They differ in the first steps, while the model is empty."""


class CompletionPhrases(NamedTuple):
    """The wording of a score that counts the steps to a criterion. `{criterion}` is filled in."""

    success: str
    lasting_success: str
    failure: str


COMPLETION_PHRASES = {
    "steps-to-optimum": CompletionPhrases("comes {criterion}", "stays {criterion}", "never arrived"),
    "steps-to-coverage": CompletionPhrases(
        "visits every reachable state", "visits every reachable state", "never visited every state"
    ),
}


class FittingCost(NamedTuple):
    backups: float
    steps: float
    """`backups` converted to steps, at the agent's `backup_budget` per step."""
    saved_steps_per_task: float
    break_even_task_count: int | None
    """None if the options do not clearly save steps."""


class PairComparison:
    """Compares the scores of `pair.agent` and `pair.baseline` on the seeds that both finished."""

    def __init__(self, reader: ResultReader, pair: AgentPair) -> None:
        self.reader, self.pair = reader, pair
        self.scores, self.baseline_scores = reader.get_paired_scores(
            pair.agent.tuned_variant, pair.baseline.tuned_variant
        )
        self.difference = statistics.estimate_difference(self.scores, self.baseline_scores)
        self.completion = COMPLETION_PHRASES.get(reader.manifest.score)
        self.option_use = read_option_use(reader, pair)
        self.has_failures = any(
            len(reader.get_attempted_runs(agent.candidate)) > len(reader.get_finished_runs(agent.candidate))
            for agent in pair
        )

    @functools.cached_property
    def outcome(self) -> ComparisonOutcome:
        """The result for the agent with options. It is "unclear" if any run failed, since failures may bias the mean.

        "better" and "worse" require the difference to remain significant when seeds that used no option count as ties.
        """
        has_options, used_options = self.option_use
        if self.has_failures or not len(self.scores):
            return "unclear"
        if not used_options.any():
            return "unused" if has_options.any() else "no options"
        attributable_difference = statistics.estimate_difference(
            np.where(used_options, self.scores, self.baseline_scores), self.baseline_scores
        )
        is_significant = all(
            statistics.is_significant(estimate, len(self.scores))
            for estimate in (self.difference, attributable_difference)
        )
        if not is_significant or attributable_difference.value * self.difference.value < 0:
            return "unclear"
        return "better" if self.reader.manifest.metric.sign * self.difference.value > 0 else "worse"

    @functools.cached_property
    def censored_counts(self) -> tuple[int, ...]:
        """The numbers of runs of the agent and of the baseline whose score is censored at the budget."""
        column = self.reader.manifest.metric.completion_column
        return tuple(
            int((~self.reader.get_finished_runs(agent.candidate)[column]).sum()) if column else 0 for agent in self.pair
        )

    @property
    def has_too_few_seeds(self) -> bool:
        return len(self.scores) < MIN_SEED_COUNT

    @property
    def is_fully_censored(self) -> bool:
        return min(self.censored_counts) >= len(self.scores)

    @property
    def is_faster(self) -> bool:
        """For a score that counts steps, whether the agent takes no more than the baseline."""
        return bool(self.scores.mean() <= self.baseline_scores.mean())

    @property
    def ratio_bound(self) -> Literal["", "at least", "at most"]:
        """How the slower agent's true steps over the faster agent's relate to the ratio of their censored scores."""
        faster_count, slower_count = self.censored_counts[:: 1 if self.is_faster else -1]
        return "" if bool(faster_count) == bool(slower_count) else "at least" if slower_count else "at most"

    def describe_result(self) -> str:
        """Return the effect size with its interval, the verdict and the caveats, as one paragraph."""
        if not len(self.scores):
            return f"{self.pair.agent.name} and {self.pair.baseline.name} have no finished seed in common."
        return " ".join([f"{self.describe_effect_size()}: {self.describe_verdict()}.", *self.list_caveats()])

    def describe_verdict(self) -> str:
        if self.outcome == "unclear":
            return "no clear difference"
        if self.outcome in ("no options", "unused"):
            return "options play no part here"
        if not self.pair.is_controlled:
            return "clear, but more than options differs"
        return "options help here" if self.outcome == "better" else "options hurt here"

    def describe_effect_size(self) -> str:
        if self.completion:
            return self._describe_steps_to_completion(self.completion)
        if self.reader.manifest.metric.sign < 0:
            return self._describe_ratio(f"{self.pair.agent.name} takes", self.reader.manifest.metric.title)
        value, low, high = self.difference
        scale = 10 * (high - low) if high > low else abs(value)
        direction = "above" if value >= 0 else "below"
        title = self.reader.manifest.metric.title
        agent, baseline = self.pair
        text = f"{agent.name} is {format_number(abs(value), scale)} {direction} {baseline.name} in {title}"
        if math.isnan(low):
            return text
        low, high = (low, high) if value >= 0 else (-high, -low)
        return f"{text}, interval {format_number(low, scale)} to {format_number(high, scale)}"

    def list_caveats(self) -> list[str]:
        caveats = [f"Option source: {format_option_source(self.pair.agent)}."]
        if has_given_options(self.pair.agent.settings):
            caveats.append("These options were given, with policies from the true dynamics.")
        caveats += describe_option_length(self.reader, self.pair.agent.candidate)
        caveats += self.describe_option_use()
        if confounders := self.pair.confounders:
            caveats.append(f"The two also differ in {', '.join(confounders)}.")
        if self.outcome != "better":
            caveats += describe_option_failure(self.reader, self.pair.agent.candidate)
        return [
            *caveats,
            *self.describe_backup_difference(),
            *self._describe_break_even(),
            *self._describe_censored_seeds(),
            *self.describe_uncertainty(),
        ]

    def describe_option_use(self) -> list[str]:
        has_options, used_options = self.option_use
        name = self.pair.agent.name
        if used_options.all():
            return []
        if used_options.any():
            return [f"{name} used options on only {used_options.sum()} of {len(used_options)} seeds."]
        cause = "used no option" if has_options.any() else "had no option"
        return [f"{name} {cause} on any seed, so no difference is due to options."]

    def _describe_steps_to_completion(self, phrases: CompletionPhrases) -> str:
        agent, baseline = self.pair
        budget = self.reader.manifest.budget
        criterion = f"within {100 * budget.within:g}% of the optimum"
        if self.is_fully_censored:
            length = f"{budget.steps:,} steps" if budget.steps else f"{budget.episodes:,} episodes"
            success = phrases.lasting_success.format(criterion=criterion)
            return f"Neither {agent.name} nor {baseline.name} {success} after {length}"
        prefix = f"{agent.name} {phrases.success.format(criterion=criterion)} in {self.ratio_bound}"
        return self._describe_ratio(prefix.rstrip(), "steps")

    def _describe_ratio(self, prefix: str, unit: str) -> str:
        """Return `prefix` followed by the ratio of mean scores, in `unit`, and its interval."""
        if (self.scores == self.baseline_scores).all():
            return f"{prefix} as many {unit} as {self.pair.baseline.name}"
        is_faster = self.is_faster
        value, low, high = ratio = statistics.estimate_ratio(
            *((self.baseline_scores, self.scores) if is_faster else (self.scores, self.baseline_scores))
        )
        decimals = count_ratio_decimals(ratio)
        text = (
            f"{prefix} {value:.{decimals}f}× {'fewer' if is_faster else 'more'} {unit} than {self.pair.baseline.name}"
        )
        if math.isnan(low):
            return text
        return f"{text}, interval {low:.{decimals}f}" + (f"–{high:.{decimals}f}" if high < math.inf else " and up")

    def list_censoring_clauses(self) -> list[str]:
        """Return a clause for each of the two agents that has censored scores."""
        return [
            f"{agent.name} {self.completion.failure} on {count} of "
            f"{len(self.reader.get_finished_runs(agent.candidate))} seeds"
            for agent, count in zip(self.pair, self.censored_counts, strict=True)
            if count and self.completion
        ]

    def _describe_censored_seeds(self) -> list[str]:
        clauses = self.list_censoring_clauses()
        if len(clauses) == 2:
            return [f"{' and '.join(clauses)}. Those count as the whole budget, so no bound holds: give more steps."]
        return [f"{clause}. Those count as the whole budget, so the ratio is a bound." for clause in clauses]

    def describe_backup_difference(self) -> list[str]:
        """Compare the measured backups per step, which only tabular runs record, and then the configured budgets."""
        if self.pair.is_declared:
            return []
        run_frames = [self.reader.get_finished_runs(agent.candidate) for agent in self.pair]
        if all(runs["backups"].null_count() == 0 for runs in run_frames):
            rates = [self._compute_backups_per_step(agent) for agent in self.pair]
            if max(rates) > MAX_EQUAL_BACKUP_RATIO * min(rates):
                return [f"They made different numbers of backups: {rates[0]:.3g} a step against {rates[1]:.3g}."]
        budget, baseline_budget = (agent.backup_budget for agent in self.pair)
        if budget is not None and baseline_budget is not None and budget != baseline_budget:
            return [f"They are allowed different numbers of backups: {budget} a step against {baseline_budget}."]
        return []

    @functools.cached_property
    def fitting_cost(self) -> FittingCost | None:
        """The extra cost of fitting the options, or None unless a controlled pair has one in a world with tasks."""
        agent_runs, baseline_runs = (self.reader.get_finished_runs(agent.candidate) for agent in self.pair)
        budget, columns = self.pair.agent.backup_budget, ("fitting_backups", "steps_per_task")
        has_counts = all(
            name in runs and not runs[name].null_count() for runs in (agent_runs, baseline_runs) for name in columns
        )
        if not (has_counts and budget and self.pair.is_controlled):
            return None
        extra_backups, extra_steps = (
            agent_runs[name].to_numpy().mean() - baseline_runs[name].to_numpy().mean() for name in columns
        )
        if extra_backups <= 0 or not self.option_use.used_options.any():
            return None
        is_repaid = extra_steps < 0 and self.outcome == "better"
        task_count = math.ceil(extra_backups / budget / -extra_steps) if is_repaid else None
        return FittingCost(extra_backups, extra_backups / budget, -extra_steps, task_count)

    def _describe_break_even(self) -> list[str]:
        """Return a sentence on the number of tasks after which the saved steps offset `fitting_cost`, if it exists."""
        if self.fitting_cost is None:
            return []
        backups, steps, saved_steps, task_count = self.fitting_cost
        cost = f"Fitting the options took {backups:,.0f} backups more, as many as {steps:,.0f} steps allow"
        if task_count is None:
            return [f"{cost}. They do not clearly save steps on a task, so that may never be repaid."]
        saving = f"They save {format_number(saved_steps)} steps on each task"
        return [f"{cost}. {saving}, so that is repaid after {task_count:,} task{'s' * (task_count > 1)}."]

    def _compute_backups_per_step(self, agent: ScoredAgent) -> float:
        """Return the mean backups per step, excluding the random phase if `agent` does not learn in it."""
        runs = self.reader.get_finished_runs(agent.candidate)
        step_count = runs["steps"].to_numpy().sum()
        if not agent.settings["agent"].get("learn_in_random_phase", True):
            step_count -= runs["random_steps"].to_numpy().sum()
        return float(runs["backups"].to_numpy().sum() / step_count)

    def describe_uncertainty(self) -> list[str]:
        if self.outcome != "unclear":
            return []
        if self.has_failures:
            return ["Some of their runs failed."]
        if self.has_too_few_seeds:
            return [f"Only {len(self.scores)} seed{'s' * (len(self.scores) > 1)}: a verdict needs {MIN_SEED_COUNT}."]
        if (self.scores == self.baseline_scores).all():
            return ["They tie on every seed, so more seeds would hardly settle it."]
        attributable_scores = np.where(self.option_use.used_options, self.scores, self.baseline_scores)
        return [
            describe_required_seeds(
                max(
                    statistics.estimate_required_seeds(scores, self.baseline_scores)
                    for scores in (self.scores, attributable_scores)
                )
            )
        ]


def format_option_source(agent: ScoredAgent) -> str:
    source = agent.settings["options"]["source"]
    if "own_options" in agent.settings and source == "none":
        return "its own"
    name = "your own list" if isinstance(source, list) else str(source).strip("<>")
    adds_landmarks = "landmarks" in agent.settings["agent"] and name not in ("landmarks", "none")
    return f"landmarks and {name}" if adds_landmarks else name
