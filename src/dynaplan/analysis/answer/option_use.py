"""Whether each run had options and used them. A score difference is attributed to options only if it did."""

import json
from typing import NamedTuple

import numpy as np
import polars as pl

from dynaplan.analysis.answer.pairs import AgentPair
from dynaplan.analysis.result_reader import ResultReader
from dynaplan.core.arrays import BoolArray


class OptionUse(NamedTuple):
    """Flags of shape (seeds,), for the seeds that both agents of a pair finished, in ascending order."""

    has_options: BoolArray
    used_options: BoolArray


def read_option_use(reader: ResultReader, pair: AgentPair) -> OptionUse:
    """Return the flags of `pair.agent`. A missing count is taken as positive, unless the agent has no options."""
    candidate = pair.agent.candidate
    runs = (
        reader.get_finished_runs(candidate)
        .join(reader.get_finished_runs(pair.baseline.candidate), on="seed", how="semi")
        .sort("seed")
    )
    default_count = 1
    if runs["option_count"].null_count():  # earlier formats list only the options of the first seed's agent
        option_names = reader.read_arrays("agents", candidate.key, reader.manifest.first_seed).get("option_names")
        default_count = 1 if option_names is None else len(json.loads(np.asarray(option_names).tobytes()))
    has_options = pl.col("option_count").fill_null(default_count) > 0
    flags = runs.select(has_options, has_options.and_(pl.col("option_uses").fill_null(1) > 0).alias("used_options"))
    return OptionUse(*(column.to_numpy() for column in flags))
