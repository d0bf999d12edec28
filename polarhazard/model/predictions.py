"""Answers for each row of a table: eager, lazy, or as an expression."""

from collections.abc import Iterator, Sequence
from threading import Lock

import numpy as np
import polars as pl

from polarhazard import limits
from polarhazard.errors import LimitError
from polarhazard.history import column
from polarhazard.history.lazy import lazy_frame
from polarhazard.model.query import Inputs, Query, select
from polarhazard.model.review import ChunkReader
from polarhazard.model.substitutions import Substitutions


def predict(
    query: Query, frame: pl.DataFrame | pl.LazyFrame, keep: Sequence[str]
) -> pl.DataFrame | pl.LazyFrame:
    """The long table of answers, lazy if ``frame`` is."""
    frame = select(frame, [*query.columns, *keep])
    if isinstance(frame, pl.LazyFrame):
        return predict_lazily(query, frame, keep)
    check_result_size(
        frame.height * query.values_per_row,
        "Pass new.lazy() and sink the result to Parquet, or ask for fewer times.",
    )
    inputs = query.read(frame)
    result = _predict(query, frame, inputs, keep, 0)
    substitutions = Substitutions.from_inputs(query, inputs)
    (substitutions + _count_unreached_quantiles(query, inputs, result)).report(query)
    return result


def check_result_size(rows: int, fix: str) -> None:
    if rows > limits.EAGER_RESULT_ROWS:
        raise LimitError(
            f"The result would have {rows:,} rows, and the limit in memory is "
            f"{limits.EAGER_RESULT_ROWS:,}. {fix}"
        )


def expression(query: Query, label: int = 0) -> pl.Expr:
    """One of the quantity's values, at one time for each row."""
    names, read = list(dict.fromkeys(query.columns)), ChunkReader(query)
    lock = Lock()
    # The fields go by number, so that no name is read as a pattern.
    fields = [column(name).alias(str(i)) for i, name in enumerate(names)] or [
        pl.int_range(pl.len())
    ]

    def compute(struct: pl.Series) -> pl.Series:
        frame = struct.struct.unnest()
        if names:
            frame.columns = names
        with lock:
            has_warned, inputs = bool(read.substitutions), read(frame)
            if not has_warned:
                # An expression never learns that its last batch has come.
                read.substitutions.report(query, "at least ")
        parts = query.map_batches(
            lambda rows: query.evaluate(inputs[rows])[0, :, 0, label], len(inputs)
        )
        return pl.Series(np.concatenate(parts), nan_to_null=True)

    result = pl.struct(fields).map_batches(compute, pl.Float64, is_elementwise=True)
    return result.alias(query.quantity.name)


def _predict(
    query: Query, frame: pl.DataFrame, inputs: Inputs, keep: Sequence[str], first_row: int
) -> pl.DataFrame:
    numbers = pl.Series("row", np.arange(first_row, first_row + frame.height), pl.get_index_type())
    keys = [numbers, *map(frame.get_column, keep)]

    def predict_batch(rows: slice) -> pl.DataFrame:
        batch = inputs[rows]
        return query.table([key[rows] for key in keys], query.evaluate(batch), batch.times)

    parts = query.map_batches(predict_batch, frame.height)
    return parts[0] if len(parts) == 1 else pl.concat(parts)


def _count_unreached_quantiles(query: Query, inputs: Inputs, result: pl.DataFrame) -> Substitutions:
    """Count the quantiles that are null because they lie past the window."""
    if query.times is not None or query.extrapolate:
        return Substitutions()
    has_other_cause = inputs.unknown_level | query.outside(inputs)[0][:, 0]
    other_count = int(has_other_cause.sum()) * query.quantity.count
    return Substitutions(
        outside_window_count=result[query.quantity.name].null_count() - other_count
    )


def predict_lazily(
    query: Query,
    frame: pl.LazyFrame,
    keep: Sequence[str],
    first_row: int = 0,
    *,
    quiet: bool = False,
) -> pl.LazyFrame:
    """A source that pulls chunks as it is read.

    ``LazyFrame.map_batches`` would choose its own chunks, whatever the number of times.
    """

    def answers(n_rows: int | None) -> Iterator[pl.DataFrame]:
        needed = frame if n_rows is None else frame.head(-(-n_rows // query.values_per_row))
        row, read = first_row, ChunkReader(query, frame, quiet=quiet)
        # Each chunk is held back until the next is read, since a reader may stop at the last.
        previous = None
        for chunk in query.chunks(needed):
            if previous is not None:
                yield previous
            inputs = read(chunk)
            previous = _predict(query, chunk, inputs, keep, row)
            read.substitutions += _count_unreached_quantiles(query, inputs, previous)
            row += chunk.height
        if not quiet:
            read.substitutions.report(query)
        if previous is not None:
            yield previous

    # Answering no rows finds the result's types, and reports a column of a wrong type at once.
    empty = pl.DataFrame(schema=frame.collect_schema())
    schema = _predict(query, empty, query.read(empty), keep, 0).schema
    return lazy_frame(answers, schema, query.quantity.name)
