"""The record of when a run first visits each state, from which the coverage scores are computed."""

from collections.abc import Hashable
from typing import Any, cast

import gymnasium
import numpy as np

from dynaplan.core.arrays import Arrays, FloatArray
from dynaplan.worlds.finite.reachability import find_visitable_states
from dynaplan.worlds.rollouts.python_driver import Driver, PythonDriver
from dynaplan.worlds.state_indexer import StateIndexer
from dynaplan.worlds.world import World

SAMPLE_COUNT = 100
_NOT_VISITED = -1


def compute_sample_steps(step_count: int) -> FloatArray:
    """Return the step of each entry of the column `visited_counts`. They are evenly spaced on a log scale."""
    return np.geomspace(1, step_count, SAMPLE_COUNT).round()


class _VisitRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Fills `first_visit_steps` by state index, for the environment of `driver`, which has already been reset."""

    def __init__(self, driver: PythonDriver, world: World) -> None:
        super().__init__(driver.environment)
        self.first_visit_steps: dict[int, int] = {}
        self._indexer, self._step_count = StateIndexer(world), 0
        self._observation: Hashable = driver.observation

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(**arguments)
        return self._observation, info

    def step(self, action: Any) -> Any:
        # A start state counts only once the agent acts in it, as in the compiled driver.
        self._record_visit()
        result = self.env.step(action)
        self._observation, self._step_count = result[0], self._step_count + 1
        self._record_visit()
        return result

    def _record_visit(self) -> None:
        self.first_visit_steps.setdefault(self._indexer.get_index(self._observation), self._step_count)


class CoverageTracker:
    """Makes `driver` record its first visit to each state of `world`, before it has taken a step."""

    def __init__(self, world: World, driver: Driver) -> None:
        self._mdp, self._recorder = world.mdp, None
        self._first_visit_steps = np.full(world.mdp.state_count if world.mdp else 0, _NOT_VISITED)
        if hasattr(driver, "record_first_visits"):
            driver.record_first_visits(self._first_visit_steps)
        else:
            python_driver = cast(PythonDriver, driver)
            python_driver.environment = self._recorder = _VisitRecorder(python_driver, world)

    def save(self) -> Arrays:
        """Return the record of a compiled driver. A run with the Python driver has no checkpoints."""
        return {"first_visit_steps": self._first_visit_steps.copy()}

    def restore(self, arrays: Arrays) -> None:
        self._first_visit_steps[:] = arrays["first_visit_steps"]

    def make_columns(self, step_count: int) -> dict[str, Any]:
        """Return the coverage columns of `run_files.SCHEMA`, for a run that ended after `step_count` steps.

        If the dynamics are known, only the states of `find_visitable_states` count, and a run that missed one of them
        has `steps_to_coverage` equal to `step_count`. Otherwise, only the counts of visited states are returned.
        """
        if self._recorder:
            states, steps = np.array(list(self._recorder.first_visit_steps.items())).T
        else:
            states = np.flatnonzero(self._first_visit_steps != _NOT_VISITED)
            steps = self._first_visit_steps[states]
        columns = {}
        if self._mdp is not None:
            is_visitable = find_visitable_states(self._mdp)
            steps, reachable_count = steps[is_visitable[states]], int(is_visitable.sum())
            is_covered = len(steps) == reachable_count
            columns = {
                "reachable_state_count": reachable_count,
                "covered": is_covered,
                "steps_to_coverage": float(steps.max(initial=0) if is_covered else step_count),
            }
        visited_counts = np.searchsorted(np.sort(steps), compute_sample_steps(step_count), side="right")
        return columns | {"visited_state_count": len(steps), "visited_counts": visited_counts}
