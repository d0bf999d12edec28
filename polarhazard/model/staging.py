"""Filling a directory with Parquet files, so that it gets all of them or none."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import polars as pl

from polarhazard.errors import OptionError, StorageError

_STAGING_PREFIX = ".polarhazard-"
_REMOVAL_ATTEMPTS = 5


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """A staging directory, whose Parquet files move to ``directory`` unless the block raises.

    It lies below ``directory``, since that is what the workers of a cluster are known to see.
    """
    staging, is_new = directory / f"{_STAGING_PREFIX}{uuid4().hex}", not os.path.exists(directory)
    published: list[Path] = []
    try:
        with reporting_write_errors(directory):
            _require_no_parquet(directory)
            # A process that was killed could not remove its own.
            for leftover in directory.glob(f"{_STAGING_PREFIX}*"):
                _remove_tree(leftover)
            staging.mkdir(parents=True)
        yield staging
        with reporting_write_errors(directory):
            _require_no_parquet(directory)
            for name in sorted(name for name in os.listdir(staging) if name.endswith(".parquet")):
                published.append(directory / name)
                os.replace(staging / name, directory / name)
        _remove_tree(staging)
    except BaseException:
        for path in published:
            with suppress(OSError):
                path.unlink()
        _remove_tree(staging)
        if is_new:
            with suppress(OSError):
                directory.rmdir()
        raise


@contextmanager
def reporting_write_errors(directory: Path) -> Iterator[None]:
    """Raise a ``StorageError`` if a write fails, which Polars reports as a ``ComputeError``."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        raise StorageError(
            f"Cannot write to {str(directory)!r}: {error}. No output is kept. Check that the "
            "directory has free space and that every worker can write to it, and repeat the call."
        ) from error


def _require_no_parquet(directory: Path) -> None:
    if any(directory.glob("*.parquet")):
        raise OptionError(
            f"{str(directory)!r} already holds Parquet files. Remove them, or name another "
            "directory."
        )


def _remove_tree(path: Path) -> None:
    # A task that is still running can create a file between the listing and the rmdir.
    for _ in range(_REMOVAL_ATTEMPTS):
        shutil.rmtree(path, ignore_errors=True)
        if not os.path.exists(path):
            return
