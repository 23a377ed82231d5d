"""The level 0 graph. An edge models repeating a primitive action until it reaches the edge's target."""

import math
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray, RecordArray
from dynaplan.core.jit import jit_entry_point, jit_inline
from dynaplan.core.saving import stored_as
from dynaplan.subgoals.landmarks.graph import EDGE, NONE, ReverseGraph, group_edges
from dynaplan.worlds.finite.mdp import Dynamics

MIN_COST_FRACTION = 1e-6
"""The cost of a zero-reward step, relative to the smallest nonzero |reward|. It only breaks ties by path length."""


@stored_as(delay_cost="delay", failure_cost="failure", min_cost="least")
class EdgeCostParameters(NamedTuple):
    """The parameters that convert rewards to costs."""

    gamma: float
    delay_cost: float
    """The cost per step of discounting the goal's value."""
    failure_cost: float
    """The cost of terminating anywhere but at the goal."""
    min_cost: float
    """The lower bound on the cost of a step."""
    is_logarithmic: bool
    """Whether a path's cost is proportional to −log(discount), which is exact if only the goal has a reward."""


class ValueBaselines(NamedTuple):
    """What planning by expected value needs beyond the dynamics. With empty arrays, plans minimize additive costs."""

    no_goal_values: FloatArray
    """The finite value of each state if the goal is never reached."""
    goal_gains: FloatArray
    """For each state: its value as the goal, minus its no-goal value."""
    landmark_gain: float
    """The positive gain of arriving at a landmark that options assume, to weigh risk against cost."""
    is_anytime: bool = False
    """Whether a first action is worth more than a low loss, as for an agent that must act while it plans.

    Landmarks are then sparser, and a goal's region is searched by cost instead of being solved first.
    """


NO_BASELINES = ValueBaselines(np.zeros(0), np.zeros(0), 0.0)


@stored_as(cost_parameters="prices", min_cost_edges="cheapest_move")
class TransitionGraph(NamedTuple):
    dynamics: Dynamics
    cost_parameters: EdgeCostParameters
    graph: ReverseGraph
    """One edge for each state and each distinct successor, with the action of minimum cost."""
    can_leave: BoolArray
    """For each state: whether it has another state as a successor. An absorbing state can only be a goal."""
    min_cost_edges: RecordArray
    """For each state: its outgoing edge of minimum cost. It approximates the return after a slip into the state."""
    is_stochastic: bool
    """Whether any pair has several outcomes. Otherwise the graph is an exact model."""
    baselines: ValueBaselines = NO_BASELINES


def build_transition_graph(dynamics: Dynamics, gamma: float, goal_value: float = 0.0) -> TransitionGraph:
    """Build the graph of `dynamics`, at one look-ahead per known pair. `goal_value` is the value of a goal state."""
    goal_gain = max(float(goal_value), 0.0)
    min_magnitude = _find_min_reward_magnitude(dynamics, goal_gain or np.inf)
    min_cost = MIN_COST_FRACTION * (min_magnitude if np.isfinite(min_magnitude) else 1.0)
    is_goal_only_reward = goal_gain > 0 and gamma < 1 and not dynamics.outcomes["reward"].any()
    costs = EdgeCostParameters(float(gamma), (1 - gamma) * goal_gain, goal_gain, min_cost, bool(is_goal_only_reward))
    can_leave = find_leavable_states(dynamics)
    graph = ReverseGraph(*group_edges(dynamics.state_count, [_build_edges(dynamics, costs, can_leave)]))
    is_stochastic = bool(np.diff(dynamics.outcome_offsets).max(initial=0) > 1)
    return TransitionGraph(dynamics, costs, graph, can_leave, _find_min_cost_edges(graph, costs), is_stochastic)


def count_known_pairs(dynamics: Dynamics) -> int:
    return int(np.count_nonzero(np.diff(dynamics.outcome_offsets)))


def build_adjacency_graph(transitions: TransitionGraph) -> ReverseGraph:
    """Return the graph whose searches select the states of a region.

    With baselines every edge has cost 1: a state beside a hazard is far by any other cost, but slips still lead there.
    """
    if not transitions.baselines.landmark_gain:
        return transitions.graph
    edges = transitions.graph.edges.copy()
    edges["cost"] = 1.0
    return transitions.graph._replace(edges=edges)


@jit_inline
def uses_expected_values(transitions: TransitionGraph) -> bool:
    return transitions.baselines.landmark_gain > 0


