"""Empty rows, as spreadsheets leave them, are not part of a population."""

import numpy as np
import polars as pl
import pytest
from model_examples import model_of, rising
from polars.testing import assert_frame_equal

from polarhazard.errors import DataError, PolarHazardWarning

MODEL = model_of([rising()])
CLEAN = pl.DataFrame({"dose": [0.0, 2.0], "name": ["a", "b"], "w": [1, 3]})
EMPTY = pl.DataFrame({"dose": [None, np.nan, None], "name": [None, "", " "], "w": None})
PADDED = pl.concat([CLEAN, EMPTY.cast(CLEAN.schema)])
UNKNOWN = MODEL.survival(CLEAN.clear(1), 5)["survival"].item()
SURVIVALS = np.exp(-0.25 * np.exp([0, 2]))


@pytest.fixture(params=[pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def wrap(request):
    return request.param


def test_the_average_is_over_the_individuals(wrap):
    with pytest.warns(PolarHazardWarning, match="every column.* 3 rows"):
        result = MODEL.average(wrap(PADDED), 5)
    assert result["survival"].item() == pytest.approx(SURVIVALS.mean())


@pytest.mark.parametrize("options", [{"by": "name"}, {"weight": "w"}])
def test_empty_rows_are_no_group_and_need_no_weight(wrap, options):
    with pytest.warns(PolarHazardWarning, match="3 rows"):
        result = MODEL.partial_effect(wrap(PADDED), 5, covariate="dose", **options)
    assert_frame_equal(result, MODEL.partial_effect(CLEAN, 5, covariate="dose", **options))


def test_a_value_in_an_unused_column_makes_an_individual(wrap):
    table = pl.concat([PADDED, CLEAN.clear(1).with_columns(name=pl.lit("c"))])
    with pytest.warns(PolarHazardWarning, match="3 rows"):
        result = MODEL.average(wrap(table), 5)
    assert result["survival"].item() == pytest.approx((SURVIVALS.sum() + UNKNOWN) / 3)


def test_one_empty_row_is_an_individual_and_several_alone_are_refused():
    assert MODEL.average(CLEAN.clear(1), 5)["survival"].item() == pytest.approx(UNKNOWN)
    with pytest.raises(DataError, match=r"All 3 rows.*with_row_index"):
        MODEL.average(EMPTY, 5)
    assert MODEL.average(EMPTY.with_row_index(), 5)["survival"].item() == pytest.approx(UNKNOWN)


def test_a_table_without_columns_has_no_rows():
    with pytest.raises(DataError, match="no rows"):
        MODEL.partial_effect(pl.DataFrame(), 5, covariate="dose")


def test_unused_columns_are_not_read_without_need():
    unreadable = CLEAN.lazy().with_columns(pl.col("name").cast(pl.Int64))
    assert MODEL.average(unreadable, 5)["survival"].item() == pytest.approx(SURVIVALS.mean())
