"""Checks on the arguments of a question, and their conversion to arrays."""

import sys
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.history.covariates import check_finite
from polarhazard.history.schema import DOUBLE_ROUNDING, Schema
from polarhazard.history.times import as_times, rounding_of

type Table = Any
type Time = float | timedelta | str
type TimeList = float | timedelta | Sequence[float] | Sequence[timedelta] | Floats | pl.Series
type Times = TimeList | str
type Names = str | Sequence[str]

_TEMPORAL = (timedelta, date, np.timedelta64, np.datetime64)


def as_series(values: Any, name: str) -> pl.Series:
    """One value, or any flat collection of them, as a column."""
    if isinstance(values, pl.Expr):
        raise OptionError(f"{name} cannot be an expression. For a column, give its name as text.")
    try:
        if not isinstance(values, pl.Series):
            array = np.atleast_1d(values)
            if array.dtype.kind in "Om":
                _check_not_mixed(values if isinstance(values, list | tuple) else array, name)
            if array.dtype == np.longdouble:
                array = array.astype(float)
            if array.dtype.kind == "m":
                array = array.astype(np.promote_types(array.dtype, "timedelta64[ms]"))
            values = pl.Series(array.tolist() if array.dtype == object else array, strict=False)
    except OptionError:
        raise
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise OptionError(f"{name} must be a value or a flat list; got {values!r}.") from error
    if values.is_empty() or values.dtype.is_nested() or values.dtype == pl.Object:
        raise OptionError(f"{name} must be a value or a flat list of at least one value.")
    return values.alias(name)


def convert_intervals(values: Any) -> pl.Series | None:
    """Values among which are pandas intervals, as a column of labels. None if there are none."""
    pandas = sys.modules.get("pandas")
    cells = values if isinstance(values, Collection) and np.iterable(values) else [values]
    if not pandas or not any(isinstance(cell, pandas.Interval) for cell in cells):
        return None
    return pl.Series([None if pandas.isna(cell) is True else str(cell) for cell in cells])


def time_list(times: TimeList, schema: Schema, argument: str = "times") -> Floats:
    """Times that all rows share, in the user's unit."""
    series = as_series(times, argument)
    if problem := _type_problem(series.dtype, schema):
        raise OptionError(f"{argument} {problem}")
    values = _numbers(series, schema)
    if not np.isfinite(values).all():
        raise OptionError(f"{argument} must be finite; got {values[~np.isfinite(values)][0]}.")
    return values


def one_time(time: Time | None, schema: Schema, argument: str) -> float | str:
    """A column's name or a number; by default the window's start."""
    if time is None or isinstance(time, str):
        return schema.window[0] if time is None else time
    values = time_list(time, schema, argument)
    if len(values) > 1:
        raise OptionError(f"{argument} must be one time or a column's name; got {time!r}.")
    return float(values[0])


def rounding(times: Times | None) -> float:
    """The share of their size by which times in an argument may be off. Columns have their own."""
    if isinstance(times, str) or np.asarray(times).itemsize >= 8:
        return DOUBLE_ROUNDING
    return rounding_of(as_series(times, "times"))


def time_column(column: pl.Series, schema: Schema) -> Floats:
    """Each row's own time, in the user's unit; NaN where it is missing."""
    if problem := _type_problem(column.dtype, schema):
        raise DataError(f"Column {column.name!r} {problem}")
    values = _numbers(column, schema)
    check_finite(column.name, values)
    return values


def probability_list(probabilities: float | Sequence[float]) -> Floats:
    series = as_series(probabilities, "probabilities")
    if series.dtype.is_numeric():
        values = series.cast(pl.Float64).to_numpy()
        if ((values > 0) & (values < 1)).all():
            return values
    raise OptionError(f"probabilities must lie strictly between 0 and 1; got {probabilities!r}.")


def name_list(names: Names | None, argument: str) -> tuple[str, ...]:
    listed: Any = () if names is None else names
    result = (listed,) if isinstance(listed, str) or not np.iterable(listed) else tuple(listed)
    if not all(isinstance(name, str) for name in result):
        raise OptionError(f"{argument} must be a column's name or a list of names; got {names!r}.")
    return tuple(dict.fromkeys(result))


def key_column(frame: pl.DataFrame, name: str) -> pl.Series:
    """A column whose values are to be sorted or written to a file."""
    values = frame.get_column(name)
    if values.dtype == pl.Object:
        raise DataError(
            f"Column {name!r} holds Python objects. Make text of them, with "
            f"table.with_columns(pl.Series({name!r}, map(str, table[{name!r}])))."
        )
    return values


def _check_not_mixed(values: Iterable[Any], name: str) -> None:
    """Beside a number, Polars reads a duration as microseconds, and NumPy guesses a unit."""
    kinds = set(map(type, values)) - {type(None)}
    temporal = {kind for kind in kinds if issubclass(kind, _TEMPORAL)}
    if temporal and temporal != kinds:
        raise OptionError(
            f"{name} mixes durations or dates with other values. Give numbers only, or durations "
            "only."
        )


def _type_problem(dtype: pl.DataType, schema: Schema) -> str | None:
    if dtype.is_numeric() or dtype == pl.Null or (dtype == pl.Duration and schema.unit):
        return None
    if dtype == pl.Duration:
        return "holds durations, but the model's times have no unit. Give numbers."
    wanted = (
        f"numbers of {schema.unit} since the origin, or durations" if schema.unit else "numbers"
    )
    return f"holds {dtype} values. Give {wanted}."


def _numbers(series: pl.Series, schema: Schema) -> Floats:
    return as_times(series, unit=schema.unit if series.dtype == pl.Duration else None)
