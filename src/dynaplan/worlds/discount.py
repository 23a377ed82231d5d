"""The default discount of a continuing task, whose score is the undiscounted reward per step.

A fixed gamma makes agents and the optimum prefer a small reward now to a higher reward rate later, and a gamma near 1
slows all learning. So the default is a short horizon 1 / (1 − gamma) whose optimal policy attains the best score.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.worlds.external.observations import make_hashable
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table
from dynaplan.worlds.rollouts.python_driver import run_random_walk
from dynaplan.worlds.world import World

SCORE_TOLERANCE = 0.005
"""A policy attains the best score if it is within this fraction of that score, and of its lead over random actions."""
MAX_HORIZON_FACTOR = 64
"""Horizons are doubled up to this multiple of `episode_limit`. Beyond it, discounting hardly affects an episode."""
MAX_HORIZON = 10**7
"""At longer horizons, differences between action values are below float64 rounding error."""
MAX_SOLVED_STATES = 1000
"""With more states, sparse linear solves would make loading slow, and the horizon follows the path lengths instead."""
PATH_HORIZON_FACTOR = 20
"""With a horizon of this many path lengths, a reward at the end of the longest path loses at most 5%."""
MAX_EVALUATED_STEPS = 20_000
"""A longer episode is extrapolated at the reward rate of the second half of these steps."""
SAMPLE_STEP_COUNT = 2000
"""The length of the random walk from which unknown dynamics are estimated."""
RELATIVE_TIE_TOLERANCE = 1e-10


def set_continuing_gamma(world: World) -> None:
    """Raise the default gamma of a tabular world without terminal states, if its optimum would miss the best score.

    A raised gamma is written to `world.settings`, so that it is stored with the results and changes the run keys.
    """
    if world.settings.gamma is not None or not (world.is_continuing and world.is_tabular):
        return
    default_horizon = 1 / (1 - world.gamma)
    models = [_ReachableMdp(*arguments) for arguments in _list_dynamics(world)]
    horizon = max(
        (model.find_horizon(default_horizon, world.episode_limit) for model in models), default=default_horizon
    )
    if horizon == default_horizon:
        return
    world.gamma = 1 - 1 / round(horizon)
    world.settings = world.settings.model_copy(update={"gamma": world.gamma})
    if world.mdp is not None:
        world.mdp = world.mdp._replace(gamma=world.gamma)


def _list_dynamics(world: World) -> list[tuple[Dynamics, FloatArray]]:
    """Return the dynamics and the start distribution of each wall layout, or an estimate if `world.mdp` is None."""
    mdp = world.mdp
    if mdp is None:
        return _estimate_dynamics(world)
    start_distribution = np.bincount(mdp.start_states, mdp.start_probabilities, mdp.state_count)
    steps = np.array([0, *mdp.layout_change_steps])
    return [
        (mdp.build_dynamics(phase), start_distribution) for phase in mdp.compute_phases(np.zeros_like(steps), steps)
    ]


def _estimate_dynamics(world: World) -> list[tuple[Dynamics, FloatArray]]:
    """Return a random walk's maximum-likelihood dynamics and start, or [] if it exceeds `MAX_SOLVED_STATES`."""
    world = world.make_agent_world(has_goal_input=True)
    compute_key, actions = world.make_state_function(), world.spaces.actions
    state_indices: dict[Hashable, int] = {}

    def get_index(observation: Any) -> int:
        return state_indices.setdefault(make_hashable(compute_key(observation)), len(state_indices))

    transitions = run_random_walk(world, SAMPLE_STEP_COUNT, seed=0).transitions
    pairs = [get_index(step.observation) * len(actions) + actions.index(step.action) for step in transitions]
    state_count = len(state_indices)
    if state_count > MAX_SOLVED_STATES:
        return []
    # A state that the walk never left would be absorbing, so a transition into it leads to the start instead.
    next_states = [state_indices.get(make_hashable(compute_key(step.next_observation)), 0) for step in transitions]
    visit_counts = Counter(pairs)
    outcomes = build_outcome_table(
        np.array(pairs),
        state_count * len(actions),
        probability=[1 / visit_counts[pair] for pair in pairs],
        reward=[step.reward for step in transitions],
        next_state=next_states,
    )
    return [(Dynamics(state_count, len(actions), *outcomes), np.eye(1, state_count)[0])]


