"""The frame of episodes that `run` passes to a user's callback."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from dynaplan.analysis.result_reader import ResultReader
from dynaplan.experiments.execution.episode_stream import UPDATE_SECONDS, EpisodeUpdate
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.experiments.storage.run_files import EPISODE_COLUMNS

EpisodeCallback = Callable[[pl.DataFrame], Any]
"""Called with all episodes so far. Each frame begins with the rows of the previous one."""
MAX_OVERHEAD_FRACTION = 0.2
"""Calls are spaced so that a slow callback takes at most this fraction of the time."""
_RECORD_FIELDS = {"return": "reward"}


class EpisodeMonitor:
    """Collects the episodes of the experiment in `store`, and passes them to `callback`.

    The frame has the columns of `Results.scan`. It begins with the runs that `store` already has.
    """

    def __init__(self, store: ResultStore, callback: EpisodeCallback) -> None:
        self._directory, self._callback = store.directory, callback
        self._reader: ResultReader | None = None
        self._known_keys: set[str] = set()
        self._episodes = pl.DataFrame()
        self._episode_counts: dict[tuple[str, int], int] = {}
        self._pending_updates: list[EpisodeUpdate] = []
        self._delivered_count, self._next_time = 0, 0.0

    def add_updates(self, updates: list[EpisodeUpdate]) -> None:
        """Keep the new episodes in `updates`, and call the callback if a call is due."""
        if self._reader is None:
            self._load_stored_runs()
        for update in updates:
            count = self._episode_counts.get((update.key, update.seed), 0)
            # A run that restarts repeats its episodes. After a lost update, wait for the run's complete result.
            if update.first_episode <= count < update.first_episode + len(update.episodes):
                episodes = update.episodes[count - update.first_episode :]
                self._pending_updates.append(update._replace(first_episode=count, episodes=episodes))
                self._episode_counts[update.key, update.seed] = count + len(episodes)
        if time.monotonic() >= self._next_time:
            self.flush()

    def flush(self) -> None:
        """Call the callback if there are episodes that it has not seen."""
        start_time = time.monotonic()
        if self._pending_updates:
            self._episodes = self._append_episodes(self._pending_updates)
            self._pending_updates = []
        if len(self._episodes) > self._delivered_count:
            self._delivered_count = len(self._episodes)
            self._callback(self._episodes.clone())
            self._next_time = start_time + max(UPDATE_SECONDS, (time.monotonic() - start_time) / MAX_OVERHEAD_FRACTION)

    def _load_stored_runs(self) -> None:
        reader = self._read_manifest()
        self._episodes = reader.scan_episodes(scored_only=False).collect()
        # A stored run is repeated only to save its agent, so any later update of it is ignored.
        stored_runs = reader.index.filter(pl.col("error").is_null()).select("key", "seed").rows()
        self._episode_counts = dict.fromkeys(stored_runs, np.iinfo(np.int64).max)

    def _read_manifest(self) -> ResultReader:
        self._reader = reader = ResultReader(self._directory)
        self._known_keys = {candidate.key for variant in reader.manifest.variants for candidate in variant.candidates}
        return reader

    def _append_episodes(self, updates: list[EpisodeUpdate]) -> pl.DataFrame:
        is_known = self._known_keys.issuperset(update.key for update in updates)  # adaptive tuning adds candidates
        reader = self._reader if self._reader and is_known else self._read_manifest()
        columns = {
            name: [getattr(update, name) for update in updates]
            for name in ("key", "seed", "first_episode", "random_episodes")
        }
        lists = {
            name: pl.Series(
                [pl.Series(update.episodes[_RECORD_FIELDS.get(name, name)].copy(), dtype=dtype) for update in updates]
            )
            for name, dtype in EPISODE_COLUMNS.items()
        }
        new_episodes = reader.build_episode_frame(pl.DataFrame(columns | lists))
        return pl.concat([self._episodes, new_episodes], how="vertical_relaxed", rechunk=False)
