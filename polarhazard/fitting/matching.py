"""Models and functions that the user brings, in the time and the coding of a history."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polarhazard import limits
from polarhazard.arrays import Floats
from polarhazard.errors import DataError, OptionError
from polarhazard.execution import constant, run, sweep
from polarhazard.features import Encoder
from polarhazard.fitting.point_masses import widen_instants
from polarhazard.history import EventHistory, Piece, Rows, Schema
from polarhazard.history.covariates import unseen_levels
from polarhazard.history.labels import as_label, folded, spelling
from polarhazard.history.outcomes import ENTRY, EVENT
from polarhazard.history.recording import Recording
from polarhazard.history.schema import Label
from polarhazard.history.wording import listed, warn
from polarhazard.intensities import Gridded, Intensity
from polarhazard.intensities.function import Function
from polarhazard.intensities.point_masses import CellProbabilityIntensity, find_cells
from polarhazard.intensities.rebased import Rebased
from polarhazard.model import Model
from polarhazard.model.labels import Pair, spellings, transition_pairs
from polarhazard.moments import Batch

type Rate = Callable[[Floats, Floats], ArrayLike]
type Given = Model | Rate | Mapping[Pair, Rate]
type Codes = Mapping[str, Sequence[Label | None]]


@dataclass(frozen=True, eq=False)
class Matched:
    """A given intensity in a history's time and coding, and the rows that it is judged on.

    ``state`` and ``transition`` are positions in the history's schema; ``transition`` is None for
    one that never happens there. With a ``recording``, events are jittered as in a fit.
    """

    intensity: Intensity
    encoder: Encoder
    labels: Pair
    state: int
    transition: int | None
    recording: Recording | None = None

    def batches(self, rows: Rows, size: int | None = None) -> Iterator[Batch]:
        """The rows in ``state``, in order, with no event but this transition."""
        rows = rows.at_risk_of(self.state, self.transition)
        if self.recording:
            rows = self.recording.jitter_events(rows)
            if self.transition is None or not self.recording.recurs[self.transition]:
                rows = self.recording.complete_cell_exposure(rows)
        for part in rows.batches(min(size or self.encoder.batch_size, self.encoder.batch_size)):
            yield Batch(part, self.encoder.features(part.x))


def match(
    given: Given,
    schema: Schema,
    name: str = "model",
    breaks: Floats | None = None,
    codes: Codes | None = None,
) -> list[Matched]:
    """One entry for each transition of the history, then for the others out of its states.

    Numbers may stand for a model's category only where ``codes`` lists them.
    """
    if isinstance(given, Model):
        _check_cause(given.schema, schema, name)
        _check_readable(given.schema, schema, codes or {})
    offered = _intensities(given, schema, name, np.empty(0) if breaks is None else breaks)
    seen = _pairs(schema, by_cause=list(offered) != [(ENTRY, EVENT)])
    by_spelling = {spellings(pair): intensity for pair, intensity in offered.items()}
    lacking = [pair for pair in seen if spellings(pair) not in by_spelling]
    is_respelt = not set(map(_folded, lacking)).isdisjoint(map(_folded, offered))
    if is_respelt or len(lacking) == len(seen):
        raise _mismatch(name, list(offered), seen)
    if lacking:
        warn(f"{name!r} has no intensity for {listed(lacking)}, so it is taken to be 0.")
    encoder, never = Encoder.plain(schema), Gridded.constant(0.0)
    matched = [
        Matched(by_spelling.get(spellings(pair), never), encoder, pair, positions[0], at)
        for at, (pair, positions) in enumerate(zip(seen, schema.transitions, strict=True))
    ]
    states, known = spellings(schema.states), set(map(spellings, seen))
    for pair, intensity in offered.items():
        if (spelt := spellings(pair)) not in known and spelt[0] in states:
            matched.append(Matched(intensity, encoder, pair, states.index(spelt[0]), None))
    return matched


def get_first_event_model(given: Given) -> Given:
    """Return the model of the first event, which differs from ``given`` only after recurrences."""
    return given.first_event_model or given if isinstance(given, Model) else given


def category_codes(given: Given, history: EventHistory) -> Codes:
    """The values of the history's numeric covariates that were categories in training."""
    trained = given.schema.covariates if isinstance(given, Model) else ()
    categories = {own.name for own in trained if own.levels}
    codes, client = {}, history.client
    for position, covariate in enumerate(history.schema.covariates):
        if covariate.name in categories and covariate.levels is None:
            at = constant(position, "covariate")
            found = sweep(_values, _distinct, history.pieces, at, name="codes", client=client)
            codes[covariate.name] = list(map(as_label, run(found, client=client, progress=False)))
    return codes


def _values(piece: Piece, covariate: int) -> Floats:
    return _distinct([piece.rows().x[covariate]])


