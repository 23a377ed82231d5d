"""Detecting state aliasing: equal observations whose outcomes depend on the history before them.

In a Markov world, however stochastic, the outcome of an observation and an action is independent of the
history. The test compares a Bayesian predictor that also uses a feature of the history with the maximum-likelihood
Markov model. By Markov's inequality, the likelihood ratio against a true model exceeds k with probability <= 1 / k.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from dynaplan.core.transition import Transition

SIGNIFICANCE_LEVEL = 0.001
"""Upper bound on the false-positive probability in a Markov world, over all state-action pairs together."""

HistorySample = tuple[Hashable, Hashable]
"""A (history feature, outcome) pair."""


def count_aliased_observations(transitions: Iterable[Transition]) -> int:
    """Return the number of observations whose outcomes depend significantly on the history.

    `transitions` must be in time order, with hashable observations.
    """
    testable_samples = {
        key: samples for key, samples in _group_samples(transitions).items() if _has_varied_outcomes(samples)
    }
    threshold = math.log(max(1, len(testable_samples)) / SIGNIFICANCE_LEVEL)
    return len(
        {key[0] for key, samples in testable_samples.items() if compute_log_likelihood_ratio(samples) > threshold}
    )


def compute_log_likelihood_ratio(samples: Sequence[HistorySample]) -> float:
    """Return the log likelihood ratio of one Dirichlet predictor per feature value to a single Markov model."""
    outcome_counts = Counter(outcome for _, outcome in samples)
    prior = 1 / len(outcome_counts)
    history_log_likelihood = sum(math.lgamma(count + prior) - math.lgamma(prior) for count in Counter(samples).values())
    history_log_likelihood -= sum(
        math.lgamma(count + 1) for count in Counter(feature for feature, _ in samples).values()
    )
    return history_log_likelihood - sum(count * math.log(count / len(samples)) for count in outcome_counts.values())


def _group_samples(transitions: Iterable[Transition]) -> dict[tuple[Hashable, ...], list[HistorySample]]:
    """Return the samples keyed by (observation, action, outcome index, feature index).

    The features are the episode's first observation, the last observation that differed from the current one, and the
    outcome of the same observation and action when they last occurred in the episode.
    """
    samples: dict[tuple[Hashable, ...], list[HistorySample]] = defaultdict(list)
    last_outcomes: dict[Hashable, Hashable] = {}
    first_observation = previous_observation = None
    for transition in transitions:
        if not last_outcomes:
            first_observation, previous_observation = transition.observation, None
        for outcome_index, outcome in enumerate(
            [(transition.next_observation,) if transition.discount else (), transition.reward]
        ):
            key = (transition.observation, transition.action, outcome_index)
            for feature_index, feature in enumerate([first_observation, previous_observation, last_outcomes.get(key)]):
                samples[*key, feature_index].append((feature, outcome))
            last_outcomes[key] = outcome
        if transition.next_observation != transition.observation:
            previous_observation = transition.observation
        if transition.last:
            last_outcomes.clear()
    return samples


def _has_varied_outcomes(samples: Sequence[HistorySample]) -> bool:
    return any(outcome != samples[0][1] for _, outcome in samples)
