"""What only an individual's rows together can tell: overlaps, recurrences and who is counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.history.outcomes import Outcomes
from polarhazard.history.recording.time_counts import FrequentTimes, TimeCounts
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.history.schema import Schema, Totals

type Codes = Mapping[Any, int]

_BY_STATE = ("state_rows", "state_individuals", "state_entries", "state_exposure")
_BY_TRANSITION = ("events", "event_weight", "squared_event_weight", "recurrences")
# A transition recurs if over this fraction of its events is followed by more time at risk. With two
# periods of follow-up, half are.
_RECURRING_SHARE = 0.4


class Overlap(NamedTuple):
    """Two rows of one individual that share some time."""

    key: int
    earlier: tuple[float, float]
    later: tuple[float, float]


@dataclass(frozen=True)
class Tally:
    """Sums over whole individuals, so that those of different individuals add up.

    Arrays are by transition, or by state if their name says so. Exposure is in the user's time.
    ``rows`` are counted as they came, and ``state_rows`` as they are kept. With frequency weights,
    counts are those of the repeated rows.
    """

    individuals: int
    rows: int
    total_weight: float
    events: Integers
    event_weight: Floats
    squared_event_weight: Floats
    state_rows: Integers
    state_individuals: Integers
    state_entries: Integers
    state_exposure: Floats
    zero_length_rows: int
    events_without_exposure: int
    recurrences: Integers
    event_times: FrequentTimes
    returns_after_event: int = 0
    gaps: int = 0
    unrecorded_transitions: int = 0
    overlapping_rows: int = 0
    frequency_changes: int = 0
    overlap: Overlap | None = None

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        """The tally of all the individuals in ``parts``."""
        names = (field.name for field in fields(cls) if field.name != "overlap")
        sums: dict[str, Any] = {
            name: reduce(add, (getattr(part, name) for part in parts)) for name in names
        }
        overlaps = (part.overlap for part in parts if part.overlap is not None)
        return cls(**sums, overlap=min(overlaps, default=None))

    def recoded(self, old: Outcomes, new: Outcomes) -> Self:
        """The same sums, by the states and transitions of a table that holds these rows."""

        def moved(names: Sequence[str], source: Codes, target: Codes, size: int) -> dict[str, Any]:
            move = np.zeros((size, len(getattr(self, names[0]))), dtype=np.intp)
            for label, position in source.items():
                move[target[label], position] = 1
            return {name: move @ getattr(self, name) for name in names}

        return replace(
            self,
            **moved(_BY_STATE, old.state_of, new.state_of, len(new.states)),
            **moved(_BY_TRANSITION, old.transition_of, new.transition_of, len(new.transitions)),
        )

    def totals(self, schema: Schema) -> Totals:
        """The part of the tally that fitting uses."""
        return Totals(
            individuals=self.individuals,
            rows=int(self.state_rows.sum()),
            total_weight=self.total_weight,
            events=tuple(self.events.tolist()),
            event_weight=tuple(self.event_weight.tolist()),
            squared_event_weight=tuple(self.squared_event_weight.tolist()),
            recurs=tuple((self.recurrences > _RECURRING_SHARE * self.events).tolist()),
            state_rows=tuple(self.state_rows.tolist()),
            state_individuals=tuple(self.state_individuals.tolist()),
            state_exposure=tuple((self.state_exposure / schema.span).tolist()),
        )


def time_order(rows: Rows) -> Integers | None:
    """The order by individual and then by time, or None if the rows are in it."""
    key, start, stop = rows.key, rows.start, rows.stop
    is_later = (start[1:] > start[:-1]) | ((start[1:] == start[:-1]) & (stop[1:] > stop[:-1]))
    if ((key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & is_later)).all():
        return None
    # State and transition settle the order of rows of no length at one time.
    columns = pl.DataFrame([key, start, stop, rows.state, rows.transition], orient="col")
    return columns.select(pl.arg_sort_by(columns.columns)).to_series().to_numpy()


def tally(rows: Rows, outcomes: Outcomes, rounding: float) -> Tally:
    """The tally of rows in the user's time, which hold the whole of each of their individuals."""
    if (order := time_order(rows)) is not None:
        rows = rows[order]
    states, transitions = len(outcomes.states), len(outcomes.transitions)
    length = rows.stop - rows.start
    exposure = rows.exposure_weight * length
    ended = np.flatnonzero(rows.transition != NO_EVENT)
    transition, weight = rows.transition[ended], rows.event_weight[ended]
    is_first = np.ones(len(rows), dtype=bool)
    is_first[1:] = rows.key[1:] != rows.key[:-1]
    state_rows = _count_rows(rows, rows.state, states)
    frequency = None if rows.frequency is None else rows.frequency[ended]
    single = Tally(
        individuals=int(state_rows.sum()),
        rows=int(state_rows.sum()),
        total_weight=float(rows.event_weight.sum()),
        events=_count_rows(rows, rows.transition, transitions, ended),
        event_weight=_sums(transition, weight, transitions),
        squared_event_weight=_sums(
            transition, weight**2 if frequency is None else weight, transitions
        ),
        state_rows=state_rows,
        state_individuals=state_rows,
        state_entries=state_rows,
        state_exposure=_sums(rows.state, exposure, states),
        zero_length_rows=int(np.count_nonzero(length == 0)),
        events_without_exposure=int(np.count_nonzero(exposure[ended] == 0)),
        recurrences=np.zeros(transitions, dtype=np.intp),
        event_times=FrequentTimes.from_counts(TimeCounts.from_times(rows.stop[ended], frequency)),
    )
    if is_first.all():
        return single
    visited = np.zeros((np.count_nonzero(is_first), states), dtype=bool)
    visited[np.cumsum(is_first) - 1, rows.state] = True
    state_entries = _count_rows(rows, rows.state, states, is_first)
    state_individuals, frequency_changes = visited.sum(axis=0), 0
    if rows.frequency is not None:
        state_individuals = rows.frequency[is_first].astype(np.intp) @ visited
        frequency_changes = int(np.count_nonzero(np.diff(rows.frequency) * ~is_first[1:]))
    grouped = replace(
        single,
        individuals=int(state_entries.sum()),
        total_weight=float(rows.event_weight[is_first].sum()),
        state_individuals=state_individuals,
        state_entries=state_entries,
        frequency_changes=frequency_changes,
    )
    checked = _with_overlaps(grouped, rows, outcomes, rounding)
    return checked if outcomes.kind == "multi_state" else _with_recurrences(checked, rows)


