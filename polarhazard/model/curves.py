"""Hazards, their integrals and the inverse of those, at any unit time.

Outside [0, 1] a hazard is held at its value at the nearer end. ``given`` has shape (1, 1) or
(n, 1), and ``times`` (1, T) or (n, T), increasing along each row. Results have shape (n, T).
"""

import numpy as np
from numpy.polynomial import polynomial

from polarhazard.arrays import Floats
from polarhazard.features import Features
from polarhazard.grids import interpolation
from polarhazard.intensities.base import (
    Intensity,
    compute_end_rates,
    extrapolate_hazard,
    held_integral,
)

_BISECTIONS = 48


def hazard(intensity: Intensity, features: Features, times: Floats) -> Floats:
    """α(t, x)."""
    return extrapolate_hazard(intensity, features, times)


def cumulative(intensity: Intensity, features: Features, given: Floats, times: Floats) -> Floats:
    """The integral of α over (given, t], which is 0 until ``given``."""
    if not given.any():
        values = np.maximum(held_integral(intensity, features, times), 0.0)
    elif len(given) == len(times):
        both = held_integral(intensity, features, np.hstack([given, times]))
        values = np.where(times > given, np.maximum(both[:, 1:] - both[:, :1], 0.0), 0.0)
    else:
        # Apart, the times that all rows share stay on the fast path.
        gain = held_integral(intensity, features, times) - held_integral(intensity, features, given)
        values = np.where(times > given, np.maximum(gain, 0.0), 0.0)
    # Where the hazard is 0, rounding could otherwise make the integral fall.
    return np.maximum.accumulate(values, axis=1, out=values)


def crossing_times(
    intensity: Intensity, features: Features, given: Floats, amounts: Floats
) -> Floats:
    """When the integral from ``given`` first reaches each of ``amounts``; infinite if never."""
    edges = np.union1d(intensity.edges, min(given.min(), 0.0))
    at_edges = held_integral(intensity, features, edges[None])
    targets = held_integral(intensity, features, given) + amounts
    passed = (at_edges[:, None, 1:-1] < targets[:, :, None]).sum(axis=2)
    left, width = edges[passed], np.diff(edges)[passed]

    nodes, to_coefficients = interpolation(intensity.degree + 1)
    node_times = (left[..., None] + width[..., None] * nodes).reshape(len(features), -1)
    values = held_integral(intensity, features, node_times).reshape(*targets.shape, -1)
    excess = np.tensordot(to_coefficients, values - targets[..., None], axes=(1, 2))
    position = np.full(targets.shape, 0.5)
    for halving in range(2, _BISECTIONS):
        short = polynomial.polyval(position, excess, tensor=False) < 0
        position += np.where(short, 1.0, -1.0) * 0.5**halving

    lacking = targets - at_edges[:, -1:]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        beyond = 1.0 + lacking / compute_end_rates(intensity, features)[:, 1:]
    return np.maximum(np.where(lacking > 0, beyond, left + width * position), given)
