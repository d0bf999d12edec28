"""Least squares over the functions whose values lie in [0, b]."""

import warnings
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from polarhazard.arrays import Floats, Integers
from polarhazard.errors import PolarHazardWarning
from polarhazard.grids import column_products

type Matrix = Floats | sparse.csr_array

# A bound may be passed by this share of the function's size.
_SLACK = 1e-10
_MOST_ROUNDS = 200


def minimise(gram: Floats, target: Floats, controls: Sequence[Floats], bound: float) -> Floats:
    """Minimise θᵀGθ − 2θᵀb in each block, subject to 0 ≤ Cθ ≤ ``bound``.

    Parameters
    ----------
    gram : (blocks, D, D)
        G, positive definite.
    target : (blocks, D)
        b.
    controls
        C is their Kronecker product.
    """
    factors = np.linalg.cholesky(gram)
    if len(gram) == 1:
        solution = lapack.dpotrs(factors[0].T, target[0])[0][None]
    else:
        solution = np.linalg.solve(gram, target[..., None])[..., 0]
    values = _control_values(solution, controls)
    slack = _SLACK * np.minimum(np.abs(values).max(axis=1), bound)
    outside = (values.min(axis=1) < -slack) | (values.max(axis=1) > bound + slack)
    for block in np.flatnonzero(outside):
        solution[block] = _project(factors[block].T, solution[block], controls, bound, slack[block])
    return solution


def along_axes(values: Floats, matrices: Sequence[Matrix]) -> Floats:
    """Apply one matrix to each leading axis in turn. Any trailing axis ends up first."""
    for matrix in matrices:
        values = values.reshape(matrix.shape[1], -1).T @ matrix.T
    return values


def _control_values(coefficients: Floats, controls: Sequence[Floats]) -> Floats:
    return along_axes(coefficients.T, controls).reshape(len(coefficients), -1)


def _project(
    factor: Floats, free: Floats, controls: Sequence[Floats], bound: float, slack: float
) -> Floats:
    """The feasible point nearest to the ``free`` minimiser, in the metric G = factorᵀfactor.

    Few of the many constraints bind, so each round adds the worst violated ones to those that
    bound in the round before.
    """
    normals, gaps = np.empty((len(free), 0)), np.empty(0)
    solution, shape = free, [len(control) for control in controls]
    for _ in range(_MOST_ROUNDS):
        values = _control_values(solution[None], controls)[0]
        excess = np.maximum(-values, values - bound)
        violated = _worst(excess.reshape(shape), slack)
        if not len(violated):
            return solution
        sign = np.where(values[violated] < 0, 1.0, -1.0)
        places = np.unravel_index(violated, shape)
        rows = sign * reduce(
            column_products, map(lambda c, at: c[at].T, controls, places, strict=True)
        )
        normals = np.hstack([normals, lapack.dtrtrs(factor, rows, trans=1)[0]])
        gaps = np.append(gaps, np.where(sign > 0, 0, -bound) - free @ rows)
        step, binding = _shortest_step(normals, gaps)
        normals, gaps = normals[:, binding], gaps[binding]
        solution = free + lapack.dtrtrs(factor, step)[0]
    if excess.max() > 1e4 * slack:
        message = f"A sieve's bounds were still not met after {_MOST_ROUNDS} rounds of its solver."
        warnings.warn(message, PolarHazardWarning, stacklevel=2)
    return solution


def _worst(excess: Floats, slack: float) -> Integers:
    """The violated controls that no neighbour outdoes, and a few more of the largest."""
    violated = np.flatnonzero(excess > slack)
    if len(violated) <= 24:
        return violated
    flat, sizes = excess.ravel(), excess.flat[violated]
    chosen = np.ones(len(violated), bool)
    for stride in np.array(excess.strides) // excess.itemsize:
        for neighbour in (violated - stride, violated + stride):
            chosen &= sizes >= flat.take(neighbour, mode="clip")
    chosen[:: -(-len(violated) // 24)] = True
    return violated[chosen]


def _shortest_step(normals: Floats, gaps: Floats) -> tuple[Floats, Integers]:
    """The shortest z with normalsᵀz ≥ gaps, by Lawson and Hanson's reduction to NNLS."""
    from scipy.optimize import nnls  # Slow to import, and predicting does not need it.

    lengths = np.sqrt((normals**2).sum(axis=0))
    unit = (gaps / lengths).max()
    system = np.vstack([normals, gaps / unit]) / lengths
    last = np.zeros(len(system))
    last[-1] = 1
    multipliers = nnls(system, last, maxiter=30 * sum(system.shape))[0]
    residual = system @ multipliers - last
    return residual[:-1] * (-unit / residual[-1]), np.flatnonzero(multipliers)
