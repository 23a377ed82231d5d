"""Learning the primitive model, with a test of whether unexpected outcomes are noise or a change of the world.

A change persists, whereas at least half of the unexpected outcomes caused by noise do not recur at the next sample. The
model accumulates the log odds of the two hypotheses from how often an unexpected outcome repeats. If change is more
likely, it predicts the last outcome. Otherwise it averages, and discards a pair's history only when the recent outcomes
deviate significantly from it. Next states and rewards are tested separately.
"""

import math
from typing import Any

import numpy as np

from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.transition import Transition
from dynaplan.tabular.models.primitive_model import NONE, TabularModel, predict_base_reward

NO_CHANGE, NEW_OUTCOME, REWARD_CHANGED, OUTCOME_CHANGED = range(4)
"""The results of `update_model`, in increasing order of significance."""

REPEAT_LOG_RATIO = math.log(0.95 / 0.5)
NO_REPEAT_LOG_RATIO = math.log(0.05 / 0.5)
"""Log likelihood ratios, assuming that a change repeats with probability 0.95, and noise with at most 0.5."""
MIN_LOG_ODDS, MAX_LOG_ODDS = -30.0, 10.0
"""Clipping bounds that keep the decision reversible. The lower is wider, as noise also yields long runs of repeats."""
RECENT_STEP_SIZE = 1 / 16
"""Step size of the exponential moving averages: small enough to average noise, and large enough to show a change."""
RECENT_STANDARD_ERROR = math.sqrt(RECENT_STEP_SIZE / (2 - RECENT_STEP_SIZE))
"""The standard error of a moving average, relative to that of one sample."""
FREQUENCY_Z_THRESHOLD, REWARD_Z_THRESHOLD = 5, 6
"""Standard errors between a moving average and the long-run mean that signal a change. The thresholds are high
because the test is repeated at every step."""
FREQUENCY_MARGIN = 0.15
"""Additional deviation required of a frequency, since those of rare outcomes are far from Gaussian."""
PAIR_COUNT_AFTER_CHANGE, REWARD_COUNT_AFTER_CHANGE = 0.5 / RECENT_STEP_SIZE, 2
"""Sample counts given to the moving averages after a change. They are low, as the averages include older samples."""


@jit_inline
def update_model(model: TabularModel, transition: Transition) -> int:
    """Algorithms 4 and 9: record `transition`, and move its outcome to the head of its pair's list.

    Returns NEW_OUTCOME, REWARD_CHANGED or OUTCOME_CHANGED if `transition` revealed one, and otherwise NO_CHANGE.
    """
    pair, status, change_kind = model.pairs[transition.observation, transition.action], model.status, NO_CHANGE
    was_tried = pair.first != NONE
    is_repeat = was_tried and _is_same_outcome(model.outcomes[np.uint32(pair.first)], transition)
    if not is_repeat:
        change_kind = NEW_OUTCOME if _move_to_front(model, transition) else NO_CHANGE
    outcome = model.outcomes[np.uint32(pair.first)]
    pair.count += 1
    outcome.count += 1

    if status.may_average and was_tried:
        if pair.differs_from_previous:
            status.outcome_evidence = _update_log_odds(status.outcome_evidence, is_repeat)
            status.averages_outcomes = status.outcome_evidence < 0
        pair.differs_from_previous = not is_repeat
        if outcome.next != NONE and _update_frequencies(model, pair):
            change_kind = OUTCOME_CHANGED
    if was_tried and not (is_repeat or status.averages_outcomes):
        change_kind = OUTCOME_CHANGED
    status.revision += change_kind != NO_CHANGE

    is_same_reward = transition.reward == outcome.last_reward
    if status.may_average and (not is_same_reward or outcome.reward_variance > 0):
        if _update_rewards(status, outcome, transition.reward, is_same_reward):
            change_kind = max(change_kind, REWARD_CHANGED)
    else:
        outcome.reward_count += 1
    outcome.last_reward = transition.reward
    return change_kind


@jit_inline
def remove_goal_effects(model: TabularModel, transition: Transition, gamma: float) -> Transition:
    """Return `transition` as it would be without the announced goal, so that `model` stores only the dynamics.

    If `transition` terminates at a goal that has its own reward, that reward is recorded in `model.status`.
    """
    status, reward, discount = model.status, transition.reward, transition.discount
    if transition.next_observation == status.goal and discount == 0:
        discount = gamma
        if status.has_separate_goal_reward:
            status.goal_reward, status.is_goal_reward_known = reward, True
            reward = _estimate_base_reward(model, transition)
    return Transition(
        transition.observation,
        transition.action,
        reward,
        discount,
        transition.next_observation,
        transition.last,
        transition.random,
        None,
    )


@jit_inline
def _estimate_base_reward(model: TabularModel, transition: Transition) -> float:
    """Return the base reward of the outcome that matches `transition`.

    If there is none, use another outcome with the same next state, or else the first outcome that `model` observed.
    """
    index = model.pairs[transition.observation, transition.action].first
    while index != NONE and model.outcomes[index].next_state != transition.next_observation:
        index = model.outcomes[index].next
    if index == NONE:
        index = max(model.first_incoming[transition.next_observation], 0)
    return predict_base_reward(model, model.outcomes[index])


