"""What the caller's numbers, functions and frames give, checked."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polarhazard.arrays import Booleans, Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.intensities.function import one_for_each_row
from polarhazard.validation import whole_number

type Sampler = Callable[[np.random.Generator, int], ArrayLike | pl.DataFrame]
type Covariates = int | Sampler | pl.DataFrame


def evaluate(name: str, source: Any, arguments: tuple[Any, ...], dtype: type = float) -> Any:
    """One value for each row of x, the last argument, from a constant or a function."""
    result = source(*arguments) if callable(source) else source
    return one_for_each_row(name, result, len(arguments[-1]), dtype)


def require(name: str, rule: str, valid: Booleans, values: Floats, x: Floats) -> None:
    if not valid.all():
        first = valid.argmin()
        raise OptionError(
            f"{name} must be {rule}, but is not for {np.sum(~valid):,} of {len(valid):,} "
            f"individuals: it is {values[first]} at x = {brief(x[first])}."
        )


def brief(row: Floats) -> str:
    return np.array2string(row, precision=4, threshold=10, separator=", ")


def covariate_frame(
    covariates: Covariates, rng: np.random.Generator, first: int, size: int
) -> pl.DataFrame:
    """The covariates of ``size`` individuals, from the one numbered ``first``."""
    if isinstance(covariates, pl.DataFrame):
        return covariates.slice(first, size)
    if callable(covariates):
        drawn = covariates(rng, size)
    elif isinstance(covariates, Integral):
        drawn = rng.random((size, whole_number("covariates", covariates, 0)))
    else:
        raise OptionError(
            "covariates must be a count, a function (rng, n) or a Polars DataFrame, "
            f"not {type(covariates).__name__}."
        )
    shape = drawn.shape if isinstance(drawn, pl.DataFrame) else np.shape(drawn)
    if len(shape) != 2 or shape[0] != size:
        raise OptionError(f"covariates(rng, {size}) must have shape ({size}, d), not {shape}.")
    if isinstance(drawn, pl.DataFrame):
        return drawn
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(np.asarray(drawn).T)})


def covariate_matrix(frame: pl.DataFrame, size: int) -> Floats:
    """The x that the caller's functions see: an Enum is its position, and null is NaN."""
    x = np.empty((size, frame.width))
    for j, column in enumerate(frame):
        if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Enum)):
            raise DataError(
                f"Covariate {column.name!r} has type {column.dtype}, and an intensity takes "
                "numbers. Cast it to a number, or to pl.Enum([...]) to get each label's position."
            )
        numbers = column.to_physical() if column.dtype == pl.Enum else column
        x[:, j] = numbers.cast(pl.Float64).to_numpy()
    x.flags.writeable = False
    return x
