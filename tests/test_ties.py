"""Times in whole months or years give what the exact times would."""

import numpy as np
import polars as pl
import pytest

import polarhazard as ph
from polarhazard import metrics

NOBODY = pl.DataFrame({"x": [0.0]})
STATES = {"id": "id", "start": "start", "state": "state", "censored": "none"}


def history_of(table, covariates=(), **roles):
    return ph.EventHistory(table, stop="stop", event="event", covariates=covariates, **roles)


def illness_then_death(n):
    """Rates of 0.2 and 0.3 a year, in whole years: one in seven dies in the year of falling ill."""
    rng = np.random.default_rng(0)
    ill = rng.exponential(1 / 0.2, n)
    dead = ill + rng.exponential(1 / 0.3, n)

    def rows(state, start, stop, event):
        times = {"start": np.ceil(start), "stop": np.ceil(np.minimum(stop, 10))}
        ending = {"state": state, "event": np.where(stop < 10, event, "none")}
        return pl.DataFrame({"id": np.arange(n)} | times | ending)

    table = pl.concat(
        [rows("well", 0 * ill, ill, "ill"), rows("ill", ill, dead, "dead").filter(ill < 10)]
    )
    return table, ill, dead


def test_a_stay_begins_when_the_transition_into_it_happened():
    table, ill, dead = illness_then_death(10_000)
    model, times = ph.fit(history_of(table, **STATES), splits=2), np.array([1, 2, 5])
    found = model.state_probabilities(NOBODY, times)
    is_dead = dead[:, None] <= times
    for state, counted in (("ill", (ill[:, None] <= times) & ~is_dead), ("dead", is_dead)):
        assert np.allclose(found.filter(state=state)["probability"], counted.mean(0), atol=0.008)
    rates = model.hazard(NOBODY, [1, 2.5, 6]).filter(to="dead")["hazard"]
    assert np.allclose(rates, 0.3, rtol=0.15)


@pytest.mark.parametrize("order", ["id", "stop"])
def test_stays_are_spread_alike_in_any_file(order, tmp_path):
    table = illness_then_death(400)[0]
    table.sort(order).write_parquet(path := tmp_path / "stays.parquet")
    histories = history_of(table, **STATES), history_of(path, partition_rows=90, **STATES)
    models = (ph.fit(each, dictionary=[ph.Tensor()], splits=2) for each in histories)
    np.testing.assert_allclose(*(model.hazard(NOBODY, [1, 4])["hazard"] for model in models))


def test_several_events_in_one_month_are_no_spike():
    rng, n = np.random.default_rng(1), 1500
    who = np.repeat(np.arange(n), rng.poisson(0.4 * 12, n))
    events = pl.DataFrame({"id": who, "stop": rng.integers(1, 13, len(who)), "event": True})
    exits = pl.DataFrame({"id": np.arange(n)}).with_columns(stop=12, event=False)
    table = pl.concat([events, exits], how="vertical_relaxed").sort("id", "stop", ~pl.col("event"))
    table = table.with_columns(start=pl.col("stop").shift(fill_value=0).over("id"))
    history = history_of(table, id="id", start="start")
    spiked = metrics.log_likelihood(
        lambda t, x: 0.4 + 9 * np.isclose(t, t.round(), 0, 1e-9), history
    )
    assert spiked == pytest.approx(metrics.log_likelihood(lambda t, x: 0.4, history), abs=1e-6)
    model = ph.fit(history, splits=2)
    assert np.allclose(model.hazard(NOBODY, [1, 5.5, 6, 12])["hazard"], 0.4, rtol=0.15)


@pytest.mark.parametrize("visits", [np.arange(11.0), np.array([1, 3, 6, 12, 24, 36, 48.0])])
def test_survival_is_kaplan_meiers_with_events_at_0_or_at_uneven_visits(visits):
    ends = np.random.default_rng(2).exponential(visits[4], 10_000) + visits[0] - 1
    seen = np.searchsorted(visits, ends)
    table = pl.DataFrame(
        {"stop": visits[seen.clip(max=len(visits) - 1)], "event": seen < len(visits)}
    )
    history, times = history_of(table), visits[visits > 0]
    found = ph.fit(history, splits=2).survival(NOBODY, times)["survival"]
    assert np.allclose(1 - found, 1 - metrics.kaplan_meier(history, times)["survival"], rtol=0.06)


