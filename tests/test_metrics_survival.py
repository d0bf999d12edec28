import numpy as np
import polars as pl
import pytest

import polarhazard as ph
from polarhazard import metrics


def history_of(table, covariates=("x0",), **options):
    return ph.EventHistory(table, stop="stop", event="event", covariates=covariates, **options)


def rate(t, x):
    return 0.2 + 3 * t * x[:, 0].round(1)


@pytest.mark.parametrize(
    ("name", "stop", "event", "covariates"),
    [
        ("gbsg", "rfstime", "status", ["age", "nodes", "pgr", "grade"]),
        ("veteran", "time", "status", ["karno", "celltype"]),
    ],
)
@pytest.mark.parametrize(("ties", "earlier"), [({"ties": "scikit-survival"}, 0.0), ({}, 0.5)])
def test_scores_match_scikit_survival(raw, name, stop, event, covariates, ties, earlier):
    """The default is scikit-survival's estimator once no event shares a day with a censoring."""
    peer, peer_util = map(pytest.importorskip, ["sksurv.metrics", "sksurv.util"])
    table = raw(name).with_columns(stop=pl.col(stop), event=pl.col(event) == 1).sort("stop")
    tables = table.gather_every(2), table[1:-2].gather_every(2)
    training, test = (history_of(part, covariates) for part in tables)
    y_training, y = (
        peer_util.Surv.from_arrays(part["event"], part["stop"] - earlier * part["event"])
        for part in tables
    )
    model = ph.fit(training, dictionary=[ph.Cox(), ph.Aalen()], splits=2)
    event_times = tables[1].filter("event")["stop"].to_numpy()
    times = np.unique(np.quantile(event_times, [0.2, 0.4, 0.6, 0.8], method="lower"))
    risks = model.cumulative_hazard(tables[1], times)["cumulative_hazard"].to_numpy().reshape(-1, 4)

    def agrees(found, expected):
        return np.allclose(found, expected, rtol=0, atol=1e-10)

    harrell = peer.concordance_index_censored(y["event"], y["time"], risks[:, 1])[0]
    assert agrees(metrics.concordance(model, test, time=times[1]), harrell)
    for censoring, y_censoring in ((training, y_training), (None, y)):
        options = {"censoring": censoring} | ties
        curve = peer.brier_score(y_censoring, y, np.exp(-risks), times)[1]
        assert agrees(metrics.brier_score(model, test, times, **options)["brier_score"], curve)
        mean = peer.integrated_brier_score(y_censoring, y, np.exp(-risks), times)
        assert agrees(metrics.integrated_brier_score(model, test, times, **options), mean)
        areas = peer.cumulative_dynamic_auc(y_censoring, y, risks, times)[0]
        assert agrees(metrics.auc(model, test, times, **options)["auc"], areas)
        uno = peer.concordance_index_ipcw(y_censoring, y, risks[:, 1], tau=times[3] - earlier)[0]
        options |= {"method": "uno", "time": times[1], "until": times[3]}
        assert agrees(metrics.concordance(model, test, **options), uno)


@pytest.mark.parametrize("window", [None, (0, 7.3)])
def test_whole_years_give_the_scores_without_censoring(window):
    # Everyone is there once with each year of censoring, so there is no sampling error.
    rng = np.random.default_rng(0)
    x = rng.random(300)
    whole = pl.DataFrame({"x0": x, "stop": np.ceil(rng.exponential(1 / (0.05 + x))), "event": True})
    table = whole.join(pl.DataFrame({"end": range(1, 7)}), how="cross").with_columns(
        stop=pl.min_horizontal("stop", "end"), event=pl.col("stop") <= pl.col("end")
    )

    def scores(history, **options):
        return [
            *metrics.brier_score(rate, history, [1, 3, 5], **options)["brier_score"],
            *metrics.auc(rate, history, [1, 3, 5], **options)["auc"],
            metrics.integrated_brier_score(rate, history, [1, 3, 5], **options),
            metrics.concordance(rate, history, method="uno", time=2, until=6.5, **options),
        ]

    censoring = window and history_of(table, window=window)
    found = scores(history_of(table), censoring=censoring)
    assert found == pytest.approx(scores(history_of(whole)), abs=1e-10)


def test_options_that_would_be_ignored_are_refused():
    history = history_of(ph.simulate(rate, 20, bound=4))
    with pytest.raises(ph.OptionError, match='method="uno"'):
        metrics.concordance(rate, history, censoring=history)
    for score in (metrics.concordance, metrics.integrated_brier_score, metrics.auc):
        with pytest.raises(ph.OptionError, match="not 'sksurv'"):
            score(rate, history, ties="sksurv")


@pytest.mark.parametrize("n", [2, 37, 256, 40_000])
def test_concordance_is_the_sum_over_all_pairs(n):
    rng = np.random.default_rng(n)
    times, scores = np.sort(rng.integers(0, 9, n)), rng.integers(0, 7, n)
    events, weights = np.r_[True, rng.random(n - 2) < 0.6, False], rng.random(n)
    # Rows that are alike in all but weight act as one.
    (t, e, s), kind = np.unique([times, events, scores], axis=1, return_inverse=True)
    w = np.bincount(kind, weights)
    pairs = np.outer(w * e, w) * ((t[:, None] < t) | ((t[:, None] == t) & (e == 0)))
    expected = (pairs * (1 + np.sign(s[:, None] - s)) / 2).sum() / pairs.sum()
    table = pl.DataFrame({"stop": times + 1, "event": events, "x0": scores, "w": weights})
    found = metrics.concordance(
        lambda t, x: 1e-9 * x[:, 0], history_of(table, weight="w", weight_kind="sampling")
    )
    assert found == pytest.approx(expected, abs=1e-10)


