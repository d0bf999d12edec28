import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import gamma

import polarhazard as ph
from polarhazard import metrics


def truth(t, x):
    return 0.2 + 4 * t * x[:, 0]


def history_of(table, **options):
    roles = {"start": "start", "stop": "stop", "event": "event", "id": "id"}
    return ph.EventHistory(table, covariates=["x0", "x1"], **roles | options)


@pytest.fixture(scope="module")
def table():
    return ph.simulate(
        truth, 1500, bound=5, covariates=2, recurrent=True, entry=lambda rng, x: x[:, 1] / 3
    )


def test_calibration_by_hand():
    table = pl.DataFrame({"stop": [1, 3, 4, 2], "event": [1, 1, 0, 1], "x": [1, 1, 2, 2]})
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x"])
    columns = ["exposure", "observed", "expected"]
    by_risk = metrics.calibration(lambda t, x: x[:, 0] / 10, history, groups=5)
    assert np.allclose(by_risk[columns], [[4, 2, 0.4], [6, 1, 1.2]])
    # The exact Poisson interval for a count of 2.
    assert np.allclose(by_risk[0, ["lower", "upper"]], np.array([0.242209, 7.224688]) / 0.4)
    by_time = metrics.calibration(lambda t, x: x[:, 0] / 10, history, by="time", groups=2)
    assert np.allclose(by_time[["time_to", *columns]], [[2, 7, 2, 1.1], [4, 3, 1, 0.5]])


@pytest.mark.parametrize("by", ["risk", "time"])
def test_calibration_tells_the_truth_from_a_distortion(table, by):
    def covered(model):
        frame = metrics.calibration(model, history_of(table), by=by)
        assert frame["observed"].sum() == table["event"].sum()
        return ((frame["lower"] < 1) & (frame["upper"] > 1)).sum()

    assert covered(truth) >= 8
    assert covered(lambda t, x: truth(t, x) ** 2 / 1.8) <= 5


@pytest.mark.parametrize("by", ["risk", "time"])
@pytest.mark.parametrize("kind", ["recurrent", "case-cohort"])
def test_calibration_bounds_follow_the_variance_between_individuals(kind, by):
    table = ph.simulate(
        lambda t, x: 12 * x[:, 1] ** 3, 300, bound=12, covariates=2, recurrent=kind == "recurrent"
    )
    weight = 1 if kind == "recurrent" else 30 - 29 * pl.col("event").cast(pl.Int8)
    table = table.with_columns(w=weight, x0=1 + pl.col("id") % 2)
    shuffled = table.sample(fraction=1, shuffle=True, seed=0).lazy()
    history = history_of(shuffled, weight="w", weight_kind="sampling", partition_rows=100)
    frame = metrics.calibration(lambda t, x: x[:, 0], history, by=by, groups=3)
    assert frame.height > 1
    ids, start, stop, event, w, rate = table["id", "start", "stop", "event", "w", "x0"].to_numpy().T
    for low, high, *_, lower, upper in frame.rows():
        if by == "risk":
            inside = (low + 1e-9 < rate) & (rate <= high + 1e-9)
            length = inside * (stop - start)
        else:
            inside = (low < stop) & (stop <= high + 1e-12)
            length = stop.clip(low, high) - start.clip(low, high)
        seen, due = (np.bincount(ids.astype(int), w * v) for v in (event * inside, rate * length))
        variance = np.sum((seen - due * seen.sum() / due.sum()) ** 2)
        count, scale = seen.sum() ** 2 / variance, variance / (seen.sum() * due.sum())
        assert [lower, upper] == pytest.approx(
            gamma.ppf([0.025, 0.975], [count, count + 1]) * scale
        )


def test_calibration_of_one_individual_keeps_the_poisson_bounds():
    table = pl.DataFrame({"start": [0, 1, 3], "stop": [1, 3, 4], "event": [1, 1, 0]})
    history = history_of(table.with_columns(id=1, x0="stop", x1="start"))
    bounds = metrics.calibration(lambda t, x: 1, history)[0, ["lower", "upper"]]
    assert np.allclose(bounds, np.array([0.242209, 7.224688]) / 4)


