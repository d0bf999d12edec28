"""Sieves along searched directions, which on a large table take a last step on all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.base import Candidate
from polarhazard.families.collection import Collection
from polarhazard.families.directions import Index, oriented, standardised
from polarhazard.families.projection import Projection, projections
from polarhazard.families.training import Training
from polarhazard.features import Predictor
from polarhazard.moments import Batch
from polarhazard.regression import Prior
from polarhazard.sieves import Sieve


def sieves_along(
    training: Training,
    index: Index,
    prior: Prior,
    kinds: Sequence[Sieve] | None = None,
    collection: Collection = "adaptive",
) -> list[Candidate]:
    """The sieves over time and the indices. The ``prior`` shrinks their last step."""
    scales = np.array([feature.scale for feature in training.columns])
    indices, features = index.directions.shape
    found = projections(
        training,
        _coordinates(index.directions),
        kinds,
        collection=collection,
        direction=_shown(index.directions, scales),
        spent=indices * (features - indices),
    )
    return [_Turning(**vars(each), index=index, prior=prior, scales=scales) for each in found]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Turning(Projection):
    index: Index
    prior: Prior
    scales: Floats

    def slope(self, training: Batch) -> list[Floats]:
        return self.index.derivatives(training, standardised(training.features))

    def step(self, slope: list[Floats]) -> _Turning:
        directions = self.index.turned(slope, self.prior)
        # The knots were placed for the old indices, so the new ones must keep their spread.
        directions = np.linalg.solve(directions @ self.index.leverage.T, directions)
        shown = _shown(directions, self.scales)
        return replace(self, coordinates=_coordinates(directions), direction=shown)


def _coordinates(directions: Floats) -> tuple[Predictor, ...]:
    return tuple(Predictor.of("linear", dict(enumerate(each))) for each in directions)


def _shown(directions: Floats, scales: Floats) -> Floats | None:
    """A single direction in the user's units. Two have no meaning apart from their plane."""
    if len(directions) > 1:
        return None
    unscaled = oriented(directions[0]) / scales
    return unscaled / (np.linalg.norm(unscaled) or 1)
