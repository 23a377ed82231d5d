"""Conversion of an environment's transition table `P` to an `Mdp`, after checking that it describes the dynamics."""

import dis
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import wrappers

from dynaplan.core.arrays import Array, FloatArray, IntArray
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.core.transition import Transition
from dynaplan.worlds.external.factory import list_wrappers, unwrap_environment
from dynaplan.worlds.external.validation import CheckedEnvironment
from dynaplan.worlds.finite.mdp import Dynamics, Mdp, build_outcome_table, make_stationary_mdp
from dynaplan.worlds.rollouts.python_driver import RandomWalk
from dynaplan.worlds.world import World

TRIAL_ENVIRONMENT_COUNT = 10
"""Each trial environment is constructed and seeded separately, to detect a factory or `reset` that samples a map."""
TRIAL_STEPS, TRIAL_RESETS = 1000, 1000
"""Per trial environment. In total they detect an error of a few hundredths in a probability."""
FALSE_POSITIVE_RATE = 1e-6
"""The probability that a statistical test rejects a correct table."""
PROBABILITY_TOLERANCE = 1e-4
"""The absolute tolerance for negative probabilities, and for sums that differ from 1."""
_INVALID_TABLE_REASON = "its table P does not list (probability, next state, reward, terminated)"
_TRANSPARENT_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)


class TableTrial(NamedTuple):
    """The data from the trial environments. State and action indices start at 0."""

    walks: list[list[Transition]]
    starts: IntArray
    """The initial states, of shape (TRIAL_ENVIRONMENT_COUNT, TRIAL_RESETS)."""
    masks: list[tuple[int, IntArray]]
    """Every observed (state, action mask) pair, with duplicates."""


class UntrustedTableError(Exception):
    """The table cannot be used. The message is a clause that follows "because" in a sentence about the environment."""


def read_mdp(world: World, environment: Any, make_environment: Callable[[], Any]) -> Mdp:
    """Return the MDP of `environment.P`, without masked actions, or raise `UntrustedTableError`.

    `make_environment` constructs the trial environments against which the table is tested.
    """
    _check_no_overrides(world, environment)
    rows = read_rows(world, environment)
    dynamics = build_dynamics(world, rows)
    trial = _run_trials(world, rows, make_environment)
    _check_outcomes(dynamics, trial.walks)
    start_distribution = _infer_start_distribution(unwrap_environment(environment), trial.starts, dynamics.state_count)
    dynamics = _remove_masked_actions(dynamics, trial, start_distribution, unwrap_environment(environment))
    mdp = make_stationary_mdp(dynamics, start_distribution, world.settings)
    return mdp._replace(episode_limit=_infer_time_limit(trial.walks, world.episode_limit))


def read_rows(world: World, environment: Any) -> FloatArray:
    """Return `P` as an array of shape (outcome, 5): pair index, probability, next state, reward and terminated."""
    states, actions, table = world.spaces.state_range, world.spaces.actions, unwrap_environment(environment).P
    assert states is not None
    values: list[Any] = []
    try:
        for pair, (state, action) in enumerate(itertools.product(states, actions)):
            for probability, next_state, reward, terminal in _get_outcomes(table, state, action):
                values += pair, probability, next_state, reward, terminal
        rows = np.array(values, float).reshape(-1, 5)
    except (TypeError, ValueError):
        raise UntrustedTableError(_INVALID_TABLE_REASON) from None
    rows[:, 2] -= states.start
    if not len(rows) or not np.isin(rows[:, 2], np.arange(len(states))).all():
        raise UntrustedTableError(_INVALID_TABLE_REASON)
    return rows


def build_dynamics(world: World, rows: FloatArray) -> Dynamics:
    """Return the dynamics of `rows`, as `read_rows` returns them. Duplicate outcomes are merged."""
    state_count, action_count = len(world.spaces.state_range or ()), len(world.spaces.actions)
    probabilities: dict[tuple[float, ...], float] = {}
    for pair, probability, *fields in rows.tolist():
        outcome = pair, *fields
        probabilities[outcome] = probabilities.get(outcome, 0.0) + probability
    pairs, next_states, rewards, terminals = np.array(list(probabilities)).T
    totals = np.bincount(pairs.astype(int), list(probabilities.values()))
    if rows[:, 1].min() < -PROBABILITY_TOLERANCE or not np.allclose(totals[totals != 0], 1, atol=PROBABILITY_TOLERANCE):
        raise UntrustedTableError("the chances in its table P are negative, or do not add up to 1")
    outcome_table = build_outcome_table(
        pairs.astype(int),
        state_count * action_count,
        probability=list(probabilities.values()),
        reward=rewards,
        next_state=next_states,
        terminal=terminals,
    )
    return Dynamics(state_count, action_count, *outcome_table)


