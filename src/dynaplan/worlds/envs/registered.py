"""The Gymnasium environments that `import dynaplan` registers."""

from typing import Any

from dynaplan.core.errors import InputError
from dynaplan.worlds.finite.world import FiniteEnv
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.pinball.world import BoardEnv, PinballWorld
from dynaplan.worlds.world import World


class GridWorldEnv(FiniteEnv):
    """A grid world. An observation is `row * column_count + column`; the actions are up, down, left and right.

    `map` is the name of a shipped world or the path of a file. `settings` are keys of the `[world]` table.
    """

    def __init__(
        self,
        map: Any = None,
        render_mode: str | None = None,
        random_episodes: int = 0,
        random_steps: int = 0,
        **settings: Any,
    ) -> None:
        world = _load_source(map or "four-rooms", settings)
        if world.compiled_step != "numba":
            raise InputError(f"{map} is not a map. For a board, use dynaplan/PinBall-v0.")
        super().__init__(world, random_episodes, random_steps, render_mode)


class PinBallEnv(BoardEnv):
    """PinBall. An observation is (x, y, vx, vy); the actions are thrust towards +x, +y, −x and −y, and no thrust.

    `board` is the name of a shipped world or the path of a `.cfg` file. `settings` are keys of the `[world]` table.
    """

    def __init__(
        self,
        board: Any = None,
        render_mode: str | None = None,
        random_episodes: int = 0,
        random_steps: int = 0,
        **settings: Any,
    ) -> None:
        world = _load_source(board or "pinball", settings)
        if not isinstance(world, PinballWorld):
            raise InputError(f"{board} is not a board. For a map, use dynaplan/GridWorld-v0.")
        super().__init__(world, random_episodes, random_steps, render_mode)


def _load_source(source: Any, settings: dict[str, Any]) -> World:
    return load_world(settings if "layout" in settings else {"source": source} | settings)
