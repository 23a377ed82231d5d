"""PinBall boards: parsing of the `.cfg` format of Konidaris and Barto (2009), and geometric queries."""

import math
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.errors import InputError, format_suggestion
from dynaplan.settings.world import GoalSettings, WorldSettings, to_point_list
from dynaplan.worlds.schedule import GoalSchedule, build_schedule

ACTION_COUNT = 5
"""Thrust towards +x, +y, −x and −y, and no thrust."""
MAX_EDGE_COUNT = 10_000
DEFAULT_GOAL_REWARD = 10_000.0
DEFAULT_TASK_EPISODE_LIMIT = 1000
"""The default episode limit with tasks, in steps, so that one unreached goal cannot consume the whole budget."""
ZONES_PER_SIDE = 32
"""The resolution of the spatial index. Each square zone lists the edges that one step from it can touch."""
THRUST_REWARD, NO_THRUST_REWARD = -5.0, -1.0
OFF_BOARD_POSITION = (-1.0, -1.0)
"""The position of the goal in an episode that has none."""


class Board(NamedTuple):
    """The geometry and rules of a board in the unit square. It is a pytree, so JAX functions take it as an argument."""

    ball_radius: float
    start_positions: FloatArray
    """Shape (start, 2)."""
    edges: FloatArray
    """Shape (edge, 5). The columns are x₀, y₀, x₁, y₁ and the polygon index."""
    nearby_edges: FloatArray
    """The rows of `edges` near each zone, of shape (x zone, y zone, edge, 5)."""
    goal_positions: FloatArray
    """Shape (goal, period, 2). Each goal cycles through its first `position_count` positions."""
    position_count: IntArray
    goal_radius: FloatArray
    schedule: GoalSchedule
    rewards_on_entry: bool
    gamma: float
    episode_limit: int
    """In steps, or 0 for no limit."""
    limit_random_episodes: bool

    def get_polygons(self) -> list[FloatArray]:
        """Return the vertices of each polygon, of shape (vertex, 2)."""
        return [self.edges[self.edges[:, 4] == index, :2] for index in np.unique(self.edges[:, 4])]

    def is_clear(self, points: FloatArray) -> BoolArray:
        """Return whether a ball at each of `points`, of shape (point, 2), lies outside all obstacles and touches
        none."""
        chunks = np.array_split(points, 1 + len(points) * len(self.edges) // 100_000)
        return np.concatenate(
            [
                (_compute_edge_distances(chunk, self.edges).min(axis=1) > self.ball_radius) & ~self.is_blocked(chunk)
                for chunk in chunks
            ]
        )

    def is_clear_of_edges(self, points: FloatArray) -> BoolArray:
        """Return whether a ball at each of `points` touches no edge. It may still lie inside an obstacle."""
        x, y = np.clip((points * ZONES_PER_SIDE).astype(int), 0, ZONES_PER_SIDE - 1).T
        return np.asarray(_compute_edge_distances(points, self.nearby_edges[x, y]).min(axis=1) > self.ball_radius)

    def replace_goal(self, position: Any, radius: Any) -> "Board":
        """Return a copy whose single goal has the given `position` and `radius`. A radius of 0 disables the goal."""
        return self._replace(goal_positions=position.reshape(1, 1, 2), goal_radius=radius.reshape(1))

    def is_blocked(self, points: FloatArray) -> BoolArray:
        """Return whether each of `points` lies inside an obstacle or off the board, by ray casting."""
        x, y = points[:, :1], points[:, 1:]
        x0, y0, x1, y1, polygon = self.edges.T
        with np.errstate(divide="ignore", invalid="ignore"):
            is_crossed = ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        is_inside_polygon = np.logical_xor.reduceat(is_crossed, np.flatnonzero(np.diff(polygon, prepend=-1)), axis=1)
        return np.asarray(is_inside_polygon.any(axis=1) | ((points < 0) | (points > 1)).any(axis=1))


def is_board_layout(text: str) -> bool:
    return any(line.lower().split()[:1] in (["ball"], ["polygon"]) for line in text.splitlines())


def build_board(text: str, name: str, settings: WorldSettings) -> Board:
    """Parse the board in `text`, and apply `settings` to it. `name` begins error messages."""
    entries = _parse_board(text, name)
    if settings.position not in (None, [0, 1]):
        raise InputError(f"world.position cannot be {settings.position}: on a board it is [0, 1]. Remove it.")
    start_override = settings.start
    if settings.tasks and isinstance(settings.tasks.starts, list):
        start_override = [point for point in to_point_list(settings.tasks.starts) if len(point) == 2]
    for keyword, override in (
        ("ball", None),
        ("start", start_override),
        ("target", settings.goals or settings.tasks),
        ("polygon", None),
    ):
        if not entries[keyword] and not override:
            raise InputError(f"{name} has no '{keyword}' line. Add one, as in '{_EXAMPLE_LINES[keyword]}'.")
    ball_radius = float(entries["ball"][0][0])
    corners = [coordinates.reshape(-1, 2) for coordinates in entries["polygon"]]
    edges = np.vstack(
        [
            np.c_[vertices, np.roll(vertices, -1, axis=0), [index] * len(vertices)]
            for index, vertices in enumerate(corners)
        ]
    )
    edges = edges[(edges[:, :2] != edges[:, 2:4]).any(axis=1)]
    if len(edges) > MAX_EDGE_COUNT:
        raise InputError(f"{name} has {len(edges):,} edges. The limit is {MAX_EDGE_COUNT:,}.")
    goals = settings.goals or [GoalSettings(at=[target[:2].tolist()], radius=target[2]) for target in entries["target"]]
    default_radius = entries["target"][0][2] if entries["target"] else 0.04
    if settings.tasks:  # each task repositions this single goal
        goals = [GoalSettings(at=[[0, 0]], radius=default_radius)]
    max_position_count = max(len(goal.at) for goal in goals)
    board = Board(
        ball_radius=ball_radius,
        start_positions=np.array(start_override or np.concatenate(entries["start"])).reshape(-1, 2),
        edges=edges,
        nearby_edges=_index_edges_by_zone(edges, ball_radius),
        goal_positions=np.array([np.resize(goal.at, (max_position_count, 2)) for goal in goals]),
        position_count=np.array([len(goal.at) for goal in goals]),
        goal_radius=np.array([goal.radius or default_radius for goal in goals]),
        schedule=build_schedule(goals, DEFAULT_GOAL_REWARD if settings.goal_reward is None else settings.goal_reward),
        rewards_on_entry=settings.goal_pays == "on-entry",
        gamma=settings.gamma or 0.99,
        episode_limit=settings.episode_limit or (DEFAULT_TASK_EPISODE_LIMIT if settings.tasks else 0),
        limit_random_episodes=settings.limit_random_episodes,
    )
    check_unblocked(board, board.start_positions, f"{name}: the start")
    if not settings.tasks:
        check_unblocked(board, board.goal_positions.reshape(-1, 2), f"{name}: the goal")
    return board


def check_unblocked(board: Board, points: FloatArray, description: str) -> None:
    """Raise an `InputError` that begins with `description` if one of `points` is in an obstacle or off the board."""
    for x, y in points[board.is_blocked(points)]:
        raise InputError(
            f"{description} ({x:g}, {y:g}) is inside an obstacle or off the board. Move it to a free position."
        )


_EXAMPLE_LINES = {
    "ball": "ball 0.02",
    "target": "target 0.9 0.2 0.04",
    "start": "start 0.2 0.9",
    "polygon": "polygon 0.3 0.3 0.5 0.3 0.4 0.5",
}


def _parse_board(text: str, name: str) -> dict[str, list[FloatArray]]:
    """Return, for each keyword, the numbers of each of its lines."""
    entries: dict[str, list[FloatArray]] = {keyword: [] for keyword in _EXAMPLE_LINES}
    for line_number, line in enumerate(text.splitlines(), start=1):
        words = line.split("#")[0].split("//")[0].lower().split()
        if not words:
            continue
        keyword, location = words[0], f"{name}, line {line_number}"
        if keyword not in entries:
            raise InputError(
                f"{location}: '{keyword:.20}' is not part of a board. {format_suggestion(keyword, entries)}"
            )
        hint = f"Write it as in '{_EXAMPLE_LINES[keyword]}'."
        try:
            numbers = np.array([float(word) for word in words[1:]])
        except ValueError as error:
            raise InputError(f"{location}: {error}. {hint}") from None
        count = len(numbers)
        if count % 2 and keyword in ("start", "polygon"):
            raise InputError(f"{location}: {keyword} has an odd count of numbers ({count}). Give x y pairs.")
        if not {"ball": count == 1, "target": count == 3, "start": count >= 2, "polygon": count >= 6}[keyword]:
            raise InputError(f"{location}: {keyword} cannot have {count} numbers. {hint}")
        if not (np.abs(numbers - 0.5) <= 1.5).all():
            raise InputError(f"{location}: a number is far outside the board, which runs from 0 to 1. {hint}")
        if keyword in ("ball", "target") and not 0 < numbers[-1] < 0.5:
            raise InputError(f"{location}: the radius must be above 0 and below 0.5. {hint}")
        if keyword == "polygon" and len(np.unique(numbers.reshape(-1, 2), axis=0)) < 3:
            raise InputError(f"{location}: a polygon needs three different corners. {hint}")
        if keyword == "ball" and entries["ball"]:
            raise InputError(f"{location}: a second 'ball' line. Keep one.")
        entries[keyword].append(numbers)
    return entries


def _compute_edge_distances(points: FloatArray, edges: FloatArray) -> FloatArray:
    """Return distances of shape (point, edge). `edges` has shape (edge, 5), or (point, edge, 5) for per-point edges."""
    x, y = points[:, :1] - edges[..., 0], points[:, 1:] - edges[..., 1]
    edge_dx, edge_dy = edges[..., 2] - edges[..., 0], edges[..., 3] - edges[..., 1]
    fraction = ((x * edge_dx + y * edge_dy) / (edge_dx**2 + edge_dy**2)).clip(0, 1)
    return np.asarray(np.sqrt((x - fraction * edge_dx) ** 2 + (y - fraction * edge_dy) ** 2))


def _index_edges_by_zone(edges: FloatArray, ball_radius: float) -> FloatArray:
    """Return `Board.nearby_edges`. Each zone's list is padded with an edge far off the board."""
    centres = (np.indices((ZONES_PER_SIDE, ZONES_PER_SIDE)).reshape(2, -1).T + 0.5) / ZONES_PER_SIDE
    # Collisions preserve the speed, which is at most √2, so a step moves the ball at most √2 radii.
    is_nearby = (
        _compute_edge_distances(centres, edges)
        <= math.sqrt(0.5) / ZONES_PER_SIDE + (1.001 + math.sqrt(2)) * ball_radius
    )
    order = np.argsort(~is_nearby, axis=1, kind="stable")[:, : max(1, is_nearby.sum(axis=1).max())]
    zone_edges = np.where(np.take_along_axis(is_nearby, order, axis=1)[..., None], edges[order], [9, 9, 10, 9, -1])
    return zone_edges.reshape(ZONES_PER_SIDE, ZONES_PER_SIDE, -1, 5)
