"""Tests that verdicts credit options only if they exist and were used, and that validity warnings are reported."""

import math
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces
from helpers import run_experiment

import dynaplan
from dynaplan.analysis.aliasing import compute_log_likelihood_ratio, count_aliased_observations
from dynaplan.analysis.answer.comparisons import PairComparison
from dynaplan.analysis.answer.pairs import AgentPair, ScoredAgent, list_scored_agents, match_baselines
from dynaplan.analysis.answer.questions import read_record
from dynaplan.analysis.answer.validity import is_clearly_higher
from dynaplan.analysis.result_reader import TunedVariant
from dynaplan.api.comparison.command import build_comparison
from dynaplan.api.comparison.questions import QuestionRunner
from dynaplan.api.comparison.random_walk import measure_random_walk
from dynaplan.api.running import prepare_experiment
from dynaplan.experiments.configuration.experiment_plan import make_plan
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.rollouts.python_driver import run_random_walk

OPEN_ROOM = "S...\n....\n...G"


def run_questions(world, **settings):
    """Run the questions of `compare` with a single untuned agent, which is much faster."""
    return run_experiment({"questions": True, "steps": 300, "world": world, "agents": {"dyna": {}}} | settings)


def get_line(results, question):
    return next(line for line in results.answer().splitlines() if line.startswith(f"Do options help to {question}"))


