"""A regression as a member of the dictionary."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.base import HALF, Candidate, Fits, Fitted
from polarhazard.families.thresholds import Window, moved, windows
from polarhazard.families.training import Training
from polarhazard.features import Encoder
from polarhazard.intensities import Gridded
from polarhazard.moments import Batch, Weighting, total_loss
from polarhazard.regression import STEADY, Likelihood, Regression

# Placing a threshold costs about what two coefficients do. On the rows where it was found, the
# best of hundreds of cuts also gains this much more deviance by luck alone.
_FREEDOM_OF_A_CUT, _LUCK_OF_A_CUT = 2, 8


@dataclass(frozen=True, eq=False)
class Regressed(Candidate):
    """A fitted regression. If that was to a sample, it takes one more Newton step on all rows."""

    name: str
    fit: Regression
    encoder: Encoder
    bound: float | None
    falls_short: bool = False
    may_imitate: bool = False
    # What a least-squares fit was weighted with. A likelihood takes no notice of it.
    weighting: Weighting = field(default_factory=Weighting)
    # The thresholds that the last step may move, and then where it moved them.
    windows: Sequence[Window] = ()
    places: Sequence[float] = ()

    @classmethod
    def of(cls, name: str, fit: Regression, training: Training, **more: Any) -> Regressed:
        movable = windows(fit.layout, training.batch) if training.share < 1 else []
        return cls(name, fit, training.features.encoder, training.bound, windows=movable, **more)

    @cached_property
    def intensity(self) -> Gridded:
        """With the penalties eased towards ``HALF``, as far as each effect is established."""
        fit, layout = self.fit, self.fit.layout
        eased = fit.precisions * (1 - (1 - HALF) * np.clip(fit.freedom, 0, 1))
        released = (fit.precisions - eased) * fit.theta
        theta = fit.theta + np.linalg.solve(fit.curvature + np.diag(eased), released)
        if self.places:
            layout, theta = moved(layout, theta, list(zip(self.windows, self.places, strict=True)))
        return layout.on_nodes().intensity(theta, self.bound)

    def slope(self, training: Batch) -> list[Floats]:
        likelihood = Likelihood(self.fit.layout, training.weighted(self.weighting))
        _, gradient, mass = likelihood.evaluate(self.fit.theta)
        gains = [window.gains(self.intensity, training) for window in self.windows]
        return [gradient, likelihood.curvature_diagonal(mass), *gains]

    def step(self, slope: list[Floats]) -> Regressed:
        """The sample's correlations serve for the curvature, scaled to the exact diagonal."""
        gradient, diagonal, *gains = slope
        sample = self.fit.curvature
        sampled = sample.diagonal()
        # A term that the sample barely saw, such as a rare level, keeps no correlations.
        typical = diagonal[0] / sampled[0]
        unseen = np.maximum(diagonal - 2 * typical * sampled, 0)
        curvature = typical * sample + np.diag(unseen)
        places = [window.best(own) for window, own in zip(self.windows, gains, strict=True)]
        return replace(
            self, fit=self.fit.extended_to(gradient, curvature, self.encoder), places=places
        )

    def measure(self, training: Batch, learning: Batch) -> float:
        return total_loss(self.intensity, learning)

    def solve(self, sums: float) -> Fits:
        freedom, places = self.fit.freedom, self.fit.layout.places
        used = {f.feature for b, at in places.items() if freedom[at].sum() > 0.3 for f in b.term}
        dimension = float(freedom.sum() + _FREEDOM_OF_A_CUT * self._cuts)
        return Fitted(self.intensity, self.name, dimension, sorted(used)).solve(sums)

    def rehearse(self, sample: Batch) -> Fits:
        return super().rehearse(sample).lucky(lambda _: _LUCK_OF_A_CUT * self._cuts)

    @property
    def _cuts(self) -> int:
        rules = (block for block in self.fit.layout.effects if block.kind == "rule")
        return sum(len(rule.term) + (rule.profile != STEADY) for rule in rules)
