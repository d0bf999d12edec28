"""Sieves over time and a few coordinates. One pass over the rows serves them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from math import prod

import numpy as np

from polarhazard import limits
from polarhazard.arrays import Floats
from polarhazard.errors import LimitError
from polarhazard.families.base import HALF, Candidate, Fits, Member
from polarhazard.families.collection import Collection, collect, default_kinds
from polarhazard.families.margins import Margins
from polarhazard.families.training import Training
from polarhazard.features import Predictor
from polarhazard.intensities import Surface
from polarhazard.moments import Batch, Weighting, grid_moments
from polarhazard.sieves import Axis, Moments, PiecewisePolynomial, Problem, Sieve, Solution

type Ends = tuple[float, float] | None

# Into how many pieces an axis is cut to check the bounds, by the number of axes.
# A lone fit can afford more than the many of a dictionary.
_PIECES = (32, 8, 2, 1)
_PIECES_ALONE = (2048, 128, 16, 4, 1)

# A sieve of more dimensions than this is solved only if the one before it was too small.
_COSTLY = 400


@dataclass(frozen=True, eq=False)
class Projection(Candidate):
    """The ERMs over several sieves on one grid. They are mixed into a single surface.

    Attributes
    ----------
    spent
        The degrees of freedom that went into the coordinates.
    weighting
        That of the training rows.
    offset
        A score s(x), if the sieves' functions are multiplied by exp(s).
    is_alone
        Whether it is a model of its own, and no member of a dictionary.
    """

    coordinates: tuple[Predictor, ...]
    axes: tuple[Axis, ...]
    sieves: tuple[Sieve, ...]
    bound: float
    direction: Floats | None = None
    can_be_dropped: bool = True
    is_alone: bool = False
    spent: float = 0.0
    weighting: Weighting = field(default_factory=Weighting)
    offset: Predictor | None = None

    def measure(self, training: Batch, learning: Batch) -> list[Moments]:
        return grid_moments(
            [training.weighted(self.weighting), learning], self.coordinates, self.axes, self.offset
        )

    def solve(self, sums: Sequence[Moments]) -> Fits:
        return self._solve(sums, 1 if self.is_alone else HALF)

    def _solve(self, sums: Sequence[Moments], share: float) -> Fits:
        """With this ``share`` of the learnt penalties."""
        problem = Problem(self.axes, *sums)
        pieces = (_PIECES_ALONE if self.is_alone else _PIECES)[: len(self.axes)][-1]
        solutions: dict[Sieve, Solution] = {}
        for sieve in self.sieves:
            if sieve.dimension <= _COSTLY or not _adds_nothing(sieve, solutions):
                solutions[sieve] = problem.solve(sieve, self.bound, pieces, share)
        predictors = filter(None, (*self.coordinates, self.offset))
        used = sorted({feature for z in predictors for feature in z.features_used})
        members = [
            Member(str(sieve), solution.loss, solution.freedom + self.spent, used, self.direction)
            for sieve, solution in solutions.items()
        ]
        return Fits(members, lambda weights: self.surface(list(solutions.values()), weights))

    def rehearse(self, sample: Batch) -> Fits:
        """Only the smallest sieve, the finest that the sample can support, and one between."""
        most = max(len(sample.events) / 50, 300, self.sieves[0].dimension)
        sieves = tuple(sieve for sieve in self.sieves if sieve.dimension <= most)
        levels = np.array([sieve.levels for sieve in sieves])
        is_finest = (levels[:, None] <= levels).all(axis=2).sum(axis=1) == 1
        chosen = dict.fromkeys([sieves[0], sieves[len(sieves) // 2], *compress(sieves, is_finest)])
        time, *others = np.array([sieve.levels for sieve in chosen]).max(axis=0).tolist()
        axes = (
            self.axes[0].coarsened(time, also=sample.weighting.edges[:-1]),
            *map(Axis.coarsened, self.axes[1:], others, strict=True),
        )
        moments = grid_moments([sample], self.coordinates, axes, self.offset)
        fits = replace(self, axes=axes, sieves=tuple(chosen))._solve(2 * moments, share=1)
        # Each learnt penalty follows the noise as a coefficient does. In more than two axes so do
        # thin cells, and there a pass costs three times as much.
        penalties, thin = _penalty_count(sieves[-1]), 0.7 * (len(axes) > 2)
        return fits.lucky(lambda member: penalties + thin * member.dimension)

    def surface(self, solutions: Sequence[Solution], weights: Floats) -> Surface:
        coefficients = np.tensordot(weights, [solution.coefficients for solution in solutions], 1)
        time, *others = (np.array(axis.edges) for axis in self.axes)
        return Surface(time, self.coordinates, tuple(others), coefficients, self.offset)


def projections(
    training: Training,
    coordinates: Sequence[Predictor],
    kinds: Sequence[Sieve] | None = None,
    *,
    ends: Sequence[Ends] | None = None,
    collection: Collection = "adaptive",
    direction: Floats | None = None,
    spent: float = 0.0,
    offset: Predictor | None = None,
) -> list[Projection]:
    """Every sieve of these ``kinds`` over time and the ``coordinates``, grouped by their knots."""
    used = (coordinate.features_used for coordinate in coordinates)
    is_binary = [False, *(len(own) == 1 and training.columns[own[0]].is_binary for own in used)]
    sieves = [
        sieve
        for kind in kinds or default_kinds(is_binary)
        for sieve in collect(kind, is_binary, training, collection)
    ]
    weighting = _weighting_along([*coordinates, *filter(None, [offset])], training.batch)
    result = []
    for knots in dict.fromkeys(sieve.knots for sieve in sieves):
        alike = tuple(sieve for sieve in sieves if sieve.knots == knots)
        shapes = np.array([sieve.shape() for sieve in alike]).max(axis=0).tolist()
        axes = lay_axes(
            training.margins,
            coordinates,
            ends or [None] * len(coordinates),
            shapes,
            alike,
            also=training.batch.weighting.edges[:-1],
        )
        can_be_dropped = collection == "adaptive" and kinds is None
        bound = training.sieve_bound
        result.append(
            Projection(
                tuple(coordinates),
                axes,
                alike,
                bound,
                direction,
                can_be_dropped,
                spent=spent,
                weighting=weighting,
                offset=offset,
            )
        )
    return result


def _adds_nothing(sieve: Sieve, solutions: dict[Sieve, Solution]) -> bool:
    """Whether learnt penalties left most unused of the last sieve that cuts the same axes."""
    is_cut = np.array(sieve.levels) > 0
    alike = [other for other in solutions if np.array(other.levels)[is_cut].all()]
    if not alike or alike[-1].penalty != "auto":
        return False
    return solutions[alike[-1]].freedom < 0.12 * alike[-1].dimension


def _penalty_count(sieve: Sieve) -> int:
    """One for each product of the axes' constant, straight and curved parts."""
    parts = (min(dimension, 3) for dimension in sieve.axis_dimensions)
    return prod(parts) if sieve.penalty == "auto" else 0


