"""Learning option models from single steps: the thesis's Algorithm 12, and its expectation over outcome counts."""

import math

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.jit import RandomState, jit_entry_point, jit_inline
from dynaplan.tabular.dyna.options.end_states import accumulate_target, store_end_states
from dynaplan.tabular.dyna.options.models import JOINT, THESIS, TabularOptionModels
from dynaplan.tabular.models.primitive_model import (
    NONE,
    TabularModel,
    get_next_outcome_index,
    get_outcome_probability,
    predict_discount,
    predict_reward,
)
from dynaplan.tabular.options.slots import DIVISION_EPSILON, MIN_SWEEP_COUNT, find_slot

MAX_FITTING_BACKUPS = 10_000_000
"""A fit stops after this many backups even without convergence, which bounds it to about a second."""


@jit_inline
def update_option_model(
    options: TabularOptionModels,
    values: FloatArray,
    random_state: RandomState,
    state: int,
    slot: int,
    next_state: int,
    reward: float,
    gamma: float,
) -> None:
    """Algorithm 12, for the option o in `slot`, which moved from s to s′. β is its termination probability in s′.

    r(s, o)     ← r(s, o)     + α·(r + γ·(1 − β)·r(s′, o) − r(s, o))
    γ(s, o)     ← γ(s, o)     + α·(β + γ·(1 − β)·γ(s′, o) − γ(s, o))
    p(· | s, o) ← p(· | s, o) + α·(β·1(s′) + (1 − β)·p(· | s′, o) − p(· | s, o))
    """
    alpha, current = options.step_size, options.slots[state, slot]
    next_slot, beta = _get_slot_and_termination(options, values, next_state, current.option, slot)
    successor = options.slots[next_state, next_slot]

    current.reward += alpha * (reward + gamma * (1 - beta) * successor.reward - current.reward)

    termination_discount = beta * _get_final_step_discount(options, gamma)
    current.discount += alpha * (termination_discount + gamma * (1 - beta) * successor.discount - current.discount)

    # A terminal step has no end state.
    end_count = accumulate_target(options, 0, alpha, beta, next_state, next_slot) if gamma > 0 else 0
    store_end_states(options, random_state, state, slot, end_count)

    current.is_modelled |= gamma == 0 or beta > 0 or successor.is_modelled  # a termination was observed


@jit_inline
def update_option_model_in_expectation(
    options: TabularOptionModels,
    model: TabularModel,
    values: FloatArray,
    random_state: RandomState,
    state: int,
    slot: int,
) -> None:
    """Algorithm 12, with each target averaged over the outcomes that `model` predicts for the option's action.

    This also learns the JOINT form, whose end-state weights include the discount until termination.
    """
    alpha, current, is_joint = options.step_size, options.slots[state, slot], options.form == JOINT
    pair = model.pairs[state, current.action]
    reward_target = discount_target = 0.0
    end_count, can_terminate = 0, False

    index = pair.first
    while index != NONE:
        outcome = model.outcomes[index]
        probability, next_state, gamma = (
            get_outcome_probability(model, pair, outcome),
            outcome.next_state,
            predict_discount(model, outcome),
        )
        next_slot, beta = _get_slot_and_termination(options, values, next_state, current.option, slot)
        successor = options.slots[next_state, next_slot]
        if is_joint and not successor.is_modelled:
            beta = 1.0  # terminating is a feasible behaviour, so the model never overestimates
        continuation = gamma * (1 - beta)

        reward_target += probability * (predict_reward(model, outcome) + continuation * successor.reward)
        if gamma > 0:
            discount_target += probability * (
                beta * _get_final_step_discount(options, gamma) + continuation * successor.discount
            )
            weight = alpha * probability * (gamma if is_joint else 1.0)
            end_count = accumulate_target(options, end_count, weight, beta, next_state, next_slot)
        can_terminate |= gamma == 0 or beta > 0 or successor.is_modelled
        index = get_next_outcome_index(model, outcome)

    current.reward += alpha * (reward_target - current.reward)
    current.discount += alpha * (discount_target - current.discount)
    current.is_modelled |= can_terminate
    store_end_states(options, random_state, state, slot, end_count)


@jit_inline
def learn_option_model(
    options: TabularOptionModels,
    model: TabularModel,
    values: FloatArray,
    random_state: RandomState,
    state: int,
    slot: int,
) -> None:
    """Update the option model in `slot` of `state`, from the outcomes that `model` holds for its action."""
    if options.form == JOINT or model.status.averages_outcomes:
        update_option_model_in_expectation(options, model, values, random_state, state, slot)
    else:
        latest_outcome = model.outcomes[model.pairs[state, options.slots[state, slot].action].first]
        reward, gamma = predict_reward(model, latest_outcome), predict_discount(model, latest_outcome)
        update_option_model(options, values, random_state, state, slot, latest_outcome.next_state, reward, gamma)


@jit_entry_point
def fit_option_models(
    options: TabularOptionModels,
    model: TabularModel,
    values: FloatArray,
    random_state: RandomState,
    order: IntArray,
    tolerance: float,
) -> int:
    """Sweep over the (state, slot) rows of `order` until no update exceeds `tolerance`. Return the backup count."""
    backup_count, sweep_count, max_change = 0, 0, math.inf
    while max_change > tolerance and (sweep_count < MIN_SWEEP_COUNT or backup_count < MAX_FITTING_BACKUPS):
        max_change = 0.0
        for state, slot in order:
            option_slot = options.slots[state, slot]
            old_reward, old_discount = option_slot.reward, option_slot.discount
            update_option_model_in_expectation(options, model, values, random_state, state, slot)
            relative_reward_change = abs(option_slot.reward - old_reward) / (abs(option_slot.reward) + DIVISION_EPSILON)
            max_change = max(max_change, abs(option_slot.discount - old_discount), relative_reward_change)
        sweep_count += 1
        backup_count += len(order)
    return backup_count


@jit_inline
def _get_slot_and_termination(
    options: TabularOptionModels, values: FloatArray, state: int, option: int, slot_hint: int
) -> tuple[int, float]:
    """Return the slot of `option` in `state`, and its termination probability β there.

    β is 1 if the option has no slot in `state`, or if its action is masked, which `values` marks with −inf.
    """
    slot = find_slot(options.slots, state, option, slot_hint)
    successor = options.slots[state, slot]
    must_terminate = slot == NONE or values[state, successor.action] == -math.inf
    return slot, 1.0 if must_terminate else successor.stop


@jit_inline
def _get_final_step_discount(options: TabularOptionModels, gamma: float) -> float:
    """Return the discount of an option's last step: `gamma`, or 1 for a non-terminal step in the THESIS form."""
    return 1.0 if options.form == THESIS and gamma > 0 else gamma
