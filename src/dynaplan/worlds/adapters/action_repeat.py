"""The number of steps for which agents hold a `Box` action, and the holding of greedy actions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dynaplan.core.arrays import Array
from dynaplan.worlds.external.trials import MAX_ACTION_REPEAT, TrialStep

MIN_DISPLACEMENT_FRACTION = 0.02
"""A decision should move the position by this fraction of its range. Smaller changes are below what a network
resolves, and leave the values of all actions nearly equal."""
MIN_DECISION_COUNT = 100
"""The repeat leaves at least this many decisions within the time limit."""
STEP_LENGTH_MARGIN = 2
"""A trained agent is assumed to move at most this many times as fast as the fastest trial step."""


def select_action_repeat(
    steps: list[TrialStep], get_position: Callable[[Any], Any], is_tabular: bool, episode_limit: int
) -> int:
    """Return the smallest repeat at which the median decision in the trial `steps` visibly moves the position.

    `get_position` maps an observation to a vector, or to a hashable key if `is_tabular`. A key must change.
    """
    max_repeat = max(1, min(MAX_ACTION_REPEAT, episode_limit // MIN_DECISION_COUNT))
    starts = [get_position(steps[index - step.held_steps].observation) for index, step in enumerate(steps)]
    ends = [get_position(step.next_observation) for step in steps]
    if is_tabular:
        has_moved = np.array([start != end for start, end in zip(starts, ends, strict=True)])
    else:
        ranges = np.ptp(starts + ends, axis=0)
        offsets = (np.array(ends) - starts)[:, ranges > 0] / ranges[ranges > 0]
        has_moved = np.linalg.norm(offsets, axis=1) >= MIN_DISPLACEMENT_FRACTION * np.sqrt(offsets.shape[1])
    durations = np.array([step.held_steps + 1 for step in steps])
    for repeat in range(1, max_repeat):
        if 2 * has_moved[durations == repeat].sum() >= (durations == repeat).sum():
            return repeat
    return max_repeat


def estimate_max_step_length(steps: list[TrialStep], get_position: Callable[[Any], Array]) -> float:
    """Return a bound on the distance between consecutive positions, from the trial `steps`. It ignores rare jumps."""
    lengths = [math.dist(get_position(step.observation), get_position(step.next_observation)) for step in steps]
    return STEP_LENGTH_MARGIN * float(np.quantile(lengths, 0.99))


class HeldChoice:
    """A greedy choice that lasts for `repeat` consecutive steps, as the choices that the agent learned from did.

    A query is taken to be the next step if its position is within `max_step_length` of the previous query's.
    """

    def __init__(self, repeat: int, max_step_length: float) -> None:
        self._repeat, self._max_step_length = repeat, max_step_length
        self._choice, self._remaining_count = (0, -1), 0
        self._position: list[float] = []

    def end_repeat(self) -> None:
        self._remaining_count = 0

    def continue_choice(self, position: list[float]) -> tuple[int, int] | None:
        """Return the held action and option for a step at `position`, or None if a new choice is due.

        A driver, whose steps are always consecutive, passes an empty `position`.
        """
        previous_position, self._position = self._position, position
        if not self._remaining_count or len(previous_position) != len(position):
            return None
        if math.dist(previous_position, position) > self._max_step_length:
            return None
        self._remaining_count -= 1
        return self._choice

    def start_choice(self, choice: tuple[int, int]) -> tuple[int, int]:
        self._choice, self._remaining_count = choice, self._repeat - 1
        return choice
