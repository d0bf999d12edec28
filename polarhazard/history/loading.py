"""From the parts of a table to the pieces of a history."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polarhazard.arrays import Integers
from polarhazard.execution import Node, OptionalClient, run, sweep, task
from polarhazard.history.codebook import Codebook
from polarhazard.history.counting import count_and_join, meet_only_at_their_ends
from polarhazard.history.drafts import Draft
from polarhazard.history.fingerprints import Fingerprint
from polarhazard.history.individuals import Tally, tally, tally_and_merge, time_order
from polarhazard.history.parsing import Parsed, parse
from polarhazard.history.pieces import HeldPiece, Piece, ScannedPiece
from polarhazard.history.roles import Roles
from polarhazard.history.rows import Rows
from polarhazard.history.sources import FramePart, Part, held_rows, read_with_context
from polarhazard.history.sum_rows import TimeSum, check_no_totals
from polarhazard.history.survey import Survey


class Loaded(NamedTuple):
    """A table that has been surveyed and counted."""

    survey: Survey
    codebook: Codebook
    pieces: tuple[Piece, ...]
    tally: Tally


def scan(parts: Sequence[Part], roles: Roles, client: OptionalClient) -> Loaded:
    """Survey and count a table that stays where it is: in one pass, if it is sorted by id."""
    survey, drafts = _survey_all(parts, roles, client, in_any_order=False)
    check_no_totals(parts, roles, survey.times)
    codebook = Codebook.of(survey, roles)
    pieces = tuple(
        ScannedPiece(part, codebook, extent, *offsets)
        for part, extent, offsets in zip(parts, survey.extents, _offsets(survey), strict=True)
        if extent.rows
    )
    if meet_only_at_their_ends(survey.extents):
        if not all(extent.is_sorted for extent in survey.extents):
            _, drafts = _survey_all(parts, roles, client, in_any_order=True)
        if found := _assemble(drafts, pieces, codebook):
            return Loaded(survey, codebook, *found)
    return Loaded(survey, codebook, *count_and_join(pieces, codebook, client))


def _assemble(
    drafts: Sequence[Draft], pieces: tuple[ScannedPiece, ...], codebook: Codebook
) -> tuple[tuple[Piece, ...], Tally] | None:
    """The pieces, with cut rows joined, and their tally. None unless each piece has a draft."""
    if sum(draft.rounding == codebook.rounding for draft in drafts) < len(pieces):
        return None
    tallies = [draft.tally.recoded(draft.outcomes, codebook.outcomes) for draft in drafts]
    if codebook.roles.id is None:
        return pieces, Tally.combine(tallies)
    rows, ids = _stacked([draft.ends for draft in drafts], codebook)
    [group] = _by_individual(rows, len(rows))
    ends, ends_tally = _hold_individuals(rows, ids, group, codebook)
    total = Tally.combine([*tallies, ends_tally])
    has_marks = total.returns_after_event or codebook.outcomes.kind == "multi_state"
    if total.state_rows.sum() == total.rows and not has_marks:
        return pieces, total
    return (*(replace(piece, joins=True) for piece in pieces), ends), total


def hold(parts: Sequence[Part], roles: Roles, partition_rows: int | None) -> Loaded:
    """Survey and count a table in memory, on local threads, and keep its rows ready."""
    parsed, surveys = zip(
        *_each([task(_parse, part, roles, name="survey") for part in parts]), strict=True
    )
    survey = Survey.combine(surveys)
    check_no_totals(parts, roles, survey.times)
    codebook = Codebook.of(survey, roles)
    filled = [pair for pair in zip(parsed, _offsets(survey), strict=True) if len(pair[0].rows)]
    if roles.id is None:
        nodes = [
            task(_hold_rows, part, codebook, *offsets, name="code") for part, offsets in filled
        ]
    else:
        rows, ids = _stacked([part for part, _ in filled], codebook)
        del parsed, filled
        size = partition_rows or held_rows(roles, ids.estimated_size() / len(ids) + 8)
        groups = _by_individual(rows, size)
        nodes = [
            task(_hold_individuals, rows, ids, group, codebook, name="code") for group in groups
        ]
    pieces, tallies = zip(*_each(nodes), strict=True)
    return Loaded(survey, codebook, pieces, Tally.combine(tallies))


def _each(nodes: list[Node]) -> list[Any]:
    return run(task(list, nodes, name="collect"))


def _offsets(survey: Survey) -> list[tuple[int, int]]:
    """How many rows stand before each part: all, and those that are not empty."""
    sizes = np.array([(extent.height, extent.height - extent.empty) for extent in survey.extents])
    return [(rows, keys) for rows, keys in (sizes.cumsum(axis=0) - sizes).tolist()]


def _parse(part: Part, roles: Roles) -> tuple[Parsed, Survey]:
    frame = read_with_context(part, roles)
    parsed = parse(frame, roles)
    return parsed, Survey.of(parsed, roles, TimeSum.of(frame.get_column(roles.stop)))


def _survey_all(
    parts: Sequence[Part], roles: Roles, client: OptionalClient, *, in_any_order: bool
) -> tuple[Survey, list[Draft]]:
    """The survey, and drafts of the parts that are sorted by id, or else of all."""
    total = sweep(_survey, _join_surveys, parts, roles, in_any_order, name="survey", client=client)
    return run(total, client=client)


def _survey(part: Part, roles: Roles, in_any_order: bool) -> tuple[Survey, list[Draft]]:
    frame = read_with_context(part, roles)
    parsed, survey = _parse(FramePart(frame), roles)
    extent = replace(survey.extents[0], fingerprint=Fingerprint.compute(frame, roles.columns))
    survey = replace(survey, extents=(extent,))
    is_wanted = in_any_order or survey.extents[0].is_sorted
    draft = Draft.of(parsed, survey, roles) if is_wanted else None
    return survey, [] if draft is None else [draft]


def _join_surveys(parts: Sequence[tuple[Survey, list[Draft]]]) -> tuple[Survey, list[Draft]]:
    surveys, drafts = zip(*parts, strict=True)
    return Survey.combine(surveys), list(itertools.chain(*drafts))


def _stacked(parts: Sequence[Parsed], codebook: Codebook) -> tuple[Rows, pl.Series]:
    """The coded rows of parts that have ids, and the ids."""
    # The partitions of a Dask frame may differ in type.
    ids = pl.concat([part.ids.to_frame() for part in parts], how="vertical_relaxed", rechunk=True)
    return Rows.concatenate([codebook.code(part, 0) for part in parts]), ids.to_series()


def _hold_rows(
    parsed: Parsed, codebook: Codebook, first_row: int, first_key: int
) -> tuple[Piece, Tally]:
    rows = codebook.code(parsed, first_key)
    piece = HeldPiece(codebook.in_unit_time(rows), parsed.ids + first_row, codebook.schema.window)
    return piece, tally(rows, codebook.outcomes, codebook.rounding)


def _by_individual(rows: Rows, size: int) -> list[Integers]:
    """The rows' positions, sorted, in groups of about ``size`` that split no individual."""
    order = time_order(rows)
    order = np.arange(len(rows)) if order is None else order
    keys = rows.key[order]
    size = -(-len(rows) // -(-len(rows) // size))
    cuts = [*np.unique(np.searchsorted(keys, keys[::size])), len(rows)]
    return [order[first:last] for first, last in itertools.pairwise(cuts)]


def _hold_individuals(
    table: Rows, ids: pl.Series, group: Integers, codebook: Codebook
) -> tuple[Piece, Tally]:
    counts, rows, first = tally_and_merge(table[group], codebook.outcomes, codebook.rounding)
    piece = HeldPiece(codebook.in_unit_time(rows), ids.gather(group[first]), codebook.schema.window)
    return piece, counts
