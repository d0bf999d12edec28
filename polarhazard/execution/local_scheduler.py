"""Choosing the scheduler of a call without a client, from Dask's configuration."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.base import named_schedulers
from dask.system import CPU_COUNT

from polarhazard.execution.nesting import is_in_pool, is_in_worker_task

_thread_state = threading.local()


@contextmanager
def open_local_scheduler() -> Iterator[Callable[..., Any]]:
    """A Dask ``get`` function. A configured client or process pool is not used."""
    scheduler = dask.config.get("scheduler", None)
    if isinstance(scheduler, str):
        scheduler = named_schedulers.get(scheduler.lower())
    pool = _get_configured_pool()
    if is_in_worker_task() or is_in_configured_pool():
        yield dask.local.get_sync
    elif callable(scheduler) and not _is_replaced(scheduler):
        yield scheduler
    elif pool is not None:
        yield partial(dask.threaded.get, pool=pool)
    else:
        with _open_default_pool(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
            yield partial(dask.threaded.get, pool=pool)


@contextmanager
def _open_default_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """The calling thread's pool. Unlike Dask's, it works after a fork.

    It is kept between calls, because new threads may get other malloc arenas, which each retain
    freed memory.
    """
    key = os.getpid(), thread_count
    if getattr(_thread_state, "key", None) != key:
        _thread_state.pool = dask.threaded.ContextAwareThreadPoolExecutor(thread_count)
        _thread_state.key = key
    pool = _thread_state.pool
    try:
        yield pool
    except BaseException:
        # Wait for the running tasks, so that none of them outlives the call.
        _thread_state.key = None
        pool.shutdown(cancel_futures=True)
        raise


def is_in_configured_pool() -> bool:
    """Whether this thread belongs to the pool that Dask is configured to submit tasks to."""
    return is_in_pool(_get_configured_pool())


def _get_configured_pool() -> ThreadPoolExecutor | ThreadPool | None:
    # As in Dask, an executor given as the scheduler takes precedence.
    for key in ("scheduler", "pool"):
        if isinstance(pool := dask.config.get(key, None), ThreadPoolExecutor | ThreadPool):
            return pool
    return None


def _is_replaced(get: Callable[..., Any]) -> bool:
    """Whether ``get`` is Dask's scheduler for threads, processes or a client."""
    module = getattr(get, "__module__", None)
    return module in ("dask.threaded", "dask.multiprocessing", "distributed.client")
