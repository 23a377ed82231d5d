"""Allocation and resizing of `TabularDynaState`. Both run in Python, since the update rules cannot allocate."""

import math

import numpy as np

from dynaplan.core.arrays import make_record
from dynaplan.core.jit import make_random_state
from dynaplan.tabular.containers.priority_queue import double_queue_capacity, make_queue
from dynaplan.tabular.containers.resizing import double_capacity
from dynaplan.tabular.dyna.learning.step_sizes import ERROR_SIGNS_DTYPE
from dynaplan.tabular.dyna.options.models import JOINT, make_option_models
from dynaplan.tabular.dyna.state import (
    DYNA_STATUS_DTYPE,
    PLANNING_SAMPLE_DTYPE,
    PRIORITIZED,
    STATE_COUNTS_DTYPE,
    TabularDynaHyperparameters,
    TabularDynaState,
)
from dynaplan.tabular.models.primitive_model import NONE, TabularModel, double_state_capacity
from dynaplan.tabular.options.slots import make_empty_slots

SAMPLE_BATCH_SIZE = 8
"""Uniform planning draws this many samples at a time: about as many memory accesses as a CPU can overlap."""


def make_dyna_state(
    params: TabularDynaHyperparameters, model: TabularModel, seed: int, option_model_form: int, max_end_states: int
) -> TabularDynaState:
    """Return the state of an untrained agent with no options.

    `option_model_form` is JOINT, SEPARATE or THESIS. An option model keeps `max_end_states` for each start state.
    """
    state_count, action_count = model.pairs.shape
    has_expected_targets = option_model_form == JOINT and model.status["may_average"]
    model_step_size = 1.0 if has_expected_targets else params.step_size  # an expectation needs no averaging
    return TabularDynaState(
        params,
        make_random_state(seed, "agent"),
        make_record(DYNA_STATUS_DTYPE, pending_choice=NONE, trajectory_state=NONE, running_option=NONE),
        values=np.full((state_count, action_count), params.initial_value),
        max_values=np.full(state_count, params.initial_value),
        last_chosen_step=np.zeros((state_count, action_count), np.int64),
        error_signs=np.zeros((state_count, action_count * params.adapts_step_size), ERROR_SIGNS_DTYPE),
        state_counts=np.zeros(state_count, STATE_COUNTS_DTYPE),
        visited_states=np.zeros(state_count, np.uint32),
        modelled_choices=np.zeros((state_count, action_count), np.uint16),
        samples=np.zeros(SAMPLE_BATCH_SIZE, PLANNING_SAMPLE_DTYPE),
        model=model,
        options=make_option_models(
            make_empty_slots(state_count), option_model_form, model_step_size, max_end_states, is_linked=False
        ),
        queue=make_queue(state_count * action_count if params.search_control == PRIORITIZED else 0),
    )


def double_dyna_state_capacity(agent: TabularDynaState) -> TabularDynaState:
    """Return `agent` with rows for twice as many states. The new states have no options."""
    model, options = agent.model, agent.options
    is_action = np.arange(agent.values.shape[1]) < model.pairs.shape[1]
    return agent._replace(
        values=double_capacity(agent.values, np.where(is_action, agent.hyperparameters.initial_value, -math.inf)),
        max_values=double_capacity(agent.max_values, agent.hyperparameters.initial_value),
        last_chosen_step=double_capacity(agent.last_chosen_step),
        error_signs=double_capacity(agent.error_signs),
        state_counts=double_capacity(agent.state_counts),
        visited_states=double_capacity(agent.visited_states),
        modelled_choices=double_capacity(agent.modelled_choices),
        model=double_state_capacity(model),
        options=options._replace(
            slots=double_capacity(options.slots, make_empty_slots(1, 1)[0, 0]),
            end_states=double_capacity(options.end_states),
            accumulated_weights=double_capacity(options.accumulated_weights),
            accumulated_states=double_capacity(options.accumulated_states),
            links=double_capacity(options.links),
            first_link=double_capacity(options.first_link, NONE),
        ),
        queue=double_queue_capacity(agent.queue),
    )
