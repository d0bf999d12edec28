"""One number per row: a covariate, an index vᵀx or a fitted score."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features.encoder import Factor, Features, Term

# Keeps exp, and its square, finite.
LARGEST_LOG = 100.0


@dataclass(frozen=True, eq=False)
class Predictor:
    """A linear combination of the functions of some terms."""

    terms: tuple[Term, ...]
    coefficients: Floats

    @classmethod
    def of(cls, kind: Any, coefficients: dict[int, float]) -> Predictor:
        """Σ coefficient × factor, with one factor of this kind for each feature named."""
        terms = tuple((Factor(kind, feature),) for feature in coefficients)
        return cls(terms, np.array(list(coefficients.values()), float))

    @property
    def features_used(self) -> list[int]:
        return sorted({factor.feature for term in self.terms for factor in term})

    def __call__(self, features: Features) -> Floats:
        return self.coefficients @ features.design(self.terms)

    def exp(self, features: Features) -> Floats:
        """Its exponential, as a rate ratio."""
        return np.exp(np.minimum(self(features), LARGEST_LOG))