def test_those_who_leave_at_an_early_visit_were_at_risk_until_it():
    rng, visits = np.random.default_rng(6), np.array([1, 3, 6, 12, 24, 36, 48, np.inf])
    seen = visits[np.searchsorted(visits, rng.exponential(60, 40_000))]
    leaves = rng.choice([3, 48], 40_000, p=[0.14, 0.86])
    history = history_of(pl.DataFrame({"stop": np.minimum(seen, leaves), "event": seen <= leaves}))
    found = ph.fit(history, splits=2).survival(NOBODY, 3)["survival"].item()
    assert found == pytest.approx(np.exp(-3 / 60), abs=0.004)


def months_with_exact_exits(rng, months):
    leaves = rng.uniform(0, 36, len(months))
    table = pl.DataFrame({"stop": np.minimum(months, leaves), "event": months <= leaves})
    return table, {"resolution": 1}


def calendar_months(rng, months):
    table = pl.DataFrame(
        {"joined": rng.integers(0, 36, len(months)), "months": months.clip(max=30)}
    )
    joined = pl.date(2020, 1, 1).dt.offset_by(pl.format("{}mo", "joined"))
    left = joined.dt.offset_by(pl.format("{}mo", "months"))
    table = table.select(joined=joined, stop=left, event=pl.Series(months <= 30))
    return table, {"origin": "joined", "unit": "months"}


def days_across_summer_time(rng, days):
    table = pl.DataFrame({"joined": rng.integers(0, 365, len(days)), "days": days.clip(max=30)})
    joined = pl.datetime(2022, 1, 1) + pl.duration(days="joined")
    table = table.select(joined=joined, stop=joined + pl.duration(days="days"))
    table = table.select(pl.all().dt.replace_time_zone("Europe/London"), event=days <= 30)
    return table, {"origin": "joined", "unit": "days"}


def months_and_one_return(_, months):
    table = pl.DataFrame({"start": 0, "stop": months.clip(max=30), "event": months <= 30})
    table = table.with_row_index("id")
    back = table.filter(stop=1)[0].with_columns(start=1, stop=30, event=False)
    return pl.concat([table, back], how="vertical_relaxed"), {"id": "id", "start": "start"}


@pytest.mark.parametrize(
    "recorded",
    [months_with_exact_exits, days_across_summer_time, months_and_one_return],
)
def test_whole_periods_are_seen_through_strays_and_jitter(recorded):
    rng = np.random.default_rng(4)
    table, roles = recorded(rng, np.ceil(rng.exponential(5, 15_000)).astype(int))
    model = ph.fit(history_of(table, **roles), splits=2)
    assert np.allclose(model.hazard(NOBODY, [1.5, 2, 4.5, 5])["hazard"], 0.2, rtol=0.07)
    assert model.survival(NOBODY, 6)["survival"].item() == pytest.approx(np.exp(-1.2), abs=0.012)


@pytest.mark.parametrize("record", [months_with_exact_exits, calendar_months])
def test_events_on_anniversaries_follow_kaplan_meier_between_them(record):
    rng = np.random.default_rng(4)
    table, roles = record(rng, np.ceil(rng.exponential(5, 15_000)).astype(int))
    history = history_of(table, **roles | {"resolution": None})
    times = np.array([15, 29, 30, 31, 45, 61, 183, 365]) / 30.4375
    actual = ph.fit(history, splits=2).survival(NOBODY, times)["survival"]
    assert np.allclose(actual, metrics.kaplan_meier(history, times)["survival"], atol=0.005)


def test_those_who_leave_inside_a_month_cannot_have_its_event():
    rng = np.random.default_rng(7)
    months, leaves = np.ceil(rng.exponential(20, 40_000)), rng.exponential(6, 40_000)
    table = pl.DataFrame({"stop": np.minimum(months, leaves), "event": months <= leaves})
    # With their part of the last month, the exposure would be a tenth too large.
    ratio = metrics.calibration(lambda t, x: 0.05, history_of(table, resolution=1), groups=1)[
        "ratio"
    ].item()
    assert ratio == pytest.approx(1, abs=0.035)


