"""Landmark selection among visited states. A *point* is a position in the units of `options.radius`."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dynaplan.core.arrays import BoolArray, FloatArray, IntArray
from dynaplan.core.saving import stored_as
from dynaplan.neural.goal_space.planning.diversions import HAZARD, DiversionCounts, make_empty_counts
from dynaplan.neural.models.goal_conditioning import compute_balanced_probabilities

SAMPLES_PER_LANDMARK = 50
"""Landmarks are selected from a random sample of this many visited points per landmark."""
CENTRING_ITERATIONS = 5
COVERAGE_QUANTILE = 0.9
NEW_LANDMARK_DISTANCE_FACTOR = 2.0
"""A visited point becomes a landmark if all others are further than this multiple of `coverage_radius`."""
DENSITY_SAMPLE_FACTOR = 5
"""The density of the visited points is estimated from this many times as many points as landmarks are selected from."""


class PointTransitions(NamedTuple):
    points: FloatArray
    actions: IntArray
    next_points: FloatArray
    is_hazard: BoolArray


@stored_as(coverage_radius="spread")
class ContinuousLandmarks(NamedTuple):
    points: FloatArray
    masks: BoolArray
    """Shape (landmark, mask_size): the action mask observed at each landmark."""
    visits: FloatArray
    """The number of transitions that ended in each landmark's cell."""
    recent_visits: FloatArray
    """`visits` counted since the last known goal became inactive."""
    links: IntArray
    """Shape (link, 2): the ordered pairs of cells between which a transition other than a diversion was observed."""
    coverage_radius: float
    """The COVERAGE_QUANTILE of the distances from visited points to their nearest landmark, at selection time."""
    diversions: DiversionCounts

    def find_cells(self, points: FloatArray) -> IntArray:
        """Return the *cell* of each row of `points`: the index of its nearest landmark."""
        return np.asarray(KDTree(self.points).query(points)[1])

    def add_transitions(self, transitions: PointTransitions, cells: IntArray) -> "ContinuousLandmarks":
        """Return the landmarks with the links and the diversions of `transitions`, which start in `cells`."""
        points, actions, next_points, is_hazard = transitions
        next_cells, is_discontinuous = np.roll(cells, -1), (np.roll(points, -1, axis=0) != next_points).any(axis=1)
        next_cells[is_discontinuous] = self.find_cells(next_points[is_discontinuous])
        is_diverted = is_hazard | (np.linalg.norm(next_points - points, axis=1) > self.diversions.min_jump_length)
        events = np.column_stack([cells, actions, np.where(is_hazard, HAZARD, next_cells)])[is_diverted]
        landmark_count, links = len(self.points), self.links
        codes = np.union1d(
            links[:, 0] * landmark_count + links[:, 1], (cells * landmark_count + next_cells)[~is_diverted]
        )
        return self._replace(
            links=np.column_stack(np.divmod(codes, landmark_count)),
            diversions=self.diversions.add_steps(cells, actions, events),
        )

    def add_visits(self, points: FloatArray) -> "ContinuousLandmarks":
        counts = np.bincount(self.find_cells(points), minlength=len(self.points))
        return self._replace(visits=self.visits + counts, recent_visits=self.recent_visits + counts)


def sample_landmarks(
    points: FloatArray,
    masks: BoolArray,
    landmark_count: int,
    given_points: FloatArray,
    generator: np.random.Generator,
    is_density_uneven: bool = False,
) -> ContinuousLandmarks:
    """Return `given_points`, followed by up to `landmark_count` landmarks that cover `points` evenly. Counts are 0.

    With `is_density_uneven`, they are selected from a sample in which sparse regions weigh as much as dense ones.
    """
    sample_size, shuffled_rows = SAMPLES_PER_LANDMARK * landmark_count, generator.permutation(len(points))
    sample_rows = shuffled_rows[:sample_size]
    if is_density_uneven and len(points) > sample_size:
        rows = shuffled_rows[: DENSITY_SAMPLE_FACTOR * sample_size]
        centres = _sample_farthest_points(points[sample_rows], np.full(sample_size, np.inf), landmark_count, 0.0)
        cells = KDTree(points[sample_rows[centres]]).query(points[rows])[1]
        sample_rows = generator.choice(rows, sample_size, p=compute_balanced_probabilities(cells))
    selected = _sample_farthest_points(points[sample_rows], np.full(len(sample_rows), np.inf), landmark_count, 0.0)
    for _ in range(CENTRING_ITERATIONS):
        selected = _recentre_landmarks(points[sample_rows], selected)
    rows = sample_rows[selected]
    coverage_radius = np.quantile(KDTree(points[rows]).query(points[sample_rows])[0], COVERAGE_QUANTILE)
    all_points = np.concatenate([given_points, points[rows]])
    all_masks = np.concatenate([np.ones((len(given_points), masks.shape[1]), bool), masks[rows]])
    zero_visits = np.zeros(len(all_points))
    return ContinuousLandmarks(
        all_points,
        all_masks,
        zero_visits,
        zero_visits,
        np.zeros((0, 2), int),
        float(coverage_radius),
        make_empty_counts(len(all_points), 0),
    )


def extend_landmarks(
    landmarks: ContinuousLandmarks, points: FloatArray, masks: BoolArray, max_count: int
) -> ContinuousLandmarks:
    """Return `landmarks` with up to `max_count` more, selected from the `points` far from all existing ones."""
    distances = KDTree(landmarks.points).query(points)[0]
    rows = _sample_farthest_points(
        points, distances, max_count, NEW_LANDMARK_DISTANCE_FACTOR * landmarks.coverage_radius
    )
    zero_visits = np.zeros(len(rows))
    return landmarks._replace(
        points=np.concatenate([landmarks.points, points[rows]]),
        masks=np.concatenate([landmarks.masks, masks[rows]]),
        visits=np.concatenate([landmarks.visits, zero_visits]),
        recent_visits=np.concatenate([landmarks.recent_visits, zero_visits]),
        diversions=landmarks.diversions.add_cells(len(rows)),
    )


def _sample_farthest_points(points: FloatArray, distances: FloatArray, max_count: int, min_distance: float) -> IntArray:
    """Return indices of `points` by farthest-point sampling, starting from each one's `distances` to the set."""
    selected: list[int] = []
    columns, squared_distances = np.ascontiguousarray(points.T), distances**2
    while len(selected) < max_count and squared_distances.max(initial=0) > min_distance**2:
        selected.append(int(squared_distances.argmax()))
        squared_distances = np.minimum(squared_distances, ((columns - columns[:, selected[-1:]]) ** 2).sum(axis=0))
    return np.array(selected, int)


def _recentre_landmarks(points: FloatArray, selected: IntArray) -> IntArray:
    """Replace each `selected` index by the point nearest its cell's mean. Farthest points tend to lie along walls."""
    cells = KDTree(points[selected]).query(points)[1]
    sums = np.zeros((len(selected), points.shape[1]))
    np.add.at(sums, cells, points)
    means = sums / np.bincount(cells, minlength=len(selected))[:, None]
    # The mean itself may lie inside a wall, whereas a visited point cannot.
    order = np.lexsort((np.linalg.norm(points - means[cells], axis=1), cells))
    return np.asarray(order[np.searchsorted(cells[order], np.arange(len(selected)))])
