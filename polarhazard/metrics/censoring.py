"""How follow-up ends in survival data: the quantiles of the exits, and the curve of censoring."""

from dataclasses import dataclass

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.execution import OptionalClient
from polarhazard.fitting.checks import check_history
from polarhazard.history import NO_EVENT, EventHistory, Piece, Rows, Schema
from polarhazard.history.wording import counted
from polarhazard.metrics.passes import each_piece
from polarhazard.metrics.risk_sets import RunOf, Stretch, changes, ratio, stretches_backwards
from polarhazard.metrics.sorting import Runs, as_run
from polarhazard.metrics.times import count_through, user_times
from polarhazard.spool import Spool

ANY_HISTORY = "ph.risk, ph.metrics.log_likelihood and ph.metrics.calibration take any history."

_GRID_POINTS = 20
_GRID_QUANTILES = (0.05, 0.9)
# By default, risks are ranked by the cumulative hazard until this quantile of the event times.
RISK_QUANTILE = 0.75
# Equal weights put round levels exactly on a step, where the last bit of a sum would decide.
_NUDGE = 1e-9
# With more individuals than this, G keeps one step for each such change in its logarithm.
_EXACT_INDIVIDUALS = 20_000_000
_RESOLUTION = 1e-6


@dataclass(frozen=True, eq=False)
class Censoring:
    """The Kaplan-Meier curve G of the time to censoring. At a tie, events leave first.

    Attributes
    ----------
    is_before_events
        Whether an event at T is weighted by G(T−), its chance of being seen, and not by G(T).
    """

    schema: Schema
    times: Floats
    inverses: Floats
    is_before_events: bool = True

    def inverse(self, schema: Schema, times: Floats, *, of_events: bool = False) -> Floats:
        """1 / G at unit times of ``schema``, and 0 where G is."""
        if schema.window != self.schema.window:
            times = self.schema.unit_time(user_times(schema, times))
        strict = of_events and self.is_before_events
        slack = self.schema.slack(times, max(schema.rounding, self.schema.rounding))
        times = times - slack if strict else times + slack
        return self.inverses[count_through(self.schema, self.times, times, strict=strict)]

    def require_follow_up(self, schema: Schema, times: Floats) -> None:
        if not self.inverse(schema, times).all():
            end = user_times(self.schema, self.times[-1:])[0]
            raise OptionError(
                f"In the censoring history everyone is censored by {end:g}, so later times cannot "
                "be weighted. Ask for earlier times, or leave censoring out."
            )

    def __sizeof__(self) -> int:
        # A cluster is sent what is large only once.
        return self.times.nbytes + self.inverses.nbytes


@dataclass(frozen=True, eq=False)
class Exits:
    """What the survival scores need to know of all the exits together, in unit time.

    Attributes
    ----------
    bulk
        The two quantiles of the exits between which scores are taken by default.
    """

    last: float
    bulk: Floats
    censoring: Censoring

    @classmethod
    def of(cls, history: EventHistory, client: OptionalClient) -> Exits:
        """Raises a ``DataError`` unless everyone is followed in one row from the window's start."""
        last, bulk, steps = 0.0, np.ones(2), []
        with Spool() as spool:
            runs = _checked_runs(history, client, spool, changes)
            schema, totals = history.schema, history.totals
            weights_after = totals.total_weight * (1 + _NUDGE - np.array(_GRID_QUANTILES))
            for stretch in stretches_backwards(runs, schema):
                last = max(last, stretch.times[-1])
                # Going back in time, a quantile is the earliest time with little enough after it.
                is_beyond = stretch.staying <= weights_after[:, None]
                bulk = np.where(is_beyond[:, -1], stretch.times[is_beyond.argmax(axis=1)], bulk)
                steps.append(_steps(stretch, totals.individuals > _EXACT_INDIVIDUALS))
        times, factors = np.hstack(steps[::-1])
        inverses = ratio(np.ones(1), np.r_[1, factors].cumprod())
        return cls(last, bulk, Censoring(schema, times.copy(), inverses))

    def grid(self) -> Floats:
        """Even unit times across the ``bulk``."""
        first, last = self.bulk
        # Where many leave together at the end of the study, nobody is followed past that time.
        is_followed = bool(last < self.last)
        return np.linspace(first if first < last else 0, last, _GRID_POINTS, endpoint=is_followed)


def risk_time(history: EventHistory, client: OptionalClient) -> float:
    """The upper quartile of the events' unit times, or 1. It raises what ``Exits.of`` does."""
    with Spool() as spool:
        runs = _checked_runs(history, client, spool, _events)
        wanted = sum(history.totals.event_weight) * (RISK_QUANTILE - _NUDGE)
        for block in runs.blocks():
            running = block[:, 1].cumsum()
            if running[-1] >= wanted:
                return float(block[np.searchsorted(running, wanted), 0])
            wanted -= running[-1]
    return 1.0


def is_plain_survival(history: EventHistory, client: OptionalClient) -> bool:
    """Whether everyone is followed in one row from the window's start."""
    try:
        risk_time(history, client)
    except DataError:
        return False
    return True


def _steps(stretch: Stretch, is_coarse: bool) -> Floats:
    """The times at which G falls, and the factors by which it does."""
    at = np.flatnonzero(stretch.censored)
    factors = stretch.staying[at] / (stretch.staying[at] + stretch.censored[at])
    if is_coarse and len(at):
        levels = np.log(factors.clip(np.finfo(float).tiny)).cumsum() // _RESOLUTION
        firsts = np.flatnonzero(np.diff(levels, prepend=np.inf))
        at, factors = at[firsts], np.multiply.reduceat(factors, firsts)
    return np.array([stretch.times[at], factors])


def _events(rows: Rows, _: Schema) -> Floats:
    ended = np.flatnonzero(rows.transition != NO_EVENT)
    return as_run(rows.stop[ended], rows.event_weight[ended])


def _checked_runs(
    history: EventHistory, client: OptionalClient, spool: Spool, run_of: RunOf
) -> Runs:
    """A run for each piece of a history in which everyone is followed in one row from the start."""
    _require_one_row_each(history)
    runs, partial_rows = Runs(spool), 0
    for run, count in each_piece(history, client, _run, history.schema, run_of, name="exits"):
        runs.add(run)
        partial_rows += count
    if partial_rows:
        raise DataError(
            "This score needs everyone fully at risk from the window's start, but there is delayed "
            f"entry or an exposure below 1 in {counted(partial_rows, 'row')}. {ANY_HISTORY}"
        )
    return runs


def _run(piece: Piece, schema: Schema, run_of: RunOf) -> tuple[Floats, int]:
    rows = piece.rows()
    is_partial = (rows.start > 0) | (rows.exposure_weight != rows.event_weight)
    return run_of(rows, schema), int(is_partial.sum())


def _require_one_row_each(history: EventHistory) -> None:
    check_history(history)
    kind, totals = history.schema.kind, history.totals
    if kind != "survival" or totals.rows > totals.individuals:
        found = "several rows for some individuals" if kind == "survival" else kind
        raise DataError(
            "This score needs one row and one kind of event for each individual, and the "
            f"history has {found.replace('_', ' ')}. {ANY_HISTORY}"
        )
