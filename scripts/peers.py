"""The estimators that the benchmarks time and score beside polarhazard.

Both take right-censored data: a frame of ``time``, ``event`` (0 or 1) and the covariates.
"""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import lightgbm
import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polarhazard.arrays import Floats, Integers

INTERVALS = 20
# Category labels by covariate, or None for a numeric one.
Levels = dict[str, list[str] | None]


@dataclass(frozen=True)
class LightGBMHazard:
    """Boosted Poisson regression on follow-up cut at quantiles of the event times."""

    booster: lightgbm.Booster
    levels: Levels
    edges: Floats
    mean_rate: float

    @classmethod
    def fit(cls, data: pl.DataFrame, *, seed: int = 0) -> Self:
        """Cut the follow-up and boost, stopping early on a fifth of the individuals."""
        levels = _levels(data.drop("time", "event"))
        x = _features(data, levels)
        time, event = data["time"].to_numpy(), data["event"].to_numpy().astype(bool)
        inner = np.quantile(time[event], np.arange(1, INTERVALS) / INTERVALS)
        edges = np.unique(np.r_[0.0, inner, time.max()])
        mean_rate = float(event.sum() / time.sum())
        categories = [j for j, labels in enumerate(levels.values()) if labels is not None]

        def cut(people: Integers, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            last = _interval(edges, time[people])
            ends = np.cumsum(last + 1) - 1
            interval = np.arange(ends[-1] + 1) - np.repeat(ends - last, last + 1)
            rows = np.repeat(x[people], last + 1, axis=0)
            rows[:, -1] = interval
            exposure, label = np.diff(edges)[interval], np.zeros(len(rows), np.float32)
            # The floor gives an event at time 0 a finite offset.
            exposure[ends] = np.maximum(time[people] - edges[last], 1e-9 * edges[-1])
            label[ends] = event[people]
            return lightgbm.Dataset(
                rows,
                label,
                init_score=np.log(exposure * mean_rate),
                categorical_feature=categories,
                reference=reference,
            )

        held_out = np.random.default_rng(seed).permutation(len(time)) % 5 == 0
        training = cut(np.flatnonzero(~held_out))
        booster = lightgbm.train(
            {
                "objective": "poisson",
                "learning_rate": 0.1,
                "num_leaves": 31 if len(time) >= 50_000 else 8,
                "min_data_in_leaf": 200,
                "poisson_max_delta_step": 0.1,
                "seed": seed,
                "verbose": -1,
            },
            training,
            num_boost_round=1000,
            valid_sets=[cut(np.flatnonzero(held_out), training)],
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )
        return cls(booster, levels, edges, mean_rate)

    def hazard(self, points: pl.DataFrame) -> Floats:
        """The hazard of each row at its own ``time``."""
        interval = _interval(self.edges, points["time"].to_numpy())
        return self._rate(_features(points, self.levels), interval)

    def survival(self, new: pl.DataFrame, times: ArrayLike) -> Floats:
        """Survival, of shape (rows, times). The last interval's hazard goes on for ever."""
        x, times = _features(new, self.levels), np.asarray(times, dtype=float)
        widths = np.r_[np.diff(self.edges)[:-1], np.inf]
        spent = np.clip(times - self.edges[:-1, None], 0, widths[:, None])
        reached = int(_interval(self.edges, times).max()) + 1
        rates = np.column_stack([self._rate(x, interval) for interval in range(reached)])
        return np.exp(-rates @ spent[:reached])

    def _rate(self, x: Floats, interval: Integers | int) -> Floats:
        x[:, -1] = interval
        return self.mean_rate * np.asarray(self.booster.predict(x))


def _interval(edges: Floats, time: Floats) -> Integers:
    return np.searchsorted(edges[1:-1], time)


def _levels(covariates: pl.DataFrame) -> Levels:
    return {
        column.name: None
        if column.dtype.is_numeric()
        else column.cast(pl.String).drop_nulls().unique().sort().to_list()
        for column in covariates
    }


def _features(data: pl.DataFrame, levels: Levels) -> Floats:
    """The covariates, with NaN where missing or unseen, and a last column for the interval."""
    x = np.empty((data.height, len(levels) + 1), np.float32)
    for j, (name, labels) in enumerate(levels.items()):
        column = data[name]
        if labels is not None:
            column = column.cast(pl.String).cast(pl.Enum(labels), strict=False).to_physical()
        x[:, j] = column.to_numpy()
    return x


COXPH = """
library(survival)
arguments <- commandArgs(trailingOnly = TRUE)
size <- as.integer(arguments[2:3])
data <- as.data.frame(matrix(readBin(arguments[1], "double", prod(size)), size[1], size[2]))
cat(system.time(coxph(Surv(V1, V2) ~ ., data))[["elapsed"]])
"""


def coxph_seconds(data: pl.DataFrame) -> float:
    """Seconds in R's ``coxph`` on numeric covariates, without starting R or reading the data."""
    if shutil.which("Rscript") is None:
        sys.exit("Timing coxph needs Rscript on the PATH, and R's survival package.")
    table = data.select("time", "event", pl.exclude("time", "event")).cast(pl.Float64)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "columns.bin")
        table.to_numpy().T.tofile(path)
        command = ["Rscript", "-e", COXPH, str(path), *map(str, table.shape)]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
