"""Every pass reads the rows that the history was made with, locally and on a cluster."""

import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polarhazard as ph

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 300, bound=2).with_columns(
    g=pl.Series(
        ["oak", "ash"] * 50 + ["ash", "elm"] * 50 + ["elm", "oak"] * 50, dtype=pl.Categorical
    )
)
ROLES = {"stop": "stop", "event": "event", "covariates": ["x0", "g"]}
MODEL = ph.Cox().fit(ph.EventHistory(TABLE, **ROLES))
SOURCES = {
    "directory": lambda directory: directory,
    "glob": lambda directory: directory / "*.parquet",
    "query": lambda directory: pl.scan_parquet(directory / "*.parquet").filter(pl.col("x0") >= 0),
    "dask": dd.read_parquet,
}


@pytest.fixture(scope="module")
def cluster_client():
    with ph.local_cluster(2) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def client(request):
    return request.getfixturevalue("cluster_client") if request.param == "cluster" else None


@pytest.fixture
def directory(tmp_path):
    for index, part in enumerate(TABLE.iter_slices(100), start=1):
        part.write_parquet(
            tmp_path / f"table/{index}.parquet", compression="uncompressed", mkdir=True
        )
    return tmp_path / "table"


def build_history(data, client=None):
    return ph.EventHistory(data, **ROLES, partition_rows=75, client=client)


def compute_risk(history):
    return ph.risk(MODEL, history)


EXPECTED_RISK = compute_risk(build_history(TABLE))


def rewrite_file(path, transform):
    transform(pl.read_parquet(path.read_bytes())).write_parquet(path, compression="uncompressed")


def reorder_with_same_size_and_mtime(path):
    before = path.stat()
    rewrite_file(path, lambda rows: rows.with_columns(pl.col("x0").reverse()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


CHANGES = {
    "same size and mtime": reorder_with_same_size_and_mtime,
    "one label": lambda path: rewrite_file(
        path, lambda rows: pl.concat([rows[:-1], rows[-1].with_columns(g=rows["g"][:1])])
    ),
    "appended": lambda path: rewrite_file(path, lambda rows: pl.concat([rows, rows])),
    "shortened": lambda path: rewrite_file(path, lambda rows: rows[:-1]),
    "column removed": lambda path: rewrite_file(path, lambda rows: rows.drop("x0")),
    "corrupted": lambda path: path.write_text("not a Parquet file"),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("source", SOURCES)
def test_a_changed_file_is_a_data_error(directory, source, change, client):
    history = build_history(SOURCES[source](directory), client)
    CHANGES[change](directory / "3.parquet")
    location = "" if source == "dask" else r".*3\.parquet"
    with pytest.raises(ph.DataError, match=f"has changed{location}"):
        compute_risk(history)


@pytest.mark.parametrize("source", SOURCES)
def test_added_files_and_new_timestamps_change_nothing(directory, source, client):
    history = build_history(SOURCES[source](directory), client)
    TABLE.reverse().write_parquet(directory / "0.parquet")
    (directory / "4.parquet").write_text("still being written")
    (directory / "2.parquet").touch()
    assert compute_risk(history) == pytest.approx(EXPECTED_RISK)
    assert compute_risk(pickle.loads(pickle.dumps(history))) == pytest.approx(EXPECTED_RISK)


def test_a_relative_query_keeps_its_hive_keys(tmp_path, monkeypatch, client):
    for (level,), part in TABLE.partition_by("g", as_dict=True, include_key=False).items():
        part.write_parquet(tmp_path / f"x0=9/é=1/g={level}/0.parquet", mkdir=True)
    monkeypatch.chdir(tmp_path / "x0=9")
    history = build_history(
        pl.scan_parquet("é=1").with_row_index().filter(pl.col("index") < 300), client
    )
    monkeypatch.chdir(tmp_path)
    assert history.pieces[0].part.scratch is None
    assert history.pieces[0].part.read(None).columns[-1] == "g"
    assert compute_risk(history) == pytest.approx(EXPECTED_RISK)


def test_a_scan_of_a_buffer_is_read(directory):
    history = build_history(pl.scan_parquet((directory / "1.parquet").read_bytes()))
    assert compute_risk(history) == pytest.approx(compute_risk(build_history(TABLE[:100])))


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.String])
@pytest.mark.parametrize("encode", [pl.Expr.to_physical, lambda labels: labels.cat.physical()])
def test_physical_codes_mean_the_same_in_every_piece(tmp_path, cluster_client, encode, dtype):
    labels = [f"{tmp_path.name} {index}" for index in range(6)]
    table = TABLE.with_columns(label=pl.Series(np.repeat(labels, 50), dtype=dtype))
    table.write_parquet(tmp_path / "table.parquet", row_group_size=50)
    source = pl.col("label") if dtype == pl.Categorical else pl.col("label").cast(pl.Categorical)
    query = pl.scan_parquet(tmp_path / "table.parquet").with_columns(code=encode(source))
    output = MODEL.write_predictions(
        query, 0.5, tmp_path / "output", keep=["label", "code"], client=cluster_client
    )
    assert output.select("label", "code").unique().collect()["code"].n_unique() == 6
    history = ph.EventHistory(
        query,
        stop="stop",
        event="event",
        covariates=["code"],
        partition_rows=50,
        client=cluster_client,
    )
    codes = cluster_client.gather([cluster_client.submit(piece.rows) for piece in history.pieces])
    assert len({rows.x[0, 0] for rows in codes}) == 6


@pytest.mark.parametrize("ordered", [False, True])
def test_dask_partitions_with_their_own_categories(tmp_path, client, ordered):
    rows = TABLE.with_columns(
        pl.col("g").cast(pl.String), dose=np.repeat([1, 1, 2.5, 1, 3, 2.5], 50)
    )
    rows = rows.with_columns(id=pl.format("p{}", pl.col("id") + 1000))

    def categorize(part):
        dtype = pd.CategoricalDtype(ordered=ordered)
        return part.astype(dict.fromkeys(["id", "g", "dose"], dtype))

    plain = rows.to_pandas()
    frame = dd.from_pandas(plain, npartitions=3).map_partitions(categorize)
    roles = ROLES | {"id": "id", "covariates": ["x0", "g", "dose"]}
    model = ph.Cox().fit(ph.EventHistory(frame, **roles, client=client))
    assert sorted(model.schema.covariates[2].levels) == ["1", "2.5", "3"]
    reference = ph.Cox().fit(ph.EventHistory(categorize(plain), **roles))
    expected = reference.survival(rows, 0.5, keep="g")
    written = model.write_predictions(frame, 0.5, tmp_path, keep="g", client=client)
    for actual in (model.survival(frame, 0.5, keep="g"), written):
        assert_frame_equal(actual.collect().cast({"g": pl.String}), expected, rel_tol=1e-4)


def test_categorical_ids_in_files_identify_individuals(tmp_path, client):
    middle = pl.col("stop") / 2
    halves = [
        TABLE.with_columns(stop=middle, event=False),
        TABLE.with_columns(start=middle).reverse(),
    ]
    for index, half in enumerate(halves):
        ids = pl.format("p{}", "id").cast(pl.Categorical)
        half.with_columns(id=ids).write_parquet(tmp_path / f"{index}.parquet")
    history = ph.EventHistory(
        tmp_path, **ROLES, id="id", start="start", partition_rows=75, client=client
    )
    assert (history.totals.individuals, history.totals.rows) == (300, 300)
    assert compute_risk(history) == pytest.approx(EXPECTED_RISK)
