"""Replacing an agent's options, and fitting their models to all of its experience."""

import math
from collections.abc import Sequence

import numpy as np

from dynaplan.core.arrays import IntArray, RecordArray
from dynaplan.tabular.containers.priority_queue import get_queued_entries, make_queue
from dynaplan.tabular.dyna.options.model_learning import fit_option_models
from dynaplan.tabular.dyna.options.models import TabularOptionModels, make_option_models
from dynaplan.tabular.dyna.planning.sweeping import enqueue_backups
from dynaplan.tabular.dyna.state import INTRA_OPTION, PRIORITIZED, TabularDynaState, has_option_values
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import LEARNED_DYNAMICS_TOLERANCE

NEW_OPTION_PRIORITY = 1e-9
"""Each new option needs one backup. This low priority queues it behind those caused by a change of value."""


def replace_options(
    agent: TabularDynaState, slots: RecordArray, sweeps_through_options: bool, old_indices: Sequence[int] = ()
) -> tuple[TabularDynaState, int]:
    """Return `agent` with the options in `slots`, and the number of backups spent on fitting their models.

    `old_indices` has the previous index of each option, or NONE for a new one. An option keeps the values that it had
    learned, and in all other states starts with the value of its first action. If `sweeps_through_options`, the models
    are indexed by end state and each modelled slot is enqueued.
    """
    params, old_options, action_count = agent.hyperparameters, agent.options, agent.model.pairs.shape[1]
    used_columns = np.flatnonzero((slots["option"] != NONE).any(axis=0))
    slots = slots[:, : used_columns.max(initial=-1) + 1].copy()
    agent.status["pending_choice"] = agent.status["running_option"] = NONE
    if not has_option_values(params):
        options = make_option_models(slots, old_options.form, old_options.step_size, 0, is_linked=False)
        return agent._replace(options=options), 0
    first_action_values = np.take_along_axis(agent.values, slots["action"], axis=1)
    slots["value"] = np.nan_to_num(first_action_values, neginf=params.initial_value)

    options = make_option_models(
        slots, old_options.form, old_options.step_size, old_options.end_states.shape[2], sweeps_through_options
    )
    backup_count = (
        _fit_models(agent, options) if params.plans_with_options and agent.status["visited_state_count"] else 0
    )
    is_modelled = slots["is_modelled"] & slots["can_start"]
    modelled_slots = np.argsort(~is_modelled, axis=1, kind="stable").astype(np.uint16)
    agent.state_counts["modelled_option_count"] = is_modelled.sum(axis=1)

    values = np.hstack([agent.values[:, :action_count], np.where(slots["can_start"], first_action_values, -math.inf)])
    signs = agent.error_signs
    if params.adapts_step_size:  # a value copied from an action also takes that action's step size
        signs = np.hstack([signs[:, :action_count], np.take_along_axis(signs, slots["action"], axis=1)])
    new_agent = agent._replace(
        values=values,
        max_values=values.max(axis=1),
        last_chosen_step=np.hstack(
            [agent.last_chosen_step[:, :action_count], np.full(slots.shape, agent.status["step_count"])]
        ),
        error_signs=signs,
        modelled_choices=np.hstack([agent.modelled_choices[:, :action_count], modelled_slots]),
        options=options,
        queue=make_queue(values.size if params.search_control == PRIORITIZED else 0),
    )
    if len(old_indices):
        _copy_learned_values(agent, new_agent, np.array(old_indices))
    if params.search_control == PRIORITIZED:
        _copy_queued_actions(agent, new_agent)
    if sweeps_through_options:
        states, columns = np.nonzero(is_modelled)
        enqueue_backups(new_agent, states.copy(), action_count + columns, np.full(len(states), NEW_OPTION_PRIORITY))
    return new_agent, backup_count


def _copy_learned_values(old_agent: TabularDynaState, new_agent: TabularDynaState, old_indices: IntArray) -> None:
    """Copy the learned value of each option in each state from `old_agent` to its slot in `new_agent`."""
    action_count, old_slots, slots = old_agent.model.pairs.shape[1], old_agent.options.slots, new_agent.options.slots
    slot_old_indices = np.where(slots["option"] == NONE, NONE, old_indices[slots["option"]])
    is_intra_option = old_agent.hyperparameters.option_learning == INTRA_OPTION
    for old_slot in range(old_slots.shape[1]):
        old_records, old_values = old_slots[:, old_slot], old_agent.values[:, action_count + old_slot]
        # Without intra-option learning, the `value` field still holds the option's initial value.
        has_learned = is_intra_option | (np.isfinite(old_values) & (old_values != old_records["value"]))
        is_match = (
            (slot_old_indices == old_records["option"][:, None]) & (slot_old_indices != NONE) & has_learned[:, None]
        )
        states, columns = np.nonzero(is_match)
        learned_values = old_records["value"][states] if is_intra_option else old_values[states]
        choices = action_count + columns

        new_agent.values[states, choices] = np.where(
            np.isfinite(new_agent.values[states, choices]), learned_values, -math.inf
        )
        slots["value"][states, columns] = old_records["value"][states]
        new_agent.last_chosen_step[states, choices] = old_agent.last_chosen_step[states, action_count + old_slot]
        if old_agent.hyperparameters.adapts_step_size:
            new_agent.error_signs[states, choices] = old_agent.error_signs[states, action_count + old_slot]
    new_agent.max_values[:] = new_agent.values.max(axis=1)


def _fit_models(agent: TabularDynaState, options: TabularOptionModels) -> int:
    """Fit `options` in order of distance from the subgoals, so that deterministic dynamics need only one sweep."""
    slots = options.slots
    was_tried = np.take_along_axis(agent.model.pairs["first"], slots["action"], axis=1) != NONE
    can_be_running = (slots["option"] != NONE) & (slots["can_start"] | (slots["stop"] < 1))
    can_learn = was_tried & can_be_running
    order = np.argwhere(can_learn)[np.argsort(slots["distance"][can_learn], kind="stable")]
    options = options._replace(step_size=1.0)
    return fit_option_models(options, agent.model, agent.values, agent.random_state, order, LEARNED_DYNAMICS_TOLERANCE)


def _copy_queued_actions(old_agent: TabularDynaState, new_agent: TabularDynaState) -> None:
    entries = get_queued_entries(old_agent.queue)
    states, choices = np.divmod(entries["item"], old_agent.values.shape[1])
    is_action = choices < old_agent.model.pairs.shape[1]
    enqueue_backups(new_agent, states[is_action], choices[is_action], entries["priority"][is_action])
