"""Fitting a regression by Newton's method, with the penalties updated at each step."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Encoder
from polarhazard.intensities import Gridded
from polarhazard.moments import Batch
from polarhazard.regression.layout import Block, Layout
from polarhazard.regression.likelihood import Likelihood
from polarhazard.regression.shrinkage import Prior

_CAREFUL_STEPS, _MOST_STEPS = 30, 80
# No careful step changes a log rate by more than this.
_LONGEST_STEP = 8.0


@dataclass(frozen=True, eq=False)
class Regression:
    """Coefficients θ, their prior precisions, and the objective's curvature near θ.

    It ``is_stuck`` if the search found no maximum, as when a covariate tells events from the rest.
    """

    layout: Layout
    prior: Prior
    theta: Floats
    precisions: Floats
    curvature: Floats
    is_stuck: bool = False

    @cached_property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.curvature + np.diag(self.precisions))

    @property
    def freedom(self) -> Floats:
        """The degrees of freedom that each coefficient uses."""
        return 1 - self.precisions * self.covariance.diagonal()

    def intensity(self, bound: float | None = None) -> Gridded:
        return self.layout.intensity(self.theta, bound)

    def pruned(self, *, spare_drifts: bool) -> Regression:
        """Without the terms that were shrunk to nothing. Every linear effect stays.

        With ``spare_drifts``, so does every order in time of an effect that is known to drift.
        """
        old, freedom = self.layout, self.freedom
        used = {block for block in old.effects if freedom[old.places[block]].sum() > 0.1}
        drifts = {block.term for block in used if block.profile.order and spare_drifts}
        kept = [
            block
            for block in old.effects
            if block in used
            or block.kind == "linear"
            or (block.profile.order and block.term in drifts)
        ]
        layout = Layout(old.timeline, old.link, kept)
        at = old.positions(layout.places)
        theta, precisions = self.theta[at], self.precisions[at]
        curvature = self.curvature[np.ix_(at, at)]
        return replace(self, layout=layout, theta=theta, precisions=precisions, curvature=curvature)

    def relearnt(self, gradient: Floats, *, damped: bool = True) -> Regression:
        """With the penalties updated once, for the quadratic that has this gradient at θ."""
        target = gradient + self.curvature @ self.theta
        wanted = self.prior.precisions(self.layout.kinds, self.curvature, target, self.precisions)
        if damped:
            # Averaging variances keeps correlated blocks from all leaving at once, then returning.
            wanted = 1 / (0.7 / wanted + 0.3 / self.precisions)
        # Where no event holds it up, a log rate would sink without end.
        least = 1e-5 * (self.layout.link == "log") + 1e-13 * self.curvature.diagonal()
        return replace(self, precisions=np.maximum(wanted, least))

    def stepped(self, gradient: Floats, curvature: Floats, updates: int = 2) -> Regression:
        """The maximiser of the quadratic with these derivatives at θ, with fresh penalties."""
        fit = replace(self, curvature=curvature)
        for _ in range(updates):
            fit = fit.relearnt(gradient)
        target = gradient + curvature @ self.theta
        return replace(fit, theta=np.linalg.solve(curvature + np.diag(fit.precisions), target))

    def extended_to(self, gradient: Floats, curvature: Floats, encoder: Encoder) -> Regression:
        """``stepped`` with the derivatives on more rows, where no line search can check it."""
        if self.is_stuck:
            # Where checked steps failed, an unchecked one would run wild.
            return self
        fit = self.stepped(gradient, curvature)
        change = tempered(fit.theta - self.theta, self.rarities(encoder))
        slope = gradient - self.precisions * self.theta
        if np.abs(change).max() > 0.5 and slope @ self.covariance @ slope < 1e-5:
            # At a maximum, only the fresh penalties move θ far: along a ridge, and then off it.
            return self
        return replace(fit, theta=self.theta + change)

    def rarities(self, encoder: Encoder) -> Floats:
        """What one unit of each coefficient adds to the log rate of a rare level or a small box."""
        sizes, shares = np.zeros(self.layout.size), self.curvature.diagonal() / self.curvature[0, 0]
        for block in self.layout.effects if self.layout.link == "log" else []:
            at = self.layout.places[block].start
            if block.kind == "linear":
                sizes[at] = encoder.columns[block.term[0].feature].rarity
            elif block.kind == "rule":
                sizes[at] = int(shares[at] < 0.05) - int(shares[at] > 0.95)
        return sizes

    def significance(self, blocks: Iterable[Block]) -> Floats:
        """The squared z of blocks of one coefficient each."""
        positions = [self.layout.places[block].start for block in blocks]
        return (self.theta**2 / self.covariance.diagonal())[positions]

    def deviance_by_feature(self, blocks: Iterable[Block], features: int) -> Floats:
        """Roughly what the blocks that each feature is in explain."""
        explained, sizes = np.zeros(features), self.theta**2 * self.curvature.diagonal()
        for block in blocks:
            explained[[f.feature for f in block.term]] += sizes[self.layout.places[block]].sum()
        return explained


def tempered(step: Floats, rarities: Floats) -> Floats:
    """A Newton step from a sample, which can be far off for a rare level.

    The step for such a level is observed / expected − 1, where the right one is their log ratio.
    """
    change, step = step * rarities, step.copy()
    is_long = np.abs(change) > 0.25
    step[is_long] = np.log1p(np.maximum(change[is_long], -0.998)) / rarities[is_long]
    return step


def regress(
    layout: Layout,
    prior: Prior,
    batch: Batch,
    start: Regression | None = None,
    tolerance: float = 2.0,
) -> Regression:
    """Maximise the penalised objective on the batch, from the blocks shared with ``start``.

    It stops once a step's squared length, in standard errors, is below ``tolerance``.
    """
    likelihood = Likelihood(layout, batch)
    theta, precisions = _starting_point(layout, likelihood, start)
    value, gradient, mass = likelihood.evaluate(theta)
    curvature = likelihood.curvature(mass)
    precisions = np.where(np.isnan(precisions), _loose(layout, curvature, batch), precisions)
    fit = Regression(layout, prior, theta, precisions, curvature).relearnt(gradient, damped=False)
    if layout.link == "identity":
        # The objective is quadratic, so one step reaches its maximum.
        return fit.stepped(gradient, curvature, updates=3)

    for count in range(_MOST_STEPS):
        # Later steps leave the penalties alone, so that the search ends.
        proposal = fit.stepped(gradient, curvature, updates=2 if count == 0 else int(count < 6))
        step = proposal.theta - fit.theta
        length, change = step @ curvature @ step, likelihood.largest_change(step)
        if length < tolerance and change < 2:
            return proposal
        before = value - proposal.precisions @ fit.theta**2 / 2
        # One far outlier keeps careful steps tiny, so in the end the line search alone decides.
        is_careful = count < _CAREFUL_STEPS
        shortening = max(1, change / _LONGEST_STEP) if is_careful else 1
        for halvings in range(30):
            theta = fit.theta + step / (shortening * 2**halvings)
            value, gradient, mass = likelihood.evaluate(theta)
            if value - proposal.precisions @ theta**2 / 2 >= before - 1e-9 * abs(before):
                break
        else:
            break
        fit = replace(proposal, theta=theta)
        # A step that moves the fitted rates by a few per cent leaves the curvature good enough.
        if length > 0.01 * likelihood.observed[0] or not is_careful:
            curvature = likelihood.curvature(mass)
    return replace(fit, is_stuck=True)


def _loose(layout: Layout, curvature: Floats, batch: Batch) -> Floats:
    """Precisions that leave new terms free to halve or double the rate, on a smooth baseline."""
    information = curvature.diagonal()
    precisions = 4 * information / max(batch.rows.event_weight.sum(), 1)
    precisions[layout.rough] = 100 * information[layout.rough].max()
    return precisions + 1e-9 * information.max()


def _starting_point(
    layout: Layout, likelihood: Likelihood, start: Regression | None
) -> tuple[Floats, Floats]:
    theta, precisions = np.zeros(layout.size), np.full(layout.size, np.nan)
    if start is not None:
        for block, place in layout.places.items():
            old = start.layout.places.get(block)
            if old is not None and old.stop - old.start == place.stop - place.start:
                theta[place], precisions[place] = start.theta[old], start.precisions[old]
    elif layout.link == "log":
        # Rates can span many orders of magnitude over time, which Newton would cross slowly.
        events, exposure = likelihood.events.at_nodes(), likelihood.exposure.at_nodes()
        seen = (events > 0) & (exposure > 0)
        theta[0] = np.log(events.sum() / exposure.sum())
        smooth, weights = layout.timeline.smooth[:4, seen], events[seen]
        logs = np.log(events[seen] / exposure[seen]) - theta[0]
        ridge = np.eye(len(smooth))
        theta[: len(smooth)] += np.linalg.solve(
            smooth * weights @ smooth.T + ridge, smooth @ (weights * logs)
        )
    return theta, precisions
