"""Functions of time and one linear index of the covariates: Definition 4."""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil, log, sqrt
from typing import Literal

import numpy as np
import scipy.linalg

from polarhazard import limits
from polarhazard.arrays import Floats
from polarhazard.errors import LimitError, OptionError
from polarhazard.families.base import Candidate
from polarhazard.families.directions import DENSE, SPARSE, Search, oriented
from polarhazard.families.projection import projections
from polarhazard.families.screening import Residuals
from polarhazard.families.tensor import SieveFamily
from polarhazard.families.training import Training
from polarhazard.families.turning import sieves_along
from polarhazard.features import Predictor
from polarhazard.grids import largest


@dataclass(frozen=True, kw_only=True)
class SingleIndex(SieveFamily):
    """Intensities β(t, vᵀx), with the link β in a sieve and v a direction.

    Parameters
    ----------
    sieves, collection
        As for :class:`Tensor`, over time and the index.
    net
        The directions. "search" looks for them on the training rows, from four starts. "paper" is a
        Δ-net of the half sphere with Δ = (n log n)^(−1/2), and a number is one with that Δ. A net
        has about Δ^(1−d) points, and takes each covariate's range as [0, 1].

    Examples
    --------
    >>> import polarhazard as ph
    >>> family = ph.SingleIndex(ph.PiecewisePolynomial(degree=1), net=0.1)
    """

    net: Literal["search", "paper"] | float = "search"

    def __post_init__(self) -> None:
        super().__post_init__()
        is_step = isinstance(self.net, int | float) and self.net > 0
        if not is_step and self.net not in ("search", "paper"):
            raise OptionError(f'net is "search", "paper" or a step above 0, not {self.net!r}.')

    def propose(self, training: Training) -> list[Candidate]:
        if not training.columns:
            return list(projections(training, [], self.kinds, collection=self.collection))
        if self.net == "search":
            return self._searched(training)
        n = max(training.individuals, 2)
        step = (n * log(n)) ** -0.5 if self.net == "paper" else self.net
        low, high = np.array([feature.extent for feature in training.columns]).T
        candidates: list[Candidate] = []
        for direction in half_sphere_net(len(low), step) / (high - low):
            corners = direction * low, direction * high
            ends = np.minimum(*corners).sum(), np.maximum(*corners).sum()
            found = projections(
                training,
                [Predictor.of("raw", dict(enumerate(direction)))],
                self.kinds,
                ends=[ends],
                collection=self.collection,
                direction=direction / np.linalg.norm(direction),
            )
            candidates += [replace(projection, can_be_dropped=False) for projection in found]
        return candidates

    def _searched(self, training: Training) -> list[Candidate]:
        search = Search(training)
        starts = (search.along(start[None]) for start in _starts(training, search))
        tried = [search.refine(start, DENSE, steps=2) for start in starts]
        (leader,) = largest(np.array([index.link.merit for index in tried]))
        dense = search.refine(tried[leader], DENSE, steps=8)
        found = [(search.refine(dense, SPARSE, steps=2), SPARSE)]
        # The two differ only where there are few events for each feature.
        if len(training.columns) > 1 and training.events < 500 * len(training.columns):
            found.append((dense, DENSE))
        return [
            candidate
            for index, prior in found
            for candidate in sieves_along(training, index, prior, self.kinds, self.collection)
        ]


def _starts(training: Training, search: Search) -> list[Floats]:
    """Cox's direction, the one whose effect changes most, and the two that bend most."""
    steady, changing = Residuals(training.pilot, training.batch, orders=2).values
    centred, metric = search.z - search.mean[:, None], search.metric
    bending = scipy.linalg.eigh(centred * steady @ centred.T, metric)[1]
    cox = training.pilot.theta[training.pilot.layout.group_places[0]]
    starts = [cox, np.linalg.solve(metric, centred @ changing), bending[:, 0], bending[:, -1]]
    return [oriented(start) for start in starts]


def half_sphere_net(dimension: int, step: float) -> Floats:
    """Unit vectors with v_d ≥ 0, such that every unit vector or its opposite is within ``step``.

    They are grids on the faces of a cube, pulled onto the sphere, which only shortens distances.
    """
    across = max(1, ceil(sqrt(dimension - 1) / step))
    size = dimension * across ** (dimension - 1)
    if size > limits.NET_SIZE:
        raise LimitError(
            f"A net of step {step:.3g} in {dimension} dimensions has about 10^{log(size, 10):.1f} "
            f"directions, and the limit is {limits.NET_SIZE:,}. "
            'Give a larger step as net, or use net="search".'
        )
    centres = (2 * np.arange(across) + 1) / across - 1
    face = np.array(list(product(centres, repeat=dimension - 1))).reshape(size // dimension, -1)
    points: Floats = np.vstack([np.insert(face, axis, 1, axis=1) for axis in range(dimension)])
    points[points[:, -1] < 0] *= -1
    return points / np.linalg.norm(points, axis=1, keepdims=True)
