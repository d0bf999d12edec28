"""Linear effects against a free baseline: Cox's partial likelihood, or Lin and Ying's.

Where rows begin at different times, a covariate can take the blame for a bump that a smooth
baseline misses. Against a rate of its own in each of many fine cells, it cannot.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from polarhazard.arrays import Floats, Integers
from polarhazard.execution import Node, OptionalClient, constant
from polarhazard.families.margins import Margins
from polarhazard.features.predictor import LARGEST_LOG
from polarhazard.fitting import passes
from polarhazard.fitting.sampling import Reader
from polarhazard.history import EventHistory
from polarhazard.history.rows import Rows
from polarhazard.moments import Batch
from polarhazard.regression import Regression

_MOST_CELLS, _MOST_STEPS = 1024, 8
# After a step of this squared length in standard errors, the next would hardly show.
_NEARLY_SETTLED = 0.02
# In log rate for one standard deviation. A longer way shows that the events are too few to tell.
_FARTHEST = 1.0


def fine_edges(margins: Margins) -> Floats:
    """Cells that end at the sample's events, and hold about equally many."""
    times = margins.event_times
    inner = times[:: -(-len(times) // _MOST_CELLS)]
    return np.union1d(inner, [0, 1])


def with_free_baselines(
    history: EventHistory,
    client: OptionalClient,
    compute: Callable[[Node], Any],
    reader: Reader,
    fits: Sequence[Regression],
    grids: dict[int, Floats],
) -> list[Regression]:
    """The fits, with their effects moved to where the score is 0 on these grids, by transition.

    The baselines follow. A fit stays as it is where no such point is found nearby.
    """
    found = list(fits)
    cases = [(at, fits[at], edges) for at, edges in grids.items() if not fits[at].is_stuck]
    for _ in range(_MOST_STEPS):
        if not cases:
            break
        shared = constant(reader, "reader"), _cell_sums, constant(cases, "regressions")
        totals, unsettled = compute(passes.sum_over(history, client, *shared, name="partial")), []
        for (at, fit, edges), sums in zip(cases, totals, strict=True):
            slope, effects = _score(fit, sums), slice(len(fit.layout.baseline), None)
            step = fit.covariance[:, effects] @ slope
            moved = replace(fit, theta=fit.theta + step)
            way = np.abs(moved.theta - fits[at].theta)[effects].max()
            if fit.layout.link == "log" and way > _FARTHEST:
                continue
            if slope @ step[effects] < _NEARLY_SETTLED:
                found[at] = moved
            else:
                unsettled.append((at, moved, edges))
        cases = unsettled
    return found


def _cell_sums(
    rows: Rows, reader: Reader, cases: Sequence[tuple[int, Regression, Floats]]
) -> list[list[Floats]]:
    """For each (transition, fit, edges), what ``_score`` needs from these rows."""
    return [_sums(reader.batch(rows, transition), fit, edges) for transition, fit, edges in cases]


def _score(fit: Regression, sums: Sequence[Floats]) -> Floats:
    """Σ ∫ (x − x̄(t)) (dN − α Y dt), where x̄ is the mean of those at risk in each cell."""
    at_risk, events, expected = sums
    # An event at which nobody is at risk compares with nothing.
    is_held = at_risk[:, 0] > 1e-12 * at_risk[:, 0].max()
    at_risk, events = at_risk[is_held], events[is_held]
    means, observed = at_risk[:, 1:] / at_risk[:, :1], events[:, 0]
    if fit.layout.link == "identity":
        observed = observed - at_risk[:, 1:] @ fit.theta[len(fit.layout.baseline) :]
    return events[:, 1:].sum(axis=0) - expected - observed @ means


def _sums(batch: Batch, fit: Regression, edges: Floats) -> list[Floats]:
    """By cell, Σ (1, x) over the time at risk and over events; and an additive fit's Σ x xᵀβ."""
    rows, [terms] = batch.rows, fit.layout.group_terms
    x = batch.features.design(terms)
    effects = fit.theta[len(fit.layout.baseline) :] @ x
    weights, expected = rows.exposure_weight, np.zeros(len(x))
    if fit.layout.link == "log":
        weights = weights * np.exp(np.minimum(effects, LARGEST_LOG))
    else:
        expected = x @ (weights * (rows.stop - rows.start) * effects)
    values, widths = np.column_stack([np.ones(len(batch)), x.T]), np.diff(edges)[:, None]

    def by_cell(cells: Integers, masses: Floats, which: Integers | slice) -> Floats:
        entries = masses, cells, np.arange(len(cells) + 1)
        return sparse.csc_array(entries, shape=(len(widths), len(cells))) @ values[which]

    def until(cells: Integers, places: Floats, which: Integers | slice) -> Floats:
        """The sums over the time from 0 to these moments."""
        ending = by_cell(cells, weights[which], which)
        beyond = ending[::-1].cumsum(axis=0)[::-1] - ending
        return widths * (beyond + by_cell(cells, weights[which] * (1 + places) / 2, which))

    at_risk = until(*batch.stops(edges), slice(None)) - until(*batch.starts(edges), batch.late)
    events = by_cell(batch.event_times(edges)[0], rows.event_weight[batch.events], batch.events)
    return [at_risk, events, expected]