def _distinct(parts: Sequence[Floats]) -> Floats:
    values = np.concatenate(parts)
    # One more than a category may have is enough to show that some are no levels.
    return np.unique(values[~np.isnan(values)])[: limits.CATEGORY_LEVELS + 1]


def apply_recording(
    matched: Sequence[Matched], history: EventHistory, *, jitter: bool = True
) -> list[Matched]:
    """Return one model's intensities as a score compares them with recorded times.

    In a cell of the history or of the model, the probability of the event is scored. With
    ``jitter``, other events move within their recording intervals; without it, only the model's
    own cells are used, and other times stay as they are.
    """
    result = []
    for entry in matched:
        same_state = [other for other in matched if other.state == entry.state]
        model_cells = [find_cells(other.intensity) for other in same_state]
        recording = history.recordings[entry.state]
        if not jitter:
            recording = Recording(history.schema, recording.recurs)
        recording = widen_instants(recording, history.totals, *model_cells)
        terminal = [
            other.intensity
            for other in same_state
            if other.transition is None or not recording.recurs[other.transition]
        ]
        intensity = entry.intensity
        if len(recording.cells):
            exits = tuple(terminal) if any(other is intensity for other in terminal) else ()
            intensity = CellProbabilityIntensity(intensity, exits, recording.cells)
        result.append(replace(entry, intensity=intensity, recording=recording))
    return result


def _intensities(given: Any, schema: Schema, name: str, breaks: Floats) -> dict[Pair, Intensity]:
    if isinstance(given, Model):
        pairs = zip(
            _pairs(given.schema, by_cause=schema.has_causes), given.intensities, strict=True
        )
        return {pair: Rebased(own, given.encoder, given.schema, schema) for pair, own in pairs}
    if _is_rate(given) and len(schema.transitions) == 1:
        given = {_pairs(schema)[0]: given}
    if isinstance(given, Mapping) and all(
        isinstance(pair, tuple) and len(pair) == 2 and _is_rate(rate)
        for pair, rate in given.items()
    ):
        return {pair: Function(rate, name, schema, breaks) for pair, rate in given.items()}
    functions = "a function α(t, x)"
    if len(schema.transitions) > 1:
        functions = f"a dict with {functions} for each of {listed(_pairs(schema))}"
    raise OptionError(f"{name!r} must be a fitted Model or {functions}, not {given!r:.60}.")


def _is_rate(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _mismatch(name: str, offered: Sequence[Pair], seen: Sequence[Pair], fix: str = "") -> DataError:
    return DataError(
        f"{name!r} has the transitions {listed(offered)}, and the history has {listed(seen)}. "
        "Code events and states as in training, with the same event_value, censored and state."
        + fix
    )


def _check_cause(model: Schema, history: Schema, name: str) -> None:
    """Refuse two single causes that differ, though each is its schema's "event"."""
    causes = {spelling(cause) for cause in (model.cause, history.cause) if cause is not None}
    if len(causes) > 1:
        fix = f" If they are one event, give event_value={history.cause!r} in place of censored."
        raise _mismatch(name, _pairs(model, by_cause=True), _pairs(history, by_cause=True), fix)


def _check_readable(model: Schema, history: Schema, codes: Codes) -> None:
    """Make sure that the model can read the history's times and covariates."""
    if model.unit and history.unit and model.unit != history.unit:
        raise DataError(
            f"The model counts time in {model.unit}, and the history in {history.unit}. "
            f"Make the history with unit={model.unit!r}."
        )
    present = {covariate.name: covariate for covariate in history.covariates}
    if absent := [own.name for own in model.covariates if own.name not in present]:
        raise DataError(f"The model needs {listed(absent)}. Add them to the history's covariates.")
    for own in model.covariates:
        other = present[own.name]
        is_all_missing = other.has_missing and other.low == other.high == 0 and not other.levels
        labels = codes.get(own.name, other.levels or ())
        unseen = unseen_levels(own, labels) if own.levels else []
        is_coded = own.name in codes and len(unseen) < len(labels)
        if (own.levels is None) != (other.levels is None) and not (is_all_missing or is_coded):
            was, fix = "a number", "that type again"
            if own.levels:
                was, fix = "a category", f"the levels {listed(own.levels)}, as a pl.Categorical"
            raise DataError(f"Column {own.name!r} was {was} in training. Give it {fix}.")
        if unseen:
            warn(
                f"Levels not seen in training: {listed(unseen)} in {own.name!r}. Their rows are "
                "scored as if the level were missing."
            )


def _pairs(schema: Schema, *, by_cause: bool = False) -> list[Pair]:
    """The transitions' labels. To meet several causes, a single one takes its own label back."""
    if by_cause and schema.cause is not None:
        return [(ENTRY, schema.cause)]
    return transition_pairs(schema)


def _folded(pair: Pair) -> tuple[str, ...]:
    return tuple(map(folded, pair))
