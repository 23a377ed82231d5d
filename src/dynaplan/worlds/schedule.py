"""Time-dependent rewards and positions of goals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray
from dynaplan.core.saving import stored_as
from dynaplan.settings.world import GoalSettings


@stored_as(period_length="every")
class GoalSchedule(NamedTuple):
    """The schedule of each goal. The leading axis of each field is the goal."""

    rewards: FloatArray
    """The rewards through which a goal cycles, zero-padded after the first `reward_count`."""
    reward_count: IntArray
    period_length: IntArray
    offset: IntArray
    counts_steps: IntArray
    """1 if `period_length` and `offset` are in steps, and 0 if they are in episodes."""


def build_schedule(goals: Sequence[GoalSettings], default_reward: float) -> GoalSchedule:
    reward_lists = [goal.rewards or [default_reward] for goal in goals]
    rewards = np.zeros((len(goals), max(map(len, reward_lists), default=1)))
    for row, values in zip(rewards, reward_lists, strict=True):
        row[: len(values)] = values
    return GoalSchedule(
        rewards,
        np.array([len(values) for values in reward_lists], np.int64),
        np.array([goal.every or 1 for goal in goals], np.int64),
        np.array([goal.offset for goal in goals], np.int64),
        np.array([goal.clock == "steps" for goal in goals], np.int64),
    )


# The two functions below have no branches, so that they run under NumPy, Numba and JAX.
def compute_period(schedule: GoalSchedule, goal: Any, episode_count: Any, step_count: Any) -> Any:
    """Return the period index of `goal`, `episode_count` episodes and `step_count` steps after the random phase."""
    time = episode_count + schedule.counts_steps[goal] * (step_count - episode_count)
    return (time + schedule.offset[goal]) // schedule.period_length[goal]


def get_goal_reward(schedule: GoalSchedule, goal: Any, goal_period: Any) -> Any:
    return schedule.rewards[goal, goal_period % schedule.reward_count[goal]]
