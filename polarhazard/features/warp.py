"""A smooth change of scale that evens out a skewed variable, and curves on that scale."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from polarhazard.arrays import Floats
from polarhazard.grids import powers

_BENDS = np.concatenate([[0], 3.0 ** np.arange(1, 10), -(3.0 ** np.arange(1, 10))])


@dataclass(frozen=True)
class Warp:
    """Maps [low, high] onto [−1, 1] through log(1 + bend × u), where u runs over [0, 1].

    A bend of 0 is a straight line; a negative one is the mirror image, for a long left tail.
    Unlike ranks, the map has no kinks, so a smooth function stays smooth.
    """

    low: float
    high: float
    bend: float = 0.0

    @classmethod
    def evening(cls, quantiles: Floats, low: float, high: float) -> Warp:
        """The warp that spreads these equally spaced quantiles most evenly."""
        even = np.linspace(-1, 1, len(quantiles))
        gaps = np.array([np.mean((cls(low, high, b)(quantiles) - even) ** 2) for b in _BENDS])
        # A straight line keeps linear effects linear, so a bend has to be clearly better.
        gaps[0] = gaps[0] / 2 - 0.01
        return cls(low, high, float(_BENDS[gaps.argmin()]))

    def __call__(self, values: Floats) -> Floats:
        place = (values - self.low) * (1 / (self.high - self.low))
        np.minimum(np.maximum(place, 0, out=place), 1, out=place)
        if self.bend > 0:
            return np.log1p(self.bend * place) * (2 / np.log1p(self.bend)) - 1
        if self.bend < 0:
            return 1 - np.log1p(self.bend * (place - 1)) * (2 / np.log1p(-self.bend))
        return 2 * place - 1


def curves(values: Floats, count: int) -> Floats:
    """``count`` ever more wiggly polynomials of values in [−1, 1]: (count, n).

    Their second derivatives are orthonormal, so a sum of squared coefficients is the roughness
    ∫ f″², and they are orthogonal to straight lines.
    """
    return _curve_coefficients(count) @ powers(values, count + 2)


@cache
def _curve_coefficients(count: int) -> Floats:
    coefficients = np.zeros((count, count + 2))
    for order in range(count):
        series = legendre.legint(np.eye(order + 1)[order] * np.sqrt(2 * order + 1), 2)
        series[:2] = 0
        coefficients[order, : order + 3] = legendre.leg2poly(series)
    return coefficients
