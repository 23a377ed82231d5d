"""Finite MDPs as outcome tables: the common representation of maps, arrays and Gymnasium's `P`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaplan.core.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    RecordArray,
    make_record_array,
    make_record_dtype,
)
from dynaplan.core.errors import InputError
from dynaplan.core.saving import stored_as
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.schedule import GoalSchedule, build_schedule, compute_period, get_goal_reward

OUTCOME = make_record_dtype(probability="f8", reward="f8", next_state="i4", goal="i2", terminal="?")
FLOOR, WALL, HOLE, MARK = range(4)
DEFAULT_GAMMA, DEFAULT_EPISODE_LIMIT = 0.99, 10_000
MAX_OUTCOME_COUNT = 100_000_000
"""This many outcomes take 2.4 GB, and processing them takes several times as much."""
MIN_PROGRESS_PER_STEP = 0.2
"""Lower bound on the expected moves gained per step. The true value falls to 0 under heavy slip, where the default
discount and episode limit would diverge."""


@stored_as(
    state_count="states",
    action_count="actions",
    outcome_offsets="first_outcome",
    start_states="starts",
    layout_change_steps="layout_steps",
)
class Mdp(NamedTuple):
    """A finite MDP whose goal rewards and walls may change over time. Numba functions take it as an argument."""

    state_count: int
    action_count: int
    outcomes: RecordArray
    """`OUTCOME` records. If `goal` >= 0, the current reward of that goal replaces `reward`."""
    outcome_offsets: IntArray
    """The index in `outcomes` of the first outcome of each (layout, state, action), followed by `len(outcomes)`."""
    start_states: IntArray
    start_probabilities: FloatArray
    gamma: float
    episode_limit: int
    limit_random_episodes: bool
    layout_change_steps: IntArray
    """The step at which each layout after the first becomes active, counted from the end of the random phase."""
    goal_states: IntArray
    schedule: GoalSchedule
    cells: IntArray
    """Cell kinds of shape (layout, row, column), empty unless `is_map`. A state is `row * column_count + column`."""

    @property
    def is_map(self) -> bool:
        return self.cells.size > 0

    @property
    def is_stationary(self) -> bool:
        """Whether walls and goal rewards never change."""
        return not len(self.layout_change_steps) and bool((self.schedule.reward_count == 1).all())

    @property
    def is_open(self) -> BoolArray:
        """The mask of states that are not a wall in at least one layout, of shape (state,)."""
        return np.asarray((self.cells != WALL).any(axis=0)).ravel() if self.is_map else np.ones(self.state_count, bool)

    def compute_action_mask(self) -> BoolArray:
        """Return the (state, action) mask of pairs with outcomes. The row of a terminal state is all true."""
        offsets = self.outcome_offsets[: self.state_count * self.action_count + 1]
        outcome_counts = np.diff(offsets).reshape(self.state_count, self.action_count)
        return np.asarray((outcome_counts > 0) | ~outcome_counts.any(axis=1, keepdims=True))

    def compute_phases(self, episodes: IntArray, steps: IntArray) -> FloatArray:
        """Return the layout index and each goal's reward at each time, of shape (time, 1 + goal).

        `episodes` and `steps` have shape (time,), and count from the end of the random phase.
        """
        goals = np.arange(len(self.goal_states))
        rewards = get_goal_reward(
            self.schedule, goals, compute_period(self.schedule, goals, episodes[:, None], steps[:, None])
        )
        return np.column_stack([np.searchsorted(self.layout_change_steps, steps, side="right"), rewards])

    def build_dynamics(self, phase: FloatArray | None = None) -> "Dynamics":
        """Return the stationary dynamics in `phase`, a row of `compute_phases`. The default is the initial phase."""
        phase = self.compute_phases(np.zeros(1, int), np.zeros(1, int))[0] if phase is None else phase
        layout, goal_rewards = int(phase[0]), phase[1:]
        pair_count = self.state_count * self.action_count
        offsets = self.outcome_offsets[layout * pair_count : (layout + 1) * pair_count + 1]
        outcomes = self.outcomes[offsets[0] : offsets[-1]].copy()
        has_goal = outcomes["goal"] >= 0
        outcomes["reward"][has_goal] = goal_rewards[outcomes["goal"][has_goal]]
        return Dynamics(self.state_count, self.action_count, outcomes, offsets - offsets[0])


@stored_as(state_count="states", action_count="actions", outcome_offsets="first_outcome")
class Dynamics(NamedTuple):
    """Stationary dynamics, true or learned, laid out as in `Mdp`. A pair with no outcomes is unknown or masked."""

    state_count: int
    action_count: int
    outcomes: RecordArray
    outcome_offsets: IntArray

    def compute_pair_indices(self) -> IntArray:
        """Return `state * action_count + action` for each outcome."""
        return np.repeat(np.arange(self.state_count * self.action_count), np.diff(self.outcome_offsets))

    def remove_masked_actions(self, is_allowed: BoolArray) -> "Dynamics":
        """Return a copy without the outcomes of pairs where `is_allowed`, of shape (state, action), is false."""
        outcome_counts = np.where(is_allowed.ravel(), np.diff(self.outcome_offsets), 0)
        outcome_offsets = np.concatenate([[0], np.cumsum(outcome_counts)]).astype(self.outcome_offsets.dtype)
        return self._replace(
            outcomes=self.outcomes[is_allowed.ravel()[self.compute_pair_indices()]], outcome_offsets=outcome_offsets
        )


def build_outcome_table(pairs: IntArray, pair_count: int, **columns: ArrayLike) -> tuple[RecordArray, IntArray]:
    """Return the outcomes with nonzero probability, sorted by pair, and their `pair_count + 1` offsets.

    `pairs` holds the pair index of each outcome, and `columns` holds the fields of `OUTCOME`.
    """
    outcomes = make_record_array(len(pairs), OUTCOME, **({"goal": -1} | columns))
    is_possible = outcomes["probability"] > 0
    outcomes, pairs = outcomes[is_possible], pairs[is_possible]
    outcome_offsets = np.concatenate([[0], np.cumsum(np.bincount(pairs, minlength=pair_count))])
    return outcomes[np.argsort(pairs, kind="stable")], outcome_offsets


def is_normalized(probability_sums: Any, term_counts: Any) -> Any:
    """Return whether each sum is 1, allowing for rounding each term to six digits and 20 more terms to 0."""
    return np.abs(probability_sums - 1) <= 5e-7 * (term_counts + 20)


def check_outcome_count(outcome_count: int, name: str) -> None:
    """Raise an `InputError` if `outcome_count` exceeds `MAX_OUTCOME_COUNT`. Call it before allocating the table."""
    if outcome_count > MAX_OUTCOME_COUNT:
        raise InputError(
            f"{name} is too large for memory: its outcomes take at least "
            f"{outcome_count * OUTCOME.itemsize / 1e9:,.1f} GB. "
            f"The limit is {MAX_OUTCOME_COUNT:,} outcomes. Make it smaller."
        )


def compute_slip_probabilities(action_count: int, slip: float) -> FloatArray:
    """Return probabilities of shape (selected action, executed action). `slip` is spread evenly over the others."""
    return np.where(np.eye(action_count), 1 - slip, slip / (action_count - 1))


def compute_default_gamma(path_length: float, slip: float) -> float:
    """Return a discount whose horizon is twice the path's steps, so that adjacent values differ all along the path."""
    return 1 - 1 / max(100, round(2 * _estimate_step_count(path_length, slip)))


