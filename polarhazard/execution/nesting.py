"""Calls made from inside a Dask task, which must not wait for the thread that they occupy."""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.pool import ThreadPool
from typing import Any


def is_in_worker_task() -> bool:
    """Whether this thread is running a task of a ``distributed`` worker."""
    # ``distributed`` is slow to import, and a worker has imported it already.
    module = sys.modules.get("distributed.worker")
    return hasattr(getattr(module, "thread_state", None), "execution_state")


def is_in_pool(pool: Any) -> bool:
    """Whether this thread belongs to ``pool``."""
    # Neither class lists its threads publicly.
    if isinstance(pool, ThreadPoolExecutor):
        # The executor holds this lock from starting a thread until it has recorded that thread.
        with pool._shutdown_lock:
            return threading.current_thread() in pool._threads
    return isinstance(pool, ThreadPool) and threading.current_thread() in vars(pool)["_pool"]


@contextmanager
def release_worker_thread() -> Iterator[None]:
    """In a worker's task, let the worker run other tasks in place of this one."""
    from distributed import rejoin, secede

    with ExitStack() as stack:
        if is_in_worker_task():
            # KeyError means that the task has seceded already, as it has in ``worker_client()``.
            with suppress(KeyError):
                secede()
                stack.callback(rejoin)
        yield
