"""What each column of a table is for."""

import contextlib
import datetime as dt
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from polarhazard import limits
from polarhazard.errors import LimitError, OptionError
from polarhazard.history.labels import as_label
from polarhazard.history.schema import Label
from polarhazard.history.times import SECONDS_PER_UNIT
from polarhazard.history.wording import listed

type WeightKind = Literal["frequency", "sampling"]


@dataclass(frozen=True)
class Roles:
    """The arguments of ``EventHistory`` that say how to read a row, checked against each other.

    ``origin`` is a column's name if it is text.
    """

    stop: str
    event: str
    covariates: tuple[str, ...]
    start: str | None
    id: str | None
    weight: str | None
    weight_kind: WeightKind | None
    state: str | None
    exposure: str | None
    event_value: tuple[Label | None, ...] | None
    censored: tuple[Label | None, ...] | None
    window: tuple[float, float] | None
    origin: str | dt.date | float | None
    unit: str | None
    resolution: float | None

    def __post_init__(self) -> None:
        self._check_columns()
        self._check_outcomes()
        if self.weight_kind not in (None, "frequency", "sampling"):
            raise OptionError(
                f'weight_kind is "frequency" or "sampling", not {self.weight_kind!r}.'
            )
        if self.weight_kind and self.weight is None:
            raise OptionError("weight_kind is given without weight, the column of weights.")
        if self.unit is not None and self.unit not in list(SECONDS_PER_UNIT):
            raise OptionError(f"unit must be one of {listed(SECONDS_PER_UNIT)}, not {self.unit!r}.")
        is_missing = self.origin != self.origin
        if not isinstance(self.origin, str | dt.date | int | float | None) or is_missing:
            raise OptionError(f"origin must be a column's name or a date, not {self.origin!r}.")

    @property
    def columns(self) -> list[str]:
        """The columns to read."""
        origin = self.origin if isinstance(self.origin, str) else None
        names = [*self._named_columns().values(), origin, *self.covariates]
        return [name for name in dict.fromkeys(names) if name is not None]

    def _named_columns(self) -> dict[str, str]:
        optional = ("start", "id", "weight", "state", "exposure")
        given = {role: getattr(self, role) for role in optional if getattr(self, role) is not None}
        return {"stop": self.stop, "event": self.event, **given}

    def _check_columns(self) -> None:
        named = self._named_columns()
        for role, name in [*named.items(), *(("Each covariate", c) for c in self.covariates)]:
            if not isinstance(name, str):
                raise OptionError(
                    f"{role} must be a column's name, not a value of type {type(name).__name__}. "
                    "Add the values to the table with with_columns, and give their name."
                )
        if len(self.covariates) > limits.COVARIATES:
            raise LimitError(
                f"There are {len(self.covariates):,} covariates, and the limit is "
                f"{limits.COVARIATES:,}. Screen or combine them first."
            )
        if repeated := [name for name, times in Counter(self.covariates).items() if times > 1]:
            raise OptionError(f"covariates lists {listed(repeated)} more than once.")
        for role in ("stop", "event", "id"):
            if named.get(role) in self.covariates:
                raise OptionError(
                    f"Column {named[role]!r} is given as {role}, so as a covariate it would give "
                    "the outcome away. Take it out of covariates."
                )
        for role, other in (("start", "stop"), ("event", "stop"), ("state", "event")):
            if named.get(role) == named[other]:
                raise OptionError(f"Column {named[other]!r} is given as both {role} and {other}.")

    def _check_outcomes(self) -> None:
        if self.state is not None and (self.censored is None or self.event_value is not None):
            raise OptionError(
                "With state, the event column holds the state entered at stop. Give censored= the "
                "value that means no transition ([None] for null), and leave event_value out."
            )
        if self.event_value is not None and (not self.event_value or None in self.event_value):
            raise OptionError("event_value needs at least one value, and none may be null.")
        if both := set(self.event_value or ()) & set(self.censored or ()):
            raise OptionError(f"{listed(both)} is given as both event_value and censored.")


def as_names(names: Any) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return () if names is None else (names,)
    return tuple(names)


def as_labels(values: Any) -> tuple[Label | None, ...] | None:
    """One value or several, as a tuple of labels."""
    return None if values is None else tuple(map(as_label, as_names(values)))


def as_origin(origin: Any) -> Any:
    """A column's name or a value. Text like "2020-01-31" is a date."""
    if isinstance(origin, np.datetime64):
        return origin.astype("datetime64[us]").item()
    if isinstance(origin, np.number):
        return origin.item()
    if isinstance(origin, str) and origin[4:5] == "-":
        with contextlib.suppress(ValueError):
            return dt.datetime.fromisoformat(origin)
    return origin


def as_window(window: Any) -> tuple[float, float] | None:
    """Two finite numbers in rising order."""
    if window is None:
        return None
    try:
        first, last = map(float, window)
    except TypeError, ValueError:
        first = last = math.nan
    if not -math.inf < first < last < math.inf:
        raise OptionError(
            "window must be (from, to): two finite numbers with from < to, in the unit of the "
            f"times and counted from their origin. It is {window!r}."
        )
    return first, last


def parse_resolution(resolution: Any, unit: str | None) -> float | None:
    """Return ``resolution`` as a number in the unit of the times."""
    if isinstance(resolution, dt.timedelta) and unit in list(SECONDS_PER_UNIT):
        resolution = resolution.total_seconds() / SECONDS_PER_UNIT[str(unit)]
    if resolution is None:
        return None
    if not (isinstance(resolution, Real) and 0 <= float(resolution) < math.inf):
        raise OptionError(
            "resolution must be a number of at least 0 in the unit of the times, or a timedelta "
            f"if unit is given; got {resolution!r}."
        )
    return float(resolution)


def as_partition_rows(rows: Any) -> int | None:
    """A positive whole number."""
    if rows is not None and (not isinstance(rows, int | np.integer) or rows < 1):
        raise OptionError(f"partition_rows must be a whole number of at least 1, not {rows!r}.")
    return None if rows is None else int(rows)
