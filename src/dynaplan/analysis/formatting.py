"""Formatting of numbers, estimates and claims as text."""

import math
from collections.abc import Sequence

from dynaplan.analysis.statistics import Estimate
from dynaplan.settings.experiment import Claim

MAX_SUGGESTED_SEED_COUNT = 1000


def format_number(value: float, scale: float | None = None) -> str:
    """Format `value` with the decimals that give `scale` (default: `value`) three significant figures. NaN gives ""."""
    if math.isnan(value):
        return ""
    magnitude = abs(value if scale is None else scale)
    if 0 < magnitude < 1e-4 and abs(value) < 1e-2:
        return f"{value:.2g}".replace("-", "−")
    if abs(value) >= 1e9:
        return f"{value:.4g}".replace("-", "−")
    decimals = min(max(0, 2 - math.floor(math.log10(magnitude))), 6) if magnitude else 0
    return f"{value:z,.{decimals}f}".replace("-", "−")


def format_estimate(estimate: Estimate) -> str:
    if math.isnan(estimate.low):
        return format_number(estimate.value)
    if math.isinf(estimate.high):  # a ratio whose denominator may be 0
        return f"{format_number(estimate.value)} ({format_number(estimate.low)} and up)"
    # Use enough significant figures to distinguish `low` from `high`.
    scale = min(max(map(abs, estimate)), 30 * (estimate.high - estimate.low) or math.inf)
    value, low, high = (format_number(number, scale) for number in estimate)
    return f"{value} ({low} to {high})"


def count_ratio_decimals(ratio: Estimate) -> int:
    """Return the number of decimals that distinguishes `ratio` from 1, and its `low` from its `high`."""
    value, low, high = ratio
    return 2 if min(abs(value - 1), abs(low - 1), (high - low) / 2) < 0.1 else 1


def describe_required_seeds(seed_count: float) -> str:
    if seed_count > MAX_SUGGESTED_SEED_COUNT:
        return f"It would take over {MAX_SUGGESTED_SEED_COUNT:,} seeds to settle."
    return f"About {float(f'{seed_count:.2g}'):,.0f} seeds would settle it."


def summarize_claims(texts_and_verdicts: Sequence[tuple[str, str]]) -> list[str]:
    """Return a line with the number of claims that hold, then one line per claim that does not."""
    exceptions = [f"{verdict.capitalize()}: {text}" for text, verdict in texts_and_verdicts if verdict != "holds"]
    claim_count = len(texts_and_verdicts)
    return [f"{claim_count - len(exceptions)} of {claim_count} claims hold.", *exceptions] if claim_count else []


def describe_claim(claim: Claim) -> str:
    def format_settings(settings: dict[str, object]) -> str:
        return "".join(
            f" at each {name}" if isinstance(value, list) else f" at {name} {value}" for name, value in settings.items()
        )

    phrases = {
        "better_than": "better than",
        "steadier_than": "steadier than",
        "similar_to": f"within {claim.margin or 0:g} of",
    }
    unit, bounds = ("episodes", claim.episodes) if claim.episodes else ("steps", claim.steps)
    if claim.goal is not None:
        unit = f"fraction that ends at goal {claim.goal} among episodes"
    return (
        f"{claim.agent}{format_settings(claim.at)} {phrases[claim.relation]} "
        f"{claim.other}{format_settings(claim.other_at)}" + (f", {unit} {bounds[0]:,}–{bounds[1]:,}" if bounds else "")
    )
