"""The range in which a model follows a numeric covariate, and the settings that lie beyond it."""

import numpy as np

from polarhazard.arrays import Booleans, Floats
from polarhazard.features import Encoder
from polarhazard.history.schema import SINGLE_ROUNDING, Schema
from polarhazard.history.wording import listed, warn
from polarhazard.intensities.base import Intensity
from polarhazard.intensities.function import Function
from polarhazard.intensities.mixture import Mixture
from polarhazard.intensities.rebased import Rebased
from polarhazard.model.query import Query

# A setting may overshoot by this share of the range, as age 80 does where the oldest was 79.6,
_OVERSHOOT = 0.05
# so long as this share of the distance between the settings is inside it.
_LEAST_INSIDE = 0.5

type Ranges = dict[str, tuple[float, float]]


def unanswered(query: Query, name: str, settings: Floats) -> Booleans:
    """Which settings of a covariate have no answer. It warns of all that are outside its range."""
    low, high = find_covariate_ranges(query).get(name, (-np.inf, np.inf))
    if not (is_held := find_held_values(settings, low, high)).any():
        return is_held
    held, known = settings.clip(low, high), ~np.isnan(settings)
    is_flat = np.ptp(held[known]) < _LEAST_INSIDE * np.ptp(settings[known])
    is_null = is_held & (is_flat | (np.abs(settings - held) > _OVERSHOOT * (high - low)))
    is_null &= not query.extrapolate
    results = []
    if (is_answered := is_held & ~is_null).any():
        results.append(f"at {listed(settings[is_answered].tolist())} is that at the nearer end")
    if is_null.any():
        results.append(
            f"at {listed(settings[is_null].tolist())} is null. Choose values in that range, or "
            "give extrapolate=True for the result at its nearer end"
        )
    warn(
        f"The model knows the effect of {name!r} only from {low:g} to {high:g}, its range in "
        f"training, so the result {', and that '.join(results)}."
    )
    return is_null


def find_held_values(values: Floats, low: float, high: float) -> Booleans:
    """Return which values are outside [low, high] by more than the rounding of a single float."""
    tolerance = min(SINGLE_ROUNDING * max(abs(low), abs(high)), 1e-3 * (high - low) or np.inf)
    return (values < low - tolerance) | (values > high + tolerance)


def find_covariate_ranges(query: Query) -> Ranges:
    """Return the range in which every transition follows each numeric covariate."""
    ranges: Ranges = {}
    for intensity in query.versions[0]:
        for name, (low, high) in _find_ranges(intensity, query.encoder, query.schema).items():
            other_low, other_high = ranges.get(name, (low, high))
            ranges[name] = max(low, other_low), min(high, other_high)
    return ranges


def _find_ranges(intensity: Intensity, encoder: Encoder, schema: Schema) -> Ranges:
    """In ``ph.aggregate``, the ranges are those of the member with the largest weight."""
    if isinstance(intensity, Mixture):
        return _find_ranges(intensity.components[intensity.weights.argmax()], encoder, schema)
    if isinstance(intensity, Rebased):
        return _find_ranges(intensity.intensity, intensity.encoder, intensity.own)
    if isinstance(intensity, Function):
        return {}
    extents = {f.covariate: f.extent for f in encoder.columns if f.role == "value"}
    # A covariate that never varied has no feature.
    return {
        covariate.name: extents.get(index, (covariate.low, covariate.high))
        for index, covariate in enumerate(schema.covariates)
        if covariate.levels is None
    }
