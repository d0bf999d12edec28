"""Intensities β(t, z) exp(s(x)): free in time and a few features z, proportional in the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.base import Fits, Member
from polarhazard.families.projection import Projection, projections
from polarhazard.families.training import Training
from polarhazard.features import Predictor
from polarhazard.grids import largest, powers
from polarhazard.intensities import Intensity
from polarhazard.moments import Batch
from polarhazard.regression import STEADY, Regression, tempered

_MOST_FEATURES = 2
# The deviance that a feature's interactions must explain before it is set free.
_LEAST_EVIDENCE = 25


def stratified(training: Training, fit: Regression) -> list[Projection]:
    """Sieves over the features that the fit finds least proportional, times its other effects."""
    # A bound on the sieve would not bound the product.
    features = _least_proportional(training, fit) if training.bound is None else []
    frees = (features[:count] for count in range(1, len(features) + 1))
    return [candidate for free in frees for candidate in _free_in(free, training, fit)]


def _least_proportional(training: Training, fit: Regression) -> list[int]:
    evidence = fit.deviance_by_feature(
        [block for block in fit.layout.effects if block.is_interaction], len(training.columns)
    )
    return [at for at in largest(evidence, _MOST_FEATURES) if evidence[at] > _LEAST_EVIDENCE]


def _free_in(features: list[int], training: Training, fit: Regression) -> list[Projection]:
    others = [
        block
        for block in fit.layout.effects
        if block.profile == STEADY and any(f.feature not in features for f in block.term)
    ]
    if not others:
        return []
    at = fit.layout.positions(others)
    offset = Predictor(tuple(block.term for block in others), fit.theta[at])
    (projection,) = projections(
        training,
        [Predictor.of("trend", {feature: 1}) for feature in features],
        ends=[(-1, 1)] * len(features),
        offset=offset,
        spent=float(fit.freedom[at].sum()),
    )
    if training.share == 1:
        return [projection]
    fits, variance = projection.rehearse(training.batch), training.loss_variance
    (best,) = largest(-np.array([m.loss / variance + 2 * m.dimension for m in fits.members]))
    rough = fits.mix(np.eye(len(fits.members))[best])
    step = _OffsetStep(rough, fit.precisions[at], fit.rarities(training.features.encoder)[at])
    return [_Sampled(**vars(projection), rehearsed=fits.members, last_step=step)]


class _OffsetStep(NamedTuple):
    """The sieves' best fit to the sample, and the prior and rarity of the offset's coefficients."""

    rough: Intensity
    precisions: Floats
    rarities: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class _Sampled(Projection):
    """Sieves whose offset was found on a sample, and takes a Newton step on all rows."""

    offset: Predictor
    rehearsed: Sequence[Member]
    last_step: _OffsetStep

    def rehearse(self, sample: Batch) -> Fits:
        return Fits(self.rehearsed, lambda weights: self.last_step.rough)

    def slope(self, training: Batch) -> list[Floats]:
        rows, features = training.rows, training.features
        ends = np.column_stack([rows.start, rows.stop])
        start, stop = self.last_step.rough.integral(features, ends).T
        expected = rows.exposure_weight * np.maximum(stop - start, 0)
        # Smooth errors in the rough sieve are fitted too, so that they do not move the offset.
        nuisance = [powers(z(features), 4)[1:] for z in self.coordinates]
        design = np.vstack([features.design(self.offset.terms), np.ones(len(rows)), *nuisance])
        gradient = np.inner(design, rows.event_weight - expected)
        design *= np.sqrt(expected)
        return [gradient, np.inner(design, design)]

    def step(self, slope: list[Floats]) -> _Sampled:
        gradient, curvature = slope
        theta, (_, prior, rarities) = self.offset.coefficients, self.last_step
        nuisance = (0, len(gradient) - len(theta))
        precisions = np.pad(prior, nuisance) + 1e-6 * (1 + curvature.diagonal())
        gradient = gradient - np.pad(prior * theta, nuisance)
        change = np.linalg.solve(curvature + np.diag(precisions), gradient)[: len(theta)]
        theta = theta + tempered(change, rarities)
        return replace(self, offset=replace(self.offset, coefficients=theta))
