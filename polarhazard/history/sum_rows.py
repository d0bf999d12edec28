"""Finding a spreadsheet's row of totals at the head or the foot of a table."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import DataError
from polarhazard.history.floats import as_floats
from polarhazard.history.labels import is_missing, is_text, nameless
from polarhazard.history.roles import Roles
from polarhazard.history.sources import Part

# Among fewer times, one may be the sum of the others by chance.
_SUMMED_ROWS = 10
# Spreadsheets add the full values, and save the rounded ones.
_SUM_ROUNDING = 1e-4


class TimeSum(NamedTuple):
    """The number, the sum and the greatest of a column's positive times, as they are stored."""

    rows: int
    total: float
    longest: float

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        times = _positive(column)
        with np.errstate(over="ignore"):
            return cls(
                int(np.count_nonzero(times)), float(times.sum()), times.max(initial=0).item()
            )

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        rows, totals, longest = zip(*parts, strict=True)
        return cls(sum(rows), sum(totals), max(longest))

    @property
    def has_own_sum(self) -> bool:
        """Whether the greatest time is the sum of the others."""
        rest = self.total - self.longest
        return self.rows > _SUMMED_ROWS and _is_sum(self.longest, rest)


class _Others(NamedTuple):
    """A column without one of its cells. The range and the sum are those of numbers."""

    same: int
    different: int
    missing: int
    low: float
    high: float
    total: float

    @classmethod
    def of(cls, column: pl.Series, cell: str | float | None) -> Self:
        values = _comparable(column).drop_nulls()
        is_alike = cell is not None and is_text(values.dtype) == isinstance(cell, str)
        same = int((values == cell).sum()) if is_alike else 0
        numbers = np.empty(0) if is_text(values.dtype) else values.to_numpy()
        low, high = float(numbers.min(initial=np.inf)), float(numbers.max(initial=-np.inf))
        total = float(values.sum()) if len(numbers) else 0.0
        return cls(same, len(values) - same, len(column) - len(values), low, high, total)

    @classmethod
    def combine(cls, parts: Iterable[Self]) -> Self:
        same, different, missing, low, high, total = zip(*parts, strict=True)
        return cls(sum(same), sum(different), sum(missing), min(low), max(high), sum(total))


def check_no_totals(parts: Sequence[Part], roles: Roles, times: TimeSum) -> None:
    """Refuse a first or last time that is the sum of the others, unless its row looks ordinary.

    The table is read only if there is such a sum, which is rare.
    """
    if not times.has_own_sum or (found := _long_end(parts, roles, times.longest)) is None:
        return
    position, row = found
    names = [roles.event, *roles.covariates]
    cells = [_comparable(row.get_column(name)).item() for name in names]
    by_part = [
        [_Others.of(frame.get_column(name), cell) for name, cell in zip(names, cells, strict=True)]
        for frame in _without_row(parts, names, position)
    ]
    others = map(_Others.combine, zip(*by_part, strict=True))
    if not _is_individual(*zip(cells, others, strict=True)):
        raise DataError(
            f"Row {position} looks like a row of totals: in column {roles.stop!r}, its "
            f"{row.get_column(roles.stop).item()} is the sum of all the other rows. Remove it; if "
            "it is an individual's, move it to the middle of the table."
        )


def _long_end(
    parts: Sequence[Part], roles: Roles, longest: float
) -> tuple[int, pl.DataFrame] | None:
    """The first or last row with a time, and its position, if no other time is half as long."""
    first = last = -1
    long_rows, offset = [], 0
    for part in parts:
        frame = part.read(roles.columns)
        times = _positive(frame.get_column(roles.stop))
        if len(timed := offset + np.flatnonzero(times)):
            first, last = (int(timed[0]) if first < 0 else first), int(timed[-1])
        is_long = times >= longest / 2
        long_rows += [(offset + at, frame[[at]]) for at in np.flatnonzero(is_long).tolist()]
        offset += frame.height
    return long_rows[0] if len(long_rows) == 1 and long_rows[0][0] in (first, last) else None


def _without_row(parts: Sequence[Part], names: Sequence[str], row: int) -> Iterator[pl.DataFrame]:
    for part in parts:
        frame = part.read(names)
        yield pl.concat([frame[:row], frame[row + 1 :]]) if 0 <= row < frame.height else frame
        row -= frame.height


def _is_individual(event: tuple[Any, _Others], *covariates: tuple[Any, _Others]) -> bool:
    """Whether no cell is one that a row of totals would have, and some cell speaks against one."""
    value, others = event
    if not (others.same or value in (0, 1) or (value is None and others.missing)):
        return False
    if any(_stands_out(*covariate) for covariate in covariates):
        return False
    # Spreadsheets sum Booleans to 0, and a column that never varies tells nothing.
    is_telling = bool(value and value != others.total and others.different + others.missing)
    return is_telling or any(cell is not None for cell, _ in covariates)


def _stands_out(cell: str | float | None, others: _Others) -> bool:
    """Whether a covariate is its column's only blank, a label of its own, a sum or far out."""
    if not isinstance(cell, float):
        return not (others.missing if cell is None else others.same)
    beyond = max(others.low - cell, cell - others.high)
    return beyond > 0 and (_is_sum(cell, others.total) or beyond > others.high - others.low)


def _is_sum(value: float, total: float) -> bool:
    return math.isclose(value, total, rel_tol=_SUM_ROUNDING)


def _comparable(column: pl.Series) -> pl.Series:
    """Text or floats, with null for all that is missing."""
    if not is_text(column.dtype):
        return pl.Series(as_floats(column), nan_to_null=True)
    return nameless(column).cast(pl.String).set(pl.Series(is_missing(column)), None)


def _positive(column: pl.Series) -> Floats:
    """Numbers or durations, with 0 for all else."""
    if not (column.dtype.is_numeric() or column.dtype == pl.Duration):
        return np.zeros(len(column))
    return np.fmax(as_floats(column.to_physical() if column.dtype == pl.Duration else column), 0)
