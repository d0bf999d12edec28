"""Checks of the arguments that every way of fitting shares."""

from math import inf
from numbers import Real
from typing import Any

from polarhazard.errors import OptionError
from polarhazard.history import EventHistory


def check_history(history: Any) -> None:
    if not isinstance(history, EventHistory):
        raise OptionError(
            f"Expected an EventHistory, not a {type(history).__name__}. Wrap the table first: "
            "ph.EventHistory(table, stop=..., event=..., covariates=[...])."
        )


def scaled(name: str, value: Any, factor: float) -> float | None:
    """An optional positive number, times ``factor``."""
    if value is None:
        return None
    if not (isinstance(value, Real) and 0 < float(value) < inf):
        raise OptionError(f"{name} is a finite number above 0, or None, not {value!r}.")
    return float(value) * factor
