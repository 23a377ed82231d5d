"""`TabularDynaState`: all the tables that Dyna's compiled code reads and writes.

A *choice* is a column of the value table. The actions come first, followed by the state's option slots. An unavailable
choice has the value −inf, so every max respects initiation sets and action masks. If options serve only for
exploration, the table has no columns for them.

Checkpoints name their arrays after the fields below, so a renamed field must be declared with `stored_as`.
"""

from typing import Any, NamedTuple

from dynaplan.core.arrays import FloatArray, IntArray, RecordArray, make_record_dtype
from dynaplan.core.jit import RandomState, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.tabular.containers.priority_queue import IndexedPriorityQueue
from dynaplan.tabular.dyna.options.models import TabularOptionModels
from dynaplan.tabular.models.primitive_model import TabularModel

UNIFORM, PRIORITIZED, TRAJECTORY, CUSTOM_SEARCH = range(4)
"""The values of `TabularDynaHyperparameters.search_control`."""
NO_BONUS, BONUS_EVERYWHERE, BONUS_ON_GOALS = range(3)
"""The values of `TabularDynaHyperparameters.bonus`."""
NO_OPTION_LEARNING, SMDP, INTRA_OPTION = range(3)
"""The values of `TabularDynaHyperparameters.option_learning`."""
EXPLORE_ACTIONS, EXPLORE_REPEATED_ACTIONS, EXPLORE_OPTIONS = range(3)
"""The values of `TabularDynaHyperparameters.exploration`."""
REPEATED_ACTION = -2
"""The value of `status.running_option` while exploration repeats the action `status.start_choice`."""

STATE_COUNTS_DTYPE = make_record_dtype(visit_count="i8", tried_action_count="i4", modelled_option_count="i4")
stored_as(visit_count="visits", tried_action_count="tried_actions", modelled_option_count="modelled_options")(
    STATE_COUNTS_DTYPE
)
PLANNING_SAMPLE_DTYPE = make_record_dtype(state="u4", action="u2", slot="u2", has_option="?")
DYNA_STATUS_DTYPE = make_record_dtype(
    step_count="i8",  # real steps that the values have learned from; the unit of τ
    backup_count="i8",  # backups made by planning
    backup_deficit="i8",  # backups made in advance of the budget; see `has_backup_deficit`
    visited_state_count="i8",
    min_absolute_change="f8",  # prioritized sweeping ignores smaller changes of a value
    mean_absolute_reward="f8",  # over the real steps; updated only if `kappa_is_relative`
    pending_choice="i8",  # the latest choice of `act`, or NONE once `learn` has seen its result
    trajectory_state="i8",  # the current state of the simulated trajectory, or NONE
    running_option="i8",  # the option being executed, or NONE; the next four fields describe that execution
    start_state="i8",
    start_choice="i8",
    option_return="f8",  # discounted sum of the rewards since `start_state`
    option_discount="f8",  # product of the discounts since `start_state`
    option_uses="i8",  # calls of `act` that chose or continued an option
    is_exploring="?",  # whether ε drew the running option or repeated action, which then cannot be interrupted
    remaining_repeat_count="i8",  # steps for which the repeated action is still taken
)
stored_as(
    step_count="steps",
    backup_count="backups",
    backup_deficit="backups_owed",
    visited_state_count="visited",
    min_absolute_change="negligible_change",
    mean_absolute_reward="reward_size",
    pending_choice="choice",
    trajectory_state="cursor",
    running_option="option",
    option_return="reward",
    option_discount="discount",
)(DYNA_STATUS_DTYPE)


@stored_as(runs_options_to_termination="runs_options_to_end")
class TabularDynaHyperparameters(NamedTuple):
    """`TabularDynaSettings` as scalars that compiled code can read. The defaults disable planning."""

    gamma: float
    step_size: float = 1.0
    epsilon: float = 0.0
    initial_value: float = 0.0
    planning_steps: int = 0
    plans_with_actions: bool = False
    plans_with_options: bool = False
    search_control: int = UNIFORM
    bonus: int = NO_BONUS
    kappa: float = 0.0
    kappa_is_relative: bool = False
    adapts_step_size: bool = False
    untried_actions_stay: bool = False
    option_learning: int = NO_OPTION_LEARNING
    runs_options_to_termination: bool = False
    learns_in_random_phase: bool = True
    interrupts_options: bool = False
    exploration: int = EXPLORE_ACTIONS
    option_probability: float = 0.0


