"""Event histories drawn from a known intensity."""

from collections.abc import Callable, Iterable
from numbers import Real
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError, StorageError
from polarhazard.simulation.inputs import (
    Covariates,
    covariate_frame,
    covariate_matrix,
    evaluate,
    require,
)
from polarhazard.simulation.process import Initial, Intensities, Process
from polarhazard.simulation.thinning import Cohort, thin
from polarhazard.validation import local_path, whole_number

__all__ = ["simulate"]

type Draw = float | Callable[[np.random.Generator, Floats], ArrayLike]

# Each part has a random stream of its own, so changing this changes what a seed gives.
PART_SIZE = 1 << 17


def simulate(
    intensity: Intensities,
    n: int | None = None,
    *,
    bound: float | Callable[[Floats], ArrayLike],
    covariates: Covariates = 1,
    horizon: float = 1.0,
    censoring: Draw = np.inf,
    entry: Draw = 0.0,
    recurrent: bool = False,
    exposure: Draw | None = None,
    initial: Initial = None,
    seed: int = 0,
    path: str | Path | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Draw event histories exactly, by thinning.

    An individual is watched on (entry, min(entry + censoring, horizon)], and has events at the
    rate exposure × α(t, x).

    Parameters
    ----------
    intensity
        α(t, x), from arrays of shape (m,) and (m, d) to shape (m,), or a constant. A dict
        ``{(from, to): α}`` gives competing risks or a Markov multi-state model.
    n
        The number of individuals. Optional when ``covariates`` is a frame.
    bound
        An upper bound on every α during follow-up: a number, or a function of x. The time
        taken is proportional to it.
    covariates
        A count of uniform covariates on [0, 1], named ``x0``, ``x1``, ...; a function
        ``(rng, m)`` that returns an (m, d) array or a frame; or a frame with a row for each
        individual. In x, an Enum is its label's position and null is NaN.
    horizon
        The time at which all follow-up ends.
    censoring
        The time from entry to censoring: a number, or a function ``(rng, x)``.
    entry
        The time at which follow-up starts, in [0, horizon): a number, or a function ``(rng, x)``.
    recurrent
        Whether individuals stay at risk after an event.
    exposure
        The level of the at-risk process, in (0, 1]: a number, or a function ``(rng, x)``.
    initial
        The state at entry: a label, or a function ``(rng, x)``. By default the first ``from``.
    seed
        The same seed and arguments give the same table, in memory or on disk.
    path
        A new or empty folder. Parquet parts are written there, one at a time.

    Returns
    -------
    DataFrame, or with ``path`` a LazyFrame over the parts
        ``id``, ``start``, ``stop``, a Boolean ``event``, ``exposure`` if given, and the
        covariates, ordered by ``id`` and time. With a dict, ``state`` is the state occupied and
        ``event`` is the next one, or null at censoring.

    Raises
    ------
    OptionError
        If an intensity is NaN, negative or above ``bound`` at any point where it is evaluated.

    Examples
    --------
    >>> table = simulate(lambda t, x: 2 * t * x[:, 0], 1000, bound=2)
    >>> table.columns, table.height
    (['id', 'start', 'stop', 'event', 'x0'], 1000)
    """
    process = Process.of(intensity, recurrent, initial)
    count, seed = _count(n, covariates), whole_number("seed", seed, 0)
    if not (isinstance(horizon, Real) and 0 < horizon < np.inf):
        raise OptionError(f"horizon must be a positive, finite number, not {horizon!r}.")

    def draw_cohort(rng: np.random.Generator, x: Floats) -> Cohort:
        start = evaluate("entry", entry, (rng, x))
        require("entry", f"in [0, horizon = {horizon})", (start >= 0) & (start < horizon), start, x)
        length = evaluate("censoring", censoring, (rng, x))
        require("censoring", "positive", length > 0, length, x)
        level = evaluate("exposure", 1.0 if exposure is None else exposure, (rng, x))
        require("exposure", "in (0, 1]", (level > 0) & (level <= 1), level, x)
        top = evaluate("bound", bound, (x,))
        require("bound", "positive and finite", (top > 0) & (top < np.inf), top, x)
        end = np.minimum(start + length, horizon)
        return Cohort(x, start, end, process.initial_states(rng, x), level, top)

    def draw_part(first: int) -> pl.DataFrame:
        # The spawn key keeps the stream apart from a caller's own default_rng(seed).
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(first,)))
        size = min(PART_SIZE, count - first)
        frame = covariate_frame(covariates, rng, first, size)
        cohort = draw_cohort(rng, covariate_matrix(frame, size))
        sojourns = thin(process.transitions, cohort, rng)
        columns = {"id": first + sojourns.who, "start": sojourns.start, "stop": sojourns.stop}
        columns |= process.outcomes(sojourns)
        if exposure is not None:
            columns["exposure"] = cohort.exposure[sojourns.who]
        if clashes := [name for name in frame.columns if name in columns]:
            raise DataError(f"The result has its own columns {clashes}: rename these covariates.")
        return pl.DataFrame(columns | {c.name: c[sojourns.who] for c in frame})

    parts = map(draw_part, range(0, count, PART_SIZE))
    return pl.concat(parts) if path is None else _write(parts, local_path("path", path).absolute())


def _count(n: int | None, covariates: Covariates) -> int:
    if isinstance(covariates, pl.DataFrame):
        if n not in (None, covariates.height):
            raise OptionError(f"n is {n}, but covariates has {covariates.height:,} rows. Omit n.")
        n = covariates.height
    return whole_number("n, the number of individuals,", n, 1)


def _write(parts: Iterable[pl.DataFrame], folder: Path) -> pl.LazyFrame:
    files: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise StorageError(f"{folder} is not empty. Give path a new or empty folder.")
        for number, part in enumerate(parts):
            files.append(folder / f"part-{number:06}.parquet")
            # Random numbers hardly compress, so the quickest codec is the best.
            part.write_parquet(files[-1], compression="lz4")
    except BaseException as error:
        # The parts so far would pass for a whole table.
        for file in files:
            file.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise StorageError(f"Cannot write Parquet parts in {folder}: {error}") from error
        raise
    return pl.scan_parquet(files, glob=False, hive_partitioning=False)
