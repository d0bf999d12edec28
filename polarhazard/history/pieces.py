"""The pieces of a history: what one task reads in one pass."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polarhazard.arrays import Booleans, Integers
from polarhazard.errors import DataError, OptionError
from polarhazard.history.codebook import Codebook
from polarhazard.history.individuals import merge_runs, time_order
from polarhazard.history.keys import Keys
from polarhazard.history.parsing import parse
from polarhazard.history.rows import Rows
from polarhazard.history.sources import Part, VerifiedPart, read_with_context
from polarhazard.history.splices import Splices
from polarhazard.history.survey import Extent

type RowTransform = Callable[[Rows], tuple[Rows, Integers]]
type Keep = Callable[[Keys], Booleans]


class Piece(ABC):
    """Some rows of a history. A piece pickles, and can be read any number of times."""

    @abstractmethod
    def rows(self) -> Rows:
        """The rows, in unit time. They may be shared: do not write to them."""

    @abstractmethod
    def ids(self) -> pl.Series:
        """The user's id for each row; without ids, the row's position in the table."""

    @abstractmethod
    def spells(self) -> Rows:
        """The rows in the user's time, and without their covariates."""

    @abstractmethod
    def subset(self, keep: Keep) -> Self | None:
        """The individuals whose keys ``keep`` accepts. None if there are known to be none."""


@dataclass(frozen=True, eq=False)
class HeldPiece(Piece):
    """Rows in memory, with the whole of each of their individuals."""

    _rows: Rows
    _ids: pl.Series
    _window: tuple[float, float]

    def rows(self) -> Rows:
        return self._rows

    def ids(self) -> pl.Series:
        return self._ids

    def spells(self) -> Rows:
        rows, (first, last) = self._rows, self._window
        start, stop = (first + (last - first) * time for time in (rows.start, rows.stop))
        return replace(rows, start=start, stop=stop, event_time=stop, x=rows.x[:0])

    def subset(self, keep: Keep) -> Self | None:
        kept = _kept(keep, self._rows.key)
        if len(kept) == 0:
            return None
        return replace(self, _rows=self._rows[kept], _ids=self._ids.gather(kept))

    def __sizeof__(self) -> int:
        # Dask asks, to decide whether to move a task to its data or the data to the task.
        return sum(array.nbytes for array in self._rows.columns) + int(self._ids.estimated_size())


@dataclass(frozen=True, eq=False)
class ScannedPiece(Piece):
    """Rows that are read anew each time.

    ``first_row`` and ``first_key`` count the rows before the part: all, and those not empty.
    Rows that were merely cut are joined in one of two ways. With ``joins``, the part does so
    itself, and leaves its least and greatest id to another piece, since they may go on in the
    neighbouring parts. Where individuals are scattered over the parts, ``splices`` say how.
    """

    part: Part
    codebook: Codebook
    extent: Extent
    first_row: int
    first_key: int
    joins: bool = False
    splices: Splices | None = None
    filters: tuple[Keep, ...] = ()

    def rows(self) -> Rows:
        return self.codebook.in_unit_time(self.coded())

    def coded(self) -> Rows:
        """The rows in the user's time."""
        return self._read(with_covariates=True)[0]

    def ids(self) -> pl.Series:
        ids = self._read(with_covariates=False)[1]
        return ids + self.first_row if self.codebook.roles.id is None else ids

    def spells(self) -> Rows:
        rows = self._read(with_covariates=False)[0]
        return replace(rows, x=rows.x[:0])

    def subset(self, keep: Keep) -> Self:
        return replace(self, filters=(*self.filters, keep))

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.part) + sys.getsizeof(self.splices)

    def _read(self, *, with_covariates: bool) -> tuple[Rows, pl.Series]:
        is_whole = with_covariates or self.joins
        codebook = self.codebook if is_whole else self.codebook.without_covariates()
        part = VerifiedPart(self.part, self.extent.fingerprint)
        parsed = parse(read_with_context(part, codebook.roles), codebook.roles)
        if len(parsed.rows) != self.extent.rows:
            raise DataError(
                "The table has changed since its EventHistory was made. Make the history again."
            )
        rows, ids = codebook.code(parsed, self.first_key), parsed.ids
        if self.splices is not None:
            rows, kept = self.splices.apply(rows)
            ids = ids.gather(kept)
        if self.joins:
            inner = self.extent.inner(rows.key)
            rows, ids = rows[inner], ids[inner]
            if (order := time_order(rows)) is not None:
                rows, ids = rows[order], ids.gather(order)
            rows, first = merge_runs(rows, codebook.outcomes, codebook.rounding)
            ids = ids.gather(first)
        for keep in self.filters:
            kept = _kept(keep, rows.key)
            rows, ids = rows[kept], ids.gather(kept)
        return rows, ids


@dataclass(frozen=True, eq=False)
class DerivedPiece(Piece):
    """The rows that ``transform`` makes of another piece's. It also gives each one's source row."""

    source: Piece
    transform: RowTransform

    def rows(self) -> Rows:
        return self.transform(self.source.rows())[0]

    def ids(self) -> pl.Series:
        return self.source.ids().gather(self.transform(self.source.spells())[1])

    def spells(self) -> Rows:
        return self.transform(self.source.spells())[0]

    def subset(self, keep: Keep) -> Self | None:
        source = self.source.subset(keep)
        return None if source is None else replace(self, source=source)

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.source)


def get_stored_piece(piece: Piece) -> Piece:
    """Return the piece that holds or reads the rows from which ``piece`` is derived."""
    return get_stored_piece(piece.source) if isinstance(piece, DerivedPiece) else piece


def _kept(keep: Keep, keys: Keys) -> Integers:
    if not callable(keep) or np.shape(mask := keep(keys)) != keys.shape:
        raise OptionError(
            "keep must be a function from an array of keys to a Boolean for each, such as "
            "lambda keys: keys % 2 == 0. To select by a column, filter the table."
        )
    return np.flatnonzero(mask)
