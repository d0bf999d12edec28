"""Each row's share of the risk (7), for an intensity that is already fitted."""

import numpy as np
from numpy.polynomial.legendre import leggauss

from polarhazard.arrays import Floats, Integers
from polarhazard.intensities import Gridded, Intensity
from polarhazard.moments.batch import Batch

# How many values of an intensity to hold at once.
_VALUES_AT_ONCE = 2_000_000


def total_loss(intensity: Intensity, batch: Batch) -> float:
    """Σ (∫ α² ω Y dt − 2 ∫ α ω dN) over the rows: n times the risk."""
    squares, at_events = row_integrals(intensity, batch)
    return float(batch.row_weights @ (squares - 2 * at_events))


def row_integrals(intensity: Intensity, batch: Batch) -> tuple[Floats, Floats]:
    """∫ α² Y dt and ∫ α dN on each row, with case weights and the weighting's factor in time."""
    edges = np.union1d(intensity.edges, batch.weighting.edges[:-1])
    by_time = batch.weighting.on_cells(edges)
    if isinstance(intensity, Gridded) and len(edges) == len(intensity.edges):
        squares, at_events = _between_nodes(intensity, batch, edges, by_time)
    else:
        squares, at_events = _by_quadrature(intensity, batch, edges, by_time)
    events = np.zeros(len(batch))
    events[batch.events] = at_events * by_time[batch.event_times(edges)[0]]
    return squares * batch.rows.exposure_weight, events * batch.rows.event_weight


def _between_nodes(
    intensity: Gridded, batch: Batch, edges: Floats, by_time: Floats
) -> tuple[Floats, Floats]:
    """In closed form, for an intensity that is linear on each cell."""
    values, scale = intensity.at_nodes(batch.features)
    widths = np.diff(edges) * by_time / 3
    before = np.zeros(values.shape)
    for cell, width in enumerate(widths):
        left, right = values[cell], values[cell + 1]
        before[cell + 1] = before[cell] + width * (left * (left + right) + right**2)

    def at(rows: Integers, cells: Integers, place: Floats) -> tuple[Floats, Floats]:
        """α, and the integral of its square from 0."""
        flat = cells * values.shape[1] + (rows if values.shape[1] > 1 else 0)
        share, left = (1 + place) / 2, values.take(flat)
        value = left + (values.take(flat + values.shape[1]) - left) * share
        return value, before.take(flat) + widths[cells] * share * (left * (left + value) + value**2)

    squares = at(np.arange(len(batch)), *batch.stops(edges))[1]
    squares[batch.late] -= at(batch.late, *batch.starts(edges))[1]
    return squares * scale**2, at(batch.events, *batch.event_times(edges))[0] * scale[batch.events]


def _by_quadrature(
    intensity: Intensity, batch: Batch, edges: Floats, by_time: Floats
) -> tuple[Floats, Floats]:
    """By a Gauss rule on each cell, which is exact for the square of a polynomial piece."""
    points, weights = leggauss(intensity.degree + 1)
    points, weights = (points + 1) / 2, weights / 2
    widths = np.diff(edges)
    # Rows that end early need only the early cells.
    order = np.argsort(batch.stops(edges)[0], kind="stable")
    size = max(1, _VALUES_AT_ONCE // (len(widths) * len(points)))
    squares, at_events = np.empty(len(batch)), np.empty(len(batch))
    for first in range(0, len(batch), size):
        which = order[first : first + size]
        rows = batch.rows[which]
        features = batch.features.encoder.features(rows.x)
        ends = np.column_stack([rows.start, rows.stop])
        cells = np.searchsorted(edges[1:-1], ends)
        lengths = ends - edges[cells]
        inside = (edges[cells, None] + lengths[..., None] * points).reshape(len(rows), -1)
        values = intensity.hazard(features, np.column_stack([inside, rows.event_time]))
        at_events[which] = values[:, -1]
        parts = values[:, :-1].reshape(len(rows), 2, -1) ** 2 @ weights * lengths * by_time[cells]
        squares[which] = parts[:, 1] - parts[:, 0]

        whole = np.arange(cells.min(), cells.max())
        if len(whole):
            times = (edges[whole, None] + widths[whole, None] * points).reshape(1, -1)
            means = (
                intensity.hazard(features, times).reshape(len(rows), len(whole), -1) ** 2 @ weights
            )
            crossed = (whole >= cells[:, :1]) & (whole < cells[:, 1:])
            squares[which] += (means * crossed) @ (widths * by_time)[whole]
    return squares, at_events[batch.events]
