"""The agent's `act` and `learn`. The docstring of the `goal_space` package states their principles."""

from typing import Any, NamedTuple

from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.core.jit import Box, jit_entry_point, jit_entry_point_no_alloc, jit_helper, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.core.transition import Transition
from dynaplan.tabular.adapter.driver import FiniteEnvironmentState, make_request_handler, make_segment_runner
from dynaplan.tabular.goal_space.algorithm import exploration, learning, sweeping
from dynaplan.tabular.goal_space.algorithm.exploration import SEARCHING, TIMEOUT_FACTOR, ExplorationState
from dynaplan.tabular.goal_space.algorithm.goals import GoalTable
from dynaplan.tabular.goal_space.algorithm.navigation import prepare_route, select_goal, select_route_action
from dynaplan.tabular.goal_space.algorithm.routes import RouteCache
from dynaplan.tabular.goal_space.algorithm.shared_state import (
    NEVER,
    UNSET_REWARD_SCALE,
    SharedState,
    compute_excess_cost,
    get_action_count,
)
from dynaplan.tabular.goal_space.algorithm.sweeping import SweepState
from dynaplan.tabular.models.primitive_learning import remove_goal_effects
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.worlds.finite.mdp import Mdp


@stored_as(shared="memory", navigation="heading")
class TabularGoalSpaceState(NamedTuple):
    shared: SharedState
    sweep: SweepState
    explorer: ExplorationState
    goals: GoalTable
    routes: RouteCache
    navigation: Any


@jit_inline
def act(agent: TabularGoalSpaceState, state: int) -> int:
    shared, explorer, navigation = agent.shared, agent.explorer, agent.navigation

    # Untried actions have the highest priority.
    explorer.status.is_exploring = True
    action = exploration.sample_untried_action(shared, explorer, state)
    if action != NONE:
        exploration.push_frontier_state(shared, explorer, state)
        exploration.end_path(explorer)
        return action
    can_plan = shared.status.planning_steps > 0
    if explorer.status.frontier_size and can_plan:
        action = exploration.select_frontier_action(shared, explorer, state)
        if action != NONE:
            return _select_waiting_action(shared, state) if action == SEARCHING else action

    # Otherwise follow the route to a goal, or else the greedy policy.
    if (
        navigation.needs_selection
        and navigation.goal == NONE
        and can_plan
        and not sweeping.is_starved(shared, agent.sweep)
    ):
        select_goal(shared, agent.goals, agent.routes, navigation, state)
    if navigation.goal != NONE:
        action = select_route_action(shared, agent.goals, agent.routes, navigation, state)
        if action == SEARCHING:
            return _select_waiting_action(shared, state)
        if action != NONE and navigation.is_recheck:
            return action
    elif navigation.prepared_goal != NONE and shared.status.has_converged:
        prepare_route(shared, agent.goals, agent.routes, navigation)
    if action == NONE:
        action = sweeping.select_greedy_action(shared, state)

    # A retry that is due overrides that action.
    retry_action = exploration.select_retry_action(shared, explorer, state, action)
    explorer.status.is_exploring = retry_action != NONE
    return action if retry_action == NONE else retry_action


@jit_inline
def learn(agent: TabularGoalSpaceState, step: Transition) -> None:
    shared, sweep, goals, status = agent.shared, agent.sweep, agent.goals, agent.shared.status
    status.steps += 1
    last_reset_step = status.last_reset_step
    if status.has_hidden_tasks:
        learning.track_hidden_goal(shared, sweep, goals, step)
    learning.learn_from_step(
        shared, sweep, goals, agent.explorer, remove_goal_effects(shared.model, step, status.gamma)
    )
    _update_reward_statistics(shared, agent.explorer, step)
    _advance_round(shared, goals, agent.navigation, step, status.last_reset_step > last_reset_step)
    _expire_tries_if_goal_unreachable(shared, goals, agent.explorer, step)

    _spend_remaining_budget(shared, sweep)
    status.previous_state = NONE if step.last else step.observation


@jit_inline
def _spend_remaining_budget(shared: SharedState, sweep: SweepState) -> None:
    """Give the sweep the budget that acting has left, and start the next step's. Unused look-aheads are lost."""
    if sweeping.has_pending_backups(shared, sweep):
        sweeping.sweep_values(shared, sweep)
    status = shared.status
    status.look_ahead_limit = min(status.look_ahead_limit, status.look_aheads) + status.planning_steps


@jit_entry_point
def plan_and_act(box: Box[TabularGoalSpaceState], state: int) -> int:
    """Return a frozen agent's action for the announced goal. It plans within one step's budget, and never explores."""
    agent, action = box.content, NONE
    shared, navigation, status = agent.shared, agent.navigation, agent.shared.status
    if status.previous_state == NONE or status.has_converged:  # an episode starts, or no route is needed
        navigation.goal, navigation.needs_selection = NONE, not status.has_converged
    if navigation.needs_selection and status.planning_steps > 0 and not sweeping.is_starved(shared, agent.sweep):
        select_goal(shared, agent.goals, agent.routes, navigation, state)
    if navigation.goal != NONE:
        action = select_route_action(shared, agent.goals, agent.routes, navigation, state)
    if action == SEARCHING:
        action = _select_waiting_action(shared, state)
    elif action == NONE:
        action = sweeping.select_greedy_action(shared, state)
    status.steps, status.previous_state = status.steps + 1, state
    _spend_remaining_budget(shared, agent.sweep)
    return action


