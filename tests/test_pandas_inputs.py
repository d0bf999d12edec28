"""Rows, intervals and categories of pandas and Arrow."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import polarhazard as ph
from polarhazard.history import as_frame

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 300, bound=2, covariates=2).to_pandas()
TABLE = TABLE.assign(
    band=pd.cut(TABLE["x0"] * 30, [0, 10, 20, 30]),
    site=pd.Categorical([3, 1, 2] * 100),
    smoker=np.arange(300) % 2 == 0,
)
for step, name in zip((7, 11, 13), ("band", "site", "x1"), strict=True):
    TABLE.loc[5::step, name] = np.nan
ROLES = {"stop": "stop", "event": "event", "covariates": ["band", "site", "smoker", "x1"]}
MODEL = ph.Cox().fit(ph.EventHistory(TABLE, **ROLES))
LOW, HIGH = pd.Interval(0, 10), pd.Interval(20, 30)


@pytest.mark.parametrize("table", [TABLE, TABLE.convert_dtypes(), TABLE.set_index("id")])
@pytest.mark.parametrize("index", [0, 5])
def test_a_series_is_one_row(table, index):
    row, expected = table.iloc[index], TABLE.iloc[[index]]
    assert_frame_equal(MODEL.survival(row, "stop"), MODEL.survival(expected, "stop"))
    assert_frame_equal(MODEL.average(row, 0.5), MODEL.average(expected, 0.5))


def test_a_series_of_floats_is_one_row():
    model = ph.Cox().fit(ph.EventHistory(TABLE, **ROLES | {"covariates": ["site", "smoker"]}))
    expected = model.survival(pl.DataFrame({"site": ["3"], "smoker": [True]}), 0.5)
    assert_frame_equal(model.survival(pd.Series({"site": 3.0, "smoker": 1.0}), 0.5), expected)


@pytest.mark.parametrize(
    "bands",
    [
        pd.cut(TABLE["x0"] * 30, [0.0, 10.0, 20.0, 30.0]).mask(TABLE["band"].isna()),
        TABLE["band"].tolist(),
        TABLE["band"].astype(object),
        pd.arrays.IntervalArray(TABLE["band"]),
    ],
    ids=["float ends", "list", "objects", "interval dtype"],
)
def test_equal_intervals_are_one_level(bands):
    table, expected = TABLE.assign(band=bands), MODEL.survival(TABLE, 0.5)
    assert_frame_equal(MODEL.survival(table, 0.5), expected)
    refitted = ph.Cox().fit(ph.EventHistory(table, **ROLES))
    assert_frame_equal(refitted.survival(TABLE, 0.5), expected, rel_tol=1e-2)


@pytest.mark.parametrize(
    ("value", "reference"),
    [(HIGH, LOW), (pd.Interval(20.0, 30.0), "(0, 10]"), ("(20.0, 30.0]", LOW)],
)
def test_intervals_in_a_contrast(value, reference):
    high, low = (MODEL.average(TABLE.assign(band=band), 0.5) for band in ("(20, 30]", "(0, 10]"))
    contrast = MODEL.contrast(TABLE, 0.5, covariate="band", value=value, reference=reference)
    assert contrast["difference"][0] == pytest.approx(high["survival"][0] - low["survival"][0])


@pytest.mark.parametrize(
    "values",
    [
        [LOW, HIGH, None],
        pd.IntervalIndex([LOW, HIGH, np.nan]),
        pd.Categorical([LOW, HIGH, None]),
        pd.Series([LOW, HIGH, np.nan]),
    ],
)
def test_intervals_in_a_partial_effect(values):
    expected = MODEL.partial_effect(
        TABLE, 0.5, covariate="band", values=["(0, 10]", "(20, 30]", None]
    )
    assert_frame_equal(MODEL.partial_effect(TABLE, 0.5, covariate="band", values=values), expected)


@pytest.mark.parametrize("value", [pd.Interval(0, 10, closed="left"), pd.Interval(0, 11)])
def test_another_interval_is_no_level(value):
    with pytest.raises(ph.OptionError, match="has no level"):
        MODEL.contrast(TABLE, 0.5, covariate="band", value=value, reference=LOW)


@pytest.mark.parametrize("row_count", [0, 300])
def test_arrow_keeps_the_categories_of_pandas(row_count):
    table = pa.Table.from_pandas(TABLE[:row_count])
    for data in (table, table.to_reader(max_chunksize=70)):
        actual, expected = as_frame(data), as_frame(TABLE[:row_count])
        assert_frame_equal(actual, expected, check_dtypes=row_count > 0)


def test_arrow_chunks_with_their_own_dictionaries():
    labels = [["oak", "ash", None], ["elm", "oak"]]
    dtypes = [pl.Enum(["oak", "ash"]), pl.Enum(["elm", "oak"])]
    for chunk_dtypes in (dtypes, [pl.Categorical] * 2):
        table = pa.concat_tables(
            pl.DataFrame({"g": pl.Series(values, dtype=dtype)}).to_arrow()
            for values, dtype in zip(labels, chunk_dtypes, strict=True)
        )
        assert as_frame(table)["g"].to_list() == ["oak", "ash", None, "elm", "oak"]
