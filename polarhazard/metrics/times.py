"""Unit times that differ by rounding alone, and unit times as the user wrote them."""

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.history import Schema
from polarhazard.history.schema import DOUBLE_ROUNDING
from polarhazard.metrics.sorting import sorting_order

# A grid up to this long stays in the processor's cache.
_CACHED = 10_000


def slack(schema: Schema, times: Floats) -> Floats:
    """By how much a table's own unit times may differ from these and still be tied.

    ``Schema.slack`` is for times from elsewhere. With it, close single floats would all chain.
    """
    return schema.slack(times, DOUBLE_ROUNDING)


def count_through(schema: Schema, grid: Floats, times: Floats, *, strict: bool = False) -> Integers:
    """How many unit times of the sorted ``grid`` are at or before each of the unit ``times``.

    With ``strict``, only those before it.
    """
    # In order, the searches of a long grid follow the same path through memory.
    order = sorting_order(times) if len(grid) > _CACHED else slice(None)
    counts, times = np.empty(len(times), np.intp), times[order]
    if strict:
        counts[order] = np.searchsorted(grid, times - slack(schema, times), side="left")
    else:
        counts[order] = np.searchsorted(grid, times + slack(schema, times), side="right")
    return counts


def user_times(schema: Schema, times: Floats) -> Floats:
    """Unit times as the user wrote them, if that was with up to 14 digits."""
    restored = schema.window[0] + schema.span * times
    rounded = restored.round(13 - int(np.floor(np.log10(np.abs(schema.window).max()))))
    return np.where(schema.unit_time(rounded) == times, rounded, restored)
