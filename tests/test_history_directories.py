"""Which files a path stands for, in a history and in a prediction."""

import datetime as dt
import os

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polarhazard as ph
from polarhazard.history import as_frame

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 60, bound=2)
ROLES = {"stop": "stop", "event": "event", "covariates": ["x0"]}
MODEL = ph.Cox().fit(ph.EventHistory(TABLE, **ROLES))


def write_files(directory, *names):
    for name in names:
        TABLE.write_parquet(directory / name, mkdir=True)


@pytest.fixture(params=["history", "pieces", "prediction", "export"])
def count_rows(request, tmp_path_factory):
    """A function from a path to the number of rows that one kind of call reads."""
    return {
        "history": lambda path: ph.EventHistory(path, **ROLES).totals.rows,
        "pieces": lambda path: ph.EventHistory(path, **ROLES, partition_rows=50).totals.rows,
        "prediction": lambda path: MODEL.survival(path, 0.5).collect().height,
        "export": lambda path: len(
            MODEL.write_predictions(path, 0.5, tmp_path_factory.mktemp("output")).collect()
        ),
    }[request.param]


@pytest.mark.parametrize("pattern", ["", "**/*", "**/*.parquet", "_key=*/*"])
def test_hidden_entries_below_the_path_are_skipped(tmp_path, count_rows, pattern):
    root = tmp_path / ".cache" / "_table"
    write_files(root, "_key=1/0.parquet", "_key=2/0.parquet")
    write_files(root, "_temporary/0/_key=1/0.parquet", "_key=1/_temporary/0.parquet")
    write_files(root, ".staging=1/0.parquet", "_key=2/.1.parquet", "_key=2/_a=1.parquet")
    (root / "_SUCCESS").write_text("{}")
    (root / "_key=1/.0.parquet.crc").write_text("crc")
    (root / "_key=1/empty.parquet").touch()
    assert count_rows(root / pattern) == 120


def test_hidden_entries_that_are_named_are_read(tmp_path, count_rows):
    write_files(
        tmp_path, "_a.parquet", "_b.parquet", "run/_final/0.parquet", "run/_final/_1.parquet"
    )
    assert count_rows(tmp_path / "_a.parquet") == 60
    assert count_rows(tmp_path / "_*.parquet") == 120
    assert count_rows(tmp_path / "*/_final/*.parquet") == 60


def test_a_directory_without_data_is_refused(tmp_path, count_rows):
    write_files(tmp_path, "_temporary/0.parquet")
    for path in (tmp_path, tmp_path / "**/*.parquet"):
        with pytest.raises(ph.DataError, match="no data file"):
            count_rows(path)


def test_a_stray_file_is_named(tmp_path):
    write_files(tmp_path, "0.parquet")
    (tmp_path / "README.md").write_text("Loans")
    with pytest.raises(ph.DataError, match=r"README\.md"):
        as_frame(tmp_path)


def test_other_spellings_of_a_directory(tmp_path, count_rows, monkeypatch):
    write_files(tmp_path, "run [1]/000000_0", "run [1]/_temporary/000000_0")
    monkeypatch.chdir(tmp_path)
    for path in ("run [1]", "run [1]/", f"file://{tmp_path}/run [1]", ["./run [1]"]):
        assert count_rows(path) == 60


