"""The speed tables of docs/benchmarks.md. Peers are timed in the same run; keep the machine quiet.

python scripts/benchmark_speed.py [table ...]
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from benchmark_accuracy import PAPER, error, fit, history_of
from peers import LightGBMHazard, coxph_seconds
from shared import DATA, scenarios
from tables import print_chosen, print_table, with_summary

import polarhazard as ph

MILLION = 1_000_000
TIMES = np.linspace(0.1, 1, 10)


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """The call's result, and the median of its wall-clock seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def fitting() -> None:
    paper_rows = []

    def beside(peer_seconds: float, table: pl.DataFrame, points: pl.DataFrame, **options) -> list:
        model, seconds = timed(partial(fit, table, **options), 3)
        return [error(model, points), seconds, peer_seconds / seconds]

    def rows() -> Iterator[list]:
        for name, scenario in scenarios.SCENARIOS.items():
            table, points = scenario.sample(MILLION, 0), scenario.test_points()
            peer, peer_seconds = timed(partial(LightGBMHazard.fit, table))
            theirs = [name, error(peer, points), peer_seconds]
            if name in ("single_index", "cox"):
                paper_rows.append([*theirs, *beside(peer_seconds, table, points, dictionary=PAPER)])
            yield [*theirs, *beside(peer_seconds, table, points)]

    header = ["Scenario", "LightGBM error", "LightGBM s", "Error", "Seconds", "Times as fast"]
    print_table("The default fit", header, with_summary(rows(), 1))
    print_table("Tensor and SingleIndex alone", header, paper_rows)


def against_coxph() -> None:
    table = scenarios.SCENARIOS["cox"].sample(MILLION, 0)
    theirs, ours = coxph_seconds(table), timed(partial(fit, table), 3)[1]
    print_table(
        "R's coxph", ["coxph s", "Default fit s", "Times as fast"], [[theirs, ours, theirs / ours]]
    )


def predicting() -> None:
    def rows() -> Iterator[list]:
        for name in ("single_index", "cox", "nonlinear"):
            table = scenarios.SCENARIOS[name].sample(MILLION, 0)
            peer, model = LightGBMHazard.fit(table), fit(table)
            theirs = timed(partial(peer.survival, table, TIMES))[1]
            ours = timed(partial(model.survival, table, TIMES), 3)[1]
            yield [name, theirs, ours, theirs / ours]

    header = ["Scenario", "LightGBM s", "Seconds", "Times as fast"]
    print_table("Survival of a million individuals at 10 times", header, rows())


def small_tables() -> None:
    rotterdam = pl.read_csv(DATA / "bench" / "rotterdam.csv")
    cox = scenarios.SCENARIOS["cox"]
    cases = {
        "cox, n = 2,000, Tensor and SingleIndex": partial(
            fit, cox.sample(2_000, 0), dictionary=PAPER
        ),
        "cox, n = 2,000": partial(fit, cox.sample(2_000, 0)),
        "rotterdam": partial(fit, rotterdam),
        "cox, n = 20,000": partial(fit, cox.sample(20_000, 0)),
    }

    def rows() -> Iterator[list]:
        for name, call in cases.items():
            model, seconds = timed(call, 3)
            with_intervals = timed(partial(call, intervals=True), 3)[1]
            one_row = timed(partial(model.survival, call.args[0].head(1), TIMES), 51)[1]
            yield [name, seconds, with_intervals / seconds, 1000 * one_row]

    header = ["Table", "Fit s", "With intervals, times as long", "One row's survival, ms"]
    print_table("Small tables", header, rows())


def scoring() -> None:
    def rows() -> Iterator[list]:
        for name in ("single_index", "cox", "nonlinear"):
            table = scenarios.SCENARIOS[name].sample(MILLION, 0)
            history = history_of(table)
            model, seconds = timed(partial(ph.fit, history, progress=False), 3)
            scores = (ph.metrics.concordance, ph.metrics.integrated_brier_score)
            yield [
                name,
                seconds,
                *(timed(partial(score, model, history), 3)[1] for score in scores),
            ]

    header = ["Scenario", "Fit s", "Concordance s", "Integrated Brier score s"]
    print_table("Scoring a million individuals", header, rows())


if __name__ == "__main__":
    print_chosen(fitting, against_coxph, predicting, small_tables, scoring)
