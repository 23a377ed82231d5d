"""Construction of the environment that `world.source` references, without validation."""

from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from dynaplan.core.signatures import get_signature
from dynaplan.settings.world import WorldSettings
from dynaplan.user_code.references import resolve_reference


def make_raw_environment(settings: WorldSettings, render_mode: str | None = None) -> Any:
    """Return a new environment. `settings.episode_limit`, if set, overrides the limit of every `TimeLimit` wrapper."""
    source = _resolve_source(settings.source)
    environment = _instantiate_source(source, settings.kwargs)
    if has_gymnax_interface(environment):
        from dynaplan.worlds.external.gymnax.environment import GymnaxEnvironment, build_gymnax_dynamics  # loads JAX

        return GymnaxEnvironment(build_gymnax_dynamics(environment, settings.episode_limit))
    if render_mode in getattr(environment, "metadata", {}).get("render_modes", ()):
        if isinstance(source, str) or "render_mode" in get_signature(source).parameters:
            environment.close()
            environment = _instantiate_source(source, settings.kwargs | {"render_mode": render_mode})
        else:
            environment.unwrapped.render_mode = render_mode
    if settings.episode_limit:
        for layer in _list_time_limit_wrappers(environment):
            layer._max_episode_steps = settings.episode_limit
    return environment


def has_gymnax_interface(candidate: Any) -> bool:
    """Return whether `candidate` is a gymnax environment, whose spaces are methods, or a pair of one and its params."""
    environment = candidate[0] if isinstance(candidate, tuple | list) and len(candidate) == 2 else candidate
    return not isinstance(environment, type) and callable(getattr(environment, "action_space", None))


def get_time_limit(environment: Any) -> int | None:
    """Return the shortest limit, in steps, among the `TimeLimit` wrappers of `environment`, or None."""
    return min((layer._max_episode_steps for layer in _list_time_limit_wrappers(environment)), default=None)


def list_wrappers(environment: Any) -> list[Any]:
    """Return the wrappers of `environment`, outermost first."""
    return [environment, *list_wrappers(environment.env)] if isinstance(environment, gymnasium.Wrapper) else []


def unwrap_environment(environment: Any) -> Any:
    return getattr(environment, "unwrapped", environment)


def _list_time_limit_wrappers(environment: Any) -> list[TimeLimit[Any, Any]]:
    return [layer for layer in list_wrappers(environment) if isinstance(layer, TimeLimit)]


def _resolve_source(source: Any) -> Any:
    """Resolve `module:name` to a factory if `module` defines `name`. Otherwise it is an id that `module` registers."""
    if isinstance(source, str) and ":" in source:
        module, _, name = source.partition(":")
        return getattr(resolve_reference(f"{module}:", "world.source"), name, source)
    return source


def _instantiate_source(source: Any, kwargs: dict[str, Any]) -> Any:
    return gymnasium.make(source, **kwargs) if isinstance(source, str) else source(**kwargs)
