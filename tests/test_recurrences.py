"""Recurrent events, alone and beside a terminal event."""

import numpy as np
import polars as pl
import pytest

import polarhazard as ph
from polarhazard import metrics

ANYONE = pl.DataFrame({"unused": [0]})
ROLES = {"id": "id", "start": "start", "stop": "stop", "event": "event", "covariates": []}
FITS = {
    "fit": lambda history: ph.fit(history, splits=2),
    "Cox": ph.Cox().fit,
    "erm": lambda history: ph.erm(history, ph.Spline((3,), 1)),
    "aggregate": lambda history: ph.aggregate([ph.Cox().fit(history)], history),
}


def simulate_relapses(size, death_rate=0.1, seed=0):
    """Relapse rates are exponential with mean 0.5, so P(no relapse by t) is 1 / (1 + t/2)."""
    rng, rows = np.random.default_rng(seed), []
    deaths, exits = rng.exponential(1 / death_rate, size), rng.uniform(3, 9, size)
    for individual, (rate, death, last) in enumerate(
        zip(rng.exponential(0.5, size), deaths, exits, strict=True)
    ):
        end = min(death, last)
        stops = [*np.sort(rng.uniform(0, end, rng.poisson(rate * end))), end]
        labels = ["relapse"] * (len(stops) - 1) + ["dead" if death < last else "none"]
        rows += [(individual, *row) for row in zip([0.0, *stops[:-1]], stops, labels, strict=True)]
    return pl.DataFrame(rows, schema=["id", "start", "stop", "event"], orient="row")


@pytest.fixture(scope="module")
def table():
    return simulate_relapses(4_000)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_relapses_do_not_compete_with_death(table, fit, tmp_path):
    fit(ph.EventHistory(table, censored="none", **ROLES)).save(tmp_path / "model")
    model, alive = ph.load(tmp_path / "model"), np.exp(-0.4)
    states = dict(model.state_probabilities(ANYONE, 4).select("state", "probability").rows())
    assert states == pytest.approx({"entry": alive, "dead": 1 - alive}, abs=0.02)
    years = model.time_in_state(ANYONE, 4).filter(state="entry")["time_in_state"].item()
    assert years == pytest.approx(10 * (1 - alive), rel=0.02)
    counts = dict(model.cumulative_hazard(ANYONE, 4).select("to", "cumulative_hazard").rows())
    assert counts == pytest.approx({"dead": 0.4, "relapse": 5 * (1 - alive)}, rel=0.07)
    assert model.survival(ANYONE, 4)["survival"].item() == pytest.approx(alive / 3, abs=0.02)


def test_mean_count_stops_growing_far_beyond_the_window(table):
    model = ph.erm(
        ph.EventHistory(table, censored="none", **ROLES), ph.PiecewisePolynomial((0,), 0)
    )
    death_rate, relapse_rate = model.hazard(ANYONE, 1)["hazard"]
    counts = model.cumulative_hazard(ANYONE, 1e4, extrapolate=True).filter(to="relapse")
    assert counts["cumulative_hazard"].item() == pytest.approx(relapse_rate / death_rate, rel=1e-6)


@pytest.mark.parametrize("order", ["id", "stop"])
def test_survival_describes_the_first_event_in_any_file_layout(order, tmp_path):
    table = simulate_relapses(3_000, death_rate=1e-9)
    table.sort(order, "stop").write_parquet(path := tmp_path / "relapses.parquet")
    history = ph.EventHistory(path, event_value="relapse", partition_rows=4_000, **ROLES)
    first_rows = ph.EventHistory(table.filter(start=0), event_value="relapse", **ROLES)
    curve = metrics.kaplan_meier(history, [1, 2, 4])["survival"]
    np.testing.assert_allclose(curve, metrics.kaplan_meier(first_rows, [1, 2, 4])["survival"])
    model = ph.fit(history, splits=2)
    np.testing.assert_allclose(model.survival(ANYONE, [1, 2, 4])["survival"], curve, atol=0.012)
    assert model.median(ANYONE)["median"].item() == pytest.approx(2, rel=0.08)
    area = model.restricted_mean(ANYONE, 4)["restricted_mean"].item()
    assert area == pytest.approx(2 * np.log(3), rel=0.03)
    count = model.cumulative_hazard(ANYONE, 4)["cumulative_hazard"].item()
    assert count == pytest.approx(2, rel=0.06)


def test_a_cause_that_never_comes_first_is_fitted(table):
    is_first_row_death = (pl.col("start") == 0) & (pl.col("event") == "dead")
    table = table.with_columns(
        event=pl.when(is_first_row_death).then(pl.lit("none")).otherwise("event")
    )
    model = ph.Cox().fit(ph.EventHistory(table, censored="none", **ROLES))
    assert model.survival(ANYONE, 4)["survival"].item() == pytest.approx(1 / 3, abs=0.03)


def test_curves_without_a_model_allow_for_death(table):
    history, alive = ph.EventHistory(table, censored="none", **ROLES), np.exp(-0.4)
    states = dict(metrics.aalen_johansen(history, 4).select("state", "probability").rows())
    assert states == pytest.approx({"entry": alive, "dead": 1 - alive}, abs=0.02)
    count = metrics.nelson_aalen(history, 4).filter(to="relapse")["cumulative_hazard"].item()
    assert count == pytest.approx(5 * (1 - alive), rel=0.06)


def test_error_of_the_mean_count_is_its_response_to_each_weight():
    table = simulate_relapses(25, death_rate=0.2)

    def estimate(individual=None):
        weights = (
            pl.when(pl.col("id") == (-1 if individual is None else individual))
            .then(1 + 1e-6)
            .otherwise(1.0)
        )
        history = ph.EventHistory(
            table.with_columns(w=weights), weight="w", censored="none", **ROLES
        )
        return metrics.nelson_aalen(history, [2, 5])

    curve = estimate()
    changes = [estimate(i)["cumulative_hazard"] - curve["cumulative_hazard"] for i in range(25)]
    np.testing.assert_allclose(
        curve["std_error"], np.linalg.norm(changes, axis=0) / 1e-6, rtol=1e-4
    )
