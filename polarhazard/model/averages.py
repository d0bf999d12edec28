"""Curves averaged over a population, as it is or with one covariate set to chosen values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polarhazard import limits
from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.history.covariates import decode, encode
from polarhazard.history.floats import as_floats
from polarhazard.history.wording import listed
from polarhazard.model import arguments, intervals, ranges
from polarhazard.model.empty_rows import individuals
from polarhazard.model.groups import GroupSums
from polarhazard.model.predictions import check_result_size
from polarhazard.model.query import Inputs, Query, select
from polarhazard.model.review import ChunkReader

_GRID_POINTS = 21


@dataclass(frozen=True, eq=False)
class Population:
    """The rows to average over, and the columns that group and weight them."""

    frame: pl.DataFrame | pl.LazyFrame
    by: tuple[str, ...]
    weight: str | None

    def weights(self, query: Query, chunk: pl.DataFrame) -> Floats:
        if self.weight is None:
            return np.ones(chunk.height)
        column = chunk.get_column(self.weight)
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            raise DataError(f"Weights {self.weight!r} hold {column.dtype} values. Give numbers.")
        weights = as_floats(column)
        if len(bad := _invalid(weights)):
            chunks = individuals(query, self.frame.lazy(), [self.weight])
            count = sum(len(_invalid(as_floats(each.to_series()))) for each in chunks)
            raise DataError(
                f"Column {self.weight!r} has {count:,} weight(s) that are negative, infinite "
                f"or missing, such as {bad[0]}. Give each row a finite weight of at least 0."
            )
        return weights


@dataclass(frozen=True, eq=False)
class Settings:
    """Values for one covariate: as the user writes them, and as ``codes`` for row ``position``."""

    values: pl.Series
    position: int
    codes: Floats

    @classmethod
    def of(cls, query: Query, name: str, values: Sequence[Any] | None) -> Settings:
        schema = query.schema
        names = [covariate.name for covariate in schema.covariates]
        if name not in names:
            raise OptionError(f"covariate must be one of {names}; got {name!r}.")
        position = names.index(name)
        covariate = schema.covariates[position]
        if values is None:
            is_binary = all(f.is_binary for f in query.encoder.columns if f.covariate == position)
            points = 2 if is_binary else _GRID_POINTS
            grid = np.unique(np.linspace(covariate.low, covariate.high, points))
            values = covariate.levels or grid.tolist()
        bins = arguments.convert_intervals(values) if covariate.levels else None
        column = arguments.as_series(values if bins is None else bins, "values").alias(name)
        schema = replace(schema, covariates=(covariate,))
        x, unknown = encode(schema, column.to_frame(), quiet=True)
        if unknown.any():
            raise OptionError(
                f"{name!r} has no level {column[int(unknown.argmax())]!r}. "
                f"Its levels are {listed(covariate.levels or ())}."
            )
        # pandas spells one interval in several ways, so the result names the model's level.
        return cls(column if bins is None else decode(schema, x).to_series(), position, x[0])

    def apply(self, inputs: Inputs, code: float) -> Inputs:
        x = inputs.x.copy()
        x[self.position] = code
        return replace(inputs, x=x)


def average(query: Query, population: Population) -> pl.DataFrame:
    keys, means = _means(query, population, None)
    return query.table(keys, means[:, :, 0], query.shared_times())


def contrast(
    query: Query, population: Population, covariate: str, values: Sequence[Any], kind: str
) -> pl.DataFrame:
    if kind not in ("difference", "ratio"):
        raise OptionError(f"kind must be 'difference' or 'ratio'; got {kind!r}.")
    keys, means = _means(query, population, Settings.of(query, covariate, values))
    changed, reference = means[:, :, 0], means[:, :, 1]
    if kind == "difference":
        result, scale = changed - reference, intervals.plain_scale
    else:
        # Linearised about the model's ratio, since a half's denominator may be 0.
        denominator = np.where(reference[0] > 0, reference[0], np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            ratio = changed[0] / denominator
            result = ratio + (changed - ratio * reference) / denominator
        result[0], scale = ratio, intervals.log_scale
    query = replace(query, quantity=replace(query.quantity, name=kind, scale=scale))
    return query.table(keys, result, query.shared_times())


def partial_effect(
    query: Query, population: Population, covariate: str, values: Sequence[Any] | None
) -> pl.DataFrame:
    settings = Settings.of(query, covariate, values)
    keys, means = _means(query, population, settings)
    versions, groups, count, *rest = means.shape
    group, setting = np.divmod(np.arange(groups * count), count)
    keys = [*(key[group] for key in keys), settings.values[setting]]
    return query.table(keys, means.reshape(versions, -1, *rest), query.shared_times())


def _invalid(weights: Floats) -> Floats:
    return weights[~(np.isfinite(weights) & (weights >= 0))]


def _means(
    query: Query, population: Population, settings: Settings | None
) -> tuple[list[pl.Series], Floats]:
    """The groups' keys, and means of shape (versions, groups, settings, T, K)."""
    count = 1 if settings is None else len(settings.codes)
    shape = (count, len(query.versions), query.shared_times().size, query.quantity.count)
    needed = [name for name in query.columns if settings is None or name != settings.values.name]
    needed += [*population.by, *([] if population.weight is None else [population.weight])]

    def sum_batch(inputs: Inputs, keys: list[pl.Series], weights: Floats, rows: slice) -> GroupSums:
        batch, batch_keys, weights = inputs[rows], [key[rows] for key in keys], weights[rows, None]
        cases = [batch] if settings is None else (settings.apply(batch, c) for c in settings.codes)
        values = (query.evaluate(case).swapaxes(0, 1).reshape(len(batch), -1) for case in cases)
        sums = [GroupSums.of(batch_keys, each * weights).sums for each in values]
        total_weights = GroupSums.of(batch_keys, weights)
        return replace(total_weights, sums=np.hstack([total_weights.sums, *sums]))

    def check_groups(groups: int) -> None:
        check_result_size(groups * count * query.values_per_row, "Use fewer groups.")

    parts: list[GroupSums] = []
    frame = population.frame.lazy()
    whole = select(frame, needed).lazy()
    # The covariate that is set need not be in the table.
    fixed = [] if settings is None else [pl.lit(None).alias(settings.values.name)]
    read = ChunkReader(query, whole.with_columns(fixed))
    for chunk in individuals(query, frame, needed):
        if chunk.is_empty():
            continue
        keys = [arguments.key_column(chunk, name) for name in population.by]
        if keys and len(chunk) * count * query.values_per_row > limits.EAGER_RESULT_ROWS:
            check_groups(pl.DataFrame(keys).n_unique())
        weights = population.weights(query, chunk)
        if settings is not None:
            chunk = chunk.with_columns(settings.values.new_from_index(0, chunk.height))
        parts += query.map_batches(partial(sum_batch, read(chunk), keys, weights), len(chunk))
        # Merging only once the newcomers are as many as the groups keeps the work linear.
        if sum(map(len, parts)) >= 2 * len(parts[0]):
            parts = [GroupSums.merge(parts)]
            check_groups(len(parts[0]))
    if not parts:
        raise DataError("The table has no rows to average over.")

    if settings is not None:
        # The covariate that is set has a warning of its own.
        del read.substitutions.held_row_counts[settings.values.name]
    read.substitutions.report(query)
    total = GroupSums.merge(parts)
    weights = total.sums[:, :1]
    means = total.sums[:, 1:] / np.where(weights > 0, weights, np.nan)
    means = np.moveaxis(means.reshape(-1, *shape), 2, 0)
    if settings is not None:
        means[:, :, ranges.unanswered(query, settings.values.name, settings.codes)] = np.nan
    return total.keys, means
