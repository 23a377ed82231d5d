"""Inference, from trial steps, of the observation's components that a goal refers to."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import BoolArray, FloatArray

MAX_CANDIDATE_COUNT = 2000
"""With more ordered selections of components than this, only contiguous ones are considered."""
MIN_SUCCESS_COUNT = 5
MIN_VELOCITY_CORRELATION = MIN_REWARD_CORRELATION = 0.8
IRRELEVANT_ERROR_RATIO, RELEVANT_ERROR_RATIO = 0.7, 0.35
"""A component's mean distance from the goal at a success, as a fraction of that at any step, shows if it matters."""


class TrialArrays(NamedTuple):
    """Trial steps as arrays with one row per step."""

    components: FloatArray
    next_components: FloatArray
    goals: FloatArray
    rewards: FloatArray
    is_success: BoolArray


def compute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the Pearson correlation of two vectors, or 0 if one is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if len(first) and np.ptp(first) and np.ptp(second) else 0.0


def select_relevant_components(trials: TrialArrays) -> list[int]:
    """Return the components that matter, where a goal is a whole observation.

    A component is dropped if successes do not depend on it, or if it is 0 in all goals, as a velocity is at rest.
    """
    is_dropped = ~trials.goals.any(axis=0)
    if len(np.unique(trials.goals, axis=0)) <= trials.goals.shape[1]:  # a coordinate of few goals can be 0 by chance
        is_dropped &= _find_velocities(trials)
    errors = np.abs(trials.next_components - trials.goals)
    if len(np.unique(trials.goals[trials.is_success], axis=0)) >= MIN_SUCCESS_COUNT:
        ratios = errors[trials.is_success].mean(axis=0) / errors.mean(axis=0).clip(1e-12)
        is_dropped |= (ratios > IRRELEVANT_ERROR_RATIO) & (ratios.min() < RELEVANT_ERROR_RATIO)
    return np.flatnonzero(~is_dropped | is_dropped.all()).tolist()


def match_goal_components(trials: TrialArrays, available: list[int]) -> list[int]:
    """Return the component among `available` for each component of a goal that is shorter than an observation.

    The evidence is, in this order: the distance at successes, a reward that falls with the distance, and the similarity
    of the visited values to the goals.
    """
    size = trials.goals.shape[1]
    contiguous = [available[start : start + size] for start in range(len(available) - size + 1)]
    is_small = math.perm(len(available), size) <= MAX_CANDIDATE_COUNT
    candidates = list(map(list, itertools.permutations(available, size))) if is_small else contiguous

    def compute_distances(candidate: list[int], rows: BoolArray | slice = slice(None)) -> FloatArray:
        return np.asarray(np.linalg.norm(trials.next_components[rows][:, candidate] - trials.goals[rows], axis=1))

    if trials.is_success.any():  # ties go to contiguous components
        return min(
            contiguous + candidates, key=lambda candidate: compute_distances(candidate, trials.is_success).mean()
        )
    correlations = [compute_correlation(-compute_distances(candidate), trials.rewards) for candidate in candidates]
    if max(correlations) > MIN_REWARD_CORRELATION:
        return candidates[int(np.argmax(correlations))]
    is_velocity, quantiles = _find_velocities(trials), np.linspace(0, 1, 11)
    visited, goals = (np.quantile(values, quantiles, axis=0) for values in (trials.next_components, trials.goals))
    return min(
        contiguous, key=lambda candidate: (is_velocity[candidate].sum(), np.abs(visited[:, candidate] - goals).sum())
    )


def _find_velocities(trials: TrialArrays) -> BoolArray:
    """Return the mask of the components that are proportional to the change of another component."""
    changes, values = trials.next_components - trials.components, trials.next_components
    changes, values = ((array - array.mean(axis=0)) / array.std(axis=0).clip(1e-12) for array in (changes, values))
    correlations = np.abs(values.T @ changes) / len(values)
    np.fill_diagonal(correlations, 0)
    return np.asarray(correlations.max(axis=1) > MIN_VELOCITY_CORRELATION)
