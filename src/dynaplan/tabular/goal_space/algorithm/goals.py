"""The table of discovered goals, and the schedule for rechecking their rewards.

A *goal* is a state whose arrival reward beats the baseline, whether or not it is terminal, so a hole is not a goal.
Time is counted in *rounds*. A round ends with the episode, on arrival at a goal, or on a timeout.

If a goal has been unvisited for τ rounds, and is expected to gain g per round on the best goal, the expected regret of
ignoring it is g·τ²/2. A recheck is due once that exceeds the loss of visiting it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import RecordArray, make_record, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline, sample_uniform
from dynaplan.core.saving import stored_as
from dynaplan.tabular.goal_space.algorithm.exploration import STEP_COST_FRACTION
from dynaplan.tabular.goal_space.algorithm.shared_state import SharedState
from dynaplan.tabular.models.primitive_model import NONE

MAX_GOAL_COUNT = 16
"""The table keeps the goals with the highest `max_reward`. Other goals are visited only by exploration's retries."""
JITTER_WIDTH = 0.4
"""The width of the random factor on a recheck's threshold, which decorrelates rechecks from any reward schedule."""

# The next four constants are the prior on change. They were tuned on GrazingWorld's schedules, with separate seeds.
PRIOR_DRIFT_FRACTION = 0.16
"""Any goal is expected to improve by this fraction of its route's cost, once in the elapsed time."""
PRIOR_CHANGE_COUNT = 2
"""The expected number of repetitions of an observed kind of change, per goal, in the elapsed time."""
JUMP_RATE_DECAY = 0.1
"""The factor on a goal's jump rate for each further regime in which it has been observed."""
RECOVERY_HAZARD_EXPONENT = 4
"""A goal's recovery rate grows with this power of the time since its drop, up to `min_recovery_rounds`."""

GOAL_DTYPE = stored_as(
    max_reward="highest",
    last_visit_round="seen_in",
    drop_round="fell_in",
    min_recovery_rounds="spell",
    regime_count="eras",
    seen_change_count="seen_after",
    route_start="way_start",
    route_reward="way_reward",
    route_discount="way_discount",
    next_search_round="next_search_in",
    search_interval="search_gap",
    planning_delay="wait",
)(
    make_record_dtype(
        state="i8",
        origin="i8",  # with `action`, the pair that collects the reward
        action="i8",  # NONE if arriving at `origin` suffices
        reward="f8",
        discount="f8",  # 0 if the goal is terminal
        max_reward="f8",
        last_visit_round="f8",
        drop_round="f8",
        min_recovery_rounds="f8",  # the shortest observed time below `max_reward`, or inf
        regime_count="i8",  # the number of intervals between changes, of any goal, in which it was visited
        seen_change_count="f8",  # the table's `change_count` at the last visit
        jitter="f8",
        route_start="i8",  # the state from which the route to `origin` was last measured, or NONE
        route_reward="f8",
        route_discount="f8",  # 0 if no route was found
        is_measured="?",  # whether the route was measured with the current options
        next_search_round="f8",  # the round of the next search, if no route has ever been found
        search_interval="f8",  # in rounds; doubles after each failed search
        planning_delay="f8",  # the steps spent waiting for the route to be planned
        value="f8",  # the value of a visit, when the goals were last compared
    )
)
GOAL_TABLE_STATUS_DTYPE = stored_as(
    round_start_step="round_began_at", change_count="changes", max_change="largest_change", goal_lost_round="lost_in"
)(
    make_record_dtype(
        count="i8",
        rounds="f8",
        round_start_step="i8",
        change_count="f8",
        max_change="f8",
        goal_lost_round="f8",  # the round in which a hidden task's goal was found to have moved
    )
)


@stored_as(records="known", status="history")
class GoalTable(NamedTuple):
    records: RecordArray
    status: Any


def make_goal_table() -> GoalTable:
    return GoalTable(np.zeros(MAX_GOAL_COUNT, GOAL_DTYPE), make_record(GOAL_TABLE_STATUS_DTYPE, rounds=1))


@jit_inline
def is_goal(shared: SharedState, reward: float, discount: float) -> bool:
    """Whether `reward` exceeds the baseline, or terminates an episode of negative baseline rewards at no extra cost."""
    baseline = shared.status.baseline_reward
    return bool(reward > baseline or (discount == 0 and reward == baseline < 0))


@jit_helper
def add_goal(shared: SharedState, goals: GoalTable, state: int, reward: float) -> int:
    """Add `state` and return its index. In a full table, evict the worst goal, or return NONE if `reward` is lower."""
    goal_status, index = goals.status, goals.status.count
    if goal_status.count == len(goals.records):
        index = _find_eviction_index(goals)
        if reward < goals.records[index].max_reward:
            return NONE
        shared.state_records[goals.records[index].state].goal_index = NONE
    else:
        goal_status.count += 1
    goal = goals.records[index]
    goal.state, goal.reward, goal.max_reward, goal.route_start = state, reward, reward, NONE
    goal.last_visit_round, goal.drop_round = goal_status.rounds, 0.0
    goal.min_recovery_rounds, goal.jitter = math.inf, 1.0
    goal.route_discount, goal.is_measured, goal.planning_delay = 0.0, False, 0.0
    goal.regime_count, goal.seen_change_count, goal.search_interval = 0, goal_status.change_count, 1.0
    shared.state_records[state].goal_index = index
    return int(index)


