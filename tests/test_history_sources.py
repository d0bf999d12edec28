"""Every way to store, order and cut a table gives the same history."""

import gc
import pickle
from dataclasses import asdict
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import polarhazard as ph
from polarhazard import spool
from polarhazard.errors import DataError
from polarhazard.history import EventHistory, Rows, as_frame, buckets, drafts, loading, plans
from polarhazard.history.keys import keys_of

ROLES = {
    "id": "id",
    "start": "t0",
    "stop": "t1",
    "event": "e",
    "weight": "w",
    "weight_kind": "sampling",
}
ROLES |= {"covariates": ["x", "g"]}


@pytest.fixture(scope="module")
def table():
    """300 individuals with four rows each, sorted."""
    rng = np.random.default_rng(1)
    ends = rng.integers(1, 9, (300, 5)).cumsum(axis=1)
    return pl.DataFrame(
        {
            "id": np.repeat(np.arange(300), 4),
            "t0": ends[:, :-1].ravel().astype(float),
            "t1": ends[:, 1:].ravel().astype(float),
            "e": rng.random(1200) < 0.3,
            "w": np.repeat(rng.integers(1, 4, 300), 4),
            "x": np.where(rng.random(1200) < 0.1, np.nan, rng.normal(size=1200)),
            "g": rng.choice(["ash", "oak", "tin"], 1200),
        }
    )


def canonical(history):
    pieces = [pickle.loads(pickle.dumps(piece)) for piece in history.pieces]
    return Rows.concatenate([piece.rows() for piece in pieces]).in_order()


def assert_same(history, reference):
    assert history.schema == reference.schema
    for name, value in asdict(reference.totals).items():
        assert getattr(history.totals, name) == pytest.approx(value), name
    np.testing.assert_equal(asdict(canonical(history)), asdict(canonical(reference)))


def shuffled(table):
    return table.sample(fraction=1, shuffle=True, seed=0)


def parquet(table, folder):
    table.write_parquet(folder / "table [1].parquet", row_group_size=100)
    return folder / "table [1].parquet"


def files(table, folder):
    for number, part in enumerate(table.iter_slices(350)):
        part.write_parquet(folder / f"{number}.parquet")
    return folder


def hive(table, folder):
    table.write_parquet(folder, partition_by="g")
    return folder


def filtered(table, folder):
    extra = table.with_columns(pl.col("t1") + 100)
    padded = pl.concat([table.with_columns(ok=True), extra.with_columns(ok=False)]).sort("id")
    return pl.scan_parquet(files(padded.rename({"x": "z"}), folder)).filter("ok").rename({"z": "x"})


SOURCES = {
    "shuffled": lambda table, _: shuffled(table),
    "lazy": lambda table, _: table.lazy(),
    "text ids": lambda table, _: table.cast({"id": pl.String}),
    "float ids": lambda table, folder: parquet(table.cast({"id": pl.Float64}), folder),
    "text ids in a file": lambda table, folder: parquet(table.cast({"id": pl.String}), folder),
    "categorical": lambda table, _: table.cast({"g": pl.Categorical}),
    "pandas": lambda table, _: table.to_pandas().astype({"g": "category"}).set_index("id"),
    "arrow": lambda table, _: table.to_arrow(),
    "file": parquet,
    "shuffled file": lambda table, folder: parquet(shuffled(table), folder),
    "folder": files,
    "glob": lambda table, folder: f"{files(table, folder)}/*.parquet",
    "list": lambda table, folder: sorted(files(table, folder).iterdir()),
    "hive": hive,
    "hive glob": lambda table, folder: f"{hive(table, folder)}/**/*.parquet",
    "filtered": filtered,
    "join": lambda table, folder: pl.scan_parquet(files(table.drop("w"), folder)).join(
        table.lazy().select("id", "w").unique(), on="id"
    ),
    "dask": lambda table, _: dd.from_pandas(table.to_pandas(), npartitions=7),
    "dask files": lambda table, folder: dd.read_parquet(files(table, folder)),
    "dask shuffle": lambda table, _: dd.from_pandas(table.to_pandas(), npartitions=5).shuffle("g"),
}


