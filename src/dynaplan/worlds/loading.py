"""Resolution of a `[world]` table to a `World`."""

import copy
import functools
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.settings.base import normalize_key, read_text, validate_settings
from dynaplan.settings.experiment import read_shipped_files
from dynaplan.settings.world import WorldSettings
from dynaplan.user_code.modules import set_import_directories
from dynaplan.user_code.references import record_world_files, resolve_reference
from dynaplan.worlds.discount import set_continuing_gamma
from dynaplan.worlds.envs.base import WorldEnv
from dynaplan.worlds.external.building import build_external_world
from dynaplan.worlds.external.factory import has_gymnax_interface
from dynaplan.worlds.external.gym_world import describe_environment_instance
from dynaplan.worlds.external.toy_text import is_toy_text
from dynaplan.worlds.finite.arrays import FiniteMDP
from dynaplan.worlds.finite.generated.hanoi import HanoiSettings, build_hanoi
from dynaplan.worlds.finite.generated.many_rooms import RoomSettings, generate_rooms_layout
from dynaplan.worlds.finite.grid import build_grid
from dynaplan.worlds.finite.world import FiniteWorld
from dynaplan.worlds.pinball.board import build_board, is_board_layout
from dynaplan.worlds.pinball.maze import MazeSettings, generate_maze_layout
from dynaplan.worlds.pinball.world import PinballWorld
from dynaplan.worlds.proving.world import build_generated_world
from dynaplan.worlds.world import World

_COMMON_SETTINGS = {"source", "gamma", "episode_limit"}
_LAYOUT_SETTINGS = _COMMON_SETTINGS | {"layout", "limit_random_episodes", "start", "goals", "only_listed_goals"}
_ENVIRONMENT_SETTINGS = {"kwargs", "state", "position", "reset_options", "goal_convention", "actions", "action_repeat"}
_SETTINGS_BY_KIND = {
    "a map": set(WorldSettings.model_fields) - _ENVIRONMENT_SETTINGS,
    "a board": _LAYOUT_SETTINGS | {"goal_pays", "goal_reward", "position"},
    "a Gymnasium environment": _COMMON_SETTINGS | _ENVIRONMENT_SETTINGS,
    "a toy-text environment": _COMMON_SETTINGS | {"kwargs", "state", "goal_convention"},
    "a FiniteMDP": _COMMON_SETTINGS,
    "a puzzle": _COMMON_SETTINGS | {"kwargs", "slip", "move_reward", "goal_reward"},
    "a generated MDP": _COMMON_SETTINGS | {"kwargs"},
}
_KINDS_WITH_TASKS = ("a map", "a board", "a FiniteMDP", "a puzzle", "a generated MDP", "a toy-text environment")


@functools.cache
def read_shipped_worlds() -> dict[str, dict[str, Any]]:
    """Return the tables of each shipped world, by name. The proving-ground worlds share one file."""
    standalone_worlds = {name: tomllib.loads(text) for name, text in read_shipped_files("worlds/shipped").items()}
    return standalone_worlds | tomllib.loads(read_shipped_files("worlds/proving")["worlds"])


