"""Which tied times get a cell of their own."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from polarhazard.arrays import Booleans, Floats, Integers

# Fewer events at one time, or in one group of cells, are left to the smooth intensity.
MIN_CELL_EVENT_COUNT, MIN_GROUP_EVENT_COUNT = 5, 10
# A spike has this multiple of its neighbours' rate, and this deviance (a z of 4.5) against it.
MIN_RATE_RATIO, MIN_DEVIANCE = 1.2, 20.0
# On each side, the neighbourhood extends until it has both this many times and events.
NEIGHBOUR_TIME_COUNT, NEIGHBOUR_EVENT_COUNT = 3, 30.0
# The bias of jittering that is tolerated, in standard errors of the total event count.
MAX_JITTER_BIAS = 0.25

type GroupKind = Literal["steps", "spikes", "arrivals"]


@dataclass(frozen=True, eq=False)
class CellGroup:
    """Cells of one state whose point masses are fitted together.

    Attributes
    ----------
    kind
        The ordinary steps of a coarse lattice, spikes of events, or spikes of arrivals.
    cell_indices, at_risk : (cells,)
    event_weights : (transitions, cells)
    """

    kind: GroupKind
    cell_indices: Integers
    at_risk: Floats
    event_weights: Floats

    def applies_to(self, transition: int) -> bool:
        """Return whether the transition's rate in these cells may differ from that around them."""
        return self.kind == "arrivals" or bool(self.event_weights[transition].any())


class Segments(NamedTuple):
    """Effective events and exposure: odd entries are tied times, and even ones the time between."""

    events: Floats
    exposure: Floats

    @classmethod
    def from_tied_times(cls, events: Floats, exposure: Floats) -> Self:
        """Return segments with nothing between the tied times."""
        padded = np.zeros((2, 2 * len(events) + 1))
        padded[:, 1::2] = events, exposure
        return cls(*padded)


def is_coarse(events: Floats, at_risk: Floats) -> bool:
    """Return whether jittering the ``events`` of each step would visibly bias the rate.

    Uniform jitter lowers a rate of λ per step by a fraction of about λ²/12.
    """
    rates = -np.log1p(-np.minimum(events / (at_risk + 1), 0.99))
    return bool(events @ rates**2 / 12 > MAX_JITTER_BIAS * np.sqrt(events.sum()))


def find_spikes(segments: Segments) -> Booleans:
    """Return which tied times have far more events than their neighbours on both sides predict.

    Spikes are removed from the neighbourhoods and the test is repeated, to find adjacent ones.
    """
    events, exposure = segments.events[1::2], segments.exposure[1::2]
    is_spike = np.zeros(len(events), bool)
    while True:
        background = np.array(segments)
        background[:, 1::2] *= ~is_spike
        left = _sum_preceding_neighbours(background)
        right = _sum_preceding_neighbours(background[:, ::-1])[:, ::-1]
        is_above = [_exceeds_neighbours(events, exposure, *side) for side in (left, right)]
        # At the ends of follow-up only one side has exposure.
        has_exposure = [side[1] > 0 for side in (left, right)]
        is_new = np.all(np.equal(is_above, has_exposure), axis=0) & np.any(is_above, axis=0)
        is_new &= ~is_spike & (events >= MIN_CELL_EVENT_COUNT)
        if not is_new.any():
            return is_spike
        is_spike |= is_new


def _sum_preceding_neighbours(segments: Floats) -> Floats:
    """Return the events and exposure in the neighbourhood before each tied time: (2, times)."""
    cumulative = np.pad(segments.cumsum(axis=1), ((0, 0), (1, 0)))
    ends = np.arange(1, segments.shape[1], 2)
    min_events = cumulative[0, ends] - NEIGHBOUR_EVENT_COUNT + 1e-6
    by_events = np.searchsorted(cumulative[0], min_events, side="right") - 1
    starts = np.minimum(by_events, ends - 2 * NEIGHBOUR_TIME_COUNT).clip(0)
    sums = cumulative[:, ends] - cumulative[:, starts]
    return sums * (sums[1] > 1e-9 * cumulative[1, -1])


def _exceeds_neighbours(
    events: Floats, exposure: Floats, neighbour_events: Floats, neighbour_exposure: Floats
) -> Booleans:
    """Test each time's share of the events against its share of the exposure."""
    total = events + neighbour_events
    scaled_exposure = np.maximum(MIN_RATE_RATIO * exposure, 1e-300)
    expected = total * scaled_exposure / (scaled_exposure + neighbour_exposure)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        deviance = 2 * xlogy(events, events / expected)
        deviance += 2 * xlogy(neighbour_events, neighbour_events / (total - expected))
    return (neighbour_exposure > 0) & (events > expected) & (deviance > MIN_DEVIANCE)
