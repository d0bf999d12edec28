"""The default fit from Parquet as the table grows: the first table of docs/performance.md.

python scripts/benchmark_scale.py [--sizes 1e6 1e7 1e8] [--scenarios single_index cox]

100 million rows take 6 GB of disk for single_index and 10 GB for cox. Keep the machine quiet.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from shared import scenarios
from tables import print_table

import polarhazard as ph


def simulated(name: str, size: int, folder: Path) -> Path:
    """The Parquet parts of a scenario, written unless the folder already has them."""
    path, scenario = folder / f"{name}-{size}", scenarios.SCENARIOS[name]
    if not path.exists():
        ph.simulate(
            scenario.intensity,
            size,
            bound=scenario.bound,
            covariates=scenario.d,
            censoring=lambda rng, x: 2 * (1 - rng.random(len(x))),
            path=path,
        )
    return path


def history_of(name: str, data: Any, **options: Any) -> ph.EventHistory:
    covariates = [f"x{j}" for j in range(scenarios.SCENARIOS[name].d)]
    return ph.EventHistory(data, stop="stop", event="event", covariates=covariates, **options)


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """The function's result. The process is spawned: a forked one would hang in Polars."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def peak_mebibytes() -> int:
    """The most memory that this process has held, on Linux. getrusage counts its parent's too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def measure(name: str, path: Path, id: str | None) -> tuple[float, float, int, float]:
    """Wall-clock and CPU seconds, peak MiB, and the relative squared error times a million."""
    wall, cpu = time.perf_counter(), time.process_time()
    model = ph.fit(history_of(name, path, id=id), progress=False)
    cost = time.perf_counter() - wall, time.process_time() - cpu, peak_mebibytes()
    points = scenarios.SCENARIOS[name].test_points()
    estimate = model.hazard(points, "time", extrapolate=True)["hazard"].to_numpy()
    return *cost, 1e6 * scenarios.relative_risk(points, estimate)


def rows(names: list[str], sizes: list[int], folder: Path) -> Iterator[list]:
    for name in names:
        paths = [in_new_process(simulated, name, size, folder) for size in sizes]
        for id in (None, "id"):
            before = None
            for size, path in zip(sizes, paths, strict=True):
                wall, *others = in_new_process(measure, name, path, id)
                growth = wall / before if before else ""
                yield [name, "sorted" if id else "none", f"{size:,}", wall, growth, *others]
                before = wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=float, default=[1e6, 1e7, 1e8])
    parser.add_argument("--scenarios", nargs="+", default=["single_index", "cox"])
    parser.add_argument("--folder", type=Path, help="keep the tables here, for the next run")
    options = parser.parse_args()
    header = ["Scenario", "Id", "Individuals", "Seconds", "Times the row above", "CPU s"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            "The default fit from Parquet",
            [*header, "Peak MiB", "Error × 10⁶"],
            rows(options.scenarios, list(map(int, options.sizes)), options.folder or Path(scratch)),
        )


if __name__ == "__main__":
    main()
