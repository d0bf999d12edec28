"""Observed against expected events, in groups of predicted risk or in stretches of time."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import gammaincinv

from polarhazard.arrays import Floats, Integers
from polarhazard.errors import OptionError
from polarhazard.execution import OptionalClient
from polarhazard.fitting.matching import Given, Matched
from polarhazard.fitting.passes import add
from polarhazard.grids import ROUNDING, sums_by, weighted_quantiles
from polarhazard.history import EventHistory, Piece, Rows, Totals
from polarhazard.metrics.influence import has_unequal_weights
from polarhazard.metrics.passes import (
    each_piece,
    integrals_at_ends,
    over_pieces,
    sample,
    spread_matches,
)
from polarhazard.metrics.risk_sets import ratio
from polarhazard.metrics.sorting import Runs
from polarhazard.metrics.spells import keyed_run, squared_sums
from polarhazard.metrics.times import user_times
from polarhazard.moments import Batch
from polarhazard.spool import Spool
from polarhazard.validation import whole_number

# The groups' edges are quantiles in a sample of this many individuals.
_SAMPLE = 100_000
_VALUES_AT_ONCE = 1_000_000
_TAIL = 0.025


def calibration(
    model: Given,
    history: EventHistory,
    *,
    by: Literal["risk", "time"] = "risk",
    groups: int = 10,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """The events that happened, ∫ dN, beside those that the model expects, ∫ α Y dt.

    Under the true intensity the two agree in any group, whatever the censoring.

    Parameters
    ----------
    by
        "risk" groups the rows by their mean hazard over the window, with about equal exposure in
        each group. "time" cuts the window into stretches with about equally many events.
    groups
        The most groups for each transition. Ties make fewer.

    Returns
    -------
    DataFrame
        ``[from | to]``; the group (``risk_from``, ``risk_to``] or (``time_from``, ``time_to``];
        its ``exposure``, ``observed`` and ``expected``, with case weights; their ``ratio``, and
        its 95% bounds ``lower`` and ``upper``. They are Poisson's. With unequal weights, or where
        an individual can have several events, they widen to the variance of the individuals' sums
        of observed − ratio × expected, if that is larger.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(1.0, 10_000, bound=1)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=[])
    >>> ph.metrics.calibration(lambda t, x: 2, history)["ratio"].round(1).to_list()
    [0.5]
    """
    if by not in ("risk", "time"):
        raise OptionError(f'by is "risk" or "time", not {by!r}.')
    whole_number("groups", groups, 1)
    matched, schema = spread_matches(model, history), history.schema
    history = history.split_frequencies()
    rows, levels = sample(history, client, _SAMPLE, 0), np.arange(1, groups) / groups
    edges = [(_risk_edges if by == "risk" else _time_edges)(one, rows, levels) for one in matched]
    totals = history.totals
    sums, unequal = over_pieces(
        history, client, _sums, matched, edges, by, totals, combine=add, name="calibration"
    )
    variances = [squared for _, _, squared, _ in sums]
    if unequal or (schema.kind != "survival" and totals.rows > totals.individuals):
        ratios = [ratio(observed, expected) for _, observed, _, expected in sums]
        robust = _robust_variances(history, client, matched, edges, by, ratios)
        # Few individuals can agree by chance, and a single one always does.
        variances = list(map(np.maximum, variances, robust, strict=True))

    frames = []
    for one, own, total, variance in zip(matched, edges, sums, variances, strict=True):
        ends = own / schema.span if by == "risk" else user_times(schema, own)
        frame = _table(total, variance, schema.span).select(
            pl.Series(f"{by}_from", ends[:-1]), pl.Series(f"{by}_to", ends[1:]), pl.all()
        )
        if schema.has_causes or len(matched) > 1:
            source, target = map(pl.lit, one.labels)
            frame = frame.select(source.alias("from"), target.alias("to"), pl.all())
        frames.append(frame.filter((pl.col("exposure") > 0) | (pl.col("observed") > 0)))
    return pl.concat(frames, how="vertical_relaxed")


def _table(sums: Floats, variance: Floats, span: float) -> pl.DataFrame:
    exposure, observed, _, expected = sums
    # The weight that one event stands for, so that the bounds ignore the weights' scale.
    usual = variance.sum() / observed.sum() if observed.any() else np.nan
    unit = ratio(variance, observed, usual)
    count, per_event = observed / unit, ratio(unit, expected, np.nan)
    columns = {
        "exposure": exposure * span,
        "observed": observed,
        "expected": expected,
        "ratio": ratio(observed, expected, np.nan),
        "lower": np.where(count > 0, gammaincinv(count, _TAIL), 0) * per_event,
        "upper": gammaincinv(count + 1, 1 - _TAIL) * per_event,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _mean_hazard(matched: Matched, batch: Batch) -> Floats:
    return matched.intensity.integral(batch.features, np.ones((1, 1)))[:, 0]


def _risk_edges(matched: Matched, rows: Rows, levels: Floats) -> Floats:
    batches = list(matched.batches(rows))
    inner: Floats = np.empty(0)
    weights = [b.rows.exposure_weight * (b.rows.stop - b.rows.start) for b in batches]
    if any(part.any() for part in weights):
        risks = np.concatenate([_mean_hazard(matched, batch) for batch in batches])
        inner = weighted_quantiles(risks, np.concatenate(weights), levels)
        inner = inner[inner * (1 + ROUNDING) < risks.max()]
    return np.r_[0, np.unique(inner), np.inf]


def _time_edges(matched: Matched, rows: Rows, levels: Floats) -> Floats:
    ended = rows[rows.transition == matched.transition] if matched.transition is not None else None
    inner = weighted_quantiles(ended.stop, ended.event_weight, levels) if ended else levels
    return np.union1d(inner, [0, 1])


def _sums(
    piece: Piece, matched: Sequence[Matched], edges: Sequence[Floats], by: str, totals: Totals
) -> tuple[list[Floats], int]:
    """For each transition: exposure, events, their squared weights and expected, by group.

    Beside them, 1 if the weights are unequal.
    """
    rows = piece.rows()
    sums: list[Floats] = [np.zeros((4, len(own) - 1)) for own in edges]
    for one, own, total in zip(matched, edges, sums, strict=True):
        for batch in _batches(one, rows, own):
            total += (_by_risk if by == "risk" else _by_time)(one, batch, own)
    return sums, int(has_unequal_weights(rows, totals))


def _batches(matched: Matched, rows: Rows, edges: Floats) -> Iterator[Batch]:
    return matched.batches(rows, max(1, _VALUES_AT_ONCE // len(edges)))


def _by_risk(matched: Matched, batch: Batch, edges: Floats) -> Floats:
    rows, (group, expected) = batch.rows, _expected_by_risk(matched, batch, edges)
    exposure = rows.exposure_weight * (rows.stop - rows.start)
    values = exposure, rows.event_weight, rows.squared_event_weight, expected
    return np.array([np.bincount(group, each, len(edges) - 1) for each in values])


def _by_time(matched: Matched, batch: Batch, edges: Floats) -> Floats:
    rows, cells = batch.rows, batch.event_times(edges)[0]
    weights = rows.event_weight, rows.squared_event_weight
    events = (np.bincount(cells, values[batch.events], len(edges) - 1) for values in weights)
    exposure = rows.exposure_weight @ _within_cells(edges, rows.start, rows.stop)
    expected = rows.exposure_weight @ _hazard_by_time(matched, batch, edges)
    return np.array([exposure, *events, expected])


def _expected_by_risk(matched: Matched, batch: Batch, edges: Floats) -> tuple[Integers, Floats]:
    """Each row's group, and its expected events."""
    at_start, at_stop = integrals_at_ends(matched, batch)
    group = np.searchsorted(edges[1:-1] * (1 + ROUNDING), _mean_hazard(matched, batch))
    return group, batch.rows.exposure_weight * (at_stop - at_start)