def compute_default_episode_limit(path_length: float, slip: float, open_state_count: int) -> int:
    """Return a step limit that is long enough for an untrained agent to find the goal."""
    return int(max(500, 20 * _estimate_step_count(path_length, slip), 4 * open_state_count))


def _estimate_step_count(path_length: float, slip: float) -> float:
    """Estimate the steps for `path_length` moves on a map, where a slip gains no move and one in three loses one."""
    return path_length / max(MIN_PROGRESS_PER_STEP, 1 - 4 * slip / 3)


def make_stationary_mdp(
    dynamics: Dynamics, start_probabilities: Array, settings: WorldSettings, default_limit: int = DEFAULT_EPISODE_LIMIT
) -> Mdp:
    """Return an `Mdp` with no cells and no goal schedule. `start_probabilities` has shape (state,)."""
    return Mdp(
        *dynamics,
        start_states=np.flatnonzero(start_probabilities),
        start_probabilities=start_probabilities[start_probabilities > 0].astype(float),
        gamma=settings.gamma or DEFAULT_GAMMA,
        episode_limit=settings.episode_limit or default_limit,
        limit_random_episodes=True,
        layout_change_steps=np.zeros(0, np.int64),
        goal_states=np.zeros(0, np.int64),
        schedule=build_schedule([], 0.0),
        cells=np.zeros((1, 0, 0), np.int8),
    )


def make_mdp_template() -> Mdp:
    """Return an empty `Mdp`, the template for restoring a stored one."""
    return make_stationary_mdp(Dynamics(0, 0, np.zeros(0, OUTCOME), np.zeros(1, int)), np.zeros(0), WorldSettings())
