"""Evaluation of an experiment's claims from confidence intervals."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from dynaplan.analysis import statistics
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.statistics import MIN_SEED_COUNT, Estimate
from dynaplan.experiments.storage.manifest import Candidate, iterate_comparisons
from dynaplan.settings.experiment import Claim

Verdict = Literal["holds", "reversed", "unclear"]


class ClaimResult(NamedTuple):
    claim: Claim
    verdict: Verdict
    difference: Estimate
    """The agent's score or spread minus the other's, for the check that is least favorable to the claim."""
    check_verdicts: list[Verdict]
    caveat: str
    required_seed_count: float | None
    """For an unclear claim, the estimated seed count that would decide it at the observed effect size."""


class CheckResult(NamedTuple):
    """One comparison of two agents, or of one agent with the optimum."""

    difference: Estimate
    required_seed_count: float
    caveat: str
    """The reason why the verdict is "unclear" regardless of `difference`, or an empty string."""


def evaluate_claim(claim: Claim, curve_builder: CurveBuilder) -> ClaimResult:
    """Evaluate every check of `claim`. The claim holds if all checks hold, and is reversed if any check is reversed."""
    sign = 1 if claim.episodes or claim.steps else curve_builder.reader.manifest.metric.sign
    results = [_evaluate_check(claim, curve_builder, first, second) for first, second in iterate_comparisons(claim)]
    verdicts = ["unclear" if check.caveat else classify_difference(claim, check.difference, sign) for check in results]

    def compute_support(difference: Estimate) -> float:
        value = (
            sign * difference.value
            if claim.better_than
            else -abs(difference.value)
            if claim.similar_to
            else -difference.value
        )
        return -math.inf if math.isnan(value) else value

    overall_verdict: Verdict = "reversed" if "reversed" in verdicts else "unclear" if "unclear" in verdicts else "holds"
    worst_difference = min((check.difference for check in results), key=compute_support)
    caveat = next((check.caveat for check in results if check.caveat), "")
    seed_count = None
    if overall_verdict == "unclear" and not caveat:
        seed_count = max(
            check.required_seed_count for check, verdict in zip(results, verdicts, strict=True) if verdict != "holds"
        )
    return ClaimResult(claim, overall_verdict, worst_difference, verdicts, caveat, seed_count)


def classify_difference(claim: Claim, difference: Estimate, sign: int = 1) -> Verdict:
    """Return the verdict of the interval `difference` on `claim`. `sign` is 1 if higher scores are better, else -1."""
    _, low, high = difference
    if claim.margin is not None:
        holds, is_reversed = -claim.margin < low and high < claim.margin, low > claim.margin or high < -claim.margin
    elif claim.better_than and sign > 0:
        holds, is_reversed = low > 0, high < 0
    else:
        holds, is_reversed = high < 0, low > 0
    return make_verdict(holds, is_reversed)


def make_verdict(holds: bool, is_reversed: bool) -> Verdict:
    return "holds" if holds else "reversed" if is_reversed else "unclear"


def _compute_claim_scores(claim: Claim, curve_builder: CurveBuilder, candidate: Candidate | None) -> dict[int, float]:
    """Return the quantity that `claim` compares, for each seed whose run covers the claim's range."""
    if claim.goal is None or claim.episodes is None:
        return curve_builder.compute_scores(candidate, claim.episodes, claim.steps)
    first, end = claim.episodes
    runs = curve_builder.reader.iterate_run_records(candidate, "goal")
    return {
        run["seed"]: float(np.mean(run["goal"][first:end] == claim.goal)) for run in runs if end <= len(run["goal"])
    }


def _evaluate_check(claim: Claim, curve_builder: CurveBuilder, *operands: tuple[str, dict[str, Any]]) -> CheckResult:
    reader = curve_builder.reader
    candidates = [
        reader.tuning.select_best_candidate(item)
        for label, settings in operands
        for item in reader.manifest.select_variants(label, settings)
    ]
    if len({candidate.world for candidate in candidates if candidate}) > 1:
        return CheckResult(Estimate(math.nan, math.nan, math.nan), math.inf, "the agents ran in different worlds")
    scores = [_compute_claim_scores(claim, curve_builder, candidate) for candidate in candidates]
    if len(scores) == 1:
        scores.append(curve_builder.compute_optimal_scores(candidates[0], claim.episodes, claim.steps))
    seeds = sorted(scores[0].keys() & scores[1].keys())
    first, second = (np.array([item[seed] for seed in seeds]) for item in scores)
    if claim.steadier_than:
        first, second = statistics.compute_median_deviations(first), statistics.compute_median_deviations(second)

    caveat = ""
    if any(
        len(reader.get_attempted_runs(candidate)) > len(reader.get_finished_runs(candidate)) for candidate in candidates
    ):
        caveat = "some runs failed"
    elif not seeds:
        caveat = "no finished run covers it, or its optimum is unknown"
    elif len(seeds) < MIN_SEED_COUNT:
        caveat = f"fewer than {MIN_SEED_COUNT} seeds"
    required_seed_count = statistics.estimate_required_seeds(first, second, claim.margin or 0)
    return CheckResult(statistics.estimate_difference(first, second), required_seed_count, caveat)
