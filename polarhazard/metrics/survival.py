"""Scores for right-censored survival data: Brier score, concordance and time-dependent AUC."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.execution import Node, OptionalClient, place, task
from polarhazard.fitting.matching import Given, Matched, get_first_event_model
from polarhazard.history import NO_EVENT, EventHistory, Piece, Rows, Schema
from polarhazard.intensities.rebased import Rebased
from polarhazard.metrics.censoring import ANY_HISTORY, Censoring, Exits, risk_time
from polarhazard.metrics.passes import each_piece, in_turn, matches, over_pieces
from polarhazard.metrics.ranks import area_under_curve, concordant_share
from polarhazard.metrics.sorting import Runs, as_run, runs_by_label
from polarhazard.metrics.times import slack, user_times
from polarhazard.model.arguments import TimeList, time_list
from polarhazard.spool import Spool

Ties = Literal["events first", "scikit-survival"]

# Batches of this many predictions stay in the processor's cache.
_VALUES_AT_ONCE = 200_000
# One pass sorts the scores at this many times, or at more if a piece and the file hold few enough.
_TIMES_AT_ONCE, _SCORES_IN_PIECE, _SCORES_IN_FILE = 5, 3_000_000, 30_000_000


def brier_score(
    model: Given,
    history: EventHistory,
    times: TimeList | None = None,
    *,
    censoring: EventHistory | None = None,
    ties: Ties = "events first",
    client: OptionalClient = None,
) -> pl.DataFrame:
    """The mean squared error of survival at each time: ``time | brier_score``. Lower is better.

    Someone with an event at T ≤ t adds S(t)² / G(T−), and someone still followed after t adds
    (1 − S(t))² / G(t), where G is the Kaplan-Meier curve of censoring. The history must have one
    row for each individual and no delayed entry. Case weights are used throughout.

    Parameters
    ----------
    times
        Times before the last exit. By default 20, evenly from the 5% to the 90% quantile of exits.
    censoring
        The history that G is estimated from. By default the one that is scored.
    ties
        With "events first", an event at T is seen even if follow-up was to end at T, so its weight
        is 1 / G(T−). "scikit-survival" takes 1 / G(T), to reproduce that library's values. It
        overweights the events where they share times with censorings.

    Examples
    --------
    >>> import polars as pl
    >>> import polarhazard as ph
    >>> table = pl.DataFrame({"time": [1, 2, 3, 4], "died": [1, 1, 1, 0]})
    >>> history = ph.EventHistory(table, stop="time", event="died", covariates=[])
    >>> ph.metrics.brier_score(lambda t, x: 0, history, [2])["brier_score"].to_list()
    [0.5]
    """
    _check_ties(ties)
    matched, asked, uncensored = _checked_arguments(model, history, times, censoring, client)
    schema, shared = history.schema, _shared(uncensored, ties, history, client)
    unit = schema.unit_time(asked)
    errors = over_pieces(
        history, client, _squared_errors, matched, schema, unit, shared, name="brier"
    )
    scores = errors[0] + errors[1] * uncensored.inverse(schema, unit)
    return pl.DataFrame({"time": asked, "brier_score": scores / history.totals.total_weight})


def integrated_brier_score(
    model: Given,
    history: EventHistory,
    times: TimeList | None = None,
    *,
    censoring: EventHistory | None = None,
    ties: Ties = "events first",
    client: OptionalClient = None,
) -> float:
    """The mean of ``brier_score`` over the range of ``times``, by the trapezoid rule."""
    curve = brier_score(model, history, times, censoring=censoring, ties=ties, client=client)
    at, scores = curve.sort("time").to_numpy().T
    if at[0] == at[-1]:
        raise OptionError(f"times must hold two different times to integrate, not only {at[0]:g}.")
    return float(np.trapezoid(scores, at) / (at[-1] - at[0]))


def concordance(
    model: Given,
    history: EventHistory,
    *,
    time: float | None = None,
    method: Literal["harrell", "uno"] = "harrell",
    until: float | None = None,
    censoring: EventHistory | None = None,
    ties: Ties = "events first",
    client: OptionalClient = None,
) -> float:
    """The share of comparable pairs in which the first to fail has the higher predicted risk.

    A pair is comparable if one has an event while the other is still followed, or is censored at
    that very time. Tied risks count half, and a pair's weight is the product of its case weights.
    The history must be as for ``brier_score``.

    Parameters
    ----------
    time
        The risk is the cumulative hazard until then: by default the event times' upper quartile.
    method
        "uno" divides a pair's weight by G(T−)², so that the result does not depend on censoring.
    until
        Only events before this time count. It steadies Uno's index, where G gets small.
    censoring
        For Uno's index, the history that G is estimated from. By default the one that is scored.
    ties
        As for ``brier_score``. Harrell's index is the same with either.
    """
    if method not in ("harrell", "uno"):
        raise OptionError(f'method is "harrell" or "uno", not {method!r}.')
    if method == "harrell" and censoring is not None:
        raise OptionError(
            'Harrell\'s index does not use censoring. Give method="uno", or leave censoring out.'
        )
    _check_ties(ties)
    quartile, schema = risk_time(history, client), history.schema
    matched = _only_transition(model, history)
    if not any(history.totals.events):
        raise DataError("The history has no event, so no pair is comparable.")
    at = (quartile or 1.0) if time is None else _unit_time(time, schema, "time")
    if at <= 0:
        raise OptionError(f"time must be after the window's start, {schema.window[0]:g}.")
    if at > 1 and not isinstance(matched.intensity, Rebased):
        raise OptionError(f"For a function, time must be at most {schema.window[1]:g}.")
    end = np.inf if until is None else _unit_time(until, schema, "until")
    uncensored = None
    if method == "uno":
        exits = (
            Exits.of(history, client) if censoring is None else _others(censoring, schema, client)
        )
        uncensored = _shared(exits.censoring, ties, history, client)
    with Spool() as spool:
        runs, arguments = Runs(spool), (matched, schema, at, end, uncensored)
        for run in each_piece(history, client, _scored_exits, *arguments, name="scores"):
            runs.add(run)
        share = concordant_share(runs, spool, partial(slack, schema))
    if np.isnan(share):
        raise DataError("No pair is comparable: nobody is followed past an event that counts.")
    return share


def auc(
    model: Given,
    history: EventHistory,
    times: TimeList | None = None,
    *,
    censoring: EventHistory | None = None,
    ties: Ties = "events first",
    client: OptionalClient = None,
) -> pl.DataFrame:
    """The cumulative/dynamic area under the ROC curve at each time: ``time | auc``.

    It is the chance that someone with an event by t has a higher cumulative hazard at t than
    someone still followed then. An event at T is weighted by 1 / G(T−). It is null before the first
    event. The history and the arguments are as for ``brier_score``.
    """
    _check_ties(ties)
    matched, asked, uncensored = _checked_arguments(model, history, times, censoring, client)
    schema, shared = history.schema, _shared(uncensored, ties, history, client)
    room = min(_SCORES_IN_PIECE * len(history.pieces), _SCORES_IN_FILE)
    step, areas = max(_TIMES_AT_ONCE, room // history.totals.rows), list[float]()
    for first in range(0, len(asked), step):
        arguments = matched, schema, schema.unit_time(asked[first : first + step]), shared
        with Spool() as spool:
            parts = each_piece(history, client, _cases_and_controls, *arguments, name="scores")
            by_time = runs_by_label(spool, parts).values()
            areas += in_turn(task(area_under_curve, runs, name="area") for runs in by_time)
    return pl.DataFrame({"time": asked, "auc": np.array(areas)}, nan_to_null=True)


def _only_transition(model: Given, history: EventHistory) -> Matched:
    matched, *others = matches(get_first_event_model(model), history)
    if others:
        raise DataError(f"This score needs a model of one kind of event. {ANY_HISTORY}")
    return matched


def _unit_time(value: float, schema: Schema, name: str) -> float:
    if len(times := time_list(value, schema, name)) > 1:
        raise OptionError(f"{name} is one time, not {len(times)}. Call concordance for each.")
    return float(schema.unit_time(times)[0])


def _checked_arguments(
    model: Given,
    history: EventHistory,
    times: TimeList | None,
    censoring: EventHistory | None,
    client: OptionalClient,
) -> tuple[Matched, Floats, Censoring]:
    """The checked arguments of a score at several times, which are in the user's unit."""
    exits, schema = Exits.of(history, client), history.schema
    matched, last = _only_transition(model, history), user_times(schema, np.array([exits.last]))[0]
    asked = user_times(schema, exits.grid()) if times is None else time_list(times, schema)
    if (is_outside := (asked < schema.window[0]) | (asked >= last)).any():
        raise OptionError(
            f"times must be at least {schema.window[0]:g} and before the last exit, {last:g}, "
            f"since nobody is followed past it; got {asked[is_outside][0]:g}."
        )
    uncensored = (exits if censoring is None else _others(censoring, schema, client)).censoring
    uncensored.require_follow_up(schema, schema.unit_time(asked))
    return matched, asked, uncensored


