"""A greedy search for boxes in (t, x) on which the rate differs from a fit."""

from functools import cache

import numpy as np
from scipy import sparse

from polarhazard.arrays import Floats
from polarhazard.families.box_faces import ABRUPT, SLOPING, abruptness, align, sharpen
from polarhazard.families.boxes import (
    LEAST_EVENTS,
    Box,
    BoxRegression,
    Cut,
    deviance,
    narrowed,
    without,
)
from polarhazard.families.points import thresholds_of
from polarhazard.grids import count_below, largest

_BINS = 24
_DEEPEST = 4
# Numbers of boxes. The search goes past the first two only if its boxes are abrupt enough.
_FEW, _USUAL, _MOST = 3, 12, 30
# The abruptness of a single box that noise rarely gives.
_CLEAR = 0.87
# How many of the best cuts are scored again, allowing for the boxes already in.
_FINALISTS = 12


class BoxSearch:
    """Adds boxes one at a time to a regression, refitting all after each.

    A new box is an old one, or a face of one, with one more cut. Unlike a tree's, boxes overlap,
    so an effect that holds everywhere is estimated once.
    """

    def __init__(self, fit: BoxRegression) -> None:
        self.fit = fit
        self.thresholds, histogram = _binned(fit.variables)
        count = np.count_nonzero(fit.observed)
        self.at_risk = slice(count, None)
        over_events, self.over_risk = histogram[:, :count], histogram[:, count:]
        events = fit.observed[:count]
        self.observed_in = cache(lambda box: over_events @ (events * fit.inside(box)[:count]))

    def grow(self, is_hurried: bool) -> list[Box]:
        """Add boxes while one beats what the best of so many tries would gain by chance.

        Real jumps get more boxes than usual. A hurried search soon leaves slopes to smooth forms.
        """
        fit = self.fit
        chance = 2 * np.log(len(fit.variables)) + 5
        openings: list[Box] = []
        while self._may_grow(is_hurried):
            faces = [without(box, at) for box in fit.boxes for at in range(len(box))]
            parents = [
                box
                for box in dict.fromkeys([(), *fit.boxes, *faces, *openings])
                if len(box) < _DEEPEST
            ]
            tries = self._best_cuts(parents)
            if not openings:
                # Looking two cuts ahead finds an interaction whose margins are weak.
                openings = [box for box, _ in self._best_cuts([()], count=3)]
                tries += self._best_cuts(openings)
            tries = sorted(tries, key=lambda tried: -tried[1])[:_FINALISTS]
            charges = [chance + 2 * np.log(len(parents) + 5) * (len(box) > 1) for box, _ in tries]
            gains = fit.gains([box for box, _ in tries]) - charges
            if not len(gains) or gains.max() <= 0:
                break
            fit.add(tries[largest(gains)[0]][0])
            sharpen(fit, len(fit.boxes) - 1)
        fit.prune(chance)
        for position in range(len(fit.boxes)):
            sharpen(fit, position)
        align(fit)
        fit.prune(chance)
        return fit.boxes

    def jumps(self) -> list[Box]:
        """The boxes whose own faces are clearly no steps on a slope."""
        return [box for at, box in enumerate(self.fit.boxes) if abruptness(self.fit, [at]) > _CLEAR]

    def _may_grow(self, is_hurried: bool) -> bool:
        count = len(self.fit.boxes)
        if count == _FEW and is_hurried:
            return abruptness(self.fit, range(count)) > SLOPING
        if count == _USUAL:
            return abruptness(self.fit, range(count)) > ABRUPT
        return count < _MOST

    def _best_cuts(self, parents: list[Box], count: int = 1) -> list[tuple[Box, float]]:
        """Both sides of the best cut of each parent, on each of its ``count`` best variables."""
        if not parents:
            return []
        shape = (len(parents), len(self.fit.variables), _BINS)
        masks = np.array([self.fit.inside(parent)[self.at_risk] for parent in parents]).T.copy()
        inside = masks * self.fit.expected[self.at_risk, None]
        expected = (self.over_risk @ inside).T.reshape(shape)
        observed = np.array([self.observed_in(parent) for parent in parents]).reshape(shape)
        gains = _split_gains(observed.cumsum(axis=2), expected.cumsum(axis=2)).round(6)
        tries = []
        for parent, gain in zip(parents, gains, strict=True):
            for variable in largest(gain.max(axis=1), count):
                at = gain[variable].argmax()
                if gain[variable, at] > 0:
                    cuts = (
                        Cut(variable, side, self.thresholds[variable][at]) for side in (True, False)
                    )
                    tries += [(narrowed(parent, cut), gain[variable, at]) for cut in cuts]
        return tries


def _binned(variables: Floats) -> tuple[list[list[float]], sparse.csc_array]:
    """Each variable's thresholds, and the matrix that sums over the points in each bin."""
    count, points = variables.shape
    thresholds, bins = [], np.empty((points, count), np.int32)
    for variable, values in enumerate(variables):
        middles = thresholds_of(values, _BINS)
        thresholds.append(middles.tolist())
        bins[:, variable] = variable * _BINS + count_below(middles, values)
    starts = np.arange(points + 1, dtype=np.int32) * count
    return thresholds, sparse.csc_array(
        (np.ones(bins.size), bins.ravel(), starts), shape=(count * _BINS, points)
    )


def _split_gains(observed: Floats, expected: Floats) -> Floats:
    """The deviance that each cut removes, from running sums over the bins."""
    all_observed, all_expected = observed[..., -1:], expected[..., -1:]
    below = observed[..., :-1], expected[..., :-1]
    above = all_observed - below[0], all_expected - below[1]
    gains = -deviance(all_observed + 2, all_expected + 2)
    for side_observed, side_expected in (below, above):
        is_enough = np.maximum(side_observed, side_expected) > LEAST_EVENTS + 1e-6
        gains = gains + np.where(is_enough, deviance(side_observed + 1, side_expected + 1), -np.inf)
    return gains
