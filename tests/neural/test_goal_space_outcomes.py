"""Tests of neural goal-space planning with hazards and jumps, and with unevenly spread transitions."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dynaplan
from dynaplan.neural.goal_space.plan_following import CandidateEvaluation
from dynaplan.neural.goal_space.planning.diversions import HAZARD, NO_JUMP, estimate_path_risks, make_empty_counts
from dynaplan.neural.goal_space.planning.landmarks import PointTransitions, sample_landmarks
from dynaplan.neural.goal_space.planning.plan_construction import _find_passing_edges
from dynaplan.neural.goal_space.planning.routes import (
    FAILURE_COST,
    LandmarkEdges,
    RouteRoots,
    find_expected_routes,
    find_routes,
)
from dynaplan.neural.stall_escape import WINDOW_STEPS, is_stalled

CHAIN_LINKS = np.array([[0, 1], [1, 0], [1, 2], [2, 1]])


def make_counts(events, cell_count=3):
    """Return counts of 9 steps with action 0 in each cell, and of none with action 1."""
    cells = np.repeat(np.arange(cell_count), 9)
    return make_empty_counts(cell_count, 2).add_steps(cells, 0 * cells, np.array(events))


def test_untried_action_has_the_rate_of_its_cell_and_neighbours_share_risk():
    rates = make_counts([[0, 0, HAZARD]] * 3).estimate_rates(CHAIN_LINKS)
    cell_rates = [3 / 10, (3 / 18) / 10, 0]
    np.testing.assert_allclose(rates[:, 1], cell_rates)
    np.testing.assert_allclose(rates[:, 0], (np.array([3, 0, 0]) + cell_rates) / 10)


def test_end_probabilities_shrink_towards_the_pool_and_omit_hazards():
    counts = make_counts([[0, 0, 2], [0, 0, 2], [0, 0, HAZARD], [1, 0, 0]])
    expected = [[0, 0, 2 / 4, 1 / 4], [1 / 2, 0, 0, 1 / 2], [0, 0, 0, 1], [1 / 5, 0, 2 / 5, 0]]
    np.testing.assert_allclose(counts.estimate_end_probabilities().toarray(), expected)


def test_jump_option_starts_in_the_cell_of_the_jump_and_in_its_predecessors():
    counts = make_counts([[0, 0, 3], [0, 0, 3], [0, 0, 2], [2, 0, HAZARD]], cell_count=4)
    origins, targets = counts.find_jump_options(CHAIN_LINKS)
    assert origins.tolist() == [0, 0, NO_JUMP, NO_JUMP]
    assert targets.tolist() == [3, 3, NO_JUMP, NO_JUMP]


def test_path_risk_counts_only_the_steps_near_risky_cells():
    centres = np.tile(np.array([[0.0, 0], [2, 0], [4, 0], [2, 3]]), (2, 1, 1))
    rates = np.tile([0, 0.1, 0, 0.9], (2, 1))
    risks, columns = estimate_path_risks(
        np.zeros((2, 2)), np.array([[4.0, 0], [-4, 0]]), np.array([8.0, 8]), centres, rates, radius=1
    )
    assert risks == pytest.approx([1 - 0.9**4, 0])
    assert columns[0] == 1


def test_hazards_and_jumps_are_counted_and_make_no_links():
    points = np.arange(4.0)[:, None]
    landmarks = sample_landmarks(points, np.zeros((4, 0), bool), 1, points, np.random.default_rng(0))
    landmarks = landmarks._replace(diversions=make_empty_counts(5, 2, min_jump_length=1.5))
    starts, ends = np.array([[0.0], [3], [2]]), np.array([[3.0], [2], [3]])
    transitions = PointTransitions(starts, np.array([1, 0, 1]), ends, np.array([False, False, True]))
    cells = landmarks.find_cells(starts)
    landmarks = landmarks.add_transitions(transitions, cells)
    assert landmarks.links.tolist() == [[cells[1], cells[2]]]
    assert landmarks.diversions.events.tolist() == [[cells[0], 1, cells[1]], [cells[2], 1, HAZARD]]


@pytest.mark.parametrize("risk", [0.001, 0.1])
def test_expected_routes_weigh_a_shortcut_against_its_risk(risk):
    # Node 0 reaches the goal, node 2, by a risky edge of cost 10, or through node 1 at cost 100.
    edges = LandmarkEdges(
        target=np.array([[2, 1], [2, 0]]),
        cost=np.array([[10, 50], [50, np.inf]]),
        reward=np.full((2, 2), -1.0),
        discount=np.full((2, 2), 0.5),
        risk=np.array([[risk, 0], [0, 0]]),
        risk_cell=np.zeros((2, 2), int),
    )
    end_probabilities = make_counts([[0, 0, HAZARD]], cell_count=2).estimate_end_probabilities()
    roots = RouteRoots(np.array([2]), np.zeros(1), np.array([100.0]))
    routes = find_expected_routes(3, edges, roots, end_probabilities, failure_value=-20)
    shortcut_cost = 10 + risk * (FAILURE_COST + 50)
    assert routes.cost == pytest.approx([min(shortcut_cost, 100), 50, 0])
    assert routes.costs_to_go[0] == pytest.approx([shortcut_cost - 10, 50])
    expected_value = -1 + 0.5 * ((1 - risk) * 100 - risk * 20 if shortcut_cost < 100 else 49)
    assert routes.value == pytest.approx([expected_value, 49, 100])
    assert routes.is_root.tolist() == [False, False, True]


@pytest.mark.parametrize("seed", range(5))
def test_expected_routes_without_risk_equal_shortest_routes(seed):
    generator, shape = np.random.default_rng(seed), (20, 3)
    costs = np.where(generator.random(shape) < 0.7, generator.uniform(1, 9, shape), np.inf)
    targets = generator.integers(20, size=shape)
    edges = LandmarkEdges(targets, costs, *generator.random((2, *shape)), np.zeros(shape), 0 * targets)
    roots = RouteRoots(np.array([0, 1]), np.array([0.0, 12]), np.array([5.0, 3]))
    end_probabilities = make_empty_counts(20, 1).estimate_end_probabilities()
    routes = find_expected_routes(20, edges, roots, end_probabilities, failure_value=0)
    for actual, expected in zip(routes, find_routes(20, edges, roots), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_landmarks_cover_sparse_regions_of_uneven_points():
    generator = np.random.default_rng(0)
    points = np.vstack([generator.random((1000, 2)), 0.01 * generator.random((19_000, 2))])
    landmarks = sample_landmarks(points, np.zeros((len(points), 0), bool), 25, points[:0], generator, True)
    assert 0.1 < landmarks.coverage_radius < 0.15  # a 5 × 5 grid would give 0.115


def test_candidates_behind_the_state_do_not_outweigh_the_goal():
    costs_to_go = np.array([0] + [6.0] * 15)
    costs = costs_to_go[:, None] + np.array([[2, 4]] + [[4, 2]] * 15)
    action, candidate = CandidateEvaluation(0, np.arange(16), costs_to_go, costs, costs).select_action()
    assert (action, candidate) == (0, 0)


@pytest.mark.parametrize(
    ("positions", "is_expected"),
    [([3] * 8, True), ([3, 4] * 4, True), (range(8), False), ([0, 1, 2, 3, 50, 51, 52, 53], False)],
)
def test_fixed_points_and_cycles_are_stalls_and_jumps_are_not(positions, is_expected):
    assert is_stalled(np.float32(positions)[:, None]) == is_expected


def test_cell_on_the_path_of_a_cheaper_cell_gets_its_edge():
    # Cell 0 heads for cell 3. Cell 1 is on its path and cell 2 is not; the routes of both lead back to cell 0.
    points, targets = np.array([[0, 0], [1, 0.1], [0, 1], [3, 0]]), np.array([[3], [0], [0], [3]])
    edges, links = LandmarkEdges(targets, None, None, None, 0 * targets, None), np.array([[1, 0], [2, 0]])
    cells, (origins, _) = _find_passing_edges(points, links, edges, np.array([[10], [15], [15], [0]]))
    assert (cells.tolist(), origins.tolist()) == ([1], [0])
    assert not len(_find_passing_edges(points, links, edges, np.array([[10], [500], [15], [0]]))[0])


LEFT, RIGHT, LINE_LENGTH, TRAP = 0, 1, 60, 80


class TeleportLineEnv(gymnasium.Env):
    """A line. Leaving its left end leads to its right end, or else to a trap or a hazard, and every step costs 1."""

    observation_space, action_space = spaces.Box(0, TRAP, (1,)), spaces.Discrete(2)

    def __init__(self, failure_probability, is_failure_terminal):
        self.failure_probability, self.is_failure_terminal = failure_probability, is_failure_terminal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0, LINE_LENGTH)
        return np.float32([self.position]), {}

    def step(self, action):
        if self.position != TRAP:
            self.position = min(self.position + (1 if action == RIGHT else -1), LINE_LENGTH)
        if self.position < 0:
            self.position = TRAP if self.np_random.random() < self.failure_probability else LINE_LENGTH
        terminated = self.position == TRAP and self.is_failure_terminal
        return np.float32([self.position]), -100.0 if terminated else -1.0, terminated, False, {}


@pytest.mark.parametrize(
    ("failure_probability", "is_failure_terminal", "expected_action"),
    [(0, False, LEFT), (0.2, False, RIGHT), (0.2, True, RIGHT)],
)
def test_agent_takes_a_teleport_only_if_it_is_safe(failure_probability, is_failure_terminal, expected_action):
    env = gymnasium.wrappers.TimeLimit(TeleportLineEnv(failure_probability, is_failure_terminal), 20)
    pretraining = {"steps": 15_000, "goal_space_updates": 2000, "goal_space_batch": 32}
    agent = dynaplan.make_agent(
        "goal-space", env, "landmarks", gamma=0.99, pretraining=pretraining, layers=[32, 32], landmarks=30
    )
    agent.announce([57.0], 0)
    assert [agent.greedy([position])[0] for position in (0.5, 2.0, 4.0)] == [expected_action] * 3
    assert agent.greedy([45.0])[0] == RIGHT
    # A frozen agent is greedy until it has stayed in one state for a whole window.
    actions = [agent.act_frozen([45.0]) for _ in range(100)]
    assert set(actions[: WINDOW_STEPS - 1]) == {RIGHT} and LEFT in actions