@stored_as(
    hyperparameters="rules",
    random_state="random",
    status="clock",
    max_values="best",
    last_chosen_step="last_chosen",
    state_counts="states",
    visited_states="visited",
    modelled_choices="known",
)
class TabularDynaState(NamedTuple):
    hyperparameters: TabularDynaHyperparameters
    random_state: RandomState
    status: Any
    """One `DYNA_STATUS_DTYPE` record: counters, and the state that carries over between steps."""
    values: FloatArray
    """Q, of shape (states, choices)."""
    max_values: FloatArray
    """Shape (states,): the row maxima of `values`, cached so that a target needs one memory access."""
    last_chosen_step: IntArray
    """Shape (states, choices): the value of `status.step_count` when each choice was last taken."""
    error_signs: RecordArray
    """Shape (states, choices), of `ERROR_SIGNS_DTYPE`. It has no columns unless `adapts_step_size`."""
    state_counts: RecordArray
    """Shape (states,), of `STATE_COUNTS_DTYPE`."""
    visited_states: IntArray
    """The visited states, in order of first visit. This is the thesis's EnvironmentModel."""
    modelled_choices: IntArray
    """Shape (states, choices). Each row lists the tried actions from column 0, and the modelled slots from the
    column after the actions. `state_counts` has the lengths of both lists."""
    samples: RecordArray
    """Scratch buffer of uniform planning, of `PLANNING_SAMPLE_DTYPE`."""
    model: TabularModel
    options: TabularOptionModels
    queue: IndexedPriorityQueue
    """Empty unless the search control is prioritized sweeping."""


def has_option_values(params: TabularDynaHyperparameters) -> bool:
    """Return False if options serve only for exploration, so that nothing would update their values."""
    updates_option_values = params.plans_with_options or params.option_learning != NO_OPTION_LEARNING
    return updates_option_values or params.exploration != EXPLORE_OPTIONS


@jit_inline
def get_action_count(agent: TabularDynaState) -> int:
    return int(agent.model.pairs.shape[1])


@jit_inline
def get_choice_count(agent: TabularDynaState) -> int:
    return int(agent.values.shape[1])


@jit_inline
def get_first_action(agent: TabularDynaState, state: int, choice: int) -> int:
    """Return `choice` if it is an action, and otherwise the action that its option takes in `state`."""
    slot = choice - get_action_count(agent)
    return choice if slot < 0 else int(agent.options.slots[state, slot].action)


@jit_inline
def get_backup_budget(agent: TabularDynaState) -> int:
    """Return the number of backups allowed after one real step.

    Each planning step allows one action backup and, unless there is a backup deficit, one option backup, for the kinds
    that the agent plans with. With an empty option set the budget is Dyna's, so that the option backups are not spent
    on actions.
    """
    params = agent.hyperparameters
    if params.plans_with_actions and get_choice_count(agent) == get_action_count(agent):
        return params.planning_steps
    can_back_up_options = params.plans_with_options & (not has_backup_deficit(agent))
    return params.planning_steps * (params.plans_with_actions + can_back_up_options)


@jit_inline
def has_backup_deficit(agent: TabularDynaState) -> bool:
    """Return whether repairing the option models for a new goal used more backups than the budget has since allowed.

    Option backups are skipped until the deficit is zero.
    """
    return bool(agent.status.backup_deficit > 0)


@jit_inline
def reduce_backup_deficit(agent: TabularDynaState) -> None:
    """Subtract one real step's budget of option backups from the deficit."""
    agent.status.backup_deficit = max(0, agent.status.backup_deficit - agent.hyperparameters.planning_steps)
