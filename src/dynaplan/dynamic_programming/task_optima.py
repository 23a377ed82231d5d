"""The maximum expected return of each task, under the world's time limit.

Backward induction is always exact, but needs one sweep per step of the longest path. If no non-terminal reward is
positive, the infinite-horizon solution is much faster to compute, and is equal unless the time limit is tight.
"""

import functools

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dynaplan.core.arrays import FloatArray
from dynaplan.dynamic_programming.finite_horizon import compute_best_returns
from dynaplan.dynamic_programming.infinite_horizon import solve_mdp
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp
from dynaplan.worlds.finite.mdp import Dynamics
from dynaplan.worlds.finite.tasks import TaskSpace

TIME_LIMIT_SAFETY_FACTOR = 60
"""If the expected episode length is at most E from every state, P(length > 60 × E) < 1e-9."""
MAX_INDUCTION_STATE_COUNT = 400
"""Up to this number of states, backward induction is faster than setting up policy iteration."""
WORLD_CACHE_SIZE = 8
VALUE_CACHE_SIZE = 2_000_000
"""The maximum number of cached state values, over all goals."""


class TaskOptima:
    """A lazily filled cache of the optimal returns of the tasks in `task_space`."""

    def __init__(self, task_space: TaskSpace) -> None:
        self._space = task_space
        self._return_cache: dict[tuple[int, int, int], float] = {}
        self._value_cache: dict[tuple[int, int], FloatArray] = {}

    def get_best_return(self, layout: int, start: int, goal: int) -> float:
        """Return the maximum expected return from `start` to `goal`, with the walls fixed at index `layout`."""
        if (layout, start, goal) not in self._return_cache:
            self._return_cache[layout, start, goal] = float(self._get_goal_values(layout, goal)[start])
        return self._return_cache[layout, start, goal]

    def _get_goal_values(self, layout: int, goal: int) -> FloatArray:
        mdp = self._space.mdp
        if (layout, goal) not in self._value_cache:
            if len(self._value_cache) * mdp.state_count > VALUE_CACHE_SIZE:
                self._value_cache.clear()
            self._value_cache[layout, goal] = _compute_state_returns(
                self._build_goal_dynamics(layout, goal), mdp.episode_limit
            )
        return self._value_cache[layout, goal]

    def _build_goal_dynamics(self, layout: int, goal: int) -> Dynamics:
        dynamics = self._space.mdp.build_dynamics(np.array([layout]))
        enters_goal = dynamics.outcomes["next_state"] == goal
        dynamics.outcomes["terminal"][enters_goal] = True
        if self._space.goal_reward is not None:
            dynamics.outcomes["reward"][enters_goal] = self._space.goal_reward
        return dynamics


@functools.lru_cache(maxsize=WORLD_CACHE_SIZE)
def get_task_optima(task_space: TaskSpace) -> TaskOptima:
    """Return the cache for `task_space`. The summary, the tables and the figures query the same tasks."""
    return TaskOptima(task_space)


def _compute_state_returns(dynamics: Dynamics, episode_limit: int) -> FloatArray:
    """Return the optimal returns within `episode_limit` steps. They are valid where the episode can terminate."""
    values = _solve_without_time_limit(dynamics, episode_limit)
    return compute_best_returns(build_sparse_mdp(dynamics), episode_limit) if values is None else values


def _solve_without_time_limit(dynamics: Dynamics, episode_limit: int) -> FloatArray | None:
    """Return the optimal infinite-horizon values, or None if they may differ from those under `episode_limit`."""
    rewards, is_terminal = dynamics.outcomes["reward"], dynamics.outcomes["terminal"]
    min_step_cost, max_terminal_reward = -rewards[~is_terminal].max(initial=-np.inf), rewards[is_terminal].max()
    is_deterministic = np.diff(dynamics.outcome_offsets).max() == 1
    if not 0 <= min_step_cost < np.inf or (not is_deterministic and dynamics.state_count <= MAX_INDUCTION_STATE_COUNT):
        return None
    if (
        not rewards[~is_terminal].any()
        and (rewards[is_terminal] == max_terminal_reward).all()
        and max_terminal_reward > 0
    ):
        # The return depends only on terminating in time, which the minimum-time policy decides.
        unit_cost_outcomes = dynamics.outcomes.copy()
        unit_cost_outcomes["reward"] = -1.0
        arrives_in_time = (
            _solve_without_time_limit(dynamics._replace(outcomes=unit_cost_outcomes), episode_limit) is not None
        )
        return np.full(dynamics.state_count, max_terminal_reward) if arrives_in_time else None
    if not (min_step_cost or is_deterministic):
        return None

    values = (
        _compute_shortest_path_returns(dynamics, max_terminal_reward)
        if is_deterministic
        else solve_mdp(build_sparse_mdp(dynamics), 1).values
    )
    can_terminate = np.isfinite(values) & (np.diff(dynamics.outcome_offsets[:: dynamics.action_count]) > 0)
    if (
        not is_deterministic
        and (~can_terminate & np.isfinite(_compute_shortest_path_returns(dynamics, max_terminal_reward))).any()
    ):
        return None  # a slip can lead to a dead end, where only the time limit bounds the cost
    min_value = values[can_terminate].min()
    max_steps = 1 + (max_terminal_reward - min_value) / min_step_cost if min_step_cost else can_terminate.sum()
    is_within_limit = max_steps * (1 if is_deterministic else TIME_LIMIT_SAFETY_FACTOR) <= episode_limit
    beats_truncation = min_value >= -min_step_cost * episode_limit
    return values if is_within_limit and beats_truncation else None


def _compute_shortest_path_returns(dynamics: Dynamics, max_terminal_reward: float) -> FloatArray:
    """Return each state's optimal return if outcomes could be selected, by Dijkstra's algorithm from termination."""
    outcomes, sink = dynamics.outcomes, dynamics.state_count
    costs = max_terminal_reward * outcomes["terminal"] - outcomes["reward"]
    next_states = np.where(outcomes["terminal"], sink, outcomes["next_state"]).astype(np.int32)
    row_offsets = np.r_[dynamics.outcome_offsets[:: dynamics.action_count], len(outcomes)].astype(np.int32)
    graph = sparse.csr_array((costs, next_states, row_offsets), shape=(sink + 1, sink + 1))
    return np.asarray(max_terminal_reward - csgraph.dijkstra(graph.T, indices=sink)[:sink])
