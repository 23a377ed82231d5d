"""Updates of the model and the goal table from one transition, and change detection."""

from typing import Any

from dynaplan.core.jit import jit_helper, jit_inline
from dynaplan.core.transition import Transition
from dynaplan.tabular.goal_space.algorithm import exploration, sweeping
from dynaplan.tabular.goal_space.algorithm.exploration import ExplorationState
from dynaplan.tabular.goal_space.algorithm.goals import (
    GoalTable,
    add_goal,
    is_goal,
    record_goal_visit,
    record_reward_change,
)
from dynaplan.tabular.goal_space.algorithm.shared_state import NEVER, SharedState
from dynaplan.tabular.goal_space.algorithm.sweeping import RELATIVE_TOLERANCE, SweepState
from dynaplan.tabular.models.primitive_learning import NEW_OUTCOME, OUTCOME_CHANGED, REWARD_CHANGED, update_model
from dynaplan.tabular.models.primitive_model import NONE, get_outcome_probability, predict_reward

CONFIRMATION_ROUNDS = 4
"""A retry within this many rounds of an unexpected outcome counts as evidence on whether it was noise."""
CHANGE_LOG_ODDS_THRESHOLD = 1.0
"""Above these log odds of change over noise, a goal's unexpected reward is accepted without a retry."""


@jit_inline
def register_state(shared: SharedState, explorer: ExplorationState, state: int) -> None:
    state_record, status = shared.state_records[state], shared.status
    if not state_record.is_known:
        state_record.is_known = True
        shared.known_states[status.known_state_count] = state
        status.known_state_count += 1
        shared.state_values[state] = state_record.propagated_value = status.value_floor
        exploration.push_frontier_state(shared, explorer, state)


@jit_inline
def learn_from_step(
    shared: SharedState, sweep: SweepState, goals: GoalTable, explorer: ExplorationState, step: Transition
) -> None:
    """Update the model and back up the pair of `step`. With tasks, `step` must have the goal's effects removed."""
    model, state, action = shared.model, step.observation, step.action
    pair, pair_record = model.pairs[state, action], shared.pair_records[state, action]
    averaging_flags = model.status.averages_outcomes, model.status.averages_rewards
    old_reward = _prepare_model_update(shared, goals, step)
    change_kind = update_model(model, step)

    if change_kind >= NEW_OUTCOME:
        _record_model_change(shared, step, change_kind)
    if averaging_flags != (model.status.averages_outcomes, model.status.averages_rewards):
        # All predictions have changed, and the changes detected so far may have been noise.
        sweeping.start_full_pass(shared, sweep)
        goals.status.change_count, goals.status.max_change = 0.0, 0.0
    register_state(shared, explorer, state)
    if step.discount > 0:
        register_state(shared, explorer, step.next_observation)

    has_goal_changed = False
    if change_kind >= NEW_OUTCOME or shared.state_records[step.next_observation].goal_index != NONE:
        has_goal_changed = _record_goal_arrival(shared, goals, step, change_kind == REWARD_CHANGED, old_reward)
    _update_pair_record(shared, pair_record, pair, step, change_kind)

    old_value = shared.state_values[state]
    sweeping.back_up_pair(shared, sweep, state, action)
    sweeping.update_noise_estimate(shared, sweep, state, action)
    has_value_dropped = change_kind >= REWARD_CHANGED and (
        shared.state_values[state] < old_value - RELATIVE_TOLERANCE * abs(old_value)
    )
    if has_goal_changed or has_value_dropped:
        restart_from_goals(shared, sweep, goals)


@jit_helper
def restart_from_goals(shared: SharedState, sweep: SweepState, goals: GoalTable) -> None:
    """Reset the values, and queue the goals so that new values propagate from them first."""
    sweeping.reset_values(shared, sweep)
    for index in range(goals.status.count):
        state = goals.records[index].state
        if state == shared.model.status.goal or not shared.status.has_tasks:
            sweeping.prioritize_predecessors(sweep, state)


@jit_helper
def begin_task(shared: SharedState, sweep: SweepState, goals: GoalTable) -> None:
    """Start planning for `model.status.goal`, which has just been set, and is NONE if the goal is unknown."""
    state = shared.model.status.goal
    shared.status.goal_reward = max(shared.status.goal_reward, shared.model.status.goal_reward)
    if state == NONE:
        goals.status.goal_lost_round = goals.status.rounds
    elif shared.state_records[state].goal_index == NONE:
        goal = goals.records[add_goal(shared, goals, state, shared.status.goal_reward)]
        goal.origin, goal.action = state, NONE
    restart_from_goals(shared, sweep, goals)


@jit_inline
def track_hidden_goal(shared: SharedState, sweep: SweepState, goals: GoalTable, step: Transition) -> None:
    """With hidden tasks, start a new task if `step` has found the goal or shown that it has moved."""
    status, next_state = shared.model.status, step.next_observation
    if step.discount > 0:
        has_moved, goal = next_state == status.goal, NONE
    else:
        is_hole = shared.state_records[next_state].visits == 0 and not is_goal(shared, step.reward, 0.0)
        has_moved, goal = next_state != status.goal and not is_hole, next_state
    if has_moved:
        status.goal = goal
        if goal != NONE:
            status.goal_reward = step.reward
        begin_task(shared, sweep, goals)


@jit_helper
def _record_model_change(shared: SharedState, step: Transition, change_kind: int) -> None:
    status, state_record = shared.status, shared.state_records[step.observation]
    state_record.has_model_changed |= (
        change_kind != REWARD_CHANGED or shared.state_records[step.next_observation].goal_index == NONE
    )
    state_record.is_contradicted |= change_kind == OUTCOME_CHANGED
    if step.discount > 0:
        status.value_floor = min(status.value_floor, step.reward / (1 - status.gamma))
        # Boyer and Moore's majority vote, with one vote for each new outcome.
        if status.baseline_votes == 0:
            status.baseline_reward = step.reward
        status.baseline_votes += 1 if step.reward == status.baseline_reward else -1


