"""The lattice on which times were recorded, and its inference from those times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from polarhazard.arrays import Booleans, Floats
from polarhazard.history.recording.time_counts import TimeCounts

# As a fraction of the step. It admits the hour by which daylight saving time shifts a day.
POINT_TOLERANCE = 0.0425
# For a fine lattice. It admits whole days that were written as years with three decimals.
FINE_POINT_TOLERANCE = 0.24
MAX_OFF_LATTICE_FRACTION = 0.01
# Fewer occupied points are evidence only if they are exact, and at least half of all points.
MIN_OCCUPIED_POINT_COUNT = 8
# With this many occupied points, a partial step at entry or exit is a negligible exposure.
FINE_LATTICE_POINT_COUNT = 100


@dataclass(frozen=True)
class Lattice:
    """The points ``origin`` + k × ``step``, in normalised time.

    Attributes
    ----------
    tolerance
        How far a recorded time may be from its point, as a fraction of the step.
    has_events_after_last_point
        Whether events were observed in the incomplete step at the end of the window.
    has_events_between_points
        Whether any were observed off the lattice before that.
    """

    origin: float
    step: float
    tolerance: float = POINT_TOLERANCE
    has_events_after_last_point: bool = False
    has_events_between_points: bool = True

    @property
    def last_point(self) -> float:
        index = np.floor((1 - self.origin) / self.step + self.tolerance)
        return min(float(self.origin + index * self.step), 1.0)

    def find_nearest_points(self, times: Floats) -> tuple[Floats, Booleans]:
        """Return the point nearest to each time, and whether the time is within tolerance of it."""
        points = self.origin + np.rint((times - self.origin) / self.step) * self.step
        return points, np.abs(times - points) <= self.tolerance * self.step

    def is_after_last_point(self, times: Floats) -> Booleans:
        return times > self.last_point + self.tolerance * self.step

    def snap_times(self, times: Floats) -> tuple[Floats, Floats]:
        """Return the times without rounding error, and the width of each recording interval."""
        points, is_on_point = self.find_nearest_points(times)
        snapped = np.where(is_on_point & (times > 0), points.clip(0, 1), times)
        if not self.has_events_between_points:
            # An event is recorded only for those at risk at the step's end, as in Kaplan-Meier.
            previous_points = np.maximum(points - self.step * (points > times), 0)
            snapped = np.where(is_on_point, snapped, previous_points)
        widths, last_point = np.minimum(snapped, self.step), self.last_point
        if not self.has_events_after_last_point:
            # The events of the incomplete step have not been recorded yet.
            return np.minimum(snapped, last_point), widths
        # In the incomplete step times are exact, unless they were recorded at the window's end.
        snapped = np.where(times > last_point + 1e-6 * self.step, times, snapped)
        final_widths = (1 - last_point) * (snapped > 1 - 1e-9)
        return snapped, np.where(snapped > last_point, final_widths, widths)


def infer_lattice(events: TimeCounts, others: TimeCounts, min_step: float) -> Lattice | None:
    """Return the coarsest lattice that holds the times of ``events``, entries and censorings."""
    if lattice := _search_lattice([events, others], min_step, POINT_TOLERANCE):
        return _mark_off_lattice_events(lattice, events)
    if len(events) < FINE_LATTICE_POINT_COUNT:
        return None
    lattice = _search_lattice([events], min_step, FINE_POINT_TOLERANCE)
    if lattice and _count_occupied_points(lattice, events) >= FINE_LATTICE_POINT_COUNT:
        return _mark_off_lattice_events(lattice, events)
    return None


def align_lattice(step: float, events: TimeCounts) -> Lattice:
    """Return the lattice with this ``step`` through the most frequent event time."""
    origin = float(events.times[events.counts.argmax()]) if len(events) else 0.0
    return _mark_off_lattice_events(Lattice(origin, step), events)


def _mark_off_lattice_events(lattice: Lattice, events: TimeCounts) -> Lattice:
    is_after = lattice.is_after_last_point(events.times)
    is_between = ~(is_after | lattice.find_nearest_points(events.times)[1])
    return replace(
        lattice,
        has_events_after_last_point=bool(is_after.any()),
        has_events_between_points=bool(is_between.any()),
    )


def _search_lattice(
    tables: Sequence[TimeCounts], min_step: float, tolerance: float
) -> Lattice | None:
    """``tables`` starts with the events, which position the lattice."""
    pooled, events = reduce(add, tables), tables[0]
    # The window's end may be the date of an extract, which is on no lattice.
    events = events[events.times < 1] if len(events) > 1 else events
    for step in _list_candidate_steps([events, pooled], min_step):
        lattice = _refine_lattice(events, step, tolerance)
        holds_all_times = all(_holds_times(lattice, table) for table in tables)
        if holds_all_times and _has_enough_points(lattice, pooled, min_step):
            return lattice
    return None


def _list_candidate_steps(tables: Sequence[TimeCounts], min_step: float) -> list[float]:
    """Return typical gaps between times, longest first, with and without the rarer times."""
    steps: dict[str, float] = {}
    for table, count_fraction in product(tables, (1 / 8, 0)):
        gaps = np.diff(table.times[table.counts >= count_fraction * table.counts.max()], prepend=0)
        if len(gaps := gaps[gaps > min_step]):
            quantiles = np.quantile(gaps, [0, 0.25, 0.5, 0.75], method="lower")
            # Rounding makes equal gaps differ, and cancels in their mean.
            means = (gaps[np.abs(gaps / gap - 1) < 0.499].mean() for gap in quantiles)
            steps |= {f"{gap:.3g}": float(gap) for gap in means}
    return sorted(steps.values(), reverse=True)


def _refine_lattice(table: TimeCounts, step: float, tolerance: float) -> Lattice:
    """Re-estimate the lattice over ever more points, so that its error never shifts an index.

    Weighted medians ignore stray times, and are exact if most times are.
    """
    origin, max_index = float(table.times[table.counts.argmax()]), 8
    while max_index <= max(8, 4 * np.abs(table.times - origin).max() / step):
        indices = np.rint((table.times - origin) / step)
        is_near = np.abs(indices) <= max_index
        near, indices = table[is_near], indices[is_near]
        for _ in range(3 if indices.any() else 0):
            ratios = (near.times - origin) / np.where(indices == 0, 1, indices)
            step = _compute_median(ratios, near.counts * np.abs(indices))
            origin = _compute_median(near.times - step * indices, near.counts)
        max_index *= 4
    return Lattice(origin, step, tolerance)


def _compute_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    cumulative_weights = weights[order].cumsum()
    return float(values[order[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)]])


def _holds_times(lattice: Lattice, table: TimeCounts) -> bool:
    table = table[~lattice.is_after_last_point(table.times)]
    off_lattice_count = table.counts @ ~lattice.find_nearest_points(table.times)[1]
    return bool(off_lattice_count <= MAX_OFF_LATTICE_FRACTION * table.counts.sum())


def _count_occupied_points(lattice: Lattice, table: TimeCounts) -> int:
    points, is_on_point = lattice.find_nearest_points(table.times)
    return len(np.unique(points[is_on_point]))


def _has_enough_points(lattice: Lattice, table: TimeCounts, min_step: float) -> bool:
    occupied_count = _count_occupied_points(lattice, table)
    if occupied_count >= MIN_OCCUPIED_POINT_COUNT:
        return True
    is_after = lattice.is_after_last_point(table.times)
    points, is_on_point = lattice.find_nearest_points(table.times)
    is_exact = np.abs(table.times - points)[is_on_point & ~is_after].max(initial=0) < min_step
    min_count = max(0.499 / lattice.step, 3 if is_after.any() else 1)
    return bool(is_exact and occupied_count >= min_count)