@jit_inline
def _is_same_outcome(outcome: Any, transition: Transition) -> bool:
    """Return whether `transition` and `outcome` agree on the next state and on termination."""
    return bool(
        outcome.next_state == transition.next_observation and (outcome.discount == 0) == (transition.discount == 0)
    )


@jit_inline
def _update_log_odds(log_odds: float, is_repeat: bool) -> float:
    log_odds += REPEAT_LOG_RATIO if is_repeat else NO_REPEAT_LOG_RATIO
    return min(max(log_odds, MIN_LOG_ODDS), MAX_LOG_ODDS)


@jit_inline
def _move_to_front(model: TabularModel, transition: Transition) -> bool:
    """Move the outcome of `transition` to the head of its pair's list. Return whether it had to be added."""
    pair = model.pairs[transition.observation, transition.action]
    previous_index, index = NONE, int(np.int64(pair.first))
    while index != NONE and not _is_same_outcome(model.outcomes[index], transition):
        previous_index, index = index, model.outcomes[index].next
    is_new = index == NONE
    if is_new:
        index = _add_outcome(model, transition)
    else:
        model.outcomes[previous_index].next = model.outcomes[index].next
    model.outcomes[index].next = pair.first
    pair.first = index
    return is_new


@jit_inline
def _add_outcome(model: TabularModel, transition: Transition) -> int:
    """Write `transition` to the next free row of `model.outcomes`, and return its index."""
    index: int = model.status.outcome_count
    model.status.outcome_count += 1
    outcome = model.outcomes[index]
    outcome.state, outcome.action, outcome.next_state = (
        transition.observation,
        transition.action,
        transition.next_observation,
    )
    outcome.last_reward = outcome.mean_reward = outcome.recent_reward = transition.reward
    outcome.discount = transition.discount
    outcome.recent_frequency = 1.0 if model.pairs[transition.observation, transition.action].first == NONE else 0.0
    outcome.next_arrival = model.first_incoming[transition.next_observation]
    model.first_incoming[transition.next_observation] = index
    return index


@jit_inline
def _update_frequencies(model: TabularModel, pair: Any) -> bool:
    """Update the recent frequency of each outcome of `pair`.

    If one deviates significantly from its long-run frequency, reset the counts to the recent frequencies and return
    True.
    """
    step_size, has_changed = max(RECENT_STEP_SIZE, 1 / pair.count), False
    index = pair.first
    while index != NONE:
        outcome = model.outcomes[index]
        outcome.recent_frequency += step_size * ((index == pair.first) - outcome.recent_frequency)
        frequency = outcome.count / pair.count
        deviation = abs(outcome.recent_frequency - frequency) - FREQUENCY_MARGIN
        has_changed |= deviation > 0 and deviation**2 > (
            FREQUENCY_Z_THRESHOLD * RECENT_STANDARD_ERROR
        ) ** 2 * frequency * (1 - frequency)
        index = outcome.next
    if has_changed:
        pair.count = PAIR_COUNT_AFTER_CHANGE
        index = pair.first
        while index != NONE:
            outcome = model.outcomes[index]
            outcome.count = pair.count * outcome.recent_frequency
            index = outcome.next
    return has_changed


@jit_helper
def _update_rewards(status: Any, outcome: Any, reward: float, is_repeat: bool) -> bool:
    """Update the long-run and recent moments of `outcome` with `reward`. Return whether the prediction jumped."""
    if outcome.differs_from_previous:
        status.reward_evidence = _update_log_odds(status.reward_evidence, is_repeat)
        status.averages_rewards = status.reward_evidence < 0
    outcome.differs_from_previous = not is_repeat

    outcome.reward_count += 1
    step_size = 1 / outcome.reward_count
    outcome.mean_reward, outcome.reward_variance = _update_moments(
        outcome.mean_reward, outcome.reward_variance, reward, step_size
    )
    outcome.recent_reward, outcome.recent_variance = _update_moments(
        outcome.recent_reward, outcome.recent_variance, reward, max(RECENT_STEP_SIZE, step_size)
    )

    standard_deviation = math.sqrt(max(outcome.reward_variance, outcome.recent_variance))
    has_changed = (
        abs(outcome.recent_reward - outcome.mean_reward)
        > REWARD_Z_THRESHOLD * RECENT_STANDARD_ERROR * standard_deviation
    )
    if has_changed:
        outcome.mean_reward = outcome.recent_reward
        outcome.reward_variance = outcome.recent_variance
        outcome.reward_count = REWARD_COUNT_AFTER_CHANGE
    return bool(has_changed if status.averages_rewards else not is_repeat)


@jit_inline
def _update_moments(mean: float, variance: float, sample: float, step_size: float) -> tuple[float, float]:
    """Return the running `mean` and `variance` after one more `sample`."""
    return mean + step_size * (sample - mean), (1 - step_size) * (variance + step_size * (sample - mean) ** 2)
