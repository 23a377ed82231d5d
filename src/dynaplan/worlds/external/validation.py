"""Validation of a user's environment. Agents, `solve` and `watch` access one only through this module."""

import copy
from typing import Any

import gymnasium
import numpy as np

from dynaplan.core.arrays import Array, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.seeding import derive_seed
from dynaplan.core.signatures import get_signature
from dynaplan.worlds.external.factory import list_wrappers, unwrap_environment
from dynaplan.worlds.external.internal_limits import TruncationMonitor
from dynaplan.worlds.external.observations import copy_observation
from dynaplan.worlds.world import World

MAX_CACHED_MASKS = 100_000


class CheckedEnvironment(gymnasium.Env[Any, Any]):
    """An adapter that enforces, on the user's environment `inner`, the invariants that other modules assume.

    An observation is a copy, is finite, and lies in its space if that is `Discrete`. A reward is a float, and
    `terminated` and `truncated` are bools. `info["action_mask"]` is None, or an int8 array that allows at least one
    action. An announced goal is a copy. Episodes are truncated at `world.episode_limit`. If the user set that limit and
    `inner` consistently truncates earlier, `step` raises `InternalLimitError`. `reset` passes the entries of
    `world.reset_options` in turn, and returns the entry's index as `info["task"]`.
    """

    def __init__(self, inner: Any, world: World) -> None:
        self.inner, self._name, self._episode_limit = inner, world.name, world.episode_limit
        self.action_space, self.observation_space = inner.action_space, inner.observation_space
        self._action_count, self._state_range = len(world.spaces.actions), world.spaces.state_range
        self._check_vector = world.make_state_function() if world.spaces.vector_size else None
        self._mask_method = find_method(inner, "action_masks")
        subspaces = getattr(self.observation_space, "spaces", None)
        self._has_mask_in_observation = isinstance(subspaces, dict) and "action_mask" in subspaces
        self._mask_cache: dict[bytes, IntArray | None] = {}
        self._reset_options = world.settings.reset_options
        self._is_continuous = world.action_set is not None
        self._episode_length = self._reset_count = 0
        self._monitor = TruncationMonitor(world.name, self._episode_limit) if world.settings.episode_limit else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._episode_length = 0
        self._reset_count = self._reset_count + 1 if seed is None else 0
        if options is None and self._reset_options:
            index = self._reset_count % len(self._reset_options)
            observation, info = reset_environment(self.inner, self._name, seed, self._reset_options[index])
            info = info | {"task": index}
        else:
            observation, info = reset_environment(self.inner, self._name, seed, options)
        if info.get("announced_goal") is not None:
            info = info | {"announced_goal": self._validate_goal(info["announced_goal"])}
        return self._validate_observation(observation), self._add_action_mask(info, observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._is_continuous:
            action = action.copy()  # some environments scale it in place
        try:
            observation, reward, terminated, truncated, info = self.inner.step(action)
        except ValueError as error:
            if "expected 5, got 4" in str(error):  # from this unpacking, or from one in a Gymnasium wrapper
                raise make_legacy_api_error(self._name, "its step returns four values") from None
            raise
        self._episode_length += 1
        # The common cases are tested inline, because a method call slows a fast environment by about 10%.
        if self._mask_method or self._has_mask_in_observation or not info or "action_mask" in info:
            info = self._add_action_mask(info, observation)
        if type(observation) is not int or self._state_range is None or observation not in self._state_range:
            observation = self._validate_observation(observation)
        if type(reward) is not float:
            reward = float(reward) if type(reward) is int else self._validate_reward(reward)
        terminated, is_truncated = bool(terminated), bool(truncated) or self._episode_length >= self._episode_limit
        if (terminated or is_truncated) and self._monitor:
            self._monitor.record_episode(self._episode_length, bool(truncated) and not terminated)
        return observation, reward, terminated, is_truncated, info

    def render(self) -> Any:
        try:
            return self.inner.render() if hasattr(self.inner, "render") else None
        except NotImplementedError:
            return None
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise InputError(f"{self._name} needs another package for rendering: {error}") from None

    def close(self) -> None:
        if hasattr(self.inner, "close"):
            self.inner.close()

    def _validate_observation(self, observation: Any) -> Any:
        if self._state_range is None:
            if self._check_vector:
                self._check_vector(observation)
            return copy_observation(observation)
        integer = observation if type(observation) is int else _convert_to_integer(observation)
        if integer is None or integer not in self._state_range:
            raise InputError(
                f"{self._name} returned the observation {observation!r}, which is not in {self.observation_space}."
            )
        return integer

    def _validate_goal(self, goal: Any) -> Any:
        if self._state_range is None:
            return copy_observation(goal)
        integer = _convert_to_integer(goal)
        if integer is None or integer not in self._state_range:
            raise InputError(
                f'{self._name} returned info["announced_goal"] = {goal!r:.80}, which is not in '
                f"{self.observation_space}. Announce the observation that ends the episode."
            )
        return integer

    def _validate_reward(self, reward: Any) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise InputError(f"{self._name} returned the reward {reward!r}. A reward must be one number.") from None

    def _add_action_mask(self, info: dict[str, Any], observation: Any) -> dict[str, Any]:
        raw_mask = info.get("action_mask") if info else None
        if raw_mask is None and self._mask_method:
            raw_mask = self._mask_method()
        if raw_mask is None and self._has_mask_in_observation:
            raw_mask = observation["action_mask"]
        if raw_mask is None:
            return info or {}
        raw_mask = np.asarray(raw_mask)
        # An environment has few distinct masks, so validation is cached.
        if (key := raw_mask.tobytes()) not in self._mask_cache:
            if len(self._mask_cache) > MAX_CACHED_MASKS:
                self._mask_cache.clear()
            self._mask_cache[key] = self._validate_mask(raw_mask)
        return {**(info or {}), "action_mask": self._mask_cache[key]}

    def _validate_mask(self, raw_mask: Array) -> IntArray | None:
        if raw_mask.size != self._action_count or not np.isin(raw_mask, (0, 1)).all():
            raise InputError(
                f"{self._name} returned the action mask {raw_mask.tolist()!r:.80}. It needs a 1 or a 0 for each of its "
                f"{self._action_count} actions."
            )
        mask = raw_mask.astype(np.int8).ravel()
        mask.flags.writeable = False
        return mask if mask.any() else None  # an all-zero mask is common in a terminal state


def reset_environment(
    environment: Any, name: str, seed: int | None, options: dict[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    """Reset `environment`, and return (observation, info). A `seed` also seeds each space with a separate stream."""
    arguments: dict[str, Any] = {} if options is None else {"options": copy.deepcopy(options)}
    if seed is not None:
        _seed_generators(environment, name, seed)
        arguments["seed"] = seed
    try:
        result = environment.reset(**arguments)
    except Exception as error:
        if options is None:
            raise
        raise InputError(
            f"{name} cannot be reset with options={options!r:.200} ({type(error).__name__}: {error}). "
            "Check world.reset_options."
        ) from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise make_legacy_api_error(name, "its reset returns no info")
    return result[0], result[1] or {}


def make_legacy_api_error(name: str, symptom: str) -> InputError:
    return InputError(
        f"{name} has the old Gym interface: {symptom}. In Gymnasium's, reset(seed=...) returns (observation, info), "
        "and step returns (observation, reward, terminated, truncated, info). Update it, or wrap it with Shimmy."
    )


def _seed_generators(environment: Any, name: str, seed: int) -> None:
    base_env = unwrap_environment(environment)
    if type(environment.action_space).__module__.startswith("gym."):
        raise make_legacy_api_error(name, "its spaces are from the gym package")
    parameters = get_signature(base_env.reset).parameters
    if "seed" not in parameters and all(
        parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()
    ):
        raise make_legacy_api_error(name, "its reset takes no seed")
    if isinstance(base_env, gymnasium.Env):
        base_env.np_random = np.random.default_rng(seed)  # its reset may not call super().reset(seed=seed)
    for depth, layer in enumerate([*list_wrappers(environment), base_env]):
        if isinstance(layer, gymnasium.wrappers.PassiveEnvChecker):
            # Skip its reset check, which evaluates deferred annotations, and the step check that needs it.
            vars(layer).update(checked_reset=True, checked_step=True, checked_data_reuse=True)
        layer.action_space.seed(derive_seed(seed, f"action space {depth}"))
        layer.observation_space.seed(derive_seed(seed, f"observation space {depth}"))


def find_method(environment: Any, name: str) -> Any:
    """Return the method `name` of the outermost layer that has it, or None. Wrappers do not forward attributes."""
    layers = [*list_wrappers(environment), unwrap_environment(environment)]
    return next((getattr(layer, name) for layer in layers if callable(getattr(layer, name, None))), None)


def _convert_to_integer(observation: Any) -> int | None:
    """Return `observation` as an int if it has one element with an integral value, and otherwise None."""
    try:
        integer = np.asarray(observation).item()
        return int(integer) if integer == int(integer) else None
    except (TypeError, ValueError, OverflowError):
        return None
