"""Newton's method with one pass over all the rows for each step, from the sample's fit."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Encoder
from polarhazard.regression import Regression

# A fit has settled once Newton's next step has a squared length, in standard errors, below this.
_SETTLED = 0.001
# Fresh penalties may cost some likelihood. A step that costs more than this has gone too far.
_MOST_LOSS = 20.0


class Derivatives(NamedTuple):
    """What all the rows say about a fit."""

    value: float
    gradient: Floats
    curvature: Floats
    gradient_variance: Floats
    loss: float
    odd_weights: int


@dataclass(frozen=True, eq=False)
class Climb:
    """One transition's fit; and the coefficients and objective before its last step, if any."""

    fit: Regression
    events: float
    before: tuple[Floats, float] | None = None

    def is_settled(self, sums: Derivatives) -> bool:
        if self._has_overshot(sums):
            return False
        fit = replace(self.fit, curvature=sums.curvature)
        slope = sums.gradient - fit.precisions * fit.theta
        return bool(slope @ fit.covariance @ slope < _SETTLED)

    def stepped(self, sums: Derivatives, encoder: Encoder) -> Self:
        """A step on; or back, where an outlier makes the rate explode."""
        fit = self.fit
        if not self._has_overshot(sums):
            onward = fit.extended_to(sums.gradient, sums.curvature, encoder)
            return replace(self, fit=onward, before=(fit.theta, sums.value))
        if self.before:
            return replace(self, fit=replace(fit, theta=(fit.theta + self.before[0]) / 2))
        # The sample lacked the outlier. Without effects, no row can explode.
        theta = fit.theta * (np.arange(fit.layout.size) < len(fit.layout.baseline))
        return replace(self, fit=replace(fit, theta=theta), before=(theta, -np.inf))

    def _has_overshot(self, sums: Derivatives) -> bool:
        if self.fit.layout.link != "log" or self.fit.is_stuck:
            return False
        if self.before:
            return sums.value < self.before[1] - _MOST_LOSS
        # The level's gradient is the events less those expected.
        return bool(sums.value == -np.inf or sums.gradient[0] < -self.events)