def has_table(environment: Any) -> bool:
    return isinstance(getattr(unwrap_environment(environment), "P", None), Mapping | Sequence)


def _get_outcomes(table: Any, state: int, action: int) -> Any:
    try:
        return table[state][action]
    except LookupError:  # tables may omit terminal states and masked actions
        return ()


def _check_no_overrides(world: World, environment: Any) -> None:
    """Raise `UntrustedTableError` if a wrapper, a subclass or a setting can change the dynamics but not `P`."""
    base_env = unwrap_environment(environment)
    if world.spaces.state_range is None:
        raise UntrustedTableError("its table P is not over the states that agents see")
    for layer in list_wrappers(environment):
        if type(layer) not in _TRANSPARENT_WRAPPERS:
            raise UntrustedTableError(f"the wrapper {type(layer).__name__} may change what its table P describes")
    if getattr(base_env, "fickle_passenger", False):
        raise UntrustedTableError("Taxi's fickle passenger changes destination outside its table P")
    owner = next((cls for cls in type(base_env).__mro__ if _is_table_owner(cls)), type(base_env))
    for method in ("step", "reset"):
        if method in vars(base_env) or getattr(type(base_env), method) is not getattr(owner, method, None):
            raise UntrustedTableError(f"it overrides the {method} of {owner.__name__}, which built its table P")


def _is_table_owner(cls: type) -> bool:
    """Return whether `cls` itself defines `P`, or has a method that assigns to it.

    Only the bytecode distinguishes an assignment from a read, which an overriding `step` may also make.
    """
    methods = [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]
    instructions = (instruction for method in methods for instruction in dis.get_instructions(method))
    return "P" in vars(cls) or any(
        (instruction.opname, instruction.argval) == ("STORE_ATTR", "P") for instruction in instructions
    )


def _run_trials(world: World, rows: FloatArray, make_environment: Callable[[], Any]) -> TableTrial:
    assert world.spaces.state_range is not None
    first_state, first_action = world.spaces.state_range.start, world.spaces.actions.start

    def shift_indices(step: Transition) -> Transition:
        return step._replace(
            observation=step.observation - first_state,
            action=step.action - first_action,
            next_observation=step.next_observation - first_state,
        )

    walks, starts, masks = [], [], []
    for seed in range(TRIAL_ENVIRONMENT_COUNT):
        with GlobalGenerators(seed), CheckedEnvironment(make_environment(), world) as environment:
            walk = RandomWalk(environment, world.gamma, seed)
            walk.take_steps(TRIAL_STEPS)
            resets = [environment.reset() for _ in range(TRIAL_RESETS)]
            if not np.array_equal(read_rows(world, environment.inner), rows):
                raise UntrustedTableError("its table P differs from one environment or episode to the next")
        walks.append([shift_indices(step) for step in walk.transitions])
        starts.append([state - first_state for state, _ in resets])
        masks += [(state - first_state, info.get("action_mask")) for state, info in resets]
        masks += [(step.next_observation, step.next_mask) for step in walks[-1] if step.discount > 0]
    return TableTrial(walks, np.array(starts), [(state, mask) for state, mask in masks if mask is not None])


def _check_outcomes(dynamics: Dynamics, walks: list[list[Transition]]) -> None:
    """Raise `UntrustedTableError` unless every transition in `walks` is in `dynamics`, at a plausible frequency."""
    outcomes, offsets, pairs = dynamics.outcomes, dynamics.outcome_offsets.tolist(), dynamics.compute_pair_indices()
    outcome_rows = outcomes[["next_state", "terminal", "reward"]].tolist()
    observed_counts = np.zeros(len(outcomes))
    for step in (step for walk in walks for step in walk):
        pair = step.observation * dynamics.action_count + step.action
        for index in range(offsets[pair], offsets[pair + 1]):
            next_state, terminal, reward = outcome_rows[index]
            is_same_reward = abs(reward - step.reward) <= 1e-6 * abs(reward)  # it may be rounded to float32
            if next_state == step.next_observation and terminal == (step.discount == 0) and is_same_reward:
                observed_counts[index] += 1
                break
        else:
            raise UntrustedTableError(f"a trial step from state {step.observation} is not in its table P")
    trial_counts = np.bincount(pairs, observed_counts)[pairs]
    expected_counts = trial_counts * outcomes["probability"]
    # Most pairs have few samples, so counts are also pooled by action and by the outcome's index within its pair.
    outcome_rank = np.arange(len(outcomes)) - dynamics.outcome_offsets[pairs]
    pool_indices = outcome_rank * dynamics.action_count + pairs % dynamics.action_count
    pooled_counts = (np.bincount(pool_indices, counts) for counts in (observed_counts, expected_counts, trial_counts))
    if _has_significant_deviation(observed_counts, expected_counts, trial_counts) or _has_significant_deviation(
        *pooled_counts
    ):
        raise UntrustedTableError("the chances in its table P disagree with trial steps")


