"""Cutting a table of any kind into parts that tasks can read one at a time."""

import math
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import polars as pl

from polarhazard.errors import DataError
from polarhazard.execution import Partition, is_dask_frame, partitions
from polarhazard.history import plans
from polarhazard.history.disk_errors import reporting_full_disk
from polarhazard.history.files import ParquetTable
from polarhazard.history.fingerprints import Fingerprint
from polarhazard.history.frames import (
    as_frame,
    collected,
    column,
    is_path,
    opening,
    reading,
    require_columns,
)
from polarhazard.history.labels import is_missing
from polarhazard.history.listing import DataFile
from polarhazard.history.roles import Roles
from polarhazard.history.wording import counted

# Below the size at which Dask warns of a large graph.
HELD_BYTES = 7_000_000
SCANNED_VALUES = 4_000_000
_ARRAYS_PER_ROW = 7


class Part(Protocol):
    """Consecutive rows of a table."""

    def read(self, columns: Sequence[str] | None) -> pl.DataFrame:
        """The rows, with at least these columns. None asks for all."""


@dataclass(frozen=True, eq=False)
class FramePart:
    """Rows in memory."""

    frame: pl.DataFrame

    def read(self, columns: Sequence[str] | None) -> pl.DataFrame:
        return self.frame

    def __sizeof__(self) -> int:
        return int(self.frame.estimated_size())


@dataclass(frozen=True, eq=False)
class QueryPart:
    """Rows in files. ``scratch`` keeps a temporary file alive while the part needs it."""

    # A query that was kept would cache the footer of a file that may since have been replaced.
    build_query: Callable[[], pl.LazyFrame]
    files: Sequence[DataFile]
    scratch: Scratch | None = None

    def read(self, columns: Sequence[str] | None) -> pl.DataFrame:
        with reading():
            query = self.build_query()
            return (query if columns is None else query.select(map(column, columns))).collect()


@dataclass(frozen=True, eq=False)
class DaskPart:
    """A partition of a Dask DataFrame. ``id_column`` names the ids, if there are any."""

    partition: Partition
    id_column: str | None = None

    def read(self, columns: Sequence[str] | None) -> pl.DataFrame:
        frame = self.partition.compute()
        if columns is not None:
            frame = frame.loc[:, [str(name) in columns for name in frame.columns]]
        rows = collected(frame)
        if self.id_column and isinstance(rows.schema.get(self.id_column), pl.Enum):
            # The partitions' ids are concatenated, and each may have an Enum of its own.
            return rows.with_columns(column(self.id_column).cast(pl.String))
        return rows

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.partition)


@dataclass(frozen=True, eq=False)
class VerifiedPart:
    """A part that has been read before, and must give the same rows again.

    The values decide. They are not compared if the file system shows that no file was touched.
    """

    part: Part
    fingerprint: Fingerprint | None

    def read(self, columns: Sequence[str] | None) -> pl.DataFrame:
        try:
            frame = self.part.read(columns)
        except (OSError, LookupError, ValueError, pl.exceptions.PanicException) as error:
            if self._is_unmodified():
                raise
            raise self._build_error(
                f"it cannot be read again ({error.__cause__ or error})",
                " On a cluster, also check that every worker can read it.",
            ) from error
        if self.fingerprint is None or self._is_unmodified():
            return frame
        if difference := self.fingerprint.find_difference(frame):
            raise self._build_error(difference)
        return frame

    def _is_unmodified(self) -> bool:
        if isinstance(self.part, QueryPart):
            return all(file.is_unmodified() for file in self.part.files)
        return isinstance(self.part, FramePart)

    def _build_error(self, problem: str, advice: str = "") -> DataError:
        files = self.part.files if isinstance(self.part, QueryPart) else ()
        paths = [file.path for file in files if not file.is_unmodified()]
        location = f" at {paths[0]!r}" if paths else ""
        if len(paths) > 1:
            location += f" or {counted(len(paths) - 1, 'other file')}"
        return DataError(
            f"The table has changed since it was checked{location}: {problem}. Make the "
            f"EventHistory again, or repeat write_predictions, once nothing writes to it.{advice}"
        )


class Scratch:
    """A temporary folder, removed when this object goes. Pickled copies do not own it."""

    def __init__(self, parent: str | None = None) -> None:
        self.folder = tempfile.mkdtemp(prefix="polarhazard-", dir=parent)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


