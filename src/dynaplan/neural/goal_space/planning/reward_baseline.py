"""The typical reward of a step. Goals, detours and exploration are judged relative to it, at any reward scale."""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray
from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.host_arrays import HostBatch

MAX_HORIZON = 1000
"""The upper bound on 1 / (1 − γ), in steps, for γ at or near 1."""
DENSE_REWARD_FRACTION = 0.05
"""Rewards are dense if more than this fraction of the steps exceed their action's median."""
TERMINAL_GAIN_TOLERANCE = 1e-4
"""A terminal reward has a gain if it exceeds the value of continuing by this fraction, which is beyond rounding."""


@stored_as(action_medians="by_action", action_costs="effort", mean_magnitude="size", is_dense="are_dense")
class RewardBaseline(NamedTuple):
    action_medians: FloatArray
    """The median non-terminal reward of each action."""
    action_costs: FloatArray
    """Each action's median below the highest, if all actions have constant costs such as PinBall's thrust; else 0."""
    mean_magnitude: float
    """The mean absolute non-terminal reward."""
    horizon: float
    """1 / (1 − γ), at most MAX_HORIZON."""
    is_dense: bool = False
    """Dense rewards guide the action values directly, and a single high reward does not indicate a goal."""

    @property
    def step_reward(self) -> float:
        return float(self.action_medians.max())

    @property
    def success_threshold(self) -> float:
        """The reward above which a termination is better than continuing."""
        return self.horizon * (self.step_reward + TERMINAL_GAIN_TOLERANCE * abs(self.step_reward))

    def find_hazards(self, batch: HostBatch) -> BoolArray:
        """Return whether each transition of `batch` is a termination that is no better than continuing."""
        return np.asarray((batch.discount == 0) & (batch.reward <= self.success_threshold))

    def compute_gains(self, batch: HostBatch) -> FloatArray:
        """Return each reward of `batch` minus the baseline. For a terminal one, that is `step_reward` × `horizon`."""
        baseline = np.where(batch.discount == 0, self.step_reward * self.horizon, self.action_medians[batch.choice])
        gains = np.where(self.is_dense & (batch.discount > 0), 0, batch.reward - baseline)
        return np.where(self.find_hazards(batch), gains.clip(max=0), gains)


def compute_horizon(gamma: float) -> float:
    return 1 / max(1 - gamma, 1 / MAX_HORIZON)


def estimate_reward_baseline(batch: HostBatch, action_count: int, gamma: float) -> RewardBaseline:
    is_nonterminal = np.asarray(batch.discount > 0)
    rewards, actions = np.asarray(batch.reward)[is_nonterminal], np.asarray(batch.choice)[is_nonterminal]
    if not len(rewards):
        return RewardBaseline(np.zeros(action_count), np.zeros(action_count), 0.0, compute_horizon(gamma))
    medians, is_constant = np.zeros(action_count), np.zeros(action_count, bool)
    for action in range(action_count):
        action_rewards = rewards[actions == action] if action in actions else rewards
        medians[action] = np.median(action_rewards)
        is_constant[action] = np.mean(action_rewards == medians[action]) > 0.5
    action_costs = (medians.max() - medians) * is_constant.all()
    is_dense = bool(np.mean(rewards > medians[actions]) > DENSE_REWARD_FRACTION)
    return RewardBaseline(medians, action_costs, float(np.abs(rewards).mean()), compute_horizon(gamma), is_dense)
