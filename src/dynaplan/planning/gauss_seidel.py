"""Gauss–Seidel value iteration: in-place backups over an ordered list of states."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray, RecordArray, make_record, make_record_array, make_record_dtype
from dynaplan.core.jit import jit_entry_point, jit_inline
from dynaplan.dynamic_programming.tolerances import SMALLEST_NORMAL
from dynaplan.subgoals.landmarks.graph import COST_TIE_TOLERANCE, NONE
from dynaplan.worlds.finite.mdp import Dynamics

TREND_WINDOW = 32
"""The trend is an exponential moving average of the changes of about this many states."""

STATE_ROW = make_record_dtype(
    value="f8",
    baseline="f8",  # the optimal value with no goal; `value − baseline` is the goal's contribution
    rank="i4",  # the index in the sweep order, or NONE for a state outside the sweep
    action="i4",
)
SWEEP_TASK = make_record_dtype(
    gamma="f8",
    goal="i8",
    goal_value="f8",
    negligible_value="f8",  # a value of this magnitude is treated as 0 in relative changes
    is_truncated="?",  # whether distant states are excluded; a transition to one then counts as a self-loop
    resolves_contribution="?",  # whether changes are relative to the goal's contribution, where that is smaller
    look_aheads="i8",
)


class GaussSeidelState(NamedTuple):
    dynamics: Dynamics
    floor_values: FloatArray
    """Lower bounds on the values. A state outside the sweep has this value, unless `task.is_truncated`."""
    floor_actions: IntArray
    """The actions that attain `floor_values`."""
    rows: RecordArray
    """A STATE_ROW record for each state."""
    task: Any


def make_sweep_state(
    dynamics: Dynamics, gamma: float, negligible_value: float, baselines: FloatArray
) -> GaussSeidelState:
    floor = np.zeros(dynamics.state_count), np.zeros(dynamics.state_count, np.int64)
    rows = make_record_array(dynamics.state_count, STATE_ROW, rank=NONE, baseline=baselines)
    return GaussSeidelState(
        dynamics,
        *floor,
        rows,
        make_record(SWEEP_TASK, gamma=gamma, negligible_value=negligible_value, resolves_contribution=gamma < 1),
    )


@jit_entry_point
def sweep_states(solver: GaussSeidelState, order: IntArray, should_improve: bool, should_extrapolate: bool) -> float:
    """Back up each state of `order` once, and return the maximum relative change of a value.

    With `task.resolves_contribution`, the change is relative to the goal's contribution to a value where that is
    smaller. At γ < 1 it decays exponentially with the distance, and it alone determines the best action.

    Without `should_improve`, only each state's current action is evaluated. With `should_extrapolate`, later states are
    assumed to change as the recent ones did, which propagates a correction far in one sweep.
    """
    dynamics, max_change, trend = solver.dynamics, 0.0, 0.0
    for state in order:
        row = solver.rows[state]
        best_action = row.action
        best_value = _evaluate_action(solver, state, best_action, trend)
        for action in range(dynamics.action_count if should_improve else 0):
            if action != row.action:
                value = _evaluate_action(solver, state, action, trend)
                # A tie retains the current action, so that the policy never switches to a zero-reward cycle.
                if value - COST_TIE_TOLERANCE * abs(value) - SMALLEST_NORMAL > best_value:
                    best_value, best_action = value, action
        floor = solver.floor_values[state]
        if should_improve and best_value < floor - COST_TIE_TOLERANCE * abs(floor):
            best_action = solver.floor_actions[state]
        best_value = max(best_value if abs(best_value) >= SMALLEST_NORMAL else 0.0, floor)
        change, contribution = best_value - row.value, abs(best_value - row.baseline)
        if abs(change) > COST_TIE_TOLERANCE * abs(best_value) + SMALLEST_NORMAL / COST_TIE_TOLERANCE:
            scale = contribution if solver.task.resolves_contribution else max(contribution, abs(best_value))
            max_change = max(max_change, abs(change) / min(abs(best_value) + solver.task.negligible_value, scale))
            if solver.task.gamma < 1:
                change /= max(contribution, abs(row.value - row.baseline))
        else:
            change = 0.0
        row.value, row.action = best_value, best_action
        if should_extrapolate:
            trend += (change - trend) / TREND_WINDOW
    return max_change


@jit_entry_point
def compute_action_value(solver: GaussSeidelState, state: int, action: int) -> float:
    """Return the value of `action` in `state` under the current values. It counts as one look-ahead."""
    return _evaluate_action(solver, state, action, 0.0)


@jit_inline
def _evaluate_action(solver: GaussSeidelState, state: int, action: int, trend: float) -> float:
    """Return the value of repeating `action` until it leaves `state`.

    `trend` is the expected change of a state that is later in the sweep: absolute at γ = 1, and otherwise relative to
    the goal's contribution there.
    """
    dynamics, task, rank = solver.dynamics, solver.task, solver.rows[state].rank
    pair = state * dynamics.action_count + action
    if dynamics.outcome_offsets[pair] == dynamics.outcome_offsets[pair + 1]:
        return -np.inf
    task.look_aheads += 1
    reward = next_value = self_loop_mass = move_mass = 0.0
    for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]):
        outcome = dynamics.outcomes[index]
        probability, next_row = outcome.probability, solver.rows[outcome.next_state]
        reward += probability * outcome.reward
        is_self_loop = False
        if outcome.next_state == task.goal:
            next_value += probability * task.goal_value
        elif outcome.terminal:
            pass
        elif outcome.next_state == state or (next_row.rank == NONE and task.is_truncated):
            is_self_loop = True
        elif next_row.rank == NONE:
            next_value += probability * solver.floor_values[outcome.next_state]
        elif next_row.rank > rank:
            next_value += probability * (
                next_row.value + trend * (abs(next_row.value - next_row.baseline) if task.gamma < 1 else 1.0)
            )
        else:
            next_value += probability * next_row.value
        self_loop_mass += probability if is_self_loop else 0.0
        move_mass += 0.0 if is_self_loop else probability
    # 1 − self_loop_mass cancels if move_mass is tiny, but options need it: their probabilities do not sum to 1.
    exit_probability = (
        1 - task.gamma + task.gamma * move_mass if move_mass < 0.5 < self_loop_mass else 1 - task.gamma * self_loop_mass
    )
    return (
        float((reward + task.gamma * next_value) / exit_probability)
        if exit_probability > COST_TIE_TOLERANCE
        else -np.inf
    )
