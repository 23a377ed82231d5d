"""Exploration: try every action once, then spend a fixed fraction of the rewards on retries.

A retry costs its regret, V(s) − Q(s, a). Every pair has the same budget, which grows with time, and is *due* while its
tries have cost less than that. Cheap retries are therefore frequent, costly ones rare, no action is excluded
permanently, and no reward scale is assumed. A due pair is retried when the agent visits its state. The agent plans a
path to a pair that has spent less than half of its budget.
"""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import IntArray, make_record, make_record_dtype
from dynaplan.core.jit import jit_helper, jit_inline, mask_sign_bit, sample_integer
from dynaplan.core.saving import stored_as
from dynaplan.tabular.goal_space.algorithm import path_search
from dynaplan.tabular.goal_space.algorithm.path_search import ExplorationPath, make_exploration_path
from dynaplan.tabular.goal_space.algorithm.shared_state import (
    NEVER,
    SharedState,
    compute_excess_cost,
    get_action_count,
    get_remaining_budget,
)
from dynaplan.tabular.models.primitive_model import NONE

EXPLORATION_FRACTION = 0.03
"""The fraction of the collected |reward| that funds retries. It keeps the regret of exploration well below 5%."""
STEP_COST_FRACTION = 0.1
"""The cost of an exploratory step beyond its regret, relative to `reward_scale`. Without it, ties would be free."""
MAX_CREDIT_STEPS = 500
"""Credit is capped at this many steps' worth, which spreads out retries that become due together."""
FREE_TRY_COUNT = 5
"""In a stochastic world, each pair gets this many free tries, so that a few bad samples do not exclude it."""
DETOUR_STEPS = 2
"""One step out and one back: the minimum cost of a path, and the cost of a retry until the values converge."""
TIMEOUT_FACTOR = 4
"""A path times out after this many steps per state that its search settled, plus this many mean episode lengths."""

SEARCHING = -2
"""Returned instead of an action while the search for one is incomplete."""
NO_PATH, PATH_TO_UNTRIED, PATH_TO_RETRY = range(3)

EXPLORATION_STATUS_DTYPE = stored_as(
    expiry_step="doubted_at",
    frontier_size="open_count",
    frontier_cursor="next_open",
    scan_cursor="next_known",
    path_kind="purpose",
    start_step="began_at",
    mean_episode_length="mean_episode",
)(
    make_record_dtype(
        credit="f8",  # the cost that retries may incur now
        expiry_step="i8",  # an action with `last_try_step` <= this counts as untried
        frontier_size="i8",
        frontier_cursor="i8",  # the frontier entry that the path search receives next
        scan_cursor="i8",  # the index in `known_states` that was last examined for retries
        path_kind="i8",
        destination="i8",
        start_step="i8",
        mean_episode_length="f8",  # in steps
        is_exploring="?",  # whether the last action was exploratory
    )
)


@stored_as(path="trip", frontier="open_states")
class ExplorationState(NamedTuple):
    path: ExplorationPath
    frontier: IntArray
    """A stack of the states with untried actions. The top entry is likely to be the nearest."""
    status: Any


def make_exploration_state(state_count: int) -> ExplorationState:
    return ExplorationState(
        make_exploration_path(state_count),
        np.zeros(state_count, np.int32),
        make_record(EXPLORATION_STATUS_DTYPE, expiry_step=NEVER, destination=NONE),
    )


@jit_inline
def accrue_credit(shared: SharedState, explorer: ExplorationState) -> None:
    step_credit = EXPLORATION_FRACTION * shared.status.reward_scale
    explorer.status.credit = min(explorer.status.credit + step_credit, MAX_CREDIT_STEPS * step_credit)


@jit_inline
def push_frontier_state(shared: SharedState, explorer: ExplorationState, state: int) -> None:
    """Push `state`, which may have untried actions, unless it is already in the frontier."""
    if not shared.state_records[state].is_in_frontier:
        shared.state_records[state].is_in_frontier = True
        explorer.frontier[explorer.status.frontier_size] = state
        explorer.status.frontier_size += 1


@jit_inline
def sample_untried_action(shared: SharedState, explorer: ExplorationState, state: int) -> int:
    """Return a uniformly random untried action of `state`, or NONE."""
    selected, untried_count = NONE, 0
    for action in range(get_action_count(shared)):
        pair_record = shared.pair_records[state, action]
        if pair_record.last_try_step <= explorer.status.expiry_step and not pair_record.is_masked:
            untried_count += 1
            if sample_integer(shared.random, untried_count) == 0:
                selected = action
    return selected


