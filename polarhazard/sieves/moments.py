"""The sums over rows from which every sieve on a grid gets its risk."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polarhazard.arrays import Floats


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over rows on a grid. Each axis of the grid gives two here: its cell and a power r.

    Attributes
    ----------
    exposure
        ∫ Π u^r Y dt, for r up to twice the degree, where u is the place in the cell.
    events
        ∫ Π u^r dN, for r up to the degree.
    counts
        The events in each cell, without the weighting of the risk. It has cell axes only.
    """

    exposure: Floats
    events: Floats
    counts: Floats

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.exposure + other.exposure, self.events + other.events, self.counts + other.counts
        )

    def __mul__(self, factor: float) -> Moments:
        return Moments(self.exposure * factor, self.events * factor, self.counts * factor)

    def loss(self, coefficients: Floats) -> float:
        """∫ α² Y dt − 2 ∫ α dN, for the α with these coefficients of the powers on each cell."""
        by_cell = coefficients.transpose(self._cells_first).reshape(*self._cell_grams.shape[:2], 1)
        squares = np.vdot(by_cell, self._cell_grams @ by_cell)
        return float(squares - 2 * np.vdot(coefficients, self.events))

    @property
    def _cells_first(self) -> tuple[int, ...]:
        return (*range(0, self.events.ndim, 2), *range(1, self.events.ndim, 2))

    @cached_property
    def _cell_grams(self) -> Floats:
        """∫ u^r u^s Y dt on each cell."""
        sizes = self.events.shape[1::2]
        powers = tuple(range(len(sizes), 2 * len(sizes)))
        windows = sliding_window_view(self.exposure.transpose(self._cells_first), sizes, powers)
        return windows.reshape(-1, prod(sizes), prod(sizes))