def test_the_end_of_a_trial_is_a_spike_among_exact_times():
    rng, n = np.random.default_rng(1), 15_000
    ends, leaves = rng.exponential(300, n), rng.uniform(0, 730, n)
    ends[(ends > 30) & (rng.random(n) < 0.3)] = 30
    history = history_of(pl.DataFrame({"stop": np.minimum(ends, leaves), "event": ends <= leaves}))
    found = ph.fit(history, splits=2).survival(NOBODY, [28, 60])["survival"]
    assert np.allclose(found, np.exp([-28 / 300, -60 / 300]) * [1, 0.7], atol=0.015)


@pytest.mark.parametrize("id", ["id", None])
def test_a_panel_gives_the_counted_shares_in_its_last_period(id):
    rng, labels, n = np.random.default_rng(5), np.array(["well", "ill", "dead"]), 6000
    chances = np.array([[0.8, 0.2, 0], [0.4, 0.5, 0.1], [0, 0, 1]]).cumsum(axis=1)
    state, periods = np.zeros(n, int), []
    for period in range(3):
        after = (rng.random((n, 1)) > chances[state]).sum(axis=1)
        columns = {"id": np.arange(n), "start": period, "stop": period + 1, "state": labels[state]}
        events = np.where(after == state, "none", labels[after])
        periods.append(pl.DataFrame(columns | {"event": events}).filter(state < 2))
        state = after
    model = ph.fit(history_of(pl.concat(periods), **STATES | {"id": id}), splits=2)
    found = model.state_probabilities(NOBODY, 3, "well").filter(state="ill")["probability"].item()
    assert found == pytest.approx(np.mean(state == 1), abs=0.012)


def truth(t, x):
    return 0.3 * np.exp(0.7 * x[:, 0])


def too_low(t, x):
    return 0.24 * np.exp(0.55 * x[:, 0])


@pytest.fixture(scope="module")
def whole_years():
    rng = np.random.default_rng(3)
    x, leaves = rng.normal(size=(10_000, 1)), rng.integers(1, 11, 10_000)
    ends = rng.exponential(1 / truth(0, x))
    columns = {"x": x[:, 0], "stop": np.ceil(np.minimum(ends, leaves)), "event": ends <= leaves}
    return history_of(pl.DataFrame(columns), ["x"])


def test_the_truth_is_calibrated_on_whole_years(whole_years):
    # Each ratio has a standard error of 0.02. On the recorded times the last is 0.73.
    assert np.allclose(metrics.calibration(truth, whole_years, groups=3)["ratio"], 1, atol=0.08)
    assert abs(metrics.martingale_residuals(truth, whole_years)["residual"].mean()) < 0.04


def test_the_truth_beats_a_lower_hazard_on_whole_years(whole_years):
    assert ph.aggregate([truth, too_low], whole_years).members["weight"][0] > 0.99
    good, bad = (
        metrics.cross_validate(whole_years, fit=lambda _, rate=rate: rate, folds=2).mean()
        for rate in (truth, too_low)
    )
    assert good["risk"].item() < bad["risk"].item()
    assert good["log_likelihood"].item() > bad["log_likelihood"].item()


def calendar_difference(table):
    entry = 2010 + pl.int_range(pl.len()) % 120 / 12
    return table.with_columns(stop=(entry + pl.col("stop")) - entry)


@pytest.mark.parametrize(
    "blurred", [calendar_difference, lambda table: table.cast({"stop": pl.Float32})]
)
def test_months_that_are_off_by_rounding_are_still_tied(blurred):
    table = ph.simulate(lambda t, x: 2 + 6 * x[:, 0], 400, bound=8)
    table = table.with_columns((pl.col("stop") * 12).ceil() / 12)
    times = np.arange(1, 6) / 12

    def answers(history):
        model = ph.fit(history, dictionary=[ph.Cox()], splits=2)
        return np.r_[
            model.average(table, times)["survival"],
            metrics.kaplan_meier(history, times)["survival"],
            metrics.brier_score(model, history, times)["brier_score"],
            metrics.auc(model, history, times)["auc"],
            metrics.concordance(model, history),
        ]

    found, expected = (answers(history_of(each, ["x0"])) for each in (blurred(table), table))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_close_single_floats_do_not_chain_into_one_tie():
    step = np.nextafter(np.float32(80), np.float32(81)) - np.float32(80)
    table = pl.DataFrame({"stop": 80 + step * np.arange(100, dtype=np.float32), "event": True})
    curve = metrics.kaplan_meier(history_of(table))
    np.testing.assert_allclose(curve["survival"], np.linspace(1, 0, 101), atol=1e-12)