def tally_and_merge(
    rows: Rows, outcomes: Outcomes, rounding: float
) -> tuple[Tally, Rows, Integers]:
    """The tally of sorted rows that will be kept joined, and what ``merge_runs`` gives."""
    counts = tally(rows, outcomes, rounding)
    merged, first = merge_runs(rows, outcomes, rounding)
    if len(merged) < len(rows):
        kept = _count_rows(merged, merged.state, len(outcomes.states))
        counts = replace(counts, state_rows=kept)
    return counts, merged, first


def merge_runs(rows: Rows, outcomes: Outcomes, rounding: float) -> tuple[Rows, Integers]:
    """Sorted rows, joined wherever nothing changes between two; and the first row of each run.

    Rows that meet at a change of state, or that follow an event, are marked.
    """
    before = np.flatnonzero(rows.key[1:] == rows.key[:-1])
    if outcomes.kind != "multi_state" and (rows.transition[before] != NO_EVENT).any():
        rows = replace(rows, follows_event=_find_rows_after_events(rows))
    before = before[_gap(rows, before, before + 1, rounding) == 0]
    has_event = rows.transition[before] != NO_EVENT
    if outcomes.kind == "multi_state":
        is_departure = np.zeros(len(rows), dtype=bool)
        is_departure[before[has_event]] = True
        rows = replace(rows, is_arrival=np.roll(is_departure, 1), is_departure=is_departure)
    before = before[~has_event]
    for values in (rows.state, rows.event_weight, rows.exposure_weight, *rows.x):
        this, following = values[before], values[before + 1]
        before = before[(this == following) | (np.isnan(this) & np.isnan(following))]
    if len(before) == 0:
        return rows, np.arange(len(rows))
    first, last = (
        np.delete(np.arange(len(rows)), before + 1),
        np.delete(np.arange(len(rows)), before),
    )
    return replace(rows[last], start=rows.start[first], is_arrival=rows.is_arrival[first]), first


