"""Sums of arrays over the rows that share some keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polarhazard.arrays import Floats


@dataclass(frozen=True, eq=False)
class GroupSums:
    """``sums[i]`` belongs to entry i of the sorted ``keys``. With no keys there is one group."""

    keys: list[pl.Series]
    sums: Floats

    def __len__(self) -> int:
        return len(self.sums)

    @classmethod
    def of(cls, keys: Sequence[pl.Series], values: Floats) -> GroupSums:
        """Add up ``values``, whose first axis is the rows."""
        if not keys:
            return cls([], values.sum(axis=0, keepdims=True))
        numbered = pl.DataFrame({str(position): key for position, key in enumerate(keys)})
        groups = numbered.with_row_index("rows").group_by(numbered.columns).agg("rows")
        rows = groups.sort(numbered.columns, nulls_last=True)["rows"]
        sizes = rows.list.len().to_numpy().astype(np.intp)
        sums = np.add.reduceat(values[rows.explode().to_numpy()], sizes.cumsum() - sizes)
        return cls([key[rows.list.first()] for key in keys], sums)

    @classmethod
    def merge(cls, parts: Sequence[GroupSums]) -> GroupSums:
        keys = [pl.concat(pieces) for pieces in zip(*(part.keys for part in parts), strict=True)]
        return cls.of(keys, np.concatenate([part.sums for part in parts]))
