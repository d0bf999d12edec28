"""The codes that all parts of a table share, chosen from its survey."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polarhazard.errors import DataError
from polarhazard.history.covariates import positions_of, relabel
from polarhazard.history.floats import check_not_misread
from polarhazard.history.labels import MISSING_SPELLINGS, check_spelling, folded
from polarhazard.history.outcomes import Outcomes, find_outcomes
from polarhazard.history.parsing import Parsed
from polarhazard.history.roles import Roles
from polarhazard.history.rows import Rows
from polarhazard.history.schema import Covariate, Schema
from polarhazard.history.survey import Seen, Survey
from polarhazard.history.wording import counted, listed, on_text, shown, warn

# Exposures this close are equal: their sums differ by less with the order of the rows.
_TIED_EXPOSURE = 1e-9
# A covariate with this many levels, and nearly one for each individual, is an identifier.
_IDENTIFIER_LEVELS = 15
_IDENTIFIER_SHARE = 0.9


@dataclass(frozen=True)
class Codebook:
    """How to turn a parsed part into rows. The schema's kind and initial states are provisional."""

    roles: Roles
    schema: Schema
    outcomes: Outcomes

    @property
    def rounding(self) -> float:
        return self.schema.rounding

    @classmethod
    def of(cls, survey: Survey, roles: Roles) -> Self:
        """The codes for a surveyed table, or the error that it deserves."""
        for fault, sighting in survey.faults.items():
            raise sighting.error(fault)
        if survey.rows == 0:
            reasons = "".join(
                f" {k.replace('_', ' ').capitalize()}: {n:,}." for k, n in survey.left_out.items()
            )
            raise DataError(f"The table has no rows to learn from.{reasons}")
        if (
            roles.weight_kind is None
            and survey.max_weight > 1
            and not survey.has_fractional_weights
        ):
            raise DataError(
                f"Column {roles.weight!r} holds whole numbers, up to {survey.max_weight:g}, which "
                'have two readings. Give weight_kind="frequency" if a row stands for that many '
                'identical individuals, or weight_kind="sampling" if it is one individual and '
                "only the ratios of the weights matter."
            )
        outcomes = find_outcomes(survey, roles)
        window = roles.window or (survey.first, survey.last)
        if not 0 < window[1] - window[0] < np.inf:
            raise DataError(
                f"The times in column {roles.stop!r} run from {window[0]} to {window[1]}, so "
                "nobody is at risk for a length of time that can be measured."
            )
        schema = Schema(
            covariates=tuple(map(_covariate, survey.covariates)),
            kind=outcomes.kind,
            window=window,
            states=outcomes.states,
            transitions=outcomes.transitions,
            initial_states=(),
            unit=roles.unit,
            cause=outcomes.cause,
            rounding=survey.rounding,
        )
        return cls(roles, schema, outcomes)

    def without_covariates(self) -> Self:
        """The codebook for a pass that needs only times and outcomes."""
        roles, schema = replace(self.roles, covariates=()), replace(self.schema, covariates=())
        return replace(self, roles=roles, schema=schema)

    def code(self, parsed: Parsed, first_key: int) -> Rows:
        """The rows in the shared codes, and still in the user's time. This uses ``parsed`` up."""
        rows = self.outcomes.code(parsed)
        for j, labels in parsed.labels.items():
            rows.x[j] = relabel(rows.x[j], labels, positions_of(self.schema.covariates[j]))
        if self.roles.id is None:
            return replace(rows, key=rows.key + np.uint64(first_key))
        return rows

    def in_unit_time(self, rows: Rows) -> Rows:
        """The rows with the window as [0, 1]."""
        stop = self.schema.unit_time(rows.stop)
        return replace(rows, start=self.schema.unit_time(rows.start), stop=stop, event_time=stop)


def review_covariates(survey: Survey, individuals: int, row_count: int) -> list[str]:
    """Refuse identifiers, and warn of what is probably not meant. Returns the constant ones."""
    for seen in survey.covariates:
        levels, chances = len(seen.exposure), min(individuals, row_count - seen.missing)
        is_declared = isinstance(seen.dtype, pl.Enum)
        if levels >= max(_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE * chances) and not is_declared:
            column = f"table[{seen.name!r}]"
            raise DataError(
                f"Column {seen.name!r} has {levels:,} different labels, such as "
                f"{shown(min(seen.exposure))}, for {counted(individuals, 'individual')}. If it "
                "is an identifier or free text, take it out of covariates, or group its labels. If "
                "it is a category, as it may be in a small table to score, cast it to "
                f"pl.Enum({column}.cast(pl.String).drop_nulls().unique().sort()) "
                f"(pandas: {column}.astype('category').cat.as_ordered())."
            )
        spelt = sorted(level for level in seen.exposure if folded(level) in MISSING_SPELLINGS)
        if spelt and seen.dtype == pl.String:
            blank = f".replace({spelt!r}, None)"
            warn(
                f"Column {seen.name!r} has the label {listed(spelt)}, which is kept as a level of "
                f"its own. If it means missing, use {on_text(seen.name, blank, blank)}."
            )
    if constant := [seen.name for seen in survey.covariates if _is_constant(seen, survey.rows)]:
        warn(
            f"These covariates never vary, so a fit to this history cannot use them: "
            f"{listed(constant)}. A model that is scored on it still does."
        )
    return constant


def _is_constant(seen: Seen, rows: int) -> bool:
    has_one_value = _is_one_number(seen) or len(seen.exposure) == 1
    return seen.missing == rows or (has_one_value and seen.missing == 0)


def _is_one_number(seen: Seen) -> bool:
    """Up to rounding. Large numbers, such as ids and timestamps, may truly differ by a few bits."""
    return 0 <= seen.high - seen.low <= 1e-12 * min(abs(seen.low), 1e8)


def _covariate(seen: Seen) -> Covariate:
    has_numbers, has_missing = seen.low <= seen.high, seen.missing > 0
    if not seen.exposure:
        low, high = (seen.low, seen.high) if has_numbers else (0.0, 0.0)
        return Covariate(seen.name, None, low, low if _is_one_number(seen) else high, has_missing)
    if has_numbers:
        raise DataError(
            f"Column {seen.name!r} holds numbers in some partitions and text, such as "
            f"{shown(min(seen.exposure))}, in others. Give it one type."
        )
    if seen.dtype == pl.String:
        check_not_misread(seen.name, seen.exposure)
    check_spelling(seen.name, seen.exposure)
    levels = _by_falling_exposure(seen.exposure)
    if isinstance(seen.dtype, pl.Enum):
        reference = next(level for level in seen.dtype.categories if level in seen.exposure)
        levels.sort(key=lambda level: level != reference)
    return Covariate(seen.name, tuple(levels), 0.0, len(levels) - 1.0, has_missing)


def _by_falling_exposure(exposure: dict[str, float]) -> list[str]:
    """Levels with the same exposure go in alphabetical order."""
    levels = sorted(exposure, key=exposure.__getitem__, reverse=True)
    amounts = np.array([exposure[level] for level in levels])
    ranks = np.cumsum(np.r_[False, amounts[1:] < amounts[:-1] * (1 - _TIED_EXPOSURE)])
    return [level for _, level in sorted(zip(ranks.tolist(), levels, strict=True))]
