"""The primitive model: the outcomes observed for each state-action pair, and the predictions made from them.

The thesis keeps only the last outcome, which is biased under stochastic transitions. Sample means adapt slowly when the
world changes. The model therefore keeps both, and `primitive_learning` selects which one predicts.
"""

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
from dynaplan.core.jit import RandomState, jit_inline, sample_uniform
from dynaplan.core.saving import stored_as
from dynaplan.tabular.containers.resizing import double_capacity
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table

NONE = -1
"""Sentinel for a missing state, choice or index. It also terminates each linked list."""

PAIR_DTYPE = make_record_dtype(
    count="f8",  # number of samples, reduced after a detected change
    first="i4",  # index of the latest outcome, or NONE if the pair is untried
    differs_from_previous="?",  # whether the latest outcome differed from the previous one
)
stored_as(differs_from_previous="just_switched")(PAIR_DTYPE)
MODEL_OUTCOME_DTYPE = make_record_dtype(
    last_reward="f8",
    discount="f8",  # 0 if the outcome is terminal
    next_state="i4",
    next="i4",  # index of the pair's next most recent outcome, or NONE
    count="f8",
    mean_reward="f8",
    recent_frequency="f8",  # exponential moving average of this outcome's indicator
    reward_count="f8",
    reward_variance="f8",
    recent_reward="f8",
    recent_variance="f8",
    state="i4",
    next_arrival="i4",  # index of another outcome with the same `next_state`, or NONE
    action="i4",
    differs_from_previous="?",  # whether `last_reward` differed from the previous reward
)
stored_as(recent_frequency="recent_share", differs_from_previous="just_switched")(MODEL_OUTCOME_DTYPE)
MODEL_STATUS_DTYPE = make_record_dtype(
    outcome_count="i8",  # number of filled rows of `outcomes`
    revision="i8",  # incremented whenever the transition graph changes
    outcome_evidence="f8",  # log odds that an unexpected outcome is a change of the world, and not noise
    reward_evidence="f8",  # the same log odds for an unexpected reward
    may_average="?",  # False for the thesis's model, which always predicts the last outcome
    averages_outcomes="?",
    averages_rewards="?",
    goal="i8",  # the announced goal, or NONE; outcomes that enter it are stored as for any other state
    has_separate_goal_reward="?",  # whether entering the goal gives `goal_reward` instead of the base reward
    is_goal_reward_known="?",
    goal_reward="f8",
)
stored_as(outcome_count="used", has_separate_goal_reward="goal_pays_apart", is_goal_reward_known="knows_goal_reward")(
    MODEL_STATUS_DTYPE
)


@stored_as(first_incoming="first_arrival")
class TabularModel(NamedTuple):
    pairs: RecordArray
    """Shape (states, actions), of `PAIR_DTYPE`."""
    outcomes: RecordArray
    """One `MODEL_OUTCOME_DTYPE` record for each observed combination of state, action and next state."""
    first_incoming: IntArray
    """Shape (states,): the head of the linked list of outcomes that enter each state, or NONE."""
    status: Any
    """One `MODEL_STATUS_DTYPE` record."""


def make_model(state_count: int, action_count: int, outcome_capacity: int, may_average: bool) -> TabularModel:
    """Return an empty model. If `may_average` is False, it always predicts the last outcome."""
    return TabularModel(
        pairs=make_record_array((state_count, action_count), PAIR_DTYPE, first=NONE),
        outcomes=np.zeros(outcome_capacity, MODEL_OUTCOME_DTYPE),
        first_incoming=np.full(state_count, NONE, np.int32),
        status=make_record(MODEL_STATUS_DTYPE, may_average=may_average, goal=NONE),
    )


def double_state_capacity(model: TabularModel) -> TabularModel:
    """Return `model` with rows for twice as many states. The new states are unvisited."""
    return model._replace(
        pairs=double_capacity(model.pairs, make_record(PAIR_DTYPE, first=NONE)),
        first_incoming=double_capacity(model.first_incoming, NONE),
    )


def estimate_dynamics(model: TabularModel) -> Dynamics:
    """Return the predictions of `model`, ignoring any announced goal, in the format of a world's true dynamics."""
    (state_count, action_count), status = model.pairs.shape, model.status
    outcomes = model.outcomes[: status["outcome_count"]]
    pairs = model.pairs[outcomes["state"], outcomes["action"]]
    is_latest = pairs["first"] == np.arange(len(outcomes))
    outcome_table = build_outcome_table(
        outcomes["state"].astype(int) * action_count + outcomes["action"],
        state_count * action_count,
        probability=outcomes["count"] / pairs["count"] if status["averages_outcomes"] else is_latest,
        reward=outcomes["mean_reward" if status["averages_rewards"] else "last_reward"],
        next_state=outcomes["next_state"],
        terminal=outcomes["discount"] == 0,
    )
    return Dynamics(state_count, action_count, *outcome_table)


@jit_inline
def get_outcome_probability(model: TabularModel, pair: Any, outcome: Any) -> float:
    """Return the estimated probability of `outcome`, which must be in the predicted support of `pair`."""
    return outcome.count / pair.count if model.status.averages_outcomes else 1.0


@jit_inline
def get_next_outcome_index(model: TabularModel, outcome: Any) -> int:
    """Return the index of the outcome after `outcome` in the predicted support of its pair, or NONE."""
    return outcome.next if model.status.averages_outcomes else NONE


@jit_inline
def predict_reward(model: TabularModel, outcome: Any) -> float:
    """Return the predicted reward of `outcome`: the goal reward if that is known and it enters the announced goal."""
    if outcome.next_state == model.status.goal and model.status.is_goal_reward_known:
        return float(model.status.goal_reward)
    return predict_base_reward(model, outcome)


@jit_inline
def predict_base_reward(model: TabularModel, outcome: Any) -> float:
    """Return the predicted reward of `outcome`, ignoring any announced goal."""
    return float(outcome.mean_reward if model.status.averages_rewards else outcome.last_reward)


@jit_inline
def predict_discount(model: TabularModel, outcome: Any) -> float:
    """Return γ, or 0 if `outcome` is terminal or enters the announced goal."""
    return 0.0 if outcome.next_state == model.status.goal else float(outcome.discount)


@jit_inline
def compute_expected_target(model: TabularModel, max_values: FloatArray, state: int, action: int) -> float:
    """Return the expectation of r + γ·`max_values`[s′]. `action` must have been tried in `state`."""
    pair, target = model.pairs[state, action], 0.0
    index = pair.first
    while True:
        outcome = model.outcomes[np.uint32(index)]
        next_value = max_values[np.uint32(outcome.next_state)]
        target += get_outcome_probability(model, pair, outcome) * (
            predict_reward(model, outcome) + predict_discount(model, outcome) * next_value
        )
        index = get_next_outcome_index(model, outcome)
        if index == NONE:
            return float(target)


@jit_inline
def sample_outcome(model: TabularModel, random_state: RandomState, state: int, action: int) -> Any:
    """Sample an outcome record. `action` must have been tried in `state`."""
    pair = model.pairs[state, action]
    outcome = model.outcomes[pair.first]
    remaining_mass = sample_uniform(random_state) - get_outcome_probability(model, pair, outcome)
    while remaining_mass >= 0 and get_next_outcome_index(model, outcome) != NONE:
        outcome = model.outcomes[outcome.next]
        remaining_mass -= get_outcome_probability(model, pair, outcome)
    return outcome
