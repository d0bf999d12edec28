"""Reading the frames that are drawn: their values, bands and lines."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from polarhazard.arrays import Floats
from polarhazard.errors import DataError, LimitError, OptionError
from polarhazard.history import column, require_columns
from polarhazard.history.frames import collected
from polarhazard.model import Model

_ERRORS = ("lower", "upper", "std_error")
_MOST_LINES = 1000


def checked(frame: Any, names: Sequence[str] = ()) -> pl.DataFrame:
    """The frame in memory, if it has some rows and these columns."""
    if isinstance(frame, Model):
        raise OptionError("Expected a frame, such as model.survival(new, times), not the model.")
    table = collected(frame)
    require_columns(table.columns, names)
    if table.is_empty():
        raise DataError("The frame has no rows to draw.")
    return table


def value_column(frame: pl.DataFrame) -> str:
    """The answer's own column: the last, but for its errors."""
    name = [name for name in frame.columns if name not in _ERRORS][-1]
    if name == "time" or not frame[name].dtype.is_float():
        raise DataError(f"The frame's last column, {name!r}, must hold the values to draw.")
    return name


def line_keys(frame: pl.DataFrame, *drawn: str) -> list[str]:
    keys = [name for name in frame.columns if name not in (*drawn, *_ERRORS)]
    if "row" in keys:
        # Kept columns name the lines better than row numbers do, if they tell them apart.
        others = [name for name in keys if name != "row"]
        if frame.select(map(column, [*others, drawn[0]])).n_unique() == frame.height:
            return others
    return keys


def lines_of(frame: pl.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each combination of the keys, as a label and its rows."""
    if not keys:
        yield "", frame
        return
    numbered = [column(name).alias(f"key {at}") for at, name in enumerate(keys)]
    if (count := frame.select(numbered).n_unique()) > _MOST_LINES:
        raise LimitError(
            f"The frame has {count:,} curves, and the limit is {_MOST_LINES:,}. Draw a sample, "
            "or model.average(...)."
        )
    for values, rows in frame.group_by(numbered, maintain_order=True):
        named = dict(zip(keys, map(spelt, values), strict=True))
        parts = [f"{named.pop('from')} → {named.pop('to')}"] if {"from", "to"} <= set(keys) else []
        parts += [named.pop("state")] if "state" in named else []
        yield ", ".join([*(f"{name} = {text}" for name, text in named.items()), *parts]), rows


def band_of(frame: pl.DataFrame, value: str) -> Floats | None:
    if "lower" in frame and "upper" in frame:
        return frame.select("lower", "upper").to_numpy().T
    if "std_error" in frame:
        reach = np.outer(ndtri([0.025, 0.975]), frame["std_error"].to_numpy())
        return np.maximum(frame[value].to_numpy() + reach, 0)
    return None


def occupation(frame: pl.DataFrame) -> tuple[Floats, dict[str, Floats]]:
    frame = checked(frame, ["time", "state", "probability"]).sort("time", maintain_order=True)
    frame = checked(frame.drop_nulls("probability"))
    if frame.n_unique(["time", "state"]) < frame.height:
        raise DataError(
            "The frame has several rows or groups. Filter it to one, take model.average(...), or "
            "draw lines with ph.plot.curves."
        )
    shares = {state: rows["probability"].to_numpy() for state, rows in lines_of(frame, ["state"])}
    return frame["time"].unique(maintain_order=True).to_numpy(), shares


def spelt(value: Any) -> str:
    return "missing" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
