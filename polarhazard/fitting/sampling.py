"""The first pass: a capped sample of individuals, to place knots and shape members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polarhazard.errors import DataError
from polarhazard.execution import Node, OptionalClient, sweep, task
from polarhazard.families.margins import Margins, row_importance
from polarhazard.features import Encoder
from polarhazard.features.encoder import MOST_LEVELS
from polarhazard.fitting.process import Process
from polarhazard.history import EventHistory, Piece
from polarhazard.history.frequency import sample_individuals
from polarhazard.history.keys import Stream, uniform
from polarhazard.history.roles import Roles
from polarhazard.history.rows import Rows
from polarhazard.history.schema import Schema
from polarhazard.moments import Batch

# The sample grows with the table between these numbers of individuals.
_SMALLEST, _LARGEST = 50_000, 125_000
# Shaping members takes up to 10 kB for each row of the sample.
_MOST_ROWS = 200_000
_MOST_VALUES = 12_000_000
# Quantiles gain little from more rows than this.
_MARGIN_ROWS = 20_000
# An entry is far if it precedes the others by this many times the length of their follow-up.
_FAR = 100


@dataclass(frozen=True)
class Sampling:
    """The shares of individuals whose time at risk, and whose events, a sample holds.

    Rare events are oversampled, since they hold nearly all the information.
    """

    process: Process
    exposure_share: float
    event_share: float

    @classmethod
    def capped(cls, history: EventHistory, process: Process) -> Sampling:
        totals, covariates = history.totals, history.schema.covariates
        individuals = max(totals.state_individuals[process.state], 1)
        width = 4 + sum(min(len(c.levels or "x"), MOST_LEVELS) + c.has_missing for c in covariates)
        most = np.clip(individuals / 100, _SMALLEST, _LARGEST)
        most_rows = min(_MOST_ROWS, _MOST_VALUES / width)
        share = min(1.0, most / individuals, most_rows / max(totals.state_rows[process.state], 1))
        # With more events than this, the noise of the sampled exposure would outweigh theirs.
        most_events = min(most, most_rows) / 15
        event_share = min(1.0, max(share, most_events / max(process.event_count, 1)))
        return cls(process, float(share), float(event_share))

    def draw(self, rows: Rows, chance: np.ndarray) -> Rows:
        """Rows that end in the event come with their own exposure; the others stand for more."""
        is_event = self.process.find_event_rows(rows)
        probability = np.where(is_event, self.event_share, self.exposure_share)
        rows = self.process.select(sample_individuals(rows, chance, probability)[0])
        stands_for = np.where(rows.event_weight > 0, 1, self.event_share / self.exposure_share)
        return replace(rows, exposure_weight=rows.exposure_weight * stands_for)


@dataclass(frozen=True, eq=False)
class Reader:
    """All that a pass over the pieces needs to turn rows into batches."""

    schema: Schema
    encoder: Encoder
    processes: tuple[Process, ...]

    def batch(self, rows: Rows, transition: int) -> Batch:
        process = self.processes[transition]
        rows = process.prepare(process.select(rows))
        return Batch(rows, self.encoder.features(rows.x))


@dataclass(frozen=True, eq=False)
class Preview:
    """The sample and its margins, for each transition."""

    reader: Reader
    samplings: Sequence[Sampling]
    samples: Sequence[Rows]
    margins: Sequence[Margins]


def preview_graph(
    history: EventHistory,
    client: OptionalClient,
    seed: int,
    processes: Sequence[Process],
    *,
    adapt: bool,
    fences: bool = True,
) -> tuple[Node, Node, bool]:
    """Nodes for the ``Preview`` and for its ``Reader``, and whether the sample leaves rows out.

    With ``adapt``, a far tail is cut and a far start is refused. With ``fences``,
    far outliers among the covariates are pulled in.
    """
    samplings = [Sampling.capped(history, process) for process in processes]
    samples = sweep(_draw, _join, history.pieces, samplings, seed, name="sample", client=client)
    settings = history.roles, adapt, fences
    preview = task(_preview, history.schema, samplings, samples, *settings, name="margins")
    reader = task(getattr, preview, "reader", name="reader")
    return preview, reader, any(sampling.exposure_share < 1 for sampling in samplings)


def _draw(piece: Piece, samplings: Sequence[Sampling], seed: int) -> list[Rows]:
    rows = piece.rows()
    chance = uniform(rows.key, seed, Stream.SAMPLE)
    return [sampling.draw(rows, chance) for sampling in samplings]


def _join(parts: list[list[Rows]]) -> list[Rows]:
    return [Rows.concatenate(samples) for samples in zip(*parts, strict=True)]


def _preview(
    schema: Schema,
    samplings: Sequence[Sampling],
    drawn: Sequence[Rows],
    roles: Roles,
    adapt: bool,
    fences: bool,
) -> Preview:
    if adapt:
        _refuse_a_far_start(schema, roles, drawn)
    processes, samples = [], []
    for sampling, rows in zip(samplings, map(Rows.in_order, drawn), strict=True):
        process = sampling.process.adapted(rows) if adapt else sampling.process
        processes.append(process)
        samples.append(process.prepare(rows))

    thinned = [_thinned(rows) for rows in samples]
    importance = [row_importance(rows) for rows in thinned]
    x = np.concatenate([rows.x for rows in thinned], axis=1)
    encoder = Encoder.learn(schema, x, np.concatenate(importance))
    if not fences:
        encoder = Encoder(tuple(replace(f, fence=f.extent) for f in encoder.columns))
    margins = [
        Margins(rows, encoder.features(few.x), weights, process.events, process.horizon)
        for rows, few, weights, process in zip(samples, thinned, importance, processes, strict=True)
    ]
    return Preview(Reader(schema, encoder, tuple(processes)), samplings, samples, margins)


def _refuse_a_far_start(schema: Schema, roles: Roles, samples: Sequence[Rows]) -> None:
    """A few entries long before everything else stretch the first time cell over the events."""
    events = np.concatenate([rows.stop[rows.event_weight > 0] for rows in samples])
    if not len(events) or events.min() < _FAR / (_FAR + 1) * events.max():
        return
    everyone = Rows.concatenate([replace(rows, x=rows.x[:0]) for rows in samples]).in_order()
    entries = np.sort(everyone.start[np.unique(everyone.key, return_index=True)[1]])
    few = min(len(entries) // 10, max(5, len(entries) // 1000))
    onset = min(entries[few], events.min())
    if onset > _FAR * (max(events.max(), np.median(everyone.stop)) - onset):
        source = "The window" if roles.window else f"Column {roles.start or roles.stop!r}"
        raise DataError(
            f"{source} starts at {schema.window[0]:.15g}, far before every event and nearly every "
            "entry, which would distort the fit. Correct that time, or leave out the early part "
            f"with window=(first usual entry, {schema.window[1]:.15g})."
        )


def _thinned(rows: Rows) -> Rows:
    if (individuals := rows.individuals) <= _MARGIN_ROWS:
        return rows
    draws = uniform(rows.key, 1, Stream.MARGINS)
    return sample_individuals(rows, draws, _MARGIN_ROWS / individuals)[0]
