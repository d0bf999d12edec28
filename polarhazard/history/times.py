"""Times of any type as numbers, and when two of them are the same."""

import datetime as dt
from typing import Any, Literal

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import DataError
from polarhazard.history.floats import as_floats
from polarhazard.history.labels import nameless
from polarhazard.history.schema import DOUBLE_ROUNDING, SINGLE_ROUNDING
from polarhazard.history.wording import listed

_DAY = 86_400.0
SECONDS_PER_UNIT = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3_600.0,
    "days": _DAY,
    "weeks": 7 * _DAY,
    "months": 365.25 / 12 * _DAY,
    "years": 365.25 * _DAY,
}
_TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}


def rounding_of(*columns: pl.Series) -> float:
    """The share of their size by which times from these columns may be off."""
    is_single = any(values.dtype in (pl.Float32, pl.Float16) for values in columns)
    return SINGLE_ROUNDING if is_single else DOUBLE_ROUNDING


def as_times(
    values: pl.Series, *, origin: pl.Series | dt.date | float | None = None, unit: str | None = None
) -> Floats:
    """A column of numbers, durations or dates as time since ``origin``, in ``unit``."""
    is_date = values.dtype in (pl.Date, pl.Datetime)
    if not is_date and values.dtype != pl.Duration:
        return _plain_times(values, origin, unit)
    if is_date and origin is None:
        raise DataError(
            f"Column {values.name!r} holds dates. Say what time 0 is with origin=: a column, such "
            "as each row's date of entry or of birth, or one datetime.date."
        )
    if unit is None:
        raise DataError(
            f"Column {values.name!r} is of type {values.dtype}. Say what to count time in with "
            f"unit=: one of {listed(SECONDS_PER_UNIT)}."
        )
    if not is_date and origin is not None:
        raise DataError(f"Column {values.name!r} holds durations already. Leave origin out.")
    elapsed = _since(values, origin) if is_date else nameless(values)
    assert isinstance(elapsed.dtype, pl.Duration)
    ticks_per_unit = _TICKS_PER_SECOND[elapsed.dtype.time_unit] * SECONDS_PER_UNIT[unit]
    return as_floats(elapsed.to_physical()) / ticks_per_unit


def _plain_times(values: pl.Series, origin: Any, unit: str | None) -> Floats:
    if values.dtype == pl.Boolean:
        raise DataError(f"Column {values.name!r} is Boolean, but is given as a time.")
    times = as_floats(values)
    is_dated = isinstance(origin, dt.date) or (
        isinstance(origin, pl.Series) and origin.dtype.is_temporal()
    )
    if (is_dated or unit is not None) and not np.isnan(times).all():
        raise DataError(
            f"Column {values.name!r} holds plain numbers, whose unit is unknown, but unit and a "
            "date as origin are for Date, Datetime and Duration columns. Leave them out to work "
            "in the column's own unit (days, for a spreadsheet's serial dates), or convert it."
        )
    if origin is None or is_dated:
        return times
    with np.errstate(invalid="ignore"):
        return times - (as_floats(origin) if isinstance(origin, pl.Series) else origin)


def _since(values: pl.Series, origin: Any) -> pl.Series:
    is_column = isinstance(origin, pl.Series)
    zero = origin if is_column else pl.Series("origin", [origin])
    if zero.dtype not in (pl.Date, pl.Datetime):
        if np.isnan(as_floats(zero)).all():
            return pl.Series([None] * len(values), dtype=pl.Duration("us"))
        raise DataError(
            f"Column {values.name!r} holds dates, so its origin must too, but {zero.name!r} is "
            f"of type {zero.dtype}."
        )
    zones = [getattr(series.dtype, "time_zone", None) for series in (values, zero)]
    if (
        is_column
        and values.dtype == zero.dtype.base_type() == pl.Datetime
        and zones.count(None) == 1
    ):
        raise DataError(
            f"Only one of the columns {values.name!r} and {zero.name!r} has a time zone. Give the "
            "other its own with .dt.replace_time_zone(...)."
        )
    zone = zones[0] or zones[1]
    is_fine = all(getattr(series.dtype, "time_unit", None) == "ns" for series in (values, zero))
    ticks: Literal["ns", "us"] = "ns" if is_fine else "us"
    return _instants(values, zone, ticks) - _instants(zero, zone, ticks)


def _instants(values: pl.Series, zone: str | None, ticks: Literal["ns", "us"]) -> pl.Series:
    """Datetimes in UTC. Those with no zone of their own are read on the clocks of ``zone``."""
    own_zone = getattr(values.dtype, "time_zone", None)
    values = nameless(values).cast(pl.Datetime(ticks, own_zone))
    if own_zone is None:
        clock, values = values, _on_clocks(values, zone)
        if values.null_count() > clock.null_count():
            # Summer time skipped this hour. In some zones it is the first of a day.
            values = values.fill_null(_on_clocks(clock.dt.offset_by("1h"), zone))
    return values.dt.convert_time_zone("UTC")


def _on_clocks(values: pl.Series, zone: str | None) -> pl.Series:
    return values.dt.replace_time_zone(zone or "UTC", ambiguous="earliest", non_existent="null")
