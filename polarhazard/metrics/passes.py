"""Passes over the rows of a history, with one task for each piece."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.execution import Node, OptionalClient, constant, place, run, sweep, task
from polarhazard.fitting.checks import check_history
from polarhazard.fitting.matching import Given, Matched, apply_recording, category_codes, match
from polarhazard.history import EventHistory, Piece, Rows
from polarhazard.history.frequency import sample_individuals
from polarhazard.history.keys import Stream, uniform
from polarhazard.moments import Batch

_TASKS_PER_THREAD = 2


def matches(model: Given, history: EventHistory) -> list[Matched]:
    """The model's intensities, in the history's time and coding."""
    check_history(history)
    return match(model, history.schema, codes=category_codes(model, history))


def spread_matches(model: Given, history: EventHistory, *, jitter: bool = True) -> list[Matched]:
    """``matches``, to be scored against recorded times."""
    return apply_recording(matches(model, history), history, jitter=jitter)


def over_pieces(
    history: EventHistory,
    client: OptionalClient,
    function: Callable[..., Any],
    *args: Any,
    combine: Callable[[list[Any]], Any] = sum,
    name: str,
) -> Any:
    """``function(piece, *args)`` on every piece, combined."""
    client = client or history.client
    total = sweep(function, combine, history.pieces, *_shared(args), name=name, client=client)
    return run(total, client=client)


def each_piece(
    history: EventHistory,
    client: OptionalClient,
    function: Callable[..., Any],
    *args: Any,
    name: str,
) -> Iterator[Any]:
    """``function(piece, *args)`` for each piece in turn. Only a few are computed ahead."""
    client = client or history.client
    pieces, shared = place(history.pieces, client), _shared(args)
    return in_turn((task(function, piece, *shared, name=name) for piece in pieces), client)


def in_turn(nodes: Iterable[Node], client: OptionalClient = None) -> Iterator[Any]:
    """The nodes' values, in order. Only a few nodes are taken and computed ahead."""
    threads = sum(client.nthreads().values()) if client else pl.thread_pool_size()
    nodes = iter(nodes)
    while some := list(islice(nodes, _TASKS_PER_THREAD * max(threads, 1))):
        yield from run(task(list, some, name="gather"), client=client, progress=False)


def sample(history: EventHistory, client: OptionalClient, individuals: int, seed: int) -> Rows:
    """The rows of about this many individuals, whatever the partitioning, by key and time."""
    share = individuals / history.totals.individuals
    rows = over_pieces(
        history, client, _sample, share, seed, combine=Rows.concatenate, name="sample"
    )
    return rows.in_order()


def integrals_at_ends(matched: Matched, batch: Batch) -> tuple[Floats, Floats]:
    """The cumulative hazard at each row's start and stop."""
    rows, late = batch.rows, batch.late
    at_start = np.zeros(len(batch))
    if len(late):
        features = matched.encoder.features(rows.x[:, late])
        at_start[late] = matched.intensity.integral(features, rows.start[late, None])[:, 0]
    at_stop = matched.intensity.integral(batch.features, rows.stop[:, None])[:, 0]
    return at_start, np.maximum(at_stop, at_start)


def _sample(piece: Piece, share: float, seed: int) -> Rows:
    rows = piece.rows()
    return sample_individuals(rows, uniform(rows.key, seed, Stream.SCORED_SAMPLE), share)[0]


def _shared(args: Sequence[Any]) -> list[Node]:
    return [arg if isinstance(arg, Node) else constant(arg, "argument") for arg in args]
