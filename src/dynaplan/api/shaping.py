"""Goal-space planning as in Lo et al. (2024): a trained agent's values as a shaping potential for any learner."""

import math
import numbers
import weakref
from typing import Any

import gymnasium
import numpy as np

from dynaplan.core.agent import Agent
from dynaplan.core.errors import InputError
from dynaplan.worlds.goals.environment import read_goal
from dynaplan.worlds.world import Environment

_MAX_FINITE_BOUND = 1e30
_last_announcers: weakref.WeakValueDictionary[int, Environment] = weakref.WeakValueDictionary()
"""By agent id, the wrapper that last announced its goal. Environments with different goals can share an agent."""


def shaped(env: Environment, agent: Agent, gamma: float | None = None) -> Environment:
    """Return `env` with potential-based shaping (Ng et al., 1999) from the trained `agent`.

    `gamma` must be the discount of the learner that uses the environment, because any other value can change the
    optimal policy. It defaults to `agent.gamma`. Each step's `info["true_reward"]` is the unshaped reward.
    """
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"shaped needs a Gymnasium environment, not {env!r:.60}. Use gymnasium.make.")
    if not hasattr(agent, "potential"):
        raise InputError(f"shaped needs a trained agent, not {agent!r:.60}. Use results.agent('goal-space').")
    gamma = agent.gamma if gamma is None else gamma
    if isinstance(gamma, bool) or not isinstance(gamma, numbers.Real) or not 0 < gamma <= 1:
        raise InputError(f"gamma cannot be {gamma!r}. Give the learner's discount, above 0 and at most 1.")
    expected_space = getattr(agent, "observation_space", None)
    if expected_space is not None and not _are_spaces_equivalent(env.observation_space, expected_space):
        raise InputError(
            f"shaped got an environment whose observation space is {env.observation_space!s:.200}, but the agent's is "
            f"{expected_space!s:.200}. Use an agent of this environment, and apply observation wrappers after shaped."
        )
    return PotentialShapingWrapper(env, agent, float(gamma))


def _are_spaces_equivalent(first: gymnasium.Space[Any], second: gymnasium.Space[Any]) -> bool:
    """Compare two spaces. `Box` spaces may differ in dtype, and in whether a missing bound is inf or a huge number."""
    if not (isinstance(first, gymnasium.spaces.Box) and isinstance(second, gymnasium.spaces.Box)):
        return first == second
    first_bounds, second_bounds = (
        np.array([box.low, box.high], float).clip(-_MAX_FINITE_BOUND, _MAX_FINITE_BOUND) for box in (first, second)
    )
    return first.shape == second.shape and np.allclose(first_bounds, second_bounds)


class PotentialShapingWrapper(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Adds γ·Φ(s′) − Φ(s) to the reward of a step from s to s′, where Φ is `agent.potential`.

    Φ(s′) is 0 after a termination, but not after a truncation, because the learner bootstraps from that state.
    """

    def __init__(self, env: Environment, agent: Agent, gamma: float) -> None:
        # The recorded arguments let `env.spec.make()` build the wrapper again.
        gymnasium.utils.RecordConstructorArgs.__init__(self, agent=agent, gamma=gamma, _disable_deepcopy=True)
        gymnasium.Wrapper.__init__(self, env)
        self.agent, self.gamma = agent, gamma
        self._potential = 0.0
        self._goal: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        convention = getattr(self.agent, "goal_convention", "announced-goal")
        if (goal := read_goal(convention, observation, info)) is not None:
            self._goal = goal
            self._announce_goal()
        self._potential = self._compute_potential(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        previous_potential, self._potential = (
            self._potential,
            0.0 if terminated else self._compute_potential(observation),
        )
        shaping = self.gamma * self._potential - previous_potential
        return observation, reward + shaping, terminated, truncated, {**info, "true_reward": reward}  # type: ignore[operator]

    def _announce_goal(self) -> None:
        self.agent.announce(self._goal)
        _last_announcers[id(self.agent)] = self

    def _compute_potential(self, observation: Any) -> float:
        if self._goal is not None and _last_announcers.get(id(self.agent)) is not self:
            self._announce_goal()
        potential = self.agent.potential(observation)
        return potential if math.isfinite(potential) else 0.0
