"""The recorded times of one state, as times within their recording intervals."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.history.keys import Keys, Stream, uniform
from polarhazard.history.recording.cells import Cells
from polarhazard.history.recording.lattice import Lattice
from polarhazard.history.recording.spikes import CellGroup
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.history.schema import Schema


@dataclass(frozen=True, eq=False)
class Recording:
    """How the times of the rows in one state were recorded.

    Attributes
    ----------
    recurs
        For each transition of the history, whether it leaves the individual at risk.
    lattice
        None at resolution 0.
    cells, groups
        The times that hold point masses.
    """

    schema: Schema
    recurs: tuple[bool, ...]
    lattice: Lattice | None = None
    cells: Cells = field(default_factory=Cells.create_empty)
    groups: tuple[CellGroup, ...] = ()

    def replace_cells(self, cells: Cells) -> Self:
        return replace(self, cells=cells, groups=())

    def jitter_events(self, rows: Rows) -> Rows:
        """Move each transition to a pseudo-random time in its recording interval.

        The row that it ends stops then, unless the transition recurs, and the row that it begins
        starts then. Transitions are fitted separately, so the two draws are independent.
        """
        if self.lattice is None and not len(self.cells):
            return rows
        stop, stop_widths = self._snap_times(rows.stop)
        start, start_widths = rows.start.copy(), np.zeros(len(rows))
        # A first row that starts at time 0 is at risk of a point mass at time 0.
        late = np.flatnonzero((start > 0) | rows.is_arrival | rows.follows_event)
        start[late], start_widths[late] = self._snap_times(start[late])

        ended = np.flatnonzero(rows.transition != NO_EVENT)
        recorded, widths = stop[ended], stop_widths[ended]
        lengths = recorded - start[ended]
        # A row of zero length began and ended within one recording interval.
        max_lags = np.where(lengths > 1e-6 * widths, np.minimum(widths, lengths), widths)
        event_time = recorded - max_lags * self._draw(rows.key[ended], recorded, Stream.TIES)

        arrived = np.flatnonzero(rows.is_arrival)
        draws = self._draw(rows.key[arrived], start[arrived], Stream.ARRIVALS)
        start[arrived] -= start_widths[arrived] * draws
        exit_time, is_arrival = np.maximum(start[ended], event_time), rows.is_arrival[ended]
        start[ended[is_arrival]] = np.minimum(start[ended], event_time)[is_arrival]

        event_times = stop.copy()
        event_times[ended] = np.where(is_arrival, exit_time, event_time)
        stop[ended] = np.where(np.take(self.recurs, rows.transition[ended]), recorded, exit_time)
        return replace(rows, start=start, stop=stop, event_time=event_times)

    def complete_cell_exposure(self, rows: Rows) -> Rows:
        """Keep a row that ends with an event in a cell at risk until the cell ends.

        Events over exposure in the cell then estimate a probability, which no jitter biases.
        """
        if not len(self.cells):
            return rows
        ended = np.flatnonzero(rows.transition != NO_EVENT)
        ended = ended[~np.take(self.recurs, rows.transition[ended])]
        cell_index, is_inside = self.cells.locate(rows.event_time[ended])
        stop = rows.stop.copy()
        stop[ended[is_inside]] = self.cells.stops[cell_index[is_inside]]
        return replace(rows, stop=np.maximum(stop, rows.start))

    def locate_recorded_times(self, times: Floats) -> tuple[Integers, Booleans]:
        """Return the cell of each recorded time, and whether it has one."""
        ends, widths = self._snap_times(times)
        return self.cells.locate(ends - widths / 2)

    def _snap_times(self, times: Floats) -> tuple[Floats, Floats]:
        """Return the end and the width of each time's recording interval."""
        if self.lattice is None:
            ends, widths = times.copy(), np.zeros(len(times))
        else:
            ends, widths = self.lattice.snap_times(times)
        if self.cells.is_instant.any():
            cell_index, is_instant = self.cells.match_instants(times, self.schema.slack(times))
            cell_index = cell_index[is_instant]
            ends[is_instant] = self.cells.stops[cell_index]
            widths[is_instant] = self.cells.widths[cell_index]
        return ends, widths

    def _draw(self, keys: Keys, times: Floats, stream: Stream) -> Floats:
        """Return a uniform number for each individual and recorded time, in any unit of time."""
        step = self.lattice.step if self.lattice else 1e-4
        # The shift is not round, so that no time lies halfway between two salts.
        salt = np.rint(times / step + 0.25137).astype(np.uint64) << np.uint64(40)
        return uniform(keys ^ salt, 0, stream)
