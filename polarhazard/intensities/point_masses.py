"""Intensities that have point masses: a jump in the cumulative hazard, or one step of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Features
from polarhazard.history.recording import Cells, Clock
from polarhazard.intensities.base import Intensity, compute_end_rates
from polarhazard.intensities.mixture import Mixture
from polarhazard.intensities.rebased import Rebased

# A certain event would need an infinite cumulative hazard.
MAX_PROBABILITY = 1 - 1e-9
# Point masses go on past the window if there are this many, and none is overdue at its end.
MIN_PERIODIC_CELL_COUNT = 3
_BATCH_VALUE_COUNT = 1_000_000


@dataclass(frozen=True, eq=False)
class PointMasses:
    """The mass of cell ``cell_indices[k]`` is the integral of ``intensity`` over a clock.

    The clock runs from ``positions[k]`` to ``positions[k + 1]`` in that cell.
    """

    intensity: Intensity
    cell_indices: Integers
    positions: Floats

    def add_masses(self, features: Features, masses: Floats) -> None:
        """Add to ``masses``, of shape (n, cells), which may leave out the last cells."""
        count = np.searchsorted(self.cell_indices, masses.shape[1])
        if count:
            integrals = self.intensity.integral(features, self.positions[None, : count + 1])
            masses[:, self.cell_indices[:count]] += np.maximum(np.diff(integrals), 0)


@dataclass(frozen=True, eq=False)
class PointMassIntensity:
    """An intensity that is ``continuous`` outside the ``cells``, and constant in each of them.

    Attributes
    ----------
    continuous
        On the clock that stands still in the cells.
    competing_masses
        If not None, ``masses`` are probabilities, and these are those of the other transitions
        out of the state. The cell's rates are then the ones that give all those probabilities.
    bound
        The largest rate in a cell that is not an instant.
    """

    continuous: Intensity
    cells: Cells
    masses: tuple[PointMasses, ...]
    competing_masses: tuple[PointMasses, ...] | None
    bound: float | None

    @cached_property
    def edges(self) -> Floats:
        return np.union1d(self._clock.knots, self._clock.invert(self.continuous.edges))

    @property
    def degree(self) -> int:
        return self.continuous.degree

    def hazard(self, features: Features, times: Floats) -> Floats:
        rates = self.continuous.hazard(features, self._clock(times)) / self.cells.outside_length
        return replace_cell_rates(rates, self.cells, self._integrate_cells, features, times)

    def integral(self, features: Features, times: Floats) -> Floats:
        inside = sum_cell_integrals(self.cells, self._integrate_cells, features, times)
        return self.continuous.integral(features, self._clock(times)) + inside

    def compute_end_rates(self, features: Features) -> Floats:
        """After the window, hold the recent mean rate if point masses are periodic."""
        rates = compute_end_rates(self.continuous, features) / self.cells.outside_length
        cell_factors, periods = np.zeros(len(self.cells)), []
        for masses in self.masses:
            cells = self.cells[masses.cell_indices]
            if (first := _find_last_period(cells)) is not None:
                periods.append(cells.stops[[first - 1, -1]])
                cell_factors[masses.cell_indices[first:]] = 1 / np.ptp(periods[-1])
        if periods:
            outside = self.continuous.integral(features, self._clock(periods[0])[None])
            rates[:, 1] = np.maximum(outside[:, 1] - outside[:, 0], 0) / np.ptp(periods[0])
            rates[:, 1] += self._integrate_cells(features, len(self.cells)) @ cell_factors
        rates[:, :1] = self.hazard(features, np.zeros((1, 1)))
        return rates

    @cached_property
    def _clock(self) -> Clock:
        return self.cells.create_outside_clock()

    def _integrate_cells(self, features: Features, cell_count: int) -> Floats:
        integrals = _sum_masses(self.masses, features, cell_count)
        if self.competing_masses is not None:
            total = integrals + _sum_masses(self.competing_masses, features, cell_count)
            integrals *= -np.log1p(-np.minimum(total, MAX_PROBABILITY)) / np.maximum(total, 1e-300)
        if self.bound is None:
            return integrals
        max_integrals = np.where(self.cells.is_instant, np.inf, self.bound * self.cells.widths)
        return np.minimum(integrals, max_integrals[:cell_count])


@dataclass(frozen=True, eq=False)
class CellProbabilityIntensity:
    """``intensity``, but with the probability of its event as its integral over each cell.

    This is what a score compares with rows that are at risk throughout the cell.

    Attributes
    ----------
    exits
        The intensities of all the terminal transitions out of the state. With none, a cell keeps
        its integral, which is the expected number of recurrent events.
    """

    intensity: Intensity
    exits: tuple[Intensity, ...]
    cells: Cells

    @cached_property
    def edges(self) -> Floats:
        edges = self.intensity.edges
        outside_edges = edges[~self.cells.locate(edges)[1]]
        return np.unique(np.r_[0, outside_edges, self.cells.starts, self.cells.stops, 1])

    @property
    def degree(self) -> int:
        return self.intensity.degree

    def hazard(self, features: Features, times: Floats) -> Floats:
        rates = self.intensity.hazard(features, times)
        return replace_cell_rates(rates, self.cells, self._compute_probabilities, features, times)

    def integral(self, features: Features, times: Floats) -> Floats:
        cell_index, is_inside = self.cells.locate(times)
        outside_times = np.where(is_inside, np.append(self.cells.starts, 1)[cell_index], times)

        def compute_masses(features: Features, cell_count: int) -> Floats:
            integrals = self._integrate_cells(self.intensity, features, cell_count)
            return np.stack([self._convert_integrals(integrals, features), integrals])

        inside = sum_cell_integrals(self.cells, compute_masses, features, times)
        return self.intensity.integral(features, outside_times) + inside

    def _integrate_cells(self, intensity: Intensity, features: Features, count: int) -> Floats:
        bounds = np.append(self.cells.starts[:count], self.cells.stops[:count])
        at_starts, at_stops = np.hsplit(intensity.integral(features, bounds[None]), 2)
        return np.maximum(at_stops - at_starts, 0)

    def _compute_probabilities(self, features: Features, cell_count: int) -> Floats:
        integrals = self._integrate_cells(self.intensity, features, cell_count)
        return self._convert_integrals(integrals, features)

    def _convert_integrals(self, integrals: Floats, features: Features) -> Floats:
        total = np.full(integrals.shape, 1e-300)
        for intensity in self.exits:
            is_own = intensity is self.intensity
            total += (
                integrals if is_own else self._integrate_cells(intensity, features, total.shape[1])
            )
        return integrals * (-np.expm1(-total) / total)


def find_cells(intensity: Intensity) -> Cells:
    """Return the cells in which ``intensity``, or any part of it, has a point mass."""
    match intensity:
        case PointMassIntensity(cells=cells):
            return cells
        case Mixture(components=components):
            distinct_cells = {
                id(cells): cells for cells in map(find_cells, components) if len(cells)
            }
            return Cells.merge(list(distinct_cells.values())) if distinct_cells else _NO_CELLS
        case Rebased():
            return find_cells(intensity.intensity).rescale(intensity.offset, intensity.scale)
    return _NO_CELLS


_NO_CELLS = Cells.create_empty()

# From features and a number of leading cells to their masses: (n, cells). A stack (2, n, cells)
# also gives masses to subtract for the cells that have ended.
type MassFunction = Callable[[Features, int], Floats]


def replace_cell_rates(
    rates: Floats, cells: Cells, compute_masses: MassFunction, features: Features, times: Floats
) -> Floats:
    """Return ``rates``, with a cell's mass over its width wherever a time lies in a cell."""
    cell_index, is_inside = cells.locate(times)
    if not is_inside.any():
        return rates
    cell_index, cell_count = cell_index * is_inside, int(cell_index[is_inside].max()) + 1
    masses = _gather_by_batch(lambda x: compute_masses(x, cell_count), features, cell_index)
    return np.where(is_inside, masses / cells.widths[cell_index], rates)


