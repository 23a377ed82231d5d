"""The start, goal and outcome of each episode of a run in a world with goals."""

from typing import Any

import numpy as np

from dynaplan.core.arrays import Arrays

POSITION_COLUMNS = ("task_starts", "task_goals", "task_finals")
TASK_COLUMNS = ("task_indices", *POSITION_COLUMNS, "success_steps")
"""The list columns of a stored run. Each position column holds the positions of all episodes, flattened."""


class TaskLog:
    """One record for each finished episode, the random phase included."""

    def __init__(self) -> None:
        self._values: dict[str, list[Any]] = {name: [] for name in TASK_COLUMNS}

    def add_episodes(self, tasks: Any, starts: Any, goals: Any, finals: Any, success_steps: Any) -> None:
        """Append one episode, or arrays of several.

        Args:
            tasks: the index of each episode's task, or −1 if the environment gives none.
            starts: with `goals` and `finals`, positions of shape (episodes, goal size). A missing goal is NaN.
            success_steps: the number of the first step that reached the goal, or 0 if none did.
        """
        for name, values in zip(TASK_COLUMNS, (tasks, starts, goals, finals, success_steps), strict=True):
            self._values[name] += np.ravel(values).tolist()

    def save(self) -> Arrays:
        return {
            name: np.array(values, float if name in POSITION_COLUMNS else int) for name, values in self._values.items()
        }

    def restore(self, arrays: Arrays) -> None:
        self._values = {name: arrays[name].tolist() for name in TASK_COLUMNS}
