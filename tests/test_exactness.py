"""Integrals, minimisers, risks and weights against slow independent references."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import quadrature
from model_examples import is_in_first_half
from numpy.testing import assert_allclose
from test_fit_examples import Example

import polarhazard as ph
from polarhazard.families import projections
from polarhazard.features import Encoder, Factor, Predictor, Warp
from polarhazard.intensities import Gridded, Mixture, Surface
from polarhazard.moments import Batch, Weighting, grid_moments, total_loss
from polarhazard.regression import Block, Layout, Likelihood, Profile, Timeline
from polarhazard.sieves import Axis
from polarhazard.sieves.space import Space

END = 5.0
CUTS = np.linspace(0, END, 33)
ROLES = {"id": "id", "start": "start", "stop": "stop", "event": "event", "weight": "w"}
ROLES |= {"exposure": "y", "window": (0, END), "covariates": ["x", "z"]}


@cache
def example(n=900, is_sparse=False):
    """Late entries, weights and at-risk levels. A sparse one has no event over a whole corner."""
    rng = np.random.default_rng(0)
    x, z = (np.append([0, 1], rng.random(n - 2)) for _ in range(2))
    start = rng.uniform(-1.5, END - 0.1, n).clip(0)
    stop = np.minimum(start + rng.exponential(1 / (0.6 + x)), END)
    event = (stop < END) & ~(is_sparse & (x < 0.55) & (stop > 1.5))
    columns = {"id": np.arange(n), "start": start, "stop": stop, "event": event, "x": x, "z": z}
    columns |= {"w": rng.uniform(0.7, 1.4, n), "y": rng.uniform(0.5, 1, n)}
    return Example(pl.DataFrame(columns), ROLES)


def names_for(sieve):
    return ["x", "z"][: len(sieve.levels) - 1]


def basis_on(table, sieve):
    covariates = [table[name].to_numpy() for name in names_for(sieve)]
    return lambda row, time: quadrature.design(sieve, time / END, *(x[row] for x in covariates))


def equations(table, sieve):
    return quadrature.normal_equations(basis_on(table, sieve), *quadrature.measures(table, CUTS))


def hazard_on(table, model):
    return lambda row, time: model.hazard(table[row].with_columns(t=time), "t")["hazard"].to_numpy()


def corners(sieve, cuts=1):
    """ψ just inside the corners of every cell, each cut in ``cuts``."""
    sides = []
    for level, degree in sieve.shape():
        edges = np.linspace(0, 1, 2 ** sieve.moment_level(level) * cuts + 1)
        is_continuous = isinstance(sieve, ph.Spline) and degree
        sides.append(edges if is_continuous else np.append(edges[:-1] + 1e-14, edges[1:] - 1e-14))
    return quadrature.design(sieve, *(side.ravel() for side in np.meshgrid(*sides)))


PROBES = np.arange(300), np.random.default_rng(1).uniform(0, END, 300)
SIEVES = [
    ph.PiecewisePolynomial((2, 1, 1), 0, "uniform"),
    ph.PiecewisePolynomial((1, 1), 1, "uniform"),
    ph.PiecewisePolynomial((1, 0, 0), (2, 1, 0), "uniform"),
    ph.PiecewisePolynomial((0,), 5, "uniform"),
    ph.Spline((3,), 3, "uniform"),
    ph.Spline((1, 1), (2, 1), "uniform"),
    ph.Wavelet((2, 2), 1),
    ph.Wavelet((3,), 2),
    ph.Wavelet((3, 0), (3, 1)),
    ph.Wavelet((3,), 4),
]


@pytest.fixture(scope="module")
def batch():
    history = example(150).history()
    rows = history.pieces[0].rows()
    rows = replace(rows, event_weight=rows.event_weight * (rows.transition == 0))
    return Batch(rows, Encoder.plain(history.schema).features(rows.x))


@pytest.mark.parametrize("sieve", SIEVES, ids=str)
def test_gram_and_target(batch, sieve):
    shapes = [(sieve.moment_level(level), degree) for level, degree in sieve.shape()]
    # Moments on finer cells and of a higher degree than the sieve needs serve it too.
    axes = [Axis.on(np.linspace(0, 1, 2**m + 1), p + 1, also=(0.3,)) for m, p in shapes]
    coordinates = [Predictor.of("raw", {j: 1}) for j in range(len(axes) - 1)]
    (moments,) = grid_moments([batch], coordinates, axes)
    space = Space.of(sieve, axes, 1)
    gram, target = space.gram(moments.exposure), space.target(moments.events)
    # The package orders functions by block, so the two are compared through one function.
    theta = np.random.default_rng(0).normal(size=target.shape)
    positions = np.arange(sieve.dimension).reshape(
        [n for b in space.bases for n in (b.blocks, b.size)]
    )
    order = positions.transpose(*range(0, positions.ndim, 2), *range(1, positions.ndim, 2)).ravel()
    table = example(150).table
    slow_gram, slow_target = equations(table, sieve)
    unit = batch.rows.exposure_weight[0] / (table["w"] * table["y"])[0]
    assert_allclose(target.ravel() / unit, slow_target[order], rtol=1e-8, atol=1e-10)
    product = slow_gram[np.ix_(order, order)] @ theta.ravel()
    assert_allclose((gram @ theta[..., None]).ravel() * END / unit, product, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("sieve", SIEVES, ids=str)
def test_the_minimiser_and_its_risk(sieve):
    table = example().table
    gram, target = equations(table, sieve)
    theta = np.linalg.solve(gram, target)
    assert (corners(sieve, 8) @ theta).min() > 0
    model = ph.erm(example().history(covariates=names_for(sieve), partition_rows=400), sieve)
    found = hazard_on(table, model)(*PROBES)
    assert_allclose(found, basis_on(table, sieve)(*PROBES) @ theta, rtol=1e-8)
    assert model.members["risk"].item() == pytest.approx(-theta @ target / table["w"].sum(), 1e-8)


@pytest.mark.parametrize("bound", [None, 1.7])
@pytest.mark.parametrize(
    "sieve",
    [
        ph.PiecewisePolynomial((1, 0), 1, "uniform"),
        ph.PiecewisePolynomial((2, 1), (1, 0), "uniform"),
        ph.Spline((2, 1, 0), 1, "uniform"),
        ph.Wavelet((2, 0), 2),
    ],
    ids=str,
)
def test_bounded_linear_pieces_against_a_general_solver(sieve, bound):
    sparse = example(400, is_sparse=True)
    gram, target = equations(sparse.table, sieve)
    free = corners(sieve) @ np.linalg.solve(gram, target)
    assert free.min() < 0 and free.max() > 1.7
    theta = quadrature.bounded_minimiser(gram, target, corners(sieve), bound or 100)
    model = ph.erm(sparse.history(covariates=names_for(sieve)), sieve, bound=bound)
    expected = basis_on(sparse.table, sieve)(*PROBES) @ theta
    assert_allclose(hazard_on(sparse.table, model)(*PROBES), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    "sieve", [ph.Spline((1, 0), 2, "uniform"), ph.Spline((2,), 3, "uniform")], ids=str
)
def test_bounded_curved_pieces_come_close_to_the_best_on_a_fine_grid(sieve):
    sparse = example(400, is_sparse=True)
    gram, target = equations(sparse.table, sieve)
    theta = quadrature.bounded_minimiser(gram, target, corners(sieve, 30), 1.1)
    model = ph.erm(sparse.history(covariates=names_for(sieve)), sieve, bound=1.1)
    found = hazard_on(sparse.table, model)(*PROBES)
    assert 1.09 < found.max() <= 1.1 + 1e-9
    assert_allclose(found, basis_on(sparse.table, sieve)(*PROBES) @ theta, atol=3e-3)


def test_a_line_by_hand():
    """Events at 1 and 2 on (0, 1] and (0, 2], and nothing on (0, 2].

    For ψ = (1, t), G = [[5, 9/2], [9/2, 17/3]] and b = (2, 3), so G⁻¹b starts below 0. On the
    boundary α = ct, and c = 3 / (17/3).
    """
    table = pl.DataFrame({"t": [1, 2, 2], "e": [1, 1, 0]})
    history = ph.EventHistory(table, stop="t", event="e", covariates=[])
    model = ph.erm(history, ph.PiecewisePolynomial((0,), 1))
    assert_allclose(model.hazard(table[0], [0, 1, 2])["hazard"], [0, 9 / 17, 18 / 17], atol=1e-12)
    assert model.members["risk"].item() == pytest.approx(-9 / 17)


@pytest.mark.parametrize("sieve", [SIEVES[0], SIEVES[1], SIEVES[4], SIEVES[6]], ids=str)
def test_one_split_trains_on_one_half_and_scores_on_the_other(sieve):
    table = example().table
    is_learning = is_in_first_half(np.arange(table.height, dtype=np.uint64))
    training, learning = table.filter(~is_learning), table.filter(is_learning)
    theta = np.linalg.solve(*equations(training, sieve))
    assert (corners(sieve, 8) @ theta).min() > 0
    gram, target = equations(learning, sieve)
    history = example().history(covariates=names_for(sieve))
    model = ph.fit(history, dictionary=[ph.Tensor(sieve)], splits=1, risk="plain")
    expected = basis_on(table, sieve)(*PROBES) @ theta
    assert_allclose(hazard_on(table, model)(*PROBES), expected, rtol=1e-8)
    risk = theta @ (gram @ theta - 2 * target) / (table["w"].sum() / 2)
    assert model.members["risk"].item() == pytest.approx(risk, rel=1e-8)


NODES = np.array([0, 0.1, 0.25, 0.3, 0.7, 1])
X, Z = (Predictor.of("raw", {j: 1}) for j in range(2))
WEIGHTINGS = {
    "plain": Weighting(),
    "on the nodes": Weighting(NODES[[0, 2, 4, 5]], np.array([2, 0.5, 1.3]), X, (0.2, 0.9)),
    "between them": Weighting(np.array([0, 0.2, 0.55, 1]), np.array([2, 0.5, 1.3]), Z, (0, 1)),
}


def gridded(link, profiles, bound):
    """An intensity, and the same function written out."""
    baseline = np.array([0.3, -0.2, 0.5, 0.1, 0.8, -0.4])
    inverse = np.exp if link == "log" else np.positive

    def written_out(x, time):
        values = inverse(baseline + x.T @ profiles).clip(0, bound)
        return np.array([np.interp(t, NODES, row) for t, row in zip(time, values, strict=True)])

    return Gridded(NODES, link, baseline, (X, Z), profiles, bound), written_out


def surface(offset=None):
    coefficients = np.random.default_rng(0).uniform(-1, 1, (5, 3, 2, 2))
    coefficients[:, 0, :, 0] += 7
    edges = np.array([0.1, 0.4, 0.9])

    def place(knots, values):
        cell = np.searchsorted(knots[1:-1], values)
        return cell, np.clip(2 * (values - knots[cell]) / np.diff(knots)[cell] - 1, -1, 1)

    def written_out(x, time):
        points = zip(*place(NODES, time), *place(edges, x[0]), strict=True)
        value = np.polynomial.polynomial.polyval2d
        ratio = np.exp(x[1]) if offset else 1
        return ratio * np.array([value(u, v, coefficients[i, :, j]) for i, u, j, v in points])

    return Surface(NODES, (X,), (edges,), coefficients, offset), written_out


def mixture():
    (first, f), (second, g) = surface(), gridded("log", np.ones((2, 6)), None)
    return Mixture((first, second), np.array([0.3, 0.7])), lambda *at: 0.3 * f(*at) + 0.7 * g(*at)


VARYING = np.array([np.linspace(-1, 1, 6), np.ones(6)])
INTENSITIES = {
    "proportional": gridded("log", np.ones((2, 6)), None),
    "varying and bounded": gridded("log", VARYING, 2.5),
    "additive": gridded("identity", VARYING, None),
    "surface": surface(),
    "surface with an offset": surface(Z),
    "mixture": mixture(),
}


def weighted_measures(batch, cuts):
    """ω Y dt and ω dN."""
    rows, weighting = batch.rows, batch.weighting
    at_risk = quadrature.time_at_risk(
        rows.start, rows.stop, rows.exposure_weight, np.union1d(cuts, weighting.edges)
    )
    events = quadrature.Measure(np.arange(len(rows)), rows.stop, rows.event_weight)
    by_row = np.exp(-weighting.score(batch.features).clip(*weighting.score_range))

    def omega(points):
        cells = np.searchsorted(weighting.edges[1:-1], points.time)
        return weighting.by_time[cells] * by_row[points.row]

    return [replace(points, weight=points.weight * omega(points)) for points in (at_risk, events)]


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("name", INTENSITIES)
def test_the_loss_of_a_fitted_intensity(batch, name, weighting):
    batch, (intensity, written_out) = batch.weighted(WEIGHTINGS[weighting]), INTENSITIES[name]
    expected = quadrature.loss(
        lambda row, time: written_out(batch.rows.x[:, row], time), *weighted_measures(batch, NODES)
    )
    assert total_loss(intensity, batch) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", INTENSITIES)
def test_values_and_integrals_at_shared_and_own_times(batch, name):
    intensity, written_out = INTENSITIES[name]
    x, times = batch.rows.x[:, :9], np.array([0, 0.05, 0.1, 0.28, 0.7, 0.93, 1])
    features = batch.features.encoder.features(x)
    row, time = np.repeat(np.arange(9), 7), np.tile(times, 9)
    before = quadrature.time_at_risk(0 * time, time, np.ones(63), NODES)
    areas = np.bincount(before.row, before.weight * written_out(x[:, row[before.row]], before.time))
    for asked in (times[None], time.reshape(9, 7)):
        values = intensity.hazard(features, asked).ravel()
        assert_allclose(values, written_out(x[:, row], time), rtol=1e-8, atol=1e-12)
        assert_allclose(intensity.integral(features, asked).ravel(), areas, rtol=1e-8, atol=1e-12)


class WithOffset:
    def propose(self, training):
        return projections(training, [X], offset=Z)


@pytest.mark.parametrize(
    "family",
    [
        WithOffset(),
        ph.Tensor(),
        ph.SingleIndex(),
        ph.SingleIndex(ph.Wavelet((3, 2))),
        ph.LogAdditive(),
        ph.Aalen(),
    ],
    ids=lambda family: type(family).__name__,
)
@pytest.mark.parametrize("risk", ["plain", "weighted"])
def test_the_held_out_loss_of_every_kind_of_member(batch, family, risk):
    seen = []

    class Watched:
        def propose(self, training):
            seen.append((training, family.propose(training)))
            return seen[0][1]

    ph.fit(example().history(), dictionary=[Watched()], splits=1, risk=risk)
    ((training, candidates),) = seen
    rows, encoder = batch.rows, training.features.encoder
    learning = Batch(rows, encoder.features(rows.x), training.batch.weighting)
    fits = [c.solve(c.measure(training.batch, learning)) for c in candidates]
    for fit in fits:
        last = fit.mix(np.eye(len(fit.members))[-1])
        expected = quadrature.loss(
            lambda row, t, f=last: f.hazard(encoder.features(rows.x[:, row]), t[:, None])[:, 0],
            *weighted_measures(learning, last.edges),
        )
        assert fit.members[-1].loss == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("is_dense", [False, True])
def test_weights_on_nodes_integrate_a_broken_line(batch, is_dense, monkeypatch):
    monkeypatch.setattr("polarhazard.moments.batch._TRACE", 0)
    batch, line = Batch(batch.rows, batch.features), np.array([3, 1, 4, 1, 5, 9.0])
    by_row = np.cos(np.arange(len(batch)))
    found = batch.node_exposure(NODES), batch.node_events(NODES)
    for weights, points, rows in zip(
        found, weighted_measures(batch, NODES), (slice(None), batch.events), strict=True
    ):
        expected = np.bincount(points.row, points.weight * np.interp(points.time, NODES, line))
        if is_dense:
            assert_allclose(line @ weights.dense, expected[rows], atol=1e-12)
        assert_allclose(weights.over_time(line[None])[0], expected[rows], atol=1e-12)
        assert line @ weights.at_nodes(by_row[rows]) == pytest.approx(expected @ by_row)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("link", ["log", "identity"])
def test_gradient_and_curvature_against_finite_differences(batch, link, varies):
    blocks = [Block("linear", (Factor("linear", 0),)), Block("curves", (Factor("curves", 1, 2),))]
    if varies:
        blocks.append(Block("drift", (Factor("trend", 0),), Profile(1)))
        blocks.append(Block("rule", (Factor("above", 1, 0.4),), Profile(0, after=0.25)))
    layout = Layout(Timeline(NODES, Warp(0, 1, 3), 2), link, blocks)
    likelihood = Likelihood(layout, batch.weighted(WEIGHTINGS["on the nodes"]))
    theta = np.random.default_rng(0).normal(0, 0.3, layout.size)
    _, gradient, mass = likelihood.evaluate(theta)
    ups, downs = (
        [likelihood.evaluate(theta + step) for step in size * np.eye(layout.size)]
        for size in (1e-5, -1e-5)
    )
    slope, bend = (
        np.array([up[part] - down[part] for up, down in zip(ups, downs, strict=True)]) / 2e-5
        for part in (0, 1)
    )
    assert_allclose(gradient, slope, rtol=1e-6, atol=1e-6)
    assert_allclose(likelihood.curvature(mass), -bend, rtol=1e-6, atol=1e-6)
    assert_allclose(likelihood.curvature_diagonal(mass), -bend.diagonal(), rtol=1e-6)


def test_exponential_weights_from_the_members_table():
    """Equation (35) with n/2 learning individuals, then the mean of Remark 5."""
    history, family = (
        example().history(weight=None),
        ph.Tensor(ph.PiecewisePolynomial(degree=0), collection="paper"),
    )
    members = ph.fit(history, dictionary=[family], splits=3, temperature=25).members
    assert members["split"].n_unique() == 3
    for split in members.partition_by("split"):
        weights = np.exp(-450 * (split["risk"] - split["risk"].min()).to_numpy() / 25)
        assert_allclose(split["weight"], weights / weights.sum() / 3, rtol=1e-8, atol=1e-15)


def test_the_aggregate_is_the_weighted_sum_of_its_members():
    sieves = [ph.Spline((1, 1, 0), 1), ph.PiecewisePolynomial((1, 1, 0), 0), ph.Wavelet((2, 0, 0))]
    table, history = example().table, example().history()
    whole, *parts = (
        ph.fit(history, dictionary=[ph.Tensor(kinds)], splits=1, temperature=200)
        for kinds in (sieves, *sieves)
    )
    weights = dict(whole.members.select("sieve", "weight").rows())
    assert min(weights.values()) > 0.05
    terms = [
        weights[str(s)] * hazard_on(table, m)(*PROBES) for s, m in zip(sieves, parts, strict=True)
    ]
    assert_allclose(hazard_on(table, whole)(*PROBES), sum(terms), rtol=1e-8)