@jit_inline
def _find_eviction_index(goals: GoalTable) -> int:
    """Return the index of the goal with the lowest `max_reward`, breaking ties by the oldest visit."""
    worst_index = 0
    for index in range(1, len(goals.records)):
        goal, other = goals.records[index], goals.records[worst_index]
        if (goal.max_reward, goal.last_visit_round) < (other.max_reward, other.last_visit_round):
            worst_index = index
    return worst_index


@jit_inline
def record_reward_change(goals: GoalTable, goal: Any, reward: float) -> None:
    """Update the change statistics. Call this before setting `goal.reward` to `reward`."""
    goal_status = goals.status
    goal_status.change_count += 1
    goal_status.max_change = max(goal_status.max_change, abs(reward - goal.reward))
    if reward >= goal.max_reward:
        goal.min_recovery_rounds = min(goal.min_recovery_rounds, goal_status.rounds - goal.drop_round)
    elif goal.reward >= goal.max_reward:
        goal.drop_round = goal_status.rounds


@jit_inline
def record_goal_visit(shared: SharedState, goals: GoalTable, goal: Any) -> None:
    goal.last_visit_round, goal.jitter = goals.status.rounds, 1 + JITTER_WIDTH * (sample_uniform(shared.random) - 0.5)
    goal.regime_count += goal.seen_change_count < goals.status.change_count
    goal.seen_change_count = goals.status.change_count


@jit_inline
def compute_route_value(shared: SharedState, goal: Any) -> float:
    """Return the value of visiting `goal` from `goal.route_start`. This counts as one look-ahead."""
    shared.status.look_aheads += 1
    goal_value = goal.reward + goal.discount * shared.state_values[goal.state]
    return float(goal.route_reward + goal.route_discount * goal_value) if goal.route_discount > 0 else -math.inf


@jit_inline
def compute_recheck_priority(shared: SharedState, goals: GoalTable, goal: Any, loss: float, wait_steps: float) -> float:
    """Return the expected regret of ignoring `goal` over the cost of a recheck, which is due above 1.

    That cost is `loss`, the value by which `goal` trails the best goal, plus the cost of `wait_steps`.
    """
    unseen_rounds = goals.status.rounds - goal.last_visit_round
    expected_regret = _compute_gain_rate(goals.status, goal, loss) * unseen_rounds**2 / 2
    step_cost = max(-shared.status.baseline_reward, STEP_COST_FRACTION * shared.status.reward_scale)
    recheck_cost = loss + wait_steps * step_cost + STEP_COST_FRACTION * shared.status.reward_scale
    return float(expected_regret / (recheck_cost * goal.jitter))


@jit_inline
def compute_expected_gain(goals: GoalTable, goal: Any, loss: float) -> float:
    """Return the expected immediate gain of visiting `goal` instead of the best goal, which it trails by `loss`."""
    return float(_compute_gain_rate(goals.status, goal, loss) * (goals.status.rounds - goal.last_visit_round) - loss)


@jit_inline
def _compute_gain_rate(goal_status: Any, goal: Any, loss: float) -> float:
    """Return g: over three kinds of change, the per-round probability that `goal` becomes best times its advantage."""
    # Drift: a small improvement. If steps are free, the route's cost is only `loss`.
    gain_rate = PRIOR_DRIFT_FRACTION * max(abs(goal.route_reward), PRIOR_DRIFT_FRACTION * loss) / goal_status.rounds

    # Jump: a change like one observed at any goal. For exponential jumps, this is the mean excess over `loss`.
    jump = goal.route_discount * goal_status.max_change
    if jump > 0:
        rate = PRIOR_CHANGE_COUNT / goal_status.rounds * JUMP_RATE_DECAY ** max(goal.regime_count - 1, 0)
        gain_rate += rate * jump * math.exp(-loss / jump)

    # Recovery: a return to `max_reward`.
    advantage = goal.route_discount * (goal.max_reward - goal.reward) - loss
    if advantage > 0:
        recovery_rounds = min(goal.min_recovery_rounds, goal_status.rounds)
        # Measured at the midpoint of the unvisited interval.
        rounds_since_drop = (goal.last_visit_round + goal_status.rounds) / 2 - goal.drop_round
        hazard_factor = min(1.0, rounds_since_drop / recovery_rounds) ** RECOVERY_HAZARD_EXPONENT
        gain_rate += PRIOR_CHANGE_COUNT / max(recovery_rounds, rounds_since_drop) * hazard_factor * advantage
    return float(gain_rate)
