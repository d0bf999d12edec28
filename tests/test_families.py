"""Each family alone, on every kind of history, and families that users write."""

import numpy as np
import polars as pl
import pytest
from test_fit_examples import FAMILIES, KINDS, assert_same, assert_valid, hazards, survival

import polarhazard as ph
from polarhazard.families import Candidate, Fits, Fitted, Member
from polarhazard.intensities import Gridded

each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)


def expected_over_observed(model, example):
    """The events that the model expects over the rows' time at risk, over those that happened."""
    table = example.table.with_columns(example.roles.get("exposure", pl.lit(1.0).alias("y")))
    rows = model.cumulative_hazard(table, "stop", given="start", keep=table.columns)
    if "state" in table:
        rows = rows.filter(pl.col("from") == pl.col("state"))
    happened = pl.col("event").is_not_null() if "censored" in example.roles else pl.col("event")
    expected = rows.select((pl.col("cumulative_hazard") * pl.col("w") * pl.col("y")).sum()).item()
    return expected / table.filter(happened)["w"].sum()


@each_family
@pytest.mark.parametrize("kind", KINDS)
def test_every_family_on_every_kind_of_history(kind, family):
    example = KINDS[kind]()
    model = ph.fit(example.history(), dictionary=[family], splits=2)
    assert_valid(model, example.table)
    assert set(model.members["family"]) == {type(family).__name__}
    assert expected_over_observed(model, example) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("family", [ph.Tensor, ph.SingleIndex])
@pytest.mark.parametrize(
    "sieve",
    [
        ph.PiecewisePolynomial(degree=0),
        ph.PiecewisePolynomial(degree=1, knots="uniform"),
        ph.Spline(degree=2, penalty=1.0),
        ph.Wavelet(vanishing_moments=2),
        ph.Wavelet(vanishing_moments=3, knots="quantile"),
    ],
    ids=str,
)
def test_every_sieve_in_both_families(family, sieve):
    example = survival(1200)
    model = ph.fit(example.history(), dictionary=[family(sieve)], splits=2)
    assert_valid(model, example.table)
    assert model.members["sieve"].str.starts_with(type(sieve).__name__).all()
    low, high = model.survival(pl.DataFrame({"x": [0.2, 0.8], "z": 0.5}), [0.5])["survival"]
    assert (low, high) == pytest.approx(np.exp(-0.5 * np.exp([-0.2, 0.7])), abs=0.12)


@each_family
def test_nothing_has_happened_at_time_zero(family):
    example = survival()
    model = ph.fit(example.history(), dictionary=[family], splits=2)
    assert model.survival(example.table.head(2), [0])["survival"].to_list() == [1, 1]


@each_family
@pytest.mark.parametrize("bound", [0.01, 1.5])
def test_the_bound_is_respected(family, bound):
    example = survival()
    model = ph.fit(example.history(), dictionary=[family], splits=2, bound=bound)
    assert 0.8 * bound < hazards(model, example.table).max() <= bound * (1 + 1e-8)


def simulated(intensity, bound, d, n=5000):
    table = ph.simulate(intensity, n, bound=bound, covariates=d)
    return ph.EventHistory(
        table, stop="stop", event="event", covariates=[f"x{j}" for j in range(d)]
    )


def error_of(family, intensity, history):
    """The root mean squared error, as a share of the truth's spread."""
    x = np.random.default_rng(0).random((500, 1 + len(history.schema.covariates)))
    new = pl.DataFrame(x, [*(covariate.name for covariate in history.schema.covariates), "t"])
    found = ph.fit(history, dictionary=[family], splits=2).hazard(new, "t")["hazard"].to_numpy()
    truth = intensity(x[:, -1], x[:, :-1])
    return np.sqrt(np.mean((found - truth) ** 2)) / truth.std()


@pytest.mark.parametrize(
    ("family", "intensity"),
    [
        (ph.Tensor(), lambda t, x: 1.5 + np.cos(3 * t) * np.sin(5 * x[:, 2])),
        (ph.SingleIndex(), lambda t, x: 1.5 + np.cos(4 * (x[:, 0] - x[:, 1]))),
        (ph.LogAdditive(), lambda t, x: np.exp(np.sin(6 * x[:, 0]) * 0.7 + x[:, 1] * x[:, 3])),
        (ph.Rules(), lambda t, x: 0.5 + 2.5 * ((x[:, 0] > 0.5) & (x[:, 1] < 0.6) & (t < 0.5))),
    ],
    ids=["Tensor", "SingleIndex", "LogAdditive", "Rules"],
)
def test_each_family_learns_what_cox_cannot(family, intensity):
    history = simulated(intensity, 6, 4)
    assert error_of(family, intensity, history) < 0.35 < error_of(ph.Cox(), intensity, history)


def test_the_index_is_found_among_fifty_covariates():
    history = simulated(lambda t, x: 1.5 + np.sin(3 * (x[:, 0] - x[:, 7])), 2.5, 50)
    model = ph.fit(history, dictionary=[ph.SingleIndex()], splits=2)
    direction = model.directions["coefficient"]
    assert abs(direction[0] - direction[7]) / np.sqrt(2) > 0.98


def two_scores(t, x):
    return 1.6 + 1.5 * np.sin(3 * (x[:, 0] - x[:, 1])) * np.tanh(4 * (x[:, 2] + x[:, 3] - 0.7))


def test_two_indices_learn_what_one_cannot():
    history = simulated(two_scores, 3.1, 6, 10_000)
    one, two = (error_of(f, two_scores, history) for f in (ph.SingleIndex(), ph.TwoIndex()))
    assert two < 0.25 < 0.5 < one