class _ReachableMdp:
    """The sub-MDP that is reachable from `start_distribution`.

    `transitions` has shape (state * action, state), and `rewards` has shape (state, action).
    """

    def __init__(self, dynamics: Dynamics, start_distribution: FloatArray) -> None:
        from scipy import sparse
        from scipy.sparse import csgraph

        pairs, outcomes = dynamics.compute_pair_indices(), dynamics.outcomes
        pair_count = dynamics.state_count * dynamics.action_count
        probabilities, next_states = outcomes["probability"], outcomes["next_state"]
        edges = (pairs // dynamics.action_count).astype(np.int32), next_states.astype(np.int32)
        graph = sparse.csr_array((probabilities, edges), shape=(dynamics.state_count, dynamics.state_count))
        distances = csgraph.dijkstra(graph, indices=np.flatnonzero(start_distribution), min_only=True, unweighted=True)
        states = np.flatnonzero(np.isfinite(distances))
        rows = (states[:, None] * dynamics.action_count + np.arange(dynamics.action_count)).astype(int)

        transitions = sparse.csr_array((probabilities, (pairs, next_states)), shape=(pair_count, dynamics.state_count))
        self.transitions = transitions[rows.ravel()][:, states]
        self.rewards = np.bincount(pairs, probabilities * outcomes["reward"], pair_count)[rows]
        is_allowed = np.diff(dynamics.outcome_offsets)[rows] > 0
        self.is_allowed = is_allowed | ~is_allowed.any(axis=1, keepdims=True)
        self.start_distribution, self.path_length = start_distribution[states], float(distances[states].max())

    def find_horizon(self, default_horizon: float, episode_limit: int) -> float:
        """Return `default_horizon` if its optimal policy attains the best score, and otherwise a longer horizon."""
        if len(self.rewards) > MAX_SOLVED_STATES:
            return max(default_horizon, min(episode_limit, PATH_HORIZON_FACTOR * self.path_length))
        horizons = [default_horizon]
        policies = [self.optimize_policy(default_horizon, self.is_allowed.argmax(axis=1))]
        while horizons[-1] < min(MAX_HORIZON_FACTOR * episode_limit, MAX_HORIZON):
            horizons.append(2 * horizons[-1])
            policies.append(self.optimize_policy(horizons[-1], policies[-1]))
        distinct_policies = {policy.tobytes(): policy for policy in policies}
        if len(distinct_policies) == 1:
            return default_horizon

        one_hot = np.eye(self.rewards.shape[1])
        returns = {
            key: self.compute_return(one_hot[policy], episode_limit) for key, policy in distinct_policies.items()
        }
        best_return = max(returns.values())
        random_return = self.compute_return(self.is_allowed / self.is_allowed.sum(axis=1)[:, None], episode_limit)
        tolerance = SCORE_TOLERANCE * min(abs(best_return), abs(best_return - random_return))
        sufficient_horizons = [
            horizon
            for horizon, policy in zip(horizons, policies, strict=True)
            if returns[policy.tobytes()] >= best_return - tolerance
        ]
        # At the first sufficient horizon the better policy may lead by very little, so the next one is preferred.
        return default_horizon if sufficient_horizons[0] == default_horizon else sufficient_horizons[:2][-1]

    def optimize_policy(self, horizon: float, policy: IntArray) -> IntArray:
        """Return the action in each state that is optimal for `horizon`, by policy iteration from `policy`."""
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        gamma, states = 1 - 1 / horizon, np.arange(len(policy))
        identity = sparse.eye_array(len(states))
        for _ in range(len(states) + 100):  # a bound in case rounding makes two policies alternate
            rows = states * self.rewards.shape[1] + policy
            values = spsolve((identity - gamma * self.transitions[rows]).tocsc(), self.rewards[states, policy])
            action_values = self.rewards + gamma * (self.transitions @ values).reshape(self.rewards.shape)
            action_values[~self.is_allowed] = -np.inf
            is_improvable = (
                action_values.max(axis=1)
                > action_values[states, policy] + RELATIVE_TIE_TOLERANCE * np.abs(values).max()
            )
            if not is_improvable.any():
                break
            policy = np.where(is_improvable, action_values.argmax(axis=1), policy)
        return policy

    def compute_return(self, action_probabilities: FloatArray, step_count: int) -> float:
        """Return the expected undiscounted reward of `step_count` steps. `action_probabilities` is state × action."""
        from scipy import sparse

        state_count, action_count = self.rewards.shape
        indices = np.repeat(np.arange(state_count), action_count), np.arange(self.rewards.size)
        propagation = (sparse.csr_array((action_probabilities.ravel(), indices)) @ self.transitions).T.tocsr()
        state_rewards, distribution = (action_probabilities * self.rewards).sum(axis=1), self.start_distribution
        step_rewards = np.zeros(min(step_count, MAX_EVALUATED_STEPS))
        for step in range(len(step_rewards)):
            step_rewards[step] = distribution @ state_rewards
            distribution = propagation @ distribution
        reward_rate = step_rewards[len(step_rewards) // 2 :].mean()
        return float(step_rewards.sum() + (step_count - len(step_rewards)) * reward_rate)
