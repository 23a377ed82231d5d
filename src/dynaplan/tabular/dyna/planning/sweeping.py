"""Prioritized sweeping (Moore and Atkeson, 1993) over the primitive model and the option models."""

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.jit import jit_entry_point, jit_helper, jit_inline
from dynaplan.tabular.containers import priority_queue
from dynaplan.tabular.dyna.options.models import JOINT
from dynaplan.tabular.dyna.planning.backups import back_up_choice
from dynaplan.tabular.dyna.state import TabularDynaState, get_action_count, get_choice_count, has_backup_deficit
from dynaplan.tabular.models.primitive_model import NONE, get_outcome_probability, predict_discount

MIN_RELATIVE_CHANGE = 1e-6
"""Smaller changes are not propagated. Without a threshold, a cycle of states would keep the queue non-empty."""


@jit_helper
def run_sweep(agent: TabularDynaState, budget: int) -> None:
    """Back up the queued choices in order of priority, until `budget` backups are made or the queue is empty.

    The step size is 1, since nothing would enqueue the remainder of a partial backup.
    """
    while budget > 0 and has_queued_backups(agent):
        state, choice = divmod(priority_queue.pop_max(agent.queue), get_choice_count(agent))
        if choice >= get_action_count(agent) and has_backup_deficit(agent):
            continue
        old_max_value = agent.max_values[state]
        back_up_choice(agent, state, choice, 1.0)
        propagate_change(agent, state, old_max_value)
        budget -= 1


@jit_inline
def has_queued_backups(agent: TabularDynaState) -> bool:
    return priority_queue.get_size(agent.queue) > 0


@jit_inline
def propagate_change(agent: TabularDynaState, state: int, old_max_value: float) -> None:
    """Enqueue the predecessors of `state` if its maximum value differs enough from `old_max_value`."""
    change = abs(agent.max_values[state] - old_max_value)
    if change > MIN_RELATIVE_CHANGE * abs(old_max_value) + agent.status.min_absolute_change:
        _enqueue_predecessors(agent, state, change)


@jit_inline
def enqueue_backup(agent: TabularDynaState, state: int, choice: int, priority: float) -> None:
    """Enqueue a backup of `choice` in `state`. If it is already queued, add `priority` to its priority."""
    priority_queue.increase_priority(agent.queue, state * get_choice_count(agent) + choice, priority)


@jit_entry_point
def enqueue_backups(agent: TabularDynaState, states: IntArray, choices: IntArray, priorities: FloatArray) -> None:
    for index in range(len(states)):
        enqueue_backup(agent, states[index], choices[index], priorities[index])


def enqueue_initial_errors(agent: TabularDynaState) -> None:
    """Enqueue each modelled choice whose TD error is nonzero when all values equal `initial_value`.

    A random phase that trains only the models changes no value, so the queue would otherwise stay empty.
    """
    params, slots = agent.hyperparameters, agent.options.slots
    outcomes = agent.model.outcomes[: agent.model.status["outcome_count"] if params.plans_with_actions else 0]
    option_states, option_slots = np.nonzero(slots["is_modelled"] & slots["can_start"])
    options = slots[option_states, option_slots]

    states = np.concatenate([outcomes["state"], option_states])
    choices = np.concatenate([outcomes["action"], agent.model.pairs.shape[1] + option_slots])
    rewards = np.concatenate([outcomes["last_reward"], options["reward"]])
    discounts = np.concatenate([outcomes["discount"], options["discount"]])
    errors = np.abs(rewards + (discounts - 1) * params.initial_value)
    enqueue_backups(agent, states[errors > 0], choices[errors > 0], errors[errors > 0])


@jit_helper
def _enqueue_predecessors(agent: TabularDynaState, state: int, change: float) -> None:
    """Enqueue the actions and options that can end in `state`, whose maximum value moved by `change`.

    Each priority is the resulting change of that choice's target.
    """
    model, options = agent.model, agent.options
    index = model.first_incoming[state] if agent.hyperparameters.plans_with_actions else NONE
    while index != NONE:
        outcome = model.outcomes[index]
        pair = model.pairs[outcome.state, outcome.action]
        is_predicted = model.status.averages_outcomes or pair.first == index
        if predict_discount(model, outcome) > 0 and is_predicted:
            priority = change * outcome.discount * get_outcome_probability(model, pair, outcome)
            enqueue_backup(agent, outcome.state, outcome.action, priority)
        index = outcome.next_arrival

    link = options.first_link[state]
    while link != NONE:
        flat_slot, end_index = divmod(link, options.end_states.shape[2])
        start_state, slot = divmod(flat_slot, options.end_states.shape[1])
        discount = 1.0 if options.form == JOINT else options.slots[start_state, slot].discount
        priority = change * discount * options.end_states[start_state, slot, end_index].weight
        enqueue_backup(agent, start_state, get_action_count(agent) + slot, priority)
        link = options.links[link].next
