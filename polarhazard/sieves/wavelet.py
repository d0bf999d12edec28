"""Wavelet sieves: appendix A.1.2."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from polarhazard.sieves.base import Knots, PerAxis, Sieve
from polarhazard.sieves.basis import Axis, Basis
from polarhazard.sieves.cdv import scaling_functions


@dataclass(frozen=True)
class Wavelet(Sieve):
    """The span ⊗ V_m of Cohen-Daubechies-Vial wavelets on an interval, below level m on each axis.

    Each function is held as its projection on polynomial pieces of finer cells, so that integrals
    are exact. Levels too coarse for the wavelet give the polynomials that it reproduces.

    Parameters
    ----------
    levels
        ``(m_time, m_1, ..., m_d)``. None lets a family pick them.
    vanishing_moments
        From 1 (Haar) to 4: one number, or one for each axis.
    knots
        "quantile" stretches the wavelets' equal cells onto quantiles.
    penalty
        As for :class:`PiecewisePolynomial`.

    Examples
    --------
    >>> import polarhazard as ph
    >>> ph.Wavelet((4, 2), vanishing_moments=2).dimension
    64
    """

    levels: Sequence[int] | None = None
    vanishing_moments: PerAxis = 2
    knots: Knots = "uniform"
    _: KW_ONLY
    penalty: float = 0.0

    def __post_init__(self) -> None:
        self._check("vanishing_moments", 1, 4)

    @property
    def degrees(self) -> PerAxis:
        moments = self.vanishing_moments
        return moments - 1 if isinstance(moments, int) else tuple(count - 1 for count in moments)

    def moment_level(self, level: int) -> int:
        # Two levels more bring the projections within 4% of the wavelets, at 4 times the cells.
        return level + (2 if len(self.levels or ()) <= 2 and level <= 8 else 0)

    @staticmethod
    def axis_dimension(level: int, degree: int) -> int:
        return 1 << level if 1 << level >= 2 * (degree + 1) else degree + 1

    @staticmethod
    def axis_basis(axis: Axis, level: int, degree: int) -> Basis:
        functions = scaling_functions(degree + 1, level, axis.level)
        functions = functions[:, np.diff(axis.knots) > 0]
        functions = functions[functions.any(axis=(1, 2))]
        dimension, active = len(functions), np.abs(functions).sum(axis=2) > 0
        first, end = active.argmax(axis=0), dimension - active[::-1].argmax(axis=0)
        width = (end - first).max()
        first = np.minimum(first, dimension - width)
        local = functions[first[:, None] + np.arange(width), np.arange(len(first))[:, None]]
        return Basis(axis.knots_at(axis.level), first, local, dimension, dimension)
