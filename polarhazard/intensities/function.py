"""An intensity that the user gives as a plain function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.features import Features
from polarhazard.grids import time_cells
from polarhazard.history.schema import Schema

# Even cells, of which the first is cut ever finer, for hazards like √t that bend sharply at 0.
_EDGES = np.union1d(np.linspace(0, 1, 41), 0.025 * 0.25 ** np.arange(1, 9))
_DEGREE = 5
_POINTS_AT_ONCE = 65_536
# The window is open on the left, so a function need not be defined at its very start.
_EARLIEST = 1e-14


@dataclass(frozen=True, eq=False)
class Function:
    """A user's α(t, x), in the user's time. It is integrated by a Gauss rule on each cell.

    ``breaks`` are further edges, in the user's time, for where it jumps. In x, a category is its
    position in ``schema.covariates[j].levels``.
    """

    function: Callable[[Floats, Floats], ArrayLike]
    name: str
    schema: Schema
    breaks: Floats

    @cached_property
    def edges(self) -> Floats:
        return np.union1d(_EDGES, self.schema.unit_time(self.breaks).clip(0, 1))

    @property
    def degree(self) -> int:
        return _DEGREE

    def hazard(self, features: Features, times: Floats) -> Floats:
        n, span = len(features), self.schema.span
        values = np.empty((times.shape[1], n))
        times = np.broadcast_to(np.maximum(times, _EARLIEST).T, values.shape)
        step = max(1, _POINTS_AT_ONCE // max(n, 1))
        for first in range(0, len(values) if n else 0, step):
            block = self.schema.window[0] + span * times[first : first + step]
            x = np.tile(features.x, len(block)).T
            values[first : first + step] = span * self._call(block.ravel(), x).reshape(block.shape)
        return values.T

    def integral(self, features: Features, times: Floats) -> Floats:
        cells, edges = time_cells(self.edges, times)[0], self.edges
        whole = self._between(features, edges[None, :-1], edges[None, 1:])
        before = np.take_along_axis(whole.cumsum(axis=1) - whole, cells, axis=1)
        return before + self._between(features, edges[cells], times)

    def _between(self, features: Features, left: Floats, right: Floats) -> Floats:
        half = (right - left) / 2
        total = np.zeros((len(features), half.shape[1]))
        for point, weight in zip(*leggauss(_DEGREE + 1), strict=True):
            total += weight * half * self.hazard(features, left + half * (1 + point))
        return total

    def _call(self, t: Floats, x: Floats) -> Floats:
        values = one_for_each_row(f"The function {self.name!r}", self.function(t, x), len(t))
        if not (is_valid := (values >= 0) & (values < np.inf)).all():
            at = is_valid.argmin()
            raise OptionError(
                f"The function {self.name!r} gave {values[at]} at t = {t[at]:g}, x = "
                f"{x[at, :12].tolist()}. A rate is finite and at least 0: clip it, and give a "
                "value where a covariate is missing, which is NaN in x."
            )
        return values


def one_for_each_row(name: str, result: Any, rows: int, dtype: type = float) -> Any:
    """What a user's function of x gave, as an array with a value for each of x's rows."""
    try:
        return np.broadcast_to(np.asarray(result, dtype=dtype), rows)
    except TypeError, ValueError:
        found = f"shape {result.shape}" if hasattr(result, "shape") else f"{result!r:.60}"
        raise OptionError(
            f"{name} must give one value for each of the {rows:,} rows of x, or one for all, "
            f"but gave {found}. A single covariate is x[:, 0]."
        ) from None
