import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose
from scipy import linalg

from polarhazard.sieves import cdv

NAMES = ["db1", "db2", "db3", "db4", "sym4"]
COARSEST = {1: 1, 2: 2, 3: 3, 4: 3}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)


@pytest.fixture(params=NAMES)
def h(request):
    return cdv.low_pass(request.param)


def levels(h):
    return range(COARSEST[len(h) // 2], 9)


def sampled(basis):
    """Values at Gauss nodes, scaled so that dot products are integrals over [0, 1]."""
    values = basis @ NODES ** np.arange(basis.shape[2])[:, None]
    return (values * np.sqrt(WEIGHTS / 2 / basis.shape[1])).reshape(len(basis), -1)


def sampled_function(f, level):
    x = (np.arange(2**level)[:, None] + (NODES + 1) / 2) / 2**level
    return (f(x) * np.sqrt(WEIGHTS / 2 / 2**level)).ravel()


def monomials(count, level):
    return np.array([sampled_function(lambda x, r=r: x**r, level) for r in range(count)])


def residual(targets, space):
    frame = linalg.qr(space.T, mode="economic")[0]
    return targets - targets @ frame @ frame.T


def two_scale(h, level):
    """H: the basis of V_level in that of the next level."""
    refined = (cdv.combinations(h, level) @ cdv.refinement(h, level)).toarray()
    return refined @ linalg.pinv(cdv.combinations(h, level + 1).toarray())


def wavelets(h, level):
    """W: Daubechies' wavelets inside, and at each end what they and V_level leave over."""
    k, size = len(h) // 2, 2**level
    inner = np.zeros((size - 2 * k, 2 * size))
    for row, shift in enumerate(range(k, size - k)):
        inner[row, 2 * shift - k + 1 : 2 * shift + k + 1] = h[::-1] * (-1) ** np.arange(2 * k)
    known = np.vstack([two_scale(h, level), inner])
    left, right = np.zeros((2, k, 2 * size))
    for end, columns in [(left, slice(3 * k - 1)), (right, slice(1 - 3 * k, None))]:
        end[:, columns] = linalg.null_space(known[:, columns], rcond=1e-8).T
    return np.vstack([left, inner, right])


def translate_gram(h, level):
    """Inner products on [0, 1], from the fixed point for ∫₀¹ φ(u + a) φ(u + b) du."""
    pieces, taps = range(len(h) - 1), dict(enumerate(h))
    halves = [[[taps.get(2 * a + e - b, 0) for b in pieces] for a in pieces] for e in (0, 1)]
    step = sum(np.kron(half, half) for half in halves)
    cell = linalg.svd(step - np.eye(len(step)))[2][-1].reshape(len(pieces), -1)
    gram = np.zeros((2**level + len(h) - 2,) * 2)
    for c in range(2**level):
        gram[c : c + len(pieces), c : c + len(pieces)] += cell[::-1, ::-1] / cell.sum()
    return gram


def test_the_transform_is_orthogonal_and_the_wavelets_have_vanishing_moments(h):
    for level in levels(h):
        details = wavelets(h, level)
        transform = np.vstack([two_scale(h, level), details])
        assert_allclose(transform @ transform.T, np.eye(2 ** (level + 1)), rtol=0, atol=1e-9)
        finer = sampled(cdv.project(h, level + 1, level + 1))
        assert_allclose(details @ (finer @ monomials(len(h) // 2, level + 1).T), 0, atol=1e-9)


def test_each_space_lies_in_the_next(h):
    for level in levels(h):
        refined = (cdv.combinations(h, level) @ cdv.refinement(h, level)).toarray()
        assert_allclose(two_scale(h, level) @ cdv.combinations(h, level + 1), refined, 0, 1e-8)


def test_the_basis_is_orthonormal_by_an_independent_gram_matrix(h):
    for level in levels(h):
        basis = cdv.combinations(h, level).toarray()
        assert_allclose(basis @ translate_gram(h, level) @ basis.T, np.eye(2**level), 0, 1e-8)


def test_known_values_for_two_vanishing_moments():
    h = cdv.low_pass("db2")
    assert_allclose(two_scale(h, 2)[0, :3], [0.6033325119, 0.6908955318, -0.3983129977], 0, 1e-9)
    assert_allclose(cdv.unit_pieces(h)[0], [0.8496793686, 0.3229089959], 0, 1e-9)


def test_one_vanishing_moment_gives_haar():
    assert_allclose(cdv.scaling_functions(1, 2, 3)[:, :, 0], 2 * np.eye(4).repeat(2, axis=1))


@pytest.mark.parametrize("k", [2, 3, 4])
def test_an_inner_function_is_the_one_that_pywavelets_draws(k):
    phi, _, x = pywt.Wavelet(cdv.FILTERS[k]).wavefun(level=14)
    drawn = sampled_function(lambda t: 4 * np.interp(16 * t - 1, x, phi), 11)
    assert linalg.norm(sampled(cdv.scaling_functions(k, 4, 11))[k] - drawn) < 2e-3


@pytest.mark.parametrize("k", cdv.FILTERS)
def test_projected_spaces_are_nested_and_hold_the_polynomials(k):
    coarser = monomials(k, 8)
    for level in range(9):
        basis = cdv.scaling_functions(k, level, 8)
        assert basis.shape == (2**level if level >= COARSEST[k] else k, 256, k)
        assert_allclose(linalg.norm(residual(coarser, sampled(basis)), axis=1), 0, atol=1e-9)
        assert_allclose(residual(monomials(k, 8), sampled(basis)), 0, atol=1e-9)
        coarser = sampled(basis)


@pytest.mark.parametrize("k", cdv.FILTERS)
@pytest.mark.parametrize("finest_level", [0, 3])
def test_the_polynomials_below_the_coarsest_level_are_orthonormal(k, finest_level):
    basis = sampled(cdv.scaling_functions(k, 0, finest_level))
    assert_allclose(basis @ basis.T, np.eye(k), atol=1e-12)


@pytest.mark.parametrize("k", cdv.FILTERS)
def test_functions_are_exactly_zero_outside_their_supports(k):
    index, cell = np.arange(16)[:, None], np.arange(64) // 4
    expected = (cell > index - k) & (cell < index + k)
    assert np.array_equal(cdv.scaling_functions(k, 4, 6).any(axis=2), expected)


def test_the_cached_array_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        cdv.scaling_functions(2, 2, 2)[0] = 0


@pytest.mark.parametrize(
    ("name", "percent"),
    [
        ("db2", [16.4, 8.2, 4.1, 2.0, 1.0]),
        ("db3", [11.9, 4.6, 1.7, 0.65, 0.24]),
        ("db4", [13.6, 4.4, 1.2, 0.37, 0.11]),
        ("sym4", [1.8, 0.65, 0.16, 0.05, 0.01]),
    ],
)
def test_what_the_projection_loses(name, percent):
    for extra, eigenvalue in enumerate([0.9507, 0.9877, 0.9969, 0.9992, 0.9998]):
        basis = sampled(cdv.project(cdv.low_pass(name), 5, 5 + extra))
        gram = basis @ basis.T
        lost = 100 * np.sqrt(1 - gram.diagonal().min())
        assert lost == pytest.approx(percent[extra], abs=0.06 if percent[extra] >= 1 else 0.006)
        assert linalg.eigvalsh(gram)[0] > eigenvalue - 1e-4


@pytest.mark.parametrize(
    ("name", "at_32", "order"),
    [("db2", 2.4e-3, 2.0), ("db3", 7.2e-4, 3.3), ("db4", 1.1e-4, 4.2), ("sym4", 2.7e-5, 4.0)],
)
def test_the_error_on_a_smooth_function_falls_at_the_filters_order(name, at_32, order):
    def error(level):
        target = sampled_function(lambda x: np.sin(2 * np.pi * x) + np.exp(x), level)
        return linalg.norm(residual(target, sampled(cdv.project(cdv.low_pass(name), level, level))))

    assert error(5) == pytest.approx(at_32, rel=0.05)
    assert np.log2(error(7) / error(8)) == pytest.approx(order, abs=0.1)
