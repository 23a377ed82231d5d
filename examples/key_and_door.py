"""A world defined by a successor function: collect the key, open the door, and reach the goal.

Run this file, or refer to its world from this directory: `dynaplan compare key_and_door:world`.
"""

from typing import NamedTuple

import dynaplan

LAYOUT = [
    "###########",
    "#....#....#",
    "#....D....#",
    "#....#....#",
    "#K...#...G#",
    "###########",
]
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
SLIP_PROBABILITY = 0.1


class KeyDoorState(NamedTuple):
    row: int
    column: int
    has_key: bool


def get_successors(state, action):
    """Return the outcomes of `action` in `state`, each as (probability, next state, reward)."""
    row_offset, column_offset = MOVES[action]
    row, column = state.row + row_offset, state.column + column_offset
    cell = LAYOUT[row][column]
    if cell == "#" or (cell == "D" and not state.has_key):
        return [(1, state, -1)]
    next_state = KeyDoorState(row, column, state.has_key or cell == "K")
    return [(1 - SLIP_PROBABILITY, next_state, -1), (SLIP_PROBABILITY, state, -1)]


def is_at_goal(state):
    return LAYOUT[state.row][state.column] == "G"


world = dynaplan.FiniteMDP.from_successors(
    get_successors, KeyDoorState(1, 4, False), list(MOVES), is_terminal=is_at_goal
)

if __name__ == "__main__":
    values = dynaplan.solve(world, gamma=1).values
    for has_key in (False, True):
        steps = -values[world.number_of(KeyDoorState(1, 4, has_key))]
        print(f"{steps:.1f} steps to go {'with' if has_key else 'without'} the key")
