"""The outcomes of options other than arrival, estimated from counts of transitions.

A transition is a *diversion* if it is a *hazard*, a termination that reaches no goal, or a *jump*, which ends far from
where it began. Each estimate has a prior of one observation from a larger pool, so that a cell or an action that was
seldom seen is not taken to be safe.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dynaplan.core.arrays import FloatArray, IntArray

HAZARD = NO_JUMP = -1
JUMP_RADII, JUMP_STEP_FACTOR, LONG_STEP_QUANTILE = 2.0, 3.0, 0.9
"""A jump is longer than JUMP_RADII option radii, and than JUMP_STEP_FACTOR × this quantile of the step lengths."""


class DiversionCounts(NamedTuple):
    min_jump_length: float
    step_counts: IntArray
    """Shape (cell, action): the number of transitions."""
    events: IntArray
    """Shape (diversion, 3): the cell, the action, and the end cell or HAZARD."""

    def add_steps(self, cells: IntArray, actions: IntArray, events: IntArray) -> "DiversionCounts":
        """Return the counts with a transition for each of `cells` and `actions`, of which `events` were diverted."""
        return self._replace(
            step_counts=self.step_counts + self._count_pairs(cells, actions), events=np.vstack([self.events, events])
        )

    def add_cells(self, cell_count: int) -> "DiversionCounts":
        return self._replace(step_counts=np.pad(self.step_counts, [(0, cell_count), (0, 0)]))

    def estimate_rates(self, links: IntArray) -> FloatArray:
        """Return the probability that a step is diverted, with shape (cell, action).

        An action's prior is the rate of its cell. A cell's prior is the rate of the cells that it has `links` to.
        """
        event_counts = self._count_pairs(self.events[:, 0], self.events[:, 1])
        cell_events, cell_steps = event_counts.sum(axis=1), self.step_counts.sum(axis=1)
        pooled_events, pooled_steps = (
            np.bincount(links[:, 0], counts[links[:, 1]], len(counts)) for counts in (cell_events, cell_steps)
        )
        cell_rates = (cell_events + pooled_events / pooled_steps.clip(1)) / (cell_steps + 1)
        return np.asarray((event_counts + cell_rates[:, None]) / (self.step_counts + 1))

    def estimate_end_probabilities(self) -> sparse.csr_array:
        """Return the distribution of the end cell after a diversion, with shape (cell + 1, cell + 1).

        The last row pools the diversions of all cells. It is the prior of the others, whose last column refers to it.
        Its own prior is a hazard. The probability of a hazard is what is missing from a row's sum.
        """
        pool = cell_count = len(self.step_counts)
        cells, _, end_cells = self.events.T
        is_jump = end_cells != HAZARD
        rows = np.concatenate([cells[is_jump], np.full(is_jump.sum(), pool), np.arange(cell_count)])
        columns = np.concatenate([end_cells[is_jump], end_cells[is_jump], np.full(cell_count, pool)])
        totals = 1 + np.append(np.bincount(cells, minlength=cell_count), len(cells))
        return sparse.csr_array((1 / totals[rows], (rows, columns)), shape=(pool + 1, pool + 1))

    def find_jump_options(self, links: IntArray) -> tuple[IntArray, IntArray]:
        """Return the origin and the target of each cell's option that seeks a jump, or NO_JUMP for both.

        The origin has the most jumps among the cell and those it has `links` to. The target is their commonest end.
        """
        cell_count, jumps = len(self.step_counts), self.events[self.events[:, 2] != HAZARD]
        cells, shape = np.arange(cell_count), (cell_count, cell_count)
        end_counts = sparse.csr_array((np.ones(len(jumps)), (jumps[:, 0], jumps[:, 2])), shape=shape)
        jump_counts, pairs = (
            end_counts.sum(axis=1),
            np.unique(np.vstack([links, np.column_stack([cells, cells])]), axis=0),
        )
        origins = sparse.csr_array((jump_counts[pairs[:, 1]], pairs.T), shape=shape).argmax(axis=1)
        has_jump = np.bincount(pairs[:, 0], jump_counts[pairs[:, 1]]) > 0
        return np.where(has_jump, origins, NO_JUMP), np.where(has_jump, end_counts.argmax(axis=1)[origins], NO_JUMP)

    def _count_pairs(self, cells: IntArray, actions: IntArray) -> IntArray:
        codes = np.ravel_multi_index((cells, actions), self.step_counts.shape)
        return np.bincount(codes, minlength=self.step_counts.size).reshape(self.step_counts.shape)


def make_empty_counts(cell_count: int, action_count: int, min_jump_length: float = np.inf) -> DiversionCounts:
    return DiversionCounts(min_jump_length, np.zeros((cell_count, action_count), int), np.zeros((0, 3), int))


def compute_min_jump_length(step_lengths: FloatArray, radius: float) -> float:
    """Return the length beyond which a step is a jump, for the positive `step_lengths` and the option `radius`."""
    return max(JUMP_RADII * radius, JUMP_STEP_FACTOR * float(np.quantile(step_lengths, LONG_STEP_QUANTILE)))


def estimate_path_risks(
    starts: FloatArray, ends: FloatArray, steps: FloatArray, centres: FloatArray, rates: FloatArray, radius: float
) -> tuple[FloatArray, IntArray]:
    """Return the probability that each straight path is diverted, and the column of the cell that contributes most.

    A path's steps are divided among the cells in proportion to its length within `radius` of their centres.

    Args:
        starts, ends: shape (path, position_size).
        steps: shape (path,); the duration of each path.
        centres: shape (path, cell, position_size); the landmarks near each path, starting with the one at its start.
        rates: shape (path, cell); the probability that a step of that path in that cell is diverted.
    """
    lengths = np.linalg.norm(ends - starts, axis=1, keepdims=True)
    offsets = centres - starts[:, None]
    projections = np.einsum("pcd,pd->pc", offsets, (ends - starts) / lengths.clip(1e-12))
    half_chords = np.sqrt((radius**2 - (offsets**2).sum(axis=2) + projections**2).clip(0))
    chords = (projections + half_chords).clip(0, lengths) - (projections - half_chords).clip(0, lengths)
    chords[:, 0] += 1e-12  # a path of length 0 stays in its first cell
    exposures = -np.log1p(-rates.clip(max=1 - 1e-9)) * steps[:, None] * chords / chords.sum(axis=1, keepdims=True)
    return -np.expm1(-exposures.sum(axis=1)), exposures.argmax(axis=1)
