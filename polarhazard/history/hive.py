"""The columns whose values stand in the names of hive directories, as in ``year=2024``."""

from collections.abc import Container, Sequence
from urllib.parse import unquote

import polars as pl

from polarhazard.errors import DataError
from polarhazard.history.listing import DataFile

_NULL = "__HIVE_DEFAULT_PARTITION__"


def parse_hive_columns(files: Sequence[DataFile], stored: Container[str]) -> list[pl.Series]:
    """A column with one value for each file, for each key that is not ``stored`` in the files.

    Polars would also parse the directories above the given path.
    """
    rows = [_parse_directories(file.directories, stored) for file in files]
    for file, row in zip(files, rows, strict=True):
        if row.keys() != rows[0].keys():
            raise DataError(
                f"The file {files[0].path!r} has the hive keys {list(rows[0])}, but {file.path!r} "
                f"has {list(row)}. Give the path of one table, whose files all have the same keys."
            )
    return [_infer_type([row[key] for row in rows]).alias(key) for key in rows[0]]


def _parse_directories(names: Sequence[str], stored: Container[str]) -> dict[str, str | None]:
    pairs = (map(unquote, name.split("=", 1)) for name in names if "=" in name)
    return {
        key: None if value in ("", _NULL) else value for key, value in pairs if key not in stored
    }


def _infer_type(values: list[str | None]) -> pl.Series:
    """The CSV reader infers the types that ``pl.scan_parquet`` gives to hive values."""
    text = pl.DataFrame({"value": values}, schema={"value": pl.String}).write_csv()
    return pl.read_csv(text.encode(), infer_schema_length=None, try_parse_dates=True).to_series()
