"""A prior on the probability of slipping into a hazard, shared between all states.

A *hazard* is a terminal outcome that is no goal. If slips are rare, one pair's counts cannot estimate their risk: most
pairs have never slipped, and one early slip makes a pair look so bad that it is hardly tried again. But slips are seen
all over the world. So the prior assumes that, at one common rate, an action has the usual outcome of another action.
Its weight is fitted to the observed hazards (empirical Bayes), and is small in a world that does not slip that way.
"""

import numpy as np

from dynaplan.core.arrays import Array, BoolArray, FloatArray
from dynaplan.tabular.goal_space.algorithm.shared_state import SharedState
from dynaplan.tabular.models.primitive_model import NONE
from dynaplan.worlds.finite.mdp import Dynamics, build_outcome_table

MAX_SLIP_FRACTION = 0.25
"""If more samples than this are not their pair's most frequent outcome, slips are not rare, and counts suffice."""
PRIOR_SLIP_COUNTS = 4.0 ** np.arange(3, -4, -1)
"""The candidate weights of the prior, in descending order, as the slips into one hazard that it is worth."""
LOG_LIKELIHOOD_MARGIN = 2.0
"""The largest weight is selected whose log likelihood is within this margin of the maximum."""


def is_hazard(shared: SharedState, is_terminal: Array, next_states: Array) -> BoolArray:
    return np.asarray(is_terminal & (shared.state_records["goal_index"][next_states] == NONE))


def fit_hazard_prior(shared: SharedState) -> bool:
    """Set `hazard_prior`, `hazard_reward` and `prior_count`. Return whether the world has slips and hazards."""
    model, state_records = shared.model, shared.state_records
    state_records["hazard_prior"] = 0
    outcomes, sample_counts = model.outcomes[: model.status["outcome_count"]], model.pairs["count"]
    if not model.status["averages_outcomes"]:
        return False
    hazards = outcomes[is_hazard(shared, outcomes["discount"] == 0, outcomes["next_state"])]
    if not len(hazards):
        return False

    # Of several assignments to one element the last is kept, which here is the pair's most frequent outcome.
    ordered = outcomes[["state", "action", "next_state", "count"]][np.argsort(outcomes["count"], kind="stable")]
    modes, mode_counts = np.full(sample_counts.shape, NONE), np.zeros(sample_counts.shape)
    modes[ordered["state"], ordered["action"]] = ordered["next_state"]
    mode_counts[ordered["state"], ordered["action"]] = ordered["count"]
    repeated_counts = np.where(sample_counts > 1, sample_counts, 0)  # a single sample cannot show a slip
    slip_count = (sample_counts - mode_counts).sum()
    exposure = sum((repeated_counts * ((mode != modes) & (mode != NONE))).sum() for mode in modes.T[:, :, None])
    if not (exposure and 0 < slip_count <= MAX_SLIP_FRACTION * repeated_counts.sum()):
        return True

    hazard_counts = np.zeros(sample_counts.shape)
    np.add.at(hazard_counts, (hazards["state"], hazards["action"]), hazards["count"])
    enters_hazard = 2 * hazard_counts > sample_counts
    priors = np.minimum(slip_count / exposure * enters_hazard.sum(axis=1), 0.5)
    states, actions = np.nonzero((priors[:, None] > 0) & (sample_counts > 0) & ~enters_hazard)
    prior_counts = PRIOR_SLIP_COUNTS * exposure / slip_count
    shared.status["prior_count"] = _select_prior_count(
        prior_counts, priors[states], hazard_counts[states, actions], sample_counts[states, actions]
    )
    rewards = hazards["mean_reward" if model.status["averages_rewards"] else "last_reward"]
    reward_sums = np.bincount(hazards["state"], hazards["count"] * rewards, len(priors))
    state_records["hazard_prior"] = priors
    state_records["hazard_reward"] = reward_sums / np.maximum(hazard_counts.sum(axis=1), np.finfo(float).tiny)
    return True


def _select_prior_count(
    prior_counts: FloatArray, priors: FloatArray, hazard_counts: FloatArray, sample_counts: FloatArray
) -> float:
    """Return the largest of `prior_counts` under which the pairs' counts have a high beta-binomial likelihood."""
    from scipy.special import betaln

    alpha, beta = np.outer(prior_counts, priors), np.outer(prior_counts, 1 - priors)
    log_likelihoods = betaln(alpha + hazard_counts, beta + sample_counts - hazard_counts) - betaln(alpha, beta)
    totals = log_likelihoods.sum(axis=1)
    return float(prior_counts[np.argmax(totals >= totals.max() - LOG_LIKELIHOOD_MARGIN)])


def add_unseen_hazards(shared: SharedState, dynamics: Dynamics) -> Dynamics:
    """Return the learned `dynamics` with each pair's posterior probability of a hazard, as backups use it."""
    state_records, outcomes, pairs = shared.state_records, dynamics.outcomes, dynamics.compute_pair_indices()
    if not state_records["hazard_prior"].any():
        return dynamics
    sample_counts, prior_count = shared.model.pairs["count"].ravel(), shared.status["prior_count"]
    is_hazard_outcome = is_hazard(shared, outcomes["terminal"], outcomes["next_state"])
    frequencies = np.bincount(pairs, outcomes["probability"] * is_hazard_outcome, len(sample_counts))
    priors = np.repeat(state_records["hazard_prior"], dynamics.action_count)
    has_prior = (priors > 0) & (frequencies <= 0.5) & (np.diff(dynamics.outcome_offsets) > 0)
    posteriors = (sample_counts * frequencies + prior_count * priors) / (sample_counts + prior_count)

    # One outcome replaces all hazards of a pair. Its next state is the pair's own, so that it is no edge.
    scales = np.divide(1 - posteriors, 1 - frequencies, out=np.ones(len(priors)), where=has_prior)
    probabilities = np.where(has_prior[pairs] & is_hazard_outcome, 0.0, outcomes["probability"] * scales[pairs])
    new_pairs = np.flatnonzero(has_prior)
    states = new_pairs // dynamics.action_count
    table = build_outcome_table(
        np.concatenate([pairs, new_pairs]),
        len(sample_counts),
        probability=np.concatenate([probabilities, posteriors[new_pairs]]),
        reward=np.concatenate([outcomes["reward"], state_records["hazard_reward"][states]]),
        next_state=np.concatenate([outcomes["next_state"], states]),
        terminal=np.concatenate([outcomes["terminal"], np.ones(len(states), bool)]),
    )
    return Dynamics(dynamics.state_count, dynamics.action_count, *table)
