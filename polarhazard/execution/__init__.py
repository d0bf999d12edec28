"""Task graphs, and running them on local threads or a Dask cluster. The only Dask."""

from polarhazard.execution.cluster import OptionalClient, place, sweep
from polarhazard.execution.deferred import defer_runs
from polarhazard.execution.graph import Node, constant, task, tree_reduce
from polarhazard.execution.launch import local_cluster
from polarhazard.execution.partitions import Partition, is_dask_frame, partitions
from polarhazard.execution.scheduling import run

__all__ = [
    "Node",
    "OptionalClient",
    "Partition",
    "constant",
    "defer_runs",
    "is_dask_frame",
    "local_cluster",
    "partitions",
    "place",
    "run",
    "sweep",
    "task",
    "tree_reduce",
]
