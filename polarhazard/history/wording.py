"""The parts that messages about a table have in common."""

import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from polarhazard.errors import DataError, PolarHazardWarning

_PACKAGE = str(Path(__file__).parents[1])
_LONGEST_VALUE = 80


class Fault(NamedTuple):
    """Something that can be wrong with rows of a column, and what to do about it."""

    column: str
    problem: str
    fix: str


@dataclass(frozen=True)
class Sighting:
    """How many rows have a fault, and the first of them."""

    rows: int
    position: int
    example: str

    def error(self, fault: Fault) -> DataError:
        """The error that tells the user."""
        return DataError(
            f"Column {fault.column!r} {fault.problem} in {counted(self.rows, 'row')}, "
            f"such as row {self.position} ({self.example}). {fault.fix}"
        )


def combine_faults(parts: Iterable[tuple[Mapping[Fault, Sighting], int]]) -> dict[Fault, Sighting]:
    """The faults of a table, from the faults and the height of each of its consecutive parts."""
    faults: dict[Fault, Sighting] = {}
    offset = 0
    for found, height in parts:
        for fault, new in found.items():
            old = faults.get(fault, replace(new, rows=0, position=offset + new.position))
            faults[fault] = replace(old, rows=old.rows + new.rows)
        offset += height
    return faults


def counted(number: int, noun: str) -> str:
    """'1 row' or '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown(value: Any) -> str:
    """A value as it would be typed, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def listed(values: Iterable[Any], most: int = 12) -> str:
    """The first few values, and how many others there are."""
    every = list(values)
    text = ", ".join(map(shown, every[:most]))
    return text if len(every) <= most else f"{text} and {len(every) - most:,} more"


def on_text(name: str, polars: str, pandas: str) -> str:
    """The code that takes these steps on a column's text, in each library."""
    return (
        f"pl.col({name!r}).cast(pl.String){polars} (pandas: table[{name!r}].astype('str'){pandas})"
    )


def warn(message: str) -> None:
    """Issue a warning that points at the user's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PolarHazardWarning, stacklevel=level)
