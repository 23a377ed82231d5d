"""Updates from a real transition: the models, one action value, and the staleness counters."""

from typing import Any

from dynaplan.core.jit import jit_inline
from dynaplan.core.transition import Transition
from dynaplan.tabular.dyna.learning.step_sizes import adapt_step_size
from dynaplan.tabular.dyna.learning.value_table import update_value
from dynaplan.tabular.dyna.options.model_learning import learn_option_model
from dynaplan.tabular.dyna.state import TabularDynaState, get_action_count, get_first_action
from dynaplan.tabular.models.primitive_learning import remove_goal_effects, update_model
from dynaplan.tabular.models.primitive_model import NONE, compute_expected_target


@jit_inline
def update_models(agent: TabularDynaState, transition: Transition) -> int:
    """Run Algorithm 9, then Algorithm 12 for each option whose policy takes `transition.action`.

    Returns the result of `update_model`.
    """
    state = transition.observation
    _record_visit(agent, state, transition.action)
    change_kind = update_model(agent.model, remove_goal_effects(agent.model, transition, agent.hyperparameters.gamma))

    counts = agent.state_counts[state]
    for slot in range(agent.options.slots.shape[1] if agent.hyperparameters.plans_with_options else 0):
        option_slot = agent.options.slots[state, slot]
        if is_consistent_with_action(option_slot, transition.action):
            was_modelled = option_slot.is_modelled
            learn_option_model(agent.options, agent.model, agent.values, agent.random_state, state, slot)
            if option_slot.is_modelled and option_slot.can_start and not was_modelled:
                agent.modelled_choices[state, get_action_count(agent) + counts.modelled_option_count] = slot
                counts.modelled_option_count += 1
    return change_kind


@jit_inline
def update_from_experience(agent: TabularDynaState, transition: Transition) -> None:
    """Algorithms 2 and 7: move Q(s, a) towards r + γ·max Q(s′, ·).

    If the model keeps outcome counts, the target is the expectation under them, which removes the sampling noise.
    """
    if agent.model.status.may_average:
        target = compute_expected_target(agent.model, agent.max_values, transition.observation, transition.action)
    else:
        target = transition.reward + transition.discount * agent.max_values[transition.next_observation]
    learn_value(agent, transition.observation, transition.action, target)


@jit_inline
def learn_value(agent: TabularDynaState, state: int, choice: int, target: float) -> None:
    """Move Q(`state`, `choice`) towards `target`, which comes from real experience."""
    step_size = compute_step_size(agent, state, choice, target - agent.values[state, choice])
    update_value(agent, state, choice, target, step_size)


@jit_inline
def compute_step_size(agent: TabularDynaState, state: int, choice: int, td_error: float) -> float:
    """Return α for Q(`state`, `choice`). An adaptive step size also records the sign of `td_error`."""
    if agent.hyperparameters.adapts_step_size:
        return adapt_step_size(agent.error_signs[state, choice], td_error)
    return agent.hyperparameters.step_size


@jit_inline
def reset_staleness(agent: TabularDynaState, transition: Transition) -> None:
    """Count `transition` and its reward, and reset τ to 0 for its action and for the option that selected it."""
    status = agent.status
    status.step_count += 1
    if agent.hyperparameters.kappa_is_relative:
        status.mean_absolute_reward += (abs(transition.reward) - status.mean_absolute_reward) / status.step_count
    agent.last_chosen_step[transition.observation, transition.action] = status.step_count
    if (
        status.pending_choice != NONE
        and get_first_action(agent, transition.observation, status.pending_choice) == transition.action
    ):
        agent.last_chosen_step[transition.observation, status.pending_choice] = status.step_count
    status.pending_choice = NONE


@jit_inline
def is_consistent_with_action(option_slot: Any, action: int) -> bool:
    """Return whether `option_slot` holds an option that can start or continue in its state, and takes `action`."""
    can_be_running = option_slot.can_start | (option_slot.stop < 1)
    return bool((option_slot.action == action) & (option_slot.option != NONE) & can_be_running)


@jit_inline
def _record_visit(agent: TabularDynaState, state: int, action: int) -> None:
    """Update the lists that planning samples from: the visited states, and the tried actions of `state`."""
    counts = agent.state_counts[state]
    if counts.visit_count == 0:
        agent.visited_states[agent.status.visited_state_count] = state
        agent.status.visited_state_count += 1
    counts.visit_count += 1
    if agent.model.pairs[state, action].first == NONE:
        agent.modelled_choices[state, counts.tried_action_count] = action
        counts.tried_action_count += 1
