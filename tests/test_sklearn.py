import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import clone, config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import polarhazard as ph
from polarhazard.sklearn import HazardEstimator

TABLE = ph.simulate(lambda t, x: 0.2 + 12 * (x[:, 0] - 0.5) ** 2, 500, bound=4, covariates=2)
X = TABLE.select("x0", "x1")
Y = np.rec.fromarrays([TABLE["event"], TABLE["stop"]], names=["event", "time"])


def quick():
    return HazardEstimator(dictionary=[ph.Tensor()], splits=2)


def test_every_kind_of_table_gives_the_model_of_ph_fit():
    history = ph.EventHistory(TABLE, stop="stop", event="event", covariates=X.columns)
    model = ph.fit(history, dictionary=[ph.Tensor()], splits=2)
    expected = model.survival(X, [0.2, 0.7])["survival"].to_numpy().reshape(-1, 2)
    awkward = X.rename({"x0": "stop", "x1": "*"})
    for table in (awkward, X.to_numpy(), X.to_pandas().rename_axis("patient")):
        assert np.allclose(quick().fit(table, Y).predict_survival(table, [0.2, 0.7]), expected)


def test_arrays_with_text_give_the_frames_result():
    frame = X.with_columns(x1=pl.Series(["north", "south", "07", None] * 125))
    expected = quick().fit(frame, Y).predict(frame)
    cells = frame.to_numpy()
    gaps = cells.copy()
    gaps[3, 1], gaps[7, 1] = np.nan, pd.NA
    texts = frame.fill_null("").to_numpy().astype(str)
    masked = np.ma.masked_equal(frame.fill_null("?").to_numpy(), "?")
    for array in (cells, gaps, gaps.tolist(), texts, texts.astype(bytes), masked):
        estimator = quick().fit(array, Y)
        assert np.allclose(estimator.predict(array), expected)
        assert np.allclose(estimator.predict(array[2:3]), expected[2])


def test_labels_with_underscores_are_not_numbers():
    model = quick().fit(np.array([["18_25"], ["26_40"]] * 250), Y).model_
    assert sorted(model.schema.covariates[0].levels) == ["18_25", "26_40"]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([["1,5", "2"]] * 500), "'x0'.* numbers written like '1,5'"),
        (np.array([[dt.date(2020, 1, 31), 2]] * 500), "'x0'.* dates, such as '2020-01-31'"),
        (np.array(["north"] * 500), "Reshape your data"),
        (np.ones((500, 2), complex), "Complex data not supported"),
    ],
)
def test_an_array_that_cannot_be_read_is_named(array, message):
    for method in (quick().fit, quick().fit(X.to_numpy(), Y).score):
        with pytest.raises(ph.DataError, match=message):
            method(array, Y)


def test_score_is_the_concordance_of_predict_with_categories_and_gaps():
    table = X.with_columns(
        x1=pl.when(pl.col("x1") > 0.2).then("x1"), site=pl.Series(["north", "south"] * 250)
    ).to_pandas()
    estimator = pickle.loads(pickle.dumps(quick().fit(table[:300], Y[:300])))
    risks = estimator.predict(table[300:])
    peer = pytest.importorskip("sksurv.metrics")
    expected = peer.concordance_index_censored(Y["event"][300:], Y["time"][300:], risks)[0]
    assert estimator.score(table[300:], Y[300:]) == pytest.approx(expected, abs=1e-10)


