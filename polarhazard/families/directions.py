"""The search for the directions V of one or two indices, α(t, x) = β(t, Vx)."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.families.links import REACH, Link, bins_of, fit_link, table
from polarhazard.families.training import Training, linear_blocks
from polarhazard.features import Features
from polarhazard.grids import powers
from polarhazard.moments import Batch
from polarhazard.regression import Prior

DENSE = Prior(pooled=frozenset({"index"}))
SPARSE = Prior()


def standardised(features: Features) -> Floats:
    return features.design([block.term for block in linear_blocks(features)])


@dataclass(frozen=True, eq=False)
class Index:
    """Directions, with a rough link fitted along them: enough to tell which way to turn.

    Attributes
    ----------
    directions : (indices, features)
        Such that over the events the indices have unit variance and no correlation.
    leverage : (indices, features)
        The covariance of each index with each feature.
    """

    directions: Floats
    leverage: Floats
    centres: Floats
    nodes: Floats
    link: Link

    def derivatives(self, batch: Batch, z: Floats) -> list[Floats]:
        """The log-likelihood's gradient and Gauss-Newton curvature, in V and in the link.

        Their shapes are (indices, terms) and (indices, terms, indices, terms).
        """
        indices = self.directions @ z - self.centres[:, None]
        bins, slopes = bins_of(indices), self.link.slopes
        exposure, events = batch.node_exposure(self.nodes), batch.node_events(self.nodes)

        def integrals(weights: Floats, values: Floats, bins: Integers) -> Floats:
            return np.einsum("kn,kn->n", weights, values.take(bins, axis=1))

        moved = self.link.rates * slopes
        scores = -np.array([integrals(exposure.dense, own, bins) for own in moved])
        scores[:, batch.events] += [integrals(events.dense, s, bins[batch.events]) for s in slopes]
        # Moves that a change of link would undo are fitted too, so that its errors do not turn V.
        bends = powers(np.clip(indices, -REACH, REACH), 4)[2:]
        design = np.vstack([z, np.ones(len(batch)), *bends])
        curvature = np.empty(2 * (len(indices), len(design)))
        for a, b in combinations_with_replacement(range(len(indices)), 2):
            weights = integrals(exposure.dense, moved[a] * slopes[b], bins)
            curvature[a, :, b] = curvature[b, :, a] = np.inner(design * weights, design)
        return [np.inner(scores, design), curvature]

    def turned(self, derivatives: list[Floats], prior: Prior) -> Floats:
        """The directions after one Gauss-Newton step, shrunk as the prior learns to."""
        indices, count = self.directions.shape
        gradient = derivatives[0].ravel()
        curvature = derivatives[1].reshape(len(gradient), -1)
        curvature = curvature + 1e-6 * (1 + curvature.diagonal().max()) * np.eye(len(gradient))
        own = np.tile(np.arange(len(gradient) // indices) < count, indices)
        across = curvature[~own][:, own]
        absorbed = np.linalg.solve(curvature[~own][:, ~own], across).T
        curvature = curvature[own][:, own] - absorbed @ across
        target = gradient[own] - absorbed @ gradient[~own] + curvature @ self.directions.ravel()
        precisions = np.full(len(target), float(count))
        if not prior.pooled:
            for _ in range(2):
                kinds = {("index", 1): np.arange(len(target))[:, None]}
                precisions = prior.precisions(kinds, curvature, target, precisions)
        return np.linalg.solve(curvature + np.diag(precisions), target).reshape(indices, count)


class Search:
    """Gauss-Newton on the training rows, from rough directions."""

    def __init__(self, training: Training) -> None:
        self.batch = training.batch
        self.z = standardised(training.features)
        self.nodes = np.unique(training.margins.time_knots(3))
        baseline = training.baseline.intensity()
        self.offset = np.interp(self.nodes, baseline.edges, baseline.baseline)
        at_events = self.z[:, self.batch.events]
        weights = self.batch.rows.event_weight[self.batch.events]
        self.mean = np.average(at_events, axis=1, weights=weights)
        centred = (at_events - self.mean[:, None]) * np.sqrt(weights)
        self.covariance = (centred @ centred.T + np.eye(len(centred))) / (weights.sum() + 1)

    @property
    def metric(self) -> Floats:
        """The covariance, steadied where features are nearly collinear."""
        return self.covariance + 0.05 * np.eye(len(self.z))

    def refine(self, index: Index, prior: Prior, steps: int) -> Index:
        for _ in range(steps):
            turned = self.along(index.turned(index.derivatives(self.batch, self.z), prior), index)
            gain = turned.link.merit - index.link.merit
            if prior is DENSE and gain < 0:
                turned = self.along(turned.directions + index.directions, index)
                gain = turned.link.merit - index.link.merit
                if gain < 0:
                    break
            index = turned
            if abs(gain) < 0.2:
                break
        return index

    def along(self, directions: Floats, near: Index | None = None) -> Index:
        """The link along these directions, once they are made orthonormal."""
        if not directions.any():
            directions = np.ones_like(directions)
        spread = directions @ self.covariance @ directions.T
        spread += 1e-12 * spread.trace() * np.eye(len(spread))
        directions = np.linalg.solve(np.linalg.cholesky(spread), directions)
        centres, batch = directions @ self.mean, self.batch
        indices = directions @ self.z - centres[:, None]
        observed = table(batch.node_events(self.nodes).dense, indices[:, batch.events])
        exposure = table(batch.node_exposure(self.nodes).dense, indices)
        link = fit_link(observed, exposure, self.offset, len(indices), near.link if near else None)
        return Index(directions, directions @ self.covariance, centres, self.nodes, link)


def oriented(direction: Floats) -> Floats:
    """The direction or its opposite, whichever has its largest coefficient positive."""
    sizes = np.abs(direction)
    return direction if direction[np.argmax(sizes >= 0.999 * sizes.max())] >= 0 else -direction
