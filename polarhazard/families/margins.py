"""The marginal distributions of event times and covariates, which place the knots."""

from dataclasses import replace

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Features, Predictor, Warp
from polarhazard.grids import ROUNDING, sums_by, weighted_quantiles
from polarhazard.history.rows import Rows
from polarhazard.regression import Timeline
from polarhazard.sieves.base import Knots

# Where a wide first cell is cut, as shares of it.
_GRADED = np.array([0.2, 0.55])


def row_importance(rows: Rows) -> Floats:
    """Each row's share of the events, plus its share of the time at risk.

    Time is counted in events passed, so that no unit, outlier or cut in a row changes the sum.
    """
    times = np.unique(np.append(rows.event_time[rows.event_weight > 0], [0, 1]))
    ranks = np.linspace(0, 1, len(times))
    exposure = rows.exposure_weight * (
        np.interp(rows.stop, times, ranks) - np.interp(rows.start, times, ranks)
    )
    return np.add(*(part / max(part.sum(), 1e-300) for part in (exposure, rows.event_weight)))


class Margins:
    """A sample of one counting process from the whole table, both halves of every split.

    Attributes
    ----------
    event_times, event_weights
        The distinct times of events, in order, and the events at each.
    features, importance
        Those of fewer rows, which are enough for quantiles.
    events
        The effective number of events in the whole table.
    horizon
        The end of the time axis.
    timeline
        The time grid of regressions.
    """

    def __init__(
        self, rows: Rows, features: Features, importance: Floats, events: float, horizon: float
    ) -> None:
        self.features, self.importance = features, importance
        self.events, self.horizon = events, horizon
        self.event_times, self.event_weights = _distinct_events(rows, horizon)
        self.timeline = self._timeline()

    def time_knots(self, level: int, kind: Knots = "quantile") -> Floats:
        """2^level + 1 knots from 0 to the horizon."""
        shares = np.linspace(0, 1, 2**level + 1)
        knots = shares * self.horizon
        if kind == "quantile":
            knots[1:-1] = weighted_quantiles(self.event_times, self.event_weights, shares[1:-1])
        return knots

    def knots(
        self, coordinate: Predictor, level: int, kind: Knots, ends: tuple[float, float] | None
    ) -> Floats:
        """2^level + 1 knots between the ``ends``, or across all but the coordinate's far tails."""
        shares = np.linspace(0, 1, 2**level + 1)
        if kind == "uniform" and ends is not None and ends[0] < ends[1]:
            return np.interp(shares, (0, 1), ends)
        values = coordinate(self.features)
        quantiles = weighted_quantiles(values, self.importance, np.clip(shares, 1e-4, 1 - 1e-4))
        low, high = ends or (quantiles[0], quantiles[-1])
        # A computed coordinate may vary by rounding alone. A covariate's own ends are exact.
        if high - low <= (0 if ends else 1e-9 * abs(low)):
            return np.where(shares < 1, low, low + max(1, abs(low)))
        if kind == "uniform":
            return np.interp(shares, (0, 1), (low, high))
        # Halfway to the next value, so that no knot sits on a tie.
        distinct = np.unique(np.clip(np.append(values, (low, high)), low, high))
        distinct = distinct[np.append(True, np.diff(distinct) > 1e-10 * (high - low))]
        above = np.searchsorted(distinct, quantiles[1:-1], side="right").clip(1, len(distinct) - 1)
        return np.concatenate([[low], (distinct[above - 1] + distinct[above]) / 2, [high]])

    def _timeline(self) -> Timeline:
        """Nodes and curves that grow in number with the events."""
        # Each row costs in proportion to the nodes, so they stop growing where tables are large.
        level = 3 + int(np.searchsorted([60, 400, 2e6], self.events))
        # The last cell can be most of the window, so the tail gets nodes while it has events.
        tails = np.geomspace(2.0**-level, min(6 / max(self.events, 1), 2.0**-level), 3)
        tail = weighted_quantiles(self.event_times, self.event_weights, 1 - tails)
        # Past the events, trends stop.
        end = 1.0001 * (2 * tail[2] - tail[1])
        end = end if 0 < end < 0.95 * self.horizon else self.horizon
        knots = np.unique([*self.time_knots(level), *tail, end])
        # Quantiles are far apart where the rate is low, which at the start is where it moves most.
        is_slow = len(knots) > 2 and knots[1] > 1.5001 * (knots[2] - knots[1])
        nodes = np.union1d(knots, knots[1] * _GRADED if is_slow else [])
        curve_count = 4 + 2 * int(np.searchsorted([200, 2000, 1e5], self.events))
        warp = Warp.evening(self.time_knots(5)[1:-1], 0.0, float(end))
        # Half the bend that would even out the events: all of it leaves the late times too stiff.
        bend = np.sign(warp.bend) * (np.sqrt(1 + abs(warp.bend)) - 1)
        # With fewer events the noise of centring is as large as the bias that it removes.
        is_centred = self.events > 1e5
        return Timeline(nodes, replace(warp, bend=float(bend)), curve_count, is_centred)


def _distinct_events(rows: Rows, horizon: float) -> tuple[Floats, Floats]:
    order = np.flatnonzero(rows.event_weight)
    if not len(order):
        return np.array([horizon / 2]), np.ones(1)
    order = order[np.argsort(rows.event_time[order])]
    times = rows.event_time[order]
    # Times that are equal but for rounding become equal, so that no cell is a sliver.
    is_new = np.diff(times, prepend=-1) > ROUNDING * times
    times = np.where(times > 1 - ROUNDING, 1, times)
    return times[is_new], sums_by(is_new.cumsum() - 1, rows.event_weight[order])
