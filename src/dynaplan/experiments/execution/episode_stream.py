"""Delivery of finished episodes to the caller's process while runs are in progress. It exists only for a callback."""

import pickle
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dynaplan.core import episode_log
from dynaplan.core.arrays import RecordArray
from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.user_code.recording.hooks import pause_recording
from dynaplan.worlds.rollouts.python_driver import Driver

UPDATE_SECONDS = 0.25
"""The minimum interval between two updates of one run."""


class EpisodeUpdate(NamedTuple):
    """Consecutive episodes of the run (`key`, `seed`), as records of `EPISODE_DTYPE`. Updates may overlap."""

    key: str
    seed: int
    first_episode: int
    episodes: RecordArray
    random_episodes: int
    """The number of episodes in the random phase, or the number so far while that phase lasts."""


EpisodeSink = Callable[[list[EpisodeUpdate]], None]


def make_update(run: Run, first_episode: int = 0) -> EpisodeUpdate:
    """Return the episodes of `run` from `first_episode`. A finished run includes the one that its end cut short."""
    progress = run.log.progress
    episodes = episode_log.collect_episodes(run.log) if run.finished else run.log.episodes[: progress["episodes"]]
    random_episodes = int(progress["random_episodes"]) if progress["acting"] else len(episodes)
    return EpisodeUpdate(run.config.key, run.seed, first_episode, episodes[first_episode:].copy(), random_episodes)


class EpisodePublisher:
    """Passes the new episodes of `runs` to `sink`, on the worker that advances them."""

    def __init__(self, runs: Iterable[Run], sink: EpisodeSink) -> None:
        self._sent_counts, self._sink = dict.fromkeys(runs, 0), sink
        self._next_time = time.monotonic() + UPDATE_SECONDS
        for run in self._sent_counts:
            if hasattr(run.driver, "environment"):  # compiled drivers have none
                run.driver = _PausingDriver(run.driver)

    def publish_if_due(self) -> None:
        if time.monotonic() < self._next_time:
            return
        updates = [make_update(run, count) for run, count in self._sent_counts.items()]
        for run, update in zip(self._sent_counts, updates, strict=True):
            self._sent_counts[run] += len(update.episodes)
        with pause_recording():  # what the sink reads is no input of the run
            self._sink(updates)
        self._next_time = time.monotonic() + UPDATE_SECONDS


class _PausingDriver:
    """Makes `driver` return about every `UPDATE_SECONDS`, since a segment in a slow environment can take minutes.

    It pauses only between episodes, and then resumes the same segment, so the agent gets exactly the same calls.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver, self._max_episodes = driver, 1
        self.segment_steps = driver.segment_steps

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def run_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        start_time, start_step, start_episode = time.monotonic(), int(log.progress["steps"]), log.progress["episodes"]
        self._driver.run_segment(segment._replace(max_episodes=min(segment.max_episodes, self._max_episodes)), log)
        remaining_steps = start_step + segment.max_steps - int(log.progress["steps"])
        episode_count = int(log.progress["episodes"] - start_episode)
        is_paused = remaining_steps and episode_count < segment.max_episodes
        self.segment_steps = remaining_steps if is_paused else self._driver.segment_steps
        is_fast = time.monotonic() - start_time < UPDATE_SECONDS / 2
        self._max_episodes = max(1, 2 * episode_count if is_fast else episode_count // 2)


class EpisodeSpool(NamedTuple):
    """A private temporary `directory` through which workers on the caller's machine send updates."""

    directory: Path

    def write_updates(self, updates: list[EpisodeUpdate]) -> None:
        # A remote worker lacks the directory. Its episodes arrive with its checkpoints and results.
        with suppress(OSError):
            path = self.directory / f"{time.monotonic_ns():020}-{uuid.uuid4().hex}.partial"
            path.write_bytes(pickle.dumps(updates))
            path.rename(path.with_suffix(".episodes"))

    def take_updates(self) -> list[EpisodeUpdate]:
        """Remove and return the updates written so far, in chronological order."""
        updates = []
        for path in sorted(self.directory.glob("*.episodes")):
            updates += pickle.loads(path.read_bytes())
            path.unlink()
        return updates


class EpisodeRelay:
    """Calls `sink` in the caller's process. If that raises, it keeps the `error` and creates `stop_file`.

    The runs then stop as on a signal, with checkpoints, instead of being stored as failures.
    """

    def __init__(self, sink: EpisodeSink, stop_file: Path) -> None:
        self._sink, self._stop_file = sink, stop_file
        self.spool = EpisodeSpool(stop_file.parent)
        self.error: Exception | SystemExit | None = None

    def deliver_updates(self, updates: list[EpisodeUpdate]) -> None:
        """Pass the updates in `spool`, and then `updates`, to the sink."""
        updates = self.spool.take_updates() + updates
        if self.error is None:
            try:
                self._sink(updates)
            except (Exception, SystemExit) as error:
                self.error = error
                self._stop_file.touch()
