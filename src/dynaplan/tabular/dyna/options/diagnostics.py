"""Exact diagnostics of a trained agent's options, from which the report explains their effect."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from dynaplan.core.arrays import Array, Arrays, BoolArray, FloatArray, IntArray, RecordArray
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp, compute_pair_means
from dynaplan.tabular.adapter.compiled_agent import TIE_TOLERANCE
from dynaplan.tabular.dyna.state import TabularDynaState, has_option_values
from dynaplan.tabular.models.primitive_model import NONE, estimate_dynamics
from dynaplan.tabular.options.slots import is_subgoal
from dynaplan.worlds.finite.mdp import Dynamics
from dynaplan.worlds.world import World

MAX_SLOT_COUNT = 200_000
"""Above this many filled slots, the linear solves would take longer than the run."""
MAX_VALUE_ITERATIONS = 300
"""The horizon of value iteration over options, in consecutive options."""
MAX_GAMMA = 1 - 1e-9
"""Replaces γ = 1, so that an option that never terminates still has a finite model."""


class _OptionMarkovChain(NamedTuple):
    """The one-step dynamics of all options. A node is a filled slot: one option in one state."""

    rewards: FloatArray
    """Shape (nodes,): the expected reward of the step."""
    continuation_matrix: sparse.csr_array
    """Shape (nodes, nodes): the probability of moving to a node and continuing."""
    termination_matrix: sparse.csr_array
    """Shape (nodes, states): the probability that the option terminates in a state, and the episode does not."""
    arrival_probabilities: FloatArray
    """Shape (nodes,): the probability that the step reaches the subgoal, or terminates an option that has none."""


def diagnose_options(world: World, dyna_state: TabularDynaState) -> Arrays:
    """Return scalar metrics of the options, named "diagnosis/...". Means are weighted by the agent's visit counts.

    If the true dynamics are unknown or non-stationary, the agent's model replaces them, and the model errors and the
    returns are NaN. The result is empty if no option has values, or with more than `MAX_SLOT_COUNT` filled slots.
    """
    slots, visits = dyna_state.options.slots, dyna_state.state_counts["visit_count"]
    states, columns = np.nonzero(slots["option"] != NONE)
    if not 0 < len(states) <= MAX_SLOT_COUNT or not has_option_values(dyna_state.hyperparameters):
        return {}
    mdp = world.mdp if world.mdp and world.mdp.is_stationary and not world.settings.tasks else None
    dynamics = mdp.build_dynamics() if mdp else estimate_dynamics(dyna_state.model)
    nodes, gamma = slots[states, columns], min(world.gamma, MAX_GAMMA)
    chain = _build_markov_chain(dynamics, slots, states, columns)
    has_outcomes = np.diff(dynamics.outcome_offsets)[states * dynamics.action_count + nodes["action"]] > 0
    start_weights = visits[states] * (nodes["can_start"] & has_outcomes)

    metrics = dict.fromkeys(["discount_error", "reward_error", "return_alone", "scale", "best_return"], math.nan)
    metrics["arrival"] = _compute_weighted_mean(
        _factorize_chain(chain, MAX_GAMMA).solve(chain.arrival_probabilities), start_weights
    )
    metrics["chosen"] = _compute_weighted_mean(_is_option_chosen(dyna_state), visits)
    reachable_states = (
        build_sparse_mdp(dynamics).find_reachable_states(mdp.start_states) if mdp else np.flatnonzero(visits)
    )
    metrics["coverage"] = float(slots["can_start"][reachable_states].any(axis=1).mean())
    if mdp:
        solver, evaluator = _factorize_chain(chain, gamma), ReturnEvaluator(mdp)
        model_weights = start_weights * nodes["is_modelled"]
        rewards, discounts = solver.solve(chain.rewards), solver.solve(gamma * chain.termination_matrix.sum(axis=1))
        metrics["discount_error"] = _compute_weighted_mean(np.abs(nodes["discount"] - discounts), model_weights)
        reward_scale = _compute_weighted_mean(np.abs(rewards), model_weights)
        metrics["reward_error"] = (
            _compute_weighted_mean(np.abs(nodes["reward"] - rewards), model_weights) / reward_scale
            if reward_scale
            else math.nan
        )
        policy = _solve_options_only_policy(chain, solver, nodes, states, gamma, dynamics, world.value_range[0])
        metrics["return_alone"] = evaluator.evaluate_policy(policy)
        metrics["best_return"], metrics["scale"] = evaluator.target_return, evaluator.scale
    return {f"diagnosis/{name}": np.array(value) for name, value in metrics.items()}


def _build_markov_chain(
    dynamics: Dynamics, slots: RecordArray, states: IntArray, columns: IntArray
) -> _OptionMarkovChain:
    """Return the chain whose node i is `slots[states[i], columns[i]]`."""
    nodes, node_count = slots[states, columns], len(states)
    node_indices = np.full(slots.shape, NONE)
    node_indices[states, columns] = np.arange(node_count)
    pairs = states * dynamics.action_count + nodes["action"]
    outcome_counts = np.diff(dynamics.outcome_offsets)[pairs]
    source_nodes = np.repeat(np.arange(node_count), outcome_counts)
    outcomes = dynamics.outcomes[
        np.repeat(dynamics.outcome_offsets[pairs] - (outcome_counts.cumsum() - outcome_counts), outcome_counts)
        + np.arange(len(source_nodes))
    ]

    is_same_option = slots["option"][outcomes["next_state"]] == nodes["option"][source_nodes, None]
    has_next_node = is_same_option.any(axis=1)
    next_nodes = np.where(has_next_node, node_indices[outcomes["next_state"], is_same_option.argmax(axis=1)], 0)
    termination = np.where(has_next_node, nodes["stop"][next_nodes], 1.0)
    nonterminal_mass = outcomes["probability"] * ~outcomes["terminal"]
    has_subgoal = np.isin(nodes["option"], nodes["option"][nodes["distance"] > 0])
    subgoal_mass = outcomes["probability"] * (has_next_node & is_subgoal(nodes)[next_nodes])
    return _OptionMarkovChain(
        rewards=compute_pair_means(dynamics, dynamics.outcomes["reward"]).ravel()[pairs],
        continuation_matrix=sparse.csr_array(
            (nonterminal_mass * (1 - termination), (source_nodes, next_nodes)), shape=(node_count, node_count)
        ),
        termination_matrix=sparse.csr_array(
            (nonterminal_mass * termination, (source_nodes, outcomes["next_state"])),
            shape=(node_count, dynamics.state_count),
        ),
        arrival_probabilities=np.bincount(
            source_nodes,
            np.where(has_subgoal[source_nodes], subgoal_mass, outcomes["probability"] * termination),
            node_count,
        ),
    )


def _factorize_chain(chain: _OptionMarkovChain, gamma: float) -> Any:
    """Return the LU factorization of I − `gamma`·`chain.continuation_matrix`.

    Its `solve` maps a per-step quantity to its expected discounted sum until the option terminates.
    """
    return splu((sparse.eye_array(len(chain.rewards)) - gamma * chain.continuation_matrix).tocsc())


def _solve_options_only_policy(
    chain: _OptionMarkovChain,
    solver: Any,
    nodes: RecordArray,
    states: IntArray,
    gamma: float,
    dynamics: Dynamics,
    no_goal_value: float,
) -> FloatArray:
    """Return the optimal policy over options alone, as action weights of shape (states, actions).

    A state where no option can start has zero weights, and the value `no_goal_value`.
    """
    values = np.full(dynamics.state_count, no_goal_value)
    has_option = np.isin(np.arange(dynamics.state_count), states[nodes["can_start"]])
    for _ in range(MAX_VALUE_ITERATIONS):
        option_values = solver.solve(chain.rewards + gamma * (chain.termination_matrix @ values))
        option_values[~nodes["can_start"]] = -np.inf
        previous_values, values = values, np.where(has_option, -np.inf, no_goal_value)
        np.maximum.at(values, states, option_values)
        if np.allclose(values, previous_values, rtol=1e-6, atol=0):
            break
    is_greedy = option_values == values[states]
    weights = np.zeros((dynamics.state_count, dynamics.action_count))
    weights[states[is_greedy], nodes["action"][is_greedy]] = 1
    return weights


def _is_option_chosen(dyna_state: TabularDynaState) -> BoolArray:
    """Return a mask of shape (states,), which is True where an option is among the greedy choices."""
    max_option_values = dyna_state.values[:, dyna_state.model.pairs.shape[1] :].max(axis=1)
    max_values = dyna_state.values.max(axis=1)
    return np.asarray(max_option_values >= max_values - TIE_TOLERANCE * np.abs(max_values))


def _compute_weighted_mean(values: Array, weights: Array) -> float:
    return float(np.average(values, weights=weights)) if weights.any() else math.nan
