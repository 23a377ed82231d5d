"""Algorithms that sweep to convergence: value iteration and prioritized sweeping."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming.tolerances import SMALLEST_NORMAL
from dynaplan.planning.gauss_seidel import compute_action_value, make_sweep_state, sweep_states
from dynaplan.planning.goal_free_mdp import GoalFreeMdp
from dynaplan.planning.option_actions import OptionActions
from dynaplan.planning.search_algorithms import Dijkstra, PlanningAlgorithm, copy_tree
from dynaplan.subgoals.landmarks import refinement
from dynaplan.subgoals.landmarks.graph import COST_TIE_TOLERANCE, NONE
from dynaplan.subgoals.landmarks.transitions import count_known_pairs

EVALUATION_SWEEPS = 6
"""The number of policy evaluation sweeps between two improvement sweeps."""
EXTRAPOLATED_SWEEPS = 100
"""Extrapolation corrects the common bias of Dijkstra's values. Later sweeps omit it, to guarantee convergence."""
RESTART_SWEEP = 1000
"""At γ < 1, an overestimate of a value near 0 decays only by γ in a sweep. Values that have not converged by this
sweep restart from their lower bounds."""
MAX_SWEEPS = 200_000
SMALL_CONTRIBUTION = 1e-6
"""If the goal contributes less than this fraction of a value, rounding can hide which action leads to it."""
LOWER_BOUND_FACTOR, UNREACHABLE_FACTOR = 1e6, 1e3
"""Multiples of the cost of visiting every state, at γ = 1: the initial value, and the threshold for −inf."""


class SweepPrecision(NamedTuple):
    tolerance: float
    """Sweeps end when no relative change of a value exceeds this."""
    margin_steps: float
    """Sweeps include the states up to this many steps beyond the queried state, since slips can reach them."""


APPROXIMATE_PRECISION = SweepPrecision(tolerance=refinement.REFINEMENT_TOLERANCE, margin_steps=4)
"""The tolerance with which landmark options are refined."""
EXACT_PRECISION = SweepPrecision(tolerance=1e-6, margin_steps=24)
REFERENCE_PRECISION = SweepPrecision(tolerance=2e-7, margin_steps=32)
"""For the optimum from which losses are measured. It always sweeps, and so also checks Dijkstra's values."""


