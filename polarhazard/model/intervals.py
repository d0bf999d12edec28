"""Pointwise intervals by half-sampling.

A replicated model is the mean of 2J fits, on the two halves of J random splits. A fit on half of
the individuals deviates from the fit on all about as much as that one deviates from its own
expectation. So the mean squared deviation estimates the variance, on J degrees of freedom.

Each scale takes the model's value stacked on the 2J halves' values, and gives (lower, upper).
Logarithms are taken by the delta method, since a half's value may be exactly 0.
"""

from collections.abc import Callable
from numbers import Real

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.intensities.base import Intensity
from polarhazard.intensities.mixture import Mixture

type Scale = Callable[[Floats, float], tuple[Floats, Floats]]

# At the best amount of smoothing, squared bias is about a quarter of the variance.
_BIAS_ALLOWANCE = 1.25
_TINY = np.finfo(float).tiny
_LARGEST_EXPONENT = 300.0


def versions(
    intensities: tuple[Mixture, ...], replicated: bool, level: float | None
) -> tuple[tuple[Intensity, ...], ...]:
    """The model's intensities, followed by those of each half if intervals are asked for."""
    if level is None:
        return (intensities,)
    if not (isinstance(level, Real) and 0 < level < 1):
        raise OptionError(f"level must lie between 0 and 1, like 0.95; got {level!r}.")
    if not replicated:
        raise OptionError(
            "This model was fitted without intervals. "
            "Fit it with ph.fit(history, intervals=True), or leave out level."
        )
    return (intensities, *zip(*(mixture.components for mixture in intensities), strict=True))


def plain_scale(values: Floats, level: float) -> tuple[Floats, Floats]:
    """Symmetric bounds, for a quantity of any sign."""
    margin = _margin(values, level)
    return values[0] - margin, values[0] + margin


def log_scale(values: Floats, level: float) -> tuple[Floats, Floats]:
    """Bounds for a quantity that is never negative."""
    factor = _factor(_margin(values, level), values[0])
    return values[0] / factor, values[0] * factor


def survival_scale(values: Floats, level: float) -> tuple[Floats, Floats]:
    """The bounds of the cumulative hazard −log S, carried over to S."""
    lower, upper = log_scale(-np.log(np.clip(values, _TINY, 1.0)), level)
    return np.minimum(np.exp(-upper), values[0]), np.maximum(np.exp(-lower), values[0])


def logit_scale(values: Floats, level: float) -> tuple[Floats, Floats]:
    """Bounds for a probability."""
    p = np.clip(values[0], 0.0, 1.0)
    factor = _factor(_margin(values, level), p * (1 - p))
    return p / (p + (1 - p) * factor), p / (p + (1 - p) / factor)


def _margin(values: Floats, level: float) -> Floats:
    from scipy.special import stdtrit

    deviations = values[1:] - values[0]
    return stdtrit(len(deviations) // 2, (1 + level) / 2) * np.sqrt(
        _BIAS_ALLOWANCE * np.mean(deviations**2, axis=0)
    )


def _factor(margin: Floats, size: Floats) -> Floats:
    """exp(margin / size), kept finite where the size vanishes."""
    return np.exp(margin / np.maximum(size, margin / _LARGEST_EXPONENT + _TINY))
