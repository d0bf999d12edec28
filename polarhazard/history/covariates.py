"""Covariates as the matrix ``Rows.x``, for the table of a history and for new tables."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.errors import DataError
from polarhazard.history.floats import as_floats
from polarhazard.history.frames import require_columns
from polarhazard.history.labels import as_number, factorize, folded
from polarhazard.history.schema import Covariate, Label, Schema
from polarhazard.history.wording import Fault, Sighting, counted, listed, on_text, shown, warn

_NUMERAL = re.compile(r"\s*([-+\d.e]*\d|true|false)\s*", re.IGNORECASE)
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")
_MOST_RESPELT = 20


def infinite(name: str) -> Fault:
    """The fault of a column with infinite values."""
    return Fault(name, "is infinite", "Correct these values, or the formula that gave them.")


def find_infinite(name: str, values: Floats) -> dict[Fault, Sighting]:
    """That fault, if this column of a new table has it."""
    if not (is_infinite := np.isinf(values)).any():
        return {}
    first = int(is_infinite.argmax())
    return {infinite(name): Sighting(int(is_infinite.sum()), first, str(values[first]))}


def check_finite(name: str, values: Floats) -> None:
    """Refuse a column of a new table that has infinite values."""
    for fault, sighting in find_infinite(name, values).items():
        raise sighting.error(fault)


def encode(schema: Schema, frame: pl.DataFrame, *, quiet: bool = False) -> tuple[Floats, Booleans]:
    """The covariates of a new table, coded as at fitting.

    Returns
    -------
    x : (d, n)
    unknown : (n,)
        The rows with a level that the history did not have, which is NaN in ``x``. Unless
        ``quiet``, one warning names those levels.
    """
    require_columns(frame.columns, (covariate.name for covariate in schema.covariates))
    x = np.empty((len(schema.covariates), frame.height))
    is_unknown, unseen = np.zeros(frame.height, dtype=bool), {}
    for values, covariate in zip(x, schema.covariates, strict=True):
        series = frame.get_column(covariate.name)
        if covariate.levels is None:
            values[:] = as_floats(series)
            continue
        labels, codes = factorize(series)
        positions = positions_of(covariate)
        if any(label is not None and label not in positions for label in labels):
            labels = list(_as_levels(covariate, labels))
            if new := unseen_levels(covariate, labels):
                unseen[covariate.name] = new
                is_new = [label is not None and label not in positions for label in labels]
                is_unknown |= np.array(is_new)[codes]
        values[:] = relabel(codes, labels, positions)
    for values, covariate in zip(x, schema.covariates, strict=True):
        check_finite(covariate.name, values)
    if not quiet:
        warn_of_unseen(unseen, int(is_unknown.sum()))
    return x, is_unknown


def warn_of_unseen(levels: Mapping[str, Sequence[str]], rows: int) -> None:
    """Name the levels, by covariate, that this many rows have and training did not."""
    if rows:
        warn(
            f"Levels not seen in training: {list_unseen(levels)}. The result is null for "
            f"{counted(rows, 'row')}."
        )


def list_unseen(levels: Mapping[str, Sequence[str]]) -> str:
    """The levels of each covariate that has any, for a message."""
    return "; ".join(f"{listed(new)} in {name!r}" for name, new in levels.items() if new)


def decode(schema: Schema, x: Floats) -> pl.DataFrame:
    """The table that ``encode`` turns into ``x``: Float64 and String columns, null for NaN."""
    columns = {}
    for values, covariate in zip(x, schema.covariates, strict=True):
        series = pl.Series(values, dtype=pl.Float64, nan_to_null=True)
        if covariate.levels is not None:
            series = pl.Series(covariate.levels, dtype=pl.String).gather(series.cast(pl.UInt32))
        columns[covariate.name] = series
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=x.shape[1])


def recode(x: Floats, source: Schema, target: Schema) -> tuple[Floats, Booleans]:
    """One history's covariates as another's model expects them. As ``encode``, with no warning."""
    if _coding(source) == _coding(target):
        return x, np.zeros(x.shape[1], dtype=bool)
    return encode(target, decode(source, x), quiet=True)


def relabel(
    codes: Floats | Integers, labels: Sequence[Label | None], positions: Mapping[str, int]
) -> Floats:
    """From positions in ``labels`` to those in ``positions``: NaN for a label that has none."""
    table = [positions.get(label, np.nan) if isinstance(label, str) else np.nan for label in labels]
    return np.array(table, dtype=float)[codes.astype(np.intp)]


def positions_of(covariate: Covariate) -> dict[str, int]:
    """The position of each of a category's levels."""
    return {level: position for position, level in enumerate(covariate.levels or ())}


def unseen_levels(covariate: Covariate, labels: Iterable[Label | None]) -> list[str]:
    """The labels that training did not have. One that is only spelt otherwise is refused."""
    new = sorted(set(filter(None, _as_levels(covariate, labels))) - set(covariate.levels or ()))
    known = {folded(level): level for level in covariate.levels or ()} if new else {}
    if respelt := {label: known[folded(label)] for label in new if folded(label) in known}:
        label, level = next(iter(respelt.items()))
        fix = f".replace({dict(list(respelt.items())[:_MOST_RESPELT])!a})"
        raise DataError(
            f"Column {covariate.name!r} has {shown(label)}, which differs from the training "
            f"level {shown(level)} only by case or spaces. Spell it as in training: "
            f"{on_text(covariate.name, fix, fix)}."
        )
    return new


def _as_levels(covariate: Covariate, labels: Iterable[Label | None]) -> list[str | None]:
    """Labels as text. Where a category was cast from numbers, 1, "1" and "1.0" are one level."""
    levels = set(covariate.levels or ())
    numerals = {
        folded(level).removesuffix(".0"): level
        for level in sorted(filter(_NUMERAL.fullmatch, levels))
    }
    # A reader makes 1 of "01", and a history makes 1 of True.
    numbers = {level: as_number(level) for level in numerals.values()}
    repeats = Counter(numbers.values())
    by_number = {number: level for level, number in numbers.items() if repeats[number] == 1}
    by_interval = {
        interval: level for level in sorted(levels) if (interval := _parse_interval(level))
    }
    found: list[str | None] = []
    for label in labels:
        if label is None or label in levels:
            found.append(label if label is None else str(label))
        elif by_interval and (interval := _parse_interval(str(label))) in by_interval:
            found.append(by_interval[interval])
        elif not isinstance(label, str) and as_number(label) in by_number:
            found.append(by_number[as_number(label)])
        elif isinstance(label, str) or numerals:
            found.append(numerals.get(str(label).casefold().removesuffix(".0"), str(label)))
        else:
            raise DataError(
                f"Column {covariate.name!r} holds {shown(label)}, but in training it was a "
                f"category with the levels {listed(covariate.levels or ())}. Give those labels."
            )
    return found


def _parse_interval(label: str) -> tuple[str, float, float, str] | None:
    """The brackets and ends of a bin of ``pd.cut``, which is "(0, 10]" or "(0.0, 10.0]"."""
    if match := _INTERVAL.fullmatch(label):
        with suppress(ValueError):
            return match[1], float(match[2]), float(match[3]), match[4]
    return None


def _coding(schema: Schema) -> list[tuple[str, tuple[str, ...] | None]]:
    return [(covariate.name, covariate.levels) for covariate in schema.covariates]
