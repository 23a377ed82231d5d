"""Division of a source's rows into episodes, according to the layout that its columns imply."""

from typing import NamedTuple

import numpy as np

from dynaplan.core.arrays import Array, BoolArray
from dynaplan.worlds.datasets.columns import ColumnSet

TERMINATION_NAMES = ("terminations", "termination", "terminated")
TIMEOUT_NAMES = ("timeouts", "timeout", "truncations", "truncation", "truncated")
TERMINAL_NAMES = ("terminals", "terminal")
DONE_NAMES = ("dones", "done")
EPISODE_NAMES = ("episode", "episodes", "episode_id", "episode_ids", "episode_index", "trajectory", "trajectory_id")
STEP_NAMES = ("step", "timestep", "time_step", "step_index")
MIN_EPISODES_AT_LIMIT = 3


class RowProperties(NamedTuple):
    """What the observations, actions and rewards of a source say about its episodes."""

    is_action_missing: BoolArray
    is_discontinuous: BoolArray | None
    """Whether a row's next observation differs from the following row's observation. None without that column."""
    rewards: Array | None


class EpisodeMarks(NamedTuple):
    """Boolean masks over the rows of a source."""

    is_transition: BoolArray
    """False for a row whose next observation is unknown, unless it terminates its episode."""
    terminated: BoolArray
    is_last_row: BoolArray
    """Whether the following row belongs to another episode."""


def mark_episodes(columns: ColumnSet, rows: RowProperties, episode_limit: int) -> EpisodeMarks:
    """Return the episode structure of `columns`. `episode_limit` tells time limits from terminations in `dones`."""
    declared_ends = _read_declared_ends(columns, rows)
    is_last_row = np.zeros(len(rows.is_action_missing), bool) if declared_ends is None else declared_ends.copy()
    is_last_row[-1] = True
    if rows.is_discontinuous is not None:
        is_last_row |= rows.is_discontinuous
    terminated, truncated = _read_endings(columns, rows, is_last_row, episode_limit)
    if terminated is None and truncated is None:
        if declared_ends is None and rows.is_discontinuous is None:
            columns.raise_missing_column(
                "a column that ends episodes",
                "Add 'terminals' (true in each episode's last row), 'terminated' and 'truncated', or 'episode'.",
            )
        if rows.rewards is not None:
            columns.notes.append("It has no column of terminations, so none of its transitions terminates.")
    terminated, truncated = (
        np.zeros_like(is_last_row) if flags is None else flags for flags in (terminated, truncated)
    )

    # A row without an action, or one that follows a flagged row within an episode, holds only the last observation.
    is_flagged = terminated | truncated
    is_final_observation = rows.is_action_missing & (is_last_row | is_flagged | _shift_forward(is_flagged))
    is_padded = is_final_observation | (is_flagged & np.append(is_final_observation[1:], False))
    if not is_padded[is_last_row | is_flagged].all():  # not a convention of this source, and so an error
        is_final_observation[:] = False
    if rows.is_discontinuous is None and declared_ends is not None:
        is_final_observation |= _shift_forward(is_flagged & ~is_last_row) & is_last_row
    precedes_final_observation = np.append(is_final_observation[1:], False) & ~is_last_row
    terminated = terminated | (precedes_final_observation & np.append(terminated[1:], False))
    is_last_row |= is_final_observation | (is_flagged & ~precedes_final_observation)
    has_next_observation = ~is_last_row if rows.is_discontinuous is None else np.ones_like(is_last_row)
    return EpisodeMarks(~is_final_observation & (has_next_observation | terminated), terminated, is_last_row)


