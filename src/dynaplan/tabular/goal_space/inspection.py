"""Read-only queries of the agent's tables, for users, evaluation and figures. None of them plans."""

import math

import numpy as np

from dynaplan.core.arrays import Array, Arrays, FloatArray, IntArray, RecordArray
from dynaplan.tabular.goal_space.algorithm.shared_state import NEVER
from dynaplan.tabular.goal_space.algorithm.sweeping import RELATIVE_TOLERANCE
from dynaplan.tabular.goal_space.algorithm.updates import TabularGoalSpaceState
from dynaplan.tabular.models.primitive_model import NONE

MAX_PLOTTED_OPTION_COUNT = 16
"""Figures have one panel per option. Beyond this count only the subgoal states are stored."""


def get_subgoal_states(agent: TabularGoalSpaceState) -> IntArray:
    """Return the subgoal state of each option. The options are those of the lowest landmark level."""
    landmarks = agent.routes.landmarks
    return landmarks.get_level_states(1) if landmarks.level_count else np.zeros(0, np.int32)


def get_action_values(agent: TabularGoalSpaceState, rows: slice | Array) -> FloatArray:
    """Return Q-values of shape (rows, action): `value_floor` for an untried action, and −inf for a masked one."""
    pair_records = agent.shared.pair_records[rows]
    values = np.where(pair_records["last_try_step"] == NEVER, agent.shared.status["value_floor"], pair_records["value"])
    return np.where(pair_records["is_masked"], -math.inf, values)


def get_available_options(agent: TabularGoalSpaceState, state: int) -> RecordArray:
    """Return the models of the options that can start in `state`, with the option's index in `node`."""
    landmarks = agent.routes.landmarks
    if state >= landmarks.first_node[1]:
        return landmarks.options.models[:0]
    start, end = landmarks.options.first_model[state : state + 2]
    models: RecordArray = landmarks.options.models[start:end].copy()
    models["node"] -= landmarks.first_node[1]
    available_models: RecordArray = models[~agent.shared.pair_records["is_masked"][state, models["action"]]]
    return available_models


def compute_option_values(agent: TabularGoalSpaceState, state: int) -> FloatArray:
    """Return reward + discount × V(subgoal) for each option, or −inf if it cannot start in `state`."""
    subgoals, models = get_subgoal_states(agent), get_available_options(agent, state)
    values = np.full(len(subgoals), -math.inf)
    values[models["node"]] = models["reward"] + models["discount"] * agent.shared.state_values[subgoals[models["node"]]]
    return values


def compute_greedy_weights(agent: TabularGoalSpaceState, rows: slice) -> FloatArray:
    """Return an array of shape (rows, action) with 1 for each greedy action and 0 elsewhere.

    Until the values converge, the greedy action is that of the route to the best goal, wherever it has been planned.
    """
    values = get_action_values(agent, rows)
    max_values = values.max(axis=1, keepdims=True)
    weights: FloatArray = (values >= max_values - RELATIVE_TOLERANCE * np.abs(max_values)).astype(float)
    if not agent.shared.status["has_converged"]:
        planned_actions = _get_planned_actions(agent, rows)
        states = np.flatnonzero(planned_actions != NONE)
        states = states[values[states, planned_actions[states]] > -math.inf]
        weights[states] = np.eye(weights.shape[1])[planned_actions[states]]
    return weights


def _get_planned_actions(agent: TabularGoalSpaceState, rows: slice) -> IntArray:
    """Return the action of the best goal's cached route in each state of `rows`, or NONE where it is unplanned."""
    routes, goal_index = agent.routes, int(agent.navigation["best_goal"])
    states = np.arange(*rows.indices(len(agent.shared.state_values)))
    actions, row = np.full(len(states), NONE), goal_index % len(routes.records)
    goal = agent.goals.records[goal_index]
    if goal_index != NONE and routes.records["target"][row] == goal["origin"]:
        is_fitted = states < routes.landmarks.first_node[1]
        labels = routes.plans.labels[row, states[is_fitted]]
        is_planned = (labels["stamp"] == routes.plans.search_statuses["stamp"][row]) & (labels["rank"] != NONE)
        actions[is_fitted] = np.where(is_planned, labels["action"], NONE)
        actions[states == goal["origin"]] = goal["action"]
    return actions


def collect_plot_data(agent: TabularGoalSpaceState) -> Arrays:
    landmarks, subgoals, all_rows = agent.routes.landmarks, get_subgoal_states(agent), slice(None)
    first_model = landmarks.options.first_model[: landmarks.first_node[1] + 1]
    start_states = np.repeat(np.arange(len(first_model) - 1), np.diff(first_model))
    models = landmarks.options.models[: len(start_states)]
    policies = np.column_stack([models["node"] - landmarks.first_node[1], start_states, models["action"]])
    return {
        "values": get_action_values(agent, all_rows).max(axis=1),
        "greedy": compute_greedy_weights(agent, all_rows).argmax(axis=1),
        "visits": agent.shared.state_records["visits"].copy(),
        "option_policies": policies[policies[:, 0] < MAX_PLOTTED_OPTION_COUNT].astype(np.int32),
        "subgoals": np.column_stack([np.arange(len(subgoals)), subgoals]),
    }