def _with_overlaps(tally: Tally, rows: Rows, outcomes: Outcomes, rounding: float) -> Tally:
    before, after = _neighbours(rows, rows.stop > rows.start)
    gap = _gap(rows, before, after, rounding)
    overlap = None
    if (gap < 0).any():
        pair = before[(gap < 0).argmax()], after[(gap < 0).argmax()]
        earlier, later = ((float(rows.start[at]), float(rows.stop[at])) for at in pair)
        overlap = Overlap(int(rows.key[pair[0]]), earlier, later)
    unrecorded = 0
    if outcomes.kind == "multi_state":
        # The last answers for no event, also in a part that has no transition.
        destinations = np.array([destination for _, destination in outcomes.transitions] + [0])
        ending = rows.transition[before]
        reached = np.where(ending == NO_EVENT, rows.state[before], destinations[ending])
        unrecorded = int(
            np.count_nonzero((gap == 0) & (after == before + 1) & (reached != rows.state[after]))
        )
    return replace(
        tally,
        gaps=int(np.count_nonzero(gap > 0)),
        unrecorded_transitions=unrecorded,
        overlapping_rows=int(np.count_nonzero(gap < 0)),
        overlap=overlap,
    )


def _with_recurrences(tally: Tally, rows: Rows) -> Tally:
    has_event = rows.transition != NO_EVENT
    before, after = _neighbours(rows, (rows.stop > rows.start) | has_event)
    before, after = before[has_event[before]], after[has_event[before]]
    # Of two rows of no length at one time, either may be the earlier.
    is_twin = rows.start[before] == rows.stop[after]
    recurring = np.union1d(before, after[is_twin])
    recurrences = _count_rows(rows, rows.transition, len(tally.events), recurring)
    return replace(tally, recurrences=recurrences, returns_after_event=len(before))


def _find_rows_after_events(rows: Rows) -> Booleans:
    has_event = rows.transition != NO_EVENT
    earlier_event_counts = has_event.cumsum() - has_event
    is_first = np.append(True, rows.key[1:] != rows.key[:-1])
    return earlier_event_counts > np.maximum.accumulate(earlier_event_counts * is_first)


def _count_rows(
    rows: Rows, groups: Integers, size: int, selection: Integers | Booleans | slice = np.s_[:]
) -> Integers:
    """Count the selected rows in each of ``size`` groups, with their frequencies."""
    frequency = None if rows.frequency is None else rows.frequency[selection]
    return np.bincount(groups[selection], frequency, size).astype(np.intp)


def _neighbours(rows: Rows, among: Booleans) -> tuple[Integers, Integers]:
    """The pairs of rows of one individual that follow each other."""
    positions = np.flatnonzero(among)
    keys = rows.key[positions]
    same = keys[1:] == keys[:-1]
    return positions[:-1][same], positions[1:][same]


def _gap(rows: Rows, before: Integers, after: Integers, rounding: float) -> Floats:
    """The time from the end of one row to the start of another: 0 if it is only rounding."""
    gap = rows.start[after] - rows.stop[before]
    size = np.maximum(np.abs(rows.start[before]), np.abs(rows.stop[before]))
    return np.where(np.abs(gap) <= rounding * size, 0.0, gap)


def _sums(groups: Integers, values: Floats, size: int) -> Floats:
    if groups.any():
        return np.bincount(groups, values, minlength=size).astype(float)
    # All in the first group, as is usual: bincount would be slow, and hold the GIL.
    return np.where(np.arange(size) == 0, values.sum(), 0.0)
