"""Sieves and their solver. NumPy and SciPy only: nothing here sees a row."""

from polarhazard.sieves.base import Sieve
from polarhazard.sieves.basis import Axis
from polarhazard.sieves.moments import Moments
from polarhazard.sieves.polynomial import PiecewisePolynomial
from polarhazard.sieves.problem import Problem, Solution
from polarhazard.sieves.spline import Spline
from polarhazard.sieves.wavelet import Wavelet

__all__ = [
    "Axis",
    "Moments",
    "PiecewisePolynomial",
    "Problem",
    "Sieve",
    "Solution",
    "Spline",
    "Wavelet",
]
