"""The sieves, their collections and the net of directions."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from test_fit_examples import assert_same, assert_valid, hazards, survival, tied, untidy

import polarhazard as ph
from polarhazard.families.single_index import half_sphere_net

KINDS = [ph.PiecewisePolynomial, ph.Spline, ph.Wavelet]


@pytest.mark.parametrize(
    ("sieve", "dimension"),
    [
        (ph.PiecewisePolynomial((3, 1), (2, 0)), 48),
        (ph.Spline((3, 0), 2), 30),
        (ph.Wavelet((4, 3), 3), 128),
        (ph.Wavelet((4, 1), 3), 48),
    ],
    ids=str,
)
def test_dimensions(sieve, dimension):
    assert sieve.dimension == dimension
    assert (
        ph.erm(survival().history(covariates=["x"]), sieve).members["dimension"].item() == dimension
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ph.Wavelet((3, 1), 1), ph.PiecewisePolynomial((3, 1), 0, "uniform")),
        (ph.Wavelet((3, 1), 1, "quantile"), ph.PiecewisePolynomial((3, 1), 0)),
        (ph.Spline((2, 2), 0), ph.PiecewisePolynomial((2, 2), 0)),
        (ph.Spline((0, 0), 2), ph.PiecewisePolynomial((0, 0), 2)),
        (ph.Wavelet((0, 1), 2), ph.PiecewisePolynomial((0, 0), 1)),
    ],
    ids=str,
)
def test_sieves_with_one_span_have_one_minimiser(first, second):
    example = survival(2000)
    history = example.history(covariates=["x"])
    assert_same(*(hazards(ph.erm(history, sieve), example.table) for sieve in (first, second)))


@pytest.mark.parametrize("kind", [ph.PiecewisePolynomial, ph.Spline])
def test_a_larger_sieve_has_less_risk(kind):
    history = tied().history(covariates=["x"])
    risks = [ph.erm(history, kind((m, m // 2), 1)).members["risk"].item() for m in range(5)]
    assert (np.diff(risks) <= 1e-12).all()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_cells_without_exposure_hold_no_spike(kind, order):
    """Nobody has x between 1 and 3, or is at risk before time 2 or after time 4."""
    example = survival(4000).with_columns(
        pl.col("start", "stop") + 2, x=pl.col("x") + pl.col("id") % 2 * 3
    )
    history = example.history(covariates=["x"], window=(0, 8))
    degree = order if kind is ph.Wavelet else order - 1
    model = ph.erm(history, kind((3, 2), degree, "uniform"))
    values = hazards(model, pl.DataFrame({"x": np.linspace(0, 4, 40)}), points=60)
    assert np.isfinite(values).all()
    assert values.max() < 20 * example.table["event"].sum() / history.summary()["exposure"].item()


@pytest.mark.parametrize("kind", KINDS)
def test_a_penalised_sieve_has_no_spike_where_exposure_is_thin(kind):
    example = survival(150)
    model = ph.erm(example.history(), kind((3, 2, 2), 1, "uniform", penalty=1.0))
    assert hazards(model, survival(40, seed=1).table).max() < 15


@pytest.mark.parametrize("kind", KINDS)
def test_more_knots_than_distinct_values(kind):
    example = untidy().with_columns(stop=pl.col("stop").ceil())
    model = ph.erm(example.history(covariates=["flag", "wood"]), kind((3, 2, 2), 2))
    assert_valid(model, example.table)


def test_quantile_knots_share_the_events_equally():
    table = pl.DataFrame({"t": 2.0 ** np.arange(9), "e": [1] * 8 + [0]})
    history = ph.EventHistory(table, stop="t", event="e", covariates=[])
    model = ph.erm(history, ph.PiecewisePolynomial((2,), 0))
    exposure = [1 + 8 * 1 + 8, 2 + 6 * 6, 8 + 4 * 24, 32 + 96 + 224]
    assert_same(model.hazard(table[0], [2, 8, 32, 256])["hazard"], 2 / np.array(exposure))


def test_a_heavy_roughness_penalty_leaves_the_straight_lines():
    example = survival(2000)
    history = example.history(covariates=["x"])
    stiff, line = ph.Spline((3, 2), 2, penalty=1e9), ph.PiecewisePolynomial((0, 0), 1)
    found, expected = (hazards(ph.erm(history, sieve), example.table) for sieve in (stiff, line))
    np.testing.assert_allclose(found, expected, rtol=0.01)


@pytest.mark.parametrize(
    ("n", "names", "top"), [(128, ["x", "z"], 2), (126, ["x", "z"], 1), (140, ["x"], 3)]
)
def test_the_papers_collection(n, names, top):
    """All m with 2^m_i ≤ (n/2)^(1/(d+1)), for the n/2 training individuals."""
    kind = ph.PiecewisePolynomial(degree=0, knots="uniform")
    family = ph.Tensor(kind, collection="paper")
    model = ph.fit(survival(n).history(covariates=names), dictionary=[family], splits=1)
    expected = [str(kind.at(m)) for m in product(range(top + 1), repeat=len(names) + 1)]
    assert sorted(model.members["sieve"]) == sorted(expected)


@pytest.mark.parametrize(("d", "step"), [(1, 0.1), (2, 0.01), (3, 0.15), (4, 0.4), (6, 1.0)])
def test_the_net_covers_the_half_sphere(d, step):
    net = half_sphere_net(d, step)
    np.testing.assert_allclose(np.linalg.norm(net, axis=1), 1)
    assert (net[:, -1] >= 0).all()
    probes = np.vstack([np.random.default_rng(0).normal(size=(3000, d)), np.eye(d), np.ones(d)])
    probes /= np.linalg.norm(probes, axis=1, keepdims=True)
    # A direction and its opposite give the same functions.
    assert 2 - 2 * np.abs(probes @ net.T).max(axis=1).min() <= step**2


def test_the_papers_net_has_a_member_for_each_direction():
    family = ph.SingleIndex(ph.PiecewisePolynomial((0, 1), 0), net="paper")
    members = ph.fit(survival(60).history(), dictionary=[family], splits=1).members
    assert members.height == len(half_sphere_net(2, (30 * np.log(30)) ** -0.5))


@pytest.mark.parametrize(("d", "net"), [(6, "paper"), (400, "paper"), (3, 1e-200)])
def test_too_large_a_net_is_refused_with_its_size(d, net):
    example = survival().with_columns(**{f"x{j}": (pl.col("x") * (j + 2)).sin() for j in range(d)})
    history = example.history(covariates=[f"x{j}" for j in range(d)])
    with pytest.raises(ph.LimitError, match=r"10\^\d+.* directions.*search"):
        ph.fit(history, dictionary=[ph.SingleIndex(net=net)], splits=1)


@pytest.mark.parametrize(
    "sieve",
    [ph.PiecewisePolynomial((20, 20, 20), 0), ph.Spline((6, 6, 6)), ph.Wavelet((9, 9, 0))],
    ids=str,
)
def test_too_large_a_sieve_is_refused(sieve):
    history = survival(50).history()
    with pytest.raises(ph.LimitError, match="limit"):
        ph.erm(history, sieve)
    with pytest.raises(ph.LimitError, match="limit"):
        ph.fit(history, dictionary=[ph.Tensor(sieve)], splits=1)


@pytest.mark.parametrize(
    ("kind", "options", "name"),
    [
        (ph.PiecewisePolynomial, {"levels": 3}, "levels"),
        (ph.PiecewisePolynomial, {"levels": 2.5}, "levels"),
        (ph.PiecewisePolynomial, {"levels": (1, -1)}, "levels"),
        (ph.PiecewisePolynomial, {"levels": ()}, "levels"),
        (ph.PiecewisePolynomial, {"levels": (1, 1), "degree": (1, 1, 1)}, "degrees"),
        (ph.PiecewisePolynomial, {"degree": None}, "degree"),
        (ph.PiecewisePolynomial, {"penalty": "auto"}, "penalty"),
        (ph.Spline, {"degree": 9}, "degree"),
        (ph.Spline, {"knots": "even"}, "knots"),
        (ph.Spline, {"knots": np.array([0.2, 0.5])}, "knots"),
        (ph.Spline, {"penalty": float("nan")}, "penalty"),
        (ph.Wavelet, {"vanishing_moments": 0}, "vanishing_moments"),
    ],
)
def test_bad_options(kind, options, name):
    with pytest.raises(ph.OptionError, match=name):
        kind(**options)
