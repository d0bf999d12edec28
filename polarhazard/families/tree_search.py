"""Gradient boosting of symmetric trees on points, with a Poisson loss."""

from dataclasses import dataclass

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.grids import sums_by

_DEPTH = 6
_RATE = 0.25
_MOST_TREES = 300
# Each leaf is steadied by this many events at the rate fitted so far.
_STEADYING = 30.0
_PATIENCE = 6
_IN_TURN = 12


@dataclass(frozen=True, eq=False)
class Tree:
    """At each level, the ``variable`` whose bin is compared with ``cut``; and the leaves' logs."""

    variables: list[int]
    cuts: list[int]
    values: Floats
    freedom: float


def boost(bins: Integers, observed: Floats, expected: Floats, group: Integers) -> list[Tree]:
    """Add trees until they stop helping the points of ``group`` 0, which are held out.

    Parameters
    ----------
    bins : (variables, points)
    observed, expected : (points,)
        A point has one or the other.
    group : (points,)
        0, 1 or 2, by individual. Groups 1 and 2 take turns to choose the questions, and both set
        the leaves' values.
    """
    order = np.argsort(group.astype(np.uint8), kind="stable")
    first, second = np.searchsorted(group[order], [1, 2])
    held_out, grown = slice(0, first), slice(first, None)
    turns = slice(first, second), slice(second, None)
    bins, is_event = bins.take(order, axis=1), observed[order] > 0
    mass, width = (observed + expected)[order], int(bins.max(initial=0)) + 1
    questions: list[tuple[list[int], list[int]]] = []
    slots: list[Integers] = []
    start, gains = mass.copy(), [0.0]
    best = 0
    while len(slots) < min(_MOST_TREES, best + _PATIENCE + best // 4):
        turn = turns[len(slots) % 2]
        offered = _offered(len(bins), [variables for variables, _ in questions])
        asked, cuts = _questions(bins[offered, turn], is_event[turn], mass[turn], width)
        questions.append((offered[asked].tolist(), cuts))
        leaf = np.zeros(len(mass), np.uint8)
        for variable, cut in zip(*questions[-1], strict=True):
            leaf += leaf + (bins[variable] > cut)
        slots.append(2 * leaf + is_event)
        wanted, seen = _sums(slots[-1][held_out], mass[held_out])
        values, _ = _step(mass, slots[-1], grown)
        gains.append(gains[-1] + seen @ values - wanted @ np.expm1(values))
        if gains[-1] > gains[best] + 1e-9:
            best = len(slots)
    # With the questions settled, the held-out points can help to set the values.
    return [Tree(*questions[at], *_step(start, slots[at], slice(None))) for at in range(best)]


def _offered(count: int, asked: list[list[int]]) -> Integers:
    """The variables for the next tree: time, those of the last two trees, and others in turn."""
    share = max(_IN_TURN, count // 5)
    in_turn = (len(asked) * share + np.arange(share if asked else count)) % count
    return np.unique([count - 1, *in_turn, *(variable for tree in asked[-2:] for variable in tree)])


def _sums(slot: Integers, mass: Floats) -> Floats:
    """The expected and the observed events in each leaf."""
    return sums_by(slot, mass, 2 << _DEPTH).reshape(-1, 2).T


def _step(mass: Floats, slot: Integers, used: slice) -> tuple[Floats, float]:
    """The leaves' values from the ``used`` points, and their freedom. It updates ``mass``."""
    wanted, seen = _sums(slot[used], mass[used])
    values = _RATE * np.log((seen + _STEADYING) / (wanted + _STEADYING))
    mass *= np.column_stack([np.exp(values), np.ones(len(values))]).take(slot)
    return values, _RATE * float(np.sum(wanted / (wanted + _STEADYING)))


def _questions(
    bins: Integers, is_event: Booleans, mass: Floats, width: int
) -> tuple[list[int], list[int]]:
    """Level by level, the one question that explains most when every node is asked it."""
    variables, cuts = [], []
    node = np.zeros(len(mass), np.intp)
    for level in range(_DEPTH):
        offset, size = (2 * node + is_event) * width, (2 << level) * width
        sums = np.array([np.bincount(offset + own, mass, size) for own in bins])
        below = sums.reshape(len(bins), -1, 2, width).cumsum(axis=3)
        sides = np.array([below, below[..., -1:] - below])
        wanted, seen = sides[:, :, :, 0], sides[:, :, :, 1]
        gains = ((seen - wanted) ** 2 / ((seen + 2 * wanted) / 3 + _STEADYING / 2)).sum(axis=(0, 2))
        variable, cut = divmod(int(gains.round(6).argmax()), width)
        variables.append(variable)
        cuts.append(cut)
        node += node + (bins[variable] > cut)
    return variables, cuts
