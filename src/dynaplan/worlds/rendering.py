"""Raster images of worlds, for `render`, `watch` and the report."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.worlds.finite.mdp import FLOOR, HOLE, MARK, WALL, Mdp
from dynaplan.worlds.pinball.board import Board
from dynaplan.worlds.schedule import compute_period

WALL_COLOUR, GOAL_COLOUR, START_COLOUR, AGENT_COLOUR = "#55595f", "#009e73", "#e69f00", "#0072b2"
_CELL_COLOURS = {FLOOR: "#ffffff", WALL: WALL_COLOUR, HOLE: "#d55e00", MARK: "#d9ecf8"}
PENALTY_COLOUR, BONUS_COLOUR = "#f5cbb0", "#a9e2d0"
IMAGE_SIZE = 480
MIN_MARKED_START_LIMIT = 8


def select_marked_starts(mdp: Mdp) -> IntArray:
    """Return the start states to highlight: none if they cover most of the map, since they would hide it."""
    covers_map = len(mdp.start_states) > max(MIN_MARKED_START_LIMIT, mdp.is_open.sum() / 2)
    return mdp.start_states[:0] if covers_map else mdp.start_states


def compute_cell_colours(mdp: Mdp, layout: int = 0) -> IntArray:
    """Return the RGB colours of wall layout `layout`: uint8, of shape (row, column, 3)."""
    palette = np.array([ImageColor.getrgb(_CELL_COLOURS[kind]) for kind in sorted(_CELL_COLOURS)], np.uint8)
    colours = palette[mdp.cells[layout].ravel()]
    extra_rewards = _compute_extra_rewards(mdp, layout) * (mdp.cells[layout].ravel() == FLOOR)
    colours[extra_rewards < 0], colours[extra_rewards > 0] = (
        ImageColor.getrgb(PENALTY_COLOUR),
        ImageColor.getrgb(BONUS_COLOUR),
    )
    colours[select_marked_starts(mdp)] = ImageColor.getrgb(START_COLOUR)
    colours[mdp.goal_states] = ImageColor.getrgb(GOAL_COLOUR)
    return np.reshape(colours, (*mdp.cells.shape[1:], 3))


def _compute_extra_rewards(mdp: Mdp, layout: int) -> FloatArray:
    """Return the reward for entering each cell, minus the median reward of wall layout `layout`."""
    pair_count = mdp.state_count * mdp.action_count
    offsets = mdp.outcome_offsets[layout * pair_count :][: pair_count + 1]
    outcomes = mdp.outcomes[offsets[0] : offsets[-1]]
    is_entry = outcomes["next_state"] != np.repeat(np.arange(pair_count) // mdp.action_count, np.diff(offsets))
    extra_rewards = np.zeros(mdp.state_count)
    extra_rewards[outcomes["next_state"][is_entry]] = outcomes["reward"][is_entry] - np.median(outcomes["reward"])
    return extra_rewards


def render_map(mdp: Mdp, state: int, step_count: int) -> Image.Image:
    """Draw the map as it is `step_count` steps after the random phase, with the agent at `state`."""
    row_count, column_count = mdp.cells.shape[1:]
    scale = max(1, IMAGE_SIZE // max(row_count, column_count))
    colours = compute_cell_colours(mdp, int(np.searchsorted(mdp.layout_change_steps, step_count, side="right")))
    image = Image.fromarray(colours).resize((column_count * scale, row_count * scale), Image.Resampling.NEAREST)
    centre = (np.array(divmod(state, column_count))[::-1] + 0.5) * scale
    ImageDraw.Draw(image).circle(tuple(centre), max(2, 0.35 * scale), AGENT_COLOUR)
    return image


def render_board(board: Board, state: Iterable[float], episode_count: int, step_count: int) -> Image.Image:
    """Draw the board with the ball at `state`, and the goals at their positions for the given schedule time."""
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), "white")
    canvas = ImageDraw.Draw(image)
    for vertices in board.get_polygons():
        canvas.polygon((vertices * IMAGE_SIZE).ravel().tolist(), WALL_COLOUR)
    for goal, positions in enumerate(board.goal_positions):
        position = positions[
            compute_period(board.schedule, goal, episode_count, step_count) % board.position_count[goal]
        ]
        canvas.circle(tuple(position * IMAGE_SIZE), board.goal_radius[goal] * IMAGE_SIZE, GOAL_COLOUR)
    canvas.circle(tuple(np.array(state)[:2] * IMAGE_SIZE), board.ball_radius * IMAGE_SIZE, AGENT_COLOUR)
    return image
