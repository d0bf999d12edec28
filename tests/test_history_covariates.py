"""Coding the covariates of new tables, and the keys of individuals."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from polarhazard.errors import DataError, PolarHazardWarning
from polarhazard.history import Covariate, Schema
from polarhazard.history.covariates import decode, encode, recode
from polarhazard.history.keys import keys_of, uniform

AGE = Covariate("age", None, 0, 9, False)


def schema_of(*covariates):
    return Schema(covariates, "survival", (0, 1), ("entry", "event"), ((0, 1),), (0,))


def category(*levels):
    return Covariate("*", levels, 0, len(levels) - 1, False)


SCHEMA = schema_of(AGE, category("tin", "oak", "ash"))


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["", "elm", "oak"])])
def test_unseen_levels_are_masked_with_one_warning(copies, dtype):
    wood = pl.Series(["oak", "elm", None, ""] * copies, dtype=dtype)
    with pytest.warns(PolarHazardWarning, match="'elm' in '\\*'") as caught:
        x, unknown = encode(SCHEMA, pl.DataFrame({"*": wood, "age": [1, 2, None, 99] * copies}))
    assert len(caught) == 1
    np.testing.assert_array_equal(x[:, :4], [[1, 2, np.nan, 99], [1, np.nan, np.nan, np.nan]])
    assert unknown.tolist() == [False, True, False, False] * copies


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Age": [1], "*": ["oak"]}, "no column 'age'.*mean 'Age'"),
        ({"age": [np.inf], "*": ["oak"]}, "'age' is infinite in 1 row"),
        ({"age": ["1,5"], "*": ["oak"]}, "'age' must not be text.*comma is decimal"),
        ({"age": [1], "*": ["Oak "]}, "'Oak '.*'oak'"),
        ({"age": [1], "*": [2]}, "in training it was a category"),
    ],
)
def test_bad_new_tables(columns, message):
    with pytest.raises(DataError, match=message):
        encode(SCHEMA, pl.DataFrame(columns))


@pytest.mark.parametrize("levels", [("2", "1"), ("2.0", "1.0")])
@pytest.mark.parametrize("values", [[1.0, 2.0, None], ["1", "2", None], ["1.0", "2.0", None]])
def test_numbers_find_the_levels_that_spell_them(levels, values):
    x, _ = encode(schema_of(category(*levels)), pl.DataFrame({"*": values}))
    np.testing.assert_array_equal(x, [[1, 0, np.nan]])


def test_columns_of_nulls_and_empty_tables():
    frame = pl.DataFrame({"age": pl.Series([None], dtype=pl.String), "*": [None]})
    assert np.isnan(encode(SCHEMA, frame)[0]).all()
    assert encode(SCHEMA, frame.clear())[0].shape == (2, 0)
    assert encode(schema_of(), frame)[0].shape == (0, 1)
    assert decode(schema_of(), np.empty((0, 3))).height == 3


def test_decode_undoes_encode():
    frame = pl.DataFrame({"age": [1.5, None, 3.0], "*": ["ash", "tin", None]})
    assert decode(SCHEMA, encode(SCHEMA, frame)[0]).equals(frame)


def test_recode_between_histories():
    source = schema_of(category("elm", "ash", "tin"), AGE)
    x, unknown = recode(np.array([[0, 1, 2, np.nan], [5, 6, 7, 8]]), source, SCHEMA)
    np.testing.assert_array_equal(x, [[5, 6, 7, 8], [np.nan, 2, 0, np.nan]])
    assert unknown.tolist() == [True, False, False, False]


def test_a_number_has_one_key_in_every_type():
    for ids in ([7, -2], [7.0, -2.0], ["7", " -2"], pl.Series(["7", "-2"], dtype=pl.Categorical)):
        assert keys_of(pl.Series(ids)).tolist() == [7, 2**64 - 2]


def test_text_keys_are_distinct_and_do_not_depend_on_their_neighbours():
    ids = pl.Series(["007", "7", "7.5", "é", *(f"{'x' * (i % 20)}-{i}" for i in range(50_000))])
    keys = keys_of(ids)
    assert len(set(keys.tolist())) == len(ids)
    assert np.array_equal(keys_of(ids.reverse()), keys[::-1])
    assert keys_of(pl.Series(["abcdefghijk"])).tolist() == [13171560625355853859]


@pytest.mark.parametrize("step", [1, 1 << 40])
def test_draws_are_uniform_and_independent(step):
    keys = np.arange(20_000, dtype=np.uint64) * np.uint64(step)
    draws = [uniform(keys, seed, stream) for seed, stream in [(0, 0), (0, 1), (1, 0), (-1, 0)]]
    assert all(stats.kstest(draw, "uniform").pvalue > 1e-3 for draw in draws)
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(5)
    assert np.abs(correlations).max() < 0.03
