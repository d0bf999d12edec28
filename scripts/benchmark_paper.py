"""CPU time of wavelets against polynomials, and of three transitions against one.

    python scripts/benchmark_paper.py [--repeats 3]

Each time is the least of the repeats, and includes building the history.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from tables import print_table

import polarhazard as ph

COVARIATES = ["x0", "x1", "x2"]
LARGE = 1_000_000


def death(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    return 0.6 + 0.4 * np.sin(6 * t) * x[:, 0] + 0.8 * x[:, 1] * x[:, 2]


ILLNESS_DEATH = {
    ("well", "dead"): death,
    ("well", "ill"): lambda t, x: 0.5 * (1 + t) * np.exp(x[:, 0] - x[:, 1]),
    ("ill", "dead"): lambda t, x: 1 + t * x[:, 2],
}


def fit(table: pl.DataFrame, dictionary: list | None = None, **roles: object) -> None:
    history = ph.EventHistory(table, stop="stop", event="event", covariates=COVARIATES, **roles)
    ph.fit(history, dictionary=dictionary, progress=False)


def cpu_seconds(job: Callable[[], None]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def compared(job: Callable[[], None], base: Callable[[], None], repeats: int) -> list[str]:
    own, other = np.min([[cpu_seconds(job), cpu_seconds(base)] for _ in range(repeats)], axis=0)
    return [f"{figure:.2f}" for figure in (own, other, own / other)]


def rows(repeats: int) -> Iterator[list]:
    simulate = partial(ph.simulate, covariates=len(COVARIATES), bound=3)
    fit(simulate(death, 1000))  # The first fit pays for imports.

    for n in (20_000, LARGE):
        table = simulate(death, n)
        for degree in (1, 2):
            sieves = ph.Wavelet(None, degree + 1), ph.PiecewisePolynomial(None, degree, "uniform")
            jobs = [partial(fit, table, [ph.Tensor(s), ph.SingleIndex(s)]) for s in sieves]
            label = f"Wavelets / polynomials, degree {degree}, n = {n:,}"
            yield [label, *compared(*jobs, repeats), 2]

    roles = {"id": "id", "start": "start", "state": "state", "censored": [None]}
    three = partial(fit, simulate(ILLNESS_DEATH, LARGE), **roles)
    one = partial(fit, simulate(death, LARGE))
    yield [f"Three transitions / one, n = {LARGE:,}", *compared(three, one, repeats), 3]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    header = ["Comparison", "CPU s", "Against, CPU s", "Ratio", "Target"]
    print_table("Wavelets and transitions", header, rows(parser.parse_args().repeats))


if __name__ == "__main__":
    main()
