"""Starting a cluster on this machine, without changing the global state of this process."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dask.system import CPU_COUNT

from polarhazard.errors import ClusterError
from polarhazard.execution.allocator import MALLOC_ENVIRONMENT

if TYPE_CHECKING:
    from distributed import Client

_POLL_INTERVAL_SECONDS = 0.02


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator[Client]:
    """A client of worker processes on this machine, each with one thread for everything.

    Parameters
    ----------
    workers
        How many processes. One per core by default.

    Notes
    -----
    Use it as ``with local_cluster(4) as client:``. In a script this must stand under
    ``if __name__ == "__main__":``, because each worker imports the script.
    """
    from distributed import Client, LocalCluster

    from polarhazard.execution.nanny_process import NannyProcess

    with (
        LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            processes=True,
            worker_class=NannyProcess,
            environment={"POLARS_MAX_THREADS": "1", **os.environ, **MALLOC_ENVIRONMENT},
            dashboard_address=None,
            # Without a dashboard the scheduler still serves HTTP, by default on port 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        _set_current_client(client),
    ):
        _wait_for_workers(client)
        yield client


@contextmanager
def _set_current_client(client: Client) -> Iterator[None]:
    """Make ``client`` Dask's default in this thread only.

    ``set_as_default`` and ``Client.as_current`` also write to Dask's global configuration, which
    they leave changed when two of them overlap.
    """
    from distributed.client import _current_client

    previous = _current_client.get()
    _current_client.set(client)
    try:
        yield
    finally:
        # Contexts need not exit in the reverse order of entry.
        if _current_client.get() is client:
            _current_client.set(previous if previous and previous.status == "running" else None)


def _wait_for_workers(client: Client) -> None:
    """Unlike ``Client.wait_for_workers``, raise if a worker's process exits."""
    nannies = client.cluster.workers
    while len(client.nthreads()) < len(nannies):
        for nanny in list(nannies.values()):
            if nanny.exit_code is not None:
                raise ClusterError(
                    f"A worker of local_cluster exited at startup with code {nanny.exit_code}; "
                    "its traceback is on standard error. In a script, call local_cluster under "
                    '`if __name__ == "__main__":`, because each worker imports the script.'
                )
        time.sleep(_POLL_INTERVAL_SECONDS)