def sum_cell_integrals(
    cells: Cells, compute_masses: MassFunction, features: Features, times: Floats
) -> Floats:
    """Return the mass in (0, t] for each row and time."""
    cell_index, is_inside = cells.locate(times)
    cell_count = int((cell_index + is_inside).max(initial=0))
    if not cell_count:
        return np.zeros((len(features), times.shape[1]))
    current_index = np.minimum(cell_index, cell_count - 1)
    elapsed = (times - cells.starts[current_index]) / cells.widths[current_index]

    def tabulate(features: Features) -> Floats:
        masses = compute_masses(features, cell_count)
        added, net = (masses, masses) if masses.ndim == 2 else (masses[0], masses[0] - masses[1])
        return np.hstack([added, np.zeros((len(features), 1)), net.cumsum(axis=1)])

    columns = np.hstack([current_index, cell_count + cell_index])
    current, ended = np.hsplit(_gather_by_batch(tabulate, features, columns), 2)
    return ended + current * (is_inside * elapsed.clip(0, 1))


def _gather_by_batch(
    tabulate: Callable[[Features], Floats], features: Features, columns: Integers
) -> Floats:
    """Return these ``columns`` of each row's table. Tables are made a batch of rows at a time."""
    batch_size = max(1, _BATCH_VALUE_COUNT // (int(columns.max()) + 1))
    if len(features) <= batch_size:
        table = tabulate(features)
        return table[:, columns[0]] if len(columns) == 1 else np.take_along_axis(table, columns, 1)
    batches = (slice(first, first + batch_size) for first in range(0, len(features), batch_size))
    return np.vstack(
        [
            _gather_by_batch(
                tabulate,
                features.encoder.features(features.x[:, batch]),
                columns if len(columns) == 1 else columns[batch],
            )
            for batch in batches
        ]
    )


def _sum_masses(parts: Sequence[PointMasses], features: Features, cell_count: int) -> Floats:
    masses = np.zeros((len(features), cell_count))
    for part in parts:
        part.add_masses(features, masses)
    return masses


def _find_last_period(cells: Cells) -> int | None:
    """Return the first cell of the last tenth of a schedule, unless the schedule has ended."""
    if len(cells) < MIN_PERIODIC_CELL_COUNT:
        return None
    stops = cells.stops
    previous_index = max(int(np.searchsorted(stops, 0.9001 * stops[-1])) - 1, 0)
    if 1 - stops[-1] > 1.4999 * np.diff(stops[previous_index:]).max():
        return None
    return previous_index + 1
