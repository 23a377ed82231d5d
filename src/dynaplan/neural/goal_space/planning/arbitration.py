"""Arbitration between two controllers: the plan and the action values.

One controller acts for a *period*, normally an episode. The one with the higher mean return is *preferred*. The other
gets *trials*, whose losses are limited to a small fraction of all steps. Useless options therefore cost little, and the
choice relies on neither controller's predictions.
"""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.saving import stored_as

VALUE_CONTROLLER, PLAN_CONTROLLER = 0, 1
MAX_PERIOD_STEPS = 1000
"""A period ends after this many steps, even if its episode continues."""
TRIAL_LENGTH_FACTOR = 1.2
"""A trial is truncated at this multiple of the preferred controller's mean period length."""
PREFERRED_LENGTH_FACTOR = 3
"""The preferred controller's period is truncated at this multiple of the longer mean length, since one noisy trial may
have made it preferred."""
TRIAL_BUDGET_FRACTION = 0.01
"""The fraction of all steps that unsuccessful trials may consume."""
INITIAL_TRIAL_BUDGET_FRACTION = 0.08
"""The action values improve fastest early on, so their fraction starts at this value, and decays with their periods."""
WARMUP_STEPS = 2500
"""Steps before the first trial, which untrained action values would lose. If no goal is known, the action values
control all these steps: if ε-greedy exploration finds a goal early, exploration by the plan would only delay them."""
MIN_TRIAL_COST_FRACTION = 0.1
"""The minimum fraction of its steps charged to a trial that does not win, such as a tie before any reward."""
MIN_STEP_SIZE = 0.25
"""Each statistic is the sample mean of the first periods, then an exponential average with this step size."""


@stored_as(controller="chooser", max_steps="limit", starts_episode="from_start", action_cost="effort")
class ControlPeriod(NamedTuple):
    controller: int
    max_steps: int
    is_trial: bool
    starts_episode: bool
    """Whether the period began with its episode. Otherwise its return is not comparable with an episode's."""
    steps: int = 0
    reward: float = 0.0
    action_cost: float = 0.0


@stored_as(period_counts="turns", trial_budgets="allowance")
class ControllerStatistics(NamedTuple):
    """Arrays of shape (2,), indexed by VALUE_CONTROLLER and PLAN_CONTROLLER."""

    returns: FloatArray
    lengths: FloatArray
    period_counts: IntArray
    trial_budgets: FloatArray
    """The steps that each controller's trials may still lose."""

    @property
    def preferred_controller(self) -> int:
        """The controller with the higher return. The plan wins ties, since only it can search for a first reward."""
        plan_return, value_return = self.returns[PLAN_CONTROLLER], self.returns[VALUE_CONTROLLER]
        is_value_better = (
            self.period_counts[VALUE_CONTROLLER]
            and value_return > plan_return
            and not np.isclose(value_return, plan_return)
        )
        return VALUE_CONTROLLER if is_value_better and self.period_counts[PLAN_CONTROLLER] else PLAN_CONTROLLER


def make_initial_statistics() -> ControllerStatistics:
    return ControllerStatistics(np.zeros(2), np.full(2, float(MAX_PERIOD_STEPS)), np.zeros(2, int), np.zeros(2))


def accrue_trial_budgets(statistics: ControllerStatistics, step_count: int) -> ControllerStatistics:
    """Return `statistics` with both trial budgets increased by their fraction of `step_count`."""
    early_fraction = INITIAL_TRIAL_BUDGET_FRACTION / (1 + statistics.period_counts[VALUE_CONTROLLER])
    fractions = np.array([max(early_fraction, TRIAL_BUDGET_FRACTION), TRIAL_BUDGET_FRACTION])
    return statistics._replace(trial_budgets=statistics.trial_budgets + fractions * step_count)


def record_period(
    statistics: ControllerStatistics, period: ControlPeriod, episode_over: bool, is_exploring: bool
) -> ControllerStatistics:
    """Return `statistics` updated with the finished `period`."""
    returns, lengths = statistics.returns.copy(), statistics.lengths.copy()
    period_counts, trial_budgets = statistics.period_counts.copy(), statistics.trial_budgets.copy()
    # Action costs are refunded if the period could not reach a reward, or staying still would always score best.
    period_return = period.reward + period.action_cost * (is_exploring or not episode_over)
    was_truncated = period.is_trial and not episode_over and period.steps < MAX_PERIOD_STEPS
    other_return = returns[1 - period.controller]
    if period.is_trial and period_return <= other_return:  # a winning trial is free, so the next can follow
        shortfall = (other_return - period_return) / max(abs(other_return), abs(period_return), 1e-9)
        trial_budgets[period.controller] -= period.steps * (
            1 if was_truncated else np.clip(shortfall, MIN_TRIAL_COST_FRACTION, 1)
        )
    if period.starts_episode or not episode_over:
        period_counts[period.controller] += 1
        step_size = max(1 / period_counts[period.controller], MIN_STEP_SIZE)
        lengths[period.controller] += step_size * (period.steps - lengths[period.controller])
        if was_truncated and period_return <= other_return:  # the true return is only known to be lower
            upper_bound = other_return - abs(period_return)
            returns[period.controller] = min(
                returns[period.controller] if period_counts[period.controller] > 1 else period_return, upper_bound
            )
        else:
            returns[period.controller] += step_size * (period_return - returns[period.controller])
    return ControllerStatistics(returns, lengths, period_counts, np.minimum(trial_budgets, MAX_PERIOD_STEPS))


def start_period(statistics: ControllerStatistics, starts_episode: bool, allow_trial: bool) -> ControlPeriod:
    """Return a trial of the other controller if `allow_trial` and its budget permit, else a preferred period."""
    preferred = statistics.preferred_controller
    other = 1 - preferred
    if allow_trial and statistics.period_counts[preferred] and statistics.trial_budgets[other] >= 0:
        max_steps = min(MAX_PERIOD_STEPS, int(np.ceil(TRIAL_LENGTH_FACTOR * statistics.lengths[preferred])))
        return ControlPeriod(other, max_steps, True, starts_episode)
    length_limit = (
        PREFERRED_LENGTH_FACTOR * statistics.lengths.max() if statistics.period_counts.all() else MAX_PERIOD_STEPS
    )
    return ControlPeriod(preferred, min(MAX_PERIOD_STEPS, int(np.ceil(length_limit))), False, starts_episode)
