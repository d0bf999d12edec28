"""The first pass over a table: small facts about each part, which add up to the whole table's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from polarhazard.arrays import Floats, Integers
from polarhazard.history.fingerprints import Fingerprint
from polarhazard.history.keys import Keys, as_text, keys_of
from polarhazard.history.labels import check_level_count
from polarhazard.history.parsing import Parsed
from polarhazard.history.roles import Roles
from polarhazard.history.rows import NO_EVENT
from polarhazard.history.schema import Label
from polarhazard.history.sum_rows import TimeSum
from polarhazard.history.wording import Fault, Sighting, combine_faults


@dataclass(frozen=True)
class Extent:
    """How many rows a part has, are empty and count; its least and greatest id, and their keys."""

    height: int
    empty: int
    rows: int
    end_ids: tuple[Any, ...]
    end_keys: tuple[int, ...]
    is_sorted: bool
    fingerprint: Fingerprint | None = None

    def inner(self, keys: Keys) -> slice | Integers:
        """Which of the part's rows have neither its least id nor its greatest."""
        if not self.end_keys:
            return slice(None)
        is_first, is_last = (keys == np.uint64(key) for key in self.end_keys)
        if not self.is_sorted:
            return np.flatnonzero(~(is_first | is_last))
        return slice(np.count_nonzero(is_first), len(keys) - np.count_nonzero(is_last))


@dataclass(frozen=True)
class Seen:
    """The values of one covariate: a number's range, or a category's exposure by level."""

    name: str
    low: float
    high: float
    missing: int
    exposure: dict[str, float]
    dtype: pl.DataType | None

    @classmethod
    def of_numbers(cls, name: str, values: Floats) -> Self:
        low, high, missing = values.min(initial=np.inf), values.max(initial=-np.inf), 0
        if np.isnan(low):
            present = values[~np.isnan(values)]
            low, high = present.min(initial=np.inf), present.max(initial=-np.inf)
            missing = len(values) - len(present)
        return cls(name, float(low), float(high), missing, {}, None)

    @classmethod
    def of_labels(cls, name: str, parsed: Parsed, j: int) -> Self:
        rows, labels = parsed.rows, parsed.labels[j]
        codes = rows.x[j].astype(np.intp)
        counts = np.bincount(codes)
        sums = np.bincount(codes, rows.exposure_weight * (rows.stop - rows.start))
        used = [(labels[at], at) for at in np.flatnonzero(counts)]
        exposure = {str(label): float(sums[at]) for label, at in used if label is not None}
        missing = sum(int(counts[at]) for label, at in used if label is None)
        return cls(name, np.inf, -np.inf, missing, exposure, parsed.dtypes[j])

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        exposure: dict[str, float] = {}
        for part in parts:
            for level, amount in part.exposure.items():
                exposure[level] = exposure.get(level, 0.0) + amount
        check_level_count(parts[0].name, exposure)
        return cls(
            parts[0].name,
            min(part.low for part in parts),
            max(part.high for part in parts),
            sum(part.missing for part in parts),
            exposure,
            next((part.dtype for part in parts if part.exposure), None),
        )


@dataclass(frozen=True)
class Survey:
    """What one or more consecutive parts hold.

    Attributes
    ----------
    first, last
        The first entry and the last exit.
    events
        Every value of the event column, also in rows that do not count.
    states, endings
        The states, and the (state, event) pairs, of the rows that count.
    """

    extents: tuple[Extent, ...]
    faults: dict[Fault, Sighting]
    left_out: Counter[str]
    first: float
    last: float
    rounding: float
    events: set[Label | None]
    states: set[Label | None]
    endings: set[tuple[Label | None, Label | None]]
    covariates: tuple[Seen, ...]
    times: TimeSum
    max_weight: float
    has_fractional_weights: bool

    @property
    def height(self) -> int:
        """How many rows there are."""
        return sum(extent.height for extent in self.extents)

    @property
    def rows(self) -> int:
        """How many rows count."""
        return sum(extent.rows for extent in self.extents)

    @classmethod
    def of(cls, parsed: Parsed, roles: Roles, times: TimeSum) -> Self:
        """The survey of one part."""
        rows, width = parsed.rows, len(parsed.events) + 1
        pairs = rows.state * width + (rows.transition - NO_EVENT)
        is_small = len(parsed.states) * width <= len(pairs)
        distinct = np.flatnonzero(np.bincount(pairs)) if is_small else np.unique(pairs)
        found = [divmod(pair, width) for pair in distinct.tolist()]
        weights = rows.event_weight[: None if roles.weight else 0]
        return cls(
            extents=(_extent(parsed, roles),),
            faults=parsed.faults,
            left_out=parsed.left_out,
            first=float(rows.start.min(initial=np.inf)),
            last=float(rows.stop.max(initial=-np.inf)),
            rounding=parsed.rounding,
            events=set(parsed.events),
            states={parsed.states[state] for state, _ in found},
            endings={(parsed.states[s], parsed.events[e + NO_EVENT]) for s, e in found if e > 0},
            covariates=tuple(
                Seen.of_labels(name, parsed, j)
                if j in parsed.labels
                else Seen.of_numbers(name, rows.x[j])
                for j, name in enumerate(roles.covariates)
            ),
            times=times,
            max_weight=float(weights.max(initial=1)),
            has_fractional_weights=bool((weights != np.rint(weights)).any()),
        )

    @classmethod
    def combine(cls, parts: Sequence[Self]) -> Self:
        """The survey of consecutive parts."""
        return cls(
            extents=tuple(extent for part in parts for extent in part.extents),
            faults=combine_faults((part.faults, part.height) for part in parts),
            left_out=sum((part.left_out for part in parts), Counter()),
            first=min(part.first for part in parts),
            last=max(part.last for part in parts),
            rounding=max(part.rounding for part in parts),
            events=set().union(*(part.events for part in parts)),
            states=set().union(*(part.states for part in parts)),
            endings=set().union(*(part.endings for part in parts)),
            covariates=tuple(map(Seen.combine, zip(*(p.covariates for p in parts), strict=True))),
            times=TimeSum.combine([part.times for part in parts]),
            max_weight=max(part.max_weight for part in parts),
            has_fractional_weights=any(part.has_fractional_weights for part in parts),
        )


def _extent(parsed: Parsed, roles: Roles) -> Extent:
    sizes = parsed.height, parsed.left_out["empty_rows"], len(parsed.rows)
    if roles.id is None or parsed.ids.is_empty():
        return Extent(*sizes, (), (), is_sorted=True)
    ids = parsed.ids if parsed.ids.dtype.is_numeric() else as_text(parsed.ids)
    ends = pl.Series([ids.min(), ids.max()], dtype=ids.dtype)
    end_keys = tuple(keys_of(ends).tolist())
    return Extent(*sizes, tuple(ends), end_keys, ids.is_sorted())