def load_world(table: Mapping[str, Any], base_directory: Path | None = None, needs_task: bool = True) -> World:
    """Build the world of the `[world]` table `table`. Paths and modules are resolved from `base_directory`.

    If `needs_task` is False, a map needs no start and its goals become floor cells, and the Tower of Hanoi has no goal.
    """
    base_directory = base_directory or Path.cwd()
    user_settings = validate_settings(WorldSettings, table, "world")
    source, settings, defaults = user_settings.source, user_settings, {}
    if (source is None) == (user_settings.layout is None):
        raise InputError("world needs exactly one of source and layout. 'dynaplan list' shows the shipped worlds.")
    name = str(source) if isinstance(source, str | Path) else getattr(source, "__name__", "the world")
    if isinstance(source, str) and source.strip().lower() in read_shipped_worlds():
        name = source.strip().lower()
        defaults = read_shipped_worlds()[name]
        if name == "many-rooms":
            settings = _apply_rooms_layout(user_settings)
        elif name == "pinball-maze":
            settings = _apply_maze_layout(user_settings, defaults["world"]["gamma"])
        elif name == "hanoi":
            settings = user_settings.model_copy(update={"source": name})
        else:
            settings = _merge_shipped_settings(user_settings, table, defaults.get("world", {}))
    elif isinstance(source, str | Path) and (base_directory / Path(source).expanduser()).is_file():
        settings = user_settings.model_copy(
            update={"layout": read_text(base_directory / Path(source).expanduser()), "source": None}
        )
    elif isinstance(source, str | Path):
        _check_gymnasium_id(str(source), base_directory)
        source = _resolve_finite_mdp(str(source), base_directory) or source
        settings = user_settings.model_copy(update={"source": source})
    elif not (source is None or callable(source) or isinstance(source, FiniteMDP)):
        raise InputError(
            f"world.source cannot be a {type(source).__name__}. Give a name, a path, a FiniteMDP, or a function "
            "that makes an environment, such as lambda: gymnasium.make(...)."
        )

    if settings.layout is not None:
        kind = "a board" if is_board_layout(settings.layout) or ".cfg" in name.lower() else "a map"
    elif name == "hanoi" and defaults:
        kind = "a puzzle"
    elif "generator" in defaults:
        kind = "a generated MDP"
    elif is_toy_text(settings):
        kind = "a toy-text environment"
    else:
        kind = "a FiniteMDP" if isinstance(source, FiniteMDP) else "a Gymnasium environment"
    applicable_keys = _SETTINGS_BY_KIND[kind] | ({"kwargs"} if name in ("many-rooms", "pinball-maze") else set())
    if settings.tasks and kind in _KINDS_WITH_TASKS:
        settings, needs_task = _remove_builtin_goals(settings, user_settings, kind), False
        applicable_keys |= {"tasks", "goal_reward"}
    elif not needs_task:
        applicable_keys |= {"goal_reward"}  # the reward at each goal passed to a planner
    if user_settings.goal_convention == "none":
        applicable_keys |= {"goal_convention"}  # any world can be without one
    for key in sorted(user_settings.model_fields_set - applicable_keys):
        raise InputError(f"world.{key} would be ignored: {name} is {kind}. Remove it.")
    world: World
    if settings.layout is not None:
        world = build_layout_world(name, settings, is_board=kind == "a board", needs_task=needs_task)
    elif kind == "a puzzle":
        hanoi_settings = validate_settings(HanoiSettings, settings.kwargs, "world.kwargs")
        world = FiniteWorld(name, settings, build_hanoi(hanoi_settings, settings, needs_task))
    elif "generator" in defaults:
        world = build_generated_world(name, defaults["generator"], settings.model_copy(update={"source": name}))
    elif isinstance(source, FiniteMDP):
        world = FiniteWorld(name, settings, source.build_mdp(settings))
    else:
        with record_world_files([settings.source, settings.kwargs, settings.state], base_directory) as data_files:
            world = build_external_world(settings, name)
        world.data_files = data_files
    if needs_task:
        set_continuing_gamma(world)
    world.shipped_defaults = defaults
    if world.task_space and defaults.get("options", {}).get("source", "goals") != "goals":
        world.option_defaults = {}  # shipped options remain valid with tasks, unless their source is "goals"
    return world


def load_environment_world(env: Any, changes: dict[str, Any]) -> World:
    """Return the world of `env`, an environment instance or any valid `source`, with the settings in `changes`."""
    if has_gymnax_interface(env):
        return load_world({"source": lambda: env} | changes)
    if not isinstance(env, gymnasium.Env):
        return load_world({"source": env} | changes)
    base_env = env.unwrapped
    if (
        isinstance(base_env, WorldEnv)
        and env.observation_space is base_env.observation_space
        and not {"state", "actions", "action_repeat"} & changes.keys()
    ):
        world = copy.copy(base_env.source_world)
        world.gamma = validate_settings(WorldSettings, changes).gamma or world.gamma
        return world
    return describe_environment_instance(env, validate_settings(WorldSettings, changes))