class CueEnv(gymnasium.Env):
    """Shows cue 0 or 1, then observation 2. There the rewarded action is the cue, or is random if not `uses_cue`."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def __init__(self, uses_cue=True):
        self.uses_cue = uses_cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.step_count = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.step_count += 1
        correct_action = self.cue if self.uses_cue else self.np_random.integers(2)
        return 2, float(self.step_count == 2 and action == correct_action), self.step_count == 2, False, {}


def test_world_without_landmarks_reports_no_options():
    results = run_questions({"layout": OPEN_ROOM}, seeds=5)
    for question in ("take on new tasks, with little planning", "take on new tasks, with much planning", "plan"):
        assert f"{question}? No, there were none." in get_line(results, question)


def test_options_that_cannot_start_get_no_credit():
    """Without a usable option, Dyno is Q-learning, which outperforms a Dyna whose bonus dominates the reward."""
    option = dynaplan.Option(lambda state: False, lambda state: 0, lambda state: True)
    settings = {"bonus": "uniform", "kappa": 100}
    agents = {"dyna": settings, "dyno": settings | {"options": {"source": [option]}}}
    results = run_experiment({"seeds": 8, "steps": 2000, "world": {"layout": "S....G"}, "agents": agents})
    assert results.differences()["high"][0] < 0
    assert "options play no part here" in results.answer()
    assert "dyno used no option on any seed" in results.answer()


@pytest.mark.parametrize(
    ("option_count", "option_uses", "expected"),
    [
        ([1] * 6, [1] * 6, "better"),
        ([None] * 6, [None] * 6, "better"),
        ([1] * 6, [1, 1, 1, 1, 1, 0], "better"),
        ([1, 1, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0], "unclear"),
        ([1] * 6, [0] * 6, "unused"),
        ([0] * 6, [None] * 6, "no options"),
    ],
)
def test_seeds_that_used_no_option_count_as_ties(option_count, option_uses, expected):
    reader = run_experiment(
        {"seeds": 6, "steps": 20, "world": {"layout": "S.G"}, "agents": {"dyna": {}, "dyno": {}}}
    ).reader
    (pair,) = match_baselines(list_scored_agents(reader))
    counts = {
        "option_count": pl.Series(option_count, dtype=pl.Int64),
        "option_uses": pl.Series(option_uses, dtype=pl.Int64),
    }
    for agent, score in [(pair.agent, 2.0), (pair.baseline, 1.0)]:
        runs = reader.get_finished_runs(agent.tuned_variant.candidate).sort("seed")
        reader._finished_runs_by_key[agent.tuned_variant.candidate.key] = runs.with_columns(mean_return=score, **counts)
    assert PairComparison(reader, pair).outcome == expected


@pytest.mark.parametrize(
    ("world", "discovered_sources", "given_sources"),
    [
        ("four-rooms", {"landmarks", "eigen", "random"}, {"goals", "rooms"}),
        ("Taxi-v4", {"landmarks", "eigen", "random"}, set()),
        ("pinball", {"eigen", "random"}, {"goals", "subgoals"}),
    ],
)
def test_discovered_and_given_sources_are_tuned_separately(world, discovered_sources, given_sources):
    agents = tomllib.loads(build_comparison(world, "out", None, {})[2])["agents"]
    sources = {
        label: set(agent.get("sweep", {}).get("options", {}).get("source", [])) for label, agent in agents.items()
    }
    for kind in ("dyno", "dyna-options"):
        assert sources[kind] == discovered_sources
        assert sources.get(f"{kind}-given", set()) == given_sources


@pytest.mark.parametrize(
    ("kind", "expected"), [("dyna-options", ["options.online (True against False)"]), ("dyno", [])]
)
def test_online_training_of_neural_primitive_model_is_confounder(kind, expected):
    agents = {kind: {"options": {"online": True}, "step_size": 0.001}, "dyna": {"step_size": 0.001}}
    manifest = make_plan(dynaplan.Experiment(steps=10, world={"source": "pinball"}, agents=agents)).manifest
    tuned_variants = [TunedVariant(variant, variant.candidates[0]) for variant in manifest.variants]
    pair = AgentPair(
        *(
            ScoredAgent(tuned_variant, manifest.get_settings(tuned_variant.candidate), 0.0)
            for tuned_variant in tuned_variants
        )
    )
    assert pair.confounders == expected


def test_seed_settings_apply_to_every_question():
    look_aheads, world = [], {"layout": "\n".join(["S" + "." * 9, *["." * 10] * 5, "." * 9 + "G"])}
    for seed_count, first_seed in [(2, 50), (2, 0), (11, 0)]:
        results = run_questions(world, seeds=seed_count, first_seed=first_seed)
        new_tasks = dynaplan.load(next(results.directory.glob("questions/*/new-tasks")))
        assert set(new_tasks.scores["seed"]) == set(range(first_seed, first_seed + seed_count))
        assert f"Over {3 * seed_count} random goals" in get_line(results, "plan")
        look_aheads.append(read_record(new_tasks.directory.parent).planning.look_aheads)
    assert look_aheads[0] != look_aheads[1]


@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        (".....\n.....", {"start": [0, 0], "goals": [{"at": [1, 4]}]}),
        (OPEN_ROOM, {"goals": [{"at": [0, 3], "rewards": [5]}], "only_listed_goals": True, "move_reward": 0}),
        (OPEN_ROOM, {"goal_pays": "next-action", "limit_random_episodes": False}),
        (OPEN_ROOM, {"tasks": {"goals": [[0, 3], [2, 0]]}, "start": [1, 1]}),
    ],
)
def test_task_specific_settings_skip_no_question(layout, settings):
    Path("map.txt").write_text(layout)
    experiment, _, _ = build_comparison("map.txt", "out", 1, {f"world.{key}": value for key, value in settings.items()})
    question_runner = QuestionRunner(*prepare_experiment(experiment, "out", None, None))
    assert question_runner._measure_planning(lambda stage, fraction: None)
    assert question_runner.skip_reasons == {}


@pytest.mark.parametrize("score", ["return", "reward-per-step"])
@pytest.mark.parametrize(("epsilon", "is_flagged"), [(1, True), (0.1, False)])
def test_answer_warns_if_best_agent_does_not_exceed_random_phase(score, epsilon, is_flagged):
    experiment = {"seeds": 5, "steps": 3000, "random_steps": 1000, "score": score}
    world = {"layout": "S...G", "goal_reward": 10}
    answer = run_experiment(experiment | {"world": world, "agents": {"dyna": {"epsilon": epsilon}}}).answer()
    assert ("The best agent, dyna, is no better than its own random phase" in answer) == is_flagged


def test_is_clearly_higher_requires_three_standard_errors():
    random_scores = np.array([0.0, 0, 0, 8])  # mean 2, standard error 2
    assert not is_clearly_higher(np.array([7.9, 7.9]), random_scores)
    assert is_clearly_higher(np.array([8.1, 8.1]), random_scores)
    assert not is_clearly_higher(np.zeros(5), np.zeros(5))


def test_compare_warns_of_aliasing_and_of_agents_no_better_than_random():
    results = run_questions({"source": CueEnv}, seeds=5)
    assert "is no better than random actions" in results.answer()
    assert "depended on the earlier history at 1 of 3 observations" in results.answer()


@pytest.mark.parametrize("uses_cue", [True, False])
def test_random_walk_reports_aliasing_for_hidden_cue_but_not_for_random_reward(uses_cue):
    world = load_world({"source": CueEnv, "kwargs": {"uses_cue": uses_cue}})
    record = measure_random_walk(world, 2000, seed=0)
    assert record.aliased_observation_count == uses_cue
    assert (len(record.returns), set(record.returns)) == (1000, {0, 1})
    assert np.mean(record.reward_rates) == pytest.approx(sum(record.returns) / 2000)


@pytest.mark.parametrize("source", ["slippery-lake", "random-mdp", "noisy-corridor", "river-swim"])
def test_stochastic_world_is_aliased_only_when_states_are_merged(source):
    transitions = run_random_walk(load_world({"source": source}), 5000, seed=0).transitions
    assert count_aliased_observations(transitions) == 0
    merged = [
        step._replace(observation=step.observation // 3, next_observation=step.next_observation // 3)
        for step in transitions
    ]
    assert count_aliased_observations(merged) > 0


def test_log_likelihood_ratio_matches_closed_form():
    # Each feature's predictor gives its two equal outcomes 1/2 × 3/4. The fitted Markov model gives each outcome 1/2.
    samples = [("a", 0), ("a", 0), ("b", 1), ("b", 1)]
    assert compute_log_likelihood_ratio(samples) == pytest.approx(math.log((3 / 8) ** 2 * 2**4))
