"""Comparison of planners on many goals: mean cost, loss, and the goal count at which options break even."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynaplan.analysis.formatting import format_number
from dynaplan.core.arrays import BoolArray, FloatArray
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.planner import Planner
from dynaplan.planning.trials import PlanningTask, PlanningTrial

LOSS_MARGIN = 0.01
"""A flat planner qualifies as the baseline if its mean relative loss exceeds the options' by at most this margin."""
MAX_ACCEPTABLE_LOSS = 0.1
"""Above this mean relative loss, options are not reported as a gain even if they save look-aheads."""
LOSS_TOLERANCE = 1e-7
MIN_LOSS_DIFFERENCE = 1e-4
"""The resolution with which losses are printed."""
MIN_OPTIMUM = 1e-280
"""Smallest magnitude of an optimum that is used as a divisor. Smaller ones are too close to underflow."""


@dataclass(frozen=True)
class PlannerRecord:
    """One planner's trials, one per task. The array properties have shape (tasks,)."""

    planner: Planner
    tasks: list[PlanningTask]
    trials: list[PlanningTrial]

    @property
    def name(self) -> str:
        return self.planner.name

    @property
    def look_aheads_before(self) -> FloatArray:
        return np.array([trial.look_aheads_before for trial in self.trials], float)

    @property
    def look_aheads_acting(self) -> FloatArray:
        return np.array([trial.look_aheads_acting for trial in self.trials], float)

    @property
    def look_aheads(self) -> FloatArray:
        """Total look-aheads until the goal is reached."""
        return self.look_aheads_before + self.look_aheads_acting

    @property
    def seconds(self) -> FloatArray:
        return np.array([trial.seconds_before + trial.seconds_acting for trial in self.trials], float)

    @property
    def has_followed_option(self) -> BoolArray:
        """Whether any action of the episode was selected by an option."""
        return np.array([trial.has_followed_option for trial in self.trials], bool)

    @property
    def losses(self) -> FloatArray:
        """The optimal value minus the policy's value, relative to the magnitude of the optimal value."""
        optima = np.array([task.optimum for task in self.tasks])
        values, scales = (
            np.array([trial.value for trial in self.trials], float),
            np.maximum(np.abs(optima), self.planner.model.min_step_reward),
        )
        # If that is 0 too, a finite policy value below the optimum is a loss of 100%.
        value_scales = np.maximum(np.abs(values, where=np.isfinite(values), out=np.ones(len(values))), MIN_OPTIMUM)
        losses = (optima - values) / np.where(scales < MIN_OPTIMUM, value_scales, scales)
        return np.where(np.abs(losses) < LOSS_TOLERANCE, 0.0, losses)


