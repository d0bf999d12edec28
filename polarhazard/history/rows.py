"""Checked rows of a history, as the arrays that the numerical code reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from polarhazard.arrays import Booleans, Floats, Integers

NO_EVENT = -1


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows at risk on ``(start, stop]``, in unit time: the window is [0, 1].

    Attributes
    ----------
    start, stop : (n,)
    event_time : (n,)
        When the row's event happened, if it has one: ``stop``, until a fit spreads ties.
    event_weight : (n,)
        What the row's event counts for: the case weight.
    exposure_weight : (n,)
        What its time at risk counts for: the case weight times the at-risk level Y.
    state : (n,)
        Position in ``Schema.states`` of the state occupied.
    transition : (n,)
        Position in ``Schema.transitions`` of what happened at ``stop``, or ``NO_EVENT``.
    is_arrival, is_departure : (n,)
        Whether the row begins, or ends, where a change of state joins two rows of its individual.
    follows_event : (n,)
        Whether the row's individual had an event in an earlier row. Never so with several states.
    key : (n,)
        Equal for the rows of one individual, whatever the partitioning, process or release.
    x : (d, n)
        Covariates in the user's units. A category is its position in ``Covariate.levels``.
        NaN is missing.
    frequency : (n,) or None
        With frequency weights, how many identical individuals the row stands for.
    """

    start: Floats
    stop: Floats
    event_time: Floats
    event_weight: Floats
    exposure_weight: Floats
    state: Integers
    transition: Integers
    is_arrival: Booleans
    is_departure: Booleans
    follows_event: Booleans
    key: NDArray[np.uint64]
    x: Floats
    frequency: Floats | None = None

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, which: slice | Booleans | Integers) -> Self:
        columns = self.columns
        if isinstance(which, slice):
            return type(self)(*(column[..., which] for column in columns))
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return type(self)(*(column.take(positions, axis=-1) for column in columns))

    @property
    def columns(self) -> list[NDArray[Any]]:
        """The arrays, in the order of the fields."""
        return [column for column in vars(self).values() if column is not None]

    @property
    def exposure(self) -> float:
        """The weighted time at risk."""
        return float(self.exposure_weight @ (self.stop - self.start))

    @property
    def individuals(self) -> int:
        """How many there are, in rows that are ``in_order``."""
        if self.frequency is None:
            return int(np.count_nonzero(np.diff(self.key))) + bool(len(self))
        return int(self.frequency[np.unique(self.key, return_index=True)[1]].sum())

    @property
    def influence_scales(self) -> Floats:
        """Factors that make a row's squared influence the sum of its individuals' squares."""
        return np.ones(len(self)) if self.frequency is None else self.frequency**-0.5

    @property
    def squared_event_weight(self) -> Floats:
        """The sum of the squared event weights of the row's individuals."""
        return self.event_weight**2 / (1 if self.frequency is None else self.frequency)

    def replace_frequency(self, frequency: Floats) -> Self:
        """Return the same rows, standing for ``frequency`` individuals each."""
        assert self.frequency is not None
        factor = frequency / self.frequency
        return replace(
            self,
            event_weight=self.event_weight * factor,
            exposure_weight=self.exposure_weight * factor,
            frequency=frequency,
        )

    def at_risk_of(self, state: int, transition: int | None) -> Self:
        """The rows in ``state``, with no weight on any event but this transition."""
        inside = self.state == state
        rows = self if inside.all() else self[inside]
        return replace(rows, event_weight=rows.event_weight * (rows.transition == transition))

    def in_order(self) -> Self:
        """The rows by key and time, so that sums over them repeat whatever the table's order."""
        is_sorted = (self.key[1:] > self.key[:-1]).all()
        return self if is_sorted else self[np.lexsort((self.stop, self.start, self.key))]

    def batches(self, size: int) -> Iterator[Self]:
        """Consecutive views of at most ``size`` rows."""
        return (self[first : first + size] for first in range(0, len(self), size))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of all ``parts``, in order."""
        columns = zip(*(part.columns for part in parts), strict=True)
        return cls(*(np.concatenate(column, axis=-1) for column in columns))
