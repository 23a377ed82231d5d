"""The state that all components share: the model, per-pair and per-state records, and the look-ahead budget."""

from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import (
    FloatArray,
    IntArray,
    RecordArray,
    make_record,
    make_record_array,
    make_record_dtype,
)
from dynaplan.core.jit import RandomState, jit_inline, make_random_state
from dynaplan.core.saving import stored_as
from dynaplan.tabular.models.primitive_model import NONE, TabularModel, predict_discount, predict_reward

MAX_GAMMA = 1 - 1e-6
"""The cap on γ, which keeps the value of a non-terminating policy finite in an undiscounted world."""
NEVER = 0
"""The `last_try_step` of an untried action. Steps count from 1."""
UNSET_REWARD_SCALE = 1e-100
"""`reward_scale` before the first nonzero reward. It is tiny, so that costs charged meanwhile are negligible later."""

PAIR_RECORD_DTYPE = stored_as(last_try_step="tried_at", try_count="tries", failure_rate="failing")(
    make_record_dtype(
        value="f8",  # Q(s, a), or −inf until the action has been tried
        last_try_step="i8",
        try_count="f8",  # since the last detected change
        mean_reward="f8",
        failure_rate="f4",  # the fraction of tries that terminated outside a goal
        is_masked="?",
        is_unconfirmed="?",  # whether the last try contradicted the model, possibly through noise
    )
)
STATE_RECORD_DTYPE = stored_as(
    propagated_value="passed_value",
    path_cost="trip_costs",
    reward_copy_step="shared_at",
    return_state="back_to",
    return_action="back_action",
    goal_index="goal",
    is_updated="is_valued",
    is_in_frontier="is_open",
    has_model_changed="is_new",
)(
    make_record_dtype(
        propagated_value="f8",  # the value from which the predecessors were last backed up
        path_cost="f8",  # the total cost of exploration paths to this state
        visits="i8",
        fitted_visits="i8",  # `visits` when the state's options were last fitted
        reward_copy_step="i8",  # the last step at which a changed reward was copied to all incoming outcomes
        hazard_prior="f4",  # the prior probability that an action slips into a hazard, or 0
        hazard_reward="f4",
        return_state="i4",  # a state that `return_action` is known to lead to
        return_action="i2",
        goal_index="i2",  # the index in the goal table, or NONE
        is_known="?",
        is_updated="?",  # whether the state has been backed up since the last value reset
        is_in_frontier="?",  # whether the state is on the stack of states with untried actions
        has_model_changed="?",  # since the options were fitted
        is_contradicted="?",  # whether an outcome has changed, which may invalidate the options
    )
)
SHARED_STATUS_DTYPE = stored_as(
    look_ahead_limit="allowed_look_aheads",
    known_state_count="known_states",
    tried_pair_count="tried_pairs",
    baseline_reward="ordinary_reward",
    baseline_votes="ordinary_lead",
    value_floor="floor",
    reward_scale="unit",
    greedy_reward_sum="greedy_rewards",
    last_reset_step="changed_at",
    has_hidden_tasks="tasks_are_hidden",
    has_converged="is_settled",
)(
    make_record_dtype(
        gamma="f8",
        planning_steps="i8",
        steps="i8",
        look_aheads="i8",
        look_ahead_limit="i8",
        option_uses="i8",  # route queries answered by an option instead of the search near the goal
        known_state_count="i8",
        tried_pair_count="i8",
        baseline_reward="f8",  # the majority reward of non-terminal outcomes
        baseline_votes="i8",  # the counter of the majority vote for `baseline_reward`
        value_floor="f8",  # the value of receiving the lowest non-terminal reward forever
        reward_scale="f8",  # the mean |reward| of the non-exploratory steps
        greedy_steps="i8",
        greedy_reward_sum="f8",  # the sum of |reward| over those steps
        episodes="i8",
        goal_reward="f8",  # the maximum reward of any goal, or 0
        prior_count="f8",  # the number of samples that `hazard_prior` is worth
        last_reset_step="i8",  # the last step at which the values were reset
        previous_state="i8",  # in this episode, or NONE
        has_tasks="?",  # whether there is one goal state at a time; the model stores it, if it is known
        has_hidden_tasks="?",
        has_converged="?",  # whether the sweep has converged since the last reset
    )
)


@stored_as(pair_records="choices", state_records="places", state_values="best", known_states="known")
class SharedState(NamedTuple):
    model: TabularModel
    pair_records: RecordArray
    """Shape (state, action)."""
    state_records: RecordArray
    state_values: FloatArray
    """V(s)."""
    known_states: IntArray
    """The visited states in order of first visit. The first `status.known_state_count` entries are valid."""
    random: RandomState
    status: Any


def make_shared_state(model: TabularModel, gamma: float, planning_steps: int, seed: int) -> SharedState:
    state_count, action_count = model.pairs.shape
    status = make_record(
        SHARED_STATUS_DTYPE,
        gamma=min(gamma, MAX_GAMMA),
        planning_steps=planning_steps,
        reward_scale=UNSET_REWARD_SCALE,
        previous_state=NONE,
        has_converged=True,
    )
    return SharedState(
        model,
        pair_records=make_record_array((state_count, action_count), PAIR_RECORD_DTYPE, value=-np.inf),
        state_records=make_record_array(state_count, STATE_RECORD_DTYPE, return_state=NONE, goal_index=NONE),
        state_values=np.zeros(state_count),
        known_states=np.zeros(state_count, np.int32),
        random=make_random_state(seed, "agent"),
        status=status,
    )


@jit_inline
def get_action_count(shared: SharedState) -> int:
    return int(shared.pair_records.shape[1])


@jit_inline
def get_remaining_budget(shared: SharedState) -> int:
    """Return this step's remaining look-aheads. The result is negative while an earlier overrun is being repaid."""
    return int(shared.status.look_ahead_limit - shared.status.look_aheads)


@jit_inline
def get_reward_and_discount(shared: SharedState, outcome: Any) -> tuple[float, float]:
    """Return the reward and the discount of `outcome` in the current task."""
    model = shared.model
    return predict_reward(model, outcome), shared.status.gamma if predict_discount(model, outcome) > 0 else 0.0


@jit_inline
def is_outcome_active(shared: SharedState, outcome_index: int) -> bool:
    """Whether the model gives the outcome a nonzero probability, and its action is unmasked."""
    model = shared.model
    outcome = model.outcomes[outcome_index]
    is_expected = model.status.averages_outcomes or model.pairs[outcome.state, outcome.action].first == outcome_index
    return bool(is_expected and not shared.pair_records[outcome.state, outcome.action].is_masked)


@jit_inline
def compute_excess_cost(shared: SharedState, state: int, action: int) -> float:
    """Return the immediate cost of `action` above a baseline step, including its risk of failure.

    This substitutes for the action's regret until the values have converged.
    """
    pair_record, status = shared.pair_records[state, action], shared.status
    reward_shortfall = max(status.baseline_reward - pair_record.mean_reward, 0.0)
    return float(reward_shortfall + pair_record.failure_rate * max(status.goal_reward, status.reward_scale))