def split(
    data: Any, roles: Roles, storage_options: Mapping[str, Any] | None, partition_rows: int | None
) -> Sequence[Part]:
    """The parts of a table, in order. They are all ``FramePart`` if it is held in memory."""
    if is_dask_frame(data):
        return _split_dask(data, roles.columns, roles.id)
    with opening():
        source, table = _open_source(data, storage_options)
        require_columns(table.collect_schema().names(), roles.columns)
        if isinstance(table, pl.LazyFrame) and (partition_rows or plans.reads_files(table)):
            size = partition_rows or _scanned_rows(roles.columns)
            parts = _split_files(source or table, lambda _: size)
            if partition_rows or len(parts) > 1:
                return parts
            table = read_with_context(parts[0], roles)
        frame = table.collect() if isinstance(table, pl.LazyFrame) else table
        return _split_frame(frame, partition_rows or held_rows(roles))


def split_columns(
    data: Any, columns: Sequence[str], size: Callable[[int], int], folder: str
) -> Sequence[Part]:
    """The parts of a table of which only some columns will be read, in order.

    ``size`` turns the table's height into the most rows of a part. A query that cannot be cut is
    written below ``folder``.
    """
    if is_dask_frame(data):
        return _split_dask(data, columns)
    with opening():
        source, table = _open_source(data, None)
        require_columns(table.collect_schema().names(), columns)
        table = table.select(list(map(column, columns)) or pl.nth(0))
        if isinstance(table, pl.DataFrame):
            return _split_frame(table, size(table.height))
        limit = _scanned_rows(columns)
        return _split_files(source or table, lambda height: min(size(height), limit), folder)


def held_rows(roles: Roles, id_bytes: float = 8) -> int:
    """How many rows fit in a piece that is held in memory."""
    return int(HELD_BYTES / (8 * (len(roles.covariates) + _ARRAYS_PER_ROW) + id_bytes))


def _scanned_rows(columns: Sequence[str]) -> int:
    return SCANNED_VALUES // max(len(columns), _ARRAYS_PER_ROW)


def _split_dask(frame: Any, columns: Sequence[str], id_column: str | None = None) -> list[DaskPart]:
    names = [name for name in [*frame.columns, frame.index.name] if name is not None]
    require_columns(list(map(str, names)), columns)
    return [DaskPart(partition, id_column) for partition in partitions(frame)]


def _split_frame(frame: pl.DataFrame, size: int) -> list[FramePart]:
    return [FramePart(frame.slice(*rows)) for rows in _ranges(frame.height, size)]


def _open_source(
    data: Any, storage_options: Mapping[str, Any] | None
) -> tuple[ParquetTable | None, pl.DataFrame | pl.LazyFrame]:
    """The files, if ``data`` is a path, and the frame."""
    if not is_path(data):
        return None, as_frame(data)
    source = ParquetTable.open(data, storage_options)
    return source, source.scan()


def _split_files(
    source: ParquetTable | pl.LazyFrame, size: Callable[[int], int], directory: str | None = None
) -> list[QueryPart]:
    """Parts of at most ``size(height)`` stored rows. A temporary file goes below ``directory``."""
    scratch = None
    if isinstance(source, pl.LazyFrame):
        if slices := plans.query_slices(source):
            return _split_query(slices, size(slices.height))
        # Run it once: each slice would run all of it again, and might see another row order.
        with reporting_full_disk(directory or tempfile.gettempdir()):
            scratch = Scratch(directory)
            path = os.path.join(scratch.folder, "table.parquet")
            source.sink_parquet(path, compression="lz4")
        source = ParquetTable.open(path)
    narrowed = (source.narrow(*rows) for rows in _ranges(source.height, size(source.height)))
    return [
        QueryPart(partial(table.scan, offset, length), table.files, scratch)
        for table, offset, length in narrowed
    ]


def _split_query(slices: plans.Slices, size: int) -> list[QueryPart]:
    *ranges, (offset, length) = _ranges(slices.height, size)
    # The last slice asks for one more row, so that appended rows are detected.
    return [
        QueryPart(partial(slices.cut, *rows), slices.cut.files)
        for rows in [*ranges, (offset, length + 1)]
    ]


def read_with_context(part: Part, roles: Roles) -> pl.DataFrame:
    """The columns in use; all of them if a row may be empty, which only the others can tell."""
    frame = part.read(roles.columns)
    return part.read(None) if is_missing(frame.get_column(roles.stop)).any() else frame


def _ranges(height: int, most: int) -> list[tuple[int, int]]:
    """(offset, length) of runs of nearly equal length. An empty table has one."""
    size = max(1, math.ceil(height / max(1, math.ceil(height / most))))
    return [(offset, size) for offset in range(0, max(height, 1), size)]
