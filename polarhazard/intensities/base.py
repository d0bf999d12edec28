"""What every fitted intensity can do."""

from typing import Protocol

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Features
from polarhazard.grids import ROUNDING


class Intensity(Protocol):
    """A function α(t, x) ≥ 0 of unit time that is a polynomial in t between its ``edges``.

    Cells are open on the left, and t = 0 has the first cell's value. ``times`` lie in [0, 1] and
    have shape (1, T), for every row at every time, or (n, T). Results have shape (n, T).
    """

    @property
    def edges(self) -> Floats:
        """Increasing times from 0 to 1."""

    @property
    def degree(self) -> int:
        """The degree in t on each cell."""

    def hazard(self, features: Features, times: Floats) -> Floats:
        """α(t, x)."""

    def integral(self, features: Features, times: Floats) -> Floats:
        """The exact integral of α(s, x) over s in (0, t]."""


def compute_end_rates(intensity: Intensity, features: Features) -> Floats:
    """Return the rates that hold before and after the window: (n, 2).

    They are α at its ends, unless the intensity has a method of this name.
    """
    if hasattr(intensity, "compute_end_rates"):
        return intensity.compute_end_rates(features)
    return np.maximum(intensity.hazard(features, np.array([[0.0, 1.0]])), 0.0)


def extrapolate_hazard(intensity: Intensity, features: Features, times: Floats) -> Floats:
    """Return α at any times, with ``compute_end_rates`` outside [0, 1]."""
    rates = np.maximum(intensity.hazard(features, times.clip(0.0, 1.0)), 0.0)
    is_before, is_after = times < 0, times > 1 + ROUNDING
    if not (is_before.any() or is_after.any()):
        return rates
    end_rates = compute_end_rates(intensity, features)
    return np.select([is_before, is_after], [end_rates[:, :1], end_rates[:, 1:]], rates)


def held_integral(intensity: Intensity, features: Features, times: Floats) -> Floats:
    """``integral`` at any times, with ``compute_end_rates`` outside [0, 1]."""
    inside = np.clip(times, 0.0, 1.0)
    values = intensity.integral(features, inside)
    outside = times - inside
    if not outside.any():
        return values
    ends = compute_end_rates(intensity, features)
    return values + outside * np.where(outside < 0, ends[:, :1], ends[:, 1:])
