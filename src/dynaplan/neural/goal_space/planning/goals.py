"""Goal discovery. A goal is a location where the reward exceeded the baseline, and its *gain* is that excess."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dynaplan.core.arrays import Array, BoolArray, FloatArray, RecordArray, make_record_array, make_record_dtype
from dynaplan.core.saving import stored_as

MAX_GOAL_COUNT = 32
MAX_RECORDED_ARRIVALS = 200
"""Only this many of a batch's highest-gain arrivals are processed. Pretraining yields large batches."""
MIN_STEP_SIZE = 0.25
"""A goal's gain is the sample mean of its first rewards, then an exponential average with this step size."""
SAME_GOAL_RADII, NEARBY_GOAL_RADII = 0.7, 2.0
"""A rewarded arrival within SAME_GOAL_RADII updates a goal. One within NEARBY_GOAL_RADII resets its miss count."""
MAX_MISS_COUNT = 12
"""A goal is inactive after this many unrewarded steps at its location."""
STALE_AGE_FRACTION, MIN_STALE_AGE = 0.5, 5000
"""A goal unseen for this fraction of all steps, and at least MIN_STALE_AGE, is optimistically given its best gain."""

GOAL_DTYPE = stored_as(is_terminal="ends", reward_count="payments", miss_count="misses", last_seen_step="last_seen")(
    make_record_dtype(
        gain="f8",  # the reward in excess of the baseline
        best_gain="f8",
        reward="f8",
        is_terminal="?",
        reward_count="i8",
        miss_count="i8",  # steps at the goal since its last reward
        last_seen_step="i8",
    )
)


class DiscoveredGoals(NamedTuple):
    points: FloatArray
    states: Array
    """The next state of each goal's most recent rewarded transition."""
    records: RecordArray

    def compute_expected_gains(self, current_step: int) -> FloatArray:
        """Return each goal's expected gain at `current_step`, or 0 for an inactive goal."""
        records = self.records
        is_stale = current_step - records["last_seen_step"] > max(STALE_AGE_FRACTION * current_step, MIN_STALE_AGE)
        gains = np.where(records["miss_count"] < MAX_MISS_COUNT, records["gain"], 0)
        return np.where(is_stale, records["best_gain"], gains.clip(0))


class ArrivalBatch(NamedTuple):
    """The next points and states of a batch of transitions, with their rewards and gains."""

    points: FloatArray
    states: Array
    rewards: Array
    gains: Array
    is_terminal: BoolArray


def make_empty_goals(position_size: int, state_size: int) -> DiscoveredGoals:
    return DiscoveredGoals(np.zeros((0, position_size)), np.zeros((0, state_size)), make_record_array(0, GOAL_DTYPE))


def record_arrivals(
    goals: DiscoveredGoals, arrivals: ArrivalBatch, radius: float, current_step: int
) -> DiscoveredGoals:
    """Return `goals` updated with `arrivals`: first the miss counts, then the rewarded arrivals in order."""
    is_at_goal = cdist(arrivals.points, goals.points) < radius
    records = goals.records.copy()
    records["miss_count"] += is_at_goal[arrivals.gains <= 0].sum(axis=0)
    records["last_seen_step"][is_at_goal.any(axis=0)] = current_step
    goals = DiscoveredGoals(goals.points.copy(), goals.states.copy(), records)

    rewarded_rows = np.flatnonzero(arrivals.gains > 0)
    best_rows = rewarded_rows[np.argsort(arrivals.gains[rewarded_rows], kind="stable")[-MAX_RECORDED_ARRIVALS:]]
    if len(records) == MAX_GOAL_COUNT:  # with dense rewards, half of all steps have a gain, and few matter
        exceeds_worst_goal = arrivals.gains[best_rows] > goals.compute_expected_gains(current_step).min()
        best_rows = best_rows[exceeds_worst_goal | is_at_goal[best_rows].any(axis=1)]
    for row in np.sort(best_rows):
        goals = _record_rewarded_arrival(
            goals, ArrivalBatch(*(column[row] for column in arrivals)), radius, current_step
        )
    return goals


def _record_rewarded_arrival(
    goals: DiscoveredGoals, arrival: ArrivalBatch, radius: float, current_step: int
) -> DiscoveredGoals:
    """Update the goal at `arrival` in place, add one, or replace the goal with the lowest expected gain."""
    distances = np.linalg.norm(goals.points - arrival.points, axis=1) / radius
    goals.records["miss_count"][distances < NEARBY_GOAL_RADII] = 0
    goals.records["last_seen_step"][distances < NEARBY_GOAL_RADII] = current_step
    if distances.min(initial=np.inf) < SAME_GOAL_RADII:
        index = int(distances.argmin())
    elif len(distances) < MAX_GOAL_COUNT:
        index = len(distances)
        goals = DiscoveredGoals(
            *(np.concatenate([column, np.zeros((1, *column.shape[1:]), column.dtype)]) for column in goals)
        )
        goals.points[index] = arrival.points
    else:
        expected_gains = goals.compute_expected_gains(current_step)
        index = int(np.lexsort((goals.records["last_seen_step"], expected_gains))[0])
        if expected_gains[index] > arrival.gains:
            return goals
        goals.records[index] = np.zeros((), GOAL_DTYPE)
        goals.points[index] = arrival.points

    record = goals.records[index]
    record["reward_count"] += 1
    step_size = max(1 / record["reward_count"], MIN_STEP_SIZE)
    record["gain"] += step_size * (arrival.gains - record["gain"])
    record["reward"] += step_size * (arrival.rewards - record["reward"])
    record["best_gain"] = max(record["best_gain"], record["gain"])
    record["is_terminal"], record["last_seen_step"] = arrival.is_terminal, current_step
    goals.states[index] = arrival.states
    return goals