@dataclass(frozen=True)
class PlannerComparison:
    """Trials of the flat planners and, if any, of the planner with options, on the same `tasks`."""

    goal_free_mdp: GoalFreeMdp
    seed: int
    tasks: list[PlanningTask]
    flat_records: list[PlannerRecord]
    option_record: PlannerRecord | None

    @property
    def records(self) -> list[PlannerRecord]:
        return [*self.flat_records, self.option_record] if self.option_record else self.flat_records

    @property
    def look_aheads_per_pass(self) -> float:
        return float(np.mean([task.one_pass for task in self.tasks]))

    @property
    def baseline(self) -> PlannerRecord:
        """The flat planner with the fewest look-aheads, among those within `LOSS_MARGIN` of the options' mean loss."""
        min_loss = min(record.losses.mean() for record in self.flat_records)
        max_loss = max(min_loss, self.option_record.losses.mean() if self.option_record else 0.0) + LOSS_MARGIN
        eligible_records = [record for record in self.flat_records if record.losses.mean() <= max_loss]
        return min(eligible_records, key=lambda record: record.look_aheads.mean())

    @property
    def efficient_records(self) -> list[PlannerRecord]:
        """The planners, cheapest first, whose mean loss is clearly below that of every cheaper one."""
        records: list[PlannerRecord] = []
        for record in sorted(self.records, key=lambda record: record.look_aheads.mean()):
            if not records or record.losses.mean() < records[-1].losses.mean() - MIN_LOSS_DIFFERENCE:
                records.append(record)
        return records

    @property
    def has_used_options(self) -> bool:
        """Whether an option exists and was followed for at least one goal."""
        return self.option_record is not None and bool(self.option_record.has_followed_option.any())

    def compute_savings(self, baseline: PlannerRecord, in_seconds: bool = False) -> FloatArray:
        """Return the look-aheads or seconds saved over `baseline` per task; at most 0 if no option was followed."""
        assert self.option_record is not None
        savings = (
            baseline.seconds - self.option_record.seconds
            if in_seconds
            else baseline.look_aheads - self.option_record.look_aheads
        )
        return np.where(self.option_record.has_followed_option, savings, np.minimum(savings, 0))

    def compute_break_even_goals(self, baseline: PlannerRecord, in_seconds: bool = False) -> int | None:
        """Return the goal count at which savings over `baseline` reach the build cost, or None if they never do."""
        if self.option_record is None:
            return None
        planner = self.option_record.planner
        build_cost = planner.build_seconds if in_seconds else planner.build_look_aheads
        mean_saving = self.compute_savings(baseline, in_seconds).mean()
        return max(1, math.ceil(build_cost / mean_saving)) if mean_saving > 0 else None


def describe_planner_comparison(comparison: PlannerComparison) -> list[str]:
    """Return the verdict on options, sentences on their cost and loss, and what a lower loss costs."""
    records = comparison.efficient_records
    trade = "; ".join(
        f"{format_percent(record.losses.mean())} for {format_number(record.look_aheads.mean())} with {record.name}"
        for record in records
    )
    return _describe_verdict(comparison) + [f"The least loss for the look-aheads: {trade}."] * (len(records) > 1)


def _describe_verdict(comparison: PlannerComparison) -> list[str]:
    record, baseline = comparison.option_record, comparison.baseline
    if record is None or not comparison.has_used_options:
        cost = format_number(baseline.look_aheads.mean())
        baseline_text = f"The best planner without options is {baseline.name}, with {cost} look-aheads for each goal."
        if record is None:
            return [baseline_text]
        if record.planner.fallback_name:
            return [_describe_fallback(record.planner), baseline_text]
        if record.planner.landmarks is not None and not record.planner.levels:
            return ["Options do not pay here: the world has no landmark, and so no option.", baseline_text]
        return ["Options do not pay here: no plan followed one.", baseline_text]

    goal_count, loss = comparison.compute_break_even_goals(baseline), record.losses.mean()
    baseline_text = f"the best planner without them, {baseline.name}"
    if goal_count is None:
        verdict = f"Options do not pay here: they save no look-aheads over {baseline_text}."
    elif loss > MAX_ACCEPTABLE_LOSS:
        verdict = (
            f"Options do not pay here: they save look-aheads over {baseline_text}, but their policies lose too much."
        )
    else:
        verdict = f"Options pay for themselves after {_format_goal_count(goal_count)}, against {baseline_text}."
    initial, baseline_initial = float(record.look_aheads_before.mean()), float(baseline.look_aheads_before.mean())
    total, baseline_total = record.look_aheads.mean(), baseline.look_aheads.mean()
    sentences = [
        verdict,
        f"A new goal takes {format_number(initial)} look-aheads before the first step, "
        f"against {format_number(baseline_initial)}{_format_speedup(initial, baseline_initial)}, "
        f"and {format_number(total)} in all, against {format_number(baseline_total)}"
        f"{_format_speedup(total, baseline_total)}.",
        _describe_losses(record.losses),
        f"Building the options took {record.planner.build_look_aheads:,} look-aheads "
        f"and {format_number(record.planner.build_seconds)} s.",
    ]
    if goal_count is not None and loss <= MAX_ACCEPTABLE_LOSS:
        goal_count_by_time = comparison.compute_break_even_goals(baseline, in_seconds=True)
        sentences.append(
            f"By the clock they pay after {_format_goal_count(goal_count_by_time)}."
            if goal_count_by_time
            else "By the clock they save nothing."
        )
    return sentences


