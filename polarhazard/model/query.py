"""One question put to a model: from the columns of a table to arrays of values, in batches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polarhazard.arrays import Booleans, Floats
from polarhazard.errors import OptionError
from polarhazard.execution.blas import one_blas_thread
from polarhazard.features import Encoder
from polarhazard.grids import ROUNDING
from polarhazard.history import column, require_columns
from polarhazard.history.covariates import encode
from polarhazard.history.frames import reading
from polarhazard.history.recording import Cells
from polarhazard.history.schema import Schema
from polarhazard.history.times import rounding_of
from polarhazard.model import arguments
from polarhazard.model.quantities import Intensities, Quantity

# How many numbers a batch of rows should need. With few rows, the calls would cost more than the
# arithmetic, so such a batch may need more.
_BATCH_NUMBERS, _MOST_NUMBERS, _FEW_ROWS = 2_000_000, 8_000_000, 1024
_BATCHES_PER_THREAD = 2


class Roundings(NamedTuple):
    """The share of their size by which ``given`` and the times may be off, for their types."""

    given: float
    times: float


@dataclass(frozen=True, eq=False)
class Inputs:
    """Rows as arrays. Times are in the user's unit, with one row if all rows share them."""

    x: Floats
    unknown_level: Booleans
    given: Floats
    times: Floats
    roundings: Roundings

    def __len__(self) -> int:
        return len(self.unknown_level)

    def __getitem__(self, rows: slice) -> Inputs:
        given, times = (each if len(each) == 1 else each[rows] for each in (self.given, self.times))
        return Inputs(self.x[:, rows], self.unknown_level[rows], given, times, self.roundings)


