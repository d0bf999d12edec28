"""Why SurvivalBoost leads on two real tables: the last tables of "Real data" in docs/benchmarks.md.

pip install hazardous
python scripts/benchmark_censoring.py [rescored] [replicas]

Each table takes about ten minutes, nearly all of it in SurvivalBoost.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import polars as pl
from benchmark_accuracy import bench, default_survival, fit, out_of_fold, survival_of
from hazardous import SurvivalBoost
from shared import brier
from tables import print_chosen, print_table

TABLES = ("telco_churn", "support2")
# No row weighs more than 20, where hardly anyone like it is still followed.
LEAST_FOLLOWED = 0.05


def boosted_survival(training: pl.DataFrame, new: pl.DataFrame, times: np.ndarray) -> np.ndarray:
    covariates = pl.concat([training, new]).drop("time", "event", "fold")
    x = covariates.to_dummies(pl.selectors.string(), drop_first=True).to_numpy().astype(float)
    y = pd.DataFrame({"event": training["event"], "duration": training["time"]})
    model = SurvivalBoost(show_progressbar=False, random_state=0).fit(x[: len(y)], y)
    return model.predict_survival_function(x[len(y) :], times)


ESTIMATORS = {"SurvivalBoost": boosted_survival, "Default": default_survival}


def reversed_events(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(event=1 - pl.col("event"))


def rescored() -> None:
    """The same predictions under the benchmark's weights, and under each row's own."""

    def rows() -> Iterator[list]:
        for name in TABLES:
            table = bench(name)
            time, event = table["time"].to_numpy(), table["event"].to_numpy() > 0
            grid, steps = brier.grid_for(time), np.arange(time.max() + 1.0)
            # Both tables are in whole days or months.
            followed = out_of_fold(reversed_events(table), steps, default_survival)
            followed = np.maximum(followed, LEAST_FOLLOWED)
            to_event = followed[np.arange(len(time)), time.astype(int) - 1, None]
            is_alive = time[:, None] > grid
            weights = np.where(
                is_alive, 1 / followed[:, grid.astype(int)], event[:, None] / to_event
            )
            is_early = grid < time[~event].min()
            for label, predict in ESTIMATORS.items():
                survival = out_of_fold(table, grid, predict)
                errors = (survival - is_alive) ** 2
                scores = brier.integrated_brier(time, event, survival), np.mean(weights * errors)
                early = f"{errors[:, is_early].mean():.4f}" if is_early.any() else ""
                yield [name, label, *(f"{score:.4f}" for score in scores), early]

    header = ["Overall weights", "Weights given the covariates", "Before anyone is censored"]
    print_table("Brier scores", ["Table", "Estimator", *header], rows())


def replicas() -> None:
    """Each table's covariates, with times of event and of censoring drawn from fits to it."""

    def rows() -> Iterator[list]:
        for name in TABLES:
            table, rng = bench(name), np.random.default_rng(0)
            truth, steps = fit(table), np.arange(1.0, table["time"].max() + 1)
            ends, leaves = (
                1 + (survival_of(model, table, steps) > rng.random((table.height, 1))).sum(axis=1)
                for model in (truth, fit(reversed_events(table)))
            )
            time = np.minimum(np.minimum(ends, leaves), steps[-1])
            event, grid = ends == time, brier.grid_for(time)
            replica = table.with_columns(time=time, event=event.astype(int))
            curves = {"The true curves": survival_of(truth, table, grid)}
            curves |= {label: out_of_fold(replica, grid, f) for label, f in ESTIMATORS.items()}
            for label, survival in curves.items():
                scores = (
                    brier.integrated_brier(time, event, survival),
                    np.mean((survival - (ends[:, None] > grid)) ** 2),
                )
                yield [name, label, *(f"{score:.4f}" for score in scores)]

    header = ["Replica of", "Estimator", "Overall weights", "With nobody censored"]
    print_table("Brier scores where the truth is known", header, rows())


if __name__ == "__main__":
    print_chosen(rescored, replicas)
