"""What a ``distributed`` cluster needs beyond local threads."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, cycle, pairwise
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import dask
from dask.task_spec import Task
from dask.tokenize import normalize_token
from dask.utils import key_split

from polarhazard.errors import ClusterError, OptionError
from polarhazard.execution.graph import FAN_IN, Node, constant, task, tree_reduce
from polarhazard.execution.nesting import release_worker_thread
from polarhazard.execution.progress import REFRESH_SECONDS, ProgressBar

if TYPE_CHECKING:
    from distributed import Client, Future

# Where tasks run. ``distributed`` is slow to import, so it is only named here.
type OptionalClient = Client | None

# Pieces that together are smaller than this travel inside each graph.
INLINE_BYTES = 1 << 20
# Pickles of our objects and of Polars' plans are good for one version only.
_PACKAGES = ("polars", "polarhazard")
_PIECE = "piece"
# The annotations that restrict where a task runs, with their older names.
_RESTRICTIONS = {
    "workers",
    "allow_other_workers",
    "resources",
    "restrictions",
    "loose_restrictions",
}

_checked_workers: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()
_sent: WeakKeyDictionary[Any, dict[str, Future]] = WeakKeyDictionary()


def place(pieces: Sequence[Any], client: OptionalClient) -> list[Node]:
    """A node for each piece. A cluster receives a large piece once, and keeps it while it lives.

    A piece is sent as a task, which the scheduler can run again. Scattered data would be lost
    with the worker that held it.
    """
    if client is not None:
        check_client(client)
    if client is None or _are_small(pieces):
        return [constant(piece, _PIECE) for piece in pieces]
    _check_workers(client)
    return [Node(_send(piece, client)) for piece in pieces]


def sweep(
    function: Callable[..., Any],
    combine: Callable[[list[Any]], Any],
    pieces: Sequence[Any],
    *args: Any,
    name: str,
    client: OptionalClient,
) -> Node:
    """A node for ``combine`` of every ``function(piece, *args)``.

    A task costs a cluster about 5 ms, and its result may have to travel. So where there are pieces
    to spare, one task reads several.
    """
    if client is None or not _are_small(pieces):
        swept = [task(function, piece, *args, name=name) for piece in place(pieces, client)]
    else:
        _check_workers(client)
        sizes = _bundle_sizes(len(pieces), max(sum(client.nthreads().values()), 1))
        bundles = (pieces[first:last] for first, last in pairwise([0, *accumulate(sizes)]))
        # Small bundles go last, to even out the threads' ends.
        swept = [
            task(_FusedTask(function, combine, own), *args, name=name, priority=len(own) - FAN_IN)
            for own in bundles
        ]
    return tree_reduce(combine, swept, name=f"join-{name}")


@dataclass(frozen=True)
class _FusedTask:
    """The work of one task on several pieces."""

    function: Callable[..., Any]
    combine: Callable[[list[Any]], Any]
    pieces: Sequence[Any]

    def __call__(self, *args: Any) -> Any:
        results = (self.function(piece, *args) for piece in self.pieces)
        return reduce(lambda *both: self.combine(list(both)), results)


def _bundle_sizes(pieces: int, threads: int) -> list[int]:
    """Each round of tasks takes half of what is left, so that all the threads end together."""
    sizes: list[int] = []
    while left := pieces - sum(sizes):
        sizes += [min(-(-left // (2 * threads)), FAN_IN)] * min(threads, left)
    return sizes


def _are_small(pieces: Sequence[Any]) -> bool:
    return sum(map(sys.getsizeof, pieces)) < INLINE_BYTES


class _Graph(dict[str, Any]):
    """Tasks whose keys are unique already, so that the client need not hash all that they hold."""


normalize_token.register(_Graph, sorted)


def run_on_cluster(
    graph: dict[str, Any], key: str, priorities: dict[str, int], client: Client, bar: ProgressBar
) -> Any:
    """The value of ``key``. Whatever ends the wait, the cluster is left with nothing to do."""
    from distributed import KilledWorker

    _check_workers(client)
    with dask.annotate(**_build_annotations(graph, priorities, client)):
        future = client.get(_Graph(graph), key, sync=False)
    try:
        with release_worker_thread():
            while not _wait_for_future(future):
                if bar.should_redraw:
                    bar.draw(len(graph) - client.run_on_scheduler(_count_unfinished, key))
        return future.result()
    except (ImportError, OSError, KilledWorker) as error:
        _check_workers(client)  # One may have joined since.
        if isinstance(error, ImportError):
            fix = "Install the same packages on every worker as here."
        elif isinstance(error, OSError):
            fix = "Give an absolute path or a URL that every worker can read."
        else:
            fix = "If it ran out of memory, give it more or pass a smaller partition_rows."
        raise ClusterError(f"A worker could not run its task: {error}\n{fix}") from error
    finally:
        future.release()


def _build_annotations(
    graph: dict[str, Any], priorities: dict[str, int], client: Client
) -> dict[str, Any]:
    """The caller's annotations, with scheduling hints where those do not conflict with them."""
    annotations = dask.get_annotations()
    hints: dict[str, Any] = {"priority": priorities.get}
    # allow_other_workers would make the caller's restrictions optional, those on resources too.
    if _RESTRICTIONS.isdisjoint(annotations):
        preferred = _assign_workers_round_robin(graph, sorted(_checked_workers[client]))
        hints |= {"workers": preferred.__getitem__, "allow_other_workers": True}
    return hints | annotations


