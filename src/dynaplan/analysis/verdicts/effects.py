"""The size of the effect of options, as the two numeric cells of a row of verdicts."""

import math
from typing import Literal, NamedTuple

import numpy as np

from dynaplan.analysis import statistics
from dynaplan.analysis.formatting import count_ratio_decimals, format_number
from dynaplan.analysis.statistics import Estimate
from dynaplan.core.arrays import FloatArray

Measure = Literal["ratio", "difference", "probability_of_improvement"]


class Effect(NamedTuple):
    measure: Measure
    estimate: Estimate
    """Greater is better for options. A ratio is the cost without options over the cost with them."""
    text: str
    """`estimate.value` in words. A ratio below 1 is inverted, as in "1.3× more steps"."""
    interval_text: str
    """The interval of the number in `text`, or "" if there is none."""


def estimate_cost_effect(costs: FloatArray, baseline_costs: FloatArray, unit: str, bound: str = "") -> Effect:
    """Return the ratio of the mean costs, in `unit`, which are paired. `bound` is "", "at least" or "at most"."""
    if np.array_equal(costs, baseline_costs):
        return Effect("ratio", Estimate(1.0, 1.0, 1.0), f"as many {unit}", "")
    return make_ratio_effect(statistics.estimate_ratio(baseline_costs, costs), unit, bound)


def make_ratio_effect(ratio: Estimate, unit: str, bound: str = "") -> Effect:
    is_saving = ratio.value >= 1
    value, low, high = shown_ratio = ratio if is_saving else _invert_ratio(ratio)
    decimals, prefix = count_ratio_decimals(shown_ratio), {"": "", "at least": "≥", "at most": "≤"}[bound]
    interval_text = f"{low:.{decimals}f}" + (f"–{high:.{decimals}f}" if high < math.inf else " and up")
    text = f"{prefix}{value:.{decimals}f}× {'fewer' if is_saving else 'more'} {unit}"
    return Effect("ratio", ratio, text, "" if math.isnan(low) else interval_text)


def make_difference_effect(difference: Estimate, title: str) -> Effect:
    """Return the effect for a score called `title`. Returns have no natural zero, so their ratio means nothing."""
    value, low, high = difference
    scale = 10 * (high - low) if high > low else abs(value)
    text = f"{'+' * (value > 0)}{format_number(value, scale)} {title.removeprefix('mean ')}"
    interval_text = "" if math.isnan(low) else f"{format_number(low, scale)} to {format_number(high, scale)}"
    return Effect("difference", difference, text, interval_text)


def make_probability_effect(probability: Estimate) -> Effect:
    value, low, high = probability
    interval_text = "" if math.isnan(low) else f"{100 * low:.0f}–{high:.0%}"
    return Effect("probability_of_improvement", probability, f"wins {value:.0%} of runs", interval_text)


def _invert_ratio(ratio: Estimate) -> Estimate:
    return Estimate(*(1 / number if number else math.inf for number in (ratio.value, ratio.high, ratio.low)))
