import numpy as np
import pytest

from dynaplan.subgoals.landmarks.graph import NONE
from dynaplan.subgoals.landmarks.outcomes import build_outcome_graph, evaluate_option_policy, solve_expected_values


@pytest.mark.parametrize(("trap_value", "expected_value", "expected_option"), [(-100, -30, 0), (-10, -16 / 3, 1)])
def test_solver_takes_a_random_jump_only_if_its_expected_value_is_higher(trap_value, expected_value, expected_option):
    # Node 0 can walk to the goal 1, or jump: to the goal, to the trap 2, or back to itself.
    graph = build_outcome_graph(3, [0, 0], [-30, -1.5], [1, 0, 1, 1], [1, 1, 2, 0], [0.5, 1, 0.25, 0.25])
    solution = solve_expected_values(graph, np.array([-1000, 0, trap_value]))
    assert solution.values == pytest.approx([expected_value, 0, trap_value])
    assert solution.options.tolist() == [expected_option, NONE, NONE]


def test_solver_matches_value_iteration_on_a_random_graph():
    generator = np.random.default_rng(0)
    origins, rewards = generator.integers(40, size=150), -generator.random(150)
    discounts = generator.random((150, 40)) * (generator.random((150, 40)) < 0.1)
    discounts *= 0.9 / np.maximum(discounts.sum(axis=1, keepdims=True), 1)
    stop_values = np.where(np.arange(40) < 3, 10.0, -10.0)
    expected = stop_values.copy()
    for _ in range(300):
        np.maximum.at(expected, origins, rewards + discounts @ expected)
    graph = build_outcome_graph(40, origins, rewards, *np.nonzero(discounts), discounts[discounts > 0])
    assert solve_expected_values(graph, stop_values).values == pytest.approx(expected, abs=1e-6)


def test_policy_values_match_analytic_values_on_a_cycle():
    # Node 0 selects the jump, which ends at the goal 1, at the trap 2, or at node 0. The trap's option is not selected.
    graph = build_outcome_graph(3, [0, 0, 2], [-30, -1.5, 5], [1, 0, 1, 1], [1, 1, 2, 0], [0.5, 1, 0.25, 0.25])
    values = evaluate_option_policy(graph, np.array([1, NONE, NONE]), np.array([-1000.0, 4, -100]))
    assert values == pytest.approx([(-1.5 + 0.5 * 4 - 0.25 * 100) / 0.75, 4, -100])


def test_policy_values_satisfy_the_bellman_equation_on_nested_cycles():
    # Each of 200 options leads to the previous node, or is diverted to a random one. Node 0 is the goal.
    generator, origins = np.random.default_rng(0), np.arange(1, 201)
    rewards, diversions = generator.normal(size=200), generator.integers(1, 201, size=200)
    end_nodes, discounts = np.concatenate([origins - 1, diversions]), np.repeat([0.7, 0.29], 200)
    graph = build_outcome_graph(201, origins, rewards, np.tile(origins - 1, 2), end_nodes, discounts)
    values = evaluate_option_policy(graph, np.array([NONE, *range(200)]), np.full(201, 10.0))
    assert values[0] == pytest.approx(10)
    assert values[1:] == pytest.approx(rewards + 0.7 * values[:-1] + 0.29 * values[diversions])
