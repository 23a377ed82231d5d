"""The agent world: a world with goals or `Box` actions, in the terms of the built-in agents."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import FloatArray
from dynaplan.worlds.adapters.agent import AdaptedAgent
from dynaplan.worlds.adapters.translation import StepTranslator
from dynaplan.worlds.external import observations
from dynaplan.worlds.vector_interfaces import JaxDynamics, ScheduleTime, StepOutcome
from dynaplan.worlds.world import Environment, World

MAX_DEFAULT_HORIZON = 1000
"""The default horizon 1 / (1 − gamma) of a neural agent that plans for goals is the time limit, up to this."""
MAX_PREALLOCATED_PAIRS = 100_000
"""With more pairs of a discrete state and a goal than this, they are indexed on first visit."""


class AgentWorld(World):
    """A view of `outer` whose actions are indices, and whose step is one decision of `action_repeat` steps.

    If `outer` has goals, a state begins with the position. With `has_goal_input` it ends with the goal, and rewards are
    unchanged. Otherwise neither states nor rewards depend on the goal; see `StepTranslator`. `state_size` is the length
    of a vector state without the goal.
    """

    is_external = True

    def __init__(self, outer: World, has_goal_input: bool, state_size: int) -> None:
        self.outer, self.name, self.settings = outer, outer.name, outer.settings
        self.goals, self.has_goal_input = outer.goals, has_goal_input and outer.goals is not None
        self.action_set, self.action_repeat = outer.action_set, outer.action_repeat
        self.step_duration, self.instance_id = outer.action_repeat, outer.instance_id
        self.option_defaults, self.pretraining_defaults = outer.option_defaults, outer.pretraining_defaults
        self.is_reproducible, self.no_mdp_reason = outer.is_reproducible, outer.no_mdp_reason
        self.episode_limit = math.ceil(outer.episode_limit / self.action_repeat)
        self.gamma = outer.gamma**self.action_repeat if outer.settings.gamma else outer.gamma
        self.spaces, self.compiled_step = outer.spaces, None if outer.goals else outer.compiled_step
        self._keeps_observations = outer.make_goal_encoder().keeps_observations and not self.has_goal_input
        if self.goals and not self._keeps_observations:
            self.settings = outer.settings.model_copy(update={"position": None, "state": None})
            size = 0 if outer.is_tabular else state_size + self.goals.size * self.has_goal_input
            pair_count = len(outer.spaces.state_range or ()) ** 2
            self.spaces = dataclasses.replace(
                outer.spaces,
                observations=spaces.Box(-np.inf, np.inf, (size,))
                if size
                else _make_pair_space(outer, self.has_goal_input),
                state_range=range(pair_count) if 0 < pair_count <= MAX_PREALLOCATED_PAIRS else None,
                vector_size=size,
                position_size=self.goals.size if size else 0,
            )
        if self.goals and not (self.has_goal_input or outer.is_tabular):
            self.task_reward = max(0.0, self.goals.success_reward) if self.goals.has_step_costs else 0.0
            if not outer.settings.gamma:
                self.gamma = max(self.gamma, 1 - 1 / min(self.episode_limit, MAX_DEFAULT_HORIZON))

    @property
    def is_continuing(self) -> bool:
        return self.outer.is_continuing

    @property
    def known_rewards(self) -> FloatArray:
        convert_reward = self.make_translator().convert_reward
        return np.array([self.action_repeat * convert_reward(reward) for reward in self.outer.known_rewards.tolist()])

    def get_jax_dynamics(self) -> JaxDynamics:
        assert self.action_set is not None
        return _IndexedDynamics(self.outer.get_jax_dynamics(), self.action_set.actions)

    def make_translator(self) -> StepTranslator:
        return StepTranslator(self.outer, self.has_goal_input, self.gamma)

    def adapt_agent(self, agent: Agent) -> Agent:
        return AdaptedAgent(agent, self.outer, self.make_translator())

    def encode_observations(self, batch: Any) -> Any:
        if self.goals is None:
            return self.outer.encode_observations(batch)
        encoder = self.outer.make_goal_encoder()
        return self.outer.encode_observations(batch) if encoder.keeps_observations else encoder.encode_states(batch)

    def make_state_function(self) -> Callable[[Any], Any]:
        if self._keeps_observations:
            return self.outer.make_state_function()
        return observations.make_state_function(self.settings, self.spaces)

    def make_environment(
        self, random_episodes: int = 0, random_steps: int = 0, render_mode: str | None = None
    ) -> Environment:
        return DecisionEnvironment(self.outer.make_environment(random_episodes, random_steps, render_mode), self)


class _IndexedDynamics(NamedTuple):
    """`dynamics` with each action given by its row in `actions`."""

    dynamics: JaxDynamics
    actions: Any

    def reset(self, key: Any) -> Any:
        return self.dynamics.reset(key)

    def step(self, key: Any, state: Any, action: Any, clock: ScheduleTime) -> StepOutcome:
        import jax.numpy as jnp

        return self.dynamics.step(key, state, jnp.asarray(self.actions)[action], clock)

    def observe(self, state: Any) -> Any:
        return self.dynamics.observe(state)


def _make_pair_space(world: World, has_goal_input: bool) -> spaces.Space[Any] | None:
    """Return the space of a discrete observation of `world` with its goal, or None if that pair is a tuple."""
    space: Any = world.spaces.observations
    if world.spaces.state_range:
        return spaces.Discrete(len(world.spaces.state_range) ** 2)
    if has_goal_input and world.make_goal_encoder().keeps_observations and isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(np.tile(space.nvec.ravel(), 2), space.dtype, start=np.tile(space.start.ravel(), 2))
    return None


class DecisionEnvironment(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The environment of an `AgentWorld`, in which models are pretrained and options are tried."""

    def __init__(self, environment: Environment, world: AgentWorld) -> None:
        super().__init__(environment)
        self.action_space = spaces.Discrete(len(world.spaces.actions), start=world.spaces.actions.start)
        self._world, self._translator = world, world.make_translator()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if self._world.goals and info.get("announced_goal") is not None:
            self._translator.announce_goal(info["announced_goal"])
        return self._translator.encode_observation(observation), info

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        world, total_reward = self._world, 0.0
        for _ in range(world.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(
                world.action_set[action] if world.action_set else action
            )
            total_reward += self._translator.convert_reward(float(reward))
            mask = info.get("action_mask")
            if terminated or truncated or (mask is not None and not mask[action - world.spaces.actions.start]):
                break
        if terminated:
            total_reward, terminated = self._translator.convert_termination(total_reward, bool(info.get("success")))
            truncated = not terminated
        return self._translator.encode_observation(observation), total_reward, terminated, truncated, info
