"""The sample of transitions on which the option network is pretrained, if they come from episodes."""

from typing import NamedTuple

import numpy as np

from dynaplan.neural.goal_space.host_arrays import HostOrDeviceArray
from dynaplan.neural.goal_space.planning.diversions import NO_JUMP
from dynaplan.neural.goal_space.planning.landmarks import ContinuousLandmarks, PointTransitions
from dynaplan.neural.models.goal_conditioning import compute_balanced_probabilities

SAMPLE_SIZE = 2**19
MIN_BALANCED_TRANSITIONS = 20_000
"""Fewer transitions are sampled uniformly. Their rare pairs have so few examples that the network would overfit."""
JUMP_OPTION_FRACTION = 0.1
"""If there are jumps, this fraction of the sample trains the options that seek them."""
JUMP_TRANSITION_FRACTION = 0.2
"""The fraction of those transitions that are the jumps themselves, which are the options' only source of value."""


class BalancedSample(NamedTuple):
    """Transitions, resampled so that each pair of a cell and an action is about equally frequent."""

    ages: HostOrDeviceArray
    """int32 (sample,): the age of each transition in the replay buffer."""
    jump_subgoals: HostOrDeviceArray
    """Shape (sample, position_size): the subgoal beyond a jump, or NaN for a transition that trains other options."""
    stays_near_jump: HostOrDeviceArray
    """bool (sample,): whether the option that seeks a jump continues, however far its subgoal is."""


def draw_balanced_sample(
    landmarks: ContinuousLandmarks, transitions: PointTransitions, trains_jumps: bool, generator: np.random.Generator
) -> BalancedSample:
    """Return SAMPLE_SIZE of `transitions`, whose last has age 0. Subgoals are in the units of `landmarks.points`."""
    cells, diversions = landmarks.find_cells(transitions.points), landmarks.diversions
    groups = cells * diversions.step_counts.shape[1] + transitions.actions
    if len(groups) < MIN_BALANCED_TRANSITIONS:
        groups = np.zeros_like(groups)
    targets = diversions.find_jump_options(landmarks.links)[1]
    near_rows = np.flatnonzero(targets[cells] != NO_JUMP)
    step_lengths = np.linalg.norm(transitions.next_points[near_rows] - transitions.points[near_rows], axis=1)
    jump_rows = near_rows[step_lengths > diversions.min_jump_length]

    def sample_rows(rows: HostOrDeviceArray, count: int) -> HostOrDeviceArray:
        if not count:
            return rows[:0]
        return np.repeat(rows, generator.multinomial(count, compute_balanced_probabilities(groups[rows])))

    option_count = int(JUMP_OPTION_FRACTION * SAMPLE_SIZE) if trains_jumps and len(jump_rows) else 0
    jump_count = int(JUMP_TRANSITION_FRACTION * option_count)
    option_rows = np.concatenate(
        [sample_rows(jump_rows, jump_count), sample_rows(near_rows, option_count - jump_count)]
    )
    rows = np.concatenate([option_rows, sample_rows(np.arange(len(cells)), SAMPLE_SIZE - option_count)])

    subgoals, stays_near_jump = np.full((SAMPLE_SIZE, landmarks.points.shape[1]), np.nan), np.zeros(SAMPLE_SIZE, bool)
    subgoals[:option_count] = landmarks.points[targets[cells[option_rows]]]
    next_cells = landmarks.find_cells(transitions.next_points[option_rows])
    stays_near_jump[:option_count] = targets[next_cells] == targets[cells[option_rows]]
    return BalancedSample((len(cells) - 1 - rows).astype(np.int32), subgoals, stays_near_jump)
