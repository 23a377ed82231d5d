"""The initiation sets and policies of options that lead to subgoals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray, RecordArray
from dynaplan.core.jit import jit_entry_point, jit_inline
from dynaplan.dynamic_programming.tolerances import RELATIVE_ROUNDING_ERROR
from dynaplan.subgoals.discrete import ANY_ROOM, DOORWAY, Subgoal
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import DIVISION_EPSILON, MIN_SWEEP_COUNT, find_slot, make_empty_slots
from dynaplan.worlds.finite.mdp import Dynamics

MAX_POLICY_BACKUPS = 30_000_000
"""Value iteration stops after this many backups even without convergence, which bounds it to about a second."""
MAX_POLICY_GAMMA = 0.9999
"""Upper bound on γ for option policies, so that never reaching the subgoal has a finite value."""


class OptionObjective(NamedTuple):
    """The return that an option's policy maximises."""

    rewards: FloatArray
    """Shape (outcomes,)."""
    gamma: float
    subgoal_value: float
    """The terminal value at the subgoal."""
    failure_value: float
    """The terminal value anywhere else: the median step reward, received for ever."""


class IncomingTransitions(NamedTuple):
    """The outcomes of a `Dynamics`, sorted by next state."""

    offsets: IntArray
    """Shape (states + 1,): the outcomes that enter state s are `offsets[s]:offsets[s + 1]`."""
    source_states: IntArray
    is_terminal: BoolArray


def build_subgoal_slots(
    subgoals: Sequence[Subgoal],
    dynamics: Dynamics,
    rooms: IntArray | None,
    nearest: int,
    gamma: float,
    is_reward_respecting: bool,
    tolerance: float,
) -> tuple[RecordArray, int]:
    """Return the slots of the options to `subgoals`, and the number of backups spent on their policies.

    Args:
        subgoals: One for each option, in the order of the option indices.
        dynamics: The transitions that the policies are optimised for.
        rooms: Shape (states,): the room of each state. None if options are not confined to rooms.
        nearest: The maximum number of options in a state, which gets those with the nearest subgoals.
        gamma: The world's discount.
        is_reward_respecting: Whether the policies minimise the step costs, or only the path length.
        tolerance: The relative change at which value iteration has converged.
    """
    slots = make_empty_slots(dynamics.state_count, min(nearest, len(subgoals)))
    if not slots.size or not len(dynamics.outcomes):
        return slots, 0
    subgoal_pairs = [(state, option) for option, subgoal in enumerate(subgoals) for state in subgoal.states]
    order = _assign_slots(
        slots,
        np.array(subgoal_pairs, int).reshape(-1, 2),
        _index_incoming_transitions(dynamics),
        np.full(dynamics.state_count, ANY_ROOM) if rooms is None else rooms.astype(int),
        np.array([subgoal.room for subgoal in subgoals]),
    )
    return slots, _solve_policies(
        slots, order, dynamics, _make_objective(dynamics, gamma, is_reward_respecting), tolerance
    )


def terminate_on_goals(slots: RecordArray, goal_states: IntArray) -> None:
    """Section 4.2.1: make every option terminate on each of `goal_states`. Started there, it takes action 0."""
    for option, state in enumerate(goal_states):
        state_slots = slots[state]
        state_slots["option"] = np.sort((option + np.arange(len(state_slots))) % len(goal_states))
        state_slots["action"], state_slots["stop"], state_slots["can_start"] = 0, 1.0, True
        state_slots["distance"] = np.where(state_slots["option"] == option, 0, NONE)


def _index_incoming_transitions(dynamics: Dynamics) -> IncomingTransitions:
    next_states = dynamics.outcomes["next_state"]
    order = np.argsort(next_states, kind="stable")
    return IncomingTransitions(
        offsets=np.searchsorted(next_states[order], np.arange(dynamics.state_count + 1)),
        source_states=dynamics.compute_pair_indices()[order] // dynamics.action_count,
        is_terminal=dynamics.outcomes["terminal"][order],
    )


def _make_objective(dynamics: Dynamics, gamma: float, is_reward_respecting: bool) -> OptionObjective:
    """Return the objective. It excludes positive rewards, which could keep an option from ever terminating."""
    gamma = min(gamma, MAX_POLICY_GAMMA)
    rewards = np.minimum(dynamics.outcomes["reward"], 0) * is_reward_respecting
    median_reward = float(np.median(rewards))
    # Step costs already favour reaching the subgoal. Without them, its value offsets the largest cost.
    subgoal_value = 0.0 if median_reward else (float(-rewards.min()) or 1.0)
    return OptionObjective(rewards, gamma, subgoal_value, failure_value=median_reward / (1 - gamma))