def _read_endings(
    columns: ColumnSet, rows: RowProperties, is_last_row: BoolArray, episode_limit: int
) -> tuple[BoolArray | None, BoolArray | None]:
    """Return which rows terminate an episode and which end it otherwise, or None for each that is not recorded."""
    terminated, truncated = columns.read_flags(TERMINATION_NAMES), columns.read_flags(TIMEOUT_NAMES)
    terminals, dones = columns.read_flags(TERMINAL_NAMES), columns.read_flags(DONE_NAMES)
    if (valids := columns.read_flags(["valids"])) is not None:
        terminals = ~valids  # OGBench's compact form, in which `terminals` also marks the row before the last
    masks = columns.read_flags(["masks"]) if terminals is not None else None
    ends = dones if terminals is None else terminals
    if ends is None:
        return terminated, truncated
    if terminated is not None:
        return terminated, ends if truncated is None else ends | truncated
    if masks is not None:  # OGBench's single-task form
        return ~masks & (~ends | (rows.is_discontinuous is not None)), ends
    if truncated is not None:  # D4RL's `terminals` are terminations
        return ends if terminals is not None else ends & ~truncated, truncated
    if terminals is not None and (rows.rewards is None or rows.is_discontinuous is None):  # OGBench's layout
        if rows.rewards is not None:
            columns.notes.append(
                "Its 'terminals' were read as in OGBench: they mark the row of each episode's last observation, and "
                "not terminations. If they are terminations, name the column 'terminated'."
            )
        return np.zeros_like(ends), ends
    is_timeout = _find_timeouts(ends, is_last_row, rows.rewards, episode_limit)
    columns.notes.append(
        f"It has no 'timeouts'. Of its {ends.sum():,} marked episode ends, {is_timeout.sum():,} were read as time "
        "limits because of the episode's length, and the others as terminations."
    )
    return ends & ~is_timeout, ends


def _find_timeouts(ends: BoolArray, is_last_row: BoolArray, rewards: Array | None, episode_limit: int) -> BoolArray:
    """Return which of `ends` are at `episode_limit`, or at a length that is both the longest and the most frequent.

    An end whose reward is outside the range of the other rows' is a termination at any length.
    """
    end_rows = np.flatnonzero(ends | is_last_row)
    lengths = np.diff(end_rows, prepend=-1)
    length_counts = np.bincount(lengths)
    has_own_limit = length_counts[-1] >= max(MIN_EPISODES_AT_LIMIT, length_counts.max())
    is_timeout = np.zeros_like(ends)
    is_timeout[end_rows] = (lengths == episode_limit) | (has_own_limit & (lengths == lengths.max()))
    if rewards is not None:
        is_timeout &= (rewards >= rewards[~ends].min(initial=np.inf)) & (rewards <= rewards[~ends].max(initial=-np.inf))
    return is_timeout & ends


def _read_declared_ends(columns: ColumnSet, rows: RowProperties) -> BoolArray | None:
    """Return which rows precede another episode identifier or a restart of the step count, if either is recorded."""
    ends = None
    if episode_key := columns.find_key(EPISODE_NAMES):
        identifiers = columns.read_array(episode_key).reshape(len(rows.is_action_missing), -1)
        if identifiers.dtype.kind == "f":
            columns.check_rows(episode_key, identifiers, ~np.isnan(identifiers), "an episode's identifier")
        ends = np.append((identifiers[1:] != identifiers[:-1]).any(axis=1), True)
    if step_key := columns.find_key(STEP_NAMES):
        steps = columns.read_numbers(step_key).astype(float)
        columns.check_rows(step_key, steps, np.isfinite(steps), "a step number")
        increments = np.diff(steps)
        median_increment = np.median(increments[increments > 0]) if (increments > 0).any() else 1
        is_restart = np.append((increments <= 0) | (increments > 1.5 * median_increment), True)
        if ends is not None or (steps[1:] < steps[:-1]).any():  # a count that never restarts says nothing
            ends = is_restart if ends is None else ends | is_restart
    if ends is not None and rows.is_discontinuous is None and 2 * ends.sum() > len(ends):
        columns.raise_error(
            f"by '{episode_key or step_key}', {ends.sum():,} of its {len(ends):,} rows are not followed by the next "
            "step of their episode. Sort the rows by episode and step, or add 'next_observations'."
        )
    return ends


def _shift_forward(flags: BoolArray) -> BoolArray:
    """Return for each row the element of `flags` of the row before it."""
    return np.append(False, flags[:-1])