@jit_entry_point_no_alloc
def handle_goal_announcement(shared: SharedState, sweep: SweepState, goals: GoalTable, navigation: Any) -> None:
    """Start the task whose goal has just been set in the model. This uses no look-aheads."""
    shared.status.has_tasks = True
    learning.begin_task(shared, sweep, goals)
    navigation.goal, navigation.needs_selection = NONE, True


@jit_helper
def _select_waiting_action(shared: SharedState, state: int) -> int:
    """Return to the previous state if that is safe, so that the agent stays near a search in progress."""
    state_record, previous_state, model = shared.state_records[state], shared.status.previous_state, shared.model
    # Finding the return action costs look-aheads too. It gets at most half, so that the search still progresses.
    interval = 1 + 2 * get_action_count(shared) // shared.status.planning_steps
    if previous_state != NONE and state_record.return_state != previous_state and shared.status.steps % interval == 0:
        for action in range(get_action_count(shared)):
            outcome_index = model.pairs[state, action].first
            if outcome_index != NONE and state_record.return_state != previous_state:
                shared.status.look_aheads += 1
                outcome = model.outcomes[outcome_index]
                if outcome.next_state == previous_state and outcome.discount > 0:
                    state_record.return_state, state_record.return_action = previous_state, action
    if previous_state != NONE and state_record.return_state == previous_state:
        pair_record = shared.pair_records[state, state_record.return_action]
        if (
            not pair_record.is_masked
            and pair_record.failure_rate == 0
            and compute_excess_cost(shared, state, state_record.return_action) < shared.status.reward_scale
        ):
            return int(state_record.return_action)
    return sweeping.select_greedy_action(shared, state)


@jit_inline
def _update_reward_statistics(shared: SharedState, explorer: ExplorationState, step: Transition) -> None:
    """Update `reward_scale`, the exploration credit and the mean episode length.

    Exploratory steps are excluded from the scale, or each large penalty would fund the next one.
    """
    status = shared.status
    if not (explorer.status.is_exploring or step.random):
        status.greedy_steps += 1
        status.greedy_reward_sum += abs(step.reward)
    if status.greedy_reward_sum > 0:
        status.reward_scale = status.greedy_reward_sum / status.greedy_steps
    elif step.reward != 0 and (status.reward_scale == UNSET_REWARD_SCALE or abs(step.reward) < status.reward_scale):
        status.reward_scale = abs(step.reward)
    exploration.accrue_credit(shared, explorer)
    if step.last:
        status.episodes += 1
        explorer.status.mean_episode_length = status.steps / status.episodes


@jit_inline
def _advance_round(shared: SharedState, goals: GoalTable, navigation: Any, step: Transition, has_changed: bool) -> None:
    """Count rounds, and request a goal selection when one starts or `has_changed` is true."""
    goal_status, status = goals.status, shared.status
    goal_index = shared.state_records[step.next_observation].goal_index
    if (
        goal_index != NONE
        and not status.has_tasks
        and (step.discount == 0) != (goals.records[goal_index].discount == 0)
    ):
        goal_index = NONE  # this goal's reward comes with the next action
    if (
        step.last
        or goal_index != NONE
        or status.steps - goal_status.round_start_step > TIMEOUT_FACTOR * status.known_state_count
    ):
        goal_status.rounds, goal_status.round_start_step = goal_status.rounds + 1, status.steps
        navigation.needs_selection = True
    needs_no_route = status.has_converged and not navigation.is_recheck
    if step.last or has_changed or needs_no_route or goal_index == navigation.goal:
        navigation.goal = NONE
    navigation.needs_selection |= has_changed


@jit_inline
def _expire_tries_if_goal_unreachable(
    shared: SharedState, goals: GoalTable, explorer: ExplorationState, step: Transition
) -> None:
    """Mark all actions untried if, after a change, no goal is reachable: a new path must have opened elsewhere."""
    status, state = shared.status, step.next_observation
    if shared.state_records[state].goal_index != NONE and (step.discount == 0 or not status.has_tasks):
        explorer.status.expiry_step = NEVER
        if status.has_converged:
            status.last_reset_step = NEVER
    elif status.last_reset_step > explorer.status.expiry_step and status.has_converged and step.discount > 0:
        no_goal_value = status.baseline_reward / (1 - status.gamma)
        threshold = no_goal_value + sweeping.RELATIVE_TOLERANCE * abs(no_goal_value)
        if goals.status.count and shared.state_values[state] <= threshold:
            explorer.status.expiry_step = status.last_reset_step


_run_segment, _handle_request = make_segment_runner(act, learn), make_request_handler(act, learn)


@jit_entry_point_no_alloc
def run_segment(
    agent: TabularGoalSpaceState,
    mdp: Mdp,
    environment_state: FiniteEnvironmentState,
    segment: RolloutSegment,
    log: EpisodeLog,
) -> None:
    _run_segment(agent, mdp, environment_state, segment, log)


@jit_entry_point
def handle_request(
    box: Box[TabularGoalSpaceState],
    state: int,
    action: int,
    reward: float,
    discount: float,
    next_state: int,
    request: int,
) -> int:
    return _handle_request(box.content, state, action, reward, discount, next_state, request)
