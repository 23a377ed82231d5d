"""Tests of the statistics over several worlds, against independent computations and known distributions."""

import itertools

import numpy as np
import polars as pl
import pytest
from helpers import run_experiment
from scipy import stats

from dynaplan import InputError
from dynaplan.analysis.aggregate import bootstrap
from dynaplan.analysis.aggregate.scores import WorldScores
from dynaplan.analysis.aggregate.summary import Aggregate
from dynaplan.experiments.storage.manifest import SCORE_METRICS

RETURN, STEPS = SCORE_METRICS["return"], SCORE_METRICS["steps-to-optimum"]


def make_aggregate(scores, metric=RETURN, references=None):
    """`scores[world][agent]` is a sequence over seeds. Worlds and agents are named by their indices."""
    items = [
        WorldScores(str(world), str(agent), np.arange(len(runs)), np.array(runs, float), metric)
        for world, agents in enumerate(scores)
        for agent, runs in enumerate(agents)
        if len(runs)
    ]
    return Aggregate(items, references)


def normalize_by_definition(scores_by_agent):
    pairs = [np.array(list(itertools.combinations(scores, 2))) for scores in scores_by_agent]
    zero, one = min(pair.min(axis=1).mean() for pair in pairs), max(pair.max(axis=1).mean() for pair in pairs)
    return [(np.asarray(scores) - zero) / (one - zero) for scores in scores_by_agent]


@pytest.mark.parametrize("score", ["return", "steps-to-optimum"])
def test_aggregate_equals_computation_from_scores_with_scipy(score):
    slips = [0.1, 0.2, 0.4]
    agents = {"dyna": {"vary": {"world": {"slip": slips}}}, "dyno": {"vary": {"world": {"slip": slips}}}}
    agents["q-learning"] = {"vary": {"world": {"slip": slips[1:]}}}
    experiment = {"seeds": 5, "steps": 600, "score": score, "evaluations": 12, "world": {"layout": "S....\n....G"}}
    results = run_experiment(experiment | {"agents": agents})

    normalized, wins = {agent: [] for agent in agents}, []
    for _, world_scores in results.scores.sort("seed").group_by("world.slip"):
        scores = {agent: runs["score"].to_numpy() for (agent,), runs in world_scores.group_by("agent")}
        scores = {agent: runs if score == "return" else -np.log(runs) for agent, runs in scores.items()}
        for agent, runs in zip(scores, normalize_by_definition(list(scores.values())), strict=True):
            normalized[agent] += list(runs)
        wins.append(stats.mannwhitneyu(scores["dyno"], scores["dyna"]).statistic / 25)

    aggregate = results.aggregate()
    assert aggregate.select("agent", "worlds", "runs", "baseline").rows() == [
        ("dyna", 3, 15, None),
        ("dyno", 3, 15, "dyna"),
        ("q-learning", 2, 10, None),
    ]
    assert aggregate["iqm"].to_list() == pytest.approx([stats.trim_mean(runs, 0.25) for runs in normalized.values()])
    assert aggregate.select(pl.col("iqm").is_between("low", "high", closed="none").all()).item()
    assert aggregate["probability_of_improvement"][1] == pytest.approx(np.mean(wins))
    assert results.improvements().row(0)[:3] == ("dyna", "dyno", pytest.approx(1 - np.mean(wins)))
    assert results.improvements()["worlds"].to_list() == [3, 2, 2]
    assert len(results.differences()) == 1 + 3 + 3  # only pairs within a world

    profile = results.plot("performance-profiles", "q-learning").lines[0]
    assert profile.get_label() == "q-learning (2 of 3 worlds)"
    expected = [np.mean(np.array(normalized["q-learning"]) > threshold) for threshold in profile.get_xdata()]
    np.testing.assert_allclose(profile.get_ydata(), expected, atol=1e-12)


def test_units_of_a_world_do_not_matter_and_lower_steps_are_better():
    scores = np.random.default_rng(0).uniform(1, 2, (3, 2, 6)) * [[100], [300]]
    rescaled = scores * np.array([1, 1e3, 1e6])[:, None, None]
    for metric, better_agent in [(RETURN, "1"), (STEPS, "0")]:
        frame = make_aggregate(scores, metric).build_frame()
        np.testing.assert_allclose(
            frame.select("iqm", "low", "high"),
            make_aggregate(rescaled, metric).build_frame().select("iqm", "low", "high"),
        )
        assert frame.sort("iqm")["agent"][-1] == better_agent
    assert make_aggregate(scores, STEPS).estimate_improvement("0", "1").value == pytest.approx(1)
    expected_ratio = stats.gmean(scores[:, 1].mean(axis=1) / scores[:, 0].mean(axis=1))
    assert make_aggregate(rescaled, STEPS).estimate_step_ratio("0", "1").value == pytest.approx(expected_ratio)


