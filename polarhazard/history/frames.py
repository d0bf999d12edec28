"""Tables of any library as Polars frames, and their columns by name."""

import datetime as dt
import difflib
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import polars as pl

from polarhazard.errors import DataError, OptionError
from polarhazard.execution import is_dask_frame, partitions
from polarhazard.history.categories import convert_arrow_table, convert_pandas_category, merge_enums
from polarhazard.history.files import ParquetTable
from polarhazard.history.lazy import lazy_frame
from polarhazard.history.wording import listed

_CONVERSION_ERRORS = (
    TypeError,
    ValueError,
    OverflowError,
    NotImplementedError,
    pl.exceptions.PolarsError,
)


def as_frame(data: Any) -> pl.DataFrame | pl.LazyFrame:
    """A Polars, pandas or Arrow table as a Polars frame; Parquet or Dask as a lazy one."""
    if isinstance(data, pl.DataFrame):
        return data
    if isinstance(data, pl.LazyFrame):
        with opening():
            data.collect_schema()
        return data
    if is_path(data):
        with reading():
            return ParquetTable.open(data).scan()
    if is_dask_frame(data):
        return _from_dask(data)
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return _from_pandas(data)
    if pandas and isinstance(data, pandas.Series):
        return _from_pandas_row(data)
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return _from_arrow(data)
        except _CONVERSION_ERRORS as error:
            raise _not_a_table(data, f" that cannot be converted ({error})") from error
    raise _not_a_table(data)


def collected(data: Any) -> pl.DataFrame:
    """Any table that ``as_frame`` takes, in memory."""
    frame = as_frame(data)
    with opening():
        return frame if isinstance(frame, pl.DataFrame) else frame.collect()


def is_path(data: Any) -> bool:
    """Whether ``data`` is a path or a list of paths."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def is_pandas_row(data: Any) -> bool:
    """Whether ``data`` is a pandas Series that is indexed by names, as ``table.iloc[0]`` is."""
    pandas = sys.modules.get("pandas")
    is_series = pandas is not None and isinstance(data, pandas.Series)
    return is_series and any(isinstance(name, str) for name in data.index)


def column(name: str) -> pl.Expr:
    """The column with exactly this name. ``pl.col`` would read ``*`` and ``^a.*$`` as patterns."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def require_columns(found: Sequence[str], wanted: Iterable[str]) -> None:
    """Raise a ``DataError`` that suggests a cause, unless every wanted column is there."""
    present = set(found)
    for name in wanted:
        if not isinstance(name, str):
            raise OptionError(
                f"Expected a column's name, not a value of type {type(name).__name__}. Add the "
                "values to the table with with_columns, and give their name."
            )
        if name not in present:
            raise DataError(
                f"The table has no column {name!r}. Its columns are {listed(found, 40)}."
                + _why_missing(name, found)
            )