@pytest.mark.parametrize("partition_rows", [None, 130])
@pytest.mark.parametrize("source", SOURCES)
def test_sources_agree(table, source, partition_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 250)
    data = SOURCES[source](table, tmp_path)
    history = EventHistory(data, partition_rows=partition_rows, **ROLES)
    assert_same(history, EventHistory(table, **ROLES))


def test_totals_against_polars(table):
    history = EventHistory(table, **ROLES)
    span = table["t1"].max() - table["t0"].min()
    events = table.filter("e")["w"]
    assert history.totals.total_weight == table.unique("id")["w"].sum()
    assert history.totals.squared_event_weight == ((events**2).sum(),)
    exposure = ((table["t1"] - table["t0"]) * table["w"]).sum()
    assert history.totals.state_exposure[0] == pytest.approx(exposure / span)


def test_cutting_rows_changes_nothing(table):
    middle = (pl.col("t0") + pl.col("t1")) / 2
    halves = pl.concat([table.with_columns(t1=middle, e=False), table.with_columns(t0=middle)])
    assert_same(EventHistory(halves, **ROLES), EventHistory(table, **ROLES))


def cut_in_two(table):
    """Sorted by id, with each individual's rows out of order."""
    middle = pl.col("t1") - 0.25
    cut = table.with_columns(t1=middle, e=False), table.with_columns(t0=middle)
    return pl.concat(cut).sort("id", maintain_order=True)


