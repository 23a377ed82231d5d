"""Exact policy returns, by forward propagation and by diagonals, compared with dense matrix products."""

import numpy as np
import pytest

from dynaplan.dynamic_programming import policy_returns
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.worlds.loading import load_world


def compute_dense_return(mdp, policy):
    dynamics = mdp.build_dynamics()
    outcomes, states = dynamics.outcomes, dynamics.compute_pair_indices() // mdp.action_count
    probabilities = policy.ravel()[dynamics.compute_pair_indices()] * outcomes["probability"]
    transition_matrix = np.zeros((mdp.state_count, mdp.state_count))
    np.add.at(transition_matrix, (states, outcomes["next_state"]), probabilities * ~outcomes["terminal"])
    rewards = np.bincount(states, probabilities * outcomes["reward"], mdp.state_count)
    returns = np.zeros(mdp.state_count)
    for _ in range(mdp.episode_limit):
        returns = rewards + transition_matrix @ returns
    return returns[mdp.start_states] @ mdp.start_probabilities


@pytest.mark.parametrize("entries_per_state", [1, 40, 10**9], ids=["forward", "both", "diagonals"])
@pytest.mark.parametrize(("source", "episode_limit"), [("four-rooms", 131), ("Taxi-v4", 30), ("FrozenLake-v1", 900)])
def test_return_of_random_policy_matches_dense_matrix_products(monkeypatch, source, episode_limit, entries_per_state):
    monkeypatch.setattr(policy_returns, "DIAGONAL_ENTRIES_PER_STATE", entries_per_state)
    mdp = load_world({"source": source, "episode_limit": episode_limit}).mdp
    evaluator, generator = ReturnEvaluator(mdp), np.random.default_rng(0)
    for _ in range(2):  # the second policy must not hit the first one's cache entry
        weights = generator.random((mdp.state_count, mdp.action_count)) * mdp.compute_action_mask()
        expected = compute_dense_return(mdp, weights / weights.sum(axis=1, keepdims=True))
        assert evaluator.evaluate_policy(weights) == pytest.approx(expected, rel=1e-9)
