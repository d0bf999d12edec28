from collections import Counter
from math import inf

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polarhazard as ph
from polarhazard.model import export, query

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 200, bound=2)
MODEL = ph.Cox().fit(ph.EventHistory(TABLE, stop="stop", event="event", covariates=["x0"]))
# It leaves some parts with no rows.
IS_KEPT = (pl.col("x0") > 0.3) & ~pl.col("id").is_between(40, 119)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(export, "_FEWEST_ROWS", 20)


def check(new, rows, folder, model=MODEL, keep="id"):
    written = model.write_predictions(new, [0.2, 0.7], folder, keep=keep).collect()
    assert_frame_equal(written, model.survival(rows, [0.2, 0.7], keep=keep))
    assert all(path.name.startswith("part-") for path in folder.iterdir())


@pytest.mark.parametrize("keep", [IS_KEPT, pl.col("id") < 0])
def test_a_filtered_scan_is_cut_below_its_filter(tmp_path, monkeypatch, keep):
    TABLE.write_parquet(tmp_path / "new.parquet")
    monkeypatch.setattr("polarhazard.history.sources.Scratch", None)
    check(
        pl.scan_parquet(tmp_path / "new.parquet").filter(keep), TABLE.filter(keep), tmp_path / "a"
    )


def test_a_query_that_cannot_be_cut_runs_once(tmp_path):
    runs = []

    def source(columns, *_):
        runs.append(1)
        yield TABLE.select(columns or pl.all())

    check(register_io_source(source, schema=TABLE.schema), TABLE, tmp_path)
    assert len(runs) == 1


def test_a_dask_partition_is_computed_twice_however_many_there_are(tmp_path):
    def partition(number):
        with open(tmp_path / "reads", "a") as log:
            log.write(str(number))
        return TABLE.slice(20 * number, 20).filter(IS_KEPT).to_pandas()

    frame = dd.from_map(partition, range(10), meta=TABLE.head(0).to_pandas())
    check(frame, TABLE.filter(IS_KEPT), tmp_path / "a")
    assert max(Counter((tmp_path / "reads").read_text()).values()) == 2


def test_a_model_without_covariates_answers_for_every_row(tmp_path):
    model = ph.Cox().fit(ph.EventHistory(TABLE, stop="stop", event="event", covariates=[]))
    check(TABLE.lazy(), TABLE, tmp_path, model, keep=())


WOOD = TABLE.with_columns(wood=pl.Series(["oak", "ash"] * 100), at=0.5, w=1.0)
WOODEN = ph.Cox().fit(ph.EventHistory(WOOD, stop="stop", event="event", covariates=["x0", "wood"]))


def spoilt(name, *values, dtype=None):
    """The values stand in three parts, none of which is the first."""
    column = WOOD[name].cast(dtype or WOOD[name].dtype).clone()
    return WOOD.with_columns(column.scatter([45, 110, 199], values))


@pytest.mark.parametrize(
    "table",
    [
        spoilt("x0", inf, -inf, inf),
        spoilt("at", inf, inf, inf),
        spoilt("x0", inf, 1, inf).with_columns(at=inf),
        spoilt("x0", "1", "NA", "?", dtype=pl.String),
        spoilt("wood", "Oak", "elm", "ASH"),
    ],
    ids=["covariate", "time", "both", "text", "spelling"],
)
def test_errors_describe_the_whole_table(table, tmp_path, monkeypatch):
    def refusal(call):
        with pytest.raises(ph.DataError) as caught:
            call()
        return str(caught.value)

    monkeypatch.setattr(query.Query, "batch_size", 1)
    expected = refusal(lambda: WOODEN.survival(table, "at"))
    assert refusal(lambda: WOODEN.write_predictions(table, "at", tmp_path)) == expected
    assert not any(tmp_path.iterdir())
    assert refusal(lambda: WOODEN.survival(table.lazy(), "at").collect()) == expected
    assert refusal(lambda: WOODEN.average(table, 0.9, given="at")) == expected


def test_bad_rows_are_counted_over_a_whole_population(monkeypatch):
    monkeypatch.setattr(query.Query, "batch_size", 1)
    with pytest.raises(ph.DataError, match="has 3 weight"):
        WOODEN.average(spoilt("w", -1.0, None, inf), 0.5, weight="w")
    with pytest.raises(ph.DataError, match="infinite in 3 rows, such as row 45"):
        WOODEN.partial_effect(spoilt("x0", inf, inf, inf).drop("wood"), 0.5, covariate="wood")


def test_one_warning_names_every_unseen_level(tmp_path):
    with pytest.warns(ph.PolarHazardWarning) as caught:
        WOODEN.write_predictions(spoilt("wood", "elm", "yew", "elm"), 0.5, tmp_path)
    assert [str(each.message) for each in caught] == [
        "Levels not seen in training: 'elm', 'yew' in 'wood'. The result is null for 3 rows."
    ]


def test_wrong_types_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ph.DataError, match="x0"):
        MODEL.write_predictions(TABLE.with_columns(x0=pl.date(2020, 1, 1)), 0.5, tmp_path)
    mixed = dd.from_map(
        lambda tag: pd.DataFrame({"x0": [0.5], "tag": [tag]}), [1, 2.5], enforce_metadata=False
    )
    with pytest.raises(ph.DataError, match="'tag' is Int64 in one partition and Float64"):
        MODEL.write_predictions(mixed, 0.5, tmp_path, keep="tag")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("new", [TABLE.lazy(), dd.from_pandas(TABLE.to_pandas(), npartitions=3)])
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_a_lazy_prediction_keeps_its_rows_without_columns(new, engine):
    curves, expected = MODEL.survival(new, [0.2, 0.7]), MODEL.survival(TABLE, [0.2, 0.7]).lazy()
    for build_query in (
        lambda rows: rows.with_row_index().select("index"),
        lambda rows: rows.head(7).with_columns(one=1).select("one"),
        lambda rows: rows.filter(pl.col("time") > 0.5).with_row_index().select("index"),
        lambda rows: rows.select(pl.len()),
    ):
        assert_frame_equal(
            build_query(curves).collect(engine=engine), build_query(expected).collect()
        )
