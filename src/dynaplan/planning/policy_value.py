"""Exact evaluation of a plan's policy at one start state, querying the plan only at reachable states."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray, make_record, make_record_dtype
from dynaplan.core.jit import Box, jit_entry_point, make_box
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.planner import Plan
from dynaplan.subgoals.landmarks.graph import NONE
from dynaplan.worlds.finite.mdp import Dynamics

NEGLIGIBLE_PROBABILITY = 1e-12
"""An outcome with at most this discounted probability adds no state to the support."""
MAX_TRUNCATION_ERROR = 1e-5
"""If the dropped probability may account for more than this fraction of the value, a solver computes it instead."""
MAX_EXTRA_STEPS = 20_000
"""If the support is not empty after the state count plus this many steps, a solver computes the value instead."""
MAX_HORIZON = 1e10
"""The effective horizon of the solver at γ = 1. A longer one makes the linear system numerically singular."""
MAX_STEPS_PER_CALL = 2000
"""Ctrl-C is handled only between compiled calls."""
_TOTALS = make_record_dtype(
    gamma="f8", goal="i8", goal_value="f8", value="f8", dropped_probability="f8", support_size="i8", steps="i8"
)


class _StateDistribution(NamedTuple):
    """The discounted state distribution. Row `steps % 2` of `probabilities` and `states` is the current buffer."""

    dynamics: Dynamics
    policy: IntArray
    probabilities: FloatArray
    states: IntArray
    totals: Any


def compute_policy_value(
    model: GoalFreeMdp, plan: Plan, start: int, goal: int, policy: IntArray, optimum: float
) -> float:
    """Return the value of `start` under `plan`, by propagating the state distribution, or −inf for unbounded costs.

    `policy` caches the plan's action for each state, with NONE for a state not yet queried, and is updated in place.
    `optimum` is the optimal value of `start`.
    """
    state_count = model.mdp.state_count
    totals = make_record(_TOTALS, gamma=model.gamma, goal=goal, goal_value=model.goal_values[goal], support_size=1)
    distribution = _StateDistribution(
        model.dynamics, policy, np.zeros((2, state_count)), np.zeros((2, state_count), np.int32), totals
    )
    distribution.probabilities[0, start], distribution.states[0, 0] = 1.0, start
    box = make_box(distribution)
    while totals["support_size"] and totals["steps"] < MAX_EXTRA_STEPS + state_count:
        for state in _propagate_distribution(box).tolist():
            policy[state] = plan.query_state(state)[0]
    max_reward = max(model.max_absolute_reward, abs(totals["goal_value"]))
    if totals["support_size"] or totals["dropped_probability"] * max_reward > MAX_TRUNCATION_ERROR * abs(
        totals["value"]
    ):
        is_taken = _find_reachable_pairs(model.dynamics, plan, start, goal, policy)
        return _solve_policy(model, start, goal, is_taken, optimum)
    return float(totals["value"])


def _solve_policy(model: GoalFreeMdp, start: int, goal: int, is_taken: BoolArray, optimum: float) -> float:
    """Return the value of `start` under the pairs `is_taken`, or −inf if costs still grow at MAX_HORIZON."""
    if model.gamma < 1:
        return model.solve_task(start, goal, model.gamma, is_taken)
    short_horizon_value, value = (
        model.solve_task(start, goal, 1 - factor / MAX_HORIZON, is_taken) for factor in (10, 1)
    )
    if value < 2 * min(short_horizon_value, 0) and value < -model.max_absolute_reward:
        return -np.inf
    # The horizon omits costs that a policy defers beyond it, so `optimum` can be the tighter upper bound.
    return min(value, optimum)


def _find_reachable_pairs(dynamics: Dynamics, plan: Plan, start: int, goal: int, policy: IntArray) -> BoolArray:
    """Return the (S, A) mask of the pairs that the plan's policy takes from `start` with positive probability."""
    is_taken = np.zeros((dynamics.state_count, dynamics.action_count), bool)
    next_states = np.where(dynamics.outcomes["terminal"], goal, dynamics.outcomes["next_state"])
    stack, visited = [start], {start, goal}
    while stack:
        state = stack.pop()
        action = plan.query_state(state)[0] if policy[state] == NONE else int(policy[state])
        is_taken[state, action] = True
        pair = state * dynamics.action_count + action
        unvisited = (
            set(next_states[dynamics.outcome_offsets[pair] : dynamics.outcome_offsets[pair + 1]].tolist()) - visited
        )
        visited |= unvisited
        stack += unvisited
    return is_taken


@jit_entry_point
def _propagate_distribution(box: Box[_StateDistribution]) -> IntArray:
    """Advance by up to MAX_STEPS_PER_CALL steps, and return any states of the support that have no action yet."""
    dynamics, policy, probabilities, states, totals = box.content
    for _ in range(MAX_STEPS_PER_CALL):
        current_row, next_row = totals.steps % 2, 1 - totals.steps % 2
        support = states[current_row, : totals.support_size]
        for state in support:
            if policy[state] == NONE:
                return np.array([other for other in support if policy[other] == NONE], np.int32)
        next_size, reward = 0, 0.0
        for state in support:
            state_probability, probabilities[current_row, state] = probabilities[current_row, state], 0.0
            pair = state * dynamics.action_count + policy[state]
            for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]):
                outcome = dynamics.outcomes[index]
                probability = state_probability * outcome.probability
                reward += probability * outcome.reward
                if outcome.next_state == totals.goal:
                    reward += probability * totals.gamma * totals.goal_value
                elif outcome.terminal:
                    continue
                elif probability <= NEGLIGIBLE_PROBABILITY and probabilities[next_row, outcome.next_state] == 0:
                    totals.dropped_probability += probability
                else:
                    if probabilities[next_row, outcome.next_state] == 0:
                        states[next_row, next_size] = outcome.next_state
                        next_size += 1
                    probabilities[next_row, outcome.next_state] += probability * totals.gamma
        totals.value += reward
        totals.support_size, totals.steps = next_size, totals.steps + 1
        if next_size == 0:
            break
    return np.zeros(0, np.int32)
