"""An estimate of a planner's loss from a few goals, which decides whether landmarks suit a world."""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.planning.gauss_seidel import sweep_states
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.planner import Plan, Planner
from dynaplan.planning.sweep_algorithms import SweepAlgorithm
from dynaplan.subgoals.landmarks.graph import COST_TIE_TOLERANCE
from dynaplan.subgoals.landmarks.region_values import IMPROVEMENT_INTERVAL

MAX_PROBE_LOSS = 0.015
"""A planner is accepted up to this estimated mean loss. The margin below 2% allows for the error of the estimate."""
MIN_GOAL_COUNT, MAX_GOAL_COUNT = 2, 16
MAX_LANDMARK_LOOK_AHEADS = 2_500_000
"""Probes of landmarks end after this many look-aheads and MIN_GOAL_COUNT goals. A large world has many starts each."""
VALUE_TOLERANCE = 1e-3
"""A probe's sweeps end when the mean relative error of the values, extrapolated from their changes, is below this."""
MAX_ROUNDS = 500
"""A policy whose values have not converged after this many rounds of sweeps counts as a total loss."""
BALL_SIZE, MIN_BALL_RADIUS = 1024, 14
"""In a plane, this many states nearest to one span at least this many steps. In a random graph they span few."""


class ProbeResult(NamedTuple):
    loss: float
    """The mean over the probed goals, and over all starts. Each goal and start counts up to 100%."""
    look_aheads: int


def needs_probes(model: GoalFreeMdp) -> bool:
    """Return False for a plain map, where a landmark can only cause a short detour.

    Such a world has one reward for every step, no terminal outcome, and moves that are reversible and local.
    """
    if model.has_terminal_outcomes or not (model.min_reward == model.max_reward <= 0 and model.is_reversible):
        return True
    if model.world.grid_shape:
        return False
    adjacency, ball = model.build_adjacency_matrix(), model.possible_goals[:1]
    for _ in range(MIN_BALL_RADIUS):
        ball = np.union1d(ball, adjacency[ball].indices)
    return len(ball) >= min(BALL_SIZE, len(model.possible_goals))


def probe_planner(planner: Planner, max_look_aheads: float = np.inf) -> ProbeResult:
    """Return the loss of `planner` on random goals, and the look-aheads of measuring it."""
    model, losses, look_aheads = planner.model, [], 0
    probe = _PolicyProbe(model)
    goals = np.random.default_rng([0, 1]).permutation(model.possible_goals)[:MAX_GOAL_COUNT].tolist()
    for goal in goals:
        plan = planner.plan(model.observations[goal])
        losses.append(probe.measure_loss(plan, goal))
        look_aheads += plan.look_aheads
        is_over_budget = len(losses) >= MIN_GOAL_COUNT and look_aheads + probe.look_aheads > max_look_aheads
        # Near the limit, the estimate needs more goals than the budget allows.
        is_accepted = is_over_budget and np.mean(losses) < MAX_PROBE_LOSS * min(len(losses) / 4, 1)
        if is_accepted or sum(losses) > MAX_PROBE_LOSS * min(len(losses) + 4, len(goals)):
            break
    return ProbeResult(float(np.mean(losses or [0.0])), look_aheads + probe.look_aheads)


class _PolicyProbe(SweepAlgorithm):
    """Evaluates a plan's policy and then improves it. Starting from the plan's values, both need few sweeps."""

    def query_state(self, state: int) -> tuple[int, float]:
        return self._get_action_and_value(state)

    def measure_loss(self, plan: Plan, goal: int) -> float:
        """Return the mean relative loss of `plan` over the states that can reach `goal`."""
        self.set_goal(goal)
        self._dijkstra.settle_within_cost(np.inf)
        search, rows = self._dijkstra.search, self.sweep_state.rows
        states = search.order[1 : search.status["settled_count"]].copy()
        self._activate_states(states)
        rows["action"][states], values = zip(*map(plan.query_state, states.tolist()), strict=True)
        rows["value"][states] = np.maximum(rows["value"][states], values)
        if not self._sweep_until_converged(states, can_improve=False):
            return 1.0
        policy_values = rows["value"][states]
        self._sweep_until_converged(states, can_improve=True)
        return self._compute_mean_difference(rows["value"][states], policy_values)

    def _sweep_until_converged(self, states: IntArray, can_improve: bool) -> bool:
        values, last_change = self.sweep_state.rows["value"], 0.0
        for _ in range(MAX_ROUNDS):
            old_values = values[states]
            for sweep_index in range(IMPROVEMENT_INTERVAL):
                sweep_states(self.sweep_state, states, can_improve and sweep_index == 0, False)
            change = self._compute_mean_difference(values[states], old_values)
            # If changes shrink geometrically, the remaining ones sum to change² / (last_change − change).
            if change < VALUE_TOLERANCE**2 or change**2 < VALUE_TOLERANCE * min(last_change - change, change * 4):
                return True
            last_change = change
        return False

    def _compute_mean_difference(self, values: FloatArray, other_values: FloatArray) -> float:
        differences = np.abs(values - other_values)
        scales = np.maximum(np.abs(values), self.model.min_step_reward)
        is_different = differences > COST_TIE_TOLERANCE * scales
        return float((differences[is_different] / np.maximum(scales, differences)[is_different]).sum() / len(values))
