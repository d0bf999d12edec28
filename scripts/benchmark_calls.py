"""The time of every public call: the last tables of docs/performance.md. Keep the machine quiet.

python scripts/benchmark_calls.py [table ...]

Left out, to end in minutes: at 1e7 rows, 100 covariates, 10 covariates for all but histories, and
the calls in SLOW. Recurrent and multi-state histories stop at 1e6 rows.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import polars as pl
from benchmark_scale import in_new_process, peak_mebibytes
from tables import print_chosen, print_table

import polarhazard as ph

Calls = dict[str, Callable[[], Any]]

# (rows, covariates)
SIZES = [(n, d) for n in (10**3, 10**5) for d in (2, 10, 100)] + [(10**7, 2)]
SLOW = {"restricted_mean", "median", "survival_along", "risk", "martingale_residuals", "importance"}
TIMES = np.linspace(0.1, 0.9, 5)
OUTCOME = {"stop": "stop", "event": "event"}
STATES = {"id": "id", "start": "start", "state": "state", "censored": [None]}


def seconds(call: Callable[[], Any]) -> float:
    """The best of up to five runs, as many as begin within a fifth of a second."""
    runs: list[float] = []
    while len(runs) < 5 and sum(runs) < 0.2:
        began = time.perf_counter()
        call()
        runs.append(time.perf_counter() - began)
    return min(runs)


def intensity(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    return (0.5 + t) * np.exp(x[:, 0] - x[:, 1])


def simulated(n: int, d: int, rates: Any = intensity, **options: Any) -> pl.DataFrame:
    return ph.simulate(rates, n, bound=4.1, covariates=d, **options)


def history_of(data: Any, d: int, **roles: Any) -> ph.EventHistory:
    return ph.EventHistory(data, covariates=[f"x{j}" for j in range(d)], **OUTCOME, **roles)


fit = partial(ph.fit, progress=False)


@cache
def survival(n: int, d: int) -> tuple[pl.DataFrame, ph.EventHistory]:
    table = simulated(n, d)
    return table, history_of(table, d)


@cache
def fitted(n: int, d: int) -> ph.Model:
    return fit(survival(n, d)[1])


def print_calls(title: str, calls_at: Callable[[int, int], Calls], sizes: list = SIZES) -> None:
    columns = [
        {
            name: "" if n == 10**7 and name in SLOW else milliseconds(seconds(call))
            for name, call in calls_at(n, d).items()
        }
        for n, d in sizes
    ]
    header = [f"1e{round(np.log10(n))} × {d}" for n, d in sizes]
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table(f"{title}, in ms", ["Rows × covariates", *header], rows)


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{int(seconds < 0.01)}f}"


def inputs() -> None:
    def calls_at(n: int, d: int) -> Calls:
        table, path = simulated(n, d), Path(folder, f"{n}-{d}.parquet")
        shuffled = path.with_suffix(".shuffled")
        table.write_parquet(path, compression="lz4")
        table.sample(fraction=1, shuffle=True, seed=0).write_parquet(shuffled, compression="lz4")
        sources = {
            "Polars": table,
            "pandas": table.to_pandas(),
            "Arrow": table.to_arrow(),
            "Parquet": path,
            "Filtered scan": pl.scan_parquet(path).filter(pl.col("x0") > 0.01),
            "Dask": dd.read_parquet(path, split_row_groups=2),
        }
        with_ids = {
            "Polars, sorted ids": table,
            "Polars, text ids": table.with_columns(id=pl.format("p{}", "id")),
            "Parquet, sorted ids": path,
            "Parquet, shuffled ids": shuffled,
        }
        calls = {name: partial(history_of, data, d) for name, data in sources.items()}
        return calls | {k: partial(history_of, data, d, id="id") for k, data in with_ids.items()}

    with tempfile.TemporaryDirectory() as folder:
        print_calls("EventHistory", calls_at, [*SIZES, (10**7, 10)])


def fits() -> None:
    def calls_at(n: int, d: int) -> Calls:
        history = survival(n, d)[1]
        families = ph.Tensor, ph.SingleIndex, ph.TwoIndex, ph.Cox, ph.Aalen, ph.LogAdditive
        return {
            "fit": partial(fit, history),
            **{
                f"fit, {family.__name__} alone": partial(fit, history, dictionary=[family()])
                for family in (*families, ph.Rules, ph.Boosting)
            },
            "Cox().fit": partial(ph.Cox().fit, history),
            "Aalen().fit": partial(ph.Aalen().fit, history),
            "erm, two covariates": partial(
                ph.erm, history_of(survival(n, d)[0], 2), ph.Spline((3, 2, 2), 2)
            ),
        }

    print_calls("Fits", calls_at)


def questions() -> None:
    def calls_at(n: int, d: int) -> Calls:
        table, model = survival(n, d)[0], fitted(n, d)
        curves = "hazard", "cumulative_hazard", "survival", "restricted_mean", "average"
        return {name: partial(getattr(model, name), table, TIMES) for name in curves} | {
            "survival, own times": partial(model.survival, table, "stop"),
            "survival, lazy": lambda: model.survival(table.lazy(), TIMES).collect(),
            "survival_expr": lambda: table.select(model.survival_expr(0.5)),
            "survival_along": partial(model.survival_along, table, TIMES, id="id"),
            "median": partial(model.median, table),
            "contrast": partial(model.contrast, table, TIMES, covariate="x0", value=1, reference=0),
            "partial_effect, 3 values": partial(
                model.partial_effect, table, TIMES, covariate="x0", values=[0, 0.5, 1]
            ),
            "write_predictions": lambda: model.write_predictions(
                table, TIMES, tempfile.mkdtemp(dir=folder), progress=False
            ),
            "save": partial(model.save, Path(folder, "model")),
            "load": partial(ph.load, Path(folder, "model")),
        }

    with tempfile.TemporaryDirectory() as folder:
        print_calls("Questions at five times, and storage", calls_at)


def scores() -> None:
    def calls_at(n: int, d: int) -> Calls:
        history, model, metrics = survival(n, d)[1], fitted(n, d), ph.metrics
        plain = "risk", "log_likelihood", "martingale_residuals", "calibration", "concordance"
        at_times = "brier_score", "integrated_brier_score", "auc"
        marginal = "kaplan_meier", "nelson_aalen", "aalen_johansen"
        return (
            {name: partial(getattr(metrics, name), model, history) for name in plain}
            | {name: partial(getattr(metrics, name), model, history, TIMES) for name in at_times}
            | {name: partial(getattr(metrics, name), history, TIMES) for name in marginal}
            | {"importance": partial(metrics.importance, model, history)}
        )

    print_calls("Scores", calls_at)


def kinds() -> None:
    def calls_at(n: int, d: int) -> Calls:
        # Half as many individuals give about n rows.
        recurrent = simulated(n // 2, d, recurrent=True)
        rates = {("well", "ill"): intensity, ("well", "dead"): 0.3, ("ill", "dead"): intensity}
        states = simulated(2 * n // 3, d, rates)
        history = history_of(states, d, **STATES)
        model = fit(history)
        return {
            "Recurrent: history and fit": lambda: fit(
                history_of(recurrent, d, id="id", start="start")
            ),
            "Illness-death: history": partial(history_of, states, d, **STATES),
            "Illness-death: fit": partial(fit, history),
            "state_probabilities": partial(model.state_probabilities, states[: n // 10], TIMES),
            "time_in_state": partial(model.time_in_state, states[: n // 10], TIMES),
        }

    title = "Other histories; states are predicted for a tenth of the rows"
    print_calls(title, calls_at, [*SIZES[:-1], (10**6, 2)])


def extreme(axis: str, size: int) -> list:
    """Seconds for the history, the fit and 1,000 rows' curves, and the process's peak MiB."""
    n, d, roles, ask = 20_000, 2, {}, "survival"
    if axis == "covariates":
        table, d = simulated(n, size), size
    elif axis == "levels":
        labels = np.random.default_rng(0).integers(size, size=n).astype(str)
        table, d = simulated(n, d).with_columns(x2="level " + pl.Series(labels)), 3
    else:
        ring = {(state, (state + 1) % size): intensity for state in range(size)}
        table = simulated(n, d, ring, initial=lambda rng, x: rng.integers(size, size=len(x)))
        roles, ask = STATES, "state_probabilities"
    moments = [time.perf_counter()]
    history = history_of(table, d, **roles)
    moments.append(time.perf_counter())
    model = fit(history)
    moments.append(time.perf_counter())
    getattr(model, ask)(table.head(1000), TIMES, initial=0 if roles else None)
    moments.append(time.perf_counter())
    return [f"{size:,} {axis}", *np.diff(moments), peak_mebibytes()]


def extremes() -> None:
    def rows() -> Iterator[list]:
        for axis, usual in {"covariates": 100, "levels": 500, "states": 5}.items():
            yield from (in_new_process(extreme, axis, size) for size in (usual, 10 * usual))

    header = ["20,000 individuals with", "History s", "Fit s", "1,000 rows' curves s", "Peak MiB"]
    print_table("Ten times the usual size", header, rows())


def importing() -> None:
    def start(module: str) -> list:
        command = [sys.executable, "-c", f"import {module}"]
        return [module, min(seconds(partial(subprocess.check_call, command)) for _ in range(3))]

    modules = "polarhazard", "polars, numpy, dask.threaded, dask.delayed"
    print_table("Starting Python and importing", ["Modules", "Seconds"], map(start, modules))


if __name__ == "__main__":
    print_chosen(importing, extremes, inputs, fits, questions, scores, kinds)
