"""The partitions of a Dask DataFrame, as recipes that a task can follow by itself."""

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask.local
from dask.core import get_dependencies
from dask.optimization import cull
from dask.sizeof import sizeof
from dask.task_spec import DataNode, TaskRef

from polarhazard.execution.local_scheduler import is_in_configured_pool


@dataclass(frozen=True, eq=False)
class Partition:
    """The tasks that make one partition.

    As a node of our graphs, a partition would stay in memory from the first pass to the last.
    """

    graph: dict[Any, Any]
    key: Any

    def compute(self) -> Any:
        """The partition, as a pandas frame."""
        if futures := [spec for spec in self.graph.values() if isinstance(spec, TaskRef)]:
            from distributed import get_client

            # The frame was persisted, and only the cluster has its values. A future has no client
            # once it has been pickled.
            client = getattr(futures[0], "client", None) or get_client()
            return client.get(self.graph, self.key)
        return dask.local.get_sync(self.graph, self.key, callbacks=[])

    def __sizeof__(self) -> int:
        return sum(sizeof(r.value) for r in self.graph.values() if isinstance(r, DataNode))


def is_dask_frame(data: object) -> bool:
    """Whether ``data`` is a Dask DataFrame, without importing ``dask.dataframe`` to find out."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def partitions(frame: Any) -> list[Partition]:
    """The partitions of a Dask DataFrame, in order.

    A frame that comes out of a shuffle is persisted first, or each partition would repeat it.
    """
    parts = _separate(frame)
    if _are_independent(parts):
        return parts
    return _separate(frame.persist(scheduler="synchronous" if is_in_configured_pool() else None))


def _separate(frame: Any) -> list[Partition]:
    optimized = frame.optimize()
    graph = dict(optimized.__dask_graph__())
    return [Partition(cull(graph, [key])[0], key) for key in optimized.__dask_keys__()]


def _are_independent(parts: list[Partition]) -> bool:
    """Whether no task that draws on several others, as a shuffle does, serves several parts."""
    uses = Counter(
        key
        for part in parts
        for key, recipe in part.graph.items()
        if len(get_dependencies(part.graph, task=recipe)) > 1
    )
    return max(uses.values(), default=1) == 1
