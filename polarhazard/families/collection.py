"""Which sieves of a kind to try: the collection M_n, and its stand-ins."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import log2
from typing import Literal

import numpy as np

from polarhazard.errors import OptionError
from polarhazard.families.training import Training
from polarhazard.sieves import Sieve, Spline

type Collection = Literal["adaptive", "paper"]

# Levels that favour time less than the ladder's do, by the number of axes.
_EVEN: dict[int, list[tuple[int, ...]]] = {
    3: [(3, 2, 2), (3, 3, 2), (3, 3, 3), (4, 3, 3), (4, 4, 3)],
    4: [(3, 2, 1, 1), (3, 2, 2, 1), (3, 2, 2, 2), (3, 3, 2, 2)],
}


def default_kinds(is_binary: Sequence[bool]) -> list[Sieve]:
    """Moments cost (2 × degree + 1)^axes for each row, so more axes get lower degrees."""
    degrees = [1] * len(is_binary)
    if len(degrees) < 4:
        for axis in np.flatnonzero(np.logical_not(is_binary))[:2]:
            degrees[axis] = 2
    is_even = len(set(degrees)) == 1
    return [Spline(degree=degrees[0] if is_even else tuple(degrees), penalty="auto")]


def collect(
    kind: Sieve, is_binary: Sequence[bool], training: Training, collection: Collection
) -> Iterator[Sieve]:
    """The sieves of this kind over these axes: time, then coordinates that may have two values."""
    axes = len(is_binary)
    if kind.levels is not None:
        if len(kind.levels) != axes:
            raise OptionError(
                f"{kind} has {len(kind.levels)} levels, but here it needs {axes}: one for time "
                "and one for each coordinate. Leave levels out to have them chosen."
            )
        yield kind
    elif collection == "paper":
        top = int(log2(max(training.individuals, 1)) / axes + 1e-9)
        yield from (kind.at(levels) for levels in product(range(top + 1), repeat=axes))
    elif kind.penalty == "auto":
        yield from _ladder(kind, is_binary, training.events)
    else:
        yield from _adaptive(kind, axes, training.events)


def _ladder(kind: Sieve, is_binary: Sequence[bool], events: float) -> list[Sieve]:
    """About one sieve for each level in time. Learnt penalties see to the rest."""

    def sieve(levels: Sequence[int]) -> Sieve:
        given = iter(levels)
        return kind.at(tuple(0 if binary else next(given) for binary in is_binary))

    axes, top = is_binary.count(False), 3 + int(np.searchsorted([150, 5000, 2e6], events))
    lags = {1: [0], 2: [0, 1], 3: [0, 2, 3]}.get(axes, [1] + [3] * (axes - 1))
    levels = [tuple(max(level - lag, 0) for lag in lags) for level in range(top + 1 + (axes == 1))]
    # Hazards are often rough in time only.
    levels[-1:-1] = [(level, *[0] * (axes - 1)) for level in (top - 1, top) if 1 < axes < 4]
    # Or in the covariates only.
    if axes > 2 and events > 1500:
        levels.append((0, *[min(top - 2, 6 - axes)] * (axes - 1)))
    most = np.clip(4 * events**0.5, 350, 2500)
    if events > 1500:
        levels += [each for each in _EVEN.get(axes, ()) if sieve(each).dimension <= most][-1:]
    sieves = sorted(map(sieve, dict.fromkeys(levels)), key=lambda each: each.dimension)
    return [each for each in sieves if each.dimension <= most] or sieves[:1]


def _adaptive(kind: Sieve, axes: int, events: float) -> list[Sieve]:
    """All levels whose dimension the events can support, however uneven between the axes."""
    most = min(events / 4, max(3 * events**0.5, 20 * events**0.25 + 100), 2100)
    top = 5 + int(np.searchsorted([1e6, 1e7], events))
    highest = [top + (axes == 1)] + [max(top - axes + 1, 1)] * (axes - 1)
    sieves = [kind.at(levels) for levels in product(*(range(level + 1) for level in highest))]
    distinct: dict[tuple[int, ...], Sieve] = {}
    for sieve in sieves:
        distinct.setdefault(sieve.axis_dimensions, sieve)
    return [sieve for sieve in distinct.values() if sieve.dimension <= most] or sieves[:1]
