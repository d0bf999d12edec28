"""Tables and requests at the edge of floating point, each with its right answer."""

import numpy as np
import polars as pl
import pytest
from scipy.linalg import expm
from test_fit_examples import assert_valid

import polarhazard as ph
from polarhazard.families import projections
from polarhazard.features import Predictor
from polarhazard.intensities import Gridded
from polarhazard.model.markov import Chain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ANYONE = pl.DataFrame({"x": [0.0]})


def ordinary(n=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    time, end = rng.exponential(3 * np.exp(-0.7 * x)), rng.uniform(0, 8, n)
    return pl.DataFrame({"start": 0.0, "stop": np.minimum(time, end), "event": time < end, "x": x})


def history_of(table, covariates=("x",), **roles):
    return ph.EventHistory(table, stop="stop", event="event", covariates=list(covariates), **roles)


def survival(model, times, new=ANYONE, **options):
    return model.survival(new, times, **options)["survival"].to_numpy()


def with_first(table, column, value):
    return table.with_columns(table[column].clone().scatter(0, value))


def test_a_half_with_an_event_and_no_exposure():
    model = ph.fit(history_of(pl.DataFrame({"stop": [0, 2, 6], "event": [1, 1, 0]}), []))
    # Nelson and Aalen's estimates: 1/3 by time 1, and 1/3 + 1/2 by time 3.
    assert survival(model, [1, 3]) == pytest.approx(np.exp([-1 / 3, -5 / 6]), abs=0.1)


def test_a_rare_state_with_an_event_in_a_row_of_no_length():
    well = ordinary(300).with_row_index("id").with_columns(state=1, event=3 * pl.col("event"))
    rare = [(900, 0, 1, 2, 0, 1), (900, 1, 1, 3, 0, 2), (901, 0, 2, 2, 0, 1), (901, 2, 4, 0, 0, 2)]
    table = pl.concat([well, pl.DataFrame(rare, well.schema, orient="row")])
    roles = {"id": "id", "start": "start", "state": "state", "censored": 0}
    model = ph.fit(history_of(table, [], **roles), splits=6)
    expected = ph.metrics.kaplan_meier(history_of(ordinary(300)), [2])["survival"].to_numpy()
    assert survival(model, 2, initial=1) == pytest.approx(expected, abs=0.05)
    # One death in two units of time at risk, though not in these two.
    assert np.exp(-1) < survival(model, 4, initial=2, given=2) < 1


def test_a_lone_sieve_gives_no_rate_to_a_state_with_no_exposure():
    rows = {"id": [0, 0, 1], "start": [0, 1, 0], "stop": [1, 1, 3], "event": [2, 3, 0]}
    table = pl.DataFrame(rows | {"state": [1, 2, 1]})
    history = history_of(table, [], id="id", start="start", state="state", censored=0)
    model = ph.erm(history, ph.PiecewisePolynomial((0,), 0))
    assert model.hazard(ANYONE, 2)["hazard"].to_list() == pytest.approx([1 / 4, 0])


def test_cox_where_a_covariate_tells_the_event_exactly():
    stop = np.array([1.54, 1.23, 1.97, 0.054, 1.24, 0, 0, 0.089, 0, 1.21])
    table = pl.DataFrame({"stop": stop, "event": np.arange(10) == 8, "x": stop})
    with pytest.warns(ph.PolarHazardWarning, match="do not determine the coefficients of 'x'"):
        model = ph.Cox().fit(history_of(table))
    assert_valid(model, table)
    assert model.coefficients["coefficient"].item() < 0
    assert survival(model, 1, pl.DataFrame({"x": [0.0, 1.0]})) == pytest.approx([0, 1], abs=1e-3)


def test_the_origin_of_a_covariate_does_not_matter():
    class Raw:
        def propose(self, training):
            return projections(training, [Predictor.of("raw", {0: 1.0})])

    near = ordinary().with_columns(pl.col("x") / 100)
    curves = [
        survival(ph.fit(history_of(table), dictionary=[Raw()], splits=2), 1, table.head(9))
        for table in (near, near.with_columns(pl.col("x") + 20))
    ]
    assert curves[1] == pytest.approx(curves[0], abs=1e-6)


@pytest.mark.parametrize("fit", [ph.fit, ph.Cox().fit, ph.Aalen().fit])
@pytest.mark.parametrize("start", [-1e4, -1e12, -1e30])
def test_a_far_start_is_refused(fit, start):
    history = history_of(with_first(ordinary(), "start", start), start="start")
    with pytest.raises(ph.DataError, match=r"Column 'start' starts at -1.*window=\("):
        fit(history)


def test_a_far_start_can_be_cut_off_and_suits_a_lone_sieve():
    table = with_first(ordinary(), "start", -1e9)
    cut = history_of(table, start="start", window=(0, table["stop"].max()))
    expected = survival(ph.Cox().fit(history_of(ordinary())), [1, 3])
    assert survival(ph.Cox().fit(cut), [1, 3]) == pytest.approx(expected)
    model = ph.erm(history_of(table, [], start="start"), ph.PiecewisePolynomial((0,), 0))
    rate = table["event"].sum() / (table["stop"] - table["start"]).sum()
    assert model.hazard(ANYONE, 1)["hazard"].item() == pytest.approx(rate)


def test_an_early_entry_among_ages_is_not_refused():
    ages = with_first(ordinary().with_columns(pl.col("start", "stop") / 4 + 90), "start", 0)
    model = ph.Cox().fit(history_of(ages, start="start"))
    assert model.coefficients["coefficient"].item() == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize("size", [1, 1000])
def test_a_covariate_that_varies_only_by_rounding_is_constant(size):
    table = ordinary().with_columns(c=(size * pl.col("x") / 10 + 0.3) - size * pl.col("x") / 10)
    assert table["c"].n_unique() > 1
    with pytest.warns(ph.PolarHazardWarning, match="never vary, .* cannot use them: 'c'"):
        history = history_of(table, ["x", "c"])
    assert ph.Cox().fit(history).coefficients.equals(ph.Cox().fit(history_of(table)).coefficients)


@pytest.mark.parametrize(("origin", "unit"), [(1e15, 1), (1.7e18, 256), (1.7e9, 1e-3), (0, 1e-30)])
def test_small_true_differences_count(origin, unit):
    table = ordinary().with_columns(x=origin + unit * (pl.col("x") > 0))
    coefficient = ph.Cox().fit(history_of(table)).coefficients["coefficient"].item()
    assert coefficient * unit == pytest.approx(1.1, abs=0.25)
    model = ph.erm(history_of(table), ph.PiecewisePolynomial((0, 0), 1))
    low, high = model.hazard(table.select(pl.col("x").unique().sort()), 1)["hazard"]
    assert np.log(high / low) == pytest.approx(1.1, abs=0.25)


@pytest.mark.parametrize(("scale", "fix"), [(1e170, "down"), (1e-170, "up")])
def test_weights_whose_squares_cannot_be_summed(scale, fix):
    with pytest.raises(ph.DataError, match=f"Column 'w' .* scale them {fix}"):
        history_of(ordinary().with_columns(w=scale), weight="w", weight_kind="sampling")
    model = ph.Cox().fit(
        history_of(ordinary().with_columns(w=scale**0.8), weight="w", weight_kind="sampling")
    )
    assert survival(model, 1) == pytest.approx(survival(ph.Cox().fit(history_of(ordinary())), 1))


@pytest.mark.parametrize("time", [5, 50, 1e9, 1e300])
def test_the_mean_up_to_a_huge_time(time):
    table = pl.DataFrame({"stop": [1, 3, 4], "event": [1, 1, 0]})
    model = ph.erm(history_of(table, []), ph.PiecewisePolynomial((0,), 0))
    mean = model.restricted_mean(ANYONE, time, extrapolate=True)["restricted_mean"].item()
    assert mean == pytest.approx(4 * -np.expm1(-time / 4), rel=1e-9)


def test_a_reversible_chain_far_outside_the_window():
    transitions, rates = [(0, 1), (1, 0), (1, 2), (2, 0)], [30, 7, 0.02, 0.01]
    generator = np.zeros((3, 3))
    generator[tuple(np.transpose(transitions))] = rates
    generator -= np.diag(generator.sum(axis=1))
    features = ph.Cox().fit(history_of(ordinary(20))).encoder.features(np.zeros((1, 1)))
    times = np.array([[20, 1e250]])
    chain, intensities = Chain.of(transitions, 3, 0), list(map(Gridded.constant, rates))
    (found,), (spent,) = chain.solve(intensities, features, np.full((1, 1), -10), times)
    limit = expm(1e4 * generator)[0]
    assert found == pytest.approx(np.array([expm(30 * generator)[0], limit]), abs=1e-8)
    assert spent[1] == pytest.approx(1e250 * limit, rel=1e-8)
