"""Construction of the world of a user's Gymnasium or gymnax environment."""

from typing import Any

from dynaplan.core.errors import InputError
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.external.factory import make_raw_environment
from dynaplan.worlds.external.gym_world import GymWorld
from dynaplan.worlds.external.toy_text import ToyTextWorld, is_toy_text
from dynaplan.worlds.external.validation import CheckedEnvironment, reset_environment


def build_external_world(settings: WorldSettings, name: str) -> GymWorld:
    """Construct and probe the environment that `settings.source` references. Messages call it `name`."""
    try:
        with GlobalGenerators(0):
            environment = make_raw_environment(settings)
            observation, info = reset_environment(environment, name, 0, next(iter(settings.reset_options or ()), None))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name} cannot be started ({type(error).__name__}: {error}). Check world.source and world.kwargs."
        ) from error
    world = _select_world_class(settings, environment)(name, settings, environment, observation)
    CheckedEnvironment(environment, world).close()  # some environments allow only one open instance
    try:
        world.infer_goals_and_repeat(observation, info)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} fails in its trial steps ({type(error).__name__}: {error}).") from error
    try:
        world.probe_environment(environment)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # runs will raise it too, and be reported as failed
        world.no_mdp_reason = f"a trial step raised {type(error).__name__}: {error}"
    return world


def _select_world_class(settings: WorldSettings, environment: Any) -> type[GymWorld]:
    if is_toy_text(settings):
        return ToyTextWorld
    if not hasattr(environment, "gymnax_dynamics"):
        return GymWorld
    from dynaplan.worlds.external.gymnax.world import GymnaxWorld  # loads JAX

    return GymnaxWorld
