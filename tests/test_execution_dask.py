"""Calls honour Dask's configuration and annotations, and work inside Dask tasks."""

import asyncio
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from multiprocessing.pool import ThreadPool

import dask
import dask.dataframe as dd
import pytest
from dask.callbacks import Callback
from distributed import Client, SchedulerPlugin, get_client, worker_client
from host_examples import TIMEOUT_SECONDS, make_history, make_table, run_workflow

import polarhazard as ph
from polarhazard.execution import run, task


@pytest.fixture(scope="module")
def client():
    with ph.local_cluster(1) as client:
        yield client


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "rows.parquet"
    make_table().write_parquet(path)
    return path


@pytest.fixture(scope="module")
def expected(path, tmp_path_factory):
    return pytest.approx(run_workflow(path, tmp_path_factory.mktemp("output") / "curves"))


def collect_task_threads():
    nodes = [task(threading.current_thread, name="thread") for _ in range(20)]
    return run(task(set, nodes, name="collect"))


def call_with_timeout(function):
    with ThreadPool(1) as caller:  # Its thread is a daemon, so a deadlock cannot block the exit.
        return caller.apply_async(function).get(TIMEOUT_SECONDS)


@contextmanager
def open_executor():
    executor = ThreadPoolExecutor(1)
    try:
        yield executor
    finally:
        # Cancelling the queued tasks ends a deadlock.
        executor.shutdown(wait=False, cancel_futures=True)


@pytest.mark.parametrize("scheduler", ["synchronous", "Sync", "single-threaded", dask.get])
def test_synchronous_scheduler_uses_the_calling_thread(scheduler):
    with dask.config.set(scheduler=scheduler):
        assert collect_task_threads() == {threading.current_thread()}


def test_num_workers_sets_the_thread_count():
    barrier = threading.Barrier(5, timeout=TIMEOUT_SECONDS)
    with dask.config.set(num_workers=5):
        nodes = [task(barrier.wait, name="wait") for _ in range(5)]
        assert run(task(sorted, nodes, name="collect")) == [0, 1, 2, 3, 4]
    with dask.config.set(num_workers=1):
        assert len(collect_task_threads()) == 1


@pytest.mark.parametrize("key", ["pool", "scheduler"])
def test_configured_thread_pool_runs_the_tasks(key):
    with open_executor() as executor, dask.config.set({key: executor}):
        assert collect_task_threads() == {executor.submit(threading.current_thread).result()}


def test_configured_function_receives_the_graph():
    keys = []

    def get(graph, key, **options):
        keys.append(key)
        return dask.get(graph, key, **options)

    node = task(abs, -1, name="abs")
    with dask.config.set(scheduler=get):
        assert run(node) == 1
    assert keys == [node.key]


def test_configured_processes_are_not_used(client):
    with ProcessPoolExecutor(1) as pool:
        for scheduler in ("processes", "distributed", client, client.get, pool):
            with dask.config.set(scheduler=scheduler, pool=pool):
                assert run(task(os.getpid, name="pid")) == os.getpid()


def test_active_callbacks_see_every_task():
    keys = []
    node = task(abs, task(int, name="zero"), name="abs")
    with Callback(posttask=lambda key, *_: keys.append(key)):
        run(node)
    assert sorted(keys) == sorted(node.dask)


@pytest.mark.parametrize(
    ("key", "open_pool"),
    [
        ("pool", nullcontext),
        ("pool", open_executor),
        ("pool", lambda: ThreadPool(1)),
        ("scheduler", open_executor),
    ],
)
def test_calls_inside_a_threaded_task(key, open_pool, path, expected, tmp_path):
    frame = dd.from_pandas(make_table().to_pandas(), npartitions=2).shuffle("x")
    calls = [
        dask.delayed(run_workflow)(path, tmp_path / "curves"),
        dask.delayed(lambda: make_history(frame).totals.rows)(),
    ]
    with open_pool() as pool, dask.config.set({"scheduler": "threads", key: pool}):
        assert call_with_timeout(lambda: dask.compute(*calls)) == (expected, 300)


@pytest.mark.parametrize(
    "open_client",
    [nullcontext, worker_client, lambda: nullcontext(get_client())],
    ids=["none", "worker_client", "get_client"],
)
def test_calls_inside_the_tasks_of_a_single_threaded_worker(
    client, open_client, path, expected, tmp_path
):
    def run_in_task(output_directory):
        with open_client() as inner_client:
            frame = dd.from_pandas(make_table().to_pandas(), npartitions=2).persist()
            row_count = make_history(frame, inner_client).totals.rows
            return run_workflow(path, output_directory, inner_client), row_count

    futures = client.map(run_in_task, [tmp_path / "first", tmp_path / "second"])
    assert [future.result(TIMEOUT_SECONDS) for future in futures] == [(expected, 300)] * 2


def test_asynchronous_client_is_refused_in_its_event_loop(client, path, expected, tmp_path):
    history = make_history(path)
    model = ph.Cox().fit(history)
    calls = [
        lambda client: make_history(path, client),
        lambda client: ph.fit(history, client=client),
        lambda client: ph.Cox().fit(history, client=client),
        lambda client: ph.metrics.concordance(model, history, client=client),
        lambda client: ph.integrals(model, history, client=client).collect(),
        lambda client: model.write_predictions(path, [0.5], tmp_path / "refused", client=client),
    ]

    async def make_calls():
        address = client.scheduler.address
        async with Client(address, asynchronous=True, set_as_default=False) as async_client:
            for call in calls:
                with pytest.raises(ph.OptionError, match="client is asynchronous"):
                    call(async_client)
            return await asyncio.to_thread(run_workflow, path, tmp_path / "curves", async_client)

    assert call_with_timeout(lambda: asyncio.run(make_calls())) == expected


@pytest.fixture
def task_annotations(client):
    """The annotations of each task that the scheduler, which is in this process, receives."""
    scheduler, annotations = client.cluster.scheduler, []

    class Recorder(SchedulerPlugin):
        def update_graph(self, scheduler, *, tasks, **_):
            annotations.extend(scheduler.tasks[key].annotations for key in tasks)

    scheduler.add_plugin(Recorder(), name="recorder")
    yield annotations
    scheduler.remove_plugin("recorder")


@pytest.mark.parametrize("restriction", ["workers", "resources"])
def test_annotations_reach_every_task_unchanged(client, task_annotations, restriction, path):
    async def add_resources(dask_worker):
        await dask_worker.set_resources(slots=1)

    client.run(add_resources)
    restrictions = {"workers": list(client.nthreads()), "resources": {"slots": 1}}
    annotations = {"retries": 2, "priority": 10, restriction: restrictions[restriction]}
    with dask.annotate(**annotations):
        history = make_history(path, client)
        ph.integrals(ph.fit(history, dictionary=[ph.Cox()]), history).collect()
    assert task_annotations
    assert all(actual == annotations for actual in task_annotations)


def test_fit_graph_keeps_its_annotations(client, task_annotations, path):
    with dask.annotate(retries=2):
        graph = ph.fit_graph(make_history(path), dictionary=[ph.Cox()])
    client.compute(graph).result(TIMEOUT_SECONDS)
    assert task_annotations.count({"retries": 2}) >= len(graph.dask)


def test_retries_rerun_a_failed_task(client, tmp_path):
    def fail_once(marker):
        if not marker.exists():
            marker.touch()
            raise ConnectionError
        return "retried"

    with dask.annotate(retries=1):
        assert run(task(fail_once, tmp_path / "marker", name="flaky"), client=client) == "retried"
