"""Columns of labels: numbering them, and checking their spelling and their number."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from polarhazard import limits
from polarhazard.arrays import Booleans, Integers
from polarhazard.errors import DataError, LimitError
from polarhazard.history.schema import Label
from polarhazard.history.wording import listed, on_text, shown

MISSING_SPELLINGS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "."}
    | {"#n/a", "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!"}
)
# These stand for a missing value in some tables, and for "no" in others.
MISSING_MARKS = frozenset(["-", "--", "–", "—", "?"])
_INVISIBLE = re.compile(r"[\s\x00-\x1f\xad\u200b\u2060\ufeff]")
# East Asian keyboards type these for ASCII. NFKC would also make "m2" of "m²".
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# Polars takes longer to start a query than Python takes to look at this many values.
_FEW_ROWS = 256
_SMALL_RANGE = 1024
_TRUTH_VALUES = {"true": "1", "false": "0"}


def is_text(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds strings."""
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def nameless(values: pl.Series) -> pl.Series:
    """A column that is safe to work on: many methods read a name like ``^a.*$`` as a pattern."""
    return values.alias("")


def is_missing(values: pl.Series) -> Booleans:
    """Which values are null, NaN or blank text."""
    values = nameless(values)
    if values.dtype.is_float():
        return np.isnan(values.to_numpy())
    if is_text(values.dtype):
        return (values.cast(pl.String).str.strip_chars() == "").fill_null(True).to_numpy()
    return values.is_null().to_numpy() if values.has_nulls() else np.zeros(len(values), dtype=bool)


def as_label(value: Any) -> Label | None:
    """A value as a label: None if it is missing, and an int if it is a whole number."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float | Decimal):
        number = float(value)
        return None if np.isnan(number) else int(number) if number.is_integer() else number
    if value is None or isinstance(value, int):
        return value
    return str(value) if str(value).strip() else None


def factorize(values: pl.Series) -> tuple[list[Label | None], Integers]:
    """The labels in a column, and each row's position among them. None may occur repeatedly."""
    dtype = values.dtype
    if not (is_text(dtype) or dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        raise DataError(
            f"Column {values.name!r} is of type {dtype}, but must hold labels: text, numbers or "
            "Booleans. Derive such a column from it, with is_not_null() for instance."
        )
    values = nameless(values)
    if len(values) <= _FEW_ROWS or dtype == pl.Null:
        positions: dict[Any, int] = {}
        codes = [positions.setdefault(value, len(positions)) for value in values.to_list()]
        return list(map(as_label, positions)), np.array(codes, dtype=np.intp)
    if (dtype.is_integer() or dtype == pl.Boolean) and not values.has_nulls():
        low, high = as_label(values.min()), as_label(values.max())
        if isinstance(low, int) and isinstance(high, int) and 0 <= low <= high < _SMALL_RANGE:
            numbers = values.cast(pl.Int64).to_numpy()
            present = np.bincount(numbers) > 0
            return list(map(type(low), np.flatnonzero(present))), (present.cumsum() - 1)[numbers]
    if is_text(dtype):
        values = values.cast(pl.String)
    distinct = values.drop_nulls().unique().sort()
    if is_text(dtype):
        found = values.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64)
    else:
        found = distinct.search_sorted(values).cast(pl.Int64).set(values.is_null(), None)
    labels = [*map(as_label, distinct.to_list()), *([None] if values.has_nulls() else [])]
    return labels, found.fill_null(len(distinct)).to_numpy()


def folded(label: Any) -> str:
    """A label without the differences that people do not see as one."""
    narrow = str(label).translate(_FULL_WIDTH)
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", narrow).casefold())


def spelling(label: Any) -> str:
    """A state or a cause as text, so that the 1 of one table is the "1" or 1.0 of another."""
    text = str(as_label(label)).removesuffix(".0")
    return _TRUTH_VALUES.get(text.lower(), text)


def as_number(label: Label | None) -> float | None:
    """The number that a label stands for, if any. A fraction is the same in Float32 and Float64."""
    text = spelling(label)
    try:
        number = float(text)
    except ValueError:
        return None
    # Python would read the label "18_25" as a number.
    if "_" in text or not np.isfinite(number):
        return None
    return number if number.is_integer() else float(np.float32(number))


def check_spelling(name: str, labels: Iterable[Label | None]) -> None:
    """Refuse labels that differ only by case or spaces."""
    spellings = defaultdict(set)
    for label in labels:
        if isinstance(label, str):
            spellings[folded(label)].add(label)
    if clashes := sorted(sorted(group) for group in spellings.values() if len(group) > 1):
        first, *others = clashes[0]
        polars, pandas = ".str.strip_chars().str.to_lowercase()", ".str.strip().str.lower()"
        if any(other.strip().lower() != first.strip().lower() for other in others):
            polars = pandas = f".replace({others!a}, {first!a})"
        raise DataError(
            f"Column {name!r} has labels that differ only by case or spaces: {listed(clashes[0])}. "
            f"If they mean the same, use {on_text(name, polars, pandas)}; if not, rename one."
        )


def check_level_count(name: str, labels: Collection[Any]) -> None:
    """Refuse more labels than a category may have."""
    if len(labels) > limits.CATEGORY_LEVELS:
        raise LimitError(
            f"Column {name!r} has more than {limits.CATEGORY_LEVELS:,} distinct labels, such as "
            f"{shown(next(iter(labels)))}. If it is an identifier or free text, leave it out; "
            "otherwise group its labels."
        )
