"""Telling a full disk from the other failures of a query that both reads and writes files."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from polarhazard.errors import StorageError

_FULL_DISK_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_full_disk(directory: str) -> Iterator[None]:
    """Raise a ``StorageError`` if a temporary file does not fit in ``directory``."""
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        # Polars gives the code only in its message.
        match = re.search(r"\(os error (\d+)\)", str(error))
        code = int(match[1]) if match else getattr(error, "errno", 0)
        if code not in _FULL_DISK_CODES:
            raise
        raise StorageError(
            f"Cannot write the query's result to a temporary file in {directory!r}: "
            f"{os.strerror(code)}. Free some space, or write the result to Parquet on another "
            "disk and pass its path."
        ) from error
