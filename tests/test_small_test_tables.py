"""Valid tables to score that show too little of themselves, and folds that are too small."""

import numpy as np
import polars as pl
import pytest
from model_examples import model_of, proportional

import polarhazard as ph
from polarhazard.history.schema import Covariate
from polarhazard.sklearn import HazardEstimator


def doubling(*levels):
    """0.1, and twice that for the second level."""
    stage = Covariate("stage", levels, 0.0, len(levels) - 1.0, False)
    effects = [np.log(2)] if len(levels) == 2 else [0, np.log(2)]
    return model_of([proportional(0.1, 0.1, *effects)], covariates=(stage,))


def history_of(stages, **options):
    table = pl.DataFrame({"stop": 5.0, "died": True, "stage": stages}).lazy()
    return ph.EventHistory(table, stop="stop", event="died", covariates=["stage"], **options)


def expected(model, history):
    return pytest.approx(ph.integrals(model, history).collect()["expected"].to_list())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("levels", "codes"),
    [
        (("1", "2"), [1, 2]),
        (("1", "2", "3b"), [1.0, 2.0]),
        (("01", "02", "3b"), [1, 2]),
        (("false", "true"), [False, True]),
        (("0.1", "0.2"), pl.Series([0.1, 0.2], dtype=pl.Float32)),
    ],
)
def test_codes_of_a_category_are_scored_as_they_are_predicted(levels, codes):
    model = doubling(*levels)
    assert expected(model, history_of(codes, partition_rows=1)) == [0.5, 1]
    predicted = model.cumulative_hazard(pl.DataFrame({"stage": codes}), 5)
    assert predicted["cumulative_hazard"].to_list() == pytest.approx([0.5, 1])


def test_codes_that_are_no_levels():
    with pytest.warns(ph.PolarHazardWarning, match="not seen in training: '3' in 'stage'"):
        assert expected(doubling("1", "2", "4"), history_of([2, 3, 4])) == [1, 0.5, 0.5]
    for levels in [("1", "2"), ("a", "b")]:
        with pytest.raises(ph.DataError, match="in training"):
            ph.risk(doubling(*levels), history_of([0.3, 0.7]))


def test_an_enum_is_no_identifier():
    names = pl.Series([f"site {number}" for number in range(20)])
    with pytest.raises(ph.DataError, match=r"identifier.*pl\.Enum"):
        history_of(names)
    assert expected(doubling(*names), history_of(names.cast(pl.Enum(names)))) == [
        1 if name == "site 1" else 0.5 for name in names
    ]


def test_one_row_is_scored_with_its_covariates():
    with pytest.warns(ph.PolarHazardWarning, match="A model that is scored on it still does"):
        assert expected(doubling("a", "b"), history_of(["b"])) == [1]


@pytest.mark.parametrize("stages", [["2", "1"], [2, 1], ["2", *(f"s{k}" for k in range(20))]])
def test_the_estimator_scores_what_it_predicts(stages):
    estimator = HazardEstimator()
    estimator.model_ = doubling("1", "2", *(f"s{k}" for k in range(20)))
    estimator.risk_time_ = 5.0
    order = np.arange(len(stages))
    y = np.rec.fromarrays([order == 0, order + 1.0])
    estimator.feature_names_in_ = np.array(["stage"], dtype=object)
    assert estimator.score(pl.DataFrame({"stage": stages}), y) == 1


def test_folds_without_individuals_or_events_have_null_scores():
    table = pl.DataFrame({"stop": np.arange(1.0, 9), "died": [1, 1, 0, 0, 0, 0, 0, 0]})
    history = ph.EventHistory(table, stop="stop", event="died", covariates=[])
    folds = ph.metrics.cross_validate(history, fit=lambda _: lambda t, x: 0.1, folds=8)
    empty, filled = folds.filter(individuals=0), folds.filter(pl.col("individuals") > 0)
    assert empty.height
    assert set(empty.drop("fold", "individuals").rows()) == {(None,) * 4}
    total = filled["log_likelihood"] @ filled["individuals"]
    assert total == pytest.approx(2 * np.log(0.1) - 3.6, abs=0.2)
    assert filled["concordance"].has_nulls()
    assert set(folds.dtypes[2:]) == {pl.Float64}


def test_a_fold_with_all_the_events_leaves_nothing_to_fit():
    table = pl.DataFrame({"stop": np.arange(1.0, 21), "died": np.arange(20) == 3})
    history = ph.EventHistory(table, stop="stop", event="died", covariates=[])
    folds = ph.metrics.cross_validate(history, fit=ph.Cox().fit, folds=2)
    assert (folds["individuals"].sum(), folds["risk"].null_count()) == (20, 1)
