"""A Gymnasium adapter for an environment with gymnax's interface, for agents that are stepped from Python."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from dynaplan.core.jax_configuration import use_jax_configuration
from dynaplan.worlds.external.gymnax.dynamics import GymnaxDynamics
from dynaplan.worlds.external.gymnax.flattening import FlatState, convert_action_space
from dynaplan.worlds.rollouts.jax_episodes import make_jax_key


class GymnaxEnvironment(gymnasium.Env[Any, Any]):
    """Returns observations as NumPy arrays. `info` contains only the `action_mask`, if there is one."""

    def __init__(self, dynamics: GymnaxDynamics) -> None:
        self.gymnax_dynamics = dynamics
        self.action_space = convert_action_space(_get_declared_space(dynamics, "action_space"))
        self.observation_space = _infer_observation_space(dynamics)
        self._state: FlatState = ()
        self._restart_state: FlatState | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # a new run keeps no state of earlier episodes
            self._restart_state = None
        self._state, observation = _run_reset(self.gymnax_dynamics, self._sample_random_bits(), self._restart_state)
        return jax.tree.map(np.asarray, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, np.float32) if isinstance(self.action_space, spaces.Box) else np.int32(action)
        states, results = _run_step(self.gymnax_dynamics, self._sample_random_bits(), self._state, action)
        self._state, self._restart_state = states
        observation, reward, terminated, truncated, info = jax.tree.map(np.asarray, results)
        return observation, float(reward), bool(terminated), bool(truncated), info

    def _sample_random_bits(self) -> Any:
        return np.array([self.np_random.bit_generator.random_raw()], np.uint64).view(np.uint32)


def build_gymnax_dynamics(factory_result: Any, episode_limit: int | None) -> GymnaxDynamics:
    """Return the dynamics of `factory_result`, which is an environment or a pair (environment, parameters)."""
    environment, parameters = (
        factory_result
        if isinstance(factory_result, tuple | list)
        else (factory_result, getattr(factory_result, "default_params", None))
    )
    return GymnaxDynamics(environment, parameters, episode_limit)


@use_jax_configuration
@jax.jit
def _run_reset(dynamics: GymnaxDynamics, random_bits: Array, restart_state: FlatState | None) -> tuple[FlatState, Any]:
    state = dynamics.reset(make_jax_key(random_bits)) if restart_state is None else restart_state
    return state, dynamics.unflatten_state(state).observation


@use_jax_configuration
@jax.jit
def _run_step(dynamics: GymnaxDynamics, random_bits: Array, state: FlatState, action: Array) -> tuple[Any, Any]:
    outcome, info = dynamics.step_with_info(make_jax_key(random_bits), state, action)
    observation = dynamics.unflatten_state(outcome.next_state).observation
    states = outcome.next_state, outcome.restart_state
    return states, (observation, outcome.reward, outcome.terminated, outcome.truncated, info)


def _get_declared_space(dynamics: GymnaxDynamics, name: str) -> Any:
    get_space = getattr(dynamics.environment, name)
    return get_space(dynamics.parameters)


def _infer_observation_space(dynamics: GymnaxDynamics) -> spaces.Space[Any]:
    """Return a Gymnasium space with the shapes of a real observation, since gymnax does not check declared shapes."""
    template, declared_space = dynamics.template.observation, _get_declared_space(dynamics, "observation_space")
    if isinstance(template, dict | tuple):
        return _infer_unbounded_space(template)
    if hasattr(declared_space, "n") and template.size == 1:
        return spaces.Discrete(int(declared_space.n))
    low, high = (np.asarray(getattr(declared_space, name, np.nan), np.float32) for name in ("low", "high"))
    if {low.shape, high.shape} <= {(), template.shape} and (low <= high).all():
        return spaces.Box(np.broadcast_to(low, template.shape), np.broadcast_to(high, template.shape))
    return spaces.Box(-np.inf, np.inf, template.shape)


def _infer_unbounded_space(template: Any) -> spaces.Space[Any]:
    """Return the widest space for `template`, a pytree of shapes and dtypes."""
    if isinstance(template, dict):
        return spaces.Dict({name: _infer_unbounded_space(child) for name, child in template.items()})
    if isinstance(template, tuple):
        return spaces.Tuple(map(_infer_unbounded_space, template))
    if template.dtype.kind in "biu":
        return spaces.Box(np.iinfo(np.int32).min, np.iinfo(np.int32).max, template.shape, np.int32)
    return spaces.Box(-np.inf, np.inf, template.shape)
