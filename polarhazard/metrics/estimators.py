"""The formulas of the classical curves, which go through the risk sets a stretch at a time.

Each gives named values of shape (times, labels) for each stretch, from what those before it left.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg.blas import dtbsv

from polarhazard.arrays import Floats
from polarhazard.history import Schema
from polarhazard.metrics.influence import robust_variances
from polarhazard.metrics.risk_sets import AtEvents, RiskSets, ratio, source_states
from polarhazard.metrics.sorting import Runs

# Each stretch's times, and the values before the first of them and at each.
Curve = Iterator[tuple[Floats, dict[str, Floats]]]

_VALUES_AT_ONCE = 200_000
# A share this small is what rounding leaves of nobody.
_NOBODY = 1e-12


def product_limit(
    stretches: AtEvents, schema: Schema, state: int, individuals: Runs | None
) -> Curve:
    """Kaplan-Meier's chance of no transition out of ``state``, and its error.

    That is Greenwood's, or the robust one if the runs of ``by_individual`` are given.
    """
    leaves = source_states(schema) == state

    def counts(sets: RiskSets) -> tuple[Floats, Floats, Floats]:
        at_risk, events = sets.at_risk[state], sets.events[leaves].sum(axis=0)
        staying = at_risk - events
        return events, at_risk, staying * (staying > _NOBODY * at_risk)

    def terms(sets: RiskSets) -> tuple[Floats, Floats, Floats]:
        events, at_risk, staying = counts(sets)
        return sets.times, ratio(events, at_risk), staying

    robust = None
    if individuals is not None:
        robust = robust_variances(map(terms, stretches), leaves[None], schema, individuals)
    survival, variance = np.ones(1), np.zeros(1)
    for sets in stretches:
        events, at_risk, staying = counts(sets)
        survival = np.r_[survival[-1], np.where(events > 0, ratio(staying, at_risk), 1)].cumprod()
        if robust is None:
            steps = ratio(sets.squared_events[leaves].sum(axis=0), at_risk * staying)
            variance = np.r_[variance[-1], steps].cumsum()
        else:
            [variance] = next(robust)
        error = np.where(survival > 0, survival * np.sqrt(variance), np.nan)
        yield sets.times, {"survival": survival[:, None], "std_error": error[:, None]}


def cumulative_hazards(stretches: AtEvents, schema: Schema, individuals: Runs | None) -> Curve:
    """Nelson-Aalen's Σ events / at risk for each transition, and its error.

    That is Aalen's, or the robust one if the runs of ``by_individual`` are given.
    """

    def terms(sets: RiskSets) -> tuple[Floats, Floats, Floats]:
        at_risk = sets.at_risk[source_states(schema)]
        return sets.times, ratio(sets.events, at_risk), at_risk

    each = np.eye(len(schema.transitions), dtype=bool)
    robust = None
    if individuals is not None:
        robust = robust_variances(map(terms, stretches), each, schema, individuals)
    hazard: Floats = np.zeros((len(each), 1))
    variance: Floats = np.zeros((len(each), 1))
    for sets in stretches:
        _, jumps, at_risk = terms(sets)
        hazard = np.c_[hazard[:, -1], jumps].cumsum(axis=1)
        if robust is None:
            variance = np.c_[variance[:, -1], ratio(sets.squared_events, at_risk**2)].cumsum(axis=1)
        else:
            variance = next(robust)
        yield sets.times, {"cumulative_hazard": hazard.T, "std_error": np.sqrt(variance).T}


def estimate_mean_counts(stretches: AtEvents, schema: Schema, individuals: Runs) -> Curve:
    """``cumulative_hazards``, but Ghosh and Lin's mean count μ = ∫ S dΛ for a recurrent cause.

    S is the probability of no terminal event. An individual's influence on μ(t) is A − μ(t) B,
    where A = ∫ S dM / Y + ∫ μ dB, and B is its influence on −log S.
    """
    recurrent, cause_count = list(schema.recurrent_transitions), len(schema.transitions)
    is_terminal = ~np.isin(np.arange(cause_count), recurrent)

    def iterate_terms() -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
        """Yield times, dΛ, divisors and means. Terms are by cause, then μ dB by cause, then B."""
        survival, means = np.ones(1), np.zeros((cause_count, 1))
        for sets in stretches:
            at_risk = sets.at_risk[0]
            jumps = ratio(sets.events, at_risk)
            exits = np.minimum(jumps[is_terminal].sum(axis=0), 1)
            survival = np.r_[survival[-1], 1 - exits].cumprod()
            factors = np.where(is_terminal[:, None], 1, survival[:-1])
            means = np.c_[means[:, -1], factors * jumps].cumsum(axis=1)
            staying = at_risk * (1 - exits) * (1 - exits > _NOBODY)
            divisors = [ratio(at_risk, factors), ratio(staying, means[:, 1:]), staying]
            increments = np.vstack([jumps, np.tile(exits, (cause_count + 1, 1))])
            yield sets.times, increments, np.vstack(divisors), means

    counted = np.vstack(
        [np.eye(cause_count, dtype=bool), np.tile(is_terminal, (cause_count + 1, 1))]
    )
    b_term = [2 * cause_count]
    a_terms = [[j] if is_terminal[j] else [j, cause_count + j] for j in range(cause_count)]
    curves = [*a_terms, *(a_terms[j] + b_term for j in recurrent), b_term]
    terms = (entry[:3] for entry in iterate_terms())
    squares = robust_variances(terms, counted, schema, individuals, curves)
    for (times, _, _, means), sums in zip(iterate_terms(), squares, strict=True):
        variances, b_squares, counts = sums[:cause_count].copy(), sums[-1], means[recurrent]
        twice_products = sums[cause_count:-1] - variances[recurrent] - b_squares
        variances[recurrent] += counts * (counts * b_squares - twice_products)
        yield times, {"cumulative_hazard": means.T, "std_error": np.sqrt(variances.clip(0)).T}


def product_integral(stretches: Iterable[RiskSets], schema: Schema, state: int | None) -> Curve:
    """Aalen-Johansen's probabilities, from ``state`` or from the shares of the first risk set."""
    sources, identity = source_states(schema), np.eye(len(schema.states))
    latest = None if state is None else identity[state]
    size = max(1, _VALUES_AT_ONCE // identity.size)
    for sets in stretches:
        if latest is None:
            latest = ratio(sets.at_risk[:, 0], sets.at_risk[:, 0].sum(), np.nan)
        leaving = identity[:, sources] @ sets.events
        jumps = ratio(sets.events, np.maximum(sets.at_risk, leaving)[sources])
        for first in range(0, len(sets.times), size):
            path = _forward(latest, jumps[:, first : first + size], schema)
            latest = path[-1]
            yield sets.times[first : first + size], {"probability": path}


def is_settled(values: dict[str, Floats], schema: Schema) -> bool:
    """Whether nobody is left to move at the last of a curve's values. A hazard can always grow."""
    if "probability" in values:
        return bool(values["probability"][-1, source_states(schema)].max() < _NOBODY)
    return "survival" in values and bool(values["survival"][-1, 0] < _NOBODY)


def _forward(initial: Floats, jumps: Floats, schema: Schema) -> Floats:
    """p₀ = ``initial`` and pₖ = pₖ₋₁ (I + jumps at k), as one banded triangular system."""
    (sources, targets), count = np.transpose(schema.transitions), len(initial)
    band = np.zeros((jumps.shape[1] + 1, count, 2 * count))
    band[:-1, :, count] = np.minimum(jumps.T @ np.eye(count)[sources] - 1, 0)
    band[:-1, sources, count + targets - sources] -= jumps.T
    known = np.r_[initial, np.zeros(count * jumps.shape[1])]
    path = dtbsv(2 * count - 1, band.reshape(len(known), -1).T, known, lower=1, diag=1)
    return path.reshape(-1, count)
