"""The Parquet files in `runs/`: one row for each run, with its episodes in list columns."""

import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dynaplan.experiments.storage.migrations.format_1 import run_files as format_1_files

# Columns may be added. A new column is null in rows that were stored without it.
SUMMARY_COLUMNS: dict[str, Any] = {
    "key": pl.String,
    "seed": pl.Int64,
    "error": pl.String,
    "backend": pl.String,
    **dict.fromkeys(["steps", "random_steps", "random_episodes", "backups", "fitting_backups"], pl.Int64),
    **dict.fromkeys(["option_count", "option_uses", "option_starts"], pl.Int64),
    **dict.fromkeys(["mean_return", "reward_per_step", "greedy_return", "steps_to_optimum"], pl.Float64),
    "arrived": pl.Boolean,
    **dict.fromkeys(["steps_per_task", "success_rate", "steps_to_coverage"], pl.Float64),
    "covered": pl.Boolean,
    **dict.fromkeys(["visited_state_count", "reachable_state_count"], pl.Int64),
}
EPISODE_COLUMNS: dict[str, Any] = {"length": pl.Int64, "return": pl.Float64, "goal": pl.Int16, "ending": pl.Int8}
LIST_COLUMNS = EPISODE_COLUMNS | dict.fromkeys(["marks", "greedy", "best"], pl.Float64) | {"visited_counts": pl.Int64}
LIST_COLUMNS |= dict.fromkeys(["task_indices", "success_steps"], pl.Int64)
LIST_COLUMNS |= dict.fromkeys(["task_starts", "task_goals", "task_finals"], pl.Float64)
SCHEMA = SUMMARY_COLUMNS | {name: pl.List(dtype) for name, dtype in LIST_COLUMNS.items()}

_DIGEST_LENGTH = 40
FILE_NAME_PATTERN = re.compile(rf"([0-9a-f]{{{_DIGEST_LENGTH}}}|{format_1_files.STEM_PATTERN})\.parquet")
"""The stem is a digest of the file's contents, or in format 1 a random number."""


def encode_runs(rows: Sequence[dict[str, Any]]) -> tuple[str, bytes]:
    """Return the name and the contents of a Parquet file with one run for each of `rows`."""
    columns = {name: pl.Series([row.get(name) for row in rows], dtype=dtype) for name, dtype in SUMMARY_COLUMNS.items()}
    for name, dtype in LIST_COLUMNS.items():
        columns[name] = _make_list_column([row.get(name, ()) for row in rows], dtype)
    buffer = io.BytesIO()  # Polars drops the errno if it writes the file itself
    pl.DataFrame(columns).write_parquet(buffer, compression_level=1, statistics=False)
    return f"{_hash_contents(buffer.getvalue())}.parquet", buffer.getvalue()


def is_damaged(path: Path) -> bool:
    """Return whether `path` fails its checksum. A file of format 1 has none, and is validated by parsing."""
    data = path.read_bytes()
    if len(path.stem) == _DIGEST_LENGTH:
        return _hash_contents(data) != path.stem
    return not format_1_files.is_valid_parquet(data)


def contains_runs(path: Path) -> bool:
    """Return whether the undamaged file at `path` is a run file, and not another program's Parquet file."""
    return len(path.stem) == _DIGEST_LENGTH or format_1_files.has_run_columns(path)


def scan_runs(paths: Sequence[str]) -> pl.LazyFrame:
    """Return a LazyFrame of the runs in `paths`, with the path of each in the column `file`."""
    if not paths:
        return pl.LazyFrame(schema=SCHEMA | {"file": pl.String})
    runs = pl.scan_parquet(
        list(paths),
        glob=False,
        schema=pl.Schema(SCHEMA),
        extra_columns="ignore",
        missing_columns="insert",
        include_file_paths="file",
    )
    return runs.with_columns(_fill_missing_episode_column(name) for name in EPISODE_COLUMNS if name != "length")


def _fill_missing_episode_column(name: str) -> pl.Expr:
    """Return the list column `name`, with one null per episode where its length differs from that of `length`."""
    column, episode_count = pl.col(name), pl.col("length").list.len()
    nulls = pl.col("length").list.eval(pl.when(pl.element().is_null()).then(pl.element())).cast(SCHEMA[name])
    return pl.when(column.list.len() == episode_count).then(column).otherwise(nulls).alias(name)


def _make_list_column(arrays: Sequence[Any], dtype: Any) -> pl.Series:
    """Return `arrays` as a list column. It is built from one flat array, since Polars converts lists elementwise."""
    lengths = np.array([len(array) for array in arrays])
    nonempty_arrays = [array for array in arrays if len(array)]
    values = pl.Series(np.concatenate(nonempty_arrays or [[]])).cast(dtype)
    row_indices = pl.Series(np.repeat(np.arange(len(arrays)), lengths)).set_sorted()
    lists = pl.DataFrame({"row": row_indices, "values": values}).group_by("row", maintain_order=True).agg("values")

    # `group_by` omits empty lists, so those rows gather an empty list that is prepended at index 0.
    padded_lists = pl.concat([pl.Series([[]], dtype=pl.List(dtype)), lists["values"]])
    return padded_lists.gather(np.where(lengths > 0, np.cumsum(lengths > 0), 0))


def _hash_contents(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]
