"""Exact solution of an agent's model for an announced goal, for `values`, `greedy` and `potential`.

It is enabled only outside experiments. It never writes to the agent's tables, so a query does not change what `act` and
`learn` do within their budget of `planning_steps`.
"""

import math
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.tabular.adapter.tables import AgentTables
from dynaplan.tabular.models.primitive_model import NONE, TabularModel, estimate_dynamics
from dynaplan.worlds.world import World

MAX_GAMMA = 1 - 1e-9
"""Replaces γ = 1, so that loops have finite values and the shorter of two equally rewarded paths is preferred."""
_MODEL_VERSION_FIELDS = (
    "goal",
    "goal_reward",
    "is_goal_reward_known",
    "revision",
    "averages_outcomes",
    "averages_rewards",
)


class ModelSolution(NamedTuple):
    action_values: FloatArray
    """Shape (states, actions). A masked action has the value −inf."""
    state_values: FloatArray
    policy: IntArray
    """Shape (states,): an optimal action. It reaches the goal even where distant values differ only by rounding."""


class GoalSolutionCache:
    """Caches the solution until the goal, an action mask or the model has changed."""

    def __init__(self, tables: AgentTables, world: World) -> None:
        self._tables, self._gamma, self._episode_limit = tables, float(world.gamma), world.episode_limit
        self.is_enabled = False
        self.steps_since_solve = 0
        """Counts and mean rewards drift within one model version, so the cache also expires after as many steps as
        the model has outcomes."""
        self._solution: ModelSolution | None = None
        self._model_version: tuple[float, ...] = ()

    def get_solution(self, state: int) -> ModelSolution | None:
        """Return a solution that covers `state`, or None if no goal has been announced."""
        model = self._tables.model
        if not self.is_enabled or model.status["goal"] == NONE:
            return None
        version, solution = tuple(model.status[name] for name in _MODEL_VERSION_FIELDS), self._solution
        if (
            solution is None
            or version != self._model_version
            or self.steps_since_solve > model.status["outcome_count"]
            or state >= len(solution.policy)
            or not np.array_equal(solution.action_values[state] > -math.inf, self._tables.get_allowed_actions(state))
        ):
            is_allowed = self._tables.get_allowed_actions(slice(None))
            self._solution = _solve_model(model, is_allowed, self._gamma, self._episode_limit)
            self._model_version, self.steps_since_solve = version, 0
        return self._solution


def _solve_model(model: TabularModel, is_allowed: BoolArray, gamma: float, episode_limit: int) -> ModelSolution:
    """Solve `model` for its goal, with no exploration bonus. `is_allowed` has shape (states, actions).

    An untried action gets the value of the largest step cost repeated until the horizon, so no policy prefers it.
    """
    # The solvers load SciPy, which most runs never need.
    from dynaplan.dynamic_programming.infinite_horizon import solve_mdp
    from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp

    dynamics, status = estimate_dynamics(model), model.status
    outcomes = dynamics.outcomes
    horizon = 1 / (1 - gamma) if gamma < 1 else max(episode_limit, dynamics.state_count)
    untried_value = outcomes["reward"][~outcomes["terminal"]].min(initial=0) * horizon

    enters_goal = outcomes["next_state"] == status["goal"]
    outcomes["terminal"] |= enters_goal
    if status["is_goal_reward_known"]:
        outcomes["reward"][enters_goal] = status["goal_reward"]
    mdp, is_untried = build_sparse_mdp(dynamics), model.pairs["first"] == NONE
    mdp.rewards[is_untried], mdp.can_terminate[is_untried] = untried_value, True
    mdp, gamma = mdp.restrict_actions(is_allowed), min(gamma, MAX_GAMMA)

    optimum = solve_mdp(mdp, gamma)
    action_values = mdp.compute_action_values(optimum.values, gamma)
    return ModelSolution(action_values, action_values.max(axis=1), optimum.policy)
