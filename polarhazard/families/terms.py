"""Which terms to add to a regression, by score tests on its residuals."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.screening import Residuals
from polarhazard.families.training import Training
from polarhazard.features import Factor, Term
from polarhazard.grids import largest
from polarhazard.regression import STEADY, Block, Profile, Regression

_MOST_SMOOTH = 24
_MOST_DRIFTS = 100
_MOST_INTERACTIONS = 30
# Interactions are sought among the features and the products with the largest effects.
_STRONG_FEATURES = 12
_STRONG_PRODUCTS = 16
# So many interactions, with a squared z above this, may bend.
_MOST_RESHAPED, _SURE = 6, 50
# With few enough features, every pair and every triple is tried, even if its parts show nothing.
_MOST_FOR_ALL_PAIRS = 150
_MOST_FOR_ALL_TRIPLES = 12


class Addition(NamedTuple):
    """Blocks to add, and by kind how many others were tried and showed nothing."""

    blocks: list[Block]
    unseen: dict[str, int]


class _Tests(NamedTuple):
    """Squared score statistics for the best blocks of one kind, out of so many ``tried``."""

    blocks: list[Block]
    statistics: Floats
    tried: int


def smooth_effects(training: Training) -> Addition:
    """Curves for the features whose residuals bend at least as much as noise would."""
    residuals = Residuals(training.pilot, training.batch, orders=1)
    continuous = [j for j, feature in enumerate(training.columns) if not feature.is_binary]
    gains = np.zeros(len(training.columns))
    for j in continuous:
        linear = training.features.term((Factor("linear", j),))
        gains[j] = residuals.gain_beyond_first(np.vstack([linear, training.features.shapes(j, 4)]))
    chosen = sorted(j for j in largest(gains, _MOST_SMOOTH) if gains[j] > 0.5)
    size = 4 + 2 * int(np.searchsorted([200, 5000, 2e5], training.events))
    blocks = [Block("curves", (Factor("curves", j, size),)) for j in chosen]
    blocks += [Block("trend", _trend(j)) for j in chosen if training.columns[j].warp.bend]
    return Addition(blocks, {"curves": len(continuous) - len(chosen)})


def drifts(training: Training, fit: Regression) -> Addition:
    """A drift in time for every effect, if together they show more than noise would."""
    terms = [_trend(j) for j in _strongest_features(training, fit, _MOST_DRIFTS)]
    residuals = Residuals(fit, training.batch, orders=3)
    statistics = residuals.z_squared(training.features.design(terms)).sum(axis=0)
    noise = len(terms) + 2 * np.sqrt(2 * len(terms))
    orders = [order for order in (1, 2) if statistics[order] > noise]
    return Addition([Block(f"drift {k}", term, Profile(k)) for k in orders for term in terms], {})


def interactions(training: Training, fit: Regression, *, in_time: bool, in_x: bool) -> Addition:
    """The products, with time and with other features, that beat the best of so many by chance."""
    passed: dict[Block, float] = {}
    unseen: Counter[str] = Counter()
    for blocks, statistics, tried in _interaction_tests(training, fit, in_time, in_x):
        unseen[blocks[0].kind] += tried
        for block, margin in zip(blocks, statistics - 3 - 1.5 * np.log(tried), strict=True):
            if margin > 0 and block not in fit.layout.places and _is_sound(training, block):
                passed[block] = round(margin, 6)
    # What passes only narrowly is no reason for a further member.
    if max(passed.values(), default=0) < 3:
        return Addition([], {})
    chosen = sorted(passed, key=passed.__getitem__, reverse=True)[:_MOST_INTERACTIONS]
    return Addition(chosen, unseen - Counter(block.kind for block in chosen))


def reshapings(training: Training, fit: Regression) -> Addition:
    """For the interactions that are beyond doubt, a curve in place of each straight factor.

    On a small sample, a drift also gets its next order in time, for all the rows to judge.
    """
    found = [block for block in fit.layout.effects if block.is_interaction and block.size == 1]
    significance = fit.significance(found)
    sure = [found[at] for at in largest(significance, _MOST_RESHAPED) if significance[at] > _SURE]
    blocks = [
        Block("reshaped", (*term[:at], Factor("curves", feature, 3), *term[at + 1 :]), profile)
        for _, term, profile in sure
        for at, (kind, feature, _) in enumerate(term)
        if kind == "trend" and not training.columns[feature].is_binary
    ]
    if training.is_trial:
        present = {(block.term, block.profile) for block in fit.layout.effects}
        later = ((b.term, Profile(b.profile.order + 1)) for b in sure if b.profile.order)
        blocks += [Block("next order", *each) for each in later if each not in present]
    return Addition(blocks, {})


def _interaction_tests(
    training: Training, fit: Regression, in_time: bool, in_x: bool
) -> Iterator[_Tests]:
    residuals, design = Residuals(fit, training.batch, orders=4), training.features.design
    trends = [_trend(j) for j in range(len(training.columns))]
    strong = _strongest_features(training, fit, _STRONG_FEATURES)
    curved = [j for j in strong if not training.columns[j].is_binary]
    bends: list[Term] = [(Factor("curves", j, 1),) for j in curved]
    products = _strongest_products(fit)

    with_time = [("trend", trends, 3), ("bend", bends, 2), ("product", products, 1)]
    for kind, terms, highest in with_time if in_time else []:
        statistics = residuals.z_squared(design(terms))
        for order in range(1, highest + 1 if terms else 0):
            blocks = [Block(f"{kind} by time {order}", term, Profile(order)) for term in terms]
            yield _Tests(blocks, statistics[:, order], len(terms))

    leading = trends if len(trends) <= _MOST_FOR_ALL_PAIRS else [trends[j] for j in strong]
    crossed = [("pair", leading, trends), ("bent pair", bends, trends + bends)]
    if products:
        crossed.append(("triple", products, trends + bends))
    elif len(trends) <= _MOST_FOR_ALL_TRIPLES:
        crossed.append(("triple", [a + b for a, b in combinations(trends, 2)], trends))
    for kind, left, right in crossed if in_x else []:
        if left:
            statistics = residuals.product_z_squared(design(left), design(right)).ravel()
            best = largest(statistics, 4 * _MOST_INTERACTIONS)
            terms = [tuple(sorted(left[at // len(right)] + right[at % len(right)])) for at in best]
            tried = max(1, len(statistics) // (2 if left is right else 1))
            yield _Tests([Block(kind, term) for term in terms], statistics[best], tried)


def _trend(feature: int) -> Term:
    return (Factor("trend", feature),)


def _strongest_features(training: Training, fit: Regression, most: int) -> list[int]:
    steady = (block for block in fit.layout.effects if block.profile == STEADY)
    return sorted(largest(fit.deviance_by_feature(steady, len(training.columns)), most))


def _strongest_products(fit: Regression) -> list[Term]:
    steady = [block for block in fit.layout.effects if block.profile == STEADY]
    blocks = [b for b in steady if b.size == 1 and (b.is_interaction or b.kind == "rule")]
    return [blocks[at].term for at in largest(fit.significance(blocks), _STRONG_PRODUCTS)]


def _is_sound(training: Training, block: Block) -> bool:
    """Whether no covariate comes in twice, but as a threshold."""
    smooth = [factor for factor in block.term if not factor.is_step]
    return len({training.columns[factor.feature].covariate for factor in smooth}) == len(smooth)
