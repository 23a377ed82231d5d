"""Metrics of a tabular agent's options, from its first scored run, and the likely cause if they did not help."""

import math
from typing import NamedTuple

from dynaplan.analysis.formatting import format_number
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core import saving
from dynaplan.experiments.storage.manifest import Candidate

# Thresholds beyond which `describe_cause` reports a metric.
MIN_COVERAGE = 0.5
MIN_ARRIVAL_RATE = 0.8
MIN_GREEDY_FRACTION = 0.05
MAX_MODEL_ERROR = 0.25
_ARRAY_NAMES = "arrival", "chosen", "coverage", "discount_error", "reward_error", "return_alone", "best_return", "scale"
"""Stored array names, in the field order of `OptionDiagnosis`."""


class OptionDiagnosis(NamedTuple):
    """Quality metrics of an agent's options. Those that need the true dynamics are NaN if the dynamics are unknown."""

    arrival_rate: float
    """Probability that an option reaches its subgoal."""
    greedy_fraction: float
    """Fraction of steps taken from states in which the final greedy choice is an option."""
    coverage: float
    """Fraction of states in the initiation set of some option."""
    discount_error: float
    """Mean absolute error of the option models' discounts."""
    reward_error: float
    """Error of the option models' rewards, relative to the magnitude of those rewards."""
    options_only_return: float
    """Return of the best policy that selects only options."""
    best_return: float
    return_scale: float

    def describe_metrics(self) -> str:
        clauses = [
            f"can start in {self.coverage:.0%} of the states",
            f"are the greedy choice on {self.greedy_fraction:.0%} of steps",
        ]
        if not math.isnan(self.arrival_rate):
            clauses.insert(0, f"arrive {self.arrival_rate:.0%} of the time")
        text = f"Its options {', '.join(clauses[:-1])}, and {clauses[-1]}."
        if not math.isnan(self.discount_error):
            reward_clause = "" if math.isnan(self.reward_error) else f" and {self.reward_error:.0%} in reward"
            text += f" Their models err by {self.discount_error:.3f} in discount{reward_clause}."
        if not math.isnan(self.options_only_return):
            text += (
                f" Alone they allow a return of {format_number(self.options_only_return)}, "
                f"of a possible {format_number(self.best_return)}."
            )
        return text

    def find_cause(self, tolerance: float) -> tuple[str, str] | None:
        """Return a clause on the first metric that fails its threshold and the text that follows it, or None.

        `tolerance` is the acceptable loss of return, as a fraction of `return_scale`.
        """
        if self.arrival_rate < MIN_ARRIVAL_RATE:
            return "They too often fail to arrive", (
                ". Try a longer random phase (random_steps), or "
                'options.policy = "reward-respecting" where they end episodes on the way.'
            )
        if self.coverage < MIN_COVERAGE:
            return (
                "They cover too little of the world",
                '. Try a greater options.count, or options.source = "landmarks".',
            )
        if self.best_return - self.options_only_return > tolerance * self.return_scale:
            return "They cannot do the task by themselves", (
                ", so backups spent on them are missing where values must pass through single actions. "
                "Try a subgoal at each reward, with options.subgoals."
            )
        if self.reward_error > MAX_MODEL_ERROR or self.discount_error > MAX_MODEL_ERROR:
            return "Their models are far from the truth", ". Try a longer random phase (random_steps), or more steps."
        if self.greedy_fraction < MIN_GREEDY_FRACTION:
            return "They are hardly chosen", ". Try a lower initial_value, so that untried actions do not outbid them."
        return None

    def describe_cause(self, tolerance: float) -> str:
        """Describe the result of `find_cause`, with the setting to change."""
        return "".join(self.find_cause(tolerance) or []) or (
            "None of this is amiss, so real steps may be what is scarce here, and not planning. Try fewer "
            "planning_steps, or a larger world."
        )


def read_diagnosis(reader: ResultReader, candidate: Candidate | None) -> OptionDiagnosis | None:
    agent_arrays = reader.read_arrays("agents", candidate.key, reader.manifest.first_seed) if candidate else {}
    metrics = saving.select_prefix("diagnosis/", agent_arrays)
    return OptionDiagnosis(*(float(metrics[name]) for name in _ARRAY_NAMES)) if metrics else None