class SweepAlgorithm(PlanningAlgorithm):
    """The buffers and the lower bounds of an algorithm that sweeps."""

    can_avoid_goal = True

    def __init__(self, model: GoalFreeMdp, options: OptionActions | None = None) -> None:
        self.model, self.options = model, options
        dynamics, baselines = options.dynamics if options else model.dynamics, model.no_goal_solution.values
        self.sweep_state = make_sweep_state(
            dynamics, model.gamma, model.transitions.cost_parameters.min_cost, baselines
        )
        self._dijkstra = Dijkstra(model)
        self._max_edge_cost = float(model.transitions.graph.edges["cost"].max(initial=0))
        rewards = model.dynamics.outcomes["reward"]
        min_reward = min(rewards.min(initial=0), model.goal_values.min(), -model.transitions.cost_parameters.min_cost)
        if model.gamma < 1:
            self._min_value, self._unreachable_threshold = 2 * min_reward / (1 - model.gamma), -np.inf
        else:
            # A move with a low probability of success costs many times the worst reward.
            min_edge_reward = min(min_reward, -self._max_edge_cost)
            self._min_value, self._unreachable_threshold = (
                np.array([LOWER_BOUND_FACTOR, UNREACHABLE_FACTOR]) * min_edge_reward * model.state_count
            )
        self._active_states: IntArray = np.zeros(0, np.int32)
        self._reset_floors(np.arange(model.mdp.state_count))
        self._has_lowered_floor = self._starts_from_baseline = False

    @property
    def look_aheads(self) -> int:
        return self._dijkstra.look_aheads + int(self.sweep_state.task["look_aheads"])

    def set_goal(self, goal: int) -> None:
        model = self.model
        self.sweep_state.task["goal"], self.sweep_state.task["goal_value"] = goal, model.goal_values[goal]
        self._dijkstra.set_goal(goal)
        self.sweep_state.rows["rank"][self._active_states] = NONE
        if self._has_lowered_floor:
            self._reset_floors(self._active_states)
        self._active_states = self._active_states[:0]
        self._has_lowered_floor = not model.is_goal_beneficial(goal)
        # Far from a goal that is avoided, values are just below the baseline, which is then an upper bound.
        self._starts_from_baseline = (
            self._has_lowered_floor and model.gamma < 1 and bool(model.no_goal_solution.values.max() <= 0)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        sweep_state = state["sweep_state"]
        vars(self).update(state, sweep_state=sweep_state._replace(task=copy_tree(sweep_state.task)))

    def _reset_floors(self, states: IntArray) -> None:
        self.sweep_state.floor_values[states] = np.maximum(self.model.no_goal_solution.values[states], self._min_value)
        self.sweep_state.floor_actions[states] = self.model.no_goal_solution.policy[states]

    def _set_avoided_goal_bounds(self, states: IntArray) -> None:
        """Set the lower bounds of `states` for an avoided goal: 0 if avoiding it has no cost, and else `_min_value`."""
        self.sweep_state.floor_values[states] = self._min_value
        if self.model.max_reward >= 0:
            is_free = self.model.find_goal_avoiding_actions(int(self.sweep_state.task["goal"]))
            self.sweep_state.task["look_aheads"] += count_known_pairs(self.model.dynamics)
            free_states = states[is_free[states].any(axis=1)]
            self.sweep_state.floor_values[free_states] = 0.0
            self.sweep_state.floor_actions[free_states] = is_free[free_states].argmax(axis=1)

    def _activate_states(self, states: IntArray) -> None:
        """Make `states` the sweep order, and initialize their values to their lower bounds or baselines."""
        self._active_states, rows = states, self.sweep_state.rows
        if self._has_lowered_floor:
            self._set_avoided_goal_bounds(states)
        rows["rank"][states] = np.arange(len(states))
        initial_values = rows["baseline"] if self._starts_from_baseline else self.sweep_state.floor_values
        rows["value"][states] = initial_values[states]
        rows["action"][states] = self.sweep_state.floor_actions[states]

    def _get_action_and_value(self, state: int) -> tuple[int, float]:
        value, baseline, rank, action = self.sweep_state.rows[state].item()
        if rank == NONE or value < self._unreachable_threshold:
            return NONE, -np.inf
        resolution = SMALL_CONTRIBUTION * abs(value) + SMALLEST_NORMAL / COST_TIE_TOLERANCE**2
        if self.model.gamma < 1 and not self._has_lowered_floor and value - baseline <= resolution:
            action = self._break_tie(state, action, value)
        self.is_following_option = action >= self.model.dynamics.action_count
        return int(self.options.first_actions[state, action]) if self.options else action, value

    def _break_tie(self, state: int, action: int, value: float) -> int:
        """Return the action of the shortest path to the goal if its value ties with `value`, and else `action`."""
        path_action, _ = self._dijkstra.query_state(state)
        if path_action in (NONE, action):
            return action
        tolerance = 100 * (COST_TIE_TOLERANCE * abs(value) + SMALLEST_NORMAL / COST_TIE_TOLERANCE)
        return (
            path_action if compute_action_value(self.sweep_state, state, path_action) >= value - tolerance else action
        )

    def _make_convergence_error(self) -> InputError:
        return InputError(
            f"Values have not converged at γ = {self.model.gamma:g} after {MAX_SWEEPS:,} sweeps. Use a lower gamma."
        )


class ValueIteration(SweepAlgorithm):
    """Sweeps over all states, alternately forwards and backwards, starting from the no-goal values.

    With `options`, each backup maximizes over the options as well as the actions.
    """

    def query_state(self, state: int) -> tuple[int, float]:
        if not len(self._active_states):
            states = np.flatnonzero(self.model.transitions.can_leave).astype(np.int32)
            self._activate_states(states[states != self.sweep_state.task["goal"]])
            orders = itertools.cycle([self._active_states, self._active_states[::-1].copy()])
            changes = (
                sweep_states(self.sweep_state, order, True, False) for order in itertools.islice(orders, MAX_SWEEPS)
            )
            if not any(change <= EXACT_PRECISION.tolerance for change in changes):
                raise self._make_convergence_error()
        return self._get_action_and_value(state)


class PrioritizedSweeping(SweepAlgorithm):
    """The most efficient exact flat algorithm. It backs up states in order of their cost to the goal.

    Dijkstra's search computes that order. Unless its values are already exact, sweeps follow in the same order, over
    the states that affect the queried state.
    """

    def __init__(self, model: GoalFreeMdp, precision: SweepPrecision = EXACT_PRECISION) -> None:
        super().__init__(model)
        self._precision = precision
        self.sweep_state.task["resolves_contribution"] &= precision != APPROXIMATE_PRECISION
        # With zero-reward steps at γ = 1, an overestimated initial value would never decrease.
        # Among hazards, it can make a safe cycle look better than progress, and the sweeps may never converge.
        has_hazards = model.has_terminal_outcomes and model.transitions.is_stochastic
        self._converges_from_any_values = model.gamma < 1 or (model.max_reward < 0 and not has_hazards)
        self._max_solved_cost = 0.0
        self.sweep_count = 0
        """The number of sweeps in which the latest values converged."""

    def set_goal(self, goal: int) -> None:
        super().set_goal(goal)
        self._max_solved_cost = 0.0

    def query_state(self, state: int) -> tuple[int, float]:
        model = self.model
        action, value = self._dijkstra.query_state(state)
        is_shortest_path_problem = model.has_additive_costs and not self._has_lowered_floor
        if action == NONE or (
            is_shortest_path_problem and not model.transitions.is_stochastic and self._precision != REFERENCE_PRECISION
        ):
            return action, value
        cost = float(self._dijkstra.search.labels["cost"][state])
        if cost > self._max_solved_cost:
            # Distant states can be excluded only if a step towards them is reversible.
            can_truncate = is_shortest_path_problem and model.has_local_values
            half_margin = self._precision.margin_steps / 2 * self._max_edge_cost if can_truncate else np.inf
            # Grow geometrically, so that queries of increasingly distant states need few restarts.
            self._max_solved_cost = max(cost + half_margin, 2 * self._max_solved_cost)
            self._dijkstra.settle_within_cost(self._max_solved_cost + half_margin)
            self._sweep_in_cost_order()
        return self._get_action_and_value(state)

    def _sweep_in_cost_order(self) -> None:
        search, rows, task = self._dijkstra.search, self.sweep_state.rows, self.sweep_state.task
        states = search.order[1 : search.status["settled_count"]].copy()
        labels = search.labels[states]
        self._activate_states(states)
        task["is_truncated"] = search.status["heap_size"] > 0
        rows["action"][states] = labels["action"]
        starts_from_estimates = self._converges_from_any_values and not self._starts_from_baseline
        if starts_from_estimates:
            estimates = labels["reward"] + labels["discount"] * task["goal_value"]
            rows["value"][states] = np.maximum(rows["value"][states], estimates)

        # From an upper bound, evaluating a policy that is not yet optimal would undershoot.
        uses_evaluation_sweeps = self.model.transitions.is_stochastic and not self._starts_from_baseline
        for sweep_index in range(MAX_SWEEPS):
            if (
                sweep_index == RESTART_SWEEP
                and uses_evaluation_sweeps
                and self.model.gamma < 1
                and not self._has_lowered_floor
            ):
                rows["value"][states] = self.sweep_state.floor_values[states]
            should_improve = not uses_evaluation_sweeps or sweep_index % (EVALUATION_SWEEPS + 1) == 1
            should_extrapolate = uses_evaluation_sweeps and starts_from_estimates and sweep_index < EXTRAPOLATED_SWEEPS
            change = sweep_states(self.sweep_state, states, should_improve, should_extrapolate)
            if should_improve and change <= self._precision.tolerance:
                self.sweep_count = sweep_index + 1
                return
        raise self._make_convergence_error()
