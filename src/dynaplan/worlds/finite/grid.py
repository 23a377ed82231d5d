"""Construction of a finite MDP from a map and its settings."""

from collections.abc import Sequence

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray, RecordArray, make_record_array
from dynaplan.core.errors import InputError
from dynaplan.settings.world import GoalSettings, WorldSettings
from dynaplan.worlds.finite.map_files.parser import GridMap, is_moving_ai_map, parse_map
from dynaplan.worlds.finite.mdp import (
    FLOOR,
    HOLE,
    OUTCOME,
    WALL,
    Dynamics,
    Mdp,
    check_outcome_count,
    compute_default_episode_limit,
    compute_default_gamma,
    compute_slip_probabilities,
)
from dynaplan.worlds.schedule import build_schedule

MOVE_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""The (row, column) offset of each action: up, down, left, right."""
MAX_MAP_GOAL_COUNT = 30_000
"""The `goal` field of `OUTCOME` is a 16-bit integer."""


def build_grid(text: str, name: str, settings: WorldSettings, needs_task: bool = True) -> Mdp:
    """Return the MDP of the map in `text`. States are its cells in row-major order, walls included.

    If `needs_task` is false the MDP has no goals, for a planner that receives its goals later. Every floor cell is then
    a start state, unless the map or `settings` has starts. `name` begins error messages.
    """
    grid = parse_map(text, name, settings.legend)
    open_cell_count = int((grid.cells != WALL).sum())
    outcomes_per_cell = np.count_nonzero(compute_slip_probabilities(len(MOVE_OFFSETS), settings.slip))
    check_outcome_count((1 + len(settings.changes)) * open_cell_count * int(outcomes_per_cell), name)
    layouts = _build_layouts(grid.cells, settings, name)
    start_cells = settings.start or grid.starts.tolist()
    start_states = np.unique(
        np.array([convert_open_cell_to_state(layouts[0], cell, f"{name}: the start") for cell in start_cells], int)
    )
    goals = _collect_goals(grid, settings, name) if needs_task else []
    combined_layout = layouts.min(axis=0)
    goal_states = np.array(
        [convert_open_cell_to_state(combined_layout, goal.at[0], f"{name}: the goal") for goal in goals], int
    )

    # An explicitly empty `goals` asks for a map to explore. It is otherwise more likely that the goal was forgotten.
    is_goal_free = "goals" in settings.model_fields_set and not goals and np.isnan(grid.entry_rewards).all()
    if needs_task and not (is_goal_free and len(start_states)):
        path_length = _compute_task_length(grid, layouts, start_states, goal_states, text, name)
    else:
        path_length = sum(grid.cells.shape)
        start_states = start_states if len(start_states) else _find_floor_states(layouts[0], name)

    is_open = (layouts != WALL).any(axis=0).ravel()
    outcomes, outcome_offsets = _build_outcomes(layouts, is_open, grid.entry_rewards, goal_states, settings)
    return Mdp(
        state_count=grid.cells.size,
        action_count=len(MOVE_OFFSETS),
        outcomes=outcomes,
        outcome_offsets=outcome_offsets,
        start_states=start_states,
        start_probabilities=np.full(len(start_states), 1 / len(start_states)),
        gamma=settings.gamma or compute_default_gamma(path_length, settings.slip),
        episode_limit=settings.episode_limit
        or compute_default_episode_limit(path_length, settings.slip, open_cell_count),
        limit_random_episodes=settings.limit_random_episodes,
        layout_change_steps=np.array(sorted(change.step for change in settings.changes), np.int64),
        goal_states=goal_states,
        schedule=build_schedule(goals, settings.move_reward if settings.goal_reward is None else settings.goal_reward),
        cells=layouts,
    )


def build_goal_free_dynamics(mdp: Mdp, settings: WorldSettings) -> Dynamics:
    """Return the dynamics of the first layout of `mdp` without its goals, for task-independent options."""
    entry_rewards = parse_map(settings.layout or "", "the map", settings.legend).entry_rewards
    no_goals = np.zeros(0, int)
    return Dynamics(
        mdp.state_count,
        mdp.action_count,
        *_build_outcomes(mdp.cells[:1], mdp.is_open, entry_rewards, no_goals, settings),
    )


def convert_cell_to_state(cells: IntArray, cell: Sequence[float], description: str) -> int:
    """Validate `cell`, a `[row, column]` in `cells`, and return its state. `description` begins the error message."""
    row_count, column_count = cells.shape
    is_integer_pair = len(cell) == 2 and all(value == int(value) for value in cell)
    if not (is_integer_pair and 0 <= cell[0] < row_count and 0 <= cell[1] < column_count):
        raise InputError(
            f"{description} {_format_cell(cell)} is not a cell. "
            f"Give [row, column] from [0, 0] to [{row_count - 1}, {column_count - 1}]."
        )
    return int(cell[0] * column_count + cell[1])


def convert_open_cell_to_state(cells: IntArray, cell: Sequence[float], description: str) -> int:
    """Return the state of `cell`, as `convert_cell_to_state` does, but also reject a wall or a hole."""
    state = convert_cell_to_state(cells, cell, description)
    if cells.flat[state] in (WALL, HOLE):
        kind = "wall" if cells.flat[state] == WALL else "hole"
        raise InputError(
            f"{description} {_format_cell(cell)} is in a {kind}. Give [row, column] of a floor cell, counting from 0."
        )
    return state


def compute_neighbours(cells: IntArray) -> IntArray:
    """Return the next state of each move, of shape (state, 4). A move into a wall or off the map keeps the state."""
    row_count, column_count = cells.shape
    states = np.arange(cells.size).reshape(cells.shape)
    padded_states = np.pad(np.where(cells == WALL, -1, states), 1, constant_values=-1)
    targets = [
        padded_states[1 + down : 1 + down + row_count, 1 + right : 1 + right + column_count]
        for down, right in MOVE_OFFSETS
    ]
    return np.stack([np.where(target < 0, states, target).ravel() for target in targets], axis=1)


def _format_cell(cell: Sequence[float]) -> str:
    return f"({', '.join(f'{value:g}' for value in cell)})"


def _find_floor_states(cells: IntArray, name: str) -> IntArray:
    floor = np.flatnonzero((cells != WALL) & (cells != HOLE))
    if not len(floor):
        raise InputError(f"{name} has no floor. Check its symbols, and world.legend.")
    return floor


def _build_layouts(cells: IntArray, settings: WorldSettings, name: str) -> IntArray:
    """Return `cells`, then the cells after each of `settings.changes`, with shape (layout, row, column)."""
    layouts = [cells]
    for change in sorted(settings.changes, key=lambda change: change.step):
        layout = layouts[-1].copy()
        for key, changed_cells, kind in (("open", change.open, FLOOR), ("close", change.close, WALL)):
            for cell in changed_cells:
                state = convert_cell_to_state(cells, cell, f"{name}: world.changes.{key}")
                if (layout.flat[state] == WALL) == (kind == WALL):
                    raise InputError(
                        f"{name}: world.changes cannot {key} {_format_cell(cell)}: "
                        f"it is already {'open' if kind == FLOOR else 'a wall'}."
                    )
                layout.flat[state] = kind
        layouts.append(layout)
    return np.stack(layouts)


def _collect_goals(grid: GridMap, settings: WorldSettings, name: str) -> list[GoalSettings]:
    """Return the goals of `grid` and of `settings.goals`. The latter take precedence in the same cell."""
    if any(len(goal.at) > 1 or goal.radius for goal in settings.goals):
        raise InputError(f"{name}: world.goals on a map have one cell and no radius. Change their rewards instead.")
    if len(grid.goals) > MAX_MAP_GOAL_COUNT:
        raise InputError(f"{name} has {len(grid.goals):,} goals. The limit is {MAX_MAP_GOAL_COUNT:,}.")
    map_goals = [] if settings.only_listed_goals else [GoalSettings(at=[cell]) for cell in grid.goals.tolist()]
    goals_by_cell = {tuple(goal.at[0]): goal for goal in map_goals + settings.goals}
    return list(goals_by_cell.values())


def _compute_task_length(
    grid: GridMap, layouts: IntArray, start_states: IntArray, goal_states: IntArray, text: str, name: str
) -> float:
    """Return the distance from the farthest start to its nearest goal or, with no goals, to the largest reward.

    Raises an `InputError` if there is no start, neither a goal nor a reward, or no path from a start to a goal.
    """
    rewards = grid.entry_rewards.ravel()
    has_rewards = not np.isnan(rewards).all()
    missing = [] if len(start_states) else ["start"]
    if not len(goal_states) and not has_rewards:
        missing.append("goal")
    if missing:
        hint = "Mark the start with S and goals with G, or give"
        if is_moving_ai_map(text):
            hint = "A Moving AI map cannot mark them: its S and G are floor. Give"
        raise InputError(
            f"{name} has no {' and no '.join(missing)}. {hint} "
            "world.start = [row, column] and world.goals = [{ at = [row, column] }]."
        )
    if np.isin(start_states, goal_states).any():
        raise InputError(f"{name}: a start is also a goal. Move one of them.")

    targets = goal_states if len(goal_states) else np.flatnonzero(rewards == np.nanmax(rewards))
    distances = np.min([_compute_distances(cells, targets)[start_states] for cells in layouts], axis=0)
    if len(goal_states) and np.isinf(distances).any():
        row, column = divmod(start_states[distances.argmax()], grid.cells.shape[1])
        raise InputError(f"{name}: a goal cannot be reached from the start ({row}, {column}). Open a path to one.")
    return float(distances[np.isfinite(distances)].max(initial=0))


def _compute_distances(cells: IntArray, targets: IntArray) -> FloatArray:
    """Return the number of moves from each cell to the nearest of `targets`, avoiding walls and holes."""
    from scipy import sparse
    from scipy.sparse import csgraph

    is_passable = ((cells != WALL) & (cells != HOLE)).ravel()
    next_states = compute_neighbours(np.where(cells == HOLE, WALL, cells))[is_passable].ravel().astype(np.int32)
    row_offsets = np.r_[0, np.cumsum(is_passable * len(MOVE_OFFSETS))].astype(np.int32)
    graph = sparse.csr_array((np.ones(len(next_states)), next_states, row_offsets), shape=(cells.size, cells.size))
    return np.asarray(csgraph.dijkstra(graph, indices=targets[is_passable[targets]], min_only=True))


def _build_outcomes(
    layouts: IntArray, is_open: BoolArray, entry_rewards: FloatArray, goal_states: IntArray, settings: WorldSettings
) -> tuple[RecordArray, IntArray]:
    """Return `Mdp.outcomes` and `Mdp.outcome_offsets` for `layouts`. Only states in `is_open` have outcomes."""
    probabilities = compute_slip_probabilities(len(MOVE_OFFSETS), settings.slip)
    actions, directions = np.nonzero(probabilities)
    move_outcomes = [
        _build_move_outcomes(cells, np.flatnonzero(is_open), entry_rewards, goal_states, settings) for cells in layouts
    ]
    outcomes = np.concatenate(move_outcomes, dtype=OUTCOME).take(directions, axis=1)
    outcomes["probability"] = probabilities[actions, directions]

    outcome_counts = np.tile(np.outer(is_open, np.bincount(actions)).ravel(), len(layouts))
    return outcomes.ravel(), np.r_[0, np.cumsum(outcome_counts)]


def _build_move_outcomes(
    cells: IntArray, states: IntArray, entry_rewards: FloatArray, goal_states: IntArray, settings: WorldSettings
) -> RecordArray:
    """Return the outcome of each executed move from `states`, of shape (len(states), 4), with probability 0."""
    goal_indices = np.full(cells.size, -1)
    goal_indices[goal_states] = np.arange(len(goal_states))
    is_hole = cells.ravel() == HOLE
    state = states[:, None]

    is_absorbing = (goal_indices[state] >= 0) | is_hole[state]
    next_state = np.where(is_absorbing, state, compute_neighbours(cells)[states])
    cell_reward = np.where(is_hole, settings.hole_reward, entry_rewards.ravel())[next_state]
    uses_move_reward = np.isnan(cell_reward) | (next_state == state)
    goal = goal_indices[state if settings.goal_pays == "next-action" else next_state]
    return make_record_array(
        next_state.shape,
        OUTCOME,
        reward=np.where(uses_move_reward, settings.move_reward, cell_reward),
        next_state=next_state,
        goal=goal,
        terminal=(goal >= 0) | is_hole[next_state],
    )
