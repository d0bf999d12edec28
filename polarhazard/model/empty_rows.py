"""Leaving out of a population the rows that are missing in every column, as a history does."""

from collections.abc import Iterator, Sequence

import polars as pl

from polarhazard.errors import DataError
from polarhazard.history import column
from polarhazard.history.frames import reading
from polarhazard.history.labels import is_text
from polarhazard.history.wording import counted, warn
from polarhazard.model.query import Query, select


def without_empty_rows(frame: pl.LazyFrame) -> pl.LazyFrame:
    """The frame's individuals. Warns of the other rows."""
    is_empty = _all_missing(frame.collect_schema())
    with reading():
        height, empty = frame.select(height=pl.len(), empty=is_empty.sum()).collect().row(0)
    # A table of one row asks about one individual, of whom nothing need be known.
    if not empty or height == 1:
        return frame
    fix = "If they are individuals, add a column that says so: table.with_row_index()."
    if empty == height:
        raise DataError(f"All {height:,} rows of the table are missing in every column. {fix}")
    warn(f"Rows that are missing in every column are left out: {counted(empty, 'row')}. {fix}")
    return frame.filter(~is_empty)


def individuals(query: Query, frame: pl.LazyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """These columns of ``without_empty_rows(frame)``, in chunks and in any order.

    The other columns are read only if a row is missing in all of these.
    """
    narrow = select(frame, names).lazy()
    if not frame.collect_schema():
        return
    is_doubtful, has_doubts = _all_missing(narrow.collect_schema()), False
    for chunk in query.chunks(narrow):
        certain = chunk.filter(~is_doubtful)
        has_doubts |= certain.height < chunk.height
        yield certain
    if has_doubts:
        yield from query.chunks(select(without_empty_rows(frame).filter(is_doubtful), names).lazy())


def _all_missing(schema: pl.Schema) -> pl.Expr:
    def is_missing(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if is_text(dtype):
            return (values.cast(pl.String).str.strip_chars() == "").fill_null(True)
        return values.is_nan().fill_null(True) if dtype.is_float() else values.is_null()

    each = [is_missing(column(name), dtype) for name, dtype in schema.items()]
    return pl.all_horizontal(each) if each else pl.lit(False)