LAYOUTS = {
    "sorted": lambda table: table,
    "by date": lambda table: table.sort("t1"),
    "shuffled": shuffled,
    "text ids": lambda table: table.with_columns(id=pl.format("p{}", "id")),
    "falling ids": lambda table: table.reverse(),
    "ids in no order": lambda table: table.with_columns(id=pl.col("id") * 7 % 31),
    "ranges of ids, by date": lambda table: table.sort(pl.int_range(pl.len()) // 48, "t1"),
    "one stray row": lambda table: pl.concat([table[:20], table[21:64], table[20], table[64:]]),
}


@pytest.mark.parametrize("partition_rows", [7, 48, 1000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_cut_rows_are_joined_in_a_file(table, layout, partition_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 50)
    monkeypatch.setattr(spool, "_HELD_BYTES", 1000)
    whole = table[:120].with_columns(pl.col("g").replace("tin", None), x=pl.col("x").round())
    # A blank label is as missing as a null one; and the sign of 0 or of NaN is no change.
    is_early = pl.col("t1") % 1 > 0
    halves = cut_in_two(whole).with_columns(
        pl.col("g").fill_null(pl.when(is_early).then(pl.lit(""))),
        x=pl.when(is_early & pl.col("x").fill_nan(0).eq(0)).then(-pl.col("x")).otherwise("x"),
    )
    halves = LAYOUTS[layout](halves)
    history = EventHistory(parquet(halves, tmp_path), partition_rows=partition_rows, **ROLES)
    reference = EventHistory(halves, **ROLES)
    assert history.totals.rows <= whole.height
    assert history.summary().equals(reference.summary())
    for one, other in ((history, reference), (history.subset(odd), reference.subset(odd))):
        assert_same(one, other)
        assert all(np.array_equal(keys_of(piece.ids()), piece.rows().key) for piece in one.pieces)


@pytest.mark.parametrize("change", [{"x": 2.0}, {"g": pl.lit("elm")}, {"w": 9}])
def test_scattered_rows_that_differ_are_left_apart(table, change, tmp_path):
    halves = cut_in_two(table[:120])
    changed = pl.concat([halves.filter(pl.col("t1") % 1 == 0), halves.filter(pl.col("t1") % 1 > 0)])
    changed = pl.concat(
        [changed[:120], changed[120:].with_columns(**change)], how="vertical_relaxed"
    )
    history = EventHistory(parquet(changed, tmp_path), partition_rows=50, **ROLES)
    assert len(canonical(history)) == 240


@pytest.mark.filterwarnings("ignore::polarhazard.PolarHazardWarning")
@pytest.mark.parametrize("seed", range(24))
def test_any_layout_of_any_history_gives_the_rows_held_in_memory(seed, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_ROWS", 40)
    rng, n = np.random.default_rng(seed), 150
    length, gap = rng.integers(0, 3, n), rng.random(n) < 0.1
    # Of two rows of no length at one time, either may be the earlier.
    gap[1:] |= (length[1:] == 0) & (length[:-1] == 0)
    state = np.cumsum(rng.random(n + 1) < 0.3) % 3
    columns = {"id": np.sort(rng.integers(0, 30, n)), "t1": np.cumsum(length + gap), "w": 1}
    table = pl.DataFrame(columns | {"x": rng.random(n) < 0.1, "g": "oak", "s": state[:-1]})
    table = table.with_columns(
        t0=table["t1"] - length, e=np.where(np.diff(state) != 0, state[1:], -1)
    )
    roles = ROLES | [{"event_value": [0, 1]}, {"censored": -1, "state": "s"}][seed % 2]
    roles |= {"window": (10, 120)} if seed % 3 == 0 else {}
    reference = EventHistory(table, **roles)
    for layout in ("sorted", "shuffled", "falling ids"):
        data, rows = LAYOUTS[layout](table).lazy(), int(rng.integers(3, 80))
        assert_same(EventHistory(data, partition_rows=rows, **roles), reference)


def odd(keys):
    return keys % 2 == 1


@pytest.mark.parametrize("layout", ["sorted", "by date"])
def test_cut_rows_with_tied_times_fit_and_score_alike_in_a_file(table, layout, tmp_path):
    whole = table.unique("id", keep="first", maintain_order=True).with_columns(t0=0.0)
    path = parquet(LAYOUTS[layout](cut_in_two(whole)), tmp_path)
    histories = EventHistory(whole, **ROLES), EventHistory(path, partition_rows=151, **ROLES)
    models = [ph.fit(each, dictionary=[ph.Tensor()], splits=2) for each in histories]
    np.testing.assert_allclose(*(model.survival(whole, [5, 9])["survival"] for model in models))
    scores = (ph.metrics.brier_score(models[0], each, [5]).to_numpy() for each in histories)
    np.testing.assert_allclose(*scores)


@pytest.mark.parametrize(
    "roles",
    [
        {"event_value": ["b", "c"]},
        {"censored": "a"},
        {"censored": "a", "id": None},
        {"censored": "a", "window": (6, 20)},
        {"censored": "a", "state": "s"},
    ],
)
@pytest.mark.filterwarnings("ignore::polarhazard.PolarHazardWarning")
def test_a_sorted_table_is_counted_in_the_first_pass(table, roles, monkeypatch):
    rng, roles = np.random.default_rng(2), ROLES | roles
    mixed = table[:400].with_columns(
        e=rng.choice(["a", "b", "c", "d"], 400, p=[0.6, 0.3, 0.05, 0.05]),
        t0=np.where(rng.random(400) < 0.3, table["t1"][:400], table["t0"][:400]),
    )
    mixed = mixed.with_columns(s=pl.when(pl.col("e") == "d").then(pl.lit("c")).otherwise("g"))
    reference = EventHistory(mixed, **roles)
    monkeypatch.setattr(loading, "count_and_join", None)
    history = EventHistory(mixed.lazy(), partition_rows=23, **roles)
    assert_same(history, reference)
    assert history.summary().equals(reference.summary())


def test_long_individuals_are_counted_and_joined_in_a_second_pass(table, monkeypatch):
    monkeypatch.setattr(drafts, "END_ROWS", 5)
    history = EventHistory(cut_in_two(table).lazy(), partition_rows=130, **ROLES)
    reference = EventHistory(table, **ROLES)
    assert_same(history, reference)
    assert_same(history.subset(odd), reference.subset(odd))


def test_keys_without_ids_are_positions_among_the_rows_that_are_not_empty(table, tmp_path):
    roles = ROLES | {"id": None}
    padded = pl.concat([table[:500], table.clear(3), table[500:]])
    for data in (padded, parquet(padded, tmp_path)):
        history = EventHistory(data, partition_rows=130, **roles)
        assert_same(history, EventHistory(table, **roles))
        assert history.pieces[-1].ids()[-1] == padded.height - 1


def test_a_row_is_empty_only_if_its_unused_columns_are_too(table, tmp_path):
    padded = pl.concat([table, table.clear(1)]).with_columns(note=pl.lit("seen"))
    with pytest.raises(DataError, match="such as row 1200"):
        EventHistory(parquet(padded, tmp_path), partition_rows=500, **ROLES)


@pytest.mark.parametrize("order", [lambda table: table, shuffled])
def test_overlap_across_pieces(table, tmp_path, order):
    # Rows 129 and 130, of id 32, lie on either side of a cut.
    faulty = table[:1170].with_columns(pl.col("t1") + (pl.int_range(pl.len()) == 129) / 2)
    with pytest.raises(DataError, match=r"in 1 place\. For example, id 32 has"):
        EventHistory(parquet(order(faulty), tmp_path), partition_rows=130, **ROLES)


def test_only_row_wise_queries_are_cut_below_their_filter(table, tmp_path):
    scan = pl.scan_parquet(files(table, tmp_path))
    query = scan.with_columns(y=pl.col("t1") * 0.1).filter(pl.col("y") > 1).drop("w").drop_nulls()
    query.collect_schema()
    _, cut = plans.query_slices(query)
    assert pl.concat([cut(0, 700), cut(700, 500)]).collect().equals(query.collect())
    assert cut(0, 4).collect()["id"].to_list() == [0] * table[:4].filter(pl.col("t1") > 10).height
    for other in (
        scan.filter(pl.col("t1") > pl.col("t1").mean()),
        scan.with_columns(pl.col("t1").shift().over("id")),
        scan.with_columns(pl.all().reverse()),
        scan.filter("e").with_row_index(),
        scan.filter("e").head(50),
        scan.sort("x"),
    ):
        assert plans.query_slices(other) is None


def test_a_piece_reads_its_own_files_alone(table, tmp_path):
    history = EventHistory(files(table, tmp_path), partition_rows=300, **ROLES)
    (tmp_path / "0.parquet").write_text("no longer Parquet")
    table.write_parquet(tmp_path / "00.parquet")
    # The first and last individual of each file are held in a piece of their own.
    assert history.pieces[-2].ids().equals(table["id"][904:-4])


def test_hive_values_that_stand_only_in_folder_names(table, tmp_path):
    for (g, w), part in table.partition_by("g", "w", as_dict=True, include_key=False).items():
        part.write_parquet(tmp_path / f"run=1/table/g={g}/w={w}/0.parquet", mkdir=True)
    history = EventHistory(tmp_path / "run=1" / "table", partition_rows=250, **ROLES)
    assert_same(history, EventHistory(table, **ROLES))


def test_a_dask_frame_is_read_lazily(table):
    expected = table.fill_nan(None)
    lazy = as_frame(dd.from_pandas(table.to_pandas(), npartitions=7))
    assert lazy.collect().equals(expected)
    for query in (lambda t: t.head(500).filter("e"), lambda t: t.filter("e").select("g").head(99)):
        assert query(lazy).collect().equals(query(expected))
    mixed = dd.from_map(lambda x: pd.DataFrame({"x": [x]}), [1, 0.5], enforce_metadata=False)
    with pytest.raises(DataError, match="'x' is Int64 in one partition and Float64"):
        as_frame(mixed).collect()


def test_temporary_copy_goes_with_its_history(table):
    history = EventHistory(table.lazy().sort("x"), partition_rows=500, **ROLES)
    folder = Path(history.pieces[0].part.scratch.folder)
    assert folder.exists()
    del history
    gc.collect()
    assert not folder.exists()


def test_changed_file_is_noticed(table, tmp_path):
    history = EventHistory(parquet(table, tmp_path), partition_rows=500, **ROLES)
    parquet(table[:1000], tmp_path)
    with pytest.raises(DataError, match="changed"):
        history.pieces[-2].rows()


def test_pandas_columns():
    frame = pd.DataFrame(
        {
            0: pd.Series([1, "NA", None], dtype=object),
            "grade": pd.Categorical([2.0, None, 1.0], categories=[2.0, 1.0], ordered=True),
            "count": pd.array([1, None, 3], dtype="Int64"),
        }
    )
    converted = as_frame(frame)
    assert converted.rows() == [("1", "2", 1), ("NA", None, None), (None, "1", 3)]
    assert converted.schema["grade"] == pl.Enum(["2", "1"])
    with pytest.raises(DataError, match="several columns named 'count'"):
        as_frame(frame[["count", "count"]])
