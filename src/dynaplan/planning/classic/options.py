"""The options of Sutton, Precup and Singh (1999) and of Sutton et al. (2023), as slot tables."""

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray, RecordArray
from dynaplan.core.errors import InputError
from dynaplan.dynamic_programming.sparse_mdp import SparseMdp, build_sparse_mdp
from dynaplan.subgoals import discrete
from dynaplan.tabular.options.slots import make_empty_slots
from dynaplan.tabular.options.subgoal_options import build_subgoal_slots
from dynaplan.worlds.finite.grid import build_goal_free_dynamics
from dynaplan.worlds.finite.mdp import MARK, Mdp
from dynaplan.worlds.world import World

STOPPING_BONUS = 1.0
CONVERGENCE_TOLERANCE = 1e-12
MAX_SWEEPS = 100_000


def build_classic_slots(kind: str, world: World, mdp: Mdp) -> RecordArray:
    """Return the slots of the options of `kind`: "none", "rooms", "reward-respecting" or shortest-path options."""
    if kind == "none":
        return make_empty_slots(mdp.state_count)
    if world.cell_layout is None:
        raise InputError(f"options '{kind}' need a map, and {world.name} is not one.")
    if kind == "rooms":
        doorways, dynamics = discrete.find_doorway_subgoals(mdp), build_goal_free_dynamics(mdp, world.settings)
        slots, _ = build_subgoal_slots(
            doorways, dynamics, discrete.label_rooms(mdp), len(doorways), mdp.gamma, False, CONVERGENCE_TOLERANCE
        )
    else:
        sparse_mdp, marks = build_sparse_mdp(mdp.build_dynamics()), np.flatnonzero(mdp.cells[0] == MARK)
        slots = make_empty_slots(mdp.state_count, len(marks))
        slots["option"], slots["can_start"] = np.arange(len(marks)), True
        solve_option = solve_reward_respecting_option if kind == "reward-respecting" else solve_shortest_path_option
        for option, mark in enumerate(marks.tolist()):
            slots["action"][:, option], slots["stop"][:, option] = solve_option(sparse_mdp, mark, mdp.gamma)
        slots["option"][~mdp.is_open] = -1
    if not slots.size:
        raise InputError(f"options '{kind}' need doorways or marks, and {world.name} has none. Mark cells with o.")
    return slots


def solve_reward_respecting_option(sparse_mdp: SparseMdp, mark: int, gamma: float) -> tuple[IntArray, BoolArray]:
    """Return each state's action and termination flag for the reward-respecting option of state `mark`.

    It maximizes the world's rewards plus STOPPING_BONUS at `mark`, and terminates where continuing is no better.
    """
    stopping_values = STOPPING_BONUS * (np.arange(len(sparse_mdp.rewards)) == mark)
    action_values = _solve_subtask(sparse_mdp, gamma, stopping_values)
    return action_values.argmax(axis=1), stopping_values >= action_values.max(axis=1)


def solve_shortest_path_option(sparse_mdp: SparseMdp, mark: int, gamma: float) -> tuple[IntArray, BoolArray]:
    """Return each state's action and termination flag for the option that ignores rewards and leads to `mark`."""
    is_mark = np.arange(len(sparse_mdp.rewards)) == mark
    zero_reward_mdp = sparse_mdp._replace(rewards=np.where(np.isfinite(sparse_mdp.rewards), 0.0, -np.inf))
    action_values = _solve_subtask(zero_reward_mdp, gamma, 1.0 * is_mark)
    return action_values.argmax(axis=1), is_mark | (action_values.max(axis=1) == 0)


def _solve_subtask(sparse_mdp: SparseMdp, gamma: float, stopping_values: FloatArray) -> FloatArray:
    """Return the optimal (S, A) action values of a subtask. A stopping value is received, undiscounted, on arrival."""
    values = np.zeros(len(stopping_values))
    for _ in range(MAX_SWEEPS):
        action_values = sparse_mdp.compute_action_values(
            np.where(stopping_values >= values, stopping_values, gamma * values)
        )
        values, previous_values = action_values.max(axis=1), values
        if np.allclose(values, previous_values, rtol=CONVERGENCE_TOLERANCE, atol=0):
            break
    return action_values
