"""One transition of a history, as a counting process of its own."""

from dataclasses import dataclass, replace

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.history import EventHistory
from polarhazard.history.recording import Clock, Recording
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.intensities import Intensity, Spliced


@dataclass(frozen=True, eq=False)
class Process:
    """The N and Y of one transition, or of its events inside or outside the cells of point masses.

    Attributes
    ----------
    weight_scale
        Multiplies the case weights so that a weighted count of events has its own mean as its
        variance, as a plain count does. So only the weights' ratios matter.
    events
        That weighted count: the effective number of events.
    rate
        Events over exposure, in unit time.
    event_count
        The number of its events.
    incoming
        The transitions into its state.
    recording
        How times were recorded, if events are to be jittered within their recording intervals.
    clock
        With point masses, the time axis of the fit: it runs inside the cells of one group, or
        outside all cells.
    cell_indices, positions
        For the events of a group: its cells, and the clock's value at their boundaries.
    horizon, tail_rate
        Members are fitted up to the horizon. The rate is constant after it.
    """

    transition: int
    state: int
    weight_scale: float
    events: float
    rate: float
    event_count: float
    incoming: tuple[int, ...]
    recording: Recording | None = None
    clock: Clock | None = None
    cell_indices: Integers | None = None
    positions: Floats | None = None
    horizon: float = 1.0
    tail_rate: float = 0.0

    @classmethod
    def all_of(cls, history: EventHistory) -> list[Process]:
        totals, pairs, processes = history.totals, history.schema.transitions, []
        per_individual = totals.individuals / totals.total_weight
        for transition, (state, _) in enumerate(pairs):
            weight, exposure = totals.event_weight[transition], totals.state_exposure[state]
            scale = weight / totals.squared_event_weight[transition] if weight else per_individual
            rate = weight / exposure if exposure else 0.0
            events = round(scale * weight, 6)
            incoming = tuple(at for at, (_, target) in enumerate(pairs) if target == state)
            processes.append(
                cls(transition, state, scale, events, rate, totals.events[transition], incoming)
            )
        return processes

    def find_event_rows(self, rows: Rows) -> Booleans:
        """Return which rows end in an event of this process."""
        is_event = rows.transition == self.transition
        if self.clock is not None and self.recording is not None:
            cell_index, is_inside = self.recording.locate_recorded_times(rows.stop[is_event])
            is_event[is_event] = (
                ~is_inside
                if self.cell_indices is None
                else is_inside & np.isin(cell_index, self.cell_indices)
            )
        return is_event

    def scale_rate(self, rate: float | None) -> float | None:
        """Return a rate in normalised time as one on the clock. It is None for point masses."""
        if rate is None or self.clock is None or self.recording is None:
            return rate
        return rate * self.recording.cells.outside_length if self.cell_indices is None else None

    def select(self, rows: Rows) -> Rows:
        """The rows at risk, with scaled weights and no event but this one."""
        if self.incoming:
            rows = self._with_last_arrivals(rows)
        rows, scale = rows.at_risk_of(self.state, self.transition), self.weight_scale
        event_scale = scale if self.clock is None else scale * self.find_event_rows(rows)
        return replace(
            rows,
            event_weight=rows.event_weight * event_scale,
            exposure_weight=rows.exposure_weight * scale,
        )

    def adapted(self, sample: Rows) -> Process:
        """With the horizon that a sample, in order, shows.

        Follow-up that runs on far past the events, such as one mistyped time, says nothing of the
        shape of the rate before, and its exposure would drown the rest.
        """
        if self.cell_indices is not None:
            return self
        if self.clock is not None:
            sample = replace(sample, start=self.clock(sample.start), stop=self.clock(sample.stop))
        times = np.sort(sample.stop[sample.event_weight > 0])
        last = times[-3 if len(times) >= 20 else -1] if len(times) else 0
        # A few events can all be early by chance.
        if not 0 < last < (0.0999 if len(times) >= 5 else 0.000999):
            return self
        horizon = 2.0001 * last
        late = np.maximum(sample.stop - np.maximum(sample.start, horizon), 0)
        # Someone is followed to the window's end, though the sample may not hold them.
        exposure = max(sample.exposure_weight @ late, 1 - horizon)
        # Half an event more, since a rate of 0 would call any later event impossible.
        events = sample.event_weight[sample.stop > horizon].sum() + 0.5
        return replace(self, horizon=horizon, tail_rate=float(events / exposure))

    def prepare(self, rows: Rows) -> Rows:
        """Selected rows, with events jittered, on the clock, and cut at the horizon."""
        if self.recording:
            rows = self.recording.jitter_events(rows)
            if self.cell_indices is not None and not self.recording.recurs[self.transition]:
                rows = self.recording.complete_cell_exposure(rows)
        if self.clock is not None:
            start, stop, event_time = map(self.clock, (rows.start, rows.stop, rows.event_time))
            rows = replace(rows, start=start, stop=stop, event_time=event_time)
        if self.horizon == 1:
            return rows
        times = {
            n: np.minimum(getattr(rows, n), self.horizon) for n in ("start", "stop", "event_time")
        }
        return replace(rows, event_weight=rows.event_weight * (rows.stop <= self.horizon), **times)

    def with_tail(self, intensity: Intensity, bound: float | None) -> Intensity:
        if self.horizon == 1:
            return intensity
        bound = self.scale_rate(bound)
        return Spliced(intensity, self.horizon, min(self.tail_rate, bound or self.tail_rate))

    def _with_last_arrivals(self, rows: Rows) -> Rows:
        """With a row of no length for each transition into the state that no row follows.

        If times are tied, its individual was in the state for part of the last unit.
        """
        last = rows[np.isin(rows.transition, self.incoming) & ~rows.is_departure]
        if not len(last):
            return rows
        stays = replace(
            last,
            start=last.stop,
            state=np.full_like(last.state, self.state),
            transition=np.full_like(last.transition, NO_EVENT),
            is_arrival=np.ones(len(last), dtype=bool),
        )
        return Rows.concatenate([rows, stays])
