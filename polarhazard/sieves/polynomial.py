"""Piecewise polynomials: appendix A.1.1."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from polarhazard.sieves.base import HIGHEST_DEGREE, Knots, PerAxis, Sieve
from polarhazard.sieves.basis import Axis, Basis


@dataclass(frozen=True)
class PiecewisePolynomial(Sieve):
    """Functions that are a polynomial on each cell of a dyadic grid, with jumps between cells.

    Parameters
    ----------
    levels
        ``(m_time, m_1, ..., m_d)``: axis i has 2^m_i cells. None lets a family pick them.
    degree
        One number, or one for each axis.
    knots
        "quantile" puts cell edges at quantiles; "uniform" is the paper's regular partition.
    penalty
        Shrinks towards the product of the marginal rates, with this many imaginary events for each
        coefficient.

    Examples
    --------
    >>> import polarhazard as ph
    >>> ph.PiecewisePolynomial((3, 1), degree=1).dimension
    64
    """

    levels: Sequence[int] | None = None
    degree: PerAxis = 1
    knots: Knots = "quantile"
    _: KW_ONLY
    penalty: float = 0.0

    def __post_init__(self) -> None:
        self._check("degree", 0, HIGHEST_DEGREE)

    @property
    def degrees(self) -> PerAxis:
        return self.degree

    @staticmethod
    def axis_dimension(level: int, degree: int) -> int:
        return (degree + 1) << level

    @staticmethod
    def axis_basis(axis: Axis, level: int, degree: int) -> Basis:
        edges, size = axis.knots_at(level), degree + 1
        cells = len(edges) - 1
        monomials = np.tile(np.eye(size), (cells, 1, 1))
        return Basis(edges, np.arange(cells) * size, monomials, cells * size, size)
