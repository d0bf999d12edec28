"""The tally of a history's individuals, wherever their rows lie, in bounded memory."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polarhazard.execution import OptionalClient, place, run, sweep, task
from polarhazard.history.buckets import tally_and_splice, tally_scattered
from polarhazard.history.codebook import Codebook
from polarhazard.history.individuals import Tally, tally
from polarhazard.history.outcomes import Outcomes
from polarhazard.history.pieces import Piece, ScannedPiece, get_stored_piece
from polarhazard.history.rows import Rows
from polarhazard.history.survey import Extent

_NAME = "count-individuals"


def count(pieces: Sequence[Piece], codebook: Codebook, client: OptionalClient) -> Tally:
    """Tally the pieces, in the cheapest way that keeps each individual's rows together."""
    stored = list(map(get_stored_piece, pieces))
    extents = [piece.extent for piece in stored if isinstance(piece, ScannedPiece)]
    # The extents describe the keys of stored pieces only.
    has_other_keys = bool(extents and codebook.roles.id) and stored[0] is not pieces[0]
    client = client if extents else None
    settings = codebook.outcomes, codebook.rounding
    if meet_only_at_their_ends(extents) and not has_other_keys:
        inner = sweep(_count_inner, _gather, pieces, *settings, name=_NAME, client=client)
        return run(task(_count_ends, inner, *settings, name="count-ends"), client=client)
    rows = sum(extent.rows for extent in extents)
    return _with_one_disk(tally_scattered, pieces, rows, codebook, client=client)


def count_and_join(
    pieces: Sequence[ScannedPiece], codebook: Codebook, client: OptionalClient
) -> tuple[tuple[Piece, ...], Tally]:
    """The pieces with their cut rows joined, however those are scattered, and their tally."""
    total, splices = _with_one_disk(tally_and_splice, pieces, codebook, client=client)
    spliced = (replace(piece, splices=own) for piece, own in zip(pieces, splices, strict=True))
    return tuple(spliced), total


def meet_only_at_their_ends(extents: Sequence[Extent]) -> bool:
    """Whether no id but a piece's least and greatest can be in another piece."""
    ranges = [extent.end_ids for extent in extents if extent.end_ids]
    if len({isinstance(ids[0], str) for ids in ranges}) > 1:
        return False
    return all(one[1] <= other[0] for one, other in itertools.pairwise(sorted(ranges)))


def _with_one_disk(
    function: Callable[..., Any], pieces: Sequence[Piece], *args: Any, client: OptionalClient
) -> Any:
    if client is None:
        return function(pieces, *args, _on_threads)
    return run(task(function, place(pieces, client), *args, _in_turn, name=_NAME), client=client)


def _on_threads(function: Callable[[int], Any], numbers: range) -> list[Any]:
    return run(task(list, [task(function, at, name=_NAME) for at in numbers], name="collect"))


def _in_turn(function: Callable[[int], Any], numbers: range) -> list[Any]:
    return list(map(function, numbers))


def _count_inner(piece: Piece, outcomes: Outcomes, rounding: float) -> tuple[Tally, Rows]:
    """The tally of the individuals that lie in this piece alone, and the rows of the others."""
    rows = piece.spells()
    end_keys = piece.extent.end_keys if isinstance(piece, ScannedPiece) else ()
    at_end = np.isin(rows.key, np.array(end_keys, dtype=np.uint64))
    return tally(rows[~at_end] if end_keys else rows, outcomes, rounding), rows[at_end]


def _gather(parts: Sequence[tuple[Tally, Rows]]) -> tuple[Tally, Rows]:
    tallies, ends = zip(*parts, strict=True)
    return Tally.combine(tallies), Rows.concatenate(ends)


def _count_ends(gathered: tuple[Tally, Rows], outcomes: Outcomes, rounding: float) -> Tally:
    inner, ends = gathered
    return Tally.combine([inner, tally(ends, outcomes, rounding)])