def build_layout_world(name: str, settings: WorldSettings, is_board: bool = False, needs_task: bool = True) -> World:
    """Build the map or board in `settings.layout`. No user code is executed."""
    assert settings.layout is not None
    if is_board or is_board_layout(settings.layout):
        return PinballWorld(name, settings, build_board(settings.layout, name, settings))
    return FiniteWorld(name, settings, build_grid(settings.layout, name, settings, needs_task and not settings.tasks))


def _remove_builtin_goals(settings: WorldSettings, user_settings: WorldSettings, kind: str) -> WorldSettings:
    """Return `settings` without a shipped world's goals. Raise `InputError` if `user_settings` configures goals."""
    overrides: dict[str, Any] = {"goals": [], "only_listed_goals": False, "limit_random_episodes": True}
    if kind != "a board":
        overrides["goal_pays"] = None
    if user_settings.tasks and user_settings.tasks.starts is not None:
        overrides["start"] = None
    for key, neutral_value in overrides.items():
        if getattr(user_settings, key) not in (neutral_value, "on-entry"):
            raise InputError(f"world.{key} would be ignored: world.tasks sets the starts and goals. Remove it.")
    if kind == "a board" and settings.tasks and settings.goal_convention != "none":
        overrides["goal_convention"] = "announced-goal" if settings.tasks.announced else "none"
    return settings.model_copy(update=overrides)


def _apply_rooms_layout(user_settings: WorldSettings) -> WorldSettings:
    layout = generate_rooms_layout(validate_settings(RoomSettings, user_settings.kwargs, "world.kwargs"))
    return user_settings.model_copy(update={"layout": layout, "source": None, "kwargs": {}})


def _apply_maze_layout(user_settings: WorldSettings, gamma: float) -> WorldSettings:
    layout = generate_maze_layout(validate_settings(MazeSettings, user_settings.kwargs, "world.kwargs"))
    return user_settings.model_copy(
        update={"layout": layout, "source": None, "kwargs": {}, "gamma": user_settings.gamma or gamma}
    )


def _resolve_finite_mdp(source: str, directory: Path) -> FiniteMDP | None:
    """Return the `FiniteMDP` that `source` references as `module:name`, or None if it references something else."""
    module, separator, name = source.partition(":")
    if not separator or not name.isidentifier():
        return None
    set_import_directories(directory)
    member = getattr(resolve_reference(f"{module}:", "world.source"), name, None)
    return member if isinstance(member, FiniteMDP) else None


def _merge_shipped_settings(
    user_settings: WorldSettings, table: Mapping[str, Any], shipped_table: dict[str, Any]
) -> WorldSettings:
    """Return `shipped_table` overridden by `table`. A map's goals are appended to, and `kwargs` are merged."""
    merged = shipped_table | {normalize_key(key): value for key, value in table.items()} | {"source": None}
    if "layout" not in shipped_table:
        merged["kwargs"] = shipped_table.get("kwargs", {}) | user_settings.kwargs
    elif not user_settings.only_listed_goals and not is_board_layout(shipped_table["layout"]):
        merged["goals"] = [*shipped_table.get("goals", []), *user_settings.goals]
    return validate_settings(WorldSettings, merged, "world")


def _check_gymnasium_id(source: str, directory: Path) -> None:
    """Raise `InputError` with suggestions, unless `source` is a registered id or has the form `module:name`."""
    if source in gymnasium.registry or re.fullmatch(r"[\w.]+:[\w./-]+", source):
        return
    sibling_paths = [
        str(Path(source).with_name(file.name)) for file in (directory / source).parent.glob("*.*") if Path(source).name
    ]
    hint = format_suggestion(source, [*read_shipped_worlds(), *gymnasium.registry, *sibling_paths])
    hint = hint if hint.startswith("Did") else "'dynaplan list' shows the shipped worlds."
    raise InputError(f"world.source '{source}' is not a shipped world, a file or a Gymnasium id. {hint}")