@jit_inline
def end_path(explorer: ExplorationState) -> None:
    explorer.status.path_kind = NO_PATH
    path_search.reset_search(explorer.path)


@jit_helper
def select_frontier_action(shared: SharedState, explorer: ExplorationState, state: int) -> int:
    """Return the next action of a path to a frontier state, SEARCHING, or NONE if none is reachable from `state`."""
    status, path = explorer.status, explorer.path
    if status.path_kind != PATH_TO_UNTRIED:
        _start_path(shared, explorer, PATH_TO_UNTRIED)
        status.frontier_cursor = status.frontier_size - 1
    while not path_search.has_path(path, state):
        if path_search.is_searching(path):
            if get_remaining_budget(shared) <= 0:
                return SEARCHING
            path_search.advance_search(shared, path, state)
            status.start_step = shared.status.steps
        elif status.frontier_cursor >= 0:
            _add_next_frontier_destination(shared, explorer)
        else:
            break

    action = path_search.get_path_action(path, state) if path_search.has_path(path, state) else NONE
    is_path_invalid = path_search.has_path(path, state) and (
        action == NONE or shared.pair_records[state, action].is_masked
    )
    if is_path_invalid or not status.frontier_size:
        end_path(explorer)
        return SEARCHING if status.frontier_size else NONE
    if _has_path_timed_out(shared, explorer):
        # Leave these states to retry paths, which are charged to the budget.
        while status.frontier_size > status.frontier_cursor + 1:
            _remove_frontier_entry(shared, explorer, status.frontier_size - 1)
        end_path(explorer)
    return action


@jit_inline
def select_retry_action(shared: SharedState, explorer: ExplorationState, state: int, planned_action: int) -> int:
    """Return a retry, or a step of a path to one, to replace `planned_action`; or NONE."""
    status, state_record = explorer.status, shared.state_records[state]
    if state_record.hazard_prior > 0:
        # One slip into a hazard must not close a passage, so second tries come first. Each can end the episode, and
        # so needs a path of its own.
        action = _find_undersampled_action(shared, state, 2)
        if action != NONE:
            state_record.path_cost = 0.0
            return action
    if status.path_kind == PATH_TO_RETRY:
        action = _follow_retry_path(shared, explorer, state, planned_action)
        if action != NONE:
            return action
    action = _find_undersampled_action(shared, state, FREE_TRY_COUNT)
    if action != NONE or (status.credit <= 0 and state != status.destination):
        return action
    # A path's cost is already spent, so at its destination each due action gets one try, even without credit.
    max_try_step = shared.status.steps if status.credit > 0 else status.start_step
    action = _find_oldest_due_action(shared, state, planned_action, max_try_step)
    if action != NONE:
        status.credit -= compute_retry_cost(shared, state, action)
    elif status.path_kind == NO_PATH and status.credit > 0 and shared.status.planning_steps:
        _scan_retry_destination(shared, explorer)
    return action


@jit_inline
def compute_pair_budget(shared: SharedState) -> float:
    """Return the total cost allowed so far for each pair's tries. The best action of each state needs no budget."""
    status = shared.status
    pair_count = max(1, status.tried_pair_count - status.known_state_count)
    return float(EXPLORATION_FRACTION * status.reward_scale * status.steps / pair_count)


@jit_inline
def compute_retry_cost(shared: SharedState, state: int, action: int) -> float:
    if shared.status.has_converged:
        regret = max(shared.state_values[state] - shared.pair_records[state, action].value, 0.0)
    else:
        regret = DETOUR_STEPS * shared.status.reward_scale + compute_excess_cost(shared, state, action)
    return float(regret + STEP_COST_FRACTION * shared.status.reward_scale)


@jit_inline
def _find_undersampled_action(shared: SharedState, state: int, min_try_count: int) -> int:
    """In a stochastic world, return an action of `state` with fewer than `min_try_count` tries; otherwise NONE."""
    for action in range(get_action_count(shared) if _is_stochastic(shared) else 0):
        pair_record = shared.pair_records[state, action]
        if pair_record.try_count < min_try_count and not pair_record.is_masked:
            return action
    return NONE


@jit_inline
def _is_stochastic(shared: SharedState) -> bool:
    return bool(shared.model.status.averages_outcomes or shared.model.status.averages_rewards)


