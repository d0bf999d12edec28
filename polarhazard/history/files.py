"""A table in a fixed list of Parquet files, and its slices, each of which names its own files.

A slice of one scan would list every file, and open all that stand before it to count their rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from polarhazard.arrays import Integers
from polarhazard.errors import DataError, OptionError
from polarhazard.history.hive import parse_hive_columns
from polarhazard.history.listing import DataFile, StorageOptions, list_files
from polarhazard.history.wording import listed

_FILE, _ROWS = "polarhazard: file", "polarhazard: rows"


@dataclass(frozen=True, eq=False)
class ParquetTable:
    """``schema`` has the stored columns, and ``hive_columns`` have one value for each file."""

    files: Sequence[DataFile]
    schema: pl.Schema
    hive_columns: Sequence[pl.Series]
    storage_options: StorageOptions

    @classmethod
    def open(cls, data: Any, storage_options: Mapping[str, Any] | None = None) -> Self:
        """The table at a path, a glob, a directory or a list of these."""
        paths = data if isinstance(data, list | tuple) else [data]
        options = _check_storage_options(storage_options)
        try:
            _scan_files([], options)  # Invalid options are reported before a missing file.
            files = list_files(paths, options)
            schema = _scan_files(files[:1], options).collect_schema()
        except OSError as error:
            raise DataError(
                f"Cannot open {listed(map(str, paths))}: {error}. Check the path."
            ) from error
        except ValueError as error:
            if isinstance(error, DataError):
                raise
            if not options:
                raise DataError(f"Cannot open {listed(map(str, paths))}: {error}.") from error
            raise OptionError(
                f"storage_options are refused: {error}. Give those of pl.scan_parquet, not of "
                "fsspec."
            ) from error
        return cls(files, schema, parse_hive_columns(files, schema), options)

    @property
    def height(self) -> int:
        return int(self._offsets[-1])

    def scan(self, offset: int = 0, length: int | None = None) -> pl.LazyFrame:
        """A query for these rows."""
        rows = self._scan_with_paths() if self.hive_columns else self._scan()
        if offset or length is not None:
            rows = rows.slice(offset, length)
        if not self.hive_columns:
            return rows
        # replace_strict would build its table of all the paths again for every file.
        index = pl.col(_FILE).cast(pl.Enum([file.path for file in self.files])).to_physical()
        return rows.with_columns(
            pl.lit(values.implode()).first().list.get(index).alias(values.name)
            for values in self.hive_columns
        ).drop(_FILE)

    def narrow(self, offset: int, length: int) -> tuple[Self, int, int]:
        """The table of the files that hold these rows, and the arguments of its ``scan``."""
        starts = self._offsets[:-1]
        first = int(np.searchsorted(starts, offset, side="right")) - 1
        stop = max(int(np.searchsorted(starts, offset + length)), first + 1)
        table = replace(
            self,
            files=self.files[first:stop],
            hive_columns=[values[first:stop] for values in self.hive_columns],
        )
        # At the end of a file it asks for one more row, so that appended rows are detected.
        extra_rows = int(offset + length >= self._offsets[stop])
        return table, offset - int(starts[first]), length + extra_rows

    @cached_property
    def _offsets(self) -> Integers:
        """The number of rows before each file, and then the total."""
        counts = dict(self._scan_with_paths().group_by(_FILE).len(_ROWS).collect().iter_rows())
        return np.cumsum([0, *(counts.get(file.path, 0) for file in self.files)])

    def _scan(self, **options: Any) -> pl.LazyFrame:
        return _scan_files(self.files, self.storage_options, schema=self.schema, **options)

    def _scan_with_paths(self) -> pl.LazyFrame:
        return self._scan(include_file_paths=_FILE)


def _scan_files(
    files: Sequence[DataFile], storage_options: StorageOptions, **options: Any
) -> pl.LazyFrame:
    return pl.scan_parquet(
        [file.path for file in files],
        glob=False,
        hive_partitioning=False,
        storage_options=storage_options,
        **options,
    )


def _check_storage_options(options: Any) -> StorageOptions:
    if not options:
        return None
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise OptionError(
            "storage_options must be a dict with text keys, such as {'aws_region': 'eu-west-1'}."
        )
    return dict(options)
