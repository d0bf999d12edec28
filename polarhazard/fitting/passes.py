"""Passes over all the rows: sums over each piece, and a tree that adds them up."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from polarhazard.execution import Node, OptionalClient, sweep
from polarhazard.fitting.sampling import Reader
from polarhazard.fitting.shortlist import Shortlist
from polarhazard.fitting.splits import Deal
from polarhazard.history import EventHistory, Piece
from polarhazard.history.rows import Rows
from polarhazard.moments import Batch

# Values of features to work on at once: more than a prediction takes, since a batch is halved
# and pays for every cell of a grid.
_VALUES_AT_ONCE = 2_000_000


def sum_over(
    history: EventHistory,
    client: OptionalClient,
    reader: Node,
    sums: Callable[..., Any],
    *args: Any,
    name: str,
) -> Node:
    """A node for the total of ``sums(rows, reader, *args)`` over all the rows."""
    return sweep(_sum_piece, add, history.pieces, reader, sums, *args, name=name, client=client)


def add(parts: Sequence[Any]) -> Any:
    """The sum of values, or of lists of them, nested alike."""
    if isinstance(parts[0], list | tuple):
        return [add(alike) for alike in zip(*parts, strict=True)]
    return reduce(operator.add, parts)


def _sum_piece(piece: Piece, reader: Reader, sums: Callable[..., Any], *args: Any) -> Any:
    rows = piece.rows()
    count = max(1, -(-len(rows) * (len(reader.encoder.columns) + 10) // _VALUES_AT_ONCE))
    batches = rows.batches(-(-len(rows) // count)) if len(rows) else [rows]
    return reduce(lambda *both: add(both), (sums(batch, reader, *args) for batch in batches))


def slopes(rows: Rows, reader: Reader, deal: Deal, shortlists: Sequence[Shortlist]) -> list[Any]:
    """What each shortlist needs from its training rows to take its last step."""
    return [s.slopes(training) for s, training, _ in _splits(rows, reader, deal, shortlists)]


def moments(rows: Rows, reader: Reader, deal: Deal, shortlists: Sequence[Shortlist]) -> list[Any]:
    """What each shortlist needs to fit its members and score them."""
    return [s.measure(*halves) for s, *halves in _splits(rows, reader, deal, shortlists)]


def _splits(
    rows: Rows, reader: Reader, deal: Deal, shortlists: Sequence[Shortlist]
) -> Iterator[tuple[Shortlist, Batch, Batch]]:
    """Each shortlist, by transition and then by split, with its training and learning rows."""
    halves = deal.select_half(0, rows), deal.select_half(1, rows)
    for transition in range(len(reader.processes)):
        batches = [reader.batch(half, transition) for half in halves]
        for half in range(deal.count):
            yield shortlists[transition * deal.count + half], batches[1 - half], batches[half]