@pytest.mark.parametrize("x", [pl.col("x0"), (pl.col("x0") > 0.5).cast(pl.Float64)])
def test_two_indices_of_collinear_covariates_do_not_fit_rounding(x):
    table = ph.simulate(lambda t, x: 2 * x[:, 0], 600, bound=2, seed=1)
    table = table.with_columns(a=x, b=3 * x, c=1 - x)
    found = []
    for rows in (table, table.with_columns(pl.col("a", "b") * 1000 + 5)):
        history = ph.EventHistory(rows, stop="stop", event="event", covariates=["a", "b", "c"])
        model = ph.fit(history, dictionary=[ph.TwoIndex()], splits=2)
        found.append(model.hazard(rows, 0.3)["hazard"])
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize(
    ("intensity", "passes"),
    [
        (two_scores, True),
        (lambda t, x: np.exp(x[:, 0] - x[:, 1]), False),
        (lambda t, x: np.exp(1 - 3 * ((x[:, :4] - 0.5) ** 2).sum(axis=1)), False),
    ],
    ids=["two directions", "one", "four"],
)
def test_the_screen_passes_two_directions_only(intensity, passes):
    history = simulated(intensity, 3.1, 6, 20_000)
    model = ph.fit(history, dictionary=[ph.Cox(), ph.TwoIndex(screened=True)], splits=2)
    assert ("TwoIndex" in model.members["family"]) == passes


def test_aalens_coefficients_are_rates_in_the_users_units():
    table = ph.simulate(lambda t, x: 0.5 + t + 2 * x[:, 0], 8000, bound=4, covariates=2)
    table = table.with_columns(pl.col("stop") * 10, pl.col("x0") * 100)
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0", "x1"])
    found, errors = ph.Aalen().fit(history).coefficients.select("coefficient", "std_error")
    assert (np.abs(found.to_numpy() - [0.002, 0]) < 3 * errors.to_numpy()).all()
    assert errors[0] < 0.0002


class Guess:
    def __init__(self, rate):
        self.rate = rate

    def propose(self, training):
        return [Fitted(Gridded.constant(self.rate * training.schema.span), f"rate {self.rate}")]


class Average(Candidate):
    """Events over exposure, from sums over the partitions."""

    def propose(self, training):
        return [self]

    def measure(self, training, learning):
        def totals(rows):
            return np.array(
                [rows.event_weight.sum(), rows.exposure_weight @ (rows.stop - rows.start)]
            )

        return [totals(training.rows), totals(learning.rows)]

    def solve(self, sums):
        rate, (events, exposure) = sums[0][0] / sums[0][1], sums[1]
        member = Member("average", rate**2 * exposure - 2 * rate * events, 1)
        return Fits([member], lambda weights: Gridded.constant(rate))


def test_a_users_finished_members_are_weighed():
    example = survival()
    model = ph.fit(example.history(), dictionary=[Guess(1.2), Guess(9.0)], splits=2)
    assert_same(hazards(model, example.table), 1.2)
    assert set(model.members["family"]) == {"Guess"}


def test_a_users_candidate_is_summed_over_partitions():
    example = survival()
    history = example.history(covariates=[], partition_rows=70)
    own, built_in = (
        ph.fit(history, dictionary=[family], splits=2, risk="plain")
        for family in (Average(), ph.Tensor(ph.PiecewisePolynomial((0,), 0)))
    )
    assert_same(hazards(own, example.table), hazards(built_in, example.table))
    assert own.members["risk"].to_list() == pytest.approx(built_in.members["risk"].to_list())


@pytest.mark.parametrize("proposal", [[], [np.exp], None])
def test_a_family_that_breaks_the_protocol_is_told_so(proposal):
    class Broken:
        def propose(self, training):
            return proposal

    with pytest.raises(ph.OptionError, match="propose"):
        ph.fit(survival(50).history(), dictionary=[Broken()], splits=1)


@pytest.mark.parametrize("family", [ph.Cox(), ph.SingleIndex()], ids=["Cox", "SingleIndex"])
def test_rows_beyond_the_sampling_cap_still_improve_the_fit(family, monkeypatch):
    """Shaped on a fortieth of the rows, it must end close to the fit that saw them all."""
    example = survival(40_000)
    history = example.history()
    whole = hazards(ph.fit(history, dictionary=[family], splits=2), example.table)
    monkeypatch.setattr("polarhazard.fitting.sampling._SMALLEST", 1000)
    sampled = hazards(ph.fit(history, dictionary=[family], splits=2), example.table)
    assert 0 < np.sqrt(np.mean(np.log(sampled / whole) ** 2)) < 0.025


def test_a_sample_that_keeps_every_rare_event_keeps_the_rate_too(monkeypatch):
    samples = []

    class Watched(Guess):
        def propose(self, training):
            samples.append(training.batch.rows)
            return super().propose(training)

    example = survival(40_000).with_columns(event=pl.col("event") & (pl.col("id") % 30 == 0))
    history, (events, exposure) = example.history(), example.table.select("event", "stop").sum()
    monkeypatch.setattr("polarhazard.fitting.sampling._SMALLEST", 15_000)
    ph.fit(history, dictionary=[Watched(1)], splits=2)
    assert sum(len(rows) for rows in samples) < 16_000
    assert sum(rows.event_weight.sum() for rows in samples) == events.item()
    sampled = sum(rows.exposure_weight @ (rows.stop - rows.start) for rows in samples)
    assert sampled * history.schema.span == pytest.approx(exposure.item(), rel=0.05)
