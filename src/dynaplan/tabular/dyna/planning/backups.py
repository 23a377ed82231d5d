"""Backups, each of which moves one value towards the target that the models predict."""

import math

import numpy as np

from dynaplan.core.jit import jit_inline, sample_integer
from dynaplan.tabular.dyna.learning.value_table import update_value
from dynaplan.tabular.dyna.options.models import compute_option_model_target, sample_end_state
from dynaplan.tabular.dyna.state import (
    BONUS_EVERYWHERE,
    NO_BONUS,
    TabularDynaState,
    get_action_count,
    has_backup_deficit,
)
from dynaplan.tabular.models.primitive_model import NONE, compute_expected_target, predict_discount, sample_outcome

MIN_REWARD_SCALE = 1e-100
"""The reward scale before any nonzero reward. Any positive value lets the bonus direct exploration, and this one is
too small to mask the first reward."""


@jit_inline
def back_up_action(agent: TabularDynaState, state: int, action: int, step_size: float) -> None:
    """Algorithms 3, 8 and 20: move Q(s, a) towards r + κ√τ + γ·max Q(s′, ·), using the primitive model."""
    update_value(agent, state, action, _compute_action_target(agent, state, action), step_size)
    agent.status.backup_count += 1


@jit_inline
def back_up_option(agent: TabularDynaState, state: int, slot: int, step_size: float) -> None:
    """Algorithms 11 and 21: move Q(s, o) towards r + κ√τ + γ·max Q(s′, ·), using the option model in `slot`."""
    if not has_backup_deficit(agent):
        target = _compute_option_target(agent, state, slot)
        update_value(agent, state, get_action_count(agent) + slot, target, step_size)
        agent.status.backup_count += 1


@jit_inline
def back_up_choice(agent: TabularDynaState, state: int, choice: int, step_size: float) -> None:
    if choice < get_action_count(agent):
        back_up_action(agent, state, choice, step_size)
    else:
        back_up_option(agent, state, choice - get_action_count(agent), step_size)


@jit_inline
def compute_backup_target(agent: TabularDynaState, state: int, choice: int) -> float:
    """Return the target that `back_up_choice` would use, including the bonus."""
    if choice < get_action_count(agent):
        return _compute_action_target(agent, state, choice)
    return _compute_option_target(agent, state, choice - get_action_count(agent))


@jit_inline
def compute_bonus(agent: TabularDynaState, state: int, choice: int, action: int) -> float:
    """Return the exploration bonus κ√τ of `choice` (Algorithms 3, 20 and 21).

    `action` is the first action of `choice`. With BONUS_ON_GOALS, the bonus is 0 unless its latest outcome is terminal.
    """
    if agent.hyperparameters.bonus == NO_BONUS:
        return 0.0
    steps_since_chosen = agent.status.step_count - agent.last_chosen_step[np.uint64(state), np.uint64(choice)]
    bonus = agent.hyperparameters.kappa * math.sqrt(steps_since_chosen)
    if agent.hyperparameters.kappa_is_relative:
        bonus *= max(agent.status.mean_absolute_reward, MIN_REWARD_SCALE)
    if agent.hyperparameters.bonus == BONUS_EVERYWHERE:
        return bonus
    latest_index = agent.model.pairs[np.uint64(state), np.uint64(action)].first
    is_goal: bool = (latest_index != NONE) & (predict_discount(agent.model, agent.model.outcomes[latest_index]) == 0)
    return bonus * is_goal


@jit_inline
def has_model(agent: TabularDynaState, state: int, choice: int) -> bool:
    """Return whether the agent plans with this kind of `choice`, and has a prediction for it in `state`."""
    params, slot = agent.hyperparameters, choice - get_action_count(agent)
    if slot >= 0:
        return params.plans_with_options and agent.options.slots[state, slot].is_modelled
    return params.plans_with_actions and (params.untried_actions_stay or agent.model.pairs[state, choice].first != NONE)


@jit_inline
def sample_modelled_choice(agent: TabularDynaState, state: int) -> int:
    """Sample uniformly from the tried actions and modelled options of `state` that the agent plans with.

    Returns NONE if there are none.
    """
    tried_count = agent.state_counts[state].tried_action_count * agent.hyperparameters.plans_with_actions
    modelled_count = agent.state_counts[state].modelled_option_count * agent.hyperparameters.plans_with_options
    if tried_count + modelled_count == 0:
        return NONE
    index = sample_integer(agent.random_state, tried_count + modelled_count)
    if index < tried_count:
        return int(agent.modelled_choices[state, index])
    action_count = get_action_count(agent)
    return action_count + int(agent.modelled_choices[state, action_count + index - tried_count])


@jit_inline
def sample_next_state(agent: TabularDynaState, state: int, choice: int) -> int:
    """Sample the successor of `choice` from the models. Return NONE if it is terminal, or if `choice` is untried."""
    slot = choice - get_action_count(agent)
    if slot >= 0:
        has_end_state = agent.options.slots[state, slot].end_count > 0
        return sample_end_state(agent.options, agent.random_state, state, slot) if has_end_state else NONE
    if agent.model.pairs[state, choice].first == NONE:
        return NONE
    outcome = sample_outcome(agent.model, agent.random_state, state, choice)
    return int(outcome.next_state) if predict_discount(agent.model, outcome) > 0 else NONE


@jit_inline
def _compute_action_target(agent: TabularDynaState, state: int, action: int) -> float:
    if agent.hyperparameters.untried_actions_stay and agent.model.pairs[state, action].first == NONE:
        target = agent.hyperparameters.gamma * agent.max_values[state]
    else:
        target = compute_expected_target(agent.model, agent.max_values, state, action)
    return float(target + compute_bonus(agent, state, action, action))


@jit_inline
def _compute_option_target(agent: TabularDynaState, state: int, slot: int) -> float:
    choice, action = get_action_count(agent) + slot, agent.options.slots[state, slot].action
    target = compute_option_model_target(agent.options, agent.max_values, agent.random_state, state, slot)
    return target + compute_bonus(agent, state, choice, action)
