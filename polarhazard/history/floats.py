"""Columns as arrays of floats, and what to say of numbers and dates that arrive as text.

A frame does not tell which reader made it. So each fix is a Polars expression, with one for pandas
that holds for CSV files and workbooks alike.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import DataError
from polarhazard.history.labels import (
    MISSING_MARKS,
    MISSING_SPELLINGS,
    is_missing,
    is_text,
    nameless,
)
from polarhazard.history.schema import Label
from polarhazard.history.wording import on_text, shown, warn

_PLACEHOLDERS = MISSING_SPELLINGS | MISSING_MARKS | {"", "none", "missing", "unknown"}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{{4}}|\d\d)"
    rf"|\d\d?[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{2,4}})([ t].*)?"
)
_NUMBER = re.compile(r"'?[-+−($€£ ]*([.,]?\d[\d.,'’ ]*(e[-+]?\d+)?|inf(inity)?)[-%$€£) ]*")
_FRACTION = re.compile(r"-?\d+[.,]\d+")
_MEASURE = re.compile(r"[<>≤≥=~ ]*-?\d[\d.,]* ?[^\d\W]{0,6}")
# With this many values like "71 kg", or like "1.5", a column is a measurement and not a grading.
_MANY_NUMBERS = 20
_MANY_FRACTIONS = 3
# With this many, it may be either.
_SEVERAL_NUMBERS = 5
_MOSTLY = 0.75
_LONGEST_NUMBER = 64

_DECORATION = r"[\s'’%$€£]"
_DAY_FORMATS = [
    *(mark.join(["%Y", "%m", "%d"]) for mark in "-/."),
    *(
        mark.join([*order, year])
        for mark in "-/. "
        for order in (("%d", "%m"), ("%m", "%d"), ("%d", "%b"))
        for year in ("%Y", "%y")
    ),
    *("%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", "T%H:%M:%S"]
# "%Y" would also read the year 20 from "31/12/20".
_EARLIEST_YEAR = 1000


class _Notation(NamedTuple):
    """A way to write numbers, with the steps that undo it in Polars and in pandas."""

    meaning: str
    pattern: str
    polars: str
    pandas: str

    def reads(self, texts: pl.Series) -> pl.Series:
        return texts.str.contains(f"^{self.pattern}$")

    def advice(self, name: str, polars: str, pandas: str) -> str:
        code = conversion(name, polars + self.polars, pandas + self.pandas)
        return f" If {self.meaning}, use {code}."


def _without(mark: str) -> tuple[str, str]:
    return f".str.replace_all({mark!r}, '', literal=True)", f".str.replace({mark!r}, '')"


_TO_POINT = ".str.replace(',', '.')"
_POINTS = _Notation(
    "points separate thousands",
    r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?",
    *(step + _TO_POINT for step in _without(".")),
)
_NOTATIONS = (
    _Notation("the comma is decimal", r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", _TO_POINT, _TO_POINT),
    _Notation(
        "commas separate thousands", r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?", *_without(",")
    ),
    _POINTS,
)


def as_floats(values: pl.Series) -> Floats:
    """A column of numbers or Booleans as float64, with NaN where it is missing."""
    dtype = values.dtype
    if dtype.is_numeric() or dtype == pl.Boolean:
        return (values if dtype == pl.Float64 else values.cast(pl.Float64)).to_numpy()
    if is_missing(values).all():
        return np.full(len(values), np.nan)
    if is_text(dtype):
        texts = nameless(values).cast(pl.String).drop_nulls().unique(maintain_order=True)
        raise DataError(
            f"Column {values.name!r} must not be text, but holds {_describe(values.name, texts)}"
        )
    if dtype.is_temporal():
        fix = (
            "Turn it into one, such as an age: (pl.col('entry') - pl.col('birth')).dt.total_days()."
        )
    else:
        fix = "Cast it, or give each of its parts a column of its own."
    raise DataError(f"Column {values.name!r} is of type {dtype}, where a number is needed. {fix}")


def check_not_misread(name: str, labels: Iterable[Label | None]) -> None:
    """Refuse text that is really numbers or dates, and would become a category for each value."""
    texts = sorted(label for label in labels if isinstance(label, str))
    telling = [plain for plain in map(_plain, texts) if plain not in _PLACEHOLDERS]
    plain = sum(any(p.fullmatch(t) for p in (_NUMBER, _DATE)) for t in telling)
    alike = sum(any(p.fullmatch(t) for p in (_NUMBER, _DATE, _MEASURE)) for t in telling)
    has_fractions = sum(bool(_FRACTION.fullmatch(text)) for text in telling) >= _MANY_FRACTIONS
    is_mostly = alike >= _MOSTLY * len(telling)
    is_sure = 0 < plain == len(telling) or (is_mostly and (has_fractions or alike >= _MANY_NUMBERS))
    if not is_sure and not (is_mostly and plain >= _SEVERAL_NUMBERS):
        return
    advice = (
        f"holds {_describe(name, texts)} If these are the labels of a category, say so: "
        f"pl.col({name!r}).cast(pl.Categorical)."
    )
    if is_sure:
        raise DataError(f"Column {name!r} is text, but {advice}")
    warn(f"Column {name!r} is text, and is taken as a category, but {advice}")


def conversion(name: str, polars: str = "", pandas: str = "") -> str:
    """The code that makes numbers of a text column, after these steps."""
    return _stripped(name, f"{polars}.cast(pl.Float64)", f"{pandas}.astype(float)")


def _stripped(name: str, polars: str, pandas: str) -> str:
    blank = ".replace('', None)"
    return on_text(name, f".str.strip_chars(){blank}{polars}", f".str.strip(){blank}{pandas}")


def _describe(name: str, texts: Iterable[str]) -> str:
    """What kept a column from being read as numbers or dates, and the code that converts it."""
    stripped = pl.Series(list(texts)).str.strip_chars().unique(maintain_order=True)
    gaps = [text for text in stripped if text and _plain(text) in _PLACEHOLDERS]
    rest = pl.Series([t for t in stripped if _plain(t) not in _PLACEHOLDERS], dtype=pl.String)
    blank = f".replace({gaps!r}, None)" if gaps else ""
    odd = rest.filter(rest.cast(pl.Float64, strict=False).is_null())
    if odd.is_empty():
        return _describe_plain(name, rest, gaps, blank)
    if set(odd.str.to_lowercase()) <= {"true", "false"}:
        digits = ".replace({'true': '1', 'false': '0'})"
        code = conversion(
            name, f"{blank}.str.to_lowercase(){digits}", f"{blank}.str.lower(){digits}"
        )
        return f"Booleans, such as {shown(odd[0])}. Convert it with {code}."
    if 2 * sum(bool(_DATE.fullmatch(_plain(text))) for text in odd) >= len(rest):
        return _describe_dates(name, rest, blank)
    return _describe_numbers(name, rest, odd, blank)


def _describe_plain(name: str, texts: pl.Series, gaps: list[str], blank: str) -> str:
    found = (
        f"{shown(gaps[0])} for a missing value" if gaps else f"numbers, such as {shown(texts[0])}"
    )
    advice = f"{found}. Convert it with {conversion(name, blank, blank)}."
    if texts.str.contains(".", literal=True).any() and _POINTS.reads(texts).all():
        advice += _POINTS.advice(name, blank, blank)
    return advice


def _describe_numbers(name: str, texts: pl.Series, odd: pl.Series, blank: str) -> str:
    bare = texts.str.replace_all(_DECORATION, "")
    polars = pandas = blank
    if marks := "".join(sorted(set(texts.str.extract_all(_DECORATION).explode().drop_nulls()))):
        polars += f".str.replace_all({f'[{marks}]'!r}, '')"
        pandas += f".str.replace({f'[{marks}]'!r}, '', regex=True)"
    found = f"numbers written like {shown(odd[0])}."
    if not bare.cast(pl.Float64, strict=False).has_nulls():
        return f"{found} Convert it with {conversion(name, polars, pandas)}."
    fits = {notation: notation.reads(bare) for notation in _NOTATIONS}
    possible = [notation for notation, fit in fits.items() if fit.all()]
    if not bare.str.contains(".", literal=True).any():
        possible = [notation for notation in possible if notation != _POINTS]
    if possible and all(map(str.isascii, bare)):
        return found + "".join(notation.advice(name, polars, pandas) for notation in possible)
    misfits = texts.filter(~max(fits.values(), key=pl.Series.sum))
    text = next((text for text in misfits if text in odd), odd[0])
    found = f"values that are not plain numbers, such as {shown(text)}. Correct them"
    if len(odd) == len(texts):
        return f"{found}."
    blank += f".replace({text!r}, None)"
    return f"{found}, or make them missing: {conversion(name, blank, blank)}."


def _describe_dates(name: str, texts: pl.Series, blank: str) -> str:
    first = next(text for text in texts if _DATE.fullmatch(_plain(text)))
    formats = [day + clock for day in _DAY_FORMATS for clock in _CLOCK_FORMATS]
    misfits = {form: _misfits(texts, form) for form in formats if not _misfits([first], form)}
    found = f"dates, such as {shown(first)}"
    if misfits and all(misfits.values()):
        other = min(misfits.values(), key=len)[0]
        return f"{found}, beside {shown(other)}. Write all of them as dates, in one way."
    possible = [repr(form) for form, others in misfits.items() if not others]
    # "%B" reads short names of months too, but not in pandas.
    possible = [form for form in possible if "%B" not in form] or possible
    form = possible[0] if len(possible) == 1 else "format"
    code = _stripped(
        name, f"{blank}.str.to_datetime({form})", f"{blank}.pipe(pd.to_datetime, format={form})"
    )
    choice = f" The format may be {' or '.join(possible)}." if len(possible) > 1 else ""
    return f"{found}. Convert it with {code}.{choice}"


def _misfits(texts: Sequence[str] | pl.Series, form: str) -> list[str]:
    values = pl.Series(texts)
    years = values.str.to_datetime(form, strict=False).dt.year()
    return values.filter(years.fill_null(0) < _EARLIEST_YEAR).to_list()


def _plain(text: str) -> str:
    return " ".join(text[:_LONGEST_NUMBER].split()).casefold()