def test_worlds_have_equal_weights_whatever_their_seed_counts():
    aggregate = make_aggregate([[[0] * 2], [[1] * 14]], references={"0": (0, 1), "1": (0, 1)})
    assert aggregate.estimate_iqm("0").value == pytest.approx(0.5)


def test_ties_lone_agents_and_single_seeds_give_no_spurious_numbers():
    frame = make_aggregate([[[3, 3], [3, 3], []], [[], [], [1, 2]]]).build_frame()
    assert frame.select("iqm", "low", "worlds").rows() == [(0.5, 0.5, 1), (0.5, 0.5, 1), (None, None, 0)]
    assert make_aggregate([[[1], [2]]]).build_frame().select("iqm", "low").rows() == [(0, None), (1, None)]
    assert make_aggregate([]).build_frame().is_empty()


@pytest.mark.parametrize("references", [{}, {"0": (1, 0)}, {"0": (0, np.inf)}, {"0": 1}, {"0": "ab"}, [(0, 1)]])
def test_invalid_references_are_rejected(references):
    with pytest.raises(InputError, match="references"):
        make_aggregate([[[1, 2]]], references=references)


def sample_scores(generator, distribution, means, spreads, seed_count, correlation):
    """Return scores of shape (worlds, agents, seeds). A seed's noise has this `correlation` between worlds."""
    shared, private = (generator.normal(size=(count, means.shape[1], seed_count)) for count in (1, len(means)))
    noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * private
    return {
        "normal": means + spreads * noise,
        "skewed": means - spreads * np.exp(0.8 * noise),
        "bimodal": 5 * (means + spreads * noise > 0) + 0.3 * generator.normal(size=noise.shape),
        "censored steps": np.minimum(1000 * np.exp(0.7 * (means + spreads * noise)), 4000),
    }[distribution]


def measure_coverage(distribution, world_count, seed_count, correlation, trial_count, seed=0):
    """Return how often the intervals of the interquartile mean and of the probability contain their true values."""
    generator, covered = np.random.default_rng(seed), []
    metric = STEPS if distribution == "censored steps" else RETURN
    for _ in range(trial_count // 50):
        means = generator.normal([[0.5], [-0.5]], 0.5, (world_count, 2, 1))
        spreads = generator.lognormal(0, 0.5, means.shape)
        population = sample_scores(generator, distribution, means, spreads, 10_000, correlation)
        population = -np.log(population) if metric is STEPS else population
        pairs = np.stack([population, np.roll(population, 1, axis=2)])
        zero, one = pairs.min(axis=0).mean(axis=2).min(axis=1), pairs.max(axis=0).mean(axis=2).max(axis=1)
        true_iqm = stats.trim_mean((population[:, 0].T - zero) / (one - zero), 0.25, axis=None)
        true_probability = (1 + np.sign(population[:, 0] - population[:, 1]).mean()) / 2
        for _ in range(50):
            aggregate = make_aggregate(
                sample_scores(generator, distribution, means, spreads, seed_count, correlation), metric
            )
            iqm, probability = aggregate.estimate_iqm("0"), aggregate.estimate_improvement("0", "1")
            covered.append([iqm.low <= true_iqm <= iqm.high, probability.low <= true_probability <= probability.high])
    return np.mean(covered, axis=0)


@pytest.mark.parametrize(
    "scenario",
    [
        ("normal", 3, 3, 0),
        ("normal", 4, 5, 1),
        ("skewed", 3, 10, 0),
        ("bimodal", 4, 5, 0),
        ("censored steps", 4, 5, 0.4),
    ],
)
def test_intervals_cover_the_truth_without_being_vacuous(scenario, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", bootstrap.MIN_RESAMPLE_COUNT)
    coverages = measure_coverage(*scenario, trial_count=300)
    assert coverages.min() >= 0.93 and coverages.min() < 1
