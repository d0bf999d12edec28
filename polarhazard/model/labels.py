"""States and transitions, between their positions in a schema and the user's labels."""

from collections.abc import Sequence

import polars as pl

from polarhazard.errors import OptionError
from polarhazard.history.labels import spelling
from polarhazard.history.schema import Label, Schema
from polarhazard.history.wording import listed

type Pair = tuple[Label, Label]


def state_labels(schema: Schema) -> pl.Series:
    """The states as a column: text, if their labels are of several types."""
    uniform = len({type(label) for label in schema.states}) == 1
    return pl.Series("state", [label if uniform else str(label) for label in schema.states])


def list_occupied_states(schema: Schema) -> list[int]:
    """Return the indices of the states. Beside a terminal cause, a recurrent cause is not one."""
    recurrent = schema.recurrent_transitions if schema.has_terminal_and_recurrent_causes else ()
    causes = {schema.transitions[index][1] for index in recurrent}
    return [state for state in range(len(schema.states)) if state not in causes]


def transition_labels(schema: Schema) -> pl.DataFrame | None:
    """The columns ``from`` and ``to``, or None where there is one kind of event."""
    if not schema.has_causes:
        return None
    states = state_labels(schema)
    sources, targets = map(list, zip(*schema.transitions, strict=True))
    return pl.DataFrame({"from": states[sources], "to": states[targets]})


def transition_columns(frame: pl.DataFrame) -> list[str]:
    """Those of the two columns that a frame has."""
    return [name for name in ("from", "to") if name in frame]


def initial_state(schema: Schema, label: Label | None) -> int:
    """The position of the state in which curves start."""
    if label is not None:
        return _position(schema, label)
    if len(schema.initial_states) > 1:
        states = [schema.states[position] for position in schema.initial_states]
        raise OptionError(
            f"Individuals start in several states, {states}. "
            f"Say which is meant, as in initial={states[0]!r}."
        )
    return schema.initial_states[0]


def transition_pairs(schema: Schema) -> list[Pair]:
    """The (from, to) labels of each transition."""
    return [(schema.states[source], schema.states[target]) for source, target in schema.transitions]


def transition_position(schema: Schema, transition: Pair | None) -> int:
    """The position of a (from, to) pair, which may be left out where there is only one."""
    if transition is None and len(schema.transitions) == 1:
        return 0
    return find_transition(transition_pairs(schema), transition)


def find_transition(pairs: Sequence[Pair], transition: Pair | None) -> int:
    """The position among ``pairs`` of the one that the argument ``transition`` names."""
    known = list(map(spellings, pairs))
    if isinstance(transition, tuple | list) and spellings(transition) in known:
        return known.index(spellings(transition))
    raise OptionError(f"transition must be one of {listed(pairs, 40)}; got {transition!r}.")


def spellings(labels: Sequence[Label]) -> tuple[str, ...]:
    """What states and transitions are matched by."""
    return tuple(map(spelling, labels))


def _position(schema: Schema, label: Label) -> int:
    if spelling(label) in (known := spellings(schema.states)):
        return known.index(spelling(label))
    raise OptionError(
        f"initial names {label!r}, which is not among the states {list(schema.states)}."
    )
