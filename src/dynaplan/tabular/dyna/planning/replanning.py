"""Replanning for an announced goal, reusing the dynamics that the models have learned."""

import math

import numpy as np

from dynaplan.core.arrays import BoolArray, IntArray
from dynaplan.core.jit import jit_entry_point, jit_inline
from dynaplan.tabular.containers import priority_queue
from dynaplan.tabular.dyna.learning.direct_updates import is_consistent_with_action
from dynaplan.tabular.dyna.learning.value_table import compute_max_value, is_allowed
from dynaplan.tabular.dyna.options.model_learning import MAX_FITTING_BACKUPS, update_option_model_in_expectation
from dynaplan.tabular.dyna.planning import sweeping
from dynaplan.tabular.dyna.planning.frozen import lower_untried_values
from dynaplan.tabular.dyna.state import PRIORITIZED, TabularDynaState, get_action_count
from dynaplan.tabular.models.primitive_model import (
    NONE,
    TabularModel,
    get_next_outcome_index,
    get_outcome_probability,
    predict_discount,
    predict_reward,
)
from dynaplan.tabular.options.slots import DIVISION_EPSILON, LEARNED_DYNAMICS_TOLERANCE


def plan_for_new_goal(agent: TabularDynaState, old_goal: int, episode_limit: int, is_frozen: bool) -> None:
    """Reinitialize the values of `agent` after the goal of its model has changed from `old_goal`, which may be NONE.

    All of the work is counted in `status.backup_count`. An agent that does not plan keeps its values, and only resets
    its adaptive step sizes. `episode_limit` is the horizon if γ = 1. If `is_frozen`, plans avoid untried actions.
    """
    params = agent.hyperparameters
    agent.error_signs[:] = 0
    if params.plans_with_actions or params.plans_with_options:
        horizon = episode_limit if params.gamma == 1 else 1 / (1 - params.gamma)
        if is_frozen:
            lower_untried_values(agent, horizon)
        _reset_for_new_goal(agent._replace(options=agent.options._replace(step_size=1.0)), old_goal, float(horizon))


@jit_entry_point
def _reset_for_new_goal(agent: TabularDynaState, old_goal: int, horizon: float) -> None:
    priority_queue.clear_queue(agent.queue)
    no_goal_value = _find_max_nonpositive_reward(agent.model) * horizon
    _reset_values(agent, no_goal_value)
    if agent.hyperparameters.plans_with_options:
        backup_count = _repair_option_models(agent, old_goal, no_goal_value)
        # The repair is specific to this goal, so it is charged to the planning budget.
        agent.status.backup_count += backup_count
        agent.status.backup_deficit += backup_count


@jit_inline
def _find_max_nonpositive_reward(model: TabularModel) -> float:
    """Return the highest reward ≤ 0 among the non-terminal outcomes, or 0 if there is none.

    Multiplied by the horizon, it is the best return that does not reach a goal or any other positive reward.
    """
    max_reward = -math.inf
    for outcome in model.outcomes[: model.status.outcome_count]:
        reward = predict_reward(model, outcome)
        if predict_discount(model, outcome) > 0 and max_reward < reward <= 0:
            max_reward = reward
    return max_reward if max_reward > -math.inf else 0.0


@jit_inline
def _reset_values(agent: TabularDynaState, no_goal_value: float) -> None:
    """Back up each tried action with `no_goal_value` for its successors. Give options their first action's value.

    Values then increase outwards from the goal in one pass. The previous goal's values would need many passes to decay.
    """
    model, action_count = agent.model, get_action_count(agent)
    for state in agent.visited_states[: agent.status.visited_state_count]:
        for action in agent.modelled_choices[state, : agent.state_counts[state].tried_action_count]:
            if is_allowed(agent, state, action):
                agent.values[state, action] = _compute_one_step_value(model, state, action, no_goal_value)
                agent.status.backup_count += 1
        for slot in range(agent.values.shape[1] - action_count):
            option = agent.options.slots[state, slot]
            if option.option != NONE and is_allowed(agent, state, option.action):
                option.value = agent.values[state, option.action]
                if is_allowed(agent, state, action_count + slot):
                    agent.values[state, action_count + slot] = option.value
        agent.max_values[state] = compute_max_value(agent, state)

    for state in range(len(agent.max_values) if agent.hyperparameters.search_control == PRIORITIZED else 0):
        sweeping.propagate_change(agent, state, no_goal_value)


@jit_inline
def _compute_one_step_value(model: TabularModel, state: int, action: int, no_goal_value: float) -> float:
    """Return the expectation of r + γ·`no_goal_value` for `action` in `state`."""
    pair, value = model.pairs[state, action], 0.0
    index = pair.first
    while index != NONE:
        outcome = model.outcomes[index]
        target = predict_reward(model, outcome) + predict_discount(model, outcome) * no_goal_value
        value += get_outcome_probability(model, pair, outcome) * target
        index = get_next_outcome_index(model, outcome)
    return value


@jit_entry_point
def _repair_option_models(agent: TabularDynaState, old_goal: int, no_goal_value: float) -> int:
    """Update the option models to terminate at the new goal and pass through `old_goal`. Return the backup count.

    Updates propagate backwards from both goals, in FIFO order, until they fall below the tolerance.
    """
    options, slot_count = agent.options, agent.options.slots.shape[1]
    is_queued = np.zeros(options.slots.size, np.bool_)
    ring_buffer = np.empty(options.slots.size, np.int64)  # each item is state × slot_count + slot
    head = tail = 0
    for goal in (old_goal, agent.model.status.goal):
        if goal != NONE:
            tail = _enqueue_predecessor_slots(agent, goal, NONE, ring_buffer, is_queued, tail)

    while head < min(tail, MAX_FITTING_BACKUPS):
        item = ring_buffer[head % len(ring_buffer)]
        is_queued[item] = False
        head += 1
        state, slot = divmod(item, slot_count)
        option = options.slots[state, slot]
        old_reward, old_discount = option.reward, option.discount
        update_option_model_in_expectation(options, agent.model, agent.values, agent.random_state, state, slot)

        relative_reward_change = abs(option.reward - old_reward) / (abs(option.reward) + DIVISION_EPSILON)
        if max(abs(option.discount - old_discount), relative_reward_change) > LEARNED_DYNAMICS_TOLERANCE:
            tail = _enqueue_predecessor_slots(agent, state, option.option, ring_buffer, is_queued, tail)
        if agent.hyperparameters.search_control == PRIORITIZED and option.can_start:
            advantage = option.reward + option.discount * no_goal_value - no_goal_value
            sweeping.enqueue_backup(agent, state, get_action_count(agent) + slot, abs(advantage))
    return head


@jit_inline
def _enqueue_predecessor_slots(
    agent: TabularDynaState, state: int, option: int, ring_buffer: IntArray, is_queued: BoolArray, tail: int
) -> int:
    """Append to `ring_buffer` each modelled slot whose action can enter `state`, and return the new `tail`.

    Only the slots of `option` are considered, or all slots if it is NONE.
    """
    model, slots = agent.model, agent.options.slots
    index = model.first_incoming[state]
    while index != NONE:
        outcome = model.outcomes[index]
        for slot in range(slots.shape[1]):
            option_slot, item = slots[outcome.state, slot], outcome.state * slots.shape[1] + slot
            is_candidate = option in (NONE, np.int64(option_slot.option)) and not is_queued[item]
            if is_candidate and option_slot.is_modelled and is_consistent_with_action(option_slot, outcome.action):
                ring_buffer[tail % len(ring_buffer)], is_queued[item] = item, True
                tail += 1
        index = outcome.next_arrival
    return tail
