"""A LazyFrame whose rows are computed as they are read."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source


def lazy_frame(
    frames: Callable[[int | None], Iterator[pl.DataFrame]],
    schema: pl.Schema | Callable[[], pl.Schema],
    name: str,
) -> pl.LazyFrame:
    """The rows of ``frames(n_rows)``, which is told how many are wanted if that is not all."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for frame in frames(n_rows):
            if n_rows is not None:
                frame = frame.head(n_rows)
                n_rows -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            if columns is not None:
                selected = [frame.get_column(name) for name in columns]
                frame = pl.DataFrame(selected) if selected else pl.DataFrame(height=frame.height)
            yield frame
            if n_rows == 0:
                return

    return register_io_source(source, schema=schema, explain_name=name)
