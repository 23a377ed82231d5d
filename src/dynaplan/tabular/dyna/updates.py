"""`learn` and the entry points of Q-learning, Dyna, Dyno and Dyna+options, which differ only in what they plan with."""

import math

from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.core.jit import (
    Box,
    jit_entry_point,
    jit_entry_point_no_alloc,
    jit_helper,
    jit_inline,
    sample_integer,
)
from dynaplan.core.transition import Transition
from dynaplan.tabular.adapter.driver import FiniteEnvironmentState, make_request_handler, make_segment_runner
from dynaplan.tabular.dyna.acting import act
from dynaplan.tabular.dyna.learning.direct_updates import (
    is_consistent_with_action,
    reset_staleness,
    update_from_experience,
    update_models,
)
from dynaplan.tabular.dyna.learning.option_values import (
    advance_running_option,
    update_intra_option_values,
)
from dynaplan.tabular.dyna.learning.value_table import sample_allowed_choice
from dynaplan.tabular.dyna.planning import sampling, sweeping
from dynaplan.tabular.dyna.planning.backups import has_model, sample_modelled_choice
from dynaplan.tabular.dyna.state import (
    INTRA_OPTION,
    NO_BONUS,
    PRIORITIZED,
    UNIFORM,
    TabularDynaState,
    get_action_count,
    get_backup_budget,
    get_choice_count,
    reduce_backup_deficit,
)
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.worlds.finite.mdp import Mdp


@jit_inline
def learn(agent: TabularDynaState, transition: Transition) -> None:
    """The loop body of Algorithms 1, 6, 10 and 13: update the models and the values from `transition`, then plan."""
    update_models(agent, transition)
    if not should_update_values(agent, transition):
        return
    old_max_value = agent.max_values[transition.observation]
    update_values(agent, transition)

    if agent.hyperparameters.search_control == UNIFORM:
        sampling.plan_uniformly(agent, agent.hyperparameters.planning_steps)
    elif agent.hyperparameters.search_control == PRIORITIZED:
        _plan_by_priority(agent, transition, old_max_value)
    else:
        sampling.plan_along_trajectories(agent, get_backup_budget(agent), transition.observation)


@jit_inline
def should_update_values(agent: TabularDynaState, transition: Transition) -> bool:
    """Return False if `transition` is from a random phase that trains only the models, as in the thesis."""
    return not transition.random or agent.hyperparameters.learns_in_random_phase


@jit_inline
def update_values(agent: TabularDynaState, transition: Transition) -> None:
    """Update the action value and the option values from the real `transition`."""
    reset_staleness(agent, transition)
    reduce_backup_deficit(agent)
    update_from_experience(agent, transition)
    if agent.hyperparameters.option_learning == INTRA_OPTION:
        update_intra_option_values(agent, transition)
    if agent.status.running_option != NONE:
        advance_running_option(agent, transition)


@jit_helper
def _plan_by_priority(agent: TabularDynaState, transition: Transition, old_max_value: float) -> None:
    """Enqueue the backups that `transition` has invalidated, then run prioritized sweeping.

    `old_max_value` is the maximum value of `transition.observation` before the direct update.
    """
    params, state, budget = agent.hyperparameters, transition.observation, get_backup_budget(agent)
    sweeping.propagate_change(agent, state, old_max_value)
    for slot in range(agent.options.slots.shape[1] if params.plans_with_options else 0):
        option = agent.options.slots[state, slot]
        if is_consistent_with_action(option, transition.action) and option.is_modelled and option.can_start:
            # `update_models` has just changed this option's model.
            sweeping.enqueue_backup(agent, state, get_action_count(agent) + slot, math.inf)

    # No event enqueues a choice when its bonus grows, so enqueue one random choice at each step.
    if params.bonus != NO_BONUS and budget > 0:
        sampled_state = agent.visited_states[sample_integer(agent.random_state, agent.status.visited_state_count)]
        if params.untried_actions_stay:  # untried actions have a model too
            sampled_choice = sample_allowed_choice(agent, sampled_state, get_choice_count(agent))
        else:
            sampled_choice = sample_modelled_choice(agent, sampled_state)
        if sampled_choice != NONE and has_model(agent, sampled_state, sampled_choice):
            sweeping.enqueue_backup(agent, sampled_state, sampled_choice, math.inf)
    sweeping.run_sweep(agent, budget)


# Numba cannot cache these closures on disk, so each gets a module-level wrapper.
_run_segment, _handle_request = make_segment_runner(act, learn), make_request_handler(act, learn)


@jit_entry_point_no_alloc
def run_segment(
    agent: TabularDynaState, mdp: Mdp, environment: FiniteEnvironmentState, segment: RolloutSegment, log: EpisodeLog
) -> None:
    _run_segment(agent, mdp, environment, segment, log)


@jit_entry_point
def handle_request(
    box: Box[TabularDynaState], state: int, action: int, reward: float, discount: float, next_state: int, request: int
) -> int:
    return _handle_request(box.content, state, action, reward, discount, next_state, request)
