"""Running a graph."""

from typing import Any

from dask.callbacks import Callback

from polarhazard.execution.blas import one_blas_thread
from polarhazard.execution.cluster import OptionalClient, run_on_cluster
from polarhazard.execution.graph import Node
from polarhazard.execution.local_scheduler import open_local_scheduler
from polarhazard.execution.progress import ProgressBar


def run(node: Node, *, client: OptionalClient = None, progress: bool | None = None) -> Any:
    """The value of ``node``, from local threads or from the cluster of ``client``.

    ``progress=None`` shows a bar on a terminal or in a notebook, once the run has lasted a while.
    An interrupt cancels the tasks that have not begun.
    """
    nodes = node.needs()
    graph = {key: each.recipe for key, each in nodes.items()}
    priorities = {key: each.priority for key, each in nodes.items()}
    with ProgressBar(len(graph), progress) as bar:
        if client is not None:
            return run_on_cluster(graph, node.key, priorities, client, bar)

        def after_task(key: str, value: Any, tasks: Any, state: Any, thread: int) -> None:
            # Dask starts ready tasks from the end of this list. The sort keeps its order otherwise.
            if any(priorities[each] for each in state["dependents"][key]):
                state["ready"].sort(key=priorities.__getitem__)
            if bar.should_redraw:
                bar.draw(len(graph) - sum(len(state[s]) for s in ("waiting", "ready", "running")))

        # With callbacks=None, Dask would swap out the global set, which is not thread-safe.
        callbacks = [*Callback.active, (None, None, None, after_task, None)]
        with one_blas_thread(), open_local_scheduler() as get:
            return get(graph, node.key, callbacks=callbacks)
