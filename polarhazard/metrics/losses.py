"""The risk (7), the likelihood, and each individual's share of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, overload

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.execution import OptionalClient, defer_runs
from polarhazard.fitting.matching import Given, Matched
from polarhazard.grids import sums_by
from polarhazard.history import NO_EVENT, EventHistory, Piece, Rows
from polarhazard.history.frequency import SubgroupSplitter
from polarhazard.history.lazy import lazy_frame
from polarhazard.history.pieces import DerivedPiece
from polarhazard.metrics.passes import (
    each_piece,
    integrals_at_ends,
    over_pieces,
    spread_matches,
)
from polarhazard.model.labels import Pair, find_transition
from polarhazard.moments import Batch, row_integrals

_LOSSES = ("squared", "at_events")
_COUNTS = ("expected", "observed")
_LOSS = pl.col("squared") - 2 * pl.col("at_events")


@overload
def risk(
    model: Given,
    history: EventHistory,
    *,
    by: None = None,
    spread_ties: bool = False,
    client: OptionalClient = None,
) -> float: ...
@overload
def risk(
    model: Given,
    history: EventHistory,
    *,
    by: Literal["individual"],
    spread_ties: bool = False,
    client: OptionalClient = None,
) -> pl.DataFrame: ...
def risk(
    model: Given,
    history: EventHistory,
    *,
    by: str | None = None,
    spread_ties: bool = False,
    client: OptionalClient = None,
) -> float | pl.DataFrame:
    """The empirical risk (7): Σ (∫ α² Y dt − 2 ∫ α dN) / n, summed over the transitions.

    It is in the user's time unit, and n is the individuals' total weight. Lower is better: but for
    a constant, it estimates the squared distance from the true intensity.

    Parameters
    ----------
    model
        A fitted model, or a function α(t, x) as in ``ph.aggregate``: in x, a category is its
        position in ``history.schema.covariates[j].levels``. Outside its window a model's hazard
        is held at its end value, and a level that it has not seen counts as missing.
    by
        "individual" gives the frame ``id | weight | risk``, whose weighted mean is the risk.
    spread_ties
        Whether times in whole days or months are spread over those, as in a fit and in the other
        scores. Without it this is (7) of the table as it stands, which ``ph.erm`` minimises.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 2 * t, 1000, bound=2)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=[])
    >>> ph.risk(lambda t, x: 2 * t, history) < ph.risk(lambda t, x: 1, history)
    True
    """
    if by not in (None, "individual"):
        raise OptionError(f'by is "individual" or None, not {by!r}.')
    matched = spread_matches(model, history, jitter=spread_ties)
    if by is not None:
        frame = _collected(matched, history, _LOSSES, client)
        return frame.select("id", "weight", risk=_LOSS / pl.col("weight"))
    loss = over_pieces(history.split_frequencies(), client, _loss, matched, name="risk")
    return float(loss / (history.schema.span * history.totals.total_weight))


def log_likelihood(model: Given, history: EventHistory, *, client: OptionalClient = None) -> float:
    """The mean log-likelihood of an individual: Σ (∫ log α dN − ∫ α Y dt) / n. Higher is better.

    α is in the user's time unit. The result is −∞ if it is 0 at an event.
    """
    matched = spread_matches(model, history)
    total = over_pieces(
        history.split_frequencies(),
        client,
        _log_likelihood,
        matched,
        history.schema.span,
        name="likelihood",
    )
    return float(total / history.totals.total_weight)


def integrals(
    model: Given,
    history: EventHistory,
    *,
    transition: Pair | None = None,
    client: OptionalClient = None,
) -> pl.LazyFrame:
    """Each individual's integrals, computed piece by piece as the result is read.

    ============= ====================================================================
    ``id``        The user's id; without ids, the row's position
    ``weight``    The case weight, by which all the other columns are multiplied
    ``squared``   ∫ α² Y dt
    ``at_events`` ∫ α dN
    ``expected``  ∫ α Y dt, the expected number of events
    ``observed``  ∫ dN
    ``loss``      ``squared`` − 2 × ``at_events``. Its sum over that of ``weight`` is the risk
    ============= ====================================================================

    They are summed over the transitions, unless ``transition`` names one as (from, to).
    """
    matched, names = (
        _chosen(spread_matches(model, history, jitter=False), transition),
        _LOSSES + _COUNTS,
    )

    def schema() -> pl.Schema:
        numbers = dict.fromkeys(("start", "weight", *names), pl.Float64())
        return pl.Schema({"id": history.pieces[0].ids().dtype, "key": pl.UInt64()} | numbers)

    client = client or history.client
    frames = defer_runs(lambda: _row_frames(matched, history, names, client), client)
    rows = lazy_frame(lambda _: frames(), schema, "integrals")
    return _by_individual(rows, history, names).with_columns(loss=_LOSS)


def martingale_residuals(
    model: Given,
    history: EventHistory,
    *,
    transition: Pair | None = None,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """Each individual's N − ∫ α Y dt: ``id | weight | observed | expected | residual``.

    Under the true intensity the residuals have mean 0, whatever the covariates. They are not
    multiplied by ``weight``, and are summed over the transitions unless ``transition`` names one.
    """
    matched = _chosen(spread_matches(model, history), transition)
    frame = _collected(matched, history, _COUNTS, client)
    counts = frame.select("id", "weight", pl.col("observed", "expected") / pl.col("weight"))
    return counts.with_columns(residual=pl.col("observed") - pl.col("expected"))


def row_log_likelihoods(rows: Rows, matched: Sequence[Matched], *, least: float = 0) -> Floats:
    """Each row's ∫ log α dN − ∫ α Y dt, in unit time, with α at least ``least`` in the log."""

    def on_batch(one: Matched, batch: Batch) -> Floats:
        values = -_expected(one, batch)
        if len(ended := batch.rows[batch.events]):
            rates = one.intensity.hazard(one.encoder.features(ended.x), ended.event_time[:, None])
            with np.errstate(divide="ignore"):
                values[batch.events] += ended.event_weight * np.log(rates[:, 0].clip(least))
        return values

    return _by_row(rows, matched, on_batch)


