"""Enumeration of a finite MDP from a start state and a user's successor function."""

import math
from array import array
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dynaplan.core.arrays import make_record_array
from dynaplan.core.errors import InputError
from dynaplan.worlds.finite.feasibility import remove_dead_ends
from dynaplan.worlds.finite.mdp import OUTCOME, Dynamics, check_outcome_count, is_normalized

DEFAULT_MAX_STATES = 2_000_000
"""Equal to the cell limit of a map. The search takes a few seconds per million states."""


def enumerate_states(
    successors: Callable[[Any, Any], Any],
    start: Hashable,
    actions: Sequence[Any],
    is_terminal: Callable[[Any], bool],
    max_states: int,
) -> tuple[Dynamics, dict[Hashable, int], list[bool]]:
    """Search breadth-first from `start`. Return the dynamics, the index of each state, and its terminal flag.

    The list of flags is empty if no action is infeasible, since all states without actions are then terminal.
    """
    state_indices: dict[Hashable, int] = {}
    states: list[Hashable] = []
    terminal_flags: list[bool] = []

    def get_or_add_index(state: Hashable) -> int:
        try:
            index = state_indices.setdefault(state, len(states))
        except TypeError:
            try:
                index = state_indices.setdefault(to_hashable_state(state), len(states))
            except TypeError:
                raise _make_error(f"the state {state!r:.80} is not hashable. Use tuples and frozensets.") from None
        if index == len(states):
            if index == max_states:
                raise _make_error(f"there are more than {max_states:,} states. Bound them, or raise max_states.")
            states.append(state)
            terminal_flags.append(bool(is_terminal(state)))
        return index

    if terminal_flags[get_or_add_index(start)]:
        raise _make_error(f"the start is terminal: is_terminal({start!r:.80}) is true. Give a nonterminal start.")
    # An array.array takes 8 bytes per element, and a list 32.
    probabilities, rewards, next_states, outcome_offsets = array("d"), array("d"), array("q"), array("q", [0])
    for index, state in enumerate(states):  # get_or_add_index appends to this list
        for action in actions:
            if not terminal_flags[index]:
                for probability, next_state, reward in _parse_outcomes(successors(state, action), state, action):
                    probabilities.append(probability)
                    rewards.append(reward)
                    next_states.append(get_or_add_index(next_state))
            outcome_offsets.append(len(probabilities))
        check_outcome_count(len(probabilities), "The successor function's world")

    is_terminal_outcome = np.array(terminal_flags)[next_states]
    outcomes = make_record_array(
        len(is_terminal_outcome),
        OUTCOME,
        probability=probabilities,
        reward=rewards,
        next_state=next_states,
        terminal=is_terminal_outcome,
    )
    outcomes["goal"] = -1
    dynamics = Dynamics(len(states), len(actions), outcomes, np.array(outcome_offsets))
    if np.count_nonzero(np.diff(dynamics.outcome_offsets)) == terminal_flags.count(False) * len(actions):
        return dynamics, state_indices, []
    dynamics = remove_dead_ends(dynamics, np.array(terminal_flags), np.zeros(1, int), "FiniteMDP.from_successors")
    return dynamics, state_indices, terminal_flags


def to_hashable_state(state: Any) -> Any:
    """Return `state` with its NumPy and JAX arrays converted to tuples."""
    if hasattr(state, "__array__"):
        state = np.asarray(state).tolist()
        return tuple(map(to_hashable_state, map(np.asarray, state))) if isinstance(state, list) else state
    return tuple(map(to_hashable_state, state)) if isinstance(state, tuple) else state


def _parse_outcomes(result: Any, state: Hashable, action: Any) -> list[tuple[float, Hashable, float]]:
    """Validate `result`, the successors of (`state`, `action`), and return (probability, next state, reward) tuples.

    The list is empty if the action is infeasible.
    """
    try:
        raw_outcomes = [(1, *result)] if isinstance(result, tuple) else result
        outcomes = [(float(probability), next_state, float(reward)) for probability, next_state, reward in raw_outcomes]
    except (TypeError, ValueError):
        message = "Return (next state, reward), or a list of (probability, next state, reward)."
    else:
        probability_sum = sum(probability for probability, _, _ in outcomes)
        if not all(math.isfinite(reward) for probability, _, reward in outcomes if probability):
            if any(reward == -math.inf for probability, _, reward in outcomes if probability):
                return []
            message = "Give finite rewards, or -inf for an infeasible action."
        elif not is_normalized(probability_sum, len(outcomes)) or any(
            probability < 0 for probability, _, _ in outcomes
        ):
            message = "Give probabilities from 0 to 1 that sum to 1. For an infeasible action, give the reward -inf."
        else:
            return [
                (probability / probability_sum, next_state, reward)
                for probability, next_state, reward in outcomes
                if probability
            ]
    raise _make_error(
        f"for state {state!r:.80} and action {action!r:.80} successors returned {result!r:.200}. {message}"
    )


def _make_error(message: str) -> InputError:
    return InputError(f"FiniteMDP.from_successors: {message}")
