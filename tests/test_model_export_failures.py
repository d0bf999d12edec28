"""``write_predictions`` leaves all of its output or none, and can be repeated."""

import os
import signal
import threading
from contextlib import contextmanager

import dask.dataframe as dd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polarhazard as ph
from polarhazard.model import export

resource = pytest.importorskip("resource")

TABLE = ph.simulate(lambda t, x: 2 * x[:, 0], 4_000, bound=2)
MODEL = ph.Cox().fit(ph.EventHistory(TABLE, stop="stop", event="event", covariates=["x0"]))
FILE_SIZE_LIMIT = 10_000


def assert_retry_succeeds(directory, client=None):
    written = MODEL.write_predictions(TABLE, 0.5, directory, client=client)
    assert_frame_equal(written.collect(), MODEL.survival(TABLE, 0.5))
    assert not list(directory.glob(".*"))


def set_file_size_limit(limit):
    """The kernel then fails a write halfway through a file, as on a full disk."""
    previous, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard_limit))
    return previous


@contextmanager
def limit_file_size():
    previous = set_file_size_limit(FILE_SIZE_LIMIT)
    try:
        yield
    finally:
        set_file_size_limit(previous)


def build_uneven_frame():
    """Only the last partition's output exceeds the limit."""
    parts = [TABLE[:10], TABLE[10:20], TABLE[20:]]
    return dd.from_map(pl.DataFrame.to_pandas, parts)


@pytest.mark.parametrize(
    "new", [build_uneven_frame(), TABLE.lazy().sort("x0")], ids=["part", "input"]
)
def test_a_full_disk_leaves_no_output(tmp_path, new):
    (tmp_path / "notes.txt").write_text("kept")
    for directory in (tmp_path, tmp_path / "new"):
        with pytest.raises(ph.StorageError, match="too large"), limit_file_size():
            MODEL.write_predictions(new, 0.5, directory)
        assert os.listdir(tmp_path) == ["notes.txt"]
    assert_retry_succeeds(tmp_path)


def test_a_full_disk_on_a_worker_leaves_no_output(tmp_path):
    with ph.local_cluster(1) as client:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (FILE_SIZE_LIMIT, limits[1]))
        with pytest.raises(ph.StorageError, match="too large"):
            MODEL.write_predictions(build_uneven_frame(), 0.5, tmp_path, client=client)
        assert not os.listdir(tmp_path)
        client.run(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        assert_retry_succeeds(tmp_path, client)


def test_a_task_that_outlives_an_interrupt_leaves_no_output(tmp_path, monkeypatch):
    write_part, interrupted, finished = export._write_part, threading.Event(), threading.Event()

    def write_with_interrupt(query, part, columns, output):
        if output.first_row != 20:
            return write_part(query, part, columns, output)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            interrupted.wait(timeout=60)
            return write_part(query, part, columns, output)
        finally:
            finished.set()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(export, "_write_part", write_with_interrupt)
        MODEL.write_predictions(build_uneven_frame(), 0.5, tmp_path)
    interrupted.set()
    assert finished.wait(timeout=60)
    assert not os.listdir(tmp_path)
    assert_retry_succeeds(tmp_path)


def test_an_interrupt_between_two_renames_leaves_no_output(tmp_path, monkeypatch):
    replace = os.replace

    def replace_with_interrupt(source, target):
        replace(source, target)
        if target.name == "part-000001.parquet":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace_with_interrupt)
        MODEL.write_predictions(build_uneven_frame(), 0.5, tmp_path)
    assert not os.listdir(tmp_path)
    assert_retry_succeeds(tmp_path)


def test_a_retry_removes_what_a_killed_process_left(tmp_path):
    TABLE.write_parquet(tmp_path / ".polarhazard-0a1b" / "part-000000.parquet", mkdir=True)
    assert_retry_succeeds(tmp_path)


def test_earlier_output_is_kept(tmp_path):
    written = MODEL.write_predictions(TABLE, 0.5, tmp_path)
    with pytest.raises(ph.OptionError, match="already holds Parquet"):
        MODEL.write_predictions(TABLE, 0.7, tmp_path)
    assert_frame_equal(written.collect(), MODEL.survival(TABLE, 0.5))


def test_input_that_changes_between_the_passes_is_a_data_error(tmp_path, monkeypatch):
    path = tmp_path / "new.parquet"
    TABLE.write_parquet(path)
    monkeypatch.setattr(export, "report", lambda *_: TABLE.reverse().write_parquet(path))
    with pytest.raises(ph.DataError, match="has changed"):
        MODEL.write_predictions(path, 0.5, tmp_path / "output")
    assert os.listdir(tmp_path) == ["new.parquet"]


def test_kept_columns_of_any_type_are_written(tmp_path):
    table = TABLE.with_columns(
        tags=pl.lit(["a"]).cast(pl.List(pl.Categorical)),
        nested=pl.struct("id", values=pl.concat_arr("x0", "stop")),
        nothing=None,
        price=pl.col("x0").cast(pl.Decimal(9, 2)),
    )
    table.write_parquet(tmp_path / "new.parquet")
    keep = ["tags", "nested", "nothing", "price"]
    written = MODEL.write_predictions(tmp_path / "new.parquet", 0.5, tmp_path / "output", keep=keep)
    assert_frame_equal(written.collect(), MODEL.survival(table, 0.5, keep=keep))