@jit_entry_point
def _assign_slots(
    slots: RecordArray, subgoal_pairs: IntArray, incoming: IncomingTransitions, rooms: IntArray, option_rooms: IntArray
) -> IntArray:
    """Assign each state the options of its nearest subgoals, by a multi-source backward breadth-first search.

    `subgoal_pairs` has one (state, option) row for each subgoal state. `rooms` has the room of each state, and
    `option_rooms` that of each option. Returns the filled (state, slot) rows, in increasing order of distance.
    """
    order = np.zeros((slots.size, 2), np.int32)
    filled_counts = np.zeros(len(slots), np.int32)
    tail = 0
    for state, option in subgoal_pairs:
        if filled_counts[state] < slots.shape[1]:
            slots[state, filled_counts[state]].option = option
            slots[state, filled_counts[state]].stop = 1.0
            tail = _append_next_slot(order, tail, filled_counts, state)

    head = 0
    while head < tail:
        state, current_slot = order[head, 0], slots[order[head, 0], order[head, 1]]
        head += 1
        is_at_subgoal, room = current_slot.distance == 0, option_rooms[current_slot.option]
        if current_slot.stop == 1 and not is_at_subgoal:
            continue  # another doorway, which bounds the initiation set
        for index in range(incoming.offsets[state], incoming.offsets[state + 1]):
            source_state = incoming.source_states[index]
            is_in_doorway = room != ANY_ROOM and rooms[source_state] == DOORWAY and not is_at_subgoal
            is_in_range = room == ANY_ROOM or rooms[source_state] == room or is_in_doorway
            terminates_early = incoming.is_terminal[index] and not is_at_subgoal
            if terminates_early or not is_in_range:
                continue
            if (
                filled_counts[source_state] < slots.shape[1]
                and find_slot(slots, source_state, current_slot.option, 0) == NONE
            ):
                slot = slots[source_state, filled_counts[source_state]]
                slot.option, slot.distance = current_slot.option, current_slot.distance + 1
                slot.can_start, slot.stop = True, 1.0 if is_in_doorway else 0.0
                tail = _append_next_slot(order, tail, filled_counts, source_state)
    return order[:tail]


@jit_inline
def _append_next_slot(order: IntArray, tail: int, filled_counts: IntArray, state: int) -> int:
    """Claim the next slot of `state`, write it to `order[tail]`, and return the new tail."""
    order[tail, 0], order[tail, 1] = state, filled_counts[state]
    filled_counts[state] += 1
    return tail + 1


@jit_entry_point
def _solve_policies(
    slots: RecordArray, order: IntArray, dynamics: Dynamics, objective: OptionObjective, tolerance: float
) -> int:
    """Set the action of each slot by value iteration over the (state, slot) rows of `order`.

    Ties go to the lowest action. Returns the number of backups.
    """
    values = np.full(slots.shape, objective.failure_value)
    backup_count, sweep_count, max_change = 0, 0, np.inf
    while max_change > tolerance and (sweep_count < MIN_SWEEP_COUNT or backup_count < MAX_POLICY_BACKUPS):
        max_change = 0.0
        for state, slot in order:
            current_slot = slots[state, slot]
            if current_slot.distance == 0:
                continue
            max_value = -np.inf
            for action in range(dynamics.action_count):
                pair = state * dynamics.action_count + action
                start, end = dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + 1]
                value = 0.0 if start < end else -np.inf  # an unknown or masked action has no outcomes
                for index in range(start, end):
                    outcome = dynamics.outcomes[index]
                    next_value = _get_successor_value(outcome, current_slot.option, slot, slots, values, objective)
                    value += outcome.probability * (objective.rewards[index] + objective.gamma * next_value)
                if value - RELATIVE_ROUNDING_ERROR * abs(value) > max_value:
                    max_value, current_slot.action = value, action
            max_change = max(
                max_change,
                abs(max_value - values[state, slot]) / (abs(max_value - objective.failure_value) + DIVISION_EPSILON),
            )
            values[state, slot] = max_value
            backup_count += dynamics.action_count
        sweep_count += 1
    return backup_count


@jit_inline
def _get_successor_value(
    outcome: Any, option: int, slot_hint: int, slots: RecordArray, values: FloatArray, objective: OptionObjective
) -> float:
    """Return the value of `outcome.next_state` to `option`, which succeeds, continues or fails there."""
    slot = find_slot(slots, outcome.next_state, option, slot_hint)
    if slot != NONE:
        next_slot = slots[outcome.next_state, slot]
        if next_slot.distance == 0:
            return objective.subgoal_value
        if next_slot.stop == 0 and not outcome.terminal:
            return float(values[outcome.next_state, slot])
    return objective.failure_value