def _assign_workers_round_robin(
    graph: dict[str, Any], workers: Sequence[str]
) -> dict[str, list[str]]:
    """A worker in turn for the tasks that have one name and share an input, but read no piece.

    Dask starts a task where its inputs are. So the splits of a fit, which begin from one sample
    and end with one set of sums, would all wait for one worker.
    """
    alike = defaultdict(list)
    for key, recipe in graph.items():
        is_free = isinstance(recipe, Task) and not isinstance(recipe.args[0], _FusedTask)
        inputs = recipe.dependencies if is_free else ()
        if not any(key_split(needed) == _PIECE for needed in inputs):
            for needed in inputs:
                alike[key_split(key), needed].append(key)
    preferred: dict[str, list[str]] = defaultdict(list)
    for keys in alike.values():
        if len(keys) > 1:
            preferred |= {key: [worker] for key, worker in zip(sorted(keys), cycle(workers))}
    return preferred


def _wait_for_future(future: Future) -> bool:
    """Whether ``future`` finishes within ``REFRESH_SECONDS``."""
    try:
        future.exception(timeout=REFRESH_SECONDS)
    except TimeoutError:
        return False
    return True


def _count_unfinished(key: str, dask_scheduler: Any) -> int:
    pending = [dask_scheduler.tasks[key]] if key in dask_scheduler.tasks else []
    unfinished = set(pending)
    while pending:
        found = (pending.pop().waiting_on or set()) - unfinished
        unfinished |= found
        pending.extend(found)
    return len(unfinished)


def _send(piece: Any, client: Client) -> Future:
    futures = _sent.setdefault(piece, {})
    if client.id not in futures or futures[client.id].cancelled():
        node = constant(piece, _PIECE)
        futures[client.id] = client.get(_Graph(node.dask), node.key, sync=False)
    return futures[client.id]


def check_client(client: Client) -> None:
    """Raise unless ``client`` is a running client that this thread can wait on."""
    from distributed import Client

    if not isinstance(client, Client):
        raise OptionError(f"client must be a distributed.Client or None, not {client!r}.")
    if client.asynchronous:
        raise OptionError(
            "client is asynchronous, but this call blocks until its tasks finish. Pass a Client "
            "created with asynchronous=False, or make the call through asyncio.to_thread."
        )
    if client.status != "running":
        raise ClusterError(f"The client is {client.status}. Pass one that is running.")


def _check_workers(client: Client) -> None:
    """Make sure that the scheduler, and each worker not seen before, can run our tasks."""
    check_client(client)
    probe = _make_probe()
    reports = {}
    if client not in _checked_workers:
        reports["the scheduler"] = client.run_on_scheduler(probe, _PACKAGES)
    workers = set(client.nthreads())
    if new := list(workers - _checked_workers.get(client, set())):
        answers = client.run(probe, _PACKAGES, workers=new, on_error="ignore")
        reports |= {f"the worker {address}": answer for address, answer in answers.items()}
    for where, versions in reports.items():
        for package, theirs in versions.items():
            if theirs != (ours := sys.modules[package].__version__):
                raise ClusterError(
                    f"{package} is {ours} here, but on {where} it is {theirs}. "
                    f"Install {package}=={ours} on the scheduler and on every worker."
                )
    _checked_workers[client] = workers


def _make_probe() -> Callable[..., dict[str, str]]:
    # A nested function is pickled whole, so it runs where polarhazard is not installed.
    def probe(packages: Sequence[str]) -> dict[str, str]:
        import importlib

        versions = {}
        for package in packages:
            try:
                versions[package] = importlib.import_module(package).__version__
            except ImportError as error:
                versions[package] = f"missing ({error})"
        return versions

    return probe
