"""Variances from each individual's score, which hold whatever the weights and the dependence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from polarhazard.arrays import Floats
from polarhazard.execution import Node, OptionalClient, constant, task
from polarhazard.fitting import passes
from polarhazard.fitting.sampling import Reader
from polarhazard.history import EventHistory
from polarhazard.history.keys import Keys, Stream, scramble
from polarhazard.history.rows import Rows
from polarhazard.moments import Batch
from polarhazard.regression import Likelihood, Regression

# An individual's rows may lie in any pieces, so its sum stays open until the pass ends. Past so
# many individuals, they are pooled at random into that many groups. Their scores are independent
# with mean 0, so the variance is the same, up to a relative noise of √(2 / groups).
_FEWEST_GROUPS, _MOST_GROUPS = 2**11, 2**16
_MOST_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class _Grouped:
    """Influences summed by key: (keys, coefficients)."""

    keys: Keys
    sums: Floats

    @classmethod
    def of(cls, keys: Keys, values: Floats) -> Self:
        distinct, groups = np.unique(keys, return_inverse=True)
        entries = np.ones(len(keys)), groups, np.arange(len(keys) + 1)
        return cls(distinct, sparse.csc_array(entries, shape=(len(distinct), len(keys))) @ values)

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.keys, other.keys), np.vstack([self.sums, other.sums]))


@dataclass(frozen=True, eq=False)
class _Plan:
    """How one transition's influences add up. With ``groups``, individuals are pooled."""

    transition: int
    fit: Regression
    has_single_rows: bool
    groups: int | None

    def sums(self, batch: Batch) -> Floats | _Grouped:
        influences, keys = _influences(self.fit, batch), batch.rows.key
        influences *= batch.rows.influence_scales[:, None]
        if self.has_single_rows:
            return _squares(influences)
        if self.groups:
            keys = scramble(keys, 0, Stream.SAMPLE) % np.uint64(self.groups)
        return _Grouped.of(keys, influences)


def variances_graph(
    history: EventHistory, client: OptionalClient, reader: Reader, fits: dict[int, Regression]
) -> Node:
    """A node for the variances of the linear effects in these fits, by transition."""
    width = sum(len(fit.layout.effects) for fit in fits.values())
    groups = min(max(_MOST_VALUES // width, _FEWEST_GROUPS), _MOST_GROUPS)
    totals, plans = history.totals, []
    for transition, fit in fits.items():
        state = reader.processes[transition].state
        rows, individuals = totals.state_rows[state], totals.state_individuals[state]
        pooled = groups if individuals > groups else None
        plans.append(_Plan(transition, fit, rows == individuals, pooled))
    shared = constant(reader, "reader"), _sums, constant(plans, "regressions")
    sums = passes.sum_over(history, client, *shared, name="scores")
    return task(_variances, list(fits), sums, name="sandwich")


def _sums(rows: Rows, reader: Reader, plans: Sequence[_Plan]) -> list[Floats | _Grouped]:
    return [plan.sums(reader.batch(rows, plan.transition)) for plan in plans]


def _variances(transitions: list[int], sums: Sequence[Floats | _Grouped]) -> dict[int, Floats]:
    return {
        transition: _squares(own.sums) if isinstance(own, _Grouped) else own
        for transition, own in zip(transitions, sums, strict=True)
    }


def _squares(influences: Floats) -> Floats:
    return np.einsum("nc,nc->c", influences, influences)


def _influences(fit: Regression, batch: Batch) -> Floats:
    """How far each row's score, ∫ ψ (dN − α Y dt), moves each linear effect: (n, effects)."""
    layout, likelihood = fit.layout, Likelihood(fit.layout, batch)
    count, [design] = len(layout.baseline), likelihood.designs
    inverse = fit.covariance[count:]
    profiles = np.vstack([layout.profiles, inverse[:, :count] @ layout.baseline])
    residuals = -likelihood.mean(fit.theta).over_time(profiles)
    residuals[:, batch.events] += likelihood.events.over_time(profiles)
    return (residuals[1:] + inverse[:, count:] @ design * residuals[0]).T
