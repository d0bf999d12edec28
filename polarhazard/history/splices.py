"""How a part's rows are joined to rows in other parts, without reading those."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from polarhazard.arrays import Floats, Integers
from polarhazard.history.rows import Rows

MARKS = ("is_absorbed", "is_lengthened", "is_arrival", "is_departure", "follows_event")
# What joining does to the row at one position.
SPLICE = np.dtype([("position", "u4"), ("start", "f8"), *((mark, "?") for mark in MARKS)])


@dataclass(frozen=True, eq=False)
class Splices:
    """Of each run of rows that were merely cut, the last stands for all, wherever the others lie.

    Attributes
    ----------
    marks
        For each of ``MARKS``, a bit for each of the part's rows.
    starts
        Of the lengthened rows, in the user's time.
    """

    marks: NDArray[np.uint8]
    starts: Floats

    @classmethod
    def of(cls, rows: int, splices: NDArray[Any]) -> Self:
        """From a ``SPLICE`` for some of a part's rows."""
        by_row = np.zeros(rows, SPLICE)
        by_row.put(splices["position"], splices)
        marks = np.packbits([by_row[mark] for mark in MARKS], axis=1)
        return cls(marks, by_row["start"][by_row["is_lengthened"]])

    def apply(self, rows: Rows) -> tuple[Rows, Integers]:
        """The part's rows when joined, and their positions."""
        marks = np.unpackbits(self.marks, axis=1, count=len(rows)).view(bool)
        is_absorbed, is_lengthened, *row_marks = marks
        start, kept = rows.start.copy(), np.flatnonzero(~is_absorbed)
        start[is_lengthened] = self.starts
        marked = replace(rows, start=start, **dict(zip(MARKS[2:], row_marks, strict=True)))
        return marked[kept], kept

    def __sizeof__(self) -> int:
        return self.marks.nbytes + self.starts.nbytes
