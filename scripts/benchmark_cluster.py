"""The default fit on a real Dask cluster, started on loopback: the tables of docs/performance.md.

python scripts/benchmark_cluster.py [agreement] [speed] [overhead] [--size 1e7]

Ends with an error if a cluster's fit differs from the local one. Keep the machine quiet.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from benchmark_scale import history_of, simulated
from dask.utils import key_split
from distributed import Client, get_task_stream
from shared import scenarios
from tables import print_table

import polarhazard as ph
from polarhazard.execution import run, task, tree_reduce
from polarhazard.execution.allocator import MALLOC_ENVIRONMENT
from polarhazard.sieves import Problem

ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
TOLERANCE = 1e-6


class Cluster:
    """A ``dask scheduler`` process, its ``dask worker`` processes, and a client."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "scheduler.json")
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        self.client = stack.enter_context(Client(scheduler_file=str(file), timeout=60))
        self.workers: list[subprocess.Popen] = []

    def add_worker(self) -> None:
        """With no nanny, so that a killed worker stays dead."""
        options = "--nthreads", "1", "--no-nanny"
        self.workers.append(self._start("worker", self.client.scheduler.address, *options))

    def scheduler_seconds(self) -> float:
        return sum(psutil.Process(self.scheduler.pid).cpu_times()[:2])

    def has_finished(self, name: str) -> bool:
        """Whether a worker holds the result of a task of this name."""
        return any(key_split(k) == name for keys in self.client.has_what().values() for k in keys)

    def _start(self, *arguments: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        settings = os.environ | ONE_THREAD | MALLOC_ENVIRONMENT
        process = subprocess.Popen(command, env=settings, stderr=subprocess.DEVNULL)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@contextmanager
def cluster_of(workers: int) -> Iterator[Cluster]:
    with ExitStack() as stack:
        cluster = Cluster(stack)
        for _ in range(workers):
            cluster.add_worker()
        cluster.client.wait_for_workers(workers, timeout=60)
        yield cluster


def fit(name: str, path: Path, client: Client | None) -> ph.Model:
    return ph.fit(history_of(name, path, id="id", client=client), progress=False)


def agreement(name: str, path: Path) -> None:
    points = scenarios.SCENARIOS[name].test_points()

    def hazards(client: Client | None) -> np.ndarray:
        return fit(name, path, client).hazard(points, "time", extrapolate=True)["hazard"].to_numpy()

    def row(title: str, workers: int, after: str, change: Callable[[Cluster], None]) -> list:
        with cluster_of(workers) as cluster, get_task_stream(cluster.client) as stream:

            def interfere() -> None:
                while not cluster.has_finished(after):
                    time.sleep(0.02)
                change(cluster)

            threading.Thread(target=interfere, daemon=True).start()
            difference = float(np.abs(hazards(cluster.client) / local - 1).max())
            left = len(cluster.client.nthreads())
        if not difference < TOLERANCE:
            sys.exit(f"{title}: the fit differs from the local one by {difference:.1e}.")
        used = len({record["worker"] for record in stream.data})
        repeated = len(stream.data) - len({record["key"] for record in stream.data})
        return [title, used, left, repeated, difference]

    local = hazards(None)
    runs = [
        ("Two workers", 2, "pilot", lambda cluster: None),
        ("One of two is killed in the last pass", 2, "moments", lambda c: c.workers[0].kill()),
        ("A second joins after the pilot fit", 1, "pilot", Cluster.add_worker),
    ]
    header = ["Run", "Workers used", "Workers at the end", "Tasks run again", "Largest difference"]
    print_table(f"{name}: against local threads", header, (row(*each) for each in runs))


def speed(name: str, path: Path) -> None:
    def timed_fit(cluster: Cluster) -> tuple[float, float, float, list[dict]]:
        sent, scheduling = loopback_bytes(), cluster.scheduler_seconds()
        with get_task_stream(cluster.client) as stream:
            began = time.perf_counter()
            fit(name, path, cluster.client)
            seconds = time.perf_counter() - began
        scheduling, sent = cluster.scheduler_seconds() - scheduling, loopback_bytes() - sent
        return seconds, scheduling, sent / 1e6, stream.data

    def run_on(workers: int) -> list[tuple[float, float, float, list[dict]]]:
        with cluster_of(workers) as cluster:
            # A small fit pays for the workers' imports. The first large one grows their memory.
            fit(name, simulated(name, 10_000, path.parent), cluster.client)
            return [timed_fit(cluster), timed_fit(cluster)]

    # Taking turns spreads any drift in the machine's speed over both.
    rows, runs = [], [(run_on(1), run_on(2)) for _ in range(9)]
    for (at, which), workers in product(enumerate(["First", "Second"]), (1, 2)):
        own = sorted((run[workers - 1][at] for run in runs), key=lambda timed: timed[0])
        seconds, *costs, tasks = own[len(own) // 2]
        gain = rows[-1][2] / seconds if workers == 2 else ""
        span, busy = f"{own[0][0]:.1f} to {own[-1][0]:.1f}", sum(map(compute_seconds, tasks))
        rows.append([which, workers, seconds, span, gain, busy, len(tasks), *costs])
    header = ["Fit", "Workers", "Seconds", "Range", "Times as fast", "Seconds in tasks", "Tasks"]
    print_table(f"{name}: median of nine", [*header, "Scheduler CPU s", "MB sent"], rows)

    steps = defaultdict(list)
    for record in sorted(tasks, key=lambda record: record["startstops"][-1]["start"]):
        steps[key_split(record["key"])].append(compute_seconds(record))
    slow = ([step, len(each), sum(each)] for step, each in steps.items() if sum(each) > 0.1)
    print_table(f"{name}: the tasks of two workers", ["Task", "Count", "Seconds"], slow)


def loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def compute_seconds(record: dict) -> float:
    return sum(s["stop"] - s["start"] for s in record["startstops"] if s["action"] == "compute")


def overhead(name: str, path: Path) -> None:
    """What a task of its own would add to the solve of each sieve."""

    def per_task(client: Client | None) -> float:
        idle = tree_reduce(len, [task(int, name="idle") for _ in range(2000)], name="count")
        began = time.perf_counter()
        run(idle, client=client, progress=False)
        return 1000 * (time.perf_counter() - began) / len(idle.dask)

    def per_solve(sieves: ph.PiecewisePolynomial | None) -> list:
        solve, seconds = Problem.solve, []

        def timed_solve(*args: object) -> object:
            began = time.thread_time()
            solution = solve(*args)
            seconds.append(time.thread_time() - began)
            return solution

        history = history_of(name, simulated(name, 20_000, path.parent))
        with mock.patch.object(Problem, "solve", timed_solve):
            ph.fit(history, dictionary=[ph.Tensor(sieves), ph.SingleIndex(sieves)], progress=False)
        return [len(seconds), 1000 * float(np.median(seconds)), 1000 * float(np.mean(seconds))]

    with cluster_of(2) as cluster:
        per_task(cluster.client)
        rows = [["Local threads", per_task(None)], ["Two workers", per_task(cluster.client)]]
    print_table("A task that does nothing", ["Scheduler", "Milliseconds"], rows)
    kinds = {"Default splines": None, "Linear pieces": ph.PiecewisePolynomial(degree=1)}
    header = ["Sieves", "Solves in a fit", "Median ms", "Mean ms"]
    print_table(f"{name}: one solve", header, ([k, *per_solve(v)] for k, v in kinds.items()))


def main() -> None:
    tables = {table.__name__: table for table in (agreement, speed, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(tables)}")
    parser.add_argument("--size", type=float, default=1e7)
    parser.add_argument("--scenario", default="single_index")
    parser.add_argument("--folder", type=Path, help="keep the tables here, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = simulated(options.scenario, int(options.size), options.folder or Path(scratch))
        for name in options.tables or tables:
            tables[name](options.scenario, path)


if __name__ == "__main__":
    main()
