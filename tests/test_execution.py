"""Graphs on local threads."""

import threading
import weakref
from dataclasses import dataclass

import dask
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from polarhazard.errors import DataError, OptionError
from polarhazard.execution import constant, place, run, task, tree_reduce


@dataclass(frozen=True)
class Opaque:
    values: np.ndarray

    def __reduce__(self):
        raise AssertionError("pickled or hashed")


def test_plain_arguments_arrive_untouched():
    given = [Opaque(np.ones(3)), (len, "abc"), [1, [2]], {"a": (sum, [1])}]
    arrived = run(task(lambda *args: args, *given, constant(given, "shared"), name="echo"))
    assert all(a is b for a, b in zip(arrived, [*given, given], strict=True))


def test_nodes_are_dask_collections_with_readable_keys():
    shared = constant(2, "base")
    node = task(sum, [task(pow, shared, n, name="power") for n in (1, 2)] + [10], name="add")
    assert sorted(key.split("-")[0] for key in node.dask) == ["add", "base", "power", "power"]
    assert node.compute() == run(node) == (node + 0).compute() == 16


@pytest.mark.parametrize("leaves", [1, 8, 9, 200])
def test_reduction_keeps_the_order(leaves):
    nodes = [task(str, number, name="leaf") for number in range(leaves)]
    assert run(tree_reduce(",".join, nodes, name="join")) == ",".join(map(str, range(leaves)))


def test_reduction_holds_few_values_at_once():
    alive, most, lock = weakref.WeakValueDictionary(), [0], threading.Lock()

    def leaf(number, _):
        with lock:
            alive[number] = value = np.ones(3)
            most[0] = max(most[0], len(alive))
        return value

    shared = task(int, name="shared")
    nodes = [task(leaf, piece, shared, name="leaf") for piece in place(range(1000), None)]
    assert run(tree_reduce(sum, nodes, name="add")).tolist() == [1000] * 3
    assert most[0] < 200


def test_a_task_of_higher_priority_starts_first():
    started, root = [], task(int, name="root")
    nodes = [
        task(lambda _, n=n: started.append(n), root, name="next", priority=int(n == 5))
        for n in range(9)
    ]
    with dask.config.set(num_workers=1):
        run(task(list, nodes, name="all"))
    assert started[0] == 5


def test_blas_has_one_thread_only_during_a_run():
    def threads():
        return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

    run(task(int, name="load"))
    with threadpool_limits(2, user_api="blas"):
        before = threads()
        nested = task(lambda: run(task(threads, name="inner")) | threads(), name="outer")
        assert run(nested) == {1}
        assert threads() == before


def test_progress_only_when_asked(capsys):
    node = task(abs, constant(-1, "one"), name="abs")
    run(node)
    assert capsys.readouterr().err == ""
    run(node, progress=True)
    assert "2/2 tasks" in capsys.readouterr().err


def test_errors_arrive_unchanged():
    def fail():
        raise DataError("bad column")

    with pytest.raises(DataError, match=r"^bad column$"):
        run(task(fail, name="fail"))
    with pytest.raises(OptionError, match=r"distributed\.Client"):
        run(task(int, name="zero"), client="threads")
