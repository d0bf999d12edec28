"""The empirical risk on a grid, and its minimiser over any sieve."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.grids import sums_by
from polarhazard.sieves.base import Sieve
from polarhazard.sieves.basis import Axis, Basis
from polarhazard.sieves.moments import Moments
from polarhazard.sieves.smoothing import smooth
from polarhazard.sieves.solver import minimise
from polarhazard.sieves.space import Space
from polarhazard.sieves.spline import Spline

# Marginal rates are steadied by this many events at the overall rate.
_STEADYING_EVENTS = 2.0
# A direction with less than this share of the average exposure has none.
_NO_EXPOSURE = 1e-12


@dataclass(frozen=True, eq=False)
class Solution:
    """The minimiser over one sieve, on the grid, with n times its risk on the learning rows."""

    coefficients: Floats
    freedom: float
    loss: float


class Problem:
    """The risk θᵀGθ − 2θᵀb of training rows, for every sieve on one grid.

    Cells with little exposure borrow from a coarser fit, the product of the marginal rates: the
    moments of one imaginary event spread over the grid at that rate are kept beside the real ones.
    """

    def __init__(self, axes: Sequence[Axis], training: Moments, learning: Moments) -> None:
        self.axes = axes
        zeroth = (slice(None), 0) * len(axes)
        has_exposure = training.exposure[zeroth].sum() > 0
        if not has_exposure:
            # Events with no time at risk say nothing of a rate, and their risk has no minimum.
            training = training * 0
        exposure, events = training.exposure[zeroth], training.events[zeroth]
        self.count = max(float(training.counts.sum()), 1e-3)
        self.exposure_per_event = float(exposure.sum()) / self.count if has_exposure else 1.0
        rate = max(float(events.sum()), 0) / (self.exposure_per_event * self.count)

        self.noise = rate**2 * self.exposure_per_event
        self.margins, imagined_exposure, imagined_events = [], [], []
        for position, axis in enumerate(axes):
            others = tuple(other for other in range(len(axes)) if other != position)
            time = np.maximum(exposure.sum(others), 0) / self.exposure_per_event
            count = training.counts.sum(others)
            self.margins.append((time, count))
            share = _steadied(time, count) / len(time)
            observed = events.sum(others) / max(rate * self.exposure_per_event, 1e-300)
            even = np.array([(r + 1) % 2 / (r + 1) for r in range(2 * axis.degree + 1)])
            imagined_exposure.append(np.outer(share, even))
            relative_rate = _steadied(observed, time)
            imagined_events.append(np.outer(share * relative_rate, even[: axis.degree + 1]))

        prior_exposure = self.exposure_per_event * reduce(np.multiply.outer, imagined_exposure)
        prior_events = rate * self.exposure_per_event * reduce(np.multiply.outer, imagined_events)
        self.training, self.learning = training, learning
        self.prior = Moments(prior_exposure, prior_events, np.zeros(()))

    def solve(self, sieve: Sieve, bound: float, pieces: int, share: float = 1.0) -> Solution:
        """The ERM over the functions of the sieve with values in [0, ``bound``].

        ``pieces`` is how finely each axis is cut to check the bounds, and ``share`` how much of
        a learnt penalty to apply.
        """
        space = Space.of(sieve, self.axes, pieces)
        try:
            theta, freedom = self._minimise(sieve, space, self.training, bound, share)
        except np.linalg.LinAlgError:
            # Rounding has swamped the moments, as when weights span 15 orders of magnitude.
            theta, freedom = self._minimise(sieve, space, self.prior, bound, share)
        on_grid = space.expand(theta)
        return Solution(on_grid, freedom, self.learning.loss(on_grid))

    def _minimise(
        self, sieve: Sieve, space: Space, moments: Moments, bound: float, share: float
    ) -> tuple[Floats, float]:
        """The coefficients in each block of the space, and their degrees of freedom."""
        if sieve.penalty == 0:
            gram, target = self._fill_gaps(*_system(space, moments), *_system(space, self.prior))
        else:
            # A roughness penalty does most of the borrowing, from the neighbouring cells.
            imagined = 0.5 if isinstance(sieve, Spline) else float(sieve.penalty) * space.dimension
            gram, target = _system(space, moments + self.prior * imagined)

        if sieve.penalty == "auto":
            differences = [basis.differences for basis in space.bases]
            masses = [
                _under(b, count) for b, (_, count) in zip(space.bases, self.margins, strict=True)
            ]
            flat, freedom = smooth(
                gram[0], target[0], differences, masses, self.noise, space.controls, bound, share
            )
            return flat[None], freedom
        if isinstance(sieve, Spline) and sieve.penalty:
            gram += float(sieve.penalty) * self.exposure_per_event * self._roughness(space)
        return minimise(gram, target, space.controls, bound), space.dimension

    def _fill_gaps(
        self, gram: Floats, target: Floats, prior_gram: Floats, prior_target: Floats
    ) -> tuple[Floats, Floats]:
        """Give the coarser fit's value to the directions with no exposure, and touch no other."""
        floor = _NO_EXPOSURE * self.count
        with suppress(np.linalg.LinAlgError):
            # Usually there are no gaps, and this shows it far sooner than eigenvalues.
            np.linalg.cholesky(gram - 1e3 * floor * prior_gram)
            return gram, target
        scales, frame = np.linalg.eigh(prior_gram)
        # Tied knots can make a basis linearly dependent. Any scale suits such a direction.
        largest = scales[:, -1:]
        roots = np.sqrt(np.where(scales > 1e-13 * largest, scales, largest))[:, None]
        whiten, colour = frame / roots, frame * roots
        exposure, directions = np.linalg.eigh(whiten.mT @ gram @ whiten)
        empty = exposure < np.maximum(floor, 1e-14 * exposure[:, -1:])
        if not empty.any():
            return gram, target
        whiten, colour = whiten @ directions, colour @ directions
        exposure = np.where(empty, 1e-9 * np.maximum(exposure[:, -1:], self.count), exposure)
        observed, prior = ((b[:, None] @ whiten)[:, 0] for b in (target, prior_target))
        observed = np.where(empty, exposure * prior, observed)
        return colour * exposure[:, None] @ colour.mT, (colour @ observed[..., None])[..., 0]

    def _roughness(self, space: Space) -> Floats:
        """Squared differences along each axis, each measured against the rate where it lies."""
        scales = [
            _local_scale(b, *margin) for b, margin in zip(space.bases, self.margins, strict=True)
        ]
        total = np.zeros((space.dimension, space.dimension))
        for position, (basis, scale) in enumerate(zip(space.bases, scales, strict=True)):
            differences, sizes = basis.differences, np.abs(basis.differences)
            bending = differences.T * (sizes @ scale / sizes.sum(axis=1)) @ differences
            before, after = (
                reduce(np.multiply.outer, part, np.ones(1)).ravel()
                for part in (scales[:position], scales[position + 1 :])
            )
            blocks = total.reshape(2 * (len(before), basis.dimension, len(after)))
            diagonal = np.einsum("aibajb->abij", blocks)
            diagonal += np.outer(before, after)[..., None, None] * bending
        return total


def _system(space: Space, moments: Moments) -> tuple[Floats, Floats]:
    return space.gram(moments.exposure), space.target(moments.events)


def _steadied(numerator: Floats, denominator: Floats) -> Floats:
    return (numerator + _STEADYING_EVENTS) / (denominator + _STEADYING_EVENTS)


def _local_scale(basis: Basis, time: Floats, count: Floats) -> Floats:
    """The exposure per event under each function, relative to the whole grid's."""
    return _steadied(_under(basis, time), _under(basis, count))


def _under(basis: Basis, by_cell: Floats) -> Floats:
    middles = np.abs(basis.coefficients[:, :, 0])
    return sums_by(basis.functions.ravel(), (middles * by_cell[:, None]).ravel())
