"""The pass that counts events and exposure at and between the tied times of a history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.grids import sums_by
from polarhazard.history.pieces import Piece
from polarhazard.history.recording.time_counts import TimeCounts
from polarhazard.history.rows import NO_EVENT
from polarhazard.history.schema import Schema

_SEGMENT_FIELDS = ("event_counts", "event_weights", "net_exits", "net_exit_times")


@dataclass(frozen=True, eq=False)
class TiedTimes:
    """Sums by segment. Segment 2k + 1 is ``times[k]``, and segment 2k is the time before it.

    Attributes
    ----------
    event_counts, event_weights : (transitions, segments)
    net_exits, net_exit_times : (states, segments)
        The exposure weight of exits less that of late entries; and the same, times their times.
    event_sample, other_sample
        Samples of the distinct times of events, and of late entries and censorings.
    """

    times: Floats
    event_counts: Floats
    event_weights: Floats
    net_exits: Floats
    net_exit_times: Floats
    event_sample: TimeCounts
    other_sample: TimeCounts

    @classmethod
    def from_piece(cls, piece: Piece, schema: Schema, times: Floats) -> Self:
        rows, segment_count = piece.spells(), 2 * len(times) + 1
        starts, stops = schema.unit_time(rows.start), schema.unit_time(rows.stop)
        late, has_event = np.flatnonzero(starts), rows.transition != NO_EVENT
        tolerances = schema.slack(times)
        bounds = np.column_stack([np.nextafter(times - tolerances, -1), times + tolerances]).ravel()
        ends = np.append(stops, starts[late])
        segments = np.searchsorted(bounds, ends)

        def sum_by_segment(labels: Integers, index: Integers, values: Floats, size: int) -> Floats:
            sums = sums_by(labels * segment_count + index, values, size * segment_count)
            return sums.reshape(size, segment_count)

        events = rows.transition[has_event], segments[: len(rows)][has_event]
        states = np.append(rows.state, rows.state[late]), segments
        weights = np.append(rows.exposure_weight, -rows.exposure_weight[late])
        frequency = np.ones(len(rows)) if rows.frequency is None else rows.frequency
        is_event = np.pad(has_event, (0, len(late)))
        end_frequency = (
            rows.frequency if rows.frequency is None else np.r_[frequency, frequency[late]]
        )
        samples = (
            TimeCounts.from_times(
                ends[mask], None if end_frequency is None else end_frequency[mask]
            )
            for mask in (is_event, ~is_event)
        )
        return cls(
            times,
            sum_by_segment(*events, frequency[has_event], len(schema.transitions)),
            sum_by_segment(*events, rows.event_weight[has_event], len(schema.transitions)),
            sum_by_segment(*states, weights, len(schema.states)),
            sum_by_segment(*states, weights * ends, len(schema.states)),
            *(sample.sample_by_hash() for sample in samples),
        )

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        return replace(
            parts[0],
            **{name: reduce(add, (getattr(p, name) for p in parts)) for name in _SEGMENT_FIELDS},
            event_sample=reduce(add, (part.event_sample for part in parts)).sample_by_hash(),
            other_sample=reduce(add, (part.other_sample for part in parts)).sample_by_hash(),
        )

    def regroup(self, times: Floats, is_kept: Booleans) -> Self:
        """Return the sums for only ``times[is_kept]``. Equal neighbours in ``times`` are merged."""
        kept = np.flatnonzero(is_kept)
        distinct_times, first_index, counts = np.unique(
            times[kept], return_index=True, return_counts=True
        )
        first, last = kept[first_index], kept[first_index + counts - 1]
        cuts = np.r_[0, np.column_stack([2 * first + 1, 2 * last + 2]).ravel()]
        sums = {name: np.add.reduceat(getattr(self, name), cuts, 1) for name in _SEGMENT_FIELDS}
        return replace(self, times=distinct_times, **sums)

    def compute_at_risk(self, state: int) -> Floats:
        """Return the exposure weight at risk at each tied time."""
        return np.maximum(self.net_exits[state, ::-1].cumsum()[::-1][1::2], 0)

    def compute_exposure(self, state: int, widths: Floats) -> Floats:
        """Return the exposure by segment, where tied times stand for intervals of ``widths``."""
        at_risk, exit_times = self.compute_at_risk(state), self.net_exit_times[state].cumsum()
        until_times = exit_times[:-1:2] + self.times * at_risk
        bounds = np.column_stack([until_times - widths * at_risk, until_times]).ravel()
        return np.maximum(np.diff(np.r_[0, bounds, exit_times[-1]]), 0)