@contextmanager
def reading() -> Iterator[None]:
    """Turn Polars' complaints about a source into a ``DataError``."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise DataError(
            f"The table cannot be read: {error}\nA path must lead to Parquet files that have the "
            "same columns, and have not changed since they were opened. Read other formats "
            "first, with pl.read_csv for instance."
        ) from error


@contextmanager
def opening() -> Iterator[None]:
    """``reading`` in the caller's process, where a missing file is no fault of a worker's."""
    try:
        with reading():
            yield
    except OSError as error:
        raise DataError(f"The table cannot be read: {error}. Check the path.") from error


def _not_a_table(data: Any, detail: str = "") -> DataError:
    return DataError(
        "Expected a Polars, pandas or Arrow table, or a path to Parquet, but got a value of type "
        f"{type(data).__name__}{detail}. Make a table of it with pl.DataFrame(...)."
    )


def _why_missing(name: str, found: Sequence[str]) -> str:
    if any(re.search("\r[^\n]", other) for other in found):
        return " Lines end in a carriage return alone: read the file with eol_char='\\r'."
    for separator in ";\t|,":
        if any(
            name in (part.strip(' "') for part in c.split(separator))
            for c in found
            if separator in c
        ):
            return (
                f" The fields were not split: read the file with separator={separator!r} "
                f"(pandas: sep={separator!r})."
            )
    folded = {other.strip().casefold(): other for other in found}
    if near := difflib.get_close_matches(name.strip().casefold(), folded, n=1):
        return f" Did you mean {folded[near[0]]!r}?"
    if len(found) == 1 or any(
        c.lower().lstrip("_").startswith(("unnamed", "duplicated")) for c in found
    ):
        return (
            " If n lines stand above the header, pass over them: skip_rows=n in pl.read_csv, "
            "read_options={'header_row': n} in pl.read_excel, skiprows=n in pandas. If the table "
            "is on another sheet, give sheet_name."
        )
    return ""


def _from_dask(frame: Any) -> pl.LazyFrame:
    """A source that computes one partition at a time, as it is read."""
    parts = partitions(frame)
    schema = _from_pandas(parts[0].compute()).schema
    # Partitions may have their own categories, also where Dask's metadata calls them known.
    if ordered := [name for name, dtype in schema.items() if isinstance(dtype, pl.Enum)]:
        narrow = frame[[name for name in frame.columns if str(name) in ordered]]
        schemas = [_from_pandas(part.compute()).schema for part in partitions(narrow)]
        schema.update({name: merge_enums(each[name] for each in schemas) for name in ordered})

    def frames(_: int | None) -> Iterator[pl.DataFrame]:
        for part in parts:
            rows = _from_pandas(part.compute())
            rows = rows.with_columns(column(name).cast(schema[name]) for name in ordered)
            if rows.schema != schema:
                name = next(name for name in schema if rows.schema.get(name) != schema[name])
                raise DataError(
                    f"Column {name!r} is {schema[name]} in one partition and "
                    f"{rows.schema.get(name)} in another. Give it one type with astype."
                )
            yield rows

    return lazy_frame(frames, schema, "dask")


def _from_arrow(data: Any) -> pl.DataFrame:
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(
        data, pyarrow.Table | pyarrow.RecordBatch | pyarrow.RecordBatchReader
    ):
        return convert_arrow_table(pyarrow.table(data))
    return pl.DataFrame(data)


def _from_pandas_row(row: Any) -> pl.DataFrame:
    if not is_pandas_row(row):
        raise DataError(
            "A pandas Series is read as one row, so its index must hold the names of the columns. "
            "If it is a column, pass series.to_frame()."
        )
    cells = row.astype(object).where(row.notna(), None).to_numpy()
    frame = sys.modules["pandas"].DataFrame(cells[None], columns=row.index, dtype=object)
    return _from_pandas(frame.infer_objects())


def _from_pandas(frame: Any) -> pl.DataFrame:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [str(name) for name in frame.columns]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise DataError(f"The table has several columns named {listed(repeated)}. Rename them.")
    return pl.DataFrame(
        {
            name: _from_pandas_column(values)
            for name, (_, values) in zip(names, frame.items(), strict=True)
        }
    )


def _from_pandas_column(values: Any) -> pl.Series:
    pandas = sys.modules["pandas"]
    if isinstance(values.dtype, pandas.IntervalDtype):
        values = values.astype("category")
    if values.dtype == "category":
        return convert_pandas_category(values)
    # Arrow has none of these types.
    if isinstance(values.dtype, pandas.SparseDtype):
        values = pandas.Series(np.asarray(values))
    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder())
    if values.dtype == np.longdouble:
        values = values.astype(float)
    with suppress(*_CONVERSION_ERRORS):
        series = pl.Series(values)
        if values.dtype != object or not series.dtype.is_temporal():
            return series
        # Among dates, Arrow reads a number as a time since 1970, and cuts off a time of day.
        kinds = set(map(type, values.dropna()))
        if len(kinds) == 1:
            return series
        if all(issubclass(kind, dt.date) for kind in kinds):
            return pl.Series(pandas.to_datetime(values))
    # Values of mixed types. As text, they meet the checks that name the odd one.
    return pl.Series(values.astype("string"))
