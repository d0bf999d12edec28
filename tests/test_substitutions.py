"""A prediction says once what it held or left null, and errors give no advice that biases a fit."""

import warnings

import polars as pl
import pytest

import polarhazard as ph

TABLE = pl.DataFrame({"stop": [1, 2, 3, 8], "event": [1, 1, 0, 0], "age": [40, 50, 60, 80]})
ROLES = {"stop": "stop", "event": "event", "covariates": ["age"]}
MODEL = ph.erm(ph.EventHistory(TABLE, **ROLES), ph.PiecewisePolynomial((0, 0), 0))
NEW = pl.DataFrame({"age": [30, 60, None, 95] * 50_000}).with_row_index("id")


def record_warnings(function):
    with warnings.catch_warnings(record=True, action="always") as records:
        function()
    return [str(record.message) for record in records if record.category is ph.PolarHazardWarning]


@pytest.mark.parametrize(
    ("predict", "null_count"),
    [
        (lambda _: MODEL.survival(NEW, [2, 9]), "200,000"),
        (lambda _: MODEL.survival(NEW.lazy(), [2, 9]).collect(), "200,000"),
        (lambda _: MODEL.average(NEW.lazy(), [2, 9]), "200,000"),
        (lambda _: MODEL.quantile(NEW, [0.1, 0.99, 0.999]), "400,000"),
        (lambda directory: MODEL.write_predictions(NEW, [2, 9], directory), "200,000"),
    ],
)
def test_each_substitution_is_reported_once_with_its_count(predict, null_count, tmp_path):
    held, outside = record_warnings(lambda: predict(tmp_path / "parts"))
    assert "'age' is outside 40 to 80 in 100,000 rows" in held
    assert f"null for {null_count} times outside the model's window, 0 to 8" in outside


def test_an_expression_reports_once():
    [message] = record_warnings(lambda: NEW.lazy().select(MODEL.survival_expr(2)).collect())
    assert "'age' is outside 40 to 80 in at least" in message


def test_a_setting_just_outside_the_range_is_reported():
    options = {"covariate": "age", "value": 81, "reference": 50}
    [message] = record_warnings(lambda: MODEL.contrast(TABLE, 2, **options))
    assert "from 40 to 80" in message


def test_nothing_is_reported_without_a_substitution():
    history = ph.EventHistory(TABLE.with_columns(event=pl.Series([1, 0, 1, 1])), **ROLES)
    cox = ph.Cox().fit(history)
    assert not record_warnings(lambda: MODEL.survival(TABLE, [0, 8]))
    assert not record_warnings(lambda: MODEL.survival(TABLE, 9, extrapolate=True))
    assert not record_warnings(lambda: cox.survival(NEW[:4], 2))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"start": [0, 5, 0, 0]}, {"start": "start"}),
        ({"start": [0, 0, 0, 0], "id": [1, 1, 2, 3]}, {"start": "start", "id": "id"}),
        ({"id": [1, 1, 2, 3]}, {"id": "id"}),
        ({"id": [1, None, 2, 3]}, {"id": "id"}),
        ({"stop": [1, None, 2, 3]}, {}),
        ({"event": [0, 3, 1, 2]}, {}),
    ],
)
def test_errors_do_not_advise_dropping_rows_or_a_biased_recoding(columns, options):
    with pytest.raises(ph.DataError) as error:
        ph.EventHistory(TABLE.with_columns(pl.DataFrame(columns)), **ROLES, **options)
    for advice in ("filter", "Remove", "drop", "leave id out", "censored=0"):
        assert advice not in str(error.value)
