"""The errors and the warning of a whole table, from parts that are read one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polarhazard.errors import DataError
from polarhazard.history.covariates import find_infinite, list_unseen, unseen_levels, warn_of_unseen
from polarhazard.history.floats import as_floats
from polarhazard.history.labels import factorize, is_text, nameless
from polarhazard.history.schema import Covariate, Label
from polarhazard.history.wording import Fault, Sighting, combine_faults, warn
from polarhazard.model.query import Inputs, Query
from polarhazard.model.substitutions import Substitutions

_MOST_VALUES = 10_000


@dataclass(frozen=True, eq=False)
class Review:
    """What is wrong with one part of a new table.

    Attributes
    ----------
    strangers
        By covariate: labels that are none of its levels, or text where numbers are needed.
    unknown_rows
        How many rows have a level that training did not have.
    error
        What reading this part alone raises.
    """

    height: int
    strangers: list[list[Label | None]]
    faults: dict[Fault, Sighting]
    unknown_rows: int
    error: DataError | None
    substitutions: Substitutions

    @classmethod
    def of(cls, query: Query, rows: pl.DataFrame) -> Self:
        unknown_rows, error, substitutions = 0, None, Substitutions()
        try:
            inputs = query.read(rows, quiet=True)
            unknown_rows = int(np.count_nonzero(inputs.unknown_level))
            substitutions = Substitutions.from_inputs(query, inputs)
        except DataError as raised:
            error = raised
        if error is None and not unknown_rows:
            return cls(
                rows.height, [[] for _ in query.schema.covariates], {}, 0, None, substitutions
            )
        strangers = [
            _strangers(each, rows.get_column(each.name)) for each in query.schema.covariates
        ]
        numbers = map(rows.get_column, _numeric_columns(query))
        faults = {
            fault: sighting
            for column in numbers
            if column.dtype.is_float()
            for fault, sighting in find_infinite(column.name, as_floats(column)).items()
        }
        return cls(rows.height, strangers, faults, unknown_rows, error, substitutions)


def report(query: Query, reviews: Sequence[Review]) -> None:
    """Raise or warn as if the consecutive parts had been read together."""
    unseen = {}
    for j, covariate in enumerate(query.schema.covariates):
        labels = list(dict.fromkeys(label for each in reviews for label in each.strangers[j]))
        if covariate.levels is None:
            as_floats(pl.Series(covariate.name, labels, pl.String))
        else:
            unseen[covariate.name] = unseen_levels(covariate, labels)
    faults = combine_faults((each.faults, each.height) for each in reviews)
    for fault in sorted(faults, key=lambda fault: query.columns.index(fault.column)):
        raise faults[fault].error(fault)
    for error in filter(None, (each.error for each in reviews)):
        raise error
    warn_of_unseen(unseen, sum(each.unknown_rows for each in reviews))
    sum((review.substitutions for review in reviews), Substitutions()).report(query)


class ChunkReader:
    """Reads the chunks of one table, and warns only of the first that has unseen levels.

    Given the whole ``table``, it reads that again after an error, to describe all of it.
    The caller reports ``substitutions``, the sum over the chunks so far.
    """

    def __init__(
        self, query: Query, table: pl.LazyFrame | None = None, *, quiet: bool = False
    ) -> None:
        self._query, self._table, self._is_quiet = query, table, quiet
        self.substitutions = Substitutions()

    def __call__(self, chunk: pl.DataFrame) -> Inputs:
        query = self._query
        try:
            inputs = query.read(chunk, quiet=True)
        except DataError as error:
            failure = f"{error} (Rows are counted within one chunk of the table.)"
        else:
            if not self._is_quiet and inputs.unknown_level.any():
                self._is_quiet = True
                warn(
                    f"Levels not seen in training, such as {self._unseen(chunk)}. The result is "
                    "null for their rows."
                )
            self.substitutions += Substitutions.from_inputs(query, inputs)
            return inputs
        if self._table is not None:
            report(query, [Review.of(query, each) for each in query.chunks(self._table)])
        raise DataError(failure)

    def _unseen(self, chunk: pl.DataFrame) -> str:
        return list_unseen(
            {
                each.name: unseen_levels(each, _strangers(each, chunk.get_column(each.name)))
                for each in self._query.schema.covariates
                if each.levels is not None
            }
        )


def _numeric_columns(query: Query) -> list[str]:
    categories = {each.name for each in query.schema.covariates if each.levels is not None}
    return [name for name in query.columns if name not in categories]


def _strangers(covariate: Covariate, column: pl.Series) -> list[Label | None]:
    if covariate.levels is not None:
        levels = {None, *covariate.levels}
        return [label for label in factorize(column)[0] if label not in levels][:_MOST_VALUES]
    if not is_text(column.dtype):
        return []
    texts = nameless(column).cast(pl.String).drop_nulls().unique(maintain_order=True)
    # What is no number tells why the column is text, wherever it stands.
    odd = texts.filter(texts.cast(pl.Float64, strict=False).is_null())
    return [*texts.head(_MOST_VALUES), *odd.head(_MOST_VALUES)]
