"""A generated map: a square grid of rooms, with a door in most interior walls."""

from typing import Annotated

import numpy as np
from pydantic import Field

from dynaplan.core.arrays import IntArray
from dynaplan.settings.base import NonNegativeInt, PositiveInt, Probability, Settings
from dynaplan.worlds.finite.map_files.dialects import check_map_size


class RoomSettings(Settings):
    rooms: PositiveInt = 4
    """The number of rooms along each side. 110 gives a million open cells."""
    room_size: Annotated[int, Field(ge=2)] = 9
    """The number of cells along each side of a room."""
    shut: Probability = 0.2
    """The fraction of doors that are closed, as far as every room stays reachable."""
    seed: NonNegativeInt = 0
    """The seed of the door positions, and of which doors are closed."""


def generate_rooms_layout(settings: RoomSettings) -> str:
    """Return the text of the map, with the start and the goal in opposite corners."""
    stride = settings.room_size + 1
    side_length = settings.rooms * stride + 1
    check_map_size(side_length, side_length, "many-rooms")
    cells = np.full((side_length, side_length), b".")
    cells[::stride] = cells[:, ::stride] = b"#"

    generator = np.random.default_rng(settings.seed)
    first_rooms, second_rooms = _sample_open_doors(settings, generator)
    row, column = np.divmod(second_rooms, settings.rooms)
    door_offset = generator.integers(1, stride, len(first_rooms))
    is_vertical = second_rooms - first_rooms == settings.rooms
    cells[row * stride + door_offset * ~is_vertical, column * stride + door_offset * is_vertical] = b"."

    cells[1, 1], cells[-2, -2] = b"S", b"G"
    return b"\n".join(line.tobytes() for line in cells).decode()


def _sample_open_doors(settings: RoomSettings, generator: np.random.Generator) -> tuple[IntArray, IntArray]:
    """Return the row-major indices of the two rooms of each open door. A random spanning tree always stays open."""
    from scipy import sparse
    from scipy.sparse import csgraph

    rooms = np.arange(settings.rooms**2, dtype=np.int32).reshape(settings.rooms, -1)
    first_rooms = np.concatenate([rooms[:, :-1].ravel(), rooms[:-1].ravel()])
    second_rooms = np.concatenate([rooms[:, 1:].ravel(), rooms[1:].ravel()])
    ranks = 1.0 + generator.permutation(len(first_rooms))
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_array((ranks, (first_rooms, second_rooms)), shape=(rooms.size, rooms.size))
    )

    non_tree_doors = np.flatnonzero(~np.isin(ranks, tree.data))
    closed_doors = generator.permutation(non_tree_doors)[: round(settings.shut * len(first_rooms))]
    return np.delete(first_rooms, closed_doors), np.delete(second_rooms, closed_doors)
