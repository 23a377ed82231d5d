"""Validation of the run files of format 1, whose names are 32 random hexadecimal digits and not a digest."""

from pathlib import Path

import polars as pl

STEM_PATTERN = "[0-9a-f]{32}"


def is_valid_parquet(data: bytes) -> bool:
    try:
        pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return False
    return True


def has_run_columns(path: Path) -> bool:
    """Return whether a valid Parquet file contains runs. Other programs also use 32 random digits as file names."""
    return {"key", "seed", "ending"} <= pl.read_parquet_schema(path.read_bytes()).keys()