def test_calibration_has_groups_for_each_transition():
    rates = {("well", "ill"): truth, ("ill", "well"): lambda t, x: 2.0}
    table = ph.simulate(rates, 300, bound=5, covariates=2)
    history = history_of(table, state="state", censored=[None])
    totals = metrics.calibration(rates, history).group_by("from", "to").sum()
    assert totals.height == 2
    for row in totals.iter_rows(named=True):
        each = metrics.martingale_residuals(rates, history, transition=(row["from"], row["to"]))
        assert each["residual"].sum() == pytest.approx(row["observed"] - row["expected"])


def test_importance_estimates_its_known_value():
    table = ph.simulate(lambda t, x: 3 * x[:, 1], 4000, bound=3, covariates=2, recurrent=True)
    frame = metrics.importance(lambda t, x: 3 * x[:, 1], history_of(table), repeats=1)
    assert frame["covariate"].to_list() == ["x1", "x0"]
    # E [3x log(x / x′) + 3x′ − 3x] = 3/4, for independent uniform x and x′. Drawn from the rows,
    # of which an individual has 1 + 3x on average, x′ would give 0.6.
    assert abs(frame[0, "importance"] - 0.75) < 3 * frame[0, "std_error"] < 0.15
    assert frame[1, "importance"] == 0


def test_importance_takes_a_changing_covariate_from_the_same_time():
    # Everyone has the same x0 at any one time, so no shuffle among individuals can change it.
    table = pl.DataFrame({"id": range(30), "x1": range(30)}).join(
        pl.DataFrame({"start": [0, 1], "stop": [1, 2], "event": [0, 1], "x0": [1, 3]}), how="cross"
    )
    frame = metrics.importance(lambda t, x: x[:, 0], history_of(table))
    assert frame["importance"].to_list() == [0, 0]


def test_importance_is_finite_where_a_shuffle_gives_an_event_no_rate():
    def step(t, x):
        return 2.0 * (x[:, 0] > 0.5)

    frame = metrics.importance(step, history_of(ph.simulate(step, 200, bound=2, covariates=2)))
    assert 0 < frame[0, "importance"] < float("inf")


def test_cross_validation_holds_whole_individuals_out(table):
    def ids(history):
        return set(pl.concat(piece.ids() for piece in history.pieces))

    leaks = {"leaks": lambda seen, test: len(seen & ids(test))}
    folds = metrics.cross_validate(history_of(table), fit=ids, metrics=leaks, folds=3)
    assert (folds["individuals"].sum(), folds["leaks"].sum()) == (1500, 0)
    assert metrics.cross_validate(history_of(table), fit=ph.Cox().fit, folds=2).width == 4


def test_cross_validation_of_survival_data_adds_its_scores():
    history = history_of(ph.simulate(truth, 400, bound=5, covariates=2))
    scores = metrics.cross_validate(history, fit=ph.Cox().fit, folds=2).mean()
    assert scores["concordance"].item() > 0.55
    assert 0 < scores["integrated_brier_score"].item() < 0.25


def test_a_cluster_gives_the_local_results(tmp_path):
    table = ph.simulate(truth, 400, bound=5, covariates=2, path=tmp_path / "parts")
    local, scanned = history_of(table.collect()), history_of(table, partition_rows=150)
    model = ph.Cox().fit(local)
    scores = (ph.risk, metrics.concordance, metrics.integrated_brier_score)
    frames = (metrics.calibration, metrics.importance, ph.integrals)
    with ph.local_cluster(1) as client:
        for score in scores:
            assert score(model, scanned, client=client) == pytest.approx(score(model, local))
        for frame in frames:
            found = frame(model, scanned, client=client).lazy().collect()
            assert_frame_equal(found, frame(model, local).lazy().collect())
        members = [model, lambda t, x: 0.2 + 4 * t * x[:, 0]]
        found = ph.aggregate(members, scanned, client=client).members
        assert_frame_equal(found, ph.aggregate(members, local).members)
