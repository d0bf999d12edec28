"""Graphs on a cluster of two processes."""

import importlib
import os
import platform
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import ExitStack
from itertools import chain, product

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client

import polarhazard
from polarhazard.errors import ClusterError, DataError
from polarhazard.execution import local_cluster, place, run, sweep, task, tree_reduce
from polarhazard.execution.cluster import _bundle_sizes
from polarhazard.history import EventHistory

ROLES = {"stop": "t", "event": "e", "covariates": ["x"]}


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as client:
        yield client


def table(n):
    rng = np.random.default_rng(0)
    return pl.DataFrame({"t": rng.random(n), "e": rng.random(n) < 0.5, "x": np.arange(n)})


def sum_of_x(history, client):
    nodes = place(history.pieces, client)
    sums = [task(lambda piece: piece.rows().x.sum(), node, name="sum") for node in nodes]
    return run(tree_reduce(sum, sums, name="add"), client=client)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_workers_have_one_polars_thread(client):
    assert run(task(pl.thread_pool_size, name="threads"), client=client) == 1


def test_tasks_with_the_same_inputs_go_to_different_workers(client):
    shared = task(bytes, 10**7, name="shared")
    processes = [task(lambda _: os.getpid(), shared, name="process") for _ in range(2)]
    assert len(run(task(set, processes, name="collect"), client=client)) == 2


def test_workers_from_the_command_line_are_not_tuned(tmp_path):
    file = str(tmp_path / "scheduler.json")
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    environment = {k: v for k, v in os.environ.items() if k != "POLARS_MAX_THREADS"}
    with ExitStack() as stack:
        for role in (["scheduler", "--port", "0"], ["worker", "--nthreads", "1", "--no-nanny"]):
            command = [sys.executable, "-m", "dask", *role, *common]
            stack.callback(stack.enter_context(subprocess.Popen(command, env=environment)).kill)
        remote = stack.enter_context(Client(scheduler_file=file, set_as_default=False))
        remote.wait_for_workers(1, timeout=60)
        read_variable = task(os.getenv, "POLARS_MAX_THREADS", name="variable")
        assert run(read_variable, client=remote) is None


@pytest.mark.parametrize("source", ["file", "filtered", "dask", "persisted", "shuffled"])
def test_histories_on_the_cluster(client, source, tmp_path):
    frame = table(600).with_columns(id=pl.col("x") * 7 % 600)
    frame.write_parquet(tmp_path / "a.parquet")
    data = {
        "file": lambda: tmp_path / "a.parquet",
        "filtered": lambda: pl.scan_parquet(tmp_path / "a.parquet").filter(pl.col("x") >= 0),
        "dask": lambda: dd.read_parquet(tmp_path / "a.parquet"),
        "persisted": lambda: dd.from_pandas(frame.to_pandas(), npartitions=3).persist(),
        "shuffled": lambda: dd.from_pandas(frame.to_pandas(), npartitions=2).shuffle("id"),
    }[source]()
    history = EventHistory(data, id="id", partition_rows=200, client=client, **ROLES)
    assert history.client is client
    assert history.schema == EventHistory(frame, id="id", **ROLES).schema
    assert history.totals.individuals == 600
    assert sum_of_x(history, client) == 599 * 300


def test_scattered_cuts_are_joined_on_the_cluster(client, tmp_path):
    whole = table(600).with_columns(id="x", t0=0.0)
    stop, event = ROLES["stop"], ROLES["event"]
    middle = pl.col(stop) / 2
    early = whole.with_columns(middle, pl.lit(False).alias(event))
    pl.concat([early, whole.with_columns(t0=middle)], how="vertical_relaxed").write_parquet(
        path := tmp_path / "a.parquet"
    )
    history = EventHistory(path, id="id", start="t0", partition_rows=250, client=client, **ROLES)
    assert history.totals.rows == 600
    assert sum_of_x(history, client) == 599 * 300


