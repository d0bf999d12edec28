"""From covariates, with their categories and gaps, to complete numeric features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from polarhazard import limits
from polarhazard.arrays import Floats
from polarhazard.errors import LimitError
from polarhazard.features.warp import Warp, curves
from polarhazard.grids import column_products, weighted_quantiles
from polarhazard.history.schema import Covariate, Schema

# The levels of a category past this many, the rarest, share one indicator.
MOST_LEVELS = 100


class Factor(NamedTuple):
    """One or more functions of one feature.

    ======== =====================================================================
    raw      the value, clamped to the range seen in training
    linear   the value, with far outliers pulled in, centred and scaled
    trend    the value on its warped scale, in [−1, 1]
    curves   ``argument`` smooth curves of the trend
    above    1 where the value exceeds ``argument``
    below    1 where it does not
    ======== =====================================================================
    """

    kind: Literal["raw", "linear", "trend", "curves", "above", "below"]
    feature: int
    argument: float = 0

    @property
    def is_step(self) -> bool:
        return self.kind in ("above", "below")


# The product of some factors; () is the constant 1.
type Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Feature:
    """A number derived from one covariate: its value, or an indicator.

    Attributes
    ----------
    role
        "value"; "missing"; "level", 1 for the category at position ``level``; or "rest", 1 for
        that one and all rarer ones.
    fill
        Stands in for a missing value.
    fence
        Values beyond it are outliers.
    is_binary
        Whether it takes two values only, so that curves of it add nothing.
    """

    covariate: int
    role: Literal["value", "missing", "level", "rest"]
    level: int = 0
    fill: float = 0.0
    extent: tuple[float, float] = (0.0, 1.0)
    fence: tuple[float, float] = (0.0, 1.0)
    centre: float = 0.5
    scale: float = 0.5
    warp: Warp = Warp(0.0, 1.0)  # noqa: RUF009
    is_binary: bool = True

    @property
    def rarity(self) -> float:
        """If it has two values and one is rare, that one's distance from the other when scaled."""
        low, high = self.extent
        share = (self.centre - low) / (high - low)
        if not self.is_binary or 0.05 < share < 0.95:
            return 0.0
        return (high - low) / self.scale * (1 if share < 0.5 else -1)

    def read(self, x: Floats) -> Floats:
        """The feature's values from covariates of shape (d, n)."""
        column = x[self.covariate]
        if self.role == "value":
            clamped = np.minimum(np.maximum(column, self.extent[0]), self.extent[1])
            clamped[np.isnan(clamped)] = self.fill
            return clamped
        if self.role == "missing":
            return np.isnan(column).astype(float)
        is_level = column == self.level if self.role == "level" else column >= self.level
        return is_level.astype(float)


