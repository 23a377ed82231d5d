import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dynaplan.analysis import statistics
from dynaplan.analysis.claims import classify_difference
from dynaplan.analysis.formatting import format_estimate
from dynaplan.analysis.statistics import Estimate
from dynaplan.settings.experiment import Claim


@pytest.mark.parametrize("seed_count", [2, 3, 4, 6, 30])
def test_estimate_mean_has_95_percent_coverage(seed_count):
    samples = np.random.default_rng(1).normal(size=(1000, seed_count))
    is_covered = [estimate.low <= 0 <= estimate.high for estimate in map(statistics.estimate_mean, samples)]
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.025)


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=20))
def test_bootstrap_interval_is_within_data_range_and_contains_mean(values):
    mean, low, high = statistics.bootstrap_mean(np.array(values))
    assert min(values) - 1e-6 <= low <= mean + 1e-6 <= high + 2e-6 <= max(values) + 3e-6


def test_differences_and_ratios_are_paired_by_seed():
    seed_effects = np.random.default_rng(0).uniform(1, 100, 10)
    assert statistics.estimate_difference(seed_effects + 1, seed_effects) == pytest.approx((1, 1, 1))
    assert statistics.estimate_ratio(3 * seed_effects, seed_effects) == pytest.approx((3, 3, 3))
    assert statistics.compute_median_deviations(np.array([1.0, 2, 9])).tolist() == [1, 0, 7]


SCORE_DISTRIBUTIONS = {
    "normal": lambda generator, shape: generator.normal(size=shape),
    "skewed": lambda generator, shape: generator.exponential(size=shape),
    "two modes": lambda generator, shape: 2 * generator.integers(2, size=shape) + generator.normal(0, 0.1, shape),
}


def compute_significant_fraction(first, second):
    return np.mean(
        [
            statistics.is_significant(statistics.estimate_difference(*pair), len(pair[0]))
            for pair in zip(first, second, strict=True)
        ]
    )


@pytest.mark.parametrize("seed_count", [5, 8, 30])
@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_significance_has_nominal_false_positive_rate_and_t_test_power(distribution, seed_count):
    first, second = SCORE_DISTRIBUTIONS[distribution](np.random.default_rng(seed_count), (2, 6000, seed_count))
    assert compute_significant_fraction(first, second) <= 0.06
    better, worse = first[:1000] + 3 / seed_count**0.5, second[:1000]
    assert compute_significant_fraction(better, worse) >= 0.9 * np.mean(
        stats.ttest_rel(better, worse, axis=1).pvalue < 0.05
    )


def test_is_significant_rejects_four_seeds_and_rounding_errors():
    assert not statistics.is_significant(statistics.estimate_difference(np.arange(4) + 100, np.arange(4)), 4)
    assert not statistics.is_significant(statistics.estimate_difference(np.full(9, 0.1 + 0.2), np.full(9, 0.3)), 9)


@given(st.integers(0, 10**6), st.integers(2, 12))
def test_ratio_interval_excludes_one_iff_difference_interval_excludes_zero(seed, seed_count):
    first, second = np.random.default_rng(seed).lognormal(size=(2, seed_count)) * [[3], [1]]
    value, low, high = statistics.estimate_ratio(first, second)
    assert 0 <= low <= value <= high
    assert (low > 1) == (statistics.estimate_difference(first, second).low > 0)


def test_required_seeds_give_80_percent_power():
    pilot = np.array([-1.0, 1.0] * 500) + 0.4
    seed_count = statistics.estimate_required_seeds(pilot, 0 * pilot)
    differences = np.random.default_rng(0).normal(0.4, 1, (1000, seed_count))
    assert compute_significant_fraction(differences, 0 * differences) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("mean_difference", "expected_verdict"), [(0.6, "holds"), (-1.4, "reversed")])
def test_required_seeds_give_80_percent_power_for_equivalence_claim(mean_difference, expected_verdict):
    claim, pilot = Claim(agent="a", similar_to="b", margin=1), np.array([-1.0, 1.0] * 500) + mean_difference
    seed_count = statistics.estimate_required_seeds(pilot, 0 * pilot, margin=1)
    samples = np.random.default_rng(0).normal(mean_difference, 1, (1000, seed_count))
    verdicts = [
        classify_difference(claim, statistics.estimate_difference(differences, 0 * differences))
        for differences in samples
    ]
    assert verdicts.count(expected_verdict) / 1000 == pytest.approx(0.8, abs=0.04)


def test_equal_scores_have_zero_width_interval():
    assert format_estimate(statistics.estimate_mean(np.full(30, 20_000.0))) == "20,000 (20,000 to 20,000)"


def test_single_seed_has_nan_interval():
    assert np.isnan(statistics.estimate_mean(np.array([4.0]))[1:]).all()


@pytest.mark.parametrize(
    ("relation", "low", "high", "sign", "expected_verdict"),
    [
        ({"better_than": "b"}, 0.1, 2, 1, "holds"),
        ({"better_than": "b"}, -0.1, 2, 1, "unclear"),
        ({"better_than": "b"}, -2, -0.1, 1, "reversed"),
        ({"better_than": "b"}, -2, -0.1, -1, "holds"),
        ({"similar_to": "b", "margin": 1}, -0.9, 0.9, 1, "holds"),
        ({"similar_to": "b", "margin": 1}, -0.5, 1.5, 1, "unclear"),
        ({"similar_to": "b", "margin": 1}, -3, -1.1, 1, "reversed"),
        ({"steadier_than": "b"}, -2, -1, 1, "holds"),
        ({"steadier_than": "b"}, 1, 2, 1, "reversed"),
    ],
)
def test_classify_difference_returns_expected_verdict(relation, low, high, sign, expected_verdict):
    assert classify_difference(Claim(agent="a", **relation), Estimate(0, low, high), sign) == expected_verdict


def test_estimate_without_an_upper_bound_is_formatted():
    assert format_estimate(statistics.Estimate(1.05, 0, np.inf)) == "1.05 (0 and up)"
