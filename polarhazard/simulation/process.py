"""The three settings as one jump process, and its paths as a long table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polarhazard.arrays import Floats, Integers
from polarhazard.errors import OptionError
from polarhazard.simulation.inputs import evaluate
from polarhazard.simulation.thinning import CENSORED, Rate, Sojourns, Transition

type Intensities = Rate | Mapping[tuple[Any, Any], Rate]
type Initial = str | int | Callable[[np.random.Generator, Floats], ArrayLike] | None


@dataclass(frozen=True)
class Process:
    """Transitions between numbered states. ``labels`` is None with one kind of event."""

    transitions: tuple[Transition, ...]
    labels: pl.Series | None = None
    initial: Initial = None

    @classmethod
    def of(cls, intensity: Intensities, recurrent: bool, initial: Initial) -> Self:
        if not isinstance(intensity, Mapping):
            if initial is not None:
                raise OptionError("initial needs states: give intensity as {(from, to): α}.")
            return cls((Transition("intensity", 0, 0 if recurrent else 1, intensity),))
        if recurrent:
            raise OptionError(
                "recurrent=True takes a single intensity. With states, add the transition back."
            )
        labels = _labels(intensity)
        transitions = tuple(
            Transition(f"intensity[{pair!r}]", labels.index(pair[0]), labels.index(pair[1]), rate)
            for pair, rate in intensity.items()
        )
        return cls(transitions, pl.Series(labels), initial)

    def initial_states(self, rng: np.random.Generator, x: Floats) -> Integers:
        if self.labels is None or self.initial is None:
            return np.zeros(len(x), dtype=int)
        drawn = evaluate("initial", self.initial, (rng, x), object)
        sources = {self.labels[t.source]: t.source for t in self.transitions}
        states = np.full(len(x), -1)
        for label, state in sources.items():
            states[drawn == label] = state
        if (unknown := drawn[states < 0]).size:
            raise OptionError(
                f"initial must be a state with a way out, one of {list(sources)}, but is not for "
                f"{unknown.size:,} of {len(x):,} individuals: it is {unknown[0]!r}."
            )
        return states

    def outcomes(self, sojourns: Sojourns) -> dict[str, pl.Series]:
        """The columns that say what happened in each sojourn."""
        if self.labels is None:
            return {"event": pl.Series(sojourns.target != CENSORED)}
        target = pl.Series(sojourns.target).replace(CENSORED, None)
        return {"state": self.labels.gather(sojourns.state), "event": self.labels.gather(target)}


def _labels(intensity: Mapping[tuple[Any, Any], Rate]) -> list[Any]:
    """The states in order of appearance, so that the first transition leaves state 0."""
    for pair in intensity:
        if not (isinstance(pair, tuple) and len(pair) == 2 and pair[0] != pair[1]):
            raise OptionError(
                f"Each key of intensity must be a pair (from, to) of two states, not {pair!r}."
            )
    labels = list(dict.fromkeys(label for pair in intensity for label in pair))
    kinds = (str, (int, np.integer))
    if not labels or not any(all(isinstance(label, kind) for label in labels) for kind in kinds):
        raise OptionError(
            f"intensity needs states that are all text or all integers, but has {labels}."
        )
    return labels
