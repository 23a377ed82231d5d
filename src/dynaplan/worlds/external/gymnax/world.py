"""A JAX environment with gymnax's interface as a world."""

import dataclasses
import uuid
from typing import Any, Literal

from dynaplan.core.errors import InputError
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.external.factory import make_raw_environment
from dynaplan.worlds.external.gym_world import GymWorld
from dynaplan.worlds.external.gymnax.dynamics import GymnaxDynamics
from dynaplan.worlds.external.gymnax.environment import GymnaxEnvironment
from dynaplan.worlds.external.validation import CheckedEnvironment

MAX_CACHED_DYNAMICS = 16
_dynamics_by_world: dict[uuid.UUID, GymnaxDynamics] = {}
"""JAX caches compiled code by the identity of the dynamics, so all runs in a process share one instance."""


class GymnaxWorld(GymWorld):
    """Runs in the compiled JAX loop if observations are vectors, with no `state` function, mask, goal or repeat.

    Otherwise it runs in the Python driver, like any Gymnasium environment.
    """

    def __init__(self, name: str, settings: WorldSettings, environment: GymnaxEnvironment, observation: Any) -> None:
        super().__init__(name, settings, environment, observation)
        self._cache_key = uuid.uuid4()
        self._cache_dynamics(environment.gymnax_dynamics)
        self.episode_limit = environment.gymnax_dynamics.episode_limit or self.episode_limit
        if not environment.gymnax_dynamics.is_standard:
            self.key_material = "resets and time limits found by trial"
        if settings.reset_options:
            raise InputError(f"world.reset_options would be ignored: the reset of {name} takes no options. Remove it.")
        first_action = self.get_environment_actions()[0]
        has_masks = "action_mask" in environment.step(first_action)[4] or "action_mask" in _list_dict_keys(observation)
        self.spaces = dataclasses.replace(self.spaces, has_masks=has_masks)

    @property
    def compiled_step(self) -> Literal["jax"] | None:  # type: ignore[override]
        needs_python = self.settings.state or self.spaces.has_masks or self.goals or self.action_repeat > 1
        return None if needs_python or self.is_tabular else "jax"

    def _make_checked_environment(self, render_mode: str | None = None) -> CheckedEnvironment:
        return CheckedEnvironment(GymnaxEnvironment(self.get_jax_dynamics()), self)

    def _extend_internal_limit(self, episode_limit: int) -> None:
        """Do nothing, because `GymnaxDynamics` has already applied `episode_limit`."""

    def get_jax_dynamics(self) -> GymnaxDynamics:
        if self._cache_key not in _dynamics_by_world:
            with GlobalGenerators(0):  # the seed of `build_external_world`, so that all processes agree
                self._cache_dynamics(make_raw_environment(self.settings).gymnax_dynamics)
        return _dynamics_by_world[self._cache_key]

    def _cache_dynamics(self, dynamics: GymnaxDynamics) -> None:
        if len(_dynamics_by_world) >= MAX_CACHED_DYNAMICS:
            _dynamics_by_world.clear()
        _dynamics_by_world[self._cache_key] = dynamics


def _list_dict_keys(observation: Any) -> list[str]:
    return list(observation) if isinstance(observation, dict) else []
