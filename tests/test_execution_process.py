"""Calls leave the state of the calling process as they found it."""

import asyncio
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import deepcopy

import dask
import pytest
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the thread counts are set.
from distributed import default_client
from host_examples import TIMEOUT_SECONDS, run_script
from threadpoolctl import threadpool_info, threadpool_limits

from polarhazard.execution import local_cluster, run, task

requires_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Needs glibc.")


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture
def three_blas_threads():
    limiter = threadpool_limits(3, user_api="blas")
    # An empty context gives up this thread's exclusive control of OpenBLAS.
    with threadpool_limits(None):
        pass
    if get_blas_thread_counts() != {3}:
        pytest.skip("BLAS's thread count cannot be set.")
    yield
    with threadpool_limits(None):
        pass
    limiter.restore_original_limits()
    with threadpool_limits(None):
        pass


@contextmanager
def start_blocked_run(caller):
    """Start a run on the executor ``caller``. Yield a function that lets it end."""
    started, released = threading.Event(), threading.Event()

    def block():
        started.set()
        assert released.wait(TIMEOUT_SECONDS)
        return get_blas_thread_counts()

    def finish_run():
        released.set()
        return future.result(TIMEOUT_SECONDS)

    future = caller.submit(run, task(block, name="block"))
    try:
        assert started.wait(TIMEOUT_SECONDS)
        yield finish_run
    finally:
        released.set()


@pytest.mark.usefixtures("three_blas_threads")
class TestBlasThreadCount:
    @pytest.mark.parametrize("step", [1, -1])
    def test_overlapping_runs_restore_it(self, step):
        with (
            ThreadPoolExecutor(2) as caller,
            start_blocked_run(caller) as finish_first,
            start_blocked_run(caller) as finish_second,
        ):
            for finish_run in [finish_first, finish_second][::step]:
                assert finish_run() == {1}
            assert get_blas_thread_counts() == {3}

    @pytest.mark.parametrize("user_limit", [1, 2, 4])
    def test_user_limit_that_ends_during_a_run(self, user_limit):
        with ThreadPoolExecutor(1) as caller, ExitStack() as limits:
            limits.enter_context(threadpool_limits(user_limit, user_api="blas"))
            with start_blocked_run(caller) as finish_run:
                limits.close()
                finish_run()
        assert get_blas_thread_counts() == {3}

    @pytest.mark.parametrize("user_limit", [1, 2])
    def test_user_limit_within_a_run(self, user_limit):
        with ThreadPoolExecutor(1) as caller, start_blocked_run(caller) as finish_run:
            with threadpool_limits(user_limit, user_api="blas"):
                assert get_blas_thread_counts() == {user_limit}
            finish_run()
        assert get_blas_thread_counts() == {3}

    def test_count_that_the_user_sets_during_a_run_is_kept(self):
        with ThreadPoolExecutor(1) as caller, start_blocked_run(caller) as finish_run:
            threadpool_limits(2, user_api="blas")
            finish_run()
        assert get_blas_thread_counts() == {2}

    @pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
    def test_error_restores_it_and_leaves_no_task_running(self, error):
        barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
        threads = []

        def run_task(should_fail):
            threads.append(threading.current_thread())
            barrier.wait()
            if should_fail:
                raise error

        nodes = [task(run_task, should_fail, name="task") for should_fail in (True, False)]
        with dask.config.set(num_workers=2), pytest.raises(error):
            run(task(list, nodes, name="all"))
        assert not any(thread.is_alive() for thread in threads)
        assert get_blas_thread_counts() == {3}


@requires_glibc
@pytest.mark.parametrize(
    ("variables", "is_reused"), [({}, True), ({"MALLOC_TRIM_THRESHOLD_": "65536"}, False)]
)
def test_freed_memory_is_reused_unless_the_user_configures_otherwise(
    tmp_path, variables, is_reused
):
    source = """
        import resource
        import numpy as np
        from polarhazard.execution import run, task

        def count_page_faults():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(100):
                [np.ones(250_000) for _ in range(4)]
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        print(run(task(count_page_faults, name="count")))
    """
    # The 400 arrays have about 500 pages each.
    assert (int(run_script(tmp_path, source, **variables).stdout) < 20_000) == is_reused


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork.")
def test_forked_processes_get_their_own_results_from_one_scheduler(tmp_path):
    source = """
        import multiprocessing
        import sys
        from distributed import Client
        from polarhazard.execution import run, task

        def run_child(value, barrier):
            with Client(sys.argv[-1]) as client:
                node = task(abs, value, name="abs")
                # This future keeps the key on the scheduler until both children have run.
                future = client.compute(node)
                barrier.wait(60)
                results = run(node, client=client), run(node)
                barrier.wait(60)
            sys.exit(results != (value, value))

        run(task(int, name="before-fork"))
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(2)
        children = [context.Process(target=run_child, args=(n, barrier)) for n in (1, 2)]
        for child in children:
            child.start()
        for child in children:
            child.join(60)
            child.kill()
        print([child.exitcode for child in children])
    """
    with local_cluster(1) as client:
        source = source.replace("sys.argv[-1]", repr(client.scheduler.address))
        result = run_script(tmp_path, source)
    assert result.stdout == "[0, 0]\n", result.stderr


def test_overlapping_local_clusters_change_no_global_state():
    def read_state():
        try:
            client = default_client()
        except ValueError:
            client = None
        return dict(os.environ), deepcopy(dask.config.config), client

    with (
        dask.config.set(scheduler="synchronous"),
        ThreadPoolExecutor(1) as other_thread,
        ExitStack() as first,
        ExitStack() as second,
    ):
        expected = read_state()
        starting = other_thread.submit(first.enter_context, local_cluster(1))
        client = second.enter_context(local_cluster(1))
        assert default_client() is client
        assert starting.result(TIMEOUT_SECONDS).scheduler.address != client.scheduler.address
        # A restart is when a nanny writes to its environment again.
        client.restart(timeout=TIMEOUT_SECONDS)
        assert read_state()[:2] == expected[:2]
        other_thread.submit(first.close).result(TIMEOUT_SECONDS)
        second.close()
        assert read_state() == expected


def test_local_cluster_takes_no_fixed_port_and_stops_its_workers_after_an_error():
    async def use_cluster():
        # A notebook calls local_cluster from a running event loop.
        with dask.config.set(user_setting=7), local_cluster(1) as client:
            assert client.cluster.scheduler.http_server.port != 8787
            assert client.submit(dask.config.get, "user_setting").result(TIMEOUT_SECONDS) == 7
            nannies.extend(client.cluster.workers.values())
            raise ZeroDivisionError

    nannies = []
    with pytest.raises(ZeroDivisionError):
        asyncio.run(use_cluster())
    assert [nanny.exit_code for nanny in nannies] == [0]


def test_workers_import_the_main_script(tmp_path):
    source = """
        import polarhazard as ph
        ph.limits.MODEL_FILE_BYTES = 12345
        if __name__ == "__main__":
            with ph.local_cluster(1) as client:
                print(client.submit(lambda: ph.limits.MODEL_FILE_BYTES).result())
    """
    result = run_script(tmp_path, source)
    assert (result.stdout, result.stderr) == ("12345\n", "")


def test_script_without_a_main_guard_raises(tmp_path):
    source = """
        import polarhazard as ph
        with ph.local_cluster(1):
            pass
    """
    last_line = run_script(tmp_path, source).stderr.splitlines()[-1]
    assert "ClusterError" in last_line
    assert '__name__ == "__main__"' in last_line