@jit_inline
def _compute_spent_budget(shared: SharedState, state: int, action: int, detour_steps: int) -> float:
    """Return the cost of a pair's tries at the current retry cost, with `detour_steps` each; inf if it is masked."""
    if shared.pair_records[state, action].is_masked:
        return np.inf
    charged_try_count = shared.pair_records[state, action].try_count - (FREE_TRY_COUNT if _is_stochastic(shared) else 0)
    if charged_try_count <= 0 or shared.pair_records[state, action].is_unconfirmed:
        return 0.0
    return float(
        charged_try_count * (compute_retry_cost(shared, state, action) + detour_steps * shared.status.reward_scale)
    )


@jit_inline
def _find_oldest_due_action(shared: SharedState, state: int, excluded_action: int, max_try_step: int) -> int:
    """Return the least recently tried due action with `last_try_step` <= `max_try_step`, or NONE."""
    selected, oldest_step, budget = NONE, max_try_step + 1, compute_pair_budget(shared)
    for action in range(get_action_count(shared)):
        last_try_step = shared.pair_records[state, action].last_try_step
        if (
            action != excluded_action
            and last_try_step < oldest_step
            and _compute_spent_budget(shared, state, action, 0) < budget
        ):
            selected, oldest_step = action, last_try_step
    return selected


@jit_inline
def _scan_retry_destination(shared: SharedState, explorer: ExplorationState) -> None:
    """Examine the next known state in round-robin order, and start a path to it if its budget allows."""
    status = explorer.status
    status.scan_cursor = status.scan_cursor + 1 if status.scan_cursor + 1 < shared.status.known_state_count else 0
    state = mask_sign_bit(shared.known_states[status.scan_cursor])
    min_spent = np.inf
    for action in range(get_action_count(shared)):
        min_spent = min(min_spent, _compute_spent_budget(shared, state, action, DETOUR_STEPS))
    if min_spent + shared.state_records[state].path_cost / get_action_count(shared) < compute_pair_budget(shared) / 2:
        _start_path(shared, explorer, PATH_TO_RETRY)
        status.destination = state
        path_search.add_destination(explorer.path, state)


@jit_helper
def _follow_retry_path(shared: SharedState, explorer: ExplorationState, state: int, planned_action: int) -> int:
    """Return the next action of the retry path, or NONE at its end and while `state` has no path."""
    status, path = explorer.status, explorer.path
    destination = shared.state_records[status.destination]
    if path_search.is_searching(path) and not path_search.has_path(path, state) and shared.status.steps % 2 == 0:
        path_search.advance_search(shared, path, state)  # odd steps are left to the sweep
        status.start_step = shared.status.steps
    if _has_path_timed_out(shared, explorer):
        # Defer this destination until the budget has doubled.
        destination.path_cost += compute_pair_budget(shared) * get_action_count(shared) / 2
        end_path(explorer)
        return NONE
    if not path_search.has_path(path, state):
        return NONE

    action = path_search.get_path_action(path, state)
    if action == NONE or shared.pair_records[state, action].is_masked:
        destination.path_cost += STEP_COST_FRACTION * shared.status.reward_scale
        end_path(explorer)
        return NONE
    cost = (
        STEP_COST_FRACTION * shared.status.reward_scale
        if action == planned_action
        else compute_retry_cost(shared, state, action)
    )
    status.credit -= cost
    destination.path_cost += cost
    return action


@jit_inline
def _start_path(shared: SharedState, explorer: ExplorationState, path_kind: int) -> None:
    path_search.reset_search(explorer.path)
    explorer.status.path_kind, explorer.status.start_step = path_kind, shared.status.steps


@jit_inline
def _has_path_timed_out(shared: SharedState, explorer: ExplorationState) -> bool:
    expected_steps = 1 + explorer.path.search.status.settled_count + explorer.status.mean_episode_length
    return bool(shared.status.steps - explorer.status.start_step > TIMEOUT_FACTOR * expected_steps)


@jit_inline
def _add_next_frontier_destination(shared: SharedState, explorer: ExplorationState) -> None:
    status = explorer.status
    state = mask_sign_bit(explorer.frontier[status.frontier_cursor])
    if sample_untried_action(shared, explorer, state) == NONE:
        _remove_frontier_entry(shared, explorer, status.frontier_cursor)
    else:
        path_search.add_destination(explorer.path, state)
    status.frontier_cursor -= 1


@jit_inline
def _remove_frontier_entry(shared: SharedState, explorer: ExplorationState, index: int) -> None:
    stack, status = explorer.frontier, explorer.status
    shared.state_records[stack[index]].is_in_frontier = False
    status.frontier_size -= 1
    stack[index] = stack[status.frontier_size]
