"""Frequency weights give the results of the repeated rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import polarhazard as ph
from polarhazard import metrics
from polarhazard.history.frequency import invert_binomial

ROLES = {"stop": "stop", "event": "event", "covariates": ["dose"]}
FREQUENCY = {"weight": "count", "weight_kind": "frequency"}
DOSES = pl.DataFrame({"dose": [0, 1, 2]})


@pytest.fixture(scope="module")
def grouped_table():
    rng = np.random.default_rng(0)
    dose, end = rng.integers(0, 3, 3_000), rng.integers(1, 20, 3_000)
    time = np.ceil(rng.exponential(12 * np.exp(-0.4 * dose)))
    table = pl.DataFrame({"stop": np.minimum(time, end), "event": time <= end, "dose": dose})
    return table.group_by(table.columns, maintain_order=True).len("count")


@pytest.fixture(scope="module", params=[None, 25])
def histories(grouped_table, request):
    repeated = grouped_table.select(pl.all().repeat_by("count").explode())
    weighted = ph.EventHistory(
        grouped_table.lazy(), partition_rows=request.param, **ROLES, **FREQUENCY
    )
    return weighted, ph.EventHistory(repeated, **ROLES)


def compute_rate(t, x):
    return 0.08 * np.exp(0.4 * x[:, 0])


@pytest.mark.parametrize(
    "compute",
    [
        ph.EventHistory.summary,
        metrics.kaplan_meier,
        metrics.nelson_aalen,
        metrics.aalen_johansen,
        lambda history: ph.Cox().fit(history).coefficients,
        lambda history: ph.Aalen().fit(history).coefficients,
        lambda history: ph.fit(history, splits=2).survival(DOSES, [1, 5, 15]),
        lambda history: metrics.calibration(compute_rate, history),
        lambda history: metrics.brier_score(compute_rate, history),
        lambda history: metrics.auc(compute_rate, history),
        lambda history: metrics.cross_validate(history, fit=ph.Cox().fit, folds=2),
        lambda history: pl.DataFrame(
            [
                [score(compute_rate, history)]
                for score in (ph.risk, metrics.log_likelihood, metrics.concordance)
            ]
        ),
    ],
)
def test_results_equal_those_of_the_repeated_rows(histories, compute):
    assert_frame_equal(*map(compute, histories), rel_tol=1e-6)


def test_residuals_are_the_means_of_the_repeated_rows(histories, grouped_table):
    weighted, repeated = (metrics.martingale_residuals(compute_rate, h) for h in histories)
    row_index = np.repeat(np.arange(grouped_table.height), grouped_table["count"])
    expected = np.bincount(row_index, repeated["residual"]) / grouped_table["count"].to_numpy()
    np.testing.assert_allclose(weighted["residual"], expected, atol=1e-9)


def test_billions_of_individuals_fit_without_being_repeated(grouped_table):
    table = grouped_table.with_columns(pl.col("count").cast(pl.Int64) * 1_000_000)
    history, times = ph.EventHistory(table, **ROLES, **FREQUENCY), [1, 5, 12]
    assert history.summary()["individuals"].item() == 3_000_000_000
    actual = ph.fit(history).survival(DOSES, times)["survival"]
    np.testing.assert_allclose(
        actual, metrics.kaplan_meier(history, times, by="dose")["survival"], atol=0.02
    )
    small_error, large_error = (
        ph.Cox().fit(ph.EventHistory(frame, **ROLES, **FREQUENCY)).coefficients["std_error"].item()
        for frame in (table, grouped_table)
    )
    assert large_error / small_error == pytest.approx(1_000, rel=0.02)


def test_robust_errors_of_recurrent_events_are_those_of_the_repeated_individuals():
    table = ph.simulate(lambda t, x: 1 + 2 * x[:, 0], 150, bound=3, recurrent=True)
    table = table.with_columns(count=1 + pl.col("id") % 4)
    repeated = table.with_columns(copy=pl.int_ranges("count")).explode("copy")
    repeated = repeated.with_columns(id=4 * pl.col("id") + pl.col("copy"))
    roles = {"id": "id", "start": "start", "stop": "stop", "event": "event", "covariates": ["x0"]}
    histories = ph.EventHistory(table, **roles, **FREQUENCY), ph.EventHistory(repeated, **roles)
    assert_frame_equal(*map(metrics.nelson_aalen, histories), rel_tol=1e-9)
    assert_frame_equal(*(ph.Cox().fit(history).coefficients for history in histories), rel_tol=1e-3)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([1, 2, 3], {"weight": "count"}, 'weight_kind="frequency".*weight_kind="sampling"'),
        ([1.0, 2.0, 3.0], {"weight": "count"}, "two readings"),
        ([1.0, 2.5, 3.0], FREQUENCY, "'count' is not a whole number in 1 row"),
        ([1, 2, 3], FREQUENCY | {"id": "id", "start": "start"}, "changes between rows"),
        ([1, 2, 3], {"weight": "count", "weight_kind": "counts"}, "weight_kind is"),
        ([1, 2, 3], {"weight_kind": "frequency"}, "without weight"),
    ],
)
def test_ambiguous_or_invalid_weights_are_refused(counts, options, message):
    table = pl.DataFrame({"start": [0, 1, 2], "stop": [1, 2, 3], "count": counts})
    with pytest.raises(ph.PolarHazardError, match=message):
        ph.EventHistory(table.with_columns(event=True, dose="start", id=0), **ROLES, **options)


@pytest.mark.parametrize(
    ("trial_count", "probability"), [(1, 0.3), (7, 0.5), (60, 0.9), (10**6, 1e-5)]
)
def test_binomial_draws_are_the_quantiles_of_scipy(trial_count, probability):
    draws = np.random.default_rng(0).random(2_000)
    actual = invert_binomial(np.full(2_000, float(trial_count)), probability, draws)
    np.testing.assert_array_equal(actual, stats.binom.isf(draws, trial_count, probability))
