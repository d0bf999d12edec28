"""Convex combinations of intensities: equation (34)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Features
from polarhazard.intensities.base import Intensity, compute_end_rates


@dataclass(frozen=True, eq=False)
class Mixture:
    """The intensity Σ weight × component. A component may itself be a mixture."""

    components: tuple[Intensity, ...]
    weights: Floats

    @cached_property
    def edges(self) -> Floats:
        return np.unique(np.concatenate([component.edges for component in self.components]))

    @property
    def degree(self) -> int:
        return max(component.degree for component in self.components)

    def hazard(self, features: Features, times: Floats) -> Floats:
        return self._mix(component.hazard(features, times) for component in self.components)

    def integral(self, features: Features, times: Floats) -> Floats:
        return self._mix(component.integral(features, times) for component in self.components)

    def compute_end_rates(self, features: Features) -> Floats:
        return self._mix(compute_end_rates(component, features) for component in self.components)

    def _mix(self, values: Iterable[Floats]) -> Floats:
        terms = (weight * value for weight, value in zip(self.weights, values, strict=True))
        total = next(terms)
        for term in terms:
            total += term
        return total