def _hazard_by_time(matched: Matched, batch: Batch, edges: Floats) -> Floats:
    cumulative = matched.intensity.integral(batch.features, edges[None])
    return _within_cells(cumulative, *integrals_at_ends(matched, batch))


def _within_cells(at_edges: Floats, at_start: Floats, at_stop: Floats) -> Floats:
    """The growth of an increasing function on each row's part in each cell: (rows, cells)."""
    return np.diff(at_edges.clip(at_start[:, None], at_stop[:, None]))


def _robust_variances(
    history: EventHistory,
    client: OptionalClient,
    matched: Sequence[Matched],
    edges: Sequence[Floats],
    by: str,
    ratios: Sequence[Floats],
) -> list[Floats]:
    """For each transition: Σ (observed − ratio × expected)² over the individuals, by group."""
    firsts, totals = np.cumsum([0, *map(len, ratios)]), history.totals
    count, arguments = firsts[-1], (matched, edges, by, ratios, firsts)
    if totals.rows == totals.individuals:
        sums = over_pieces(history, client, _squared_residuals, count, *arguments, name="residuals")
    else:
        with Spool() as spool:
            runs = Runs(spool)
            for run in each_piece(history, client, _residual_run, *arguments, name="residuals"):
                runs.add(run)
            sums = squared_sums(runs, count)
    return np.split(sums, firsts[1:-1])


def _residuals(
    piece: Piece,
    matched: Sequence[Matched],
    edges: Sequence[Floats],
    by: str,
    ratios: Sequence[Floats],
    firsts: Integers,
) -> Iterator[tuple[NDArray[np.uint64], Integers, Floats]]:
    """Batches of keys, groups and residuals. A transition's groups count on from its first."""
    rows = piece.rows()
    for one, own, factors, first in zip(matched, edges, ratios, firsts[:-1], strict=True):
        for batch in _batches(one, rows, own):
            keys, observed = batch.rows.key, batch.rows.event_weight
            scales = batch.rows.influence_scales
            if by == "risk":
                group, expected = _expected_by_risk(one, batch, own)
                yield keys, first + group, (observed - factors[group] * expected) * scales
            else:
                hazards = _hazard_by_time(one, batch, own)
                residuals = -factors * batch.rows.exposure_weight[:, None] * hazards
                residuals[batch.events, batch.event_times(own)[0]] += observed[batch.events]
                at, group = np.nonzero(residuals)
                yield keys[at], first + group, residuals[at, group] * scales[at]


def _squared_residuals(piece: Piece, count: int, *arguments: Any) -> Floats:
    squares = (
        sums_by(group, values**2, count) for _, group, values in _residuals(piece, *arguments)
    )
    return sum(squares, np.zeros(count))


def _residual_run(piece: Piece, *arguments: Any) -> Floats:
    nothing = np.empty(0, np.uint64), np.empty(0, np.intp), np.empty(0)
    return keyed_run(
        *map(np.concatenate, zip(nothing, *_residuals(piece, *arguments), strict=True))
    )
