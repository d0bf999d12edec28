"""The Cohen-Daubechies-Vial multiresolution of [0, 1].

With K vanishing moments the scaling function φ lives on [0, 2K − 1], so 2^j + 2K − 2 of its
translates at level j meet [0, 1]. The space V_j keeps those well inside, and replaces the 2K − 1 at
each end by K orthonormal combinations that still reproduce the polynomials of degree < K.
Everything follows from the refinement equation by linear algebra: φ is never sampled.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Legendre, Polynomial
from scipy import linalg, sparse, special

from polarhazard.arrays import Floats

# Up to three vanishing moments the symlets are Daubechies' filters. At four, the symlet is much
# closer to a piecewise polynomial.
FILTERS = {1: "db1", 2: "db2", 3: "db3", 4: "sym4"}


@cache
def scaling_functions(vanishing_moments: int, level: int, finest_level: int) -> Floats:
    """The orthonormal basis of V_level, projected in L² on piecewise polynomials.

    Parameters
    ----------
    vanishing_moments
        K, from 1 to 4. The pieces have degree K − 1.
    level
        V_level has dimension 2^level. Where that is below 2K the two ends would overlap, and the
        K Legendre polynomials stand in.
    finest_level
        There are 2^finest_level equal cells; at least ``level``. Spaces projected on the same
        cells stay nested and keep the polynomials, but their bases are only nearly orthonormal.

    Returns
    -------
    Read-only array of shape (dimension, 2^finest_level, K)
        ``Basis`` coefficients, exactly zero outside each function's support.
    """
    if 2**level < 2 * vanishing_moments:
        cells = 2**finest_level
        basis = np.stack(
            [_legendre(vanishing_moments, c / cells, (c + 1) / cells) for c in range(cells)], axis=1
        )
    else:
        basis = project(low_pass(FILTERS[vanishing_moments]), level, finest_level)
    basis.flags.writeable = False
    return basis


def low_pass(name: str) -> Floats:
    """The filter h of φ(x) = √2 Σ h_m φ(2x − m)."""
    import pywt

    return np.array(pywt.Wavelet(name).rec_lo)


def project(h: Floats, level: int, finest_level: int) -> Floats:
    """``scaling_functions`` for any orthogonal filter, at a level that has room for both ends."""
    weights = combinations(h, level)
    for j in range(level, finest_level):
        weights = weights @ refinement(h, j)
    # The translates that meet a cell are consecutive, and show it φ's unit pieces last to first.
    meeting = sliding_window_view(weights.toarray(), len(h) - 1, axis=1)
    pieces = unit_pieces(h)[::-1] @ _legendre(len(h) // 2, 0, 1)
    return 2 ** (finest_level / 2) * meeting @ pieces


def refinement(h: Floats, level: int) -> sparse.csr_array:
    """The translates at a level, cut to [0, 1], in terms of those at the next."""
    overhang = len(h) - 2
    shape = (2**level + overhang, 2 ** (level + 1) + overhang)
    row, tap = np.indices((shape[0], len(h)))
    column = 2 * row + tap - overhang
    inside = (column >= 0) & (column < shape[1])
    return sparse.csr_array((h[tap[inside]], (row[inside], column[inside])), shape=shape)


def combinations(h: Floats, level: int) -> sparse.csr_array:
    """The orthonormal basis of V_level in terms of that level's translates."""
    interior = sparse.eye_array(2**level - len(h))
    return sparse.block_diag([_left_end(h), interior, _left_end(h[::-1])[::-1, ::-1]], "csr")


def unit_pieces(h: Floats) -> Floats:
    """M[a, r] = ∫₀¹ φ(u + a) ℓ_r(u) du, for the orthonormal Legendre polynomials of degree < K."""
    count, pieces = len(h) // 2, len(h) - 1
    a, b = np.indices((pieces, pieces))
    padded = np.r_[h, np.zeros(2 * pieces)]  # taps before the first wrap round to zeros
    from_monomials = linalg.inv(_legendre(count, 0, 1))
    # Refining φ on each half of the unit interval maps M to itself; ∫φ = 1 fixes its scale.
    two_scale = sum(
        np.kron(padded[2 * a + e - b], _legendre(count, e / 2, (e + 1) / 2) @ from_monomials)
        for e in (0, 1)
    ) / np.sqrt(2)
    fixed = linalg.svd(two_scale - np.eye(pieces * count))[2][-1].reshape(pieces, count)
    return fixed / fixed[:, 0].sum()


def _left_end(h: Floats) -> Floats:
    """The K functions at 0 in terms of the first 2K − 1 translates, shortest support first."""
    count, outer = len(h) // 2, len(h) - 1
    staggered = special.comb(np.arange(outer)[::-1], np.arange(count)[::-1, None])
    refined = staggered @ refinement(h, outer.bit_length()).toarray()[:outer, : 2 * outer]
    # Each is a combination of its own kind at the next level, and of orthonormal inner translates.
    own, inner = refined[:, :outer] @ linalg.pinv(staggered), refined[:, outer:]
    gram = linalg.solve_discrete_lyapunov(own, inner @ inner.T)
    return linalg.solve_triangular(linalg.cholesky(gram, lower=True), staggered, lower=True)


def _legendre(count: int, left: float, right: float) -> Floats:
    """Row r is the orthonormal ℓ_r of [0, 1], in the local monomials of the cell [left, right]."""
    table = np.zeros((count, count))
    for r in range(count):
        local = Legendre.basis(r, domain=[0, 1]).convert(domain=[left, right], kind=Polynomial)
        table[r, : r + 1] = np.sqrt(2 * r + 1) * local.coef
    return table