@jit_inline
def _update_pair_record(shared: SharedState, pair_record: Any, pair: Any, step: Transition, change_kind: int) -> None:
    status = shared.status
    status.tried_pair_count += pair_record.last_try_step == NEVER
    pair_record.last_try_step = status.steps
    shared.state_records[step.observation].visits += 1
    has_failed = step.discount == 0 and shared.state_records[step.next_observation].goal_index == NONE
    step_size = 1.0 if change_kind >= REWARD_CHANGED else 1 / pair.count
    pair_record.mean_reward += step_size * (step.reward - pair_record.mean_reward)
    pair_record.failure_rate += step_size * (has_failed - pair_record.failure_rate)

    # An apparent change may be noise, so the pair's past tries must not prevent a retry.
    pair_record.try_count, pair_record.is_unconfirmed = pair_record.try_count + 1, False
    if change_kind >= REWARD_CHANGED:
        model_status = shared.model.status
        evidence = model_status.reward_evidence if change_kind == REWARD_CHANGED else model_status.outcome_evidence
        is_goal_reward_change = (
            change_kind == REWARD_CHANGED and shared.state_records[step.next_observation].goal_index != NONE
        )
        pair_record.is_unconfirmed = evidence < CHANGE_LOG_ODDS_THRESHOLD or not is_goal_reward_change
        if not is_goal_reward_change:
            pair_record.try_count, shared.state_records[step.observation].path_cost = 1.0, 0.0


@jit_helper
def _record_goal_arrival(
    shared: SharedState, goals: GoalTable, step: Transition, has_reward_changed: bool, old_reward: float
) -> bool:
    """Record `step`, which enters a goal or a possible goal. Return whether a goal's reward has changed."""
    model, status, next_state = shared.model, shared.status, step.next_observation
    pair = model.pairs[step.observation, step.action]
    outcome = model.outcomes[pair.first]
    reward, goal_index = predict_reward(model, outcome), shared.state_records[next_state].goal_index
    if status.has_tasks:
        if goal_index != NONE:
            record_goal_visit(shared, goals, goals.records[goal_index])
        return False

    if has_reward_changed and not model.status.averages_rewards:
        _propagate_reward_change(shared, step, old_reward)
    is_new = goal_index == NONE
    if is_new and is_goal(shared, reward, step.discount):
        goal_index = add_goal(shared, goals, next_state, old_reward if has_reward_changed else reward)
    if goal_index == NONE:
        return False
    goal = goals.records[goal_index]
    is_goal_pair = is_new or (goal.origin == step.observation and goal.action == step.action)
    if not (is_goal_pair or reward >= goal.reward or (has_reward_changed and old_reward == goal.reward)):
        return False  # another pair into the same state, with a lower reward

    has_changed = has_reward_changed and reward != goal.reward
    if has_changed:
        record_reward_change(goals, goal, reward)
    is_likely = get_outcome_probability(model, pair, outcome) > 0.5
    if is_new or reward > goal.reward or (is_likely and shared.status.has_converged):
        goal.origin, goal.action = step.observation, step.action
    goal.reward, goal.discount = reward, status.gamma if step.discount > 0 else 0.0
    goal.max_reward = max(goal.max_reward, reward)
    status.goal_reward = max(status.goal_reward, reward)
    record_goal_visit(shared, goals, goal)
    return bool(has_changed)


@jit_inline
def _prepare_model_update(shared: SharedState, goals: GoalTable, step: Transition) -> float:
    """Return the last reward of the outcome of `step`, or `step.reward` for a new outcome.

    The model attributes an unexpected reward that does not repeat to noise. But a goal whose reward has dropped stays
    unvisited for long, and may have changed again meanwhile. This therefore clears `differs_from_previous` unless
    the retry is within CONFIRMATION_ROUNDS.
    """
    model, pair_record = shared.model, shared.pair_records[step.observation, step.action]
    outcome_index = model.pairs[step.observation, step.action].first
    while outcome_index != NONE and model.outcomes[outcome_index].next_state != step.next_observation:
        outcome_index = model.outcomes[outcome_index].next
    if outcome_index == NONE:
        return float(step.reward)
    outcome = model.outcomes[outcome_index]
    if outcome.differs_from_previous and not (pair_record.is_unconfirmed or model.status.averages_rewards):
        elapsed_rounds = (shared.status.steps - pair_record.last_try_step) / shared.status.steps * goals.status.rounds
        outcome.differs_from_previous = elapsed_rounds < CONFIRMATION_ROUNDS
    return float(outcome.last_reward)


@jit_inline
def _propagate_reward_change(shared: SharedState, step: Transition, old_reward: float) -> None:
    """Copy `step.reward` to all outcomes into the same state with `old_reward`, assuming that they changed together."""
    state_record, outcomes = shared.state_records[step.next_observation], shared.model.outcomes
    if shared.pair_records[step.observation, step.action].last_try_step < state_record.reward_copy_step:
        return  # `old_reward` was itself a copy, which has proved wrong
    state_record.reward_copy_step = shared.status.steps
    outcome_index = shared.model.first_incoming[step.next_observation]
    while outcome_index != NONE:
        outcome = outcomes[outcome_index]
        if outcome.last_reward == old_reward and (outcome.discount == 0) == (step.discount == 0):
            outcome.last_reward = step.reward
            shared.status.look_aheads += 1
        outcome_index = outcome.next_arrival
