"""The dynamics of a world without its goals, and the value that each state would have as a goal."""

import copy
import functools
import numbers
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.errors import InputError
from dynaplan.core.system.memory import get_available_bytes
from dynaplan.dynamic_programming.infinite_horizon import OptimalSolution, find_cost_free_actions, solve_mdp
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp
from dynaplan.subgoals.landmarks.graph import get_edge_targets
from dynaplan.subgoals.landmarks.transitions import (
    NO_BASELINES,
    TransitionGraph,
    ValueBaselines,
    build_transition_graph,
    find_leavable_states,
)
from dynaplan.worlds.finite.mdp import HOLE, Dynamics, Mdp
from dynaplan.worlds.world import World

BYTES_PER_STATE, BYTES_PER_OUTCOME = 1300, 50
"""The peak memory of building landmarks, in addition to the world's own, as measured on large maps."""
EXPECTED_VALUE_BYTES_PER_STATE = 4000
"""Replaces BYTES_PER_STATE where landmarks plan by expected value, with three times the options."""
MIN_GRID_EDGE_FRACTION = 0.75
"""States form a grid if this fraction of the edges join adjacent cells. Others may be jumps, as from a cliff."""


class GoalFreeMdp:
    """The model that all planners of `world` share. A queried goal is terminal, and the world's goals are removed."""

    def __init__(self, world: World) -> None:
        if world.mdp is None or world.spaces.state_range is None:
            raise InputError(
                f"{world.name} has no known dynamics to plan with. That needs a map, a FiniteMDP, or an environment "
                "with discrete observations and a table P that no wrapper has changed."
            )
        self.world, self.mdp, self.gamma = world, world.mdp, float(world.gamma)
        self.observations = world.spaces.state_range
        check_memory(world.name, self.mdp, BYTES_PER_STATE)

        self.dynamics = self.mdp.build_dynamics()
        # The value of a goal in addition to the reward for entering it: for each state, and for a typical state.
        if world.cell_layout is None:
            self.goal_values, typical_goal_value = _remove_terminal_rewards(self.dynamics, world)
        else:
            self.goal_values, typical_goal_value = _compute_map_goal_values(self.dynamics, world)
        self.transitions = build_transition_graph(self.dynamics, self.gamma, typical_goal_value)

        outcomes = self.dynamics.outcomes
        is_from_leavable_state = np.repeat(
            self.transitions.can_leave, np.diff(self.dynamics.outcome_offsets[:: self.dynamics.action_count])
        )
        is_nonterminal = is_from_leavable_state & ~outcomes["terminal"]
        self.has_terminal_outcomes = bool((is_from_leavable_state & outcomes["terminal"]).any())
        self.min_reward = float(outcomes["reward"].min(where=is_nonterminal, initial=np.inf))
        self.max_reward = float(outcomes["reward"].max(where=is_nonterminal, initial=-np.inf))
        self.max_absolute_reward = float(max(outcomes["reward"].max(initial=0), -outcomes["reward"].min(initial=0)))
        if not is_nonterminal.any():
            self.min_reward = self.max_reward = 0.0
        self.has_alternatives = self.has_terminal_outcomes or not (
            self.min_reward == self.max_reward <= 0 or (self.gamma == 1 and self.max_reward < 0)
        )
        """Whether the optimal policy may ignore the goal, as when a hole costs less than the path to the goal."""
        self.has_additive_costs = self.max_reward <= 0 and (self.gamma == 1 or self.min_reward == self.max_reward)
        """Whether the deterministic path to a goal with the minimum total cost also has the maximum value."""
        self.no_goal_solution = self._solve_without_goal()
        self._component_labels = self._label_components()

    @functools.cached_property
    def state_count(self) -> int:
        """The number of states, excluding walls."""
        return int(self.mdp.is_open.sum())

    @functools.cached_property
    def possible_goals(self) -> IntArray:
        """The non-absorbing states that have a predecessor and are in a component with a start state."""
        is_in_start_component = np.isin(self._component_labels, self._component_labels[self.mdp.start_states])
        has_predecessor = np.diff(self.transitions.graph.first_edge) > 0
        return np.flatnonzero(is_in_start_component & has_predecessor & self.transitions.can_leave)

    @functools.cached_property
    def is_reversible(self) -> bool:
        """Whether every edge has a reverse edge."""
        adjacency = self.build_adjacency_matrix()
        return not (adjacency != adjacency.T).nnz

    @functools.cached_property
    def column_count(self) -> int | None:
        """The width of the grid if states are numbered row by row, as on a map or in FrozenLake, and else None."""
        if self.world.grid_shape:
            return self.world.grid_shape[1]
        origins, targets = self.transitions.graph.edges["node"], get_edge_targets(self.transitions.graph)
        offsets = np.abs(origins - targets)
        column_count = int(np.bincount(offsets[offsets > 1]).argmax()) if (offsets > 1).any() else self.mdp.state_count
        row_distances = np.abs(origins // column_count - targets // column_count)
        lengths = row_distances + np.abs(origins % column_count - targets % column_count)
        return column_count if (lengths == 1).sum() >= MIN_GRID_EDGE_FRACTION * len(lengths) else None

    @property
    def min_step_reward(self) -> float:
        """The smallest scale of a relative loss. It applies where costs and a goal's reward cancel in the optimum."""
        return min(abs(self.min_reward), abs(self.max_reward))

    @property
    def has_local_values(self) -> bool:
        """Whether states much farther from a goal than the start have a negligible effect on the start's value."""
        return self.has_additive_costs and not self.has_terminal_outcomes and self.is_reversible

    def make_landmark_transitions(self) -> TransitionGraph:
        """Return `transitions`, with baselines if a slip can terminate or a step can have a positive reward.

        In such a world the cheapest path is not the best plan, so landmarks plan by expected value.
        """
        baselines, no_goal_values = NO_BASELINES, self.no_goal_solution.values
        if (self.has_terminal_outcomes and self.transitions.is_stochastic) or self.max_reward > 0:
            # At γ = 1, a state that cannot terminate has no finite no-goal value, and a goal there no finite gain.
            gains = (self.goal_values - no_goal_values)[self.possible_goals]
            if np.isfinite(gains).all() and (gains > 0).any():
                values = np.where(np.isfinite(no_goal_values), no_goal_values, 0.0)
                baselines = ValueBaselines(values, self.goal_values - values, float(np.median(gains[gains > 0])))
        return self.transitions._replace(baselines=baselines)

    def build_adjacency_matrix(self) -> sparse.csr_array:
        """Return the Boolean (S, S) matrix of whether some action can lead from the row's state to the column's."""
        edges, first_edge = self.transitions.graph
        csc_arrays = np.ones(len(edges), bool), edges["node"].copy(), first_edge.astype(np.int32)
        return sparse.csc_array(csc_arrays, shape=(self.mdp.state_count,) * 2).tocsr()

    def parse_state(self, observation: Any, role: str) -> int:
        """Validate a user's `observation` and return its state index. `role` names the argument in an error message."""
        is_integer = type(observation) is int or (
            isinstance(observation, numbers.Integral) and not isinstance(observation, bool)
        )
        if not (is_integer and int(observation) in self.observations):
            grid_shape = self.world.grid_shape
            map_hint = f" On this map it is row × {grid_shape[1]} + column." if grid_shape else ""
            raise InputError(
                f"The {role} {observation!r} is not a state of {self.world.name}. Give an integer from "
                f"{self.observations[0]} to {self.observations[-1]}.{map_hint}"
            )
        state = int(observation) - self.observations.start
        if self._component_labels[state] < 0:
            raise InputError(f"The {role} {self.format_state(state)} is in a wall. Give a floor cell.")
        return state

    def parse_goal(self, observation: Any) -> int:
        """Return the state index of `observation`, or raise InputError if it cannot be a goal."""
        goal = self.parse_state(observation, "goal")
        if self.world.cell_layout and self.mdp.cells.flat[goal] == HOLE:
            raise InputError(f"The goal {self.format_state(goal)} is in a hole. Give a floor cell.")
        first_edge = self.transitions.graph.first_edge
        if first_edge[goal] == first_edge[goal + 1]:
            raise InputError(
                f"The goal {self.format_state(goal)} cannot be reached: no state leads to it. Choose another."
            )
        if self._component_labels[goal] not in self._start_components:
            raise InputError(
                f"The goal {self.format_state(goal)} cannot be reached from the start of {self.world.name}. "
                "Choose another."
            )
        return goal

    def is_goal_beneficial(self, goal: int) -> bool:
        """Return whether terminating at `goal` is at least as good as continuing from it. If not, plans avoid it."""
        continuation_value = self.no_goal_solution.values[goal] if self.transitions.can_leave[goal] else 0.0
        return bool(self.goal_values[goal] >= continuation_value)

    def find_goal_avoiding_actions(self, goal: int) -> BoolArray:
        """Return the (S, A) mask of the pairs from which a policy can avoid `goal` and all negative mean rewards."""
        enters_goal = np.zeros(self.mdp.state_count * self.dynamics.action_count, bool)
        enters_goal[self.dynamics.compute_pair_indices()[self.dynamics.outcomes["next_state"] == goal]] = True
        return find_cost_free_actions(
            build_sparse_mdp(self.dynamics).restrict_actions(~enters_goal.reshape(self.mdp.state_count, -1))
        )

    def solve_task(self, start: int, goal: int, gamma: float, is_allowed: BoolArray | None = None) -> float:
        """Return the optimal value of `start` at `gamma`, using only the pairs of the mask `is_allowed`."""
        dynamics = self.dynamics if is_allowed is None else self.dynamics.remove_masked_actions(is_allowed)
        outcomes = dynamics.outcomes.copy()
        enters_goal = outcomes["next_state"] == goal
        outcomes["reward"][enters_goal] += self.gamma * self.goal_values[goal]
        outcomes["terminal"] |= enters_goal
        sparse_mdp = build_sparse_mdp(dynamics._replace(outcomes=outcomes))
        states = sparse_mdp.find_reachable_states(np.array([start]))
        return float(solve_mdp(sparse_mdp.restrict_states(states), gamma).values[np.searchsorted(states, start)])

    def are_disconnected(self, state: int, goal: int) -> bool:
        """Return whether `state` is non-absorbing and in a different weakly connected component from `goal`."""
        return bool(self._component_labels[state] != self._component_labels[goal] and self.transitions.can_leave[state])

    def format_state(self, state: int) -> str:
        if self.world.grid_shape:
            row, column = divmod(state, self.world.grid_shape[1])
            return f"{state} (row {row}, column {column})"
        return str(self.observations[state])

    def __getstate__(self) -> dict[str, Any]:
        """Omit the settings that only construct the world: they can hold a lambda, which pickle rejects."""
        world = copy.copy(self.world)
        world.settings = world.settings.model_copy(update={"source": world.name, "kwargs": {}, "state": None})
        return vars(self) | {"world": world}

    @functools.cached_property
    def _start_components(self) -> set[int]:
        return set(np.unique(self._component_labels[self.mdp.start_states]).tolist())

    def _label_components(self) -> IntArray:
        """Return each state's weakly connected component, or −1 for a wall. Edges into holes are ignored."""
        origins, targets = self.transitions.graph.edges["node"], get_edge_targets(self.transitions.graph)
        is_connecting = self.transitions.can_leave[targets] | (self.world.cell_layout is None)
        adjacency = sparse.coo_array(
            (is_connecting[is_connecting], (origins[is_connecting], targets[is_connecting])),
            shape=(self.mdp.state_count,) * 2,
        )
        return np.where(self.mdp.is_open, csgraph.connected_components(adjacency, directed=False)[1], -1)

    def _solve_without_goal(self) -> OptimalSolution:
        """Return the optimal solution with no goal. It provides the initial values of every plan."""
        if self.has_alternatives:
            return solve_mdp(build_sparse_mdp(self.dynamics), self.gamma)
        no_goal_value = 0.0
        if self.max_reward < 0:
            no_goal_value = self.max_reward / (1 - self.gamma) if self.gamma < 1 else -np.inf
        is_known = np.diff(self.dynamics.outcome_offsets).reshape(self.mdp.state_count, -1) > 0
        return OptimalSolution(np.full(self.mdp.state_count, no_goal_value), is_known.argmax(axis=1))


def check_memory(name: str, mdp: Mdp, bytes_per_state: int) -> None:
    outcome_count = len(mdp.outcomes) // (len(mdp.layout_change_steps) + 1)
    required_bytes = bytes_per_state * int(mdp.is_open.sum()) + BYTES_PER_OUTCOME * outcome_count
    if required_bytes > (free_bytes := get_available_bytes()):
        raise InputError(
            f"Planning in {name} would need about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{free_bytes / 1e9:,.1f} GB is free. Use a smaller world, or a larger machine."
        )


def _compute_map_goal_values(dynamics: Dynamics, world: World) -> tuple[FloatArray, float]:
    """Return each state's value as a goal, and the value for a cell with the default entry reward.

    A goal gives `goal_reward`, either on the next action or instead of the reward for entering its cell.
    """
    settings = world.settings
    reward = settings.move_reward if settings.goal_reward is None else settings.goal_reward
    if settings.goal_pays == "next-action":
        return np.full(dynamics.state_count, float(reward)), reward
    entry_rewards = np.full(dynamics.state_count, float(settings.move_reward))
    special_outcomes = dynamics.outcomes[dynamics.outcomes["reward"] != settings.move_reward]
    entry_rewards[special_outcomes["next_state"]] = special_outcomes["reward"]
    return (reward - entry_rewards) / world.gamma, (reward - settings.move_reward) / world.gamma


def _remove_terminal_rewards(dynamics: Dynamics, world: World) -> tuple[FloatArray, float]:
    """Make the world's terminal states unattractive, in place, and return each state's and the typical goal value.

    The dynamics after a terminal state are unknown, so it cannot become an ordinary state, as a map's goal does. If its
    reward is at least that of a typical step, it instead gets the value of never terminating, unless it is the goal.
    Otherwise it is a hazard, and is unchanged. Without `goal_reward`, a goal's reward is that of a typical step, or 1
    if that is 0.
    """
    outcomes, origins = dynamics.outcomes, dynamics.compute_pair_indices() // dynamics.action_count
    changes_state = outcomes["next_state"] != origins
    # Gymnasium lists transitions from terminal states, whereas other toolboxes make them absorbing.
    is_terminal = np.zeros(dynamics.state_count, bool)
    is_terminal[outcomes["next_state"][changes_state & outcomes["terminal"]]] = True
    is_terminal[outcomes["next_state"][changes_state & ~outcomes["terminal"] & ~is_terminal[origins]]] = False
    is_terminal |= ~find_leavable_states(dynamics)
    is_from_terminal = is_terminal[origins]
    outcomes["next_state"][is_from_terminal], outcomes["reward"][is_from_terminal] = origins[is_from_terminal], 0.0
    outcomes["terminal"] |= is_terminal[outcomes["next_state"]]

    step_rewards = outcomes["reward"][~outcomes["terminal"]]
    step_reward = min(float(np.median(step_rewards)), 0.0) if len(step_rewards) else 0.0
    gamma, goal_reward = world.gamma, world.settings.goal_reward
    horizon = 1 / (1 - gamma) if gamma < 1 else 1 + max(world.episode_limit, 10 * dynamics.state_count)
    default_reward = step_reward or 1.0
    typical_goal_value = ((default_reward if goal_reward is None else goal_reward) - step_reward) / gamma
    goal_values = np.full(dynamics.state_count, typical_goal_value)
    rewarding_outcomes = np.flatnonzero(outcomes["terminal"] & ~is_from_terminal & (outcomes["reward"] >= step_reward))
    end_states, probabilities = outcomes["next_state"][rewarding_outcomes], outcomes["probability"][rewarding_outcomes]
    terminal_rewards = outcomes["reward"][rewarding_outcomes] if goal_reward is None else goal_reward
    removed_rewards = np.bincount(
        end_states, probabilities * (terminal_rewards - step_reward * horizon), dynamics.state_count
    )
    weights = np.bincount(end_states, probabilities, dynamics.state_count)
    is_restored = is_terminal & (removed_rewards > 0)
    goal_values[is_restored] = removed_rewards[is_restored] / weights[is_restored] / gamma
    outcomes["reward"][rewarding_outcomes] = step_reward * horizon
    return goal_values, typical_goal_value
