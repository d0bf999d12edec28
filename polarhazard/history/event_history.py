"""The long table that every estimator learns from."""

import copy
import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress
from typing import Any, Self

import numpy as np
import polars as pl

from polarhazard.arrays import Integers
from polarhazard.errors import DataError
from polarhazard.execution import OptionalClient, run, sweep
from polarhazard.history import loading
from polarhazard.history.codebook import review_covariates
from polarhazard.history.counting import count
from polarhazard.history.frequency import MAX_SUBGROUP_COUNT, SubgroupSplitter
from polarhazard.history.individuals import Overlap
from polarhazard.history.pieces import (
    DerivedPiece,
    Keep,
    Piece,
    RowTransform,
    ScannedPiece,
    get_stored_piece,
)
from polarhazard.history.recording import Cells, Recording
from polarhazard.history.recording.inference import infer_recordings
from polarhazard.history.recording.lattice import Lattice
from polarhazard.history.roles import (
    Roles,
    WeightKind,
    as_labels,
    as_names,
    as_origin,
    as_partition_rows,
    as_window,
    parse_resolution,
)
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.history.schema import Schema, Totals
from polarhazard.history.sources import FramePart, split
from polarhazard.history.wording import counted, listed, shown, warn


class EventHistory:
    """A long table of times at risk and events, checked and ready to fit.

    A row says that an individual was at risk on ``(start, stop]`` with these covariates, and
    ``event`` tells what happened at ``stop``. Null, NaN and blank text are missing, which only
    a covariate may be. A table in files stays there, and is read again in each pass of a fit.

    Parameters
    ----------
    data
        A Polars DataFrame or LazyFrame; a pandas, Arrow or Dask frame; or the path, glob or
        folder of Parquet files.
    stop, event, covariates
        Column names. The event is Boolean or 0/1, unless ``event_value`` or ``censored`` is
        given. Text, Categorical and Enum covariates are categories. There may be no covariates.
    start
        The column of entry times. They are 0 without it.
    id
        The column that tells whose row it is. Without it, each row is an individual.
    weight
        The column of case weights. Rows of weight 0 are left out.
    weight_kind
        "frequency" if a row stands for that many identical individuals; "sampling" if only the
        ratios of the weights matter. Required if all weights are whole numbers and some exceed 1.
    event_value
        The value, or the list of values, that is the event. Other values censor.
    censored
        The value, or the list of values (``[None]`` for null), that means that nothing
        happened. Each other value is a cause, or with ``state`` the state entered.
    state
        The column of the state occupied during the row.
    window
        ``(from, to)``: follow-up outside it is cut off. First entry to last exit by default.
    origin, unit
        For dates, the column or the date that is time 0. For dates and durations, what time is
        counted in: "seconds", "hours", "days", "weeks", "months", "years" and so on.
    exposure
        The column of the at-risk level Y in [0, 1], which scales a row's time at risk but not
        its event.
    resolution
        The step in which times were recorded, such as 1 for whole months, or 0 for exact times.
        By default it is inferred, and ``summary`` shows it.
    storage_options
        Passed to ``polars.scan_parquet`` with a path.
    partition_rows
        How many rows one task reads. With it, a lazy source is never collected.
    client
        A ``distributed.Client``, to check a lazy source on its cluster. Fits use it by default.

    Raises
    ------
    DataError
        If the table is faulty or ambiguous. The message names the column, an example and the fix.

    Examples
    --------
    >>> import polars as pl
    >>> table = pl.DataFrame({"time": [2, 3, 5], "dead": [1, 0, 1], "age": [71, 58, 64]})
    >>> history = EventHistory(table, stop="time", event="dead", covariates=["age"])
    >>> history.summary().select("individuals", "events", "exposure").row(0)
    (3, 2, 10.0)
    """

    def __init__(
        self,
        data: Any,
        *,
        stop: str,
        event: str,
        covariates: Sequence[str],
        start: str | None = None,
        id: str | None = None,
        weight: str | None = None,
        weight_kind: WeightKind | None = None,
        event_value: Any = None,
        censored: Any = None,
        state: str | None = None,
        window: tuple[float, float] | None = None,
        origin: str | dt.date | float | None = None,
        unit: str | None = None,
        exposure: str | None = None,
        resolution: float | dt.timedelta | None = None,
        storage_options: Mapping[str, Any] | None = None,
        partition_rows: int | None = None,
        client: OptionalClient = None,
    ) -> None:
        roles = Roles(
            stop=stop,
            event=event,
            covariates=as_names(covariates),
            start=start,
            id=id,
            weight=weight,
            weight_kind=weight_kind,
            state=state,
            exposure=exposure,
            event_value=as_labels(event_value),
            censored=as_labels(censored),
            window=as_window(window),
            origin=as_origin(origin),
            unit=unit,
            resolution=parse_resolution(resolution, unit),
        )
        partition_rows = as_partition_rows(partition_rows)
        parts = split(data, roles, storage_options, partition_rows)
        if isinstance(parts[0], FramePart):
            loaded = loading.hold(parts, roles, partition_rows)
        else:
            loaded = loading.scan(parts, roles, client)
        survey, self._codebook, self._pieces, self._tally = loaded
        self._left_out = survey.left_out
        self._client, self._is_split = client, False
        self._check_individuals()
        schema = self._codebook.schema
        is_recurrent = schema.kind == "survival" and self.has_recurrences
        recurs = np.array(self._tally.totals(schema).recurs) | is_recurrent
        self._schema = replace(
            schema,
            kind="recurrent" if is_recurrent else schema.kind,
            initial_states=tuple(np.flatnonzero(self._tally.state_entries).tolist()),
            recurrent_transitions=tuple(np.flatnonzero(recurs).tolist()),
        )
        self._constant = review_covariates(survey, self._tally.individuals, self._tally.rows)
        self._infer_recordings(roles.resolution)

    @property
    def schema(self) -> Schema:
        """The covariates, window, states and transitions."""
        return self._schema

    @property
    def roles(self) -> Roles:
        """The columns and options that the history was made with."""
        return self._codebook.roles

    @property
    def totals(self) -> Totals:
        """The sums over the rows that count."""
        return self._tally.totals(self._schema)

    @property
    def pieces(self) -> tuple[Piece, ...]:
        """The rows, in pieces of one task each."""
        return self._pieces

    @property
    def client(self) -> OptionalClient:
        """The ``distributed.Client`` that the history was made with, or None."""
        return self._client

    @property
    def recordings(self) -> tuple[Recording, ...]:
        """For each state, how its times were recorded."""
        return self._recordings

    @property
    def resolution(self) -> float:
        """The step in which times were recorded, in the user's unit. It is 0 for exact times."""
        lattice = self._recordings[0].lattice
        return float(f"{lattice.step * self._schema.span:.12g}") if lattice else 0.0

    @property
    def has_recurrences(self) -> bool:
        """Whether, in a history without states, someone is at risk again after an event."""
        return self._tally.returns_after_event > 0

    def summary(self) -> pl.DataFrame:
        """One row: individuals, rows, events, exposure, resolution, and counts of what is unusual.

        Exposure is the weighted time at risk, in the user's unit. The rows counted in
        ``empty_rows``, ``zero_weight_rows`` and ``rows_outside_window`` are in no other column.
        """
        tally = self._tally
        counts = {
            "individuals": tally.individuals,
            "rows": tally.rows,
            "events": int(tally.events.sum()),
            "exposure": float(tally.state_exposure.sum()),
            "zero_length_rows": tally.zero_length_rows,
            "events_without_exposure": tally.events_without_exposure,
            "gaps": tally.gaps,
            "unrecorded_transitions": tally.unrecorded_transitions,
            "constant_covariates": len(self._constant),
        }
        for reason in ("empty_rows", "zero_weight_rows", "rows_outside_window"):
            counts[reason] = int(self._left_out[reason])
        point_mass_count = len(Cells.merge([recording.cells for recording in self._recordings]))
        return pl.DataFrame(
            [counts | {"resolution": self.resolution, "point_masses": point_mass_count}]
        )

    def subset(self, keep: Keep) -> Self:
        """The history of some of the individuals, with the same schema.

        Parameters
        ----------
        keep
            A picklable function from an array of individuals' keys to a Boolean mask. A whole
            number is its own key; without ids, the key is the row's position.
        """
        pieces = (piece.subset(keep) for piece in self._pieces)
        return self._derive_history([piece for piece in pieces if piece is not None])

    def transform_rows(self, transform: RowTransform) -> Self:
        """Return the history of the rows that ``transform`` makes of each piece's."""
        return self._derive_history([DerivedPiece(piece, transform) for piece in self._pieces])

    def select_first_events(self) -> Self:
        """Return the history of each individual's follow-up until its first event."""
        first = self.transform_rows(partial(_select_first_event_rows, None))
        schema, outcomes, is_observed = (
            self._schema,
            self._codebook.outcomes,
            first._tally.events > 0,
        )
        transitions = tuple(compress(schema.transitions, is_observed))
        if transitions and not is_observed.all():
            # A cause that never comes first has no intensity to fit.
            first._codebook = replace(
                self._codebook, outcomes=replace(outcomes, transitions=transitions)
            )
            first._schema = replace(schema, transitions=transitions)
            new_indices = np.append(is_observed.cumsum() - 1, NO_EVENT)
            first = first.transform_rows(partial(_select_first_event_rows, new_indices))
        kind = "survival" if schema.kind == "recurrent" else schema.kind
        first._schema = replace(first._schema, kind=kind, recurrent_transitions=())
        return first

    def split_frequencies(self) -> Self:
        """Return the history with rows of a frequency above 1 split into subgroups, if any."""
        if self.roles.weight_kind != "frequency" or self._is_split:
            return self
        first_keys: Iterable[int | None] = [None] * len(self._pieces)
        if self.roles.id is None:
            client = self._get_scan_client()
            node = sweep(
                _sum_frequencies, np.concatenate, self._pieces, name="count", client=client
            )
            first_keys = accumulate(run(node, client=client)[:-1].tolist(), initial=0)
        fraction = min(1.0, MAX_SUBGROUP_COUNT / self._tally.rows)
        history = self._copy()
        history._is_split = True
        history._pieces = tuple(
            DerivedPiece(piece, SubgroupSplitter(fraction, first_key))
            for piece, first_key in zip(self._pieces, first_keys, strict=True)
        )
        return history

    def _copy(self) -> Self:
        history = copy.copy(self)
        history._client = self._client  # Copies, like pickles, leave it out.
        return history

    def _derive_history(self, pieces: Sequence[Piece]) -> Self:
        history = self._copy()
        history._pieces, history._left_out = tuple(pieces), Counter()
        if pieces:
            history._tally = count(pieces, self._codebook, self._client)
        if not pieces or history._tally.individuals == 0:
            raise DataError("The subset holds no individual. Keep more, or use fewer folds.")
        history._infer_recordings(self._recordings[0].lattice or 0.0)
        return history

    def _get_scan_client(self) -> OptionalClient:
        """Rows in memory are checked on local threads."""
        return self._client if isinstance(get_stored_piece(self._pieces[0]), ScannedPiece) else None

    def _infer_recordings(self, resolution: Lattice | float | None) -> None:
        self._recordings = infer_recordings(
            self._pieces, self._schema, self._tally, resolution, self._get_scan_client()
        )

    def __repr__(self) -> str:
        schema, tally = self._schema, self._tally
        sizes = (
            (tally.individuals, "individual"),
            (tally.rows, "row"),
            (int(tally.events.sum()), "event"),
        )
        lines = [
            f"EventHistory: {schema.kind.replace('_', ' ')}",
            ", ".join(counted(number, noun) for number, noun in sizes),
            f"window: {schema.window[0]:g} to {schema.window[1]:g} {schema.unit or ''}".rstrip(),
            f"covariates: {listed(covariate.name for covariate in schema.covariates) or 'none'}",
        ]
        if schema.has_causes:
            names = (f"{schema.states[a]} -> {schema.states[b]}" for a, b in schema.transitions)
            lines.append(f"transitions: {listed(names)}")
        return "\n  ".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_client": None}

    def _check_individuals(self) -> None:
        tally, roles = self._tally, self._codebook.roles
        if tally.overlap is not None:
            raise self._overlap_error(tally.overlap)
        if tally.frequency_changes:
            raise DataError(
                f"Column {roles.weight!r} changes between rows with the same {roles.id!r}, "
                f"{counted(tally.frequency_changes, 'time')}. A frequency counts identical "
                "individuals, so give all the rows of an id the same one."
            )
        if (tally.squared_event_weight[tally.events > 0] < 1e-280).any():
            raise DataError(
                f"Column {roles.weight!r} is below 1e-140 at every event of a transition. Squares "
                "of weights must be summed, and only their ratios matter: scale them up."
            )
        if not tally.state_exposure.sum() > 0:
            raise DataError(
                f"Nobody is ever at risk: every row has no length (column {roles.stop!r}) or an "
                "exposure level of 0."
            )
        if tally.unrecorded_transitions:
            warn(
                f"In {counted(tally.unrecorded_transitions, 'row')}, column {roles.state!r} is not "
                f"the state in which the individual's previous row ended. Only the changes that "
                f"column {roles.event!r} records count as transitions."
            )

    def _overlap_error(self, overlap: Overlap) -> DataError:
        roles = self._codebook.roles
        matches = (np.flatnonzero(piece.spells().key == overlap.key) for piece in self._pieces)
        piece, at = next((p, at) for p, at in zip(self._pieces, matches, strict=True) if len(at))
        earlier, later = (f"({a:.15g}, {b:.15g}]" for a, b in (overlap.earlier, overlap.later))
        fix = "Correct the times, so that each row starts where the one before it stops, or later."
        if roles.start is None:
            fix = "Without start, every row begins at 0: give start, the column of entry times."
        return DataError(
            f"Rows with the same {roles.id!r} overlap in time, in "
            f"{counted(self._tally.overlapping_rows, 'place')}. For example, "
            f"id {shown(piece.ids()[int(at[0])])} has {earlier} and {later}. {fix}"
        )


def _select_first_event_rows(new_indices: Integers | None, rows: Rows) -> tuple[Rows, Integers]:
    kept = np.flatnonzero(~rows.follows_event)
    rows = rows[kept]
    return rows if new_indices is None else replace(
        rows, transition=new_indices[rows.transition]
    ), kept


def _sum_frequencies(piece: Piece) -> Integers:
    return np.array([piece.spells().event_weight.sum()], np.int64)
