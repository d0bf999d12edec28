"""The moments of a grid, as Polars expressions. No row is split by time.

∫ over (start, stop] is F(stop) − F(start), where F integrates from 0. Each end adds a part of its
own time cell, a polynomial in its place there, and the whole of every earlier cell. So sums of
powers of the places, grouped by cell, give every moment at a constant cost for each row.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from math import prod

import numpy as np
import polars as pl

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Predictor
from polarhazard.grids import covariate_cells
from polarhazard.moments.batch import Batch
from polarhazard.sieves import Axis, Moments


def power_sums(points: pl.LazyFrame, counts: tuple[int, ...]) -> pl.LazyFrame:
    """Σ weight × Π u_a^r_a by ``cell``, for every r with r_a < ``counts[a]``, and Σ ``count``."""
    stages, sums = _expressions(counts)
    for stage in stages:
        points = points.with_columns(stage)
    return points.group_by("cell").agg(*sums, pl.col("^count$").sum())


@cache
def _expressions(counts: tuple[int, ...]) -> tuple[list[list[pl.Expr]], list[pl.Expr]]:
    def name(exponents: tuple[int, ...]) -> str:
        return "weight" + "".join(f"*u{a}^{r}" for a, r in enumerate(exponents) if r)

    stages = []
    for axis, count in enumerate(counts):
        place = pl.col(f"u{axis}")
        stages.append(
            [prod([place] * (r - 1), start=place).alias(f"u{axis}^{r}") for r in range(1, count)]
        )
        stages.append(
            [
                (pl.col(name(before)) * pl.col(f"u{axis}^{r}")).alias(name((*before, r)))
                for before in product(*map(range, counts[:axis]))
                for r in range(1, count)
            ]
        )
    stages = [[e for stage in stages[::2] for e in stage], *stages[1::2]]
    return stages, [pl.col([name(r) for r in product(*map(range, counts))]).sum()]


def grid_moments(
    batches: Sequence[Batch],
    coordinates: Sequence[Predictor],
    axes: Sequence[Axis],
    offset: Predictor | None = None,
) -> list[Moments]:
    """The moments of each batch, on a grid over time and the ``coordinates``.

    With an ``offset`` s(x), they are those of polynomials times exp(s).
    """
    edges = [np.array(axis.edges) for axis in axes]
    cells = [len(e) - 1 for e in edges]
    ends, events = [], []
    for position, batch in enumerate(batches):
        batch_ends, batch_events = _points(batch, position, coordinates, edges, offset)
        ends += batch_ends
        events.append(batch_events)

    degrees = [axis.degree for axis in axes]
    end_powers = (2 * degrees[0] + 2, *(2 * degree + 1 for degree in degrees[1:]))
    event_powers = tuple(degree + 1 for degree in degrees)
    tables = pl.collect_all(
        [
            power_sums(pl.concat(ends).lazy(), end_powers),
            power_sums(pl.concat(events).lazy(), event_powers),
        ]
    )
    shape = (len(batches), *cells[1:], cells[0])
    end_sums, event_sums = (_dense(table, prod(shape)) for table in tables)
    counts = np.moveaxis(event_sums[:, -1].reshape(shape), -1, 1)
    end_sums = _by_axis(end_sums, shape, end_powers)
    event_sums = _by_axis(event_sums[:, :-1], shape, event_powers)

    by_time = batches[0].weighting.on_cells(edges[0]).reshape(-1, *[1] * (2 * len(axes) - 1))
    return [
        Moments(_integrate(at_ends, edges[0]) * by_time, at_events * by_time, count)
        for at_ends, at_events, count in zip(end_sums, event_sums, counts, strict=True)
    ]


def _points(
    batch: Batch,
    position: int,
    coordinates: Sequence[Predictor],
    edges: Sequence[Floats],
    offset: Predictor | None,
) -> tuple[list[pl.DataFrame], pl.DataFrame]:
    """The rows' ends, where a start weighs minus what a stop does, and their events."""
    cell, places = np.full(len(batch), position), []
    for coordinate, grid in zip(coordinates, edges[1:], strict=True):
        index, place = covariate_cells(grid, coordinate(batch.features))
        cell = cell * (len(grid) - 1) + index
        places.append(place)
    cell *= len(edges[0]) - 1

    def frame(
        which: slice | Integers, time: tuple[Integers, Floats], **more: Floats
    ) -> pl.DataFrame:
        columns = {"cell": (cell[which] + time[0]).astype(np.uint32), "u0": time[1]}
        columns |= {f"u{axis}": place[which] for axis, place in enumerate(places, start=1)}
        return pl.DataFrame(columns | more)

    ratio = 1.0 if offset is None else offset.exp(batch.features)
    by_row = batch.row_weights * ratio
    weight = batch.rows.exposure_weight * by_row * ratio
    ends = [frame(slice(None), batch.stops(edges[0]), weight=weight)]
    if len(batch.late):
        ends.append(frame(batch.late, batch.starts(edges[0]), weight=-weight[batch.late]))
    count = batch.rows.event_weight[batch.events]
    weight = count * by_row[batch.events]
    return ends, frame(batch.events, batch.event_times(edges[0]), weight=weight, count=count)


def _dense(table: pl.DataFrame, cells: int) -> Floats:
    sums = np.zeros((cells, table.width - 1))
    values = table.to_numpy()
    sums[values[:, 0].astype(np.intp)] = values[:, 1:]
    return sums


def _by_axis(sums: Floats, shape: tuple[int, ...], counts: tuple[int, ...]) -> Floats:
    """From (batch, cells with time last, powers) to (batch, cell, power, cell, power, ...)."""
    axes = len(counts)
    pairs = zip((axes, *range(1, axes)), range(axes + 1, 2 * axes + 1), strict=True)
    return sums.reshape(*shape, *counts).transpose(0, *(axis for pair in pairs for axis in pair))


def _integrate(sums: Floats, edges: Floats) -> Floats:
    """∫ u^r dt on each time cell, from the sums of the ends' powers."""
    trailing = (1,) * (sums.ndim - 2)
    orders = np.arange(1, sums.shape[1]).reshape(-1, *trailing)
    at_left = (-1.0) ** orders
    inside = sums[:, :1]
    beyond = inside[::-1].cumsum(axis=0)[::-1] - inside
    halves = np.diff(edges).reshape(-1, 1, *trailing) / 2
    return halves / orders * (sums[:, 1:] - at_left * inside + (1 - at_left) * beyond)