def test_weights_are_repeated_rows_in_any_partitioning():
    table = ph.simulate(rate, 150, bound=4, censoring=lambda rng, x: 2 * rng.random(len(x)))
    table = table.with_columns((pl.col("stop") * 20).ceil() / 20, w=1 + pl.col("id") % 3)
    weighted = history_of(table.lazy(), weight="w", weight_kind="sampling", partition_rows=40)
    repeated = history_of(table[np.repeat(range(150), table["w"])])
    for score in (
        lambda history: metrics.concordance(rate, history, time=0.5),
        lambda history: metrics.concordance(rate, history, time=0.5, method="uno"),
        lambda history: metrics.integrated_brier_score(rate, history, [0.1, 0.35, 0.8]),
        lambda history: metrics.auc(rate, history, [0.35])["auc"].item(),
    ):
        assert score(weighted) == pytest.approx(score(repeated), abs=1e-12)


def test_a_test_set_may_outlast_the_training_set():
    training = history_of(pl.DataFrame({"stop": [2, 5, 7], "event": [1, 1, 0]}), [])
    test = history_of(pl.DataFrame({"stop": [3, 11], "event": [1, 1]}), [])
    model = ph.erm(training, ph.PiecewisePolynomial((0,), 0))
    survival = np.exp(-np.array([6, 9]) / 7)
    found = metrics.brier_score(model, test, [6, 9])["brier_score"]
    assert np.allclose(found, (survival**2 + (1 - survival) ** 2) / 2)
    assert metrics.concordance(model, test) == 0.5
    with pytest.raises(ph.OptionError, match="before the last exit, 11"):
        metrics.brier_score(model, test, [11])
    with pytest.raises(ph.OptionError, match="everyone is censored by 7"):
        metrics.brier_score(model, test, [9], censoring=training)


@pytest.mark.parametrize("score", [metrics.concordance, metrics.brier_score, metrics.auc])
def test_other_histories_are_refused(score):
    late = ph.simulate(rate, 50, bound=4, entry=lambda rng, x: x[:, 0] / 2)
    with pytest.raises(ph.DataError, match=r"delayed entry .* 49 rows"):
        score(rate, history_of(late, start="start"))
    repeated = ph.simulate(rate, 50, bound=4, recurrent=True)
    with pytest.raises(ph.DataError, match="recurrent"):
        score(rate, history_of(repeated, start="start", id="id"))


def test_default_times_treat_weights_as_repeated_rows():
    table = ph.simulate(rate, 150, bound=4).with_columns(w=1 + 4 * (pl.col("stop") < 0.4))
    repeated = history_of(table[np.repeat(range(150), table["w"])])
    found = metrics.brier_score(rate, history_of(table, weight="w", weight_kind="sampling"))
    assert np.allclose(found, metrics.brier_score(rate, repeated), rtol=0, atol=1e-12)


def test_concordance_ties_times_that_differ_by_rounding():
    table = pl.DataFrame({"stop": [0.3, 0.1 + 0.2, 1], "event": [1, 1, 0], "x0": [2, 3, 1]})
    assert metrics.concordance(lambda t, x: x[:, 0], history_of(table)) == 1


@pytest.mark.parametrize("options", [{}, {"method": "uno"}, {"until": 1.5}])
def test_concordance_of_ages_subtracted_is_that_of_the_durations(options):
    table = ph.simulate(rate, 3000, bound=4, censoring=lambda rng, x: 2 * rng.random(len(x)))
    table = table.with_columns(stop=1 + (pl.col("stop") * 100).ceil() / 100)
    entry = np.random.default_rng(0).random(len(table)) * 100
    subtracted = table.with_columns(stop=table["stop"].to_numpy() + entry - entry)
    found, expected = (
        metrics.concordance(rate, history_of(each), **options) for each in (subtracted, table)
    )
    assert found == pytest.approx(expected, abs=1e-12)


def test_someone_censored_at_the_start_outlasts_an_event_then():
    table = pl.DataFrame({"stop": [0, 0, 1], "event": [1, 0, 0], "x0": [2, 3, 1]})
    history = history_of(table)
    assert history.totals.rows == 3
    assert metrics.concordance(lambda t, x: x[:, 0], history) == 0.5


@pytest.mark.parametrize("name", ["time", "until"])
def test_concordance_refuses_several_times(name):
    history = history_of(ph.simulate(rate, 20, bound=4))
    with pytest.raises(ph.OptionError, match=f"{name} is one time, not 2"):
        metrics.concordance(rate, history, **{name: [0.3, 0.6]})


def test_a_censoring_history_in_another_unit_is_refused():
    table = ph.simulate(rate, 50, bound=4)
    table = table.with_columns(stop=pl.duration(hours=(pl.col("stop") * 999).cast(int)))
    weeks, days = (history_of(table, unit=unit) for unit in ("weeks", "days"))
    with pytest.raises(ph.DataError, match="censoring history counts time in days"):
        metrics.brier_score(rate, weeks, censoring=days)
    with pytest.raises(ph.DataError, match="Make it with unit='weeks'"):
        metrics.concordance(rate, weeks, method="uno", censoring=days)
