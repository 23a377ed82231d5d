"""The log of a run's episodes, which every driver writes, and the limits of the run's next segment."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from dynaplan.core.arrays import FloatArray, IntArray, RecordArray, make_record, make_record_dtype
from dynaplan.core.jit import jit_entry_point, jit_inline
from dynaplan.core.saving import stored_as

NOT_ENDED, TERMINATED, TIME_LIMIT, INTERRUPTED = range(4)
"""The ending of a step. `INTERRUPTED` marks an episode that was in progress when the run ended."""
MAX_REWARD_SAMPLE_COUNT = 600

EPISODE_DTYPE = make_record_dtype(reward="f8", length="i8", goal="i2", ending="i1")
LOG_PROGRESS_DTYPE = make_record_dtype(
    steps="i8",
    episodes="i8",
    length="i8",  # with `reward`, of the current episode
    reward="f8",
    total_reward="f8",
    mark_every="i8",  # the steps between two entries of `cumulative_rewards`
    next_mark="i8",  # the step count at the next entry
    acting="?",  # whether the random phase has ended; the fields below are its totals
    random_steps="i8",
    random_episodes="i8",
    random_reward="f8",
)


class RunBudget(Protocol):
    """The lengths of a run and of its random phase, each in steps or in episodes."""

    @property
    def steps(self) -> int | None: ...

    @property
    def episodes(self) -> int | None: ...

    @property
    def random_steps(self) -> int: ...

    @property
    def random_episodes(self) -> int: ...


@stored_as(cumulative_rewards="marks")
class EpisodeLog(NamedTuple):
    progress: Any
    """One record of `LOG_PROGRESS_DTYPE`."""
    episodes: RecordArray
    cumulative_rewards: FloatArray
    """The total reward after every `progress.mark_every` steps. Empty if the budget is in episodes."""


class RolloutSegment(NamedTuple):
    """Limits of one driver call: it returns after `max_steps` steps or `max_episodes` episodes."""

    max_steps: int
    max_episodes: int
    is_random_phase: bool
    elapsed_steps: int
    """With `elapsed_episodes`, the time since the end of the random phase, which schedules depend on."""
    elapsed_episodes: int


def make_episode_log(budget: RunBudget) -> EpisodeLog:
    sample_interval = -(-budget.steps // MAX_REWARD_SAMPLE_COUNT) if budget.steps else 0
    is_acting = not (budget.random_steps or budget.random_episodes)
    progress = make_record(LOG_PROGRESS_DTYPE, mark_every=sample_interval, next_mark=sample_interval, acting=is_acting)
    cumulative_rewards = np.zeros(budget.steps // sample_interval if budget.steps else 0)
    return EpisodeLog(progress, np.zeros(min(budget.episodes or 1024, 2**16) + 1, EPISODE_DTYPE), cumulative_rewards)


def ensure_episode_capacity(log: EpisodeLog, episode_count: int = 1) -> EpisodeLog:
    """Return `log` with capacity for `episode_count` more episodes, plus one row for an interrupted episode."""
    if log.progress["episodes"] + episode_count < len(log.episodes):
        return log
    new_rows = np.zeros(len(log.episodes) + episode_count, EPISODE_DTYPE)
    return log._replace(episodes=np.concatenate([log.episodes, new_rows], dtype=EPISODE_DTYPE))


def compute_next_segment(log: EpisodeLog, budget: RunBudget, max_steps: int) -> RolloutSegment:
    """Return the longest segment of at most `max_steps` that fits `budget`, the current phase and `log`."""
    progress = log.progress
    steps, episodes, is_acting = int(progress["steps"]), int(progress["episodes"]), bool(progress["acting"])
    step_limits = [budget.steps, steps + max_steps, not is_acting and budget.random_steps]
    episode_limits = [budget.episodes, len(log.episodes) - 1, not is_acting and budget.random_episodes]
    return RolloutSegment(
        min(filter(None, step_limits)) - steps,
        min(filter(None, episode_limits)) - episodes,
        not is_acting,
        steps - int(progress["random_steps"]) if is_acting else 0,
        episodes - int(progress["random_episodes"]) if is_acting else 0,
    )


def is_finished(log: EpisodeLog, budget: RunBudget) -> bool:
    return bool(log.progress["steps"] == budget.steps or log.progress["episodes"] == budget.episodes)


def end_random_phase_if_due(log: EpisodeLog, budget: RunBudget) -> bool:
    """End the random phase if its budget is spent, and return whether this call ended it.

    An episode in progress counts as a random episode.
    """
    progress = log.progress
    is_due = progress["steps"] >= budget.random_steps and progress["episodes"] >= budget.random_episodes
    if progress["acting"] or not (is_due or is_finished(log, budget)):
        return False
    progress["acting"], progress["random_steps"], progress["random_reward"] = (
        True,
        progress["steps"],
        progress["total_reward"],
    )
    progress["random_episodes"] = progress["episodes"] + (progress["length"] > 0)
    return True


def collect_episodes(log: EpisodeLog) -> RecordArray:
    """Return the completed episodes, followed by the episode in progress, if any, as `INTERRUPTED`."""
    progress = log.progress
    log.episodes[progress["episodes"]] = (progress["reward"], progress["length"], -1, INTERRUPTED)
    return log.episodes[: progress["episodes"] + (progress["length"] > 0)]


@jit_inline
def log_step(log: EpisodeLog, reward: float, ending: int, goal: int) -> None:
    """Add one step to `log`. Unless `ending` is `NOT_ENDED`, close the episode and record the index `goal`."""
    progress = log.progress
    progress.steps += 1
    progress.length += 1
    progress.reward += reward
    progress.total_reward += reward
    if progress.steps == progress.next_mark:
        log.cumulative_rewards[progress.steps // progress.mark_every - 1] = progress.total_reward
        progress.next_mark += progress.mark_every
    if ending != NOT_ENDED:
        episode = log.episodes[progress.episodes]
        episode.reward, episode.length, episode.goal, episode.ending = progress.reward, progress.length, goal, ending
        progress.episodes, progress.length, progress.reward = progress.episodes + 1, 0, 0.0


@jit_entry_point
def log_steps(log: EpisodeLog, rewards: FloatArray, endings: IntArray, goals: IntArray) -> None:
    for step in range(len(rewards)):
        log_step(log, rewards[step], endings[step], goals[step])
