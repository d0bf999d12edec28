"""An intensity learned on one history, in the time and coding of another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Encoder, Features
from polarhazard.grids import ROUNDING
from polarhazard.history.covariates import recode
from polarhazard.history.schema import Schema
from polarhazard.intensities.base import Intensity, extrapolate_hazard, held_integral


@dataclass(frozen=True, eq=False)
class Rebased:
    """An intensity learned on a history with the schema ``own``, for one with ``other``.

    Outside its own window it is held at its value at the nearer end. A level that it has not seen
    counts as missing.
    """

    intensity: Intensity
    encoder: Encoder
    own: Schema
    other: Schema

    @cached_property
    def edges(self) -> Floats:
        moved = (self.intensity.edges - self.offset) / self.scale
        return np.union1d(moved.clip(0, 1), [0.0, 1.0])

    @property
    def degree(self) -> int:
        return self.intensity.degree

    def hazard(self, features: Features, times: Floats) -> Floats:
        own_times = self.offset + self.scale * times
        return self.scale * extrapolate_hazard(self.intensity, self._recoded(features), own_times)

    def compute_end_rates(self, features: Features) -> Floats:
        rates = self.hazard(features, np.array([[0.0, 1.0]]))
        if self.offset + self.scale > 1 - ROUNDING:
            # The value at the end of its own window may be a point mass, which must not be held.
            rates[:, 1] = self.hazard(features, np.array([[np.inf]]))[:, 0]
        return rates

    def integral(self, features: Features, times: Floats) -> Floats:
        features = self._recoded(features)
        values = held_integral(self.intensity, features, self.offset + self.scale * times)
        if self.offset:
            values = values - held_integral(self.intensity, features, np.array([[self.offset]]))
        return values

    @property
    def offset(self) -> float:
        return (self.other.window[0] - self.own.window[0]) / self.own.span

    @property
    def scale(self) -> float:
        return self.other.span / self.own.span

    def _recoded(self, features: Features) -> Features:
        return self.encoder.features(recode(features.x, self.other, self.own)[0])
