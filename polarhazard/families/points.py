"""The training rows as points in (t, x), for methods that know nothing of time at risk."""

from dataclasses import dataclass

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Features
from polarhazard.grids import time_cells
from polarhazard.history.keys import Stream, uniform
from polarhazard.intensities import Gridded
from polarhazard.moments import Batch


@dataclass(frozen=True, eq=False)
class Points:
    """The events, and times drawn from the time at risk: the data of a Poisson regression.

    Σ events × log α − Σ exposure × α over the points estimates the log-likelihood without bias.

    Attributes
    ----------
    row
        The training row that each point belongs to.
    events, exposure
        A point has one or the other. The events come first.
    """

    row: Integers
    time: Floats
    events: Floats
    exposure: Floats

    def variables(self, features: Features) -> Floats:
        """Each feature's raw value at each point, and then time: (features + 1, points)."""
        variables = np.empty((len(features.encoder.columns) + 1, len(self.row)))
        for own, feature in zip(variables, features.encoder.columns, strict=False):
            own[:] = feature.read(features.x)[self.row]
        variables[-1] = self.time
        return variables

    def expected(self, intensity: Gridded, features: Features) -> Floats:
        """The events that the intensity expects at each point."""
        values, scale = intensity.at_nodes(features)
        cells, place = time_cells(intensity.edges, self.time)
        column = self.row if values.shape[1] > 1 else 0
        rates = values[cells, column] * (1 - place) + values[cells + 1, column] * (1 + place)
        return self.exposure * rates * scale[self.row] / 2


def draw_points(batch: Batch, guide: Gridded, per_event: float = 1.5) -> Points:
    """At least ``per_event`` points of exposure for each event, densest where events are likeliest.

    Each individual's times are evenly spaced, from a random offset, in the cumulative rate that the
    baseline and steady effects of the ``guide`` give. So cutting a row in two changes nothing.
    """
    rows, events = batch.rows, batch.events
    per_event = np.clip(12_000 / len(events), per_event, 10)
    score = guide.scores(batch.features)[(guide.profiles == 1).all(axis=1)].sum(axis=0)
    density = np.exp(np.clip(score - score[events].mean(), -3, 3))
    nodes, rates = guide.edges, np.exp(np.maximum(guide.baseline - guide.baseline.max(), -15))
    rates = (rates[1:] + rates[:-1]) / 2
    clock = np.append(0, np.cumsum(rates * np.diff(nodes)))
    start, stop = (np.interp(time, nodes, clock) * density for time in (rows.start, rows.stop))
    at_risk = rows.exposure_weight > 0
    spacing = max((stop - start) @ at_risk, 1e-300) / (per_event * len(events))
    offset = uniform(rows.key, 0, Stream.POINTS)
    first, last = (np.floor(end / spacing + offset) for end in (start, stop))
    counts = ((last - first) * at_risk).astype(np.intp)
    row = np.repeat(np.arange(len(rows)), counts)
    tick = np.arange(len(row)) + (first + 1 - offset - (np.cumsum(counts) - counts))[row]
    time = np.interp(tick * spacing / density[row], clock, nodes)
    exposure = (
        (rows.exposure_weight / density)[row] * spacing / rates[np.searchsorted(nodes[1:-1], time)]
    )
    return Points(
        np.concatenate([events, row]),
        np.concatenate([rows.event_time[events], time]),
        np.concatenate([rows.event_weight[events], np.zeros(len(row))]),
        np.concatenate([np.zeros(len(events)), exposure]),
    )


def thresholds_of(values: Floats, bins: int) -> Floats:
    """Where to cut the values into bins of like size: between two values, never on a tie."""
    ordered = np.sort(values[:: max(1, len(values) // 4000)])
    quantiles = ordered[np.arange(1, bins) * len(ordered) // bins]
    above = np.searchsorted(ordered, quantiles + 1e-11 * np.abs(quantiles), side="right")
    # The top value may hold most of the points: then cut just under it.
    top = np.searchsorted(ordered, ordered[-1])
    above = np.where(above < len(ordered), above, top).clip(1, len(ordered) - 1)
    return np.sort((ordered[above - 1] + ordered[above]) / 2)
