"""Formulas whose errors a whole fit would absorb, each against a reference of its own."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import quadrature
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import polarhazard as ph
from polarhazard.aggregation import Aggregate
from polarhazard.execution import local_cluster, run, sweep, task
from polarhazard.families import Fits, Member, links
from polarhazard.families.directions import DENSE, Index, Search
from polarhazard.families.links import REACH, Link
from polarhazard.families.turning import sieves_along
from polarhazard.families.two_index import _leading_directions
from polarhazard.features import Warp
from polarhazard.model.intervals import logit_scale
from polarhazard.regression import Timeline
from polarhazard.sieves import Axis, Moments, Problem

each_count = pytest.mark.parametrize("indices", [1, 2])


def history_of(table):
    covariates = [name for name in table.columns if name.startswith("x")]
    return ph.EventHistory(table, stop="stop", event="event", covariates=covariates)


def training_on(table):
    """What a family is given."""
    seen = []
    spy = SimpleNamespace(propose=lambda training: seen.append(training) or [])
    ph.fit(history_of(table), dictionary=[spy, ph.Cox()], splits=1)
    return seen[0]


@cache
def small_training():
    return training_on(ph.simulate(lambda t, x: 1 + x[:, 0] - x[:, 1], 400, bound=2, covariates=3))


def bin_edges(indices):
    return np.linspace(-REACH, REACH, links._BINS[indices] + 1)


def bin_centres(indices):
    """Of shape (indices, bins), with the last index running fastest."""
    centres = np.convolve(bin_edges(indices), [0.5, 0.5], "valid")
    return np.reshape(np.meshgrid(*[centres] * indices, indexing="ij"), (indices, -1))


def differences(function, point, step=1e-5):
    """The derivative in each entry of ``point``, along a new first axis."""
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([function(point + move) - function(point - move) for move in moves]) / step / 2


@each_count
def test_the_derivatives_in_the_directions_against_finite_differences(indices):
    batch, rng, nodes = small_training().batch, np.random.default_rng(0), np.array([0, 0.3, 1])
    rows, grid = batch.rows, bin_centres(indices)
    directions, centres = rng.normal(size=(indices, 3)), rng.normal(size=indices)
    # With every row at the centre of a bin, binning loses nothing.
    z, at = rng.normal(size=(3, len(rows))), grid[:, rng.integers(grid.shape[1], size=len(rows))]
    z += np.linalg.pinv(directions) @ (at + centres[:, None] - directions @ z)

    def log_link(u):
        return np.sin(nodes[:, None] + u[0]) + (1 + nodes[:, None]) * np.cos(u[0] - 2 * u[-1]) / 2

    def log_rates(directions):
        return log_link(directions @ z - centres[:, None])

    def weights_on_nodes(measure):
        weights = np.zeros((len(rows), len(nodes)))
        hats = np.array([np.interp(measure.time, nodes, own) for own in np.eye(len(nodes))])
        np.add.at(weights, measure.row, (hats * measure.weight).T)
        return weights.T

    at_risk = quadrature.time_at_risk(rows.start, rows.stop, rows.exposure_weight, nodes)
    ended = quadrature.Measure(np.arange(len(rows)), rows.event_time, rows.event_weight)
    exposure, events = weights_on_nodes(at_risk), weights_on_nodes(ended)

    def log_likelihood(directions):
        logs = log_rates(directions)
        return np.sum(events * logs - exposure * np.exp(logs))

    slopes = differences(lambda shift: log_link(grid + shift[:, None]), np.zeros(indices))
    link = Link(np.empty(0), np.exp(log_link(grid)), slopes, 0.0)
    gradient, curvature = Index(directions, directions, centres, nodes, link).derivatives(batch, z)

    # The tolerance is for the trace of exposure that each event adds.
    expected = differences(log_likelihood, directions)
    assert_allclose(gradient[:, :3].ravel(), expected, atol=1e-3 * np.abs(expected).max())
    jacobian, mean = differences(log_rates, directions), exposure * np.exp(log_rates(directions))
    expected = np.einsum("akn,bkn,kn->ab", jacobian, jacobian, mean)
    found = curvature[:, :3, :, :3].reshape(expected.shape)
    assert_allclose(found, expected, atol=1e-3 * expected.max())


@each_count
def test_a_links_table_is_a_histogram_whose_end_bins_hold_the_tails(indices):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(0, 2, (indices, 5000)), rng.random(5000)
    edges = [bin_edges(indices)] * indices
    expected = np.histogramdd(values.clip(-REACH, REACH).T, edges, weights=weights)[0]
    assert_allclose(links.table(weights[None], values)[0], expected.ravel())


@each_count
def test_a_link_has_the_slopes_of_its_rates_and_the_penalised_likelihood_as_its_merit(indices):
    offset, grid = np.array([0.0, 0.5, -0.3]), bin_centres(indices)
    exposure = np.full((3, grid.shape[1]), 100.0)
    truth = np.exp(offset[:, None] + np.sin(grid[0] / 2) * np.cos(grid[-1] / 3))
    link = links.fit_link(exposure * truth, exposure, offset, indices, None)
    assert_allclose(link.rates, truth, rtol=0.1)

    logs = np.log(link.rates) - offset[:, None]
    cube, width = logs.reshape(3, *[links._BINS[indices]] * indices), np.diff(bin_edges(indices))[0]
    for axis, slopes in enumerate(link.slopes, start=1):
        assert_allclose(slopes.ravel(), np.gradient(cube, width, axis=axis).ravel(), atol=1e-10)
    theta, roughness = link.coefficients.ravel(), links._basis(3, indices).roughness
    log_likelihood = np.sum(exposure * (truth * logs - link.rates))
    assert log_likelihood - link.merit == pytest.approx(theta @ roughness @ theta / 2)


@each_count
def test_a_last_step_moves_the_indices_only_by_what_is_uncorrelated_with_them(indices):
    training = small_training()
    search = Search(training)
    index = search.along(np.array([[1.0, 0, 1], [0, 1, 1]])[:indices])
    [before] = sieves_along(training, index, DENSE)
    after = before.step(before.slope(training.batch))
    old, new = (np.array([z.coefficients for z in each.coordinates]) for each in (before, after))
    assert np.abs(new - old).max() > 0.01
    assert_allclose((new - old) @ search.covariance @ old.T, 0, atol=1e-9)


def test_a_direction_is_in_the_units_of_the_covariates():
    table = ph.simulate(lambda t, x: np.exp(2 * x.sum(axis=1) - 2), 4000, bound=8, covariates=2)
    history = history_of(table.with_columns(pl.col("x1") * 10))
    model = ph.fit(history, dictionary=[ph.SingleIndex()], splits=2)
    first, second = model.directions["coefficient"]
    assert first / second == pytest.approx(10, rel=0.2)


def test_the_evidence_for_a_bend_is_its_score_statistic():
    table = ph.simulate(
        lambda t, x: 0.3 * np.exp(-0.1 * x[:, 0] ** 2),
        40_000,
        bound=0.3,
        covariates=lambda rng, n: rng.normal(size=(n, 3)),
    )
    training = training_on(table)
    evidence, directions = _leading_directions(training, Search(training))
    assert np.abs(directions[0]).argmax() == 0

    rows = training.batch.rows
    expected = rows.stop * rows.event_weight.sum() / rows.stop.sum()
    bend = rows.x[0] ** 2 - np.average(rows.x[0] ** 2, weights=expected)
    statistic = (bend @ (rows.event_weight - expected)) ** 2 / (bend**2 @ expected)
    # The screen's variance is an approximation, so only the scale has to agree.
    assert 0.9 < evidence[0] / statistic < 1.5


def test_a_centred_timeline_takes_its_curves_at_the_centres_of_the_nodes_hats():
    nodes, warp = np.array([0, 0.1, 0.5, 1]), Warp.evening(np.array([0.1, 0.2, 0.5]), 0.0, 1.0)
    points = quadrature.time_at_risk([0], [1], [1], nodes)
    hats = (np.interp(points.time, nodes, own) for own in np.eye(len(nodes)))
    centres = np.array([np.average(points.time, weights=hat * points.weight) for hat in hats])
    assert_allclose(Timeline(nodes, warp, 3, True).smooth, Timeline(centres, warp, 3).smooth)


def test_candidates_have_equal_prior_weights_but_for_the_credit_for_dimension():
    def candidate(*dimensions):
        return "family", Fits([Member("", 7.0, each) for each in dimensions], lambda weights: None)

    fits = [candidate(0), candidate(0, 0, 0), candidate(20)]
    expected = np.array([1, 1 / 3, 1 / 3, 1 / 3, np.e]) / (2 + np.e)
    assert_allclose(Aggregate.of(fits, 1.0, with_prior=True).weights, expected)
    assert_allclose(Aggregate.of(fits, 1.0).weights, 0.2)


def test_the_imagined_event_is_spread_evenly_over_an_even_grid():
    means = np.array([Polynomial.basis(power).integ(lbnd=-1)(1) / 2 for power in range(5)])
    # Each of two cells has 30 events in an exposure of 6.
    real = Moments(6 * np.tile(means, (2, 1)), 30 * np.tile(means[:3], (2, 1)), np.full(2, 30.0))
    prior = Problem([Axis.on(np.array([0, 0.5, 1]), 2)], real, real).prior
    assert_allclose(prior.exposure, real.exposure / 60, atol=1e-15)
    assert_allclose(prior.events, real.events / 60, atol=1e-15)


def test_bounds_for_a_probability_are_symmetric_in_its_logit():
    values = np.array([0.7, *[0.68, 0.72] * 4])
    margin = stats.t.ppf(0.95, 4) * np.sqrt(1.25) * 0.02 * differences(logit, values[:1]).item()
    assert_allclose(logit_scale(values, 0.9), expit(logit(0.7) + np.array([-margin, margin])))


@pytest.fixture(scope="module")
def lone_worker():
    with local_cluster(1) as client:
        yield client


def test_a_cluster_starts_the_task_of_higher_priority_first(lone_worker, tmp_path):
    def note(number, file, _):
        with file.open("a") as log:
            log.write(str(number))

    for first in range(3):
        root, file = task(int, name="root"), tmp_path / str(first)
        nodes = [task(note, n, file, root, name="next", priority=int(n == first)) for n in range(3)]
        run(task(list, nodes, name="all"), client=lone_worker)
        assert file.read_text()[0] == str(first)


def test_larger_bundles_have_higher_priorities(lone_worker):
    needs = sweep(abs, sum, range(20), name="pass", client=lone_worker).needs()
    tasks = [node for key, node in needs.items() if key.startswith("pass")]
    sizes = [len(node.dask[node.key].args[0].pieces) for node in tasks]
    assert len(set(sizes)) > 2
    assert_allclose(stats.rankdata([node.priority for node in tasks]), stats.rankdata(sizes))
