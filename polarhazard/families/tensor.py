"""The purely nonparametric family: Definition 3."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.families.collection import Collection
from polarhazard.families.projection import Ends, Projection, projections
from polarhazard.families.screening import Residuals
from polarhazard.families.training import Training
from polarhazard.features import Encoder, Predictor
from polarhazard.grids import largest
from polarhazard.history.schema import Schema
from polarhazard.sieves import Sieve

_MOST_COORDINATES = 3


@dataclass(frozen=True)
class SieveFamily:
    """The options that the paper's two families share."""

    sieves: Sieve | Sequence[Sieve] | None = None
    _: KW_ONLY
    collection: Collection = "adaptive"

    def __post_init__(self) -> None:
        if self.collection not in ("adaptive", "paper"):
            raise OptionError(f'collection is "adaptive" or "paper", not {self.collection!r}.')
        given = self.sieves if isinstance(self.sieves, Sequence) else [self.sieves]
        if self.sieves is not None and not (given and all(isinstance(s, Sieve) for s in given)):
            raise OptionError(
                f"sieves takes a sieve or a list of them, such as ph.Spline(), not {self.sieves!r}."
            )

    @property
    def kinds(self) -> Sequence[Sieve] | None:
        return [self.sieves] if isinstance(self.sieves, Sieve) else self.sieves


@dataclass(frozen=True)
class Tensor(SieveFamily):
    """Functions of time and covariates with no structure, at every smoothness on each axis.

    Parameters
    ----------
    sieves
        Kinds of sieve, such as ``ph.Wavelet(vanishing_moments=3)``. One with ``levels`` is used as
        it is, over all the covariates. The default is quadratic splines with a roughness penalty.
    collection
        "adaptive" tries time alone, and with the best one, two and three covariates, at all the
        levels that the number of events can support. "paper" is the collection M_n: every
        covariate, and all levels with 2^m ≤ n^(1/(d+1)).

    Examples
    --------
    >>> import polarhazard as ph
    >>> family = ph.Tensor([ph.PiecewisePolynomial(degree=0), ph.Spline(penalty=1.0)])
    """

    def propose(self, training: Training) -> list[Projection]:
        kinds = self.kinds or ()
        is_literal = self.collection == "paper" or any(
            kind.levels is not None or not isinstance(kind.degrees, int) for kind in kinds
        )
        if is_literal:
            coordinates, ends = covariate_axes(training.schema, training.features.encoder)
            return projections(
                training, coordinates, self.kinds, ends=ends, collection=self.collection
            )
        best = [Predictor.of("trend", {feature: 1}) for feature in _best_features(training)]
        return [
            projection
            for count in range(len(best) + 1)
            for projection in projections(
                training, best[:count], self.kinds, ends=[(-1, 1)] * count
            )
        ]


def covariate_axes(schema: Schema, encoder: Encoder) -> tuple[list[Predictor], list[Ends]]:
    """Each covariate in its own units, and its range. A category is its level's position."""
    coordinates: list[Predictor] = []
    ends: list[Ends] = []
    for position, covariate in enumerate(schema.covariates):
        own = {
            at: 1.0 if feature.role == "value" else feature.level
            for at, feature in enumerate(encoder.columns)
            if feature.covariate == position and feature.role != "missing"
        }
        coordinates.append(Predictor.of("raw", own))
        is_number = covariate.levels is None and own
        ends.append(
            (covariate.low, covariate.high) if is_number else (0, max(own.values(), default=0))
        )
    return coordinates, ends


def _best_features(training: Training) -> list[int]:
    """Up to three features, each the one that explains most of what the earlier ones leave."""
    nodes = training.margins.timeline.nodes
    waves = np.cos(np.pi * np.arange(8)[:, None] * np.linspace(0, 1, len(nodes)))
    residuals = Residuals(training.baseline, training.batch, profiles=waves)
    count = len(training.columns)
    shapes = [training.features.shapes(feature, 2) for feature in range(count)]
    chosen: list[int] = []

    def with_products(feature: int) -> Floats:
        """The feature's shapes, and the first two of them times each chosen feature's trend."""
        own = shapes[feature]
        return np.vstack([own, *(own[:2] * shapes[other][0] for other in chosen)])

    while len(chosen) < min(count, _MOST_COORDINATES):
        gains = np.zeros(count)
        for feature in range(count):
            # A statistic counts only for what noise would rarely give.
            gains[feature] = np.maximum(residuals.z_squared(with_products(feature)) - 4, 0).sum()
        gains[chosen] = -1
        (best,) = largest(gains)
        if chosen and count > _MOST_COORDINATES and gains[best] < 4 + 2 * np.log(count):
            break
        residuals.explain(with_products(best))
        chosen.append(best)
    return chosen
