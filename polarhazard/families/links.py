"""A rough link β(t, z) over one or two indices z, fitted to a table of binned rows."""

from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.grids import hat_values

# An index, standardised, is binned over this many standard deviations each side of its mean.
REACH = 3.6
# The bins and the nodes along each index, by the number of indices.
_BINS = {1: 63, 2: 25}
_INDEX_NODES = {1: 13, 2: 7}
_TIME_NODES = 5


class _Basis(NamedTuple):
    """Hats in time, smoothed hats in the indices with their slopes along each, and the penalty."""

    by_time: Floats
    by_index: Floats
    by_slope: Floats
    roughness: Floats


@dataclass(frozen=True, eq=False)
class Link:
    """A penalised Poisson regression on the table of time nodes by bins.

    Attributes
    ----------
    rates : (nodes, bins)
        β.
    slopes : (indices, nodes, bins)
        The derivative of log β in each index.
    merit
        The log-likelihood, less a charge for roughness.
    """

    coefficients: Floats
    rates: Floats
    slopes: Floats
    merit: float


def bins_of(indices: Floats) -> Integers:
    """The bin of each row, from its standardised indices of shape (indices, n)."""
    count = _BINS[len(indices)]
    own = np.clip((indices + REACH) * (count / (2 * REACH)), 0, count - 1).astype(np.intp)
    return reduce(lambda bins, more: bins * count + more, own)


def table(by_node: Floats, indices: Floats) -> Floats:
    """The sums of weights of shape (nodes, n) in each bin."""
    bins, size = bins_of(indices), _BINS[len(indices)] ** len(indices)
    return np.array([np.bincount(bins, weights, minlength=size) for weights in by_node])


def fit_link(
    observed: Floats, exposure: Floats, offset: Floats, indices: int, near: Link | None
) -> Link:
    """The link for these tables, around the log rate ``offset`` at each node."""
    by_time, by_index, by_slope, roughness = _basis(len(offset), indices)
    exposure = exposure * np.exp(offset)[:, None]

    def evaluate(theta: Floats) -> tuple[Floats, Floats]:
        logs = np.minimum(by_time.T @ theta @ by_index, 30)
        return logs, exposure * np.exp(logs)

    theta = np.zeros((len(by_time), len(by_index))) if near is None else near.coefficients
    logs, expected = evaluate(theta)
    for _ in range(12):
        gradient = (by_time @ (observed - expected) @ by_index.T).ravel()
        gradient -= roughness @ theta.ravel()
        by_node = (by_index * expected[:, None]) @ by_index.T
        curvature = np.tensordot(by_time[:, None] * by_time, by_node, 1).transpose(0, 2, 1, 3)
        step = np.linalg.solve(curvature.reshape(roughness.shape) + roughness, gradient)
        theta = theta + step.reshape(theta.shape) / max(1, np.abs(step).max() / 2)
        logs, expected = evaluate(theta)
        if step @ gradient < 4:
            break
    merit = np.vdot(observed, logs) - expected.sum() - theta.ravel() @ roughness @ theta.ravel() / 2
    return Link(theta, np.exp(logs + offset[:, None]), by_time.T @ theta @ by_slope, float(merit))


@cache
def _basis(nodes: int, indices: int) -> _Basis:
    times, size, bins = min(nodes, _TIME_NODES), _INDEX_NODES[indices], _BINS[indices]
    by_time = hat_values(np.linspace(0, 1, times), np.linspace(0, 1, nodes))
    distance = np.linspace(0, size - 1, bins) - np.arange(size)[:, None]
    hats = np.exp(-(distance**2) / 0.8)
    hats /= hats.sum(axis=0)

    def on_each_index(own: Floats, others: Floats) -> Floats:
        factors = ([own if a == b else others for b in range(indices)] for a in range(indices))
        return np.array([reduce(np.kron, each) for each in factors])

    def squared(count: int, order: int) -> Floats:
        differences = np.diff(np.eye(count), order, axis=0)
        return differences.T @ differences

    # Two indices have coarser nodes, so each pays half its mean penalty over the other's.
    steps, bends = (
        on_each_index(squared(size, order), np.eye(size) / (2 * size)).sum(axis=0)
        for order in (1, 2)
    )
    roughness = np.kron(np.eye(times), 2 * bends + 0.1 * steps)
    level = 0.2 * np.eye(len(steps)) * size / len(steps)
    roughness += np.kron(squared(times, 1), level + 4 * steps)
    return _Basis(
        by_time,
        on_each_index(hats, hats)[0],
        on_each_index(np.gradient(hats, 2 * REACH / bins, axis=1), hats),
        roughness + 1e-3 * np.eye(len(roughness)),
    )
