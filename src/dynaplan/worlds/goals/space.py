"""The goal space of a world, and the interface that converts its observations and goals to positions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dynaplan.core.arrays import Float32Array


@dataclass(frozen=True)
class GoalSpace:
    """What is known about a world's goals. Positions and goals are vectors of `size` components."""

    size: int
    radius: float
    """A position within this Euclidean distance of a goal achieves it. It is 0 if states are discrete."""
    step_reward: float = -1.0
    """The highest reward of a step that neither succeeds nor terminates."""
    success_reward: float = 0.0
    ends_at_goal: bool = True
    has_step_costs: bool = False
    """Whether the rewards of ordinary steps are negative and independent of the goal."""
    termination_radius: float = 0.0
    """Without a success flag, a termination within this distance is a success, unless it pays a penalty."""
    rewarded_radius: float = 0.0
    """The same for a termination that pays more than `step_reward`."""
    penalty_threshold: float = -np.inf
    """Without a success flag, a termination that pays less than this is a failure at any distance."""
    is_scored_by_distance: bool = False
    """Whether `radius` decides success, because the environment has no success flag and continues at its goal."""
    is_success_known: bool = True
    """False if trial steps reached a goal, and nothing marked them as a success."""

    def is_achieved(self, positions: Any, goals: Any) -> Any:
        """Return whether `positions` achieve `goals`, both of shape (..., size), as NumPy or traced JAX arrays."""
        return ((positions - goals) ** 2).sum(axis=-1) <= self.radius**2

    def is_goal_termination(self, position: Float32Array, goal: Float32Array, reward: float) -> bool:
        """Return whether a step to `position` that paid `reward` and terminated the episode did so at `goal`."""
        distance = float(np.linalg.norm(position - goal))
        if distance == 0:
            return True
        radius = max(self.radius, self.rewarded_radius if reward > self.step_reward else self.termination_radius)
        return distance <= radius and reward >= self.penalty_threshold


class GoalEncoder:
    """Converts observations and goals. In this base class, both are vectors that begin with the position."""

    keeps_observations = True
    """Whether `encode_state` returns its argument, so that the world's own state function still applies."""

    def __init__(self, size: int) -> None:
        self.size = size

    def get_position(self, observation: Any) -> Float32Array:
        return np.asarray(observation, np.float32)[: self.size]

    def encode_goal(self, goal: Any) -> Float32Array:
        """Return the position of `goal`, which is in the form that the environment announces."""
        return self.get_position(goal)

    def make_goal(self, observation: Any) -> Any:
        """Return the goal that `observation` achieves, in the form that the environment announces."""
        return observation

    def encode_state(self, observation: Any) -> Any:
        """Return the state of `observation`, which does not contain the goal."""
        return observation

    def encode_states(self, batch: Any) -> Any:
        """Return `encode_state` for each observation of `batch`, an array or a mapping of arrays."""
        return batch

    def get_observed_goal(self, observation: Any) -> Any:
        """Return the goal that `observation` contains, or None."""
        return None