def test_errors(client, tmp_path):
    path = tmp_path / "a.parquet"
    table(600).write_parquet(path)
    history = EventHistory(path, partition_rows=200, **ROLES)
    table(500).write_parquet(path)
    with pytest.raises(DataError, match=r"^The table has changed"):
        sum_of_x(history, client)
    path.unlink()
    with pytest.raises(DataError, match=r"(?s)a\.parquet.*every worker can read"):
        sum_of_x(history, client)
    with pytest.raises(ClusterError, match=r"(?s)no_such_package.*Install"):
        run(task(__import__, "no_such_package", name="import"), client=client)


def test_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(polarhazard, "__version__", "99.0")
    with (
        Client(client.scheduler.address, set_as_default=False) as fresh,
        pytest.raises(ClusterError, match=r"polarhazard is 99\.0 here, but on the worker"),
    ):
        run(task(int, name="zero"), client=fresh)


def test_worker_without_polarhazard_is_named(client):
    address = next(iter(client.nthreads()))

    def hide():
        sys.modules["hidden"] = importlib.import_module("polarhazard")
        sys.modules["polarhazard"] = None

    def restore():
        sys.modules["polarhazard"] = sys.modules.pop("hidden")

    client.run(hide, workers=[address])
    try:
        with (
            Client(client.scheduler.address, set_as_default=False) as fresh,
            pytest.raises(ClusterError, match=f"on the worker {address} it is missing"),
        ):
            run(task(int, name="zero"), client=fresh)
    finally:
        client.run(restore, workers=[address])


def test_progress(client, capsys):
    naps = [task(time.sleep, 0.1, name="nap") for _ in range(12)]
    run(task(len, naps, name="count"), client=client, progress=True)
    counts = [
        int(line.split()[-4].split("/")[0]) for line in capsys.readouterr().err.split("\r")[1:]
    ]
    assert counts[-1] == 13
    assert any(0 < count < 13 for count in counts)


def test_interrupt_cancels_and_leaves_the_client_usable(client):
    def naps_left():
        return client.run_on_scheduler(
            lambda dask_scheduler: sum(k.startswith("nap") for k in map(str, dask_scheduler.tasks))
        )

    naps = [task(time.sleep, 0.2, name="nap") for _ in range(1000)]
    main = threading.main_thread().ident
    threading.Timer(0.7, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(task(len, naps, name="count"), client=client)
    assert eventually(lambda: naps_left() == 0)
    assert run(task(abs, -3, name="abs"), client=client) == 3


def test_large_frame_is_sent_once_and_survives_a_lost_worker(client):
    n = 400_000
    history = EventHistory(table(n), **ROLES)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        assert sum_of_x(history, client) == n * (n - 1) / 2
    keys = [node.key for node in place(history.pieces, client)]
    assert keys == [node.key for node in place(history.pieces, client)]
    holder = next(worker for worker, held in client.has_what().items() if keys[0] in held)
    os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
    assert sum_of_x(history, client) == n * (n - 1) / 2


def test_a_pass_gives_a_task_several_pieces_in_order(client):
    node = sweep(lambda n: [n], lambda parts: [*chain(*parts)], range(100), name="n", client=client)
    assert len(node.dask) < 25
    assert run(node, client=client) == list(range(100))


def test_the_tasks_of_a_pass_shrink_towards_its_end():
    assert _bundle_sizes(20, threads=2) == [5, 5, 3, 3, 1, 1, 1, 1]
    for pieces, threads in product(range(1, 200), (1, 2, 7, 100)):
        sizes = _bundle_sizes(pieces, threads)
        assert sum(sizes) == pieces
        assert sizes[-1] == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left alone.")
def test_a_worker_reuses_the_memory_of_its_last_array(client):
    def pages_touched():
        import resource

        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(100):
            np.ones(250_000)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    # Each array has about 500 pages.
    assert run(task(pages_touched, name="pages"), client=client) < 5_000