def _others(censoring: EventHistory, scored: Schema, client: OptionalClient) -> Exits:
    exits, units = Exits.of(censoring, client), (censoring.schema.unit, scored.unit)
    if all(units) and units[0] != units[1]:
        raise DataError(
            f"The censoring history counts time in {units[0]}, and the scored one in {units[1]}. "
            f"Make it with unit={units[1]!r}."
        )
    return exits


def _check_ties(ties: Ties) -> None:
    if ties not in get_args(Ties):
        raise OptionError(f'ties is "events first" or "scikit-survival", not {ties!r}.')


def _shared(
    censoring: Censoring, ties: Ties, history: EventHistory, client: OptionalClient
) -> Node:
    censoring = replace(censoring, is_before_events=ties == "events first")
    return place([censoring], client or history.client)[0]


def _case_weights(
    rows: Rows, schema: Schema, censoring: Censoring | None, power: int = 1
) -> Floats:
    """The weight over a power of G for a row with an event, and 0 for the others."""
    weights = rows.event_weight * (rows.transition != NO_EVENT)
    if censoring is not None:
        ended = np.flatnonzero(weights)
        weights[ended] *= censoring.inverse(schema, rows.stop[ended], of_events=True) ** power
    return weights


def _cumulative_hazards(
    rows: Rows, matched: Matched, times: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Each batch of the rows, and its values: (rows, times)."""
    done = 0
    for batch in matched.batches(rows, max(1, _VALUES_AT_ONCE // len(times))):
        yield (
            slice(done, done + len(batch)),
            matched.intensity.integral(batch.features, times[None]),
        )
        done += len(batch)


def _scores(rows: Rows, matched: Matched, times: Floats) -> Floats:
    """The cumulative hazards: (times, rows)."""
    scores = np.empty((len(times), len(rows)))
    for batch, values in _cumulative_hazards(rows, matched, times):
        scores[:, batch] = values.T
    return scores


def _squared_errors(
    piece: Piece, matched: Matched, schema: Schema, times: Floats, censoring: Censoring
) -> Floats:
    """At each time, the sum over those with an event, and that over those still followed."""
    rows, sums, ends = piece.rows(), np.zeros((2, len(times))), times + schema.slack(times)
    cases = _case_weights(rows, schema, censoring)
    for batch, values in _cumulative_hazards(rows, matched, times):
        is_over = rows.stop[batch, None] <= ends
        errors = (np.exp(-values) - ~is_over) ** 2
        sums[0] += cases[batch] @ (errors * is_over)
        sums[1] += rows.event_weight[batch] @ (errors * ~is_over)
    return sums


def _scored_exits(
    piece: Piece,
    matched: Matched,
    schema: Schema,
    time: float,
    until: float,
    censoring: Censoring | None,
) -> Floats:
    """A run for ``concordant_share``. Someone censored at an event's time outlasts it."""
    rows = piece.rows()
    rounding = slack(schema, rows.stop)
    # The smallest float parts them at time 0, where there is no rounding.
    exits = rows.stop + (rows.transition == NO_EVENT) * (2 * rounding + np.finfo(float).tiny)
    is_counted = rows.stop + schema.slack(rows.stop) < until
    cases = _case_weights(rows, schema, censoring, 2) * is_counted
    return as_run(_scores(rows, matched, np.array([time]))[0], exits, cases, rows.event_weight)


def _cases_and_controls(
    piece: Piece, matched: Matched, schema: Schema, times: Floats, censoring: Censoring
) -> dict[float, Floats]:
    """A run for ``area_under_curve``, by the position of each time."""
    rows, ends = piece.rows(), times + schema.slack(times)
    cases, controls = _case_weights(rows, schema, censoring), -rows.event_weight
    return {
        at: as_run(scores, np.where(rows.stop <= ends[at], cases, controls))
        for at, scores in enumerate(_scores(rows, matched, times))
    }