def _by_row(
    rows: Rows,
    matched: Sequence[Matched],
    on_batch: Callable[[Matched, Batch], Any],
    shape: tuple[int, ...] = (),
) -> Floats:
    """Each row's sum over the transitions out of its state: (*shape, rows)."""
    sums = np.zeros((*shape, len(rows)))
    for one in matched:
        if parts := [on_batch(one, batch) for batch in one.batches(rows)]:
            sums[..., rows.state == one.state] += np.concatenate(parts, axis=-1)
    return sums


def _expected(matched: Matched, batch: Batch) -> Floats:
    at_start, at_stop = integrals_at_ends(matched, batch)
    return batch.rows.exposure_weight * (at_stop - at_start)


def _counts(matched: Matched, batch: Batch) -> tuple[Floats, Floats]:
    return _expected(matched, batch), batch.rows.event_weight


def _losses(matched: Matched, batch: Batch) -> tuple[Floats, Floats]:
    return row_integrals(matched.intensity, batch)


def _log_likelihood(piece: Piece, matched: Sequence[Matched], span: float) -> float:
    rows = piece.rows()
    events = rows.event_weight @ (rows.transition != NO_EVENT)
    return float(row_log_likelihoods(rows, matched).sum() - events * np.log(span))


def _loss(piece: Piece, matched: Sequence[Matched]) -> float:
    squared, at_events = _by_row(piece.rows(), matched, _losses, (2,))
    return float(np.sum(squared - 2 * at_events))


def _chosen(matched: list[Matched], transition: Pair | None) -> list[Matched]:
    if transition is None:
        return matched
    return [matched[find_transition([one.labels for one in matched], transition)]]


def _collected(
    matched: list[Matched], history: EventHistory, names: Sequence[str], client: OptionalClient
) -> pl.DataFrame:
    rows = pl.concat(_row_frames(matched, history, names, client))
    # The streaming engine's sums differ between runs in their last bits.
    return _by_individual(rows.lazy(), history, names).collect(engine="in-memory")


def _row_frames(
    matched: list[Matched], history: EventHistory, names: Sequence[str], client: OptionalClient
) -> Iterator[pl.DataFrame]:
    span = history.schema.span
    return each_piece(
        history.split_frequencies(), client, _row_frame, matched, span, names, name="integrals"
    )


def _row_frame(
    piece: Piece, matched: Sequence[Matched], span: float, names: Sequence[str]
) -> pl.DataFrame:
    """Each row's ``_LOSSES`` and ``_COUNTS``, as far as they are among the names."""
    # The subgroups of a row with a frequency are summed into that row again.
    splitter = piece.transform if isinstance(piece, DerivedPiece) else None
    if isinstance(piece, DerivedPiece) and isinstance(splitter, SubgroupSplitter):
        piece = piece.source
    rows = subgroups = piece.rows()
    row_index = None
    if isinstance(splitter, SubgroupSplitter):
        subgroups, row_index = splitter(rows)
    columns = {"id": piece.ids(), "key": rows.key, "start": rows.start, "weight": rows.event_weight}
    for pair, on_batch, unit in ((_LOSSES, _losses, span), (_COUNTS, _counts, 1)):
        if pair[0] in names:
            sums = _by_row(subgroups, matched, on_batch, (2,)) / unit
            if row_index is not None:
                sums = np.array([sums_by(row_index, values, len(rows)) for values in sums])
            columns |= zip(pair, sums, strict=True)
    return pl.DataFrame(columns)


def _by_individual(rows: pl.LazyFrame, history: EventHistory, names: Sequence[str]) -> pl.LazyFrame:
    if history.totals.rows > history.totals.individuals:
        rows = rows.group_by("key", maintain_order=True).agg(
            pl.col("id").first(), pl.col("weight").min_by("start"), pl.col(*names).sum()
        )
    return rows.select("id", "weight", *names)
