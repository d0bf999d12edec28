"""Cells on a line, polynomials on them, and small array functions that many layers share."""

from functools import cache

import numpy as np

from polarhazard.arrays import Floats, Integers

# A value this close to an edge, relative to its size, is on the edge.
ROUNDING = 1e-12


def weighted_quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    """The smallest value with more than each share ``levels`` of the weight at or below it."""
    # Equal weights put round levels exactly on a step, where the last bit of a sum would decide.
    nudged = np.clip(levels - 3.14159e-9, 0, 1)
    return np.quantile(values, nudged, weights=weights, method="inverted_cdf")


def count_below(thresholds: Floats, values: Floats) -> Integers:
    """How many of the sorted ``thresholds`` are less than each value."""
    if len(thresholds) > 200 or values.size < 4000:
        return np.searchsorted(thresholds, values)
    # Comparing with every threshold is several times as fast as a binary search's branches.
    counts = np.zeros(values.shape, np.uint8)
    for threshold in thresholds:
        counts += (values > threshold).view(np.uint8)
    return counts.astype(np.intp)


def time_cells(edges: Floats, times: Floats) -> tuple[Integers, Floats]:
    """Each time's cell, open on the left, and its place in that cell, from −1 to 1."""
    return _place(edges, count_below(edges[1:-1] * (1 + ROUNDING), times), times)


def covariate_cells(edges: Floats, values: Floats) -> tuple[Integers, Floats]:
    """Like ``time_cells``, with cells open on the right and values clamped to the edges."""
    inner = edges[1:-1]
    cells = count_below(inner - ROUNDING * (np.abs(inner) + np.diff(edges[:-1])), values)
    return _place(edges, cells, values)


def _place(edges: Floats, cells: Integers, values: Floats) -> tuple[Integers, Floats]:
    place = (values - edges[cells]) * (2 / (edges[1:] - edges[:-1]))[cells] - 1
    return cells, np.minimum(np.maximum(place, -1, out=place), 1, out=place)


def largest(scores: Floats, count: int = 1) -> list[int]:
    """The positions of the highest scores, best first. No choice hangs on a score's last bits."""
    return np.argsort(-scores.round(6), kind="stable")[:count].tolist()


def posterior_median(log_likelihoods: Floats) -> int:
    """The position with half of the likelihood on each side."""
    posterior = np.cumsum(np.exp(np.maximum(log_likelihoods - log_likelihoods.max(), -50)))
    return int(np.searchsorted(posterior, 0.4999 * posterior[-1]))


def sums_by(groups: Integers, values: Floats, count: int = 0) -> Floats:
    """The sum of the values in each of at least ``count`` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def powers(values: Floats, count: int) -> Floats:
    """``values`` to the powers 0 to ``count`` − 1, along a new first axis."""
    result = np.empty((count, *values.shape))
    result[0] = 1
    for power in range(1, count):
        np.multiply(result[power - 1], values, out=result[power])
    return result


@cache
def interpolation(degree: int, low: float = 0.0) -> tuple[Floats, Floats]:
    """Points in (low, 1), and the matrix M that gives a polynomial's coefficients as M @ values."""
    points = np.polynomial.chebyshev.chebpts1(degree + 1) * (1 - low) / 2 + (1 + low) / 2
    return points, np.linalg.inv(powers(points, degree + 1)).T


def column_products(left: Floats, right: Floats) -> Floats:
    """Every row of ``left`` times every row of ``right``: (a, n) and (b, n) give (a·b, n)."""
    return (left[:, None] * right).reshape(len(left) * len(right), right.shape[-1])


def hat_values(nodes: Floats, times: Floats) -> Floats:
    """The weight of each node in linear interpolation at each time: (nodes, times)."""
    cells, place = time_cells(nodes, times)
    values, columns = np.zeros((len(nodes), len(times))), np.arange(len(times))
    values[cells, columns] = (1 - place) / 2
    values[cells + 1, columns] = (1 + place) / 2
    return values


def hat_integrals(nodes: Floats, times: Floats) -> Floats:
    """The integrals of ``hat_values`` from 0 to each time: (nodes, times)."""
    cells, place = time_cells(nodes, times)
    halves = (nodes[1:] - nodes[:-1]) / 2
    passed = np.arange(len(nodes))[:, None] - np.arange(len(halves))
    whole = (passed <= 0) * np.append(0, halves)[:, None]
    whole += (passed < 0) * np.append(halves, 0)[:, None]
    integrals, columns = whole.take(cells, axis=1), np.arange(len(times))
    share, half = (1 + place) / 2, halves[cells]
    integrals[cells, columns] += half * share * (2 - share)
    integrals[cells + 1, columns] = half * share**2
    return integrals
