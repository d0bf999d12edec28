"""Refusing the directory of a table format whose log says which files and rows are current."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from polarhazard.errors import DataError


class _TableFormat(NamedTuple):
    """``log_entry`` is a pattern for the start of a name in ``log_directory``."""

    name: str
    log_directory: str
    log_entry: str
    reader: str


_FORMATS = (
    _TableFormat("Delta", "_delta_log", "", "pl.scan_delta({table!r})"),
    _TableFormat("Hudi", ".hoodie", "", "a snapshot that a Hudi reader gives as an Arrow table"),
    # Other directories are named "metadata" too.
    _TableFormat(
        "Iceberg",
        "metadata",
        r"v?\d+[-.][^/]*metadata\.json",
        "pl.scan_iceberg of its catalog's table or of its current metadata file",
    ),
)


def check_local(root: str, paths: Sequence[str]) -> None:
    """Refuse the directory ``root``, and the ``paths`` below it, if any is inside such a table."""
    # A symbolic link may lead into a table from outside.
    parents = {root, *map(os.path.dirname, paths)}
    directories = _collect_ancestors(
        os.path.realpath(parent).replace(os.sep, "/") + "/" for parent in parents
    )
    logs = (directory + each.log_directory for directory in directories for each in _FORMATS)
    _check_log_paths(directories, _list_local_logs(filter(os.path.isdir, logs)))


def check_remote(root: str, paths: Sequence[str], match_glob: Callable[[str], list[str]]) -> None:
    """The same for a URL. The number of requests does not grow with that of the directories."""
    globs = [f"{root}**/*"] + [
        f"{directory}{each.log_directory}/*"
        for directory in _collect_ancestors([root]) - {root}
        for each in _FORMATS
        if not directory.endswith((":/", "://"))
    ]
    log_paths = []
    for glob in globs:
        # Credentials often allow one prefix only.
        with suppress(OSError, pl.exceptions.PolarsError):
            log_paths += match_glob(glob)
    _check_log_paths(_collect_ancestors([root, *paths]), log_paths)


def _collect_ancestors(paths: Iterable[str]) -> set[str]:
    """Every prefix that ends in a slash."""
    return {path[: slash.end()] for path in paths for slash in re.finditer("/", path)}


def _list_local_logs(logs: Iterable[str]) -> Iterator[str]:
    for log in logs:
        yield f"{log}/"
        with suppress(PermissionError):
            yield from (f"{log}/{name}" for name in os.listdir(log))


def _check_log_paths(directories: set[str], log_paths: Iterable[str]) -> None:
    patterns = [re.compile(f"(.*/){re.escape(f.log_directory)}/{f.log_entry}") for f in _FORMATS]
    for path in log_paths:
        for table_format, pattern in zip(_FORMATS, patterns, strict=True):
            if (match := pattern.match(path)) and match[1] in directories:
                table = match[1].removesuffix("/")
                raise DataError(
                    f"The path leads into the {table_format.name} table {table!r}, whose Parquet "
                    "files also hold rows that its log has deleted or replaced. In place of the "
                    f"path, pass {table_format.reader.format(table=table)}."
                )