@pytest.mark.parametrize(
    ("log_file", "message"),
    [
        ("_delta_log/00000000000000000000.json", r"Delta table .*pl\.scan_delta\('.*/table'\)"),
        ("metadata/00001-9c12.metadata.json", r"Iceberg table .*pl\.scan_iceberg"),
        ("metadata/v2.metadata.json", "Iceberg table"),
        (".hoodie/hoodie.properties", "Hudi table"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, count_rows, log_file, message):
    table = tmp_path / "lake" / "table"
    write_files(table, "g=a/old.parquet", "g=a/new.parquet")
    (table / log_file).parent.mkdir()
    (table / log_file).write_text("{}")
    (tmp_path / "link").symlink_to(table / "g=a")
    paths = [table, table / "g=a", table / "*/*.parquet", table.parent, tmp_path / "link"]
    for path in [*paths, table.parent / "**/*.parquet"]:
        with pytest.raises(ph.DataError, match=message):
            count_rows(path)
    assert count_rows([table / "g=a/new.parquet"]) == 60


def test_a_log_concerns_only_its_own_table(tmp_path, count_rows):
    write_files(tmp_path, "0.parquet", "delta/0.parquet", "delta/_delta_log/0.checkpoint.parquet")
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/survey.metadata.json").write_text("{}")
    assert count_rows(tmp_path / "*.parquet") == 60


def test_a_file_that_is_listed_twice_is_refused(tmp_path, count_rows):
    write_files(tmp_path, "table/a.parquet", "table/b.parquet")
    table, file = tmp_path / "table", tmp_path / "table/a.parquet"
    (tmp_path / "symbolic.parquet").symlink_to(file)
    (tmp_path / "latest").symlink_to(table)
    os.link(file, tmp_path / "hard.parquet")
    others = [file, table, table / "a*", table / "../table/a.parquet", tmp_path / "latest"]
    for other in [*others, tmp_path / "symbolic.parquet", tmp_path / "hard.parquet"]:
        with pytest.raises(ph.DataError, match=r"a\.parquet' is listed twice"):
            count_rows([file, other])
    with pytest.raises(ph.DataError, match="listed twice"):
        count_rows(tmp_path)
    assert count_rows(tmp_path / "latest") == 120


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "g=*/0.parquet"])
def test_hive_keys_above_the_path_are_ignored(tmp_path, pattern):
    root = tmp_path / "x0=9" / "run=1"
    write_files(root, "g=a/0.parquet", "g=b/0.parquet")
    expected = pl.concat(TABLE.with_columns(g=pl.lit(level)) for level in "ab")
    assert_frame_equal(as_frame(root / pattern).collect(), expected)
    history = ph.EventHistory(root / pattern, **ROLES, partition_rows=50)
    assert history.schema.covariates[0].high == TABLE["x0"].max()


def test_each_path_of_a_list_has_its_own_root(tmp_path):
    write_files(tmp_path, "run=1/g=a/0.parquet", "old/set=2/g=b/0.parquet")
    frame = as_frame([tmp_path / "run=1", tmp_path / "old/set=2/*/*"]).collect()
    assert frame.columns == [*TABLE.columns, "g"]
    assert frame["g"].to_list() == ["a"] * 60 + ["b"] * 60
    with pytest.raises(ph.DataError, match="hive keys"):
        as_frame(tmp_path)


def test_hive_values_have_the_types_that_polars_gives(tmp_path):
    null = "__HIVE_DEFAULT_PARTITION__"
    write_files(tmp_path, "n=1/x=0.5/on=2024-01-31/s=a%2Fb/b=true/0.parquet")
    write_files(tmp_path, f"n={null}/x=2/on={null}/s=7/b=false/0.parquet")
    frame = as_frame(tmp_path).collect()
    assert_frame_equal(frame, pl.read_parquet(tmp_path))
    assert frame.row(0)[-5:] == (1, 0.5, dt.date(2024, 1, 31), "a/b", True)


def test_files_without_rows_do_not_shift_the_others(tmp_path):
    for index, part in enumerate([TABLE.clear(), TABLE[:30], TABLE.clear(), TABLE[30:]] * 2):
        part.write_parquet(tmp_path / f"g={index}/0.parquet", mkdir=True)
    history = ph.EventHistory(
        tmp_path, stop="stop", event="event", covariates=["g"], partition_rows=30
    )
    assert [set(piece.rows().x[0]) for piece in history.pieces] == [{1}, {3}, {5}, {7}]
