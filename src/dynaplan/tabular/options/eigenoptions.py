"""Covering eigenoptions (Machado, Barreto, Precup and Bowling, 2023): options that lead to rarely visited states."""

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray, RecordArray
from dynaplan.core.jit import jit_entry_point
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import MIN_SWEEP_COUNT, make_empty_slots
from dynaplan.tabular.options.subgoal_options import MAX_POLICY_BACKUPS
from dynaplan.worlds.finite.mdp import Dynamics

GAIN_TOLERANCE = 1e-6
"""An option terminates where it can gain less than this. The eigenvector has a range of at most 1."""


def build_eigenoption(
    dynamics: Dynamics, states: IntArray, eigenvector: FloatArray, gamma: float
) -> tuple[RecordArray, int]:
    """Return the slots of an option with index 0, of shape (states,), and the number of backups spent on its policy.

    The option ascends `eigenvector` until no gain is left. Its reward for a step from s to s′ is e(s′) − e(s), and 0
    for a terminal step.

    Args:
        dynamics: The transitions that the policy is optimised for. Each non-terminal one must stay within `states`.
        states: The states where the option may start or terminate.
        eigenvector: The value e(s) of each of `states`.
        gamma: The discount of the option's rewards.
    """
    potentials, actions = np.zeros(dynamics.state_count), np.full(dynamics.state_count, NONE)
    potentials[states] = eigenvector
    order = states[np.argsort(-eigenvector, kind="stable")].astype(np.int64)
    sweep_count = _solve_stopping_problem(dynamics, order, potentials, gamma, actions)
    can_start: BoolArray = actions != NONE
    slots = make_empty_slots(dynamics.state_count, 1)[:, 0]
    slots["option"][states], slots["stop"][states] = 0, ~can_start[states]
    slots["action"], slots["can_start"] = np.maximum(actions, 0), can_start
    slots["distance"] = can_start  # a lower bound, which is 0 only where the option terminates
    return slots, sweep_count * len(states) * dynamics.action_count


@jit_entry_point
def concatenate_policies(
    old_slots: RecordArray, first_column: int, column_count: int, new_slots: RecordArray, slots: RecordArray
) -> None:
    """Write to `slots` the policies of `column_count` columns of `old_slots`, and then that of `new_slots` if it fits.

    Options are renumbered by their column. Models and values are not copied.
    """
    for state in range(len(slots)):
        for column in range(slots.shape[1]):
            source = old_slots[state, first_column + column] if column < column_count else new_slots[state]
            slot = slots[state, column]
            slot.option = NONE if source.option == NONE else column
            slot.action, slot.can_start = source.action, source.can_start
            slot.stop, slot.distance = source.stop, source.distance


@jit_entry_point
def _solve_stopping_problem(
    dynamics: Dynamics, order: IntArray, potentials: FloatArray, gamma: float, actions: IntArray
) -> int:
    """Run value iteration over the states in `order`, where terminating has the value 0.

    Writes the greedy action of each state to `actions`, or NONE where terminating is best. Returns the sweep count.
    """
    values = np.zeros(dynamics.state_count)
    sweep_count, max_change = 0, np.inf
    max_sweep_count = max(MIN_SWEEP_COUNT, MAX_POLICY_BACKUPS // (len(order) * dynamics.action_count + 1))
    while max_change > GAIN_TOLERANCE and sweep_count < max_sweep_count:
        max_change = 0.0
        for state in order:
            max_value, actions[state] = GAIN_TOLERANCE, NONE
            for action in range(dynamics.action_count):
                pair, value = state * dynamics.action_count + action, 0.0
                for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]):
                    outcome = dynamics.outcomes[index]
                    if not outcome.terminal:
                        gain = potentials[outcome.next_state] - potentials[state]
                        value += outcome.probability * (gain + gamma * values[outcome.next_state])
                if value > max_value:
                    max_value, actions[state] = value, action
            if actions[state] != NONE:
                max_change, values[state] = max(max_change, max_value - values[state]), max_value
        sweep_count += 1
    return sweep_count
