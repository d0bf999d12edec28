"""Boxes in (t, x), and a Poisson regression of points on the boxes that hold them."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.grids import largest

# A side of a cut must hold this many events, observed or expected.
LEAST_EVENTS = 5.0


class Cut(NamedTuple):
    """The points whose ``variable`` is above the threshold, or those whose is not."""

    variable: int
    is_above: bool
    threshold: float


type Box = tuple[Cut, ...]


def without(box: Box, at: int) -> Box:
    """The larger box that lacks this one's cut ``at``."""
    return box[:at] + box[at + 1 :]


def narrowed(box: Box, cut: Cut) -> Box:
    """The box with this cut, in place of any on the same side of the same variable."""
    return (*(old for old in box if old[:2] != cut[:2]), cut)


class BoxRegression:
    """A factor on the rate for each of the ``boxes``, and one for all the points.

    Parameters
    ----------
    variables : (variables, points)
        Time is the last.
    observed, offset : (points,)
        The events, which come first, and what the fit so far expects at the other points.
    """

    def __init__(self, variables: Floats, observed: Floats, offset: Floats) -> None:
        self.variables, self.observed, self.offset = variables, observed, offset
        self.boxes: list[Box] = []
        self.coefficients = np.zeros(1)
        self.expected = offset
        # Points with one pattern are inside the same boxes, as is its example.
        self.pattern, self.examples = np.zeros(len(observed), np.intp), np.zeros(1, np.intp)
        # No cache refers to the regression, so its memory is freed as soon as it is dropped.
        self.inside = partial(_inside, variables, {(): np.ones(len(observed), bool)})
        self.order = cache(lambda variable: np.argsort(variables[variable]))
        self.refit()

    def add(self, box: Box) -> None:
        self.boxes.append(box)
        self.refit(box)

    def move(self, position: int, at: int, threshold: float) -> None:
        """Set the threshold of the cut ``at`` of a box. The patterns and the fit are left stale."""
        box = self.boxes[position]
        self.boxes[position] = (*box[:at], box[at]._replace(threshold=threshold), *box[at + 1 :])

    def refit(self, changed: Box | None = None) -> None:
        """Newton's method on the few distinct patterns of membership."""
        if changed is not None:
            self.split_patterns(changed)
        self.design = np.array(
            [self.inside(box)[self.examples] for box in [(), *self.boxes]], float
        ).T
        observed, offset = (np.bincount(self.pattern, w) for w in (self.observed, self.offset))
        theta = np.append(
            self.coefficients, np.zeros(self.design.shape[1] - len(self.coefficients))
        )
        for _ in range(20):
            expected = offset * np.exp(np.minimum(self.design @ theta, 30))
            # Beside a huge count, rounding would lose the prior that parts boxes which coincide.
            prior = max(1, 1e-12 * expected.sum()) * np.eye(len(theta))
            self.covariance = np.linalg.inv(self.design.T * expected @ self.design + prior)
            step = self.covariance @ ((observed - expected) @ self.design - theta)
            theta += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 0.01:
                break
        self.coefficients = theta
        self.expected = self.offset * np.exp(np.minimum(self.design @ theta, 30))[self.pattern]

    def split_patterns(self, box: Box) -> None:
        doubled = 2 * self.pattern + self.inside(box)
        examples = np.full(2 * len(self.examples), -1)
        examples[doubled] = np.arange(len(doubled))
        self.pattern = (np.cumsum(examples >= 0) - 1)[doubled]
        self.examples = examples[examples >= 0]

    def prune(self, chance: float) -> None:
        """Drop the boxes that later ones have made needless."""
        while self.boxes:
            statistics = (self.coefficients**2 / self.covariance.diagonal())[1:]
            (weakest,) = largest(-statistics)
            if statistics[weakest] > 0.8 * chance:
                return
            del self.boxes[weakest]
            self.coefficients = np.delete(self.coefficients, weakest + 1)
            self.refit()

    def gains(self, boxes: list[Box]) -> Floats:
        """Twice the log-likelihood that each box would add, allowing for those already in."""
        gains = np.zeros(len(boxes))
        for position, box in enumerate(boxes):
            inside = self.inside(box)
            by_pattern = np.bincount(self.pattern, self.expected * inside, len(self.design))
            expected, overlap = by_pattern.sum(), by_pattern @ self.design
            observed = np.inner(self.observed, inside)
            # The part of the box that the others do not already account for.
            novel = max(expected - overlap @ self.covariance @ overlap, 0)
            inflation = (expected + LEAST_EVENTS) / (novel + LEAST_EVENTS)
            gains[position] = deviance(observed + 1, expected + 1) * inflation
        return gains

    def worth(self, position: int) -> tuple[Floats, Floats]:
        """The log-likelihood that each point gains by being in the box, and its mean by the fit."""
        box, effect = self.boxes[position], self.coefficients[position + 1]
        cost = np.expm1(effect) * self.expected * np.where(self.inside(box), np.exp(-effect), 1)
        return effect * self.observed - cost, effect * self.expected - cost

    def across(self, box: Box, at: int) -> tuple[Integers, Floats]:
        """The points inside the box's other cuts, in order of this cut's variable; its values."""
        order = self.order(box[at].variable)
        order = order[self.inside(without(box, at))[order]]
        return order, self.variables[box[at].variable][order]


def deviance(observed: Floats, expected: Floats | float) -> Floats:
    return 2 * (observed * np.log(observed / expected) - observed + expected)


def _inside(variables: Floats, known: dict[Box, Booleans], box: Box) -> Booleans:
    """Whether each point is in the box. ``known`` keeps the answers, and has that for ``()``."""
    if box not in known:
        variable, is_above, threshold = box[-1]
        is_on_side = (variables[variable] > threshold) == is_above
        known[box] = _inside(variables, known, box[:-1]) & is_on_side
    return known[box]
