"""Expected undiscounted returns under a world's time limit: the maximum, the target, and that of a given policy."""

import functools
import math
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming.diagonals import DiagonalLayout, build_diagonal_layout
from dynaplan.dynamic_programming.finite_horizon import compute_best_returns
from dynaplan.dynamic_programming.infinite_horizon import OptimalSolution, solve_mdp
from dynaplan.dynamic_programming.policy_returns import compute_exact_return, estimate_return
from dynaplan.dynamic_programming.sparse_mdp import SparseMdp, build_sparse_mdp, compute_pair_means, get_state_mask
from dynaplan.worlds.finite.mdp import Mdp

MAX_EXACT_BACKUPS = 50_000_000
"""If state count × time limit exceeds this, a policy's return is estimated by rollouts."""
ACTION_TIE_TOLERANCE = 1e-10
"""Action values tie if their relative difference is below this. It exceeds the solver's error."""
EVALUATOR_CACHE_SIZE = 16
POLICY_CACHE_BYTES = 10_000_000
"""The total size of the policies whose returns one evaluator caches. Policies recur, mostly early in learning."""
_evaluator_cache: dict[tuple[str, bytes], "ReturnEvaluator"] = {}


class _TargetPolicy(NamedTuple):
    expected_return: float
    policy: IntArray


