"""Variances that sum each individual's squared influence: the infinitesimal jackknife.

They hold for sampling weights, and whatever the dependence between an individual's events.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.history import Rows, Schema, Totals
from polarhazard.metrics.risk_sets import ratio, source_states
from polarhazard.metrics.sorting import Runs, sorting_order
from polarhazard.metrics.spells import Spells, whole_individuals
from polarhazard.metrics.times import count_through

# Weights that differ by less than this share are equal, but for the rounding of their mean.
_EQUAL = 1e-9


def has_unequal_weights(rows: Rows, totals: Totals) -> bool:
    """Whether some of these rows of a history weigh more or less than its mean individual."""
    if rows.frequency is not None:
        return False
    mean = totals.total_weight / totals.individuals
    ends = rows.event_weight.min(initial=mean), rows.event_weight.max(initial=mean)
    return bool(ends[1] - ends[0] > _EQUAL * mean)


def robust_variances(
    terms: Iterable[tuple[Floats, Floats, Floats]],
    counted: Booleans,
    schema: Schema,
    runs: Runs,
    curves: Sequence[list[int]] | None = None,
) -> Iterator[Floats]:
    """Σ A(t)² over the individuals of ``by_individual``, before each stretch and at its times.

    A(t) = ∫ (dN − Y dΛ) / D is one's influence. During a row it is linear in the drift
    H(t) = ∫ dΛ / D, so the sum is a quadratic in H whose coefficients change only where a row
    begins or ends.

    Parameters
    ----------
    terms
        For each stretch: its times, and dΛ and D, of shape (terms, times).
    counted : (terms, transitions)
        The transitions that N counts.
    curves
        The indices of the terms that each influence adds up, all for one state. By default each
        term is a curve.
    """
    parts = [np.zeros((1 + 2 * len(counted), 1)), *map(np.vstack, terms)]
    ends, joined = np.cumsum([part.shape[1] for part in parts]), np.hstack(parts)
    del parts  # There may be a time for each row, so the rest is done in place too.
    times, (drifts, divisors) = joined[0, 1:], np.split(joined[1:], 2)
    ratio(drifts, divisors).cumsum(axis=1, out=drifts)
    if curves is not None:
        drifts = np.array([drifts[indices].sum(axis=0) for indices in curves])
    coefficients = np.zeros((3, *drifts.shape))
    for spells in whole_individuals(runs):
        spells = spells._replace(exposure_weight=spells.exposure_weight * ~spells.is_repeat(schema))
        for at, indices in enumerate(curves or [[index] for index in range(len(counted))]):
            inside = spells.take(
                spells.state == source_states(schema)[counted[indices[0]].argmax()]
            )
            first, last = (count_through(schema, times, end) for end in (inside.entry, inside.stop))
            jumps = np.zeros(len(last))
            for index in indices:
                is_event = np.isin(inside.transition, np.flatnonzero(counted[index]))
                jumps += ratio(inside.event_weight * is_event, divisors[index, last])
            _add_changes(coefficients[:, at], inside, first, last, jumps, drifts[at])

    constant, linear, quadratic = coefficients.cumsum(axis=2, out=coefficients)
    variances = np.maximum(constant + (linear + quadratic * drifts) * drifts, 0)
    return (variances[:, first - 1 : last] for first, last in pairwise(ends))


def _add_changes(
    coefficients: Floats,
    spells: Spells,
    first: Integers,
    last: Integers,
    jumps: Floats,
    drift: Floats,
) -> None:
    """Add how rows change the quadratic. ``first`` and ``last`` are indices in ``drift``."""
    # Each influence is summed in the order in which rows end, and a repeat may lie inside another.
    order = sorting_order(first + last)
    order = order[sorting_order(spells.keys[order])]
    keys, scales = spells.keys[order], spells.influence_scales[order]
    first, last, slope = first[order], last[order], spells.exposure_weight[order] * scales
    gain = jumps[order] * scales - slope * (drift[last] - drift[first])
    before = gain.cumsum() - gain
    before -= before[np.searchsorted(keys, keys)]
    intercept = before + slope * drift[first]
    during = (intercept**2 - before**2, -2 * intercept * slope, slope**2)
    for coefficient, change in zip(coefficients, during, strict=True):
        np.add.at(coefficient, first, change)
        np.subtract.at(coefficient, last, change)
    np.add.at(coefficients[0], last, (before + gain) ** 2 - before**2)
