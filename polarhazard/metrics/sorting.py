"""Sorting more records than memory holds: sorted runs are put aside, and merged in blocks.

A record is a row of a float array, and its key is the first column.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.spool import Filed, Spool

# For sorted keys, by how much each must exceed the one before it not to be tied with it.
Gap = Callable[[Floats], Floats]

BLOCK_ROWS = 1 << 17
_PAGE_ROWS = 1 << 10


class Runs:
    """Arrays of records, each sorted, that are read back as one sorted sequence."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._runs: list[Floats | Filed] = []
        self._first_keys: list[Floats] = []

    def add(self, run: Floats) -> None:
        self._runs.append(self._spool.put(run))
        self._first_keys.append(run[::_PAGE_ROWS, 0].copy())

    def blocks(self, size: int = BLOCK_ROWS) -> Iterator[Floats]:
        """The records in order, at most ``size`` at once. Equal keys may lie in several blocks.

        Pages are read in the order of their first keys. So all that is up to the next page's first
        key is in its place, and at most a page of each run has to wait.
        """
        runs, first_keys = self._runs, np.concatenate(self._first_keys)
        order = np.argsort(first_keys, kind="stable")
        run_of = np.repeat(np.arange(len(runs)), list(map(len, self._first_keys)))[order]
        page_keys = np.append(first_keys[order], np.inf)
        step = max(BLOCK_ROWS // _PAGE_ROWS, len(runs))
        waiting, done = runs[0][:0], np.zeros(len(runs), np.intp)
        for first in range(0, len(order), step):
            last = min(first + step, len(order))
            ends = done + _PAGE_ROWS * np.bincount(run_of[first:last], minlength=len(runs))
            pages = (runs[at][done[at] : ends[at]] for at in np.flatnonzero(ends > done))
            records = np.concatenate([waiting, *pages])
            if len(runs) > 1:
                records = records.take(sorting_order(records[:, 0]), axis=0)
            ready = np.searchsorted(records[:, 0], page_keys[last], side="right")
            waiting, done = records[ready:], ends
            yield from np.array_split(records[:ready], -(-ready // size))


def runs_by_label(spool: Spool, parts: Iterable[dict[float, Floats]]) -> dict[float, Runs]:
    """From parts that each have a run for some labels, to the runs of each label."""
    runs: dict[float, Runs] = defaultdict(lambda: Runs(spool))
    for part in parts:
        for label, run in part.items():
            runs[label].add(run)
    return runs


def as_run(keys: Floats, *columns: NDArray[Any]) -> Floats:
    """The columns as records, sorted."""
    records: Floats = np.stack([keys, *columns], axis=1, dtype=float)
    return records.take(sorting_order(keys), axis=0)


def sorting_order(keys: Floats | Integers) -> Integers:
    """A stable ``argsort``.

    Sorting the keys' leading bits with their positions attached is several times as fast, and
    leaves little to put right.
    """
    if len(keys) == 0:
        return np.empty(0, np.intp)
    bits = _as_integers(keys)
    packed = (bits - bits.min()).view(np.uint64)
    position_bits = len(keys).bit_length()
    dropped = max(0, int(packed.max()).bit_length() + position_bits - 64)
    packed >>= dropped
    packed <<= position_bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = packed.view(np.int64) & (1 << position_bits) - 1
    if dropped and ((nearly := bits[order])[1:] < nearly[:-1]).any():
        return order[np.argsort(nearly, kind="stable")]
    return order


def with_ties(blocks: Iterable[Floats], gap: Gap) -> Iterator[tuple[Floats, Booleans]]:
    """Each block, and which of its records are not tied with the record before them."""
    previous = -np.inf
    for block in blocks:
        keys = np.ascontiguousarray(block[:, 0])
        yield block, np.diff(keys, prepend=previous) > gap(keys)
        previous = keys[-1]


def ranges(runs: Runs, gap: Gap) -> Iterator[tuple[int, Floats, Booleans]]:
    """Numbered ranges of keys that split no tie: their records, and which begin a new key.

    A tie that spans blocks is a range of its own, which comes in several parts.
    """
    number, end = -1, (np.empty(0), np.ones(1, bool))
    for (block, is_new), (_, next_is_new) in pairwise(chain(with_ties(runs.blocks(), gap), [end])):
        firsts = np.flatnonzero(is_new)
        cuts = {0, len(block), *firsts[:1], *([] if next_is_new[0] else firsts[-1:])}
        for first, last in pairwise(sorted(cuts)):
            number += int(is_new[first])
            yield number, block[first:last], is_new[first:last]


def tied_sums(
    blocks: Iterable[Floats], gap: Gap, add: Callable[[Floats, Integers, int], Floats]
) -> Iterator[tuple[Floats, Floats]]:
    """The last key of each group of tied records, and the groups' sums, block by block.

    ``add(records, groups, count)`` gives the sums, of shape (columns, count).
    """
    key: Floats = np.empty(0)
    held: Floats = np.zeros((1, 1))
    for block, is_new in with_ties(blocks, gap):
        # Group 0 is the last of the block before, which was held back as it might go on.
        groups = is_new.cumsum()
        sums = add(block, groups, int(groups[-1]) + 1)
        sums[:, :1] += held
        keys = np.concatenate([key[: int(is_new[0])], block[:-1, 0][is_new[1:]]])
        if len(keys):
            yield keys, sums[:, -1 - len(keys) : -1]
        key, held = block[-1:, 0], sums[:, -1:]
    if len(key):
        yield key, held


def _as_integers(values: Floats | Integers) -> Integers:
    """64-bit integers in the same order as the values."""
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    bits = (values + 0.0).view(np.int64)  # The sum turns −0 into 0.
    bits ^= (bits >> 63) & np.iinfo(np.int64).max
    return bits
