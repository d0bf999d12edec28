"""The resolution of recorded times, and point masses in fits, predictions and scores."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import polarhazard as ph
from polarhazard import metrics

ANYONE = pl.DataFrame({"unused": [0]})
PLANS = pl.DataFrame({"plan": [0, 1]})
FAMILIES = {"fit": lambda history: ph.fit(history, splits=2), "Cox": ph.Cox().fit}


def censor(event_time, censoring_time, **columns):
    stop = np.minimum(event_time, censoring_time)
    return pl.DataFrame({"stop": stop, "event": event_time <= censoring_time, **columns})


def make_history(table, covariates=(), **roles):
    return ph.EventHistory(table, stop="stop", event="event", covariates=covariates, **roles)


def simulate_trial(seed, probabilities=(0.1, 0.8), size=8_000):
    """Exact times at a rate of 0.01, and a point mass on day 30 that depends on the plan."""
    rng = np.random.default_rng(seed)
    plan, time = rng.integers(0, 2, size), rng.exponential(100, size)
    time[(time > 30) & (rng.random(size) < np.take(probabilities, plan))] = 30
    return censor(time, rng.uniform(0, 200, size), plan=plan)


@pytest.fixture(scope="module")
def trial_model():
    return ph.fit(make_history(simulate_trial(0), ["plan"]), splits=8, intervals=True)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (lambda times: times, 0),
        (lambda times: times.astype(np.float32), 0),
        (np.ceil, 1),
        (np.floor, 1),
        (lambda times: np.ceil(times) - 0.5, 1),
        (lambda times: times.round(2), 0.01),
        (lambda times: 7 * np.ceil(times / 7), 7),
        (lambda times: np.ceil(times * 30) / 365.25, 1 / 365.25),
        (lambda times: (np.ceil(times * 9) / 365.25).round(3), 1 / 365.25),
        (lambda times: (np.ceil(times) / 12).round(2), 1 / 12),
        (lambda times: (np.ceil(times) / 12).astype(np.float32), 1 / 12),
        (lambda times: np.where(np.arange(len(times)) == 3, 2.37, np.ceil(times)), 1),
    ],
)
@pytest.mark.parametrize("partition_rows", [None, 700])
def test_resolution_is_inferred(record, expected, partition_rows):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"stop": record(rng.exponential(20, 3_000)), "event": rng.random(3_000) < 0.7}
    )
    summary = make_history(table.lazy(), partition_rows=partition_rows).summary()
    assert summary["resolution"].item() == pytest.approx(expected, rel=1e-3)


def test_stated_resolution_replaces_the_inferred_one():
    days = np.ceil(np.random.default_rng(0).exponential(5, 3_000)).astype(int)
    table = pl.DataFrame({"stop": days.astype("timedelta64[D]").astype("m8[ms]"), "event": True})
    exact, stepped = (
        ph.fit(make_history(table, unit="days", resolution=resolution), splits=2)
        for resolution in (0, dt.timedelta(days=1))
    )
    assert exact.survival(ANYONE, 0.5)["survival"].item() == pytest.approx(1, abs=0.002)
    assert stepped.survival(ANYONE, 0.5)["survival"].item() == pytest.approx(np.exp(-0.1), abs=0.01)


@pytest.mark.parametrize("resolution", [-1, "month", float("nan"), dt.timedelta(days=1), 1e6])
def test_invalid_resolution_is_refused(resolution):
    with pytest.raises(ph.OptionError, match="resolution"):
        make_history(simulate_trial(0, size=50), resolution=resolution)


@pytest.mark.parametrize("last_period", ["exact", "at the extract", "not yet recorded"])
def test_incomplete_last_period_keeps_the_rate(last_period):
    rng = np.random.default_rng(0)
    start = rng.integers(0, 24, 20_000).astype(float)
    time = start + rng.exponential(25, 20_000)
    last_times = {
        "exact": time,
        "at the extract": np.maximum(time, 24.66),
        "not yet recorded": np.ceil(time),
    }
    table = censor(np.where(time > 24, last_times[last_period], np.ceil(time)), 24.66, start=start)
    model = ph.fit(make_history(table, start="start"), splits=2)
    survival = model.survival(ANYONE, 27.66, given=24.66, extrapolate=True)["survival"].item()
    assert survival == pytest.approx(np.exp(-0.12), abs=0.015)


def test_point_mass_depends_on_the_covariates(trial_model):
    assert trial_model.point_masses.rows() == [(30, 0)]
    survival = trial_model.survival(PLANS, [30 - 1e-5, 30, 60])["survival"].to_numpy()
    expected = np.exp([-0.3, -0.3, -0.6]) * [[1, 0.9, 0.9], [1, 0.2, 0.2]]
    np.testing.assert_allclose(survival.reshape(2, 3), expected, atol=0.02)


def test_every_quantity_includes_the_point_mass(trial_model, tmp_path):
    trial_model.save(tmp_path / "model")
    model, plan = ph.load(tmp_path / "model"), PLANS[1]
    assert model.median(plan)["median"].item() == pytest.approx(30, abs=1e-12)
    assert model.survival(plan, 40, given=30)["survival"].item() == pytest.approx(0.905, abs=0.02)
    grid = np.arange(0.005, 60, 0.01)
    area = 0.01 * model.survival(plan, grid)["survival"].sum()
    assert model.restricted_mean(plan, 60)["restricted_mean"].item() == pytest.approx(
        area, rel=1e-6
    )
    band = model.survival(plan, 30, level=0.95)
    assert band["lower"].item() < 0.2 * np.exp(-0.3) < band["upper"].item()
    with pytest.warns(ph.PolarHazardWarning, match="leaves out the model's point masses, at 30"):
        rates = model.hazard(plan, [29, 30, 31])["hazard"]
    np.testing.assert_allclose(rates, 0.01, rtol=0.15)


def test_scores_prefer_the_model_with_the_point_mass(trial_model):
    test = make_history(simulate_trial(1), ["plan"])
    pooled = ph.fit(make_history(simulate_trial(0)), splits=2)
    ranked = [trial_model, pooled, lambda t, x: 0.018]
    assert np.all(np.diff([metrics.log_likelihood(model, test) for model in ranked]) < 0)
    for spread_ties in (False, True):
        assert np.all(
            np.diff([ph.risk(model, test, spread_ties=spread_ties) for model in ranked]) > 0
        )
    for by in ("risk", "time"):
        ratios = metrics.calibration(trial_model, test, by=by, groups=3)["ratio"]
        np.testing.assert_allclose(ratios, 1, atol=0.08)
    mixture = ph.aggregate(ranked, test)
    np.testing.assert_allclose(
        *(model.survival(PLANS, 30)["survival"] for model in (mixture, trial_model))
    )


@pytest.mark.parametrize("family", [ph.Cox(), ph.Aalen()])
def test_linear_models_have_point_masses(family):
    history = make_history(simulate_trial(2, probabilities=(0.4, 0.4)), ["plan"])
    model, times = family.fit(history), [10, 29.9, 30, 100]
    actual = model.average(PLANS, times)["survival"]
    np.testing.assert_allclose(actual, metrics.kaplan_meier(history, times)["survival"], atol=0.008)
    assert (
        abs(model.coefficients["coefficient"].item()) < 3 * model.coefficients["std_error"].item()
    )


@pytest.mark.parametrize("fit", FAMILIES.values(), ids=FAMILIES)
def test_causes_that_take_everyone_at_a_fixed_time(fit):
    rng = np.random.default_rng(0)
    death, outcome = rng.exponential(200, 3_000), rng.choice(["home", "ward"], 3_000, p=[0.7, 0.3])
    table = pl.DataFrame(
        {"stop": np.minimum(death, 30), "event": np.where(death < 30, "dead", outcome)}
    )
    history = make_history(table, censored=[])
    actual = fit(history).state_probabilities(ANYONE, [15, 29, 30])["probability"]
    expected = metrics.aalen_johansen(history, [15, 29, 30])["probability"]
    np.testing.assert_allclose(actual, expected, atol=0.012)


@pytest.mark.parametrize("fit", FAMILIES.values(), ids=FAMILIES)
def test_high_rates_on_a_coarse_lattice_are_not_lowered(fit):
    rng = np.random.default_rng(0)
    plan = rng.integers(0, 2, 20_000)
    table = censor(np.ceil(rng.exponential(np.where(plan, 0.5, 4))), 5, plan=plan)
    survival = fit(make_history(table, ["plan"])).survival(PLANS, [1, 2])["survival"]
    np.testing.assert_allclose(survival, np.exp([-0.25, -0.5, -2, -4]), atol=0.025)


def test_point_mass_at_time_zero_counts_unless_it_is_given():
    rng = np.random.default_rng(0)
    time = rng.exponential(1, 4_000) * (rng.random(4_000) < 0.8)
    model = ph.fit(make_history(censor(time, 2)), splits=2)
    np.testing.assert_allclose(model.survival(ANYONE, [0, 1])["survival"], [0.8, 0.294], atol=0.02)
    np.testing.assert_allclose(
        model.survival(ANYONE, [0, 1], given=0)["survival"], [1, 0.368], atol=0.02
    )


def test_extrapolation_continues_a_schedule_but_not_a_single_point_mass():
    rng = np.random.default_rng(0)
    renewals = censor(
        365.0 * rng.geometric(0.2, 10_000), rng.integers(1, 3_000, 10_000).clip(max=1_825)
    )
    model = ph.fit(make_history(renewals), splits=2)
    survival = model.survival(ANYONE, 1_825 + 730, given=1_825, extrapolate=True)["survival"]
    assert survival.item() == pytest.approx(0.64, abs=0.04)

    trial = simulate_trial(0).with_columns(
        pl.col("event") & (pl.col("stop") <= 30), pl.col("stop").clip(0, 30)
    )
    model = ph.fit(make_history(trial), splits=2)
    survival = model.survival(ANYONE, 40, given=30, extrapolate=True)["survival"]
    assert survival.item() == pytest.approx(np.exp(-0.1), abs=0.02)


def test_yearly_renewals_among_monthly_ones_keep_their_own_covariate_effects():
    rng = np.random.default_rng(0)
    plan = rng.integers(0, 2, 20_000)
    month = np.where(plan, 12 * rng.geometric(0.3, 20_000), rng.geometric(0.03, 20_000))
    table = censor(30.0 * month, rng.integers(1, 1_800, 20_000), plan=plan)
    model = ph.fit(make_history(table, ["plan"]), splits=2)
    survival = model.survival(PLANS, [330, 360, 690, 720])["survival"]
    expected = [*0.97 ** np.array([11, 12, 23, 24]), 1, 0.7, 0.7, 0.49]
    np.testing.assert_allclose(survival, expected, atol=0.02)


def test_point_masses_do_not_depend_on_the_unit_or_the_partitioning():
    table, times = simulate_trial(3, size=2_000), np.array([20, 30, 50])
    histories = (
        make_history(table, ["plan"]),
        make_history(table.lazy().with_columns(pl.col("stop") / 7), ["plan"], partition_rows=300),
    )
    days, weeks = (ph.fit(history, splits=2) for history in histories)
    np.testing.assert_allclose(
        days.survival(PLANS, times)["survival"],
        weeks.survival(PLANS, times / 7)["survival"],
        atol=1e-6,
    )


def test_real_surrenders_on_anniversaries_follow_kaplan_meier(data_folder):
    table = pl.read_parquet(data_folder / "large" / "eusaving.parquet").rename({"time": "stop"})
    history, times = make_history(table), [364, 365, 366, 395, 396, 420, 730, 731, 1_500]
    assert history.summary()["resolution"].item() == 1
    actual = ph.fit(history, splits=2).survival(ANYONE, times)["survival"]
    np.testing.assert_allclose(actual, metrics.kaplan_meier(history, times)["survival"], atol=0.004)


@pytest.mark.parametrize("fit", FAMILIES.values(), ids=FAMILIES)
def test_those_who_change_state_in_a_fixed_month_leave_the_new_state_later(fit):
    rng, size = np.random.default_rng(0), 4_000
    first_stop = np.ceil(rng.exponential(30, size))
    is_moved = (first_stop > 3) & (rng.random(size) < 0.8)
    stays = pl.DataFrame({"id": np.arange(size)})
    before = stays.with_columns(
        censor(np.where(is_moved, 3, first_stop), 24), start=0.0, state=pl.lit("trial")
    ).with_columns(target=np.where(is_moved, "paying", "left"))
    after = stays.with_columns(
        censor(3 + np.ceil(rng.exponential(12, size)), 24), start=3.0, state=pl.lit("paying")
    ).with_columns(target=pl.lit("left"))
    table = pl.concat([before, after.filter(is_moved)]).with_columns(
        event=pl.when("event").then("target")
    )
    history = make_history(table, id="id", start="start", state="state", censored=[None])
    actual = fit(history).state_probabilities(ANYONE, [2, 3, 4, 12])["probability"]
    expected = metrics.aalen_johansen(history, [2, 3, 4, 12])["probability"]
    np.testing.assert_allclose(actual, expected, atol=0.012)
