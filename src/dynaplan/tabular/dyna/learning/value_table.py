"""Reading and updating the value table."""

import math

import numpy as np

from dynaplan.core.jit import jit_inline, sample_integer
from dynaplan.tabular.dyna.state import TabularDynaState, get_choice_count

SMALL_TABLE_CHOICE_COUNT, SMALL_TABLE_STATE_COUNT = 8, 512
"""A table within both limits fits in the L1 cache, where scanning a row costs less than a branch misprediction."""


@jit_inline
def update_value(agent: TabularDynaState, state: int, choice: int, target: float, step_size: float) -> None:
    """Q(s, u) ← Q(s, u) + `step_size`·(`target` − Q(s, u)), unless `choice` is unavailable. Updates `max_values`."""
    row, column = np.uint64(state), np.uint64(choice)  # unsigned, so that Numba omits negative-index checks
    old_value, max_value = agent.values[row, column], agent.max_values[row]
    if old_value > -math.inf:
        new_value = old_value + step_size * (target - old_value)
        has_short_rows = get_choice_count(agent) <= SMALL_TABLE_CHOICE_COUNT
        is_small_table = has_short_rows & (len(agent.values) <= SMALL_TABLE_STATE_COUNT)
        has_max_decreased = (old_value == max_value) & (new_value < old_value)
        if is_small_table or has_max_decreased:
            # The max of the other choices does not depend on `target`, so the CPU can compute it in parallel.
            agent.values[row, column] = -math.inf
            max_value = compute_max_value(agent, state)
        agent.values[row, column] = new_value
        agent.max_values[row] = new_value if new_value > max_value else max_value


@jit_inline
def compute_max_value(agent: TabularDynaState, state: int) -> float:
    """Return max Q(`state`, ·), computed from `agent.values` and not read from `agent.max_values`."""
    max_value = -math.inf
    for choice in range(get_choice_count(agent)):
        value = agent.values[np.uint64(state), np.uint64(choice)]
        max_value = value if value > max_value else max_value
    return max_value


@jit_inline
def is_allowed(agent: TabularDynaState, state: int, choice: int) -> bool:
    """Return False for a masked action, and for an option that cannot start in `state` or whose action is masked."""
    return bool(agent.values[state, choice] > -math.inf)


@jit_inline
def select_greedy_choice(agent: TabularDynaState, state: int, candidate_count: int) -> int:
    """Return the argmax over the first `candidate_count` choices of `state`, breaking ties uniformly at random."""
    max_value, greedy_choice, tie_count = -math.inf, 0, 0
    for choice in range(candidate_count):
        value = agent.values[state, choice]
        tie_count = 1 if value > max_value else tie_count + (value == max_value)
        greedy_choice, max_value = (choice, value) if value > max_value else (greedy_choice, max_value)
    if tie_count > 1:
        for _ in range(sample_integer(agent.random_state, tie_count)):  # advance to a random one of the tied choices
            greedy_choice += 1
            while agent.values[state, greedy_choice] != max_value:
                greedy_choice += 1
    return greedy_choice


@jit_inline
def sample_allowed_choice(agent: TabularDynaState, state: int, candidate_count: int) -> int:
    """Sample uniformly from the allowed choices among the first `candidate_count`. At least one must be allowed."""
    choice = sample_integer(agent.random_state, candidate_count)
    while agent.values[state, choice] == -math.inf:
        choice = sample_integer(agent.random_state, candidate_count)
    return choice
