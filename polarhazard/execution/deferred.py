"""Runs that start when a LazyFrame is collected, which happens on one of Polars' threads."""

from collections.abc import Callable, Iterator
from contextvars import copy_context

from polarhazard.execution.cluster import OptionalClient, check_client
from polarhazard.execution.local_scheduler import is_in_configured_pool
from polarhazard.execution.nesting import is_in_worker_task


def defer_runs[Item](
    make_iterator: Callable[[], Iterator[Item]], client: OptionalClient
) -> Callable[[], Iterator[Item]]:
    """``make_iterator``, whose items come from ``run``, in a form that any thread can call.

    Its tasks get the annotations that are active now. Inside a Dask task they run immediately,
    because another thread cannot release the task's thread for them.
    """
    if client is not None:
        check_client(client)
    if is_in_worker_task() or is_in_configured_pool():
        return list(make_iterator()).__iter__
    caller_context = copy_context()

    def iterate_items() -> Iterator[Item]:
        context = caller_context.copy()
        iterator = context.run(make_iterator)
        while True:
            try:
                item = context.run(next, iterator)
            except StopIteration:
                return
            yield item

    return iterate_items
