"""Predictions written as Parquet parts, by one task each."""

import os
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polarhazard.errors import DataError, OptionError
from polarhazard.execution import OptionalClient, place, run, task, tree_reduce
from polarhazard.history import column
from polarhazard.history.categories import merge_enums
from polarhazard.history.fingerprints import Fingerprint
from polarhazard.history.sources import FramePart, Part, VerifiedPart, split_columns
from polarhazard.model.arguments import Table, key_column
from polarhazard.model.predictions import predict_lazily
from polarhazard.model.query import Query
from polarhazard.model.review import Review, report
from polarhazard.model.staging import reporting_write_errors, stage_files
from polarhazard.validation import local_path

_PARTS = 64
_FEWEST_ROWS, _MOST_ROWS = 50_000, 2_000_000


class _Output(NamedTuple):
    """One file, and what the first pass found for it. ``kept`` has the kept columns' types."""

    path: Path
    first_row: int
    kept: pl.Schema
    fingerprint: Fingerprint | None


def write_parts(
    query: Query,
    table: Table,
    keep: Sequence[str],
    directory: str | os.PathLike[str],
    client: OptionalClient,
    progress: bool | None,
) -> pl.LazyFrame:
    """Write the answers for each part of ``table``, and scan them in order."""
    output_directory = local_path("directory", directory, OptionError).absolute()
    columns = list(dict.fromkeys([*query.columns, *keep]))
    with stage_files(output_directory) as staging:
        parts = place(split_columns(table, columns, _part_rows, str(staging)), client)
        [shared] = place([query], client)
        # A first pass numbers the rows, and finds every fault before anything is written.
        surveys = [task(_survey, shared, part, columns, keep, name="count") for part in parts]
        found = run(task(list, surveys, name="gather"), client=client, progress=progress)
        reviews, schemas, fingerprints = zip(*found, strict=True)
        filled = [at for at, review in enumerate(reviews) if review.height] or [0]
        kept = _merge_schemas([schemas[at] for at in filled])
        report(query, reviews)
        firsts = [0, *accumulate(review.height for review in reviews)]
        names = [f"part-{number:06d}.parquet" for number in range(len(filled))]
        writes = [
            task(
                _write_part,
                shared,
                parts[at],
                columns,
                _Output(staging / name, firsts[at], kept, fingerprints[at]),
                name="predict",
            )
            for at, name in zip(filled, names, strict=True)
        ]
        run(tree_reduce(len, writes, name="finish"), client=client, progress=progress)
    return pl.scan_parquet([output_directory / name for name in names], glob=False)


def _part_rows(height: int) -> int:
    return min(max(-(-height // _PARTS), _FEWEST_ROWS), _MOST_ROWS)


def _survey(
    query: Query, part: Part, columns: Sequence[str], keep: Sequence[str]
) -> tuple[Review, pl.Schema, Fingerprint | None]:
    """The part's review, the types of its kept columns, and its fingerprint if it is valid."""
    rows = part.read(columns or None)
    review = Review.of(query, rows)
    schema = pl.Schema({name: key_column(rows, name).dtype for name in keep})
    is_checked = review.error is None and not isinstance(part, FramePart)
    return review, schema, Fingerprint.compute(rows, columns) if is_checked else None


def _merge_schemas(schemas: Sequence[pl.Schema]) -> pl.Schema:
    """The types that all parts are written with. Only Enums may differ."""
    merged = pl.Schema(schemas[0])
    for name, dtype in schemas[0].items():
        if not (others := [schema[name] for schema in schemas if schema[name] != dtype]):
            continue
        if not all(isinstance(each, pl.Enum) for each in [dtype, *others]):
            raise DataError(
                f"Column {name!r} is {dtype} in one partition and {others[0]} in another. "
                "Give it one type."
            )
        merged[name] = merge_enums([dtype, *others])
    return merged


def _write_part(query: Query, part: Part, columns: Sequence[str], output: _Output) -> None:
    rows = VerifiedPart(part, output.fingerprint).read(columns or None)
    rows = rows.with_columns(column(name).cast(dtype) for name, dtype in output.kept.items())
    answers = predict_lazily(query, rows.lazy(), output.kept.names(), output.first_row, quiet=True)
    with reporting_write_errors(output.path.parents[1]):
        answers.sink_parquet(output.path)
