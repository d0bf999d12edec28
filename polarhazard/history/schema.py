"""What a history is about: all that a model must remember to read new tables."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from polarhazard.arrays import Floats

# Times are the same if they differ by less than this share of their size.
DOUBLE_ROUNDING, SINGLE_ROUNDING = 1e-13, 3e-7
# Or of the time since the window's start: a difference of calendar years keeps their error.
DURATION_ROUNDING = 1e-9

type Label = str | int | float | bool
type Kind = Literal["survival", "recurrent", "competing_risks", "multi_state"]


@dataclass(frozen=True)
class Covariate:
    """One covariate, as seen in the whole table.

    Attributes
    ----------
    levels
        A category's labels, or None for a number. The reference level comes first: an Enum's
        first level in use, else the one with most exposure. The others follow by falling exposure.
    low, high
        The range of the values, or of a category's positions. Both are 0 if all are missing.
    """

    name: str
    levels: tuple[str, ...] | None
    low: float
    high: float
    has_missing: bool


@dataclass(frozen=True)
class Schema:
    """The covariates, time domain and transitions of a history.

    Attributes
    ----------
    kind
        "recurrent" where, with one kind of event, someone is at risk again after an event.
    window
        The time domain, in the user's unit.
    states
        State labels. With one kind of event they are ("entry", "event").
    transitions
        The observed (from, to) pairs, as positions in ``states``, sorted.
    initial_states
        Positions of the states in which individuals are first seen.
    unit
        The unit of Date, Datetime and Duration times, if the table had them.
    cause
        The table's own label for "event", where ``censored`` left a single cause.
    rounding
        The share of their size by which the table's times may be off, given their type.
    recurrent_transitions
        Indices in ``transitions`` of the causes after which an individual is still at risk.
    """

    covariates: tuple[Covariate, ...]
    kind: Kind
    window: tuple[float, float]
    states: tuple[Label, ...]
    transitions: tuple[tuple[int, int], ...]
    initial_states: tuple[int, ...]
    unit: str | None = None
    cause: Label | None = None
    rounding: float = field(default=DOUBLE_ROUNDING, compare=False)
    recurrent_transitions: tuple[int, ...] = ()

    @property
    def has_causes(self) -> bool:
        """Whether events are told apart by the state that they lead to."""
        return self.kind in ("competing_risks", "multi_state")

    @property
    def has_terminal_and_recurrent_causes(self) -> bool:
        return 0 < len(self.recurrent_transitions) < len(self.transitions)

    @property
    def span(self) -> float:
        """The window's length: a rate in unit time is ``span`` times the user's."""
        return self.window[1] - self.window[0]

    def unit_time(self, time: Floats) -> Floats:
        """Map the window onto [0, 1]."""
        return (time - self.window[0]) / self.span

    def slack(self, times: Floats, rounding: float | None = None) -> Floats:
        """By how much unit times may differ from these and still be the same."""
        rounding = rounding or self.rounding
        of_start = rounding * abs(self.window[0]) / self.span
        return max(rounding, DURATION_ROUNDING) * np.abs(times) + of_start


@dataclass(frozen=True)
class Totals:
    """Sums over the rows that count: those inside the window, with a positive weight.

    Attributes
    ----------
    total_weight
        The n of equation (7): the sum over individuals of their first row's weight.
    events, event_weight, squared_event_weight
        By transition: the number of events, and the sums of their weights and squared weights.
    recurs
        By transition: whether individuals are commonly still at risk after it.
        Never so with several states, where the next row's ``is_arrival`` tells.
    state_rows, state_individuals, state_exposure
        By state: the rows, the distinct individuals, and Σ exposure_weight × length in unit time.
    """

    individuals: int
    rows: int
    total_weight: float
    events: tuple[int, ...]
    event_weight: tuple[float, ...]
    squared_event_weight: tuple[float, ...]
    recurs: tuple[bool, ...]
    state_rows: tuple[int, ...]
    state_individuals: tuple[int, ...]
    state_exposure: tuple[float, ...]
