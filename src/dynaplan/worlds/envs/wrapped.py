"""The world of a built-in environment inside a user's Gymnasium wrappers."""

import copy
from typing import Any

import gymnasium
from gymnasium import wrappers

from dynaplan.settings.base import validate_settings
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.envs.base import WorldEnv
from dynaplan.worlds.external.factory import get_time_limit, list_wrappers
from dynaplan.worlds.external.gym_world import GymWorld, describe_environment_instance
from dynaplan.worlds.loading import load_environment_world
from dynaplan.worlds.world import World

_PASSIVE_WRAPPERS = (
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)
"""Wrappers that change no action, observation or reward."""
_PASSIVE_MODULES = ("stable_baselines3.common.monitor",)
"""Modules of other libraries whose wrappers are passive. They need not be installed."""


def describe_environment(env: Any, changes: dict[str, Any]) -> World:
    """Return `load_environment_world(env, changes)`, without the capabilities that wrappers may have invalidated."""
    world = load_environment_world(env, changes)
    layers = list_wrappers(env)
    if not layers or not isinstance(env.unwrapped, WorldEnv) or isinstance(world, GymWorld):
        return world

    active_layers = [layer for layer in layers if not _is_passive(layer)]
    changes_observations = any(isinstance(layer, gymnasium.ObservationWrapper) for layer in active_layers)
    changes_action_space = env.action_space != env.unwrapped.action_space
    if changes_observations or changes_action_space or (active_layers and not world.is_tabular):
        return describe_environment_instance(env, validate_settings(WorldSettings, changes))

    world = copy.copy(world)
    world.episode_limit = min(filter(None, [world.episode_limit, get_time_limit(env)]), default=0)
    if active_layers:
        # States are still the map's cells, so its rooms and marks remain subgoals. Dynamics and rewards are learned.
        world.is_external, world.compiled_step = True, None
        world.settings = world.settings.model_copy(update={"goal_reward": None})
    return world


def _is_passive(layer: gymnasium.Wrapper[Any, Any, Any, Any]) -> bool:
    """Return whether `layer` is known to pass each step through. A subclass that overrides `step` may not."""
    step = type(layer).step
    is_known = any(step is wrapper.step for wrapper in (gymnasium.Wrapper, *_PASSIVE_WRAPPERS))
    return is_known or step.__module__ in _PASSIVE_MODULES
