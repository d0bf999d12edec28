"""Bringing each individual's rows together from scattered pieces, in bounded memory.

On a cluster one task does it all, so that workers need no disk in common.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polarhazard.arrays import Floats, Integers
from polarhazard.history.codebook import Codebook
from polarhazard.history.individuals import Tally, tally, tally_and_merge, time_order
from polarhazard.history.keys import scramble
from polarhazard.history.pieces import Piece, ScannedPiece
from polarhazard.history.rows import Rows
from polarhazard.history.splices import MARKS, SPLICE, Splices
from polarhazard.spool import Filed, Spool

BUCKET_ROWS = 1_000_000

_COLUMNS = dict.fromkeys(("start", "stop", "event_weight", "exposure_weight"), "f8")
_COLUMNS |= {"key": "u8", "state": "i2", "transition": "i2"}
_ROW = np.dtype([*_COLUMNS.items(), ("digest", "f8"), ("piece", "u4"), ("position", "u4")])

type Records = NDArray[Any]
# Calls a function on each number of a range: on local threads, or in turn on a worker.
type Each = Callable[[Callable[[int], Any], range], list[Any]]


def tally_scattered(pieces: Sequence[Piece], rows: int, codebook: Codebook, each: Each) -> Tally:
    """The tally of pieces that hold at most so many rows."""
    with Spool() as spool:
        buckets = _Buckets(spool, -(-rows // BUCKET_ROWS))
        each(lambda at: _deal_rows(pieces[at].spells(), at, buckets), range(len(pieces)))

        def count(bucket: int) -> Tally:
            return tally(
                _as_rows(buckets.take(bucket), codebook), codebook.outcomes, codebook.rounding
            )

        return Tally.combine(each(count, range(buckets.count)))


def tally_and_splice(
    pieces: Sequence[ScannedPiece], codebook: Codebook, each: Each
) -> tuple[Tally, list[Splices | None]]:
    """The tally of the pieces once their cut rows are joined, and how to join those of each."""
    sizes = [piece.extent.rows for piece in pieces]
    with Spool() as spool:
        buckets = _Buckets(spool, -(-sum(sizes) // BUCKET_ROWS))
        each(lambda at: _deal_rows(pieces[at].coded(), at, buckets), range(len(pieces)))
        changes = _Buckets(spool, len(pieces))

        def count(bucket: int) -> Tally:
            counts, found, their_pieces = _tally_and_changes(buckets.take(bucket), codebook)
            changes.deal(bucket, found, their_pieces)
            return counts

        def splice(piece: int) -> Splices | None:
            return Splices.of(sizes[piece], own) if len(own := changes.take(piece)) else None

        total = Tally.combine(each(count, range(buckets.count)))
        return total, each(splice, range(len(pieces)))


class _Buckets:
    """Records that any thread can deal out, to be taken back one bucket at a time."""

    def __init__(self, spool: Spool, count: int) -> None:
        self.spool, self.count = spool, count
        self._deals: dict[int, tuple[Records | Filed, Integers]] = {}

    def deal(self, turn: int, records: Records, buckets: Integers) -> None:
        buckets = buckets.astype(np.min_scalar_type(self.count))
        cuts = np.append(0, np.bincount(buckets, minlength=self.count).cumsum())
        self._deals[turn] = self.spool.put(records.take(np.argsort(buckets, kind="stable"))), cuts

    def take(self, bucket: int) -> Records:
        deals = (self._deals[turn] for turn in sorted(self._deals))
        hands = [held[cuts[bucket] : cuts[bucket + 1]] for held, cuts in deals]
        # As records, NumPy would copy them one field at a time.
        return np.concatenate([hand.view(np.uint8) for hand in hands]).view(hands[0].dtype)


def _deal_rows(rows: Rows, piece: int, buckets: _Buckets) -> None:
    records = np.empty(len(rows), _ROW)
    for name in _COLUMNS:
        records[name] = getattr(rows, name)
    records["digest"], records["piece"] = _digest(rows.x), piece
    records["position"] = np.arange(len(rows))
    buckets.deal(piece, records, scramble(rows.key, 0, 0) % np.uint64(buckets.count))


def _digest(x: Floats) -> Floats | float:
    """53 bits for each row that tell whether its covariates are those of another."""
    if not len(x):
        return 0.0
    hashes = pl.DataFrame(list(x), orient="col").hash_rows().to_numpy()
    return (hashes >> np.uint64(11)).astype(float)


def _as_rows(records: Records, codebook: Codebook) -> Rows:
    columns = {name: records[name] for name in _COLUMNS}
    unmarked, x = np.zeros(len(records), dtype=bool), records["digest"][None]
    frequency = columns["event_weight"] if codebook.roles.weight_kind == "frequency" else None
    return Rows(
        **columns,
        event_time=columns["stop"],
        is_arrival=unmarked,
        is_departure=unmarked,
        follows_event=unmarked,
        x=x,
        frequency=frequency,
    )


def _tally_and_changes(records: Records, codebook: Codebook) -> tuple[Tally, Records, Integers]:
    """A bucket's tally; a ``SPLICE`` for each row that joining changes; and those rows' pieces."""
    rows, keys = _as_rows(records, codebook), np.sort(records["key"])
    if (keys[1:] != keys[:-1]).all():
        # With one row each there is nothing to join, and any order will do.
        counts = tally(replace(rows, key=keys), codebook.outcomes, codebook.rounding)
        return counts, np.empty(0, SPLICE), np.empty(0, np.intp)
    if (order := time_order(rows)) is not None:
        rows = _as_rows(records := records.take(order), codebook)
    counts, joined, first = tally_and_merge(rows, codebook.outcomes, codebook.rounding)
    last = np.append(first, len(rows))[1:] - 1
    splices = np.zeros(len(rows), SPLICE)
    splices["position"], splices["is_absorbed"] = records["position"], True
    splices["is_absorbed"][last], splices["is_lengthened"][last] = False, last > first
    for name in ("start", *MARKS[2:]):
        splices[name][last] = getattr(joined, name)
    changed = np.flatnonzero(np.any([splices[mark] for mark in MARKS], axis=0))
    return counts, splices.take(changed), records["piece"][changed]
