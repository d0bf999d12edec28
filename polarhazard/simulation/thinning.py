"""Exact paths of a Markov jump process, by thinning, for many individuals at once.

Survival is one transition into an absorbing state, and recurrence is one from a state to itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from polarhazard import limits
from polarhazard.arrays import Floats, Integers
from polarhazard.errors import LimitError, OptionError
from polarhazard.simulation.inputs import brief, evaluate

type Rate = float | Callable[[Floats, Floats], ArrayLike]

CENSORED = -1
# Besides the candidates, so many random points of follow-up are checked against the bound.
_PROBES = 4096
# A bound that the intensity attains may differ from it by rounding.
_BOUND_SLACK = 1e-9


@dataclass(frozen=True)
class Cohort:
    """Individuals, each watched on (entry, exit] from its initial state."""

    x: Floats
    entry: Floats
    exit: Floats
    initial: Integers
    exposure: Floats
    bound: Floats


@dataclass(frozen=True)
class Transition:
    name: str
    source: int
    target: int
    intensity: Rate

    def rate(self, time: Floats, who: Integers, cohort: Cohort) -> Floats:
        """The intensity, refused wherever thinning would be biased."""
        rate = evaluate(self.name, self.intensity, (time.copy(), cohort.x.take(who, axis=0)))
        bound = cohort.bound[who]
        wrong = np.flatnonzero(~((rate >= 0) & (rate <= bound * (1 + _BOUND_SLACK))))
        if wrong.size:
            worst = wrong[np.argmax(rate[wrong] / bound[wrong])]
            fix = "Raise bound" if 0 < rate[worst] < np.inf else "Make it finite and at least 0"
            raise OptionError(
                f"{self.name} is outside [0, bound] at {wrong.size:,} of {who.size:,} points: "
                f"it is {rate[worst]:.10g} at t = {time[worst]:.6g}, "
                f"x = {brief(cohort.x[who[worst]])}, where bound is {bound[worst]:.10g}. {fix}."
            )
        return rate


class Sojourns(NamedTuple):
    """Stays in one state, ordered by individual and time. A target may be ``CENSORED``."""

    who: Integers
    start: Floats
    stop: Floats
    state: Integers
    target: Integers


def thin(transitions: Sequence[Transition], cohort: Cohort, rng: np.random.Generator) -> Sojourns:
    """Offer each way out of a state at the rate ``bound``, and take it with chance α / bound."""
    _check_bound(transitions, cohort, rng)
    transitions = sorted(transitions, key=lambda transition: transition.source)
    targets = np.array([transition.target for transition in transitions])
    ways_out = np.bincount([t.source for t in transitions], minlength=targets.max() + 1)
    first_way = np.cumsum(ways_out) - ways_out
    pace = cohort.bound * cohort.exposure

    since, state = cohort.entry.copy(), cohort.initial.copy()
    who, now = np.arange(len(since)), cohort.entry
    found = []
    while who.size:
        now = now + rng.standard_exponential(who.size) / (pace[who] * ways_out[state[who]])
        watched = now < cohort.exit[who]
        left = who[~watched]
        who, now = who[watched], now[watched]
        found.append(
            (left, since[left], cohort.exit[left], state[left], np.full_like(left, CENSORED))
        )

        current = state[who]
        way = first_way[current] + (rng.random(who.size) * ways_out[current]).astype(int)
        rate = np.empty(who.size)
        for k, transition in enumerate(transitions):
            if (offered := np.flatnonzero(way == k)).size:
                rate[offered] = transition.rate(now[offered], who[offered], cohort)
        taken = np.flatnonzero(rng.random(who.size) * cohort.bound[who] < rate)
        moved, target = who[taken], targets[way[taken]]
        found.append((moved, since[moved], now[taken], state[moved], target))

        since[moved], state[moved] = now[taken], target
        going = ways_out[state[who]] > 0
        who, now = who[going], now[going]

    columns = [np.concatenate(column) for column in zip(*found, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Sojourns(*(column[order] for column in columns))


def _check_bound(
    transitions: Sequence[Transition], cohort: Cohort, rng: np.random.Generator
) -> None:
    candidates = np.max(cohort.bound * cohort.exposure * (cohort.exit - cohort.entry))
    if candidates > limits.CANDIDATE_EVENTS:
        raise LimitError(
            f"bound times follow-up asks for {candidates:.3g} candidate events for one individual, "
            f"and the limit is {limits.CANDIDATE_EVENTS:,}. Lower bound or horizon."
        )
    # A bound that is far too low offers few candidates, so they alone would not expose it.
    who = rng.integers(len(cohort.x), size=_PROBES)
    time = rng.uniform(cohort.entry[who], cohort.exit[who])
    for transition in transitions:
        transition.rate(time, who, cohort)
