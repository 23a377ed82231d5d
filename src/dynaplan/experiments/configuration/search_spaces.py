"""The `sweep` and `vary` tables of an agent, and their Cartesian products."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from dynaplan.core.errors import InputError
from dynaplan.settings.base import normalize_key
from dynaplan.settings.experiment import Experiment

MAX_CANDIDATE_COUNT, MAX_RUN_COUNT = 100_000, 10_000_000

ParameterGrid = dict[str, list[Any]]
"""The list of values of each setting, by dotted name."""


class SearchSpace(NamedTuple):
    sweep: ParameterGrid
    """Settings that are tuned. Only the best combination is reported."""
    vary: ParameterGrid
    """Settings for which every combination is reported."""


def read_search_space(table: Mapping[str, Any], key_path: str) -> SearchSpace:
    """Return the `sweep` and `vary` grids of an agent's `table`. `key_path` names the table in error messages."""
    normalized_table = {normalize_key(key): value for key, value in table.items()}
    sweep = dict(_read_grid(normalized_table.get("sweep", {}), f"{key_path}.sweep"))
    vary = dict(_read_grid(normalized_table.get("vary", {}), f"{key_path}.vary"))
    for name in [*sweep, *vary]:
        if (name in sweep and name in vary) or name in table:
            raise InputError(f"{key_path}.{name} is given twice. Set it, sweep it or vary it, but only one of these.")
    return SearchSpace(sweep, vary)


def iterate_combinations(grid: ParameterGrid) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*grid.values()):
        yield dict(zip(grid, values, strict=True))


def check_experiment_size(search_spaces: Iterable[SearchSpace], experiment: Experiment) -> None:
    """Raise an InputError if `MAX_CANDIDATE_COUNT` or `MAX_RUN_COUNT` is exceeded, without enumerating a grid."""
    candidate_count, run_count = 0, 0
    for search_space in search_spaces:
        swept_count = math.prod(map(len, search_space.sweep.values()))
        varied_count = math.prod(map(len, search_space.vary.values()))
        tuning_run_count = swept_count * (experiment.tuning_seeds or experiment.seeds) if swept_count > 1 else 0
        candidate_count += varied_count * swept_count
        run_count += varied_count * (tuning_run_count + experiment.seeds)
    if candidate_count > MAX_CANDIDATE_COUNT or run_count > MAX_RUN_COUNT:
        raise InputError(
            f"sweeps and seeds come to {candidate_count:,} settings and {run_count:,} runs. The limits are "
            f"{MAX_CANDIDATE_COUNT:,} and {MAX_RUN_COUNT:,}. Use fewer."
        )


def make_cache_key(value: Any) -> str:
    """Return a string that is equal for equal nested settings. Other objects contribute only their `id`."""
    if isinstance(value, Mapping):
        return str({key: make_cache_key(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return str([make_cache_key(item) for item in value])
    return repr(value) if isinstance(value, str | int | float) else f"#{id(value)}"


def _read_grid(table: Any, key_path: str, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the dotted name and the distinct values of each setting in the nested `table`."""
    if not isinstance(table, Mapping):
        raise InputError(f"{key_path} must name settings, as in {key_path.rpartition('.')[2]}.step_size = [0.1, 0.5].")
    for name, values in table.items():
        if isinstance(values, Mapping):
            yield from _read_grid(values, key_path, f"{prefix}{name}.")
            continue
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple | range) or not len(values):
            raise InputError(
                f"{key_path}.{prefix}{name} is empty or not a list: got {values!r}. Give its values, as in [0.1, 0.5]."
            )
        distinct_values = {make_cache_key(value): value for value in values}
        yield prefix + name, list(distinct_values.values())
