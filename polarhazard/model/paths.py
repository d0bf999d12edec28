"""Survival along a path of covariates, given as start-stop rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polarhazard.arrays import Booleans, Floats
from polarhazard.errors import DataError
from polarhazard.history.frames import collected
from polarhazard.history.keys import as_text, keys_of
from polarhazard.history.labels import is_missing, is_text
from polarhazard.history.schema import Schema
from polarhazard.history.times import rounding_of
from polarhazard.model import arguments
from polarhazard.model.groups import GroupSums
from polarhazard.model.predictions import check_result_size
from polarhazard.model.query import Query, select
from polarhazard.model.substitutions import Substitutions


def survival_along(
    query: Query, path: pl.DataFrame | pl.LazyFrame, start: str, stop: str, id: str | None
) -> pl.DataFrame:
    """The product, over a path's rows, of the survival through each up to the time asked."""
    times, id_names = query.shared_times(), [] if id is None else [id]
    frame = collected(select(path, [*query.columns, start, stop, *id_names]))
    if frame.is_empty():
        raise DataError("The path has no rows.")
    check_result_size(frame.height * times.size, "Ask for fewer times, or fewer paths at once.")
    ids = [_path_ids(arguments.key_column(frame, name)) for name in id_names]
    starts, stops = (arguments.time_column(frame[name], query.schema) for name in (start, stop))
    rounding = rounding_of(frame[start], frame[stop])
    # Numbers are quicker to group than text.
    paths = ids[0].alias("").rank("dense").to_numpy() if ids else np.zeros(frame.height)
    is_last = _check_rows(starts, stops, ids, paths, query.schema, rounding)[:, None]

    inputs = query.read(frame)
    substitutions = Substitutions.from_inputs(query, inputs)
    # Each path has one answer for each time, however many rows it has.
    outside_count = substitutions.outside_window_count * int(is_last.sum()) // frame.height
    replace(substitutions, outside_window_count=outside_count).report(query)
    latest = partial(_latest, schema=query.schema, rounding=max(rounding, *inputs.roundings))
    begins = np.maximum(inputs.given, starts[:, None])
    held = is_last & query.extrapolate
    null = np.logical_or(*query.outside(inputs))
    null = null | (is_last & ~held & (times > latest(stops[:, None])))
    if inputs.unknown_level.any():
        # Only the times that need some of such a row lack an answer.
        ends = np.where(held, times, np.minimum(times, stops[:, None]))
        null |= inputs.unknown_level[:, None] & (ends > latest(begins))
    to_times = replace(inputs, given=begins, unknown_level=np.zeros(len(inputs), bool))
    to_stops = replace(to_times, times=stops[:, None])
    # A row may reach outside the window where the times asked for do not.
    anywhere = replace(query, extrapolate=True)

    def sum_batch(rows: slice) -> GroupSums:
        floor = np.where(held[rows, None], 0.0, anywhere.evaluate(to_stops[rows]))
        survival = np.maximum(anywhere.evaluate(to_times[rows]), floor)
        with np.errstate(divide="ignore"):
            logs = np.where(null[rows, :, None], np.nan, np.log(survival))
        return GroupSums.of([pl.Series(paths[rows])] if ids else [], logs.swapaxes(0, 1))

    total = GroupSums.merge(query.map_batches(sum_batch, frame.height))
    keys = [key[np.unique(paths, return_index=True)[1]] for key in ids]
    return query.table(keys, np.exp(total.sums).swapaxes(0, 1), times)


def _latest(times: Floats, schema: Schema, rounding: float) -> Floats:
    """The latest times that differ from these by rounding alone."""
    slack = schema.slack(schema.unit_time(times), rounding)
    return times + schema.span * slack


def _path_ids(ids: pl.Series) -> pl.Series:
    """The ids, with those that a history takes as one spelt as the first of them."""
    if missing := int(is_missing(ids).sum()):
        raise DataError(f"Column {ids.name!r} has {missing:,} missing id(s). Fill them in.")
    if not is_text(ids.dtype) or as_text(ids.alias("")).equals(ids.cast(pl.String)):
        return ids
    _, firsts, paths = np.unique(keys_of(ids.alias("")), return_index=True, return_inverse=True)
    return ids[firsts[paths]]


def _check_rows(
    starts: Floats,
    stops: Floats,
    ids: list[pl.Series],
    paths: NDArray[Any],
    schema: Schema,
    rounding: float,
) -> Booleans:
    """Refuse rows that are reversed or overlap, and tell which is the last of each path."""
    latest_starts, latest_stops = (_latest(each, schema, rounding) for each in (starts, stops))
    if (bad := ~(starts <= latest_stops)).any():
        raise DataError(
            f"{bad.sum():,} row(s) of the path have a missing time or stop before they start, such "
            f"as ({starts[bad][0]:g}, {stops[bad][0]:g}]. Correct these times."
        )
    order = np.lexsort((stops, starts, paths))
    earlier, later = order[:-1], order[1:]
    continues = paths[earlier] == paths[later]
    if (overlaps := later[continues & (latest_starts[later] < stops[earlier])]).size:
        row = int(overlaps[0])
        where = f" of id {ids[0][row]!r}" if ids else ""
        fix = "Correct the times." if ids else "If the table holds several paths, pass id."
        raise DataError(
            f"{overlaps.size:,} row(s) of the path overlap an earlier one, such as "
            f"({starts[row]:g}, {stops[row]:g}]{where}. {fix}"
        )
    is_last = np.ones(len(starts), bool)
    is_last[earlier[continues]] = False
    return is_last