def test_a_search_over_a_pipeline_finds_the_flexible_dictionary():
    pipeline = make_pipeline(StandardScaler(), quick())
    grid = {"hazardestimator__dictionary": [[ph.Cox()], [ph.Tensor()]]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_index_ == 1
    assert cross_val_score(quick(), X, Y, cv=2, error_score="raise").min() > 0.6


def test_curves_follow_scikit_survival():
    estimator = quick().fit(X, Y)
    values = estimator.predict_survival_function(X[:3], return_array=True)
    functions = estimator.predict_cumulative_hazard_function(X[:3])
    assert np.allclose(np.exp([-function.y for function in functions]), values)
    assert functions[1](estimator.risk_time_) == pytest.approx(estimator.predict(X[:3])[1])
    peer = pytest.importorskip("sksurv.metrics")
    scorer = peer.as_integrated_brier_score_scorer(quick(), [0.2, 0.4, 0.6]).fit(X, Y)
    assert -0.25 < scorer.score(X[:50], Y[:50]) < 0


def test_rows_of_no_weight_are_left_out():
    weighted = quick().fit(X, Y, sample_weight=np.arange(500) < 300)
    assert np.allclose(weighted.predict(X), quick().fit(X[:300], Y[:300]).predict(X))


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        quick().predict(X)
    with pytest.raises(ph.DataError, match="structured array"):
        quick().fit(X, Y["time"])
    with pytest.raises(ph.DataError, match="500 rows"):
        quick().fit(X, Y[:10])
    with pytest.raises(ValueError, match="feature names"):
        quick().fit(X, Y).predict(X.select("x1", "x0"))


@pytest.mark.filterwarnings("error::polars.exceptions.PerformanceWarning")
def test_arrow_and_lazy_frames():
    table = ph.simulate(lambda t, x: 4 * x[:, 0], 60, bound=4)
    frame, outcome = table.select("x0"), np.rec.fromarrays([table["event"], table["stop"]])
    eager, arrow, lazy = (
        HazardEstimator(dictionary=[ph.Cox()], splits=2).fit(each, outcome).predict(each).tolist()
        for each in (frame, frame.to_arrow(), frame.lazy())
    )
    assert eager == arrow == lazy


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_gives_survival_curves(routing):
    scaled = StandardScaler().fit_transform(X.to_numpy())
    expected = quick().fit(scaled, Y).predict_survival(scaled, [0.2, 0.7])
    with config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), make_pipeline(quick())).fit(X, Y)
        assert np.allclose(pipeline.predict(X, times=[0.2, 0.7]), expected)
        assert pipeline.predict(X).shape == (500,)


def test_scikit_survival_scores_a_pipeline():
    peer = pytest.importorskip("sksurv.metrics")
    pipeline = make_pipeline(StandardScaler(), quick())
    scorer = peer.as_integrated_brier_score_scorer(pipeline, [0.2, 0.4, 0.6]).fit(X, Y)
    assert -0.25 < scorer.score(X[:50], Y[:50]) < 0
    values = scorer.estimator_.predict_survival_function(X[:3], return_array=True)
    times = scorer.estimator_[-1].unique_times_
    assert np.allclose(values, scorer.estimator_.predict(X[:3], times=times))


class ExtraParameter(HazardEstimator):
    def __init__(self, label="churn", dictionary=None, splits=2):
        super().__init__(dictionary=dictionary, splits=splits)
        self.label = label


class FixedDictionary(HazardEstimator):
    def __init__(self, splits=2):
        super().__init__(dictionary=[ph.Tensor()], splits=splits)


class OwnConstructor(HazardEstimator):
    def __init__(self, dictionary=None, splits=2):
        self.dictionary, self.splits = dictionary, splits


@pytest.mark.parametrize(
    "estimator",
    [ExtraParameter(dictionary=[ph.Tensor()]), FixedDictionary(), OwnConstructor([ph.Tensor()])],
)
def test_a_subclass_fits_with_the_options_that_it_sets(estimator):
    assert np.allclose(clone(estimator).fit(X, Y).predict(X), quick().fit(X, Y).predict(X))


@pytest.mark.parametrize("was_fitted", [False, True])
@pytest.mark.parametrize(("splits", "y"), [(2, Y["time"]), (-1, Y)])
def test_a_failed_fit_leaves_the_estimator_unfitted(was_fitted, splits, y):
    estimator = quick().fit(X, Y) if was_fitted else quick()
    with pytest.raises(ph.PolarHazardError):
        estimator.set_params(splits=splits).fit(X, y)
    assert vars(estimator).keys() == vars(quick()).keys()
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_a_pandas_series_is_one_row():
    table = X.to_pandas().assign(site=["north", "south"] * 250)
    estimator = quick().fit(table, Y)
    assert estimator.predict(table.iloc[3]) == pytest.approx(estimator.predict(table)[3:4])
    with pytest.raises(ValueError, match="feature names"):
        estimator.predict(table.iloc[3].iloc[::-1])


def test_whole_sample_weights_repeat_rows():
    counts = 1 + np.arange(len(Y)) % 3
    row_index = np.repeat(np.arange(len(Y)), counts)
    weighted, repeated = (
        quick().fit(X, Y, sample_weight=counts),
        quick().fit(X[row_index], Y[row_index]),
    )
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-6)
