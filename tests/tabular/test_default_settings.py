"""The `auto` step size and κ, and refitting of online options."""

import numpy as np
import pytest
from helpers import RIGHT, make_corridor_env, make_run_config, run_to_completion, train_agent

import dynaplan
from dynaplan.dynamic_programming.evaluation import ReturnEvaluator
from dynaplan.experiments.execution.jobs.runs import Run

MODEL_FREE_KINDS = ["q-learning", "smdp-q-learning", "intra-option-q-learning"]


def learn_terminal_value(rewards):
    """Return the value of a terminal action after it has received each of `rewards` in turn."""
    agent = dynaplan.make_agent("q-learning", make_corridor_env())
    for reward in rewards:
        agent.observe(2, RIGHT, reward, 3, True)
    return agent.values(2)[RIGHT]


def test_auto_step_size_decays_only_when_td_error_changes_sign():
    assert learn_terminal_value([10, 19]) == pytest.approx(18)
    assert learn_terminal_value([10, 19, 8]) == pytest.approx(18 - 10 * 0.9 * 1.5**-0.7)


def test_auto_step_size_averages_noise_and_recovers_after_reward_change():
    noise = np.random.default_rng(0).uniform(-1, 1, 5000)
    assert abs(learn_terminal_value(noise)) < 0.1
    assert learn_terminal_value([*noise, *(10 + noise[:70])]) == pytest.approx(10, abs=1)


@pytest.mark.parametrize("kind", MODEL_FREE_KINDS)
def test_model_free_agents_converge_in_random_mdps(kind):
    def compute_optimality_gap(seed, **settings):
        world = {"source": "random-mdp", "kwargs": {"seed": seed, "states": 8}}
        run = train_agent(world, {"kind": kind} | settings, steps=100_000, evaluations=1)
        evaluator = ReturnEvaluator(run.config.world.mdp)
        return (evaluator.target_return - run.make_row()["greedy_return"]) / evaluator.scale

    seeds = range(500, 505)
    assert (
        np.mean([compute_optimality_gap(seed) for seed in seeds])
        < 0.05
        < np.mean([compute_optimality_gap(seed, step_size=0.5) for seed in seeds])
    )


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
@pytest.mark.parametrize("kind", ["q-learning", "dyna-q-plus"])
def test_default_agents_are_invariant_to_reward_scale(kind, scale):
    worlds = ({"source": "dyna-maze", "slip": 0.2, "goal_reward": goal_reward} for goal_reward in (1, scale))
    unscaled, scaled = (train_agent(world, kind, steps=20_000).make_row() for world in worlds)
    assert unscaled["return"].sum() > 0
    assert unscaled["length"].tolist() == scaled["length"].tolist()


@pytest.mark.parametrize("kind", ["dyno", *MODEL_FREE_KINDS[1:]])
def test_refitted_options_keep_learned_values(kind):
    options = {"subgoals": [[3, 6], [7, 9]], "online": True}
    agent = run_to_completion(Run(make_run_config("four-rooms", kind, steps=4000, options=options), 0, {})).agent
    old_values = np.array([agent.values(state) for state in range(169)])
    agent.option_updater.progress["revision"] = -1
    agent.refit_options()
    new_values = np.array([agent.values(state) for state in range(169)])
    is_learned = np.isfinite(old_values[:, 4:]) & (old_values[:, 4:, None] != old_values[:, None, :4]).all(axis=2)
    assert is_learned.sum() > 50
    assert (new_values[:, 4:] == old_values[:, 4:])[is_learned].mean() > (0.5 if kind == "smdp-q-learning" else 0.95)


def test_revision_is_raised_only_for_online_options():
    def get_revision(**settings):
        return make_run_config("four-rooms", "dyno", steps=100, **settings).run.revision

    assert get_revision() == get_revision(options={"source": "eigen"}, random_steps=10) == 1
    assert get_revision(options={"source": "eigen"}) == get_revision(options={"online": True}) == 2
