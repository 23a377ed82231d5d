"""Tables of scores, pairwise differences, claims and failed runs."""

from typing import Any

import numpy as np

from dynaplan.analysis import statistics
from dynaplan.analysis.claims import ClaimResult, evaluate_claim
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.formatting import describe_claim, describe_required_seeds
from dynaplan.experiments.configuration.experiment_plan import format_setting_value
from dynaplan.reports.tables.table import ReportTable, make_table


def build_summary_table(curve_builder: CurveBuilder, is_brief: bool = False) -> ReportTable:
    """Return a row for each agent. If `is_brief`, leave out the columns that need its episodes or evaluations."""
    reader, rows = curve_builder.reader, []
    metric, budget = reader.manifest.metric, reader.manifest.budget
    for tuned_variant in reader.tuned_variants:
        runs, values = (
            reader.get_finished_runs(tuned_variant.candidate),
            tuned_variant.candidate.values if tuned_variant.candidate else {},
        )
        boundary_settings = reader.list_boundary_settings(tuned_variant)
        selected_settings = [
            f"{name} {format_setting_value(values[name])}{' (edge)' * (name in boundary_settings)}"
            for name in tuned_variant.variant.swept_settings
            if values
        ]
        regrets = curve_builder.compute_regrets(tuned_variant.candidate) if not is_brief else []
        final_returns = (
            [run["greedy"][-1] for run in reader.iterate_run_records(tuned_variant.candidate, "greedy")]
            if budget.evaluations and not is_brief
            else []
        )
        rows.append(
            {
                "agent": tuned_variant.variant.name,
                "best settings": ", ".join(selected_settings) if tuned_variant.candidate else "still tuning",
                metric.title: statistics.estimate_mean(runs[metric.column].to_numpy()),
                "regret": statistics.estimate_mean(np.array(regrets)) if regrets else None,
                "arrived": int(runs["arrived"].sum()) if budget.evaluations else None,
                "final greedy return": float(np.mean(final_returns)) if final_returns else None,
                "seeds": len(runs),
                "failed": len(reader.get_attempted_runs(tuned_variant.candidate)) - len(runs) or None,
            }
        )
    return make_table("summary", "Each agent on the scored seeds, with 95% intervals.", rows)


def build_difference_table(curve_builder: CurveBuilder) -> ReportTable:
    rows = [
        {"agent": agent, "minus": other, "difference": difference, "clear": "yes" if is_significant else "no"}
        for agent, other, difference, is_significant in curve_builder.reader.iterate_differences()
    ]
    caption = (
        f"Differences in {curve_builder.reader.manifest.metric.title} within one world, paired by seed. "
        f"None is called clear with fewer than {statistics.MIN_SEED_COUNT} seeds. "
        "Intervals are not corrected for the number of pairs."
    )
    return make_table("differences", caption, rows)


def build_claim_table(curve_builder: CurveBuilder) -> ReportTable:
    def make_row(result: ClaimResult) -> dict[str, Any]:
        verdicts = result.check_verdicts
        verdict_counts = ", ".join(
            f"{verdicts.count(verdict)} {verdict}"
            for verdict in ("holds", "reversed", "unclear")
            if verdict in verdicts
        )
        notes = [f"Of {len(verdicts)} checks: {verdict_counts}; the worst is shown."] if len(verdicts) > 1 else []
        if result.required_seed_count is not None:
            notes.append(describe_required_seeds(result.required_seed_count))
        return {
            "claim": result.claim.text,
            "test": describe_claim(result.claim),
            "verdict": result.verdict,
            "difference": result.difference,
            "note": result.caveat or " ".join(notes),
        }

    caption = (
        "A claim holds when its whole interval agrees with it, and is reversed when its whole interval is against it."
    )
    return make_table(
        "claims",
        caption,
        [make_row(evaluate_claim(claim, curve_builder)) for claim in curve_builder.reader.manifest.claims],
    )


def build_failure_table(curve_builder: CurveBuilder) -> ReportTable:
    return make_table(
        "failures",
        "Runs that failed. Running the command again retries them.",
        curve_builder.reader.build_failure_frame().to_dicts(),
    )
