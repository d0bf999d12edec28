"""Tables that cannot be read and arguments of a wrong kind are named, in every kind of call."""

import pandas as pd
import polars as pl
import pytest

import polarhazard as ph

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 40, bound=2)
ROLES = {"id": "id", "stop": "stop", "event": "event", "covariates": ["x0"]}
MODEL = ph.Cox().fit(ph.EventHistory(TABLE, **ROLES))
CALLS = {
    "history": lambda new: ph.EventHistory(new, **ROLES),
    "average": lambda new: MODEL.average(new, 0.5),
    "along": lambda new: MODEL.survival_along(new, 0.5, id="id"),
    "plot": lambda new: ph.plot.curves(new),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_table_that_cannot_be_read(call, tmp_path):
    for new, message in [
        (pl.scan_parquet(tmp_path / "absent.parquet"), "Check the path"),
        (TABLE.lazy().select("age"), "cannot be read.*age"),
        (TABLE.lazy().with_columns(pl.format("{} kg", "x0").cast(pl.Float64)), "cannot be read"),
        (pd.Series([0.5, 0.7], name="x0"), "Series is read as one row"),
    ]:
        with pytest.raises(ph.DataError, match=message):
            CALLS[call](new)


def test_values_in_place_of_a_columns_name():
    with pytest.raises(ph.OptionError, match="name, not a value of type Series"):
        MODEL.average(TABLE, 0.5, weight=TABLE["x0"])
    with pytest.raises(ph.OptionError, match="name, not a value of type list"):
        MODEL.survival_along(TABLE, 0.5, id=["id"])


@pytest.mark.parametrize("keep", [pl.col("x0") > 0.5, lambda keys: True])
@pytest.mark.parametrize("table", [TABLE, TABLE.lazy()])
def test_a_subset_needs_an_answer_for_each_key(table, keep):
    with pytest.raises(ph.OptionError, match="a Boolean for each"):
        ph.EventHistory(table, **ROLES, partition_rows=20).subset(keep)


def test_durations_as_ids():
    table = TABLE.with_columns(pl.col("id").cast(pl.Duration))
    assert ph.EventHistory(table, **ROLES).totals.individuals == 40


@pytest.mark.parametrize("path", [None, 3, b"model", "", "a\0b", "s3://bucket/model"])
def test_a_path_of_a_wrong_kind(path):
    for call in (MODEL.save, ph.load):
        with pytest.raises(ph.StorageError, match="path on a file system"):
            call(path)
    with pytest.raises(ph.OptionError, match="path on a file system"):
        MODEL.write_predictions(TABLE, 0.5, path)


def test_a_file_name_that_is_too_long(tmp_path):
    for call in (MODEL.save, ph.load):
        with pytest.raises(ph.StorageError):
            call(tmp_path / ("x" * 300))


@pytest.mark.parametrize("options", [3, "anon", ["region"], {1: "a"}, {"anon": True}])
def test_storage_options_of_a_wrong_kind(options, tmp_path):
    with pytest.raises(ph.OptionError, match="storage_options"):
        ph.EventHistory(tmp_path / "table.parquet", **ROLES, storage_options=options)


def test_python_objects_as_keys(tmp_path):
    new = TABLE.with_columns(z=pl.Series([object() for _ in range(40)], dtype=pl.Object))
    for call in (
        lambda new: MODEL.average(new, 0.5, by="z"),
        lambda new: MODEL.survival_along(new, 0.5, id="z"),
        lambda new: MODEL.write_predictions(new, 0.5, tmp_path, keep="z"),
    ):
        with pytest.raises(ph.DataError, match="'z' holds Python objects"):
            call(new)
        call(new.with_columns(pl.Series("z", map(str, new["z"]))))