def serialize_comparison(comparison: PlannerComparison) -> dict[str, Any]:
    """Return the JSON-serializable content of the answer and the planner table. An infinite loss becomes None."""
    goal_free_mdp, option_record = comparison.goal_free_mdp, comparison.option_record
    return {
        "world": goal_free_mdp.world.name,
        "states": goal_free_mdp.state_count,
        "gamma": goal_free_mdp.gamma,
        "goals": len(comparison.tasks),
        "seed": comparison.seed,
        "one_pass": comparison.look_aheads_per_pass,
        "planners": [_serialize_record(comparison, record) for record in comparison.records],
        "levels": [len(level) for level in option_record.planner.levels] if option_record else [],
        "options_used": comparison.has_used_options,
        "probe_loss": option_record.planner.probe_loss if option_record else None,
        "fallback": option_record.planner.fallback_name if option_record else None,
        "best_flat_planner": comparison.baseline.name,
        "goals_to_pay_back": comparison.compute_break_even_goals(comparison.baseline),
        "goals_to_pay_back_in_seconds": comparison.compute_break_even_goals(comparison.baseline, in_seconds=True),
        "options_pay": bool(
            option_record
            and comparison.compute_break_even_goals(comparison.baseline)
            and option_record.losses.mean() <= MAX_ACCEPTABLE_LOSS
        ),
        "answer": describe_planner_comparison(comparison),
    }


def format_percent(fraction: float) -> str:
    if not math.isfinite(fraction):
        return "without end"
    return f"{fraction:z.2%}" if fraction < 1e4 else f"{100 * fraction:.1e}%"


def _serialize_record(comparison: PlannerComparison, record: PlannerRecord) -> dict[str, Any]:
    losses = record.losses
    is_finite = np.isfinite(losses).all()
    return {
        "name": record.name,
        "uses_options": record is comparison.option_record,
        "look_aheads_before_first_step": float(record.look_aheads_before.mean()),
        "look_aheads_while_acting": float(record.look_aheads_acting.mean()),
        "look_aheads": float(record.look_aheads.mean()),
        "seconds_before_first_step": float(np.mean([trial.seconds_before for trial in record.trials])),
        "seconds": float(record.seconds.mean()),
        "steps": float(np.mean([trial.steps for trial in record.trials])),
        "loss": float(losses.mean()) if is_finite else None,
        "worst_loss": float(losses.max()) if is_finite else None,
        "is_efficient": any(record is other for other in comparison.efficient_records),
        "build_look_aheads": record.planner.build_look_aheads,
        "build_seconds": record.planner.build_seconds,
        "options_pay_back_after": None
        if record is comparison.option_record
        else comparison.compute_break_even_goals(record),
    }


def _describe_fallback(planner: Planner) -> str:
    cause = (
        "most goals are worth less than never arriving"
        if planner.probe_loss is None
        else f"landmarks lost {format_percent(planner.probe_loss)} on sample goals"
    )
    return f"Options do not pay here: {cause}, so the default planner falls back to {planner.fallback_name}."


def _format_goal_count(count: int) -> str:
    return "1 goal" if count == 1 else f"{count:,} goals"


def _format_speedup(cost: float, baseline_cost: float) -> str:
    return f" ({format_number(baseline_cost / cost)}× fewer)" if 0 < cost < baseline_cost else ""


def _describe_losses(losses: FloatArray) -> str:
    if infinite_count := int(np.isinf(losses).sum()):
        return (
            f"For {infinite_count} of {_format_goal_count(len(losses))}, the policy with options is not sure to arrive."
        )
    return (
        f"Policies with options lose {format_percent(losses.mean())} of the optimal value on average, "
        f"and {format_percent(losses.max())} at worst."
    )
