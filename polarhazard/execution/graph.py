"""Building task graphs."""

import itertools
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from dask.base import get_annotations
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, List, Task, TaskRef

from polarhazard.execution.allocator import warm_up_allocator
from polarhazard.execution.blas import one_blas_thread

FAN_IN = 8

_SERIAL = itertools.count()


class Node(Delayed):
    """A ``dask.delayed`` value that knows its own task and its parents.

    The graph is gathered when asked for, so adding a task costs the same however many there are.
    Of the tasks that are ready, those of higher ``priority`` start first.
    """

    __slots__ = ("_annotations", "_parents", "priority", "recipe")

    def __init__(self, recipe: Any, parents: Sequence[Node] = (), priority: int = 0) -> None:
        super().__init__(recipe.key, None)
        self.recipe = recipe
        self._parents = parents
        self.priority = priority
        self._annotations = get_annotations()

    @property
    def dask(self) -> HighLevelGraph:
        """The tasks that this value needs, by key, with the annotations active at its creation."""
        tasks = {key: node.recipe for key, node in self.needs().items()}
        layer = MaterializedLayer(tasks, annotations=self._annotations)
        return HighLevelGraph({self.key: layer}, {self.key: set()})

    def needs(self) -> dict[str, Node]:
        """The nodes that this value needs, itself among them, by key."""
        nodes = {}
        pending = [self]
        while pending:
            node = pending.pop()
            if node.key not in nodes:
                nodes[node.key] = node
                pending.extend(node._parents)
        return nodes


def _make_key(name: str) -> str:
    """A key that no other task has, and that the dashboard shows as ``name``."""
    # Keys are never derived from values: hashing a table costs more than most tasks do. The serial
    # number sorts them by creation. The token is drawn per key, because a fork copies all state.
    return f"{name}-{next(_SERIAL):012x}{secrets.token_hex(10)}"


def constant(value: Any, name: str) -> Node:
    """A node for a value that many tasks share, so that the graph holds it once."""
    return Node(DataNode(_make_key(name), value))


def task(function: Callable[..., Any], *args: Any, name: str, priority: int = 0) -> Node:
    """A node for ``function(*args)``.

    An argument that is a node is replaced by its value, and a list or tuple that holds nodes by
    a list. Any other argument arrives as the very object given.
    """
    parents: list[Node] = []

    def refer(value: Any) -> Any:
        if not isinstance(value, Node):
            return value
        parents.append(value)
        return TaskRef(value.key)

    arguments = [List(*map(refer, arg)) if _holds_nodes(arg) else refer(arg) for arg in args]
    return Node(Task(_make_key(name), _call, function, *arguments), parents, priority)


def tree_reduce(combine: Callable[[list[Any]], Any], nodes: Sequence[Node], *, name: str) -> Node:
    """A node for ``combine(values)``, taken over a few neighbours at a time.

    ``combine`` must be associative. It is called at least once, and always in the nodes' order.
    """
    level = list(nodes)
    while len(level) > FAN_IN:
        groups = (level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN))
        level = [task(combine, group, name=name) for group in groups]
    return task(combine, level, name=name)


def _holds_nodes(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Node) for item in value)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    warm_up_allocator()
    with one_blas_thread():
        return function(*args)
