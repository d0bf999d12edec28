"""Score tests: how much of what a regression leaves over some functions would explain."""

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.moments import Batch
from polarhazard.regression import Likelihood, Regression

# Half an event's variance, added to each test's, keeps a function of few rows from standing out.
_FLOOR = 0.5


class Residuals:
    """Observed minus expected events on each row, against several profiles in time.

    The profiles are the first ``orders`` smooth functions of time, or else the ones given.

    Attributes
    ----------
    values, variances : (profiles, n)
        ∫ profile dM, where M is the martingale of the fit, and its variance.
    """

    def __init__(
        self, fit: Regression, batch: Batch, *, orders: int = 1, profiles: Floats | None = None
    ) -> None:
        profiles = fit.layout.timeline.smooth[:orders] if profiles is None else profiles
        likelihood = Likelihood(fit.layout, batch)
        mean = likelihood.mean(fit.theta)
        self.values = -mean.over_time(profiles)
        self.values[:, batch.events] += likelihood.events.over_time(profiles)
        self.variances = mean.over_time(profiles**2)

    def z_squared(self, functions: Floats) -> Floats:
        """The squared score statistic of each function of x times each profile."""
        totals, squares = np.maximum(self.variances.sum(axis=1), 1e-300), functions**2
        sums = np.inner(functions, self.variances)
        score = np.inner(functions, self.values) - sums * (self.values.sum(axis=1) / totals)
        variance = np.maximum(np.inner(squares, self.variances) - sums**2 / totals, 0)
        floor = _FLOOR * squares.max(axis=1)[:, None] * totals / totals[0]
        return score**2 / (variance + floor + 1e-300)

    def product_z_squared(self, left: Floats, right: Floats) -> Floats:
        """``z_squared`` for the first profile and every product of a ``left`` and a ``right``."""
        values, variances = self.values[0], self.variances[0]
        total = max(variances.sum(), 1e-300)
        sizes = np.outer(*(np.abs(functions).max(axis=1) for functions in (left, right)))
        left, right = (f - (np.inner(f, variances) / total)[:, None] for f in (left, right))
        weighted = left * variances
        variance = np.inner(weighted * left, right**2) - np.inner(weighted, right) ** 2 / total
        floor = _FLOOR * sizes**2 + 1e-300
        return np.inner(left * values, right) ** 2 / (np.maximum(variance, 0) + floor)

    def gain_beyond_first(self, functions: Floats) -> float:
        """By how much the statistic for the next few functions, given the first, beats its mean."""
        functions = np.vstack([np.ones(functions.shape[1]), functions])
        gram = np.inner(functions * self.variances[0], functions)
        ridge = 1e-3 * gram.diagonal() + 1e-9
        ridge[:2] = 1e-9 * (1 + gram.diagonal()[:2])
        factor = np.linalg.cholesky(gram + np.diag(ridge))
        scores = np.linalg.solve(factor, functions @ self.values[0])
        return float(np.max(np.cumsum(scores[2:] ** 2 - 1)))

    def explain(self, functions: Floats) -> None:
        """Take out the part that these functions of x account for."""
        functions = np.vstack([np.ones(functions.shape[1]), functions])
        for values, variances in zip(self.values, self.variances, strict=True):
            gram = np.inner(functions * variances, functions)
            ridge = (1e-8 * gram.diagonal() + 1e-12) * np.eye(len(gram))
            values -= np.linalg.solve(gram + ridge, functions @ values) @ functions * variances
