"""A generated PinBall board: a maze of square cells with thin walls."""

from typing import Annotated

import numpy as np
from pydantic import Field

from dynaplan.core.arrays import BoolArray
from dynaplan.settings.base import NonNegativeInt, Settings

BALL_RADIUS, WALL_THICKNESS, TARGET_RADIUS = 0.15, 0.12, 0.3
"""Fractions of the side length of a cell."""


class MazeSettings(Settings):
    size: Annotated[int, Field(ge=2, le=64)] = 10
    """The number of cells along each side. A larger maze would exceed `MAX_EDGE_COUNT`."""
    seed: NonNegativeInt = 0


def generate_maze_layout(settings: MazeSettings) -> str:
    """Return the text of a board with `size` × `size` cells, and exactly one path between any two of them.

    The ball starts in one corner, and the target lies in the opposite corner.
    """
    size = settings.size
    open_rightwards, open_upwards = _sample_passages(size, np.random.default_rng(settings.seed))
    cell_size = 1 / size
    lines = [
        f"ball {BALL_RADIUS * cell_size:.6f}",
        f"start {cell_size / 2:.6f} {1 - cell_size / 2:.6f}",
        f"target {1 - cell_size / 2:.6f} {cell_size / 2:.6f} {TARGET_RADIUS * cell_size:.6f}",
    ]
    half_wall = WALL_THICKNESS * cell_size / 2
    for line_index in range(size + 1):
        is_border = line_index in (0, size)
        offset = line_index * cell_size
        for start, end in _find_wall_runs(np.ones(size, bool) if is_border else ~open_rightwards[line_index - 1]):
            lines.append(
                _format_rectangle(
                    offset - half_wall, start * cell_size - half_wall, offset + half_wall, end * cell_size + half_wall
                )
            )
        for start, end in _find_wall_runs(np.ones(size, bool) if is_border else ~open_upwards[:, line_index - 1]):
            lines.append(
                _format_rectangle(
                    start * cell_size - half_wall, offset - half_wall, end * cell_size + half_wall, offset + half_wall
                )
            )
    return "\n".join(lines) + "\n"


def _sample_passages(size: int, generator: np.random.Generator) -> tuple[BoolArray, BoolArray]:
    """Sample a spanning tree of the cells.

    Returns the masks of passages towards +x, of shape (size − 1, size), and towards +y, of shape (size, size − 1).
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    cells = np.arange(size * size).reshape(size, size)
    origins = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
    targets = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
    weights = 1 + generator.random(len(origins))
    tree = minimum_spanning_tree(coo_array((weights, (origins, targets)), shape=(cells.size, cells.size))).tocsr()
    is_open = (tree + tree.T)[origins, targets] > 0
    rightwards, upwards = np.split(is_open, 2)
    return rightwards.reshape(size - 1, size), upwards.reshape(size, size - 1)


def _find_wall_runs(is_wall: BoolArray) -> list[list[int]]:
    """Return [start, end) of each maximal run in `is_wall`. The ball would catch on the joints of shorter pieces."""
    changes = np.flatnonzero(np.diff(is_wall, prepend=False, append=False))
    runs: list[list[int]] = changes.reshape(-1, 2).tolist()
    return runs


def _format_rectangle(left: float, bottom: float, right: float, top: float) -> str:
    corners = [left, bottom, right, bottom, right, top, left, top]
    return "polygon " + " ".join(f"{coordinate:.6f}" for coordinate in corners)
