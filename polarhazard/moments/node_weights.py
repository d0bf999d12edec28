"""Integrals over rows of any function that is linear between nodes, as weights on those nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.grids import sums_by


class InCell(NamedTuple):
    """For each of some ``rows``, a cell and the weights on the nodes at its two ends."""

    rows: Integers | slice
    cells: Integers
    left: Floats
    right: Floats

    @classmethod
    def at(cls, rows: Integers | slice, cells: Integers, share: Floats, mass: Floats) -> InCell:
        """A point mass, this ``share`` of the way through the cell."""
        right = mass * share
        return cls(rows, cells, mass - right, right)


class Spans(NamedTuple):
    """The runs of whole cells: each kind's weights on the nodes, and each row's kind and mass."""

    patterns: Floats
    kinds: Integers
    mass: Floats


class DenseWeights(NamedTuple):
    """Any matrix W of shape (nodes, rows), held in full."""

    dense: Floats

    def over_time(self, profiles: Floats) -> Floats:
        return profiles @ self.dense

    def at_nodes(self, by_row: Floats) -> Floats:
        return np.inner(self.dense, by_row)


@dataclass(frozen=True, eq=False)
class NodeWeights:
    """A matrix W of ``shape`` (nodes, rows), kept as a few numbers for each row.

    So its products cost the same however many nodes there are.
    """

    shape: tuple[int, int]
    in_cells: Sequence[InCell]
    spans: Spans | None = None

    @cached_property
    def dense(self) -> Floats:
        if self.spans is None:
            matrix: Floats = np.zeros(self.shape)
        else:
            matrix = self.spans.patterns.take(self.spans.kinds, axis=1)
            matrix *= self.spans.mass
        flat, columns = matrix.reshape(-1), np.arange(self.shape[1])
        for rows, cells, left, right in self.in_cells:
            places = cells * self.shape[1] + columns[rows]
            flat[places] += left
            flat[places + self.shape[1]] += right
        return matrix

    def over_time(self, profiles: Floats) -> Floats:
        """``profiles`` @ W."""
        if self._is_built:
            return profiles @ self.dense
        if self.spans is None:
            sums = np.zeros((len(profiles), self.shape[1]))
        else:
            sums = (profiles @ self.spans.patterns).take(self.spans.kinds, axis=1) * self.spans.mass
        for rows, cells, left, right in self.in_cells:
            for own, profile in zip(sums, profiles, strict=True):
                own[rows] += profile[cells] * left + profile[1:][cells] * right
        return sums

    def at_nodes(self, by_row: Floats) -> Floats:
        """W @ ``by_row``."""
        if self._is_built:
            return np.inner(self.dense, by_row)
        sums = np.zeros(self.shape[0])
        if self.spans is not None:
            patterns, kinds, mass = self.spans
            sums += patterns @ sums_by(kinds, mass * by_row, patterns.shape[1])
        for rows, cells, left, right in self.in_cells:
            sums[:-1] += sums_by(cells, left * by_row[rows], len(sums) - 1)
            sums[1:] += sums_by(cells, right * by_row[rows], len(sums) - 1)
        return sums

    @property
    def _is_built(self) -> bool:
        return "dense" in vars(self)