def _infer_start_distribution(base_env: Any, starts: IntArray, state_count: int) -> FloatArray:
    """Return `initial_state_distrib`, or else the empirical distribution. Each row of `starts` must agree with it."""
    observed_counts = np.array([np.bincount(row, minlength=state_count) for row in starts])
    start_distribution = np.asarray(
        getattr(base_env, "initial_state_distrib", observed_counts.sum(axis=0) / starts.size), float
    )
    if (
        start_distribution.shape != (state_count,)
        or _has_significant_deviation(observed_counts, start_distribution * TRIAL_RESETS, TRIAL_RESETS)
        or _has_significant_deviation(observed_counts.sum(axis=0), start_distribution * starts.size, starts.size)
    ):
        raise UntrustedTableError("the starts that go with its table P disagree with trial resets")
    return start_distribution


def _has_significant_deviation(
    observed_counts: Array, expected_counts: FloatArray, trial_counts: FloatArray | int
) -> bool:
    """Return whether any observed count differs from its expectation at `FALSE_POSITIVE_RATE`, by Chernoff's bound."""
    from scipy import special  # slow to import, and most worlds have no table to check

    miss_counts, expected_misses = trial_counts - observed_counts, np.maximum(trial_counts - expected_counts, 0)
    divergence = special.rel_entr(observed_counts, expected_counts) + special.rel_entr(miss_counts, expected_misses)
    return bool(divergence.max() > np.log(2 * divergence.size / FALSE_POSITIVE_RATE))


def _remove_masked_actions(
    dynamics: Dynamics, trial: TableTrial, start_distribution: FloatArray, base_env: Any
) -> Dynamics:
    """Return `dynamics` without masked actions. `P` has no masks, so `trial` must cover every reachable state."""
    from gymnasium.envs.toy_text.taxi import TaxiEnv

    if not trial.masks:
        return dynamics
    states, masks = map(np.array, zip(*trial.masks, strict=True))
    action_mask = np.ones((dynamics.state_count, dynamics.action_count), bool)
    action_mask[states] = masks
    visited = {step.observation for walk in trial.walks for step in walk} | set(states.tolist())
    if isinstance(base_env, TaxiEnv):  # it can compute the mask of any state
        visited = set(range(dynamics.state_count))
        action_mask[:] = [base_env.action_mask(state) for state in range(dynamics.state_count)]
    if (action_mask[states] != masks).any():
        raise UntrustedTableError("its action mask depends on more than the state, and its table P cannot say how")
    dynamics = dynamics.remove_masked_actions(action_mask)
    outcomes = dynamics.outcomes
    is_visited_nonterminal = ~outcomes["terminal"] & np.isin(
        dynamics.compute_pair_indices() // dynamics.action_count, list(visited)
    )
    if not visited >= {
        *np.flatnonzero(start_distribution).tolist(),
        *outcomes["next_state"][is_visited_nonterminal].tolist(),
    }:
        raise UntrustedTableError("its table P says nothing of its action masks, and trial steps did not show them all")
    return dynamics


def _infer_time_limit(walks: list[list[Transition]], default_limit: int) -> int:
    """Return the length at which `walks` were truncated, or `default_limit` if none was.

    An environment's `step` may truncate before any wrapper does, but must always do so at the same length.
    """
    truncated_lengths, max_length = set(), 0
    for walk in walks:
        length = 0
        for step in walk:
            length += 1
            max_length = max(max_length, length)
            if step.last and step.discount > 0:
                truncated_lengths.add(length)
            length *= not step.last
    if truncated_lengths - {max_length}:
        raise UntrustedTableError("it cuts episodes short in a way that its table P does not describe")
    return min(truncated_lengths, default=default_limit)
