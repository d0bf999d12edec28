"""Time cells that hold point masses, and the clocks that run only inside or outside them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.grids import ROUNDING


@dataclass(frozen=True, eq=False)
class Clock:
    """A non-decreasing, piecewise-linear map from normalised time onto [0, 1]."""

    knots: Floats
    values: Floats

    def __call__(self, times: Floats) -> Floats:
        return np.interp(times, self.knots, self.values)

    def invert(self, values: Floats) -> Floats:
        return np.interp(values, self.values, self.knots)


@dataclass(frozen=True, eq=False)
class Cells:
    """Disjoint cells (``starts``, ``stops``] in normalised time, one per recorded time.

    A cell is one step of the lattice, or an instant. An instant has a width of about the rounding
    error of its time, so that integrals and the forward equation need no special case for it.
    """

    times: Floats
    starts: Floats
    stops: Floats
    is_instant: Booleans

    @classmethod
    def from_times(cls, times: Floats, step: float, tolerances: Floats) -> Self:
        """Return cells of width ``step``. They are instants if it is 0, and at time 0."""
        is_instant = (times == 0) | (step == 0)
        # An instant ends before every time that equals its own up to rounding.
        stops = np.where(times == 0, tolerances + 1e-10, times - tolerances * is_instant)
        starts = np.where(times == 0, 0, stops - np.where(is_instant, tolerances, step))
        return cls(times, starts, stops, is_instant)._remove_overlaps()

    @classmethod
    def create_empty(cls) -> Self:
        return cls.from_times(np.empty(0), 0, np.empty(0))

    @classmethod
    def merge(cls, parts: Sequence[Self], tolerance: float = 1e-8) -> Self:
        """Return the union. Of cells whose times agree within ``tolerance``, the widest stays."""
        columns = zip(*(vars(part).values() for part in (cls.create_empty(), *parts)), strict=True)
        cells = cls(*map(np.concatenate, columns))
        cells = cells[np.argsort(cells.times)]
        group_index = np.cumsum(np.diff(cells.times, prepend=-1) > tolerance * cells.times)
        order = np.lexsort((-cells.widths, group_index))
        return cells[order[np.diff(group_index, prepend=0) > 0]]._remove_overlaps()

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, selection: Booleans | Integers | slice) -> Self:
        return type(self)(*(column[selection] for column in vars(self).values()))

    @property
    def widths(self) -> Floats:
        return self.stops - self.starts

    @property
    def outside_length(self) -> float:
        """The length of the window that lies in no cell, kept positive."""
        return max(1 - float(self.widths.sum()), 1e-9)

    def locate(self, times: Floats) -> tuple[Integers, Booleans]:
        """Return the number of cells that end before each time, and whether it is in the next."""
        index = np.searchsorted(self.stops * (1 + ROUNDING), times)
        # Time 0 belongs to a first step, as it belongs to the first cell of any intensity.
        starts = np.where(self.is_instant | (self.starts > 0), self.starts * (1 + ROUNDING), -1)
        return index, times > np.append(starts, np.inf)[index]

    def match_instants(self, times: Floats, tolerances: Floats) -> tuple[Integers, Booleans]:
        """Return the index of the cell nearest to each time, and whether that is its instant."""
        index = np.searchsorted((self.times[1:] + self.times[:-1]) / 2, times)
        return index, self.is_instant[index] & (np.abs(times - self.times[index]) <= tolerances)

    def create_inside_clock(self, positions: Floats) -> Clock:
        """Return the clock that runs from ``positions[k]`` to ``positions[k + 1]`` in cell k."""
        return Clock(self._list_boundaries(), np.repeat(positions, 2))

    def create_outside_clock(self) -> Clock:
        """Return the clock that stands still in the cells, and runs evenly outside them."""
        knots = self._list_boundaries()
        lengths = np.diff(knots, prepend=0) * (np.arange(len(knots)) % 2)
        return Clock(knots, np.minimum(lengths.cumsum() / self.outside_length, 1))

    def widen_instants(self, width: float) -> Self:
        """Return the cells with each instant up to ``width`` wide, and ending at its time."""
        first_positive_time = self.times[self.times > 0].min(initial=1)
        stops = np.where(self.times == 0, min(width, first_positive_time / 2), self.times)
        starts = np.where(self.is_instant, stops - width, self.starts)
        return replace(self, starts=starts, stops=stops)._remove_overlaps()

    def rescale(self, offset: float, scale: float) -> Self:
        """Return the cells that lie in [0, 1] on the axis (t − ``offset``) / ``scale``."""
        times, starts, stops = ((t - offset) / scale for t in (self.times, self.starts, self.stops))
        cells = type(self)(times.clip(0, 1), starts.clip(0, 1), stops.clip(0, 1), self.is_instant)
        return cells[cells.widths > 0]

    def _list_boundaries(self) -> Floats:
        return np.r_[0, np.column_stack([self.starts, self.stops]).ravel(), 1]

    def _remove_overlaps(self) -> Self:
        previous_stops = np.append(0, self.stops)[:-1]
        # Adjacent steps share a boundary exactly, so that no sliver lies between them.
        is_adjacent = self.starts < previous_stops + 1e-6 * self.widths
        return replace(self, starts=np.where(is_adjacent, previous_stops, self.starts))
