"""The linear effects that only a fit's slight ridge holds in place."""

import numpy as np

from polarhazard.arrays import Booleans, Floats
from polarhazard.regression import Regression

# A combination of standardised features with less variance than this is constant.
_COLLINEAR = 1e-9
# Towards an infinite estimate each step moves a log rate by 1, and so an indicator's θ by 0.5.
_RUNAWAY = 0.2


def undetermined(fit: Regression, gradient: Floats) -> Booleans:
    """Which effects are collinear or infinite, given the objective's gradient at the fit."""
    effects = np.arange(len(fit.layout.baseline), fit.layout.size)
    found = _collinear(fit.curvature[np.ix_([0, *effects], [0, *effects])])
    if fit.layout.link == "log":
        # Newton's next step, were the level and the effects quite free.
        precisions = fit.precisions.copy()
        precisions[[0, *effects]] = 1e-13 * fit.curvature[0, 0]
        slope = gradient - precisions * fit.theta
        step = np.linalg.solve(fit.curvature + np.diag(precisions), slope)
        found |= np.abs(step[effects]) > _RUNAWAY
    return found


def _collinear(products: Floats) -> Booleans:
    """From the sums of products of a constant and the features, those in a constant combination."""
    sizes = np.sqrt(np.maximum(products.diagonal(), 1e-20 * products[0, 0]))
    variances, combinations = np.linalg.eigh(products / np.outer(sizes, sizes))
    return (combinations[1:, variances < _COLLINEAR] ** 2).sum(axis=1) > 1e-6