@jit_inline
def should_solve_goal_region(transitions: TransitionGraph) -> bool:
    return uses_expected_values(transitions) and not transitions.baselines.is_anytime


@jit_inline
def compute_step_cost(costs: EdgeCostParameters, reward: float, failure_probability: float) -> float:
    """Return the cost of an action with expected `reward` that terminates elsewhere with `failure_probability`.

    A positive reward counts as 0, since a path to a subgoal must not detour to collect rewards.
    """
    return max(max(-reward, 0.0) + costs.delay_cost, costs.min_cost) + failure_probability * costs.failure_cost


@jit_inline
def compute_path_cost(costs: EdgeCostParameters, total_step_cost: float, discount: float) -> float:
    """Return the cost of a path from the expected sum of its step costs and its `discount`."""
    return -costs.failure_cost * math.log(max(discount, 1e-300)) if costs.is_logarithmic else total_step_cost


@jit_entry_point
def _find_min_reward_magnitude(dynamics: Dynamics, min_magnitude: float) -> float:
    for outcome in dynamics.outcomes:
        if outcome.reward != 0:
            min_magnitude = min(min_magnitude, abs(outcome.reward))
    return min_magnitude


@jit_entry_point
def find_leavable_states(dynamics: Dynamics) -> BoolArray:
    """Return the mask of the states that have another state as a successor."""
    can_leave = np.zeros(dynamics.state_count, np.bool_)
    for state in range(dynamics.state_count):
        pair = state * dynamics.action_count
        for index in range(dynamics.outcome_offsets[pair], dynamics.outcome_offsets[pair + dynamics.action_count]):
            can_leave[state] |= dynamics.outcomes[index].next_state != state
    return can_leave


@jit_entry_point
def _find_min_cost_edges(graph: ReverseGraph, costs: EdgeCostParameters) -> RecordArray:
    min_edges = np.zeros(len(graph.first_edge) - 1, EDGE)
    for state in range(len(min_edges)):
        min_edges[state].cost, min_edges[state].discount, min_edges[state].node = costs.min_cost, 1.0, NONE
    for index in range(len(graph.edges)):
        state = graph.edges[index].node
        if min_edges[state].node == NONE or graph.edges[index].cost < min_edges[state].cost:
            min_edges[state] = graph.edges[index]
    return min_edges


@jit_entry_point
def _build_edges(dynamics: Dynamics, costs: EdgeCostParameters, can_leave: BoolArray) -> tuple[IntArray, RecordArray]:
    """Return the target of each edge, and the EDGE records."""
    outcomes, first_outcome = dynamics.outcomes, dynamics.outcome_offsets
    targets, edges = np.empty(len(outcomes), np.int32), np.empty(len(outcomes), EDGE)
    last_edge_indices = np.full(dynamics.state_count, NONE)
    probabilities = np.zeros(dynamics.state_count)
    count = 0
    for pair in range(dynamics.state_count * dynamics.action_count):
        state, action = divmod(pair, dynamics.action_count)
        reward, terminal_probability = 0.0, 0.0
        for index in range(first_outcome[pair], first_outcome[pair + 1]):
            outcome = outcomes[index]
            reward += outcome.probability * outcome.reward
            terminal_probability += outcome.probability * outcome.terminal
            if not (outcome.terminal and can_leave[outcome.next_state]):
                probabilities[outcome.next_state] += outcome.probability

        for index in range(first_outcome[pair], first_outcome[pair + 1]):
            target = outcomes[index].next_state
            probability, probabilities[target] = probabilities[target], 0.0
            if probability == 0 or target == state:
                continue
            failure_probability = (
                max(terminal_probability - probability, 0.0) if outcomes[index].terminal else terminal_probability
            )
            # Every other non-terminal outcome counts as a self-loop, so the attempts form a geometric series.
            attempts = 1 / (1 - costs.gamma * max(1 - probability - failure_probability, 0.0))
            discount = costs.gamma * probability * attempts
            cost = compute_path_cost(
                costs, compute_step_cost(costs, reward, failure_probability) / probability, discount
            )
            edge_index = last_edge_indices[target]
            if edge_index == NONE or edges[edge_index].node != state:
                edge_index = last_edge_indices[target] = count
                count += 1
            elif edges[edge_index].cost <= cost:
                continue
            edge = edges[edge_index]
            edge.cost, edge.reward, edge.discount = cost, reward * attempts, discount
            edge.node, edge.action, targets[edge_index] = state, action, target
    return targets[:count], edges[:count]
