"""Model-free learning of option values from real transitions (Sutton, Precup and Singh, 1999)."""

from dynaplan.core.jit import jit_helper, jit_inline, sample_uniform
from dynaplan.core.transition import Transition
from dynaplan.tabular.dyna.learning.direct_updates import compute_step_size, is_consistent_with_action, learn_value
from dynaplan.tabular.dyna.learning.value_table import is_allowed, update_value
from dynaplan.tabular.dyna.state import REPEATED_ACTION, SMDP, TabularDynaState, get_action_count
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.tabular.options.slots import find_slot


@jit_helper
def update_intra_option_values(agent: TabularDynaState, transition: Transition) -> None:
    """Intra-option Q-learning, for each option whose policy takes `transition.action`.

    Moves Q(s, o) towards r + γ·((1 − β)·Q(s′, o) + β·max Q(s′, ·)), where β is the termination probability in s′.
    """
    slots, state, next_state = agent.options.slots, transition.observation, transition.next_observation
    for slot in range(slots.shape[1]):
        current = slots[state, slot]
        if is_consistent_with_action(current, transition.action):
            next_value = agent.max_values[next_state]
            next_slot = find_slot(slots, next_state, current.option, slot)
            if _can_continue(agent, next_state, next_slot):
                successor = slots[next_state, next_slot]
                next_value = (1 - successor.stop) * successor.value + successor.stop * next_value
            # The slot also stores the value, since an option can continue in states where it cannot start.
            td_error = transition.reward + transition.discount * next_value - current.value
            current.value += compute_step_size(agent, state, get_action_count(agent) + slot, td_error) * td_error
            update_value(agent, state, get_action_count(agent) + slot, current.value, 1.0)


@jit_helper
def advance_running_option(agent: TabularDynaState, transition: Transition) -> None:
    """Add `transition` to the return of the running option, and sample its termination in the next state.

    A repeated action only counts down.
    """
    status, slots, next_state = agent.status, agent.options.slots, transition.next_observation
    if status.running_option == REPEATED_ACTION:
        status.remaining_repeat_count -= 1
        if transition.last or status.remaining_repeat_count == 0:
            status.running_option = NONE
        return
    status.option_return += status.option_discount * transition.reward
    status.option_discount *= transition.discount
    slot = find_slot(slots, next_state, status.running_option, 0)
    must_terminate = transition.last or not _can_continue(agent, next_state, slot)
    if must_terminate or sample_uniform(agent.random_state) < slots[next_state, slot].stop:
        terminate_running_option(agent, next_state)


@jit_helper
def terminate_running_option(agent: TabularDynaState, state: int) -> None:
    """Terminate the running option in `state`.

    SMDP Q-learning then moves the option's value in its start state towards its return plus the discounted max
    Q(`state`, ·).
    """
    status = agent.status
    status.running_option = NONE
    if agent.hyperparameters.option_learning == SMDP:
        target = status.option_return + status.option_discount * agent.max_values[state]
        learn_value(agent, status.start_state, status.start_choice, target)


@jit_inline
def _can_continue(agent: TabularDynaState, state: int, slot: int) -> bool:
    """Return False if `slot` is NONE, or if its action is masked in `state`."""
    return slot != NONE and is_allowed(agent, state, agent.options.slots[state, slot].action)
