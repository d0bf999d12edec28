"""Right-censored samples with known intensities and the awkward traits of real tables.

Choose defaults on ``TUNING`` only. ``HELD_OUT`` is for checking them afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, ndtr
from scipy.stats import norm

from polarhazard.arrays import Floats
from polarhazard.simulation import simulate
from polarhazard.simulation.inputs import Covariates, covariate_matrix


@dataclass(frozen=True)
class Scenario:
    """Half of the individuals are censored at a uniform time, and the rest at the horizon."""

    intensity: Callable[[Floats, Floats], Floats]
    bound: float | Callable[[Floats], Floats]
    covariates: Covariates
    horizon: float
    n: int
    whole_times: bool = False

    def sample(self, n: int | None = None, seed: int = 0) -> pl.DataFrame:
        """``time``, ``event`` (0 or 1) and the covariates, of ``self.n`` individuals by default."""
        people = self._exact(n or self.n, seed)
        return people.with_columns(pl.col("time").ceil()) if self.whole_times else people

    def test_points(self, n: int = 40_000, seed: int = 999) -> pl.DataFrame:
        """The covariates, ``time`` and ``truth``, at points drawn from the at-risk measure."""
        people = self._exact(n, seed)
        time = np.random.default_rng(seed).uniform(0, self.horizon, n)
        at_risk = time < people["time"].to_numpy()
        x, time = people.filter(at_risk).drop("time", "event"), time[at_risk]
        return x.with_columns(time=time, truth=self.intensity(time, covariate_matrix(x, len(x))))

    def _exact(self, n: int, seed: int) -> pl.DataFrame:
        def censoring(rng: np.random.Generator, x: Floats) -> Floats:
            time = rng.uniform(0, 2 * self.horizon, len(x))
            return np.ceil(time) if self.whole_times else time

        table = simulate(
            self.intensity,
            n,
            bound=self.bound,
            covariates=self.covariates,
            horizon=self.horizon,
            censoring=censoring,
            seed=seed,
        )
        rest = pl.exclude("id", "start", "stop", "event")
        return table.select(pl.col("stop").alias("time"), pl.col("event").cast(pl.Int8), rest)


def gaussian(d: int, correlation: float = 0.0):
    """A sampler of standard normals with correlation ``correlation ** |i - j|``."""
    lag = np.abs(np.arange(d)[:, None] - np.arange(d))
    root = np.linalg.cholesky(correlation**lag)
    return lambda rng, n: rng.standard_normal((n, d)) @ root.T


def bump(t, centre, width):
    return np.exp(-0.5 * ((t - centre) / width) ** 2)


def laboratory_values(rng, n):
    return np.exp(gaussian(6, 0.7)(rng, n) * [1, 0.5, 1.2, 0.8, 1, 0.3] + [0, 4, 2, 0, 1, 5])


def skewed_correlated(t, x):
    marker = x[:, 0] / (1 + x[:, 0])
    u_shape = 1 - bump(np.log(x[:, 1]), 4, 0.6)
    log = 2.2 * marker * np.exp(-t / 12) + 0.9 * u_shape - 0.6 * np.tanh(np.log(x[:, 3]))
    return 0.03 * np.exp(log)


def wild_values(rng, n):
    return np.column_stack([rng.standard_t(1.5, (n, 3)), rng.pareto(0.9, (n, 2))])


def heavy_tails(t, x):
    log = 0.6 * np.arctan(x[:, 0]) + 0.8 * np.tanh(np.abs(x[:, 1]) / 2) - 1 / (1 + x[:, 3])
    return (0.1 + 0.2 * np.exp(-t / 2)) * np.exp(log)


def rare_events(t, x):
    log = 0.6 * x[:, 0] + 0.5 * np.maximum(x[:, 2], 0) - 0.4 * x[:, 5]
    return 4e-4 * np.exp(0.08 * t + log)


def sparse_100(t, x):
    log = 0.7 * np.tanh(x[:, 7]) + 0.6 * np.cos(1.5 * x[:, 41]) - 0.5 * np.tanh(x[:, 88]) * (2 - t)
    return 0.3 * np.exp(log)


def dense_weak_100(t, x):
    return 0.15 * (1 + np.sqrt(t)) * np.exp(x @ (0.1 * np.sin(np.arange(100) ** 2)))


def small_trial(rng, n):
    return pl.DataFrame(
        {
            "treated": rng.integers(2, size=n),
            "age": rng.normal(62, 10, n).round(),
            "grade": rng.integers(1, 4, n),
            "weight": rng.normal(75, 12, n),
        }
    )


def hundred_individuals(t, x):
    log = -0.7 * x[:, 0] + 0.04 * (x[:, 1] - 62) + 0.3 * (x[:, 2] - 2)
    return 0.002 * (0.6 + t / 900) * np.exp(log)


def customers(rng, n):
    plans, regions = ["basic", "plus", "family", "student"], [f"r{k:02}" for k in range(30)]
    popularity = 1 / np.arange(1, 31)
    frame = pl.DataFrame(
        {
            "plan": rng.choice(plans, n, p=[0.5, 0.25, 0.15, 0.1]),
            "region": rng.choice(regions, n, p=popularity / popularity.sum()),
            "score": rng.normal(size=n),
            "usage": rng.gamma(2, size=n),
        },
        schema_overrides={"plan": pl.Enum(plans), "region": pl.Enum(regions)},
    )
    return frame.with_columns(
        pl.when(pl.Series(rng.random(n) > missing)).then(name)
        for name, missing in {"plan": 0.1, "score": 0.25, "usage": 0.1}.items()
    )


def categories_missing(t, x):
    plan = np.array([0, -0.5, -0.9, 0.4, 0.7])[np.nan_to_num(x[:, 0], nan=4).astype(int)]
    score = np.nan_to_num(-0.6 * np.tanh(x[:, 2]), nan=0.8)
    return 0.02 * (1 + np.exp(-t / 6)) * np.exp(plan + 0.4 * np.sin(x[:, 1] ** 2) + score)


def three_way(t, x):
    return (0.5 - 0.08 * t) * np.exp(1.3 * np.prod(np.tanh(1.5 * x[:, [0, 2, 5]]), axis=1))


def two_index(t, x):
    first, second = x[:, :4] @ [0.5, 0.5, -0.5, 0.5], x[:, 3:6] @ [0.6, -0.6, 0.5]
    return 0.1 + 1.2 * expit(3 * first) * bump(second, 0.4 * t - 0.5, 0.9)


def early_mortality(t, x):
    frail = expit(12 * (x[:, 0] - 0.7)) * (0.4 + x[:, 1])
    return 0.02 * frail * np.exp(-t / 25) + 5e-4 * np.exp(t / 1000 + 1.2 * (x[:, 2] - 0.5))


def contracts(rng, n):
    return np.column_stack([rng.random(n) < 0.6, rng.random((n, 4))])


def renewals(t, x):
    anniversary = sum(bump(t, 12 * year, 0.5) * 0.8**year for year in (1, 2, 3))
    rate = np.where(x[:, 0], 0.005 + 0.25 * anniversary, 0.015 + 0.03 * np.exp(-t / 8))
    return rate * np.exp(x[:, 1] - 0.5 * x[:, 2])


def whole_months(t, x):
    return (0.008 + 0.03 * np.exp(-t / 10)) * np.exp(1.4 * x[:, 0] * x[:, 1] - 0.8 * x[:, 2])


def pure_noise(t, x):
    return 0.1 + 0.25 * bump(t, 1.5, 1.0)


def log_median(x):
    return 1.2 + x[:, :4] @ [0.4, -0.3, 0.2, 0.2]


def accelerated(t, x):
    z = (np.log(t) - log_median(x)) / 0.8
    return norm.pdf(z) / (0.8 * t * ndtr(-z))


def deep_tree(t, x):
    def ask(j, threshold, yes, no):
        return np.where(x[:, j] > threshold, yes, no)

    left = ask(1, 0.3, ask(2, 0.6, 3, ask(5, 0.5, 1.5, 0.7)), 0.3)
    left = np.where((x[:, 1] <= 0.3) & (t <= 0.4), ask(3, 0.45, 2, 1), left)
    right = ask(6, 0.4, ask(1, 0.8, 2.2, 0.5), ask(7, 0.55, 1.6, 0.9))
    return ask(0, 0.5, left, ask(3, 0.7, ask(4, 0.2, np.where(t > 0.6, 2.5, 1.2), 0.4), right))


def onset(t, x):
    return (0.3 + 2 * expit(25 * (t - 0.2 - 0.6 * x[:, 0]))) * np.exp(0.8 * (x[:, 1] - x[:, 2]))


def crossing_arms(t, x):
    return np.where(x[:, 0], 0.05 + 0.6 * np.exp(-1.5 * t), 0.2) * np.exp(0.8 * x[:, 1] - x[:, 3])


def seasonal(t, x):
    return 0.04 * np.exp(x[:, 0] * np.cos(np.pi * t / 6) + 0.7 * np.sqrt(x[:, 1]) - x[:, 4])


def two_causes(t, x):
    early = 2 * np.exp(-2 * t) * expit(x[:, 0] + x[:, 1] - 1.5)
    return early + 0.4 * t * expit(x[:, 5] - 0.7 * x[:, 6] + 0.5 * x[:, 8]) + 0.02


def three_causes(t, x):
    surgery = 1.2 * np.exp(-3 * t) * expit(x[:, 0] - x[:, 3] - 1)
    relapse = 0.5 * bump(t, 1.5, 0.7) * expit(x[:, 1] + 0.5 * x[:, 4] + 0.5 * x[:, 7])
    return 0.01 + surgery + relapse + 0.12 * t * expit(1.5 * x[:, 9] - 0.5 * x[:, 2])


def cliff_on_slope(t, x):
    cliff = 0.9 * ((x[:, 2] > 0.82) | (x[:, 7] < 0.1))
    return 0.3 * np.exp(0.8 * x[:, 0] - 0.6 * x[:, 1] ** 2 + 0.2 * t + cliff)


def fading_offer(t, x):
    has_offer = (x[:, 0] == 1) | (x[:, 0] == 3)
    rate = np.where(has_offer, 0.01 + 0.12 * expit(2 * (t - 6)) * np.exp(-t / 12), 0.04)
    return rate * np.exp(-0.4 * np.tanh(np.nan_to_num(x[:, 3], nan=2) - 2))


def nearest_site(t, x):
    near = (np.hypot(x[:, 0] - a, x[:, 1] - b) for a, b in ((0.2, 0.7), (0.75, 0.3)))
    return (0.15 + 1.1 * bump(np.minimum(*near), 0, 0.18)) * np.exp(-0.1 * t - 0.5 * x[:, 2])


def long_tail(t, x):
    return 0.8 / (1 + 2 * t) * np.exp(0.6 * x[:, 0] - 0.3)


TUNING = {
    "skewed_correlated": Scenario(skewed_correlated, 1.3, laboratory_values, 10, 5_000),
    "rare_events": Scenario(
        rare_events, lambda x: rare_events(10, x), gaussian(8, 0.3), 10, 30_000
    ),
    "sparse_100": Scenario(sparse_100, 3, gaussian(100, 0.5), 3, 5_000),
    "categories_missing": Scenario(categories_missing, 0.3, customers, 36, 8_000),
    "three_way": Scenario(three_way, 1.9, gaussian(6), 3, 10_000),
    "early_mortality": Scenario(early_mortality, 0.032, 5, 1000, 8_000),
    "pure_noise": Scenario(pure_noise, 0.35, gaussian(15, 0.4), 5, 2_000),
    "heavy_tails": Scenario(heavy_tails, 1.8, wild_values, 6, 5_000),
    "dense_weak_100": Scenario(
        dense_weak_100, lambda x: dense_weak_100(3, x), gaussian(100, 0.2), 3, 5_000
    ),
    "hundred_individuals": Scenario(
        hundred_individuals, lambda x: hundred_individuals(900, x), small_trial, 900, 100
    ),
    "two_index": Scenario(two_index, 1.3, gaussian(8, 0.2), 3, 10_000),
    "renewals": Scenario(renewals, 0.6, contracts, 40, 10_000),
    "whole_months": Scenario(whole_months, 0.16, 5, 60, 7_000, whole_times=True),
    # A log-normal hazard with σ = 0.8 peaks at 1.04 over its median.
    "accelerated": Scenario(
        accelerated, lambda x: 1.1 * np.exp(-log_median(x)), gaussian(7, 0.3), 8, 3_000
    ),
    "deep_tree": Scenario(deep_tree, 3, 8, 1, 20_000),
    "onset": Scenario(onset, 5.2, 5, 1, 5_000),
    "cliff_on_slope": Scenario(cliff_on_slope, 2.6, 12, 2, 8_000),
    "nearest_site": Scenario(nearest_site, 1.3, 7, 3, 10_000),
    "two_causes": Scenario(two_causes, 3.5, gaussian(9, 0.4), 3, 4_000),
}
HELD_OUT = {
    "crossing_arms": Scenario(crossing_arms, 1.5, contracts, 6, 1_500),
    "seasonal": Scenario(seasonal, 0.25, 6, 36, 15_000),
    "three_causes": Scenario(three_causes, 2.2, gaussian(10, 0.3), 4, 6_000),
    "fading_offer": Scenario(fading_offer, 0.45, customers, 24, 12_000, whole_times=True),
    "twenty_individuals": Scenario(long_tail, 3.5, small_trial, 200, 20),
}
SCENARIOS = TUNING | HELD_OUT