class ReturnEvaluator:
    """Lazily computed exact returns of `mdp` in one `phase`, by default the first.

    A pair without outcomes is an unavailable action, and a state without actions is terminal.
    """

    def __init__(self, mdp: Mdp, phase: FloatArray | None = None) -> None:
        self.mdp, self.dynamics = mdp, mdp.build_dynamics(phase)
        self._return_cache: dict[bytes, float] = {}

    @functools.cached_property
    def best_return(self) -> float:
        """The maximum expected return of an episode, over all policies."""
        return self._compute_best_start_return(self._sparse_mdp, self.mdp.episode_limit)

    @property
    def target_return(self) -> float:
        """The minimum expected return among the policies that are optimal for the world's γ."""
        return self._target.expected_return

    @functools.cached_property
    def scale(self) -> float:
        """The expected sum of absolute rewards under the target policy. Unlike a return, it cannot cancel to 0."""
        magnitudes = compute_pair_means(self.dynamics, np.abs(self.dynamics.outcomes["reward"]))[self._states]
        chain = self._sparse_mdp._replace(rewards=magnitudes).apply_policy(self._target.policy)
        return self._compute_best_start_return(chain, self.mdp.episode_limit)

    def compute_best_reward_per_step(self, step_count: int) -> float:
        """Return the maximum expected reward per step over `step_count` steps, in a world without terminal states.

        The run resets to a start state whenever it reaches the time limit.
        """
        episode_count, remaining_steps = divmod(step_count, self.mdp.episode_limit)
        total_reward = episode_count * self.best_return if episode_count else 0.0
        return (total_reward + self._compute_best_start_return(self._sparse_mdp, remaining_steps)) / step_count

    def evaluate_policy(self, action_weights: Array) -> float:
        """Return the expected return of the policy that samples actions in proportion to the (S, A) `action_weights`.

        Unavailable actions get weight 0. If all weights of a state are then 0, its available actions are equally
        likely.
        """
        key = np.asarray(action_weights, float).tobytes()
        if key not in self._return_cache:
            if len(self._return_cache) * len(key) > POLICY_CACHE_BYTES:
                self._return_cache.clear()
            self._return_cache[key] = self._compute_policy_return(action_weights)
        return self._return_cache[key]

    def _compute_policy_return(self, action_weights: Array) -> float:
        if np.isnan(action_weights).any():
            return math.nan
        is_available = np.diff(self.dynamics.outcome_offsets).reshape(action_weights.shape) > 0
        weights = action_weights * is_available
        weights = np.where(weights.any(axis=1, keepdims=True), weights, is_available).astype(float)
        weight_sums = weights.sum(axis=1, keepdims=True)
        policy = np.divide(weights, weight_sums, out=np.zeros(weights.shape), where=weight_sums > 0)
        if self.mdp.state_count * self.mdp.episode_limit > MAX_EXACT_BACKUPS:
            return estimate_return(self.mdp, self.dynamics, policy)
        return compute_exact_return(self.mdp, self.dynamics, self._diagonals, policy)

    @functools.cached_property
    def _diagonals(self) -> DiagonalLayout:
        return build_diagonal_layout(self.dynamics)

    @functools.cached_property
    def _reachable(self) -> tuple[IntArray, SparseMdp]:
        sparse_mdp = build_sparse_mdp(self.dynamics)
        states = sparse_mdp.find_reachable_states(self.mdp.start_states)
        return states, sparse_mdp.restrict_states(states)

    @property
    def _states(self) -> IntArray:
        """The states that are reachable from a start state."""
        return self._reachable[0]

    @property
    def _sparse_mdp(self) -> SparseMdp:
        """The MDP restricted to `_states`."""
        return self._reachable[1]

    @property
    def _starts(self) -> IntArray:
        """The indices of the start states in `_states`."""
        return np.searchsorted(self._states, self.mdp.start_states)

    def _compute_best_start_return(self, sparse_mdp: SparseMdp, step_count: int) -> float:
        states = sparse_mdp.find_reachable_states(self._starts)
        values = compute_best_returns(sparse_mdp.restrict_states(states), step_count)
        return float(values[np.searchsorted(states, self._starts)] @ self.mdp.start_probabilities)

    @functools.cached_property
    def _target(self) -> _TargetPolicy:
        sparse_mdp, episode_limit = self._sparse_mdp, self.mdp.episode_limit
        gamma, solution = self._solve_without_time_limit()
        is_optimal = np.eye(self.mdp.action_count, dtype=bool)[solution.policy]
        if self._can_resolve_ties(gamma):
            magnitudes = np.abs(solution.values) + np.abs(sparse_mdp.rewards[is_optimal])
            is_optimal |= (
                sparse_mdp.compute_action_values(solution.values, gamma)
                >= (solution.values - ACTION_TIE_TOLERANCE * magnitudes)[:, None]
            )

        # The minimum return over the optimal actions is minus the maximum return with negated rewards.
        negated_mdp = sparse_mdp._replace(rewards=-sparse_mdp.rewards).restrict_actions(is_optimal)
        states = negated_mdp.find_reachable_states(self._starts)
        negated_mdp = negated_mdp.restrict_states(states)
        action_costs = negated_mdp.compute_action_values(compute_best_returns(negated_mdp, episode_limit - 1))
        policy = solution.policy.copy()
        policy[states] = action_costs.argmax(axis=1)
        start_costs = action_costs.max(axis=1)[np.searchsorted(states, self._starts)]
        return _TargetPolicy(0.0 - float(start_costs @ self.mdp.start_probabilities), policy)

    def _solve_without_time_limit(self) -> tuple[float, OptimalSolution]:
        """Return a discount and its solution. If γ = 1 gives no finite value, the discount is 1 − 1 / (limit + 1)."""
        try:
            solution = solve_mdp(self._sparse_mdp, self.mdp.gamma)
            if np.isfinite(solution.values[self._starts]).all():
                return self.mdp.gamma, solution
        except InputError:
            if self.mdp.gamma < 1:
                raise
        gamma = 1 - 1 / (self.mdp.episode_limit + 1)
        return gamma, solve_mdp(self._sparse_mdp, gamma)

    def _can_resolve_ties(self, gamma: float) -> bool:
        """Return whether a tie of action values at `gamma` implies that the actions are equally good.

        At γ = 1, a zero-reward self-loop ties with progress. All actions tie if terminal rewards are discounted below
        the tie tolerance.
        """
        distances = self._sparse_mdp.compute_distances(get_state_mask(self._sparse_mdp.can_terminate))[self._starts]
        return bool(
            gamma < 1
            and gamma ** distances[np.isfinite(distances)].max(initial=0) * (1 - gamma) > 100 * ACTION_TIE_TOLERANCE
        )


def get_evaluator(mdp: Mdp, world_key: str, episodes: int, steps: int) -> ReturnEvaluator:
    """Return the cached evaluator of `mdp` after `episodes` episodes and `steps` steps since the random phase."""
    phase = None if mdp.is_stationary else mdp.compute_phases(np.array([episodes]), np.array([steps]))[0]
    if (key := (world_key, b"" if phase is None else phase.tobytes())) not in _evaluator_cache:
        if len(_evaluator_cache) >= EVALUATOR_CACHE_SIZE:
            _evaluator_cache.clear()
        _evaluator_cache[key] = ReturnEvaluator(mdp, phase)
    return _evaluator_cache[key]
