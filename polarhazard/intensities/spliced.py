"""An intensity with a constant tail."""

from dataclasses import dataclass

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Features
from polarhazard.intensities.base import Intensity


@dataclass(frozen=True, eq=False)
class Spliced:
    """``head`` up to the ``horizon``, and the constant ``rate`` after it."""

    head: Intensity
    horizon: float
    rate: float

    @property
    def edges(self) -> Floats:
        edges = self.head.edges
        return np.append(edges[edges < self.horizon], [self.horizon, 1])

    @property
    def degree(self) -> int:
        return self.head.degree

    def hazard(self, features: Features, times: Floats) -> Floats:
        head = self.head.hazard(features, np.minimum(times, self.horizon))
        return np.where(times > self.horizon, self.rate, head)

    def integral(self, features: Features, times: Floats) -> Floats:
        head = self.head.integral(features, np.minimum(times, self.horizon))
        return head + self.rate * np.maximum(times - self.horizon, 0)
