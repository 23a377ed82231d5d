"""The prior of tabular goal-space on slips into hazards."""

import numpy as np
import pytest
from helpers import RIGHT, make_run_config, run_to_completion

import dynaplan
from dynaplan.dynamic_programming.infinite_horizon import solve_mdp
from dynaplan.dynamic_programming.sparse_mdp import build_sparse_mdp
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.tabular.goal_space import hazards
from dynaplan.tabular.models.primitive_model import estimate_dynamics

CLIFF = ("." * 12 + "\n") * 3 + "S" + "H" * 10 + "G"
CLIFF_EDGE = list(range(25, 35))


def train_agents(world, seed_count, steps):
    config = make_run_config(world, "goal-space", steps=steps)
    runs = [Run(config, seed, {}) for seed in range(seed_count)]
    for run in runs:
        run_to_completion(run)
    return [run.agent for run in runs]


def test_prior_is_the_common_slip_rate_and_backups_use_the_same_model_as_landmarks():
    (agent,) = train_agents({"layout": CLIFF, "slip": 0.03, "gamma": 0.99}, 1, 60_000)
    shared = agent.tables.state.shared
    priors = shared.state_records["hazard_prior"]
    assert priors[CLIFF_EDGE] == pytest.approx(0.03 / 3, rel=0.1) and not priors[:24].any()
    dynamics = hazards.add_unseen_hazards(shared, estimate_dynamics(shared.model))
    values = solve_mdp(build_sparse_mdp(dynamics), 0.99).values
    assert shared.state_values[CLIFF_EDGE] == pytest.approx(values[CLIFF_EDGE], abs=0.05)


@pytest.mark.parametrize(("slip", "follows_edge"), [(0.002, True), (0.02, False)])
def test_agent_follows_cliff_edge_only_if_that_is_optimal(slip, follows_edge):
    agents = train_agents({"layout": CLIFF, "slip": slip}, 10, 40_000)
    assert [agent.greedy(25)[0] == RIGHT for agent in agents] == [follows_edge] * 10


def test_prior_has_little_weight_if_the_edge_does_not_slip():
    state, action = np.indices((48, 4)).reshape(2, -1)
    row, column = np.divmod(state, 12)
    next_states = (row + np.array([-1, 1, 0, 0])[action]).clip(0, 3) * 12 + (
        column + np.array([0, 0, -1, 1])[action]
    ).clip(0, 11)
    transitions = np.eye(48)[next_states].reshape(48, 4, 48)
    is_slippery = ~np.isin(np.arange(48), CLIFF_EDGE)
    transitions[is_slippery] = 0.8 * transitions[is_slippery] + 0.2 * transitions[is_slippery].mean(
        axis=1, keepdims=True
    )
    rewards = np.where(np.isin(np.arange(48), range(37, 47)), -100.0, -1.0) * np.ones((48, 4, 48))
    world = dynaplan.FiniteMDP(transitions, rewards, start=24, terminal=list(range(37, 48)))
    for agent in train_agents({"source": world, "gamma": 0.99}, 5, 100_000):
        assert [agent.greedy(state)[0] for state in CLIFF_EDGE] == [RIGHT] * 10
