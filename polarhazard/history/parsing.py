"""Reading one part of a table: all that can be done before the other parts are known."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polarhazard import limits
from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.errors import DataError
from polarhazard.history.covariates import infinite
from polarhazard.history.floats import as_floats, check_not_misread, conversion
from polarhazard.history.keys import as_text, keys_of
from polarhazard.history.labels import (
    MISSING_SPELLINGS,
    check_level_count,
    factorize,
    is_missing,
    is_text,
)
from polarhazard.history.roles import Roles
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.history.schema import Label
from polarhazard.history.times import as_times, rounding_of
from polarhazard.history.wording import Fault, Sighting, shown

_RESCALE = "Squares of weights must be summed, and only their ratios matter: scale them down."
_CORRECT = "Correct these values."
_FILL_IN = (
    f"{_CORRECT} If pl.read_excel lost cells that are unlike the first 100, give it "
    "infer_schema_length=None."
)


@dataclass(frozen=True, eq=False)
class Parsed:
    """The rows of a part that count, in the user's time and in the part's own codes.

    Attributes
    ----------
    rows
        ``state``, ``transition`` and a category's ``x`` are positions in ``states``, ``events``
        and ``labels``. Without ids, ``key`` counts the part's rows that are not empty.
    ids
        The ids, or else the rows' positions in the part.
    labels, dtypes
        Of the covariates that are categories, by their position.
    left_out
        How many of the part's ``height`` rows are not in ``rows``, by reason.
    """

    rows: Rows
    ids: pl.Series
    states: list[Label | None]
    events: list[Label | None]
    labels: dict[int, list[Label | None]]
    dtypes: dict[int, pl.DataType]
    height: int
    left_out: Counter[str]
    faults: dict[Fault, Sighting]
    rounding: float

    def take(self, positions: Integers) -> Self:
        """A copy of some rows, with none but their own levels."""
        rows, labels = self.rows[positions], {}
        for j, own in self.labels.items():
            used, rows.x[j] = np.unique(rows.x[j], return_inverse=True)
            labels[j] = [own[int(code)] for code in used]
        return replace(self, rows=rows, ids=self.ids.gather(positions), labels=labels)


def parse(frame: pl.DataFrame, roles: Roles) -> Parsed:
    """Check the rows of a part. Faults are recorded, to be counted over the whole table."""
    return _Parser(frame, roles).parse()


class _Parser:
    def __init__(self, frame: pl.DataFrame, roles: Roles) -> None:
        self.roles = roles
        self.height = frame.height
        self.positions = np.arange(frame.height)
        self.faults: dict[Fault, Sighting] = {}
        is_empty = is_missing(frame.get_column(roles.stop))
        for values in frame.iter_columns():
            if not is_empty.any():
                break
            is_empty = is_empty & is_missing(values)
        if is_empty.any():
            self.positions = np.flatnonzero(~is_empty)
            frame = frame[self.positions]
        self.frame = frame

    def parse(self) -> Parsed:
        roles, n = self.roles, self.frame.height
        ids = self.ids()
        start, stop, rounding = self.intervals()
        events, event = self.outcome(roles.event, is_null_allowed=None in (roles.censored or ()))
        states, state = self.states()
        weight = np.ones(n) if roles.weight is None else self.parse_weights(roles.weight)
        at_risk = weight if roles.exposure is None else weight * self.share(roles.exposure, 1)
        x, labels = self.covariates()

        has_weight = inside = weight > 0
        if roles.window is not None:
            start, stop, event, inside = _cut(start, stop, event, roles.window, rounding)
        counts = has_weight & inside if not self.faults else np.zeros(n, dtype=bool)
        key = np.arange(n, dtype=np.uint64) if roles.id is None or self.faults else keys_of(ids)
        unmarked = np.zeros(n, dtype=bool)
        marks = unmarked, unmarked, unmarked
        frequency = weight if roles.weight_kind == "frequency" else None
        rows = Rows(start, stop, stop, weight, at_risk, state, event, *marks, key, x, frequency)
        if not counts.all():
            rows, ids = rows[counts], ids.filter(counts)
        left_out = Counter(
            empty_rows=self.height - n,
            zero_weight_rows=int(np.count_nonzero(~has_weight)),
            rows_outside_window=int(np.count_nonzero(has_weight & ~inside)),
        )
        dtypes = {j: self.frame.get_column(roles.covariates[j]).dtype for j in labels}
        return Parsed(
            rows, ids, states, events, labels, dtypes, self.height, left_out, self.faults, rounding
        )

    def flag(self, is_bad: Booleans, fault: Fault, *beside: str) -> None:
        """Record the rows that have a fault, with the first one's values in a few columns."""
        if is_bad.any():
            first = int(is_bad.argmax())
            names = dict.fromkeys(
                n for n in (self.roles.id, *beside, fault.column) if n is not None
            )
            values = {name: self.frame.get_column(name)[first] for name in names}
            example = ", ".join(
                f"{name} = {shown(value) if isinstance(value, str) else value}"
                for name, value in values.items()
            )
            self.faults[fault] = Sighting(int(is_bad.sum()), int(self.positions[first]), example)

    def numbers(self, name: str) -> pl.Series:
        """A column that must not be text.

        Text of plain numbers is only recorded: another part may hold the value that is the cause.
        """
        values = self.frame.get_column(name)
        if is_text(values.dtype):
            parsed = values.cast(pl.String).cast(pl.Float64, strict=False)
            is_present = ~is_missing(values)
            if is_present.any() and not is_missing(parsed)[is_present].any():
                fix = f"Convert it with {conversion(name)}."
                self.flag(is_present, Fault(name, "holds a number as text", fix))
                return parsed
        return values

    def ids(self) -> pl.Series:
        if (name := self.roles.id) is None:
            return pl.Series("row", self.positions)
        ids = self.frame.get_column(name).alias("id")
        if ids.dtype.is_nested() or ids.dtype == pl.Object:
            raise DataError(
                f"Column {name!r} is of type {ids.dtype}, but ids must be numbers or text. Join "
                "its parts into one with pl.concat_str."
            )
        is_absent = is_missing(ids)
        if is_text(ids.dtype):
            is_absent = (
                is_absent
                | as_text(ids).is_in(["NA", "N/A", "NaN", "NULL"]).fill_null(True).to_numpy()
            )
        self.flag(is_absent, Fault(name, "is missing", "Give every row its id."))
        return ids

    def intervals(self) -> tuple[Floats, Floats, float]:
        roles = self.roles
        origin = roles.origin
        zero = self.numbers(origin) if isinstance(origin, str) else origin
        if isinstance(zero, pl.Series):
            self.flag(is_missing(zero), Fault(zero.name, "is missing", _FILL_IN))
        columns = [self.numbers(n) for n in (roles.stop, roles.start) if n is not None]
        times = [as_times(values, origin=zero, unit=roles.unit) for values in columns]
        for values, time in zip(columns, times, strict=True):
            self.flag(~np.isfinite(time), Fault(values.name, "is missing or infinite", _FILL_IN))
        stop, start = times[0], times[1] if len(times) > 1 else np.zeros(self.frame.height)
        rounding = rounding_of(*columns)
        if (stop < start).any() and not self.faults:
            # Around 0, a time says nothing of the size of the numbers that it was computed from.
            size = np.maximum(np.abs(start), np.median(np.abs(stop)) * (start == 0))
            earlier = roles.start or (origin if isinstance(origin, str) else None)
            problem = "is negative" if origin is None else "is before the origin"
            fault = Fault(roles.stop, f"is before {earlier!r}" if earlier else problem, _CORRECT)
            self.flag(start - stop > rounding * size, fault, *filter(None, [earlier]))
            stop = np.maximum(start, stop)
        return start, stop, rounding

    def states(self) -> tuple[list[Label | None], Integers]:
        if self.roles.state is None:
            return [None], np.zeros(self.frame.height, dtype=np.intp)
        return self.outcome(self.roles.state, is_null_allowed=False)

    def outcome(self, name: str, *, is_null_allowed: bool) -> tuple[list[Label | None], Integers]:
        """The labels and codes of the event or the state."""
        labels, codes = factorize(self.frame.get_column(name))
        check_level_count(name, labels)
        named = {*(self.roles.censored or ()), *(self.roles.event_value or ())}
        for position, label in enumerate(labels):
            if label not in named and str(label).strip().casefold() in MISSING_SPELLINGS:
                fix = (
                    "If it stands for a missing value, correct these rows. If "
                    "it means that nothing happened, list it in censored. Otherwise rename it."
                )
                self.flag(codes == position, Fault(name, f"is {label!r}", fix))
        if None in labels and not is_null_allowed:
            fix = _FILL_IN
            if name == self.roles.event:
                fix += " If null means that nothing happened, list None in censored: [None]."
            is_null = np.array([label is None for label in labels])[codes]
            self.flag(is_null, Fault(name, "is missing", fix))
        return labels, codes

    def parse_weights(self, name: str) -> Floats:
        weights = self.share(name, np.inf)
        if self.roles.weight_kind == "frequency":
            fix = 'A frequency counts individuals. For other weights, give weight_kind="sampling".'
            self.flag(weights != np.rint(weights), Fault(name, "is not a whole number", fix))
            self.flag(weights > 1e12, Fault(name, "is above 1e12", fix))
        return weights

    def share(self, name: str, most: float) -> Floats:
        """A weight or an at-risk level."""
        values = as_floats(self.numbers(name))
        is_valid = np.isfinite(values) & (values >= 0) & (values <= most)
        problem = (
            "is missing or outside [0, 1]" if most == 1 else "is missing, negative or infinite"
        )
        self.flag(~is_valid, Fault(name, problem, _CORRECT))
        self.flag(is_valid & (values > 1e140), Fault(name, "is above 1e140", _RESCALE))
        return np.where(is_valid, values, 0.0)

    def covariates(self) -> tuple[Floats, dict[int, list[Label | None]]]:
        x = np.empty((len(self.roles.covariates), self.frame.height))
        labels = {}
        for j, name in enumerate(self.roles.covariates):
            values = self.frame.get_column(name)
            if is_text(values.dtype):
                labels[j], x[j] = factorize(values)
                if values.dtype == pl.String and len(labels[j]) > limits.CATEGORY_LEVELS:
                    check_not_misread(name, labels[j])
                check_level_count(name, labels[j])
            else:
                x[j] = as_floats(values)
                self.flag(np.isinf(x[j]), infinite(name))
        return x, labels


def _cut(
    start: Floats, stop: Floats, event: Integers, window: tuple[float, float], rounding: float
) -> tuple[Floats, Floats, Integers, Booleans]:
    """The rows' parts in the window, without the events after it, and which rows have a part."""
    first, last = window
    for edge in window:
        start, stop = (
            np.where(abs(t - edge) <= rounding * abs(edge), edge, t) for t in (start, stop)
        )
    inside = np.where(
        start == stop, (first <= stop) & (stop <= last), (start < last) & (stop > first)
    )
    event = np.where(stop > last, NO_EVENT, event)
    return np.maximum(start, first), np.minimum(stop, last), event, inside
