"""Functions of time and two linear indices of the covariates."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import scipy.linalg

from polarhazard.arrays import Floats
from polarhazard.families.base import Candidate
from polarhazard.families.directions import DENSE, SPARSE, Search, oriented
from polarhazard.families.screening import Residuals
from polarhazard.families.single_index import SingleIndex
from polarhazard.families.tensor import Tensor
from polarhazard.families.training import Training
from polarhazard.families.turning import sieves_along
from polarhazard.sieves import Spline

# The least evidence for the second direction, as a share of the first's, and the most for a third.
_SECOND, _THIRD = 0.05, 0.3
# Neither index comes first, so they get equal levels. Smaller sieves come first.
_LEVELS = (0, 0), (2, 0), (2, 1), (0, 2), (2, 2), (4, 1), (0, 3), (3, 2), (3, 3), (4, 3)
_SIEVES = [Spline(degree=2, levels=(t, z, z), penalty="auto") for t, z in _LEVELS]


@dataclass(frozen=True)
class TwoIndex:
    """Intensities β(t, vᵀx, wᵀx), as of two causes that have a score each.

    Parameters
    ----------
    screened
        Propose nothing unless what a Cox model leaves unexplained points to one more direction,
        and not to several. The default dictionary does so, to save time.

    Examples
    --------
    >>> import polarhazard as ph
    >>> dictionary = [ph.SingleIndex(), ph.TwoIndex()]
    """

    _: KW_ONLY
    screened: bool = False

    def propose(self, training: Training) -> list[Candidate]:
        count = len(training.columns)
        if count < 3:
            return [] if self.screened else list(Tensor().propose(training))
        search = Search(training)
        (first, second, third), directions = _leading_directions(training, search)
        # Among so many features, noise alone gives a direction up to about this much.
        if self.screened and second < max(20 + 5 * count, _SECOND * first, third / _THIRD):
            return []
        # Features that vary along one line would leave only rounding for the second index.
        if second == 0:
            return SingleIndex().propose(training)
        dense = search.refine(search.along(directions[:2]), DENSE, steps=6)
        most = np.clip(4 * training.events**0.5, 220, 2000)
        sieves = [sieve for sieve in _SIEVES if sieve.dimension <= most]
        # Sieves with levels are not raced: a sample is too small to show that the form is right.
        return sieves_along(training, search.refine(dense, SPARSE, steps=2), SPARSE, sieves)


def _leading_directions(training: Training, search: Search) -> tuple[Floats, Floats]:
    """The three that hold most of the squared scores for effects, their drifts and their bends."""
    pilot, metric = training.pilot, search.metric
    residuals = Residuals(pilot, training.batch, orders=3)
    variances = np.maximum(residuals.variances.sum(axis=1), 1e-300)
    centred = search.z - search.mean[:, None]
    effects = metric @ pilot.theta[pilot.layout.group_places[0]] * np.sqrt(variances[0])
    scores = np.column_stack([effects, centred @ residuals.values[1:].T / np.sqrt(variances[1:])])
    bends = centred * residuals.values[0] @ centred.T / np.sqrt(2 * variances[0])
    squares = scores @ scores.T + bends @ np.linalg.solve(metric, bends)
    top = len(metric) - 3, len(metric) - 1
    evidence, directions = scipy.linalg.eigh(squares, metric, subset_by_index=top)
    return evidence[::-1].round(6), np.array([oriented(each) for each in directions.T[::-1]])
