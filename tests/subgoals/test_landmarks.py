"""The landmark hierarchy and its goal search, on hand-built dynamics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse import csgraph

from dynaplan.core.jit import jit_entry_point
from dynaplan.subgoals.landmarks import goal_search
from dynaplan.subgoals.landmarks.hierarchy import build_landmarks
from dynaplan.subgoals.landmarks.repair import repair_landmarks
from dynaplan.subgoals.landmarks.transitions import build_transition_graph
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table


def make_dynamics(next_states, rewards=-1.0, slip=0.0):
    """Return the dynamics of the (S, A) table `next_states`. With probability `slip`, another action is executed."""
    state_count, action_count = next_states.shape
    probabilities = np.where(np.eye(action_count), 1 - slip, slip / (action_count - 1))
    state, action, executed_action = np.indices((state_count, action_count, action_count)).reshape(3, -1)
    outcomes = build_outcome_table(
        state * action_count + action,
        state_count * action_count,
        probability=probabilities[action, executed_action],
        reward=np.broadcast_to(rewards, next_states.shape)[state, executed_action],
        next_state=next_states[state, executed_action],
    )
    return Dynamics(state_count, action_count, *outcomes)


def make_open_grid(side_length):
    row, column = np.indices((side_length, side_length)).reshape(2, -1)
    offsets = ((-1, 0), (1, 0), (0, -1), (0, 1))
    return np.stack(
        [
            np.clip(row + dy, 0, side_length - 1) * side_length + np.clip(column + dx, 0, side_length - 1)
            for dy, dx in offsets
        ],
        1,
    )


def compute_distances(goal, next_states, costs):
    origins = np.repeat(np.arange(len(next_states)), next_states.shape[1])
    matrix = np.full((len(next_states),) * 2, np.inf)
    np.minimum.at(matrix, (next_states.ravel(), origins), costs.ravel())
    return csgraph.dijkstra(sparse.csr_array(np.where(np.isinf(matrix), 0, matrix)), indices=goal)


@jit_entry_point
def query_states(landmarks, plan, goal, states, budget):
    """Return the actions, values and look-aheads of `states`, and the maximum look-aheads of one planning call."""
    goal_search.set_goal(plan, goal)
    results, max_look_aheads = np.zeros((len(states), 3)), 0
    for index, state in enumerate(states):
        is_known = False
        while not is_known:
            initial_look_aheads = plan.search.status.look_aheads
            is_known = goal_search.plan_for_state(landmarks, plan, state, budget)
            results[index, 2] += plan.search.status.look_aheads - initial_look_aheads
            max_look_aheads = max(max_look_aheads, plan.search.status.look_aheads - initial_look_aheads)
        results[index, 0] = goal_search.get_planned_action(landmarks, plan, state)
        results[index, 1] = goal_search.get_planned_value(landmarks, plan, state, 0.0)
    return results[:, 0].astype(np.int64), results[:, 1], results[:, 2], max_look_aheads


def query_new_plan(landmarks, goal, states, budget=goal_search.UNLIMITED_BUDGET):
    return query_states(landmarks, goal_search.make_plan(landmarks), goal, np.array(states, np.int64), budget)


def test_edge_with_slip_models_geometric_retries():
    transitions = build_transition_graph(make_dynamics(np.array([[1, 0], [1, 1]]), slip=0.25), gamma=0.5)
    (edge,) = transitions.graph.edges
    assert (edge["node"], edge["action"]) == (0, 0)
    assert edge["cost"] == pytest.approx(4 / 3)
    assert edge["reward"] == pytest.approx(-1 / (1 - 0.5 * 0.25))
    assert edge["discount"] == pytest.approx(0.5 * 0.75 / (1 - 0.5 * 0.25))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), blocked_fraction=st.sampled_from([0, 0.2]))
def test_planned_value_is_lower_bound_on_policy_value(seed, blocked_fraction):
    generator = np.random.default_rng(seed)
    next_states = make_open_grid(20)
    is_blocked = generator.random(next_states.shape) < blocked_fraction
    next_states = np.where(is_blocked, np.arange(400)[:, None], next_states)
    costs = generator.integers(1, 6, next_states.shape).astype(float)
    landmarks = build_landmarks(build_transition_graph(make_dynamics(next_states, -costs), 1))
    goal = generator.integers(400)
    actions, values, *_ = query_new_plan(landmarks, goal, range(400))

    optimal_costs = compute_distances(goal, next_states, costs)
    assert (values <= -optimal_costs).all()
    connected_states = np.flatnonzero(np.isfinite(values) & (optimal_costs > 0))
    assert blocked_fraction or len(connected_states) == 399
    planned_pairs = connected_states, actions[connected_states]
    assert (values[connected_states] <= values[next_states[planned_pairs]] - costs[planned_pairs]).all()


@pytest.mark.parametrize("slip", [0, 0.2])
def test_plan_is_independent_of_query_order_and_budget(slip):
    landmarks = build_landmarks(build_transition_graph(make_dynamics(make_open_grid(40), slip=slip), 1))
    plan, order = goal_search.make_plan(landmarks), np.random.default_rng(0).permutation(1600)
    for goal in (0, 777, 1599):
        expected = query_new_plan(landmarks, goal, range(1600))
        actions, values, _, max_look_aheads = query_states(landmarks, plan, goal, order, 1)
        assert (actions == expected[0][order]).all() and (values == expected[1][order]).all()
        assert max_look_aheads < 30


def test_first_action_look_aheads_grow_sublinearly_with_state_count():
    look_aheads = []
    for side_length in (70, 210):
        landmarks = build_landmarks(build_transition_graph(make_dynamics(make_open_grid(side_length)), 1))
        look_aheads.append(query_new_plan(landmarks, side_length + 1, [side_length * side_length - 1])[2].sum())
    assert landmarks.level_count >= 2 and set(landmarks.get_level_states(2)) < set(landmarks.get_level_states(1))
    assert look_aheads[1] < 2.5 * look_aheads[0] < 4 * 210**2 / 40


def test_plan_never_selects_pair_without_outcomes():
    dynamics = make_dynamics(make_open_grid(12), slip=0.2)
    pairs = dynamics.compute_pair_indices()
    is_known = pairs % 4 != 0  # action 0 (up) has no outcomes
    columns = {name: dynamics.outcomes[name][is_known] for name in ("probability", "reward", "next_state")}
    landmarks = build_landmarks(
        build_transition_graph(Dynamics(144, 4, *build_outcome_table(pairs[is_known], 576, **columns)), 1)
    )
    actions, values, *_ = query_new_plan(landmarks, 0, range(1, 144))
    assert (actions > 0).all() and np.isfinite(values).all()


def test_repair_after_new_wall_reuses_distant_options_and_avoids_wall():
    side_length, next_states = 100, make_open_grid(100)
    old = build_landmarks(build_transition_graph(make_dynamics(next_states), 1.0))
    is_wall = np.isin(np.arange(side_length * side_length), np.arange(10, 20) * side_length + 15)
    has_changed = is_wall[next_states].any(axis=1) | is_wall
    next_states = np.where(
        is_wall[next_states] | is_wall[:, None], np.arange(side_length * side_length)[:, None], next_states
    )
    repaired = repair_landmarks(old, build_transition_graph(make_dynamics(next_states), 1.0), has_changed)
    assert repaired.look_aheads < old.look_aheads / 2

    first_model, models = repaired.options.first_model, repaired.options.models
    for state in np.flatnonzero(has_changed & ~is_wall):
        actions = models["action"][first_model[state] : first_model[state + 1]]
        assert len(actions)
        assert (next_states[state, actions] != state).all()


def test_repair_after_growth_covers_new_states():
    side_length, next_states = 100, make_open_grid(100)
    is_new = np.arange(side_length * side_length) >= 85 * side_length
    old_next_states = np.where(
        is_new[next_states] | is_new[:, None], np.arange(side_length * side_length)[:, None], next_states
    )
    old = build_landmarks(build_transition_graph(make_dynamics(old_next_states), 1.0))
    repaired = repair_landmarks(
        old, build_transition_graph(make_dynamics(next_states), 1.0), (old_next_states != next_states).any(axis=1)
    )
    assert set(old.get_level_states(1)) < set(repaired.get_level_states(1))
    assert is_new[repaired.get_level_states(1)].sum() >= 10
    assert np.diff(repaired.options.first_model[: side_length * side_length + 1]).min() > 0
