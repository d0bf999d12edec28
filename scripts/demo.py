"""Simulate from a known hazard, fit it with no hint of its form, and compare."""

import argparse
import io
import sys
import time

import numpy as np
import polars as pl

import polarhazard as ph

DIRECTION = np.array([0.6, 0.4, 0.0, 0.0, 0.0])
COVARIATES = [f"x{j}" for j in range(len(DIRECTION))]


def truth(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A peak of risk that comes later as the index vᵀx grows, so hazards are not proportional."""
    return 0.3 + 2 * np.exp(-8 * (t - x @ DIRECTION) ** 2)


def draw(n: int, seed: int) -> pl.DataFrame:
    return ph.simulate(
        truth,
        n,
        bound=2.3,
        covariates=len(COVARIATES),
        censoring=lambda rng, x: rng.exponential(2, len(x)),
        seed=seed,
    )


def with_truth(predicted: pl.DataFrame) -> pl.DataFrame:
    return predicted.with_columns(
        truth=truth(predicted["time"].to_numpy(), predicted.select(COVARIATES).to_numpy())
    )


def relative_error(model: ph.Model, new: pl.DataFrame) -> float:
    """The root mean squared error of the hazard over the window, over the truth's own size."""
    both = with_truth(model.hazard(new, np.linspace(0.025, 0.975, 20), keep=COVARIATES))
    return np.linalg.norm(both["hazard"] - both["truth"]) / np.linalg.norm(both["truth"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--individuals", type=int, default=1_000_000)
    n = parser.parse_args().individuals
    # Polars draws tables in characters that a redirected stream on Windows lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, float_precision=3)
    pl.Config(fmt_str_lengths=70, tbl_width_chars=120)

    print(f"Simulating {n:,} individuals with {len(COVARIATES)} covariates", flush=True)
    table, new = draw(n, seed=0), draw(2_000, seed=1)

    began = time.perf_counter()
    history = ph.EventHistory(table, stop="stop", event="event", covariates=COVARIATES)
    model = ph.fit(history, progress=True)
    print(f"Fitted in {time.perf_counter() - began:.1f} s\n")

    heaviest = model.members.sort("weight", descending=True).head(5)
    print(f"The heaviest of {model.members.height} members")
    print(heaviest.select("split", "family", "sieve", "dimension", "weight"))

    print("\nHazard and survival of two new individuals")
    two, times = new.head(2), [0.25, 0.5, 0.75]
    curves = with_truth(model.hazard(two, times, keep=COVARIATES)).drop(COVARIATES)
    print(curves.with_columns(model.survival(two, times)["survival"]))

    print("\nRelative error of the hazard against the truth")
    print(f"  polarhazard  {relative_error(model, new):.1%}")
    print(f"  Cox's model  {relative_error(ph.Cox().fit(history), new):.1%}")


if __name__ == "__main__":
    main()
