"""Checksums of a part's rows, by which a later pass tells that it reads the same values."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polarhazard.history.labels import nameless


class Fingerprint(NamedTuple):
    """The number of rows, and a checksum for each of some columns."""

    height: int
    checksums: dict[str, int]

    @classmethod
    def compute(cls, frame: pl.DataFrame, columns: Iterable[str]) -> Self:
        # Distinct weights make the sum depend on the order of the rows. Odd ones lose no bits.
        weights = np.arange(1, 2 * frame.height, 2, dtype=np.uint64)
        hashes = ((name, nameless(frame.get_column(name)).hash()) for name in columns)
        return cls(frame.height, {name: int(each.to_numpy() @ weights) for name, each in hashes})

    def find_difference(self, frame: pl.DataFrame) -> str | None:
        """How ``frame`` differs, in the columns that it has. None if it does not."""
        if frame.height != self.height:
            return f"{frame.height:,} rows stand in place of {self.height:,}"
        current = self.compute(frame, (name for name in self.checksums if name in frame))
        for name, checksum in current.checksums.items():
            if checksum != self.checksums[name]:
                return f"column {name!r} has other values"
        return None
