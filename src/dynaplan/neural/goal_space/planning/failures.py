"""Options that stalled in the environment, for example at a thin wall that the network did not learn.

A failure penalizes every edge whose endpoints are near those of the failed edge, since they have the same obstacle.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dynaplan.core.arrays import FloatArray, IntArray

MAX_FAILURE_COUNT = 256
MATCH_RADII = 1.3
"""An endpoint matches a failure's endpoint within this many option radii."""
MAX_TRAVERSAL_STEPS = 30
"""A failure is removed once the agent has moved from its origin to its target within this many steps."""
FAILURE_PENALTY = 10
BLOCKING_FAILURE_COUNT, BLOCKED_EDGE_PENALTY = 3, 1000
"""An edge with this many failures is blocked. Its cost stays finite, in case no other route exists."""


class OptionFailures(NamedTuple):
    origins: FloatArray
    targets: FloatArray

    def add(self, origin: FloatArray, target: FloatArray) -> "OptionFailures":
        columns = np.vstack([self.origins, origin]), np.vstack([self.targets, target])
        return OptionFailures(*(column[-MAX_FAILURE_COUNT:] for column in columns))

    def remove_traversed(self, trajectory: FloatArray, radius: float) -> "OptionFailures":
        """Remove the failures that `trajectory`, of shape (step, position_size), has traversed successfully."""
        steps = np.arange(len(trajectory))[:, None]
        at_origin = cdist(trajectory, self.origins) < MATCH_RADII * radius
        last_at_origin = np.maximum.accumulate(np.where(at_origin, steps, -np.inf), axis=0)
        arrives = (cdist(trajectory, self.targets) < MATCH_RADII * radius) & ~at_origin
        is_retained = ~(arrives & (steps - last_at_origin <= MAX_TRAVERSAL_STEPS)).any(axis=0)
        return OptionFailures(self.origins[is_retained], self.targets[is_retained])

    def compute_penalties(self, points: FloatArray, targets: IntArray, radius: float) -> FloatArray:
        """Return each edge's penalty in steps. `targets[i]` holds the indices in `points` of the edges from point i."""
        near_origin = cdist(points[: len(targets)], self.origins) < MATCH_RADII * radius
        near_target = cdist(points, self.targets) < MATCH_RADII * radius
        counts = np.zeros(targets.shape)
        rows, failures = np.nonzero(near_origin)
        np.add.at(counts, rows, near_target[targets[rows], failures[:, None]])
        return np.asarray(FAILURE_PENALTY * counts + BLOCKED_EDGE_PENALTY * (counts >= BLOCKING_FAILURE_COUNT))


def make_empty_failures(position_size: int) -> OptionFailures:
    return OptionFailures(np.zeros((0, position_size)), np.zeros((0, position_size)))
