"""Who is at risk, and what happens to them, at each distinct time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.grids import sums_by
from polarhazard.history import NO_EVENT, Rows, Schema
from polarhazard.metrics.sorting import BLOCK_ROWS, Runs, as_run, tied_sums
from polarhazard.metrics.times import slack
from polarhazard.spool import Filed, Spool

# From some rows to their sorted records.
RunOf = Callable[[Rows, Schema], Floats]

# The entry of those who are there from the start of the window.
OUTSET = -1.0
_VALUES_AT_ONCE = 2_000_000
# An event in a row of no length is at risk for this many times the rounding.
_INSTANT = 4


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Weights at some increasing unit ``times``. Times that differ by rounding alone are one.

    Attributes
    ----------
    at_risk : (states, times)
    events, squared_events : (transitions, times)
        The sums of the events' weights, and of their squares.
    """

    times: Floats
    at_risk: Floats
    events: Floats
    squared_events: Floats


@dataclass(frozen=True, eq=False)
class Stretch(RiskSets):
    """The risk sets at all the times, within some stretch, at which a row begins or ends.

    Attributes
    ----------
    censored, staying : (times,)
        The weight of the rows that end with no event, and the weight at risk just afterwards.
    """

    censored: Floats
    staying: Floats


class AtEvents:
    """The risk sets at the event times and at the last exit, to be read in the order of time.

    With no event at all, the one risk set has the most that each state ever holds.
    """

    def __init__(
        self, runs: Runs, schema: Schema, spool: Spool, *, has_frequencies: bool = False
    ) -> None:
        most, has_events = np.zeros((len(schema.states), 1)), False
        self._stretches: list[Floats | Filed] = []
        for sets in stretches_backwards(runs, schema):
            most = np.maximum(most, sets.at_risk.max(axis=1, keepdims=True))
            is_kept = sets.events.sum(axis=0) > 0
            has_events |= bool(is_kept.any())
            is_kept[-1] |= not self._stretches
            if len(kept := np.flatnonzero(is_kept)):
                squares = sets.events if has_frequencies else sets.squared_events
                parts = sets.times[None], sets.at_risk, sets.events, squares
                self._stretches.append(spool.put(np.vstack([part[:, kept] for part in parts])))
        self._cuts = np.cumsum([1, len(schema.states), len(schema.transitions)])
        self._most = None if has_events else most

    def __iter__(self) -> Iterator[RiskSets]:
        for stretch in reversed(self._stretches):
            times, at_risk, *events = np.split(stretch[:], self._cuts)
            yield RiskSets(times[0], at_risk if self._most is None else self._most, *events)


def entries(rows: Rows, schema: Schema) -> Floats:
    """The time after which each row is at risk.

    Those there from the outset are at risk of what happens then, and a row of no length is at risk
    of its own event.
    """
    times, late = np.full(len(rows), OUTSET), np.flatnonzero(rows.start)
    start, stop = rows.start[late], rows.stop[late]
    latest = stop - _INSTANT * slack(schema, stop) * (rows.transition[late] != NO_EVENT)
    times[late] = np.minimum(start, latest)
    return times


def has_no_length(entry: Floats, stop: Floats, schema: Schema) -> Booleans:
    """Which rows, with these ``entries``, end when they begin."""
    return entry.clip(0) >= stop - _INSTANT * slack(schema, stop)


def changes(rows: Rows, schema: Schema) -> Floats:
    """A run of the rows' exits and late entries, latest first, for ``stretches_backwards``.

    A record is (−time, outcome, change in the weight at risk, event weight). The outcome is a
    transition, or the number of transitions plus the state.
    """
    no_event = rows.state + len(schema.transitions)
    outcomes = np.where(rows.transition == NO_EVENT, no_event, rows.transition)
    weights = rows.exposure_weight, rows.event_weight
    return as_changes(entries(rows, schema), rows.stop, no_event, outcomes, *weights)


def as_changes(
    entry: Floats,
    stop: Floats,
    no_event: Integers,
    outcomes: Integers,
    exposure_weight: Floats,
    event_weight: Floats,
) -> Floats:
    """``changes`` from these columns. ``no_event`` is each row's outcome if nothing happened."""
    late = np.flatnonzero(entry > OUTSET)
    return as_run(
        -np.r_[stop, entry[late]],
        np.r_[outcomes, no_event[late]],
        np.r_[exposure_weight, -exposure_weight[late]],
        np.r_[event_weight, np.zeros(len(late))],
    )


def stretches_backwards(runs: Runs, schema: Schema) -> Iterator[Stretch]:
    """The stretches of time, from the last to the first.

    Summed from the end, the small late risk sets carry no rounding from the large ones.
    """
    states, transitions = len(schema.states), len(schema.transitions)
    state_of = np.r_[source_states(schema), range(states)]
    columns = np.cumsum([states, transitions, 1, transitions, 1])

    def add(records: Floats, groups: Integers, count: int) -> Floats:
        outcomes, weights = records[:, 1].astype(np.intp), records[:, 3]
        ends = np.minimum(outcomes, transitions) * count + groups
        sums = (
            sums_by(state_of[outcomes] * count + groups, records[:, 2], states * count),
            sums_by(ends, weights, (transitions + 1) * count),
            sums_by(ends, weights**2, (transitions + 1) * count),
        )
        return np.concatenate(sums).reshape(-1, count)

    blocks = runs.blocks(min(BLOCK_ROWS, _VALUES_AT_ONCE // columns[-1]))
    later = np.zeros((states, 1))
    for keys, sums in tied_sums(blocks, partial(slack, schema), add):
        change, events, censored, squared, _ = np.split(sums[:, ::-1], columns[:-1])
        running = np.hstack([later, change[:, ::-1]]).cumsum(axis=1)[:, ::-1]
        later, running = running[:, :1], np.maximum(running, 0)
        staying = running[:, 1:].sum(axis=0)
        yield Stretch(-keys[::-1], running[:, :-1], events, squared, censored[0], staying)


def source_states(schema: Schema) -> Integers:
    """The state that each transition leaves."""
    return np.array([source for source, _ in schema.transitions])


def ratio(numerator: Floats, denominator: Floats | float, otherwise: float = 0.0) -> Floats:
    """The quotient where the denominator is positive."""
    out = np.full(np.broadcast(numerator, denominator).shape, otherwise)
    return np.divide(numerator, denominator, out=out, where=denominator > 0)