@dataclass(frozen=True)
class Encoder:
    """The features of a history. Each is scaled by its own marginal distribution."""

    columns: tuple[Feature, ...]

    @classmethod
    def learn(cls, schema: Schema, x: Floats, weights: Floats) -> Encoder:
        """Features scaled to a weighted sample of covariates, of shape (d, n)."""
        columns = tuple(
            feature
            for position, covariate in enumerate(schema.covariates)
            for feature in _features_of(covariate, position, x, weights)
        )
        if len(columns) > limits.FEATURES:
            raise LimitError(
                f"The covariates give {len(columns):,} features, counting an indicator for each "
                f"category level, and the limit is {limits.FEATURES:,}. "
                "Use fewer covariates, or merge levels."
            )
        return cls(columns)

    @classmethod
    def plain(cls, schema: Schema) -> Encoder:
        """Features scaled to each covariate's range, with no sample."""
        ends = np.array([(c.low, c.high) for c in schema.covariates], float).reshape(-1, 2)
        return cls.learn(schema, ends, np.ones(2))

    @property
    def batch_size(self) -> int:
        """How many rows to work on at once."""
        return min(32_768, 4_000_000 // (len(self.columns) + 1))

    def features(self, x: Floats) -> Features:
        return Features(self, x)

    def name(self, schema: Schema, position: int) -> tuple[str, str | None]:
        """A feature's covariate and, for an indicator, what it indicates."""
        feature = self.columns[position]
        covariate = schema.covariates[feature.covariate]
        if feature.role == "level":
            return covariate.name, (covariate.levels or ())[feature.level]
        labels = {"value": None, "missing": "(missing)", "rest": "(rare levels)"}
        return covariate.name, labels[feature.role]


def _features_of(
    covariate: Covariate, position: int, x: Floats, weights: Floats
) -> Iterator[Feature]:
    def indicator(role: Any, level: int = 0) -> Feature:
        share = np.average(Feature(position, role, level).read(x), weights=weights)
        return Feature(position, role, level, centre=float(share))

    if covariate.levels is not None:
        count = len(covariate.levels)
        # With three levels or more all get an indicator, so that shrinkage favours none.
        for level in range(0 if count > 2 else 1, min(count, MOST_LEVELS)):
            yield indicator("level", level)
        if count > MOST_LEVELS:
            yield indicator("rest", MOST_LEVELS)
    elif covariate.low < covariate.high:
        yield _value_feature(covariate, position, x[position], weights)
    if covariate.has_missing:
        yield indicator("missing")


def _value_feature(covariate: Covariate, position: int, values: Floats, weights: Floats) -> Feature:
    extent = (covariate.low, covariate.high)
    known = ~np.isnan(values) & (weights > 0)
    values, weights = (
        (values[known], weights[known]) if known.any() else (np.array(extent), np.ones(2))
    )
    # In a small sample the tails reach a little further in, so that one outlier is beyond them.
    tail = min(0.1, max(0.002, 3 * weights.max() / weights.sum()))
    quantiles = weighted_quantiles(values, weights, np.linspace(tail, 1 - tail, 33))
    low, high = (quantiles[0], quantiles[-1]) if quantiles[0] < quantiles[-1] else extent
    width = high - low
    fence = (max(extent[0], low - width), min(extent[1], high + width))
    fenced = np.clip(values, *fence)
    centre = np.average(fenced, weights=weights)
    is_binary = bool(np.isin(values, extent).all())
    spread = 0 if is_binary else np.sqrt(np.average((fenced - centre) ** 2, weights=weights))
    # Curves reach past the quantiles only as far as a tail with no gaps would.
    reach = 2 * tail * width
    ends = float(max(fence[0], low - reach)), float(min(fence[1], high + reach))
    return Feature(
        position,
        "value",
        fill=float(quantiles[16]),
        extent=extent,
        fence=(float(fence[0]), float(fence[1])),
        centre=float(centre),
        scale=float(spread if spread > 1e-6 * width else width / 2),
        warp=Warp(*ends) if is_binary else Warp.evening(quantiles, *ends),
        is_binary=is_binary,
    )


class Features:
    """The features of some rows. Each term is computed when first asked for, then kept.

    So the arrays that it returns must not be written to.
    """

    def __init__(self, encoder: Encoder, x: Floats) -> None:
        self.encoder, self.x = encoder, x
        self._terms: dict[Term, Floats] = {}
        self._designs: dict[tuple[Term, ...], Floats] = {}

    def __len__(self) -> int:
        return self.x.shape[1]

    def __reduce__(self) -> tuple[type, tuple[Encoder, Floats]]:
        return Features, (self.encoder, self.x)

    def term(self, term: Term) -> Floats:
        """The term's functions at each row: (functions, n)."""
        values = self._terms.get(term)
        if values is None:
            if len(term) == 1:
                values = self._factor(term[0])
            else:
                factors = [self.term((factor,)) for factor in term]
                values = reduce(column_products, factors) if term else np.ones((1, len(self)))
            self._terms[term] = values
        return values

    def design(self, terms: Sequence[Term]) -> Floats:
        """The functions of several terms, stacked: (functions, n)."""
        if len(terms) < 2:
            return self.term(terms[0]) if terms else np.empty((0, len(self)))
        key = tuple(terms)
        design = self._designs.get(key)
        if design is None:
            # Designs are copies, and only the last few are asked for again.
            if len(self._designs) >= 4:
                self._designs.clear()
            design = self._designs[key] = np.concatenate([self.term(term) for term in terms])
        return design

    def raw(self, feature: int) -> Floats:
        """A feature's value at each row: (n,)."""
        return self.term((Factor("raw", feature),))[0]

    def shapes(self, feature: int, count: int) -> Floats:
        """A feature's trend and, unless it is binary, ``count`` curves, which are not kept."""
        trend = self.term((Factor("trend", feature),))
        is_binary = self.encoder.columns[feature].is_binary
        return trend if is_binary else np.vstack([trend, curves(trend[0], count)])

    def _factor(self, factor: Factor) -> Floats:
        kind, position, argument = factor
        feature = self.encoder.columns[position]
        if kind == "raw":
            return feature.read(self.x)[None]
        if kind == "curves":
            return curves(self.term((Factor("trend", position),))[0], int(argument))
        raw = self.term((Factor("raw", position),))
        if kind == "linear":
            if feature.fence != feature.extent:
                raw = np.minimum(np.maximum(raw, feature.fence[0]), feature.fence[1])
            return (raw - feature.centre) * (1 / feature.scale)
        if kind == "trend":
            return feature.warp(raw)
        return (raw > argument if kind == "above" else raw <= argument).astype(float)
