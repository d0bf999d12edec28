"""Slow references that cut every row at every knot, and share no integral with the package."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import minimize

import polarhazard as ph
from polarhazard.sieves.cdv import scaling_functions


@dataclass(frozen=True)
class Measure:
    """A weighted sum over points, each a row of a table and a time."""

    row: np.ndarray
    time: np.ndarray
    weight: np.ndarray


def time_at_risk(start, stop, weight, cuts):
    """Y dt, exact for polynomials of degree 11 between the ``cuts``."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    points = []
    for row, (first, last) in enumerate(zip(start, stop, strict=True)):
        ends = np.array([first, *(cut for cut in sorted(cuts) if first < cut < last), last])
        halves = np.diff(ends)[:, None] / 2
        times = (ends[:-1, None] + halves * (nodes + 1)).ravel()
        points.append((np.full(len(times), row), times, (halves * weights).ravel() * weight[row]))
    return Measure(*map(np.concatenate, zip(*points, strict=True)))


def measures(table, cuts):
    """Y dt and dN of a table with a case weight ``w`` and an at-risk level ``y``."""
    start, stop, event, w, y = (table[c].to_numpy() for c in ("start", "stop", "event", "w", "y"))
    return time_at_risk(start, stop, w * y, cuts), Measure(
        np.flatnonzero(event), stop[event], w[event]
    )


def loss(function, at_risk, events):
    """∫ f² Y dt − 2 ∫ f dN, for a function of rows and times."""
    squares = at_risk.weight @ function(at_risk.row, at_risk.time) ** 2
    return squares - 2 * events.weight @ function(events.row, events.time)


def axis_design(sieve, level, degree, values):
    """The values in [0, 1] of one axis's functions, on uniform knots: (values, functions)."""
    if isinstance(sieve, ph.Spline):
        knots = np.pad(np.linspace(0, 1, 2**level + 1), degree, mode="edge")
        return BSpline(knots, np.eye(2**level + degree), degree)(values)
    cells = 2 ** sieve.moment_level(level)
    cell = np.clip(np.ceil(values * cells) - 1, 0, cells - 1).astype(int)
    monomials = np.vander(2 * (values * cells - cell) - 1, degree + 1, increasing=True)
    if isinstance(sieve, ph.Wavelet):
        pieces = scaling_functions(degree + 1, level, sieve.moment_level(level))
        return np.einsum("fnr,nr->nf", pieces[:, cell], monomials)
    return row_products(np.eye(cells)[cell], monomials)


def row_products(left, right):
    return np.einsum("na,nb->nab", left, right).reshape(len(left), -1)


def design(sieve, *coordinates):
    """ψ at points of the unit cube: (points, D)."""
    axes = zip(sieve.shape(), coordinates, strict=True)
    return reduce(row_products, (axis_design(sieve, *shape, values) for shape, values in axes))


def normal_equations(functions, at_risk, events):
    """G and b, for a function from rows and times to ψ."""
    psi = functions(at_risk.row, at_risk.time)
    return psi.T * at_risk.weight @ psi, events.weight @ functions(events.row, events.time)


def bounded_minimiser(gram, target, values, bound):
    """Minimise θᵀGθ − 2θᵀb with ``values`` @ θ in [0, bound], by SciPy's general solver."""
    whiten = np.linalg.inv(np.linalg.cholesky(gram)).T
    free = target @ whiten
    normals = np.vstack([values, -values]) @ whiten
    offsets = np.repeat([0, bound], len(values))
    result = minimize(
        lambda z: ((z - free) @ (z - free) / 2, z - free),
        np.zeros(len(free)),
        jac=True,
        method="SLSQP",
        constraints={
            "type": "ineq",
            "fun": lambda z: normals @ z + offsets,
            "jac": lambda z: normals,
        },
        options={"ftol": 1e-12, "maxiter": 200},
    )
    assert (normals @ result.x + offsets).min() > -1e-9
    return whiten @ result.x
