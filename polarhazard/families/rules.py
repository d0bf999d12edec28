"""Intensities with jumps: thresholds, higher interactions and sharp changes in time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, groupby, product
from operator import attrgetter

import numpy as np

from polarhazard.families.base import Candidate
from polarhazard.families.boxes import Box, BoxRegression
from polarhazard.families.points import draw_points
from polarhazard.families.regressed import Regressed
from polarhazard.families.rule_search import BoxSearch
from polarhazard.families.training import Training
from polarhazard.features import Factor
from polarhazard.grids import largest
from polarhazard.regression import Block, Layout, Profile, Regression, regress

# So many rules are probably a patchwork on a form that no short list describes.
_PATCHWORK = 10
# A squared z on the exact likelihood that the best of the search's tries rarely has by chance.
_SURE = 16


@dataclass(frozen=True)
class Rules:
    """A smooth baseline times a factor for each of a few boxes, such as "age > 60 and t ≤ 30".

    Examples
    --------
    >>> import polarhazard as ph
    >>> dictionary = [ph.Cox(), ph.Rules()]
    """

    def propose(self, training: Training) -> list[Candidate]:
        fit = with_rules(training, training.baseline) or training.baseline
        return [Regressed.of("rules", fit, training, falls_short=rule_count(fit) >= _PATCHWORK)]


def rule_count(fit: Regression) -> int:
    return sum(block.kind == "rule" for block in fit.layout.effects)


def with_rules(training: Training, fit: Regression) -> Regression | None:
    """The regression with rules for what it leaves unexplained, if there are any."""
    boxes = _search(training, fit).grow(training.is_trial)
    return _with_boxes(training, fit, boxes, only_sure=training.is_trial)


def with_hidden_jumps(training: Training, fit: Regression) -> Regression | None:
    """The regression with the jumps that show beside straight lines, but not beside its curves."""
    search = _search(training, training.pilot)
    search.grow(is_hurried=True)
    # Some boxes, and slabs' far sides, only undo the part of a jump that a straight line took up.
    boxes = list(dict.fromkeys(part for box in search.jumps() for part in _without_slabs(box)))
    return _with_boxes(training, fit, boxes, only_sure=True)


def _without_slabs(box: Box) -> Iterator[Box]:
    """The boxes with just one of its cuts on each variable."""
    return product(*(list(cuts) for _, cuts in groupby(sorted(box), attrgetter("variable"))))


def _search(training: Training, fit: Regression) -> BoxSearch:
    guide = fit if fit.layout.effects else training.pilot
    points = draw_points(training.batch, guide.intensity())
    expected = points.expected(fit.intensity(), training.features)
    return BoxSearch(BoxRegression(points.variables(training.features), points.events, expected))


def _with_boxes(
    training: Training, fit: Regression, boxes: list[Box], *, only_sure: bool
) -> Regression | None:
    def with_blocks(blocks: list[Block]) -> Regression | None:
        if not blocks:
            return None
        layout = Layout(fit.layout.timeline.with_jumps(blocks), "log", fit.layout.effects + blocks)
        prior = replace(fit.prior, pooled=fit.prior.pooled | {"rule"})
        return regress(layout, prior, training.batch, fit)

    blocks = list(dict.fromkeys(_block(box, time=len(training.columns)) for box in boxes))
    ruled = with_blocks(blocks)
    sure = _sure(ruled, blocks) if ruled and only_sure else blocks
    return ruled if sure == blocks else with_blocks(sure)


def _sure(fit: Regression, rules: list[Block]) -> list[Block]:
    """The rules that are left after the weakest is set to 0, again and again, while it is weak."""
    at, kept = fit.layout.positions(rules), np.ones(len(rules), bool)
    theta, covariance = fit.theta[at], fit.covariance[np.ix_(at, at)]
    while kept.any():
        statistics = np.where(kept, theta**2 / np.where(kept, covariance.diagonal(), 1), np.inf)
        (weakest,) = largest(-statistics)
        if statistics[weakest] > _SURE:
            break
        pull = covariance[weakest] / covariance[weakest, weakest]
        theta = theta - pull * theta[weakest]
        covariance = covariance - np.outer(pull, covariance[weakest])
        kept[weakest] = False
    return list(compress(rules, kept))


def _block(box: Box, time: int) -> Block:
    times = {
        "after" if cut.is_above else "until": cut.threshold for cut in box if cut.variable == time
    }
    term = tuple(
        Factor("above" if cut.is_above else "below", cut.variable, cut.threshold)
        for cut in box
        if cut.variable != time
    )
    return Block("rule", term, Profile(0, **times))