@dataclass(frozen=True, eq=False)
class Query:
    """A quantity, with all that its evaluation needs but the rows.

    Attributes
    ----------
    versions
        The model's intensities, then those of its halves if ``level`` is set.
    times
        A list, a column's name, or None for a quantity that does not depend on a time.
    roundings
        Those of the arguments. A column's is known only when it is read.
    instants
        The model's point masses of width 0.
    is_conditional
        Whether ``given`` was passed. Otherwise curves include a point mass at the window's start.
    """

    schema: Schema
    encoder: Encoder
    versions: Sequence[Intensities]
    quantity: Quantity
    times: Floats | str | None
    given: float | str
    roundings: Roundings
    extrapolate: bool
    level: float | None
    instants: Cells
    is_conditional: bool

    @property
    def columns(self) -> list[str]:
        """The columns that the query reads."""
        times = [name for name in (self.times, self.given) if isinstance(name, str)]
        return [*(covariate.name for covariate in self.schema.covariates), *times]

    @property
    def values_per_row(self) -> int:
        return (len(self.times) if isinstance(self.times, np.ndarray) else 1) * self.quantity.count

    @property
    def batch_size(self) -> int:
        size = self.quantity.working_size + 4 * self.values_per_row * len(self.versions)
        rows = max(_BATCH_NUMBERS // size, min(_FEW_ROWS, _MOST_NUMBERS // size))
        return max(1, min(self.encoder.batch_size, rows))

    def shared_times(self) -> Floats:
        """The times, of shape (1, T), for an answer that combines rows."""
        if not isinstance(self.times, np.ndarray):
            raise OptionError(f"times must be a list here, not a column; got {self.times!r}.")
        return self.times[None]

    def chunks(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """The frame in pieces that keep all threads busy."""
        size = self.batch_size * _BATCHES_PER_THREAD * pl.thread_pool_size()
        with reading():
            yield from frame.collect_batches(chunk_size=size)

    def read(self, frame: pl.DataFrame, *, quiet: bool = False) -> Inputs:
        x, unknown_level = encode(self.schema, frame, quiet=quiet)
        given, times = self._times(self.given, frame), self._times(self.times, frame)
        roundings = (
            rounding_of(frame.get_column(source)) if isinstance(source, str) else own
            for source, own in zip((self.given, self.times), self.roundings, strict=True)
        )
        return Inputs(x, unknown_level, given, times, Roundings(*roundings))

    def map_batches[Result](self, function: Callable[[slice], Result], height: int) -> list[Result]:
        """Call ``function`` on each batch of rows, on as many threads as Polars may use."""
        size = self.batch_size
        batches = [slice(first, first + size) for first in range(0, max(height, 1), size)]
        with one_blas_thread():
            if len(batches) == 1:
                return [function(batches[0])]
            with ThreadPoolExecutor(pl.thread_pool_size()) as threads:
                return list(threads.map(function, batches))

    def evaluate(self, inputs: Inputs) -> Floats:
        """The values, of shape (versions, n, T, K). NaN stands for null."""
        if not len(inputs):
            return np.empty((len(self.versions), 0, inputs.times.shape[1], self.quantity.count))
        given, times = self._unit_times(inputs.given), self._unit_times(inputs.times)
        rounding = max(self.schema.rounding, *inputs.roundings)
        if len(self.instants):
            times = self._move_past_instants(times, rounding)
            is_moved = self.is_conditional | (given > 0)
            given = np.where(is_moved, self._move_past_instants(given, rounding), given)
        if self.quantity.is_null_before_given and rounding > ROUNDING:
            # In single precision, a time that is meant to be ``given`` may come just before it.
            earliest = given - self.schema.slack(given, rounding)
            is_same = (earliest <= times) & (times < given)
            if is_same.any():
                given = np.where(is_same, times, np.inf).min(axis=1, keepdims=True).clip(max=given)
        order = None
        if (np.diff(times) <= 0).any():
            times, order = np.unique(times[0], return_inverse=True)
            times = times[None]

        features = self.encoder.features(inputs.x)
        each = [self.quantity.evaluate(one, features, given, times) for one in self.versions]
        values = each[0][None] if len(each) == 1 else np.stack(each)
        if order is not None:
            values = values.take(order, axis=2)
        for null in (inputs.unknown_level[:, None], *self.outside(inputs)):
            if null.any():
                values = np.where(null[..., None], np.nan, values)
        return values

    def answer(self, values: Floats, times: Floats) -> list[pl.Series]:
        """The columns of a long table of ``values``: time, labels, value and bounds."""
        quantity, (_, n, n_times, n_labels) = self.quantity, values.shape
        columns = []
        if self.times is not None:
            columns.append(_floats("time", np.broadcast_to(times[..., None], values.shape[1:])))
        if quantity.labels is not None:
            labels = pl.Series(np.tile(np.arange(n_labels, dtype=np.uint32), n * n_times))
            columns += [each.gather(labels) for each in quantity.labels]
        columns.append(_floats(quantity.name, values[0]))
        if self.level is not None:
            columns += map(
                _floats, ("lower", "upper"), quantity.scale(values, self.level), strict=True
            )
        return columns

    def table(self, keys: Sequence[pl.Series], values: Floats, times: Floats) -> pl.DataFrame:
        """The long table, led by ``keys``: columns with an entry for each row of ``values``."""
        answer = self.answer(values, times)
        n = values.shape[1]
        rows = pl.Series(np.arange(n, dtype=np.uint32).repeat(self.values_per_row))
        taken = {each.name for each in answer}
        leading = []
        for key in keys:
            name = key.name
            while name in taken:
                name += "_new"
            taken.add(name)
            leading.append(key.alias(name)[rows])
        return pl.DataFrame(leading + answer)

    def _times(self, source: Floats | float | str | None, frame: pl.DataFrame) -> Floats:
        if isinstance(source, str):
            return arguments.time_column(frame.get_column(source), self.schema)[:, None]
        return np.atleast_2d(self.schema.window[0] if source is None else source).astype(float)

    def outside(self, inputs: Inputs) -> tuple[Booleans, Booleans]:
        """Which of ``given``, and which times, have no answer."""
        given, times = map(
            self._is_outside, (inputs.given, inputs.times), inputs.roundings, strict=True
        )
        return given, times

    def _is_outside(self, times: Floats, rounding: float) -> Booleans:
        """Which times are missing, or outside the window with no leave to extrapolate."""
        if self.extrapolate:
            return np.isnan(times)
        (first, last), span = self.schema.window, self.schema.span
        rounding = max(rounding, self.schema.rounding)
        # A start of 0 has no size to go by, and a far end must not blur it.
        first -= rounding * abs(first) + ROUNDING * min(span, 1)
        last += rounding * abs(last) + ROUNDING * span
        return ~((first <= times) & (times <= last))

    def _move_past_instants(self, times: Floats, rounding: float) -> Floats:
        """Make each time that equals an instant's, up to rounding, include its point mass."""
        instants = self.instants
        index, is_equal = instants.match_instants(times, self.schema.slack(times, rounding))
        return np.where(
            is_equal,
            np.maximum(instants.times, 1.001 * instants.stops * (instants.times == 0))[index],
            times,
        )

    def _unit_times(self, times: Floats) -> Floats:
        """Unit times that are safe to evaluate, even where they have no answer."""
        unit = self.schema.unit_time(times)
        return np.where(np.isnan(unit), 0.0, unit if self.extrapolate else unit.clip(0.0, 1.0))


def select(frame: pl.DataFrame | pl.LazyFrame, names: Sequence[str]) -> pl.DataFrame | pl.LazyFrame:
    """Check that ``frame`` has these columns, and have a lazy one read no others."""
    if isinstance(frame, pl.DataFrame):
        require_columns(frame.columns, names)
        return frame
    require_columns(frame.collect_schema().names(), names)
    # One column is always read, to count the rows.
    return frame.select([column(name) for name in dict.fromkeys(names)] or pl.nth(0))


def _floats(name: str, values: Floats) -> pl.Series:
    return pl.Series(name, values.ravel(), nan_to_null=True)