def _weighting_along(coordinates: Sequence[Predictor], batch: Batch) -> Weighting:
    """The part of the risk's weighting that these coordinates can express.

    Weights that depend on other covariates would pull the fit towards the rows at low risk, and it
    would expect fewer events than there were.
    """
    weighting = batch.weighting
    if not (coordinates and weighting.score.terms):
        return weighting.in_time()
    at_events = batch.features.encoder.features(batch.rows.x[:, batch.events[:5000]])
    z = np.array([np.ones(len(at_events)), *(coordinate(at_events) for coordinate in coordinates)])
    level, *slopes = np.linalg.lstsq(z.T, weighting.score(at_events), rcond=1e-6)[0]
    terms = tuple(term for coordinate in coordinates for term in coordinate.terms)
    parts = (slope * each.coefficients for slope, each in zip(slopes, coordinates, strict=True))
    # The level only scales the weights, but coordinates far from 0 would overflow without it.
    return replace(weighting, score=Predictor(terms, np.concatenate(list(parts))), level=level)


def lay_axes(
    margins: Margins,
    coordinates: Sequence[Predictor],
    ends: Sequence[Ends],
    shapes: Sequence[Sequence[int]],
    sieves: Sequence[Sieve],
    also: Floats,
) -> tuple[Axis, ...]:
    """The grid with these levels and degrees, whose time cells ``also`` cuts."""
    refuse_if_too_large(shapes, sieves)
    kind, (time_level, time_degree) = sieves[0].knots, shapes[0]
    time = Axis.on(margins.time_knots(time_level, kind), time_degree, also=also)
    others = zip(coordinates, ends, shapes[1:], strict=True)
    return time, *(Axis.on(margins.knots(z, m, kind, span), p) for z, span, (m, p) in others)


def refuse_if_too_large(shapes: Sequence[Sequence[int]], sieves: Sequence[Sieve]) -> None:
    if len(shapes) > limits.SIEVE_AXES:
        raise LimitError(
            f"A sieve has {len(shapes)} axes, for time and the covariates, and the limit is "
            f"{limits.SIEVE_AXES} axes. Use fewer covariates."
        )
    for sieve in sieves:
        is_local = isinstance(sieve, PiecewisePolynomial)
        most = limits.SIEVE_DIMENSION if is_local else limits.COUPLED_SIEVE_DIMENSION
        if sieve.dimension > most:
            raise LimitError(
                f"{sieve} has dimension {sieve.dimension:,}, and the limit for its kind is "
                f"{most:,}. Lower its levels or its degree."
            )
    moments = prod(2**level * (degree + 1) ** 2 for level, degree in shapes)
    if moments > limits.MOMENTS:
        raise LimitError(
            f"A grid of {len(shapes)} axes at these levels and degrees needs {moments:,} moments. "
            f"The limit is {limits.MOMENTS:,}. Use fewer covariates, or lower levels or degrees."
        )
