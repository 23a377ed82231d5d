"""Action selection: ε-greedy choice, temporally extended exploration, and the execution of options."""

from dynaplan.core.jit import RandomState, jit_inline, sample_integer, sample_uniform
from dynaplan.tabular.adapter.compiled_agent import TIE_TOLERANCE
from dynaplan.tabular.dyna.learning.option_values import terminate_running_option
from dynaplan.tabular.dyna.learning.value_table import is_allowed, sample_allowed_choice, select_greedy_choice
from dynaplan.tabular.dyna.options.models import compute_option_model_target
from dynaplan.tabular.dyna.state import (
    EXPLORE_OPTIONS,
    EXPLORE_REPEATED_ACTIONS,
    INTRA_OPTION,
    REPEATED_ACTION,
    SMDP,
    TabularDynaState,
    get_action_count,
    get_choice_count,
    get_first_action,
)
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import find_slot

MAX_REPEAT_COUNT = 10_000
"""The zeta distribution has no finite mean, so its samples are clipped."""


@jit_inline
def act(agent: TabularDynaState, state: int) -> int:
    """Return the action for `state`: that of the running option if it continues, or else of an ε-greedy choice."""
    params = agent.hyperparameters
    if agent.options.slots.shape[1] > 0 or params.exploration == EXPLORE_REPEATED_ACTIONS:
        return _act_with_options(agent, state)
    if sample_uniform(agent.random_state) < params.epsilon:
        action = sample_allowed_choice(agent, state, get_action_count(agent))
    else:
        action = select_greedy_choice(agent, state, get_action_count(agent))
    agent.status.pending_choice = action
    return action


@jit_inline
def _act_with_options(agent: TabularDynaState, state: int) -> int:
    params, status, action_count = agent.hyperparameters, agent.status, get_action_count(agent)
    running_choice = _find_running_choice(agent, state)
    if running_choice != NONE and _should_continue(agent, state, running_choice):
        return _take_choice(agent, state, running_choice)

    choice, status.is_exploring = NONE, False
    if sample_uniform(agent.random_state) < params.epsilon:
        if params.exploration == EXPLORE_OPTIONS:
            choice = _sample_exploratory_option(agent, state)
            status.is_exploring = choice != NONE
        if choice == NONE:
            # SMDP Q-learning updates only the options that it executes, so it also explores among options.
            candidate_count = get_choice_count(agent) if params.option_learning == SMDP else action_count
            choice = sample_allowed_choice(agent, state, candidate_count)
            status.is_exploring = params.exploration == EXPLORE_REPEATED_ACTIONS and choice < action_count
    else:
        choice = select_greedy_choice(agent, state, get_choice_count(agent))

    # An option that the agent may leave runs for as long as it is chosen again. Any other choice interrupts it.
    was_previous_action_observed = status.pending_choice == NONE
    if status.running_option >= 0 and not params.runs_options_to_termination and was_previous_action_observed:
        if choice == running_choice:
            return _take_choice(agent, state, choice)
        terminate_running_option(agent, state)
    _start_choice(agent, state, choice)
    return _take_choice(agent, state, choice)


@jit_inline
def _find_running_choice(agent: TabularDynaState, state: int) -> int:
    """Return the choice that continues the running option or the repeated action in `state`, or NONE if none can."""
    status = agent.status
    if status.running_option == NONE:
        return NONE
    choice = int(status.start_choice)
    if status.running_option != REPEATED_ACTION:
        slot = find_slot(agent.options.slots, state, status.running_option, 0)
        if slot == NONE:
            return NONE
        choice = get_action_count(agent) + slot
    return choice if is_allowed(agent, state, get_first_action(agent, state, choice)) else NONE


@jit_inline
def _should_continue(agent: TabularDynaState, state: int, running_choice: int) -> bool:
    """Return whether `running_choice` is taken in `state` without a new ε-greedy choice.

    With `interrupts_options`, that is so unless its value is below max Q(`state`, ·) (Sutton et al., 1999, section 4).
    """
    params = agent.hyperparameters
    if agent.status.is_exploring or params.runs_options_to_termination:
        return True
    if not params.interrupts_options:
        return False
    slot, max_value = running_choice - get_action_count(agent), agent.max_values[state]
    option_slot = agent.options.slots[state, slot]
    # The value table has no entry for an option in a state where it can continue, but not start.
    if option_slot.can_start:
        value = agent.values[state, running_choice]
    elif params.option_learning == INTRA_OPTION:
        value = option_slot.value
    elif params.plans_with_options and option_slot.is_modelled:
        value = compute_option_model_target(agent.options, agent.max_values, agent.random_state, state, slot)
    else:
        return True
    return bool(value >= max_value - TIE_TOLERANCE * abs(max_value))


@jit_inline
def _start_choice(agent: TabularDynaState, state: int, choice: int) -> None:
    """Record `choice` as running if a later step or update depends on it."""
    params, status, slot = agent.hyperparameters, agent.status, choice - get_action_count(agent)
    status.running_option = NONE
    if slot < 0:
        if status.is_exploring:
            status.running_option, status.start_choice = REPEATED_ACTION, choice
            status.remaining_repeat_count = sample_repeat_count(agent.random_state)
        return
    can_continue = status.is_exploring or params.runs_options_to_termination or params.interrupts_options
    if can_continue or params.option_learning == SMDP:
        status.running_option = agent.options.slots[state, slot].option
        status.start_state, status.start_choice = state, choice
        status.option_return, status.option_discount = 0.0, 1.0


@jit_inline
def _take_choice(agent: TabularDynaState, state: int, choice: int) -> int:
    """Record `choice` as pending, and return its action in `state`."""
    action = get_first_action(agent, state, choice)
    agent.status.option_uses += choice >= get_action_count(agent)
    agent.status.pending_choice = choice if choice < get_choice_count(agent) else action
    return action


@jit_inline
def _sample_exploratory_option(agent: TabularDynaState, state: int) -> int:
    """With `option_probability`, return the choice of a random option that can start in `state`. Else return NONE."""
    choice, available_count = NONE, 0
    if sample_uniform(agent.random_state) < agent.hyperparameters.option_probability:
        for slot in range(agent.options.slots.shape[1]):
            option_slot = agent.options.slots[state, slot]
            if option_slot.can_start and is_allowed(agent, state, option_slot.action):
                available_count += 1
                if sample_integer(agent.random_state, available_count) == 0:  # reservoir sampling
                    choice = get_action_count(agent) + slot
    return choice


@jit_inline
def sample_repeat_count(random_state: RandomState) -> int:
    """Sample n ≥ 1 with probability proportional to 1 / n², as εz-greedy does (Dabney et al., 2021).

    The proposal ⌊1 / u⌋ has the probability 1 / (n·(n + 1)), and is accepted with the probability (n + 1) / (2·n).
    """
    while True:
        count = int(1 / (1 - sample_uniform(random_state)))
        if 2 * sample_uniform(random_state) < 1 + 1 / count:
            return min(count, MAX_REPEAT_COUNT)
