"""From the labels in the event and state columns to states and transitions."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polarhazard import limits
from polarhazard.errors import DataError, LimitError
from polarhazard.history.labels import MISSING_MARKS, as_number, check_spelling, folded, spelling
from polarhazard.history.parsing import Parsed
from polarhazard.history.roles import Roles
from polarhazard.history.rows import NO_EVENT, Rows
from polarhazard.history.schema import Kind, Label
from polarhazard.history.survey import Survey
from polarhazard.history.wording import listed, on_text, shown, warn

ENTRY, EVENT = "entry", "event"

# By difflib's ratio, two swapped letters in a word of four leave this much alike.
_NEARLY = 0.75
_TO_SCORE = "To score rows without events, take them from a larger history with history.subset."


@dataclass(frozen=True)
class Outcomes:
    """The states and transitions, and their positions by the table's own labels.

    Without a state column, the table's label for the state is None.
    """

    kind: Kind
    states: tuple[Label, ...]
    transitions: tuple[tuple[int, int], ...]
    state_of: dict[Label | None, int]
    transition_of: dict[tuple[Label | None, Label | None], int]
    cause: Label | None

    @classmethod
    def of(cls, survey: Survey, roles: Roles) -> Self:
        """The outcomes of a table or of a part, unchecked."""
        endings = [(state, event) for state, event in survey.endings if _happened(event, roles)]
        destinations = {event for _, event in endings}
        kind: Kind
        names: dict[Label | None, Label]
        cause = None
        if roles.state is not None:
            kind, names = "multi_state", _state_names(survey.states | destinations)
        elif roles.event_value is not None or len(destinations) == 1:
            kind, names = "survival", {**dict.fromkeys(destinations, EVENT), None: ENTRY}
            if roles.event_value is None and roles.censored is not None:
                [cause] = destinations
        else:
            kind = "competing_risks"
            names = {None: ENTRY} | {label: label for label in destinations if label is not None}
        ordered = [*_in_order(survey.states), *_in_order(destinations)]
        states = _numbered(names[label] for label in ordered)
        position = {label: states[name] for label, name in names.items()}
        pairs = {(state, event): (position[state], position[event]) for state, event in endings}
        transitions = _numbered(sorted(pairs.values()))
        return cls(
            kind,
            tuple(states),
            tuple(transitions),
            {label: position[label] for label in survey.states},
            {ending: transitions[pair] for ending, pair in pairs.items()},
            cause,
        )

    def code(self, parsed: Parsed) -> Rows:
        """The rows of a part, with these states and transitions in place of its own codes."""
        rows = parsed.rows
        states = np.array([self.state_of.get(s, 0) for s in parsed.states], dtype=np.int32)
        # The last column answers for the rows whose event the window cut off.
        transitions = np.full((len(self.states), len(parsed.events) + 1), NO_EVENT, np.int32)
        event_at = {event: position for position, event in enumerate(parsed.events)}
        for (state, event), transition in self.transition_of.items():
            if event in event_at:
                transitions[self.state_of[state], event_at[event]] = transition
        state_codes = states[rows.state]
        return replace(
            rows, state=state_codes, transition=transitions[state_codes, rows.transition]
        )


def find_outcomes(survey: Survey, roles: Roles) -> Outcomes:
    """Interpret the event column as the user asked. Nothing is guessed."""
    check_spelling(roles.event, survey.events)
    _check_coding(survey.events, roles)
    outcomes = Outcomes.of(survey, roles)
    states, transitions = outcomes.states, outcomes.transitions
    if not transitions:
        where = "" if roles.window is None else f" inside the window {roles.window}"
        raise DataError(
            f"No row with a positive weight has an event{where}, so there is nothing to estimate. "
            f"Column {roles.event!r} holds {listed(_in_order(survey.events))}. {_TO_SCORE}"
        )
    if roles.state is not None:
        check_spelling(roles.state, states)
    _check_distinct(roles, states)
    _check_limit(roles, "states", states, limits.STATES)
    _check_limit(roles, "transitions", transitions, limits.TRANSITIONS)
    if loops := [states[origin] for origin, destination in transitions if origin == destination]:
        raise DataError(
            f"Column {roles.event!r} has transitions from {shown(loops[0])} to itself. Where "
            "nothing happened, put a value that censored lists; otherwise name a new state."
        )
    return outcomes


def _happened(value: Label | None, roles: Roles) -> bool:
    """Whether this value of the event column means that something happened."""
    if roles.event_value is not None:
        return value in roles.event_value
    return value == 1 if roles.censored is None else value not in roles.censored


def _check_coding(values: set[Label | None], roles: Roles) -> None:
    """Refuse values of the event column that the arguments do not explain."""
    holds = f"Column {roles.event!r} holds {listed(_in_order(values))}"
    if roles.event_value is None and roles.censored is None:
        if {0} < values and len(values) > 2 and all(isinstance(v, int) and v >= 0 for v in values):
            raise DataError(
                f"{holds}, which may be counts or codes. If they count events, give each event a "
                "row of its own, with id and start. If they are codes of causes, give the code of "
                "no event as censored=, or that of one cause as event_value=."
            )
        if not values <= {0, 1}:
            first, last = (shown(_in_order(values)[at]) for at in (0, -1))
            raise DataError(
                f"{holds}, not Booleans or 0 and 1. Say which is the event, as in "
                f"event_value={last}; or, for several causes, which is none: censored={first}."
            )
        return
    unnamed = values - {*(roles.event_value or ()), *(roles.censored or ())}
    for argument, given in (("event_value", roles.event_value), ("censored", roles.censored)):
        named = [value for value in given or () if value is not None]
        for value in named:
            if value not in values:
                _check_absent(value, values, unnamed, holds, argument)
            elif twins := _same_numbers(value, unnamed):
                fixed = [*(given or ()), *twins]
                raise DataError(
                    f"{holds}, and {argument} lists {shown(value)} but not {listed(twins)}, the "
                    f"same number. If they mean the same, give {argument}={fixed}; if not, "
                    "rename one."
                )
        if not (absent := [value for value in named if value not in values]):
            continue
        none_found = values.isdisjoint(given or ())
        if none_found and argument == "event_value":
            raise DataError(
                f"{holds}, but not {listed(absent)}. Give {argument} as it is there. {_TO_SCORE}"
            )
        result = ", so every row ends in an event" if none_found and not roles.event_value else ""
        warn(f"{holds}, but not {listed(absent)}, which {argument} lists{result}.")
    marks = [value for value in _in_order(unnamed) if folded(value) in MISSING_MARKS]
    # Beside the event alone, a dash means "no".
    if marks and len(values) > 2:
        meaning = "censoring" if roles.event_value else "an event"
        warn(
            f"{holds}, and {listed(marks)} counts as {meaning}. If it means missing, correct those "
            "rows; if it means that nothing happened, list it in censored."
        )


def _check_absent(
    value: Label, values: set[Label | None], unnamed: set[Label | None], holds: str, argument: str
) -> None:
    """Refuse a value that is not in the column, unless the table may just have no such row."""
    lacks = f"{holds}, but not {shown(value)}."
    near = [other for other in values if folded(other) == folded(value)]
    near += _same_numbers(value, unnamed)
    if isinstance(value, str) and as_number(value) is None:
        texts = {folded(other): other for other in unnamed if isinstance(other, str)}
        near += map(texts.get, difflib.get_close_matches(folded(value), texts, 1, _NEARLY))
    if near:
        raise DataError(
            f"{lacks} Did you mean {shown(near[0])}? Give {argument} as it is there. If the table "
            f"has no such row, take {shown(value)} out of the list"
            + (", even if that leaves censored=[]." if argument == "censored" else f". {_TO_SCORE}")
        )
    if {isinstance(other, str) for other in values - {None}} == {not isinstance(value, str)}:
        kind = "not text" if isinstance(value, str) else "text"
        raise DataError(f"{lacks} The column is {kind}: give {argument} as it is there.")


def _same_numbers(value: Label, others: set[Label | None]) -> list[Label | None]:
    number = as_number(value)
    return [] if number is None else _in_order(o for o in others if as_number(o) == number)


def _check_distinct(roles: Roles, states: Iterable[Label]) -> None:
    """Refuse states or causes that scores and arguments could not tell apart."""
    first_spelt: dict[str, Label] = {}
    for state in states:
        if (first := first_spelt.setdefault(spelling(state), state)) != state:
            fix = f".replace({str(state)!r}, {str(first)!r})"
            raise DataError(
                f"The labels {shown(first)} and {shown(state)} are the same number. If they mean "
                f"the same, use {on_text(roles.event, fix, fix)}"
                + ("" if roles.state is None else f", and likewise for {roles.state!r}")
                + "; if not, rename one."
            )


def _state_names(labels: set[Label | None]) -> dict[Label | None, Label]:
    """Numbers become text if there is text: "censored" turns a column of 1 and 2 into text."""
    has_text = any(isinstance(label, str) for label in labels)
    return {label: str(label) if has_text else label for label in labels if label is not None}


def _numbered[Value](values: Iterable[Value]) -> dict[Value, int]:
    """The position of each distinct value, in the order of first appearance."""
    return {value: position for position, value in enumerate(dict.fromkeys(values))}


def _in_order(labels: Iterable[Label | None]) -> list[Label | None]:
    return sorted(labels, key=lambda label: (label is not None, isinstance(label, str), label))


def _check_limit(roles: Roles, what: str, found: Collection[object], most: int) -> None:
    if len(found) > most:
        raise LimitError(
            f"Column {roles.event!r} gives {len(found):,} {what}, and the limit is {most}. Group "
            "the rare ones, or pick one kind of event with event_value."
        )
