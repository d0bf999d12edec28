"""Tensor-product splines."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.grids import interpolation
from polarhazard.sieves.base import HIGHEST_DEGREE, Knots, PerAxis, Sieve
from polarhazard.sieves.basis import Axis, Basis


@dataclass(frozen=True)
class Spline(Sieve):
    """Piecewise polynomials whose pieces join as smoothly as their degree allows.

    Parameters
    ----------
    levels, degree, knots
        As for :class:`PiecewisePolynomial`.
    penalty
        Weighs the squared second differences of the B-spline coefficients along each axis. At 1, a
        second difference as large as the rate itself costs about what one event can pay for.
        Functions that are linear on each axis cost nothing. "auto" learns a penalty for each
        main effect and interaction from the data.

    Examples
    --------
    >>> import polarhazard as ph
    >>> ph.Spline((3, 1), degree=3, penalty=1.0).dimension
    55
    """

    levels: Sequence[int] | None = None
    degree: PerAxis = 3
    knots: Knots = "quantile"
    _: KW_ONLY
    penalty: float | Literal["auto"] = 0.0

    def __post_init__(self) -> None:
        self._check("degree", 0, HIGHEST_DEGREE, learns_penalty=True)

    @property
    def degrees(self) -> PerAxis:
        return self.degree

    @staticmethod
    def axis_dimension(level: int, degree: int) -> int:
        return (1 << level) + degree

    @staticmethod
    def axis_basis(axis: Axis, level: int, degree: int) -> Basis:
        from scipy.interpolate import BSpline  # Slow to import, and predicting does not need it.

        edges = axis.knots_at(level)
        cells, knots = len(edges) - 1, np.pad(edges, degree, mode="edge")
        points, to_coefficients = interpolation(degree, low=-1)
        places = edges[:-1, None] + np.diff(edges)[:, None] * (points + 1) / 2
        values = BSpline.design_matrix(places.ravel(), knots, degree, extrapolate=True).data
        coefficients = values.reshape(cells, degree + 1, -1).transpose(0, 2, 1) @ to_coefficients.T
        dimension = cells + degree
        differences = _differences(knots, degree, dimension)
        return Basis(edges, np.arange(cells), coefficients, dimension, dimension, differences)


def _differences(knots: Floats, degree: int, dimension: int) -> Floats:
    """Second differences, divided so that straight lines give 0 on any knots."""
    steps = np.diff(np.eye(dimension), axis=0)
    if degree == 0:
        return steps
    gaps = knots[degree + 1 : degree + dimension] - knots[1:dimension]
    bends = np.diff(steps / (gaps / gaps.max())[:, None], axis=0)
    return bends * (4 / np.abs(bends).sum(axis=1, keepdims=True))
