"""Readers of tabular sources, through polars: CSV, Parquet, Arrow and Minari's directories of those."""

import csv
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import polars as pl

from dynaplan.core.arrays import Array
from dynaplan.core.errors import InputError
from dynaplan.worlds.datasets.columns import ACTION_NAMES, OBSERVATION_NAMES, ColumnSet, normalize_column_name

SEPARATORS = ",;\t|"
MAX_PREAMBLE_LINES = 50
_TEXT_VALUES = {"true": "1", "false": "0", "yes": "1", "no": "0"} | dict.fromkeys(["", "na", "n/a", "null"], "nan")


def read_text_columns(path: Path) -> ColumnSet:
    """Return the columns of a CSV file. Lines above the header, blank lines and empty columns are skipped."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    if not text.strip():
        raise InputError(f"{path.name} is empty.")
    header_index, separator, names = _find_header(text)
    try:
        frame = pl.read_csv(
            text.encode(),
            has_header=False,
            skip_lines=header_index + 1,
            separator=separator,
            schema={str(index): pl.String for index in range(len(names))},
            raise_if_empty=False,
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{path.name} is not a table of {len(names)} columns separated by {separator!r}: {_get_first_line(error)}"
        ) from None
    frame = frame.select(pl.all().str.strip_chars().fill_null(""))
    is_filled = frame.select(pl.any_horizontal(pl.all() != "")).to_series()
    series = {name.strip(): column.filter(is_filled) for name, column in zip(names, frame, strict=True) if name.strip()}
    for name in series:
        if [other.strip() for other in names].count(name) > 1:
            raise InputError(f"{path.name}: the column '{name}' occurs twice. Remove or rename one.")
    line_numbers = is_filled.arg_true().to_numpy() + header_index + 2
    has_decimal_point = any(column.str.contains(r"^[-+]?\d*\.\d+$").any() for column in series.values())
    parse_column = functools.partial(_parse_text, has_decimal_comma=separator != "," and not has_decimal_point)
    return ColumnSet(path.name, _SeriesArrays(series, parse_column), line_numbers)


def read_binary_columns(path: Path) -> ColumnSet:
    return ColumnSet(path.name, _SeriesArrays(_flatten_structs(_read_frame(path)), _convert_series))


def read_minari_columns(directory: Path) -> ColumnSet:
    """Return the columns of the Minari dataset in `directory`, with a row for each observation.

    Only the tables are read. The metadata, from which Minari would import an environment, is not.
    """
    data_directory = directory / "data" if (directory / "data").is_dir() else directory
    name = data_directory.parent.name if data_directory.name == "data" else directory.name
    if (data_directory / "main_data.hdf5").exists():
        raise InputError(
            f"{name} is a Minari dataset in the HDF5 format, and only the formats 'arrow' and 'parquet' are read. "
            "Create it with data_format='arrow', or save its arrays with numpy.savez."
        )
    paths = sorted(
        (path for path in data_directory.glob("*/part-*.*") if path.parent.name.isdecimal()),
        key=lambda path: (int(path.parent.name), len(path.name), path.name),
    )
    if not paths:
        raise InputError(f"{directory} is a directory, but not a Minari dataset: it has no data/0/part-0.arrow.")
    names = ["observations", "actions", "rewards", "terminations", "truncations"]
    frames = [_read_frame(path, names).with_columns(episode=int(path.parent.name)) for path in paths]
    frame = pl.concat(frames, how="vertical_relaxed")
    return ColumnSet(name, _SeriesArrays(_flatten_structs(frame), _convert_series))


class _SeriesArrays(Mapping[str, Array]):
    """Polars columns, each converted to an array when it is requested."""

    def __init__(self, series: dict[str, pl.Series], convert: Callable[[pl.Series], Array]) -> None:
        self._series, self._convert = series, convert

    def __getitem__(self, key: str) -> Array:
        return self._convert(self._series[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._series)

    def __len__(self) -> int:
        return len(self._series)


def _find_header(text: str) -> tuple[int, str, list[str]]:
    """Return the index, separator and cells of the line that names the most observation and action columns."""
    lines = text.split("\n", MAX_PREAMBLE_LINES)[:MAX_PREAMBLE_LINES]
    candidates = [
        (index, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for index, line in enumerate(lines)
        for separator in SEPARATORS
    ]

    def count_known_columns(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        first_words = [normalize_column_name(cell).partition("_")[0] for cell in candidate[2]]
        return sum(word in (*ACTION_NAMES, *OBSERVATION_NAMES) for word in first_words), len(first_words)

    return max(candidates, key=count_known_columns)


def _parse_text(text: pl.Series, has_decimal_comma: bool) -> Array:
    """Return the numbers in `text`, or its strings if it has other values. A cell may hold a list, as "[1, 2]"."""
    numbers = text.cast(pl.Float64, strict=False)
    if not numbers.null_count():
        return numbers.to_numpy()
    text = text.str.to_lowercase().replace(_TEXT_VALUES).str.replace_all("−", "-", literal=True)
    if text.str.contains(r"^(\[.*\]|\(.*,.*\)|nan)$").all() and not (text == "nan").all():
        components = text.str.extract_all(r"[^\s,;\[\]()]+").list.eval(pl.element().cast(pl.Float64, strict=False))
        return _convert_series(components.scatter((text == "nan").arg_true(), None))
    if has_decimal_comma:
        text = text.str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    return (text if numbers.null_count() else numbers).to_numpy()


def _read_frame(path: Path, names: list[str] | None = None) -> pl.DataFrame:
    try:
        with path.open("rb") as file:  # so that polars does not interpret the path as a pattern or a URL
            is_arrow = path.suffix.lower() in (".arrow", ".feather")
            return pl.read_ipc(file, columns=names) if is_arrow else pl.read_parquet(file, columns=names)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} cannot be read: {_get_first_line(error)}") from None


def _flatten_structs(frame: pl.DataFrame, prefix: str = "") -> dict[str, pl.Series]:
    """Return the columns of `frame`, with the fields of a struct named "outer/inner"."""
    series: dict[str, pl.Series] = {}
    for column in frame:
        name = prefix + column.name
        series |= _flatten_structs(column.struct.unnest(), f"{name}/") if column.dtype == pl.Struct else {name: column}
    return series


def _convert_series(series: pl.Series) -> Array:
    """Return `series` as an array, with NaN for null. Lists of equal length become a second axis."""
    if isinstance(series.dtype, pl.List) and (lengths := series.list.len().drop_nulls().unique()).len() == 1:
        series = series.list.to_array(lengths[0])
    if series.dtype == pl.Boolean and series.null_count():
        series = series.cast(pl.Float32)
    return series.to_numpy()


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
