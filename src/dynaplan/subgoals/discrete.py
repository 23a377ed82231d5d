"""Predefined subgoals of a tabular world: goals, listed states, marks, or doorways between rooms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray
from dynaplan.core.errors import InputError
from dynaplan.settings.options import OptionSettings
from dynaplan.user_code.references import resolve_reference
from dynaplan.worlds.external.observations import make_hashable
from dynaplan.worlds.finite.grid import compute_neighbours, convert_open_cell_to_state
from dynaplan.worlds.finite.mdp import MARK, WALL, Mdp
from dynaplan.worlds.state_indexer import StateIndexer
from dynaplan.worlds.world import World

ANY_ROOM, DOORWAY = -1, -2
"""Special room labels: no particular room, and a doorway. The labels of rooms are positive."""
MIN_ROOM_SIZE = 4


class Subgoal(NamedTuple):
    name: str
    states: Sequence[int]
    room: int = ANY_ROOM
    """The option starts only in this room and its doorways, and terminates on leaving it."""


def validate_option_settings(world: World, settings: OptionSettings) -> None:
    """Raise InputError if `settings` is invalid for `world`."""
    if settings.dynamics == "given" and world.mdp is None:
        raise InputError(f"options.dynamics is 'given', but the dynamics of {world.name} are unknown. Use 'learned'.")
    if settings.is_user_defined and not callable(items := resolve_reference(settings.source, "options.source")):
        parse_subgoals([item for item in items if not hasattr(item, "policy")], world, StateIndexer(world))
    get_predefined_subgoals(world, settings, StateIndexer(world))


def get_predefined_subgoals(world: World, settings: OptionSettings, indexer: StateIndexer) -> list[Subgoal]:
    """Return the subgoals of `settings.source` that need no experience. A discovery method has none."""
    if settings.source == "subgoals":
        return parse_subgoals(settings.subgoals, world, indexer)
    if settings.source not in ("goals", "marks", "rooms"):
        return []
    if (grid := world.cell_layout) is None:
        raise InputError(
            f"options.source '{settings.source}' needs a map. List subgoals, or discover them with 'eigen'."
        )
    if settings.source == "goals":
        return [Subgoal(f"to G{number}", [goal]) for number, goal in enumerate(grid.goal_states, start=1)]
    if settings.source == "marks":
        subgoals = parse_subgoals(np.argwhere(grid.cells[0] == MARK).tolist(), world, indexer)
    else:
        subgoals = find_doorway_subgoals(grid)
    if not subgoals:
        raise InputError(f"options.source is '{settings.source}', but the map has none. List subgoals, or use 'eigen'.")
    return subgoals


def parse_subgoals(items: Sequence[Any], world: World, indexer: StateIndexer) -> list[Subgoal]:
    """Convert cells, observations and predicates to subgoals. A predicate is evaluated on the states in `indexer`."""
    subgoals = []
    for subgoal in items:
        if callable(subgoal) or (isinstance(subgoal, str) and ":" in subgoal):
            predicate = resolve_reference(subgoal, "options.subgoals")
            states = [state for state, observation in enumerate(indexer.observations) if predicate(observation)]
            subgoals.append(Subgoal(f"to {getattr(predicate, '__name__', 'a predicate')}", states))
        elif grid := world.cell_layout:
            if not np.ndim(subgoal) and subgoal in indexer.observations:
                subgoal = divmod(subgoal, grid.cells.shape[2])
            if not (
                isinstance(subgoal, list | tuple | np.ndarray)
                and all(isinstance(coordinate, int | np.integer) for coordinate in subgoal)
            ):
                raise InputError(f"options.subgoals: {subgoal!r} is not a cell. Give [row, column].")
            state = convert_open_cell_to_state(grid.cells.min(axis=0), list(subgoal), "options.subgoals:")
            subgoals.append(Subgoal(f"to ({subgoal[0]}, {subgoal[1]})", [state]))
        else:
            try:
                subgoals.append(
                    Subgoal(f"to {make_hashable(subgoal)}", [indexer.get_key_index(make_hashable(subgoal))])
                )
            except (ValueError, TypeError):
                raise InputError(f"options.subgoals: {subgoal!r} is not an observation of {world.name}.") from None
    return subgoals


def label_rooms(mdp: Mdp) -> IntArray:
    """Return each state's room label: DOORWAY for a one-cell gap in a wall, and ANY_ROOM in walls and small rooms."""
    from scipy import ndimage

    is_open = np.pad(mdp.cells[0] != WALL, 1)
    above, below, left, right = is_open[:-2, 1:-1], is_open[2:, 1:-1], is_open[1:-1, :-2], is_open[1:-1, 2:]
    is_doorway = is_open[1:-1, 1:-1] & (above == below) & (left == right) & (above != left)
    labels, _ = ndimage.label(is_open[1:-1, 1:-1] & ~is_doorway)
    is_room = (np.bincount(labels.ravel())[labels] >= MIN_ROOM_SIZE) & (labels > 0)
    return np.where(is_doorway, DOORWAY, np.where(is_room, labels, ANY_ROOM)).ravel()


def find_doorway_subgoals(mdp: Mdp) -> list[Subgoal]:
    """Return one subgoal for each pair of a room and an adjacent doorway."""
    room_labels, neighbours, column_count = label_rooms(mdp), compute_neighbours(mdp.cells[0]), mdp.cells.shape[2]
    pairs = {
        (int(room), int(doorway))
        for doorway in np.flatnonzero(room_labels == DOORWAY)
        for room in room_labels[neighbours[doorway]]
        if room > 0
    }
    return [
        Subgoal(f"room {room} to {divmod(doorway, column_count)}", [doorway], room) for room, doorway in sorted(pairs)
    ]
