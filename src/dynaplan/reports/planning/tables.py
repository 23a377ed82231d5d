"""The tables of planning reports."""

import math

from dynaplan.analysis.planning.many_goals import PlannerComparison, format_percent
from dynaplan.analysis.planning.studies import StudyMeasurements
from dynaplan.analysis.statistics import Estimate
from dynaplan.reports.tables.table import ReportTable, make_table


def build_planner_table(comparison: PlannerComparison) -> ReportTable:
    rows = []
    for record in comparison.records:
        mean_look_aheads = float(record.look_aheads.mean())
        has_break_even = comparison.option_record is not None and record is not comparison.option_record
        break_even_goals = comparison.compute_break_even_goals(record)
        rows.append(
            {
                "planner": record.name,
                "first step": float(record.look_aheads_before.mean()),
                "acting": float(record.look_aheads_acting.mean()),
                "passes": mean_look_aheads / comparison.look_aheads_per_pass,
                "ms": 1000 * float(record.seconds.mean()),
                "loss": format_percent(record.losses.mean()),
                "worst loss": format_percent(record.losses.max()),
                "options pay after": (f"{break_even_goals:,}" if break_even_goals else "never")
                if has_break_even
                else None,
            }
        )
    caption = (
        f"Means over {len(comparison.tasks):,} goals: look-aheads before the first step and while acting, "
        f"both together in passes of {comparison.look_aheads_per_pass:,.0f}, and their time. "
        "The last column counts goals."
    )
    return make_table("planners", caption, rows)


def build_trial_table(comparison: PlannerComparison) -> ReportTable:
    observations = comparison.goal_free_mdp.observations
    rows = [
        {
            "planner": record.name,
            "start": observations[task.start],
            "goal": observations[task.goal],
            "optimum": task.optimum,
            "one_pass": task.one_pass,
            "look_aheads_before": trial.look_aheads_before,
            "look_aheads_acting": trial.look_aheads_acting,
            "seconds_before": trial.seconds_before,
            "seconds_acting": trial.seconds_acting,
            "steps": trial.steps,
            "value": trial.value,
            "has_followed_option": trial.has_followed_option,
            "loss": float(loss),
        }
        for record in comparison.records
        for task, trial, loss in zip(record.tasks, record.trials, record.losses, strict=True)
    ]
    return make_table("trials", "Each planner on each goal.", rows)


def build_plan_table(measurements: StudyMeasurements) -> ReportTable:
    study = measurements.study
    rows = [
        {
            "plan": label,
            "look-aheads": _drop_nan(measurements.estimate_measure(label, "look-aheads")),
            "sweeps": measurements.runs[label][0].sweeps_to_reach_all,
            "start value": f"{measurements.estimate_measure(label, 'start-value').value:.6f}",
            "optimum": f"{measurements.worlds[plan.world].optimum:.6f}",
        }
        for label, plan in study.plans.items()
    ]
    caption = (
        f"Look-aheads until the start's value is within {study.within:.0%} of the optimum, synchronous sweeps until "
        f"every value has moved, and the start's final value. Intervals are 95%, over {study.seeds} seeds."
    )
    return make_table("plans", caption, rows)


def build_study_claim_table(measurements: StudyMeasurements) -> ReportTable:
    rows = []
    for claim, verdict, measured, reference in map(measurements.evaluate_claim, measurements.study.claims):
        is_value = claim.measure == "start-value"
        rows.append(
            {
                "claim": claim.text,
                "verdict": verdict,
                "measure": claim.measure,
                "found": f"{measured.value:.6f}" if is_value else f"{measured.value:,.0f}",
                "against": f"{reference.value:.6f}" if is_value else f"{reference.value:,.0f}",
            }
        )
    return make_table("claims", "Each claim, judged on the whole of its intervals.", rows)


def _drop_nan(estimate: Estimate) -> Estimate | None:
    return None if math.isnan(estimate.value) else estimate
