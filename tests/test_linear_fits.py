"""Cox().fit and Aalen().fit: errors, extrapolation, sharp baselines and undetermined effects."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq

import polarhazard as ph
from polarhazard.fitting import sampling, sandwich

pytestmark = pytest.mark.filterwarnings("error::polarhazard.PolarHazardWarning")
BOTH = pytest.mark.parametrize("family", [ph.Cox(), ph.Aalen()], ids=["Cox", "Aalen"])
SPELLS = {"id": "id", "start": "start"}


def history_of(table, covariates="x", **roles):
    return ph.EventHistory(table, stop="stop", event="event", covariates=list(covariates), **roles)


def estimate(family, table, **roles):
    return family.fit(history_of(table, **roles)).coefficients.row(0)[-2:]


def survival(rate, rng, end=3.0, **columns):
    time = rng.exponential(1 / rate)
    return pl.DataFrame({"stop": np.minimum(time, end), "event": time < end, **columns})


def recurrent(n=500):
    """Everyone is followed to time 4, at a rate of their own on which x has no effect."""
    rng = np.random.default_rng(0)
    x, counts = rng.integers(0, 2, n), rng.poisson(4 * rng.gamma(1, 1, n))
    ids = np.append(np.repeat(np.arange(n), counts), np.arange(n))
    stops = np.append(4 * rng.random(counts.sum()), np.full(n, 4.0))
    table = pl.DataFrame({"id": ids, "stop": stops, "event": stops < 4, "x": x[ids]})
    return table.sort("id", "stop").with_columns(
        start=pl.col("stop").shift(1, fill_value=0).over("id")
    )


def error_from_counts(family, table):
    """With equal follow-up the effect compares two mean counts, whose errors need no model."""
    counts = table.group_by("id", "x").agg(pl.sum("event"))["x", "event"]
    groups = [own["event"].to_numpy() for own in counts.partition_by("x")]
    is_ratio = isinstance(family, ph.Cox)
    return np.sqrt(sum(k.var() / len(k) / (k.mean() if is_ratio else 4) ** 2 for k in groups))


def case_cohort():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    table = survival(0.005 * np.exp(0.5 * x), rng, x=x)
    table = table.filter(table["event"] | pl.Series(rng.random(len(x)) < 0.02))
    return table.with_columns(w=pl.when("event").then(1.0).otherwise(50.0))


@BOTH
def test_errors_allow_for_recurrent_events(family):
    table = recurrent()
    _, error = estimate(family, table, **SPELLS)
    assert error == pytest.approx(error_from_counts(family, table), rel=0.005)


def test_errors_allow_for_a_return_to_a_state():
    table = recurrent().with_columns(state=pl.lit("well"), to=pl.when("event").then(pl.lit("ill")))
    moment = pl.col("stop") + 1e-9
    ill = table.filter("event").with_columns(
        start="stop", stop=moment, state=pl.lit("ill"), to=pl.lit("well")
    )
    well = table.with_columns(start=pl.col("start") + 1e-9 * (pl.col("start") > 0))
    both = pl.concat([well, ill]).with_columns(event="to")
    model = ph.Cox().fit(history_of(both, state="state", censored=[None], **SPELLS))
    error = model.coefficients.filter(to="ill")["std_error"].item()
    assert error == pytest.approx(error_from_counts(ph.Cox(), table), rel=0.005)


def test_errors_allow_for_sampling_weights():
    # coxph(Surv(stop, event) ~ x, weights = w, robust = TRUE)
    found = estimate(ph.Cox(), case_cohort(), weight="w", weight_kind="sampling")
    assert found == pytest.approx((0.49049, 0.08841), rel=0.005)


def test_aalens_errors_allow_for_sampling_weights():
    table = case_cohort().with_columns(x=pl.col("x") > 0)
    # The effect is near a difference of two ratios, each with the delta method's variance.
    rate = (pl.col("w") * pl.col("event")).sum() / (
        exposure := (pl.col("w") * pl.col("stop")).sum()
    )
    residual = pl.col("w") * (pl.col("event") - rate * pl.col("stop")) / exposure
    variance = table.group_by("x").agg(variance=(residual**2).sum())["variance"].sum()
    assert estimate(ph.Aalen(), table, weight="w", weight_kind="sampling")[1] == pytest.approx(
        variance**0.5, rel=0.01
    )


@BOTH
def test_only_the_ratios_of_weights_matter(family):
    table = case_cohort()
    scaled = estimate(
        family, table.with_columns(pl.col("w") * 1e-3).reverse(), weight="w", weight_kind="sampling"
    )
    assert scaled == pytest.approx(
        estimate(family, table, weight="w", weight_kind="sampling"), rel=1e-6
    )
    equal = estimate(family, table.with_columns(w=0.3), weight="w", weight_kind="sampling")
    assert equal == pytest.approx(estimate(family, table), rel=1e-6)


@pytest.mark.parametrize("is_large", [False, True])
def test_errors_are_the_same_however_the_rows_are_scattered(is_large, monkeypatch, tmp_path):
    if is_large:
        monkeypatch.setattr(sampling, "_SMALLEST", 1_000)
        monkeypatch.setattr(sandwich, "_MOST_GROUPS", 2_048)
    table = recurrent(4_000)
    expected = estimate(ph.Cox(), table, **SPELLS)
    assert expected[1] == pytest.approx(error_from_counts(ph.Cox(), table), rel=0.04)
    for order in ("stop", "id"):
        table.sort(order).write_parquet(path := tmp_path / f"{order}.parquet")
        found = estimate(ph.Cox(), path, partition_rows=3_000, **SPELLS)
        assert found == pytest.approx(expected, rel=1e-6)


def test_one_long_process_keeps_the_models_errors():
    stops = np.random.default_rng(0).exponential(size=800).cumsum()
    columns = {"start": np.append(0, stops[:-1]), "stop": stops, "x": np.arange(800) % 2}
    table = pl.DataFrame(columns).with_columns(id=0, event=True)
    assert estimate(ph.Cox(), table, **SPELLS)[1] == pytest.approx(np.sqrt(2 / 400), rel=0.05)


@BOTH
def test_effects_go_on_past_the_range_of_the_data(family, tmp_path):
    rng = np.random.default_rng(0)
    age = rng.uniform(40, 70, 3_000)
    fitted = family.fit(history_of(survival(0.1 * np.exp(0.07 * (age - 55)), rng, x=age)))
    fitted.save(tmp_path / "model")
    ages = pl.DataFrame({"x": [70.0, 80.0, -1e300, 1e300]})
    for model in (fitted, ph.load(tmp_path / "model")):
        with pytest.warns(ph.PolarHazardWarning, match=r"e\+30 in 2 rows"):
            at_70, at_80, least, most = model.hazard(ages, [1])["hazard"]
            curves = model.survival(ages[2:], [0, 1])["survival"]
        change = np.log(at_80 / at_70) if isinstance(family, ph.Cox) else at_80 - at_70
        assert change == pytest.approx(10 * model.coefficients["coefficient"].item(), rel=1e-4)
        assert least == 0
        assert at_80 < most < np.inf
        assert curves.to_list() == [1, 1, 1, 0]


def renewals(n, seed, rates):
    """Two spikes in the rate, and a month of x = 1 near the first that has no effect."""
    rng = np.random.default_rng(seed)
    edges, rates = np.array([0, 360, 375, 720, 735, 900]), np.resize(rates, 5)
    end = np.interp(rng.exponential(size=n), np.append(0, (rates * np.diff(edges)).cumsum()), edges)
    offer = np.where(rng.random(n) < 0.5, rng.uniform(330, 365, n), 1e3)
    cuts, ends = np.array([0 * offer, offer, offer + 30, offer + 1e3]), np.tile(end, 3)
    stops = np.minimum(cuts[1:].ravel(), ends)
    columns = {"id": np.tile(np.arange(n), 3), "start": cuts[:-1].ravel(), "stop": stops}
    columns |= {"event": (stops == ends) & (ends < 900), "x": np.repeat([0, 1, 0], n)}
    return pl.DataFrame(columns).filter(pl.col("start") < pl.col("stop"))


def at_risk(table, times):
    """How many are at risk with x = 0, and with x = 1."""
    return (
        np.subtract(*(np.searchsorted(own[end].sort(), times) for end in ("start", "stop")))
        for own in (table.filter(x=0), table.filter(x=1))
    )


SPIKES = pytest.mark.parametrize("rates", [(0.0003, 0.02), (0.001, 0.0017)], ids=["sharp", "faint"])


@SPIKES
@pytest.mark.parametrize("seed", range(3))
def test_spikes_in_the_baseline_leave_the_partial_likelihoods_coefficient(seed, rates):
    table = renewals(10_000, seed, rates)
    events = table.filter("event")
    unexposed, exposed = at_risk(table, events["stop"])
    odds, observed = exposed / unexposed, events["x"].sum()
    expected = brentq(lambda b: (odds / (odds + np.exp(-b))).sum() - observed, -2, 2)
    coefficient, error = estimate(ph.Cox(), table, **SPELLS)
    assert coefficient == pytest.approx(expected, abs=error / 4)


@SPIKES
def test_spikes_in_the_baseline_leave_lin_and_yings_coefficient(rates):
    table = renewals(10_000, 0, rates)
    events, times = table.filter("event"), np.union1d(table["start"], table["stop"])
    unexposed, exposed = at_risk(table, events["stop"])
    excess = events["x"].sum() - (exposed / (unexposed + exposed)).sum()
    unexposed, exposed = at_risk(table, times[1:])
    expected = excess / (np.diff(times) @ (unexposed * exposed / (unexposed + exposed)))
    coefficient, error = estimate(ph.Aalen(), table, **SPELLS)
    assert coefficient == pytest.approx(expected, abs=error / 4)


def test_the_partial_likelihood_is_that_of_a_rate_for_each_cell(monkeypatch):
    table, edges = renewals(2_000, 0, (0.001, 0.004)), np.array([0, 340, 370, 500, 900])
    monkeypatch.setattr("polarhazard.fitting.linear.fine_edges", lambda _: edges / 900)
    unexposed, exposed = (
        np.diff(edges.clip(*own["start", "stop"].to_numpy().T[..., None])).sum(axis=0)
        for own in (table.filter(x=0), table.filter(x=1))
    )
    events = table.filter("event")
    counts = np.histogram(events["stop"], edges)[0]
    expected = brentq(
        lambda b: counts @ (exposed / (exposed + unexposed * np.exp(-b))) - events["x"].sum(), -2, 2
    )
    coefficient, error = estimate(ph.Cox(), table, **SPELLS)
    assert coefficient == pytest.approx(expected, abs=error / 10)


def warned_once(family, table, covariates):
    with pytest.warns(ph.PolarHazardWarning) as caught:
        model = family.fit(history_of(table, covariates))
    assert np.isfinite(model.coefficients["coefficient", "std_error"].to_numpy()).all()
    assert model.survival(table, [1])["survival"].is_between(0, 1).all()
    [warning] = caught
    return str(warning.message)


@pytest.mark.parametrize(("n", "share"), [(500, 0.1), (500, 0.9), (70_000, 0.001)])
def test_separation_is_named(n, share):
    rng = np.random.default_rng(0)
    table = survival(np.ones(n), rng, x=rng.random(n) < share, z=rng.normal(size=n))
    table = table.with_columns(event=pl.col("event") & ~pl.col("x"))
    assert "coefficients of 'x', so" in warned_once(ph.Cox(), table, "xz")
    ph.Aalen().fit(history_of(table, "xz"))


@BOTH
def test_collinear_covariates_are_named(family):
    rng = np.random.default_rng(0)
    a, b, z, noise = rng.normal(size=(4, 1_000))
    table = survival(np.exp(0.5 * a), rng, a=a, b=b, z=z, c=12 * a - b + 3)
    assert "coefficients of 'a', 'b', 'c', so" in warned_once(family, table, "abzc")
    family.fit(history_of(table.with_columns(pl.col("c") + 0.1 * noise), "abzc"))


def test_a_level_with_one_event_is_determined():
    rng = np.random.default_rng(0)
    table = survival(np.ones(2_000), rng, x=np.arange(2_000) < 200).with_row_index()
    first = table.filter("event")["index"][0]
    table = table.with_columns(event=pl.col("event") & (~pl.col("x") | (pl.col("index") == first)))
    assert estimate(ph.Cox(), table)[1] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("outlier", [30, 100, 1e9])
def test_an_outlier_that_the_sample_lacks_gives_the_fit_to_all_rows(outlier, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    table = pl.DataFrame({"stop": rng.exponential(np.exp(-0.7 * x)), "event": True, "x": x})
    table[1, "x"] = outlier
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x"])
    *_, coefficient, error = ph.Cox().fit(history).coefficients.row(0)
    monkeypatch.setattr("polarhazard.fitting.sampling._SMALLEST", 400)
    *_, found, found_error = ph.Cox().fit(history).coefficients.row(0)
    assert found == pytest.approx(coefficient, abs=0.25 * error)
    assert found_error == pytest.approx(error, rel=0.1)
