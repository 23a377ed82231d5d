"""Measurements of a planning study, and the evaluation of its claims."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynaplan.analysis import statistics
from dynaplan.analysis.claims import Verdict, make_verdict
from dynaplan.analysis.formatting import summarize_claims
from dynaplan.analysis.statistics import MIN_SEED_COUNT, Estimate
from dynaplan.core.arrays import FloatArray
from dynaplan.planning.classic.value_iteration import ValueIterationRunner, ValueIterationTrace
from dynaplan.settings.planning_study import PlanningClaim, PlanningMeasure, PlanningStudy


class PlanningClaimResult(NamedTuple):
    claim: PlanningClaim
    verdict: Verdict
    measured: Estimate
    reference: Estimate
    """The estimate for the plan `claim.below`, or the constant `claim.equals`."""


@dataclass(frozen=True)
class StudyMeasurements:
    study: PlanningStudy
    worlds: dict[str, ValueIterationRunner]
    runs: dict[str, list[ValueIterationTrace]]
    """Traces by plan label."""

    def get_samples(self, label: str, measure: PlanningMeasure) -> FloatArray:
        """Return `measure` for each run of the plan `label`, or NaN for a run that never met its criterion."""
        if measure == "look-aheads":
            samples = [run.look_aheads[-1] if run.is_near else math.nan for run in self.runs[label]]
        elif measure == "sweeps":
            samples = [run.sweeps_to_reach_all or math.nan for run in self.runs[label]]
        else:
            samples = [self.runs[label][0].final_value]
        return np.array(samples, float)

    def estimate_measure(self, label: str, measure: PlanningMeasure) -> Estimate:
        """Return the mean of `measure`, with an interval if there are several runs and none is NaN."""
        samples = self.get_samples(label, measure)
        if len(samples) == 1 or np.isnan(samples).any():
            return Estimate(float(samples.mean()), math.nan, math.nan)
        return statistics.estimate_mean(samples)

    def evaluate_claim(self, claim: PlanningClaim) -> PlanningClaimResult:
        """Evaluate `claim`: it holds if true for all values in the intervals, and is reversed if true for none."""
        measured = self.estimate_measure(claim.plan, claim.measure)
        low, high = _get_bounds(measured)
        if claim.below is not None:
            reference = self.estimate_measure(claim.below, claim.measure)
            reference_low, reference_high = _get_bounds(reference)
            holds, is_reversed = high < reference_low, low >= reference_high
        else:
            assert claim.equals is not None
            reference = Estimate(claim.equals, math.nan, math.nan)
            minimum, maximum = claim.equals - claim.margin, claim.equals + claim.margin
            holds, is_reversed = minimum <= low and high <= maximum, high < minimum or low > maximum
        is_random = any(self.study.plans[label].order == "random" for label in (claim.plan, claim.below or claim.plan))
        if is_random and self.study.seeds < MIN_SEED_COUNT:
            holds = is_reversed = False
        return PlanningClaimResult(claim, make_verdict(holds, is_reversed), measured, reference)


def summarize_study(measurements: StudyMeasurements) -> list[str]:
    results = [measurements.evaluate_claim(claim) for claim in measurements.study.claims]
    return summarize_claims([(result.claim.text, result.verdict) for result in results])


def _get_bounds(estimate: Estimate) -> tuple[float, float]:
    return (estimate.value, estimate.value) if math.isnan(estimate.low) else (estimate.low, estimate.high)
